//! Cuts lines into cells.

use brooklet_core::data::Text;

/// As many as a spreadsheet has.
const MAX_CELLS: usize = 16_384;

pub const UNCLOSED_QUOTE: &str = "a quote is opened and not closed; a quote inside a quoted cell is written twice";

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: Text,
    pub is_quoted: bool,
}

#[derive(Clone, Debug)]
pub struct Syntax {
    pub delimiter: Text,
    pub quotes_are_text: bool,
    /// Whether spaces around a cell without quotes are part of it. People pad their files; programs do not.
    pub keeps_padding: bool,
}

pub enum Split {
    Done,
    /// The line ended inside this quoted cell. The caller adds the line end, and goes on with the next line.
    InsideQuotes(Text),
    Failed(&'static str),
}

/// The number of cells up to the last that is not empty.
pub fn filled_width(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1)
}

impl Syntax {
    /// For text that a program wrote.
    pub fn exact(delimiter: Text) -> Self {
        Self { delimiter, quotes_are_text: false, keeps_padding: true }
    }

    /// The cells that begin on one line.
    pub fn cells_of(&self, line: &str) -> Vec<Cell> {
        let mut cells = Vec::new();
        if let Split::InsideQuotes(text) = self.split_line(line, None, &mut cells) {
            cells.push(Cell { text, is_quoted: true });
        }
        cells
    }

    /// Fills `cells` with the first record of `text`, and gives the text from that record's line end on.
    pub fn split_record<'a>(&self, mut text: &'a str, cells: &mut Vec<Cell>) -> Result<&'a str, &'static str> {
        cells.clear();
        let mut open_cell = None;
        loop {
            let (line, rest) = text.split_at(memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len()));
            match self.split_line(line, open_cell.take(), cells) {
                Split::Done => return Ok(rest),
                Split::Failed(reason) => return Err(reason),
                Split::InsideQuotes(cell) => {
                    let (line_end, next) = rest.split_at_checked(1).ok_or(UNCLOSED_QUOTE)?;
                    open_cell = Some(cell + line_end);
                    text = next;
                }
            }
        }
    }

    /// Adds a line's cells, the first of which continues `open_cell`. Quotes are plain text unless
    /// they enclose a whole cell.
    pub fn split_line(&self, mut rest: &str, mut open_cell: Option<Text>, cells: &mut Vec<Cell>) -> Split {
        let delimiter = self.delimiter.as_str();
        let is_padding = |character| matches!(character, ' ' | '\t') && !delimiter.contains(character);
        while cells.len() < MAX_CELLS {
            let is_continued = open_cell.is_some();
            let inside = if is_continued { Some(rest) } else { rest.trim_start_matches(is_padding).strip_prefix('"') };
            let mut quoted = None;
            if let Some(inside) = inside.filter(|_| !self.quotes_are_text) {
                let mut text = open_cell.take().unwrap_or_default();
                let Some(after) = unquote(inside, &mut text) else { return Split::InsideQuotes(text) };
                let after = after.trim_start_matches(is_padding);
                if after.is_empty() || after.starts_with(delimiter) {
                    quoted = Some((Cell { text, is_quoted: true }, after));
                } else if is_continued {
                    return Split::Failed(UNCLOSED_QUOTE);
                }
            }
            let (cell, after) = quoted.unwrap_or_else(|| {
                let (text, after) = rest.split_at(find(rest, delimiter).unwrap_or(rest.len()));
                let text = if self.keeps_padding { text } else { text.trim_matches([' ', '\t']) };
                (Cell { text: text.into(), is_quoted: false }, after)
            });
            cells.push(cell);
            let Some(next) = after.strip_prefix(delimiter) else { return Split::Done };
            rest = next;
        }
        Split::Failed("it has more than 16384 cells")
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
