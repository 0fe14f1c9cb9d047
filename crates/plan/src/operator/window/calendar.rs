//! Where the windows of a `CALENDARWINDOW` start, in the server's zone.
//!
//! A local time that summer time skips means the instant after the gap, and one that comes twice means the first.
//! Invariant: by those rules a later local time is never an earlier instant, so the windows cover all time once.

use std::ops::Range;

use brooklet_core::data::Timestamp;
use brooklet_sql::{Calendar, TimeUnit};
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Period;

/// Stands for a start beyond the year 9999, which no row reaches. Sums with it do not overflow.
const FAR_FUTURE: Timestamp = Timestamp::MAX / 4;

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const DAY_SECONDS: i64 = 86_400;

/// The week of the epoch began this many days before it, on a Monday.
const DAYS_SINCE_MONDAY: i64 = 3;

pub fn window_around(calendar: &Calendar, time: Timestamp, zone: &TimeZone) -> Range<Timestamp> {
    let starts = match calendar {
        // An hour that the clock repeats is a window of its own.
        Calendar::Hour => {
            return Period { millis: 3_600_000, unit: TimeUnit::Hour }.ticks_from(time, zone).around(time);
        }
        Calendar::Recording => return -FAR_FUTURE..FAR_FUTURE,
        Calendar::Day => Starts::Daily(&[0]),
        Calendar::TimesOfDay(times) => Starts::Daily(times),
        Calendar::Week => Starts::Weekly,
        Calendar::Month => Starts::Monthly { months: 1 },
        Calendar::Year => Starts::Monthly { months: 12 },
    };
    let time = time.clamp(-FAR_FUTURE, FAR_FUTURE - 1);
    let start = |number: i64| {
        let instant = starts.local_time(number).and_then(|local| instant_of(local, zone));
        instant.unwrap_or(if number < 0 { -FAR_FUTURE } else { FAR_FUTURE })
    };
    let nearest = if time < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    let mut number = starts.number_of(zone.to_datetime(jiff::Timestamp::from_millisecond(time).unwrap_or(nearest)));
    // Around a change of offset, the local clock may point at a neighbour.
    while start(number) > time {
        number -= 1;
    }
    while start(number + 1) <= time {
        number += 1;
    }
    start(number)..start(number + 1)
}

/// The local times at which windows start, numbered from the epoch.
enum Starts<'a> {
    /// At these seconds after each midnight.
    Daily(&'a [u32]),
    Weekly,
    Monthly {
        months: i64,
    },
}

impl Starts<'_> {
    /// The number of the last start up to and including `local`.
    fn number_of(&self, local: DateTime) -> i64 {
        let seconds = local.duration_since(EPOCH).as_secs();
        let day = seconds.div_euclid(DAY_SECONDS);
        match *self {
            Self::Daily(times) => {
                let passed = times.partition_point(|&time| i64::from(time) <= seconds.rem_euclid(DAY_SECONDS));
                day * times.len() as i64 + passed as i64 - 1
            }
            Self::Weekly => (day + DAYS_SINCE_MONDAY).div_euclid(7),
            Self::Monthly { months } => {
                (i64::from(local.year() - EPOCH.year()) * 12 + i64::from(local.month() - 1)).div_euclid(months)
            }
        }
    }

    /// `None` outside the years -9999 to 9999.
    fn local_time(&self, number: i64) -> Option<DateTime> {
        let seconds = match *self {
            Self::Daily(times) => {
                let count = times.len() as i64;
                number.div_euclid(count) * DAY_SECONDS + i64::from(times[number.rem_euclid(count) as usize])
            }
            Self::Weekly => (number * 7 - DAYS_SINCE_MONDAY) * DAY_SECONDS,
            Self::Monthly { months } => {
                return EPOCH.checked_add(jiff::Span::new().try_months(number * months).ok()?).ok();
            }
        };
        EPOCH.checked_add(SignedDuration::from_secs(seconds)).ok()
    }
}

fn instant_of(local: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    let instant = match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            offset.to_timestamp(local).ok()?
        }
        // Read by the later offset, the time lies before the change, so the next change is the gap's.
        AmbiguousOffset::Gap { after, .. } => zone.following(after.to_timestamp(local).ok()?).next()?.timestamp(),
    };
    Some(instant.as_millisecond())
}
