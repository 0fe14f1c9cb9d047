//! From a row to its point: the measurement, the tags, the fields and the time.

use std::collections::BTreeMap;

use brooklet_codec::{Input, Template, parse_template};
use brooklet_connector::ConnectorContext;
use brooklet_connector::rows::let_through;
use brooklet_core::data::{Row, RowError};
use brooklet_core::diagnostic::Step;
use brooklet_core::settings::{FromProp, Props, SettingError};
use serde_json::{Map, Value as Json};

use super::line::{Integers, MEASUREMENT_DELIMITERS, NAME_DELIMITERS, write_name, write_value};
use super::time::{Made, Timing};

/// What a sink makes of each row.
pub struct PointFormat {
    pub measurement: String,
    pub timing: Timing,
    /// In the order of their names, which InfluxDB reads fastest.
    tags: BTreeMap<String, Template>,
    /// The columns that a row has only for its tags and its time.
    unstored: Vec<String>,
    integers: Integers,
}

impl PointFormat {
    pub fn take(props: &mut Props, integers: Integers, engine: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let measurement = take_measurement(props)?;
        let timing = Timing::take(props)?;
        let tags = take_tags(props, engine)?;
        let mut steering = Vec::from_iter(timing.column.clone());
        for template in tags.values() {
            steering.extend(template.reads().of_input.iter().map(|name| name.to_string()));
        }
        let unstored = let_through(props, &steering)?;
        Ok(Self { measurement, timing, tags, unstored, integers })
    }

    /// The line for `row`, with its line feed.
    pub fn line(&self, row: &Row, made: Made) -> Result<String, RowError> {
        let mut line = String::new();
        write_name(&self.measurement, MEASUREMENT_DELIMITERS, &mut line)?;
        self.write_tags(row, made, &mut line)?;
        self.write_fields(row, &mut line)?;
        line.push_str(&format!(" {}\n", self.timing.of(row, made)?));
        Ok(line)
    }

    fn write_tags(&self, row: &Row, made: Made, line: &mut String) -> Result<(), RowError> {
        for (name, template) in &self.tags {
            let mut value = String::new();
            let rendered = template.render(Input::Row(row.view()), made.millis, &mut value);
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

    fn write_fields(&self, row: &Row, line: &mut String) -> Result<(), RowError> {
        let mut count = 0;
        for (name, value) in row.view().iter() {
            if value.is_null() || self.unstored.iter().any(|unstored| unstored == name) {
                continue;
            }
            if name.is_empty() {
                return Err(RowError::new("a column has no name, and a field needs one"));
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

fn take_measurement(props: &mut Props) -> Result<String, SettingError> {
    let measurement: String = props.require("measurement")?;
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

fn take_tags(props: &mut Props, engine: ConnectorContext<'_>) -> Result<BTreeMap<String, Template>, SettingError> {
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
        let template = parse_template(&format!("the tag `{name}`"), &source, engine.limits, engine.zone)
            .map_err(|error| error.under(Step::members("tags")))?;
        tags.insert(name, template);
    }
    Ok(tags)
}
