//! The functions that templates call: Go's own, and the common ones of sprig.
//!
//! Invariant: a function whose result can be far larger than its arguments asks
//! [`Call::make_room`] before it builds it.

mod collection;
mod date;
mod encoding;
mod logic;
mod math;
mod printf;
mod string;

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use brooklet_core::data::{RowError, RowRef, Timestamp, Value, did_you_mean, hex};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;

use crate::search_cost::Pattern;

pub use self::date::{FORMAT, time_member};
pub use self::logic::is_true;

type Answer = Result<Value, RowError>;

/// No upper bound on the number of arguments.
const MANY: usize = usize::MAX;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    arguments: RangeInclusive<usize>,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Pure(fn(&Call<'_>) -> Answer),
    /// Its first argument is a regular expression, compiled with the template.
    Matching(fn(&Call<'_>) -> Answer),
    /// Where its first argument is a variable or the dot, that takes the result.
    Updating(fn(&Call<'_>) -> Answer),
    /// The first argument of this truth, or else the last. Later ones are not evaluated.
    FirstThatIs(bool),
    // These two read rows in place.
    Index,
    Len,
}

const fn pure(name: &'static str, arguments: RangeInclusive<usize>, run: fn(&Call<'_>) -> Answer) -> Function {
    Function { name, arguments, body: Body::Pure(run) }
}

/// Wraps an argument that `printf` puts in a JSON string. No template can name it.
pub static IN_JSON_STRING: Function = pure("printf", 1..=1, |call| match &call.args[0] {
    value @ (Value::Str(_) | Value::Array(_) | Value::Object(_)) => {
        let mut text = Plain(value).to_string();
        super::json::escape(&mut text, 0, super::ast::Quoting::None);
        Ok(text.into())
    }
    other => Ok(other.clone()),
});

pub fn all() -> impl Iterator<Item = &'static Function> {
    [logic::ALL, string::ALL, printf::ALL, math::ALL, collection::ALL, date::ALL, encoding::ALL].into_iter().flatten()
}

pub fn find(name: &str) -> Result<&'static Function, Diagnostic> {
    // Sprig's `mustFirst` and the like fail where the plain ones panic, and here both fail.
    let plain = name.strip_prefix("must").filter(|rest| rest.starts_with(char::is_uppercase));
    let lenient = || all().find(|function| plain.is_some_and(|plain| function.name.eq_ignore_ascii_case(plain)));
    all().find(|function| function.name == name).or_else(lenient).ok_or_else(|| {
        let hint = did_you_mean(name, all().map(|function| function.name));
        let hint = if hint.is_empty() { format!("; a field is written `.{name}`") } else { hint };
        Diagnostic::new(format!("there is no function `{name}`{hint}"))
    })
}

impl Function {
    pub fn check_count(&self, given: usize) -> Result<(), Diagnostic> {
        let wanted = match (*self.arguments.start(), *self.arguments.end()) {
            _ if self.arguments.contains(&given) => return Ok(()),
            (1, 1) => "1 argument".to_owned(),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        Err(Diagnostic::new(format!("`{}` takes {wanted}, not {given}", self.name)))
    }

    pub fn takes_pattern(&self) -> bool {
        matches!(self.body, Body::Matching(_))
    }
}

/// One call's arguments, of which there are as many as the function declares.
pub struct Call<'a> {
    pub args: &'a [Value],
    pub pattern: Option<&'a Pattern>,
    pub now: Timestamp,
    pub limits: &'a Limits,
    pub zone: &'a TimeZone,
}

impl<'a> Call<'a> {
    fn mismatch(&self, position: usize, wanted: &str) -> RowError {
        RowError::new(format!("argument {} must be {wanted}, not {}", position + 1, self.args[position].describe()))
    }

    /// A number or a boolean serves as its text.
    fn text(&self, position: usize) -> Result<Cow<'a, str>, RowError> {
        match &self.args[position] {
            Value::Null | Value::Array(_) | Value::Object(_) => Err(self.mismatch(position, "a string")),
            scalar => Ok(text_of(scalar)),
        }
    }

    fn integer(&self, position: usize) -> Result<i64, RowError> {
        self.args[position].as_i64().ok_or_else(|| self.mismatch(position, "a whole number"))
    }

    fn count(&self, position: usize) -> Result<usize, RowError> {
        self.integer(position)?.try_into().map_err(|_| self.mismatch(position, "0 or more"))
    }

    /// Null serves as an empty list.
    fn list(&self, position: usize) -> Result<&'a [Value], RowError> {
        match &self.args[position] {
            Value::Array(items) => Ok(items),
            Value::Null => Ok(&[]),
            _ => Err(self.mismatch(position, "a list")),
        }
    }

    fn dict(&self, position: usize) -> Result<RowRef<'a>, RowError> {
        match &self.args[position] {
            Value::Object(row) => Ok(row.view()),
            _ => Err(self.mismatch(position, "a dict")),
        }
    }

    /// Fails unless `count` pieces of `bytes` each are within the limit.
    fn make_room(&self, count: usize, bytes: usize) -> Result<(), RowError> {
        let limit = self.limits.template_bytes;
        match count.checked_mul(bytes) {
            Some(total) if total <= limit => Ok(()),
            _ => Err(RowError::new(format!("the result would be over {limit} bytes; raise limits.template_bytes"))),
        }
    }
}

/// Prints a value as Go's `%v` does.
pub struct Plain<'a>(pub &'a Value);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Time(time) => f.write_str(&time.go_text()),
            other => other.fmt(f),
        }
    }
}

/// Bytes are read as UTF-8.
fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Str(text) => Cow::Borrowed(text),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes),
        other => Plain(other).to_string().into(),
    }
}

fn list_of<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::Array(items.into_iter().map(Into::into).collect())
}
