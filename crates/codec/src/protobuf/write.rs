//! A row as a protobuf message. A value that its field cannot hold fails the row, and never wraps round.

use brooklet_core::data::{Row, RowError, RowRef, Value};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as Field};

use super::message::is_wrapper;

/// Columns that the message lacks are left out, and null is absent.
pub fn message(descriptor: &MessageDescriptor, row: RowRef<'_>) -> Result<DynamicMessage, RowError> {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let name = field.name();
        let Some(value) = row.get(name).filter(|value| !value.is_null()) else {
            if field.is_required() {
                return Err(RowError::new(format!("`{name}` is required")));
            }
            continue;
        };
        if let Some(other) = field.containing_oneof().and_then(|it| it.fields().find(|it| message.has_field(it))) {
            return Err(RowError::new(format!("it can have `{}` or `{name}`, but not both", other.name())));
        }
        let value = whole_field(&field, value).map_err(|reason| RowError::new(format!("in `{name}`, {reason}")))?;
        message.try_set_field(&field, value).map_err(RowError::new)?;
    }
    Ok(message)
}

fn whole_field(field: &FieldDescriptor, value: &Value) -> Result<Field, RowError> {
    match (field.kind(), value) {
        (Kind::Message(entry), Value::Object(row)) if field.is_map() => {
            let keys = entry.map_entry_key_field().kind();
            let values = entry.map_entry_value_field().kind();
            let entry = |(name, value): (&str, &Value)| {
                let key = match (&keys, name.parse()) {
                    (Kind::Bool, Ok(flag)) => Value::Bool(flag),
                    _ => name.into(),
                };
                let key =
                    single(&keys, &key)?.into_map_key().ok_or_else(|| RowError::new("a map cannot have such keys"))?;
                Ok((key, single(&values, value)?))
            };
            row.view().iter().filter(|(_, it)| !it.is_null()).map(entry).collect::<Result<_, _>>().map(Field::Map)
        }
        (kind, Value::Array(items)) if field.is_list() => {
            items.iter().map(|item| single(&kind, item)).collect::<Result<_, _>>().map(Field::List)
        }
        _ if field.is_map() => Err(RowError::new(format!("{} is not an object", value.describe()))),
        _ if field.is_list() => Err(RowError::new(format!("{} is not an array", value.describe()))),
        (kind, _) => single(&kind, value),
    }
}

fn single(kind: &Kind, value: &Value) -> Result<Field, RowError> {
    let field = match (kind, value) {
        (Kind::Message(descriptor), _) => return nested(descriptor, value).map(Field::Message),
        (Kind::Double, _) => value.as_f64().map(Field::F64),
        (Kind::Float, _) => value.as_f64().map(|it| it as f32).filter(|it| it.is_finite()).map(Field::F32),
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => integer(value).map(Field::I32),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, _) => integer(value).map(Field::I64),
        (Kind::Uint32 | Kind::Fixed32, _) => integer(value).map(Field::U32),
        (Kind::Uint64 | Kind::Fixed64, _) => integer(value).map(Field::U64),
        (Kind::Enum(names), Value::Str(name)) => names.get_value_by_name(name).map(|it| Field::EnumNumber(it.number())),
        (Kind::Enum(_), _) => integer(value).map(Field::EnumNumber),
        (Kind::Bool, Value::Bool(flag)) => Some(Field::Bool(*flag)),
        (Kind::Bytes, Value::Bytes(bytes)) => Some(Field::Bytes(bytes.to_vec().into())),
        (Kind::Bytes, Value::Str(text)) => Some(Field::Bytes(text.as_bytes().to_vec().into())),
        (Kind::Bool | Kind::Bytes, _) | (Kind::String, Value::Null | Value::Array(_) | Value::Object(_)) => None,
        (Kind::String, _) => Some(Field::String(value.to_string())),
    };
    field.ok_or_else(|| {
        let has_fraction = matches!(value, Value::Float(float) if float.fract() != 0.0);
        let is_rounding_enough = has_fraction && !matches!(kind, Kind::Bool | Kind::Bytes);
        let remedy = if is_rounding_enough { "; round() it in the rule, or make the field a double" } else { "" };
        RowError::new(format!("{} does not fit the type {kind:?}{remedy}", value.describe()))
    })
}

fn nested(descriptor: &MessageDescriptor, value: &Value) -> Result<DynamicMessage, RowError> {
    let row = match value {
        Value::Object(row) => return message(descriptor, row.view()),
        Value::Time(time) if descriptor.full_name() == "google.protobuf.Timestamp" => {
            const SECOND: i128 = 1_000_000_000;
            let nanos = time.instant().as_nanosecond();
            let parts = [("seconds", nanos.div_euclid(SECOND)), ("nanos", nanos.rem_euclid(SECOND))];
            Row::from_pairs(parts.map(|(name, part)| (name, Value::Int(part as i64))))
        }
        _ if is_wrapper(descriptor) => Row::from_pairs([("value", value.clone())]),
        _ => return Err(RowError::new(format!("{} is not an object", value.describe()))),
    };
    message(descriptor, row.view())
}

/// A number with a fraction is no integer. A time is in epoch milliseconds.
fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    let whole = match value {
        Value::Str(text) => text.parse().ok()?,
        Value::Time(time) => time.millis().into(),
        _ => value.as_number()?.to_integer()?,
    };
    whole.try_into().ok()
}
