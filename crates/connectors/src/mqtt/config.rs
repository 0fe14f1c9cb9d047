//! The properties that make a connection. Streams and sinks whose `Config`s are equal can share one.
//!
//! Invariant: the password is never printed, which is why nothing here is `Debug`.

use brooklet_core::settings::{FromProp, Props, SettingError};
use serde_json::Value as Json;

use super::server::Server;
use super::will::Will;
use brooklet_connector::tls::Tls;

const KEEP_ALIVE_SECONDS: u16 = 30;
const SESSION_EXPIRY_SECONDS: u32 = 7_200;
/// A durable stream's session outlasts a gateway that is off for a week.
const PERSISTENT_EXPIRY_SECONDS: u32 = 7 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1.1.
    V3,
    V5,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Config {
    pub server: Server,
    pub tls: Tls,
    pub version: Version,
    pub client_id: Option<String>,
    pub username: String,
    pub password: String,
    pub resumes_session: bool,
    /// 0 in 3.1.1, which has no such thing.
    pub session_expiry_seconds: u32,
    pub keep_alive_seconds: u16,
    pub will: Option<Will>,
}

impl Config {
    pub fn take(mut server: Server, props: &mut Props) -> Result<Self, SettingError> {
        let versions = [
            ("3.1.1", Version::V3),
            ("3.1", Version::V3),
            ("4", Version::V3),
            ("5", Version::V5),
            ("5.0", Version::V5),
        ];
        let version = props.take_choice("protocolVersion", &versions)?.unwrap_or(Version::V3);
        let client_id = take_string(props, "clientid")?;

        let login = server.login.take().unwrap_or_default();
        let username = take_string(props, "username")?.unwrap_or(login.0);
        let mut password = take_string(props, "password")?.unwrap_or(login.1);
        if username.len().max(password.len()) > usize::from(u16::MAX) {
            return Err(SettingError::about("server", "the login in `server` is too long; the most is 65535 bytes"));
        }
        if version == Version::V3 && username.is_empty() && !password.is_empty() {
            props.warn_about("password", "`password` has no effect: MQTT 3.1.1 sends it only with a `username`");
            password.clear();
        }

        let resumes_session = props.take_or("enableClientSession", false)?;
        if resumes_session && client_id.is_none() {
            props.warn("without a `clientid`, the session survives a reconnect but not a restart".to_owned());
        }
        let session_expiry_seconds = match version {
            Version::V5 => take_in_range(props, "sessionExpiryIntervalSeconds", 0, u32::MAX)?
                .unwrap_or(if resumes_session { SESSION_EXPIRY_SECONDS } else { 0 }),
            Version::V3 => {
                props.disregard("sessionExpiryIntervalSeconds", r#"it needs `protocolVersion` "5""#);
                0
            }
        };
        props.disregard("clientStatePath", "messages that are not yet acknowledged are kept in the sink's outbox");
        let keep_alive_seconds = take_in_range(props, "keepAliveSeconds", 1, u16::MAX)?.unwrap_or(KEEP_ALIVE_SECONDS);

        let tls = Tls::take(props)?.offering(take_alpn(props)?);
        Ok(Self {
            server,
            tls,
            version,
            client_id,
            username,
            password,
            resumes_session,
            session_expiry_seconds,
            keep_alive_seconds,
            will: Will::take(props)?,
        })
    }

    /// For a broker outside this process, to which TLS properties imply TLS.
    pub fn secured(mut self, props: &mut Props) -> Self {
        self.server.secure_for(&self.tls);
        if self.tls.is_set() && !self.server.uses_tls {
            props.warn_about(
                "insecureSkipVerify",
                "`insecureSkipVerify` has no effect: `server` does not start with ssl:// or wss://",
            );
            self.tls = Tls::default();
        }
        self
    }

    /// With a session that a durable stream can rely on.
    pub fn lasting(self) -> Self {
        let needs_expiry = self.version == Version::V5 && self.session_expiry_seconds == 0;
        let session_expiry_seconds = if needs_expiry { PERSISTENT_EXPIRY_SECONDS } else { self.session_expiry_seconds };
        Self { resumes_session: true, session_expiry_seconds, ..self }
    }

    /// Whether a stream that is closed can come back for what it missed.
    pub fn outlives_streams(&self) -> bool {
        self.resumes_session && self.client_id.is_some()
    }

    /// The properties that are set, of those that mean something only to a client.
    pub fn client_properties(&self) -> impl Iterator<Item = &'static str> {
        let properties = [
            ("clientid", self.client_id.is_some()),
            ("username", !self.username.is_empty()),
            ("password", !self.password.is_empty()),
            ("enableClientSession", self.resumes_session),
            ("willTopic", self.will.is_some()),
        ];
        properties.into_iter().filter_map(|(name, is_set)| is_set.then_some(name))
    }
}

/// `alpn`: a list of protocols' names, or the names with commas between.
fn take_alpn(props: &mut Props) -> Result<Vec<String>, SettingError> {
    /// TLS writes a name's length in one byte, and that of the list in two.
    const MAX_LENGTH: usize = 255;
    let names = match props.take::<Json>("alpn")? {
        None => return Ok(Vec::new()),
        Some(Json::String(names)) => Some(names.split(',').map(|name| name.trim().to_owned()).collect()),
        Some(list) => Vec::<String>::from_prop(&list),
    };
    let is_valid = |name: &String| (1..=MAX_LENGTH).contains(&name.len());
    names.filter(|names| names.len() < MAX_LENGTH && names.iter().all(is_valid)).ok_or_else(|| {
        SettingError::about("alpn", r#"`alpn` must be a protocol's name, such as "x-amzn-mqtt-ca", or a list of them"#)
    })
}

/// A string that MQTT can carry. The error does not repeat it, since it may be a secret.
pub fn take_string(props: &mut Props, name: &'static str) -> Result<Option<String>, SettingError> {
    let Some(value) = props.take::<Json>(name)? else { return Ok(None) };
    match String::from_prop(&value) {
        Some(text) if text.len() <= usize::from(u16::MAX) && !text.contains('\0') => Ok(Some(text)),
        _ => Err(SettingError::about(name, format!("`{name}` must be a string of at most 65535 bytes, with no NUL"))),
    }
}

pub fn take_in_range<T>(props: &mut Props, name: &'static str, least: T, most: T) -> Result<Option<T>, SettingError>
where
    T: TryFrom<u64> + PartialOrd + std::fmt::Display,
{
    let Some(number) = props.take::<u64>(name)? else { return Ok(None) };
    match T::try_from(number) {
        Ok(number) if least <= number && number <= most => Ok(Some(number)),
        _ => Err(SettingError::about(name, format!("`{name}` must be from {least} to {most}, not {number}"))),
    }
}
