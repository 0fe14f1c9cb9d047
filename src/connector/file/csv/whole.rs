//! A CSV file that is at hand as a whole, and is wanted all or nothing: a dictionary's, or an import.
//!
//! It is read twice, so that every cell has a say in how numbers and dates are spelt.

use std::io::{self, Cursor};
use std::sync::Arc;

use bytes::Bytes;

use super::column::{Column, Kind, share_evidence};
use super::records::{Cell, Record};
use super::{CsvOptions, CsvReader, survey};
use crate::connector::file::input::Input;
use crate::connector::file::text::{invalid, to_utf8};
use crate::data::{Row, Shape};

const TOTALS: [&str; 10] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "ergebnis", "totaal", "totale", "suma"];

pub struct WholeCsv(CsvReader);

pub(super) fn is_total_word(text: &str) -> bool {
    TOTALS.iter().any(|word| word.eq_ignore_ascii_case(text.trim_end_matches(':')))
}

/// The word for it, and then only numbers.
fn is_total(cells: &[Cell]) -> bool {
    let mut filled = cells.iter().filter(|cell| !cell.text.is_empty()).peekable();
    filled.next().is_some_and(|first| !first.is_quoted && is_total_word(&first.text))
        && filled.peek().is_some()
        && filled.all(|cell| Kind::of(&cell.text) == Kind::Number)
}

impl WholeCsv {
    pub fn open(bytes: &Bytes, options: &CsvOptions) -> io::Result<Self> {
        let open = || {
            let text = to_utf8(Box::new(Cursor::new(bytes.clone())), options.spelling.encoding)?;
            CsvReader::open(Input::new(text, usize::MAX), options.clone(), true)
        };
        let CsvReader { mut records, mut columns, customs, quotes_mean_text, .. } = open()?;
        let wants_survey = columns.iter().any(Column::wants_survey);
        let (mut count, mut total) = (0, None);
        while wants_survey && let Some(Record { line, outcome: Ok(()) }) = records.next()? {
            let marks = quotes_mean_text.then_some(records.syntax.delimiter.as_str());
            survey(&mut columns, &records.cells, marks, &customs);
            total = (count > 1 && is_total(&records.cells)).then_some(line);
            count += 1;
        }
        if let Some(line) = total {
            let remedy = "delete it or, if it is data, put its first cell in quotes";
            return Err(invalid(format!("line {line} looks like a row of totals; {remedy}")));
        }
        share_evidence(&mut columns);
        Ok(Self(CsvReader { columns, ..open()? }))
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.0.shape
    }

    /// What was decided about the file, and may not be what was meant. Ask before the first row.
    pub fn warnings(&self) -> Vec<String> {
        let CsvReader { header_line, records, options, columns, .. } = &self.0;
        let title = header_line.filter(|&line| line > 1);
        let title =
            title.map(|line| format!("line {line} is taken for the header, and what stands above it is left out"));
        // If one name needed matching, the others probably do, and a table without columns has nothing to match them to.
        let is_new = |column: &Column| options.schema.is_schemaless() && !options.likely_names.contains(&column.name);
        let respelt = records.cells.iter().zip(columns).find(|(cell, it)| !is_new(it) && cell.text.trim() != it.name);
        let names = respelt.zip(columns.iter().find(|it| is_new(it))).map(|((cell, column), new)| {
            format!(
                "`{}` is taken for `{}`, but other names, such as `{}`, stay as written",
                cell.text, column.name, new.name
            )
        });
        title.into_iter().chain(names).chain(columns.iter().filter_map(Column::warning)).collect()
    }

    /// A row, and the line on which it starts.
    pub fn next_row(&mut self) -> io::Result<Option<(u64, Row)>> {
        let Some(Record { line, outcome }) = self.0.records.next()? else { return Ok(None) };
        let mut values = Vec::with_capacity(self.0.columns.len());
        let outcome = outcome.and_then(|()| self.0.read_cells(|value| values.push(value)));
        outcome.map_err(|reason| invalid(format!("line {line}: {reason}")))?;
        Ok(Some((line, Row::new(self.0.shape.clone(), values))))
    }
}
