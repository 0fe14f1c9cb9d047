//! The parts that are not in a segment yet.
//!
//! A checkpoint keeps them in the database, as the *tail*, until there are enough for a block. That costs no sync of
//! its own, and a block of many rows compresses far better than what one checkpoint brings.
//!
//! Invariant: the parts of a series are in the order of their positions, and those in the tail come first.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use super::part::Part;

/// A block is due at this size, and later where many series would each have only a few rows in it.
const MIN_BLOCK_BYTES: usize = 64 << 10;
const BLOCK_BYTES_PER_SERIES: usize = 8 << 10;
/// With this much, a block is written without waiting for a checkpoint.
const MAX_BLOCK_BYTES: usize = 2 << 20;
/// Past this the disk is stuck, and further parts are given up.
const MAX_PENDING_BYTES: usize = 32 << 20;

/// The parts that wait in memory for their block.
#[derive(Default)]
pub struct Pending {
    parts: VecDeque<Arc<Part>>,
    bytes: usize,
    /// How many of the first parts the tail holds.
    in_tail: usize,
    /// Set where the stored tail has parts that are no longer here, and must be written afresh.
    is_tail_stale: bool,
    /// While a checkpoint is being taken, how many of the first parts belong to it.
    cut: Option<usize>,
}

/// How a checkpoint changes the tail.
pub struct TailChange {
    pub starts_afresh: bool,
    pub added: Vec<Arc<Part>>,
}

impl Pending {
    pub fn from_tail(parts: Vec<Part>) -> Self {
        let bytes = parts.iter().map(Part::memory_bytes).sum();
        Self { in_tail: parts.len(), bytes, parts: parts.into_iter().map(Arc::new).collect(), ..Self::default() }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.iter()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MAX_PENDING_BYTES
    }

    pub fn push(&mut self, part: Part) {
        self.bytes += part.memory_bytes();
        self.parts.push_back(Arc::new(part));
    }

    pub fn has_changed(&self) -> bool {
        self.is_tail_stale || self.parts.len() > self.in_tail
    }

    /// Has the next checkpoint write the whole tail again.
    pub fn invalidate_tail(&mut self) {
        self.is_tail_stale = true;
        self.in_tail = 0;
    }

    /// Marks where a checkpoint is taken. No later part may reach a segment until [`Pending::end_cut`].
    pub fn cut(&mut self) {
        self.cut = Some(self.parts.len());
    }

    pub fn end_cut(&mut self) -> TailChange {
        let end = self.cut.take().unwrap_or(0).max(self.in_tail);
        let added = self.parts.range(self.in_tail..end).cloned().collect();
        self.in_tail = end;
        TailChange { starts_afresh: std::mem::take(&mut self.is_tail_stale), added }
    }

    /// Whether a block should be written between checkpoints.
    pub fn is_overflowing(&self) -> bool {
        self.cut.is_none() && self.bytes >= MAX_BLOCK_BYTES
    }

    /// The first parts, if they are enough for a block. They stay here until [`Pending::remove_first`].
    pub fn next_block(&self) -> Option<Vec<Arc<Part>>> {
        if self.bytes < MIN_BLOCK_BYTES {
            return None;
        }
        let mut block = Vec::new();
        let mut series = HashSet::default();
        let mut bytes = 0;
        for part in self.parts.iter().take(self.cut.unwrap_or(usize::MAX)) {
            block.push(part.clone());
            series.insert(part.extent.series);
            bytes += part.memory_bytes();
            if bytes >= MAX_BLOCK_BYTES {
                return Some(block);
            }
        }
        (bytes >= MIN_BLOCK_BYTES.max(BLOCK_BYTES_PER_SERIES * series.len())).then_some(block)
    }

    pub fn remove_first(&mut self, count: usize) {
        let mut passed = 0;
        self.retain(|_| {
            passed += 1;
            passed > count
        });
    }

    /// No block may be on its way to the disk meanwhile.
    pub fn retain(&mut self, mut is_kept: impl FnMut(&Part) -> bool) {
        let cut = self.cut.unwrap_or(0);
        let mut kept = VecDeque::new();
        for (index, part) in std::mem::take(&mut self.parts).into_iter().enumerate() {
            if is_kept(&part) {
                kept.push_back(part);
                continue;
            }
            self.bytes -= part.memory_bytes();
            if index < cut {
                self.cut = self.cut.map(|cut| cut - 1);
            }
            if index < self.in_tail {
                self.invalidate_tail();
            }
        }
        self.parts = kept;
    }
}
