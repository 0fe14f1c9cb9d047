//! Files as sources and sinks.
//!
//! Invariant: every path goes through [`FileRoots`] each time before it is opened.

mod append;
mod columns;
mod contents;
mod csv;
mod disposal;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod growing;
mod input;
mod json;
mod listing;
mod parallel;
mod progress;
mod reader;
mod recording;
mod rewrite;
mod roots;
mod row_check;
mod sink;
mod source;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod unsynced;
mod widen;
#[cfg(feature = "xlsx")]
mod workbook;

use brooklet_core::settings::{Props, SettingError};

pub use csv::{CsvOptions, Spelling, check_delimiter};
pub use export::{TableFormat, TableWriter};
pub use progress::{Stamp, followed_files};
pub use recording::{Recording, read_table};
pub use roots::FileRoots;
pub use row_check::RowCheck;
pub use sink::sink;
pub use source::{Stream, source};
pub use table::TableReader;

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
