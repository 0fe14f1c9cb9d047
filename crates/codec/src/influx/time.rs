//! The time of a point.

use std::collections::BTreeMap;

use brooklet_core::data::{RowError, RowRef, Timestamp, Value};
use brooklet_core::settings::{Props, SettingError};

use super::TIME_COLUMN;

const NANOS_IN_MILLI: i64 = 1_000_000;

/// The unit of the times in line protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Precision {
    const NAMES: &[(&str, Self)] =
        &[("s", Self::Seconds), ("ms", Self::Millis), ("us", Self::Micros), ("ns", Self::Nanos)];

    /// The property `precision`, if it is set.
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        props.take_choice("precision", Self::NAMES)
    }

    /// The coarsest unit in which `time` is within about 160 years of 1970. A line does not name its unit, and a time
    /// of our days fits only one.
    pub(super) fn of_time(time: i64) -> Self {
        match time.unsigned_abs() {
            ..5_000_000_000 => Self::Seconds,
            5_000_000_000..5_000_000_000_000 => Self::Millis,
            5_000_000_000_000..5_000_000_000_000_000 => Self::Micros,
            _ => Self::Nanos,
        }
    }

    pub(super) fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => NANOS_IN_MILLI,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }
}

/// When a row was made.
#[derive(Clone, Copy)]
pub struct Made {
    pub millis: Timestamp,
    /// How many rows of the same millisecond came before it.
    pub rank: i64,
}

/// Where the times of a sink's points come from.
#[derive(Debug)]
pub struct Timing {
    /// `tsFieldName`.
    pub column: Option<String>,
    /// The unit of a number in `column`.
    column_unit: Precision,
    /// The unit of the times that are written.
    pub precision: Precision,
    /// Whether a datetime in the column `time` serves where no column is named.
    takes_own_time: bool,
}

impl Timing {
    /// For a request to InfluxDB, which names the unit of its times.
    pub fn for_requests(props: &mut Props) -> Result<Self, SettingError> {
        let column: Option<String> = props.take("tsFieldName")?;
        // Points of one series and time overwrite each other, so rows that bring no time need a fine one.
        let default = if column.is_some() { Precision::Millis } else { Precision::Nanos };
        let precision = Precision::take(props)?.unwrap_or(default);
        Ok(Self { column, column_unit: precision, precision, takes_own_time: false })
    }

    /// For a payload, which cannot name the unit, and whose readers expect nanoseconds.
    pub fn for_payloads(props: &mut Props) -> Result<Self, SettingError> {
        let column: Option<String> = props.take("tsFieldName")?;
        let chosen = Precision::take(props)?;
        Ok(Self {
            takes_own_time: column.is_none(),
            column,
            column_unit: chosen.unwrap_or(Precision::Millis),
            precision: chosen.unwrap_or(Precision::Nanos),
        })
    }

    /// Whether this column is the point's time by its name and type alone, and so is no field.
    pub fn is_own_time(&self, name: &str, value: &Value) -> bool {
        self.takes_own_time && name == TIME_COLUMN && matches!(value, Value::Time(_))
    }

    /// The time of the point for `row`, in the unit of the precision.
    pub fn of(&self, row: RowRef<'_>, made: Made) -> Result<i64, RowError> {
        let unit = self.precision.nanos();
        let own = row.get(TIME_COLUMN).filter(|value| self.is_own_time(TIME_COLUMN, value)).map(|_| TIME_COLUMN);
        let Some(column) = self.column.as_deref().or(own) else {
            let start = made.millis.saturating_mul(NANOS_IN_MILLI) / unit;
            let steps_in_milli = (NANOS_IN_MILLI / unit).max(1);
            return Ok(start.saturating_add(made.rank % steps_in_milli));
        };
        let value = row.get(column).filter(|value| !value.is_null());
        let value = value.ok_or_else(|| RowError::new(format!("the row has no `{column}`, the `tsFieldName`")))?;
        let in_unit = |count: i64| count.checked_mul(self.column_unit.nanos() / unit);
        let time = match value {
            Value::Time(time) => i64::try_from(time.instant().as_nanosecond().div_euclid(i128::from(unit))).ok(),
            // eKuiper drops the fraction too.
            Value::Float(number) if number.is_finite() => in_unit(*number as i64),
            other => other.as_i64().and_then(in_unit),
        };
        time.filter(|time| time.checked_mul(unit).is_some()).ok_or_else(|| {
            RowError::new(format!(
                "`{column}` is {}, which is no time from 1678 to 2261; it must be a datetime, or a number in the unit of `precision`",
                value.describe()
            ))
        })
    }
}

/// How many rows have been counted for each of the latest milliseconds.
#[derive(Clone, Debug, Default)]
pub struct Ranks(BTreeMap<Timestamp, i64>);

impl Ranks {
    /// Rows come in order but for probes, so few are needed.
    const MAX_MILLIS: usize = 64;

    /// Counts one more row that was made at `millis`.
    pub fn next(&mut self, millis: Timestamp) -> Made {
        if self.0.len() >= Self::MAX_MILLIS && !self.0.contains_key(&millis) {
            self.0.pop_first();
        }
        let count = self.0.entry(millis).or_default();
        let made = Made { millis, rank: *count };
        *count += 1;
        made
    }
}
