//! CBOR and MessagePack, the two formats that pack what JSON holds into bytes.
//!
//! Invariant: no length in a payload is trusted. Memory is taken only for the bytes that are really there, and
//! nesting is bounded by `limits.json_depth`.

#![cfg_attr(not(all(feature = "cbor", feature = "msgpack")), allow(dead_code))]

#[cfg(feature = "cbor")]
mod cbor;
#[cfg(feature = "msgpack")]
mod msgpack;
mod read;
#[cfg(all(test, feature = "cbor", feature = "msgpack"))]
mod tests;

use std::fmt::Debug;
use std::io;

use brooklet_core::data::{DateTime, RowError, RowRef, Value};
use brooklet_core::settings::Limits;
use jiff::tz::Offset;

pub use self::read::PackedReader;

/// Reads and writes the values of CBOR or of MessagePack.
#[derive(Clone, Copy, Debug)]
pub struct Packing(&'static dyn Syntax);

/// The bytes of one format. Nesting is left to the callers, which are the same for both.
trait Syntax: Debug + Sync {
    fn name(&self) -> &'static str;

    /// Takes the next token off the front of `rest`.
    fn read_token(&self, rest: &mut &[u8]) -> Result<Token, Malformed>;

    /// Writes a scalar whole, and of an array or an object only the head.
    fn write_start(&self, value: &Value, out: &mut Vec<u8>) -> io::Result<()>;

    fn write_array_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()>;

    fn write_map_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()>;

    fn write_text(&self, text: &str, out: &mut Vec<u8>) -> io::Result<()>;
}

enum Token {
    Scalar(Value),
    Integer(i128),
    /// Without a length, the elements go on until [`Token::End`].
    Array(Option<usize>),
    Map(Option<usize>),
    End,
    /// Says how the value that follows is to be understood.
    Tag(fn(Value) -> Result<Value, Malformed>),
}

#[derive(Debug, thiserror::Error)]
enum Malformed {
    #[error("it ends within a value")]
    Truncated,
    #[error("no value can start with the byte {0:#04x} there")]
    Unexpected(u8),
    #[error("an array or a map ends where a value is due")]
    EarlyEnd,
    #[error("it nests more than {0} deep; flatten it, or raise limits.json_depth")]
    TooDeep(usize),
    #[error("the key of a map is {0}; use strings or numbers")]
    Key(&'static str),
    #[error("it holds {0} that is not valid")]
    Invalid(&'static str),
    #[error("it refers back to earlier values; turn off value sharing and string references in its sender")]
    BackReference,
    #[error("more follows its value")]
    Trailing,
}

impl Packing {
    #[cfg(feature = "cbor")]
    pub const CBOR: Self = Self(&cbor::Cbor);
    #[cfg(feature = "msgpack")]
    pub const MESSAGE_PACK: Self = Self(&msgpack::MessagePack);

    /// Reads a payload that is exactly one value of any kind.
    pub fn read_value(self, payload: &[u8], limits: &Limits) -> Result<Value, RowError> {
        PackedReader::new(self, limits).only_value(payload)
    }

    pub fn write_value(self, value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
        if let Value::Object(row) = value {
            return self.write_row(row.view(), out);
        }
        self.0.write_start(value, out).map_err(RowError::new)?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.write_value(item, out)),
            _ => Ok(()),
        }
    }

    /// Writes a map, with its keys in order as in JSON.
    pub fn write_row(self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let members = row.sorted();
        self.0.write_map_head(members.len(), out).map_err(RowError::new)?;
        for (name, value) in members {
            self.0.write_text(name, out).map_err(RowError::new)?;
            self.write_value(value, out)?;
        }
        Ok(())
    }

    /// Writes what goes before the `length` elements of an array.
    pub(crate) fn write_array_head(self, length: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
        self.0.write_array_head(length, out).map_err(RowError::new)
    }
}

/// Null stands for NaN and the infinities, as it does in JSON from firmware.
fn finite(float: f64) -> Value {
    if float.is_finite() { Value::Float(float) } else { Value::Null }
}

/// A whole number that is too large for 64 bits becomes a float, as it does in JSON.
fn whole(integer: i128) -> Value {
    match (i64::try_from(integer), u64::try_from(integer)) {
        (Ok(integer), _) => Value::Whole(integer),
        (_, Ok(integer)) => Value::Big(integer),
        _ => Value::Float(integer as f64),
    }
}

fn utc_time(seconds: i64, nanoseconds: i32) -> Result<Value, Malformed> {
    let instant = jiff::Timestamp::new(seconds, nanoseconds).map_err(|_| Malformed::Invalid("a time"))?;
    Ok(DateTime::new(instant, Offset::UTC).into())
}
