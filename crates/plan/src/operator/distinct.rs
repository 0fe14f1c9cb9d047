//! `SELECT DISTINCT`, which works on one result at a time and so keeps no state.
//!
//! Invariant: the first of equal rows stays in its place. A column that is missing equals one that is null.

use brooklet_core::data::{Batch, Entry, RowRef, Timestamp, Value};
use foldhash::HashSet;

use super::{Halt, Operator, Side};

pub const KIND: &str = "distinct";

pub struct Distinct;

impl Operator for Distinct {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let mut seen = HashSet::default();
        for entry in batch.entries() {
            if let Entry::Row { event, starts_result } = entry {
                if starts_result {
                    seen.clear();
                }
                if !seen.insert(identity(event.row)) {
                    continue;
                }
            }
            out.push_entry(entry);
        }
        Ok(())
    }
}

/// The columns that are not null, in the order of their names.
pub(super) fn identity(row: RowRef<'_>) -> Vec<(&str, &Value)> {
    let columns = row.shape.sorted_slots().map(|slot| (row.shape.columns()[slot].name.as_str(), &row.values[slot]));
    columns.filter(|(_, value)| !value.is_null()).collect()
}
