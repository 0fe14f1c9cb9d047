//! Brings a source's rows, and the keys that probe them, to the declared types.

use std::borrow::Cow;
use std::sync::Arc;

use brooklet_codec::json::parse_value;
use brooklet_core::data::{DataType, Field, Refined, Row, RowError, Shape, Text, Value};
use brooklet_core::settings::Limits;
use brooklet_expr::{Converter, Strictness, TimeReader};

use super::DictionaryConfig;

#[derive(Clone)]
pub(super) struct Typing {
    fields: Arc<[Field]>,
    shape: Arc<Shape>,
    converter: Converter,
    limits: Limits,
}

/// Whether a value can stay as it is. Nearly all can, and then nothing is copied.
#[inline]
fn fits(value: &Value, data_type: &DataType) -> bool {
    matches!(
        (value, data_type),
        (Value::Null, _)
            | (Value::Str(_), DataType::String)
            | (Value::Int(_) | Value::Big(_), DataType::BigInt)
            | (Value::Float(_), DataType::Float)
            | (Value::Bool(_), DataType::Boolean)
            | (Value::Time(_), DataType::DateTime)
            | (Value::Bytes(_), DataType::Bytea)
    )
}

impl Typing {
    pub fn new(config: &DictionaryConfig) -> Self {
        Self {
            fields: config.schema.fields.as_slice().into(),
            shape: Shape::of(config.schema.names()),
            converter: Converter::new(Strictness::Cast, TimeReader::in_zone(&config.zone)),
            limits: config.limits,
        }
    }

    /// The declared columns in their order. One that the row lacks gets its default, or null.
    pub fn row(&mut self, row: Row) -> Result<Row, RowError> {
        let all_fit = || row.view().values.iter().zip(&*self.fields).all(|(value, it)| fits(value, &it.data_type));
        if self.fields.is_empty() || (*row.view().shape == self.shape && all_fit()) {
            return Ok(row);
        }
        let cell = |field: &Field| {
            let Some(value) = row.get(&field.name) else { return Ok(field.default.clone().unwrap_or_default()) };
            match (value, &field.data_type) {
                (value, data_type) if fits(value, data_type) => Ok(value.clone()),
                (Value::Str(text), nested) if nested.is_nested() && text.trim_start().starts_with(['[', '{']) => {
                    parse_value(text, &self.limits).and_then(|value| self.converter.convert(&value, nested))
                }
                (value, data_type) => self.converter.convert(value, data_type),
            }
            .map_err(|error| RowError::new(format_args!("column `{}`: {error}", field.name)))
        };
        let mut values = Vec::with_capacity(self.fields.len());
        self.fields.iter().map(cell).try_for_each(|value| value.map(|value| values.push(value)))?;
        Ok(Row::new(self.shape.clone(), values))
    }

    pub fn keys(&self, columns: &[Text]) -> KeyTyping {
        let declared = |column| self.fields.iter().find(|field| field.name == column).map(|it| it.data_type.clone());
        KeyTyping { types: columns.iter().map(declared).collect(), converter: self.converter.clone() }
    }
}

pub(super) struct KeyTyping {
    types: Vec<Option<DataType>>,
    converter: Converter,
}

impl KeyTyping {
    /// A value that its column cannot hold becomes null, and so matches nothing.
    #[inline]
    pub fn convert<'a>(&self, keys: &'a [Value]) -> Cow<'a, [Value]> {
        let typed = || keys.iter().zip(self.types.iter().cycle());
        let is_key = |value: &Value, data_type: &DataType| {
            let is_integer = matches!(data_type, DataType::BigInt | DataType::Refined(Refined::Integer { .. }));
            fits(value, data_type) || (is_integer && matches!(value, Value::Int(_) | Value::Whole(_)))
        };
        if typed().all(|(value, data_type)| data_type.as_ref().is_none_or(|data_type| is_key(value, data_type))) {
            return Cow::Borrowed(keys);
        }
        let mut converter = self.converter.clone();
        let convert = |(value, data_type): (&Value, &Option<DataType>)| match data_type {
            Some(data_type) if !is_key(value, data_type) => converter.probe(value, data_type).unwrap_or_default(),
            _ => value.clone(),
        };
        typed().map(convert).collect()
    }
}
