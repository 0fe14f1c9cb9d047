//! The time of a point.

use std::collections::BTreeMap;

use brooklet_core::data::{Row, RowError, Timestamp, Value};
use brooklet_core::settings::{Props, SettingError};

const NANOS_IN_MILLI: i64 = 1_000_000;

/// The unit of the times in a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Precision {
    const NAMES: &[(&str, Self)] =
        &[("s", Self::Seconds), ("ms", Self::Millis), ("us", Self::Micros), ("ns", Self::Nanos)];

    fn nanos(self) -> i64 {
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
pub struct Timing {
    /// `tsFieldName`.
    pub column: Option<String>,
    pub precision: Precision,
}

impl Timing {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let column: Option<String> = props.take("tsFieldName")?;
        // Points of one series and time overwrite each other, so rows that bring no time need a fine one.
        let default = if column.is_some() { Precision::Millis } else { Precision::Nanos };
        let precision = props.take_choice("precision", Precision::NAMES)?.unwrap_or(default);
        Ok(Self { column, precision })
    }

    /// The time of the point for `row`, in the unit of the precision.
    pub fn of(&self, row: &Row, made: Made) -> Result<i64, RowError> {
        let unit = self.precision.nanos();
        let Some(column) = &self.column else {
            let start = made.millis.saturating_mul(NANOS_IN_MILLI) / unit;
            let steps_in_milli = (NANOS_IN_MILLI / unit).max(1);
            return Ok(start.saturating_add(made.rank % steps_in_milli));
        };
        let value = row.get(column).filter(|value| !value.is_null());
        let value = value.ok_or_else(|| RowError::new(format!("the row has no `{column}`, the `tsFieldName`")))?;
        let time = match value {
            Value::Time(time) => i64::try_from(time.instant().as_nanosecond().div_euclid(i128::from(unit))).ok(),
            // eKuiper drops the fraction too.
            Value::Float(number) if number.is_finite() => Some(*number as i64),
            other => other.as_i64(),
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
#[derive(Clone, Default)]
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
