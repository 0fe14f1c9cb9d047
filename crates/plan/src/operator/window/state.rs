//! State windows, which conditions on the events open and close.
//!
//! Invariant: an event meets one test only, so the event that opens a window never closes it.

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Expr, Hits};

use super::keyed::Frame;
use super::{Arrival, Work};
use crate::operator::aggregate::{Bounds, Fold, Pane};

#[derive(Clone)]
pub struct State {
    pub open: Expr,
    /// Without it, each event that meets `open` ends one window and starts the next.
    pub close: Option<Expr>,
}

#[derive(Default)]
pub struct Phase {
    /// `None` while no window is open.
    start: Option<Timestamp>,
    hits: Hits,
    pane: Pane,
}

impl Frame for State {
    type State = Phase;

    fn on_event(&mut self, phase: &mut Phase, arrival: &Arrival<'_>, work: &mut Work<'_>) {
        let end = arrival.time;
        if let (Some(start), Some(close)) = (phase.start, &mut self.close) {
            let Some(closes) = work.test(close, &mut phase.hits, arrival) else { return };
            work.fill(arrival, &mut phase.pane, None);
            if closes {
                phase.pane.emit(work.fold, Bounds { start, end }, work.out);
                phase.start = None;
            }
            return;
        }
        let Some(opens) = work.test(&mut self.open, &mut phase.hits, arrival) else { return };
        if opens && let Some(start) = phase.start.replace(end) {
            phase.pane.emit(work.fold, Bounds { start, end }, work.out);
        }
        if phase.start.is_some() {
            work.fill(arrival, &mut phase.pane, None);
        }
    }

    #[inline]
    fn prefetch(phase: &Phase) {
        phase.pane.prefetch();
    }

    #[inline]
    fn prefetch_rows(phase: &Phase) {
        phase.pane.prefetch_rows();
    }

    fn on_clock_step(phase: &mut Phase, step: ClockStep) {
        phase.start.iter_mut().for_each(|time| step.apply(time));
        phase.hits.on_clock_step(step);
        phase.pane.on_clock_step(step);
    }

    fn is_blank(phase: &Phase) -> bool {
        phase.start.is_none() && phase.hits.count == 0
    }

    fn bytes(phase: &Phase) -> usize {
        phase.pane.bytes()
    }

    fn snapshot(phase: &Phase, into: &mut StateWriter) {
        into.put(&(phase.start, phase.hits));
        phase.pane.snapshot(into);
    }

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Phase, StateError> {
        let (start, hits) = from.get()?;
        Ok(Phase { start, hits, pane: Pane::restore(fold, from)? })
    }
}
