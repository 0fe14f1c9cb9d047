//! The row that stands for a group in one pane of a [`PaneQueue`](super::PaneQueue).

use std::sync::Arc;

use brooklet_core::data::{Envelope, Event, EventRef, Meta, Row, RowKind, RowRef, Shape, Timestamp, Value};

/// A key and a reading, which is all that most sliding aggregates keep of an event.
const INLINE_VALUES: usize = 2;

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
    #[inline]
    fn from(Event { row, time, kind, meta }: Event) -> Self {
        let RowRef { shape, values } = row.view();
        let values = if values.len() <= INLINE_VALUES {
            Values::Inline(shape.clone(), std::array::from_fn(|slot| values.get(slot).cloned().unwrap_or_default()))
        } else {
            Values::Allocated(row)
        };
        Self { values, time, kind, meta }
    }
}

impl FirstRow {
    #[inline]
    pub fn view(&self) -> EventRef<'_> {
        let row = match &self.values {
            Values::Inline(shape, values) => RowRef { shape, values: &values[..shape.len()] },
            Values::Allocated(row) => row.view(),
        };
        EventRef { row, envelope: Envelope { time: self.time, kind: self.kind, meta: self.meta.as_ref() } }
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
