//! Puts the rows of a join into event time, for the steps of a rule that has `isEventTime`.
//!
//! Invariant: where it sorts, rows leave in time order, and none is older than the watermark before it.

use std::collections::BTreeMap;

use brooklet_core::data::{
    Batch, Entry, Event, EventRef, Part, ShapeMemo, StateError, StateReader, StateWriter, Text, Timestamp,
};

use crate::operator::late::LateRows;
use crate::operator::{Halt, Operator, Side};

pub struct Retime {
    /// The hidden column in which the join put each row's time.
    stamp: Text,
    slots: ShapeMemo<Option<usize>>,
    sorts: bool,
    mark: Timestamp,
    /// By time, then by arrival.
    held: BTreeMap<(Timestamp, u64), Event>,
    held_bytes: usize,
    next_serial: u64,
    late: u64,
    late_rows: LateRows,
}

impl Retime {
    pub fn new(stamp: Text, sorts: bool) -> Self {
        let (slots, held) = Default::default();
        Self {
            stamp,
            slots,
            sorts,
            mark: Timestamp::MIN,
            held,
            held_bytes: 0,
            next_serial: 0,
            late: 0,
            late_rows: LateRows::default(),
        }
    }

    fn on_row(&mut self, mut event: EventRef<'_>, out: &mut Batch) {
        let slot = *self.slots.get(event.row.shape, |shape| shape.find_in(Part::HIDDEN, &self.stamp));
        event.envelope.time = slot.and_then(|slot| event.row.values[slot].as_i64()).unwrap_or(self.mark);
        if !self.sorts {
            out.begin_result();
            out.push(event);
        } else if event.envelope.time < self.mark {
            self.late += 1;
            self.late_rows.note(event.row, event.envelope.time, self.mark);
        } else {
            self.hold(event.to_event());
        }
    }

    fn hold(&mut self, event: Event) {
        self.held_bytes += size_of::<Event>() + event.row.view().bytes();
        self.held.insert((event.time, self.next_serial), event);
        self.next_serial += 1;
    }

    fn release(&mut self, mark: Timestamp, out: &mut Batch) {
        self.mark = mark;
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= mark) {
            let event = entry.remove();
            self.held_bytes -= size_of::<Event>() + event.row.view().bytes();
            out.begin_result();
            out.push(event.view());
        }
        out.push_watermark(mark);
    }
}

impl Operator for Retime {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => self.on_row(event, out),
                Entry::Watermark(mark) if self.sorts && mark.time > self.mark => self.release(mark.time, out),
                Entry::Fault(_) => out.push_entry(entry),
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
        Ok(())
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if let Some(&(latest, _)) = self.held.keys().next_back() {
            self.release(latest, out);
        }
        Ok(())
    }

    fn sets_event_time(&self) -> bool {
        true
    }

    fn state_bytes(&self) -> usize {
        self.held_bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.mark);
        into.put_all(self.held.values());
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.mark = from.get()?;
        from.get::<Vec<Event>>()?.into_iter().for_each(|event| self.hold(event));
        Ok(())
    }

    fn late_rows(&mut self) -> Option<&mut LateRows> {
        Some(&mut self.late_rows)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("late_records_total", self.late);
    }
}
