//! Files as sources and sinks.
//!
//! Invariant: every path goes through [`FileRoots`] each time before it is opened.

mod append;
mod csv;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod input;
mod json;
mod reader;
mod realign;
mod recording;
mod roots;
mod sink;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod trips;
mod unsynced;
mod visit;

pub use csv::{CsvOptions, Spelling, WholeCsv, check_delimiter};
pub use recording::{Recording, read_table};
pub use roots::FileRoots;
pub use sink::sink;
pub use source::source;
pub use table::{TableFormat, TableReader, TableWriter};
pub use text::to_utf8;

use crate::settings::{Props, SettingError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileType {
    Lines,
    Json,
    Csv,
}

impl FileType {
    fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        props.take_choice("fileType", &[("lines", Self::Lines), ("json", Self::Json), ("csv", Self::Csv)])
    }
}
