//! Cuts a rule's input so that no round does much work or makes much output. The rest waits in `unread`, while the
//! outputs take what there is. So a small message that expands is streamed.

use std::sync::Arc;
use std::time::Instant;

use brooklet_core::data::{BATCH_ROWS, Batch, Entry, Timestamp};
use brooklet_plan::operator::RowCost;

use super::Worker;
use crate::bus::{Delivery, Item};

/// A larger batch, such as a message that is one long array, is cut to the usual size.
const MAX_BATCH_ROWS: usize = 4 * BATCH_ROWS;
/// How many batches a round takes where rows cost little. Its results then share one write.
pub const CHEAP_BATCHES: usize = 2;
/// Of a rule that can make a large value of each.
const COSTLY_ROWS: usize = 16;
/// A round ends once it has made this much.
const MAX_RESULT_BYTES: usize = 1 << 20;
/// Input or state of this size can keep a rule busy for long.
const LARGE_INPUT_BYTES: usize = 64 << 10;
const LARGE_STATE_BYTES: usize = 256 << 10;

/// What a round has done so far.
pub struct Effort {
    started: Instant,
    rows: usize,
    result_bytes: usize,
}

impl Effort {
    pub fn since(started: Instant) -> Self {
        Self { started, rows: 0, result_bytes: 0 }
    }
}

impl Worker {
    /// Puts a batch that is too large back in slices, and says whether it was.
    #[inline]
    pub(super) fn slice(&mut self, input: usize, batch: &Batch) -> bool {
        let rows = match self.row_cost {
            _ if batch.len() > MAX_BATCH_ROWS => BATCH_ROWS,
            RowCost::Small => return false,
            RowCost::Large => COSTLY_ROWS,
            RowCost::Expanding => 1,
        };
        if batch.len() <= rows || self.metrics.is_table(input) {
            return false;
        }
        for start in (0..batch.len()).step_by(rows).rev() {
            let slice = batch.slice(start..batch.len().min(start + rows));
            self.unread.push_front(Delivery { input, item: Item::Rows(Arc::new(slice)) });
        }
        true
    }

    /// Counts `rows` of input, which gave the results from the entry `first` on. Says whether the round is to end.
    #[inline]
    pub(super) fn is_spent(&self, effort: &mut Effort, rows: usize, first: usize) -> bool {
        effort.rows += rows;
        if self.row_cost == RowCost::Small {
            return effort.rows >= CHEAP_BATCHES * BATCH_ROWS;
        }
        for index in first..self.results.len() {
            if let Entry::Row { event, .. } = self.results.entry(index) {
                effort.result_bytes += event.row.bytes();
            }
        }
        effort.rows >= BATCH_ROWS || effort.result_bytes > MAX_RESULT_BYTES || self.pace.is_round_over(effort.started)
    }

    /// Whether the next round is likely to be long. `deadline` is what the last one gave.
    #[inline]
    pub(super) fn expects_long_round(&self, deadline: Option<Timestamp>) -> bool {
        if self.state_bytes > LARGE_STATE_BYTES && deadline.is_some_and(|due| due <= self.clock.now()) {
            return true;
        }
        let is_large = |delivery: &Delivery| match &delivery.item {
            Item::Rows(batch) => batch.bytes() > LARGE_INPUT_BYTES,
            _ => false,
        };
        let has_large_input = || self.row_cost > RowCost::Small && self.unread.front().is_some_and(is_large);
        !self.unread.is_empty() && (self.pace.has_been_slow() || has_large_input())
    }
}
