//! The settings for TLS and credentials, checked as a whole before anything listens.
//!
//! Invariant: a listener that other machines can reach asks for credentials, or is named in
//! `allow_anonymous`.

use std::net::SocketAddr;

use brooklet_broker::net::{ClientCertificates, Pem, ServerTls};
use brooklet_core::settings::SettingError;
use serde::Deserialize;

use super::Failure;
use super::config::{Config, socket_address};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listener {
    Http,
    Mqtt,
    Push,
}

/// Each part may come from another layer of the configuration, so none is required here.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpTls {
    cert: Option<String>,
    key: Option<String>,
    pub client_ca: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MqttTls {
    pub listen: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    client_ca: Option<String>,
    client_cert_optional: bool,
}

/// Checks the broker's listeners, and gives the one with TLS. It reads the files that the settings name.
pub fn secure_broker(config: &Config) -> Result<Option<(SocketAddr, ServerTls)>, Failure> {
    check_users(config)?;
    let tls = config.mqtt_tls.load()?;
    let policy = ListenerPolicy { listener: Listener::Mqtt, config, asks: !config.mqtt.users.is_empty() };
    if let Some(address) = &config.mqtt_listen {
        policy.check(socket_address(address, "mqtt_listen")?, false, false)?;
    }
    if let Some((address, _)) = &tls {
        policy.check(*address, true, config.mqtt_tls.client_ca.is_some())?;
    }
    Ok(tls)
}

pub struct ListenerPolicy<'a> {
    pub listener: Listener,
    pub config: &'a Config,
    /// Whether it asks every caller for credentials.
    pub asks: bool,
}

impl ListenerPolicy<'_> {
    pub fn check(&self, address: SocketAddr, has_tls: bool, needs_certificate: bool) -> Result<(), SettingError> {
        let (name, what, command) = match self.listener {
            Listener::Http => ("http", "the REST interface", "brooklet token NAME"),
            Listener::Mqtt => ("mqtt", "the MQTT broker", "brooklet user NAME"),
            Listener::Push => ("push", "the push listener", "brooklet token NAME --push"),
        };
        let is_waived = self.config.allow_anonymous.contains(&self.listener);
        if is_waived && self.asks {
            return Err(SettingError::new(format!(
                "`allow_anonymous` lists {name}, but {what} has credentials; remove one or the other"
            )));
        }
        if address.ip().to_canonical().is_loopback() || needs_certificate {
            return Ok(());
        }
        match (self.asks, is_waived) {
            (true, _) if has_tls => {}
            (true, _) => tracing::warn!("credentials reach {what} at {address} unencrypted; set `{name}_tls`"),
            (false, true) => tracing::warn!("anyone who can reach {address} may use {what}"),
            (false, false) => {
                return Err(SettingError::new(format!(
                    "{what} would be open to anyone who can reach {address}; add credentials with `{command}`, or on a \
                     network that you trust add \"{name}\" to `allow_anonymous` (BROOKLET_ALLOW_ANONYMOUS={name})"
                )));
            }
        }
        Ok(())
    }
}

fn check_users(config: &Config) -> Result<(), SettingError> {
    let users = &config.mqtt.users;
    let tls = &config.mqtt_tls;
    if config.broker.is_some() && config.secures_broker() {
        return Err(SettingError::new(
            "`mqtt.users` and `mqtt_tls` are for the built-in broker, but `broker` names another",
        ));
    }
    if tls.client_cert_optional && (tls.client_ca.is_none() || users.is_empty()) {
        return Err(SettingError::new(
            "`mqtt_tls.client_cert_optional` needs both `mqtt_tls.client_ca` and `mqtt.users`",
        ));
    }
    match users.without_password().next().filter(|_| tls.client_ca.is_none()) {
        Some(name) => Err(SettingError::new(format!(
            "`mqtt.users.{name}` could never log in; give it a `password`, or set `mqtt_tls.client_ca` for its certificate"
        ))),
        None if users.rights("", "").is_some() => {
            Err(SettingError::new("one of `mqtt.users` has an empty name; give it one"))
        }
        None => Ok(()),
    }
}

fn file(section: &str, name: &str, path: &Option<String>) -> Result<Pem, SettingError> {
    let setting = format!("{section}.{name}");
    let path = path
        .clone()
        .ok_or_else(|| SettingError::new(format!("`{setting}` is missing; set it to the path of a PEM file")))?;
    match path.contains("-----BEGIN") {
        true => Err(SettingError::new(format!("`{setting}` must be the path of a PEM file, not its text"))),
        false => Ok(Pem::File { property: setting.into(), path }),
    }
}

impl HttpTls {
    pub fn certificate(&self) -> Result<Option<Pem>, SettingError> {
        self.cert.is_some().then(|| file("http_tls", "cert", &self.cert)).transpose()
    }

    pub fn load(&self, section: &str) -> Result<Option<ServerTls>, Failure> {
        if *self == Self::default() {
            return Ok(None);
        }
        // The routes insist on the certificate, so that a health check can do without one.
        let clients = match self.client_ca {
            Some(_) => ClientCertificates::Optional(file(section, "client_ca", &self.client_ca)?),
            None => ClientCertificates::NotAsked,
        };
        Ok(Some(ServerTls::new(file(section, "cert", &self.cert)?, file(section, "key", &self.key)?, clients)?))
    }
}

impl MqttTls {
    fn load(&self) -> Result<Option<(SocketAddr, ServerTls)>, Failure> {
        if *self == Self::default() {
            return Ok(None);
        }
        let listen =
            self.listen.as_deref().ok_or("`mqtt_tls.listen` is missing; set it to an address, such as 0.0.0.0:8883")?;
        let authorities = || file("mqtt_tls", "client_ca", &self.client_ca);
        let clients = match self.client_ca {
            Some(_) if self.client_cert_optional => ClientCertificates::Optional(authorities()?),
            Some(_) => ClientCertificates::Required(authorities()?),
            None => ClientCertificates::NotAsked,
        };
        let tls = ServerTls::new(file("mqtt_tls", "cert", &self.cert)?, file("mqtt_tls", "key", &self.key)?, clients)?;
        Ok(Some((socket_address(listen, "mqtt_tls.listen")?, tls)))
    }
}
