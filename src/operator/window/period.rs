//! Where the ticks of a repeating window fall.
//!
//! As in eKuiper, they count from the start of the local second, minute, hour or day that encloses
//! the first instant. Only those of a size written as a duration count from the epoch.

use jiff::tz::TimeZone;

use crate::data::Timestamp;
use crate::sql::TimeUnit;

#[derive(Clone, Copy, Debug)]
pub struct Period {
    /// At least 1.
    pub millis: i64,
    pub unit: TimeUnit,
}

impl Period {
    /// The first tick after `time`, for a window whose first instant that is.
    pub fn first_tick_after(self, time: Timestamp, zone: &TimeZone) -> Timestamp {
        next_tick(time, self.enclosing_start(time, zone).unwrap_or(0), self.millis)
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
        let instant = jiff::Timestamp::from_millisecond(time).ok()?;
        let local = time + i64::from(zone.to_offset(instant).seconds()) * 1000;
        Some(time - local.rem_euclid(self.enclosing_millis()?))
    }
}

/// The first instant after `time` that is a whole number of periods from `tick`.
#[inline]
pub fn next_tick(time: Timestamp, tick: Timestamp, period: i64) -> Timestamp {
    time - (time - tick).rem_euclid(period) + period
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(size: i64, unit: TimeUnit, zone: &str, time: &str, tick: &str) {
        let millis = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let period = Period { millis: size * unit.millis() as i64, unit };
        assert_eq!(period.first_tick_after(millis(time), &TimeZone::get(zone).unwrap()), millis(tick));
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
