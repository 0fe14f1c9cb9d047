//! Values into declared types, and times from and to text.
//!
//! Invariant: only [`Strictness::Cast`] may lose information, and a key probe never does.

mod epoch;
mod pattern;
mod refined;
mod scalar;
mod scan;
#[cfg(test)]
mod tests;
mod time;

use std::sync::Arc;

use brooklet_core::data::{DataType, Field, Row, RowError, RowRef, ShapeCache, Timestamp, Value};
pub(super) use pattern::{TimePattern, WEEKDAYS};
pub use scalar::cast_to_text;
pub(super) use scalar::plain_text;
pub use time::TimeReader;
pub(super) use time::{civil, read_time, read_time_beside};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// A typed stream. Nulls pass, and a DATETIME is left as it came.
    Declared,
    /// `STRICT_VALIDATION`. Nothing may be null or absent, and a DATETIME is read.
    Strict,
    /// `cast` and inserts. Text is read as numbers, and fractions are cut off.
    Cast,
}

#[derive(Clone, Debug)]
pub struct Converter {
    strictness: Strictness,
    times: TimeReader,
    /// Completes a time that lacks its unit, year or date.
    arrival: Option<Timestamp>,
    shapes: ShapeCache,
}

impl Converter {
    pub fn new(strictness: Strictness, times: TimeReader) -> Self {
        Self { strictness, times, arrival: None, shapes: ShapeCache::default() }
    }

    /// Says when the next values arrived.
    #[inline]
    pub fn arrived_at(&mut self, arrival: Timestamp) {
        self.arrival = Some(arrival);
    }

    #[inline]
    pub fn convert(&mut self, value: &Value, to: &DataType) -> Result<Value, RowError> {
        match (value, to) {
            (&(Value::Int(integer) | Value::Whole(integer)), DataType::BigInt) => Ok(Value::Int(integer)),
            (Value::Float(_), DataType::Float) | (Value::Str(_), DataType::String) => Ok(value.clone()),
            _ => self.convert_any(value, to),
        }
    }

    /// The value as a key of this type, unless no key of this type could equal it.
    pub fn probe(&mut self, value: &Value, to: &DataType) -> Option<Value> {
        let key = self.convert(value, to).ok().filter(|key| !key.is_null())?;
        let is_exact = match (value.as_number(), &key) {
            (Some(_), Value::Bool(flag)) => value.as_i64() == Some((*flag).into()),
            (Some(_), Value::Int(_) | Value::Whole(_) | Value::Float(_)) => *value == key,
            (None, Value::Str(_)) if matches!(value, Value::Bytes(_)) => value.as_text().is_some(),
            _ => true,
        };
        is_exact.then_some(key)
    }

    fn convert_any(&mut self, value: &Value, to: &DataType) -> Result<Value, RowError> {
        let is_cast = self.strictness == Strictness::Cast;
        let converted = match (value, to) {
            (Value::Null, _) => (self.strictness != Strictness::Strict).then_some(Value::Null),
            (_, DataType::Refined(refined)) => return self.refine(value, refined),
            (_, DataType::BigInt) => scalar::to_integer(value, is_cast).map(Value::Int),
            (_, DataType::Float) => scalar::to_float(value, is_cast).map(Value::Float),
            (_, DataType::String) => scalar::to_text(value, is_cast).map(Value::Str),
            (_, DataType::Boolean) => scalar::to_boolean(value).map(Value::Bool),
            (_, DataType::Bytea) => scalar::to_bytes(value).map(Value::Bytes),
            (Value::Bool(_) | Value::Array(_) | Value::Object(_), DataType::DateTime) => None,
            (Value::Bytes(_), DataType::DateTime) if value.as_text().is_none() => None,
            (_, DataType::DateTime) if self.strictness == Strictness::Declared => Some(value.clone()),
            (_, DataType::DateTime) => Some(Value::Time(match self.arrival {
                Some(arrival) => self.times.read_near(value, arrival)?,
                None => self.times.read(value)?,
            })),
            (Value::Array(items), DataType::Array(element)) => Some(Value::Array(self.convert_items(items, element)?)),
            (Value::Object(row), DataType::Struct(fields)) => Some(self.convert_members(row.view(), fields)?.into()),
            (_, DataType::Array(_) | DataType::Struct(_)) => None,
        };
        converted.ok_or_else(|| {
            let wanted = match to {
                DataType::Bytea => "bytes or text".to_owned(),
                DataType::Array(_) => format!("an {to}"),
                _ => format!("a {to}"),
            };
            RowError::new(format_args!("{} is not {wanted}", value.describe()))
        })
    }

    fn convert_items(&mut self, items: &[Value], to: &DataType) -> Result<Arc<[Value]>, RowError> {
        let convert = |(position, item)| {
            self.convert(item, to).map_err(|error| RowError::new(format_args!("element {position}: {error}")))
        };
        items.iter().enumerate().map(convert).collect()
    }

    fn convert_members(&mut self, object: RowRef<'_>, fields: &[Field]) -> Result<Row, RowError> {
        let is_strict = self.strictness == Strictness::Strict;
        let mut values = Vec::with_capacity(fields.len());
        for Field { name, data_type, default } in fields {
            match object.get(name).or(default.as_ref().filter(|_| is_strict)) {
                Some(member) => values.push(
                    self.convert(member, data_type)
                        .map_err(|error| RowError::new(format_args!("member `{name}`: {error}")))?,
                ),
                None if is_strict => return Err(RowError::new(format_args!("member `{name}` is missing"))),
                None => {}
            }
        }
        let has_all = values.len() == fields.len();
        let names = fields.iter().map(|field| field.name.as_str()).filter(|name| has_all || object.get(name).is_some());
        Ok(Row::new(self.shapes.get(names).clone(), values))
    }
}
