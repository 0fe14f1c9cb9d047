//! The pause between attempts at something, which grows while they fail.

use std::time::Duration;

/// A schedule of growing pauses. Each is a little random, so that a fleet of gateways does not return all at once.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    multiplier: f64,
    /// The least and the most by which jitter multiplies a pause.
    least: f64,
    most: f64,
    failures: u32,
}

impl Backoff {
    /// Pauses that double, each shortened by up to a quarter.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, multiplier: 2.0, least: 0.75, most: 1.0, failures: 0 }
    }

    pub fn with_multiplier(self, multiplier: f64) -> Self {
        Self { multiplier, ..self }
    }

    /// Lengthens or shortens each pause by up to `fraction` of itself.
    pub fn with_jitter(self, fraction: f64) -> Self {
        Self { least: 1.0 - fraction, most: 1.0 + fraction, ..self }
    }

    pub fn longest(&self) -> Duration {
        self.longest
    }

    /// The pause after so many failures in a row, for a caller that counts them itself.
    pub fn pause_after(&self, failures: u32) -> Duration {
        let growth = self.multiplier.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
        let seconds = (self.first.as_secs_f64() * growth).min(self.longest.as_secs_f64());
        let jitter = self.least + (self.most - self.least) * fastrand::f64();
        Duration::try_from_secs_f64(seconds * jitter).unwrap_or(self.longest)
    }

    /// Counts a failure, and gives the pause after it.
    pub fn next_pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.pause_after(self.failures)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));

    #[test]
    fn pauses_double_up_to_the_longest_until_a_reset() {
        let mut backoff = BACKOFF.with_jitter(0.0);
        assert_eq!([(); 5].map(|()| backoff.next_pause().as_secs()), [1, 2, 4, 5, 5]);
        assert_eq!(backoff.pause_after(u32::MAX).as_secs(), 5);
        backoff.reset();
        assert_eq!(backoff.next_pause().as_secs(), 1);
    }

    #[test]
    fn jitter_spreads_pauses_within_their_bounds() {
        for (backoff, bounds) in [(BACKOFF, 3750..=5000), (BACKOFF.with_jitter(0.5), 2500..=7500)] {
            let pauses: BTreeSet<_> = (0..100).map(|_| backoff.pause_after(9).as_millis()).collect();
            assert!(pauses.len() > 10 && pauses.iter().all(|pause| bounds.contains(pause)), "{pauses:?}");
        }
    }
}
