//! The time as an engine sees it: the wall clock, or one that a test winds forward.
//!
//! The wall clock may be set at any moment, so the difference of two of its times is no duration. Code that only
//! measures durations takes [`Clock::steady`]. Code that needs both follows the clock's [steps](ClockStep).

mod steps;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::steps::Steps;
pub use self::steps::{ClockStep, Reading, Timeline};
use crate::data::{Timestamp, now};

/// How long a wait goes without looking at the wall clock, which may have been set meanwhile.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// How soon an idle engine notices a step. A shorter sleep is not worth interrupting.
const WATCH_PERIOD: Duration = Duration::from_millis(500);

static SYSTEM: LazyLock<SystemClock> =
    LazyLock::new(|| SystemClock { origin: std::time::Instant::now(), steps: Steps::new(now()) });

struct SystemClock {
    origin: std::time::Instant,
    steps: Steps,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    #[default]
    Wall,
    /// Follows the runtime's timer, so that pausing the runtime's time pauses this.
    Virtual { start: Timestamp, origin: Instant },
    /// As `Virtual`, but stands still except during [`ManualClock::pass`].
    Wound(&'static ManualClock),
    /// As `Virtual`, but a test can set it.
    Settable(&'static SettableClock),
}

/// A wall clock on the runtime's timer, which a test sets as NTP would.
#[derive(Debug)]
pub struct SettableClock {
    origin: Instant,
    /// The time at `origin`, as the clock is set now.
    start: AtomicI64,
    steps: Steps,
}

impl SettableClock {
    /// Its few bytes are never freed, which keeps [`Clock`] a plain value.
    pub fn new(start: Timestamp) -> &'static Self {
        Box::leak(Box::new(Self { origin: Instant::now(), start: start.into(), steps: Steps::new(start) }))
    }

    pub fn step(&self, millis: i64) {
        self.start.fetch_add(millis, Ordering::Relaxed);
        self.read();
    }

    #[cold]
    fn read(&self) -> Reading {
        let elapsed = || self.origin.elapsed().as_millis() as i64;
        self.steps.read(|| self.start.load(Ordering::Relaxed) + elapsed(), elapsed)
    }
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

    /// A monotonic clock that starts `ahead` milliseconds ahead of this one. A clock that nobody can set is its own.
    pub fn steady(self, ahead: i64) -> Self {
        if self.can_be_set() { Self::virtual_from(self.now().saturating_add(ahead)) } else { self }
    }

    pub fn can_be_set(self) -> bool {
        self.steps().is_some()
    }

    #[inline]
    pub fn now(self) -> Timestamp {
        self.read().now
    }

    #[inline]
    pub fn read(self) -> Reading {
        let now = match self {
            Self::Wall => return SYSTEM.steps.read(now, || SYSTEM.origin.elapsed().as_millis() as i64),
            Self::Settable(clock) => return clock.read(),
            Self::Virtual { start, origin } => start + origin.elapsed().as_millis() as Timestamp,
            Self::Wound(manual_clock) => manual_clock.now(),
        };
        Reading { now, stepped: 0 }
    }

    pub fn timeline(self) -> Timeline {
        let now = self.now();
        self.steps().map_or_else(|| Timeline::without_steps(now), |steps| steps.timeline(now))
    }

    fn steps(self) -> Option<&'static Steps> {
        match self {
            Self::Wall => Some(&SYSTEM.steps),
            Self::Settable(clock) => Some(&clock.steps),
            Self::Virtual { .. } | Self::Wound(_) => None,
        }
    }

    /// Returns early if the clock is set meanwhile, since the caller may then have another deadline.
    pub async fn sleep_until(self, deadline: Timestamp) {
        self.sleep_unless_set(deadline, self.read().stepped).await;
    }

    /// As [`Clock::sleep_until`], for a deadline that was worked out when the clock had `stepped` so far.
    pub async fn sleep_unless_set(self, deadline: Timestamp, stepped: i64) {
        loop {
            let noticed = self.steps().map(|steps| steps.noticed.notified());
            let reading = self.read();
            if reading.now >= deadline || reading.stepped != stepped {
                return;
            }
            let nap = Duration::from_millis(deadline.abs_diff(reading.now)).min(MAX_SLEEP);
            match noticed.filter(|_| nap > WATCH_PERIOD) {
                Some(noticed) => _ = tokio::time::timeout(nap, noticed).await,
                None => tokio::time::sleep(nap).await,
            }
        }
    }

    /// Keeps reading the system's clock, so that sleepers hear of a step even while nothing else happens.
    pub async fn watch(self) {
        if !matches!(self, Self::Wall) {
            return;
        }
        let mut stepped = self.read().stepped;
        loop {
            tokio::time::sleep(WATCH_PERIOD).await;
            let by = self.read().stepped - stepped;
            stepped += by;
            if by != 0 {
                tracing::warn!("the system's clock was set by {:+.1} s; durations are not affected", by as f64 / 1e3);
            }
        }
    }
}
