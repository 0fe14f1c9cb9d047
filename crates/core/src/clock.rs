//! The time as an engine sees it: the wall clock, or one that a test winds forward.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::data::{Timestamp, now};

/// How long a wait goes without looking at the wall clock, which may have been set meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    #[default]
    Wall,
    /// Follows the runtime's timer, so that pausing the runtime's time pauses this.
    Virtual { start: Timestamp, origin: Instant },
    /// As `Virtual`, but stands still except during [`ManualClock::pass`].
    Wound(&'static ManualClock),
}

/// Lets a paused runtime's timer run on, to find out that every task is idle, with no time passing for rules.
#[derive(Debug)]
pub struct ManualClock(Mutex<ClockAdvance>);

/// The clock reads `until` once the runtime's timer has reached `end`.
#[derive(Debug)]
struct ClockAdvance {
    until: Timestamp,
    end: Instant,
}

impl ManualClock {
    /// Its few bytes are never freed, which keeps [`Clock`] a plain value.
    pub fn new(start: Timestamp) -> &'static Self {
        Box::leak(Box::new(Self(Mutex::new(ClockAdvance { until: start, end: Instant::now() }))))
    }

    pub async fn pass(&self, duration: Duration) {
        let until = self.now() + duration.as_millis() as Timestamp;
        let end = Instant::now() + duration;
        *self.0.lock() = ClockAdvance { until, end };
        tokio::time::sleep_until(end).await;
    }

    #[cold]
    fn now(&self) -> Timestamp {
        let ClockAdvance { until, end } = *self.0.lock();
        until - end.saturating_duration_since(Instant::now()).as_millis() as Timestamp
    }
}

impl Clock {
    pub fn virtual_from(start: Timestamp) -> Self {
        Self::Virtual { start, origin: Instant::now() }
    }

    #[inline]
    pub fn now(self) -> Timestamp {
        match self {
            Self::Wall => now(),
            Self::Virtual { start, origin } => start + origin.elapsed().as_millis() as Timestamp,
            Self::Wound(manual_clock) => manual_clock.now(),
        }
    }

    pub async fn sleep_until(self, deadline: Timestamp) {
        while let Ok(millis @ 1..) = u64::try_from(deadline.saturating_sub(self.now())) {
            tokio::time::sleep(Duration::from_millis(millis).min(MAX_SLEEP)).await;
        }
    }
}
