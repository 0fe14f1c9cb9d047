//! An action's `maxRate`.

use std::time::Duration;

use tokio::time::Instant;

/// Messages leave in bursts of this much time's worth, so that a high rate needs no timer for each.
const MIN_BURST: Duration = Duration::from_millis(50);
const MAX_BURST: Duration = Duration::from_secs(1);

/// A token bucket. On a link with long round trips its bursts grow to one round trip's worth, or the rate could
/// not be reached.
pub(super) struct RateLimit {
    per_second: f64,
    tokens: f64,
    refilled: Instant,
    /// Of the last two deliveries. The shorter one counts, so that one stall is not followed by a flood.
    round_trips: [Duration; 2],
}

impl RateLimit {
    pub fn new(per_second: f64, now: Instant) -> Self {
        Self { per_second, tokens: 1.0, refilled: now, round_trips: [Duration::ZERO; 2] }
    }

    /// How many messages may leave now, or else when one may.
    pub fn allowance(&mut self, now: Instant) -> Result<usize, Instant> {
        let burst = self.round_trips[0].min(self.round_trips[1]).clamp(MIN_BURST, MAX_BURST);
        // The fraction of a token makes up for a timer that fires late.
        let capacity = (self.per_second * burst.as_secs_f64()).max(1.2);
        let earned = self.per_second * (now - self.refilled).as_secs_f64();
        self.tokens = capacity.min(self.tokens + earned);
        self.refilled = now;
        if self.tokens >= 1.0 {
            return Ok(self.tokens as usize);
        }
        let wait = Duration::from_secs_f64((1.0 - self.tokens) / self.per_second);
        Err(now + wait.max(Duration::from_millis(1)))
    }

    pub fn spend(&mut self, messages: usize) {
        self.tokens -= messages as f64;
    }

    pub fn note_round_trip(&mut self, duration: Duration) {
        self.round_trips = [self.round_trips[1], duration];
    }
}
