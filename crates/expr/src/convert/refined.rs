//! Values into Timeplus's types.
//!
//! Invariant: equal inputs give one value, so a converted value can be a key. What is out of range
//! is refused, never wrapped or cut.

use std::net::{Ipv4Addr, Ipv6Addr};

use brooklet_core::data::{Refined, Row, RowError, Value};
use compact_str::{ToCompactString, format_compact};

use super::{Converter, Strictness, scalar};

/// Every decimal of this many digits comes back from a float as it went in.
const FLOAT_DIGITS: usize = 15;

impl Converter {
    pub(super) fn refine(&mut self, value: &Value, to: &Refined) -> Result<Value, RowError> {
        let is_cast = self.strictness == Strictness::Cast;
        let text = value.as_text();
        let converted = match (to, value) {
            (Refined::Json, _) => Some(value.clone()),
            (&Refined::Integer { is_signed, bits }, _) => integer(value, is_cast)
                .filter(|integer| Refined::integer_range(is_signed, bits).contains(integer))
                .map(|integer| i64::try_from(integer).map_or(Value::Big(integer as u64), Value::Int)),
            (&Refined::Decimal { precision, scale }, _) => decimal(value, precision.into(), scale.into()),
            (&Refined::FixedString(bytes), _) => {
                scalar::to_text(value, is_cast).filter(|text| text.len() as u64 <= bytes).map(Value::Str)
            }
            (Refined::Uuid, _) => text.and_then(normal_form::<uuid::Uuid>),
            (Refined::Ipv4, _) => text.and_then(normal_form::<Ipv4Addr>),
            (Refined::Ipv6, _) => text.and_then(normal_form::<Ipv6Addr>),
            (Refined::Enum(members), _) => (members.iter())
                .find(|(name, number)| text == Some(name) || value.as_i64() == Some(*number))
                .map(|(name, _)| name.clone().into()),
            (Refined::Map(member), Value::Object(row)) => {
                let members = row.view().values.iter().map(|value| self.convert(value, member));
                Some(Row::new(row.view().shape.clone(), members.collect::<Result<Box<_>, _>>()?).into())
            }
            (Refined::Map(_), _) => None,
        };
        converted.ok_or_else(|| {
            let range = match *to {
                Refined::Integer { is_signed, bits } => {
                    let (least, most) = Refined::integer_range(is_signed, bits).into_inner();
                    format!(", which holds the whole numbers from {least} to {most}")
                }
                _ => String::new(),
            };
            RowError::new(format_args!("{} does not fit {to}{range}", value.describe()))
        })
    }
}

fn integer(value: &Value, is_cast: bool) -> Option<i128> {
    match value {
        Value::Str(_) | Value::Bytes(_) if is_cast => scalar::bare_text(value)?.parse().ok(),
        Value::Bool(flag) if is_cast => Some((*flag).into()),
        Value::Time(time) if is_cast => Some(time.millis().into()),
        _ => value.as_number()?.to_integer(),
    }
}

fn normal_form<T: std::str::FromStr + std::fmt::Display>(text: &str) -> Option<Value> {
    text.parse::<T>().ok().map(|parsed| parsed.to_compact_string().into())
}

/// `1.25E+01` as `12.5`. One such as `8.9E+19` is left, since a spreadsheet has dropped the digits that would be zeros.
fn without_exponent(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let exponent: i8 = exponent.parse().ok()?;
    let sign = if mantissa.starts_with('-') { "-" } else { "" };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let zeros = "0".repeat(usize::from(exponent.unsigned_abs()));
    let digits = format!("{zeros}{whole}{fraction}");
    let point = (zeros.len() + whole.len()).checked_add_signed(exponent.into())?;
    let (before, after) = digits.split_at_checked(point).filter(|_| digits.len() > zeros.len())?;
    Some(format!("{sign}0{before}.{after}"))
}

/// A number where one holds the digits exactly, and otherwise the digits as a string. Only a float
/// is rounded, since its last digits are noise.
fn decimal(value: &Value, precision: usize, scale: usize) -> Option<Value> {
    let mut text = match value {
        Value::Str(_) | Value::Bytes(_) => scalar::bare_text(value)?.into(),
        _ => value.as_number().map(|_| scalar::cast_to_text(value))?,
    };
    if let Value::Float(float) = value
        && text.split_once('.').is_some_and(|(_, fraction)| fraction.len() > scale)
    {
        text = format_compact!("{float:.scale$}");
    }
    if let Some(plain) = without_exponent(&text) {
        text = plain.into();
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    if whole.len() > precision - scale || fraction.len() > scale {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    let exact = format_compact!("{sign}{whole:0>1}{point}{fraction}");
    let number = match exact.parse() {
        Ok(integer) => Some(Value::Whole(integer)),
        Err(_) => exact
            .parse()
            .ok()
            .map(Value::Float)
            .filter(|float| whole.len() + fraction.len() <= FLOAT_DIGITS || scalar::cast_to_text(float) == exact),
    };
    Some(number.unwrap_or(Value::Str(exact)))
}
