//! A message in its three forms: borrowed while it is routed, packed in a batch for a stream, and
//! stored for a client that cannot have it yet.
//!
//! Invariant: no form points into a socket's read buffer once routing is over, so a message that
//! waits keeps only its own bytes alive.

use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::topic::{TopicError, check_topic};
use bytes::Bytes;

/// A batch that has grown past this gives its memory back when it is cleared.
const KEPT_CAPACITY: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// As published.
    pub qos: u8,
    pub retain: bool,
    /// The publisher's, or 0 where it gave none.
    pub packet_id: u16,
    /// How many rules this has passed through. It is 0 from a socket.
    pub hops: u8,
    pub properties: Option<&'a Arc<Properties>>,
}

/// The MQTT 5 properties that travel with a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    pub payload_is_utf8: Option<bool>,
    pub expiry_seconds: Option<u32>,
    pub content_type: Option<String>,
    pub response_topic: Option<String>,
    pub correlation_data: Option<Vec<u8>>,
    pub user: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error("a payload of {size} bytes is larger than `limits.payload_bytes` ({limit}); raise the limit or send less")]
    TooLarge { size: usize, limit: usize },
    #[error("MQTT cannot carry a property of more than 65535 bytes, or text with a NUL character")]
    Property,
    #[error("a topic or property cannot hold the character {0:?}, at which brokers hang up; remove it")]
    Character(char),
}

impl Message<'_> {
    /// Refuses control characters and non-characters. MQTT lets a receiver hang up on them, and Mosquitto does.
    #[inline]
    pub fn check_characters(&self) -> Result<(), PublishError> {
        let mut texts = self.properties.into_iter().flat_map(|properties| properties.texts());
        let barred = barred_character(self.topic).or_else(|| texts.find_map(|text| barred_character(text)));
        barred.map_or(Ok(()), |character| Err(PublishError::Character(character)))
    }
}

#[inline]
fn barred_character(text: &str) -> Option<char> {
    // Without an early exit, the compiler checks many bytes at a time.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return None;
    }
    text.chars().find(|&c| c.is_control() || matches!(c as u32, 0xfdd0..=0xfdef) || c as u32 & 0xfffe == 0xfffe)
}

impl Properties {
    fn texts(&self) -> impl Iterator<Item = &String> {
        let user = self.user.iter().flat_map(|(name, value)| [name, value]);
        self.content_type.iter().chain(&self.response_topic).chain(user)
    }

    pub(super) fn check(&self) -> Result<(), PublishError> {
        self.response_topic.as_deref().map(check_topic).transpose()?;
        let fits = |bytes: &[u8]| bytes.len() <= u16::MAX.into();
        let texts_fit = self.texts().all(|text| fits(text.as_bytes()) && !text.contains('\0'));
        if texts_fit && self.correlation_data.as_deref().is_none_or(fits) {
            Ok(())
        } else {
            Err(PublishError::Property)
        }
    }

    fn weight(&self) -> usize {
        let texts: usize = self.texts().map(|text| size_of::<String>() + text.len()).sum();
        size_of::<Self>() + texts + self.correlation_data.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Debug)]
struct Head {
    topic_end: usize,
    payload_end: usize,
    qos: u8,
    retain: bool,
    packet_id: u16,
    hops: u8,
    properties: Option<Arc<Properties>>,
}

/// Messages packed so that one costs no allocation.
#[derive(Debug, Default)]
pub struct Messages {
    heads: Vec<Head>,
    topics: String,
    payloads: Vec<u8>,
    property_bytes: usize,
    marks: Vec<(Timestamp, u64)>,
}

impl Messages {
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Message<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// For a durable stream, each message's arrival time and the position after it.
    pub fn marks(&self) -> &[(Timestamp, u64)] {
        &self.marks
    }

    #[inline]
    pub(super) fn push_marked(&mut self, message: &Message<'_>, mark: (Timestamp, u64)) {
        self.push(message);
        self.marks.push(mark);
    }

    #[inline]
    fn get(&self, index: usize) -> Message<'_> {
        let before = index.checked_sub(1).map(|previous| &self.heads[previous]);
        let head = &self.heads[index];
        Message {
            topic: &self.topics[before.map_or(0, |before| before.topic_end)..head.topic_end],
            payload: &self.payloads[before.map_or(0, |before| before.payload_end)..head.payload_end],
            qos: head.qos,
            retain: head.retain,
            packet_id: head.packet_id,
            hops: head.hops,
            properties: head.properties.as_ref(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, message: &Message<'_>) {
        self.topics.push_str(message.topic);
        self.payloads.extend_from_slice(message.payload);
        self.property_bytes += message.properties.map_or(0, |properties| properties.weight());
        self.heads.push(Head {
            topic_end: self.topics.len(),
            payload_end: self.payloads.len(),
            qos: message.qos,
            retain: message.retain,
            packet_id: message.packet_id,
            hops: message.hops,
            properties: message.properties.cloned(),
        });
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(self.heads.as_slice()) + self.topics.len() + self.payloads.len() + self.property_bytes
    }

    pub(super) fn clear(&mut self) {
        if self.bytes() > KEPT_CAPACITY {
            *self = Self::default();
        }
        self.heads.clear();
        self.marks.clear();
        self.topics.clear();
        self.payloads.clear();
        self.property_bytes = 0;
    }
}

/// A message that outlives its routing. Its recipients share one.
#[derive(Debug)]
pub(super) struct Stored {
    pub topic: Text,
    pub payload: Bytes,
    pub qos: u8,
    pub retain: bool,
    pub properties: Option<Arc<Properties>>,
    pub received: Timestamp,
}

impl Stored {
    pub fn new(message: &Message<'_>, received: Timestamp) -> Self {
        Self {
            topic: message.topic.into(),
            payload: Bytes::copy_from_slice(message.payload),
            qos: message.qos,
            retain: message.retain,
            properties: message.properties.cloned(),
            received,
        }
    }

    pub fn as_message(&self) -> Message<'_> {
        let Self { topic, payload, qos, retain, properties, .. } = self;
        Message { topic, payload, qos: *qos, retain: *retain, properties: properties.as_ref(), packet_id: 0, hops: 0 }
    }

    /// The last instant at which this may be sent.
    pub fn expires(&self) -> Option<Timestamp> {
        let seconds = self.properties.as_ref()?.expiry_seconds?;
        Some(self.received.saturating_add(millis(seconds)))
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires().is_some_and(|expires| expires < now)
    }

    /// About what this costs in memory, with its place in a queue or map.
    pub fn weight(&self) -> usize {
        let properties = self.properties.as_ref().map_or(0, |properties| properties.weight());
        size_of::<Self>() + 64 + self.topic.len() + self.payload.len() + properties
    }
}

pub(super) fn millis(seconds: u32) -> Timestamp {
    Timestamp::from(seconds) * 1000
}
