//! A queue's record: rows one after another, each a byte of flags, its shape if that is not the
//! last row's, and its values.

use std::sync::Arc;

use brooklet_core::data::{
    Batch, Envelope, EventRef, Meta, RowKind, Shape, StateError, StateReader, StateWriter, Text, Timestamp, Value,
};
use brooklet_store::Record;

const HAS_SHAPE: u8 = 1;
const IS_DELETE: u8 = 2;
const RECENT_SHAPES: usize = 16;

/// Returns how many rows there were.
pub fn encode<'a>(events: impl Iterator<Item = EventRef<'a>>, into: &mut StateWriter) -> u32 {
    let mut count = 0;
    let mut last = None;
    for EventRef { row, envelope } in events {
        let has_shape = last.replace(row.shape) != Some(row.shape);
        into.put(&((u8::from(has_shape) * HAS_SHAPE) | (u8::from(envelope.kind == RowKind::Delete) * IS_DELETE)));
        if has_shape {
            into.put(row.shape);
        }
        row.values.iter().for_each(|value| into.put(value));
        count += 1;
    }
    count
}

pub struct Decoder {
    queue: Text,
    /// Each record spells its shapes out, and operators know a shape by its address.
    recent: Vec<Arc<Shape>>,
}

impl Decoder {
    pub fn new(queue: &str) -> Self {
        Self { queue: queue.into(), recent: Vec::new() }
    }

    /// Adds the rows from the offset `next` on, which moves past each.
    pub fn decode(
        &mut self,
        record: Record<'_>,
        next: &mut u64,
        now: Timestamp,
        out: &mut Batch,
    ) -> Result<(), StateError> {
        let mut from = StateReader::new(record.payload);
        let mut last = None;
        for offset in record.first..record.end() {
            let flags: u8 = from.get()?;
            if flags & HAS_SHAPE != 0 {
                last = Some(self.intern(from.get()?));
            }
            let shape = last.as_ref().ok_or(StateError("a row has no shape"))?;
            (0..shape.len()).try_for_each(|_| from.get::<Value>().map(|value| out.stage(value)))?;
            if offset < *next {
                out.unstage();
                continue;
            }
            let meta = Arc::new(Meta::Queue { queue: self.queue.clone(), offset, time: record.time });
            let kind = if flags & IS_DELETE == 0 { RowKind::Upsert } else { RowKind::Delete };
            out.begin_result();
            out.commit(shape, Envelope { time: now, kind, meta: Some(&meta) });
            *next = offset + 1;
        }
        Ok(())
    }

    fn intern(&mut self, shape: Arc<Shape>) -> Arc<Shape> {
        if let Some(known) = self.recent.iter().find(|known| **known == shape) {
            return known.clone();
        }
        self.recent.truncate(RECENT_SHAPES - 1);
        self.recent.insert(0, shape.clone());
        shape
    }
}
