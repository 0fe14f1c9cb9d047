//! What `serve` adds for HTTP: the REST interface and the push listener, with their credentials.

use std::net::SocketAddr;
use std::path::Path;

use brooklet_broker::Broker;
use brooklet_broker::access::{Credentials, JwtKeys, SharedCredentials};
use brooklet_broker::net::{self, ServerTls};
use brooklet_connectors::Listening;
use brooklet_core::settings::LogControl;
use brooklet_core::tasks;
use brooklet_engine::Engine;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::config::{Config, socket_address};
use super::reload::ListenerAccess;
use super::security::{Listener, ListenerPolicy};
use super::{Failure, default_broker};
use crate::api::{self, Guard, push_guard};
use crate::rule_files::{RuleFolder, read_text};

const MAX_KEY_FILE_BYTES: usize = 1 << 20;

pub struct Rest {
    pub push: Option<Listening>,
    /// What a reload replaces.
    pub access: Vec<ListenerAccess>,
    address: SocketAddr,
    tls: Option<ServerTls>,
    guard: Guard,
    log: LogControl,
}

/// Its address is held, but nobody can connect yet.
pub struct Bound(Rest, TcpSocket);

impl Rest {
    /// Reads the files that the settings name.
    pub fn new(config: &Config, log: LogControl) -> Result<Self, Failure> {
        let [rest, push] = checked_access(config)?;
        let address = socket_address(&config.http, "http")?;
        Ok(Self {
            push: Some(push_listener(config, push.clone())?),
            address,
            tls: rest.tls.clone(),
            guard: guard(config, address, rest.credentials.clone().unwrap_or_default()),
            access: vec![rest, push],
            log,
        })
    }

    pub fn bind(self) -> Result<Bound, Failure> {
        let socket = default_broker::bind(self.address).map_err(|error| cannot_listen(self.address, &error))?;
        Ok(Bound(self, socket))
    }
}

impl Bound {
    pub fn serve(
        self,
        engine: &Engine,
        folder: RuleFolder,
        broker: Option<Broker>,
        stopping: CancellationToken,
    ) -> Result<JoinHandle<()>, Failure> {
        let Self(Rest { address, tls, guard, log, .. }, socket) = self;
        let listener = default_broker::listen(socket).map_err(|error| cannot_listen(address, &error))?;
        tracing::info!(
            rules = engine.catalog().rule_count(),
            "the REST interface is at {}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        let router = api::router(engine.clone(), Some(folder), broker, guard).layer(axum::Extension(log));
        Ok(tasks::spawn(net::http::serve(listener, router, tls, *engine.limits(), stopping)))
    }
}

fn cannot_listen(address: SocketAddr, error: &std::io::Error) -> String {
    format!("the REST interface cannot listen on {address}: {error}; free the port, or give `--http` another")
}

fn guard(config: &Config, address: SocketAddr, credentials: SharedCredentials) -> Guard {
    Guard { is_on_loopback: address.ip().is_loopback(), hosts: config.http_hosts.clone().into(), credentials }
}

/// Reads the files that the settings name.
pub fn http_access(config: &Config) -> Result<Vec<ListenerAccess>, Failure> {
    checked_access(config).map(Vec::from)
}

/// That of the REST interface, and that of the push listener.
fn checked_access(config: &Config) -> Result<[ListenerAccess; 2], Failure> {
    let of_rest = Credentials {
        tokens: config.api_tokens.clone(),
        jwt_keys: config.jwt_keys.as_deref().map(jwt_keys).transpose()?.unwrap_or_default(),
        needs_certificate: config.http_tls.client_ca.is_some(),
    };
    if let Some((first, second)) = of_rest.twins() {
        return Err(format!("`api_tokens.{first}` and `api_tokens.{second}` are the same token; keep one").into());
    }
    let address = socket_address(&config.http, "http")?;
    let tls = config.http_tls.load("http_tls")?;
    let policy = ListenerPolicy { listener: Listener::Http, config, asks: of_rest.are_asked_for() };
    policy.check(address, tls.is_some(), false)?;

    let of_push = match config.push_tls.client_ca {
        Some(_) => Credentials { needs_certificate: true, ..Credentials::default() },
        None if config.allow_anonymous.contains(&Listener::Push) => Credentials::default(),
        None => Credentials { needs_certificate: false, ..of_rest.clone() },
    };
    let access = |setting, address: &str, tls, credentials: Credentials| ListenerAccess {
        setting,
        address: Some(address.to_owned()),
        tls,
        credentials: Some(credentials.into()),
    };
    Ok([
        access("http", &config.http, tls, of_rest),
        access("push_listen", &config.push_listen, config.push_tls.load("push_tls")?, of_push),
    ])
}

/// It opens only for a rule that needs it, so a lack of credentials is that rule's failure and not the server's.
fn push_listener(config: &Config, access: ListenerAccess) -> Result<Listening, Failure> {
    let address = socket_address(&config.push_listen, "push_listen")?;
    let tls = access.tls;
    let credentials = access.credentials.unwrap_or_default();
    let asks = credentials.current().are_asked_for();
    let checked = ListenerPolicy { listener: Listener::Push, config, asks }.check(address, tls.is_some(), false);
    let guard = checked.map(|()| push_guard(guard(config, address, credentials)));
    Ok(Listening { address, tls, guard })
}

/// eKuiper's folder often holds private keys and notes as well.
fn jwt_keys(folder: &Path) -> Result<JwtKeys, Failure> {
    let failure = |cause: &dyn std::fmt::Display| Failure::from(format!("`jwt_keys` ({}): {cause}", folder.display()));
    let mut keys = JwtKeys::default();
    for entry in std::fs::read_dir(folder).map_err(|error| failure(&error))? {
        let entry = entry.map_err(|error| failure(&error))?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.')
            && let Err(cause) = read_text(&path, MAX_KEY_FILE_BYTES)
                .map_err(|error| error.text())
                .and_then(|pem| Ok(keys.add(name, &pem)?))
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
