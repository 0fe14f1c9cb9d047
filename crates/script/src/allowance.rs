//! How long the next call of a function may run.
//!
//! A script that loops on every row would make its rule slow, and that holds up all who send to its stream. So calls
//! that overrun may take only a share of the time, and past that share the bounds are cut to what good calls have needed.
//!
//! Invariant: within that share, an overrun changes nothing for any other call.

use std::time::{Duration, Instant};

/// Overruns may take one part in this many of the time.
const SHARE: u32 = 4;
/// What overruns may take at once, before their share counts.
const BURST: Duration = Duration::from_secs(6);
/// Cut bounds are this many times the most steps that a call has taken and succeeded.
const HEADROOM: u64 = 4;

/// When a call is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Turns of loops and calls of functions, which are the same on any machine under any load.
    pub steps: u64,
    /// For steps that each take long.
    pub time: Duration,
}

impl Bounds {
    pub const FULL: Self = Self { steps: 50_000_000, time: Duration::from_secs(2) };
    const LEAST: Self = Self { steps: 100_000, time: Duration::from_millis(500) };
}

/// A leaky bucket of the time that one function's overruns have taken.
#[derive(Default)]
pub struct Allowance {
    most_steps_needed: u64,
    /// When the bucket will have run empty.
    empty_at: Option<Instant>,
}

impl Allowance {
    pub fn bounds(&self, now: Instant) -> Bounds {
        if self.empty_at.is_none_or(|empty_at| empty_at <= now + BURST * SHARE) {
            return Bounds::FULL;
        }
        match self.most_steps_needed * HEADROOM {
            steps if steps <= Bounds::LEAST.steps => Bounds::LEAST,
            // A script whose good calls are long keeps its time.
            steps => Bounds { steps: steps.min(Bounds::FULL.steps), ..Bounds::FULL },
        }
    }

    pub fn note_success(&mut self, steps: u64) {
        self.most_steps_needed = self.most_steps_needed.max(steps);
    }

    /// For a call that had the full bounds. One that was cut short does not count, since it may have been a good one.
    pub fn note_overrun(&mut self, started: Instant, ended: Instant) {
        let empty_at = self.empty_at.map_or(started, |empty_at| empty_at.max(started));
        self.empty_at = Some(empty_at + (ended - started) * SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Bounds::FULL.time;

    #[test]
    fn overruns_within_their_share_cut_nothing() {
        let mut allowance = Allowance::default();
        let mut now = Instant::now();
        for _ in 0..100 {
            allowance.note_overrun(now, now + LONG);
            assert_eq!(allowance.bounds(now + LONG), Bounds::FULL);
            now += LONG * SHARE;
        }
    }

    #[test]
    fn overruns_past_their_share_cut_the_bounds_to_what_good_calls_need_for_a_while() {
        let mut allowance = Allowance::default();
        let mut now = Instant::now();
        for _ in 0..5 {
            assert_eq!(allowance.bounds(now), Bounds::FULL);
            allowance.note_overrun(now, now + LONG);
            now += LONG;
        }
        assert_eq!(allowance.bounds(now), Bounds::LEAST);
        allowance.note_success(1_000_000);
        assert_eq!(allowance.bounds(now), Bounds { steps: 4_000_000, ..Bounds::FULL });
        assert_eq!(allowance.bounds(now + LONG * (SHARE - 1)), Bounds::FULL);
    }
}
