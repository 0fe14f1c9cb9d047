//! Writes rows for a spreadsheet to open, and for an import to read back.
//!
//! Invariant: no text is taken for a formula by the one, or for a number, a date or a null by the other.
//! Quotes say so, except of text such as `12,5`, which needs them anyway for its comma.

use super::column::Kind;
use super::formula::guard;
use super::whole::is_total_word;
use crate::codec::write_text;
use crate::data::{RowError, RowRef, ShapeMemo, Text, Value};

/// Without it, Excel reads UTF-8 as a Windows code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub struct CsvWriter {
    columns: Vec<Text>,
    /// The slot of each column; `None` for a shape that has others too.
    slots: ShapeMemo<Option<Box<[Option<usize>]>>>,
    scratch: Vec<u8>,
}

impl CsvWriter {
    /// Writes the header.
    pub fn new(columns: Vec<Text>, out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(BYTE_ORDER_MARK.as_bytes());
        for (position, name) in columns.iter().enumerate() {
            out.extend((position > 0).then_some(b','));
            write_cell(name, false, out);
        }
        out.extend_from_slice(b"\r\n");
        Self { columns, slots: ShapeMemo::default(), scratch: Vec::new() }
    }

    pub fn write(&mut self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let slots = self.slots.get(row.shape, |shape| {
            let slots: Box<[_]> = self.columns.iter().map(|name| shape.find(name)).collect();
            (slots.iter().flatten().count() == shape.len()).then_some(slots)
        });
        let slots = slots.as_ref().ok_or_else(|| RowError::new("a row has a column that the header lacks"))?;
        for (position, slot) in slots.iter().enumerate() {
            out.extend((position > 0).then_some(b','));
            match slot.map_or(&Value::Null, |slot| &row.values[slot]) {
                Value::Str(text) => write_cell(text, is_mistakable(text), out),
                value @ (Value::Bytes(_) | Value::Array(_) | Value::Object(_)) => {
                    self.scratch.clear();
                    write_text(value, &mut self.scratch)?;
                    write_cell(&String::from_utf8_lossy(&self.scratch), false, out);
                }
                // So many digits in a row would pass for an exact integer, or for an id.
                Value::Float(float) if float.abs() >= 1e15 => {
                    out.extend(format!("{float:e}").replace('e', "e+").bytes())
                }
                value => write_text(value, out)?,
            }
        }
        out.extend_from_slice(b"\r\n");
        Ok(())
    }
}

/// Whether the reader needs quotes to know this for text.
fn is_mistakable(text: &str) -> bool {
    let is_respelt = Kind::of(text) != Kind::Other && !super::dates::is_iso(text);
    is_respelt || text.is_empty() || text == r"\N" || is_total_word(text)
}

fn write_cell(text: &str, wants_quotes: bool, out: &mut Vec<u8>) {
    let text = guard(text);
    if wants_quotes || text.trim().len() < text.len() || text.contains([',', ';', '|', '"', '\t', '\r', '\n']) {
        out.extend([b"\"", text.replace('"', "\"\"").as_bytes(), b"\""].into_iter().flatten());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}
