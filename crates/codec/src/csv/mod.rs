//! CSV: the one reader and the one writer, for delimited messages and for files.
//!
//! Invariant: a value never lands under the wrong name, and is never cut or given one of two
//! meanings in silence. What only files have, such as headers and titles, is in `connector::file`.

mod column;
pub mod dates;
mod error;
pub mod formula;
mod message;
mod numbers;
mod split;
mod write;

pub use column::{Column, Kind, Locale, cell_value, share_evidence};
pub use dates::Dates;
pub use error::CellError;
pub use message::MessageReader;
pub use numbers::{Decimal, plain as plain_number};
pub use split::{Cell, Split, Syntax, UNCLOSED_QUOTE, filled_width};
pub use write::{CsvWriter, Style, write_cell, write_text};
