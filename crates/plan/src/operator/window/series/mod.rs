//! Tumbling and calendar windows whose groups carry their readings from one window to the next, for `increase`,
//! `time_weighted_avg`, `integral` and `duration`.
//!
//! Rows come in time order. Invariant: a group is sent for each stretch of time exactly once, from the window of its
//! first reading until it expires.

mod counter;
mod group;
mod saved;
mod tracker;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{
    BATCH_ROWS, CLOCK_IS_SET_FROM, EventRef, Key, StateError, StateReader, StateWriter, Timestamp,
};
use brooklet_expr::Environment;
use brooklet_sql::{Calendar, MAX_WINDOW};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use jiff::tz::TimeZone;

use self::group::{Carry, Gap, Group, Results};
use self::tracker::Measure;
use super::{Arrival, CLOCK_STEP, Cadence, Schedule, TimeDomain, Work, check_output};
use crate::operator::Halt;
use crate::operator::aggregate::{Bounds, Fold, Grouping, key_bytes};

/// One gap in time gives at most this many windows, and this many rows. The rest of it is sent as one window.
const MAX_WINDOWS_PER_GAP: usize = 10_000;
const MAX_ROWS_PER_GAP: usize = 250_000;

/// What a row of a gap is taken to cost, so that a gap stays within the memory of a small gateway too.
const GAP_ROW_BYTES: usize = 2048;

const YEAR: i64 = 365 * 86_400_000;

/// What a value does between two readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// It stays as it was.
    Hold,
    /// `FILL LINEAR`: it goes from the one to the other in a straight line.
    Linear,
}

/// The schedule of a window that has an aggregate which spans windows.
pub struct Series {
    cadence: Cadence,
    carry: Carry,
    fill: Fill,
    /// In the order first seen.
    groups: IndexMap<Key, Group, RandomState>,
    /// The window that time is in. `None` before the first instant, and after a flush.
    current: Option<Bounds>,
    /// The time of the latest row.
    last_row: Timestamp,
    /// Where the earliest window starts that, at the last close, had to wait for a reading.
    held_since: Option<Timestamp>,
    /// How many groups have a window that has ended, and waits for a reading.
    behind: usize,
    bytes: usize,
}

impl Series {
    /// `max_gap` is in milliseconds, and `None` lets values hold for ever.
    pub fn new(cadence: Cadence, grouping: &Grouping, fill: Fill, max_gap: Option<i64>, ttl: Option<i64>) -> Self {
        let measures = grouping.aggregates.iter().enumerate().filter_map(|(position, (aggregate, _))| {
            let kind = aggregate.spanning()?;
            Some(Measure { position, kind, interpolates: fill == Fill::Linear && kind.can_interpolate() })
        });
        let max_gap = max_gap.into_iter().chain(ttl).fold(MAX_WINDOW as i64, i64::min);
        Self {
            cadence,
            carry: Carry { measures: measures.collect(), max_gap, ttl },
            fill,
            groups: IndexMap::default(),
            current: None,
            last_row: Timestamp::MIN,
            held_since: None,
            behind: 0,
            bytes: 0,
        }
    }

    fn is_over_a_recording(&self) -> bool {
        matches!(self.cadence, Cadence::Calendar(Calendar::Recording))
    }

    /// The windows of a gap that `groups` groups go through at once. `current` fixes the ticks.
    fn gap<'a>(cadence: &Cadence, current: Bounds, groups: usize, environment: &'a Environment) -> Gap<'a> {
        let limits = &environment.limits;
        let bytes = limits.memory_bytes.map_or(limits.state_bytes, |memory| memory.min(limits.state_bytes));
        let rows = MAX_ROWS_PER_GAP.min(bytes / GAP_ROW_BYTES);
        let ends = cadence.ends(Some(current.end), current.start, &environment.zone);
        Gap { ends, most: (rows / groups.max(1)).clamp(1, MAX_WINDOWS_PER_GAP) }
    }

    fn start(&mut self, time: Timestamp, zone: &TimeZone) -> Bounds {
        let mut window = Bounds::from(self.cadence.ends(None, time, zone).around(time));
        if self.is_over_a_recording() {
            window.start = time;
        }
        self.groups.values_mut().for_each(|group| group.restart_at(time, window.start));
        self.last_row = time;
        *self.current.insert(window)
    }

    /// Closes each window that ends by `time`, and gives the one that `time` is in.
    #[inline]
    fn pass_to(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<Bounds, Halt> {
        match self.current {
            Some(current) if time < current.end => Ok(current),
            Some(current) => self.close_until(current, time, work),
            None => Ok(self.start(time, &work.cx.env.zone)),
        }
    }

    #[inline(never)]
    fn close_until(&mut self, mut window: Bounds, time: Timestamp, work: &mut Work<'_>) -> Result<Bounds, Halt> {
        let environment = work.cx.env;
        // The clock has been set from 1970 while the rule was stopped, and what it skipped is no duration.
        if work.domain == TimeDomain::Processing
            && self.last_row + YEAR < CLOCK_IS_SET_FROM
            && CLOCK_IS_SET_FROM <= time
        {
            self.flush(work)?;
            return Ok(self.start(time, &environment.zone));
        }
        let gap = Self::gap(&self.cadence, window, self.groups.len(), environment);
        let reached = Bounds::from(gap.ends.around(time));
        let mut closed = 0;
        while window.end <= time {
            let mut results = Results::new(work.out);
            for group in self.groups.values_mut() {
                group.close(window, &gap, &self.carry, work.fold, &mut results);
            }
            self.groups.retain(|_, group| !group.is_blank());
            closed += 1;
            let is_gap_over = self.groups.is_empty() || reached.start <= window.end;
            window = if is_gap_over { reached } else { gap.window(window.end, reached.start, closed) };
            check_output(work.out, environment)?;
        }
        self.current = Some(window);
        self.held_since = self.groups.values().map(Group::unsent_since).min().filter(|&since| since < window.start);
        self.recount();
        Ok(window)
    }

    fn recount(&mut self) {
        let start = self.current.map_or(Timestamp::MIN, |current| current.start);
        self.behind = self.groups.values().filter(|group| group.unsent_since() < start).count();
        self.bytes = self.groups.iter().map(|(key, group)| entry_bytes(key) + group.heap_bytes()).sum();
    }

    #[inline]
    fn on_row(&mut self, event: EventRef<'_>, time: Timestamp, window: Bounds, work: &mut Work<'_>) {
        match work.fold.read(&event, &work.cx) {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return work.out.push_fault(error.of(event.row)),
        }
        let count = self.groups.len();
        let key = work.fold.key();
        let group = match self.groups.get_mut(key) {
            Some(group) => {
                self.bytes -= group.heap_bytes();
                group
            }
            None => {
                self.bytes += entry_bytes(key);
                self.groups.entry(key.clone()).or_insert(Group::new(window.start, time, &self.carry))
            }
        };
        if !group.reaches(window.end) {
            // As many groups as a batch has rows may come back from a gap together.
            let gap = Self::gap(&self.cadence, window, count.min(BATCH_ROWS), work.cx.env);
            group.open_through(window, &gap, work.fold);
        }
        group.add(event, time, &self.carry, work.fold, work.out);
        if group.unsent_since() < window.start {
            group.send_until(window.start, &self.carry, work.fold, &mut Results::new(work.out));
            self.behind = self.behind.saturating_sub(usize::from(group.unsent_since() >= window.start));
            self.held_since = self.held_since.filter(|_| self.behind > 0);
        }
        self.bytes += group.heap_bytes();
    }
}

fn entry_bytes(key: &Key) -> usize {
    size_of::<(u64, Key, Group)>() + key_bytes(key)
}

impl Schedule for Series {
    #[inline]
    fn on_event(&mut self, arrival: &Arrival<'_>, work: &mut Work<'_>) -> Result<(), Halt> {
        let window = self.pass_to(arrival.time, work)?;
        // Rows are in order, but for a few that were on their way when an edit made the order matter.
        let time = arrival.time.max(self.last_row).max(window.start);
        self.last_row = time;
        self.on_row(arrival.event, time, window, work);
        if work.joined {
            arrival.further_rows().for_each(|event| self.on_row(event, time, window, work));
        }
        if self.fill == Fill::Linear { check_output(work.out, work.cx.env) } else { Ok(()) }
    }

    #[inline]
    fn advance(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        // In event time the first window is that of the first row; in processing time, of the rule's start.
        if self.current.is_some() || work.domain == TimeDomain::Processing {
            self.pass_to(time, work)?;
        }
        Ok(())
    }

    #[inline]
    fn output_time(&self, time: Timestamp) -> Timestamp {
        self.held_since.map_or(time, |since| since.min(time))
    }

    fn due(&self, _: &Fold) -> Option<Timestamp> {
        self.current.map_or(Some(0), |current| (!self.groups.is_empty()).then_some(current.end))
    }

    fn flush(&mut self, work: &mut Work<'_>) -> Result<(), Halt> {
        let Some(mut window) = self.current.take() else { return Ok(()) };
        let gap = Self::gap(&self.cadence, window, self.groups.len(), work.cx.env);
        if self.is_over_a_recording() {
            self.groups.values_mut().for_each(|group| group.move_end(window.end, self.last_row));
            window.end = self.last_row;
        }
        let mut results = Results::new(work.out);
        for group in self.groups.values_mut() {
            group.flush(window, &gap, &self.carry, work.fold, &mut results);
        }
        self.groups.retain(|_, group| !group.is_blank());
        self.held_since = None;
        self.recount();
        check_output(work.out, work.cx.env)
    }

    fn realign(&mut self, last_row: Option<Timestamp>, zone: &TimeZone) {
        let Some(Bounds { start, end }) = self.current else { return };
        let ends = self.cadence.ends(Some(self.cadence.realign(start..end, last_row, zone)), start, zone);
        if ends.after(end - 1) == end {
            return;
        }
        let moved = self.cadence.realign(start..end, last_row, zone).max(ends.after(self.last_row.max(start)));
        self.groups.values_mut().for_each(|group| group.move_end(end, moved));
        self.current = Some(Bounds { start, end: moved });
    }

    /// As in a plain window, a step shorter than the window only changes its length, and after a larger one the window
    /// under way is the one that the new time falls in. No value counts as held for the time that was skipped.
    fn on_clock_step(&mut self, step: ClockStep, reached: &mut Timestamp, zone: &TimeZone) {
        step.apply(reached);
        let Some(old) = self.current else { return };
        let is_small = step.by.unsigned_abs() < old.end.abs_diff(old.start) && step.now + CLOCK_STEP >= old.start;
        let new =
            if is_small { old } else { self.cadence.ends(Some(old.end), old.start, zone).around(step.now).into() };
        let moved = |bound: Timestamp| if bound == old.end { new.end } else { bound + (new.start - old.start) };
        self.groups.values_mut().for_each(|group| group.on_clock_step(step, moved));
        self.held_since = self.held_since.map(moved);
        self.current = Some(new);
        step.apply(&mut self.last_row);
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        saved::write(self, into);
    }

    fn restore(&mut self, fold: &Fold, zone: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError> {
        saved::read(self, fold, zone, from)?;
        self.recount();
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("groups", self.groups.len() as u64);
        if self.fill == Fill::Linear {
            metric("groups_awaiting_reading", self.behind as u64);
        }
    }
}
