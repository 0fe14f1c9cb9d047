//! Instants: the engine's millisecond clock, and the date-time value of SQL.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::tz::{Offset, TimeZone};

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// The start of the year of this release. A clock before it has not been set, and cannot tell what is the future.
pub const CLOCK_IS_SET_FROM: Timestamp = 1_767_225_600_000;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// Reads the wall clock. Operators never call this: they are handed the time.
pub fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Timestamp)
}

/// An instant, and the UTC offset that it is shown in.
#[derive(Clone, Copy, Debug)]
pub struct DateTime {
    // Not a `jiff::Timestamp` and an offset: their padding would make `Value` larger.
    second: i64,
    nanosecond: i32,
    offset_seconds: i32,
}

impl DateTime {
    pub fn new(instant: jiff::Timestamp, offset: Offset) -> Self {
        Self { second: instant.as_second(), nanosecond: instant.subsec_nanosecond(), offset_seconds: offset.seconds() }
    }

    pub fn in_zone(instant: jiff::Timestamp, zone: &TimeZone) -> Self {
        Self::new(instant, zone.to_offset(instant))
    }

    /// `None` outside the years -9999 to 9999.
    pub fn from_millis(millis: Timestamp, zone: &TimeZone) -> Option<Self> {
        jiff::Timestamp::from_millisecond(millis).ok().map(|instant| Self::in_zone(instant, zone))
    }

    pub fn instant(self) -> jiff::Timestamp {
        jiff::Timestamp::new(self.second, self.nanosecond).unwrap_or_default()
    }

    pub fn offset(self) -> Offset {
        Offset::from_seconds(self.offset_seconds).unwrap_or(Offset::UTC)
    }

    pub fn millis(self) -> Timestamp {
        self.second * 1000 + i64::from(self.nanosecond.div_euclid(1_000_000))
    }

    /// As Go prints a time: `2024-02-29 12:34:56.789 +0000 UTC`.
    pub fn go_text(self) -> String {
        let zoned = self.instant().to_zoned_datetime(TimeZone::fixed(self.offset()));
        zoned.strftime("%Y-%m-%d %H:%M:%S%.f %z %Z").to_string()
    }
}

/// RFC 3339.
impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset_seconds {
            0 => write!(f, "{}", self.instant()),
            _ => write!(f, "{}", self.instant().display_with_offset(self.offset())),
        }
    }
}
