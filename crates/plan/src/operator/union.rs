//! Makes one stream of several: the queries of a `UNION ALL`, or a view and what is joined with it in a window.
//!
//! Invariant: in event time the watermark that leaves is the least of the sides', and no row that leaves is older than
//! the watermark before it.

use std::collections::BTreeMap;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, Event, EventRef, StateError, StateReader, StateWriter, Timestamp};

use super::window::TimeDomain;
use super::window_join::Merge;
use super::{Halt, Operator, Side};

/// The kind of stage of each of these operators.
pub const KIND: &str = "union";

/// Passes on whatever comes by any side, as it comes.
pub struct Interleave;

impl Operator for Interleave {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        batch.entries().for_each(|entry| out.push_entry(entry));
        Ok(())
    }
}

/// Gives the rows of queries over tables as one result, once all have ended.
#[derive(Default)]
pub struct Concatenate {
    rows: Batch,
    bytes: usize,
    has_ended: bool,
}

impl Operator for Concatenate {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        batch.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
        batch.events().for_each(|event| self.rows.push(event));
        self.bytes += batch.bytes();
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        let Self { rows, has_ended, .. } = std::mem::replace(self, Self { has_ended: true, ..Self::default() });
        if rows.is_empty() && !has_ended {
            out.push_empty_result();
        }
        rows.entries().for_each(|entry| out.push_entry(entry));
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }
}

/// How an [`Align`] works.
#[derive(Clone, Copy)]
pub struct Alignment {
    pub sides: usize,
    /// Whether rows leave in the order of their times.
    pub sorts: bool,
    /// Whether rows are marked with their side, for a join in a window.
    pub marks_origins: bool,
    /// Whether a side that has no watermark yet holds the others back. A device with its own event time is usually on
    /// only one side.
    pub awaits_every_side: bool,
    /// In milliseconds.
    pub idle_timeout: Option<i64>,
}

/// Gives rows that are in event time, each side by its own watermark, one watermark in common.
pub struct Align {
    settings: Alignment,
    origins: Merge,
    lanes: Vec<Lane>,
    mark: Timestamp,
    /// By time, then by arrival, each with whether it starts a result.
    held: BTreeMap<(Timestamp, u64), (Event, bool)>,
    held_bytes: usize,
    next_serial: u64,
    late: u64,
}

/// What is known of one side.
#[derive(Clone, Default)]
struct Lane {
    mark: Option<Timestamp>,
    /// When its streams last had a row. Not kept across a restart, as time spent stopped is not idleness.
    heard: Option<Timestamp>,
    is_idle: bool,
}

impl Align {
    pub fn new(settings: Alignment) -> Self {
        Self {
            settings,
            origins: Merge::default(),
            lanes: vec![Lane::default(); settings.sides],
            mark: Timestamp::MIN,
            held: BTreeMap::new(),
            held_bytes: 0,
            next_serial: 0,
            late: 0,
        }
    }

    fn take_in(&mut self, side: Side, batch: &Batch, out: &mut Batch) {
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, starts_result } => self.on_row(side, event, starts_result, out),
                Entry::Watermark(mark) => {
                    let lane = &mut self.lanes[side];
                    lane.mark = lane.mark.max(Some(mark.time));
                    self.advance(out);
                }
                Entry::Fault(_) | Entry::EmptyResult => out.push_entry(entry),
            }
        }
    }

    fn on_row(&mut self, side: Side, mut event: EventRef<'_>, starts_result: bool, out: &mut Batch) {
        // A row that its own query has held back, as `delay` does, counts from when it was let go.
        event.envelope.time = event.envelope.time.max(self.lanes[side].mark.unwrap_or(Timestamp::MIN));
        if event.envelope.time < self.mark {
            self.late += 1;
        } else if self.settings.sorts {
            self.hold(event.to_event(), starts_result);
        } else {
            out.push_entry(Entry::Row { event, starts_result });
        }
    }

    fn hold(&mut self, event: Event, starts_result: bool) {
        self.held_bytes += bytes_of(&event);
        self.held.insert((event.time, self.next_serial), (event, starts_result));
        self.next_serial += 1;
    }

    /// Moves the watermark to the slowest side that is not idle or, while all are, to the fastest.
    fn advance(&mut self, out: &mut Batch) {
        let counts = |lane: &&Lane| !lane.is_idle && (self.settings.awaits_every_side || lane.mark.is_some());
        let slowest = self.lanes.iter().filter(counts).map(|lane| lane.mark).min();
        self.release(slowest.unwrap_or_else(|| self.fastest()), out);
    }

    fn fastest(&self) -> Option<Timestamp> {
        self.lanes.iter().filter_map(|lane| lane.mark).max()
    }

    /// A watermark that has not moved is repeated, since it may complete the sliding window of a row that is at it.
    fn release(&mut self, mark: Option<Timestamp>, out: &mut Batch) {
        let Some(mark) = mark.filter(|&mark| mark >= self.mark) else { return };
        self.mark = mark;
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= mark) {
            let (event, starts_result) = entry.remove();
            self.held_bytes -= bytes_of(&event);
            out.push_entry(Entry::Row { event: event.view(), starts_result });
        }
        out.push_watermark(mark);
    }
}

fn bytes_of(event: &Event) -> usize {
    size_of::<((Timestamp, u64), (Event, bool))>() + event.row.view().bytes()
}

impl Operator for Align {
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if !self.settings.marks_origins {
            self.take_in(side, batch, out);
            return Ok(());
        }
        let mut marked = Batch::default();
        self.origins.on_batch(side, batch, now, &mut marked)?;
        self.take_in(side, &marked, out);
        Ok(())
    }

    fn on_input(&mut self, side: Side, now: Timestamp) {
        self.lanes[side].heard = Some(now);
        self.lanes[side].is_idle = false;
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let Some(timeout) = self.settings.idle_timeout else { return Ok(()) };
        for lane in &mut self.lanes {
            lane.is_idle = *lane.heard.get_or_insert(now) + timeout <= now;
        }
        self.advance(out);
        Ok(())
    }

    fn deadline(&self) -> Option<Timestamp> {
        let timeout = self.settings.idle_timeout?;
        self.lanes.iter().filter(|lane| !lane.is_idle).map(|lane| lane.heard.map_or(0, |heard| heard + timeout)).min()
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        self.lanes.iter_mut().filter_map(|lane| lane.heard.as_mut()).for_each(|heard| step.apply(heard));
    }

    fn on_end(&mut self, out: &mut Batch) {
        // A side that is behind may still have rows to flush, so only one that never spoke is passed over.
        self.release(self.lanes.iter().filter_map(|lane| lane.mark).min(), out);
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let latest_row = self.held.last_key_value().map(|((time, _), _)| *time);
        self.release(self.fastest().max(latest_row), out);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.held_bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.mark);
        self.lanes.iter().for_each(|lane| into.put(&lane.mark));
        into.put_all(self.held.values());
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.mark = from.get()?;
        for lane in &mut self.lanes {
            lane.mark = from.get()?;
        }
        for (event, starts_result) in from.get::<Vec<(Event, bool)>>()? {
            self.hold(event, starts_result);
        }
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("late_records_total", self.late);
    }
}
