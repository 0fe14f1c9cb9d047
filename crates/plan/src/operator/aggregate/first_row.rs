//! The row that stands for a group in one pane of a [`PaneQueue`](super::PaneQueue).

use std::hint::black_box;
use std::sync::Arc;

use brooklet_core::data::{Envelope, Event, EventRef, Meta, Row, RowKind, RowRef, Shape, Timestamp, Value};

/// A key, a reading and its time, which is all that most sliding aggregates keep of an event.
const INLINE_VALUES: usize = 3;

/// An [`Event`] that holds a few values in place. A queue reads its rows long after it wrote them, so each allocation
/// would be a cache miss.
#[derive(Debug)]
pub struct FirstRow {
    values: Values,
    pub time: Timestamp,
    kind: RowKind,
    meta: Option<Arc<Meta>>,
}

#[derive(Debug)]
enum Values {
    /// The values past the shape's columns are null.
    Inline(Arc<Shape>, [Value; INLINE_VALUES]),
    Allocated(Row),
}

impl From<Event> for FirstRow {
    fn from(event: Event) -> Self {
        if event.row.view().values.len() <= INLINE_VALUES {
            return Self::copy_of(event.view());
        }
        let Event { row, time, kind, meta } = event;
        Self { values: Values::Allocated(row), time, kind, meta }
    }
}

impl FirstRow {
    #[inline]
    pub fn copy_of(EventRef { row, envelope }: EventRef<'_>) -> Self {
        let values = if row.values.len() <= INLINE_VALUES {
            let copy = |slot: usize| row.values.get(slot).cloned().unwrap_or_default();
            Values::Inline(row.shape.clone(), std::array::from_fn(copy))
        } else {
            Values::Allocated(row.to_row())
        };
        Self { values, time: envelope.time, kind: envelope.kind, meta: envelope.meta.cloned() }
    }

    #[inline]
    pub fn view(&self) -> EventRef<'_> {
        let row = match &self.values {
            Values::Inline(shape, values) => RowRef { shape, values: &values[..shape.len()] },
            Values::Allocated(row) => row.view(),
        };
        EventRef { row, envelope: Envelope { time: self.time, kind: self.kind, meta: self.meta.as_ref() } }
    }

    /// Reads all its parts, to bring it into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        black_box((self.time, self.meta.is_some()));
        if let Values::Inline(_, values) = &self.values {
            black_box(values.each_ref().map(Value::is_null));
        }
    }

    /// The memory that it holds beyond its own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.values {
            Values::Inline(_, values) => values.iter().map(Value::heap_bytes).sum(),
            Values::Allocated(row) => row.view().bytes(),
        }
    }
}
