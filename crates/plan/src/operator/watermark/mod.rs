//! Event time: gives each row the time in its `TIMESTAMP` column, and tells how far time has come.
//!
//! The watermark is the least of the streams' highest timestamps and the clock, less the tolerance.
//! So a device whose clock is fast cannot make the rows of the others late.
//!
//! Invariant: the watermark never falls, and no row that leaves is older than the watermark before
//! it. A row that would be is late: it is dropped, and counted.

mod held;

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    Batch, CLOCK_IS_SET_FROM, Entry, Event, EventRef, RowError, StateError, StateReader, StateWriter, Text, Timestamp,
    Value,
};
use brooklet_expr::{Context, Environment, Expr, TimeReader};

use self::held::Held;
use super::insight::{Insight, LateRow, WatermarkInsight};
use super::late::LateRows;
use super::window::TimeDomain;
use super::window_join::Origins;
use super::{Halt, Operator, Side};

/// The longest wait between watermarks while the clock moves them.
const TICK: i64 = 1000;

/// Durations are in milliseconds, and far from overflowing.
#[derive(Clone, Copy, Debug)]
pub struct EventTime {
    pub late_tolerance: i64,
    pub max_future: Option<i64>,
    /// At least 1.
    pub idle_timeout: Option<i64>,
    pub order: Order,
    /// False for a recording, whose times have nothing to do with the clock.
    pub follows_clock: bool,
}

/// How much sorting the next operator needs. A row is held until the watermark reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    /// The earliest row comes first, and the rest in any order.
    EarliestFirst,
    Sorted,
}

#[derive(Clone)]
pub struct TimedStream {
    name: Text,
    /// The `TIMESTAMP` as the stream has it, for errors.
    column: Text,
    time: Expr,
    reader: TimeReader,
    highest: Option<Timestamp>,
    /// When its last row arrived. Not kept across a restart, as time spent stopped is not idleness.
    heard: Timestamp,
    is_idle: bool,
}

impl TimedStream {
    pub fn new(name: Text, column: Text, time: Expr, reader: TimeReader) -> Self {
        Self { name, column, time, reader, highest: None, heard: 0, is_idle: false }
    }

    #[inline(always)]
    fn time_of(
        &mut self,
        event: EventRef<'_>,
        max_future: Option<i64>,
        cx: &Context<'_>,
    ) -> Result<Timestamp, RowError> {
        let arrival = event.envelope.time;
        let read = |value: &Value| (!value.is_null()).then(|| self.reader.event_time(value, arrival, self.highest));
        let time = match self.time.in_place(event.row) {
            Some(value) => read(value),
            None => self.time.eval(event, cx).map_or_else(|error| Some(Err(error)), |value| read(&value)),
        };
        let time = time.ok_or_else(|| self.fault(format_args!("is missing")))?;
        let time = time.map_err(|error| self.fault(format_args!("is no time: {error}")))?;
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
    environment: Arc<Environment>,
    origins: Origins,
    settings: EventTime,
    mark: Timestamp,
    held: Held,
    holds: bool,
    /// Whether it has been told the time since it was made, so that silence can be measured.
    is_listening: bool,
    /// When to look for idle streams next.
    idle_check: Option<Timestamp>,
    late: u64,
    late_rows: LateRows,
    last_late: Option<LateRow>,
}

impl Watermark {
    /// The rows of several streams come through a [`Merge`](super::window_join::Merge).
    pub fn new(streams: Vec<TimedStream>, settings: EventTime, environment: Arc<Environment>) -> Self {
        Self {
            streams,
            environment,
            origins: Origins::default(),
            settings,
            mark: Timestamp::MIN,
            held: Held::default(),
            holds: settings.order != Order::Any,
            is_listening: false,
            idle_check: settings.idle_timeout.map(|_| 0),
            late: 0,
            late_rows: LateRows::default(),
            last_late: None,
        }
    }

    #[inline(always)]
    fn on_row(&mut self, mut event: EventRef<'_>, out: &mut Batch) -> Result<(), RowError> {
        let arrival = event.envelope.time;
        self.pass_time(arrival, out);
        let origin = if self.streams.len() == 1 { 0 } else { self.origins.of(event.row) };
        let stream = &mut self.streams[origin];
        let time = stream.time_of(event, self.settings.max_future, &self.environment.at(arrival))?;
        stream.heard = arrival;
        stream.is_idle = false;
        stream.highest = stream.highest.max(Some(time));
        if let Some(timeout) = self.settings.idle_timeout {
            self.idle_check = Some(self.idle_check.unwrap_or(Timestamp::MAX).min(arrival + timeout));
        }
        if time < self.mark {
            self.late += 1;
            self.late_rows.note(event.row, time, self.mark);
            self.last_late = Some(LateRow { time, mark: self.mark, arrival });
            return Ok(());
        }
        event.envelope.time = time;
        let reached = self.reached_by(arrival);
        let is_due =
            self.held.is_empty() && reached.is_some_and(|reached| time <= reached - self.settings.late_tolerance);
        if self.holds && !(is_due && self.settings.order == Order::Sorted) {
            self.held.push(&event);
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
        match &self.streams[..] {
            [only] => only.highest.filter(|_| !only.is_idle),
            streams => slowest_of(streams),
        }
    }

    /// How far event time has come when the clock shows `now`.
    #[inline]
    fn reached_by(&self, now: Timestamp) -> Option<Timestamp> {
        let slowest = self.slowest_active()?;
        let cap = self.cap(now);
        if slowest <= cap - TICK {
            return Some(slowest);
        }
        // Devices that count whole seconds are on time until the clock has left their second.
        Some(slowest.min(if slowest % TICK == 0 { cap - cap.rem_euclid(TICK) } else { cap }))
    }

    /// The latest that event time can be when the clock shows `now`.
    #[inline]
    fn cap(&self, now: Timestamp) -> Timestamp {
        if self.settings.follows_clock && now >= CLOCK_IS_SET_FROM { now } else { Timestamp::MAX }
    }

    /// When the clock next moves the watermark, if the streams are ahead of it.
    #[inline]
    fn catch_up_due(&self) -> Option<Timestamp> {
        let tolerance = self.settings.late_tolerance;
        let slowest = self.slowest_active().filter(|slowest| slowest - tolerance > self.mark)?;
        // Windows end on whole seconds, so the watermark steps from one to the next.
        let next_mark = self.mark.saturating_sub(self.mark.rem_euclid(TICK)) + TICK;
        let due = next_mark + tolerance;
        Some(slowest.min(if slowest % TICK == 0 { due + (-due).rem_euclid(TICK) } else { due }).max(0))
    }

    /// Does all that the clock has made due by `now`, so that a late timer changes no result.
    #[inline(always)]
    fn pass_time(&mut self, now: Timestamp, out: &mut Batch) {
        self.advance(self.reached_by(now), false, out);
        self.check_idleness(now, out);
    }

    #[inline(always)]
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

    #[inline(never)]
    fn release(&mut self, out: &mut Batch) {
        while self.held.release_first(if self.holds { self.mark } else { Timestamp::MAX }, out) {
            self.holds = self.settings.order == Order::Sorted;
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

    #[inline(never)]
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
            self.advance(self.reached_by(now), false, out);
        }
        let heard = self.streams.iter().map(|stream| stream.heard).max().unwrap_or(now);
        let tick = timeout.min(TICK);
        let silence = now - heard - (now - heard - timeout) % tick;
        let highest = self.streams.iter().filter_map(|stream| stream.highest).max();
        self.idle_check = highest.map(|_| heard + silence + tick);
        // Never past the clock: when it is set at last, the years that it skips are no silence.
        let clock = if now >= CLOCK_IS_SET_FROM { heard + silence } else { Timestamp::MAX };
        self.advance(highest.map(|highest| clock.min(highest + silence)), false, out);
    }
}

#[inline(never)]
fn slowest_of(streams: &[TimedStream]) -> Option<Timestamp> {
    streams.iter().filter(|stream| !stream.is_idle).map(|stream| stream.highest).min().flatten()
}

impl Operator for Watermark {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, .. } => {
                    if let Err(error) = self.on_row(event, out) {
                        out.push_fault(error.of(event.row));
                    }
                }
                Entry::Fault(_) => out.push_entry(entry),
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.pass_time(now, out);
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        self.advance(self.slowest_active(), false, out);
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let highest = self.streams.iter().filter_map(|stream| stream.highest).max();
        self.advance(highest.map(|highest| highest + self.settings.late_tolerance), false, out);
        Ok(())
    }

    fn reached(&self, side: Side) -> Option<Timestamp> {
        self.streams.get(side).map(|stream| stream.highest.unwrap_or(Timestamp::MIN))
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        self.streams.iter_mut().for_each(|stream| step.apply(&mut stream.heard));
        // Until it listens, the check is due at once.
        if self.is_listening {
            self.idle_check.iter_mut().for_each(|due| step.apply(due));
        }
    }

    fn sets_event_time(&self) -> bool {
        true
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.idle_check.into_iter().chain(self.catch_up_due()).min()
    }

    fn state_bytes(&self) -> usize {
        self.held.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.mark, self.holds));
        self.streams.iter().for_each(|stream| into.put(&stream.highest));
        into.put(&self.held.len());
        self.held.in_order().into_iter().for_each(|event| into.put_event(event));
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        (self.mark, self.holds) = from.get()?;
        // An edit may have made the order matter.
        self.holds |= self.settings.order == Order::Sorted;
        for stream in &mut self.streams {
            stream.highest = from.get()?;
        }
        from.get::<Vec<Event>>()?.iter().for_each(|event| self.held.push(&event.view()));
        Ok(())
    }

    fn late_rows(&mut self) -> Option<&mut LateRows> {
        Some(&mut self.late_rows)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("late_records_total", self.late);
    }

    fn insight(&mut self, _: Timestamp) -> Option<Insight> {
        let active = self.streams.iter().filter(|stream| !stream.is_idle);
        Some(Insight::Watermark(WatermarkInsight {
            mark: Some(self.mark).filter(|&mark| mark != Timestamp::MIN),
            key: None,
            streams: active.map(|stream| (stream.name.clone(), stream.highest)).collect(),
            held_rows: self.held.len(),
            last_late: self.last_late,
        }))
    }
}
