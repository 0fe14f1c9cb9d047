//! A table's rows as one file, for import and export.
//!
//! Invariant: a file with a fault in it gives an error that names the line, and no row after it.

use std::collections::VecDeque;
use std::io::{self, Cursor};

use bytes::Bytes;

use super::csv::{CsvOptions, CsvWriter, WholeCsv};
use super::input::Input;
use super::json::Elements;
use super::text::{invalid, to_utf8};
use crate::codec::json::write_row;
use crate::codec::{Decoder, Decoding};
use crate::data::{Batch, Envelope, Row, RowError, RowRef, Schema, Text};
use crate::settings::{Limits, Props, SettingError};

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

pub enum TableReader {
    Csv(Box<WholeCsv>),
    Json(Box<JsonRows>),
}

/// An array of objects, or objects one after another.
pub struct JsonRows {
    elements: Elements,
    decoder: Decoder,
    ready: VecDeque<(u64, Row)>,
}

impl TableReader {
    /// Without a format, a file that starts with a bracket is JSON.
    pub fn open(bytes: &Bytes, format: Option<TableFormat>, csv: &CsvOptions) -> io::Result<Self> {
        let Limits { document_bytes, .. } = csv.limits;
        let mut input = Input::new(to_utf8(Box::new(Cursor::new(bytes.clone())), csv.spelling.encoding)?, usize::MAX);
        let mut blanks = 0;
        while input.peek(blanks)?.is_some_and(|byte| byte.is_ascii_whitespace()) {
            blanks += 1;
        }
        let first = input.peek(blanks)?.ok_or_else(|| invalid("the file is empty"))?;
        if format.map_or(!matches!(first, b'[' | b'{'), |format| format == TableFormat::Csv) {
            return WholeCsv::open(bytes, csv).map(|csv| Self::Csv(Box::new(csv)));
        }
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::default(), &csv.limits);
        let decoder = decoding.map_err(|error| invalid(error.0))?.decoder();
        let (elements, ready) = (Elements::new(input, document_bytes), VecDeque::new());
        Ok(Self::Json(Box::new(JsonRows { elements, decoder, ready })))
    }

    /// A row, and the line on which it starts.
    pub fn next_row(&mut self) -> io::Result<Option<(u64, Row)>> {
        let JsonRows { elements, decoder, ready } = match self {
            Self::Csv(csv) => return csv.next_row(),
            Self::Json(json) => &mut **json,
        };
        while ready.is_empty()
            && let Some((line, element)) = elements.next()?
        {
            let mut batch = Batch::default();
            decoder.decode(element, Envelope::default(), &mut batch);
            if let Some(fault) = batch.faults().first() {
                return Err(invalid(format!("line {line}: {fault}")));
            }
            ready.extend(batch.events().map(|event| (line, event.row.to_row())));
        }
        Ok(ready.pop_front())
    }
}

pub enum TableWriter {
    Csv(CsvWriter),
    Json { has_rows: bool },
    JsonLines,
}

impl TableWriter {
    /// `columns` are for CSV, and must take in those of every row.
    pub fn start(format: TableFormat, columns: Vec<Text>, out: &mut Vec<u8>) -> Self {
        match format {
            TableFormat::Csv => Self::Csv(CsvWriter::new(columns, out)),
            TableFormat::Json => Self::Json { has_rows: false },
            TableFormat::JsonLines => Self::JsonLines,
        }
    }

    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        match self {
            Self::Csv(csv) => csv.write(row, out),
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
