//! Reads credentials, certificates and the files of variables again at SIGHUP.
//!
//! Invariant: credentials and certificates are reloaded as a whole or not at all, and so are variables. A reload never
//! opens a listener that asked for credentials.

use brooklet_broker::Broker;
use brooklet_broker::access::{SharedCredentials, Users};
use brooklet_broker::net::ServerTls;

use super::Failure;
use super::config::{Config, Flags};
use super::rest::http_access;
use super::security::secure_broker;
use crate::rule_files::RuleFolder;

/// Who may use one listener, and what it shows of itself.
#[derive(Clone)]
pub struct ListenerAccess {
    /// The setting that gives its address.
    pub setting: &'static str,
    /// As that setting has it. Whether credentials are needed depends on it.
    pub address: Option<String>,
    pub tls: Option<ServerTls>,
    /// `None` for the broker, which has users instead.
    pub credentials: Option<SharedCredentials>,
}

/// What a reload can change.
pub struct Access {
    listeners: Vec<ListenerAccess>,
    users: Users,
}

/// A change that the running server cannot take up.
#[derive(Debug, thiserror::Error)]
enum NeedsRestart {
    #[error("the address of `{0}` has changed, or whether it takes TLS; change that back, or restart the server")]
    Listener(&'static str),
    #[error("`{0}` would be left without credentials; add some, or restart the server if that is meant")]
    Opened(&'static str),
}

impl Access {
    /// `http` has the HTTP listeners, and `mqtt_tls` is that of the broker.
    pub fn new(config: &Config, mut http: Vec<ListenerAccess>, mqtt_tls: Option<ServerTls>) -> Self {
        let broker = |setting, address, tls| ListenerAccess { setting, address, tls, credentials: None };
        http.push(broker("mqtt_listen", config.mqtt_listen.clone(), None));
        http.push(broker("mqtt_tls.listen", config.mqtt_tls.listen.clone(), mqtt_tls));
        Self { listeners: http, users: config.mqtt.users.clone() }
    }

    /// Makes the checks that a start does. It blocks.
    fn load(flags: &Flags) -> Result<Self, Failure> {
        let config = Config::load(flags)?;
        let mqtt_tls = secure_broker(&config)?.map(|(_, tls)| tls);
        Ok(Self::new(&config, http_access(&config)?, mqtt_tls))
    }

    /// Reloads at each of `signals`, and never returns. Reading the files blocks, so it is for the main thread.
    pub async fn keep_current(
        mut self,
        mut signals: ReloadSignals,
        flags: &Flags,
        broker: Option<&Broker>,
        folder: &RuleFolder,
    ) {
        loop {
            signals.next().await;
            reload_variables(flags, folder);
            match self.reload(flags, broker) {
                Ok(()) => tracing::info!("reloaded the credentials and certificates"),
                Err(error) => tracing::error!("the earlier credentials and certificates stay in use: {error}"),
            }
        }
    }

    fn reload(&mut self, flags: &Flags, broker: Option<&Broker>) -> Result<(), Failure> {
        let loaded = Self::load(flags)?;
        self.check_change(&loaded)?;
        for (running, loaded) in self.listeners.iter().zip(&loaded.listeners) {
            if let Some((running, loaded)) = running.tls.as_ref().zip(loaded.tls.as_ref()) {
                running.replace(loaded);
            }
            if let Some((running, loaded)) = running.credentials.as_ref().zip(loaded.credentials.as_ref()) {
                running.replace(loaded.current());
            }
        }
        self.users = loaded.users;
        if let Some(broker) = broker {
            broker.replace_users(self.users.clone());
        }
        Ok(())
    }

    fn check_change(&self, loaded: &Self) -> Result<(), NeedsRestart> {
        for (running, loaded) in self.listeners.iter().zip(&loaded.listeners) {
            if running.address != loaded.address || running.tls.is_some() != loaded.tls.is_some() {
                return Err(NeedsRestart::Listener(running.setting));
            }
            if running.asks() && !loaded.asks() {
                return Err(NeedsRestart::Opened(running.setting));
            }
        }
        if !self.users.is_empty() && loaded.users.is_empty() {
            return Err(NeedsRestart::Opened("mqtt_listen"));
        }
        Ok(())
    }
}

fn reload_variables(flags: &Flags, folder: &RuleFolder) {
    if flags.env_files.paths().is_empty() {
        return;
    }
    match flags.env_files.read() {
        Ok(variables) => {
            folder.replace_variables(variables);
            tracing::info!("reloaded the variables of the rule files");
        }
        Err(error) => tracing::error!("the earlier variables stay in use: {error}"),
    }
}

impl ListenerAccess {
    fn asks(&self) -> bool {
        match &self.credentials {
            Some(credentials) => credentials.current().are_asked_for(),
            None => self.tls.as_ref().is_some_and(ServerTls::asks_for_certificates),
        }
    }
}

/// SIGHUP, which ends the process unless it is caught.
#[cfg(unix)]
pub struct ReloadSignals(tokio::signal::unix::Signal);

#[cfg(unix)]
impl ReloadSignals {
    pub fn catch() -> std::io::Result<Self> {
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// Other systems have no such signal.
#[cfg(not(unix))]
pub struct ReloadSignals;

#[cfg(not(unix))]
impl ReloadSignals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) {
        std::future::pending().await
    }
}
