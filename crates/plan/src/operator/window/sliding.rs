//! Sliding windows: for an event at `t`, the rows from `t - length` up to `t`, or to `t + delay`.
//!
//! Invariant: a window is emitted before any event beyond its end is taken, so its rows are all
//! those in the queue, once the ones before its start are evicted.

use std::collections::VecDeque;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Expr, Hits};

use super::keyed::Frame;
use super::{Arrival, TimeDomain, Work};
use crate::operator::aggregate::{Bounds, Fold, Pane, PaneQueue};

#[derive(Clone)]
pub struct Sliding {
    length: i64,
    delay: i64,
    /// Which events trigger a window. All are collected.
    when: Option<Expr>,
    /// Holds the rows that table joins made of one event, on their way into a queue.
    scratch: Pane,
}

#[derive(Default)]
pub struct Recent {
    events: PaneQueue,
    last_event: Timestamp,
    triggers: Triggers,
    hits: Hits,
}

/// The times of the events whose windows are not yet emitted. There is seldom more than one, and that needs no allocation.
#[derive(Default)]
struct Triggers {
    first: Option<Timestamp>,
    later: VecDeque<Timestamp>,
}

impl Triggers {
    fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.later.len()
    }

    fn push(&mut self, time: Timestamp) {
        match self.first {
            None => self.first = Some(time),
            Some(_) => self.later.push_back(time),
        }
    }

    fn pop(&mut self) -> Option<Timestamp> {
        std::mem::replace(&mut self.first, self.later.pop_front())
    }
}

impl Persist for Triggers {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.len());
        self.first.iter().chain(&self.later).for_each(|time| into.put(time));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut later: VecDeque<Timestamp> = from.get()?;
        Ok(Self { first: later.pop_front(), later })
    }
}

impl Sliding {
    pub fn new(length: i64, delay: i64, when: Option<Expr>) -> Self {
        Self { length, delay, when, scratch: Pane::default() }
    }

    fn emit(&self, trigger: Timestamp, events: &mut PaneQueue, work: &mut Work<'_>) {
        let bounds = Bounds { start: trigger - self.length, end: trigger + self.delay };
        events.evict_before(work.fold, bounds.start);
        events.emit(work.fold, bounds, work.out);
    }
}

impl Frame for Sliding {
    type State = Recent;

    fn on_event(&mut self, state: &mut Recent, arrival: &Arrival<'_>, work: &mut Work<'_>) {
        let when = self.when.as_mut();
        let Some(triggers) = when.map_or(Some(true), |when| work.test(when, &mut state.hits, arrival)) else { return };
        state.events.evict_before(work.fold, state.triggers.first.unwrap_or(arrival.time) - self.length);
        if work.joined {
            work.fill(arrival, &mut self.scratch, Some(&state.events));
            state.events.push(work.fold, arrival.time, &mut self.scratch);
        } else {
            work.fold.add_as_pane(&arrival.event, &mut state.events, arrival.time, &work.cx, work.out);
        }
        state.last_event = arrival.time;
        if triggers && self.delay == 0 && work.domain == TimeDomain::Processing {
            self.emit(arrival.time, &mut state.events, work);
        } else if triggers {
            state.triggers.push(arrival.time);
        }
    }

    fn due(&self, state: &Recent) -> Option<Timestamp> {
        match state.triggers.first {
            Some(trigger) => Some(trigger + self.delay.max(1)),
            // One millisecond for the inclusive start, and one for `ends_with_event`.
            None => (!state.events.is_empty()).then(|| state.last_event + self.length + 2),
        }
    }

    fn on_due(&mut self, state: &mut Recent, work: &mut Work<'_>) {
        match state.triggers.pop() {
            Some(trigger) => self.emit(trigger, &mut state.events, work),
            None => state.events = PaneQueue::default(),
        }
    }

    fn ends_with_event(&self) -> bool {
        self.delay == 0
    }

    #[inline]
    fn prefetch(state: &Recent) {
        state.events.prefetch();
    }

    #[inline]
    fn prefetch_rows(state: &Recent) {
        state.events.prefetch_rows();
    }

    fn on_clock_step(state: &mut Recent, step: ClockStep) {
        state.events.move_positions(|time| time.saturating_add(step.by));
        state.events.on_clock_step(step);
        step.apply(&mut state.last_event);
        state.triggers.first.iter_mut().chain(&mut state.triggers.later).for_each(|time| step.apply(time));
        state.hits.on_clock_step(step);
    }

    fn is_blank(state: &Recent) -> bool {
        state.events.is_empty() && state.triggers.first.is_none() && state.hits.count == 0
    }

    fn bytes(state: &Recent) -> usize {
        state.events.bytes() + state.triggers.len() * size_of::<Timestamp>()
    }

    fn snapshot(state: &Recent, into: &mut StateWriter) {
        into.put(&(state.last_event, state.hits));
        into.put(&state.triggers);
        state.events.snapshot(into);
    }

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Recent, StateError> {
        let ((last_event, hits), triggers) = from.get()?;
        Ok(Recent { last_event, hits, triggers, events: PaneQueue::restore(fold, from)? })
    }
}
