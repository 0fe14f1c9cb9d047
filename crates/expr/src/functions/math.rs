//! Numbers.

use brooklet_core::data::Value;

use super::call::{Call, Outcome};
use super::{Depends, Function, Param};
use crate::arithmetic::{Arithmetic, negate};

const X: &[Param] = &[Param::number("x")];
const X_Y: &[Param] = &[Param::number("x"), Param::number("y")];
const BITS: &[Param] = &[Param::integer("a"), Param::integer("b")];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar(
        "abs",
        X,
        |call| if call.number(0)? < 0.0 { negate(call.get(0)) } else { Ok(call.get(0).clone()) },
    )
    .doc("The magnitude, of the same type.")
    .example("abs(-4)", "4"),
    Function::scalar("sign", X, |call| call.number(0).map(|x| Value::Int(i64::from(x > 0.0) - i64::from(x < 0.0))))
        .doc("-1, 0 or 1.")
        .example("sign(-2.5)", "-1"),
    Function::scalar("ceil", X, |call| to_places(call, 0, f64::ceil))
        .aliases(&["ceiling"])
        .doc("Rounds up.")
        .example("ceil(2.1)", "3"),
    Function::scalar("floor", X, |call| to_places(call, 0, f64::floor))
        .doc("Rounds down.")
        .example("floor(-2.1)", "-3"),
    Function::scalar("round", &[Param::number("x"), Param::number("places").optional()], |call| {
        to_places(call, if call.count() > 1 { call.number(1)? as i64 } else { 0 }, f64::round)
    })
    .doc("Rounds to the nearest, and halves away from zero. `places` may be negative.")
    .example("round(21.456, 2)", "21.46"),
    Function::scalar("trunc", &[Param::number("x"), Param::integer("places")], trunc)
        .doc("Cuts off the digits after `places`.")
        .example("trunc(3.149, 2)", "3.14"),
    Function::scalar("sqrt", X, |call| call.finite(call.number(0)?.sqrt()))
        .doc("The square root. A negative number is an error.")
        .example("sqrt(16)", "4"),
    Function::scalar("exp", X, |call| call.finite(call.number(0)?.exp()))
        .doc("e to the power `x`.")
        .example("exp(0)", "1"),
    Function::scalar("ln", X, |call| call.finite(call.number(0)?.ln()))
        .doc("The natural logarithm. Zero or less is an error.")
        .example("ln(1)", "0"),
    Function::scalar("log", &[Param::number("x"), Param::number("y").optional()], log)
        .doc("The logarithm of `x` to base 10, or of `y` to base `x`. Null where there is none.")
        .example("log(2, 1024)", "10"),
    Function::scalar("power", X_Y, |call| call.finite(call.number(0)?.powf(call.number(1)?)))
        .aliases(&["pow"])
        .doc("`x` to the power `y`.")
        .example("power(2, 10)", "1024"),
    Function::scalar("mod", X_Y, |call| {
        call.number(0).and(call.number(1))?;
        Arithmetic::Remainder.apply(call.get(0), call.get(1)).map(untyped)
    })
    .doc("The remainder, with the sign of `x`. A `y` of 0 is an error.")
    .example("mod(-7, 4)", "-3"),
    Function::scalar("sin", X, |call| real(call, f64::sin)).doc("The sine of radians.").example("sin(0)", "0"),
    Function::scalar("cos", X, |call| real(call, f64::cos)).doc("The cosine of radians.").example("cos(0)", "1"),
    Function::scalar("tan", X, |call| real(call, f64::tan)).doc("The tangent of radians.").example("tan(0)", "0"),
    Function::scalar("cot", X, |call| real(call, |x| x.tan().recip()))
        .doc("The cotangent of radians. Zero is an error.")
        .example("round(cot(1), 3)", "0.642"),
    Function::scalar("asin", X, |call| real(call, f64::asin))
        .doc("The inverse sine, or null outside -1 to 1.")
        .example("asin(2)", "null"),
    Function::scalar("acos", X, |call| real(call, f64::acos))
        .doc("The inverse cosine, or null outside -1 to 1.")
        .example("acos(1)", "0"),
    Function::scalar("atan", X, |call| real(call, f64::atan))
        .doc("The inverse tangent.")
        .example("round(atan(1), 3)", "0.785"),
    Function::scalar("atan2", &[Param::number("y"), Param::number("x")], |call| {
        call.finite(call.number(0)?.atan2(call.number(1)?))
    })
    .doc("The angle of the point (`x`, `y`), in radians.")
    .example("round(atan2(1, 0), 3)", "1.571"),
    Function::scalar("sinh", X, |call| real(call, f64::sinh)).doc("The hyperbolic sine.").example("sinh(0)", "0"),
    Function::scalar("cosh", X, |call| real(call, f64::cosh)).doc("The hyperbolic cosine.").example("cosh(0)", "1"),
    Function::scalar("tanh", X, |call| real(call, f64::tanh)).doc("The hyperbolic tangent.").example("tanh(0)", "0"),
    Function::scalar("degrees", X, |call| real(call, f64::to_degrees))
        .doc("Radians as degrees.")
        .example("degrees(pi())", "180"),
    Function::scalar("radians", X, |call| real(call, f64::to_radians))
        .doc("Degrees as radians.")
        .example("radians(180)", "3.141592653589793"),
    Function::scalar("pi", &[], |_| Ok(std::f64::consts::PI.into())).doc("π.").example("pi()", "3.141592653589793"),
    Function::scalar("rand", &[], |_| Ok(fastrand::f64().into()))
        .depends_on(Depends::Moment)
        .doc("A random number from 0 up to, but not including, 1.")
        .example("floor(rand())", "0"),
    Function::scalar("bitand", BITS, |call| bitwise(call, Arithmetic::BitAnd))
        .doc("The bits set in both.")
        .example("bitand(12, 10)", "8"),
    Function::scalar("bitor", BITS, |call| bitwise(call, Arithmetic::BitOr))
        .doc("The bits set in either.")
        .example("bitor(12, 10)", "14"),
    Function::scalar("bitxor", BITS, |call| bitwise(call, Arithmetic::BitXor))
        .doc("The bits set in just one.")
        .example("bitxor(12, 10)", "6"),
    Function::scalar("bitnot", &[Param::integer("a")], |call| Ok(Value::Int(!call.integer(0)?)))
        .doc("Flips every bit.")
        .example("bitnot(5)", "-6"),
    Function::scalar("conv", &[Param::any("digits"), Param::integer("from"), Param::integer("to")], conv)
        .doc("Rewrites a 64-bit number from one base (2 to 36, else null) in another. A negative base means signed.")
        .example(r#"conv("ff", 16, 2)"#, r#""11111111""#),
];

/// Null outside the function's domain.
fn real(call: &Call<'_>, function: fn(f64) -> f64) -> Outcome {
    let result = function(call.number(0)?);
    if result.is_nan() { Ok(Value::Null) } else { call.finite(result) }
}

/// The same number, but dividing as a float does.
fn untyped(value: Value) -> Value {
    match value {
        Value::Int(integer) => Value::Whole(integer),
        other => other,
    }
}

fn to_places(call: &Call<'_>, places: i64, round: impl Fn(f64) -> f64) -> Outcome {
    let x = call.number(0)?;
    if places >= 0 && !matches!(call.get(0), Value::Float(_)) {
        return Ok(untyped(call.get(0).clone()));
    }
    let scale = 10f64.powi(places.unsigned_abs().min(308) as i32);
    let result = match places {
        // No float has digits that far left.
        ..-308 => 0.0,
        -308..0 => round(x / scale) * scale,
        // The float has no digits that far right.
        _ if (x * scale).abs() >= 2f64.powi(53) => x,
        _ => round(x * scale) / scale,
    };
    // Adding zero turns -0 into 0.
    call.finite(result + 0.0)
}

fn trunc(call: &mut Call<'_>) -> Outcome {
    let x = call.number(0)?;
    let places = call.integer(1)?;
    // Scaling is inexact: 1.15 × 100 is just under 115. So round, and step back if that went too far.
    match to_places(call, places, f64::round)? {
        Value::Float(nearest) if nearest.abs() > x.abs() => {
            to_places(call, places, |scaled| scaled.round() - x.signum())
        }
        nearest => Ok(nearest),
    }
}

fn log(call: &mut Call<'_>) -> Outcome {
    let (base, x) = if call.count() == 1 { (10.0, call.number(0)?) } else { (call.number(0)?, call.number(1)?) };
    let result = match base {
        2.0 => x.log2(),
        10.0 => x.log10(),
        _ => x.ln() / base.ln(),
    };
    Ok((base > 0.0 && result.is_finite()).then_some(result).into())
}

fn bitwise(call: &Call<'_>, operator: Arithmetic) -> Outcome {
    call.number(0).and(call.number(1))?;
    operator.apply(call.get(0), call.get(1))
}

/// As MySQL's: it reads as many digits as are valid, and none make 0.
fn conv(call: &mut Call<'_>) -> Outcome {
    let from = call.integer(1)?;
    let to = call.integer(2)?;
    let (from_radix @ 2..=36, to_radix @ 2..=36) = (from.unsigned_abs(), to.unsigned_abs()) else {
        return Ok(Value::Null);
    };
    let text = call.text(0);
    let text = text.trim();
    let mut digits = text.strip_prefix(['-', '+']).unwrap_or(text).chars().map_while(|c| c.to_digit(from_radix as u32));
    let size = digits
        .try_fold(0u64, |size, digit| size.checked_mul(from_radix)?.checked_add(digit.into()))
        .ok_or_else(|| call.error(format_args!("{} does not fit in 64 bits", call.get(0).describe())))?;
    let number = if text.starts_with('-') { -i128::from(size) } else { size.into() };
    let bits = if from < 0 { number.clamp(i64::MIN.into(), i64::MAX.into()) } else { number } as u64;

    let is_negative = to < 0 && (bits as i64) < 0;
    let size = if is_negative { bits.wrapping_neg() } else { bits };
    let places = std::iter::successors(Some(size), |rest| Some(rest / to_radix).filter(|rest| *rest > 0));
    let mut written: Vec<_> = places.filter_map(|rest| char::from_digit((rest % to_radix) as u32, 36)).collect();
    written.extend(is_negative.then_some('-'));
    Ok(written.iter().rev().map(char::to_ascii_uppercase).collect::<String>().into())
}
