//! The arithmetic and bit operators.
//!
//! Two declared integers give a declared integer, which truncates when divided and wraps on
//! overflow. With an untyped whole number the result stays exact while it fits 64 bits, and
//! division gives a float.

use brooklet_core::data::{DateTime, Number, RowError, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
}

impl Arithmetic {
    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor)
    }

    fn is_shift(self) -> bool {
        matches!(self, Self::ShiftLeft | Self::ShiftRight)
    }

    #[inline]
    pub fn apply(self, left: &Value, right: &Value) -> Result<Value, RowError> {
        let result = match (left, right) {
            (Value::Null, _) | (_, Value::Null) => Some(Value::Null),
            _ if self.is_bitwise() => self.on_bits(left, right),
            _ if self.is_shift() => self.shift(left, right),
            (&Value::Int(a), &Value::Int(b)) => self.on_integers(a, b).map(Value::Int),
            (&(Value::Int(a) | Value::Whole(a)), &(Value::Int(b) | Value::Whole(b))) => {
                self.on_wholes(a.into(), b.into())
            }
            (Value::Time(_), _) | (_, Value::Time(_)) => self.on_times(left, right),
            (Value::Float(_), _) | (_, Value::Float(_)) => {
                left.as_f64().zip(right.as_f64()).and_then(|(a, b)| self.on_floats(a, b))
            }
            _ => integer(left).zip(integer(right)).and_then(|(a, b)| self.on_wholes(a, b)),
        };
        result.ok_or_else(|| self.failure(left, right))
    }

    #[inline]
    fn on_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => Some(a.wrapping_add(b)),
            Self::Subtract => Some(a.wrapping_sub(b)),
            Self::Multiply => Some(a.wrapping_mul(b)),
            Self::Divide => (b != 0).then(|| a.wrapping_div(b)),
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
            Self::BitAnd => Some(a & b),
            Self::BitOr => Some(a | b),
            Self::BitXor => Some(a ^ b),
            Self::ShiftLeft | Self::ShiftRight => None,
        }
    }

    #[inline]
    fn on_wholes(self, a: i128, b: i128) -> Option<Value> {
        let exact = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Remainder => a.checked_rem(b),
            _ => None,
        };
        exact.map(whole).or_else(|| self.on_floats(to_float(a), to_float(b)))
    }

    #[inline]
    fn on_floats(self, a: f64, b: f64) -> Option<Value> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
            Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight => return None,
        };
        result.is_finite().then_some(Value::Float(result))
    }

    /// A span of time is its number of milliseconds, as an `INTERVAL` is.
    #[inline(never)]
    fn on_times(self, left: &Value, right: &Value) -> Option<Value> {
        let (time, millis) = match (self, left, right) {
            (Self::Subtract, Value::Time(a), Value::Time(b)) => return Some(whole((a.millis() - b.millis()).into())),
            (Self::Subtract, millis, Value::Time(time)) => {
                return integer(millis)?.checked_sub(time.millis().into()).map(whole);
            }
            (Self::Subtract, Value::Time(time), span) => (time, integer(span)?.checked_neg()?),
            (Self::Add, Value::Time(time), span) | (Self::Add, span, Value::Time(time)) => (time, integer(span)?),
            _ => return None,
        };
        let moved = time.instant().checked_add(jiff::SignedDuration::from_millis(millis.try_into().ok()?)).ok()?;
        Some(Value::Time(DateTime::new(moved, time.offset())))
    }

    fn on_bits(self, left: &Value, right: &Value) -> Option<Value> {
        if let (&Value::Bool(a), &Value::Bool(b)) = (left, right) {
            return self.on_integers(a.into(), b.into()).map(|bit| Value::Bool(bit != 0));
        }
        let bits = |value| integer(value).filter(|bits| (i64::MIN.into()..=u64::MAX.into()).contains(bits));
        let a = bits(left)?;
        let b = bits(right)?;
        let result = self.on_integers(a as i64, b as i64)?;
        // The top bit is a sign only where an operand had one.
        Some(if result < 0 && a >= 0 && b >= 0 { Value::Big(result as u64) } else { Value::Int(result) })
    }

    /// Bits that pass either end of the 64 are lost. A negative number keeps its sign when it is shifted right.
    #[inline(never)]
    fn shift(self, value: &Value, count: &Value) -> Option<Value> {
        let bits = integer(value).filter(|bits| (i64::MIN.into()..=u64::MAX.into()).contains(bits))?;
        let places = integer(count).filter(|places| *places >= 0)?.min(64) as u32;
        let shifted = if self == Self::ShiftLeft { bits << places } else { bits >> places };
        let kept = if bits < 0 { i128::from(shifted as i64) } else { i128::from(shifted as u64) };
        Some(match (whole(kept), value, count) {
            (Value::Whole(kept), Value::Int(_), Value::Int(_)) => Value::Int(kept),
            (untyped, ..) => untyped,
        })
    }

    #[cold]
    fn failure(self, left: &Value, right: &Value) -> RowError {
        let reason = match (left.as_f64(), right.as_f64()) {
            _ if self.is_bitwise() => "it takes two whole numbers or two booleans",
            _ if self.is_shift() => "it takes a whole number, and a count of bits that is not negative",
            (Some(_), Some(0.0)) if matches!(self, Self::Divide | Self::Remainder) => "division by zero",
            (Some(_), Some(_)) => "the result is too large for a float",
            _ if self == Self::Add && left.as_str().and(right.as_str()).is_some() => "join strings with concat()",
            _ if matches!((left, right), (Value::Time(_), _) | (_, Value::Time(_))) => {
                "a datetime moves by an INTERVAL or whole milliseconds, up to the year 9999, or is taken from another"
            }
            _ => "it takes two numbers; cast() converts other values",
        };
        let symbol = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"][self as usize];
        RowError::new(format_args!("cannot compute {} {symbol} {}: {reason}", left.describe(), right.describe()))
    }
}

pub(super) fn negate(value: &Value) -> Result<Value, RowError> {
    match *value {
        Value::Null => Ok(Value::Null),
        Value::Int(integer) => Ok(Value::Int(integer.wrapping_neg())),
        Value::Whole(integer) => Ok(whole(-i128::from(integer))),
        Value::Big(integer) => Ok(whole(-i128::from(integer))),
        Value::Float(float) => Ok(Value::Float(-float)),
        _ => Err(RowError::new(format_args!("cannot negate {}: it is not a number", value.describe()))),
    }
}

fn integer(value: &Value) -> Option<i128> {
    value.as_number().and_then(Number::to_integer)
}

/// An untyped whole number, or the nearest float where it passes 64 bits.
#[inline]
fn whole(integer: i128) -> Value {
    match (i64::try_from(integer), u64::try_from(integer)) {
        (Ok(integer), _) => Value::Whole(integer),
        (_, Ok(integer)) => Value::Big(integer),
        _ => Value::Float(integer as f64),
    }
}

/// Converting an i128 is a library call, which nearly every number can avoid.
#[inline]
fn to_float(integer: i128) -> f64 {
    i64::try_from(integer).map_or_else(|_| integer as f64, |integer| integer as f64)
}
