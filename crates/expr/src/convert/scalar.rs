//! One plain value as another. `None` means that it does not convert.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_core::data::{Text, Value};
use compact_str::format_compact;

/// The text of a value. A raw payload loses the padding, line end or NUL that a device sends around a reading.
pub(super) fn bare_text(value: &Value) -> Option<&str> {
    let is_padding = |character: char| character.is_ascii_whitespace() || character == '\0';
    value.as_str().or_else(|| Some(value.as_text()?.trim_matches(is_padding)))
}

pub(super) fn to_integer(value: &Value, is_cast: bool) -> Option<i64> {
    match value {
        Value::Float(float) if is_cast => Value::Float(float.trunc()).as_i64(),
        Value::Str(_) | Value::Bytes(_) if is_cast => parse_integer(bare_text(value)?),
        Value::Bool(flag) if is_cast => Some((*flag).into()),
        Value::Time(time) if is_cast => Some(time.millis()),
        _ => value.as_i64(),
    }
}

/// Decimal, or with a prefix `0x`, `0o` or `0b`. Leading zeros do not make it octal.
fn parse_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let radix = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', first, ..] if first.is_ascii_hexdigit() => 16,
        [b'0', b'o' | b'O', b'0'..=b'7', ..] => 8,
        [b'0', b'b' | b'B', b'0' | b'1', ..] => 2,
        _ => return text.parse().ok(),
    };
    let size = i128::from_str_radix(&unsigned[2..], radix).ok()?;
    (if text.starts_with('-') { -size } else { size }).try_into().ok()
}

pub(super) fn to_float(value: &Value, is_cast: bool) -> Option<f64> {
    match value {
        Value::Str(_) | Value::Bytes(_) if is_cast => {
            bare_text(value)?.parse().ok().filter(|float: &f64| float.is_finite())
        }
        Value::Bool(flag) if is_cast => Some(u8::from(*flag).into()),
        Value::Time(time) if is_cast => Some(time.millis() as f64),
        _ => value.as_f64(),
    }
}

pub(super) fn to_text(value: &Value, is_cast: bool) -> Option<Text> {
    (is_cast || value.as_text().is_some() || value.as_number().is_some()).then(|| cast_to_text(value))
}

/// As [`plain_text`], but a float never has an exponent.
pub fn cast_to_text(value: &Value) -> Text {
    match value {
        Value::Float(float) => format_compact!("{float}"),
        _ => plain_text(value).into(),
    }
}

/// What string functions take a value to say. Null is empty.
#[inline]
pub fn plain_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Str(text) => Cow::Borrowed(text),
        Value::Null => Cow::Borrowed(""),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes),
        _ => Cow::Owned(value.to_string()),
    }
}

pub(super) fn to_boolean(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::Str(_) | Value::Bytes(_) => match bare_text(value)? {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
            _ => None,
        },
        _ => value.as_f64().map(|number| number != 0.0),
    }
}

pub(super) fn to_bytes(value: &Value) -> Option<Arc<[u8]>> {
    match value {
        Value::Bytes(bytes) => Some(bytes.clone()),
        // As in eKuiper, text that is not base64 stands for its own bytes.
        Value::Str(text) => Some(BASE64_STANDARD.decode(text).map_or_else(|_| text.as_bytes().into(), Arc::from)),
        _ => None,
    }
}
