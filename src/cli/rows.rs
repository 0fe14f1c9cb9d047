//! Rows of JSON as tables, whole or as they come.

use brooklet_core::data::counted;
use indexmap::{IndexMap, IndexSet};
use unicode_width::UnicodeWidthStr;

use super::Failure;
use super::output::{self, Members, cell, harmless};

/// Rows with more names than this, such as those with ids as keys, are shown as JSON.
const MAX_COLUMNS: usize = 64;
const MAX_HELD_ROWS: usize = 10_000;
const NARROWEST_COLUMN: usize = 8;
const WIDEST_COLUMN: usize = 40;

/// Ends with the number of rows, so that none at all is an answer too.
pub fn print_table(columns: &[String], rows: Vec<Members>) -> Result<(), Failure> {
    let names: IndexSet<_> = columns.iter().chain(rows.iter().flat_map(|row| &row.0).map(|(name, _)| name)).collect();
    if names.len() > MAX_COLUMNS {
        rows.iter().try_for_each(output::line)?;
    } else if !names.is_empty() {
        let cells = |row: &Members| names.iter().map(|name| cell_of(row, name)).collect();
        output::table(&Vec::from_iter(&names), &rows.iter().map(cells).collect::<Vec<_>>())?;
    }
    output::line(format!("({})", counted(rows.len(), "row")))
}

fn cell_of(Members(members): &Members, name: &str) -> String {
    members.iter().find(|member| member.0 == name).map(|member| cell(&member.1)).unwrap_or_default()
}

/// The table of an answer that ends. A short one is laid out as a whole, and a long one is printed as it comes.
pub struct AnswerTable {
    columns: Vec<String>,
    /// As JSON.
    held: Vec<String>,
    rolling: Option<Rolling>,
    count: usize,
}

impl AnswerTable {
    pub fn new(columns: Vec<String>) -> Self {
        Self { columns, held: Vec::new(), rolling: None, count: 0 }
    }

    pub fn add(&mut self, json: &str) -> Result<(), Failure> {
        self.count += 1;
        self.held.push(json.to_owned());
        if self.count <= MAX_HELD_ROWS {
            return Ok(());
        }
        let rolling = self.rolling.get_or_insert_with(|| Rolling::new(&self.columns));
        self.held.drain(..).try_for_each(|row| rolling.print(&row))
    }

    pub fn finish(self) -> Result<(), Failure> {
        if self.rolling.is_some() {
            return output::line(format!("({})", counted(self.count, "row")));
        }
        print_table(&self.columns, self.held.iter().map(|row| serde_json::from_str(row)).collect::<Result<_, _>>()?)
    }
}

/// A table whose later rows are not known. Its header is printed again whenever the columns change.
pub struct Rolling {
    widths: IndexMap<String, usize>,
    has_header: bool,
}

impl Rolling {
    pub fn new(columns: &[String]) -> Self {
        let widths = columns.iter().map(|name| (name.clone(), harmless(name).width().max(NARROWEST_COLUMN))).collect();
        Self { widths, has_header: false }
    }

    pub fn print(&mut self, json: &str) -> Result<(), Failure> {
        match serde_json::from_str(json)? {
            Members(members) if members.len() == 1 && members[0].0 == "error" => {
                output::line(format!("error: {}", harmless(&cell(&members[0].1))))
            }
            row => output::line(self.lay_out(&row).as_deref().unwrap_or(json)),
        }
    }

    fn lay_out(&mut self, row: &Members) -> Option<String> {
        let unknown = row.0.iter().filter(|(name, _)| !self.widths.contains_key(name)).count();
        if !(1..=MAX_COLUMNS).contains(&(self.widths.len() + unknown)) {
            return None;
        }
        let mut has_changed = !std::mem::replace(&mut self.has_header, true);
        for (name, value) in &row.0 {
            let needed = harmless(&cell(value)).width().min(WIDEST_COLUMN).max(harmless(name).width());
            let width = self.widths.entry(name.clone()).or_default();
            if needed > *width || *width == 0 {
                // With room to spare, or the header would come again for every digit.
                *width = (needed + needed / 4).max(NARROWEST_COLUMN);
                has_changed = true;
            }
        }
        let line = |text_of: &dyn Fn(&str) -> String| {
            let padded = self.widths.iter().map(|(name, width)| {
                let text = harmless(&text_of(name)).into_owned();
                format!("{text}{}  ", " ".repeat(width.saturating_sub(text.width())))
            });
            padded.collect::<String>().trim_end().to_owned()
        };
        let header = if has_changed { line(&str::to_owned) + "\n" } else { String::new() };
        Some(header + &line(&|name| cell_of(row, name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_comes_again_only_when_the_columns_change() {
        let mut table = Rolling::new(&["id".to_owned(), "temp".to_owned()]);
        let mut next = |json| table.lay_out(&serde_json::from_str(json).unwrap());
        assert_eq!(next(r#"{"temp":1,"id":"a"}"#).unwrap(), "id        temp\na         1");
        assert_eq!(next(r#"{"temp":-12.5}"#).unwrap(), "          -12.5");
        assert_eq!(next(r#"{"id":"b","door":"a\nb"}"#).unwrap(), "id        temp      door\nb                   a\\nb");
        assert_eq!(Rolling::new(&[]).lay_out(&Members(Vec::new())), None);
    }
}
