//! Lines of cells with a delimiter between them, quoted as in CSV where a cell needs it.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexSet;
use memchr::memmem;

use super::format::MOST_FIELDS;
use super::json;
use crate::data::{Batch, DataType, Envelope, Refined, RowError, RowRef, Schema, Shape, ShapeMemo, Text, Value};

/// The names of the columns are kept for good, so their bytes are bounded as well as their number.
const LONGEST_HEADER: usize = 64 * MOST_FIELDS;

/// Reads text as a declared type. Text that does not fit stays a string, so that it fails only the
/// rules that use its column.
pub fn cell_value(text: &str, data_type: Option<&DataType>) -> Value {
    let trimmed = text.trim_ascii();
    let float = || trimmed.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
    let converted = match data_type {
        None | Some(DataType::String) => None,
        Some(_) if trimmed.is_empty() => Some(Value::Null),
        Some(DataType::BigInt) => trimmed.parse().map(Value::Int).ok().or_else(float),
        Some(DataType::Float) => float(),
        Some(DataType::DateTime) => trimmed.parse().map(Value::Whole).ok(),
        Some(DataType::Boolean) => match trimmed {
            "1" | "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "0" | "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            _ => None,
        },
        Some(DataType::Refined(Refined::Integer { .. })) => {
            trimmed.parse().map(Value::Int).or_else(|_| trimmed.parse().map(Value::Big)).ok().or_else(float)
        }
        Some(DataType::Bytea | DataType::Array(_) | DataType::Struct(_) | DataType::Refined(_)) => None,
    };
    converted.unwrap_or_else(|| text.into())
}

#[derive(Debug)]
pub struct LineReader {
    delimiter: Text,
    schema: Arc<Schema>,
    /// The shapes of the latest few lengths of line.
    shapes: [Option<Arc<Shape>>; 8],
}

impl LineReader {
    pub fn new(delimiter: Text, schema: Arc<Schema>) -> Self {
        Self { delimiter, schema, shapes: Default::default() }
    }

    /// Adds a row for each line that is not empty. Cells beyond the declared columns are dropped.
    pub fn rows_of(&mut self, mut rest: &str, envelope: Envelope<'_>, out: &mut Batch) -> Result<(), String> {
        loop {
            rest = rest.trim_start_matches(['\r', '\n']);
            if rest.is_empty() {
                return Ok(());
            }
            for position in 0.. {
                if position == MOST_FIELDS {
                    return Err(format!("a line has more than {MOST_FIELDS} cells"));
                }
                let (cell, after) = self.quoted_cell(rest).unwrap_or_else(|| self.plain_cell(rest));
                let field = self.schema.fields.get(position);
                if field.is_some() || self.schema.is_schemaless() {
                    out.stage(cell_value(&cell, field.map(|field| &field.data_type)));
                }
                let next = after.strip_prefix(self.delimiter.as_str());
                rest = next.unwrap_or(after);
                if next.is_none() {
                    break;
                }
            }
            let shape = self.shape(out.staged().len());
            out.begin_result();
            out.commit(shape, envelope);
        }
    }

    fn starts_with_cell_end(&self, text: &[u8]) -> bool {
        match text.first() {
            None | Some(b'\r' | b'\n') => true,
            first => first == self.delimiter.as_bytes().first() && text.starts_with(self.delimiter.as_bytes()),
        }
    }

    fn plain_cell<'a>(&self, text: &'a str) -> (Cow<'a, str>, &'a str) {
        let end = (0..text.len()).find(|&at| self.starts_with_cell_end(&text.as_bytes()[at..]));
        let (cell, rest) = text.split_at(end.unwrap_or(text.len()));
        (cell.into(), rest)
    }

    /// `None` unless quotes enclose the whole cell. Any other quote is plain text.
    fn quoted_cell<'a>(&self, text: &'a str) -> Option<(Cow<'a, str>, &'a str)> {
        let inside = text.strip_prefix('"')?;
        let mut end = inside.find('"')?;
        while let Some(after_pair) = inside[end..].strip_prefix("\"\"") {
            end += 2 + after_pair.find('"')?;
        }
        let rest = &inside[end + 1..];
        self.starts_with_cell_end(rest.as_bytes()).then(|| (inside[..end].replace("\"\"", "\"").into(), rest))
    }

    fn shape(&mut self, cells: usize) -> &Arc<Shape> {
        let known = &mut self.shapes[cells % 8];
        known.take_if(|shape| shape.len() != cells);
        let name =
            |at: usize| self.schema.fields.get(at).map_or_else(|| format!("col{at}").into(), |it| it.name.clone());
        known.get_or_insert_with(|| Shape::of((0..cells).map(name)))
    }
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

/// Writes rows as lines. A column keeps its position for good: a row that lacks it gets an empty
/// cell, and one that first appears in a later row goes last.
#[derive(Debug)]
pub struct LineWriter {
    delimiter: Text,
    columns: IndexSet<Text>,
    /// The slot, if any, of each column that was known when the shape was first seen.
    slots: ShapeMemo<Option<Box<[Option<usize>]>>>,
    header: String,
}

impl LineWriter {
    pub fn new(delimiter: Text, first_columns: &[String]) -> Self {
        let columns = first_columns.iter().map(Text::from).collect();
        let header = header(&columns, &delimiter);
        Self { delimiter, columns, slots: ShapeMemo::default(), header }
    }

    /// The names of the columns so far, as a line.
    pub fn header(&self) -> &str {
        &self.header
    }

    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let Self { delimiter, columns, slots, header: header_line } = self;
        let slots = slots.get(row.shape, |shape| {
            let new: Vec<_> = row.sorted().map(|(name, _)| name).filter(|name| !columns.contains(*name)).collect();
            if !new.is_empty() {
                let header_bytes = header_line.len() + new.iter().map(|name| name.len()).sum::<usize>();
                (columns.len() + new.len() <= MOST_FIELDS && header_bytes <= LONGEST_HEADER).then_some(())?;
                columns.extend(new.into_iter().map(Text::from));
                *header_line = header(columns, delimiter);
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
                write_cell(&row.values[slot], delimiter, out)?;
            }
        }
        Ok(())
    }

    pub fn write_cell(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), RowError> {
        write_cell(value, &self.delimiter, out)
    }
}

fn header(columns: &IndexSet<Text>, delimiter: &str) -> String {
    let cell = |name: &Text| quoted(name.as_bytes(), delimiter).unwrap_or_else(|| name.to_string());
    columns.iter().map(cell).collect::<Vec<_>>().join(delimiter)
}

fn write_cell(value: &Value, delimiter: &str, out: &mut Vec<u8>) -> Result<(), RowError> {
    let start = out.len();
    write_text(value, out)?;
    if let Some(cell) = quoted(&out[start..], delimiter) {
        out.truncate(start);
        out.extend_from_slice(cell.as_bytes());
    }
    Ok(())
}

/// `None` where the text needs no quotes.
fn quoted(text: &[u8], delimiter: &str) -> Option<String> {
    let has_delimiter = match delimiter.as_bytes() {
        [byte] => text.contains(byte),
        bytes => memmem::find(text, bytes).is_some(),
    };
    let needs_quotes = has_delimiter || text.iter().any(|byte| matches!(byte, b'"' | b'\r' | b'\n'));
    needs_quotes.then(|| format!("\"{}\"", String::from_utf8_lossy(text).replace('"', "\"\"")))
}
