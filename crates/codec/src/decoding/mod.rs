//! A source's payloads to rows: decompression, then the stream's format.
//!
//! Invariant: each row is a result of its own, and a payload that fails leaves one fault that shows
//! how the payload began.

mod auto;
mod custom;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::data::{Batch, DataType, Envelope, EventRef, Row, RowError, Schema, Shape, ShapeCache, Text, Value};
use brooklet_core::settings::{Limits, Props, SettingError};

use self::auto::AutoReader;
pub use self::custom::{NewPayloadReader, PayloadReader};
use super::compression::Compression;
use super::influx::{LineReader, Precision};
use super::packed::PackedReader;
use super::protobuf::{MessageReader, MessageType};
use super::{Format, Schemas, csv, json, urlencoded};

/// How a stream's payloads are read.
#[derive(Clone, Debug)]
pub struct Decoding {
    syntax: Syntax,
    /// A field that holds a payload of its own, and how that is read.
    embedded: Option<(Text, Syntax)>,
    decompression: Option<Compression>,
    schema: Arc<Schema>,
    integers: bool,
    /// The unit of the times in line protocol, where it is set.
    precision: Option<Precision>,
    limits: Limits,
    /// The setting that `limits.payload_bytes` came from.
    size_setting: &'static str,
    /// Whether the user has a stream's `FORMAT` to change.
    is_of_stream: bool,
    /// Takes the place of `syntax`.
    custom: Option<NewPayloadReader>,
}

#[derive(Clone, Debug)]
struct Syntax {
    format: Format,
    delimiter: Text,
    /// Set for the format protobuf.
    message: Option<MessageType>,
}

impl Syntax {
    fn new(format: &str, delimiter: Option<&str>) -> Result<Self, SettingError> {
        let delimiter = delimiter.filter(|delimiter| !delimiter.is_empty()).unwrap_or(",").into();
        Ok(Self { format: Format::parse(format)?, delimiter, message: None })
    }

    /// Whether it would read numbers as floats that `schema` holds more exactly.
    fn needs_exact_decimals(&self, schema: &Schema) -> bool {
        matches!(self.format, Format::Json | Format::Auto) && json::has_wide_decimals(schema)
    }
}

impl Decoding {
    /// For bytes that no stream declares, such as a file that is imported.
    pub fn new(
        format: &str,
        delimiter: Option<&str>,
        schema: &Schema,
        props: &mut Props,
        limits: &Limits,
    ) -> Result<Self, SettingError> {
        let decoding = Self::with_schemas(format, delimiter, schema, props, limits, &Schemas::default())?;
        Ok(Self { is_of_stream: false, ..decoding })
    }

    /// For a stream. Its format may name one of `schemas`, in the property `schemaId`.
    pub fn with_schemas(
        format: &str,
        delimiter: Option<&str>,
        schema: &Schema,
        props: &mut Props,
        limits: &Limits,
        schemas: &Schemas,
    ) -> Result<Self, SettingError> {
        let mut syntax = Syntax::new(format, delimiter)?;
        let mut embedded = take_embedded(props)?;
        if let Some((_, inner)) = &mut embedded {
            // The stream's own SCHEMAID serves the payload where nothing else needs it.
            let is_free = inner.format.needs_schema() && !syntax.format.needs_schema();
            let id = match props.take("payloadSchemaId")? {
                None if is_free => props.take("schemaId")?,
                own => own,
            };
            props.set("payloadSchemaId", id.unwrap_or_default());
            inner.message = schemas.take_message(inner.format, "payloadSchemaId", props)?;
        }
        syntax.message = schemas.take_message(syntax.format, "schemaId", props)?;
        let only_bytes = schema.fields.len() <= 1 && schema.fields.iter().all(|it| it.data_type == DataType::Bytea);
        if syntax.format == Format::Binary && embedded.is_none() && !only_bytes {
            let remedy = "declare one BYTEA column, or none to get the payload as `self`";
            return Err(SettingError::about(
                "format",
                format!("the format `binary` gives the whole payload as one column; {remedy}"),
            ));
        }
        let innermost = embedded.as_ref().map_or(&syntax, |(_, inner)| inner);
        let has_points = syntax.format == Format::Influx || innermost.format == Format::Influx;
        Ok(Self {
            precision: if has_points { Precision::take(props)? } else { None },
            syntax,
            embedded,
            decompression: Compression::take(props, "decompression")?,
            schema: Arc::new(schema.clone()),
            integers: props.take_or("useInt64ForWholeNumber", false)?,
            limits: *limits,
            size_setting: "limits.payload_bytes",
            is_of_stream: true,
            custom: None,
        })
    }

    pub fn format(&self) -> Format {
        self.syntax.format
    }

    pub fn delimiter(&self) -> &str {
        &self.syntax.delimiter
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Whether streams that declare different columns would get different rows from one payload.
    pub fn depends_on_columns(&self) -> bool {
        let innermost = self.embedded.as_ref().map_or(&self.syntax, |(_, inner)| inner);
        !innermost.format.is_self_describing() || innermost.needs_exact_decimals(&self.schema)
    }

    /// For a source that decompresses a whole file, and not each payload in it.
    pub fn take_decompression(&mut self) -> Option<Compression> {
        self.decompression.take()
    }

    /// For payloads that another setting bounds, such as whole files.
    pub fn with_payload_limit(&self, bytes: usize, setting: &'static str) -> Self {
        Self { limits: Limits { payload_bytes: bytes, ..self.limits }, size_setting: setting, ..self.clone() }
    }

    /// For a connector whose payloads have a layout of its own.
    pub fn with_reader(self, new_reader: NewPayloadReader) -> Self {
        Self { custom: Some(new_reader), is_of_stream: false, ..self }
    }

    pub fn decoder(&self) -> Decoder {
        // The declared columns describe the innermost payload.
        let outer_schema = if self.embedded.is_some() { Arc::default() } else { self.schema.clone() };
        let embedded = self.embedded.as_ref().map(|(field, syntax)| {
            let reader = self.reader(syntax, self.schema.clone());
            let (outer, inner, shapes) = Default::default();
            Box::new(Embedded { field: field.clone(), reader, outer, inner, shapes })
        });
        Decoder {
            reader: match self.custom {
                Some(new_reader) => Reader::Custom(new_reader(&self.limits)),
                None => self.reader(&self.syntax, outer_schema),
            },
            embedded,
            decompression: self.decompression,
            plain: Vec::new(),
            size_limit: self.limits.payload_bytes,
            size_setting: self.size_setting,
            suggests_auto: self.is_of_stream && self.syntax.format == Format::Json,
        }
    }

    fn reader(&self, syntax: &Syntax, schema: Arc<Schema>) -> Reader {
        if syntax.needs_exact_decimals(&schema) {
            return Reader::ExactDecimals(schema, Box::new(self.reader(syntax, Arc::default())));
        }
        if let Some(message) = &syntax.message {
            return Reader::Protobuf(Box::new(message.reader(&self.limits)));
        }
        if let Some(packing) = syntax.format.packing() {
            let mut reader = PackedReader::new(packing, &self.limits);
            reader.integers = self.integers;
            return Reader::Packed(Box::new(reader));
        }
        let json_parser = || {
            let mut parser = json::Parser::for_payloads(&self.limits);
            parser.integers = self.integers;
            parser
        };
        match syntax.format {
            Format::Json | Format::Protobuf | Format::Cbor | Format::MessagePack | Format::Rows => {
                Reader::Json(json_parser())
            }
            Format::Influx => Reader::Influx(Box::new(LineReader::new(self.precision))),
            Format::Auto => Reader::Auto(Box::new(AutoReader::new(json_parser()))),
            Format::Binary => {
                let column = schema.fields.iter().find(|field| field.data_type == DataType::Bytea);
                Reader::Binary(Shape::of([column.map_or("self", |field| &field.name)]))
            }
            Format::Delimited => {
                Reader::Delimited(Box::new(csv::MessageReader::new(syntax.delimiter.clone(), &schema, &self.limits)))
            }
            Format::UrlEncoded => Reader::UrlEncoded(schema, ShapeCache::default()),
        }
    }
}

fn take_embedded(props: &mut Props) -> Result<Option<(Text, Syntax)>, SettingError> {
    props.refuse("payloadBatchField", "select the array with unnest() instead")?;
    let delimiter = props.take::<String>("payloadDelimiter")?;
    match (props.take::<String>("payloadField")?, props.take::<String>("payloadFormat")?) {
        (Some(field), Some(format)) => Ok(Some((field.into(), Syntax::new(&format, delimiter.as_deref())?))),
        (None, None) if delimiter.is_none() => Ok(None),
        _ => Err(SettingError::about(
            "payloadField",
            "a payload within a field needs both `payloadField` and `payloadFormat`",
        )),
    }
}

/// Reads one source's payloads, and learns their shapes as it goes.
#[derive(Debug)]
pub struct Decoder {
    reader: Reader,
    embedded: Option<Box<Embedded>>,
    decompression: Option<Compression>,
    plain: Vec<u8>,
    size_limit: usize,
    size_setting: &'static str,
    suggests_auto: bool,
}

impl Decoder {
    #[inline]
    pub fn decode(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) {
        if let Err(error) = self.try_decode(payload, envelope, out) {
            out.push_fault(self.with_message(error, payload, envelope));
        }
    }

    /// A payload that gave no row stands in for one, unless its size was the trouble.
    #[cold]
    fn with_message(&self, error: RowError, payload: &[u8], envelope: Envelope<'_>) -> RowError {
        let payload = (payload.len() <= self.size_limit)
            .then(|| str::from_utf8(payload).map_or_else(|_| Value::Bytes(payload.into()), Value::from));
        let members = [("topic", envelope.meta.and_then(|meta| meta.get("topic"))), ("payload", payload)];
        error.of(Row::from_pairs(members.into_iter().filter_map(|(name, value)| Some((name, value?)))).view())
    }

    fn try_decode(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        if payload.len() > self.size_limit {
            let size = payload.len();
            let limit = self.size_limit;
            let setting = self.size_setting;
            let reason = format!("{size} bytes is over the limit of {limit}; send less at once, or raise {setting}");
            return Err(payload_fault(reason, payload));
        }
        let plain = match self.decompression {
            Some(method) => {
                self.plain.clear();
                method
                    .decompress(payload, self.size_limit, &mut self.plain)
                    .map_err(|it| payload_fault(it, payload))?;
                &self.plain
            }
            None => payload,
        };
        match &mut self.embedded {
            Some(embedded) => embedded.read(&mut self.reader, plain, envelope, out),
            None if self.suggests_auto => self.reader.read(plain, envelope, out).map_err(|it| naming_auto(it, plain)),
            None => self.reader.read(plain, envelope, out),
        }
    }
}

#[derive(Debug)]
enum Reader {
    Json(json::Parser),
    /// A reader of JSON, which is handed the long numbers of the schema's decimal columns as strings.
    ExactDecimals(Arc<Schema>, Box<Self>),
    Auto(Box<AutoReader>),
    Binary(Arc<Shape>),
    Delimited(Box<csv::MessageReader>),
    UrlEncoded(Arc<Schema>, ShapeCache),
    Protobuf(Box<MessageReader>),
    Influx(Box<LineReader>),
    Packed(Box<PackedReader>),
    Custom(Box<dyn PayloadReader>),
}

impl Reader {
    /// Whether a bare reading, such as `1234`, may be a payload of its format.
    fn takes_any_text(&self) -> bool {
        match self {
            Self::ExactDecimals(_, reader) => reader.takes_any_text(),
            other => matches!(other, Self::Auto(_) | Self::Delimited(_) | Self::UrlEncoded(..) | Self::Influx(_)),
        }
    }

    #[inline]
    fn read(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let fault = |reason| payload_fault(reason, payload);
        match self {
            Self::Json(parser) => parser.rows_of(without_byte_order_mark(payload), envelope, out),
            Self::ExactDecimals(schema, reader) => {
                reader.read(&json::quote_long_decimals(without_byte_order_mark(payload), schema), envelope, out)
            }
            Self::Auto(reader) => {
                reader.read(payload, envelope, out);
                Ok(())
            }
            Self::Delimited(lines) => lines.rows_of(text_of(payload)?, envelope, out),
            Self::UrlEncoded(schema, shapes) => {
                urlencoded::read_row(text_of(payload)?, schema, shapes, envelope, out).map_err(fault)
            }
            Self::Protobuf(message) => message.read(payload, envelope, out).map_err(fault),
            Self::Custom(reader) => reader.read(payload, envelope, out),
            Self::Influx(lines) => lines.rows_of(text_of(payload)?, envelope, out),
            Self::Packed(reader) => reader.rows_of(payload, envelope, out),
            Self::Binary(shape) => {
                out.stage(Value::Bytes(payload.into()));
                out.begin_result();
                out.commit(shape, envelope);
                Ok(())
            }
        }
    }
}

/// Replaces one field of each row by the columns of the payload that it holds.
#[derive(Debug)]
struct Embedded {
    field: Text,
    reader: Reader,
    outer: Batch,
    inner: Batch,
    shapes: ShapeCache,
}

impl Embedded {
    fn read(
        &mut self,
        outer_reader: &mut Reader,
        payload: &[u8],
        envelope: Envelope<'_>,
        out: &mut Batch,
    ) -> Result<(), RowError> {
        let mut outer = std::mem::take(&mut self.outer);
        let outcome = outer_reader.read(payload, envelope, &mut outer);
        let repaired_before = out.repaired;
        outer.map_rows(out, |event, out| self.unpack(event, out));
        // One message counts once, however many of its parts were repaired.
        out.repaired = repaired_before + u32::from(outer.repaired > 0 || out.repaired > repaired_before);
        outer.clear();
        self.outer = outer;
        outcome
    }

    fn unpack(&mut self, outer: EventRef<'_>, out: &mut Batch) -> Result<(), RowError> {
        let field = self.field.as_str();
        let payload: Cow<[u8]> = match outer.row.get(field).unwrap_or(&Value::Null) {
            Value::Bytes(bytes) => Cow::Borrowed(bytes),
            Value::Str(text) => self.base64_payload(text).map_or(text.as_bytes().into(), Cow::Owned),
            other => {
                let found = other.describe();
                return Err(RowError::new(format!("`{field}`, the `payloadField`, must be a string, not {found}")));
            }
        };
        self.inner.clear();
        let outcome = self.reader.read(&payload, outer.envelope, &mut self.inner);
        out.repaired += self.inner.repaired;
        for EventRef { row, .. } in self.inner.events() {
            let kept = outer.row.iter().filter(|(name, _)| *name != field && row.get(name).is_none());
            let members = kept.chain(row.iter());
            members.clone().for_each(|(_, value)| out.stage(value.clone()));
            out.begin_result();
            out.commit(self.shapes.get(members.map(|(name, _)| name)), outer.envelope);
        }
        outcome
    }

    /// The bytes that `text` spells in base64. A reading such as `1234` is valid base64 too, so for a format of
    /// text they count only if they are text themselves.
    fn base64_payload(&self, text: &str) -> Option<Vec<u8>> {
        let decoded = BASE64_STANDARD.decode(text).ok()?;
        (!self.reader.takes_any_text() || str::from_utf8(&decoded).is_ok()).then_some(decoded)
    }
}

/// Adds the remedy to the error of a payload that does not even start as rows do.
#[cold]
fn naming_auto(error: RowError, payload: &[u8]) -> RowError {
    let mut start = without_byte_order_mark(payload).iter().filter(|byte| !byte.is_ascii_whitespace());
    match [start.next(), start.next()] {
        [None | Some(b'{'), _] | [Some(b'['), Some(b'{')] => error,
        _ => error.with_reason(&format!("{error}; to read a bare value, give the stream FORMAT=\"auto\"")),
    }
}

#[inline]
fn without_byte_order_mark(payload: &[u8]) -> &[u8] {
    payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload)
}

#[inline]
fn text_of(payload: &[u8]) -> Result<&str, RowError> {
    let unmarked = without_byte_order_mark(payload);
    str::from_utf8(unmarked).map_err(|error| {
        payload_fault(format!("the text is not UTF-8 from byte {} on", error.valid_up_to() + 1), unmarked)
    })
}

/// The reason, and the start of the payload on one line.
#[cold]
pub(super) fn payload_fault(reason: impl Display, payload: &[u8]) -> RowError {
    RowError::new(format!("cannot read `{}`: {reason}", excerpt(payload, 64)))
}

/// Up to `characters` from the start, on one line.
pub fn excerpt(payload: &[u8], characters: usize) -> String {
    let start = String::from_utf8_lossy(&payload[..payload.len().min(characters * char::MAX_LEN_UTF8 + 1)]);
    let mut shown = String::new();
    for (position, character) in start.chars().take(characters + 1).enumerate() {
        match character {
            _ if position == characters => shown.push('…'),
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
