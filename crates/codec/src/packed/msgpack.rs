//! The bytes of MessagePack, and its extension for times.

use std::io;

use brooklet_core::data::{DateTime, Value};
use rmp::{Marker, decode, encode};

use super::{Malformed, Syntax, Token, finite, utc_time};

const TIME_EXTENSION: i8 = -1;
/// In the 8-byte form of a time, the seconds take the low bits and the nanoseconds the rest.
const SECOND_BITS: u32 = 34;
const NANOS_IN_SECOND: u32 = 1_000_000_000;

#[derive(Debug)]
pub struct MessagePack;

impl Syntax for MessagePack {
    fn name(&self) -> &'static str {
        "MessagePack"
    }

    fn read_token(&self, rest: &mut &[u8]) -> Result<Token, Malformed> {
        let first = *rest.first().ok_or(Malformed::Truncated)?;
        let scalar = match Marker::from_u8(first) {
            Marker::Reserved => return Err(Malformed::Unexpected(first)),
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                return Ok(Token::Array(Some(complete(decode::read_array_len(rest))? as usize)));
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                return Ok(Token::Map(Some(complete(decode::read_map_len(rest))? as usize)));
            }
            Marker::FixPos(_) | Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => return integer(rest),
            Marker::FixNeg(_) | Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => return integer(rest),
            Marker::Null => complete(decode::read_nil(rest)).map(|()| Value::Null)?,
            Marker::False | Marker::True => complete(decode::read_bool(rest))?.into(),
            Marker::F32 => finite(complete(decode::read_f32(rest))?.into()),
            Marker::F64 => finite(complete(decode::read_f64(rest))?),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let length = complete(decode::read_str_len(rest))?;
                let bytes = take(rest, length)?;
                // The first version of the format had this one type for both text and bytes.
                str::from_utf8(bytes).map_or_else(|_| Value::Bytes(bytes.into()), Value::from)
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let length = complete(decode::read_bin_len(rest))?;
                Value::Bytes(take(rest, length)?.into())
            }
            Marker::FixExt1 | Marker::FixExt2 | Marker::FixExt4 | Marker::FixExt8 | Marker::FixExt16 => {
                extension(rest)?
            }
            Marker::Ext8 | Marker::Ext16 | Marker::Ext32 => extension(rest)?,
        };
        Ok(Token::Scalar(scalar))
    }

    fn write_start(&self, value: &Value, out: &mut Vec<u8>) -> io::Result<()> {
        match value {
            Value::Null => encode::write_nil(out),
            Value::Bool(flag) => encode::write_bool(out, *flag),
            Value::Int(integer) | Value::Whole(integer) => written(encode::write_sint(out, *integer)),
            Value::Big(integer) => written(encode::write_uint(out, *integer)),
            Value::Float(float) => written(encode::write_f64(out, *float)),
            Value::Str(text) => self.write_text(text, out),
            Value::Bytes(bytes) => written(encode::write_bin(out, bytes)),
            Value::Time(time) => write_time(*time, out),
            Value::Array(items) => self.write_array_head(items.len(), out),
            Value::Object(row) => self.write_map_head(row.view().values.len(), out),
        }
    }

    fn write_array_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        written(encode::write_array_len(out, length.try_into().map_err(io::Error::other)?))
    }

    fn write_map_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        written(encode::write_map_len(out, length.try_into().map_err(io::Error::other)?))
    }

    fn write_text(&self, text: &str, out: &mut Vec<u8>) -> io::Result<()> {
        written(encode::write_str(out, text))
    }
}

/// Once its marker is known, reading a value can fail only for lack of bytes.
fn complete<T, E>(outcome: Result<T, E>) -> Result<T, Malformed> {
    outcome.map_err(|_| Malformed::Truncated)
}

fn written<T>(outcome: Result<T, encode::ValueWriteError<io::Error>>) -> io::Result<()> {
    outcome.map(drop).map_err(io::Error::other)
}

fn take<'a>(rest: &mut &'a [u8], length: u32) -> Result<&'a [u8], Malformed> {
    rest.split_off(..length as usize).ok_or(Malformed::Truncated)
}

fn integer(rest: &mut &[u8]) -> Result<Token, Malformed> {
    complete(decode::read_int::<i128, _>(rest)).map(Token::Integer)
}

/// An extension of an application's own is given as its bytes.
fn extension(rest: &mut &[u8]) -> Result<Value, Malformed> {
    let head = complete(decode::read_ext_meta(rest))?;
    let bytes = take(rest, head.size)?;
    if head.typeid != TIME_EXTENSION {
        return Ok(Value::Bytes(bytes.into()));
    }
    let number = |bytes: &[u8]| bytes.iter().fold(0_u64, |sum, &byte| sum << 8 | u64::from(byte));
    let (seconds, nanoseconds) = match bytes.len() {
        4 => (number(bytes), 0),
        8 => (number(bytes) & ((1 << SECOND_BITS) - 1), number(bytes) >> SECOND_BITS),
        12 => (number(&bytes[4..]), number(&bytes[..4])),
        _ => return Err(Malformed::Invalid("a time")),
    };
    if nanoseconds >= u64::from(NANOS_IN_SECOND) {
        return Err(Malformed::Invalid("a time"));
    }
    utc_time(seconds.cast_signed(), nanoseconds as i32)
}

fn write_time(time: DateTime, out: &mut Vec<u8>) -> io::Result<()> {
    let total = time.instant().as_nanosecond();
    let seconds = total.div_euclid(NANOS_IN_SECOND.into()) as i64;
    let nanoseconds = total.rem_euclid(NANOS_IN_SECOND.into()) as u32;
    if seconds >> SECOND_BITS == 0 {
        written(encode::write_ext_meta(out, 8, TIME_EXTENSION))?;
        out.extend((u64::from(nanoseconds) << SECOND_BITS | seconds.cast_unsigned()).to_be_bytes());
    } else {
        written(encode::write_ext_meta(out, 12, TIME_EXTENSION))?;
        out.extend(nanoseconds.to_be_bytes());
        out.extend(seconds.to_be_bytes());
    }
    Ok(())
}
