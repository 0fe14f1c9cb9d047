//! What a running template holds: a value, or rows that are still borrowed from their batch.

use std::borrow::Cow;

use brooklet_core::data::{RowError, RowRef, Value};
use jiff::tz::TimeZone;

use super::functions::{is_true, time_member};

/// What a template is run on.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Row(RowRef<'a>),
    Rows(&'a [RowRef<'a>]),
}

#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Input(Input<'a>),
    Value(Cow<'a, Value>),
}

impl From<Value> for Datum<'_> {
    #[inline]
    fn from(value: Value) -> Self {
        Self::Value(Cow::Owned(value))
    }
}

impl<'a> From<Option<&'a Value>> for Datum<'a> {
    #[inline]
    fn from(value: Option<&'a Value>) -> Self {
        Self::Value(Cow::Borrowed(value.unwrap_or(&Value::Null)))
    }
}

impl<'a> Datum<'a> {
    pub fn into_value(self) -> Value {
        match self {
            Self::Value(value) => value.into_owned(),
            Self::Input(Input::Row(row)) => row.to_row().into(),
            Self::Input(Input::Rows(rows)) => Value::Array(rows.iter().map(|row| row.to_row().into()).collect()),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Value(value) => is_true(value),
            Self::Input(_) => self.len() != Ok(0),
        }
    }

    /// A string's length is in bytes, as in Go.
    pub fn len(&self) -> Result<usize, RowError> {
        match self {
            Self::Input(Input::Row(row)) => Ok(row.values.len()),
            Self::Input(Input::Rows(rows)) => Ok(rows.len()),
            Self::Value(value) => match value.as_ref() {
                Value::Null => Ok(0),
                Value::Str(text) => Ok(text.len()),
                Value::Bytes(bytes) => Ok(bytes.len()),
                Value::Array(items) => Ok(items.len()),
                Value::Object(row) => Ok(row.view().values.len()),
                other => Err(RowError::new(format!("{} has no length", other.describe()))),
            },
        }
    }

    /// Null where the field is missing, or this is null.
    #[inline]
    pub fn field(&self, name: &str, zone: &TimeZone) -> Result<Self, RowError> {
        match self {
            Self::Input(Input::Row(row)) => Ok(row.get(name).into()),
            Self::Input(Input::Rows(_)) => Err(RowError::new(format!(
                "the input is an array of rows and has no `{name}`; set sendSingle, or use `range .`"
            ))),
            Self::Value(Cow::Borrowed(Value::Object(row))) => Ok(row.get(name).into()),
            Self::Value(value) => match value.as_ref() {
                Value::Null => Some(Value::Null),
                Value::Object(row) => Some(row.get(name).cloned().unwrap_or_default()),
                Value::Time(time) => time_member(*time, name, zone),
                _ => None,
            }
            .map(Self::from)
            .ok_or_else(|| RowError::new(format!("{} has no field `{name}`", value.describe()))),
        }
    }

    pub fn index(&self, key: &Value, zone: &TimeZone) -> Result<Self, RowError> {
        if let Value::Str(name) = key {
            return self.field(name, zone);
        }
        let position = key.as_i64().ok_or_else(|| RowError::new(format!("{} cannot be an index", key.describe())))?;
        let length = self.len()?;
        let element = usize::try_from(position).ok().and_then(|position| self.element(position));
        element.ok_or_else(|| RowError::new(format!("there is no element {position} in a value of length {length}")))
    }

    pub fn element(&self, position: usize) -> Option<Self> {
        let byte = |bytes: &[u8]| bytes.get(position).map(|&byte| Value::Int(byte.into()).into());
        match self {
            Self::Input(Input::Rows(rows)) => rows.get(position).map(|&row| Self::Input(Input::Row(row))),
            Self::Input(Input::Row(_)) => None,
            Self::Value(Cow::Borrowed(Value::Array(items))) => items.get(position).map(|item| Some(item).into()),
            Self::Value(value) => match value.as_ref() {
                Value::Array(items) => items.get(position).cloned().map(Self::from),
                Value::Str(text) => byte(text.as_bytes()),
                Value::Bytes(bytes) => byte(bytes),
                _ => None,
            },
        }
    }
}
