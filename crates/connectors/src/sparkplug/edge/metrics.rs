//! The metrics that a row's columns make, and their types.

use brooklet_core::data::{RowError, Text, Value};
use compact_str::format_compact;

use crate::sparkplug::MAX_NAME_BYTES;
use crate::sparkplug::payload::{DataType, Datum};

/// Up to here a double holds every whole number.
const MAX_EXACT: u64 = 1 << 53;

/// The name and value of each metric. An object's members are metrics in a folder, as in `motor/speed`.
pub fn flatten<'a>(columns: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Vec<(Text, Value)>, RowError> {
    let mut metrics = Vec::new();
    for (name, value) in columns {
        add(name.into(), value, &mut metrics)?;
    }
    Ok(metrics)
}

fn add(name: Text, value: &Value, metrics: &mut Vec<(Text, Value)>) -> Result<(), RowError> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(RowError::new(format!(
            "a metric's name must have 1 to {MAX_NAME_BYTES} bytes, not {}",
            name.len()
        )));
    }
    let Value::Object(members) = value else {
        metrics.push((name, value.clone()));
        return Ok(());
    };
    members.view().iter().try_for_each(|(member, value)| add(format_compact!("{name}/{member}"), value, metrics))
}

/// `value` as a metric of the `declared` type, or if that cannot hold it, of its own. `None` for null.
pub fn encode(value: &Value, declared: Option<DataType>) -> Option<(DataType, Datum)> {
    if value.is_null() {
        return None;
    }
    let mut candidates = declared.into_iter().chain(types_for(value).iter().copied());
    let typed = candidates.find_map(|data_type| Some((data_type, datum(value, data_type)?)));
    Some(typed.unwrap_or_else(|| (DataType::String, Datum::Text(value.to_json().to_string()))))
}

/// In the order of preference. An untyped 20 is a double, since 20.5 may follow it.
fn types_for(value: &Value) -> &'static [DataType] {
    match value {
        Value::Bool(_) => &[DataType::Boolean],
        Value::Int(_) => &[DataType::Int64],
        Value::Whole(_) | Value::Big(_) | Value::Float(_) => &[DataType::Double, DataType::Int64, DataType::UInt64],
        Value::Str(_) => &[DataType::String],
        Value::Bytes(_) => &[DataType::Bytes],
        Value::Time(_) => &[DataType::DateTime],
        Value::Array(_) => {
            &[DataType::DoubleArray, DataType::Int64Array, DataType::BooleanArray, DataType::StringArray]
        }
        Value::Null | Value::Object(_) => &[],
    }
}

/// `None` unless the type holds the value exactly.
fn datum(value: &Value, data_type: DataType) -> Option<Datum> {
    Some(match (data_type, value) {
        (DataType::Boolean, Value::Bool(flag)) => Datum::Boolean(*flag),
        (DataType::Double, _) => Datum::Double(exact_double(value)?),
        (DataType::Int64, _) => Datum::Long(value.as_i64()?.cast_unsigned()),
        (DataType::UInt64, _) => Datum::Long(value.as_number()?.to_integer()?.try_into().ok()?),
        (DataType::String, Value::Str(text)) => Datum::Text(text.to_string()),
        (DataType::Bytes, Value::Bytes(bytes)) => Datum::Bytes(bytes.to_vec()),
        (DataType::DateTime, Value::Time(time)) => Datum::Long(time.millis().cast_unsigned()),
        (_, Value::Array(items)) => Datum::Bytes(packed(items, data_type)?),
        _ => return None,
    })
}

fn exact_double(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(float) => Some(float),
        Value::Int(integer) | Value::Whole(integer) if integer.unsigned_abs() <= MAX_EXACT => Some(integer as f64),
        _ => None,
    }
}

fn packed(items: &[Value], data_type: DataType) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    match data_type {
        DataType::DoubleArray => {
            for item in items {
                bytes.extend(exact_double(item)?.to_le_bytes());
            }
        }
        DataType::Int64Array => {
            for item in items {
                bytes.extend(item.as_i64()?.to_le_bytes());
            }
        }
        DataType::StringArray => {
            for item in items {
                bytes.extend(item.as_str().filter(|text| !text.contains('\0'))?.bytes().chain([0]));
            }
        }
        DataType::BooleanArray => {
            bytes.extend(u32::try_from(items.len()).ok()?.to_le_bytes());
            for eight in items.chunks(8) {
                let mut byte = 0;
                for (index, item) in eight.iter().enumerate() {
                    let Value::Bool(flag) = item else { return None };
                    byte |= u8::from(*flag) << (7 - index);
                }
                bytes.push(byte);
            }
        }
        _ => return None,
    }
    Some(bytes)
}
