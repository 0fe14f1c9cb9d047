//! The rows that a node has sent since its backlog began, kept for a host that comes back later than the node.
//!
//! Invariant: they run without a gap up to the last row sent, so sending them again leaves each metric as it was.

use std::collections::VecDeque;

use brooklet_core::data::{Text, Value};

use super::publisher::{Age, Update};

/// Past this the oldest rows go.
const MAX_BYTES: usize = 4 << 20;

/// The rows, oldest first, each with the sink that gave it.
#[derive(Default)]
pub struct RecentRows {
    rows: VecDeque<(u64, Update)>,
    bytes: usize,
}

impl RecentRows {
    /// Whether a row of this age is to be kept.
    pub fn wants(&self, age: Age) -> bool {
        age == Age::Historical || !self.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn push(&mut self, writer: u64, update: Update) {
        self.bytes += bytes_of(&update);
        self.rows.push_back((writer, update));
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.rows.pop_front()
        {
            self.bytes -= bytes_of(&oldest);
        }
    }

    pub fn into_rows(self) -> VecDeque<(u64, Update)> {
        self.rows
    }
}

fn bytes_of(update: &Update) -> usize {
    let of_metric = |(name, value): &(Text, Value)| size_of::<(Text, Value)>() + name.len() + value.heap_bytes();
    size_of::<Update>() + update.values.iter().map(of_metric).sum::<usize>()
}
