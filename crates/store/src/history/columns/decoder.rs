//! Puts rows together again from their columns.

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::{
    Batch, Envelope, Meta, Row, RowError, RowKind, StateError, StateReader, Text, Timestamp, Value,
};

use super::{Layout, POWERS_OF_TEN, fixed, head, tag};

/// Deeper than any value that the nesting limits let in, and shallow enough for the stack.
const MAX_DEPTH: usize = 512;
const MALFORMED: StateError = StateError("a part of history is malformed");

/// Gives the rows of one part in order.
pub struct Decoder {
    bytes: Vec<u8>,
    /// Where the heads of the remaining entries are in `bytes`.
    heads: Range<usize>,
    columns: Vec<ColumnReader>,
    layouts: Vec<Layout>,
    meta: Option<Arc<Meta>>,
    depth: usize,
}

/// How far one column has been read.
#[derive(Default)]
struct ColumnReader {
    tags: Range<usize>,
    data: Range<usize>,
    last_integer: i64,
    last_digits: i64,
    last_text: Value,
    items: Option<usize>,
}

impl Decoder {
    pub fn new(bytes: Vec<u8>) -> Result<Self, StateError> {
        let mut body = StateReader::new(&bytes);
        let next_span = |body: &mut StateReader<'_>| -> Result<Range<usize>, StateError> {
            let length = body.get_bytes()?.len();
            let end = bytes.len() - body.unread().len();
            Ok(end - length..end)
        };
        let layouts: Vec<Layout> = body.get()?;
        let heads = next_span(&mut body)?;
        let mut columns = Vec::new();
        for _ in 0..body.get::<usize>()? {
            let items = body.get()?;
            let tags = next_span(&mut body)?;
            let data = next_span(&mut body)?;
            columns.push(ColumnReader { items, tags, data, ..ColumnReader::default() });
        }

        let members = layouts.iter().flat_map(|layout| layout.columns.iter().copied());
        let mut referred_to = members.chain(columns.iter().filter_map(|column| column.items));
        let is_sound = columns.len() >= fixed::COUNT
            && referred_to.all(|column| column < columns.len())
            && layouts.iter().all(|layout| layout.columns.len() == layout.shape.len());
        if !is_sound {
            return Err(MALFORMED);
        }
        Ok(Self { bytes, heads, columns, layouts, meta: None, depth: 0 })
    }

    /// The number of rows and faults that are left.
    pub fn remaining(&self) -> usize {
        self.heads.len()
    }

    /// Whether the next row belongs to the same result as the last.
    pub fn is_within_result(&self) -> bool {
        self.bytes[self.heads.clone()].first().is_some_and(|it| it & head::CONTINUES_RESULT != 0)
    }

    /// Reads the next row or fault, and returns its time. It is added to `batch` if that time is `wanted`.
    pub fn read(&mut self, batch: &mut Batch, wanted: &Range<Timestamp>) -> Result<Timestamp, StateError> {
        let head = self.bytes[self.heads.next().ok_or(MALFORMED)?];
        let time = self.columns[fixed::TIME].integer(&self.bytes)?;
        if head & head::IS_FAULT != 0 {
            let fault = self.fault()?;
            if wanted.contains(&time) {
                batch.push_fault(fault);
            }
            return Ok(time);
        }

        let layout = self.layout(fixed::ROW)?;
        for slot in 0..self.layouts[layout].columns.len() {
            batch.stage(self.value(self.layouts[layout].columns[slot])?);
        }
        if head & head::HAS_MQTT_META != 0 {
            self.meta = Some(Arc::new(self.mqtt_meta()?));
        } else if head & head::HAS_OTHER_META != 0 {
            self.read_other_meta()?;
        }
        if !wanted.contains(&time) {
            batch.unstage();
            return Ok(time);
        }
        if head & head::CONTINUES_RESULT == 0 {
            batch.begin_result();
        }
        let kind = if head & head::DELETES == 0 { RowKind::Upsert } else { RowKind::Delete };
        batch.commit(&self.layouts[layout].shape, Envelope { time, kind, meta: self.meta.as_ref() });
        Ok(time)
    }

    fn mqtt_meta(&mut self) -> Result<Meta, StateError> {
        let topic = self.text(fixed::TOPIC)?;
        let delivery = self.columns[fixed::DELIVERY].integer(&self.bytes)?;
        let properties = self.optional_row(fixed::PROPERTIES)?;
        let retained =
            if let Value::Big(fingerprint) = self.value(fixed::RETAINED)? { Some(fingerprint) } else { None };
        Ok(Meta::Mqtt { topic, qos: (delivery & 3) as u8, message_id: (delivery >> 2) as u16, properties, retained })
    }

    fn read_other_meta(&mut self) -> Result<(), StateError> {
        let reader = &mut self.columns[fixed::OTHER_META];
        // Equal metadata may come again after that of an MQTT message, so its bytes are kept.
        if reader.tag(&self.bytes)? != tag::REPEATED {
            reader.last_text = Value::Bytes(reader.text(&self.bytes)?.into());
        }
        let Value::Bytes(persisted) = &reader.last_text else { return Err(MALFORMED) };
        self.meta = StateReader::new(persisted).get()?;
        Ok(())
    }

    fn fault(&mut self) -> Result<RowError, StateError> {
        let error = RowError::new(self.text(fixed::FAULT)?);
        Ok(match self.optional_row(fixed::FAULT)? {
            Some(row) => error.of(row.view()),
            None => error,
        })
    }

    fn text(&mut self, column: usize) -> Result<Text, StateError> {
        if let Value::Str(text) = self.value(column)? { Ok(text) } else { Err(MALFORMED) }
    }

    fn optional_row(&mut self, column: usize) -> Result<Option<Row>, StateError> {
        Ok(if let Value::Object(row) = self.value(column)? { Some(Arc::unwrap_or_clone(row)) } else { None })
    }

    #[inline]
    fn layout(&mut self, column: usize) -> Result<usize, StateError> {
        let number = self.columns[column].varint(&self.bytes)?;
        usize::try_from(number).ok().filter(|number| *number < self.layouts.len()).ok_or(MALFORMED)
    }

    #[inline]
    fn value(&mut self, column: usize) -> Result<Value, StateError> {
        let bytes = self.bytes.as_slice();
        let reader = &mut self.columns[column];
        Ok(match reader.tag(bytes)? {
            tag::NULL => Value::Null,
            tag::FALSE => Value::Bool(false),
            tag::TRUE => Value::Bool(true),
            tag::INT => Value::Int(reader.integer(bytes)?),
            tag::WHOLE => Value::Whole(reader.integer(bytes)?),
            tag::FLOAT => Value::Float(f64::from_le_bytes(reader.take(bytes, 8)?.try_into().unwrap_or_default())),
            tag::TEXT => {
                let text = str::from_utf8(reader.text(bytes)?).map_err(|_| MALFORMED)?;
                reader.last_text = Value::Str(text.into());
                reader.last_text.clone()
            }
            tag::PERSISTED => {
                reader.last_text = StateReader::new(reader.text(bytes)?).get()?;
                reader.last_text.clone()
            }
            tag::REPEATED => reader.last_text.clone(),
            nested @ (tag::ARRAY | tag::OBJECT) => self.nested(column, nested)?,
            decimal => {
                let places = decimal.checked_sub(tag::DECIMAL).ok_or(MALFORMED)?;
                let power = POWERS_OF_TEN.get(usize::from(places)).ok_or(MALFORMED)?;
                let difference = reader.difference(bytes)?;
                reader.last_digits = reader.last_digits.wrapping_add(difference);
                Value::Float(reader.last_digits as f64 / power)
            }
        })
    }

    fn nested(&mut self, column: usize, nested_tag: u8) -> Result<Value, StateError> {
        if self.depth == MAX_DEPTH {
            return Err(MALFORMED);
        }
        self.depth += 1;
        let value = if nested_tag == tag::ARRAY { self.array(column) } else { self.object(column) };
        self.depth -= 1;
        value
    }

    fn array(&mut self, column: usize) -> Result<Value, StateError> {
        let item_column = self.columns[column].items.ok_or(MALFORMED)?;
        let count = self.columns[column].varint(&self.bytes)?;
        let items: Result<Vec<Value>, StateError> = (0..count).map(|_| self.value(item_column)).collect();
        Ok(Value::Array(items?.into()))
    }

    fn object(&mut self, column: usize) -> Result<Value, StateError> {
        let layout = self.layout(column)?;
        let shape = self.layouts[layout].shape.clone();
        let mut values = Vec::with_capacity(shape.len());
        for slot in 0..shape.len() {
            values.push(self.value(self.layouts[layout].columns[slot])?);
        }
        Ok(Value::Object(Arc::new(Row::new(shape, values))))
    }
}

impl ColumnReader {
    #[inline]
    fn tag(&mut self, bytes: &[u8]) -> Result<u8, StateError> {
        self.tags.next().map(|at| bytes[at]).ok_or(MALFORMED)
    }

    #[inline]
    fn integer(&mut self, bytes: &[u8]) -> Result<i64, StateError> {
        let difference = self.difference(bytes)?;
        self.last_integer = self.last_integer.wrapping_add(difference);
        Ok(self.last_integer)
    }

    #[inline]
    fn difference(&mut self, bytes: &[u8]) -> Result<i64, StateError> {
        self.varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn varint(&mut self, bytes: &[u8]) -> Result<u64, StateError> {
        let mut number = 0;
        let mut shift = 0;
        while shift < u64::BITS {
            let byte = bytes[self.data.next().ok_or(MALFORMED)?];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(MALFORMED)
    }

    #[inline]
    fn text<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], StateError> {
        let length = self.varint(bytes)?;
        self.take(bytes, usize::try_from(length).map_err(|_| MALFORMED)?)
    }

    #[inline]
    fn take<'a>(&mut self, bytes: &'a [u8], length: usize) -> Result<&'a [u8], StateError> {
        let taken = bytes[self.data.clone()].get(..length).ok_or(MALFORMED)?;
        self.data.start += length;
        Ok(taken)
    }
}
