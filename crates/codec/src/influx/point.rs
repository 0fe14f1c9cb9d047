//! From a row to its point: the measurement, the tags, the fields and the time.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{RowError, RowRef, Value};
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{FromProp, Limits, Props, SettingError};
use jiff::tz::TimeZone;
use serde_json::{Map, Value as Json};

use super::line::{Integers, MEASUREMENT_DELIMITERS, NAME_DELIMITERS, write_name, write_value};
use super::time::{Made, Precision, Timing};
use super::{MEASUREMENT_COLUMN, TIME_COLUMN};
use crate::{Input, Template, let_through, parse_template};

/// What a sink makes of each row.
#[derive(Debug)]
pub struct PointFormat {
    /// `None` where each row has its own, in a column.
    measurement: Option<String>,
    timing: Timing,
    /// In the order of their names, which InfluxDB reads fastest.
    tags: BTreeMap<String, Template>,
    /// The columns that are not written as fields, since a row has them only for the other parts of its point.
    unstored: Vec<String>,
    integers: Integers,
}

impl PointFormat {
    /// For a sink that writes to InfluxDB itself.
    pub fn for_requests(
        props: &mut Props,
        integers: Integers,
        limits: &Limits,
        zone: &TimeZone,
    ) -> Result<Self, SettingError> {
        let measurement = Some(checked_measurement(props.require("measurement")?)?);
        let timing = Timing::for_requests(props)?;
        let tags = take_tags(props, limits, zone)?;
        let unstored = let_through(props, &steering_columns(&timing, &tags))?;
        Ok(Self { measurement, timing, tags, unstored, integers })
    }

    /// For the format `influx`. By default it writes the rows that the format reads as the points that they were.
    pub fn for_payloads(props: &mut Props, limits: &Limits, zone: &TimeZone) -> Result<Self, SettingError> {
        let measurement = props.take("measurement")?.map(checked_measurement).transpose()?;
        let timing = Timing::for_payloads(props)?;
        let tags = take_tags(props, limits, zone)?;
        let mut steering = steering_columns(&timing, &tags);
        steering.extend([MEASUREMENT_COLUMN, TIME_COLUMN].map(String::from));
        steering.compact_sort();
        steering.dedup();
        let mut unstored = let_through(props, &steering)?;
        unstored.extend(measurement.is_none().then(|| MEASUREMENT_COLUMN.to_owned()));
        unstored.extend(tags.keys().chain(&timing.column).cloned());
        Ok(Self { measurement, timing, tags, unstored, integers: Integers::AsIntegers })
    }

    /// The property `measurement`.
    pub fn measurement(&self) -> Option<&str> {
        self.measurement.as_deref()
    }

    /// The unit of the times that it writes.
    pub fn precision(&self) -> Precision {
        self.timing.precision
    }

    /// The line for `row`, without a line feed.
    pub fn line(&self, row: RowRef<'_>, made: Made) -> Result<String, RowError> {
        let mut line = String::new();
        let measurement = self.measurement().map_or_else(|| own_measurement(row), Ok)?;
        write_name(measurement, MEASUREMENT_DELIMITERS, &mut line)?;
        self.write_tags(row, made, &mut line)?;
        self.write_fields(row, &mut line)?;
        line.push_str(&format!(" {}", self.timing.of(row, made)?));
        Ok(line)
    }

    fn write_tags(&self, row: RowRef<'_>, made: Made, line: &mut String) -> Result<(), RowError> {
        for (name, template) in &self.tags {
            let mut value = String::new();
            let rendered = template.render(Input::Row(row), made.millis, &mut value);
            rendered.map_err(|reason| RowError::new(format!("the tag `{name}` fails at {reason}")))?;
            // Line protocol has no empty tag.
            if !value.is_empty() {
                line.push(',');
                write_name(name, NAME_DELIMITERS, line)?;
                line.push('=');
                write_name(&value, NAME_DELIMITERS, line)?;
            }
        }
        Ok(())
    }

    fn write_fields(&self, row: RowRef<'_>, line: &mut String) -> Result<(), RowError> {
        let mut count = 0;
        for (name, value) in row.iter() {
            let is_unstored = self.unstored.iter().any(|unstored| unstored == name);
            if value.is_null() || is_unstored || self.timing.is_own_time(name, value) {
                continue;
            }
            if name.is_empty() {
                return Err(RowError::new("a column has no name, and a field needs one"));
            }
            if count == 0 && name.starts_with('\t') {
                return Err(RowError::new("the name of a field cannot start with a tab; rename the column"));
            }
            line.push(if count == 0 { ' ' } else { ',' });
            write_name(name, NAME_DELIMITERS, line)?;
            line.push('=');
            write_value(name, value, self.integers, line)?;
            count += 1;
        }
        if count == 0 {
            return Err(RowError::new("a point needs a field that is not null; filter such rows out with WHERE"));
        }
        Ok(())
    }
}

/// The columns that the time and the tags are made from.
fn steering_columns(timing: &Timing, tags: &BTreeMap<String, Template>) -> Vec<String> {
    let mut columns = Vec::from_iter(timing.column.clone());
    for template in tags.values() {
        columns.extend(template.reads().of_input.iter().map(|name| name.to_string()));
    }
    columns
}

fn own_measurement(row: RowRef<'_>) -> Result<&str, RowError> {
    match row.get(MEASUREMENT_COLUMN).and_then(Value::as_str) {
        Some(name) if name.starts_with(|first: char| first != '#' && !first.is_ascii_whitespace()) => Ok(name),
        Some(name) => Err(RowError::new(format!("the measurement {name:?} is empty, or starts with a space or `#`"))),
        None => Err(RowError::new(
            "a point needs a measurement; set the property `measurement`, or select a string as `measurement`",
        )),
    }
}

fn checked_measurement(measurement: String) -> Result<String, SettingError> {
    let refusal = |why: &str| SettingError::about("measurement", format!("`measurement` {why}"));
    if measurement.contains("{{") {
        return Err(refusal("cannot be a template; put what varies in `tags`"));
    }
    if measurement.trim_start().starts_with('#') {
        return Err(refusal("cannot start with `#`, which makes a line a comment"));
    }
    write_name(&measurement, MEASUREMENT_DELIMITERS, &mut String::new())
        .map_err(|error| SettingError::about("measurement", error.to_string()))?;
    Ok(measurement)
}

fn take_tags(props: &mut Props, limits: &Limits, zone: &TimeZone) -> Result<BTreeMap<String, Template>, SettingError> {
    let written: Map<String, Json> = props.take_or("tags", Map::new())?;
    let mut tags = BTreeMap::new();
    for (name, value) in written {
        if name.is_empty() || name == "time" {
            return Err(SettingError::about("tags", "a name in `tags` cannot be empty or `time`"));
        }
        write_name(&name, NAME_DELIMITERS, &mut String::new())
            .map_err(|error| SettingError::about("tags", error.to_string()))?;
        let Some(source) = String::from_prop(&value) else {
            return Err(SettingError::about("tags", format!("`{name}` in `tags` must be a string")));
        };
        let template = parse_template(&format!("the tag `{name}`"), &source, limits, zone)
            .map_err(|error| error.under(Step::members("tags")))?;
        tags.insert(name, template);
    }
    Ok(tags)
}
