//! A value as another type, or in another encoding.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_codec::compression::Compression;
use brooklet_core::data::{DataType, RowError, Text, Value, did_you_mean};
use brooklet_core::settings::Limits;
use compact_str::format_compact;

use super::call::{Call, Outcome};
use super::declare::{Compile, OnNull};
use super::{Function, Param};
use crate::ExprError;
use crate::{Converter, Strictness, TimeReader};

const WITH_TYPE: &[Param] = &[Param::any("v"), Param::compiled::<DataType>("type")];
const WITH_ENCODING: &[Param] = &[Param::text("s"), Param::compiled::<Encoding>("encoding")];
const WITH_ALGORITHM: &[Param] = &[Param::text("v"), Param::compiled::<Compression>("algorithm")];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::scalar("cast", WITH_TYPE, cast)
        .doc(
            "As a `bigint`, `float`, `string`, `boolean`, `datetime` or `bytea`. Fractions are cut off, a number \
             is a time in milliseconds, bytes are read as text, and text for bytes is read as base64 where it is that.",
        )
        .example(r#"cast("0x1F", "bigint")"#, "31"),
    Function::scalar("try_cast", WITH_TYPE, |call| Ok(cast(call).unwrap_or_default()))
        .doc("As `cast`, but null where the value cannot be converted.")
        .given(r#"{"v":"21.5"} {"v":"unavailable"}"#)
        .example(r#"try_cast(v, "float")"#, "21.5, then null"),
    Function::scalar("typeof", &[Param::any("v")], |call| Ok(type_name(call.get(0)).into()))
        .on_null(OnNull::Run)
        .doc("`null`, `boolean`, `bigint`, `float`, `string`, `bytea`, `datetime`, `array` or `struct`.")
        .given(r#"{"v":21.5} {"v":"ON"} {}"#)
        .example("typeof(v)", r#""float", then "string", then "null""#),
    Function::scalar("chr", &[Param::any("code")], chr)
        .doc("The character with this code point.")
        .example("chr(65)", r#""A""#),
    Function::scalar("hex2dec", &[Param::text("s")], hex2dec)
        .doc("Hexadecimal text, with or without `0x`, as an integer.")
        .example(r#"hex2dec("0xff")"#, "255"),
    Function::scalar("dec2hex", &[Param::integer("n")], |call| {
        let number = if let Value::Big(big) = *call.get(0) { big.into() } else { i128::from(call.integer(0)?) };
        Ok(format_compact!("0x{}{:x}", if number < 0 { "-" } else { "" }, number.unsigned_abs()).into())
    })
    .doc("An integer as hexadecimal text.")
    .example("dec2hex(255)", r#""0xff""#),
    Function::scalar("encode", WITH_ENCODING, encode)
        .doc("Text or bytes as `base64` or `hex` text.")
        .example(r#"encode("OK", "base64")"#, r#""T0s=""#),
    Function::scalar("decode", WITH_ENCODING, decode)
        .doc("`base64` or `hex` text as bytes. Hex may start with `0x`, and have spaces or colons between its bytes.")
        .example(r#"cast(decode("4F4b", "hex"), "string")"#, r#""OK""#),
    Function::scalar("compress", WITH_ALGORITHM, |call| {
        let mut packed = Vec::new();
        call.compiled::<Compression>().compress(text_or_bytes(call)?, &mut packed).map_err(|why| call.error(why))?;
        Ok(packed.into())
    })
    .doc("Text or bytes compressed with `zlib`, `gzip`, `flate` or `zstd`, as bytes.")
    .example(r#"compress("on", "gzip")[0]"#, "31"),
    Function::scalar("decompress", WITH_ALGORITHM, |call| {
        let mut plain = Vec::new();
        let limit = call.cx.env.limits.payload_bytes;
        let algorithm = call.compiled::<Compression>();
        algorithm.decompress(text_or_bytes(call)?, limit, &mut plain).map_err(|why| call.error(why))?;
        Ok(plain.into())
    })
    .doc("The bytes that `compress` was given.")
    .example(r#"cast(decompress(compress("on", "zstd"), "zstd"), "string")"#, r#""on""#),
];

impl Compile for DataType {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        let types = [Self::BigInt, Self::Float, Self::String, Self::Boolean, Self::DateTime, Self::Bytea];
        let names = types.each_ref().map(Self::name);
        types.into_iter().find(|known| known.name().eq_ignore_ascii_case(source)).ok_or_else(|| {
            ExprError(format!(
                "{} is not one of {}{}",
                Value::from(source).describe(),
                names.join(", "),
                did_you_mean(source, names)
            ))
        })
    }
}

/// A way to write bytes as text.
enum Encoding {
    Base64,
    Hex,
}

impl Compile for Encoding {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        match source.to_ascii_lowercase().as_str() {
            "base64" => Ok(Self::Base64),
            "hex" => Ok(Self::Hex),
            _ => Err(ExprError(format!("the encoding must be base64 or hex, not {}", Value::from(source).describe()))),
        }
    }
}

impl Compile for Compression {
    fn compile(source: &str, _: &Limits) -> Result<Self, ExprError> {
        Self::from_name(source).ok_or_else(|| {
            ExprError(format!("{} is not one of zlib, gzip, flate, zstd", Value::from(source).describe()))
        })
    }
}

fn cast(call: &mut Call<'_>) -> Outcome {
    match call.compiled() {
        DataType::DateTime => call.time(0).map(Value::Time),
        DataType::String if matches!(call.get(0), Value::Time(_)) => Ok(call.text(0).as_ref().into()),
        to => Converter::new(Strictness::Cast, TimeReader::in_zone(&call.cx.env.zone))
            .convert(call.get(0), to)
            .map_err(|why| call.error(why)),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Int(_) | Value::Whole(_) | Value::Big(_) => "bigint",
        Value::Float(_) => "float",
        Value::Str(_) => "string",
        Value::Bytes(_) => "bytea",
        Value::Time(_) => "datetime",
        Value::Array(_) => "array",
        Value::Object(_) => "struct",
    }
}

fn encode(call: &mut Call<'_>) -> Outcome {
    let bytes = text_or_bytes(call)?;
    Ok(match call.compiled() {
        Encoding::Base64 => BASE64_STANDARD.encode(bytes).into(),
        Encoding::Hex => hex::encode(bytes).into(),
    })
}

fn decode(call: &mut Call<'_>) -> Outcome {
    let text = call.string(0)?;
    let (bytes, name) = match call.compiled() {
        Encoding::Base64 => (BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok(), "base64"),
        Encoding::Hex => (hex::decode(without_0x(text).replace([' ', ':', '\r', '\n'], "")).ok(), "hex"),
    };
    bytes.map(Value::from).ok_or_else(|| call.error(format_args!("{} is not {name}", call.get(0).describe())))
}

fn without_0x(text: &str) -> &str {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text)
}

fn chr(call: &mut Call<'_>) -> Outcome {
    let character = match call.get(0) {
        Value::Str(text) => text.parse().ok(),
        other => other.as_i64().and_then(|code| char::from_u32(code.try_into().ok()?)),
    };
    character
        .map(|character: char| Text::from_iter([character]).into())
        .ok_or_else(|| call.error(format_args!("{} is not a code point", call.get(0).describe())))
}

fn hex2dec(call: &mut Call<'_>) -> Outcome {
    let digits = without_0x(call.string(0)?);
    i64::from_str_radix(digits, 16)
        .map(Value::Int)
        .or_else(|_| u64::from_str_radix(digits, 16).map(Value::Big))
        .map_err(|_| call.error(format_args!("{} is not a hexadecimal number of 64 bits", call.get(0).describe())))
}

fn text_or_bytes<'a>(call: &Call<'a>) -> Result<&'a [u8], RowError> {
    match call.get(0) {
        Value::Bytes(bytes) => Ok(bytes),
        _ => call.string(0).map(str::as_bytes),
    }
}
