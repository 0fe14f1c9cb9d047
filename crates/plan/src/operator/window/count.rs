//! Count windows.
//!
//! Invariant: every event counts, whether or not it adds a row to a group. A pane ends wherever a
//! window starts or ends, so overlapping windows share whole panes.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{StateError, StateReader, StateWriter, Timestamp};

use super::keyed::Frame;
use super::{Arrival, Work};
use crate::operator::aggregate::{Bounds, Fold, Pane, PaneQueue};

/// At each `every`-th event, the latest `size`. `every` is from 1 to `size`.
#[derive(Clone)]
pub struct Count {
    pub size: i64,
    pub every: i64,
}

#[derive(Default)]
pub struct Counted {
    events: i64,
    /// The time of the first event of each window under way.
    starts: VecDeque<Timestamp>,
    open: Pane,
    /// Only overlapping windows need it, and it would double the size of every other partition.
    complete: Option<Box<PaneQueue>>,
}

impl Count {
    fn starts_window(&self, events_before: i64) -> bool {
        (events_before + self.size) % self.every == 0
    }
}

impl Frame for Count {
    type State = Counted;

    fn on_event(&mut self, state: &mut Counted, arrival: &Arrival<'_>, work: &mut Work<'_>) {
        if self.starts_window(state.events) {
            state.starts.push_back(arrival.time);
        }
        work.fill(arrival, &mut state.open, state.complete.as_deref());
        state.events += 1;
        let ends_window = state.events % self.every == 0 && state.events >= self.size;
        let overlaps = self.every < self.size;
        if overlaps && (ends_window || self.starts_window(state.events)) {
            state.complete.get_or_insert_default().push(work.fold, state.events - 1, &mut state.open);
        }
        let Some(start) = state.starts.pop_front_if(|_| ends_window) else { return };
        let bounds = Bounds { start, end: arrival.time };
        if overlaps {
            let complete = state.complete.get_or_insert_default();
            complete.evict_before(work.fold, state.events - self.size);
            complete.emit(work.fold, bounds, work.out);
        } else {
            state.open.emit(work.fold, bounds, work.out);
            state.events = 0;
        }
    }

    #[inline]
    fn prefetch(state: &Counted) {
        state.open.prefetch();
        state.complete.iter().for_each(|complete| complete.prefetch());
    }

    #[inline]
    fn prefetch_rows(state: &Counted) {
        state.open.prefetch_rows();
    }

    fn on_clock_step(state: &mut Counted, step: ClockStep) {
        state.starts.iter_mut().for_each(|time| step.apply(time));
        state.open.on_clock_step(step);
        state.complete.iter_mut().for_each(|complete| complete.on_clock_step(step));
    }

    fn is_blank(state: &Counted) -> bool {
        state.events == 0
    }

    fn bytes(state: &Counted) -> usize {
        let complete = state.complete.as_deref().filter(|complete| !complete.is_empty());
        let complete_bytes = complete.map_or(0, |complete| size_of::<PaneQueue>() + complete.bytes());
        state.starts.len() * size_of::<Timestamp>() + state.open.bytes() + complete_bytes
    }

    fn snapshot(state: &Counted, into: &mut StateWriter) {
        into.put(&state.events);
        into.put(&state.starts);
        state.open.snapshot(into);
        match &state.complete {
            Some(complete) => complete.snapshot(into),
            None => PaneQueue::default().snapshot(into),
        }
    }

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Counted, StateError> {
        let (events, starts) = from.get()?;
        let open = Pane::restore(fold, from)?;
        let complete = PaneQueue::restore(fold, from)?;
        Ok(Counted { events, starts, open, complete: (!complete.is_empty()).then(|| Box::new(complete)) })
    }
}
