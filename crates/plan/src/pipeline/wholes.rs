//! Runs a query over tables that reads other queries, each of which needs all the rows of its table at once.

use brooklet_core::data::{Batch, Timestamp};

use super::{Pipeline, Wait};
use crate::operator::{Halt, union};

pub struct Wholes {
    pipeline: Pipeline,
    /// The rows of each input, as one result.
    tables: Vec<Batch>,
    bytes: usize,
}

impl Pipeline {
    /// Whether a query over tables needs [`Wholes`], and cannot go a piece at a time.
    pub(crate) fn needs_whole_tables(&self) -> bool {
        self.stages.iter().any(|stage| stage.kind == union::KIND)
    }
}

impl Wholes {
    pub fn new(pipeline: Pipeline) -> Self {
        Self { tables: vec![Batch::default(); pipeline.inputs.len()], pipeline, bytes: 0 }
    }

    pub fn push(&mut self, input: usize, piece: &Batch) -> Result<(), Halt> {
        piece.events().for_each(|event| self.tables[input].push(event));
        self.bytes += piece.bytes();
        let limit = self.pipeline.state_limit;
        if self.bytes > limit {
            let remedy = "write it as one SELECT, which reads a piece at a time, or raise the limit";
            return Err(Halt(format!(
                "a query with subqueries holds its tables, and they pass limits.state_bytes ({limit}); {remedy}"
            )));
        }
        Ok(())
    }

    /// Appends the answer.
    pub fn finish(mut self, now: Timestamp, wait: Wait, out: &mut Batch) -> Result<(), Halt> {
        for (input, mut rows) in std::mem::take(&mut self.tables).into_iter().enumerate() {
            if rows.is_empty() {
                rows.push_empty_result();
            }
            self.pipeline.push_results(input, &rows, now, out)?;
            self.pipeline.finish_fetches(wait, out)?;
        }
        self.pipeline.on_end(now, out)?;
        while self.pipeline.is_waiting() {
            self.pipeline.finish_fetches(wait, out)?;
            self.pipeline.on_end(now, out)?;
        }
        Ok(())
    }
}
