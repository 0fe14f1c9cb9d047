//! The folders that files may be in, and the readers and writers of rows in files.
//!
//! They serve the file connector, and also imports, exports and dictionaries.

pub mod contents;
pub mod csv;
mod export;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub mod fuzz;
pub mod growing;
pub mod input;
pub mod json;
mod roots;
pub mod table;
#[cfg(feature = "xlsx")]
mod workbook;

use brooklet_core::settings::{Props, SettingError};

pub use csv::{CsvOptions, Spelling, check_delimiter};
pub use export::{TableFormat, TableWriter};
pub use roots::{FileRoots, PathError};
pub use table::TableReader;

/// How the rows of a file are set apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Lines,
    Json,
    Csv,
}

impl FileType {
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        props.take_choice("fileType", &[("lines", Self::Lines), ("json", Self::Json), ("csv", Self::Csv)])
    }
}
