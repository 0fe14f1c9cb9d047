//! MQTT streams and sinks, through the built-in broker or an outside one.
//!
//! Invariant: whichever way a message comes, it reaches each stream that it matches once, and an
//! outside broker hears that it was received only after its rows have been handed on or, for a
//! durable stream, stored.

mod built_in;
#[cfg(feature = "sparkplug")]
pub(crate) mod client;
mod config;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod filter;
mod logged;
mod observer;
mod outside;
mod publishing;
mod reading;
mod server;
mod simulated;
#[cfg(test)]
mod tests;
mod will;

use std::net::SocketAddr;
use std::sync::Arc;

use brooklet_broker::Broker;
use brooklet_connector::{Sink, Source};
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_store::{Store, StoreError};

use self::built_in::{BuiltInSink, BuiltInSource};
use self::config::{Config, Version, take_string};
pub(crate) use self::connector::register;
use self::outside::{OutsideSink, OutsideSource, Pool, Sessions};
use self::publishing::Publishing;
use self::reading::Reading;
use self::server::Server;
pub use self::simulated::SimulatedBrokers;
#[cfg(feature = "sparkplug")]
pub(crate) use self::{outside::LinkError, will::Will};

/// The broker of a stream or sink that names none.
#[derive(Clone)]
pub enum DefaultBroker {
    /// `address` is where it listens, if it does.
    BuiltIn {
        broker: Broker,
        address: Option<SocketAddr>,
    },
    Outside(String),
    /// An embedded engine that was given no server.
    Absent,
}

/// Refuses text that is not a broker's address.
pub fn check_server(setting: &str, url: &str) -> Result<(), SettingError> {
    Server::parse_setting(setting, url).map(drop)
}

/// The mqtt connector of one engine: its default broker, and its connections to outside ones.
struct Mqtt {
    default_broker: DefaultBroker,
    clock: Clock,
    pool: Arc<Pool>,
    sessions: Arc<Sessions>,
}

enum Route<'a> {
    BuiltIn(&'a Broker),
    Outside(Arc<Config>),
}

impl Mqtt {
    /// It blocks.
    fn new(default_broker: DefaultBroker, store: Store, clock: Clock, limits: &Limits) -> Result<Self, StoreError> {
        let pool = Arc::new(Pool::new(limits));
        Ok(Self {
            default_broker,
            clock,
            sessions: Arc::new(Sessions::load(store, pool.clone(), limits.log_bytes)?),
            pool,
        })
    }

    fn source_for(&self, reading: Reading, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        // Only a client of the broker has a session, or a place in a group.
        let needs_client = |config: &Config| config.outlives_streams() || reading.is_shared();
        Ok(match self.route(props, needs_client)? {
            Route::BuiltIn(broker) => {
                if reading.is_shared() {
                    props.warn_about("DATASOURCE", "`$share` has no effect: the built-in broker has no listener");
                }
                Box::new(BuiltInSource::new(broker.clone(), reading))
            }
            Route::Outside(config) => {
                let pool = self.pool.clone();
                let sessions = self.sessions.clone();
                Box::new(OutsideSource { pool, sessions, config, reading: Arc::new(reading) })
            }
        })
    }

    fn sink_for(&self, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        Ok(match self.route(props, |_| false)? {
            Route::BuiltIn(broker) => {
                props.disregard("maxInflight", "the built-in broker is reached without a connection");
                Box::new(BuiltInSink::new(broker.clone(), Publishing::take(props, 0)?))
            }
            Route::Outside(config) => {
                // Only an acknowledgement shows that a message has crossed the network.
                let mut publishing = Publishing::take(props, 1)?;
                if config.version == Version::V3 && publishing.drop_properties() {
                    props.cannot_honour("properties", r#"`properties` needs MQTT 5; set `protocolVersion` to "5""#);
                }
                Box::new(OutsideSink::new(self.pool.clone(), config, publishing))
            }
        })
    }

    /// Whether the broker can be reached, and takes the login.
    async fn reach(&self, props: &mut Props) -> Result<(), SettingError> {
        match self.route(props, |_| false)? {
            Route::BuiltIn(_) => Ok(()),
            Route::Outside(config) => self.pool.probe(config).await,
        }
    }

    fn route(&self, props: &mut Props, needs_client: impl Fn(&Config) -> bool) -> Result<Route<'_>, SettingError> {
        self.default_broker.route(props, needs_client)
    }
}

impl DefaultBroker {
    /// The broker that `props` lead to. With `needs_client`, even the built-in one is reached through its listener.
    fn route(&self, props: &mut Props, needs_client: impl Fn(&Config) -> bool) -> Result<Route<'_>, SettingError> {
        let named = take_string(props, "server")?.as_deref().map(Server::parse).transpose()?;
        let (broker, listener) = match self {
            DefaultBroker::BuiltIn { broker, address } => (broker, *address),
            DefaultBroker::Outside(url) => {
                let server = named.map_or_else(|| Server::parse(url), Ok)?;
                return Ok(Route::Outside(Config::take(server, props)?.secured(props).into()));
            }
            DefaultBroker::Absent => {
                let remedy = "set `server`, call EngineBuilder::mqtt_server, or use the type `memory`";
                let server =
                    named.ok_or_else(|| SettingError::new(format!("there is no MQTT broker to use; {remedy}")))?;
                return Ok(Route::Outside(Config::take(server, props)?.secured(props).into()));
            }
        };
        let is_default_broker =
            named.as_ref().is_none_or(|server| listener.is_some_and(|address| server.is_at(address)));
        let config = Config::take(named.unwrap_or_else(|| Server::of_listener(listener)), props)?;
        if !is_default_broker {
            return Ok(Route::Outside(config.secured(props).into()));
        }
        if config.tls.is_set() {
            props.warn("the TLS properties have no effect: the built-in broker is on this machine".to_owned());
        }
        if listener.is_some() && needs_client(&config) {
            return Ok(Route::Outside(config.into()));
        }
        for name in config.client_properties() {
            props.warn_about(
                name,
                format!("`{name}` has no effect: the built-in broker is reached without a connection"),
            );
        }
        Ok(Route::BuiltIn(broker))
    }
}

fn take_qos(props: &mut Props, name: &'static str) -> Result<Option<u8>, SettingError> {
    match props.take::<u64>(name)? {
        None => Ok(None),
        Some(qos @ 0..=2) => Ok(Some(qos as u8)),
        Some(other) => Err(SettingError::about(name, format!("`{name}` must be 0, 1 or 2, not {other}"))),
    }
}
