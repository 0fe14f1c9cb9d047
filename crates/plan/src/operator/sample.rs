//! Down-samples a stream: of the rows that arrive in a period, only the last leaves, as the period ends.
//!
//! Invariant: periods count from the epoch and go by the rows' arrival, so a replay keeps the same rows.

use std::time::Duration;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, Event, StateError, StateReader, StateWriter, Timestamp};

use super::window::TimeDomain;
use super::{Halt, Operator, Side};

pub struct Sample {
    period: Timestamp,
    latest: Option<Event>,
}

impl Sample {
    pub fn new(period: Duration) -> Self {
        Self { period: period.as_millis().try_into().unwrap_or(Timestamp::MAX).max(1), latest: None }
    }

    /// The row leaves as one that arrives at `time`, since a window may be past its own.
    fn release(&mut self, time: Timestamp, out: &mut Batch) {
        if let Some(event) = self.latest.take() {
            out.begin_result();
            out.push(Event { time: time.max(event.time), ..event }.view());
        }
    }

    fn release_if_due(&mut self, now: Timestamp, out: &mut Batch) {
        if let Some(due) = self.deadline().filter(|&due| due <= now) {
            self.release(due, out);
        }
    }
}

impl Operator for Sample {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            let Entry::Row { event, .. } = entry else {
                out.push_entry(entry);
                continue;
            };
            self.release_if_due(event.envelope.time, out);
            self.latest = Some(event.to_event());
        }
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.release_if_due(now, out);
        Ok(())
    }

    fn flush(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.release(now, out);
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        self.release(Timestamp::MIN, out);
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        self.latest.iter_mut().for_each(|event| step.apply(&mut event.time));
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.latest
            .as_ref()
            .map(|event| event.time.div_euclid(self.period).saturating_add(1).saturating_mul(self.period))
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.latest);
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.latest = from.get()?;
        Ok(())
    }
}
