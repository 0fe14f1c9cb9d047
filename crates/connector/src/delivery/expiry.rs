//! An action's `expiry`.

use std::time::Duration;

use brooklet_core::clock::Timeline;
use brooklet_core::data::Timestamp;

const MAX_AHEAD_MILLIS: i64 = 60_000;

/// Says which messages are too old to be sent. A step of the wall clock makes none older or younger.
pub struct Expiry {
    millis: i64,
    /// How much time a message must have left to be started. Behind a link that is too slow, the first message is
    /// always about to expire, and without a margin every delivery would be cut short.
    margin: i64,
}

/// An arrival far in the future is from before a boot that has lost the time. Its message may be of any age.
fn age(arrival: Timestamp, timeline: &Timeline) -> i64 {
    match timeline.now().saturating_sub(timeline.restate(arrival)) {
        age if age < -MAX_AHEAD_MILLIS => i64::MAX,
        age => age.max(0),
    }
}

impl Expiry {
    pub fn new(expiry: Duration) -> Self {
        Self { millis: i64::try_from(expiry.as_millis()).unwrap_or(i64::MAX), margin: 0 }
    }

    pub fn has_passed(&self, arrival: Timestamp, timeline: &Timeline) -> bool {
        age(arrival, timeline) >= self.millis - self.margin
    }

    pub fn time_left(&self, arrival: Timestamp, timeline: &Timeline) -> Duration {
        let left = self.millis.saturating_sub(age(arrival, timeline));
        Duration::from_millis(left.try_into().unwrap_or(0))
    }

    /// A delivery was cut short before it had settled anything.
    pub fn widen_margin(&mut self) {
        self.margin = (self.margin * 2).clamp(self.millis / 64, self.millis / 4);
    }

    pub fn reset_margin(&mut self) {
        self.margin = 0;
    }
}
