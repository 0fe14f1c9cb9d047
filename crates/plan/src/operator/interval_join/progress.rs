//! How far each side of a join has come: its watermark, and whether it has fallen silent.
//!
//! A watermark has two parts. The *floor* follows from the side's own rows and never falls. The
//! rest is assumed, from the clock, and is withdrawn when a silent side speaks again. Neither part
//! passes the clock, so a device whose clock is fast cannot make the rows of the others late.
//!
//! Invariant: silence is measured in time spent listening. While a side could still fall idle, a
//! deadline is never more than a tick away, so a call that comes long after it shows that the rule
//! was stopped or held up meanwhile.

use std::time::Duration;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{CLOCK_IS_SET_FROM, StateError, StateReader, StateWriter, Timestamp};

use crate::operator::Side;

/// A door that never opens sends nothing, so a join does not wait for ever unless told to.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
pub const CENTURY: i64 = 36_525 * 86_400_000;
/// Times lie within this of 1970, and durations are shorter, so no sum of a few overflows.
const FARTHEST: i64 = 1 << 56;
/// The watermark of a side of which nothing is known.
pub const NEVER: Timestamp = -(1 << 60);
const TICK: i64 = 1000;
/// A time this far behind the clock is no straggler: the clock has been set back.
const SET_BACK: i64 = 60_000;

pub fn in_range(time: i64) -> i64 {
    time.clamp(-FARTHEST, FARTHEST)
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(CENTURY as u128) as i64
}

pub fn is_known(mark: Timestamp) -> bool {
    mark > NEVER / 2
}

/// Where a side's times come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Own,
    Arrival,
    /// From an earlier join, whose rows may be older than its watermarks by `lag`.
    Upstream {
        lag: i64,
    },
}

/// In milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct WaitPolicy {
    pub late_tolerance: i64,
    pub idle_timeout: Option<i64>,
    /// False where the caller does not keep deadlines, so that a gap says nothing about waiting.
    pub discounts_waits: bool,
    /// False where the rows' times have nothing to do with the clock, as in a recording.
    pub follows_clock: bool,
}

impl WaitPolicy {
    /// A timeout of zero is none.
    pub fn new(late_tolerance: Duration, idle_timeout: Option<Duration>) -> Self {
        let idle_timeout = idle_timeout.map(millis).filter(|&timeout| timeout > 0);
        Self { late_tolerance: millis(late_tolerance), idle_timeout, discounts_waits: true, follows_clock: true }
    }
}

struct Lane {
    timing: Timing,
    highest: Timestamp,
    floor: Timestamp,
    /// What `listened` was when its last row came.
    heard: i64,
}

pub struct Progress {
    lanes: [Lane; 2],
    wait_policy: WaitPolicy,
    /// The latest arrival or deadline.
    clock: Timestamp,
    /// The latest deadline: every row that arrived before it has been taken.
    drained: Timestamp,
    listened: i64,
    /// The deadline that was last asked for.
    due: Option<Timestamp>,
}

impl Progress {
    pub fn new(timings: [Timing; 2], wait_policy: WaitPolicy) -> Self {
        let lanes = timings.map(|timing| Lane { timing, highest: NEVER, floor: NEVER, heard: 0 });
        Self { lanes, wait_policy, clock: NEVER, drained: NEVER, listened: 0, due: Some(0) }
    }

    pub fn clock(&self) -> Timestamp {
        self.clock
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.due
    }

    pub fn highest(&self, side: Side) -> Timestamp {
        self.lanes[side].highest
    }

    pub fn timing(&self, side: Side) -> Timing {
        self.lanes[side].timing
    }

    /// Takes a row's arrival time, and says whether the clock moved.
    #[inline]
    pub fn observe(&mut self, now: Timestamp) -> bool {
        let now = in_range(now);
        if (self.clock - SET_BACK..=self.clock).contains(&now) {
            return false;
        }
        let attended = match self.due {
            Some(due) if self.wait_policy.discounts_waits && now > due + TICK => due,
            _ => now,
        };
        if is_known(self.clock) {
            self.listened = in_range(self.listened + (attended - self.clock).max(0));
        }
        self.clock = now;
        self.drained = self.drained.min(now);
        self.due = Some(now + TICK);
        self.raise_floor(0);
        self.raise_floor(1);
        true
    }

    /// The latest that a side's time can be.
    #[inline]
    fn cap(&self) -> Timestamp {
        if self.wait_policy.follows_clock && self.clock >= CLOCK_IS_SET_FROM { self.clock } else { FARTHEST }
    }

    /// Moves the floor of a side that has its own times up to the highest of them, or to the clock.
    #[inline]
    fn raise_floor(&mut self, side: Side) {
        let cap = self.cap();
        let lane = &mut self.lanes[side];
        if lane.timing == Timing::Own {
            lane.floor = lane.floor.max(lane.highest.min(cap) - self.wait_policy.late_tolerance);
        }
    }

    /// Whether only the clock keeps the side's floor from rising.
    fn is_ahead_of_clock(&self, side: Side) -> bool {
        let lane = &self.lanes[side];
        lane.timing == Timing::Own && lane.highest > self.cap()
    }

    pub fn resume_at(&mut self, now: Timestamp) {
        self.clock = in_range(now);
    }

    /// Whether the side's times come from the gateway's clock. An earlier join's do if they are compared with such.
    pub fn goes_by_arrival(&self, side: Side) -> bool {
        match self.timing(side) {
            Timing::Own => false,
            Timing::Arrival => true,
            Timing::Upstream { .. } => self.timing(1 - side) == Timing::Arrival,
        }
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        if !is_known(self.clock) {
            return;
        }
        let moved = |time: Timestamp| if is_known(time) { in_range(time + step.by) } else { time };
        self.clock = moved(self.clock);
        self.drained = moved(self.drained);
        self.due = self.due.map(moved);
        for side in 0..self.lanes.len() {
            if self.goes_by_arrival(side) {
                let lane = &mut self.lanes[side];
                lane.highest = moved(lane.highest);
                lane.floor = moved(lane.floor);
            }
        }
    }

    pub fn observe_deadline(&mut self, now: Timestamp) {
        self.observe(now);
        self.drained = self.clock;
    }

    #[inline]
    pub fn hear(&mut self, side: Side, time: Timestamp) {
        if self.is_idle(0) && self.is_idle(1) {
            // This may be the end of an outage, with the other side's backlog still to come.
            self.lanes[1 - side].heard = self.listened;
        }
        let lane = &mut self.lanes[side];
        lane.heard = self.listened;
        lane.highest = lane.highest.max(time);
        self.raise_floor(side);
    }

    /// Takes a watermark that came with a side's rows.
    pub fn raise(&mut self, side: Side, mark: Timestamp) {
        let lane = &mut self.lanes[side];
        let lag = if let Timing::Upstream { lag } = lane.timing { lag } else { 0 };
        lane.floor = lane.floor.max(in_range(mark) - lag);
    }

    #[inline]
    pub fn is_late(&self, side: Side, time: Timestamp) -> bool {
        let lane = &self.lanes[side];
        lane.timing == Timing::Own && time < lane.floor
    }

    #[inline]
    pub fn is_idle(&self, side: Side) -> bool {
        self.wait_policy.idle_timeout.is_some_and(|timeout| self.silence(side) >= timeout)
    }

    #[inline]
    fn silence(&self, side: Side) -> i64 {
        self.listened - self.lanes[side].heard
    }

    /// Whether the side's watermark moves with the clock.
    #[inline]
    fn is_adrift(&self, side: Side) -> bool {
        match self.lanes[side].timing {
            Timing::Own => self.is_idle(side),
            Timing::Arrival => true,
            Timing::Upstream { .. } => !is_known(self.lanes[side].floor) && self.is_idle(side),
        }
    }

    /// No row with an earlier time is expected of this side.
    #[inline]
    pub fn watermark(&self, side: Side) -> Timestamp {
        let lane = &self.lanes[side];
        let tolerance = self.wait_policy.late_tolerance;
        if !self.is_adrift(side) {
            return lane.floor;
        }
        let present = |side: Side| self.cap().min(self.lanes[side].highest + self.silence(side));
        match lane.timing {
            Timing::Own => lane.floor.max(present(0).max(present(1)) - tolerance),
            Timing::Arrival => self.drained.max(self.clock - tolerance),
            Timing::Upstream { lag } => present(1 - side) - tolerance - lag,
        }
    }

    /// Sets the next deadline. `awaited[side]` is the watermark of that side which would release a
    /// row. `is_followed` says that a later step goes by these watermarks.
    pub fn schedule(&mut self, awaited: [Option<Timestamp>; 2], is_followed: bool) {
        let wait = |side: Side| {
            let mark = self.watermark(side);
            let moves_with_clock = self.is_adrift(side) || self.is_ahead_of_clock(side);
            let until_idle = self.wait_policy.idle_timeout.map(|timeout| timeout - self.silence(side));
            let until_idle = until_idle.filter(|&left| left > 0);
            if moves_with_clock && is_known(mark) {
                let mark = if self.timing(side) == Timing::Arrival { self.clock } else { mark };
                let tick = self.wait_policy.idle_timeout.unwrap_or(TICK).min(TICK);
                return awaited[side]
                    .map(|awaited| awaited - mark)
                    .into_iter()
                    .chain(is_followed.then_some(tick))
                    .chain(until_idle.filter(|_| !self.is_adrift(side)))
                    .min();
            }
            until_idle
        };
        let soonest = wait(0).into_iter().chain(wait(1)).min();
        self.due = soonest.map(|wait| self.clock.max(0) + wait.clamp(1, TICK));
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.clock, (self.drained, self.listened)));
        self.lanes.iter().for_each(|lane| into.put(&(lane.highest, (lane.floor, lane.heard))));
    }

    pub fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        let mut next = || from.get::<i64>().map(|time| if is_known(time) { in_range(time) } else { NEVER });
        (self.clock, self.drained, self.listened) = (next()?, next()?, next()?.max(0));
        for lane in &mut self.lanes {
            (lane.highest, lane.floor, lane.heard) = (next()?, next()?, next()?.clamp(0, self.listened));
        }
        // So the time until the next call counts as a wait.
        self.due = Some(self.clock.max(0));
        Ok(())
    }
}
