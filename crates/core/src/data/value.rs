//! One cell of a row.
//!
//! Invariant: equality, order and hash go by value and agree with each other. 7 equals 7.0 and is
//! not "7", and bytes equal the string that they spell. So any value, or list of them, can be a
//! key. SQL's own comparison, in which null equals nothing, belongs to expressions.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use smallvec::SmallVec;

use super::number::display_float;
use super::{DateTime, Number, Row, Text};

/// The values of a key's columns.
pub type Key = SmallVec<[Value; 1]>;

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// A declared integer or an integer literal: it divides as an integer.
    Int(i64),
    /// A whole number from untyped JSON: held exactly, but it divides as a float.
    Whole(i64),
    /// A whole number above `i64::MAX`. It behaves as [`Value::Whole`] does.
    Big(u64),
    Float(f64),
    Str(Text),
    Bytes(Arc<[u8]>),
    Time(DateTime),
    Array(Arc<[Value]>),
    Object(Arc<Row>),
}

const _: () = assert!(size_of::<Value>() <= 24);

impl Value {
    /// An untyped whole number.
    #[inline]
    pub fn unsigned(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Big(number), Self::Whole)
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn as_number(&self) -> Option<Number> {
        match *self {
            Self::Int(integer) | Self::Whole(integer) => Some(Number::Integer(integer.into())),
            Self::Big(integer) => Some(Number::Integer(integer.into())),
            Self::Float(float) => Some(Number::Float(float)),
            _ => None,
        }
    }

    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(integer) | Self::Whole(integer) => Some(integer as f64),
            Self::Big(integer) => Some(integer as f64),
            Self::Float(float) => Some(float),
            _ => None,
        }
    }

    /// Any number that is whole and fits, 3.0 included.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(integer) | Self::Whole(integer) => Some(integer),
            _ => self.as_number()?.to_integer()?.try_into().ok(),
        }
    }

    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a string, or of bytes that are UTF-8.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// What an error message calls this value: "a string".
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::Whole(_) | Self::Big(_) | Self::Float(_) => "a number",
            Self::Str(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::Time(_) => "a datetime",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
        }
    }

    /// The kind and the start of the value, for an error message: `a string ("n/a")`.
    pub fn describe(&self) -> String {
        const SHOWN: usize = 40;
        match self {
            Self::Null | Self::Bytes(_) | Self::Array(_) | Self::Object(_) => self.kind().to_owned(),
            Self::Str(text) => match text.char_indices().nth(SHOWN) {
                Some((end, _)) => format!("a string ({:?}…)", &text[..end]),
                None => format!("a string ({text:?})"),
            },
            _ => format!("{} ({self})", self.kind()),
        }
    }

    /// Makes this a copy of `source`. It is quickest where it already holds a value of that kind.
    #[inline(always)]
    pub fn copy_from(&mut self, source: &Self) {
        match (self, source) {
            (Self::Str(text), Self::Str(new)) if !text.is_heap_allocated() && !new.is_heap_allocated() => {
                *text = new.clone()
            }
            (Self::Float(float), Self::Float(new)) => *float = *new,
            (Self::Whole(whole), Self::Whole(new)) | (Self::Int(whole), Self::Int(new)) => *whole = *new,
            (Self::Bool(flag), Self::Bool(new)) => *flag = *new,
            (other, _) => other.replace_by_copy(source),
        }
    }

    #[inline(never)]
    fn replace_by_copy(&mut self, source: &Self) {
        *self = source.clone();
    }

    /// Whether dropping it has anything to do.
    #[inline(always)]
    pub(super) fn owns_memory(&self) -> bool {
        match self {
            Self::Str(text) => text.is_heap_allocated(),
            Self::Bytes(_) | Self::Array(_) | Self::Object(_) => true,
            Self::Null | Self::Bool(_) | Self::Time(_) => false,
            Self::Int(_) | Self::Whole(_) | Self::Big(_) | Self::Float(_) => false,
        }
    }

    /// The sum of each value's [`Value::heap_bytes`].
    pub fn heap_bytes_of(values: &[Self]) -> usize {
        values.iter().map(Self::heap_bytes).sum()
    }

    /// The memory that this holds beyond its own 24 bytes, for state limits.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if self.owns_memory() { self.owned_bytes() } else { 0 }
    }

    /// The recursive part of [`Value::heap_bytes`], apart so that the rest can be inlined.
    #[inline(never)]
    fn owned_bytes(&self) -> usize {
        match self {
            Self::Str(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Array(items) => size_of_val(&items[..]) + Self::heap_bytes_of(items),
            Self::Object(row) => row.view().bytes(),
            _ => 0,
        }
    }

    /// Where values of different kinds sort.
    fn rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) | Self::Whole(_) | Self::Big(_) | Self::Float(_) => 1,
            Self::Str(_) | Self::Bytes(_) => 2,
            Self::Time(_) => 3,
            Self::Array(_) => 4,
            Self::Object(_) => 5,
            Self::Null => 6,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Str(a), Self::Str(b)) => a.cmp(b),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Str(b)) => a[..].cmp(b.as_bytes()),
            (Self::Str(a), Self::Bytes(b)) => a.as_bytes().cmp(b),
            (Self::Time(a), Self::Time(b)) => a.instant().cmp(&b.instant()),
            (Self::Array(a), Self::Array(b)) => a.cmp(b),
            (Self::Object(a), Self::Object(b)) => a.view().sorted().cmp(b.view().sorted()),
            _ => match (self.as_number(), other.as_number()) {
                (Some(a), Some(b)) => a.compare(b),
                _ => self.rank().cmp(&other.rank()),
            },
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Str(a), Self::Str(b)) => is_same_text(a.as_bytes(), b.as_bytes()),
            (Self::Int(a) | Self::Whole(a), Self::Int(b) | Self::Whole(b)) => a == b,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

/// Most keys are short, and comparing their two ends, which overlap, is quicker than a call of `memcmp`.
#[inline]
fn is_same_text(a: &[u8], b: &[u8]) -> bool {
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match a.len() {
        length if length != b.len() => false,
        4..8 => have_same_ends::<4>(a, b),
        8..=16 => have_same_ends::<8>(a, b),
        _ => a == b,
    }
}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Str(text) => text.hash(state),
            Self::Int(integer) | Self::Whole(integer) => state.write_u64(*integer as u64),
            Self::Big(integer) => state.write_u64(*integer),
            Self::Float(float) => state.write_u64(match Number::Float(*float).to_integer() {
                Some(integer) if integer.unsigned_abs() <= u64::MAX.into() => integer as u64,
                _ if float.is_nan() => 0,
                _ => float.to_bits(),
            }),
            Self::Null => state.write_u8(2),
            Self::Bool(flag) => flag.hash(state),
            Self::Bytes(bytes) => match self.as_text() {
                Some(text) => text.hash(state),
                None => bytes.hash(state),
            },
            Self::Time(time) => time.instant().hash(state),
            Self::Array(items) => items.hash(state),
            Self::Object(row) => row.view().sorted().for_each(|member| member.hash(state)),
        }
    }
}

impl Value {
    /// The text by which other systems know a key. Equal numbers have the same, and null has none.
    pub fn key_text(&self) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Str(text) => text.as_str().into(),
            Self::Null => "".into(),
            Self::Float(float) if float.fract() == 0.0 => format!("{:.0}", float + 0.0).into(),
            other => other.to_string().into(),
        }
    }
}

/// The value as plain text, in the forms that eKuiper's templates and string functions give.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = |position| if position == 0 { "" } else { " " };
        match self {
            Self::Null => f.write_str("<nil>"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(integer) | Self::Whole(integer) => write!(f, "{integer}"),
            Self::Big(integer) => write!(f, "{integer}"),
            Self::Float(float) => display_float(f, *float),
            Self::Str(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&BASE64_STANDARD.encode(bytes)),
            Self::Time(time) => write!(f, "{time}"),
            Self::Array(items) => {
                f.write_str("[")?;
                for (position, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", gap(position))?;
                }
                f.write_str("]")
            }
            Self::Object(row) => {
                f.write_str("map[")?;
                for (position, (name, value)) in row.view().sorted().enumerate() {
                    write!(f, "{}{name}:{value}", gap(position))?;
                }
                f.write_str("]")
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i64 => Int, f64 => Float, &str => Str, String => Str, Text => Str,
    Vec<u8> => Bytes, DateTime => Time, Vec<Value> => Array, Row => Object,
);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(source: Option<T>) -> Self {
        source.map_or(Self::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use serde_json::json;

    use super::*;

    fn same_key(a: &Value, b: &Value) -> bool {
        let hasher = foldhash::fast::FixedState::default();
        assert!(a != b || hasher.hash_one(a) == hasher.hash_one(b), "{a} and {b} hash apart");
        a == b
    }

    #[test]
    fn keys_compare_by_value() {
        assert!(same_key(&Value::Int(7), &Value::Float(7.0)));
        assert!(same_key(&Value::Whole(-7), &Value::Float(-7.0)));
        assert!(same_key(&Value::Float(-0.0), &Value::Whole(0)));
        assert!(same_key(&Value::Big(1 << 63), &Value::Float(2f64.powi(63))));
        assert!(!same_key(&Value::Int(7), &"7".into()));
        assert!(same_key(&b"on".to_vec().into(), &"on".into()));
        assert!(!same_key(&vec![0xff_u8].into(), &"\u{fffd}".into()));
        assert!(!same_key(&Value::Whole(9_007_199_254_740_993), &Value::Float(9_007_199_254_740_992.0)));
    }

    #[test]
    fn a_copy_takes_the_kind_of_its_source() {
        let long = "long".repeat(10);
        let values = [Value::Null, Value::Int(1), Value::Whole(2), 2.5.into(), "a".into(), "b".into(), long.into()];
        for mut target in values.clone() {
            for source in values.iter().chain(values.iter().rev()) {
                target.copy_from(source);
                assert_eq!(format!("{target:?}"), format!("{source:?}"));
            }
        }
    }

    #[test]
    fn strings_that_differ_in_any_one_place_are_not_equal() {
        for length in 1..30 {
            let text = "a".repeat(length);
            assert_eq!(Value::from(text.clone()), Value::from(text.clone()));
            assert_ne!(Value::from(text.clone()), Value::from(&text[1..]));
            for at in 0..length {
                assert_ne!(Value::from(text.clone()), Value::from(format!("{}b{}", &text[..at], &text[at + 1..])));
            }
        }
    }

    #[test]
    fn member_order_does_not_matter() {
        let forward = Row::from_pairs([("a", Value::Int(1)), ("b", Value::Int(2))]);
        let backward = Row::from_pairs([("b", Value::Float(2.0)), ("a", Value::Int(1))]);
        assert!(same_key(&forward.into(), &backward.into()));
    }

    #[test]
    fn values_print_as_plain_text() {
        let value = Value::from_json(&json!({"b": [1, 2.5, "x", null], "a": 1e21, "c": 0.00001}));
        assert_eq!(value.to_string(), "map[a:1e+21 b:[1 2.5 x <nil>] c:1e-05]");
    }
}
