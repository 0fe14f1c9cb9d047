//! A broker's address, as users write it.
//!
//! Invariant: a login inside the address is never printed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use brooklet_core::settings::SettingError;

use brooklet_connector::tls::Tls;

const PLAIN_PORT: u16 = 1883;
const TLS_PORT: u16 = 8883;

#[derive(Clone)]
pub struct Server {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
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
        (&self.host, self.port, self.uses_tls, &self.login) == (&other.host, other.port, other.uses_tls, &other.login)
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
        let uses_tls = match scheme.to_ascii_lowercase().as_str() {
            "tcp" | "mqtt" => false,
            "ssl" | "tls" | "mqtts" | "mqtt+ssl" | "tcps" => true,
            "ws" | "wss" => {
                let remedy = "use the broker's tcp:// or ssl:// port";
                return Err(SettingError::about(
                    name,
                    format!("`{name}`: MQTT over WebSocket is not supported; {remedy}"),
                ));
            }
            _ => {
                return Err(SettingError::about(
                    name,
                    format!("`{name}` must start with tcp://, mqtt://, ssl://, mqtts:// or tls://"),
                ));
            }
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
            port: port.unwrap_or(if uses_tls { TLS_PORT } else { PLAIN_PORT }),
            uses_tls,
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
        Self { host: host.to_string(), port, uses_tls: false, written: Written::default(), login: None }
    }

    /// Switches to TLS if the properties imply it.
    pub fn secure_for(&mut self, tls: &Tls) {
        self.uses_tls |= tls.is_required() || (tls.is_set() && !self.written.scheme);
        if self.uses_tls && !self.written.port {
            self.port = TLS_PORT;
        }
    }

    pub fn is_at(&self, listener: SocketAddr) -> bool {
        let ip = self.host.parse::<IpAddr>().ok();
        let is_loopback = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        let names_loopback = self.host == "localhost" || ip.is_some_and(is_loopback);
        // Another broker can have the same port on loopback if the listener is bound elsewhere.
        let is_same_host = ip == Some(listener.ip()) || names_loopback && is_loopback(listener.ip());
        !self.uses_tls && self.port == listener.port() && is_same_host
    }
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
        let scheme = if self.uses_tls { "ssl" } else { "tcp" };
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}
