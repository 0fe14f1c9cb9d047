//! The text of line protocol.
//!
//! Invariant: no name or value can end its line, or pass for another part of it.

use brooklet_core::data::{RowError, Value};

use crate::{excerpt, json};

pub const MEASUREMENT_DELIMITERS: &[char] = &[',', ' '];
/// Those of a tag's name, a tag's value and a field's name.
pub const NAME_DELIMITERS: &[char] = &[',', ' ', '='];

const SHOWN_BYTES: usize = 64;

/// How a declared integer, or a count, is written. A field keeps the type of its first value for good.
#[derive(Clone, Copy, Debug)]
pub enum Integers {
    AsIntegers,
    /// As eKuiper does with `useLineProtocol`.
    AsFloats,
}

/// Writes a name or a tag's value.
pub fn write_name(name: &str, delimiters: &[char], line: &mut String) -> Result<(), RowError> {
    // InfluxDB has no escape for a backslash here, so it would join the delimiter that follows.
    let joins_delimiter = |after: &str| after.starts_with(delimiters);
    if name.ends_with('\\') || name.split('\\').skip(1).any(joins_delimiter) {
        return Err(RowError::new(format!(
            "line protocol cannot hold the name or tag `{}`; remove the backslash at its end, or before its space, comma or `=`",
            excerpt(name.as_bytes(), SHOWN_BYTES)
        )));
    }
    // Outside quotes, a carriage return ends a line as a line feed does.
    write_escaped(&name.replace('\r', "\\r"), delimiters, line);
    Ok(())
}

/// Writes the value of the field `name`. What line protocol has no type for becomes a string, as in JSON.
pub fn write_value(name: &str, value: &Value, integers: Integers, line: &mut String) -> Result<(), RowError> {
    match value {
        Value::Bool(flag) => line.push_str(&flag.to_string()),
        Value::Int(number) if matches!(integers, Integers::AsIntegers) => line.push_str(&format!("{number}i")),
        // eKuiper reads every untyped number as a float.
        Value::Int(number) | Value::Whole(number) => line.push_str(&number.to_string()),
        Value::Big(number) => line.push_str(&number.to_string()),
        Value::Float(number) if number.is_finite() => line.push_str(&number.to_string()),
        Value::Float(number) => {
            return Err(RowError::new(format!("`{name}` is {number}, and InfluxDB stores only finite numbers")));
        }
        Value::Str(text) => write_string(text, line),
        Value::Bytes(_) | Value::Time(_) => write_string(json::text_of(value)?.trim_matches('"'), line),
        Value::Null | Value::Array(_) | Value::Object(_) => write_string(&json::text_of(value)?, line),
    }
    Ok(())
}

fn write_string(text: &str, line: &mut String) {
    line.push('"');
    write_escaped(text, &['"', '\\'], line);
    line.push('"');
}

fn write_escaped(text: &str, special: &[char], line: &mut String) {
    for character in text.chars() {
        match character {
            // Line protocol has no way to hold a line feed, and some servers end the point at one even in quotes.
            '\n' => line.push_str("\\n"),
            _ if special.contains(&character) => line.extend(['\\', character]),
            _ => line.push(character),
        }
    }
}
