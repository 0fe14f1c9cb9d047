//! Windows: when a stream's rows are gathered into a result.
//!
//! A [`Schedule`] decides which rows belong together and when they are due; what is kept of them is
//! the business of a [`Fold`].
//!
//! Invariant: a window's time moves only by what it is handed: watermarks in event time, and arrival
//! times and deadlines in processing time. It never goes back while a window is waiting for it.
//! Whatever is due by a row's time is emitted before that row is taken, so a late timer changes no result.

mod cadence;
mod calendar;
mod count;
mod grid;
mod keyed;
mod partition_keys;
mod period;
mod series;
mod session;
mod sliding;
mod state;
#[cfg(test)]
mod tests;
mod timers;

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, EventRef, Mark, StateError, StateReader, StateWriter, Timestamp, Value};
use brooklet_expr::{Context, Environment, Expr, Hits};
use jiff::tz::TimeZone;

pub use self::cadence::Cadence;
pub use self::count::Count;
pub use self::grid::Grid;
pub use self::keyed::Keyed;
pub use self::period::Period;
pub use self::series::{Fill, Series};
pub use self::session::Session;
pub use self::sliding::Sliding;
pub use self::state::State;
use super::aggregate::{Fold, Grouping, Pane, PaneQueue};
use super::insight::{Insight, WindowInsight};
use super::{Halt, Kept, Operator, Side};

/// Windows wait for a clock that has gone back by no more than this. If it went back further while their rule was
/// stopped, they close and start afresh.
pub(super) const CLOCK_STEP: i64 = 60_000;

/// How many entries of a batch have their state fetched together.
const PREFETCHED_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    Processing,
    Event,
}

pub trait Schedule: Send {
    /// Brings the state that some rows will need into the processor's cache. It changes no result.
    fn prefetch(&mut self, _batch: &Batch, _entries: Range<usize>) {}

    fn on_event(&mut self, arrival: &Arrival<'_>, work: &mut Work<'_>) -> Result<(), Halt>;

    /// Emits what is due, given that no later event has a time before `time`.
    fn advance(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt>;

    /// The watermark of its results, once it has advanced to `time`.
    fn output_time(&self, time: Timestamp) -> Timestamp {
        time
    }

    /// When `advance` next has work, in processing time.
    fn due(&self, fold: &Fold) -> Option<Timestamp>;

    /// Emits the windows that only wait for time to pass, so that time can start again anywhere.
    fn flush(&mut self, work: &mut Work<'_>) -> Result<(), Halt>;

    /// Moves restored windows onto the ticks of `zone`, since they may have been saved in another.
    /// In processing time, no row in them is later than `last_row`.
    fn realign(&mut self, _last_row: Option<Timestamp>, _zone: &TimeZone) {}

    /// The wall clock has been set, and the windows go by it. `reached` is the latest time that they have been given,
    /// which moves with them.
    fn on_clock_step(&mut self, _step: ClockStep, _reached: &mut Timestamp, _zone: &TimeZone) {}

    fn bytes(&self) -> usize;

    fn snapshot(&self, into: &mut StateWriter);

    fn restore(&mut self, fold: &Fold, zone: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError>;

    fn report(&self, _metric: &mut dyn FnMut(&'static str, u64)) {}
}

/// One event: a row, and the further rows that table joins made of the same input.
pub struct Arrival<'a> {
    event: EventRef<'a>,
    time: Timestamp,
    batch: &'a Batch,
    /// The position in `batch` after the first row.
    next: usize,
}

impl<'a> Arrival<'a> {
    /// The rows after the first, where table joins came before the window.
    fn further_rows(&self) -> impl Iterator<Item = EventRef<'a>> + use<'a> {
        let batch = self.batch;
        let entries = (self.next..batch.len()).map(move |position| batch.entry(position));
        entries.filter(|entry| !matches!(entry, Entry::Fault(_))).map_while(|entry| match entry {
            Entry::Row { event, starts_result: false } => Some(event),
            _ => None,
        })
    }
}

/// What a schedule works with during one call.
pub struct Work<'a> {
    domain: TimeDomain,
    joined: bool,
    fold: &'a mut Fold,
    cx: Context<'a>,
    out: &'a mut Batch,
}

impl Work<'_> {
    /// Folds the event's rows into `pane`, which is to follow the panes of `earlier`.
    #[inline]
    fn fill(&mut self, arrival: &Arrival<'_>, pane: &mut Pane, earlier: Option<&PaneQueue>) {
        self.fold.add(&arrival.event, pane, earlier, &self.cx, self.out);
        if self.joined {
            self.fill_further(arrival, pane, earlier);
        }
    }

    #[inline(never)]
    fn fill_further(&mut self, arrival: &Arrival<'_>, pane: &mut Pane, earlier: Option<&PaneQueue>) {
        for event in arrival.further_rows() {
            self.fold.add(&event, pane, earlier, &self.cx, self.out);
        }
    }

    /// `None` if the condition fails on this event, which has then become a fault.
    fn test(&mut self, condition: &mut Expr, hits: &mut Hits, arrival: &Arrival<'_>) -> Option<bool> {
        let outcome = condition.test(arrival.event, &self.cx.with_hits(*hits));
        let passes = outcome.map_err(|error| self.out.push_fault(error.of(arrival.event.row))).ok()?;
        if passes && condition.is_stateful() {
            hits.record(arrival.time);
        }
        Some(passes)
    }
}

/// Overlapping windows and joins can make far more rows than they keep, so their output is bounded too.
#[inline]
pub(super) fn check_output(out: &Batch, environment: &Environment) -> Result<(), Halt> {
    let (limit, setting) = match environment.limits.memory_bytes {
        Some(memory) if memory < environment.limits.state_bytes => (memory, "limits.memory_bytes"),
        _ => (environment.limits.state_bytes, "limits.state_bytes"),
    };
    if (out.value_count() + out.len()) * size_of::<Value>() <= limit {
        return Ok(());
    }
    Err(Halt(format!(
        "the windows that closed together hold more than {limit} bytes of rows; \
         use shorter windows or aggregates, or raise {setting}"
    )))
}

pub struct Window<S> {
    schedule: S,
    fold: Fold,
    environment: Arc<Environment>,
    domain: TimeDomain,
    /// Table joins came first, so an event is a result and not a row.
    joined: bool,
    /// The latest processing time seen.
    clock: Timestamp,
}

impl<S: Schedule> Window<S> {
    pub fn new(
        schedule: S,
        grouping: Grouping,
        environment: Arc<Environment>,
        domain: TimeDomain,
        joined: bool,
    ) -> Self {
        Self { schedule, fold: Fold::new(grouping), environment, domain, joined, clock: Timestamp::MIN }
    }

    fn split<'a>(&'a mut self, now: Timestamp, out: &'a mut Batch) -> (&'a mut S, &'a mut Timestamp, Work<'a>) {
        let cx = self.environment.at(now);
        let work = Work { domain: self.domain, joined: self.joined, fold: &mut self.fold, cx, out };
        (&mut self.schedule, &mut self.clock, work)
    }
}

impl<S: Schedule> Operator for Window<S> {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let (schedule, clock, mut work) = self.split(now, out);
        for position in 0..batch.len() {
            if position % PREFETCHED_ENTRIES == 0 {
                schedule.prefetch(batch, position..batch.len().min(position + PREFETCHED_ENTRIES));
            }
            match (batch.entry(position), work.domain) {
                (Entry::Row { starts_result: false, .. }, _) if work.joined => {}
                (Entry::Row { event, .. }, domain) => {
                    let mut time = event.envelope.time;
                    if domain == TimeDomain::Processing {
                        if time.max(now) + CLOCK_STEP < *clock {
                            schedule.flush(&mut work)?;
                        } else {
                            time = time.max(*clock);
                        }
                        *clock = time;
                        schedule.advance(time, &mut work)?;
                    }
                    schedule.on_event(&Arrival { event, time, batch, next: position + 1 }, &mut work)?;
                }
                (Entry::Watermark(Mark { time, key: None }), TimeDomain::Event) => {
                    schedule.advance(time, &mut work)?;
                    work.out.push_watermark(schedule.output_time(time));
                }
                (Entry::Fault(error), _) => work.out.push_fault(error.clone()),
                (Entry::Watermark(_) | Entry::EmptyResult, _) => {}
            }
        }
        self.fold.rejected.end_batch(batch.row_count());
        Ok(())
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if self.deadline().is_none_or(|due| due > now) {
            return Ok(());
        }
        let (schedule, clock, mut work) = self.split(now, out);
        *clock = now.max(*clock);
        schedule.advance(*clock, &mut work)
    }

    fn flush(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let (schedule, _, mut work) = self.split(now, out);
        schedule.flush(&mut work)
    }

    fn on_clock_step(&mut self, step: ClockStep, _: TimeDomain) {
        if self.domain == TimeDomain::Processing {
            self.schedule.on_clock_step(step, &mut self.clock, &self.environment.zone);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.schedule.due(&self.fold).filter(|_| self.domain == TimeDomain::Processing)
    }

    fn state_bytes(&self) -> usize {
        self.schedule.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        self.fold.name_aggregates(into);
        into.put(&(self.clock, self.fold.has_met_text));
        self.schedule.snapshot(into);
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.restore_part(0, from).map(drop)
    }

    fn restore_part(&mut self, _: usize, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        let kept = self.fold.match_aggregates(from)?;
        if kept == Kept::Nothing {
            return Ok(kept);
        }
        (self.clock, self.fold.has_met_text) = from.get()?;
        self.schedule.restore(&self.fold, &self.environment.zone, from)?;
        let last_row = (self.domain == TimeDomain::Processing).then_some(self.clock);
        self.schedule.realign(last_row, &self.environment.zone);
        Ok(kept)
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        self.schedule.report(metric);
    }

    fn insight(&mut self, _: Timestamp) -> Option<Insight> {
        let is_in_event_time = self.domain == TimeDomain::Event;
        let due = self.schedule.due(&self.fold);
        Some(Insight::Window(WindowInsight { is_in_event_time, due, rejected: self.fold.rejected }))
    }
}
