//! What a query's `WHERE` says about which recorded rows it needs.
//!
//! Invariant: a row or block is ruled out only if `WHERE` would drop all of it. Wherever that is in doubt, it is read.

use std::ops::RangeInclusive;

use brooklet_core::data::{DataType, RowRef, Text, Timestamp, Value};
use brooklet_expr::TimeReader;

use super::conditions::{Comparison, Direction, Subject};
use crate::{PlanOptions, Relation, TimestampPath};

const HOUR: i64 = 3_600_000;
/// A count since 1970 that is further than this from the present may be in another unit.
const NEAR: i64 = 300 * 24 * HOUR;
/// Times sort as their texts do within this much: some leave their seconds out, and clocks skip an hour in spring.
const TEXT_SLACK: i64 = HOUR + 60_000;

/// The limits that a query sets on the rows of one input.
#[derive(Clone, Default)]
pub struct Bounds {
    /// No row that arrived before this is needed.
    pub since: Option<Timestamp>,
    /// No row that arrived at this time or later is needed.
    pub until: Option<Timestamp>,
    /// The earliest event time that is asked for. It says nothing of when the rows arrived.
    pub earliest_event: Option<Timestamp>,
    /// The latest.
    pub latest_event: Option<Timestamp>,
    columns: Vec<ColumnBound>,
}

#[derive(Clone)]
struct ColumnBound {
    column: Text,
    /// Whether the column is the stream's `TIMESTAMP`.
    is_event_time: bool,
    direction: Direction,
    limit: Limit,
}

#[derive(Clone)]
enum Limit {
    /// The column is compared as it came. A declared `BIGINT` has lost its fraction by then.
    Value { value: Value, is_truncated: bool },
    /// The column is read as a time, by the unit that puts it near `present`.
    Time { millis: Timestamp, reader: TimeReader, present: Timestamp },
}

impl Bounds {
    /// Adds a term of a `WHERE` that sees the rows of `stream` as they are.
    pub(crate) fn add(&mut self, comparison: &Comparison, stream: &Relation, options: &PlanOptions) {
        let Comparison { subject, direction, constant } = comparison;
        let time_column = TimestampPath::of(stream).and_then(|path| path.plain_column().cloned());
        let column = match subject {
            Subject::Arrival => return self.add_arrival(*direction, constant),
            Subject::EventTime => time_column.clone(),
            Subject::Column(name) => Some(name.clone()),
        };
        let Some(column) = column.filter(|column| !stream.options.topic_levels.has(column)) else { return };
        let Some((direction, limit)) = limit_on(&column, comparison, stream, options) else { return };
        let is_event_time = time_column.as_ref() == Some(&column);
        let event_time = match &limit {
            Limit::Time { millis, .. } => Some(*millis),
            Limit::Value { value, .. } => near(&TimeReader::in_zone(&options.zone), value, options.started),
        };
        match event_time.filter(|_| is_event_time) {
            Some(time) if direction == Direction::AtLeast => self.earliest_event = self.earliest_event.max(Some(time)),
            Some(time) => self.latest_event = Some(self.latest_event.map_or(time, |known| known.min(time))),
            None => {}
        }
        self.columns.push(ColumnBound { column, is_event_time, direction, limit });
    }

    fn add_arrival(&mut self, direction: Direction, constant: &Value) {
        let Some(millis) = millis_of(constant) else { return };
        let until = match direction {
            Direction::AtLeast => {
                self.since = self.since.max(Some(millis));
                return;
            }
            Direction::Below if is_whole_millis(constant) => millis,
            Direction::Below | Direction::AtMost => millis.saturating_add(1),
        };
        self.until = Some(self.until.map_or(until, |known| known.min(until)));
    }

    /// For a query with state, which the rows that `WHERE` drops can still change. Only time narrows what that reads.
    pub(super) fn keep_only_times(&mut self) {
        self.columns.retain(|bound| bound.is_event_time);
    }

    /// The columns by whose values rows can be ruled out.
    pub fn columns(&self) -> impl Iterator<Item = &Text> {
        self.columns.iter().map(|bound| &bound.column)
    }

    /// Whether a block may hold a row that is needed, given the range of one of its columns. Where that is of texts, they
    /// must all be times that have one separator and one offset.
    pub fn may_match(&self, column: &str, range: RangeInclusive<&Value>) -> bool {
        let (least, greatest) = range.into_inner();
        self.columns.iter().filter(|bound| bound.column == column).all(|bound| bound.may_match(least, greatest))
    }

    /// Whether the row may be needed.
    pub fn admits(&self, row: RowRef<'_>) -> bool {
        self.columns.iter().all(|bound| row.get(&bound.column).is_none_or(|value| bound.admits(value)))
    }
}

fn limit_on(
    column: &Text,
    Comparison { subject, direction, constant }: &Comparison,
    stream: &Relation,
    options: &PlanOptions,
) -> Option<(Direction, Limit)> {
    let field = stream.schema.field(column);
    let declared = field.map(|field| &field.data_type);
    let is_plain =
        matches!(declared, None | Some(DataType::BigInt | DataType::Float | DataType::String | DataType::DateTime));
    let pattern = stream.options.timestamp_format.as_ref();
    let sorts_by_day = pattern.is_none_or(|pattern| pattern.to_lowercase().starts_with("yyyy-mm-dd"));
    if !is_plain || !sorts_by_day || field.is_some_and(|field| field.default.is_some()) {
        return None;
    }
    let present = options.asked_at?;
    let reader = stream.time_reader(&options.zone).ok()?;
    let millis = match (subject, constant) {
        (Subject::EventTime, _) | (_, Value::Time(_)) => millis_of(constant)?,
        _ if declared == Some(&DataType::DateTime) => {
            constant.as_number()?;
            near(&TimeReader::in_zone(&options.zone), constant, present)?
        }
        _ => {
            let is_truncated = declared == Some(&DataType::BigInt);
            return Some((*direction, Limit::Value { value: constant.clone(), is_truncated }));
        }
    };
    let is_rounded = *direction == Direction::Below && !is_whole_millis(constant);
    Some((if is_rounded { Direction::AtMost } else { *direction }, Limit::Time { millis, reader, present }))
}

fn millis_of(constant: &Value) -> Option<Timestamp> {
    match constant {
        Value::Time(time) => Some(time.millis()),
        Value::Int(millis) | Value::Whole(millis) => Some(*millis),
        _ => None,
    }
}

fn is_whole_millis(constant: &Value) -> bool {
    match constant {
        Value::Time(time) => time.instant().subsec_nanosecond() % 1_000_000 == 0,
        other => matches!(other, Value::Int(_) | Value::Whole(_)),
    }
}

/// The time that `value` stands for, if that is near `present`.
fn near(reader: &TimeReader, value: &Value, present: Timestamp) -> Option<Timestamp> {
    reader.read_near(value, present).ok().map(|time| time.millis()).filter(|time| (time - present).abs() < NEAR)
}

/// Whether the text starts as `2026-03-14` does, so that it needs no arrival to be read.
fn is_dated(value: &Value) -> bool {
    let is_digit_at = |at: usize, byte: &u8| if at == 4 || at == 7 { *byte == b'-' } else { byte.is_ascii_digit() };
    let start = value.as_str().and_then(|text| text.as_bytes().get(..10));
    start.is_some_and(|start| start.iter().enumerate().all(|(at, byte)| is_digit_at(at, byte)))
}

impl ColumnBound {
    fn admits(&self, value: &Value) -> bool {
        match &self.limit {
            Limit::Time { millis, reader, present } if is_dated(value) => {
                near(reader, value, *present).is_none_or(|time| self.overlaps(time..=time, *millis))
            }
            _ => self.may_match(value, value),
        }
    }

    fn may_match(&self, least: &Value, greatest: &Value) -> bool {
        let ends = [least, greatest];
        match &self.limit {
            Limit::Value { value, is_truncated } => {
                let is_comparable = |end: &&Value| match end {
                    Value::Int(_) | Value::Whole(_) => value.as_number().is_some(),
                    Value::Float(float) => value.as_number().is_some() && !is_truncated && !float.is_nan(),
                    Value::Str(_) => value.as_str().is_some(),
                    _ => false,
                };
                !ends.iter().all(is_comparable) || self.overlaps(least..=greatest, value)
            }
            Limit::Time { millis, reader, present } => {
                let slack = match ends.map(|end| end.as_number().map(|number| number.to_f64())) {
                    // Counts in two units are not in the order of their times.
                    [Some(least), Some(greatest)] if greatest < 10.0 * least => 0,
                    _ if ends.into_iter().all(is_dated) => TEXT_SLACK,
                    _ => return true,
                };
                let [Some(first), Some(last)] = ends.map(|end| near(reader, end, *present)) else { return true };
                self.overlaps(first - slack..=last + slack, *millis)
            }
        }
    }

    fn overlaps<T: Ord>(&self, range: RangeInclusive<T>, limit: T) -> bool {
        match self.direction {
            Direction::AtLeast => *range.end() >= limit,
            Direction::AtMost => *range.start() <= limit,
            Direction::Below => *range.start() < limit,
        }
    }
}
