//! What both kinds of source have in common.

use std::sync::Arc;

use async_nats::Message;
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Envelope, Meta, Row, Timestamp, Value};

use super::connection::Server;

/// What `meta()` finds on a message's rows.
#[derive(Clone, Copy)]
pub enum Metadata {
    /// Its subject, and its place in a stream.
    Position,
    /// Its topic and its headers, for a protocol that keeps something there.
    Headers,
}

pub struct Reading {
    pub server: Server,
    pub filter: String,
    pub decoding: Decoding,
    pub metadata: Metadata,
    /// The nodes that name the same one share the messages.
    pub group: Option<String>,
    pub clock: Clock,
}

impl Reading {
    /// `stored` is the sequence and time that JetStream gave the message.
    pub fn decode(
        &self,
        decoder: &mut Decoder,
        (message, stored): (&Message, Option<(u64, Timestamp)>),
        arrival: Timestamp,
        rows: &mut Batch,
    ) {
        let meta = Arc::new(match self.metadata {
            Metadata::Position => Meta::Nats { subject: message.subject.as_str().into(), stored },
            Metadata::Headers => Meta::Fields(topic_and_headers(message)),
        });
        decoder.decode(&message.payload, Envelope { meta: Some(&meta), ..Envelope::at(arrival) }, rows);
    }
}

fn topic_and_headers(message: &Message) -> Row {
    let headers = message.headers.iter().flat_map(|headers| headers.iter());
    let headers = headers.filter_map(|(name, values)| Some((name.to_string(), Value::from(values.first()?.as_str()))));
    Row::from_pairs(headers.chain([("topic".to_owned(), Value::from(message.subject.as_str().replace('.', "/")))]))
}
