//! Cuts lines into cells.
//!
//! Invariant: looking ahead changes nothing that is read afterwards, not even where an error comes.

use std::collections::VecDeque;
use std::io;

use crate::connector::file::input::{Input, Line};
use crate::connector::file::text::utf8_or_western;
use crate::data::Text;

/// A quote that is still open after this many lines was never meant to span them.
const LONGEST_RECORD_LINES: usize = 1000;

const MOST_COLUMNS: usize = 16_384;

/// A look ahead ends early once its lines add up to this.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: Text,
    pub is_quoted: bool,
}

#[derive(Clone)]
pub struct Syntax {
    pub delimiter: Text,
    pub quotes_are_text: bool,
}

/// What became of one record, which starts on the given line.
pub struct Record {
    pub line: u64,
    pub outcome: Result<(), String>,
}

pub struct Records {
    input: Input,
    /// Lines that were read ahead, with their numbers.
    ahead: VecDeque<(u64, Result<String, String>)>,
    /// What ended the input after those lines.
    failure: Option<io::Error>,
    pub syntax: Syntax,
    /// Of the latest record.
    pub cells: Vec<Cell>,
}

impl Records {
    pub fn new(input: Input, syntax: Syntax) -> Self {
        Self { input, ahead: VecDeque::new(), failure: None, syntax, cells: Vec::new() }
    }

    /// Passes over records whose cells are all empty.
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        while self.look_ahead(0) {
            let line = self.ahead[0].0;
            // A record that fails takes only its first line with it.
            let outcome = self.split_record(0);
            self.ahead.drain(..*outcome.as_ref().unwrap_or(&1));
            if outcome.is_err() || width(&self.cells) > 0 {
                return Ok(Some(Record { line, outcome: outcome.map(drop) }));
            }
        }
        self.failure.take().map_or(Ok(None), Err)
    }

    /// Up to `count` of the next lines, which stay unread. One that is not text is empty.
    pub fn peek_lines(&mut self, count: usize) -> Vec<&str> {
        let count = self.sample(count);
        self.ahead.iter().take(count).map(|(_, line)| line.as_deref().unwrap_or_default()).collect()
    }

    /// Shows the records in up to `lines` of the next lines, which stay unread.
    pub fn peek_records(&mut self, lines: usize, mut visit: impl FnMut(&[Cell])) {
        let (mut position, lines) = (0, self.sample(lines));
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

    fn sample(&mut self, most_lines: usize) -> usize {
        let (mut lines, mut bytes) = (0, 0);
        while lines < most_lines && bytes < SAMPLE_BYTES && self.look_ahead(lines) {
            bytes += self.ahead[lines].1.as_ref().map_or(0, String::len);
            lines += 1;
        }
        lines
    }

    /// Fills `cells` from the line at `start` in `ahead`, and gives the number of lines that they took.
    fn split_record(&mut self, start: usize) -> Result<usize, String> {
        self.cells.clear();
        let (mut open_cell, mut bytes) = (None, 0);
        for taken in 0..LONGEST_RECORD_LINES {
            if !self.look_ahead(start + taken) || bytes > self.input.longest_line {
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
                Split::InsideQuotes(cell) => open_cell = Some(cell),
                Split::StrayQuote => break,
                Split::TooWide => return Err(format!("it has more than {MOST_COLUMNS} cells")),
            }
        }
        Err("a quote is opened and not closed; a quote inside a quoted cell is written twice".to_owned())
    }

    /// Whether there is a line at `position` in `ahead`.
    fn look_ahead(&mut self, position: usize) -> bool {
        if position == self.ahead.len() && self.failure.is_none() {
            let unreadable = || "it is not UTF-8 text; save the file as UTF-8, or set `encoding`".to_owned();
            let line = match self.input.next_line() {
                Ok(None) => return false,
                Ok(Some(Line::Text(bytes))) => utf8_or_western(bytes).map(String::from).ok_or_else(unreadable),
                Ok(Some(Line::TooLong)) => Err(self.input.too_long()),
                Err(error) => {
                    self.failure = Some(error);
                    return false;
                }
            };
            self.ahead.push_back((self.input.lines_read, line));
        }
        position < self.ahead.len()
    }
}

/// The number of cells up to the last that is not empty.
pub fn width(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1)
}

enum Split {
    Done,
    /// The line ended inside this cell.
    InsideQuotes(Text),
    StrayQuote,
    TooWide,
}

impl Syntax {
    /// The cells that begin on one line.
    pub fn cells_of(&self, line: &str) -> Vec<Cell> {
        let mut cells = Vec::new();
        if let Split::InsideQuotes(text) = self.split_line(line, None, &mut cells) {
            cells.push(Cell { text, is_quoted: true });
        }
        cells
    }

    /// Adds a line's cells, the first of which continues `open_cell`. Spaces around a cell are dropped,
    /// and quotes are plain text unless they enclose a whole cell.
    fn split_line(&self, mut rest: &str, mut open_cell: Option<Text>, cells: &mut Vec<Cell>) -> Split {
        let delimiter = self.delimiter.as_str();
        let is_padding = |character| matches!(character, ' ' | '\t') && !delimiter.contains(character);
        while cells.len() < MOST_COLUMNS {
            let is_continued = open_cell.is_some();
            let inside = if is_continued { Some(rest) } else { rest.trim_start_matches(is_padding).strip_prefix('"') };
            let mut quoted = None;
            if let Some(inside) = inside.filter(|_| !self.quotes_are_text) {
                let mut text = open_cell.take().unwrap_or_default();
                let Some(after) = unquote(inside, &mut text) else { return Split::InsideQuotes(text + "\n") };
                let after = after.trim_start_matches(is_padding);
                if after.is_empty() || after.starts_with(delimiter) {
                    quoted = Some((Cell { text, is_quoted: true }, after));
                } else if is_continued {
                    return Split::StrayQuote;
                }
            }
            let (cell, after) = quoted.unwrap_or_else(|| {
                let (text, after) = rest.split_at(find(rest, delimiter).unwrap_or(rest.len()));
                (Cell { text: text.trim_matches([' ', '\t']).into(), is_quoted: false }, after)
            });
            cells.push(cell);
            let Some(next) = after.strip_prefix(delimiter) else { return Split::Done };
            rest = next;
        }
        Split::TooWide
    }
}

/// Adds to `cell` up to the closing quote, and gives what follows it.
fn unquote<'a>(mut inside: &'a str, cell: &mut Text) -> Option<&'a str> {
    while let Some((text, after)) = inside.split_once('"') {
        cell.push_str(text);
        let Some(after_pair) = after.strip_prefix('"') else { return Some(after) };
        cell.push('"');
        inside = after_pair;
    }
    cell.push_str(inside);
    None
}

/// Setting up a substring search costs more than a short cell does.
fn find(text: &str, delimiter: &str) -> Option<usize> {
    match delimiter.as_bytes() {
        [single] => text.bytes().position(|byte| byte == *single),
        _ => text.find(delimiter),
    }
}
