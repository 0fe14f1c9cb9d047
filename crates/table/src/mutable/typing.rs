//! Brings a row of any shape to a mutable stream's columns and types.

use std::sync::Arc;

use brooklet_core::data::{DataType, Field, RowError, RowRef, ShapeMemo, Timestamp, Value};
use brooklet_expr::{Converter, Strictness, TimeReader};
use jiff::tz::TimeZone;

use super::{DELTA, StreamLayout};

pub struct Typing {
    layout: Arc<StreamLayout>,
    converter: Converter,
    /// For each shape, the slot of each declared column and then that of [`DELTA`].
    slots: ShapeMemo<Box<[Option<usize>]>>,
}

impl Typing {
    pub fn new(layout: Arc<StreamLayout>, zone: &TimeZone) -> Self {
        let converter = Converter::new(Strictness::Cast, TimeReader::in_zone(zone));
        Self { layout, converter, slots: ShapeMemo::default() }
    }

    /// Fills `stored`, and says whether the row is a delete: because it came as one, or by its
    /// [`DELTA`]. Of a delete only the key and the version are read. Undeclared columns are left out.
    pub fn store(
        &mut self,
        row: RowRef<'_>,
        is_delete: bool,
        delete_key: Option<&str>,
        now: Timestamp,
        stored: &mut Vec<Value>,
    ) -> Result<bool, RowError> {
        let Self { layout, converter, slots } = self;
        let names = || layout.fields.iter().map(|field| field.name.as_str()).chain([DELTA]);
        let slots = slots.get(row.shape, |shape| names().map(|name| shape.find(name)).collect());
        let given = |position: usize| slots[position].map(|slot| &row.values[slot]);
        let is_delete = is_delete || given(layout.fields.len()).and_then(Value::as_i64) == Some(-1);

        stored.clear();
        for (position, field) in layout.fields.iter().enumerate() {
            let value = match given(position) {
                _ if is_delete && !layout.key.contains(&position) && layout.version != Some(position) => Value::Null,
                Some(value) => convert(converter, value, field)?,
                None if is_delete => match delete_key.filter(|_| layout.key == [position]).and_then(|it| row.get(it)) {
                    Some(value) => convert(converter, value, field)?,
                    None => Value::Null,
                },
                None if layout.default_to_now.contains(&position) => convert(converter, &now.into(), field)?,
                None => convert(converter, field.default.as_ref().unwrap_or(&Value::Null), field)?,
            };
            stored.push(value);
        }
        if let Some(&position) = layout.key.iter().find(|&&position| stored[position].is_null()) {
            let name = &layout.name;
            let column = &layout.fields[position].name;
            return Err(RowError::new(format!(
                "the key column `{column}` of `{name}` is null or missing; give every row a value for it"
            )));
        }
        if layout.ttl.is_some() {
            let own_time = layout.ttl_column.and_then(|position| match &stored[position] {
                Value::Time(time) => Some(time.millis()),
                other => other.as_i64(),
            });
            stored.push(own_time.unwrap_or(now).into());
        }
        Ok(is_delete)
    }
}

#[inline]
fn convert(converter: &mut Converter, value: &Value, Field { name, data_type, .. }: &Field) -> Result<Value, RowError> {
    match (value, data_type) {
        (Value::Float(float), DataType::BigInt) if float.fract() != 0.0 => {
            Err(RowError::new(format_args!("{} is not a whole number; round or cast it", value.describe())))
        }
        _ => converter.convert(value, data_type),
    }
    .map_err(|error| RowError::new(format_args!("column `{name}`: {error}")))
}
