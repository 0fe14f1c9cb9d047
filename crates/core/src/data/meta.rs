//! Where a row came from, as `meta()` reports it.

use super::{Row, Text, Timestamp, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Meta {
    Mqtt {
        topic: Text,
        qos: u8,
        message_id: u16,
        properties: Option<Row>,
        /// Set for a message that the broker had retained, and not for a live one: a fingerprint of its topic and payload.
        retained: Option<u64>,
    },
    Memory {
        topic: Text,
    },
    File {
        path: Text,
    },
    Queue {
        queue: Text,
        offset: u64,
        time: Timestamp,
    },
    Redis {
        channel: Text,
    },
    /// JetStream gives a message a sequence, and the time at which it was stored.
    Nats {
        subject: Text,
        stored: Option<(u64, Timestamp)>,
    },
    /// Whatever keys a connector gives, so that a new one needs no variant of its own.
    Fields(Row),
}

impl Meta {
    /// Keys match in any case, so that `mqtt(messageid)` finds `messageId`.
    pub fn get(&self, key: &str) -> Option<Value> {
        let is = |name: &str| key.eq_ignore_ascii_case(name);
        match self {
            Self::Mqtt { topic, .. } | Self::Memory { topic } if is("topic") => Some(topic.clone().into()),
            Self::Mqtt { qos, .. } if is("qos") => Some(Value::Int((*qos).into())),
            Self::Mqtt { message_id, .. } if is("messageId") => Some(Value::Int((*message_id).into())),
            Self::Mqtt { properties, .. } if is("properties") => properties.clone().map(Value::from),
            Self::Mqtt { retained, .. } if is("retain") => Some(Value::Bool(retained.is_some())),
            Self::File { path } if is("file") => Some(path.clone().into()),
            Self::Queue { queue, .. } if is("queue") => Some(queue.clone().into()),
            Self::Queue { offset, .. } if is("offset") => i64::try_from(*offset).ok().map(Value::Int),
            Self::Queue { time, .. } if is("timestamp") => Some(Value::Int(*time)),
            Self::Redis { channel } if is("channel") => Some(channel.clone().into()),
            Self::Nats { subject, .. } if is("subject") => Some(subject.clone().into()),
            Self::Nats { subject, .. } if is("topic") => Some(subject.replace('.', "/").as_str().into()),
            Self::Nats { stored, .. } if is("offset") => i64::try_from((*stored)?.0).ok().map(Value::Int),
            Self::Nats { stored, .. } if is("timestamp") => stored.map(|(_, time)| Value::Int(time)),
            Self::Fields(row) => row.view().iter().find(|(name, _)| is(name)).map(|(_, value)| value.clone()),
            _ => None,
        }
    }

    /// The fingerprint of a retained MQTT message.
    pub fn retained(&self) -> Option<u64> {
        match self {
            Self::Mqtt { retained, .. } => *retained,
            _ => None,
        }
    }

    /// All the keys that have a value, but `retain` only where it is true.
    pub fn to_row(&self) -> Row {
        if let Self::Fields(row) = self {
            return row.clone();
        }
        let keys =
            ["topic", "qos", "messageId", "properties", "file", "queue", "offset", "timestamp", "channel", "subject"];
        let keys = keys.into_iter().chain(self.retained().map(|_| "retain"));
        Row::from_pairs(keys.filter_map(|key| Some((key, self.get(key)?))))
    }
}
