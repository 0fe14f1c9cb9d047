//! What both kinds of source have in common.

use std::sync::Arc;

use async_nats::Message;
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Envelope, Meta, Timestamp};

use super::connection::Server;

pub struct Reading {
    pub server: Server,
    pub filter: String,
    pub decoding: Decoding,
    /// The nodes that name the same one share the messages.
    pub group: Option<String>,
    pub clock: Clock,
}

/// `stored` is the sequence and time that JetStream gave the message.
pub fn decode(
    decoder: &mut Decoder,
    (message, stored): (&Message, Option<(u64, Timestamp)>),
    arrival: Timestamp,
    rows: &mut Batch,
) {
    let meta = Arc::new(Meta::Nats { subject: message.subject.as_str().into(), stored });
    decoder.decode(&message.payload, Envelope { meta: Some(&meta), ..Envelope::at(arrival) }, rows);
}
