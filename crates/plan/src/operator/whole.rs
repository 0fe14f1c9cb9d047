//! The steps by which a query over history treats all of its rows as one result.
//!
//! Invariant: the answer is what one batch of all the rows would give. Only what must be held is held, within a limit.

use std::mem::take;

use brooklet_core::data::{Batch, Entry, Text, Timestamp, Value};
use foldhash::HashSet;

use super::distinct::identity;
use super::{Halt, Operator, Side};

/// Keeps the rows from an operator that needs them all, such as a sort, until the input has ended.
pub struct Whole {
    inner: Box<dyn Operator>,
    /// For a sort: how many of its first rows can reach the answer.
    top: Option<usize>,
    held: Batch,
    held_bytes: usize,
    max_bytes: usize,
    has_ended: bool,
}

impl Whole {
    pub fn new(inner: Box<dyn Operator>, top: Option<usize>, max_bytes: usize) -> Self {
        Self { inner, top, held: Batch::default(), held_bytes: 0, max_bytes, has_ended: false }
    }

    fn keep_top(&mut self, top: usize, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let mut sorted = Batch::default();
        self.inner.on_batch(0, &take(&mut self.held), now, &mut sorted)?;
        sorted.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
        sorted.events().take(top).for_each(|event| self.held.push(event));
        self.held_bytes = self.held.bytes();
        Ok(())
    }
}

impl Operator for Whole {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        batch.faults().iter().for_each(|fault| out.push_fault(fault.clone()));
        if !self.inner.absorb(batch, now, out) {
            batch.events().for_each(|event| self.held.push(event));
            self.held_bytes += batch.bytes();
        }
        if let Some(top) = self.top.filter(|&top| self.held.row_count() / 2 > top) {
            self.keep_top(top, now, out)?;
        }
        check_memory(self.state_bytes(), self.max_bytes)
    }

    fn flush(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        let mut held = take(&mut self.held);
        self.held_bytes = 0;
        if held.is_empty() {
            held.push_empty_result();
        }
        self.inner.on_batch(0, &held, now, out)
    }

    fn state_bytes(&self) -> usize {
        self.held_bytes + self.inner.state_bytes()
    }
}

/// `SELECT DISTINCT` over all results. The first of equal rows goes on at once.
pub struct WholeDistinct {
    seen: HashSet<Vec<(Text, Value)>>,
    bytes: usize,
    max_bytes: usize,
}

impl WholeDistinct {
    pub fn new(max_bytes: usize) -> Self {
        Self { seen: HashSet::default(), bytes: 0, max_bytes }
    }
}

impl Operator for WholeDistinct {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            if let Entry::Row { event, .. } = entry {
                let columns = identity(event.row).into_iter().map(|(name, value)| (Text::from(name), value.clone()));
                if !self.seen.insert(columns.collect()) {
                    continue;
                }
                self.bytes += event.row.bytes() + event.row.values.len() * size_of::<Text>();
            }
            out.push_entry(entry);
        }
        check_memory(self.bytes, self.max_bytes)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }
}

/// `LIMIT` over all results.
pub struct WholeLimit {
    pub rows_left: u64,
}

impl Operator for WholeLimit {
    fn on_batch(&mut self, _: Side, batch: &Batch, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for entry in batch.entries() {
            if self.rows_left == 0 {
                break;
            }
            self.rows_left -= u64::from(matches!(entry, Entry::Row { .. }));
            out.push_entry(entry);
        }
        Ok(())
    }
}

fn check_memory(bytes: usize, limit: usize) -> Result<(), Halt> {
    if bytes > limit {
        let remedy = "ask for a shorter time, narrow it with WHERE, sort with a LIMIT, or raise the limit";
        return Err(Halt(format!("the query needs more memory than limits.state_bytes ({limit}); {remedy}")));
    }
    Ok(())
}
