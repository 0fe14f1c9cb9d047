//! For operators that work a result at a time: where each ends, and what its rows cost.

use brooklet_core::data::{Batch, Entry, Value};
use brooklet_core::settings::Limits;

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

/// Roughly what these values take once a sink has written them out, when nothing is shared any longer.
pub fn written_bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    values.into_iter().map(written_size).sum()
}

fn written_size(value: &Value) -> usize {
    /// A number with its comma, or a member's name.
    const SMALL: usize = 8;
    SMALL
        + match value {
            Value::Str(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::Array(items) => items.iter().map(written_size).sum(),
            Value::Object(row) => row.view().values.iter().map(|member| SMALL + written_size(member)).sum(),
            _ => 0,
        }
}

/// The most that a step may make at once, and the setting that says so.
#[derive(Clone, Copy)]
pub struct OutputLimit {
    pub bytes: usize,
    pub setting: &'static str,
}

impl OutputLimit {
    /// For what a window or a join gives. The select list and each sink copy it, so it gets only part of the memory.
    #[inline]
    pub fn of_result(limits: &Limits) -> Self {
        let state = Self { bytes: limits.state_bytes, setting: "limits.state_bytes" };
        state.or_less(limits.memory_bytes.map_or(usize::MAX, |bytes| bytes / 4), "limits.memory_bytes")
    }

    /// For what one row of input becomes.
    #[inline]
    pub fn of_event(limits: &Limits) -> Self {
        Self::of_result(limits).or_less(limits.document_bytes, "limits.document_bytes")
    }

    fn or_less(self, bytes: usize, setting: &'static str) -> Self {
        if bytes < self.bytes { Self { bytes, setting } } else { self }
    }

    /// Counts each value by its own size only, which is quick.
    #[inline]
    pub fn is_passed_by(self, batch: &Batch) -> bool {
        (batch.value_count() + batch.len()) * size_of::<Value>() > self.bytes
    }
}
