//! Files that are named on the command line: a table, read as an import reads it, and a recording,
//! read as the file source does.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor};
use std::path::Path;
use std::sync::Arc;

use brooklet_codec::csv::Dates;
use brooklet_codec::text::Reader;
use brooklet_codec::{Decoder, Decoding};
use brooklet_core::data::{BATCH_ROWS, Batch, Row, Schema, Timestamp};
use brooklet_core::settings::{Limits, Props};

use super::contents::{compression_of, invalid, is_zip, open_text, read_document, type_of};
use super::csv::CsvReader;
use super::input::Input;
use super::reader::FileReader;
use super::table::Sheet;
use super::topic_lines::TopicLines;
use super::{CsvOptions, FileType, Spelling, TableFormat, TableReader};

/// Why a file that is named on the command line gives no more rows.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("cannot read {name}: {cause}")]
    Open { name: String, cause: Arc<io::Error> },
    #[error("{name}: {cause}")]
    Read { name: String, cause: Arc<io::Error> },
}

impl RecordingError {
    fn reading(name: impl ToString, cause: io::Error) -> Self {
        Self::Read { name: name.to_string(), cause: cause.into() }
    }
}

/// The rows of a file, and the warnings about it. It fails at the first bad record, since a row that is left
/// out of a table looks like an unknown key.
pub fn read_table(path: &Path, schema: &Schema, limits: &Limits) -> Result<(Vec<Row>, Vec<String>), RecordingError> {
    let csv = CsvOptions {
        has_header: true,
        infers_types: true,
        schema: schema.clone(),
        limits: *limits,
        ..Default::default()
    };
    let read = || {
        let mut reader = TableReader::open(&std::fs::read(path)?.into(), None, &csv)?;
        if reader.is_blank() {
            return Err(invalid("the file is empty"));
        }
        let rows = std::iter::from_fn(|| reader.next_row().transpose()).map(|row| row.map(|(_, row)| row));
        let rows = rows.collect::<io::Result<_>>()?;
        Ok((rows, reader.warnings().iter().map(|warning| format!("{}: {warning}", path.display())).collect()))
    };
    read().map_err(|cause| RecordingError::reading(path.display(), cause))
}

/// Opens the bytes of a recording once more.
type Reopen<'a> = &'a dyn Fn() -> io::Result<Reader>;

/// Rows that were recorded, read as they come: a bad record fails alone, as in the file source.
pub struct Recording {
    name: String,
    reader: FileReader,
    decoder: Decoder,
    sheet_warning: Option<String>,
    /// What ends the reading, once the rows before it have been taken.
    end: Option<Result<(), RecordingError>>,
}

impl Recording {
    /// For what can be read only once, such as a pipe. It may be compressed, or a workbook. Without a format,
    /// its contents tell CSV from JSON.
    pub fn open(
        name: &str,
        raw: Reader,
        format: Option<TableFormat>,
        csv: &CsvOptions,
    ) -> Result<Self, RecordingError> {
        Self::start(name, raw, None, format, csv).map_err(|cause| RecordingError::reading(name, cause))
    }

    /// As [`Recording::open`]. All the cells of a plain file have a say in the types of its columns.
    pub fn of_file(path: &Path, format: Option<TableFormat>, csv: &CsvOptions) -> Result<Self, RecordingError> {
        let name = path.display().to_string();
        let open = || File::open(path).map(|file| Box::new(file) as Reader);
        let raw = open().map_err(|cause| RecordingError::Open { name: name.clone(), cause: cause.into() })?;
        let reopen = path.is_file().then_some(&open as Reopen<'_>);
        Self::start(&name, raw, reopen, format, csv).map_err(|cause| RecordingError::reading(&name, cause))
    }

    fn start(
        name: &str,
        raw: Reader,
        reopen: Option<Reopen<'_>>,
        format: Option<TableFormat>,
        csv: &CsvOptions,
    ) -> io::Result<Self> {
        let mut plain = BufReader::new(unpacked(raw)?);
        if is_zip(plain.fill_buf()?) {
            let sheet = Sheet::of(&read_document(plain, csv.limits.document_bytes)?, csv)?;
            let open = || Ok(Box::new(Cursor::new(sheet.csv.clone())) as Reader);
            let recording = Self::start(name, open()?, Some(&open), Some(TableFormat::Csv), &sheet.options)?;
            return Ok(Self { sheet_warning: sheet.warning, ..recording });
        }
        let guess = csv.guess();
        let as_text = |plain: Reader| open_text(plain, csv.spelling.encoding, &guess, csv.limits.payload_bytes);
        let mut input = as_text(Box::new(plain))?;
        if format != Some(TableFormat::Csv) && type_of(&mut input)? == Some(FileType::Csv) && TopicLines::are_in(&input)
        {
            input = Input::new(Box::new(TopicLines::new(input)), csv.limits.payload_bytes);
        }
        let file_type = match (format, type_of(&mut input)?) {
            (Some(TableFormat::Csv), _) => FileType::Csv,
            (Some(TableFormat::Json), Some(FileType::Csv)) => FileType::Json,
            (Some(TableFormat::JsonLines), Some(FileType::Csv)) | (_, None) => FileType::Lines,
            (_, Some(found)) => found,
        };
        let Spelling { decimal, dates, .. } = csv.spelling;
        // JSON's text is left as it is anyway.
        let reads_dates = dates.is_some_and(|it| it != Dates::Verbatim);
        if file_type != FileType::Csv && (csv.delimiter.is_some() || decimal.is_some() || reads_dates) {
            return Err(invalid("`delimiter`, `decimal` and `dates` are for CSV, and this is JSON"));
        }
        let reader = match (file_type, reopen) {
            (FileType::Csv, Some(reopen)) => {
                let reader = CsvReader::with_full_survey(|| as_text(unpacked(reopen()?)?), csv)?;
                FileReader::of_csv(name, reader, guess)
            }
            (FileType::Csv, None) => FileReader::of_csv(name, CsvReader::new(input, csv.clone())?, guess),
            _ => FileReader::of_json(name, input, file_type, &csv.limits, guess),
        };
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::default(), &csv.limits);
        let decoder = decoding.map_err(|error| invalid(error.to_string()))?.decoder();
        Ok(Self { name: name.to_owned(), reader, decoder, sheet_warning: None, end: None })
    }

    /// Of JSON Lines, a batch has only what has come, so that the rows of a pipe never wait for later ones.
    pub fn next_batch(&mut self, time: Timestamp) -> Result<Option<Batch>, RecordingError> {
        if let Some(end) = &self.end {
            return end.clone().map(|()| None);
        }
        let (cut, has_more) = self.reader.cut(self.reader.records_at_hand(BATCH_ROWS), time);
        let has_more = has_more.map_err(|cause| RecordingError::reading(&self.name, cause));
        self.end = has_more.map_or_else(|error| Some(Err(error)), |has_more| (!has_more).then_some(Ok(())));
        Ok(Some(cut.decode(&mut self.decoder, 0)))
    }

    /// What has been decided about the file so far, and may not be what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.sheet_warning.clone().into_iter().chain(self.reader.warnings());
        warnings.map(|warning| format!("{}: {warning}", self.name)).collect()
    }
}

fn unpacked(raw: Reader) -> io::Result<Reader> {
    let mut raw = BufReader::new(raw);
    match compression_of(raw.fill_buf()?) {
        Some(method) => method.reader(raw),
        None => Ok(Box::new(raw)),
    }
}
