//! Notices when the wall clock is set, by comparing it with the monotonic clock.
//!
//! Invariant: a step is recorded before any reading of the new time is handed out. So a time that was read from a
//! [`Clock`](super::Clock) lies wholly before a recorded step or wholly after it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::data::Timestamp;

/// Two clocks that differ by less than this many milliseconds were only read at different moments.
const MIN_STEP: i64 = 100;
/// A wall time counts as read at one moment if the monotonic clock moved no further than this meanwhile.
const MAX_READ_MILLIS: i64 = 10;
const KEPT_STEPS: usize = 16;

/// One setting of the wall clock, such as NTP makes after a boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockStep {
    /// In milliseconds. It is negative where the clock was set back.
    pub by: i64,
    /// What the clock shows after the step.
    pub now: Timestamp,
}

impl ClockStep {
    /// What the clock would show without the step.
    pub fn before(self) -> Timestamp {
        self.now - self.by
    }

    /// Restates a time from before the step, so that it is as long ago as it was.
    pub fn apply(self, time: &mut Timestamp) {
        *time = time.saturating_add(self.by);
    }
}

/// The wall clock at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub now: Timestamp,
    /// The sum of the clock's steps so far.
    pub stepped: i64,
}

/// The steps of one wall clock.
#[derive(Debug)]
pub(super) struct Steps {
    /// What the wall clock showed, before any step, when the monotonic clock showed 0.
    origin: Timestamp,
    total: AtomicI64,
    /// The oldest first.
    recent: Mutex<VecDeque<ClockStep>>,
    pub noticed: Notify,
}

impl Steps {
    pub fn new(origin: Timestamp) -> Self {
        Self { origin, total: AtomicI64::new(0), recent: Mutex::default(), noticed: Notify::new() }
    }

    #[inline]
    pub fn read(&self, wall: impl Fn() -> Timestamp, monotonic: impl Fn() -> i64) -> Reading {
        let stepped = self.total.load(Ordering::Acquire);
        let now = wall();
        match (now - self.origin - stepped - monotonic()).abs() < MIN_STEP {
            true => Reading { now, stepped },
            false => self.read_closely(&wall, &monotonic),
        }
    }

    /// Tells a step from a thread that was descheduled between its two readings.
    #[cold]
    fn read_closely(&self, wall: &dyn Fn() -> Timestamp, monotonic: &dyn Fn() -> i64) -> Reading {
        let mut recent = self.recent.lock();
        let (now, elapsed) = loop {
            let elapsed = monotonic();
            let now = wall();
            if monotonic() - elapsed <= MAX_READ_MILLIS {
                break (now, elapsed);
            }
        };
        let stepped = self.total.load(Ordering::Acquire);
        let by = now - self.origin - stepped - elapsed;
        if by.abs() < MIN_STEP {
            return Reading { now, stepped };
        }
        if recent.len() == KEPT_STEPS {
            recent.pop_front();
        }
        recent.push_back(ClockStep { by, now });
        self.total.store(stepped + by, Ordering::Release);
        drop(recent);
        self.noticed.notify_waiters();
        Reading { now, stepped: stepped + by }
    }

    pub fn timeline(&self, now: Timestamp) -> Timeline {
        Timeline { steps: self.recent.lock().iter().copied().collect(), now }
    }
}

/// The recent steps of the wall clock, for restating the times that were read before them.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The oldest first.
    steps: Vec<ClockStep>,
    now: Timestamp,
}

impl Timeline {
    pub(super) fn without_steps(now: Timestamp) -> Self {
        Self { steps: Vec::new(), now }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whatever was stamped before this time is more than `millis` old, however the clock has been set since.
    pub fn horizon(&self, millis: i64) -> Timestamp {
        let plain = self.now.saturating_sub(millis);
        let mut shown = plain;
        for step in self.steps.iter().rev() {
            if shown >= step.now {
                break;
            }
            shown = shown.saturating_sub(step.by);
        }
        shown.min(plain)
    }

    /// What the clock would have shown instead of `time`, had it been set as it is now.
    ///
    /// A time that the clock has shown twice is taken for the later one. One that it never showed is left alone.
    pub fn restate(&self, time: Timestamp) -> Timestamp {
        let mut end = self.now;
        let mut moved = 0;
        for step in self.steps.iter().rev() {
            if (step.now..=end).contains(&time) {
                return time + moved;
            }
            end = step.before() + MAX_READ_MILLIS;
            moved += step.by;
        }
        if time <= end { time.saturating_add(moved) } else { time }
    }
}
