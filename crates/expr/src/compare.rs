//! SQL's comparison: null compares false with everything, and unlike kinds do not compare.
//! Bytes are of one kind with strings.

use std::cmp::Ordering;

use brooklet_core::data::{RowError, Value};

use super::Context;
use super::convert::read_time_beside;

/// The bits say which of less, equal and greater satisfy it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Less = 0b001,
    Equal = 0b010,
    LessOrEqual = 0b011,
    Greater = 0b100,
    NotEqual = 0b101,
    GreaterOrEqual = 0b110,
}

/// Whether a float holds this integer exactly.
#[inline(always)]
fn fits_float(integer: i64) -> bool {
    integer.unsigned_abs() <= 1 << 53
}

impl Comparison {
    #[inline(always)]
    pub fn test(self, left: &Value, right: &Value, cx: &Context<'_>) -> Result<bool, RowError> {
        let order = match (left, right) {
            (Value::Int(a) | Value::Whole(a), Value::Int(b) | Value::Whole(b)) => Some(a.cmp(b)),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
            (Value::Float(a), &(Value::Int(b) | Value::Whole(b))) if fits_float(b) => a.partial_cmp(&(b as f64)),
            (&(Value::Int(a) | Value::Whole(a)), Value::Float(b)) if fits_float(a) => (a as f64).partial_cmp(b),
            (Value::Str(a), Value::Str(b)) => Some(a.cmp(b)),
            _ => return self.test_other_kinds(left, right, cx),
        };
        Ok(order.is_some_and(|order| self.accepts(order)))
    }

    #[inline(always)]
    fn accepts(self, order: Ordering) -> bool {
        self as u8 >> (order as i8 + 1) & 1 == 1
    }

    #[inline(never)]
    fn test_other_kinds(self, left: &Value, right: &Value, cx: &Context<'_>) -> Result<bool, RowError> {
        let failure = |why: &str| {
            RowError::new(format_args!("cannot compare {} with {}: {why}", left.describe(), right.describe()))
        };
        match (left, right) {
            (Value::Null, _) | (_, Value::Null) => Ok(false),
            (Value::Time(time), _) | (_, Value::Time(time)) => {
                let instant = |value| read_time_beside(value, *time, cx).map_err(|error| failure(error.reason()));
                Ok(self.accepts(instant(left)?.instant().cmp(&instant(right)?.instant())))
            }
            (Value::Bytes(_), Value::Str(_)) | (Value::Str(_), Value::Bytes(_)) => Ok(self.accepts(left.cmp(right))),
            _ if left.kind() != right.kind() => Err(failure("cast() one of them to the other's type")),
            (Value::Bool(_) | Value::Array(_) | Value::Object(_), _)
                if !matches!(self, Self::Equal | Self::NotEqual) =>
            {
                Err(failure("they have no order, so only = and != apply"))
            }
            _ => Ok(self.accepts(left.cmp(right))),
        }
    }
}

/// Looks for a value among several. One of another kind is passed over, so that a mixed list works,
/// but a search in which nothing could be compared is an error.
#[derive(Default)]
pub(super) struct Search {
    compared: bool,
    mismatch: Option<RowError>,
    /// Why a candidate could not be computed. It might have been the value sought.
    failure: Option<RowError>,
}

impl Search {
    #[inline]
    pub fn finds(&mut self, sought: &Value, candidate: &Value, cx: &Context<'_>) -> bool {
        match Comparison::Equal.test(sought, candidate, cx) {
            Ok(equal) => {
                self.compared |= !candidate.is_null();
                equal
            }
            Err(error) => {
                self.mismatch.get_or_insert(error);
                false
            }
        }
    }

    #[cold]
    pub fn note_failed_candidate(&mut self, error: RowError) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    pub fn not_found(self) -> Result<bool, RowError> {
        self.failure.or(self.mismatch.filter(|_| !self.compared)).map_or(Ok(false), Err)
    }
}
