//! Writes rows as lines of cells.
//!
//! Invariant: a column keeps its position for good. A row that lacks it gets an empty cell, and a
//! column that first appears in a later row goes last.

use brooklet_core::data::{RowError, RowRef, ShapeMemo, Text, Value};
use indexmap::IndexSet;
use memchr::memmem;

use super::column::Kind;
use super::formula::guard;
use super::{dates, numbers};
use crate::format::MAX_FIELDS;
use crate::json;

/// The names of the columns are kept for good, so their bytes are bounded as well as their number.
const MAX_HEADER_BYTES: usize = 64 * MAX_FIELDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Quotes only where the syntax needs them.
    Plain,
    /// For a spreadsheet to open and an import to read back. No text is taken for a formula by the one, or for a
    /// number, a date or a null by the other. Quotes say so, except of text such as `12,5`, which needs them anyway.
    Export,
}

#[derive(Debug)]
pub struct CsvWriter {
    delimiter: Text,
    style: Style,
    columns: IndexSet<Text>,
    /// The slot, if any, of each column that was known when the shape was first seen.
    slots: ShapeMemo<Option<Box<[Option<usize>]>>>,
    header: String,
}

impl CsvWriter {
    pub fn new(delimiter: Text, style: Style, first_columns: impl IntoIterator<Item = Text>) -> Self {
        let columns = first_columns.into_iter().collect();
        let header = header(&columns, &delimiter, style);
        Self { delimiter, style, columns, slots: ShapeMemo::default(), header }
    }

    /// The names of the columns so far, as a line.
    pub fn header(&self) -> &str {
        &self.header
    }

    /// Writes a line without its end.
    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let Self { delimiter, style, columns, slots, header: header_line } = self;
        let slots = slots.get(row.shape, |shape| {
            let new: Vec<_> = row.sorted().map(|(name, _)| name).filter(|name| !columns.contains(*name)).collect();
            if !new.is_empty() {
                let header_bytes = header_line.len() + new.iter().map(|name| name.len()).sum::<usize>();
                (columns.len() + new.len() <= MAX_FIELDS && header_bytes <= MAX_HEADER_BYTES).then_some(())?;
                columns.extend(new.into_iter().map(Text::from));
                *header_line = header(columns, delimiter, *style);
            }
            Some(columns.iter().map(|name| shape.find(name)).collect())
        });
        let too_wide =
            || RowError::new("the rows have too many different columns for a line; choose some with `fields`");
        let slots = slots.as_ref().ok_or_else(too_wide)?;
        for position in 0..columns.len() {
            if position > 0 {
                out.extend_from_slice(delimiter.as_bytes());
            }
            if let Some(&Some(slot)) = slots.get(position) {
                write_value(&row.values[slot], delimiter, *style, out)?;
            }
        }
        Ok(())
    }

    /// Writes one cell.
    pub fn write_value(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
        write_value(value, &self.delimiter, self.style, out)
    }
}

fn header(columns: &IndexSet<Text>, delimiter: &str, style: Style) -> String {
    let mut line = Vec::new();
    for (position, name) in columns.iter().enumerate() {
        if position > 0 {
            line.extend_from_slice(delimiter.as_bytes());
        }
        match style {
            Style::Plain => write_cell(name, delimiter, false, &mut line),
            Style::Export => write_exported(name, delimiter, Kind::of(name) != Kind::Other, &mut line),
        }
    }
    String::from_utf8_lossy(&line).into_owned()
}

fn write_value(value: &Value, delimiter: &str, style: Style, out: &mut Vec<u8>) -> Result<(), RowError> {
    match (value, style) {
        (Value::Str(text), Style::Plain) => write_cell(text, delimiter, false, out),
        (Value::Str(text), Style::Export) => write_exported(text, delimiter, is_mistakable(text), out),
        // So many digits in a row would pass for an exact integer, or for an id.
        (Value::Float(float), Style::Export) if float.abs() >= 1e15 => {
            out.extend(format!("{float:e}").replace('e', "e+").bytes());
        }
        _ => {
            let start = out.len();
            write_text(value, out)?;
            let is_guarded =
                style == Style::Export && matches!(value, Value::Bytes(_) | Value::Array(_) | Value::Object(_));
            if is_guarded || needs_quotes(&out[start..], delimiter) {
                let bytes = out.split_off(start);
                let text = String::from_utf8_lossy(&bytes);
                match is_guarded {
                    true => write_exported(&text, delimiter, false, out),
                    false => write_cell(&text, delimiter, true, out),
                }
            }
        }
    }
    Ok(())
}

/// Whether the reader needs quotes to know this for text.
fn is_mistakable(text: &str) -> bool {
    let is_respelt = Kind::of(text) != Kind::Other && !dates::is_iso(text);
    is_respelt
        || numbers::is_accounting_negative(text)
        || text.is_empty()
        || text == r"\N"
        || Kind::is_missing_marker(text)
        || Kind::has_total_word(text)
}

fn write_exported(text: &str, delimiter: &str, wants_quotes: bool, out: &mut Vec<u8>) {
    let text = guard(text);
    let is_padded = text.trim().len() < text.len();
    write_cell(&text, delimiter, wants_quotes || is_padded || text.contains([',', ';', '|', '\t']), out);
}

/// Appends text as a cell, in quotes if it needs or wants them.
pub fn write_cell(text: &str, delimiter: &str, wants_quotes: bool, out: &mut Vec<u8>) {
    if wants_quotes || needs_quotes(text.as_bytes(), delimiter) {
        out.push(b'"');
        out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

fn needs_quotes(text: &[u8], delimiter: &str) -> bool {
    let has_delimiter = match delimiter.as_bytes() {
        [byte] => text.contains(byte),
        bytes => memmem::find(text, bytes).is_some(),
    };
    has_delimiter || text.iter().any(|byte| matches!(byte, b'"' | b'\r' | b'\n'))
}

/// Appends a value as the text of a cell or a form field: nothing for null, and JSON for what nests.
pub fn write_text(value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
    match value {
        Value::Null => {}
        Value::Str(text) => out.extend_from_slice(text.as_bytes()),
        Value::Float(float) if !float.is_finite() => out.extend_from_slice(value.to_string().as_bytes()),
        Value::Bytes(_) | Value::Time(_) => out.extend_from_slice(value.to_string().as_bytes()),
        _ => json::write_value(value, out)?,
    }
    Ok(())
}
