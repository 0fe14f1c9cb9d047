//! A session of its own with a broker, for a protocol whose rules are about the session: its will, and what is sent
//! on each connection. It is always clean, is never shared, and does not connect again by itself.
//!
//! Invariant: messages reach the broker in the order in which they are published, and a barrier is passed only once
//! the broker has read all that was published before it.

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_broker::{Broker, Message, Messages, PublishError, Subscription};
use brooklet_core::data::{RowError, Text};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;
use bytes::Bytes;

use super::config::Config;
use super::outside::{LinkError, OutsideClient};
use super::will::Will;
use super::{DefaultBroker, Route};

/// The broker that a client connects to.
#[derive(Clone)]
pub enum Endpoint {
    BuiltIn(Broker),
    Outside(Arc<Config>),
}

/// A connected client.
pub enum Client {
    BuiltIn(Box<BuiltInClient>),
    Outside(Box<OutsideClient>),
}

/// What a broker tells a client.
pub enum Event {
    Message(Received),
    /// The broker has read all that was published before the barrier of this number, and before earlier ones.
    Passed(u64),
}

/// A message on a topic that the client has subscribed to.
pub struct Received {
    pub topic: Text,
    /// `Err` where it was too large.
    pub payload: Result<Bytes, RowError>,
    pub is_retained: bool,
    /// How many rules it has passed through.
    pub hops: u8,
}

/// A client of the built-in broker, which needs no socket and cannot lose its connection.
pub struct BuiltInClient {
    broker: Broker,
    subscription: Subscription,
    payload_limit: usize,
    will: Option<Will>,
    received: VecDeque<Received>,
    outgoing: VecDeque<Outgoing>,
    barriers: u64,
}

enum Outgoing {
    Message { topic: String, payload: Vec<u8>, qos: u8, retain: bool, hops: u8 },
    Barrier(u64),
}

impl Endpoint {
    /// Takes the properties of an MQTT connection, but for those of its session and will.
    pub fn take(default_broker: &DefaultBroker, props: &mut Props) -> Result<Self, SettingError> {
        props.refuse("enableClientSession", "this protocol needs a clean session; remove it")?;
        props.refuse("willTopic", "this protocol sets the will itself; remove it")?;
        Ok(match default_broker.route(props, |_| false)? {
            Route::BuiltIn(broker) => Self::BuiltIn(broker.clone()),
            Route::Outside(config) => Self::Outside(config),
        })
    }

    /// What a message calls the broker.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(_) => "the built-in broker".to_owned(),
            Self::Outside(config) => config.server.to_string(),
        }
    }

    /// Returns once the subscriptions to `filters` stand.
    pub async fn connect(
        &self,
        will: Option<Will>,
        filters: &[TopicFilter],
        payload_limit: usize,
    ) -> Result<Client, LinkError> {
        Ok(match self {
            Self::BuiltIn(broker) => Client::BuiltIn(Box::new(BuiltInClient {
                broker: broker.clone(),
                subscription: broker.subscribe(filters),
                payload_limit,
                will,
                received: VecDeque::new(),
                outgoing: VecDeque::new(),
                barriers: 0,
            })),
            Self::Outside(config) => {
                let config = Config { will, ..Config::clone(config) };
                Client::Outside(Box::new(OutsideClient::connect(config, filters, payload_limit).await?))
            }
        })
    }
}

impl Received {
    fn copy_of(message: Message<'_>) -> Self {
        let Message { topic, payload, retain, hops, .. } = message;
        Self { topic: topic.into(), payload: Ok(Bytes::copy_from_slice(payload)), is_retained: retain, hops }
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::BuiltIn(_), Self::BuiltIn(_)) => true,
            (Self::Outside(ours), Self::Outside(theirs)) => ours == theirs,
            _ => false,
        }
    }
}

impl Client {
    /// Queues a message, which goes out during [`Client::next`]. It fails for one that the broker would never take.
    pub fn publish(&mut self, message: Message<'_>) -> Result<(), RowError> {
        match self {
            Self::BuiltIn(client) => client.publish(message),
            Self::Outside(client) => client.publish(message),
        }
    }

    /// Queues a barrier, and returns the number that [`Event::Passed`] will reach.
    pub fn barrier(&mut self) -> u64 {
        match self {
            Self::BuiltIn(client) => {
                client.barriers += 1;
                client.outgoing.push_back(Outgoing::Barrier(client.barriers));
                client.barriers
            }
            Self::Outside(client) => client.ping(),
        }
    }

    /// Sends what is queued, until the broker has something to tell. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, LinkError> {
        match self {
            Self::BuiltIn(client) => client.next().await,
            Self::Outside(client) => client.next().await,
        }
    }

    /// Keeps the connection up and reads nothing, while its owner waits for something else. It never returns.
    pub async fn hold(&mut self) {
        if let Self::Outside(client) = self {
            client.hold().await;
        }
        std::future::pending().await
    }

    /// The messages that have arrived and were not taken, for a client that is about to close.
    pub async fn drain(&mut self) -> Vec<Received> {
        match self {
            Self::BuiltIn(client) => {
                let mut messages = Messages::default();
                client.subscription.close();
                while client.subscription.recv(&mut messages).await {
                    client.received.extend(messages.iter().map(Received::copy_of));
                }
                client.received.drain(..).collect()
            }
            Self::Outside(client) => client.drain(),
        }
    }

    /// Ends the session, and has its will published.
    pub async fn close(self) {
        match self {
            Self::BuiltIn(client) => client.close().await,
            Self::Outside(client) => client.close().await,
        }
    }
}

impl BuiltInClient {
    fn publish(&mut self, message: Message<'_>) -> Result<(), RowError> {
        message.check_characters().map_err(RowError::new)?;
        if message.payload.len() > self.payload_limit {
            return Err(RowError::new(PublishError::TooLarge {
                size: message.payload.len(),
                limit: self.payload_limit,
            }));
        }
        let Message { topic, payload, qos, retain, hops, .. } = message;
        self.outgoing.push_back(Outgoing::Message { topic: topic.into(), payload: payload.into(), qos, retain, hops });
        Ok(())
    }

    /// It receives while it waits for room to publish, since the full subscription may be its own.
    async fn next(&mut self) -> Result<Event, LinkError> {
        let mut messages = Messages::default();
        loop {
            if let Some(received) = self.received.pop_front() {
                return Ok(Event::Message(received));
            }
            tokio::select! {
                biased;
                barrier = send_first(&self.broker, &mut self.outgoing), if !self.outgoing.is_empty() => {
                    if let Some(number) = barrier {
                        return Ok(Event::Passed(number));
                    }
                }
                is_open = self.subscription.recv(&mut messages) => {
                    if !is_open {
                        return Err(LinkError::Closed);
                    }
                    self.received.extend(messages.iter().map(Received::copy_of));
                }
            }
        }
    }

    async fn close(mut self) {
        self.subscription.close();
        if let Some(will) = self.will.take() {
            self.publish(will.message()).ok();
        }
        let send_all = async {
            while !self.outgoing.is_empty() {
                send_first(&self.broker, &mut self.outgoing).await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(2), send_all).await.ok();
    }
}

/// Returns the number of the first, if it was a barrier. Cancel-safe.
async fn send_first(broker: &Broker, outgoing: &mut VecDeque<Outgoing>) -> Option<u64> {
    if let Some(&Outgoing::Message { ref topic, ref payload, qos, retain, hops }) = outgoing.front() {
        let message = |_| Message { topic, payload, qos, retain, hops, ..Message::default() };
        if let Err(error) = broker.publish(&mut 0, 1, message).await {
            tracing::warn!("a message on {topic:?} was not published: {error}");
        }
    }
    match outgoing.pop_front()? {
        Outgoing::Barrier(number) => Some(number),
        Outgoing::Message { .. } => None,
    }
}
