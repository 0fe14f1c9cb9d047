//! `WHERE` and `HAVING`.
//!
//! Invariant: a result that loses all its rows vanishes; it does not become an empty result.

use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, EventRef, RowError, StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Context, Environment, Expr, Hits};

use super::window::TimeDomain;
use super::{Halt, Operator, RowCost, Side};

/// A condition, and the record of its hits that `last_hit_count()` and the like read.
pub struct Condition {
    expr: Expr,
    hits: Hits,
}

impl Condition {
    pub fn new(expr: Expr) -> Self {
        Self { expr, hits: Hits::default() }
    }

    #[inline]
    pub fn passes(&mut self, event: &EventRef<'_>, cx: Context<'_>) -> Result<bool, RowError> {
        let passes = self.expr.test(event, &cx.with_hits(self.hits))?;
        if passes {
            self.hits.record(event.envelope.time);
        }
        Ok(passes)
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.hits.on_clock_step(step);
    }

    pub fn row_cost(&self) -> RowCost {
        RowCost::of([&self.expr])
    }

    pub fn is_stateful(&self) -> bool {
        self.expr.is_stateful()
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.hits);
    }

    pub fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.hits = from.get()?;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    EachRow,
    /// As `EachRow`, but a result is one hit however many of its rows pass. This is `HAVING` over groups.
    EachGroup,
    /// The first row decides for its whole result, and an empty result fails. This is `HAVING` over
    /// a window that is not grouped.
    WholeResult,
}

pub struct Filter {
    condition: Condition,
    verdict: Verdict,
    /// The time of a hit, where that is not the row's own.
    hit_time: Option<Expr>,
    environment: Arc<Environment>,
}

impl Filter {
    pub fn new(condition: Expr, verdict: Verdict, environment: Arc<Environment>) -> Self {
        Self { condition: Condition::new(condition), verdict, hit_time: None, environment }
    }

    pub fn timed_by(self, hit_time: Option<Expr>) -> Self {
        Self { hit_time, ..self }
    }
}

impl Operator for Filter {
    fn row_cost(&self) -> RowCost {
        self.condition.row_cost()
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        if rows == TimeDomain::Processing {
            self.condition.on_clock_step(step);
        }
    }

    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let cx = self.environment.at(now);
        let mut passes = false;
        let mut earlier_hits = self.condition.hits;
        for entry in batch.entries() {
            match entry {
                Entry::Row { event, starts_result } => {
                    if starts_result {
                        out.begin_result();
                    }
                    if starts_result || self.verdict == Verdict::EachRow {
                        earlier_hits = self.condition.hits;
                    }
                    if starts_result || self.verdict != Verdict::WholeResult {
                        passes = self.condition.expr.test(event, &cx.with_hits(earlier_hits)).unwrap_or_else(|error| {
                            out.push_fault(error.of(event.row));
                            false
                        });
                        if passes {
                            let time = self.hit_time.as_mut().and_then(|time| time.value(event, &cx).ok()?.as_i64());
                            self.condition.hits = earlier_hits;
                            self.condition.hits.record(time.unwrap_or(event.envelope.time));
                        }
                    }
                    if passes {
                        out.push(event);
                    }
                }
                Entry::EmptyResult if self.verdict == Verdict::WholeResult => {}
                other => out.push_entry(other),
            }
        }
        Ok(())
    }

    fn snapshot(&self, into: &mut StateWriter) {
        self.condition.snapshot(into);
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        self.condition.restore(from)
    }
}
