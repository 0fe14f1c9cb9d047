//! What a fuzzer drives: the reading of a message, and the writing of its row as an event.

use brooklet_core::data::{Batch, Envelope, Row, Value};
use brooklet_core::settings::Limits;

use super::event::{EventWriter, Names, Stamp};
use super::{MessageType, reader};

/// Reads `input` as each type of message. Returns how many rows came of it.
pub fn message(input: &[u8]) -> usize {
    let mut batch = Batch::default();
    for message_type in [MessageType::Event, MessageType::Request] {
        _ = reader::of(message_type)(&Limits::default()).read(input, Envelope::default(), &mut batch);
    }
    let names = Names { profile: "p".into(), device: "d".into(), source: "s".into() };
    let mut writer = EventWriter::new(names, Some("metadata".into()));
    for event in batch.events() {
        let metadata = Row::from_pairs([("metadata", Value::from(event.envelope.meta.map(|meta| meta.to_row())))]);
        writer.event_of(&[&metadata, &event.row.to_row()], Stamp { id: uuid::Uuid::nil(), origin: 1 });
    }
    batch.row_count()
}
