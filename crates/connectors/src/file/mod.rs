//! Files as sources and sinks.
//!
//! Invariant: every path goes through [`FileRoots`] each time before it is opened.

mod append;
mod columns;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod dictionary;
mod disposal;
mod error;
mod listing;
mod parallel;
mod progress;
mod reader;
mod recording;
mod rewrite;
mod row_check;
mod sink;
mod source;
mod task;
#[cfg(test)]
mod tests;
mod topic_lines;
mod unsynced;
mod widen;

use brooklet_connector::file::{
    CsvOptions, FileRoots, FileType, Spelling, TableFormat, TableReader, contents, csv, growing, input, json, table,
};

pub(crate) use self::connector::register;
pub use self::recording::{Recording, RecordingError, read_table};
