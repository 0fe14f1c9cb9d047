//! Times that are written as a count since 1970, in whichever unit the device chose.

use std::ops::RangeInclusive;
use std::time::Duration;

use brooklet_core::data::{CLOCK_IS_SET_FROM, Number, Timestamp};

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const DAY: i64 = 86_400_000;
const YEAR: i64 = 366 * DAY;

/// Each unit that is recognised, with the milliseconds in one of it.
const OTHER_UNITS: [(Duration, f64); 3] =
    [(Duration::from_secs(1), 1e3), (Duration::from_micros(1), 1e-3), (Duration::from_nanos(1), 1e-6)];

/// What `count` counts: the unit that puts it near its arrival, or else milliseconds.
///
/// A count that goes on from the stream's `highest` time is in milliseconds. Otherwise a counter of
/// uptime would turn into seconds after three weeks.
#[inline]
pub(super) fn likely_unit(count: f64, arrival: Timestamp, highest: Option<Timestamp>) -> Duration {
    if highest.is_some_and(|highest| (count - highest as f64).abs() <= DAY as f64) {
        return MILLISECOND;
    }
    unit_within(count, present(arrival))
}

/// What `count` counts where it is compared with the time `other`. If that is in this century, it is
/// the unit that puts the count there too, so that `seen > 1800000000` means what it seems to.
pub(super) fn unit_beside(count: f64, other: Timestamp) -> Duration {
    const YEARS_2001_TO_2099: RangeInclusive<Timestamp> = 978_307_200_000..=4_102_444_800_000;
    if YEARS_2001_TO_2099.contains(&other) { unit_within(count, YEARS_2001_TO_2099) } else { MILLISECOND }
}

#[inline]
fn unit_within(count: f64, times: RangeInclusive<Timestamp>) -> Duration {
    let fitting = OTHER_UNITS.iter().find(|(_, millis)| times.contains(&((count * millis) as Timestamp)));
    fitting.map_or(MILLISECOND, |(unit, _)| *unit)
}

/// The times that a row which arrives at `arrival` can be expected to have.
#[inline]
fn present(arrival: Timestamp) -> RangeInclusive<Timestamp> {
    if arrival >= CLOCK_IS_SET_FROM {
        return arrival - YEAR..=arrival.saturating_add(YEAR);
    }
    // A gateway that boots in 1970 knows only that this release is in use.
    CLOCK_IS_SET_FROM - YEAR..=CLOCK_IS_SET_FROM + 20 * YEAR
}

/// The instant that is `count` units after the start of 1970. `None` beyond the year 9999.
pub(super) fn instant(count: Number, unit: Duration) -> Option<jiff::Timestamp> {
    let nanos = match count {
        Number::Integer(count) => count.checked_mul(unit.as_nanos().try_into().ok()?)?,
        Number::Float(count) if !count.is_finite() => return None,
        Number::Float(count) if unit == MILLISECOND => (count as i128).checked_mul(1_000_000)?,
        // The digits of a float beyond the microsecond are noise.
        Number::Float(count) => ((count * (unit.as_nanos() as f64 / 1e3)).round() as i128).checked_mul(1000)?,
    };
    let second = nanos.div_euclid(1_000_000_000).try_into().ok()?;
    jiff::Timestamp::new(second, nanos.rem_euclid(1_000_000_000) as i32).ok()
}

/// The number that `text` spells in digits, perhaps with a fraction.
pub(super) fn count_in(text: &str) -> Option<Number> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    text.parse().map(Number::Integer).ok().or_else(|| text.parse().map(Number::Float).ok())
}
