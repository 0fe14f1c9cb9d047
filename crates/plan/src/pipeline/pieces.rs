//! Runs a table's rows through a query a piece at a time, so that it holds only what it must.
//!
//! Invariant: the answer is what one run over all the rows would give. Pieces flow through the
//! stages that go row by row, and gather at the first that needs them all.

use std::mem::take;

use brooklet_core::data::{Batch, RowError, Timestamp};
use brooklet_table::{Fetch, Lookup};

use super::Pipeline;
use crate::operator::{Halt, distinct};

/// Sees a dictionary's fetch to its end.
pub type Wait = fn(Fetch) -> Result<Option<Box<dyn Lookup>>, RowError>;

/// The kinds of stage that need all of a result before they can give any of it.
const GATHERING: [&str; 4] = ["aggregate", "order", "windowFunc", distinct::KIND];

pub struct Pieces {
    pipeline: Pipeline,
    /// The first stage that needs all the rows, or one past the last. A query's stages form a line.
    gathering: usize,
    /// The rows that wait for that stage.
    held: Batch,
    held_bytes: usize,
    /// How many rows of a sorted result can reach the answer.
    top: Option<usize>,
}

impl Pieces {
    pub fn new(pipeline: Pipeline, limit: Option<usize>) -> Self {
        let stages = &pipeline.stages;
        let gathering = stages.iter().position(|stage| GATHERING.contains(&stage.kind)).unwrap_or(stages.len());
        let only_sorts = matches!(&stages[gathering..], [last] if last.kind == "order");
        let top = limit.filter(|_| only_sorts && pipeline.project.is_one_to_one());
        Self { pipeline, gathering, held: Batch::default(), held_bytes: 0, top }
    }

    /// Appends to `out` the rows of the answer that are known already, and any faults.
    pub fn push(&mut self, piece: &Batch, now: Timestamp, wait: Wait, out: &mut Batch) -> Result<(), Halt> {
        let passed = self.run(0..self.gathering, piece, now, wait)?;
        let rows = passed.as_ref().unwrap_or(piece);
        let Some(stage) = self.pipeline.stages.get_mut(self.gathering) else {
            self.pipeline.project.run(rows, now, out);
            return self.pipeline.check_state();
        };
        rows.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
        if !stage.operator.absorb(rows, now, out) {
            rows.events().for_each(|event| self.held.push(event));
            self.held_bytes += rows.bytes();
        }
        if let Some(top) = self.top.filter(|&top| self.held.row_count() / 2 > top) {
            let mut sorted = Batch::default();
            stage.run(0, &take(&mut self.held), now, &mut sorted)?;
            sorted.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
            sorted.events().take(top).for_each(|event| self.held.push(event));
            self.held_bytes = self.held.bytes();
        }
        let limit = self.pipeline.state_limit;
        if self.held_bytes + self.pipeline.state_bytes() > limit {
            let remedy = "narrow it with WHERE, sort with a LIMIT, or raise the limit";
            return Err(Halt(format!("the query needs more memory than limits.state_bytes ({limit}); {remedy}")));
        }
        Ok(())
    }

    /// Appends the rest of the answer.
    pub fn finish(mut self, now: Timestamp, wait: Wait, out: &mut Batch) -> Result<(), Halt> {
        let mut held = take(&mut self.held);
        if held.is_empty() {
            held.push_empty_result();
        }
        if let Some(rows) = self.run(self.gathering..self.pipeline.stages.len(), &held, now, wait)? {
            self.pipeline.project.run(&rows, now, out);
        }
        Ok(())
    }

    /// `None` where there are no such stages.
    fn run(
        &mut self,
        stages: std::ops::Range<usize>,
        rows: &Batch,
        now: Timestamp,
        wait: Wait,
    ) -> Result<Option<Batch>, Halt> {
        let mut passed = None;
        for stage in &mut self.pipeline.stages[stages] {
            let mut next = Batch::default();
            while let Some(fetch) = stage.run(0, passed.as_ref().unwrap_or(rows), now, &mut next)? {
                let answers = wait(fetch).map_err(|error| Halt(error.to_string()))?;
                if let Some(prober) = stage.operator.prober() {
                    prober.supply(answers);
                }
            }
            passed = Some(next);
        }
        Ok(passed)
    }
}
