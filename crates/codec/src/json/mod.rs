//! JSON, read straight into rows and written straight from them.

mod decimals;
mod firmware;
mod keys;
mod number;
mod parse;
mod problem;
mod string;
#[cfg(test)]
mod tests;
mod write;

use brooklet_core::data::{RowError, Value};
use brooklet_core::settings::Limits;
pub(crate) use decimals::has_wide_decimals;
pub use decimals::quote_long_decimals;
pub use parse::Parser;
pub use string::read_escape;
pub use write::{RowWriter, write_row, write_string, write_value};

/// A value as JSON text.
pub fn text_of(value: &Value) -> Result<String, RowError> {
    let mut text = Vec::new();
    write_value(value, &mut text)?;
    String::from_utf8(text).map_err(RowError::new)
}

/// Reads one value of any kind, by the strict grammar of JSON.
pub fn parse_value(text: &str, limits: &Limits) -> Result<Value, RowError> {
    Parser::new(limits).value_of(text)
}
