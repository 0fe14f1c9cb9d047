//! Writes a table's rows as one file.

use brooklet_codec::csv::{CsvWriter, Style};
use brooklet_codec::json::write_row;
use brooklet_core::data::{RowError, RowRef, Text};
use brooklet_core::settings::{Props, SettingError};

/// Without it, Excel reads UTF-8 as a Windows code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableFormat {
    Csv,
    Json,
    JsonLines,
}

impl TableFormat {
    pub fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        props.take_choice("format", &[Self::Csv, Self::Json, Self::JsonLines].map(|it| (it.extension(), it)))
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Json => "json",
            Self::JsonLines => "jsonl",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Csv => "text/csv; charset=utf-8",
            Self::Json => "application/json",
            Self::JsonLines => "application/x-ndjson",
        }
    }
}

pub enum TableWriter {
    Csv { writer: Box<CsvWriter>, header_bytes: usize },
    Json { has_rows: bool },
    JsonLines,
}

impl TableWriter {
    /// `columns` are for CSV, and must take in those of every row.
    pub fn start(format: TableFormat, columns: Vec<Text>, out: &mut Vec<u8>) -> Self {
        match format {
            TableFormat::Csv => {
                let writer = Box::new(CsvWriter::new(",".into(), Style::Export, columns));
                out.extend_from_slice(format!("{BYTE_ORDER_MARK}{}\r\n", writer.header()).as_bytes());
                Self::Csv { header_bytes: writer.header().len(), writer }
            }
            TableFormat::Json => Self::Json { has_rows: false },
            TableFormat::JsonLines => Self::JsonLines,
        }
    }

    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        match self {
            Self::Csv { writer, header_bytes } => {
                writer.write(row, out)?;
                out.extend_from_slice(b"\r\n");
                match writer.header().len() == *header_bytes {
                    true => Ok(()),
                    false => Err(RowError::new("a row has a column that the header lacks")),
                }
            }
            Self::Json { has_rows } => {
                out.extend_from_slice(if std::mem::replace(has_rows, true) { b",\n" } else { b"[\n" });
                write_row(row, out)
            }
            Self::JsonLines => write_row(row, out).map(|()| out.push(b'\n')),
        }
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        if let Self::Json { has_rows } = self {
            out.extend_from_slice(if has_rows { b"\n]\n" } else { b"[]\n" });
        }
    }
}
