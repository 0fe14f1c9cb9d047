//! Readies the rows of an inner query, which are in event time, for a join by time.
//!
//! Invariant: such a join measures silence by its rows' envelopes, so those leave here with the time of their arrival.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, Envelope, Shape, ShapeMemo, Text, Timestamp, Value};

use super::compute::with_hidden;
use super::{Halt, Operator, Side};

pub struct Arrival {
    /// The hidden column that takes the event time. Without one the join reads times of its own, and so must not be
    /// given the watermarks.
    time_column: Option<Text>,
    shapes: ShapeMemo<Arc<Shape>>,
}

impl Arrival {
    pub fn new(time_column: Option<Text>) -> Self {
        Self { time_column, shapes: ShapeMemo::default() }
    }
}

impl Operator for Arrival {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let added = self.time_column.as_slice();
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    let shape = self.shapes.get(event.row.shape, |shape| with_hidden(shape, added));
                    out.begin_result();
                    out.stage_all(event.row.values);
                    added.iter().for_each(|_| out.stage(Value::Int(event.envelope.time)));
                    out.commit(shape, Envelope { time: now, ..event.envelope });
                }
                Entry::Watermark(_) if added.is_empty() => {}
                other => out.push_entry(other),
            }
        }
        Ok(())
    }

    fn sets_arrival_time(&self) -> bool {
        true
    }
}
