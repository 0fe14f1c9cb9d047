//! Times on their way to and from a database.
//!
//! A row's text without a zone is a local time, in the gateway's zone. A column without a zone is in the session's,
//! which only the server knows. So an instant stays a [`Value::Time`], for the driver's SQL to convert.

use brooklet_core::data::{DateTime, Value};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.6f";

/// What a value says about a time.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    Instant(Timestamp),
    /// What a clock shows, with no zone.
    Local(civil::DateTime),
}

impl Moment {
    /// A number is epoch milliseconds.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Time(time) => Some(Self::Instant(time.instant())),
            Value::Str(text) => Self::parse(text),
            _ => Timestamp::from_millisecond(value.as_i64()?).ok().map(Self::Instant),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let has_zone = text.get(10..).is_some_and(|time| time.contains(['+', '-', 'Z', 'z']));
        if has_zone { text.parse().ok().map(Self::Instant) } else { text.parse().ok().map(Self::Local) }
    }

    pub fn instant(self, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Instant(instant) => Some(instant),
            Self::Local(local) => zone.to_timestamp(local).ok(),
        }
    }

    pub fn local(self, zone: &TimeZone) -> civil::DateTime {
        match self {
            Self::Instant(instant) => zone.to_datetime(instant),
            Self::Local(local) => local,
        }
    }
}

pub(super) fn instant_value(instant: Timestamp) -> Value {
    DateTime::new(instant, Offset::UTC).into()
}

pub(super) fn local_text(local: civil::DateTime) -> String {
    local.strftime(TIME_FORMAT).to_string()
}

/// With no mark of its zone.
pub(super) fn utc_text(time: DateTime) -> String {
    time.instant().strftime(TIME_FORMAT).to_string()
}
