//! Gives a source's rows the columns and types that one rule expects of them.
//!
//! Invariant: only the columns that the rule uses are checked. Decoding is shared and untyped, so
//! a column that fails its type fails only the rules that use it.

use std::sync::Arc;

use brooklet_core::data::{Batch, Column, Field, Part, RowError, Shape, ShapeMemo, Text, Timestamp, Value};
use brooklet_expr::Converter;

use super::{Halt, Operator, Side};

pub struct Conform {
    demands: Demands,
    converter: Converter,
    layouts: ShapeMemo<Result<Layout, RowError>>,
}

pub struct Demands {
    /// The declared columns to convert.
    pub fields: Vec<Field>,
    /// Whether each of them must be present, or have a default.
    pub strict: bool,
    /// The other columns to keep as they are; `None` keeps all.
    pub others: Option<Vec<Text>>,
    pub part: Part,
    /// A hidden column for the row's metadata, since a joined row has only one envelope.
    pub meta_column: Option<Text>,
}

struct Layout {
    shape: Arc<Shape>,
    cells: Box<[Cell]>,
}

enum Cell {
    Copy { slot: usize },
    Convert { slot: usize, field: usize },
    Default(Value),
    Meta,
}

impl Conform {
    pub fn new(demands: Demands, converter: Converter) -> Self {
        Self { demands, converter, layouts: ShapeMemo::default() }
    }
}

impl Demands {
    fn layout(&self, input: &Shape) -> Result<Layout, RowError> {
        let mut cells = Vec::new();
        let mut keep = |name: &Text, part, cell| cells.push((Column { name: name.clone(), part }, cell));
        let mut is_declared = vec![false; input.len()];
        for (position, field) in self.fields.iter().enumerate() {
            match (input.find(&field.name), &field.default) {
                (Some(slot), _) => {
                    is_declared[slot] = true;
                    keep(&field.name, self.part, Cell::Convert { slot, field: position });
                }
                (None, _) if !self.strict => {}
                (None, Some(default)) => keep(&field.name, self.part, Cell::Default(default.clone())),
                (None, None) => {
                    let name = &field.name;
                    return Err(RowError::new(format!(
                        "column `{name}` is missing, and STRICT_VALIDATION requires it"
                    )));
                }
            }
        }
        for (slot, Column { name, .. }) in input.columns().iter().enumerate() {
            if !is_declared[slot] && self.others.as_ref().is_none_or(|others| others.contains(name)) {
                keep(name, self.part, Cell::Copy { slot });
            }
        }
        if let Some(name) = &self.meta_column {
            keep(name, Part::HIDDEN, Cell::Meta);
        }
        let (columns, cells): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
        Ok(Layout { shape: Shape::new(columns), cells: cells.into() })
    }
}

impl Operator for Conform {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Self { demands, converter, layouts } = self;
        batch.map_rows(out, |event, out| {
            let layout = layouts.get(event.row.shape, |shape| demands.layout(shape));
            let layout = layout.as_ref().map_err(RowError::clone)?;
            converter.arrived_at(event.envelope.time);
            for cell in &layout.cells {
                out.stage(match *cell {
                    Cell::Copy { slot } => event.row.values[slot].clone(),
                    Cell::Convert { slot, field } => {
                        let Field { name, data_type, .. } = &demands.fields[field];
                        let converted = converter.convert(&event.row.values[slot], data_type);
                        converted.map_err(|error| RowError::new(format!("column `{name}`: {error}")))?
                    }
                    Cell::Default(ref default) => default.clone(),
                    Cell::Meta => event.envelope.meta.map(|meta| meta.to_row()).into(),
                });
            }
            out.commit(&layout.shape, event.envelope);
            Ok(())
        });
        Ok(())
    }
}
