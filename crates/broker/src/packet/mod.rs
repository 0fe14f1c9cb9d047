//! MQTT 3.1, 3.1.1 and 5 on the wire: decodes what clients send, and encodes what a server sends.
//!
//! Invariant: the decoder takes any bytes without a panic, and allocates only for bytes that have
//! arrived, never for a length that a peer has announced.

pub mod decode;
pub mod encode;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::{Message, Properties};

/// The largest packet that a remaining length can describe.
pub const MAX_PACKET_LENGTH: usize = (1 << 28) - 1;

pub const CONNECT: u8 = 0x10;
/// A PUBLISH at QoS 0, less its retain bit.
pub const PUBLISH: u8 = 0x30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// Why a connection is refused or ended: an MQTT 5 reason code, and words for the client and the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: u8,
    pub text: &'static str,
}

pub mod code {
    pub const SUCCESS: u8 = 0x00;
    pub const NO_SUBSCRIPTION: u8 = 0x11;
    pub const UNSPECIFIED: u8 = 0x80;
    pub const MALFORMED: u8 = 0x81;
    pub const PROTOCOL_ERROR: u8 = 0x82;
    pub const UNSUPPORTED_VERSION: u8 = 0x84;
    pub const INVALID_CLIENT_ID: u8 = 0x85;
    pub const BAD_LOGIN: u8 = 0x86;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const UNAVAILABLE: u8 = 0x88;
    pub const SHUTTING_DOWN: u8 = 0x8b;
    pub const BAD_AUTHENTICATION_METHOD: u8 = 0x8c;
    pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8d;
    pub const TAKEN_OVER: u8 = 0x8e;
    pub const INVALID_FILTER: u8 = 0x8f;
    pub const INVALID_TOPIC: u8 = 0x90;
    pub const UNKNOWN_PACKET_ID: u8 = 0x92;
    pub const RECEIVE_MAXIMUM_EXCEEDED: u8 = 0x93;
    pub const INVALID_ALIAS: u8 = 0x94;
    pub const TOO_LARGE: u8 = 0x95;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
}

mod property {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0b;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const SERVER_KEEP_ALIVE: u8 = 0x13;
    pub const AUTHENTICATION_METHOD: u8 = 0x15;
    pub const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
    pub const WILL_DELAY: u8 = 0x18;
    pub const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
    pub const SERVER_REFERENCE: u8 = 0x1c;
    pub const REASON_STRING: u8 = 0x1f;
    pub const RECEIVE_MAXIMUM: u8 = 0x21;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const USER: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
}

impl Reason {
    pub const fn new(code: u8, text: &'static str) -> Self {
        Self { code, text }
    }

    pub const fn malformed(text: &'static str) -> Self {
        Self::new(code::MALFORMED, text)
    }

    pub const fn protocol(text: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, text)
    }
}

/// The fixed header of a packet whose body may not have arrived yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub first: u8,
    pub body_start: usize,
    pub end: usize,
}

#[derive(Debug)]
pub struct Connect<'a> {
    pub version: Version,
    /// Set by a Mosquitto bridge, which wants no echo of its own messages and their retain flags kept.
    pub is_bridge: bool,
    pub client_id: &'a str,
    pub clean_start: bool,
    pub keep_alive: u16,
    pub session_expiry: u32,
    pub receive_maximum: u16,
    pub maximum_packet_size: usize,
    pub topic_aliases: u16,
    pub will: Option<Publish<'a>>,
    pub will_delay: u32,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Debug, Default)]
pub struct Publish<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: u8,
    pub retain: bool,
    pub packet_id: u16,
    pub alias: Option<u16>,
    pub properties: Option<Arc<Properties>>,
}

impl Publish<'_> {
    #[inline]
    pub fn as_message(&self) -> Message<'_> {
        let Self { topic, payload, qos, retain, packet_id, .. } = *self;
        Message { topic, payload, qos, retain, packet_id, hops: 0, properties: self.properties.as_ref() }
    }
}

/// The steps of a QoS 1 or 2 exchange, as their first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Acknowledged = 0x40,
    Received = 0x50,
    Released = 0x62,
    Completed = 0x70,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub identifier: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

/// What a client may send after CONNECT.
#[derive(Debug)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    Step { step: Step, packet_id: u16, failed: bool },
    Subscribe { packet_id: u16, filters: Vec<(&'a str, Options, SendRetained)> },
    Unsubscribe { packet_id: u16, filters: Vec<&'a str> },
    Ping,
    Disconnect { sends_will: bool, session_expiry: Option<u32> },
}
