//! Files that are named on the command line: a table, read as an import reads it, and a recording,
//! read as the file source does.

use std::io::{self, Cursor, Read};
use std::path::Path;

use super::csv::Dates;
use super::input::Input;
use super::reader::FileReader;
use super::text::{Bytes, compression_of, invalid, to_utf8};
use super::{CsvOptions, FileType, Spelling, TableFormat, TableReader};
use crate::codec::{Decoder, Decoding};
use crate::data::{BATCH_ROWS, Batch, Row, Schema, Timestamp};
use crate::settings::{Limits, Props};

/// Fails at the first bad record, since a row that is left out of a table looks like an unknown key.
pub fn read_table(path: &Path, schema: &Schema, limits: &Limits) -> Result<Vec<Row>, String> {
    let csv = CsvOptions {
        has_header: true,
        infers_types: true,
        schema: schema.clone(),
        limits: *limits,
        ..Default::default()
    };
    let read = || -> io::Result<Vec<Row>> {
        let mut reader = TableReader::open(&std::fs::read(path)?.into(), None, &csv)?;
        std::iter::from_fn(|| reader.next_row().transpose()).map(|row| row.map(|(_, row)| row)).collect()
    };
    read().map_err(|error| format!("{}: {error}", path.display()))
}

/// Rows that were recorded, read as they come: a bad record fails alone, as in the file source.
pub struct Recording {
    name: String,
    reader: FileReader,
    decoder: Decoder,
    /// What ends the reading, once the rows before it have been taken.
    end: Option<io::Result<()>>,
}

impl Recording {
    /// Without a format, what starts with a bracket is JSON. It may be compressed.
    pub fn open(name: &str, raw: Bytes, format: Option<TableFormat>, csv: &CsvOptions) -> Result<Self, String> {
        let open = || {
            let mut input = Input::new(to_utf8(unpacked(raw)?, csv.spelling.encoding)?, csv.limits.payload_bytes);
            let file_type = match (format, type_of(&mut input)?) {
                (Some(TableFormat::Csv), _) => FileType::Csv,
                (Some(TableFormat::JsonLines), _) => FileType::Lines,
                (Some(TableFormat::Json), FileType::Csv) => FileType::Json,
                (_, found) => found,
            };
            let Spelling { decimal, dates, .. } = csv.spelling;
            // JSON's text is left as it is anyway.
            let reads_dates = dates.is_some_and(|it| it != Dates::Verbatim);
            if file_type != FileType::Csv && (csv.delimiter.is_some() || decimal.is_some() || reads_dates) {
                return Err(invalid("`delimiter`, `decimal` and `dates` are for CSV, and this is JSON"));
            }
            FileReader::over(name, input, file_type, csv)
        };
        let reader = open().map_err(|error| format!("{name}: {error}"))?;
        let decoding = Decoding::new("json", None, &Schema::default(), &mut Props::default(), &csv.limits);
        Ok(Self { name: name.to_owned(), reader, decoder: decoding.map_err(|error| error.0)?.decoder(), end: None })
    }

    /// Of JSON Lines, a batch has only what has come, so that the rows of a pipe never wait for later ones.
    pub fn next_batch(&mut self, time: Timestamp) -> Result<Option<Batch>, String> {
        if let Some(end) = &self.end {
            return end.as_ref().map(|()| None).map_err(|error| format!("{}: {error}", self.name));
        }
        let (cut, has_more) = self.reader.cut(self.reader.records_at_hand(BATCH_ROWS), time);
        self.end = has_more.map_or_else(|error| Some(Err(error)), |has_more| (!has_more).then_some(Ok(())));
        Ok(Some(cut.decode(&mut self.decoder, 0)))
    }
}

fn unpacked(mut raw: Bytes) -> io::Result<Bytes> {
    let mut start = Vec::new();
    raw.by_ref().take(4).read_to_end(&mut start)?;
    let (compression, whole) = (compression_of(&start), Cursor::new(start).chain(raw));
    match compression {
        Some(method) => method.reader(whole),
        None => Ok(Box::new(whole)),
    }
}

/// By the first line. Lines are preferred, since there a missing bracket costs only its own.
fn type_of(input: &mut Input) -> io::Result<FileType> {
    let (mut first, mut last) = (None, None);
    for offset in 0..input.longest_line {
        match input.peek(offset)? {
            Some(b'\n' | b'\r') if first.is_some() => break,
            Some(byte) if byte.is_ascii_whitespace() => {}
            Some(byte) => (first, last) = (first.or(Some(byte)), Some(byte)),
            None => break,
        }
    }
    Ok(match (first, last) {
        (Some(b'['), _) | (Some(b'{'), Some(b'{' | b'[' | b',')) => FileType::Json,
        (Some(b'{') | None, _) => FileType::Lines,
        _ => FileType::Csv,
    })
}
