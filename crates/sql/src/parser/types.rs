//! Timeplus's names for column types.

use brooklet_core::data::{DataType, Refined, Value};
use nom::Parser;
use nom::combinator::opt;

use super::definition::{data_type, fields};
use super::expr::expr;
use super::tokens::{Step, Tokens, after, clause, in_parens, list, refuse, string, token, whole_number};

/// For suggesting the nearest.
pub const NAMES: [&str; 21] = [
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float32",
    "float64",
    "decimal",
    "bool",
    "fixed_string",
    "json",
    "uuid",
    "enum",
    "date",
    "datetime64",
    "map",
    "nullable",
    "low_cardinality",
];

const MAX_DECIMAL_DIGITS: u64 = 76;

/// `None` where the next word names no such type.
pub fn timeplus_type(input: Tokens<'_>) -> Step<'_, Option<DataType>> {
    let name = input.peek().text.to_ascii_lowercase();
    let rest = input.advance();
    let refined = |refined| (rest, DataType::Refined(refined));
    let integer = |is_signed, bits| refined(Refined::Integer { is_signed, bits });
    let (rest, found) = match name.as_str() {
        "int8" | "tinyint" => integer(true, 8),
        "int16" | "smallint" => integer(true, 16),
        "int32" | "int" | "integer" => integer(true, 32),
        "int64" => (rest, DataType::BigInt),
        "uint8" => integer(false, 8),
        "uint16" => integer(false, 16),
        "uint32" | "uint" => integer(false, 32),
        "uint64" => integer(false, 64),
        "float32" | "float64" | "double" => (rest, DataType::Float),
        "bool" => (rest, DataType::Boolean),
        "varchar" => (opt(in_parens(whole_number)).parse(rest)?.0, DataType::String),
        "json" => refined(Refined::Json),
        "uuid" => refined(Refined::Uuid),
        "ipv4" => refined(Refined::Ipv4),
        "ipv6" => refined(Refined::Ipv6),
        "date" | "date32" => (rest, DataType::DateTime),
        "datetime64" => (opt(in_parens((whole_number, clause(",", utc)))).parse(rest)?.0, DataType::DateTime),
        "datetime" if rest.at("(") => (in_parens(utc).parse(rest)?.0, DataType::DateTime),
        "nullable" | "low_cardinality" => in_parens(inner).parse(rest)?,
        "tuple" => fields(rest).map(|(rest, members)| (rest, DataType::Struct(members)))?,
        "fixed_string" => in_parens(whole_number).map(Refined::FixedString).map(DataType::Refined).parse(rest)?,
        "map" => in_parens((inner, after(",", inner)))
            .map(|(_, member)| DataType::Refined(Refined::Map(Box::new(member))))
            .parse(rest)?,
        "enum" | "enum8" | "enum16" => enumeration(rest)?,
        "decimal" => decimal(rest, None)?,
        "decimal32" => decimal(rest, Some(9))?,
        "decimal64" => decimal(rest, Some(18))?,
        "decimal128" => decimal(rest, Some(38))?,
        "decimal256" => decimal(rest, Some(MAX_DECIMAL_DIGITS))?,
        "int128" | "int256" | "uint128" | "uint256" => {
            return Err(refuse(input.peek().span.start, format!("{name} is not supported; use decimal(76, 0)")));
        }
        _ => return Ok((input, None)),
    };
    Ok((rest, Some(found)))
}

fn inner(input: Tokens<'_>) -> Step<'_, DataType> {
    input.nested(data_type)
}

fn utc(input: Tokens<'_>) -> Step<'_, ()> {
    match string(input)? {
        (rest, zone) if zone == "UTC" => Ok((rest, ())),
        _ => Err(refuse(input.peek().span.start, "a column cannot have a time zone of its own; remove it")),
    }
}

/// `(precision, scale)`, or `(scale)` where the type's name gives the precision.
fn decimal(input: Tokens<'_>, precision: Option<u64>) -> Step<'_, DataType> {
    let (rest, numbers) = opt(in_parens(list(whole_number))).parse(input)?;
    let (precision, scale) = match (precision, numbers.as_deref()) {
        (None, None) => (MAX_DECIMAL_DIGITS, MAX_DECIMAL_DIGITS / 2),
        (None, Some(&[precision])) => (precision, 0),
        (None, Some(&[precision, scale])) | (Some(precision), Some(&[scale])) => (precision, scale),
        _ => (0, 0),
    };
    if !(1..=MAX_DECIMAL_DIGITS).contains(&precision) || scale > precision {
        let message = "write decimal(p, s) or decimal64(s), with 1 to 76 digits of which s follow the point";
        return Err(refuse(input.peek().span.start, message));
    }
    Ok((rest, DataType::Refined(Refined::Decimal { precision: precision as u8, scale: scale as u8 })))
}

/// Members without a number count on from the one before, and from 1.
fn enumeration(input: Tokens<'_>) -> Step<'_, DataType> {
    let (rest, written) = in_parens(list((string, opt((token("="), expr))))).parse(input)?;
    let mut members = Vec::new();
    for (name, number) in written {
        let number = match number.as_ref().map(|((), number)| (number.as_literal(), number.span.start)) {
            None => members.last().map_or(1, |(_, last): &(_, i64)| last.saturating_add(1)),
            Some((Some(&Value::Int(number)), _)) => number,
            Some((_, offset)) => return Err(refuse(offset, "an enum's member takes a whole number")),
        };
        members.push((name, number));
    }
    Ok((rest, DataType::Refined(Refined::Enum(members.into()))))
}
