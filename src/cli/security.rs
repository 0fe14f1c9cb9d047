//! The settings for TLS and credentials, checked as a whole before anything listens.
//!
//! Invariant: a listener that other machines can reach asks for credentials, or is named in
//! `allow_anonymous`.

use std::net::SocketAddr;
use std::path::Path;

use serde::Deserialize;

use super::Failure;
use super::config::{Config, socket_address};
use crate::access::{Credentials, JwtKeys};
use crate::api::{Guard, push_guard};
use crate::connector::web::Listening;
use crate::engine::read_text;
use crate::net::{ClientCertificates, Pem, ServerTls};

const LARGEST_KEY_FILE: usize = 1 << 20;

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
    client_ca: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MqttTls {
    listen: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    client_ca: Option<String>,
    client_cert_optional: bool,
}

pub struct Security {
    pub guard: Guard,
    pub http_tls: Option<ServerTls>,
    pub mqtt_tls: Option<(SocketAddr, ServerTls)>,
    pub push: Listening,
}

impl Security {
    /// Reads the files that the settings name.
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let credentials = Credentials {
            tokens: config.api_tokens.clone(),
            jwt_keys: config.jwt_keys.as_deref().map(jwt_keys).transpose()?.unwrap_or_default(),
            needs_certificate: config.http_tls.client_ca.is_some(),
        };
        if let Some((first, second)) = credentials.twins() {
            return Err(format!("`api_tokens.{first}` and `api_tokens.{second}` are the same token; keep one").into());
        }
        check_users(config)?;
        let (http_tls, mqtt_tls) = (config.http_tls.load("http_tls")?, config.mqtt_tls.load()?);

        let has_users = !config.mqtt.users.is_empty();
        let http = Door { listener: Listener::Http, config, asks: credentials.are_asked_for() };
        let address = socket_address(&config.http, "http")?;
        http.check(address, http_tls.is_some(), false)?;
        let mqtt = Door { listener: Listener::Mqtt, config, asks: has_users };
        if let Some(address) = &config.mqtt_listen {
            mqtt.check(socket_address(address, "mqtt_listen")?, false, false)?;
        }
        if let Some((address, _)) = &mqtt_tls {
            mqtt.check(*address, true, config.mqtt_tls.client_ca.is_some())?;
        }
        let push = push_listener(config, &credentials)?;
        Ok(Self { guard: guard(config, address, credentials), http_tls, mqtt_tls, push })
    }
}

fn guard(config: &Config, address: SocketAddr, credentials: Credentials) -> Guard {
    Guard {
        is_on_loopback: address.ip().is_loopback(),
        hosts: config.http_hosts.clone().into(),
        credentials: credentials.into(),
    }
}

/// It opens only for a rule that needs it, so a lack of credentials is that rule's failure and not the server's.
fn push_listener(config: &Config, of_rest: &Credentials) -> Result<Listening, Failure> {
    let (address, tls) = (socket_address(&config.push_listen, "push_listen")?, config.push_tls.load("push_tls")?);
    let credentials = match config.push_tls.client_ca {
        Some(_) => Credentials { needs_certificate: true, ..Credentials::default() },
        None if config.allow_anonymous.contains(&Listener::Push) => Credentials::default(),
        None => Credentials { needs_certificate: false, ..of_rest.clone() },
    };
    let checked = Door { listener: Listener::Push, config, asks: credentials.are_asked_for() }.check(
        address,
        tls.is_some(),
        false,
    );
    Ok(Listening { address, tls, guard: checked.map(|()| push_guard(guard(config, address, credentials))) })
}

struct Door<'a> {
    listener: Listener,
    config: &'a Config,
    /// Whether it asks every caller for credentials.
    asks: bool,
}

impl Door<'_> {
    fn check(&self, address: SocketAddr, has_tls: bool, needs_certificate: bool) -> Result<(), String> {
        let (name, what, command) = match self.listener {
            Listener::Http => ("http", "the REST interface", "brooklet token NAME"),
            Listener::Mqtt => ("mqtt", "the MQTT broker", "brooklet user NAME"),
            Listener::Push => ("push", "the push listener", "brooklet token NAME --push"),
        };
        let is_waived = self.config.allow_anonymous.contains(&self.listener);
        if is_waived && self.asks {
            return Err(format!("`allow_anonymous` lists {name}, but {what} has credentials; remove one or the other"));
        }
        if address.ip().to_canonical().is_loopback() || needs_certificate {
            return Ok(());
        }
        match (self.asks, is_waived) {
            (true, _) if has_tls => {}
            (true, _) => tracing::warn!("credentials reach {what} at {address} unencrypted; set `{name}_tls`"),
            (false, true) => tracing::warn!("anyone who can reach {address} may use {what}"),
            (false, false) => {
                return Err(format!(
                    "{what} would be open to anyone who can reach {address}; add credentials with `{command}`, or on a \
                     network that you trust add \"{name}\" to `allow_anonymous` (BROOKLET_ALLOW_ANONYMOUS={name})"
                ));
            }
        }
        Ok(())
    }
}

fn check_users(config: &Config) -> Result<(), String> {
    let (users, tls) = (&config.mqtt.users, &config.mqtt_tls);
    if config.broker.is_some() && config.secures_broker() {
        return Err("`mqtt.users` and `mqtt_tls` are for the built-in broker, but `broker` names another".to_owned());
    }
    if tls.client_cert_optional && (tls.client_ca.is_none() || users.is_empty()) {
        return Err("`mqtt_tls.client_cert_optional` needs both `mqtt_tls.client_ca` and `mqtt.users`".to_owned());
    }
    match users.without_password().next().filter(|_| tls.client_ca.is_none()) {
        Some(name) => Err(format!(
            "`mqtt.users.{name}` could never log in; give it a `password`, or set `mqtt_tls.client_ca` for its certificate"
        )),
        None if users.rights("", "").is_some() => Err("one of `mqtt.users` has an empty name; give it one".to_owned()),
        None => Ok(()),
    }
}

fn file(section: &str, name: &str, path: &Option<String>) -> Result<Pem, String> {
    let setting = format!("{section}.{name}");
    let path = path.clone().ok_or_else(|| format!("`{setting}` is missing; set it to the path of a PEM file"))?;
    match path.contains("-----BEGIN") {
        true => Err(format!("`{setting}` must be the path of a PEM file, not its text")),
        false => Ok(Pem::File { property: setting.into(), path }),
    }
}

impl HttpTls {
    pub fn certificate(&self) -> Result<Option<Pem>, String> {
        self.cert.is_some().then(|| file("http_tls", "cert", &self.cert)).transpose()
    }

    fn load(&self, section: &str) -> Result<Option<ServerTls>, Failure> {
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

/// eKuiper's folder often holds private keys and notes as well.
fn jwt_keys(folder: &Path) -> Result<JwtKeys, String> {
    let failure = |cause: &dyn std::fmt::Display| format!("`jwt_keys` ({}): {cause}", folder.display());
    let mut keys = JwtKeys::default();
    for entry in std::fs::read_dir(folder).map_err(|error| failure(&error))? {
        let entry = entry.map_err(|error| failure(&error))?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if !name.starts_with('.')
            && let Err(cause) = read_text(&path, LARGEST_KEY_FILE).and_then(|pem| Ok(keys.add(name, &pem)?))
        {
            tracing::warn!("{} is not used for JWTs: {cause}", path.display());
        }
    }
    if keys.is_empty() {
        Err(failure(&"it holds no RSA public key; add one, named as the tokens' `iss`"))
    } else {
        Ok(keys)
    }
}
