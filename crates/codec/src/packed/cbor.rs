//! The bytes of CBOR (RFC 8949), and the tags that have a value of their own.

use std::borrow::Cow;
use std::convert::Infallible;
use std::io;

use brooklet_core::data::{DateTime, Value};
use cbor4ii::core::dec::{self, Decode, Reference};
use cbor4ii::core::enc::{self, Encode};
use cbor4ii::core::utils::IoWriter;
use cbor4ii::core::{major, marker, types};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::{Malformed, Syntax, Token, finite, utc_time, whole};

const TAG_TIME_AS_TEXT: u64 = 0;
const TAG_TIME_IN_SECONDS: u64 = 1;
const TAG_POSITIVE_BIGNUM: u64 = 2;
const TAG_NEGATIVE_BIGNUM: u64 = 3;
const TAG_DECIMAL_FRACTION: u64 = 4;
const TAG_STRING_REFERENCE: u64 = 25;
const TAG_SHARED_REFERENCE: u64 = 29;
const TAG_UUID: u64 = 37;

#[derive(Debug)]
pub struct Cbor;

impl Syntax for Cbor {
    fn name(&self) -> &'static str {
        "CBOR"
    }

    fn read_token(&self, rest: &mut &[u8]) -> Result<Token, Malformed> {
        let first = *rest.first().ok_or(Malformed::Truncated)?;
        let mut input = Input(rest);
        let token = token(first, &mut input);
        *rest = input.0;
        token.map_err(|error| match error {
            dec::Error::Mismatch { found, .. } | dec::Error::Unsupported { found, .. } => Malformed::Unexpected(found),
            _ => Malformed::Truncated,
        })
    }

    fn write_start(&self, value: &Value, out: &mut Vec<u8>) -> io::Result<()> {
        match value {
            Value::Null => write(types::Null, out),
            Value::Bool(flag) => write(flag, out),
            Value::Int(integer) | Value::Whole(integer) => write(i128::from(*integer), out),
            Value::Big(integer) => write(integer, out),
            Value::Float(float) => write(float, out),
            Value::Str(text) => self.write_text(text, out),
            Value::Bytes(bytes) => write(types::Bytes(&bytes[..]), out),
            // Only the form as text keeps the offset and every digit.
            Value::Time(time) => write(types::Tag(TAG_TIME_AS_TEXT, time.to_string().as_str()), out),
            Value::Array(items) => self.write_array_head(items.len(), out),
            Value::Object(row) => self.write_map_head(row.view().values.len(), out),
        }
    }

    fn write_array_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        types::Array::<()>::bounded(length, &mut IoWriter::new(out)).map_err(unwritten)
    }

    fn write_map_head(&self, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        types::Map::<()>::bounded(length, &mut IoWriter::new(out)).map_err(unwritten)
    }

    fn write_text(&self, text: &str, out: &mut Vec<u8>) -> io::Result<()> {
        write(text, out)
    }
}

fn write(item: impl Encode, out: &mut Vec<u8>) -> io::Result<()> {
    item.encode(&mut IoWriter::new(out)).map_err(unwritten)
}

fn unwritten(error: enc::Error<io::Error>) -> io::Error {
    io::Error::other(error.to_string())
}

/// What is left of a payload. The library's own reader of slices does not say how far it has come.
struct Input<'a>(&'a [u8]);

impl<'a> dec::Read<'a> for Input<'a> {
    type Error = Infallible;

    fn fill<'short>(&'short mut self, want: usize) -> Result<Reference<'a, 'short>, Infallible> {
        Ok(Reference::Long(&self.0[..want.min(self.0.len())]))
    }

    fn advance(&mut self, count: usize) {
        self.0 = &self.0[count.min(self.0.len())..];
    }
}

/// `first` is the first byte of `input`.
fn token(first: u8, input: &mut Input<'_>) -> Result<Token, dec::Error<Infallible>> {
    let scalar = match (first >> 5, first) {
        (major::UNSIGNED | major::NEGATIVE, _) => return i128::decode(input).map(Token::Integer),
        (major::ARRAY, _) => return types::Array::<()>::len(input).map(Token::Array),
        (major::MAP, _) => return types::Map::<()>::len(input).map(Token::Map),
        (major::TAG, _) => return types::Tag::<()>::tag(input).map(tag),
        (major::BYTES, _) => Value::Bytes(types::Bytes::<Cow<[u8]>>::decode(input)?.0.as_ref().into()),
        (major::STRING, _) => {
            let bytes = types::UncheckedStr::<Cow<[u8]>>::decode(input)?.0;
            String::from_utf8_lossy(&bytes).as_ref().into()
        }
        (_, marker::BREAK) => {
            dec::Read::advance(input, 1);
            return Ok(Token::End);
        }
        (_, marker::FALSE | marker::TRUE) => bool::decode(input)?.into(),
        (_, marker::F16) => finite(half::f16::decode(input)?.to_f64()),
        (_, marker::F32) => finite(f32::decode(input)?.into()),
        (_, marker::F64) => finite(f64::decode(input)?),
        // Null, undefined, and the simple values that have no meaning yet.
        _ => types::Simple::decode(input).map(|_| Value::Null)?,
    };
    Ok(Token::Scalar(scalar))
}

fn tag(number: u64) -> Token {
    Token::Tag(match number {
        TAG_TIME_AS_TEXT => time_as_text,
        TAG_TIME_IN_SECONDS => time_in_seconds,
        TAG_POSITIVE_BIGNUM => |content| magnitude(&content).map(whole),
        TAG_NEGATIVE_BIGNUM => |content| magnitude(&content).map(|magnitude| whole(-1 - magnitude)),
        TAG_DECIMAL_FRACTION => decimal_fraction,
        TAG_STRING_REFERENCE | TAG_SHARED_REFERENCE => |_| Err(Malformed::BackReference),
        TAG_UUID => uuid_as_text,
        _ => Ok,
    })
}

fn time_as_text(content: Value) -> Result<Value, Malformed> {
    let time = content.as_str().and_then(|text| {
        let offset = Pieces::parse(text).ok()?.to_numeric_offset().unwrap_or(Offset::UTC);
        Some(DateTime::new(text.parse().ok()?, offset))
    });
    time.map(Value::Time).ok_or(Malformed::Invalid("a time"))
}

fn time_in_seconds(content: Value) -> Result<Value, Malformed> {
    match content {
        Value::Int(seconds) | Value::Whole(seconds) => utc_time(seconds, 0),
        // A float of today's size is exact only to a microsecond.
        Value::Float(seconds) => {
            let micros = (seconds * 1e6).round() as i64;
            utc_time(micros / 1_000_000, (micros % 1_000_000) as i32 * 1000)
        }
        Value::Null => Ok(Value::Null),
        _ => Err(Malformed::Invalid("a time")),
    }
}

fn magnitude(content: &Value) -> Result<i128, Malformed> {
    let Value::Bytes(bytes) = content else { return Err(Malformed::Invalid("a bignum")) };
    let magnitude = bytes.iter().try_fold(0_i128, |sum, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
    magnitude.ok_or(Malformed::Invalid("a bignum of over 127 bits"))
}

/// Going through text gives the float that is nearest to the decimal number.
fn decimal_fraction(content: Value) -> Result<Value, Malformed> {
    let invalid = Malformed::Invalid("a decimal fraction");
    let Value::Array(parts) = &content else { return Err(invalid) };
    let [exponent, mantissa] = &parts[..] else { return Err(invalid) };
    format!("{}e{}", mantissa.key_text(), exponent.key_text()).parse().map(finite).map_err(|_| invalid)
}

fn uuid_as_text(content: Value) -> Result<Value, Malformed> {
    let Value::Bytes(bytes) = &content else { return Ok(content) };
    let id = uuid::Uuid::from_slice(bytes).map_err(|_| Malformed::Invalid("a UUID"))?;
    Ok(id.to_string().into())
}
