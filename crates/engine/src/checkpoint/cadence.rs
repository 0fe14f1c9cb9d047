//! When the next checkpoint is due.
//!
//! A checkpoint does two things: it keeps what no log has, and it spares a replay. Each change says which it needs, so
//! that a rule which only gathers logged input into a window costs the flash next to nothing.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const MAX_DELAY: Duration = Duration::from_secs(60);
/// How much state that must be written whole puts the next checkpoint off by a second.
const WHOLE_STATE_BYTES_PER_SECOND: u64 = 1 << 20;

/// How soon a change needs a checkpoint, from the least urgent to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A replay of the log brings the change back exactly.
    Replayable = 1,
    /// A crash would lose the change, or a replay would take long or come out otherwise.
    Unlogged,
    /// Results have left a rule, and a replay would send them again.
    Output,
    Now,
}

impl Urgency {
    const ALL: [Self; 4] = [Self::Replayable, Self::Unlogged, Self::Output, Self::Now];

    fn usual_delay(self) -> Duration {
        match self {
            Self::Replayable => MAX_DELAY,
            Self::Unlogged => Duration::from_secs(4),
            Self::Output => Duration::from_secs(1),
            Self::Now => Duration::ZERO,
        }
    }
}

/// What the running rules ask of the time between checkpoints.
#[derive(Clone, Copy, Default)]
pub struct Intervals {
    /// The shortest `checkpointInterval`.
    pub chosen: Option<Duration>,
    /// Whether any rule has none.
    pub has_automatic: bool,
}

/// Gathers changes, and tells when they call for a checkpoint.
#[derive(Default)]
pub struct Cadence {
    /// The highest [`Urgency`] since the last checkpoint, or 0.
    urgency: AtomicU8,
    stirred: Notify,
    intervals: Mutex<Intervals>,
    /// The least delay, where checkpoints are dear.
    floor: Mutex<Duration>,
}

impl Cadence {
    #[inline]
    pub fn note(&self, urgency: Urgency) {
        let level = urgency as u8;
        if self.urgency.load(Ordering::SeqCst) < level && self.urgency.fetch_max(level, Ordering::SeqCst) < level {
            self.stirred.notify_one();
        }
    }

    /// A checkpoint is taking in all the changes so far.
    pub fn reset(&self) {
        self.urgency.store(0, Ordering::SeqCst);
        self.stirred.notify_one();
    }

    /// Whether nothing has changed since the last checkpoint began.
    pub fn is_quiet(&self) -> bool {
        self.urgency.load(Ordering::SeqCst) == 0
    }

    pub fn set_intervals(&self, intervals: Intervals) {
        *self.intervals.lock() = intervals;
        self.stirred.notify_one();
    }

    /// Notes how much state the last checkpoint had to write whole, as the next one will too.
    pub fn note_cost(&self, whole_state_bytes: u64) {
        *self.floor.lock() = MAX_DELAY.min(Duration::from_secs(whole_state_bytes / WHOLE_STATE_BYTES_PER_SECOND));
    }

    fn delay(&self, urgency: Urgency) -> Duration {
        if urgency == Urgency::Now {
            return Duration::ZERO;
        }
        let automatic = urgency.usual_delay().max(*self.floor.lock());
        match *self.intervals.lock() {
            Intervals { chosen: None, .. } => automatic,
            Intervals { chosen: Some(chosen), has_automatic: true } => chosen.min(automatic),
            Intervals { chosen: Some(chosen), has_automatic: false } => chosen,
        }
    }

    /// Waits until a checkpoint should be taken. Without a change there is none.
    pub async fn due(&self) {
        // When each urgency was first reached.
        let mut since = [None; Urgency::ALL.len()];
        loop {
            let level = self.urgency.load(Ordering::SeqCst);
            let mut wait = Duration::MAX;
            for (urgency, since) in Urgency::ALL.into_iter().zip(&mut since) {
                *since = (urgency as u8 <= level).then(|| since.unwrap_or_else(Instant::now));
                wait =
                    since.map_or(wait, |since: Instant| wait.min(self.delay(urgency).saturating_sub(since.elapsed())));
            }
            if wait.is_zero() {
                return;
            }
            _ = tokio::time::timeout(wait, self.stirred.notified()).await;
        }
    }
}
