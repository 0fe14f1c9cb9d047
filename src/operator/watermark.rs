//! Event time: gives each row the time in its `TIMESTAMP` column, and tells how far time has come.
//!
//! The watermark is the least of the streams' highest timestamps, less the tolerance.
//!
//! Invariant: the watermark never falls, and no row that leaves is older than the watermark before
//! it. A row that would be is late: it is dropped, and counted.

use std::collections::BTreeMap;
use std::time::Duration;

use super::insight::{Insight, LateRow, WatermarkInsight};
use super::window_join::Origins;
use super::{Halt, Operator, Side};
use crate::data::{
    Batch, Entry, Event, EventRef, Part, RowError, ShapeMemo, StateError, StateReader, StateWriter, Text, Timestamp,
    Value,
};
use crate::expr::TimeReader;

/// The start of the year of this release. A clock before it has not been set, and cannot tell what is the future.
pub(super) const CLOCK_IS_SET_FROM: Timestamp = 1_767_225_600_000;
/// The longest wait between watermarks while all streams are idle.
const IDLE_TICK: i64 = 1000;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// Durations are in milliseconds, and far from overflowing.
#[derive(Clone, Copy, Debug)]
pub struct EventTime {
    pub late_tolerance: i64,
    pub max_future: Option<i64>,
    /// At least 1.
    pub idle_timeout: Option<i64>,
    pub order: Order,
}

/// How much sorting the next operator needs. A row is held until the watermark reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    /// The earliest row comes first, and the rest in any order.
    EarliestFirst,
    Sorted,
}

pub struct TimedStream {
    name: Text,
    part: Part,
    column: Text,
    reader: TimeReader,
    /// What a number in the column counts, in nanoseconds, if not milliseconds.
    unit: Option<i64>,
    slots: ShapeMemo<Option<usize>>,
    highest: Option<Timestamp>,
    /// When its last row arrived. Not kept across a restart, as time spent stopped is not idleness.
    heard: Timestamp,
    is_idle: bool,
}

impl TimedStream {
    pub fn new(name: Text, part: Part, column: Text, reader: TimeReader) -> Self {
        Self {
            name,
            part,
            column,
            reader,
            unit: None,
            slots: ShapeMemo::default(),
            highest: None,
            heard: 0,
            is_idle: false,
        }
    }

    pub fn counting_in(self, unit: Duration) -> Self {
        Self { unit: i64::try_from(unit.as_nanos()).ok().filter(|&nanos| nanos != NANOS_PER_MILLI), ..self }
    }

    #[inline]
    fn millis(&self, value: &Value, arrival: Timestamp) -> Result<Timestamp, RowError> {
        let millis = match (self.unit, value) {
            (Some(unit), &(Value::Int(count) | Value::Whole(count))) => {
                let millis = (i128::from(count) * i128::from(unit)).div_euclid(NANOS_PER_MILLI.into());
                i64::try_from(millis).unwrap_or(i64::MAX)
            }
            (Some(unit), Value::Float(count)) => (count * unit as f64 / NANOS_PER_MILLI as f64).round() as i64,
            _ => return self.reader.millis(value, arrival),
        };
        self.reader.millis(&Value::Int(millis), arrival)
    }

    #[inline]
    fn time_of(&mut self, event: EventRef<'_>, max_future: Option<i64>) -> Result<Timestamp, RowError> {
        let slot = *self.slots.get(event.row.shape, |shape| shape.find_in(self.part, &self.column));
        let Some(value) = slot.map(|slot| &event.row.values[slot]).filter(|value| !value.is_null()) else {
            return Err(self.fault(format_args!("is missing")));
        };
        let time =
            self.millis(value, event.envelope.time).map_err(|error| self.fault(format_args!("is no time: {error}")))?;
        let arrival = event.envelope.time;
        match max_future {
            Some(limit) if time > arrival + limit && arrival >= CLOCK_IS_SET_FROM => Err(self.fault(format_args!(
                "({time}) is {} s ahead of the clock; set the sender's clock, or raise the rule's maxFuture",
                (time - arrival) / 1000
            ))),
            _ => Ok(time),
        }
    }

    #[cold]
    fn fault(&self, what: std::fmt::Arguments<'_>) -> RowError {
        RowError::new(format_args!("the TIMESTAMP column `{}` of {} {what}", self.column, self.name))
    }
}

pub struct Watermark {
    streams: Vec<TimedStream>,
    origins: Origins,
    settings: EventTime,
    mark: Timestamp,
    /// By time, then by arrival.
    held: BTreeMap<(Timestamp, u64), Event>,
    held_bytes: usize,
    next_serial: u64,
    holds: bool,
    /// Whether it has been told the time since it was made, so that silence can be measured.
    is_listening: bool,
    /// When to look for idle streams next.
    idle_check: Option<Timestamp>,
    late: u64,
    last_late: Option<LateRow>,
}

impl Watermark {
    /// The rows of several streams come through a [`Merge`](super::window_join::Merge).
    pub fn new(streams: Vec<TimedStream>, settings: EventTime) -> Self {
        Self {
            streams,
            origins: Origins::default(),
            settings,
            mark: Timestamp::MIN,
            held: BTreeMap::new(),
            held_bytes: 0,
            next_serial: 0,
            holds: settings.order != Order::Any,
            is_listening: false,
            idle_check: settings.idle_timeout.map(|_| 0),
            late: 0,
            last_late: None,
        }
    }

    #[inline]
    fn on_row(&mut self, mut event: EventRef<'_>, out: &mut Batch) -> Result<(), RowError> {
        let arrival = event.envelope.time;
        self.check_idleness(arrival, out);
        let origin = if self.streams.len() == 1 { 0 } else { self.origins.of(event.row) };
        let stream = &mut self.streams[origin];
        let time = stream.time_of(event, self.settings.max_future)?;
        (stream.heard, stream.is_idle) = (arrival, false);
        stream.highest = stream.highest.max(Some(time));
        if let Some(timeout) = self.settings.idle_timeout {
            self.idle_check = self.idle_check.into_iter().chain([arrival + timeout]).min();
        }
        if time < self.mark {
            self.late += 1;
            self.last_late = Some(LateRow { time, mark: self.mark, arrival });
            return Ok(());
        }
        event.envelope.time = time;
        let reached = self.slowest_active();
        let is_due =
            self.held.is_empty() && reached.is_some_and(|reached| time <= reached - self.settings.late_tolerance);
        if self.holds && !(is_due && self.settings.order == Order::Sorted) {
            self.hold(event.to_event());
        } else {
            out.begin_result();
            out.push(event);
        }
        // A row exactly at the watermark repeats it, as that row's sliding window is now complete.
        self.advance(reached, time == self.mark, out);
        Ok(())
    }

    /// The least of the highest timestamps of the streams that are not idle, once each has one.
    #[inline]
    fn slowest_active(&self) -> Option<Timestamp> {
        self.streams.iter().filter(|stream| !stream.is_idle).map(|stream| stream.highest).min().flatten()
    }

    fn hold(&mut self, event: Event) {
        self.held_bytes += bytes_of(&event);
        self.held.insert((event.time, self.next_serial), event);
        self.next_serial += 1;
    }

    #[inline]
    fn advance(&mut self, reached: Option<Timestamp>, repeats: bool, out: &mut Batch) {
        let mark = reached.map_or(self.mark, |reached| self.mark.max(reached - self.settings.late_tolerance));
        if mark > self.mark || repeats {
            self.mark = mark;
            if self.holds {
                self.release(out);
            }
            out.push_watermark(mark);
        }
    }

    fn release(&mut self, out: &mut Batch) {
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= self.mark || !self.holds) {
            let event = entry.remove();
            self.held_bytes -= bytes_of(&event);
            self.holds = self.settings.order == Order::Sorted;
            out.begin_result();
            out.push(event.view());
        }
    }

    /// An idle stream stops holding the others back. While all are idle, event time goes on at the clock's pace.
    #[inline]
    fn check_idleness(&mut self, now: Timestamp, out: &mut Batch) {
        if let (Some(due), Some(timeout)) = (self.idle_check, self.settings.idle_timeout)
            && due <= now
        {
            self.pass_idle_time(now, timeout, out);
        }
    }

    fn pass_idle_time(&mut self, now: Timestamp, timeout: i64, out: &mut Batch) {
        if !std::mem::replace(&mut self.is_listening, true) {
            self.streams.iter_mut().for_each(|stream| stream.heard = now);
        }
        // One at a time, so that the outcome is the same however late this call comes.
        while let Some(stream) =
            self.streams.iter_mut().filter(|stream| !stream.is_idle).min_by_key(|stream| stream.heard)
        {
            if now < stream.heard + timeout {
                self.idle_check = Some(stream.heard + timeout);
                return;
            }
            stream.is_idle = true;
            self.advance(self.slowest_active(), false, out);
        }
        let heard = self.streams.iter().map(|stream| stream.heard).max().unwrap_or(now);
        let tick = timeout.min(IDLE_TICK);
        let silence = now - heard - (now - heard - timeout) % tick;
        let highest = self.streams.iter().filter_map(|stream| stream.highest).max();
        self.idle_check = highest.map(|_| heard + silence + tick);
        // Never past the clock: when it is set at last, the years that it skips are no silence.
        let clock = if now >= CLOCK_IS_SET_FROM { heard + silence } else { Timestamp::MAX };
        self.advance(highest.map(|highest| clock.min(highest + silence)), false, out);
    }
}

fn bytes_of(event: &Event) -> usize {
    size_of::<((Timestamp, u64), Event)>() + event.row.view().bytes()
}

impl Operator for Watermark {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    self.on_row(event, out).unwrap_or_else(|error| out.push_fault(error.of(event.row)))
                }
                Entry::Fault(_) => out.push_entry(entry),
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.check_idleness(now, out);
        Ok(())
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let highest = self.streams.iter().filter_map(|stream| stream.highest).max();
        self.advance(highest.map(|highest| highest + self.settings.late_tolerance), false, out);
        Ok(())
    }

    fn reached(&self, side: Side) -> Option<Timestamp> {
        self.streams.get(side).map(|stream| stream.highest.unwrap_or(Timestamp::MIN))
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.idle_check
    }

    fn state_bytes(&self) -> usize {
        self.held_bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.mark, self.holds));
        self.streams.iter().for_each(|stream| into.put(&stream.highest));
        into.put_all(self.held.values());
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        (self.mark, self.holds) = from.get()?;
        for stream in &mut self.streams {
            stream.highest = from.get()?;
        }
        from.get::<Vec<Event>>()?.into_iter().for_each(|event| self.hold(event));
        Ok(())
    }

    fn report(&self, figure: &mut dyn FnMut(&'static str, u64)) {
        figure("late_records_total", self.late);
    }

    fn insight(&mut self, _: Timestamp) -> Option<Insight> {
        let active = self.streams.iter().filter(|stream| !stream.is_idle);
        Some(Insight::Watermark(WatermarkInsight {
            mark: Some(self.mark).filter(|&mark| mark != Timestamp::MIN),
            streams: active.map(|stream| (stream.name.clone(), stream.highest)).collect(),
            held_rows: self.held.len(),
            last_late: self.last_late,
        }))
    }
}
