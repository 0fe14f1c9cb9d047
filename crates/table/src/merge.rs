//! Writes that change only the columns that their rows have.

use brooklet_core::data::{Row, RowRef, ShapeCache};

/// `stored` with the columns of `change` laid over it. A null in `change` is a value like any other.
pub fn overlaid(stored: RowRef<'_>, change: RowRef<'_>, shapes: &mut ShapeCache) -> Row {
    let kept = stored.iter().map(|(name, value)| (name, change.get(name).unwrap_or(value)));
    let added = change.iter().filter(|(name, _)| stored.get(name).is_none());
    let columns: Vec<_> = kept.chain(added).collect();
    let shape = match columns.len() == stored.values.len() {
        true => stored.shape,
        false => shapes.get(columns.iter().map(|(name, _)| *name)),
    };
    Row::new(shape.clone(), columns.into_iter().map(|(_, value)| value.clone()).collect::<Vec<_>>())
}
