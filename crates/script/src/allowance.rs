//! How long the next call of a function may run.
//!
//! A script that loops on every row would make its rule slow, and that holds up the other readers of its stream. So
//! each overrun cuts what the next calls get, down to a few times what the good calls have needed.

use std::time::{Duration, Instant};

/// An overrun divides the bounds by this.
const CUT: u32 = 8;
/// The bounds stay this many times above the most steps that a call has taken and succeeded.
const HEADROOM: u64 = 4;
/// The bounds are full again this long after their first cut. Later overruns do not put that off, since they may be
/// good calls that the cut has caused to fail.
const RECOVERY: Duration = Duration::from_secs(10);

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

pub struct Allowance {
    bounds: Bounds,
    most_steps_needed: u64,
    first_cut: Option<Instant>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { bounds: Bounds::FULL, most_steps_needed: 0, first_cut: None }
    }
}

impl Allowance {
    pub fn bounds(&mut self, now: Instant) -> Bounds {
        if self.first_cut.take_if(|cut| now.duration_since(*cut) >= RECOVERY).is_some() {
            self.bounds = Bounds::FULL;
        }
        self.bounds
    }

    pub fn note_success(&mut self, steps: u64) {
        self.most_steps_needed = self.most_steps_needed.max(steps);
    }

    pub fn note_overrun(&mut self, now: Instant) {
        let least_steps = (self.most_steps_needed * HEADROOM).clamp(Bounds::LEAST.steps, Bounds::FULL.steps);
        self.bounds.steps = (self.bounds.steps / u64::from(CUT)).max(least_steps);
        // A script whose good calls are long keeps its time.
        if least_steps == Bounds::LEAST.steps {
            self.bounds.time = (self.bounds.time / CUT).max(Bounds::LEAST.time);
        }
        self.first_cut.get_or_insert(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overruns_cut_the_bounds_to_what_good_calls_need_for_a_while() {
        let now = Instant::now();
        let mut allowance = Allowance::default();
        (0..5).for_each(|_| allowance.note_overrun(now));
        assert_eq!(allowance.bounds(now), Bounds::LEAST);
        allowance.note_overrun(now + RECOVERY / 2);
        assert_eq!(allowance.bounds(now + RECOVERY), Bounds::FULL);

        allowance.note_success(1_000_000);
        (0..5).for_each(|_| allowance.note_overrun(now));
        assert_eq!(allowance.bounds(now), Bounds { steps: 4_000_000, ..Bounds::FULL });
    }
}
