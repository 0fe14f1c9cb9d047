//! Copies of rows that are kept to be shown to people.

use super::{Part, Row, RowRef, Shape, Value};

/// A row that takes more than this is abridged.
const BRIEF_BYTES: usize = 2048;
const BRIEF_VALUE_BYTES: usize = 512;
const SHOWN_CHARACTERS: usize = 64;
const MAX_COLUMNS: usize = 512;

impl RowRef<'_> {
    pub fn is_brief(self) -> bool {
        self.bytes() <= BRIEF_BYTES
    }

    /// A copy of bounded size, in which each large value is a string that ends in `…`.
    pub fn abridged(self) -> Row {
        if self.is_brief() {
            return self.to_row();
        }
        let shape = match self.shape.len() {
            0..=MAX_COLUMNS => self.shape.clone(),
            _ => Shape::new(self.shape.columns()[..MAX_COLUMNS].iter().cloned()),
        };
        Row::new(shape, self.values.iter().take(MAX_COLUMNS).map(abridged).collect::<Vec<_>>())
    }

    /// The columns that a query could name: none that is hidden, and of a repeated name the first.
    pub fn visible(self) -> Row {
        if self.shape.columns().iter().all(|column| column.part == Part::FIRST) {
            return self.to_row();
        }
        let named = self.iter().enumerate().filter(|&(slot, (name, _))| self.shape.find(name) == Some(slot));
        Row::from_pairs(named.map(|(_, (name, value))| (name, value.clone())))
    }
}

fn abridged(value: &Value) -> Value {
    let start = match value {
        _ if value.heap_bytes() <= BRIEF_VALUE_BYTES => return value.clone(),
        Value::Str(text) => text.chars().take(SHOWN_CHARACTERS).collect(),
        other => other.kind().to_owned(),
    };
    format!("{start}…").as_str().into()
}
