//! Session windows.
//!
//! A window ends `timeout` after its last event, or at the first tick of `max` that is more than
//! `max` after its first event. Invariant: a session that goes on past such a cut loses no time:
//! its next window starts at the tick.

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{StateError, StateReader, StateWriter, Timestamp};

use super::keyed::Frame;
use super::{Arrival, Period, Work};
use crate::operator::aggregate::{Bounds, Fold, Pane};

#[derive(Clone)]
pub struct Session {
    pub max: Period,
    pub timeout: i64,
}

#[derive(Default)]
pub struct Activity {
    /// Where the current window starts, or the next one will. `None` between sessions.
    start: Option<Timestamp>,
    /// The tick that cuts the current window. `None` until the window has an event.
    cut: Option<Timestamp>,
    last_event: Timestamp,
    pane: Pane,
}

impl Frame for Session {
    type State = Activity;

    fn on_event(&mut self, state: &mut Activity, arrival: &Arrival<'_>, work: &mut Work<'_>) {
        state.start.get_or_insert(arrival.time);
        state.cut.get_or_insert_with(|| {
            let ticks = self.max.ticks_from(arrival.time, &work.cx.env.zone);
            ticks.after(ticks.after(arrival.time))
        });
        state.last_event = arrival.time;
        work.fill(arrival, &mut state.pane, None);
    }

    fn due(&self, state: &Activity) -> Option<Timestamp> {
        // An event exactly `timeout` after the last still belongs to the session.
        let silent = state.start.map(|_| state.last_event + self.timeout + 1);
        silent.into_iter().chain(state.cut).min()
    }

    fn on_due(&mut self, state: &mut Activity, work: &mut Work<'_>) {
        let timeout = state.last_event + self.timeout;
        if let (Some(start), Some(cut)) = (state.start.take(), state.cut.take()) {
            state.pane.emit(work.fold, Bounds { start, end: cut.min(timeout) }, work.out);
            state.start = (cut <= timeout).then_some(cut);
        }
    }

    #[inline]
    fn prefetch(state: &Activity) {
        state.pane.prefetch();
    }

    #[inline]
    fn prefetch_rows(state: &Activity) {
        state.pane.prefetch_rows();
    }

    fn on_clock_step(state: &mut Activity, step: ClockStep) {
        state.start.iter_mut().chain(&mut state.cut).for_each(|time| step.apply(time));
        step.apply(&mut state.last_event);
        state.pane.on_clock_step(step);
    }

    fn is_blank(state: &Activity) -> bool {
        state.start.is_none()
    }

    fn bytes(state: &Activity) -> usize {
        state.pane.bytes()
    }

    fn snapshot(state: &Activity, into: &mut StateWriter) {
        into.put(&((state.start, state.cut), state.last_event));
        state.pane.snapshot(into);
    }

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Activity, StateError> {
        let ((start, cut), last_event) = from.get()?;
        Ok(Activity { start, cut, last_event, pane: Pane::restore(fold, from)? })
    }
}
