//! Reads a file of rows as a whole, for an import, a dictionary, or a table of a test or a recording.
//!
//! Invariant: a file with a fault in it gives an error that names the line, and no row after it.

use std::collections::VecDeque;
use std::io::{self, Cursor};
use std::sync::Arc;

use brooklet_codec::csv::CellError;
use brooklet_codec::csv::{Column, Locale, share_evidence};
use brooklet_codec::json::quote_long_decimals;
use brooklet_codec::text::Guess;
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::data::{Batch, DataType, Envelope, Row, Schema, Shape, Value};
use brooklet_core::settings::Props;
use bytes::Bytes;

use super::FileType;
use super::contents::{compression_of, invalid, is_zip, open_text, read_document, type_of};
use super::csv::{CsvOptions, CsvReader, Spelling};
use super::export::TableFormat;
use super::input::Input;
use super::json::{Elements, quote_long_ids};
#[cfg(feature = "xlsx")]
use super::workbook::to_csv;

pub struct TableReader {
    rows: Rows,
    guess: Guess,
    sheet_warning: Option<String>,
}

enum Rows {
    Csv(Box<CsvReader>),
    Json(Box<JsonRows>),
    /// Of a file with nothing but white space.
    None,
}

/// A workbook as CSV, and how that is to be read.
pub struct Sheet {
    pub csv: Bytes,
    pub options: CsvOptions,
    pub warning: Option<String>,
}

impl Sheet {
    pub fn of(workbook: &[u8], options: &CsvOptions) -> io::Result<Self> {
        let Spelling { encoding, decimal, dates } = options.spelling;
        if options.delimiter.is_some() || encoding.is_some() || decimal.is_some() {
            return Err(invalid("`delimiter`, `decimal` and `encoding` are for text, and the file is a workbook"));
        }
        let (csv, warning) = to_csv(workbook, options)?;
        let spelling = Spelling { encoding: Some(encoding_rs::UTF_8), decimal: None, dates };
        let options = CsvOptions { delimiter: Some(",".into()), spelling, ..options.clone() };
        Ok(Self { csv: csv.into(), options, warning })
    }
}

#[cfg(not(feature = "xlsx"))]
fn to_csv(_workbook: &[u8], _options: &CsvOptions) -> io::Result<(Vec<u8>, Option<String>)> {
    let unsupported = brooklet_core::settings::SettingError::unsupported("the reader of .xlsx workbooks", "xlsx");
    Err(invalid(format!("{unsupported}, or save the file as CSV")))
}

impl TableReader {
    /// The file may be compressed, or a workbook. Without a format, its contents tell CSV from JSON.
    pub fn open(bytes: &Bytes, format: Option<TableFormat>, options: &CsvOptions) -> io::Result<Self> {
        let bytes = match compression_of(bytes) {
            Some(method) => read_document(method.reader(&bytes[..])?, options.limits.document_bytes)?.into(),
            None => bytes.clone(),
        };
        if !is_zip(&bytes) {
            return Self::of_text(&bytes, format, options);
        }
        let Sheet { csv, options, warning } = Sheet::of(&bytes, options)?;
        Ok(Self { sheet_warning: warning, ..Self::of_text(&csv, Some(TableFormat::Csv), &options)? })
    }

    fn of_text(bytes: &Bytes, format: Option<TableFormat>, options: &CsvOptions) -> io::Result<Self> {
        let guess = options.guess();
        let open = || open_text(Box::new(Cursor::new(bytes.clone())), options.spelling.encoding, &guess, usize::MAX);
        let rows = match (format, type_of(&mut open()?)?) {
            (_, None) => Rows::None,
            (Some(TableFormat::Csv), _) | (None, Some(FileType::Csv)) => {
                Rows::Csv(Box::new(CsvReader::with_full_survey(open, options)?))
            }
            _ => Rows::Json(Box::new(JsonRows::with_full_survey(open, options)?)),
        };
        Ok(Self { rows, guess, sheet_warning: None })
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.rows, Rows::None)
    }

    /// The columns of every row, where the file is CSV.
    pub fn header(&self) -> Option<&Arc<Shape>> {
        if let Rows::Csv(csv) = &self.rows { Some(csv.shape()) } else { None }
    }

    /// What was decided about the file, and may not be what was meant. Ask after the last row.
    pub fn warnings(&self) -> Vec<String> {
        let of_csv = if let Rows::Csv(csv) = &self.rows { csv.warnings() } else { Vec::new() };
        self.guess.warning().into_iter().chain(self.sheet_warning.clone()).chain(of_csv).collect()
    }

    /// A row, and the line on which it starts.
    pub fn next_row(&mut self) -> io::Result<Option<(u64, Row)>> {
        match &mut self.rows {
            Rows::Csv(csv) => csv.next_row(),
            Rows::Json(json) => json.next_row(),
            Rows::None => Ok(None),
        }
    }
}

/// An array of objects, or objects one after another.
struct JsonRows {
    elements: Elements,
    decoder: Decoder,
    ready: VecDeque<(u64, Row)>,
    /// The declared datetime columns. JSON has no type for those, so they get the checks that CSV's do.
    times: Vec<Column>,
    schema: Schema,
    locale: Locale,
}

/// The text that a cell of CSV would have for a time.
fn time_text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(|_| value.to_string()))
}

impl JsonRows {
    fn with_full_survey(open: impl Fn() -> io::Result<Input>, options: &CsvOptions) -> io::Result<Self> {
        if options.delimiter.is_some() || options.spelling.decimal.is_some() {
            return Err(invalid("`delimiter` and `decimal` are for CSV, and the file is JSON"));
        }
        let declared = options.schema.fields.iter().filter(|field| field.data_type == DataType::DateTime);
        let mut times: Vec<_> =
            declared.map(|it| Column::new(it.name.clone(), Some(DataType::DateTime), false)).collect();
        let mut first = Self::new(open()?, options)?;
        while !times.is_empty()
            && let Some((_, row)) = first.next_row()?
        {
            for column in &mut times {
                if let Some(text) = row.get(&column.name).and_then(time_text) {
                    column.survey(&text, false, &first.locale);
                }
            }
        }
        share_evidence(&mut times);
        Ok(Self { times, ..Self::new(open()?, options)? })
    }

    fn new(input: Input, options: &CsvOptions) -> io::Result<Self> {
        let limits = &options.limits;
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::default(), limits);
        let decoding = decoding.map_err(|error| invalid(error.to_string()))?;
        Ok(Self {
            elements: Elements::new(input, limits.document_bytes),
            decoder: decoding.with_payload_limit(limits.document_bytes, "limits.document_bytes").decoder(),
            ready: VecDeque::new(),
            times: Vec::new(),
            schema: options.schema.clone(),
            locale: options.locale(","),
        })
    }

    fn next_row(&mut self) -> io::Result<Option<(u64, Row)>> {
        while self.ready.is_empty()
            && let Some((line, element)) = self.elements.next_element()?
        {
            let mut batch = Batch::default();
            let element = quote_long_decimals(element, &self.schema);
            self.decoder.decode(&quote_long_ids(&element), Envelope::default(), &mut batch);
            if let Some(fault) = batch.faults().first() {
                return Err(invalid(format!("line {line}: {fault}")));
            }
            self.ready.extend(batch.events().map(|event| (line, event.row.to_row())));
        }
        let Some((line, row)) = self.ready.pop_front() else { return Ok(None) };
        let row = self.with_times_read(row).map_err(|reason| invalid(format!("line {line}: {reason}")))?;
        Ok(Some((line, row)))
    }

    fn with_times_read(&self, row: Row) -> Result<Row, CellError> {
        if self.times.is_empty() {
            return Ok(row);
        }
        let row = row.view();
        let mut values = row.values.to_vec();
        for column in &self.times {
            if let Some(slot) = row.shape.find(&column.name)
                && let Some(text) = time_text(&values[slot])
            {
                values[slot] = column.read(&text, &self.locale)?;
            }
        }
        Ok(Row::new(row.shape.clone(), values))
    }
}
