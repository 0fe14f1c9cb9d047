//! Reading a value as an instant.

use jiff::tz::TimeZone;

use super::TimePattern;
use super::scalar::bare_text;
use super::scan::{Fields, scan_by_pattern, scan_usual_forms};
use crate::data::{DateTime, RowError, Timestamp, Value};
use crate::expr::{Context, ExprError};

/// Reads a datetime, a number of epoch milliseconds, or text.
#[derive(Clone, Debug)]
pub struct TimeReader {
    pattern: Option<TimePattern>,
    zone: TimeZone,
}

impl TimeReader {
    /// Text that does not fit `pattern` is still tried as ISO 8601 and the other usual forms.
    pub fn new(pattern: Option<&str>, zone: &TimeZone) -> Result<Self, ExprError> {
        let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(TimePattern::new).transpose();
        Ok(Self { pattern: pattern.map_err(ExprError)?, zone: zone.clone() })
    }

    pub fn in_zone(zone: &TimeZone) -> Self {
        Self { pattern: None, zone: zone.clone() }
    }

    pub fn read(&self, value: &Value) -> Result<DateTime, RowError> {
        read(value, self.pattern.as_ref(), &self.zone, |fields| fields.resolve(&self.zone, None))
    }

    /// Text that lacks a year or a date takes it from `arrival`, or from the day before where that
    /// comes closer, as for a reading that was sent just before midnight.
    pub fn read_near(&self, value: &Value, arrival: Timestamp) -> Result<DateTime, RowError> {
        const DAY: i64 = 86_400_000;
        read(value, self.pattern.as_ref(), &self.zone, |fields| {
            fields.resolve(&self.zone, None).or_else(|| {
                let times = [arrival, arrival.saturating_sub(DAY)].map(|day| fields.resolve(&self.zone, Some(day)));
                times.into_iter().flatten().min_by_key(|time| time.millis().abs_diff(arrival))
            })
        })
    }

    #[inline]
    pub fn millis(&self, value: &Value, arrival: Timestamp) -> Result<Timestamp, RowError> {
        match *value {
            // Well within the years that `read` allows.
            Value::Int(millis) | Value::Whole(millis) if millis.unsigned_abs() < 1 << 47 => Ok(millis),
            _ => self.read_near(value, arrival).map(DateTime::millis),
        }
    }
}

/// As [`TimeReader::read`], and a time of day with no date is today's.
pub fn read_time(value: &Value, cx: &Context<'_>) -> Result<DateTime, RowError> {
    read(value, None, &cx.env.zone, |fields| fields.resolve(&cx.env.zone, Some(cx.now)))
}

/// The date and time on the clock where `time` is shown.
pub fn civil(time: DateTime) -> jiff::civil::DateTime {
    time.offset().to_datetime(time.instant())
}

fn read(
    value: &Value,
    pattern: Option<&TimePattern>,
    zone: &TimeZone,
    resolve: impl Fn(Fields) -> Option<DateTime> + Copy,
) -> Result<DateTime, RowError> {
    let time = match value {
        Value::Time(time) => Some(*time),
        _ if let Some(text) = bare_text(value) => pattern
            .and_then(|pattern| scan_by_pattern(text, pattern).and_then(resolve))
            .or_else(|| scan_usual_forms(text).and_then(resolve)),
        Value::Float(float) if float.is_finite() => DateTime::from_millis(*float as i64, zone),
        _ => value.as_i64().and_then(|millis| DateTime::from_millis(millis, zone)),
    };
    time.ok_or_else(|| {
        let form = pattern.map_or("2024-02-29T12:34:56Z", TimePattern::source);
        RowError::new(format_args!(
            "{} is not a time: use epoch milliseconds up to the year 9999, or text like {form}",
            value.describe()
        ))
    })
}
