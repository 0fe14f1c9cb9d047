//! The properties that say how a cluster is reached.
//!
//! Invariant: the password is never printed, which is why [`Brokers`] is not `Debug`.

use std::fmt;

use brooklet_connector::Tls;
use brooklet_core::settings::{Props, SettingError};

use super::sasl::Login;

const DEFAULT_PORT: u16 = 9092;

/// Where one broker listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// `None` for a port that cannot be one.
    pub fn advertised(host: &str, port: i32) -> Option<Self> {
        Some(Self { host: host.to_owned(), port: port.try_into().ok()? })
    }

    fn parse(written: &str) -> Option<Self> {
        let (host, port) = match written.rsplit_once(':').filter(|_| !written.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (written, DEFAULT_PORT),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte));
        (is_plain && !host.is_empty()).then(|| Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(formatter, "[{}]:{}", self.host, self.port),
            false => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

/// The brokers that are asked first, and how to connect to any of the cluster.
pub struct Brokers {
    /// Never empty.
    pub seeds: Vec<Address>,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

impl Brokers {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let mut wants_tls = props.take_choice("tls", &[("default", true), ("true", true), ("false", false)])?;
        let list = props.take_or("brokers", format!("127.0.0.1:{DEFAULT_PORT}"))?;
        let unreadable = || {
            let remedy = "list addresses such as host:9092, with commas between, and give a login its own properties";
            SettingError::about("brokers", format!("`brokers` cannot be read; {remedy}"))
        };
        let mut seeds = Vec::new();
        for written in list.split(',').map(str::trim).filter(|written| !written.is_empty()) {
            let (scheme, address) = written.split_once("://").unwrap_or(("tcp", written));
            match scheme.to_ascii_lowercase().as_str() {
                "tcp" | "plaintext" | "sasl_plaintext" => {}
                "tls" | "ssl" | "sasl_ssl" => wants_tls = Some(true),
                _ => return Err(unreadable()),
            }
            seeds.push(Address::parse(address).ok_or_else(unreadable)?);
        }
        if seeds.is_empty() {
            return Err(unreadable());
        }
        // An address usually has no scheme, so even `insecureSkipVerify` asks for TLS, as it does in eKuiper.
        let tls = Some(Tls::take(props)?).filter(|tls| tls.is_set() || wants_tls == Some(true));
        props.disregard("maxAttempts", "what fails is tried again until it succeeds");
        Ok(Self { seeds, tls, login: Login::take(props)? })
    }
}
