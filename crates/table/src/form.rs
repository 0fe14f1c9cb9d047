//! What a table would make of a row, for a writer that does not hold the table.

use std::sync::Arc;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Row, RowError, RowKind, RowRef, Shape, Text, Value};
use jiff::tz::TimeZone;

use super::StreamLayout;
use super::mutable::Typing;

#[derive(Clone)]
pub struct TableForm {
    /// In the order in which they were declared.
    pub key: Vec<Text>,
    /// That of a mutable stream.
    pub layout: Option<Arc<StreamLayout>>,
    pub zone: TimeZone,
    pub clock: Clock,
}

pub struct RowNormalizer {
    form: TableForm,
    typing: Option<(Typing, Arc<Shape>)>,
}

/// A row with its table's types and defaults.
pub struct Settled {
    pub row: Row,
    pub key: Row,
    pub kind: RowKind,
}

impl TableForm {
    pub fn settler(&self) -> RowNormalizer {
        let typing = self.layout.as_ref().map(|layout| {
            (Typing::new(layout.clone(), &self.zone), Shape::of(layout.fields.iter().map(|field| field.name.as_str())))
        });
        RowNormalizer { form: self.clone(), typing }
    }

    pub fn key_of(&self, row: RowRef<'_>) -> Result<Row, RowError> {
        let member = |column: &Text| match row.get(column) {
            None | Some(Value::Null | Value::Array(_) | Value::Object(_)) => {
                Err(RowError::new(format!("the key column `{column}` needs a plain value in every row")))
            }
            Some(value) => Ok((column.clone(), value.clone())),
        };
        self.key.iter().map(member).collect::<Result<Vec<_>, _>>().map(Row::from_pairs)
    }
}

impl RowNormalizer {
    pub fn settle(&mut self, row: RowRef<'_>, mut kind: RowKind) -> Result<Settled, RowError> {
        let row = match &mut self.typing {
            None => row.to_row(),
            Some((typing, shape)) => {
                let mut values = Vec::new();
                if typing.store(row, kind == RowKind::Delete, None, self.form.clock.now(), &mut values)? {
                    kind = RowKind::Delete;
                }
                values.truncate(shape.len());
                Row::new(shape.clone(), values)
            }
        };
        Ok(Settled { key: self.form.key_of(row.view())?, row, kind })
    }
}
