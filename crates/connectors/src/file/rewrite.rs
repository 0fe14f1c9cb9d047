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
    /// That of the file, which may not be the rule's.
    delimiter: Text,
    /// Whether the lines were made from rows, so that a cell's text must read back as it is.
    keeps_text: bool,
    cells: Vec<Cell>,
}

/// Whether the reader takes text without quotes for something else.
fn is_misread(text: &str) -> bool {
    text == r"\N" || text.trim().len() < text.len()
}

/// The names in a header.
pub fn names_in(header: &str, syntax: &Syntax) -> Vec<Text> {
    let mut cells = Vec::new();
    _ = syntax.split_record(header, &mut cells);
    cells.iter().map(|cell| formula::unguard(cell.text.trim()).into()).collect()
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
    pub fn new(syntax: &'a Syntax, keeps_text: bool) -> Self {
        Self {
            syntax,
            order: None,
            required_cells: 0,
            delimiter: syntax.delimiter.clone(),
            keeps_text,
            cells: Vec::new(),
        }
    }

    pub fn reorder(&mut self, order: Vec<Option<usize>>, required_cells: usize, delimiter: &Text) {
        let is_same = order.iter().enumerate().all(|(position, source)| *source == Some(position));
        self.order = (!is_same || *delimiter != self.delimiter).then_some(order);
        self.delimiter = delimiter.clone();
        self.required_cells = required_cells;
    }

    pub fn rewrite<'m>(&mut self, message: &'m [u8]) -> Cow<'m, [u8]> {
        // The last is the first byte of the wide forms of the others.
        let may_have_formula = message.iter().any(|byte| matches!(byte, b'=' | b'+' | b'-' | b'@' | 0xef));
        let may_be_misread = || self.keeps_text && message.iter().any(|byte| matches!(byte, b'\\' | b' ' | b'\t'));
        if self.order.is_none() && !may_have_formula && !may_be_misread() {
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
            let changes =
                |cell: &Cell| guarded(&cell.text) != cell.text.as_str() || self.wants_quotes(cell) != cell.is_quoted;
            if self.order.is_some() || self.cells.iter().any(changes) {
                self.write_cells(&mut out);
            } else {
                out.extend_from_slice(&rest.as_bytes()[..rest.len() - after.len()]);
            }
            rest = after.trim_start_matches(['\r', '\n']);
            out.extend_from_slice(&after.as_bytes()[..after.len() - rest.len()]);
        }
        out.into()
    }

    fn wants_quotes(&self, cell: &Cell) -> bool {
        cell.is_quoted || (self.keeps_text && is_misread(&cell.text))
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
        let delimiter = self.delimiter.as_str();
        for (position, cell) in cells.into_iter().enumerate() {
            if position > 0 {
                out.extend_from_slice(delimiter.as_bytes());
            }
            if let Some(cell) = cell {
                write_cell(&guarded(&cell.text), delimiter, self.wants_quotes(cell), out);
            }
        }
    }
}
