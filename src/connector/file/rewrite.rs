//! Prepares delimited lines for a CSV file: its cells go in the file's order, and no text becomes a formula.
//!
//! It works on finished lines, so it also covers those that a template wrote.

use std::borrow::Cow;

use brooklet_codec::csv::{Cell, Syntax, formula, write_cell};
use brooklet_core::data::Text;

pub struct Rewriter<'a> {
    syntax: &'a Syntax,
    /// For each cell of a line in the file, where it is in a line of the rule. `None` keeps the order.
    order: Option<Vec<Option<usize>>>,
    /// How many cells a reordered line has even if they are empty.
    required_cells: usize,
    cells: Vec<Cell>,
}

/// `="007"` is how a template keeps a spreadsheet from dropping zeros, and computes nothing.
fn guarded(text: &str) -> Cow<'_, str> {
    let digits = text.strip_prefix("=\"").and_then(|it| it.strip_suffix('"'));
    match digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit())) {
        true => text.into(),
        false => formula::guard_unless_number(text),
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(syntax: &'a Syntax) -> Self {
        Self { syntax, order: None, required_cells: 0, cells: Vec::new() }
    }

    /// The names in a header.
    pub fn names(&self, header: &str) -> Vec<Text> {
        let mut cells = Vec::new();
        _ = self.syntax.split_record(header, &mut cells);
        cells.iter().map(|cell| formula::unguard(cell.text.trim()).into()).collect()
    }

    pub fn reorder(&mut self, order: Vec<Option<usize>>, required_cells: usize) {
        let is_same = order.iter().enumerate().all(|(position, source)| *source == Some(position));
        self.order = (!is_same).then_some(order);
        self.required_cells = required_cells;
    }

    pub fn rewrite<'m>(&mut self, message: &'m [u8]) -> Cow<'m, [u8]> {
        // The last is the first byte of the wide forms of the others.
        let may_have_formula = message.iter().any(|byte| matches!(byte, b'=' | b'+' | b'-' | b'@' | 0xef));
        if self.order.is_none() && !may_have_formula {
            return message.into();
        }
        let text = String::from_utf8_lossy(message);
        let mut rest = &*text;
        let mut out = Vec::with_capacity(message.len());
        while !rest.is_empty() {
            let after = self.syntax.split_record(rest, &mut self.cells).unwrap_or_else(|_| {
                // A template has left a quote open, which is then plain text.
                let plain = Syntax { quotes_are_text: true, ..self.syntax.clone() };
                plain.split_record(rest, &mut self.cells).unwrap_or_default()
            });
            if self.order.is_some() || self.cells.iter().any(|cell| guarded(&cell.text) != cell.text.as_str()) {
                self.write_cells(&mut out);
            } else {
                out.extend_from_slice(rest[..rest.len() - after.len()].as_bytes());
            }
            rest = after.trim_start_matches(['\r', '\n']);
            out.extend_from_slice(after[..after.len() - rest.len()].as_bytes());
        }
        out.into()
    }

    fn write_cells(&self, out: &mut Vec<u8>) {
        let mut cells: Vec<Option<&Cell>> = match &self.order {
            Some(order) => order.iter().map(|source| self.cells.get((*source)?)).collect(),
            None => self.cells.iter().map(Some).collect(),
        };
        let is_empty = |cell: &Option<&Cell>| cell.is_none_or(|cell| cell.text.is_empty());
        while self.order.is_some() && cells.len() > self.required_cells && cells.last().is_some_and(is_empty) {
            cells.pop();
        }
        let delimiter = self.syntax.delimiter.as_str();
        for (position, cell) in cells.into_iter().enumerate() {
            if position > 0 {
                out.extend_from_slice(delimiter.as_bytes());
            }
            if let Some(cell) = cell {
                write_cell(&guarded(&cell.text), delimiter, cell.is_quoted, out);
            }
        }
    }
}
