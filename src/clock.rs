//! The time as an engine sees it: the wall clock, or one that a test winds forward.

use std::time::Duration;

use tokio::time::Instant;

use crate::data::{Timestamp, now};

/// How long a wait goes without looking at the wall clock, which may have been set meanwhile.
const LONGEST_NAP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    #[default]
    Wall,
    /// Follows the runtime's timer, so that pausing the runtime's time pauses this.
    Virtual { start: Timestamp, origin: Instant },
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
        }
    }

    pub async fn sleep_until(self, deadline: Timestamp) {
        while let Ok(millis @ 1..) = u64::try_from(deadline.saturating_sub(self.now())) {
            tokio::time::sleep(Duration::from_millis(millis).min(LONGEST_NAP)).await;
        }
    }
}
