//! For operators that work a result at a time: where each ends, and what its rows cost.

use brooklet_core::data::{Batch, Entry, Value};

pub enum Piece<'a> {
    Entry(Entry<'a>),
    /// Comes straight after the last row of each result that has rows.
    EndOfResult,
}

pub fn pieces(batch: &Batch) -> impl Iterator<Item = Piece<'_>> {
    // A fault may stand between two rows of one result.
    let goes_on = |from: usize| {
        let next = (from..batch.len()).map(|index| batch.entry(index)).find(|it| matches!(it, Entry::Row { .. }));
        matches!(next, Some(Entry::Row { starts_result: false, .. }))
    };
    batch.entries().enumerate().flat_map(move |(index, entry)| {
        let ends = matches!(entry, Entry::Row { .. }) && !goes_on(index + 1);
        [Piece::Entry(entry)].into_iter().chain(ends.then_some(Piece::EndOfResult))
    })
}

/// What one more copy of these values costs. Arrays, objects and bytes are shared, not copied.
#[inline]
pub fn copied_bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    values.into_iter().map(|value| size_of::<Value>() + value.as_str().map_or(0, str::len)).sum()
}
