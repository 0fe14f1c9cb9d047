//! Reading a value as an instant.

use std::time::Duration;

use brooklet_core::data::{DateTime, Number, RowError, Timestamp, Value};
use jiff::tz::TimeZone;

use super::TimePattern;
use super::epoch::{self, DAY, MILLISECOND};
use super::scalar::bare_text;
use super::scan::{Fields, scan_by_pattern, scan_usual_forms};
use crate::{Context, ExprError};

/// Reads a datetime, a count since 1970, or text.
#[derive(Clone, Debug)]
pub struct TimeReader {
    pattern: Option<TimePattern>,
    zone: TimeZone,
    /// What a number counts, if that was declared.
    unit: Option<Duration>,
}

impl TimeReader {
    /// Text that does not fit `pattern` is still tried as ISO 8601 and the other usual forms.
    pub fn new(pattern: Option<&str>, zone: &TimeZone) -> Result<Self, ExprError> {
        let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(TimePattern::new).transpose();
        Ok(Self { pattern: pattern?, ..Self::in_zone(zone) })
    }

    pub fn in_zone(zone: &TimeZone) -> Self {
        Self { pattern: None, zone: zone.clone(), unit: None }
    }

    /// Declares what a number counts. With `None`, its arrival decides.
    pub fn counting_in(self, unit: Option<Duration>) -> Self {
        Self { unit, ..self }
    }

    /// Takes every number for milliseconds.
    pub fn counting_millis(self) -> Self {
        self.counting_in(Some(MILLISECOND))
    }

    /// Reads a value that has no arrival. Its number counts milliseconds unless a unit was declared.
    pub fn read(&self, value: &Value) -> Result<DateTime, RowError> {
        let unit = self.unit.unwrap_or(MILLISECOND);
        read(value, self.pattern.as_ref(), &self.zone, |fields| fields.resolve(&self.zone, None), |_| unit)
    }

    /// Reads a value of a row, and takes from `arrival` what it lacks: a unit, a year or a date.
    pub fn read_near(&self, value: &Value, arrival: Timestamp) -> Result<DateTime, RowError> {
        self.read_in_stream(value, arrival, None)
    }

    /// Reads a row's event time. `highest` is the highest time of its stream so far.
    #[inline]
    pub fn event_time(
        &self,
        value: &Value,
        arrival: Timestamp,
        highest: Option<Timestamp>,
    ) -> Result<Timestamp, RowError> {
        // Well within the years that a time can have.
        const MAX_PLAIN_MILLIS: u64 = 1 << 47;
        if let Value::Int(count) | Value::Whole(count) = *value
            && count.unsigned_abs() < MAX_PLAIN_MILLIS
            && self.unit_of(count as f64, arrival, highest) == MILLISECOND
        {
            return Ok(count);
        }
        let count = bare_text(value).and_then(|text| self.count_in(text, arrival));
        let counted = count.and_then(|count| epoch::instant(count, self.unit_of(count.to_f64(), arrival, highest)));
        match counted {
            Some(instant) => Ok(DateTime::in_zone(instant, &TimeZone::UTC).millis()),
            None => self.read_in_stream(value, arrival, highest).map(DateTime::millis),
        }
    }

    #[inline]
    fn unit_of(&self, count: f64, arrival: Timestamp, highest: Option<Timestamp>) -> Duration {
        self.unit.unwrap_or_else(|| epoch::likely_unit(count, arrival, highest))
    }

    /// The count that an event time spells in digits, unless they fit the pattern or are a date such
    /// as `20260604`. Unlike elsewhere, `2000` is no year.
    fn count_in(&self, text: &str, arrival: Timestamp) -> Option<Number> {
        let count = epoch::count_in(text)?;
        let may_be_date =
            self.unit.is_none() && matches!(text.len(), 8 | 14) && (text.starts_with("19") || text.starts_with("20"));
        let fields = self.pattern.as_ref().and_then(|pattern| scan_by_pattern(text, pattern));
        let fields = fields.or_else(|| may_be_date.then(|| scan_usual_forms(text))?);
        fields.and_then(|fields| self.resolve_near(fields, arrival)).is_none().then_some(count)
    }

    fn read_in_stream(
        &self,
        value: &Value,
        arrival: Timestamp,
        highest: Option<Timestamp>,
    ) -> Result<DateTime, RowError> {
        let resolve = |fields| self.resolve_near(fields, arrival);
        read(value, self.pattern.as_ref(), &self.zone, resolve, |count| self.unit_of(count, arrival, highest))
    }

    /// Text that lacks a year or a date takes it from `arrival`, or from the day before where that
    /// comes closer, as for a reading that was sent just before midnight.
    fn resolve_near(&self, fields: Fields, arrival: Timestamp) -> Option<DateTime> {
        fields.resolve(&self.zone, None).or_else(|| {
            let times = [arrival, arrival.saturating_sub(DAY)].map(|day| fields.resolve(&self.zone, Some(day)));
            times.into_iter().flatten().min_by_key(|time| time.millis().abs_diff(arrival))
        })
    }
}

/// As [`TimeReader::read`], and a time of day with no date is today's.
pub fn read_time(value: &Value, cx: &Context<'_>) -> Result<DateTime, RowError> {
    read(value, None, &cx.env.zone, |fields| fields.resolve(&cx.env.zone, Some(cx.now)), |_| MILLISECOND)
}

/// As [`read_time`], for a value that is compared with `other`, whose century gives a number its unit.
pub fn read_time_beside(value: &Value, other: DateTime, cx: &Context<'_>) -> Result<DateTime, RowError> {
    let resolve = |fields: Fields| fields.resolve(&cx.env.zone, Some(cx.now));
    read(value, None, &cx.env.zone, resolve, |count| epoch::unit_beside(count, other.millis()))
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
    unit_of: impl Fn(f64) -> Duration,
) -> Result<DateTime, RowError> {
    let counted = |count: Number| Some(DateTime::in_zone(epoch::instant(count, unit_of(count.to_f64()))?, zone));
    let time = match value {
        Value::Time(time) => Some(*time),
        _ if let Some(text) = bare_text(value) => pattern
            .and_then(|pattern| scan_by_pattern(text, pattern).and_then(resolve))
            .or_else(|| scan_usual_forms(text).and_then(resolve))
            .or_else(|| epoch::count_in(text).and_then(counted)),
        _ => value.as_number().and_then(counted),
    };
    time.ok_or_else(|| {
        let form = pattern.map_or("2024-02-29T12:34:56Z", TimePattern::source);
        RowError::new(format_args!(
            "{} is not a time: use epoch milliseconds up to the year 9999, or text like {form}",
            value.describe()
        ))
    })
}
