//! A protobuf message as a row, with the values that eKuiper gives it.

use brooklet_core::data::{Batch, Envelope, EventRef, Row, RowError, ShapeCache, Value};
use brooklet_core::settings::Limits;
use prost_reflect::{DynamicMessage, FieldDescriptor, MapKey, MessageDescriptor, ReflectMessage, Value as Field};

use super::message::is_wrapper;

#[derive(Debug)]
pub struct MessageReader {
    descriptor: MessageDescriptor,
    shapes: ShapeCache,
    /// Two bytes can stand for a message with any number of defaults, so size alone is no bound.
    max_values: usize,
    values: usize,
}

impl MessageReader {
    pub(super) fn new(descriptor: MessageDescriptor, limits: &Limits) -> Self {
        Self { descriptor, shapes: ShapeCache::default(), max_values: limits.payload_bytes, values: 0 }
    }

    pub fn read(&mut self, payload: &[u8], envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let message = DynamicMessage::decode(self.descriptor.clone(), payload);
        let message =
            message.map_err(|error| RowError::new(format!("it is not a `{}` ({error})", self.descriptor.name())))?;
        self.values = 0;
        let row = self.row(&message)?;
        out.begin_result();
        out.push(EventRef { row: row.view(), envelope });
        Ok(())
    }

    fn row(&mut self, message: &DynamicMessage) -> Result<Row, RowError> {
        let is_shown = |field: &FieldDescriptor| field.containing_oneof().is_none() || message.has_field(field);
        let fields: Vec<_> = message.descriptor().fields().filter(is_shown).collect();
        self.values += fields.len();
        if self.values > self.max_values {
            return Err(RowError::new(format!(
                "it has more than {} fields in all (limits.payload_bytes)",
                self.max_values
            )));
        }
        let mut values = Vec::with_capacity(fields.len());
        for field in &fields {
            values.push(match &*message.get_field(field) {
                Field::Message(_) if !message.has_field(field) => Value::Null,
                value => self.value(value)?,
            });
        }
        Ok(Row::new(self.shapes.get(fields.iter().map(FieldDescriptor::name)).clone(), values))
    }

    fn value(&mut self, field: &Field) -> Result<Value, RowError> {
        let finite = |float: f64| Some(float).filter(|it| it.is_finite()).into();
        Ok(match field {
            Field::Bool(flag) => Value::Bool(*flag),
            Field::I32(integer) | Field::EnumNumber(integer) => Value::Int((*integer).into()),
            Field::I64(integer) => Value::Int(*integer),
            Field::U32(integer) => Value::Int((*integer).into()),
            Field::U64(integer) => i64::try_from(*integer).map_or(Value::Big(*integer), Value::Int),
            Field::F32(float) => finite((*float).into()),
            Field::F64(float) => finite(*float),
            Field::String(text) => text.as_str().into(),
            Field::Bytes(bytes) => Value::Bytes(bytes[..].into()),
            Field::Message(message) if is_wrapper(&message.descriptor()) => {
                message.get_field_by_number(1).map(|wrapped| self.value(&wrapped)).transpose()?.into()
            }
            Field::Message(message) => self.row(message)?.into(),
            Field::List(items) => Value::Array(items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?),
            Field::Map(entries) => {
                let mut entries = Vec::from_iter(entries);
                entries.sort_unstable_by_key(|(key, _)| *key);
                let member = |(key, value)| Ok((key_text(key), self.value(value)?));
                Row::from_pairs(entries.into_iter().map(member).collect::<Result<Vec<_>, RowError>>()?).into()
            }
        })
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::String(text) => text.clone(),
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(integer) => integer.to_string(),
        MapKey::I64(integer) => integer.to_string(),
        MapKey::U32(integer) => integer.to_string(),
        MapKey::U64(integer) => integer.to_string(),
    }
}
