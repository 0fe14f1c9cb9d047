//! Gives imported rows the stored values of the columns that their file lacks.

use std::sync::Arc;

use brooklet_core::data::{Row, RowError, RowRef, Shape, ShapeCache, Value};
use brooklet_plan::Relation;
use brooklet_table::{KeyedTable, Matches};

/// How many rows are looked up at once, so that no writer waits long for the table.
const PROBED_ROWS: usize = 1024;

/// `given` has, for each of `rows`, the columns that it had in the file. Its others hold defaults.
pub fn keep_stored_values(
    rows: &mut [Row],
    given: &[Arc<Shape>],
    table: &KeyedTable,
    relation: &Relation,
) -> Result<(), RowError> {
    if table.is_empty() {
        return Ok(());
    }
    let renewed = renewed_columns(relation);
    let lookup = table.lookup(table.key());
    let mut shapes = ShapeCache::default();
    let mut outcome = Ok(());
    for (rows, given) in rows.chunks_mut(PROBED_ROWS).zip(given.chunks(PROBED_ROWS)) {
        let key_parts = rows.iter().flat_map(|row| table.key().iter().map(|name| row.get(name).cloned()));
        let keys: Vec<Value> = key_parts.map(Option::unwrap_or_default).collect();
        let mut rows = rows.iter_mut().zip(given);
        lookup.probe(&keys, &mut |matches| match (rows.next(), matches) {
            (Some((row, given)), Matches::Found(&[stored])) => {
                let is_kept = |name: &str| given.find(name).is_none() && !renewed.contains(&name);
                if stored.iter().any(|(name, _)| is_kept(name)) {
                    *row = merge(row.view(), stored, is_kept, &mut shapes);
                }
            }
            (_, Matches::Failed(error)) => outcome = Err(error.clone()),
            _ => {}
        });
    }
    outcome
}

/// The version and the start of the TTL, where they default to the time of the write. Kept, they would let an
/// imported row lose or expire.
fn renewed_columns(relation: &Relation) -> Vec<&str> {
    let Some(layout) = &relation.mutable else { return Vec::new() };
    let positions = [layout.version, layout.ttl_column].into_iter().flatten();
    positions.filter(|at| layout.default_to_now.contains(at)).map(|at| layout.fields[at].name.as_str()).collect()
}

/// The columns stay in the stored row's order, and new ones go last.
fn merge(new: RowRef<'_>, stored: RowRef<'_>, is_kept: impl Fn(&str) -> bool, shapes: &mut ShapeCache) -> Row {
    let known = stored.iter().filter_map(|(name, old)| Some((name, if is_kept(name) { old } else { new.get(name)? })));
    let members: Vec<_> = known.chain(new.iter().filter(|(name, _)| stored.get(name).is_none())).collect();
    let values: Vec<_> = members.iter().map(|&(_, value)| value.clone()).collect();
    Row::new(shapes.get(members.iter().map(|&(name, _)| name)).clone(), values)
}
