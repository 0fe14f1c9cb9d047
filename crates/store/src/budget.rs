//! How much of the disk backlogs may take.
//!
//! Invariant: a backlog grows only while the disk has more free space than a reserve. So checkpoints and logs still
//! have room when backlogs have taken all that they may, and it is a checkpoint that frees what has been delivered.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::disk::Space;

const MIN_RESERVE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 1 << 30;
/// The shares of the budget, in percent, at which a warning is logged.
const WARNING_LEVELS: [u64; 4] = [50, 75, 90, 100];
/// How far use must fall below a level, in percent, before that level is warned of again.
const WARNING_GAP: u64 = 10;

/// What the backlogs take of the disk, and what they may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUsage {
    pub backlog_bytes: u64,
    /// What they have, what history would give up, and the free space above the reserve. It is `u64::MAX` where the disk's size is unknown.
    pub budget_bytes: u64,
}

/// Counts the bytes of all backlogs, and warns as they near the budget.
#[derive(Default)]
pub struct Budget {
    backlog_bytes: AtomicU64,
    /// The highest level that has been warned of.
    warned_level: Mutex<u64>,
}

/// A tenth of the disk within fixed bounds, but at most a quarter of a small one.
fn reserve(space: Space) -> u64 {
    (space.total / 10).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES).min(space.total / 4)
}

/// By how much the disk falls short of having `bytes` free above the reserve.
pub fn shortfall(bytes: u64, space: Option<Space>) -> u64 {
    space.map_or(0, |space| reserve(space).saturating_add(bytes).saturating_sub(space.free))
}

impl Budget {
    pub fn add(&self, bytes: u64) {
        self.backlog_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn subtract(&self, bytes: u64) {
        let mut held = self.backlog_bytes.load(Ordering::Relaxed);
        while let Err(newer) =
            self.backlog_bytes.compare_exchange(held, held.saturating_sub(bytes), Ordering::Relaxed, Ordering::Relaxed)
        {
            held = newer;
        }
    }

    pub fn usage(&self, space: Option<Space>) -> DiskUsage {
        let backlog_bytes = self.backlog_bytes.load(Ordering::Relaxed);
        let room = space.map_or(u64::MAX, |space| space.free.saturating_sub(reserve(space)));
        DiskUsage { backlog_bytes, budget_bytes: backlog_bytes.saturating_add(room) }
    }

    /// Whether a backlog may grow by `bytes`.
    pub fn admits(&self, bytes: u64, space: Option<Space>) -> bool {
        let usage = self.usage(space);
        let wanted = usage.backlog_bytes.saturating_add(bytes);
        self.warn(wanted.saturating_mul(100) / usage.budget_bytes.max(1), usage);
        wanted <= usage.budget_bytes
    }

    fn warn(&self, percent: u64, DiskUsage { backlog_bytes, budget_bytes }: DiskUsage) {
        let level = WARNING_LEVELS.into_iter().rfind(|level| percent >= *level).unwrap_or(0);
        let mut warned_level = self.warned_level.lock();
        if level > *warned_level {
            tracing::warn!(
                backlog_bytes,
                budget_bytes,
                "undelivered messages have taken {level}% of the disk space that they may use. When it is all taken, \
                 the oldest are dropped, or input waits for a rule with `qos` 1 or 2; restore the link, or free some space"
            );
        }
        if level > *warned_level || percent + WARNING_GAP < *warned_level {
            *warned_level = level;
        }
    }
}
