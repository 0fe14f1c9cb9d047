//! Where the ticks of a repeating window fall.
//!
//! As in eKuiper, they count from the start of the local second, minute, hour or day that encloses
//! the first instant. Only those of a size written as a duration count from the epoch. Days, and
//! hours that divide a day, are counted on the local clock, so they keep to its midnight.

use std::ops::Range;

use brooklet_core::data::Timestamp;
use brooklet_sql::TimeUnit;
use jiff::tz::TimeZone;

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

#[derive(Clone, Copy, Debug)]
pub struct Period {
    /// At least 1.
    pub millis: i64,
    pub unit: TimeUnit,
}

impl Period {
    /// The ticks of a window whose first instant is `time`.
    pub fn ticks_from(self, time: Timestamp, zone: &TimeZone) -> Ticks<'_> {
        if self.follows_local_clock() {
            return self.ticks_through(time, zone);
        }
        self.ticks_through(self.enclosing_start(time, zone).unwrap_or(0), zone)
    }

    /// The ticks of which `tick` is one.
    pub fn ticks_through(self, tick: Timestamp, zone: &TimeZone) -> Ticks<'_> {
        let mut ticks = Ticks { period: self.millis, origin: tick, zone: None };
        if self.follows_local_clock() {
            ticks.zone = Some(zone);
            let local = ticks.local(tick);
            ticks.origin = local - local.rem_euclid(DAY);
        }
        ticks
    }

    /// Where a tick that was set in another zone belongs in this one. That is the tick before it if
    /// the `last_row` came earlier than that, and else the nearer one.
    pub fn realign(self, tick: Timestamp, last_row: Option<Timestamp>, zone: &TimeZone) -> Timestamp {
        // Any midnight will do for a period of several days.
        let step = if self.unit == TimeUnit::Day { Self { millis: DAY, ..self } } else { self };
        if !step.has_fixed_ticks() {
            return tick;
        }
        let Range { start, end } = step.ticks_from(tick, zone).around(tick);
        let is_still_ahead = last_row.is_some_and(|last_row| last_row < start);
        if is_still_ahead || tick - start <= end - tick { start } else { end }
    }

    fn follows_local_clock(self) -> bool {
        self.unit == TimeUnit::Day || (self.unit == TimeUnit::Hour && DAY % self.millis == 0)
    }

    /// Whether the ticks are the same whichever instant comes first.
    pub fn has_fixed_ticks(self) -> bool {
        self.enclosing_millis().is_none_or(|enclosing| enclosing % self.millis == 0)
    }

    fn enclosing_millis(self) -> Option<i64> {
        let enclosing = match self.unit {
            TimeUnit::EpochMillisecond => return None,
            TimeUnit::Millisecond => TimeUnit::Second,
            TimeUnit::Second => TimeUnit::Minute,
            TimeUnit::Minute => TimeUnit::Hour,
            TimeUnit::Hour | TimeUnit::Day => TimeUnit::Day,
        };
        Some(enclosing.millis() as i64)
    }

    fn enclosing_start(self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = time + offset_at(time, zone);
        Some(time - local.rem_euclid(self.enclosing_millis()?))
    }
}

/// Instants that are a whole number of periods from an origin, on a local clock or in UTC.
#[derive(Clone, Copy)]
pub struct Ticks<'a> {
    period: i64,
    /// The local time of one tick.
    origin: i64,
    /// `None` where the periods are of one length, whatever the local clock does.
    zone: Option<&'a TimeZone>,
}

impl Ticks<'_> {
    /// The first tick after `time`.
    #[inline]
    pub fn after(self, time: Timestamp) -> Timestamp {
        self.instant(self.local_tick_after(time))
    }

    /// From the last tick up to and including `time`, to the first after it.
    #[inline]
    pub fn around(self, time: Timestamp) -> Range<Timestamp> {
        let next = self.local_tick_after(time);
        self.instant(next - self.period)..self.instant(next)
    }

    /// The ticks that each come `length` before one of these.
    pub fn earlier_by(self, length: i64) -> Self {
        Self { origin: self.origin - length, ..self }
    }

    /// Where the window of this `length` starts that ends at the tick `end`.
    #[inline]
    pub fn start_of(self, end: Timestamp, length: i64) -> Timestamp {
        self.instant(self.local_tick_after(end - 1) - length)
    }

    #[inline]
    fn local_tick_after(self, time: Timestamp) -> i64 {
        let local = self.local(time);
        let mut tick = local - (local - self.origin).rem_euclid(self.period) + self.period;
        // Around a change of offset, local times and instants are not in the same order.
        while self.instant(tick) <= time {
            tick += self.period;
        }
        while self.instant(tick - self.period) > time {
            tick -= self.period;
        }
        tick
    }

    #[inline]
    fn offset(self, time: Timestamp) -> i64 {
        match self.zone {
            None => 0,
            // A shift by whole hours is ignored, so that the hour which the clock repeats has a window of its own.
            Some(zone) if self.period == HOUR => offset_at(time, zone).rem_euclid(HOUR),
            Some(zone) => offset_at(time, zone),
        }
    }

    #[inline]
    fn local(self, time: Timestamp) -> i64 {
        time + self.offset(time)
    }

    /// When the clock first shows `local`. If it skips that time, when it would have shown it.
    #[inline]
    fn instant(self, local: i64) -> Timestamp {
        let by_earlier_offset = local - self.offset(local - DAY);
        let by_later_offset = local - self.offset(local + DAY);
        let is_after_change = self.local(by_earlier_offset) != local && self.local(by_later_offset) == local;
        if is_after_change { by_later_offset } else { by_earlier_offset }
    }
}

/// In milliseconds. Beyond the year 9999 it is that of UTC.
fn offset_at(time: Timestamp, zone: &TimeZone) -> i64 {
    jiff::Timestamp::from_millisecond(time).map_or(0, |instant| i64::from(zone.to_offset(instant).seconds()) * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(size: i64, unit: TimeUnit, zone: &str, time: &str, tick: &str) {
        let millis = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let period = Period { millis: size * unit.millis() as i64, unit };
        assert_eq!(period.ticks_from(millis(time), &TimeZone::get(zone).unwrap()).after(millis(time)), millis(tick));
    }

    #[test]
    fn ticks_count_from_the_enclosing_local_unit() {
        check(10, TimeUnit::Second, "UTC", "2024-06-10T06:00:10Z", "2024-06-10T06:00:20Z");
        check(7, TimeUnit::Second, "UTC", "2024-06-10T06:00:58Z", "2024-06-10T06:01:03Z");
        check(300, TimeUnit::Millisecond, "UTC", "1969-12-31T23:59:59.1Z", "1969-12-31T23:59:59.3Z");
        check(20, TimeUnit::Minute, "Asia/Kolkata", "2024-06-10T11:05+05:30", "2024-06-10T11:20+05:30");
        check(8, TimeUnit::Hour, "Europe/Berlin", "2024-06-10T09:00+02", "2024-06-10T16:00+02");
        check(2, TimeUnit::Day, "America/New_York", "2024-06-10T23:00-04", "2024-06-12T00:00-04");
    }
}
