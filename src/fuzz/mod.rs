//! What the targets in `fuzz/` call. Each takes any bytes, and panics only where it finds a fault.
//! It returns how much output there was, which shows that a seed reaches the code it is meant for.
//!
//! Invariant: none opens a socket or a file, and no ordinary build holds any of this.

mod grammar;
mod statements;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use brooklet_core::data::{Row, Schema};
use brooklet_expr::{Converter, Strictness, TimeReader};
use brooklet_sql::Statement;
use jiff::tz::TimeZone;

/// A column of each type.
const COLUMNS: &str = "k BIGINT, ts BIGINT, n BIGINT, f FLOAT, s STRING, b BOOLEAN, t DATETIME, y BYTEA, a ARRAY(FLOAT), \
    o STRUCT(n BIGINT, a ARRAY(STRING)), i int8, u uint64, m decimal(9, 2), x fixed_string(3), id uuid, ip ipv4, \
    e enum('on' = 1, 'off' = 2), mp map(string, int16), j json";

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut parsed = brooklet_sql::parse(&format!("CREATE STREAM s ({COLUMNS})"), &Default::default()).unwrap();
    let Statement::Create(create) = parsed.remove(0).statement else { unreachable!() };
    Schema { fields: create.fields }
});

/// SQL text or, after a NUL, the choices from which a grammar writes some.
pub fn sql(input: &[u8]) -> usize {
    match input {
        [0, choices @ ..] => statements::check(&grammar::write(choices)),
        _ => statements::check(&String::from_utf8_lossy(input)),
    }
}

/// A letter for the format, two bytes of settings, and the data.
pub fn payloads(input: &[u8]) -> usize {
    match *input {
        [b'c', first, second, ref file @ ..] => brooklet_connector::file::fuzz::read([first, second], &SCHEMA, file),
        [format, first, second, ref data @ ..] => {
            brooklet_codec::fuzz::decode(format, [first, second], &SCHEMA, data, convert)
        }
        _ => 0,
    }
}

/// Converts a row as a typed stream, a strict one and an insert do.
fn convert(row: &Row) {
    for strictness in [Strictness::Declared, Strictness::Strict, Strictness::Cast] {
        let mut converter = Converter::new(strictness, TimeReader::in_zone(&TimeZone::UTC));
        for field in &SCHEMA.fields {
            row.get(&field.name).into_iter().for_each(|value| _ = converter.convert(value, &field.data_type));
        }
    }
}
