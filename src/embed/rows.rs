//! Rows on their way between a program and the engine.
//!
//! Invariant: a row goes in through the decoder that reads MQTT payloads, so it has the same types
//! and limits as on a server.

use brooklet_codec::{Decoder, Decoding};
use brooklet_core::data::{Batch, Envelope, RowRef, Schema, Value};
use brooklet_core::settings::{Limits, Props};
use serde::Serialize;
use serde_json::Value as Json;

use super::Error;

/// A row that comes out: a JSON object. One that goes in may be anything that serializes as one.
pub type Row = serde_json::Map<String, Json>;

pub(super) struct Encoder {
    decoder: Decoder,
    text: Vec<u8>,
    decoded: Batch,
}

impl Encoder {
    pub fn new(limits: &Limits) -> Self {
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::new(&Row::new()), limits);
        let decoder = decoding.expect("plain JSON has no setting to refuse").decoder();
        Self { decoder, text: Vec::new(), decoded: Batch::default() }
    }

    /// Appends `row` as a result of its own, or leaves `out` as it was.
    pub fn push(&mut self, row: &impl Serialize, envelope: Envelope<'_>, out: &mut Batch) -> Result<(), Error> {
        self.text.clear();
        serde_json::to_writer(&mut self.text, row)
            .map_err(|error| Error::new(format_args!("the row cannot be written as JSON: {error}")))?;
        if self.text.first() != Some(&b'{') {
            let start = String::from_utf8_lossy(&self.text[..self.text.len().min(40)]);
            return Err(Error::new(format_args!("a row must be a struct, a map or a JSON object, not {start}")));
        }
        self.decoded.clear();
        self.decoder.decode(&self.text, envelope, &mut self.decoded);
        if let Some(fault) = self.decoded.faults().first() {
            return Err(Error::new(fault));
        }
        self.decoded.entries().for_each(|entry| out.push_entry(entry));
        Ok(())
    }

    pub fn batch(&mut self, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Batch, Error> {
        let mut batch = Batch::default();
        rows.into_iter().try_for_each(|row| self.push(&row, Envelope::default(), &mut batch))?;
        Ok(batch)
    }
}

pub(super) fn to_row(row: RowRef<'_>) -> Row {
    row.iter().map(to_member).collect()
}

pub(super) fn to_member((name, value): (&str, &Value)) -> (String, Json) {
    (name.to_owned(), to_json(value))
}

/// Unlike in a payload, a whole float stays a float: `serde_json` tells 31.0 from 31.
pub(super) fn to_json(value: &Value) -> Json {
    match value {
        Value::Float(float) => (*float).into(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Object(row) => to_row(row.view()).into(),
        other => other.to_json(),
    }
}
