//! Tumbling, hopping and calendar windows.
//!
//! Invariant: time is cut wherever a window starts or ends, so each slice lies wholly in or out of
//! any window. A row is folded once, into its slice's pane, in whatever order it comes.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{StateError, StateReader, StateWriter, Timestamp};
use jiff::tz::TimeZone;

use super::cadence::Ends;
use super::{Arrival, CLOCK_STEP, Cadence, Period, Schedule, TimeDomain, Work, check_output};
use crate::operator::Halt;
use crate::operator::aggregate::{Bounds, Fold, Pane, PaneQueue};

/// The most empty windows that one gap in time emits.
const EMPTY_WINDOWS_PER_GAP: u32 = 1000;

struct Slice {
    start: Timestamp,
    end: Timestamp,
    pane: Pane,
}

pub struct Grid {
    cadence: Cadence,
    /// Of the earliest window not yet emitted. `None` until the first instant fixes the ticks.
    next_end: Option<Timestamp>,
    /// Event time has leapt, and empty windows are left out until one has rows.
    is_in_gap: bool,
    /// Slices that have had an event and may get more, in order.
    open: VecDeque<Slice>,
    open_bytes: usize,
    /// Complete slices that a later window still covers.
    complete: PaneQueue,
    /// An emptied pane, for its memory.
    spare: Pane,
}

impl Grid {
    pub fn new(cadence: Cadence) -> Self {
        Self {
            cadence,
            next_end: None,
            is_in_gap: false,
            open: VecDeque::new(),
            open_bytes: 0,
            complete: PaneQueue::default(),
            spare: Pane::default(),
        }
    }

    /// Where the slice for `time` is in `open`, unless no window covers that time.
    #[inline]
    fn slice_for(&mut self, time: Timestamp, work: &Work<'_>) -> Option<usize> {
        if self.open.back().is_some_and(|slice| (slice.start..slice.end).contains(&time)) {
            return Some(self.open.len() - 1);
        }
        let position = self.open.partition_point(|slice| slice.end <= time);
        if self.open.get(position).is_some_and(|slice| slice.start <= time) {
            return Some(position);
        }
        let ends = self.ends(time, &work.cx.env.zone);
        let between_ends = ends.around(time);
        self.next_end = Some(self.next_end.unwrap_or(Timestamp::MAX).min(between_ends.end));
        if time < ends.start_of(between_ends.end) {
            return None;
        }
        let between_starts = ends.between_starts(time);
        let start = between_ends.start.max(between_starts.start);
        let end = between_ends.end.min(between_starts.end);
        self.open.insert(position, Slice { start, end, pane: std::mem::take(&mut self.spare) });
        Some(position)
    }

    /// The ends of the windows. `time` fixes them if it is the first instant.
    fn ends<'a>(&self, time: Timestamp, zone: &'a TimeZone) -> Ends<'a> {
        self.cadence.ends(self.next_end, time, zone)
    }

    /// Emits the window if it has rows, and says whether it had.
    fn emit_rows(&mut self, bounds: Bounds, work: &mut Work<'_>) -> bool {
        self.complete.evict_before(work.fold, bounds.start);
        while let Some(slice) = self.open.pop_front_if(|slice| slice.start < bounds.end) {
            self.open_bytes -= slice.pane.bytes();
            self.spare = slice.pane;
            if self.cadence.overlaps() {
                self.complete.push(work.fold, slice.start, &mut self.spare);
            } else if !self.spare.is_empty() {
                self.spare.emit(work.fold, bounds, work.out);
                return true;
            }
        }
        let has_rows = !self.complete.is_empty();
        if has_rows {
            self.complete.emit(work.fold, bounds, work.out);
        }
        has_rows
    }

    /// Moves regular windows by `shift`, onto the ticks of `zone`.
    fn shift(&mut self, length: i64, hop: Period, shift: i64, zone: &TimeZone) {
        let Some(end) = self.next_end else { return };
        let ends = hop.ticks_through(end + shift, zone);
        // Days differ in length, so a shifted cut may still be an hour from where this zone has it.
        let moved = |cut: Timestamp| {
            let cut = cut + shift;
            let candidates = [ends.around(cut), ends.earlier_by(length).around(cut)];
            let candidates = candidates.into_iter().flat_map(|range| [range.start, range.end]);
            candidates.min_by_key(|candidate| candidate.abs_diff(cut)).unwrap_or(cut)
        };
        self.next_end = Some(moved(end));
        self.complete.move_positions(moved);
        for slice in &mut self.open {
            slice.start = moved(slice.start);
            slice.end = moved(slice.end);
        }
    }

    /// Makes each open window the one of `zone` that it has most in common with.
    fn move_to_calendar(&mut self, next_end: Timestamp, zone: &TimeZone) {
        let ends = self.ends(next_end, zone);
        for slice in &mut self.open {
            let window = ends.around(slice.start.midpoint(slice.end - 1));
            slice.start = window.start;
            slice.end = window.end;
        }
        let next_end = ends.after(next_end - 1);
        self.next_end = Some(self.open.front().map_or(next_end, |first| first.end.min(next_end)));
    }

    #[inline(never)]
    fn emit_until(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        let ends = self.ends(time, &work.cx.env.zone);
        let mut end = self.next_end.unwrap_or_else(|| ends.after(time));
        let mut empty_windows = if self.is_in_gap { EMPTY_WINDOWS_PER_GAP } else { 0 };
        // Nothing is known of the time before the rule started, unless the clock has since been set back.
        let started = Some(work.cx.env.rule_start)
            .filter(|&started| work.domain == TimeDomain::Processing && started <= work.cx.now);
        while end <= time {
            let stopped_until = started.filter(|&started| end <= started);
            let bounds = Bounds { start: ends.start_of(end), end };
            end = ends.after(end);
            if self.emit_rows(bounds, work) {
                empty_windows = 0;
            } else if work.fold.keeps_empty() && stopped_until.is_none() && empty_windows < EMPTY_WINDOWS_PER_GAP {
                self.spare.emit(work.fold, bounds, work.out);
                empty_windows += 1;
            } else {
                let gap_end = stopped_until.map_or(time, |started| started.min(time));
                let gap_end = self.open.front().map_or(gap_end, |slice| slice.start.min(gap_end));
                end = end.max(ends.after(gap_end));
            }
            check_output(work.out, work.cx.env)?;
        }
        self.next_end = Some(end);
        self.is_in_gap = work.domain == TimeDomain::Event && empty_windows == EMPTY_WINDOWS_PER_GAP;
        Ok(())
    }
}

impl Schedule for Grid {
    #[inline]
    fn on_event(&mut self, arrival: &Arrival<'_>, work: &mut Work<'_>) -> Result<(), Halt> {
        if let Some(position) = self.slice_for(arrival.time, work) {
            let pane = &mut self.open[position].pane;
            self.open_bytes -= pane.bytes();
            work.fill(arrival, pane, Some(&self.complete));
            self.open_bytes += pane.bytes();
        }
        Ok(())
    }

    #[inline]
    fn advance(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        // In event time the first window is that of the first row; in processing time, of the rule's start.
        match self.next_end.map_or(work.domain == TimeDomain::Processing, |end| end <= time) {
            true => self.emit_until(time, work),
            false => Ok(()),
        }
    }

    fn due(&self, fold: &Fold) -> Option<Timestamp> {
        let has_work = fold.keeps_empty() || !self.open.is_empty() || !self.complete.is_empty();
        self.next_end.map_or(Some(0), |end| has_work.then_some(end))
    }

    fn flush(&mut self, work: &mut Work<'_>) -> Result<(), Halt> {
        while let Some(end) = self.next_end.take() {
            let ends = self.cadence.ends(Some(end), end, &work.cx.env.zone);
            if self.emit_rows(Bounds { start: ends.start_of(end), end }, work) || !self.open.is_empty() {
                self.next_end = Some(ends.after(end));
            }
            check_output(work.out, work.cx.env)?;
        }
        Ok(())
    }

    fn realign(&mut self, last_row: Option<Timestamp>, zone: &TimeZone) {
        let Some(end) = self.next_end else { return };
        match self.cadence {
            Cadence::Regular { length, hop } => self.shift(length, hop, hop.realign(end, last_row, zone) - end, zone),
            Cadence::Calendar(_) => self.move_to_calendar(end, zone),
        }
    }

    /// Windows stay on the ticks of the wall clock. A step of less than a hop only makes that hop shorter or longer.
    /// After a larger one, the hop that was under way is the one that the new time falls in.
    fn on_clock_step(&mut self, step: ClockStep, reached: &mut Timestamp, zone: &TimeZone) {
        self.open.iter_mut().for_each(|slice| slice.pane.on_clock_step(step));
        self.complete.on_clock_step(step);
        let ends = self.ends(step.before(), zone);
        let under_way = ends.around(step.before());
        let is_small = step.by.unsigned_abs() < under_way.end.abs_diff(under_way.start);
        if is_small && step.now + CLOCK_STEP >= under_way.start {
            // To go back into a window that has just been sent would send it twice.
            *reached = reached.saturating_add(step.by).max(under_way.start.min(*reached));
            return;
        }
        let new_end = ends.after(step.now);
        let shift = new_end.saturating_sub(under_way.end);
        *reached = reached.saturating_add(shift).min(step.now);
        if let Cadence::Regular { length, hop } = self.cadence {
            return self.shift(length, hop, shift, zone);
        }
        for slice in &mut self.open {
            let window = ends.around((slice.end - 1).min(step.before()) + step.by);
            slice.start = window.start;
            slice.end = window.end;
        }
        self.next_end = self.next_end.map(|_| self.open.front().map_or(new_end, |first| first.end.min(new_end)));
    }

    fn bytes(&self) -> usize {
        self.open.len() * size_of::<Slice>() + self.open_bytes + self.complete.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.next_end, self.is_in_gap));
        into.put(&self.open.len());
        for slice in &self.open {
            into.put(&(slice.start, slice.end));
            slice.pane.snapshot(into);
        }
        self.complete.snapshot(into);
    }

    fn restore(&mut self, fold: &Fold, _: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError> {
        (self.next_end, self.is_in_gap) = from.get()?;
        for _ in 0..from.get::<usize>()? {
            self.open.push_back(Slice { start: from.get()?, end: from.get()?, pane: Pane::restore(fold, from)? });
        }
        self.open_bytes = self.open.iter().map(|slice| slice.pane.bytes()).sum();
        self.complete = PaneQueue::restore(fold, from)?;
        if fold.restores_series() {
            // An edit has removed the aggregates that span windows, so what their groups carried is of no use.
            from.get_apart()?;
        }
        Ok(())
    }
}
