//! Reads a file as a source and as an import do, and checks that an export reads back the same.

use std::io::{self, Cursor};

use brooklet_codec::csv::Kind;
use brooklet_codec::text::Guess;
use brooklet_core::data::{Batch, Envelope, Row, Schema};
use brooklet_core::settings::Props;
use bytes::Bytes;
use serde_json::json;

use super::contents::open_text;
use super::csv::CsvReader;
use super::{CsvOptions, Spelling, TableFormat, TableReader, TableWriter};

/// Returns how many rows there were.
///
/// | setting | bits | meaning |
/// |---|---|---|
/// | first | 0 to 3 | declares `typed`; has no header; quotes are text; types are not inferred |
/// | | 4, 5 | the delimiter |
/// | second | 0 to 5 | two each for `dates`, `decimal` and `encoding` |
pub fn read([first, second]: [u8; 2], typed: &Schema, file: &[u8]) -> usize {
    let mut props = Props::default();
    let choices = [
        ("dates", ["dmy", "mdy", "serial"]),
        ("decimal", ["point", "comma", "comma"]),
        ("encoding", ["gbk", "latin1", "utf-16"]),
    ];
    for (position, (name, values)) in choices.into_iter().enumerate() {
        values.get(usize::from(second >> (2 * position) & 3).wrapping_sub(1)).inspect(|it| props.set(name, json!(it)));
    }
    let options = CsvOptions {
        schema: if first & 1 != 0 { typed.clone() } else { Schema::default() },
        has_header: first & 2 == 0,
        quotes_are_text: first & 4 != 0,
        infers_types: first & 8 == 0,
        delimiter: [None, Some(";"), Some("§"), Some("::")][usize::from(first >> 4 & 3)].map(Into::into),
        spelling: Spelling::take(&mut props).unwrap(),
        ..CsvOptions::default()
    };
    let streamed = stream(file, &options).unwrap_or(0);
    let rows = import(file, None, &options).unwrap_or_default();
    if first & 0xf == 0
        && TableReader::open(&file.to_vec().into(), None, &options).is_ok_and(|it| it.header().is_some())
    {
        export_and_import(&rows);
    }
    streamed + rows.len()
}

fn stream(file: &[u8], options: &CsvOptions) -> io::Result<usize> {
    let input = open_text(Box::new(Cursor::new(file.to_vec())), options.spelling.encoding, &Guess::default(), 200)?;
    let mut reader = CsvReader::new(input, options.clone())?;
    let mut batch = Batch::default();
    let mut last_line = 0;
    let mut accepted = 0;
    while let Some(record) = reader.read_row(Envelope::at(0), &mut batch)? {
        assert!(record.line > last_line, "line {} comes after line {last_line}", record.line);
        last_line = record.line;
        accepted += usize::from(record.outcome.is_ok());
    }
    assert!(batch.events().all(|event| event.row.values.len() == event.row.shape.len()));
    assert_eq!(batch.row_count(), accepted);
    Ok(accepted)
}

fn import(file: &[u8], format: Option<TableFormat>, options: &CsvOptions) -> io::Result<Vec<Row>> {
    let mut reader = TableReader::open(&Bytes::copy_from_slice(file), format, options)?;
    assert!(reader.warnings().iter().all(|warning| !warning.is_empty()));
    std::iter::from_fn(|| reader.next_row().transpose()).map(|row| Ok(row?.1)).collect()
}

fn export_and_import(rows: &[Row]) {
    let passes_for_other = |text: &str| text.contains(',') && Kind::of(text) != Kind::Other;
    let is_plain = |row: &Row| !row.view().values.iter().filter_map(|it| it.as_str()).any(passes_for_other);
    // A row of nulls is an empty line, but a table's rows have keys.
    let has_value = |row: &Row| row.view().values.iter().any(|value| !value.is_null());
    let Some(first) = rows.first().filter(|_| rows.iter().all(|it| is_plain(it) && has_value(it))) else { return };
    let columns = first.view().iter().map(|(name, _)| name.into()).collect();
    let mut file = Vec::new();
    let mut writer = TableWriter::start(TableFormat::Csv, columns, &mut file);
    rows.iter().for_each(|row| writer.write(row.view(), &mut file).unwrap());
    let options = CsvOptions { has_header: true, infers_types: true, ..CsvOptions::default() };
    let shown = |rows: &[Row]| rows.iter().map(|row| row.view().to_json()).collect::<Vec<_>>();
    let again = import(&file, Some(TableFormat::Csv), &options).map_err(|error| error.to_string());
    assert_eq!(again.as_deref().map(shown), Ok(shown(rows)), "exported as {:?}", String::from_utf8_lossy(&file));
}
