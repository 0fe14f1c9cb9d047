//! Files as sources and sinks.
//!
//! Invariant: every path goes through [`FileRoots`] each time before it is opened.

mod append;
mod csv;
mod input;
mod json;
mod reader;
mod realign;
mod recording;
mod roots;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod trips;
mod unsynced;
mod visit;

pub use recording::read_table;
pub use roots::FileRoots;
pub use sink::sink;
pub use source::source;
pub use text::{to_utf8, utf8_or_western};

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
