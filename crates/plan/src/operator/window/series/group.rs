//! One group of a series, from its first row until it expires.
//!
//! Invariant: its unsent windows follow each other without a gap and end at `until`, and each tracker has one total
//! for each of them. Those after `until` are opened only when needed, so a group that waits for a reading costs no
//! memory for the time that it waits.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, EventRef, StateError, StateReader, StateWriter, Timestamp, Value};
use smallvec::SmallVec;

use super::counter::Reading;
use super::tracker::{Measure, Total, Tracker};
use crate::operator::aggregate::{Bounds, Fold, Tally};
use crate::operator::window::cadence::Ends;

/// How readings are carried from window to window. Durations are in milliseconds.
#[derive(Clone, Debug)]
pub struct Carry {
    pub measures: Vec<Measure>,
    /// The longest silence through which values hold. It is never more than `ttl`.
    pub max_gap: i64,
    pub ttl: Option<i64>,
}

/// The windows of a gap in time. After `most` of them, the rest of the gap is one window.
pub struct Gap<'a> {
    pub ends: Ends<'a>,
    pub most: usize,
}

impl Gap<'_> {
    /// The window that starts at `start`, where `earlier` have come before it and the gap ends at `end`.
    pub fn window(&self, start: Timestamp, end: Timestamp, earlier: usize) -> Bounds {
        Bounds { start, end: if earlier < self.most { self.ends.after(start).min(end) } else { end } }
    }
}

/// Makes a result of each run of groups that are of one window.
pub struct Results<'a> {
    out: &'a mut Batch,
    window: Option<Bounds>,
}

impl<'a> Results<'a> {
    pub fn new(out: &'a mut Batch) -> Self {
        Self { out, window: None }
    }

    fn of(&mut self, window: Bounds) -> &mut Batch {
        if self.window.replace(window) != Some(window) {
            self.out.begin_result();
        }
        self.out
    }
}

pub struct Group {
    unsent: VecDeque<(Bounds, Tally)>,
    until: Timestamp,
    /// One for each of the measures.
    trackers: Vec<Tracker>,
    /// The row that stands for the group in a window without rows.
    shown: Option<Event>,
    last_row: Timestamp,
    /// The time of the first row after the last silence of more than `maxGap`.
    alive_since: Timestamp,
    tally_bytes: usize,
}

impl Group {
    /// A group whose first window is to start at `start`.
    pub fn new(start: Timestamp, first_row: Timestamp, carry: &Carry) -> Self {
        Self {
            unsent: VecDeque::with_capacity(1),
            until: start,
            trackers: carry.measures.iter().map(|_| Tracker::default()).collect(),
            shown: None,
            last_row: first_row,
            alive_since: first_row,
            tally_bytes: 0,
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let window_bytes = size_of::<(Bounds, Tally)>() + self.trackers.len() * size_of::<Total>();
        size_of_val(&self.trackers[..]) + self.unsent.len() * window_bytes + self.tally_bytes
    }

    /// Whether it has nothing to send, and nothing to carry on.
    pub fn is_blank(&self) -> bool {
        self.unsent.is_empty() && !self.trackers.iter().any(Tracker::has_reading)
    }

    /// The start of its first unsent window.
    pub fn unsent_since(&self) -> Timestamp {
        self.unsent.front().map_or(self.until, |(bounds, _)| bounds.start)
    }

    #[inline]
    pub fn reaches(&self, time: Timestamp) -> bool {
        time <= self.until
    }

    /// Opens its windows up to and including `last`.
    pub fn open_through(&mut self, last: Bounds, gap: &Gap<'_>, fold: &Fold) {
        let mut opened = 0;
        while self.until < last.start {
            self.open(gap.window(self.until, last.start, opened), Tally::new(fold));
            opened += 1;
        }
        if self.until < last.end {
            self.open(Bounds { start: self.until, end: last.end }, Tally::new(fold));
        }
    }

    fn open(&mut self, bounds: Bounds, tally: Tally) {
        self.trackers.iter_mut().for_each(|tracker| tracker.open(bounds));
        self.tally_bytes += tally.bytes();
        self.unsent.push_back((bounds, tally));
        self.until = bounds.end;
    }

    /// Gives its last window the rows that a plain window had gathered, before an edit added a series to it.
    pub fn adopt(&mut self, tally: Tally) {
        if let Some((_, last)) = self.unsent.back_mut() {
            self.tally_bytes = self.tally_bytes + tally.bytes() - last.bytes();
            *last = tally;
        }
    }

    /// Counts the row that `fold` last read. Its windows must reach past `time`.
    #[inline]
    pub fn add(&mut self, event: EventRef<'_>, time: Timestamp, carry: &Carry, fold: &mut Fold, out: &mut Batch) {
        if self.is_silent_at(time, carry) {
            self.end_silence(time, carry);
            self.alive_since = time;
        }
        self.last_row = time;
        if let Some((_, tally)) = self.unsent.iter_mut().rfind(|(bounds, _)| bounds.start <= time) {
            self.tally_bytes -= tally.bytes();
            tally.add(fold, event, out);
            self.tally_bytes += tally.bytes();
        }
        for (tracker, &measure) in self.trackers.iter_mut().zip(&carry.measures) {
            if let Some(value) = fold.input(measure.position).and_then(Value::as_number) {
                tracker.read(measure, Reading { time, value });
            }
            // A column that a live device has stopped sending must not hold back its others for ever.
            if tracker.waits_since(measure).is_some_and(|since| time - since.max(self.alive_since) > carry.max_gap) {
                tracker.give_up();
            }
        }
    }

    #[inline]
    fn is_silent_at(&self, time: Timestamp, carry: &Carry) -> bool {
        time - self.last_row > carry.max_gap || self.has_expired_at(time, carry)
    }

    #[inline]
    fn has_expired_at(&self, time: Timestamp, carry: &Carry) -> bool {
        carry.ttl.is_some_and(|ttl| time - self.last_row >= ttl)
    }

    /// Does what a silence up to `time` means: values lapse, and after `stateTtl` counters are forgotten too.
    fn end_silence(&mut self, time: Timestamp, carry: &Carry) {
        let has_expired = self.has_expired_at(time, carry);
        for tracker in &mut self.trackers {
            tracker.lapse(self.last_row + carry.max_gap);
            if has_expired {
                tracker.forget();
            }
        }
    }

    /// The time of the earliest reading whose successor its windows wait for.
    #[inline]
    pub fn waits_since(&self, carry: &Carry) -> Option<Timestamp> {
        self.trackers.iter().zip(&carry.measures).filter_map(|(tracker, &measure)| tracker.waits_since(measure)).min()
    }

    /// Time has reached the end of `window`. Sends what need not wait for a reading.
    pub fn close(&mut self, window: Bounds, gap: &Gap<'_>, carry: &Carry, fold: &mut Fold, results: &mut Results<'_>) {
        let lapses = self.is_silent_at(window.end, carry) && self.trackers.iter().any(Tracker::holds);
        if lapses || self.has_expired_at(window.end, carry) {
            self.open_through(window, gap, fold);
            self.end_silence(window.end, carry);
        }
        if self.waits_since(carry).is_none() {
            self.open_through(window, gap, fold);
        }
        self.send_until(window.end, carry, fold, results);
    }

    /// Sends each window that has ended by `time`, and does not wait for a reading.
    pub fn send_until(&mut self, time: Timestamp, carry: &Carry, fold: &mut Fold, results: &mut Results<'_>) {
        let complete_until = self.waits_since(carry).map_or(time, |since| since.min(time));
        while let Some((bounds, tally)) = self.unsent.pop_front_if(|(bounds, _)| bounds.end <= complete_until) {
            self.tally_bytes = self.tally_bytes - tally.bytes() - self.shown_bytes();
            let trackers = self.trackers.iter_mut().zip(&carry.measures);
            let totals: SmallVec<[_; 4]> =
                trackers.map(|(tracker, &measure)| (measure.position, tracker.close(measure))).collect();
            let total_at = |position| totals.iter().find(|(own, _)| *own == position).map(|(_, total)| total.clone());
            if tally.has_rows() || self.shown.is_some() {
                tally.emit(fold, &mut self.shown, total_at, bounds, results.of(bounds));
            }
            self.tally_bytes += self.shown_bytes();
        }
    }

    fn shown_bytes(&self) -> usize {
        self.shown.as_ref().map_or(0, |shown| shown.row.view().bytes())
    }

    /// Sends every window up to and including `last`, since no further reading is to come.
    pub fn flush(&mut self, last: Bounds, gap: &Gap<'_>, carry: &Carry, fold: &mut Fold, results: &mut Results<'_>) {
        self.trackers.iter_mut().for_each(Tracker::give_up);
        self.close(last, gap, carry, fold, results);
        self.send_until(self.until, carry, fold, results);
    }

    /// After a flush, carries its readings over to `time`, in a window that starts at `start`.
    pub fn restart_at(&mut self, time: Timestamp, start: Timestamp) {
        self.trackers.iter_mut().for_each(|tracker| tracker.restart_at(time));
        self.until = start;
        self.last_row = time;
        self.alive_since = time;
    }

    /// Has the window that was to end at `old` end at `new`.
    pub fn move_end(&mut self, old: Timestamp, new: Timestamp) {
        if let Some((last, _)) = self.unsent.back_mut().filter(|(last, _)| last.end == old) {
            last.end = new;
            self.until = new;
            self.trackers.iter_mut().for_each(|tracker| tracker.move_end(new));
        }
    }

    /// Moves its times with the wall clock, and each bound of its windows to where `moved` says.
    pub fn on_clock_step(&mut self, step: ClockStep, moved: impl Fn(Timestamp) -> Timestamp) {
        for (bounds, _) in &mut self.unsent {
            *bounds = Bounds { start: moved(bounds.start), end: moved(bounds.end) };
        }
        for tracker in &mut self.trackers {
            tracker.on_clock_step(step, self.unsent.iter().map(|(bounds, _)| *bounds));
        }
        self.until = moved(self.until);
        step.apply(&mut self.last_row);
        step.apply(&mut self.alive_since);
    }

    /// Its unsent windows that have rows. They are saved apart from the rest, as panes.
    pub fn tallies(&self) -> impl Iterator<Item = &(Bounds, Tally)> {
        self.unsent.iter().filter(|(_, tally)| tally.has_rows())
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.until, (self.last_row, self.alive_since)));
        into.put(&self.shown);
        into.put_all(self.unsent.iter().map(|(bounds, _)| bounds));
        self.trackers.iter().for_each(|tracker| into.put(tracker));
    }

    /// `tally_of` gives what the group had in a window.
    pub fn restore(
        from: &mut StateReader<'_>,
        carry: &Carry,
        fold: &Fold,
        mut tally_of: impl FnMut(Bounds) -> Option<Tally>,
    ) -> Result<Self, StateError> {
        let (until, (last_row, alive_since)) = from.get()?;
        let shown = from.get()?;
        let windows: Vec<Bounds> = from.get()?;
        let mut saved = fold.restore_group(|it| it.spanning().map(|_| from.get::<Tracker>()).transpose(), |_| None)?;
        let tracker = |measure: &Measure| {
            saved[measure.position].take().unwrap_or_else(|| Tracker::starting_in(windows.iter().copied()))
        };
        let trackers = carry.measures.iter().map(tracker).collect();
        let unsent = windows.iter().map(|&bounds| (bounds, tally_of(bounds).unwrap_or_else(|| Tally::new(fold))));
        let mut group =
            Self { unsent: unsent.collect(), until, trackers, shown, last_row, alive_since, tally_bytes: 0 };
        group.tally_bytes = group.shown_bytes() + group.unsent.iter().map(|(_, tally)| tally.bytes()).sum::<usize>();
        Ok(group)
    }
}
