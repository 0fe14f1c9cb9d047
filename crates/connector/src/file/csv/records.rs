//! Gathers a file's lines into records.
//!
//! Invariant: looking ahead changes nothing that is read afterwards, not even where an error comes.

use std::collections::VecDeque;
use std::io;

use brooklet_codec::SettingStyle;
use brooklet_codec::csv::{Cell, Split, Syntax, UNCLOSED_QUOTE, filled_width};
use brooklet_core::data::RowError;

use super::CsvOptions;
use super::totals::Sums;
use crate::file::growing::is_unfinished;
use crate::file::input::{Input, Line};

/// A quote that is still open after this many lines was never meant to span them.
const MAX_RECORD_LINES: usize = 1000;

/// How many lines of notes may follow a row of totals.
const MAX_FOOTER_LINES: usize = 30;

/// A look ahead ends early once its lines add up to this.
const SAMPLE_BYTES: usize = 1 << 20;

/// What became of one record, which starts on the given line.
pub struct Record {
    pub line: u64,
    pub outcome: Result<(), RowError>,
}

pub struct Records {
    input: Input,
    /// Lines that were read ahead, with their numbers.
    ahead: VecDeque<(u64, Result<String, RowError>)>,
    /// What ended the input after those lines.
    failure: Option<io::Error>,
    /// Whether the latest look ahead wanted a line that is still being written.
    needs_more: bool,
    /// How many records have been read below the header.
    count: u64,
    sums: Sums,
    totals_remedy: &'static str,
    setting_style: SettingStyle,
    pub syntax: Syntax,
    /// Of the latest record.
    pub cells: Vec<Cell>,
}

impl Records {
    pub fn new(input: Input, syntax: Syntax, options: &CsvOptions) -> Self {
        let ahead = VecDeque::new();
        Self {
            input,
            ahead,
            failure: None,
            needs_more: false,
            count: 0,
            sums: Sums::default(),
            totals_remedy: options.totals_remedy(),
            setting_style: options.setting_style.unwrap_or_default(),
            syntax,
            cells: Vec::new(),
        }
    }

    pub fn next_header(&mut self) -> io::Result<Option<Record>> {
        let header = self.next()?;
        self.count = 0;
        self.sums = Sums::default();
        Ok(header)
    }

    /// Passes over records whose cells are all empty, and refuses a last row of totals.
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        while self.look_ahead(0) {
            let line = self.ahead[0].0;
            self.needs_more = false;
            let mut outcome = self.split_record(0);
            if self.count > 1 && outcome.is_ok() && self.sums.is_total(&self.cells) && self.is_last_row() {
                let remedy = self.totals_remedy;
                outcome = Err(RowError::new(format!(
                    "it looks like a row of totals; {remedy} or, if it is data, put its first cell in quotes"
                )));
            }
            if self.needs_more {
                break;
            }
            // A record that fails takes only its first line with it.
            self.ahead.drain(..*outcome.as_ref().unwrap_or(&1));
            if outcome.is_err() || filled_width(&self.cells) > 0 {
                self.count += 1;
                self.sums.add(&self.cells);
                return Ok(Some(Record { line, outcome: outcome.map(drop) }));
            }
        }
        self.failure.take().map_or(Ok(None), Err)
    }

    pub fn has_unread_text(&self) -> bool {
        !self.ahead.is_empty() || self.input.has_unended_line()
    }

    /// Whether only blank lines and notes follow the next line.
    fn is_last_row(&mut self) -> bool {
        for position in 1..=MAX_FOOTER_LINES {
            if !self.look_ahead(position) {
                return true;
            }
            let Ok(line) = &self.ahead[position].1 else { return false };
            if filled_width(&self.syntax.cells_of(line)) > 1 {
                return false;
            }
        }
        true
    }

    /// Up to `count` of the next lines, which stay unread. One that is not text is empty.
    pub fn peek_lines(&mut self, count: usize) -> Vec<&str> {
        let count = self.sample(count);
        self.ahead.iter().take(count).map(|(_, line)| line.as_deref().unwrap_or_default()).collect()
    }

    /// Shows the records in up to `lines` of the next lines, which stay unread.
    pub fn peek_records(&mut self, lines: usize, mut visit: impl FnMut(&[Cell])) {
        let lines = self.sample(lines);
        let mut position = 0;
        while position < lines {
            position += self.split_record(position).inspect(|_| visit(&self.cells)).unwrap_or(1);
        }
    }

    pub fn skip_blank_lines(&mut self) {
        while self.look_ahead(0) && self.ahead[0].1.as_ref().is_ok_and(|line| line.trim().is_empty()) {
            self.ahead.pop_front();
        }
    }

    /// For lines that have been peeked at.
    pub fn skip_lines(&mut self, count: usize) {
        self.ahead.drain(..count);
    }

    fn sample(&mut self, max_lines: usize) -> usize {
        let mut lines = 0;
        let mut bytes = 0;
        while lines < max_lines && bytes < SAMPLE_BYTES && self.look_ahead(lines) {
            bytes += self.ahead[lines].1.as_ref().map_or(0, String::len);
            lines += 1;
        }
        lines
    }

    /// Fills `cells` from the line at `start` in `ahead`, and gives the number of lines that they took.
    fn split_record(&mut self, start: usize) -> Result<usize, RowError> {
        self.cells.clear();
        let mut open_cell = None;
        let mut bytes = 0;
        for taken in 0..MAX_RECORD_LINES {
            if bytes > self.input.max_line_length || !self.look_ahead(start + taken) {
                break;
            }
            let line = match &self.ahead[start + taken].1 {
                Ok(line) => line,
                Err(reason) if taken == 0 => return Err(reason.clone()),
                Err(_) => break,
            };
            bytes += line.len();
            match self.syntax.split_line(line, open_cell.take(), &mut self.cells) {
                Split::Done => return Ok(taken + 1),
                Split::InsideQuotes(cell) => open_cell = Some(cell + "\n"),
                Split::Failed(reason) => return Err(RowError::new(reason)),
            }
        }
        Err(RowError::new(UNCLOSED_QUOTE))
    }

    /// Whether there is a line at `position` in `ahead`.
    fn look_ahead(&mut self, position: usize) -> bool {
        if position == self.ahead.len() && self.failure.is_none() {
            let unreadable = |_| {
                let setting = self.setting_style.spell("encoding");
                RowError::new(format!("it is not UTF-8 text; save the file as UTF-8, or set {setting}"))
            };
            let line = match self.input.next_line() {
                Ok(None) => None,
                Ok(Some(Line::Text(bytes))) => Some(str::from_utf8(bytes).map(String::from).map_err(unreadable)),
                Ok(Some(Line::TooLong)) => Some(Err(RowError::new(self.input.too_long()))),
                Err(error) => {
                    self.failure = Some(error);
                    None
                }
            };
            self.ahead.extend(line.map(|line| (self.input.lines_read, line)));
        }
        let has_line = position < self.ahead.len();
        self.needs_more = !has_line && self.failure.as_ref().is_some_and(is_unfinished);
        has_line
    }
}
