//! Lines of cells with a delimiter between them, quoted as in CSV where a cell needs it.

use std::borrow::Cow;
use std::sync::Arc;

use super::format::MOST_FIELDS;
use crate::data::{Batch, DataType, Envelope, Schema, Shape, Text, Value};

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
        Some(DataType::Bytea | DataType::Array(_) | DataType::Struct(_)) => None,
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
