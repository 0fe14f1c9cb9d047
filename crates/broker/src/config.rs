//! The `[mqtt]` settings, and the counters that say what the broker has done.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Users;
use crate::origins::Origins;

const MIB: usize = 1 << 20;

/// Sockets beyond `mqtt.clients` may be connecting, being refused or closing: an eighth as many, within these bounds.
const MIN_SPARE_SOCKETS: usize = 16;
const MAX_SPARE_SOCKETS: usize = 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerConfig {
    /// Clients connected at once.
    pub clients: usize,
    /// Sessions kept for clients that are away. One more ends the one that is nearest its expiry.
    pub offline_sessions: usize,
    pub subscriptions_per_client: usize,
    /// The memory for all clients' subscriptions.
    pub subscription_bytes: usize,
    /// Filters that clients may not subscribe to, compared as text.
    pub refused_filters: Vec<String>,
    pub retained_bytes: usize,
    /// What may wait for one connected client.
    pub client_queue_bytes: usize,
    /// What may wait in memory for one client that is away, where the disk cannot take it.
    pub offline_queue_bytes: usize,
    /// What may wait for all clients before each is held to an equal share of it.
    pub total_queue_bytes: usize,
    /// What may wait for one stream before its publishers must wait.
    pub stream_queue_bytes: usize,
    /// Unacknowledged QoS 1 and 2 messages on a connection, in each direction.
    pub in_flight: NonZeroU16,
    /// Topic aliases on a connection, in each direction.
    pub topic_aliases: u16,
    /// How long a new connection has to send CONNECT.
    pub connect_seconds: NonZeroU16,
    /// The longest keep-alive that an MQTT 5 client is granted. 0 grants what it asks for.
    pub keep_alive_seconds: u16,
    /// The web pages that may connect over WebSocket.
    pub origins: Origins,
    /// With none, anyone may connect and do anything.
    pub users: Users,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            clients: 10_000,
            offline_sessions: 10_000,
            subscriptions_per_client: 10_000,
            subscription_bytes: 128 * MIB,
            refused_filters: Vec::new(),
            retained_bytes: 64 * MIB,
            client_queue_bytes: 128 * MIB,
            offline_queue_bytes: 16 * MIB,
            total_queue_bytes: 256 * MIB,
            stream_queue_bytes: 256 << 10,
            in_flight: const { NonZeroU16::new(1024).unwrap() },
            topic_aliases: 64,
            connect_seconds: const { NonZeroU16::new(10).unwrap() },
            keep_alive_seconds: 0,
            origins: Origins::default(),
            users: Users::default(),
        }
    }
}

impl BrokerConfig {
    /// The most that its listeners hold open together. More wait in the kernel's backlog.
    pub fn sockets(&self) -> usize {
        self.clients.saturating_add(spare_sockets(self.clients))
    }

    /// How many clients a broker can take that may hold so many sockets.
    pub fn clients_within(sockets: usize) -> usize {
        sockets.saturating_sub(spare_sockets(sockets)).max(1)
    }
}

fn spare_sockets(clients: usize) -> usize {
    (clients / 8).clamp(MIN_SPARE_SOCKETS, MAX_SPARE_SOCKETS)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerStats {
    pub clients: usize,
    pub offline_sessions: usize,
    pub subscriptions: usize,
    pub retained_messages: usize,
    pub retained_bytes: usize,
    /// What waits for clients, or for their acknowledgements.
    pub queued_bytes: usize,
    /// Messages routed: from clients, from rules, and wills.
    pub received: u64,
    /// Messages put on the way to a client, resends included.
    pub sent: u64,
    /// Times that a publisher had to wait for a stream.
    pub waits: u64,
    /// Times that one had to wait for the disk, or for a checkpoint to free the log.
    pub log_waits: u64,
    pub refused_connections: u64,
    pub refused_subscriptions: u64,
    pub protocol_errors: u64,
    /// Connections ended by another with the same client id.
    pub takeovers: u64,
    pub evicted_sessions: u64,
    pub dropped: Drops,
}

/// Messages that did not arrive, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drops {
    pub queue_full: u64,
    /// QoS 0 for a client that is away, and whatever a session still held when it ended.
    pub client_gone: u64,
    pub expired: u64,
    /// Past `limits.payload_bytes`, or the subscriber's maximum packet size.
    pub too_large: u64,
    /// Delivered, but not kept: the retained store was full.
    pub not_retained: u64,
    /// Published during shutdown, and so neither routed nor acknowledged.
    pub stopping: u64,
    /// Published to a topic that is not its user's, or that is the broker's own.
    pub not_authorized: u64,
    /// Given to rules, but not to clients or retained: its topic or a property holds a control character.
    pub bad_character: u64,
}
