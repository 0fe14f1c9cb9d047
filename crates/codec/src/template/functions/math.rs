//! Arithmetic and conversion to numbers.
//!
//! As in sprig, the plain functions work on integers, those that end in `f` work on decimals (so
//! that 0.1 + 0.2 is 0.3), and whatever is not a number counts as 0.

use brooklet_core::data::{RowError, Value};
use compact_str::format_compact;

use super::{Answer, Call, Function, MANY, list_of, pure};

pub const ALL: &[Function] = &[
    pure("int", 1..=1, |call| Ok(integer(&call.args[0]).into())),
    pure("int64", 1..=1, |call| Ok(integer(&call.args[0]).into())),
    pure("atoi", 1..=1, |call| Ok(integer(&call.args[0]).into())),
    pure("float64", 1..=1, |call| Ok(float(&call.args[0]).into())),
    pure("add", 1..=MANY, |call| fold_integers(call, i64::checked_add)),
    pure("add1", 1..=1, |call| {
        Ok(integer(&call.args[0]).checked_add(1).ok_or_else(|| RowError::new(NO_INTEGER))?.into())
    }),
    pure("sub", 2..=2, |call| fold_integers(call, i64::checked_sub)),
    pure("mul", 1..=MANY, |call| fold_integers(call, i64::checked_mul)),
    pure("div", 2..=2, |call| fold_integers(call, i64::checked_div)),
    pure("mod", 2..=2, |call| fold_integers(call, i64::checked_rem)),
    pure("max", 1..=MANY, |call| fold_integers(call, |a, b| Some(a.max(b)))),
    pure("biggest", 1..=MANY, |call| fold_integers(call, |a, b| Some(a.max(b)))),
    pure("min", 1..=MANY, |call| fold_integers(call, |a, b| Some(a.min(b)))),
    pure("addf", 1..=MANY, |call| fold_floats(call, sum)),
    pure("add1f", 1..=1, |call| Ok(sum(float(&call.args[0]), 1.0).into())),
    pure("subf", 1..=MANY, |call| fold_floats(call, |a, b| sum(a, -b))),
    pure("mulf", 1..=MANY, |call| fold_floats(call, |a, b| in_decimal(a, b, Decimal::times).unwrap_or(a * b))),
    pure("divf", 1..=MANY, |call| fold_floats(call, |a, b| in_decimal(a, b, Decimal::over).unwrap_or(a / b))),
    pure("maxf", 1..=MANY, |call| fold_floats(call, f64::max)),
    pure("minf", 1..=MANY, |call| fold_floats(call, f64::min)),
    pure("floor", 1..=1, |call| Ok(float(&call.args[0]).floor().into())),
    pure("ceil", 1..=1, |call| Ok(float(&call.args[0]).ceil().into())),
    pure("round", 2..=3, round),
    pure("until", 1..=1, |call| steps(call, 0, call.integer(0)?, call.integer(0)?.signum())),
    pure("untilStep", 3..=3, |call| steps(call, call.integer(0)?, call.integer(1)?, call.integer(2)?)),
    pure("seq", 1..=3, seq),
    pure("toDecimal", 1..=1, |call| Ok(i64::from_str_radix(&call.text(0)?, 8).unwrap_or(0).into())),
];

const NO_INTEGER: &str = "division by zero, or a result beyond 64 bits";

fn float(value: &Value) -> f64 {
    match value {
        Value::Str(text) => text.trim().parse().unwrap_or(0.0),
        Value::Bool(flag) => f64::from(*flag),
        other => other.as_f64().unwrap_or(0.0),
    }
}

fn integer(value: &Value) -> i64 {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()).unwrap_or_else(|| float(value) as i64)
}

fn fold_integers(call: &Call<'_>, step: fn(i64, i64) -> Option<i64>) -> Answer {
    Ok(call.args[1..]
        .iter()
        .map(integer)
        .try_fold(integer(&call.args[0]), step)
        .ok_or_else(|| RowError::new(NO_INTEGER))?
        .into())
}

fn fold_floats(call: &Call<'_>, step: fn(f64, f64) -> f64) -> Answer {
    let result = call.args[1..].iter().map(float).fold(float(&call.args[0]), step);
    if result.is_finite() {
        Ok(result.into())
    } else {
        Err(RowError::new("division by zero, or a result beyond a float"))
    }
}

/// Rounds away from zero from one half on, or from the third argument on.
fn round(call: &Call<'_>) -> Answer {
    let number = float(&call.args[0]);
    let scale = 10f64.powi(call.integer(1)?.clamp(-300, 300) as i32);
    let scaled = number.abs() * scale;
    let size = if scaled.fract() >= call.args.get(2).map_or(0.5, float) { scaled.ceil() } else { scaled.floor() };
    // Adding zero turns -0 into 0.
    Ok(if scaled.is_finite() { (size / scale).copysign(number) + 0.0 } else { number }.into())
}

fn steps(call: &Call<'_>, start: i64, stop: i64, step: i64) -> Answer {
    let span = i128::from(stop) - i128::from(start);
    let step = i128::from(step);
    let count = if span.signum() * step.signum() > 0 { span.unsigned_abs().div_ceil(step.unsigned_abs()) } else { 0 };
    call.make_room(count.try_into().unwrap_or(usize::MAX), size_of::<i64>())?;
    Ok(list_of((0..count as i128).map(|at| (i128::from(start) + at * step) as i64)))
}

/// As the shell's: `seq LAST`, `seq FIRST LAST` or `seq FIRST STEP LAST`, with spaces between.
fn seq(call: &Call<'_>) -> Answer {
    let count = call.args.len();
    let first = if count > 1 { call.integer(0)? } else { 1 };
    let last = call.integer(count - 1)?;
    let direction = if last < first { -1 } else { 1 };
    let step = if count == 3 { call.integer(1)? } else { direction };
    let printed = steps(call, first, last.saturating_add(direction), step)?.to_string();
    Ok(printed.trim_matches(['[', ']']).into())
}

fn sum(a: f64, b: f64) -> f64 {
    in_decimal(a, b, Decimal::plus).unwrap_or(a + b)
}

/// `None` where the digits do not fit.
fn in_decimal(a: f64, b: f64, step: fn(Decimal, Decimal) -> Option<Decimal>) -> Option<f64> {
    let Decimal { digits, exponent } = step(Decimal::of(a)?, Decimal::of(b)?)?;
    format_compact!("{digits}e{exponent}").parse().ok()
}

/// `digits` × 10 ^ `exponent`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    /// How many places a quotient keeps.
    const PLACES: i32 = 16;

    /// The shortest decimal that reads back as `float`.
    fn of(float: f64) -> Option<Self> {
        let text = format_compact!("{float:e}");
        let (mantissa, exponent) = text.split_once('e')?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.parse::<i32>().ok()? - fraction.len() as i32;
        Some(Self { digits: format_compact!("{whole}{fraction}").parse().ok()?, exponent })
    }

    /// The digits of the same number under a lower exponent.
    fn digits_at(self, exponent: i32) -> Option<i128> {
        self.digits.checked_mul(10i128.checked_pow((self.exponent - exponent).try_into().ok()?)?)
    }

    fn plus(self, other: Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        Some(Self { digits: self.digits_at(exponent)?.checked_add(other.digits_at(exponent)?)?, exponent })
    }

    fn times(self, other: Self) -> Option<Self> {
        Some(Self { digits: self.digits.checked_mul(other.digits)?, exponent: self.exponent + other.exponent })
    }

    fn over(self, other: Self) -> Option<Self> {
        let doubled = self.digits_at(other.exponent - Self::PLACES)?.checked_mul(2)?.checked_div(other.digits)?;
        Some(Self { digits: doubled / 2 + doubled % 2, exponent: -Self::PLACES })
    }
}
