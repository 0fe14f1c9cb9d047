//! Reads CSV as spreadsheets and people save it.
//!
//! Invariant: a value never lands under the wrong name in silence. A record that does not fit the
//! header is refused alone, and a header that cannot be one is an error of the whole file.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::input::{Input, Line};
use super::text::{invalid, utf8_or_western};
use crate::codec::cell_value;
use crate::data::{Batch, DataType, Envelope, Schema, Shape, Text};

/// In the order of preference.
const USUAL_DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

/// A quote that is still open after this many lines was never meant to span them.
const LONGEST_RECORD_LINES: usize = 1000;

const MOST_COLUMNS: usize = 16_384;

#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// Found from the file where it is not given.
    pub delimiter: Option<Text>,
    pub has_header: bool,
    /// The names, where there is no header. Failing these, the schema's are used.
    pub columns: Vec<String>,
    pub schema: Schema,
}

/// What became of one record, which starts on the given line.
pub struct Record {
    pub line: u64,
    pub outcome: Result<(), String>,
}

pub struct CsvReader {
    input: Input,
    /// Lines that were read ahead, with their numbers.
    ahead: VecDeque<(u64, Result<String, String>)>,
    delimiter: Text,
    cells: Vec<Text>,
    options: CsvOptions,
    /// `None` where columns are named by their positions.
    named: Option<Columns>,
    numbered: Option<Columns>,
}

struct Columns {
    shape: Arc<Shape>,
    types: Vec<Option<DataType>>,
}

impl CsvReader {
    /// Reads as far as the first record.
    pub fn new(input: Input, options: CsvOptions) -> io::Result<Self> {
        let (ahead, cells) = Default::default();
        let mut reader = Self { input, ahead, delimiter: ",".into(), cells, options, named: None, numbered: None };
        let listed = reader.listed_names();
        reader.choose_delimiter(listed.len())?;
        let names = if reader.options.has_header { reader.read_header()? } else { listed };
        reader.named = (!names.is_empty()).then(|| Columns::new(names, &reader.options.schema));
        Ok(reader)
    }

    /// Adds a row to `out`, unless the record is refused.
    pub fn read_row(&mut self, envelope: Envelope<'_>, out: &mut Batch) -> io::Result<Option<Record>> {
        let record = self.read_cells()?;
        Ok(record
            .map(|Record { line, outcome }| Record { line, outcome: outcome.and_then(|()| self.put(envelope, out)) }))
    }

    /// The size of the latest record's cells.
    pub fn record_bytes(&self) -> usize {
        self.cells.iter().map(|cell| cell.len() + 1).sum()
    }

    fn put(&mut self, envelope: Envelope<'_>, out: &mut Batch) -> Result<(), String> {
        let found = self.cells.len();
        self.numbered.take_if(|columns| columns.shape.len() != found);
        let numbered = || Columns::new((0..found).map(numbered_name).collect(), &self.options.schema);
        let columns = self.named.as_ref().unwrap_or_else(|| self.numbered.get_or_insert_with(numbered));
        let wanted = columns.shape.len();
        // A list in `columns` may name just the first few.
        let may_be_wider = !self.options.has_header && !self.options.columns.is_empty();
        if found < wanted || (!may_be_wider && self.cells[wanted..].iter().any(|cell| !cell.is_empty())) {
            return Err(format!(
                "it has {found} cells for {wanted} columns; quote any cell that holds {:?}, and pass over titles \
                 and totals with `ignoreStartLines` and `ignoreEndLines`",
                self.delimiter
            ));
        }
        for (cell, data_type) in self.cells.iter().zip(&columns.types) {
            out.stage(cell_value(cell, data_type.as_ref()));
        }
        out.begin_result();
        out.commit(&columns.shape, envelope);
        Ok(())
    }

    fn listed_names(&self) -> Vec<Text> {
        let CsvOptions { has_header, columns, schema, .. } = &self.options;
        let is_numbered = |name: &str| name.strip_prefix("cols").is_some_and(|number| number.parse::<u32>().is_ok());
        match (has_header, columns.is_empty()) {
            (false, false) => columns.iter().map(Text::from).collect(),
            (false, true) if !schema.names().any(is_numbered) => schema.names().map(Text::from).collect(),
            _ => Vec::new(),
        }
    }

    /// `expected` is the number of columns, or 0 where that is unknown. Without a header there is
    /// little to go by, so commas win wherever they give enough cells.
    fn choose_delimiter(&mut self, expected: usize) -> io::Result<()> {
        while self.look_ahead(0)? && self.ahead[0].1.as_ref().is_ok_and(|line| line.trim().is_empty()) {
            self.ahead.pop_front();
        }
        let first = self.ahead.front().and_then(|(_, line)| line.as_deref().ok()).unwrap_or_default();
        let announced =
            first.trim_matches('"').split_at_checked(4).filter(|(word, _)| word.eq_ignore_ascii_case("sep="));
        if let Some((_, announced)) = announced.filter(|(_, rest)| rest.chars().count() == 1) {
            self.delimiter = announced.into();
            self.ahead.pop_front();
            return Ok(());
        }
        let width = |it: &&str| 1 + first.split('"').step_by(2).map(|plain| plain.matches(it).count()).sum::<usize>();
        let usual = USUAL_DELIMITERS.into_iter();
        let found = match self.options.has_header {
            true => usual.rev().max_by_key(width).filter(|it| width(it) > 1),
            false if width(&",") >= expected.max(2) || expected == 1 => None,
            false => usual.clone().find(|it| width(it) == expected).or_else(|| usual.clone().find(|it| width(it) > 1)),
        };
        self.delimiter = match (&self.options.delimiter, found) {
            (Some(given), Some(found)) if self.options.has_header && width(&given.as_str()) == 1 => {
                return Err(invalid(format!("its header is split by {found:?}, not {given:?}; change `delimiter`")));
            }
            (Some(given), _) => given.clone(),
            (None, found) => found.unwrap_or(",").into(),
        };
        Ok(())
    }

    fn read_header(&mut self) -> io::Result<Vec<Text>> {
        let Some(Record { line, outcome }) = self.read_cells()? else { return Ok(Vec::new()) };
        let refuse = |reason: String| invalid(format!("line {line} cannot be its header: {reason}"));
        outcome.map_err(refuse)?;
        while self.cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let schema = &self.options.schema;
        let name = |(position, cell): (usize, &Text)| match cell.trim() {
            "" => numbered_name(position),
            name if schema.field(name).is_some() => name.into(),
            name => schema.names().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).into(),
        };
        let names: Vec<Text> = self.cells.iter().enumerate().map(name).collect();
        let remedy = "if the header is further down, set `ignoreStartLines`";
        if let Some(name) = repeated_name(&names) {
            return Err(refuse(format!("it has the column `{name}` twice; rename one or, {remedy}")));
        }
        if !schema.is_schemaless() && names.iter().all(|name| schema.field(name).is_none()) {
            return Err(refuse(format!("it names none of the declared columns; {remedy}")));
        }
        Ok(names)
    }

    /// Passes over records whose cells are all empty.
    fn read_cells(&mut self) -> io::Result<Option<Record>> {
        while self.look_ahead(0)? {
            let line = self.ahead[0].0;
            // A record that fails takes only its first line with it.
            let outcome = self.split_record()?;
            self.ahead.drain(..*outcome.as_ref().unwrap_or(&1));
            if outcome.is_err() || self.cells.iter().any(|cell| !cell.is_empty()) {
                return Ok(Some(Record { line, outcome: outcome.map(drop) }));
            }
        }
        Ok(None)
    }

    /// Fills `cells`, and gives the number of lines that they took.
    fn split_record(&mut self) -> io::Result<Result<usize, String>> {
        self.cells.clear();
        let (mut open_cell, mut bytes) = (None, 0);
        for taken in 0..LONGEST_RECORD_LINES {
            if !self.look_ahead(taken)? || bytes > self.input.longest_line {
                break;
            }
            let line = match &self.ahead[taken].1 {
                Ok(line) => line,
                Err(reason) if taken == 0 => return Ok(Err(reason.clone())),
                Err(_) => break,
            };
            bytes += line.len();
            match split_line(line, &self.delimiter, open_cell.take(), &mut self.cells) {
                Split::Done => return Ok(Ok(taken + 1)),
                Split::InsideQuotes(cell) => open_cell = Some(cell),
                Split::StrayQuote => break,
                Split::TooWide => return Ok(Err(format!("it has more than {MOST_COLUMNS} cells"))),
            }
        }
        Ok(Err("a quote is opened and not closed; a quote inside a quoted cell is written twice".to_owned()))
    }

    /// Whether there is a line at `position` in `ahead`.
    fn look_ahead(&mut self, position: usize) -> io::Result<bool> {
        if position == self.ahead.len() {
            let unreadable = || "it is not UTF-8 text; save the file as UTF-8, or set `encoding`".to_owned();
            let line = match self.input.next_line()? {
                None => return Ok(false),
                Some(Line::Text(bytes)) => utf8_or_western(bytes).map(String::from).ok_or_else(unreadable),
                Some(Line::TooLong) => Err(self.input.too_long()),
            };
            self.ahead.push_back((self.input.lines_read, line));
        }
        Ok(true)
    }
}

impl Columns {
    fn new(names: Vec<Text>, schema: &Schema) -> Self {
        let types = names.iter().map(|name| schema.field(name).map(|field| field.data_type.clone())).collect();
        Self { shape: Shape::of(names), types }
    }
}

enum Split {
    Done,
    /// The line ended inside this cell.
    InsideQuotes(Text),
    StrayQuote,
    TooWide,
}

/// Adds a line's cells, the first of which continues `open_cell`. Spaces around a cell are dropped,
/// and quotes are plain text unless they enclose a whole cell.
fn split_line(mut rest: &str, delimiter: &str, mut open_cell: Option<Text>, cells: &mut Vec<Text>) -> Split {
    let is_padding = |character| matches!(character, ' ' | '\t') && !delimiter.contains(character);
    while cells.len() < MOST_COLUMNS {
        let is_continued = open_cell.is_some();
        let inside = if is_continued { Some(rest) } else { rest.trim_start_matches(is_padding).strip_prefix('"') };
        let mut quoted = None;
        if let Some(inside) = inside {
            let mut cell = open_cell.take().unwrap_or_default();
            let Some(after) = unquote(inside, &mut cell) else { return Split::InsideQuotes(cell + "\n") };
            let after = after.trim_start_matches(is_padding);
            if after.is_empty() || after.starts_with(delimiter) {
                quoted = Some((cell, after));
            } else if is_continued {
                return Split::StrayQuote;
            }
        }
        let (cell, after) = quoted.unwrap_or_else(|| {
            let (cell, after) = rest.split_at(find(rest, delimiter).unwrap_or(rest.len()));
            (cell.trim_matches([' ', '\t']).into(), after)
        });
        cells.push(cell);
        let Some(next) = after.strip_prefix(delimiter) else { return Split::Done };
        rest = next;
    }
    Split::TooWide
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

pub fn repeated_name<N: AsRef<str>>(names: &[N]) -> Option<&str> {
    let mut seen = foldhash::HashSet::default();
    names.iter().map(N::as_ref).find(|&name| !seen.insert(name))
}

fn numbered_name(position: usize) -> Text {
    compact_str::format_compact!("cols{position}")
}
