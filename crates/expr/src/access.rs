//! Reaching into rows, objects and arrays.
//!
//! Invariant: a name is looked up once per shape, never once per row.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::{Part, Row, RowError, RowRef, Shape, ShapeMemo, Text, Value};

pub(super) static NULL: Value = Value::Null;

/// A column of a row, or a member of an object.
#[derive(Clone, Debug)]
pub(super) struct ColumnRef {
    pub part: Option<Part>,
    pub name: Text,
    /// Past the end of any row where the shape lacks the column, so one bounds check covers both.
    slots: ShapeMemo<usize>,
}

impl ColumnRef {
    pub fn new(part: Option<Part>, name: Text) -> Self {
        Self { part, name, slots: ShapeMemo::default() }
    }

    #[inline(always)]
    pub fn read<'a>(&mut self, row: RowRef<'a>) -> &'a Value {
        let Self { part, name, slots } = self;
        let slot = *slots.get(row.shape, |shape| {
            part.map_or_else(|| shape.find(name), |part| shape.find_in(part, name)).unwrap_or(usize::MAX)
        });
        row.values.get(slot).unwrap_or(&NULL)
    }

    /// Null unless `object` is an object with this member.
    #[inline]
    pub fn member_of<'a>(&mut self, object: &'a Value) -> &'a Value {
        match object {
            Value::Object(row) => self.read(row.view()),
            _ => &NULL,
        }
    }
}

/// `*` as an argument.
#[derive(Clone, Debug)]
pub(super) struct WholeRow {
    part: Option<Part>,
    layouts: ShapeMemo<(Arc<Shape>, Box<[usize]>)>,
}

impl WholeRow {
    pub fn new(part: Option<Part>) -> Self {
        Self { part, layouts: ShapeMemo::default() }
    }

    pub fn read(&mut self, row: RowRef<'_>) -> Value {
        let part = self.part;
        let (shape, slots) = self.layouts.get(row.shape, |shape| {
            let columns = shape.columns();
            let is_shown = |&slot: &usize| match part {
                Some(part) => columns[slot].part == part,
                None => shape.find(&columns[slot].name) == Some(slot),
            };
            let slots: Box<[usize]> = (0..shape.len()).filter(is_shown).collect();
            (Shape::of(slots.iter().map(|&slot| columns[slot].name.clone())), slots)
        });
        Row::new(shape.clone(), slots.iter().map(|&slot| row.values[slot].clone()).collect::<Box<_>>()).into()
    }
}

/// `container[index]`: an element of an array, a byte, or a member of an object.
pub(super) fn element<'a>(container: &'a Value, index: &Value) -> Result<Cow<'a, Value>, RowError> {
    Ok(match (container, index) {
        (Value::Null, _) | (_, Value::Null) => Cow::Borrowed(&NULL),
        (Value::Array(items), _) => Cow::Borrowed(&items[position(index, items.len(), items.len())?]),
        (Value::Bytes(bytes), _) => Cow::Owned(Value::Int(bytes[position(index, bytes.len(), bytes.len())?].into())),
        (Value::Object(row), _) if let Some(name) = index.as_text() => Cow::Borrowed(row.get(name).unwrap_or(&NULL)),
        _ => return Err(RowError::new(format_args!("cannot index {} by {}", container.describe(), index.describe()))),
    })
}

/// `container[from:to]`.
pub(super) fn slice(container: &Value, from: Option<&Value>, to: Option<&Value>) -> Result<Value, RowError> {
    match container {
        _ if from.is_some_and(Value::is_null) || to.is_some_and(Value::is_null) => Ok(Value::Null),
        Value::Null => Ok(Value::Null),
        Value::Array(items) => Ok(Value::Array(items[range(from, to, items.len())?].into())),
        Value::Bytes(bytes) => Ok(Value::Bytes(bytes[range(from, to, bytes.len())?].into())),
        _ => Err(RowError::new(format_args!("cannot slice {}: it is not an array", container.describe()))),
    }
}

fn range(from: Option<&Value>, to: Option<&Value>, length: usize) -> Result<Range<usize>, RowError> {
    let bound = |bound: Option<&Value>, default| bound.map_or(Ok(default), |bound| position(bound, length, length + 1));
    let start = bound(from, 0)?;
    let end = bound(to, length)?;
    if start > end {
        return Err(RowError::new(format_args!("a slice cannot start at {start} and end before that, at {end}")));
    }
    Ok(start..end)
}

/// A position below `limit`. A negative index counts back from `length`.
fn position(index: &Value, length: usize, limit: usize) -> Result<usize, RowError> {
    // A fraction is cut off, so `a[n / 2]` works although untyped numbers divide as floats.
    let Some(index) = index.as_i64().or_else(|| Some(index.as_f64()? as i64)) else {
        return Err(RowError::new(format_args!("an index must be a number, not {}", index.describe())));
    };
    usize::try_from(if index < 0 { index + length as i64 } else { index })
        .ok()
        .filter(|&position| position < limit)
        .ok_or_else(|| RowError::new(format_args!("index {index} is out of range for an array of length {length}")))
}
