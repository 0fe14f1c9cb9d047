//! The ways from rule to rule, without the bus, the queues or the broker that they stand for.

use std::sync::Arc;

use brooklet_codec::{Decoder, Decoding, MessageEncoder, RowEncoder, SinkEncoding};
use brooklet_core::data::{Batch, EncodedMessages, Envelope, Meta, Schema, Text, Timestamp};
use brooklet_core::settings::{Limits, Props};
use brooklet_core::topic::TopicFilter;

use crate::{SinkKind, SinkPlan, SourceKind};

/// What an action writes to, or a stream reads.
#[derive(Clone)]
pub enum Channel {
    Memory(TopicFilter),
    Queue(Text),
    /// Topics of the built-in broker.
    Broker(Vec<TopicFilter>),
}

/// An action whose results other rules can read.
pub struct Output {
    /// Its position among the rule's actions.
    pub action: usize,
    pub channel: Channel,
    encoding: SinkEncoding,
    /// Set for the broker, whose readers get what JSON keeps of the rows.
    decoding: Option<Decoding>,
}

/// Rows on their way to other rules.
pub struct Message {
    origin: Arc<Meta>,
    pub rows: Batch,
}

/// Turns results into what the readers of one action get.
pub struct Publisher {
    channel: Channel,
    codec: Codec,
    /// How many rows it has published.
    offset: u64,
}

enum Codec {
    Rows(Box<RowEncoder>),
    Bytes(Box<MessageEncoder>, Box<Decoder>),
}

impl Channel {
    /// The topics that `source` reads on the built-in broker, if any.
    pub fn on_broker(source: &SourceKind) -> Option<Self> {
        let SourceKind::Connector(source) = source else { return None };
        let filters: Vec<_> = source.broker_filters().iter().filter_map(|it| TopicFilter::parse(it).ok()).collect();
        (!filters.is_empty()).then_some(Self::Broker(filters))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Memory(one), Self::Memory(other)) => one.overlaps(other),
            (Self::Queue(one), Self::Queue(other)) => one == other,
            (Self::Broker(some), Self::Broker(others)) => {
                some.iter().any(|one| others.iter().any(|other| one.overlaps(other)))
            }
            _ => false,
        }
    }

    /// Whether a reader of this channel gets `message`.
    pub fn carries(&self, message: &Message) -> bool {
        match (self, &*message.origin) {
            (Self::Memory(filter), Meta::Memory { topic }) => filter.matches(topic),
            (Self::Queue(name), Meta::Queue { queue, .. }) => name == queue,
            (Self::Broker(filters), Meta::Mqtt { topic, .. }) => filters.iter().any(|filter| filter.matches(topic)),
            _ => false,
        }
    }

    /// The topic or queue of an action that has no template for it.
    fn name(&self) -> &str {
        match self {
            Self::Memory(topic) => topic.as_str(),
            Self::Queue(name) => name.as_str(),
            Self::Broker(topics) => topics.first().map_or("", TopicFilter::as_str),
        }
    }
}

impl Output {
    pub fn of(action: usize, plan: &SinkPlan, limits: &Limits) -> Option<Self> {
        let mut decoding = None;
        let channel = match &plan.kind {
            SinkKind::Memory { .. } => Channel::Memory(plan.topics()?),
            SinkKind::Queue(name) => Channel::Queue(name.clone()),
            SinkKind::Connector { sink, .. } if sink.writes_to_broker() && !sink.stores_rows() => {
                decoding = Some(Decoding::new("json", None, &Schema::default(), &mut Props::default(), limits).ok()?);
                Channel::Broker(vec![plan.topics()?])
            }
            SinkKind::Connector { .. } => return None,
        };
        Some(Self { action, channel, encoding: plan.encoding.clone(), decoding })
    }

    pub fn publisher(&self) -> Publisher {
        let codec = match &self.decoding {
            Some(decoding) => Codec::Bytes(Box::new(self.encoding.messages()), Box::new(decoding.decoder())),
            None => Codec::Rows(Box::new(self.encoding.rows())),
        };
        Publisher { channel: self.channel.clone(), codec, offset: 0 }
    }
}

impl Publisher {
    /// Results go on at once, even those that the action would hold for a batch.
    pub fn publish(&mut self, results: &Batch, now: Timestamp) -> Vec<Message> {
        let name = self.channel.name();
        let mut by_topic = Vec::new();
        let mut errors = Vec::new();
        match &mut self.codec {
            Codec::Rows(encoder) if encoder.is_identity() => by_topic.push((Text::from(name), results.clone())),
            Codec::Rows(encoder) => encoder.shape(results, now, &mut by_topic, &mut errors),
            Codec::Bytes(encoder, decoder) => {
                let mut encoded = EncodedMessages::default();
                encoder.shape(results, now, &mut encoded, &mut errors);
                encoder.flush(&mut encoded, &mut errors);
                for message in encoded.iter() {
                    let mut rows = Batch::default();
                    decoder.decode(message.payload, Envelope::at(now), &mut rows);
                    let topic = if message.destination.is_empty() { name } else { message.destination };
                    by_topic.push((Text::from(topic), rows));
                }
            }
        }
        let mut messages = Vec::new();
        for (topic, mut rows) in by_topic {
            let origin = Arc::new(match &self.channel {
                Channel::Memory(_) => Meta::Memory { topic },
                Channel::Queue(name) => Meta::Queue { queue: name.clone(), offset: self.offset, time: now },
                Channel::Broker(_) => Meta::Mqtt { topic, qos: 0, message_id: 0, properties: None, retained: None },
            });
            self.offset += rows.row_count() as u64;
            rows.restamp(now, origin.clone());
            messages.push(Message { origin, rows });
        }
        messages
    }
}
