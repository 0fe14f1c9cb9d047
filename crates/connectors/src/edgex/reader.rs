//! A message of the bus as a row, with a column for each reading of its event.
//!
//! Invariant: a reading that cannot be read is a fault of its own, and costs its event no other reading.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_codec::{NewPayloadReader, Packing, PayloadReader, excerpt, json};
use brooklet_core::data::{Batch, Envelope, EventRef, Meta, RowError, ShapeCache, Value};
use brooklet_core::settings::Limits;
use indexmap::IndexMap;

use super::descriptor::EDGEX;
use super::reading::{ValueType, whole_number};
use super::{CORRELATION_HEADER, MessageType, member, row_of, text_member};

/// The first bytes with which CBOR starts a map. No JSON text starts with one.
const CBOR_MAPS: std::ops::RangeInclusive<u8> = 0xa0..=0xbf;
/// How many of one event's bad readings are reported.
const MAX_FAULTS: usize = 16;

pub fn of(message_type: MessageType) -> NewPayloadReader {
    match message_type {
        MessageType::Event => |limits| Box::new(EventReader::new(MessageType::Event, limits)),
        MessageType::Request => |limits| Box::new(EventReader::new(MessageType::Request, limits)),
    }
}

/// Why a message gives no row.
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("it is neither JSON nor CBOR: {0}")]
    Syntax(String),
    #[error("its `payload` is text, but not base64")]
    NotBase64,
    #[error("it holds a request, as device services send; set `messageType` to request")]
    UnexpectedRequest,
    #[error("it holds an event without a request, as application services send; set `messageType` to event")]
    UnexpectedEvent,
    #[error("it holds no event with `readings`")]
    NoEvent,
}

/// Reads the messages of one stream.
#[derive(Debug)]
struct EventReader {
    message_type: MessageType,
    limits: Limits,
    parser: json::Parser,
    shapes: ShapeCache,
    meta_shapes: ShapeCache,
    reading_shapes: ShapeCache,
}

impl PayloadReader for EventReader {
    fn read(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let fault = |flaw: Flaw| RowError::new(format!("cannot read `{}` from EdgeX: {flaw}", excerpt(payload, 64)));
        let message = self.parse(payload).map_err(fault)?;
        let event = self.event_in(&message).map_err(fault)?;
        let Some(Value::Array(readings)) = member(&event, "readings") else { return Err(fault(Flaw::NoEvent)) };
        let from_header = || envelope.meta?.get(CORRELATION_HEADER);
        let correlation_id = member(&message, "correlationID").cloned().or_else(from_header);
        self.push_row(&event, readings, correlation_id, envelope, out);
        Ok(())
    }
}

impl EventReader {
    fn new(message_type: MessageType, limits: &Limits) -> Self {
        Self {
            message_type,
            limits: *limits,
            parser: json::Parser::new(limits),
            shapes: ShapeCache::default(),
            meta_shapes: ShapeCache::default(),
            reading_shapes: ShapeCache::default(),
        }
    }

    fn parse(&mut self, bytes: &[u8]) -> Result<Value, Flaw> {
        if bytes.first().is_some_and(|first| CBOR_MAPS.contains(first)) {
            return Packing::CBOR.read_value(bytes, &self.limits).map_err(|error| Flaw::Syntax(error.to_string()));
        }
        let text = str::from_utf8(bytes).map_err(|error| Flaw::Syntax(error.to_string()))?;
        self.parser.value_of(text).map_err(|error| Flaw::Syntax(error.to_string()))
    }

    /// On NATS a message is usually the payload itself, with no envelope.
    fn event_in(&mut self, message: &Value) -> Result<Value, Flaw> {
        let payload = match member(message, "payload") {
            Some(Value::Str(text)) => self.parse(&BASE64_STANDARD.decode(text).map_err(|_| Flaw::NotBase64)?)?,
            Some(Value::Bytes(bytes)) => self.parse(bytes)?,
            other => other.unwrap_or(message).clone(),
        };
        let is_event = member(&payload, "readings").is_some();
        match (self.message_type, member(&payload, "event")) {
            (MessageType::Event, _) if is_event => Ok(payload.clone()),
            (MessageType::Event, Some(_)) => Err(Flaw::UnexpectedRequest),
            (MessageType::Request, Some(event)) => Ok(event.clone()),
            (MessageType::Request, None) if is_event => Err(Flaw::UnexpectedEvent),
            (_, None) => Err(Flaw::NoEvent),
        }
    }

    fn push_row(
        &mut self,
        event: &Value,
        readings: &[Value],
        correlation_id: Option<Value>,
        envelope: Envelope<'_>,
        out: &mut Batch,
    ) {
        let mut metadata = IndexMap::from([
            ("id", text_or_empty(event, "id")),
            ("deviceName", text_or_empty(event, "deviceName")),
            ("profileName", text_or_empty(event, "profileName")),
            ("sourceName", text_or_empty(event, "sourceName")),
            ("origin", origin_of(event)),
            ("tags", member(event, "tags").cloned().unwrap_or_default()),
            ("correlationid", correlation_id.unwrap_or_else(|| "".into())),
        ]);
        let mut columns = IndexMap::new();
        let mut faults = 0;
        for reading in readings {
            match name_and_value(reading) {
                Ok((name, value)) => {
                    columns.insert(name, value);
                    if !EDGEX.metadata_keys.contains(&name) {
                        metadata.insert(name, self.metadata_of(reading));
                    }
                }
                Err(fault) if faults < MAX_FAULTS => {
                    faults += 1;
                    out.push_fault(fault);
                }
                Err(_) => {}
            }
        }
        if !columns.is_empty() {
            let meta = Arc::new(Meta::Fields(row_of(&mut self.meta_shapes, metadata.into_iter().collect())));
            let row = row_of(&mut self.shapes, columns.into_iter().collect());
            out.begin_result();
            out.push(EventRef {
                row: row.view(),
                envelope: Envelope { meta: Some(&meta), ..Envelope::at(envelope.time) },
            });
        }
    }

    fn metadata_of(&mut self, reading: &Value) -> Value {
        let mut members = vec![("origin", origin_of(reading))];
        members
            .extend(["id", "deviceName", "profileName", "valueType"].map(|name| (name, text_or_empty(reading, name))));
        let optional = ["mediaType", "units", "tags"].into_iter();
        members.extend(optional.filter_map(|name| Some((name, member(reading, name)?.clone()))));
        row_of(&mut self.reading_shapes, members).into()
    }
}

fn name_and_value(reading: &Value) -> Result<(&str, Value), RowError> {
    let fault = |reason: String| match reading {
        Value::Object(row) => RowError::new(reason).of(row.view()),
        _ => RowError::new(reason),
    };
    let name = text_member(reading, "resourceName");
    let name = name.ok_or_else(|| fault("an EdgeX reading has no `resourceName`".to_owned()))?;
    let value = match text_member(reading, "valueType").and_then(ValueType::parse) {
        Some(value_type) => value_type.read(reading).ok_or_else(|| {
            let name = excerpt(name.as_bytes(), 64);
            fault(format!("the EdgeX reading `{name}` is not a valid {}, so its row lacks it", value_type.name()))
        })?,
        None => member(reading, "value").cloned().unwrap_or_default(),
    };
    Ok((name, value))
}

fn text_or_empty(object: &Value, name: &str) -> Value {
    text_member(object, name).unwrap_or_default().into()
}

/// In nanoseconds since 1970.
fn origin_of(object: &Value) -> Value {
    let origin = member(object, "origin").and_then(whole_number);
    Value::Int(origin.and_then(|origin| origin.try_into().ok()).unwrap_or_default())
}
