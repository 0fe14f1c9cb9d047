//! The name and the value of a metric, by what its birth declared.
//!
//! Invariant: a value whose meaning depends on a type that is not known is refused, and never guessed.

use brooklet_core::data::{DateTime, Row, Shape, Text, Value};
use jiff::tz::TimeZone;

use super::births::Declared;
use crate::float32;
use crate::sparkplug::MAX_NAME_BYTES;
use crate::sparkplug::payload::{DataSet, DataType, Datum, Metric};

/// Each element takes 24 bytes, however few bits it came in.
const MAX_ELEMENTS: usize = 1 << 18;

/// Why one metric has no column.
#[derive(Debug, thiserror::Error)]
pub enum MetricError {
    #[error("no birth has given the alias {0} a name")]
    UnknownAlias(u64),
    #[error("a metric has no alias, and no name of 1 to {MAX_NAME_BYTES} bytes")]
    Nameless,
    #[error("no birth has given `{0}` a type")]
    UnknownType(Text),
    #[error("the value of `{0}` is not of its type, {1:?}")]
    Mismatch(Text, DataType),
}

/// The name and value of `metric`.
pub fn resolve(metric: Metric, declared: Option<&Declared>) -> Result<(Text, Value), MetricError> {
    let name = match (metric.name(), metric.alias) {
        ("", Some(alias)) => declared.and_then(|it| it.name_of(alias)).ok_or(MetricError::UnknownAlias(alias))?.clone(),
        (name, _) if (1..=MAX_NAME_BYTES).contains(&name.len()) => Text::from(name),
        _ => return Err(MetricError::Nameless),
    };
    let data_type = match DataType::of(metric.datatype()) {
        DataType::Unknown => declared.and_then(|it| it.type_of(&name)).unwrap_or(DataType::Unknown),
        own => own,
    };
    let is_null = metric.is_null();
    let value = match metric.value.filter(|_| !is_null) {
        None => Some(Value::Null),
        Some(Datum::Template(template)) => {
            let members = declared.and_then(|it| it.members_of(&name));
            let pairs = template.metrics.into_iter().map(|member| resolve(member, members));
            Some(Row::from_pairs(pairs.collect::<Result<Vec<_>, _>>()?).into())
        }
        Some(datum) => value_of(datum, data_type),
    };
    match value {
        Some(value) => Ok((name, value)),
        None if data_type == DataType::Unknown => Err(MetricError::UnknownType(name)),
        None => Err(MetricError::Mismatch(name, data_type)),
    }
}

fn value_of(datum: Datum, data_type: DataType) -> Option<Value> {
    use DataType as Type;
    let is_float = matches!(data_type, Type::Float | Type::Double | Type::Unknown);
    match (datum, data_type) {
        // Some libraries send a small Int64 in the field of 32 bits.
        (Datum::Int(bits), Type::Int64) => integer(bits.into(), Type::Int32),
        (Datum::Int(bits), _) => integer(bits.into(), data_type),
        (Datum::Long(bits), _) => integer(bits, data_type),
        (Datum::Float(float), _) if is_float => Some(float32::widen(float).into()),
        (Datum::Double(float), _) if is_float => Some(finite(float)),
        (Datum::Boolean(flag), Type::Boolean | Type::Unknown) => Some(flag.into()),
        (Datum::Text(text), Type::String | Type::Text | Type::Uuid | Type::Unknown) => Some(text.into()),
        (Datum::Bytes(bytes), Type::Bytes | Type::File) => Some(bytes.into()),
        (Datum::Bytes(bytes), _) => array(&bytes, data_type).map(Value::from),
        (Datum::DataSet(table), Type::DataSet | Type::Unknown) => rows_of(*table).map(Value::from),
        _ => None,
    }
}

/// Only the declared width counts, since libraries disagree on how to widen a negative number.
fn integer(bits: u64, data_type: DataType) -> Option<Value> {
    Some(match data_type {
        DataType::Int8 => Value::Whole((bits as i8).into()),
        DataType::Int16 => Value::Whole((bits as i16).into()),
        DataType::Int32 => Value::Whole((bits as i32).into()),
        DataType::Int64 => Value::Whole(bits.cast_signed()),
        DataType::UInt8 => Value::Whole((bits as u8).into()),
        DataType::UInt16 => Value::Whole((bits as u16).into()),
        DataType::UInt32 => Value::Whole((bits as u32).into()),
        DataType::UInt64 => Value::unsigned(bits),
        DataType::DateTime => DateTime::from_millis(bits.cast_signed(), &TimeZone::UTC)?.into(),
        _ => return None,
    })
}

fn finite(float: f64) -> Value {
    float.is_finite().then_some(float).into()
}

fn array(bytes: &[u8], data_type: DataType) -> Option<Vec<Value>> {
    let (element_type, width) = match data_type {
        DataType::BooleanArray => return flags(bytes),
        DataType::StringArray => {
            let strings = str::from_utf8(bytes).ok()?.split_terminator('\0');
            return (strings.clone().count() <= MAX_ELEMENTS).then(|| strings.map(Value::from).collect());
        }
        DataType::Int8Array => (DataType::Int8, 1),
        DataType::Int16Array => (DataType::Int16, 2),
        DataType::Int32Array => (DataType::Int32, 4),
        DataType::Int64Array => (DataType::Int64, 8),
        DataType::UInt8Array => (DataType::UInt8, 1),
        DataType::UInt16Array => (DataType::UInt16, 2),
        DataType::UInt32Array => (DataType::UInt32, 4),
        DataType::UInt64Array => (DataType::UInt64, 8),
        DataType::FloatArray => (DataType::Float, 4),
        DataType::DoubleArray => (DataType::Double, 8),
        DataType::DateTimeArray => (DataType::DateTime, 8),
        _ => return None,
    };
    if !bytes.len().is_multiple_of(width) || bytes.len() / width > MAX_ELEMENTS {
        return None;
    }
    let element = |little_endian: &[u8]| {
        let bits = little_endian.iter().rev().fold(0, |bits: u64, &byte| bits << 8 | u64::from(byte));
        match element_type {
            DataType::Float => Some(float32::widen(f32::from_bits(bits as u32)).into()),
            DataType::Double => Some(finite(f64::from_bits(bits))),
            _ => integer(bits, element_type),
        }
    };
    bytes.chunks(width).map(element).collect()
}

/// Their count comes first, and then the flags from each byte's highest bit down.
fn flags(bytes: &[u8]) -> Option<Vec<Value>> {
    let (count, packed) = bytes.split_first_chunk()?;
    let count = usize::try_from(u32::from_le_bytes(*count)).ok().filter(|&count| count <= MAX_ELEMENTS)?;
    (0..count).map(|index| Some(Value::Bool(packed.get(index / 8)? & (0x80 >> (index % 8)) != 0))).collect()
}

fn rows_of(table: DataSet) -> Option<Vec<Value>> {
    let shape = Shape::of(table.columns);
    if shape.has_duplicates() || shape.len() != table.types.len() {
        return None;
    }
    let mut rows = Vec::new();
    for row in table.rows {
        if row.elements.len() != shape.len() {
            return None;
        }
        let cells = row.elements.into_iter().zip(&table.types).map(|(element, &number)| match element.value {
            Some(cell) => value_of(cell.into(), DataType::of(number)),
            None => Some(Value::Null),
        });
        rows.push(Row::new(shape.clone(), cells.collect::<Option<Vec<_>>>()?).into());
    }
    Some(rows)
}
