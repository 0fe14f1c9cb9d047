//! What both kinds of source have in common.

use std::sync::Arc;

use async_nats::Message;

use super::connection::Server;
use crate::clock::Clock;
use crate::codec::{Decoder, Decoding};
use crate::data::{Batch, Envelope, Meta, Timestamp};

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
