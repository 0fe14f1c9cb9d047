//! A broker's address, as users write it.
//!
//! Invariant: neither a login inside the address nor its path is ever printed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use brooklet_core::settings::SettingError;

use brooklet_connector::tls::Tls;

const PLAIN_PORT: u16 = 1883;
/// The path that most brokers serve. Mosquitto takes any.
const USUAL_PATH: &str = "/mqtt";

#[derive(Clone)]
pub struct Server {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
    /// Set for MQTT over WebSocket. It includes any query, which may hold a token.
    pub websocket_path: Option<String>,
    /// Which parts the address spells out, and so are not chosen by the TLS properties.
    written: Written,
    /// The name and password before an `@`.
    pub login: Option<(String, String)>,
}

#[derive(Clone, Copy, Default)]
struct Written {
    scheme: bool,
    port: bool,
}

/// Two spellings of one address share a connection.
impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        (&self.host, self.port, self.uses_tls) == (&other.host, other.port, other.uses_tls)
            && self.websocket_path == other.websocket_path
            && self.login == other.login
    }
}

impl Eq for Server {}

impl Server {
    pub fn parse(text: &str) -> Result<Self, SettingError> {
        Self::parse_setting("server", text)
    }

    /// `text` is the value of the property or setting `name`.
    pub fn parse_setting(name: &str, text: &str) -> Result<Self, SettingError> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("tcp", text.trim()));
        let (login, address) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let scheme = scheme.to_ascii_lowercase();
        let uses_tls = match scheme.as_str() {
            "tcp" | "mqtt" | "ws" => false,
            "ssl" | "tls" | "mqtts" | "mqtt+ssl" | "tcps" | "wss" => true,
            _ => {
                return Err(SettingError::about(
                    name,
                    format!("`{name}` must start with tcp://, mqtt://, ssl://, mqtts://, tls://, ws:// or wss://"),
                ));
            }
        };
        let (address, websocket_path) = match scheme.as_str() {
            "ws" | "wss" => split_path(name, address).map(|(address, path)| (address, Some(path)))?,
            _ => (address, None),
        };
        let (host, port) = split_address(address.trim_end_matches('/')).ok_or_else(|| {
            SettingError::about(
                name,
                format!("`{name}` must be like tcp://host:1883, but {address:?} is not a host and port"),
            )
        })?;
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            host: host.to_ascii_lowercase(),
            port: port.unwrap_or(usual_port(uses_tls, websocket_path.as_deref())),
            uses_tls,
            websocket_path,
            written: Written { scheme: text.contains("://"), port: port.is_some() },
            login: login.map(|(name, password)| (unescape(name), unescape(password))),
        })
    }

    /// How this machine reaches its own listener.
    pub fn of_listener(listener: Option<SocketAddr>) -> Self {
        let host = match listener.map(|address| address.ip()) {
            Some(ip) if !ip.is_unspecified() => ip,
            Some(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let port = listener.map_or(PLAIN_PORT, |address| address.port());
        Self {
            host: host.to_string(),
            port,
            uses_tls: false,
            websocket_path: None,
            written: Written::default(),
            login: None,
        }
    }

    /// Switches to TLS if the properties imply it.
    pub fn secure_for(&mut self, tls: &Tls) {
        self.uses_tls |= tls.is_required() || (tls.is_set() && !self.written.scheme);
        if self.uses_tls && !self.written.port {
            self.port = usual_port(self.uses_tls, self.websocket_path.as_deref());
        }
    }

    pub fn is_at(&self, listener: SocketAddr) -> bool {
        let ip = self.host.parse::<IpAddr>().ok();
        let is_loopback = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        let names_loopback = self.host == "localhost" || ip.is_some_and(is_loopback);
        // Another broker can have the same port on loopback if the listener is bound elsewhere.
        let is_same_host = ip == Some(listener.ip()) || names_loopback && is_loopback(listener.ip());
        !self.uses_tls && self.websocket_path.is_none() && self.port == listener.port() && is_same_host
    }
}

fn usual_port(uses_tls: bool, websocket_path: Option<&str>) -> u16 {
    match (websocket_path, uses_tls) {
        (None, false) => PLAIN_PORT,
        (None, true) => 8883,
        (Some(_), false) => 80,
        (Some(_), true) => 443,
    }
}

/// Parts a WebSocket's host and port from its path. `name` is that of the setting.
fn split_path<'a>(name: &str, url: &'a str) -> Result<(&'a str, String), SettingError> {
    if !cfg!(feature = "server") {
        let remedy = "use the broker's tcp:// or ssl:// port, or a build with the feature `server`";
        return Err(SettingError::about(name, format!("`{name}`: this build has no WebSockets; {remedy}")));
    }
    let (address, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    if path.contains(|c: char| !c.is_ascii_graphic() || "\"#<>`".contains(c)) {
        let remedy = "write it with a percent sign, as in %20";
        return Err(SettingError::about(
            name,
            format!("the path in `{name}` has a character that a URL cannot; {remedy}"),
        ));
    }
    Ok((address, if path.starts_with('/') { path.to_owned() } else { format!("{USUAL_PATH}{path}") }))
}

fn split_address(address: &str) -> Option<(&str, Option<u16>)> {
    if address.parse::<Ipv6Addr>().is_ok() {
        return Some((address, None));
    }
    let (host, rest) = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => {
            let (host, rest) = address.split_at(address.find(':').unwrap_or(address.len()));
            let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
            is_name.then_some((host, rest))?
        }
    };
    if rest.is_empty() {
        return Some((host, None));
    }
    let port = rest.strip_prefix(':')?.parse().ok().filter(|&port| port != 0)?;
    Some((host, Some(port)))
}

/// Undoes percent-encoding, through the form decoder, from which its own three marks are hidden.
fn unescape(text: &str) -> String {
    let text = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(text.as_bytes()).map(|(decoded, _)| decoded).collect()
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = match (&self.websocket_path, self.uses_tls) {
            (None, false) => "tcp",
            (None, true) => "ssl",
            (Some(_), false) => "ws",
            (Some(_), true) => "wss",
        };
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}
