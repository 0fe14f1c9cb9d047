//! Who is connected, and the events that say when that changes.
//!
//! Invariant: one client id's events alternate between `connected` and `disconnected`, and no client can forge one.

use std::net::SocketAddr;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Text, Timestamp};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;

use super::packet::{Reason, Version, code};
use super::router::Id;
use super::session::Session;
use super::state::State;
use super::{Broker, Message};

const TOPIC_PREFIX: &str = "$SYS/clients/";
/// What would make a client id more than one level of a topic, or no topic at all.
const ESCAPED_IN_TOPIC: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%');
/// A client id may be as long as a whole topic, so the topic holds only its start. The event holds all of it.
const MAX_ID_CHARACTERS: usize = 1024;
const MAX_LISTED_SUBSCRIPTIONS: usize = 100;
/// The publisher of the events, which is no session.
const THE_BROKER: Id = 0;

pub const RESERVED_TOPIC: &str = "only the broker publishes under `$SYS/clients/`; use another topic";

/// What carries a client's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Tls,
    Ws,
    Wss,
}

/// The far end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub transport: Transport,
}

#[cfg(any(test, fuzzing, feature = "testing"))]
impl Endpoint {
    /// For a client that has no socket.
    pub const NOWHERE: Self = Self {
        address: SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0),
        transport: Transport::Tcp,
    };
}

/// What a session knows of its present connection.
#[derive(Debug)]
pub struct Presence {
    pub endpoint: Endpoint,
    pub version: Version,
    pub connected_at: Timestamp,
    /// Whether the client has sent DISCONNECT.
    pub has_said_goodbye: bool,
}

/// A client that is connected now.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectedClient {
    pub client_id: String,
    /// Null where the broker has no users.
    pub user: Option<String>,
    pub address: String,
    pub transport: Transport,
    /// The version of MQTT.
    pub protocol: &'static str,
    /// In milliseconds since 1970.
    pub connected_at: Timestamp,
    /// At most 100 of its filters.
    pub subscriptions: Vec<String>,
    pub subscription_count: usize,
    /// The messages that wait in memory for the client, or for its acknowledgement.
    pub queued: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    event: &'static str,
    client_id: &'a str,
    user: Option<&'a str>,
    address: SocketAddr,
    reason: Option<&'static str>,
}

/// Whether `topic` is one on which the broker announces clients.
#[inline]
pub fn is_reserved(topic: &str) -> bool {
    topic.starts_with(TOPIC_PREFIX)
}

/// Non-ASCII letters stay as they are, so that a filter can name the client.
fn topic_of(client_id: &str) -> String {
    let mut topic = TOPIC_PREFIX.to_owned();
    for character in client_id.chars().take(MAX_ID_CHARACTERS) {
        if character.is_alphanumeric() {
            topic.push(character);
        } else {
            topic.extend(utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED_IN_TOPIC));
        }
    }
    topic
}

/// One word for why a connection has ended. `reason` is set where the broker ended it.
fn reason_word(presence: &Presence, reason: Option<Reason>) -> &'static str {
    match reason.map(|reason| reason.code) {
        None if presence.has_said_goodbye => "normal",
        None => "lost",
        Some(code::KEEP_ALIVE_TIMEOUT) => "timeout",
        Some(code::TAKEN_OVER) => "takeover",
        Some(code::SHUTTING_DOWN) => "shutdown",
        Some(code::NOT_AUTHORIZED) => "revoked",
        Some(_) => "error",
    }
}

impl Session {
    /// A name that the broker has not checked is never shown, since some devices give a token as theirs.
    fn checked_user(&self) -> Option<&str> {
        Some(self.user.as_str()).filter(|user| !user.is_empty())
    }

    fn as_connected_client(&self) -> Option<ConnectedClient> {
        let presence = self.presence.as_ref()?;
        let listed = self.subscriptions.keys().take(MAX_LISTED_SUBSCRIPTIONS);
        let mut subscriptions = Vec::from_iter(listed.map(ToString::to_string));
        subscriptions.compact_sort();
        let (in_flight, queue) = self.outbox.contents();
        Some(ConnectedClient {
            client_id: self.client_id.to_string(),
            user: self.checked_user().map(str::to_owned),
            address: presence.endpoint.address.to_string(),
            transport: presence.endpoint.transport,
            protocol: match presence.version {
                Version::V31 => "3.1",
                Version::V311 => "3.1.1",
                Version::V5 => "5",
            },
            connected_at: presence.connected_at,
            subscriptions,
            subscription_count: self.subscriptions.len(),
            queued: in_flight.len() + queue.len(),
        })
    }
}

impl State {
    pub fn announce_arrival(&mut self, id: Id, presence: Presence) {
        let address = presence.endpoint.address;
        if let Some(session) = self.sessions.get_mut(&id) {
            session.presence = Some(Box::new(presence));
        }
        self.announce(id, "connected", address, None);
    }

    pub fn announce_departure(&mut self, id: Id, reason: Option<Reason>) {
        if let Some(presence) = self.sessions.get_mut(&id).and_then(|session| session.presence.take()) {
            self.announce(id, "disconnected", presence.endpoint.address, Some(reason_word(&presence, reason)));
        }
    }

    /// An event that nobody wants is not made, so that it is in no count of traffic.
    fn announce(&mut self, id: Id, event: &'static str, address: SocketAddr, reason: Option<&'static str>) {
        let Some(session) = self.sessions.get(&id) else { return };
        let client_id: &Text = &session.client_id;
        let topic = topic_of(client_id);
        if self.router.aim(&topic).is_err() || self.router.matches.is_empty() {
            return;
        }
        let event = Event { event, client_id, user: session.checked_user(), address, reason };
        let payload = serde_json::to_vec(&event).unwrap_or_default();
        self.route_at_once(Message { topic: &topic, payload: &payload, qos: 1, ..Message::default() }, THE_BROKER);
    }
}

impl Broker {
    /// The clients that are connected, in the order of their ids.
    pub fn clients(&self) -> Vec<ConnectedClient> {
        let mut clients =
            self.with(|state| Vec::from_iter(state.sessions.values().filter_map(|it| it.as_connected_client())));
        clients.compact_sort_by(|a, b| a.client_id.cmp(&b.client_id));
        clients
    }
}
