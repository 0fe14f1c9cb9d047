//! Brokers within the process that take the place of outside ones, for `brooklet test`.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_broker::{Broker, BrokerConfig, Message, PublishError};
use brooklet_connector::{Connector, Descriptor, Sink, SinkContext, Source, SourceContext};
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_core::topic::TopicFilter;
use brooklet_store::{Store, StoreError};
use parking_lot::Mutex;

use super::connector::topics_of;
use super::server::Server;
use super::{DefaultBroker, Mqtt, descriptor};

/// An mqtt connector that opens no socket. Its clones share their brokers.
#[derive(Clone)]
pub struct SimulatedBrokers {
    /// The address that is meant where none is named.
    default_server: String,
    clock: Clock,
    limits: Limits,
    /// One for each address, so that a rule that bridges two brokers does not hear itself.
    brokers: Arc<Mutex<BTreeMap<String, Simulated>>>,
}

/// A broker, and the connector that reaches it.
struct Simulated {
    broker: Broker,
    connector: Arc<Mqtt>,
}

impl SimulatedBrokers {
    pub fn new(default_server: &str, clock: Clock, limits: Limits) -> Self {
        Self { default_server: default_server.to_owned(), clock, limits, brokers: Arc::default() }
    }

    /// Publishes on every broker that some rule uses.
    pub async fn publish(&self, topic: &str, payload: &[u8]) -> Result<(), PublishError> {
        let brokers: Vec<_> = self.brokers.lock().values().map(|it| it.broker.clone()).collect();
        for broker in brokers {
            let message = |_| Message { topic, payload, ..Message::default() };
            broker.publish(&mut 0, 1, message).await?;
        }
        Ok(())
    }

    fn take_server(&self, props: &mut Props) -> Result<Arc<Mqtt>, SettingError> {
        let identity = server_identity(&props.take_or("server", self.default_server.clone())?)?;
        let mut brokers = self.brokers.lock();
        if let Some(known) = brokers.get(&identity) {
            return Ok(known.connector.clone());
        }
        let opened = self.open().map_err(SettingError::new)?;
        Ok(brokers.entry(identity).or_insert(opened).connector.clone())
    }

    fn open(&self) -> Result<Simulated, StoreError> {
        let store = Store::in_memory();
        let broker = Broker::open(BrokerConfig::default(), &self.limits, &store, self.clock)?;
        let default_broker = DefaultBroker::BuiltIn { broker: broker.clone(), address: None };
        let connector = Arc::new(Mqtt::new(default_broker, store, self.clock, &self.limits)?);
        Ok(Simulated { broker, connector })
    }
}

impl Connector for SimulatedBrokers {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::MQTT
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        self.take_server(props)?.source(context, props)
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        self.take_server(props)?.sink(context, props)
    }

    fn topics(&self, datasource: &str) -> Vec<TopicFilter> {
        topics_of(datasource)
    }
}

/// The same text for the usual ways of writing one broker's address.
fn server_identity(url: &str) -> Result<String, SettingError> {
    let server = Server::parse(url)?;
    let is_here = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"].contains(&server.host.as_str());
    Ok(format!("{}:{}", if is_here { "localhost" } else { &server.host }, server.port))
}
