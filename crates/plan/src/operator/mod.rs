//! The steps of a rule, as state machines with no I/O, clock or runtime.
//!
//! Invariant: an operator's output depends only on the entries and times that it is handed, never
//! on where batches are cut. So a test, a replay and a live run give the same results.

pub mod aggregate;
pub mod alert;
pub mod arrival;
pub mod asof_join;
pub mod compute;
pub mod conform;
pub mod dict_get;
pub mod distinct;
pub mod emit;
pub mod filter;
pub mod hold;
pub mod insight;
pub mod interval_join;
pub mod late;
pub mod meter;
pub mod order;
pub mod per_key;
pub mod probing;
pub mod process;
pub mod project;
mod results;
pub mod sample;
mod slots;
pub mod table_join;
pub mod topic_columns;
pub mod union;
pub mod unnest;
pub mod watermark;
pub mod whole;
pub mod window;
pub mod window_join;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Row, StateError, StateReader, StateWriter, Timestamp};

/// Which input a batch came in by. 0 is the main one: the output of the operator before.
pub type Side = usize;

/// Why a rule cannot go on, such as state beyond its limit. The text names the setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Halt(pub String);

/// Tells the time since some fixed moment. It may decide where an operator pauses, but nothing that it writes.
pub type Stopwatch = fn() -> std::time::Duration;

/// How much time and memory a step can spend on one small row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowCost {
    Small,
    /// Up to a value of `limits.payload_bytes`, or a search through one.
    Large,
    /// Any number of rows.
    Expanding,
}

impl RowCost {
    pub fn of<'a>(expressions: impl IntoIterator<Item = &'a brooklet_expr::Expr>) -> Self {
        if expressions.into_iter().any(brooklet_expr::Expr::is_costly) { Self::Large } else { Self::Small }
    }
}

/// How much of its saved state an operator or a pipeline has taken up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kept {
    #[default]
    Nothing,
    Part,
    All,
}

impl Kept {
    /// How much is kept of two things together.
    pub fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Part }
    }
}

pub trait Operator: Send {
    /// Appends to `out`. Faults pass through in their places, and a row that fails becomes one.
    /// Watermarks arrive among the rows.
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt>;

    /// The lookup that the operator reads. If that is waiting after `on_batch`, the operator has
    /// written nothing, and is to be given the same batch again once the fetch has ended.
    fn prober(&mut self) -> Option<&mut probing::Prober> {
        None
    }

    /// From now on `on_batch` may return before long work is done, and say so through `is_paused`.
    fn allow_pauses(&mut self, _stopwatch: Option<Stopwatch>) {}

    /// True where `on_batch` has written nothing yet, and is to be given the same batch again to go on.
    fn is_paused(&self) -> bool {
        false
    }

    /// What one small row can cost it.
    fn row_cost(&self) -> RowCost {
        RowCost::Small
    }

    /// Takes in some rows of a result that the next `on_batch` completes, if it can do so without
    /// keeping them. Otherwise it does nothing and says false.
    fn absorb(&mut self, _rows: &Batch, _now: Timestamp, _out: &mut Batch) -> bool {
        false
    }

    /// Harmless if called early. The driver calls it only after the input that arrived before
    /// `now`, so that time spent waiting is not taken for silence.
    fn on_deadline(&mut self, _now: Timestamp, _out: &mut Batch) -> Result<(), Halt> {
        Ok(())
    }

    /// For a union: rows have come in that may reach it by `side`, unless they are filtered out on the way.
    fn on_input(&mut self, _side: Side, _now: Timestamp) {}

    /// Emits whatever only waits for time to pass. More input may follow.
    fn flush(&mut self, _now: Timestamp, _out: &mut Batch) -> Result<(), Halt> {
        Ok(())
    }

    /// Every stream has ended, so no row need wait for another. It may be called again.
    fn on_end(&mut self, _out: &mut Batch) {}

    /// Withdraws the alerts that it has raised, because its state is about to go.
    fn withdraw_alerts(&mut self, _now: Timestamp, _out: &mut Batch) {}

    /// All that it has written so far was made of history, and has been dropped. Live input follows.
    fn end_warm_up(&mut self) {}

    /// The wall clock has been set. An operator moves each time that it has from that clock by as much, so that no
    /// duration changes. `rows` says which time its rows carry.
    fn on_clock_step(&mut self, _step: ClockStep, _rows: window::TimeDomain) {}

    /// Whether its rows leave with their event time, in place of the time at which they arrived.
    fn sets_event_time(&self) -> bool {
        false
    }

    /// Whether its rows leave with the time at which they arrived, whichever time they came with.
    fn sets_arrival_time(&self) -> bool {
        false
    }

    /// When `on_deadline` next has work. Ask again after any `on_*` call.
    fn deadline(&self) -> Option<Timestamp> {
        None
    }

    /// The highest time seen on `side`, for an operator that holds whatever one side is ahead by.
    fn reached(&self, _side: Side) -> Option<Timestamp> {
        None
    }

    /// Roughly the memory that the operator's state holds. Cheap: it is asked after every batch.
    fn state_bytes(&self) -> usize {
        0
    }

    fn snapshot(&self, _into: &mut StateWriter) {}

    /// Called on a new operator of the same plan, before any input.
    fn restore(&mut self, _from: &mut StateReader<'_>) -> Result<(), StateError> {
        Ok(())
    }

    /// Saves one part of its state. An operator with several, such as one for each call, numbers them from 0.
    fn snapshot_part(&self, _part: usize, into: &mut StateWriter) {
        self.snapshot(into);
    }

    /// Takes up one part, which an earlier version of the rule may have saved.
    fn restore_part(&mut self, _part: usize, from: &mut StateReader<'_>) -> Result<Kept, StateError> {
        self.restore(from).map(|()| Kept::All)
    }

    /// The rows that it keeps of the table on its side 1.
    fn table_rows(&self) -> Vec<Row> {
        Vec::new()
    }

    /// For an operator that leaves out the rows that come late.
    fn late_rows(&mut self) -> Option<&mut late::LateRows> {
        None
    }

    /// Metrics of its own for the rule's status, such as `late_records_total`.
    fn report(&self, _metric: &mut dyn FnMut(&'static str, u64)) {}

    /// What it knows of the rows that have not come out, beyond their number.
    fn insight(&mut self, _now: Timestamp) -> Option<insight::Insight> {
        None
    }
}
