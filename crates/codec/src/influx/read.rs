//! From lines to rows: the measurement, each tag, each field and the time become columns.

use std::ops::Range;

use brooklet_core::data::{Batch, DateTime, Envelope, EventRef, Row, RowError, ShapeCache, Text, Value};
use foldhash::HashSet;
use jiff::tz::Offset;

use super::line::{MEASUREMENT_DELIMITERS, NAME_DELIMITERS};
use super::time::Precision;
use super::{MEASUREMENT_COLUMN, TIME_COLUMN};
use crate::decoding::{excerpt, payload_fault};
use crate::format::MAX_FIELDS;

const SHOWN_CHARACTERS: usize = 32;

/// Reads one source's payloads, and learns their shapes as it goes.
#[derive(Debug, Default)]
pub struct LineReader {
    /// `None` tells the unit of each time by its size.
    precision: Option<Precision>,
    shapes: ShapeCache,
    point: Point,
}

/// The columns of the line in hand.
#[derive(Debug, Default)]
struct Point {
    names: Vec<Text>,
    values: Vec<Value>,
    /// Which of the columns are tags.
    tags: Range<usize>,
    /// Which of the columns are fields.
    fields: Range<usize>,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("it has no measurement; a line is `measurement,tag=value field=value time`")]
    NoMeasurement,
    #[error("it has no field; a line is `measurement,tag=value field=value time`")]
    NoField,
    #[error(
        "`{0}` is not `name=value`; write a space or a comma in a name or tag with `\\` before it, and decimals with a point"
    )]
    NoPair(String),
    #[error("the value of `{name}` is `{text}`, which is no number or boolean; put a string in double quotes")]
    Value { name: String, text: String },
    #[error("the value of `{0}` is too large for a 64-bit integer; write it as a float")]
    Overflow(String),
    #[error("the string of `{0}` does not end at its closing quote; write a quote within it as `\\\"`")]
    Quote(String),
    #[error("`{0}` follows the fields, and is no time; a time is a whole number in the unit of `precision`")]
    Time(String),
    #[error("it has more than {MAX_FIELDS} tags and fields")]
    TooWide,
}

impl LineReader {
    pub fn new(precision: Option<Precision>) -> Self {
        Self { precision, ..Self::default() }
    }

    /// Adds a row for each line that is not empty or a comment.
    pub fn rows_of(&mut self, text: &str, envelope: Envelope<'_>, out: &mut Batch) -> Result<(), RowError> {
        let mut scanner = Scanner { rest: text.trim_end_matches('\0'), has_repaired: false };
        let mut outcome = Ok(());
        while scanner.find_line() {
            let start = scanner.rest;
            match self.read_point(&mut scanner) {
                Ok(()) => self.commit(envelope, out),
                Err(flaw) => {
                    scanner.take_line();
                    let line = start[..start.len() - scanner.rest.len()].trim_ascii_end();
                    // The caller adds the message to the fault that is returned, which is the last.
                    if let Err(earlier) = std::mem::replace(&mut outcome, Err(payload_fault(flaw, line.as_bytes()))) {
                        out.push_fault(earlier);
                    }
                }
            }
        }
        out.repaired += u32::from(scanner.has_repaired);
        outcome
    }

    fn read_point(&mut self, scanner: &mut Scanner<'_>) -> Result<(), Flaw> {
        let point = &mut self.point;
        point.names.clear();
        point.values.clear();
        let measurement = scanner.take_name(MEASUREMENT_DELIMITERS, MEASUREMENT_DELIMITERS);
        if measurement.is_empty() {
            return Err(Flaw::NoMeasurement);
        }
        point.push(MEASUREMENT_COLUMN.into(), measurement.into())?;
        while scanner.eat(',') {
            let name = scanner.take_key()?;
            let value = scanner.take_name(MEASUREMENT_DELIMITERS, NAME_DELIMITERS);
            point.push(name, if value.is_empty() { Value::Null } else { value.into() })?;
        }
        point.tags = 1..point.names.len();
        scanner.rest = scanner.rest.trim_start_matches([' ', '\t']);
        if scanner.rest.is_empty() || scanner.rest.starts_with(['\r', '\n']) {
            return Err(Flaw::NoField);
        }
        while point.names.len() == point.tags.end || scanner.eat(',') {
            let name = scanner.take_key()?;
            let value = scanner.take_value(&name)?;
            point.push(name, value)?;
        }
        point.fields = point.tags.end..point.names.len();
        let time = scanner.take_line().trim_ascii();
        if !time.is_empty() {
            let instant = time_of(time, self.precision).ok_or_else(|| Flaw::Time(shown(time)))?;
            point.push(TIME_COLUMN.into(), instant.into())?;
        }
        Ok(())
    }

    fn commit(&mut self, envelope: Envelope<'_>, out: &mut Batch) {
        let shape = self.shapes.get(self.point.names.iter().map(Text::as_str));
        out.begin_result();
        let has_false_time = self.point.names[..self.point.fields.end].iter().any(|name| name == TIME_COLUMN);
        if shape.has_duplicates() || has_false_time {
            out.push(EventRef { row: self.point.with_distinct_names().view(), envelope });
        } else {
            self.point.values.drain(..).for_each(|value| out.stage(value));
            out.commit(shape, envelope);
        }
    }
}

impl Point {
    fn push(&mut self, name: Text, value: Value) -> Result<(), Flaw> {
        if self.names.len() > MAX_FIELDS + 1 {
            return Err(Flaw::TooWide);
        }
        self.names.push(name);
        self.values.push(value);
        Ok(())
    }

    /// Of a repeated tag or field the last counts. A tag that has a field's name gets `_1` after it, as InfluxDB
    /// shows it, and so does a tag or field that has the name of the measurement's or the time's column.
    #[cold]
    fn with_distinct_names(&self) -> Row {
        let mut names = self.names.clone();
        let mut taken = HashSet::from_iter([MEASUREMENT_COLUMN, TIME_COLUMN].map(Text::from));
        for part in [self.fields.clone(), self.tags.clone()] {
            for name in &mut names[part.clone()] {
                while taken.contains(name) {
                    name.push_str("_1");
                }
            }
            taken.extend(names[part].iter().cloned());
        }
        Row::from_pairs(names.into_iter().zip(self.values.iter().cloned()))
    }
}

/// What is left of a payload.
struct Scanner<'a> {
    rest: &'a str,
    /// Whether a number that is not finite has been read as null.
    has_repaired: bool,
}

impl<'a> Scanner<'a> {
    /// Skips empty lines and comments, and says whether a line follows.
    fn find_line(&mut self) -> bool {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if !self.rest.starts_with('#') {
                return !self.rest.is_empty();
            }
            self.take_line();
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).map(|after| self.rest = after).is_some()
    }

    /// Takes the text up to one of `ends`, or to the end of the line.
    fn take_until(&mut self, ends: &[char]) -> &'a str {
        let is_end = |character: char| matches!(character, '\r' | '\n') || ends.contains(&character);
        let (taken, rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_line(&mut self) -> &'a str {
        self.take_until(&[])
    }

    /// Takes a name up to one of `ends`. A backslash makes text of one of `escaped`, and elsewhere is text itself.
    fn take_name(&mut self, ends: &[char], escaped: &[char]) -> Text {
        let mut name = Text::default();
        let mut characters = self.rest.chars();
        while let Some(character) = characters.next() {
            if matches!(character, '\r' | '\n') || ends.contains(&character) {
                break;
            }
            if character == '\\' && characters.as_str().starts_with(escaped) {
                name.extend(characters.next());
            } else {
                name.push(character);
            }
            self.rest = characters.as_str();
        }
        name
    }

    /// Takes the name of a tag or a field, with its `=`.
    fn take_key(&mut self) -> Result<Text, Flaw> {
        let name = self.take_name(NAME_DELIMITERS, NAME_DELIMITERS);
        if name.is_empty() || !self.eat('=') {
            return Err(Flaw::NoPair(shown(&name)));
        }
        Ok(name)
    }

    /// Takes the value of the field `name`.
    fn take_value(&mut self, name: &str) -> Result<Value, Flaw> {
        if self.eat('"') {
            return self.take_string().map(Value::Str).ok_or_else(|| Flaw::Quote(shown(name)));
        }
        let text = self.take_until(&[',', ' ', '\t']);
        let invalid = || Flaw::Value { name: shown(name), text: shown(text) };
        if let Some(digits) = text.strip_suffix(['i', 'u']) {
            let integer: i128 = digits.parse().map_err(|_| invalid())?;
            let unsigned = u64::try_from(integer).ok().filter(|_| text.ends_with('u'));
            let value = i64::try_from(integer).ok().map(Value::Int).or(unsigned.map(Value::Big));
            return value.ok_or_else(|| Flaw::Overflow(shown(name)));
        }
        match text {
            "t" | "T" | "true" | "True" | "TRUE" => Ok(true.into()),
            "f" | "F" | "false" | "False" | "FALSE" => Ok(false.into()),
            _ => {
                let float: f64 = text.parse().map_err(|_| invalid())?;
                self.has_repaired |= !float.is_finite();
                Ok(float.is_finite().then_some(float).into())
            }
        }
    }

    /// Takes a string whose opening quote has been taken. It may span lines, so nothing is taken unless its closing
    /// quote is where a value can end: a quote that was left open must not cost the lines after it.
    fn take_string(&mut self) -> Option<Text> {
        let mut text = Text::default();
        let mut characters = self.rest.chars();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' if characters.as_str().starts_with(['"', '\\']) => text.extend(characters.next()),
                character => text.push(character),
            }
        }
        let after = characters.as_str();
        if !(after.is_empty() || after.starts_with([',', ' ', '\t', '\r', '\n'])) {
            return None;
        }
        self.rest = after;
        Some(text)
    }
}

fn time_of(text: &str, precision: Option<Precision>) -> Option<DateTime> {
    let count: i64 = text.parse().ok()?;
    let unit = precision.unwrap_or_else(|| Precision::of_time(count));
    let nanoseconds = count.checked_mul(unit.nanos())?;
    Some(DateTime::new(jiff::Timestamp::from_nanosecond(nanoseconds.into()).ok()?, Offset::UTC))
}

fn shown(text: &str) -> String {
    excerpt(text.as_bytes(), SHOWN_CHARACTERS)
}
