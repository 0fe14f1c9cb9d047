//! The packets that a client reads and writes, alike for 3.1.1 and 5. Only this module names rumqttc.
//!
//! Invariant: a message past the payload limit is passed over as it arrives and never held whole.

use std::sync::Arc;

use brooklet_broker::{Message, Properties};
use brooklet_core::data::{RowError, Text};
use brooklet_core::topic::check_topic;
use bytes::{Buf, Bytes, BytesMut};
use rumqttc::mqttbytes::{self as v3_bytes, v4 as v3};
use rumqttc::v5::mqttbytes::{self as v5_bytes, v5};

use super::error::{LinkError, Reason};
use crate::mqtt::config::{Config, Version};
use crate::mqtt::filter::Filter;

/// Publishes take the packet ids up to this. The two above it serve the one SUBSCRIBE and
/// UNSUBSCRIBE that can be unanswered.
pub const LAST_PUBLISH_ID: u16 = u16::MAX - 2;
/// How many unacknowledged messages an MQTT 5 broker may send.
const RECEIVE_MAXIMUM: u16 = 1_024;
/// Room for a topic and properties, beyond the payload limit.
const HEADER_ROOM: usize = 128 << 10;
const MAX_PACKET_BYTES: usize = 1 << 28;

#[derive(Clone, Debug)]
pub struct Publish {
    pub topic: Text,
    /// `Err` where it was too large.
    pub payload: Result<Bytes, RowError>,
    pub qos: u8,
    pub retain: bool,
    pub id: u16,
    pub properties: Option<Arc<Properties>>,
}

impl Publish {
    pub fn view(&self) -> Result<Message<'_>, &RowError> {
        let Self { topic, qos, retain, id, .. } = self;
        let payload = self.payload.as_ref()?;
        let properties = self.properties.as_ref();
        Ok(Message { topic, payload, qos: *qos, retain: *retain, packet_id: *id, hops: 0, properties })
    }

    /// Roughly what it costs to hold.
    pub fn bytes(&self) -> usize {
        let pairs = self.properties.iter().flat_map(|properties| &properties.user);
        let properties: usize = pairs.map(|(name, value)| name.len() + value.len()).sum();
        size_of::<Self>() + self.topic.len() + self.payload.as_ref().map_or(0, Bytes::len) + properties
    }
}

/// What a broker says of itself when it takes a connection.
#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    pub has_session: bool,
    /// Set where the broker keeps the session for another time than it was asked to.
    pub session_expiry_seconds: Option<u32>,
    pub keep_alive_seconds: Option<u16>,
    pub receive_maximum: Option<u16>,
    pub maximum_qos: u8,
    pub maximum_packet: usize,
    pub retains: bool,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            has_session: false,
            session_expiry_seconds: None,
            keep_alive_seconds: None,
            receive_maximum: None,
            maximum_qos: 2,
            maximum_packet: MAX_PACKET_BYTES,
            retains: true,
        }
    }
}

/// The packets that acknowledge a publish, each with its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Accepted = 0x40,
    Received = 0x50,
    Released = 0x62,
    Completed = 0x70,
}

#[derive(Debug)]
pub enum Incoming {
    ConnAck(ServerLimits),
    Publish(Publish),
    Ack {
        kind: Ack,
        id: u16,
        reason: Reason,
    },
    /// A reason code for each filter.
    SubAck(Vec<u8>),
    UnsubAck,
    PingResp,
}

pub struct Input {
    pub buffer: BytesMut,
    version: Version,
    payload_limit: usize,
    /// What is still to come of a message that is too large.
    to_skip: usize,
}

impl Input {
    pub fn new(version: Version, payload_limit: usize) -> Self {
        Self { buffer: BytesMut::new(), version, payload_limit, to_skip: 0 }
    }

    /// The next whole packet. An error, which a refusal or a DISCONNECT also is, ends the connection.
    pub fn next(&mut self) -> Result<Option<Incoming>, LinkError> {
        let skipped = self.to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.to_skip -= skipped;
        let Some((&first, rest)) = self.buffer.split_first() else { return Ok(None) };
        let Some((length, length_bytes)) = read_length(rest)? else { return Ok(None) };
        let start = 1 + length_bytes;
        if length > self.payload_limit.saturating_add(HEADER_ROOM) {
            return self.pass_over(first, start, length);
        }
        let Some(body) = self.buffer.get(start..start + length) else { return Ok(None) };
        let ack = |kind| match *body {
            [high, low, ref rest @ ..] => Ok(Incoming::Ack {
                kind,
                id: u16::from_be_bytes([high, low]),
                reason: Reason(rest.first().map_or(0, |it| *it)),
            }),
            _ => Err(malformed("an acknowledgement with no id")),
        };
        // rumqttc fails on reason codes that it does not expect, and those are what a user needs to hear.
        let packet = match (first >> 4, body) {
            (2, [_, code @ 1..=u8::MAX, ..]) => return Err(LinkError::LoginRefused(Reason(*code))),
            (2 | 3, _) => return self.decode().map(Some),
            (4, _) => ack(Ack::Accepted)?,
            (5, _) => ack(Ack::Received)?,
            (6, _) => ack(Ack::Released)?,
            (7, _) => ack(Ack::Completed)?,
            (9, [_, _, rest @ ..]) => Incoming::SubAck(self.after_properties(rest)?.to_vec()),
            (11, _) => Incoming::UnsubAck,
            (13, _) => Incoming::PingResp,
            (14, [code, ..]) => return Err(LinkError::Disconnected(Reason(*code))),
            (14, []) => return Err(LinkError::Closed),
            (kind, _) => return Err(malformed(format!("a packet of type {kind}"))),
        };
        self.buffer.advance(start + length);
        Ok(Some(packet))
    }

    fn after_properties<'a>(&self, body: &'a [u8]) -> Result<&'a [u8], LinkError> {
        if self.version == Version::V3 {
            return Ok(body);
        }
        let rest = read_length(body)?.and_then(|(length, length_bytes)| body.get(length_bytes + length..));
        rest.ok_or_else(|| malformed("properties that overrun their packet"))
    }

    fn pass_over(&mut self, first: u8, start: usize, length: usize) -> Result<Option<Incoming>, LinkError> {
        let qos = (first >> 1) & 3;
        if first >> 4 != 3 || qos == 3 {
            return Err(malformed(format!("a control packet of {length} bytes")));
        }
        let [high, low, ref rest @ ..] = self.buffer[start..] else { return Ok(None) };
        let Some((topic, &[high, low, ..])) = rest.split_at_checked(u16::from_be_bytes([high, low]).into()) else {
            return Ok(None);
        };
        let topic = Text::from_utf8_lossy(topic);
        let payload = Err(RowError::new(format!(
            "a message of {length} bytes on {topic:?} is past the limit of {}; raise `limits.payload_bytes`",
            self.payload_limit
        )));
        let id = if qos == 0 { 0 } else { u16::from_be_bytes([high, low]) };
        self.to_skip = start + length;
        Ok(Some(Incoming::Publish(Publish { topic, payload, qos, retain: first & 1 == 1, id, properties: None })))
    }

    fn decode(&mut self) -> Result<Incoming, LinkError> {
        let (topic, payload, qos, retain, id, properties) = match self.version {
            Version::V3 => match v3::Packet::read(&mut self.buffer, usize::MAX).map_err(malformed)? {
                v3::Packet::Publish(it) => (Text::new(it.topic), it.payload, it.qos as u8, it.retain, it.pkid, None),
                v3::Packet::ConnAck(it) => {
                    return Ok(Incoming::ConnAck(ServerLimits {
                        has_session: it.session_present,
                        ..ServerLimits::default()
                    }));
                }
                _ => return Err(malformed("an unexpected packet")),
            },
            Version::V5 => match v5::Packet::read(&mut self.buffer, None).map_err(malformed)? {
                v5::Packet::Publish(it) => {
                    let user = it.properties.map(|it| it.user_properties).filter(|user| !user.is_empty());
                    let properties = user.map(|user| Arc::new(Properties { user, ..Properties::default() }));
                    let topic = Text::from_utf8(it.topic).map_err(malformed)?;
                    (topic, it.payload, it.qos as u8, it.retain, it.pkid, properties)
                }
                v5::Packet::ConnAck(it) => return Ok(Incoming::ConnAck(terms(it))),
                _ => return Err(malformed("an unexpected packet")),
            },
        };
        Ok(Incoming::Publish(Publish { topic, payload: Ok(payload), qos, retain, id, properties }))
    }
}

fn terms(answer: v5::ConnAck) -> ServerLimits {
    let plain = ServerLimits { has_session: answer.session_present, ..ServerLimits::default() };
    answer.properties.map_or(plain, |it| ServerLimits {
        session_expiry_seconds: it.session_expiry_interval,
        keep_alive_seconds: it.server_keep_alive.filter(|&seconds| seconds > 0),
        receive_maximum: it.receive_max.filter(|&count| count > 0),
        maximum_qos: it.max_qos.unwrap_or(2),
        maximum_packet: it.max_packet_size.map_or(MAX_PACKET_BYTES, |bytes| MAX_PACKET_BYTES.min(bytes as usize)),
        retains: it.retain_available != Some(0),
        ..plain
    })
}

/// A variable byte integer and its size, or `None` where it is not all there.
fn read_length(bytes: &[u8]) -> Result<Option<(usize, usize)>, LinkError> {
    let mut length = 0;
    for (index, byte) in bytes.iter().take(4).enumerate() {
        length |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((length, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(malformed("a length of more than four bytes")) }
}

fn malformed(what: impl std::fmt::Display) -> LinkError {
    LinkError::Malformed(what.to_string())
}

/// What waits to be written to one socket.
pub struct Output {
    buffer: BytesMut,
    version: Version,
    /// How many bytes the socket has taken.
    pub written: u64,
    pub pings: u64,
}

impl Output {
    pub fn new(version: Version) -> Self {
        Self { buffer: BytesMut::new(), version, written: 0, pings: 0 }
    }

    pub fn waiting(&self) -> &[u8] {
        &self.buffer
    }

    pub fn advance(&mut self, count: usize) {
        self.buffer.advance(count);
        self.written += count as u64;
    }

    /// What `written` will be once all that waits has gone.
    pub fn end(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn connect(&mut self, config: &Config, client_id: &str, clean: bool) -> Result<(), LinkError> {
        let keep_alive = config.keep_alive_seconds;
        let client_id = client_id.to_owned();
        let will = config.will.as_ref();
        // rumqttc leaves out whichever of the two is empty.
        let username = config.username.clone();
        let password = config.password.clone();
        match self.version {
            Version::V3 => {
                let login = Some(v3::Login { username, password });
                let last_will =
                    will.map(|it| v3::LastWill::new(&it.topic, it.payload.clone(), v3_qos(it.qos), it.retain));
                let connect =
                    v3::Connect { keep_alive, clean_session: clean, login, last_will, ..v3::Connect::new(client_id) };
                outcome(connect.write(&mut self.buffer))
            }
            Version::V5 => {
                // No maximum packet size: the broker would drop what is larger, and nobody would know.
                let properties = Some(v5::ConnectProperties {
                    session_expiry_interval: Some(config.session_expiry_seconds),
                    receive_maximum: Some(RECEIVE_MAXIMUM),
                    ..v5::ConnectProperties::new()
                });
                let connect = v5::Connect { keep_alive, client_id, clean_start: clean, properties };
                let will =
                    will.map(|it| v5::LastWill::new(&it.topic, it.payload.clone(), v5_qos(it.qos), it.retain, None));
                outcome(connect.write(&will, &Some(v5::Login { username, password }), &mut self.buffer))
            }
        }
    }

    pub fn subscribe(&mut self, filters: &[(Filter, u8)]) -> Result<(), LinkError> {
        let pkid = LAST_PUBLISH_ID + 1;
        let filters = filters.iter().map(|(filter, qos)| (filter.full.to_string(), *qos));
        match self.version {
            Version::V3 => {
                let filters = filters.map(|(path, qos)| v3::SubscribeFilter::new(path, v3_qos(qos))).collect();
                outcome(v3::Subscribe { pkid, filters }.write(&mut self.buffer))
            }
            Version::V5 => {
                let filters = filters.map(|(path, qos)| v5::Filter::new(path, v5_qos(qos))).collect();
                outcome(v5::Subscribe { pkid, filters, properties: None }.write(&mut self.buffer))
            }
        }
    }

    pub fn unsubscribe(&mut self, filters: &[Filter]) -> Result<(), LinkError> {
        let pkid = LAST_PUBLISH_ID + 2;
        let filters = filters.iter().map(|filter| filter.full.to_string()).collect();
        match self.version {
            Version::V3 => outcome(v3::Unsubscribe { pkid, topics: filters }.write(&mut self.buffer)),
            Version::V5 => outcome(v5::Unsubscribe { pkid, filters, properties: None }.write(&mut self.buffer)),
        }
    }

    /// Writes nothing if the message is one for which the broker would hang up.
    pub fn publish(&mut self, message: Message<'_>, dup: bool, terms: &ServerLimits) -> Result<(), RowError> {
        let Message { topic, qos, retain, packet_id: pkid, .. } = message;
        check_topic(topic).map_err(RowError::new)?;
        message.check_characters().map_err(RowError::new)?;
        let check_size = |size: usize| match terms.maximum_packet {
            most if size > most => Err(RowError::new(format!("a message of {size} bytes is past the broker's {most}"))),
            _ => Ok(()),
        };
        let topic = topic.to_owned();
        let payload = Bytes::copy_from_slice(message.payload);
        let written = match self.version {
            Version::V3 => {
                let publish = v3::Publish { dup, qos: v3_qos(qos), retain, topic, pkid, payload };
                check_size(publish.size())?;
                outcome(publish.write(&mut self.buffer))
            }
            Version::V5 => {
                let properties = message.properties.map(|properties| v5_properties(properties)).transpose()?;
                let qos = v5_qos(qos);
                let topic = topic.into();
                let publish = v5::Publish { dup, qos, retain, topic, pkid, payload, properties };
                check_size(publish.size())?;
                outcome(publish.write(&mut self.buffer))
            }
        };
        written.map_err(RowError::new)
    }

    pub fn ack(&mut self, kind: Ack, id: u16) {
        let [high, low] = id.to_be_bytes();
        self.buffer.extend_from_slice(&[kind as u8, 2, high, low]);
    }

    pub fn ping(&mut self) {
        self.buffer.extend_from_slice(&[0xc0, 0]);
        self.pings += 1;
    }

    pub fn disconnect(&mut self) {
        self.buffer.extend_from_slice(&[0xe0, 0]);
    }

    /// Only MQTT 5 has this way of leaving, after which the broker publishes the will.
    pub fn disconnect_with_will(&mut self) {
        self.buffer.extend_from_slice(&[0xe0, 1, 0x04]);
    }
}

fn outcome(written: Result<usize, impl std::fmt::Display>) -> Result<(), LinkError> {
    written.map(drop).map_err(|error| LinkError::Unencodable(error.to_string()))
}

fn v3_qos(qos: u8) -> v3_bytes::QoS {
    v3_bytes::qos(qos).unwrap_or(v3_bytes::QoS::ExactlyOnce)
}

fn v5_qos(qos: u8) -> v5_bytes::QoS {
    v5_bytes::qos(qos).unwrap_or(v5_bytes::QoS::ExactlyOnce)
}

fn v5_properties(properties: &Properties) -> Result<v5::PublishProperties, RowError> {
    for (name, value) in &properties.user {
        check_string(name, "property name")?;
        check_string(value, "property")?;
    }
    Ok(v5::PublishProperties { user_properties: properties.user.clone(), ..v5::PublishProperties::default() })
}

fn check_string(text: &str, what: &str) -> Result<(), RowError> {
    if text.len() > usize::from(u16::MAX) {
        return Err(RowError::new(format!("a {what} of {} bytes is too long; the most is 65535", text.len())));
    }
    Ok(())
}
