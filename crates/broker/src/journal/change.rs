//! What the journal's records hold: messages, and changes to what the broker keeps.
//!
//! Invariant: these bytes are part of the data format, so a tag keeps its meaning for ever. Times are
//! kept as ages, which makes them independent of any clock but the record's own.

use std::sync::Arc;

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Text, Timestamp};
use brooklet_core::topic::TopicFilter;

use crate::outbox::DeliveryOptions;
use crate::packet::Options;
use crate::router::{ClientFilter, Id};
use crate::spill::Spilled;
use crate::{Message, Properties};

type Loaded<T> = Result<T, StateError>;

const MESSAGE: u8 = 0;

/// "The message" is the last one before the change in its record. An `Id` names a stream or a
/// session, and a `u64` after it one of the session's deliveries.
#[derive(Debug)]
pub enum Change {
    Stream(Id, Text),
    /// The filters that the stream was last opened with.
    StreamFilters(Id, Vec<Text>),
    StreamGone(Id),
    /// The message is for this stream. Each of these takes one position in the log.
    ForStream(Id),
    /// The stream of the next change gets the message from among the retained ones, and not as a live one.
    FromRetained,
    /// The message is its topic's retained one.
    Retained,
    Unretained(Text),
    /// It also takes away the will and the user. `away_for` is `None` while the client is connected.
    Session {
        id: Id,
        client_id: Text,
        expiry_seconds: u32,
        away_for: Option<Timestamp>,
    },
    /// The message is the session's will, with this delay in seconds.
    Will(Id, u32),
    SessionGone(Id),
    Subscribed(Id, ClientFilter, Options),
    Unsubscribed(Id, ClientFilter),
    /// The client's QoS 2 message with this packet id has been taken.
    Held(Id, u16),
    Released(Id, u16),
    /// The message is on its way to the client.
    Queued(Id, u64, DeliveryOptions),
    /// With its flight's serial.
    Sent(Id, u64, u64),
    /// The client's PUBREC has come.
    Received(Id, u64),
    Done(Id, u64),
    /// The session is this user's.
    User(Id, Text),
    /// This much of the session's queue is in chunks.
    Spilled(Id, Spilled),
}

impl Change {
    #[inline]
    pub fn save(self, into: &mut StateWriter) {
        match self {
            Self::Stream(id, name) => into.put(&(1u8, (id, name))),
            Self::StreamFilters(id, filters) => into.put(&(20u8, (id, filters))),
            Self::StreamGone(id) => into.put(&(2u8, id)),
            Self::ForStream(id) => into.put(&(3u8, id)),
            Self::FromRetained => into.put(&19u8),
            Self::Retained => into.put(&4u8),
            Self::Unretained(topic) => into.put(&(5u8, topic)),
            Self::Session { id, client_id, expiry_seconds, away_for } => {
                into.put(&(6u8, ((id, client_id), (expiry_seconds, away_for))));
            }
            Self::Will(id, delay_seconds) => into.put(&(7u8, (id, delay_seconds))),
            Self::SessionGone(id) => into.put(&(8u8, id)),
            Self::Subscribed(id, filter, options) => into.put(&(9u8, (id, (filter, options)))),
            Self::Unsubscribed(id, filter) => into.put(&(10u8, (id, filter))),
            Self::Held(id, packet_id) => into.put(&(11u8, (id, packet_id))),
            Self::Released(id, packet_id) => into.put(&(12u8, (id, packet_id))),
            Self::Queued(id, number, terms) => into.put(&(13u8, (id, (number, terms)))),
            Self::Sent(id, number, serial) => into.put(&(14u8, (id, (number, serial)))),
            Self::Received(id, number) => into.put(&(15u8, (id, number))),
            Self::Done(id, number) => into.put(&(16u8, (id, number))),
            Self::User(id, name) => into.put(&(17u8, (id, name))),
            Self::Spilled(id, Spilled { chunks, messages, next_number }) => {
                into.put(&((18u8, id), ((chunks.start, chunks.end), (messages, next_number))));
            }
        }
    }

    fn load(tag: u8, from: &mut StateReader<'_>) -> Loaded<Self> {
        Ok(match tag {
            1 => Self::Stream(from.get()?, from.get()?),
            20 => Self::StreamFilters(from.get()?, from.get()?),
            2 => Self::StreamGone(from.get()?),
            3 => Self::ForStream(from.get()?),
            19 => Self::FromRetained,
            4 => Self::Retained,
            5 => Self::Unretained(from.get()?),
            6 => {
                let ((id, client_id), (expiry_seconds, away_for)) = from.get()?;
                Self::Session { id, client_id, expiry_seconds, away_for }
            }
            7 => Self::Will(from.get()?, from.get()?),
            8 => Self::SessionGone(from.get()?),
            9 => Self::Subscribed(from.get()?, from.get()?, from.get()?),
            10 => Self::Unsubscribed(from.get()?, from.get()?),
            11 => Self::Held(from.get()?, from.get()?),
            12 => Self::Released(from.get()?, from.get()?),
            13 => Self::Queued(from.get()?, from.get()?, from.get()?),
            14 => Self::Sent(from.get()?, from.get()?, from.get()?),
            15 => Self::Received(from.get()?, from.get()?),
            16 => Self::Done(from.get()?, from.get()?),
            17 => Self::User(from.get()?, from.get()?),
            18 => {
                let (id, ((start, end), (messages, next_number))) = from.get()?;
                Self::Spilled(id, Spilled { chunks: start..end, messages, next_number })
            }
            _ => return Err(StateError("a change is of no known kind")),
        })
    }
}

#[inline]
pub fn save_message(message: &Message<'_>, age: Timestamp, into: &mut StateWriter) {
    into.put(&MESSAGE);
    into.put_bytes(message.topic.as_bytes());
    into.put_bytes(message.payload);
    into.put(&((message.qos, message.retain), (message.packet_id, message.hops)));
    into.put(&(age, message.properties.is_some()));
    if let Some(properties) = message.properties {
        into.put(&**properties);
    }
}

/// Reads one record.
pub struct Changes<'a> {
    from: StateReader<'a>,
    message: Message<'a>,
    properties: Option<Arc<Properties>>,
    pub message_age: Timestamp,
    /// How many messages have been read, which tells one from the next.
    pub messages: usize,
}

impl<'a> Changes<'a> {
    pub fn new(record: &'a [u8]) -> Self {
        Self {
            from: StateReader::new(record),
            message: Message::default(),
            properties: None,
            message_age: 0,
            messages: 0,
        }
    }

    pub fn message(&self) -> Message<'_> {
        Message { properties: self.properties.as_ref(), ..self.message }
    }

    pub fn next(&mut self) -> Loaded<Option<Change>> {
        while !self.from.is_finished() {
            match self.from.get()? {
                MESSAGE => self.load_message()?,
                tag => return Change::load(tag, &mut self.from).map(Some),
            }
        }
        Ok(None)
    }

    fn load_message(&mut self) -> Loaded<()> {
        let from = &mut self.from;
        let topic = from.get_str()?;
        let payload = from.get_bytes()?;
        let qos = load_qos(from)?;
        let (retain, (packet_id, hops)) = from.get()?;
        self.message = Message { topic, payload, qos, retain, packet_id, hops, properties: None };
        self.message_age = from.get()?;
        self.properties = if from.get()? { Some(Arc::new(from.get()?)) } else { None };
        self.messages += 1;
        Ok(())
    }
}

fn load_qos(from: &mut StateReader<'_>) -> Loaded<u8> {
    Some(from.get()?).filter(|qos| *qos <= 2).ok_or(StateError("a QoS is above 2"))
}

impl Persist for ClientFilter {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.group);
        into.put_bytes(self.filter.as_str().as_bytes());
    }

    fn load(from: &mut StateReader<'_>) -> Loaded<Self> {
        let group = from.get()?;
        let filter = TopicFilter::parse(from.get_str()?);
        Ok(Self { group, filter: filter.map_err(|_| StateError("a filter is not valid"))? })
    }
}

impl Persist for Options {
    fn save(&self, into: &mut StateWriter) {
        into.put(&((self.qos, self.identifier), (self.no_local, self.retain_as_published)));
    }

    fn load(from: &mut StateReader<'_>) -> Loaded<Self> {
        Ok(Self {
            qos: load_qos(from)?,
            identifier: from.get()?,
            no_local: from.get()?,
            retain_as_published: from.get()?,
        })
    }
}

impl Persist for DeliveryOptions {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.qos, self.retain));
        into.put_all(self.subscription_ids.iter());
    }

    fn load(from: &mut StateReader<'_>) -> Loaded<Self> {
        Ok(Self { qos: load_qos(from)?, retain: from.get()?, subscription_ids: from.get::<Vec<u32>>()?.into() })
    }
}

impl Persist for Properties {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.payload_is_utf8, self.expiry_seconds));
        into.put(&(self.content_type.as_ref().map(Text::from), self.response_topic.as_ref().map(Text::from)));
        into.put(&self.correlation_data);
        into.put(&self.user.iter().map(|(name, value)| (name.into(), value.into())).collect::<Vec<(Text, Text)>>());
    }

    fn load(from: &mut StateReader<'_>) -> Loaded<Self> {
        let properties = Self {
            payload_is_utf8: from.get()?,
            expiry_seconds: from.get()?,
            content_type: from.get::<Option<Text>>()?.map(String::from),
            response_topic: from.get::<Option<Text>>()?.map(String::from),
            correlation_data: from.get()?,
            user: from
                .get::<Vec<(Text, Text)>>()?
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        properties.check().map(|()| properties).map_err(|_| StateError("a message has a property that is not valid"))
    }
}
