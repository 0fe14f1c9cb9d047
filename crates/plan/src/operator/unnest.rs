//! Makes a row of each element of an array, so that later clauses can read the elements of `unnest`.
//!
//! Invariant: the rows that one row becomes stay in its result.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, EventRef, RowError, Shape, ShapeMemo, Text, Timestamp};
use brooklet_expr::{Environment, Expr, unnest_items};

use super::compute::with_hidden;
use super::results::{OutputLimit, copied_bytes};
use super::{Halt, Operator, RowCost, Side};

pub struct Unnest {
    array: Expr,
    /// The hidden column that holds the element.
    column: Text,
    shapes: ShapeMemo<Arc<Shape>>,
    environment: Arc<Environment>,
}

impl Unnest {
    /// eKuiper's name for this kind of operator.
    pub const KIND: &str = "projectset";

    pub fn new(array: Expr, column: Text, environment: Arc<Environment>) -> Self {
        Self { array, column, shapes: ShapeMemo::default(), environment }
    }

    fn expand(&mut self, event: EventRef<'_>, now: Timestamp, out: &mut Batch) -> Result<(), RowError> {
        let array = self.array.value(event, &self.environment.at(now))?;
        let elements = unnest_items(&array)?;
        check_copies(copied_bytes(event.row.values), elements.len(), OutputLimit::of_result(&self.environment.limits))?;
        let shape = self.shapes.get(event.row.shape, |shape| with_hidden(shape, std::slice::from_ref(&self.column)));
        for element in elements {
            out.stage_all(event.row.values);
            out.stage(element.clone());
            out.commit(shape, event.envelope);
        }
        Ok(())
    }
}

/// Fails if so many rows, each of `row_bytes`, would be too large together.
pub(super) fn check_copies(row_bytes: usize, rows: usize, limit: OutputLimit) -> Result<(), RowError> {
    if row_bytes.saturating_mul(rows) <= limit.bytes {
        return Ok(());
    }
    Err(RowError::new(format!("unnest would make {rows} rows that outgrow {} together", limit.setting)))
}

impl Operator for Unnest {
    fn row_cost(&self) -> RowCost {
        RowCost::Expanding
    }

    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            let Entry::Row { event, starts_result } = entry else {
                out.push_entry(entry);
                continue;
            };
            if starts_result {
                out.begin_result();
            }
            self.expand(event, now, out).unwrap_or_else(|error| out.push_fault(error.of(event.row)));
        }
        Ok(())
    }
}
