//! From the tokens of either format to values and rows.

use brooklet_core::data::{Batch, Envelope, EventRef, Row, RowError, ShapeCache, Text, Value};
use brooklet_core::settings::Limits;

use super::{Malformed, Packing, Token, whole};
use crate::decoding::payload_fault;

/// What the stack can bear, whatever the limits say.
const MAX_DEPTH: usize = 128;

/// Reads one source's payloads, and learns their shapes as it goes.
#[derive(Debug)]
pub struct PackedReader {
    packing: Packing,
    max_depth: usize,
    shapes: ShapeCache,
    /// Whether whole numbers divide as integers.
    pub integers: bool,
}

impl PackedReader {
    pub fn new(packing: Packing, limits: &Limits) -> Self {
        Self { packing, max_depth: limits.json_depth.min(MAX_DEPTH), shapes: ShapeCache::default(), integers: false }
    }

    /// Adds a row for each map that stands alone or in an array. A payload may hold several, one after another.
    pub fn rows_of(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let mut rest = payload;
        let mut values = Vec::new();
        while values.is_empty() || !rest.is_empty() {
            let value = self.value(&mut rest, 0).map_err(|flaw| self.fault(&flaw, payload))?;
            // Bytes of another format often read as a run of small numbers, and a map among those would be chance.
            if !matches!(value, Value::Object(_) | Value::Array(_)) {
                return Err(self.no_row(&value, payload));
            }
            values.push(value);
        }
        let mut outcome = Ok(());
        for element in values.iter().flat_map(elements) {
            match element {
                Value::Object(row) => {
                    out.begin_result();
                    out.push(EventRef { row: row.view(), envelope });
                }
                other if outcome.is_ok() => outcome = Err(self.no_row(other, payload)),
                _ => {}
            }
        }
        outcome
    }

    pub(super) fn only_value(&mut self, payload: &[u8]) -> Result<Value, RowError> {
        let mut rest = payload;
        let value = self.value(&mut rest, 0).map_err(|flaw| self.fault(&flaw, payload))?;
        if rest.is_empty() { Ok(value) } else { Err(self.fault(&Malformed::Trailing, payload)) }
    }

    fn fault(&self, flaw: &Malformed, payload: &[u8]) -> RowError {
        payload_fault(format_args!("as {}, {flaw}", self.packing.0.name()), payload)
    }

    fn no_row(&self, found: &Value, payload: &[u8]) -> RowError {
        let name = self.packing.0.name();
        payload_fault(format_args!("as {name}, it holds {} where a row needs a map", found.describe()), payload)
    }

    /// `depth` counts the arrays, maps and tags that the value is within.
    fn value(&mut self, rest: &mut &[u8], depth: usize) -> Result<Value, Malformed> {
        self.value_or_end(rest, depth)?.ok_or(Malformed::EarlyEnd)
    }

    fn value_or_end(&mut self, rest: &mut &[u8], depth: usize) -> Result<Option<Value>, Malformed> {
        let value = match self.packing.0.read_token(rest)? {
            Token::End => return Ok(None),
            Token::Scalar(value) => value,
            Token::Integer(integer) => match whole(integer) {
                Value::Whole(integer) if self.integers => Value::Int(integer),
                number => number,
            },
            _ if depth >= self.max_depth => return Err(Malformed::TooDeep(self.max_depth)),
            Token::Array(length) => self.array(rest, length, depth + 1)?,
            Token::Map(length) => self.map(rest, length, depth + 1)?,
            Token::Tag(interpret) => interpret(self.value(rest, depth + 1)?)?,
        };
        Ok(Some(value))
    }

    /// The next element or key of a container of which `left` are to come, or `None` at its end.
    fn next(&mut self, rest: &mut &[u8], left: &mut Option<usize>, depth: usize) -> Result<Option<Value>, Malformed> {
        match left {
            None => self.value_or_end(rest, depth),
            Some(0) => Ok(None),
            Some(count) => {
                *count -= 1;
                self.value(rest, depth).map(Some)
            }
        }
    }

    fn array(&mut self, rest: &mut &[u8], mut left: Option<usize>, depth: usize) -> Result<Value, Malformed> {
        let mut items = Vec::new();
        while let Some(item) = self.next(rest, &mut left, depth)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn map(&mut self, rest: &mut &[u8], mut left: Option<usize>, depth: usize) -> Result<Value, Malformed> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        while let Some(key) = self.next(rest, &mut left, depth)? {
            names.push(name_of(&key)?);
            values.push(self.value(rest, depth)?);
        }
        let shape = self.shapes.get(names.iter().map(Text::as_str));
        if shape.has_duplicates() {
            return Ok(Row::from_pairs(names.into_iter().zip(values)).into());
        }
        Ok(Row::new(shape.clone(), values).into())
    }
}

fn elements(value: &Value) -> &[Value] {
    if let Value::Array(items) = value { items } else { std::slice::from_ref(value) }
}

/// Small devices use numbers as keys, and such a key names its column by its digits.
fn name_of(key: &Value) -> Result<Text, Malformed> {
    match key {
        Value::Null | Value::Array(_) | Value::Object(_) => Err(Malformed::Key(key.kind())),
        _ => Ok(key.as_text().map_or_else(|| key.key_text().as_ref().into(), Text::from)),
    }
}
