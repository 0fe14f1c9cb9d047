//! Reads a CSV file as spreadsheets and people save it, for sources, imports, recordings and dictionaries alike.
//!
//! Invariant: a value never lands under the wrong name in silence. A record that does not fit the
//! header is refused alone, and a header that cannot be one is an error of the whole file.

mod header;
mod options;
mod records;
#[cfg(test)]
mod tests;
mod totals;

use std::io;
use std::sync::Arc;

use brooklet_codec::csv::{Cell, Column, Kind, Locale, Syntax, filled_width, formula, share_evidence};
use brooklet_core::data::{Batch, DataType, Envelope, Row, RowError, Shape, Text, Value};

use self::header::{Header, Known, SEARCHED_LINES, announced_delimiter, delimiter_without_header, numbered_name};
pub use self::header::{USUAL_DELIMITERS, is_same_name, repeated_name};
pub use self::options::{CsvOptions, Spelling, check_delimiter};
pub use self::records::Record;
use self::records::Records;
use self::totals::is_total;
use super::contents::invalid;
use super::input::Input;

/// How many lines of a file that is read only once tell how its numbers and dates are spelt.
const SURVEYED_LINES: usize = 1000;

pub struct CsvReader {
    records: Records,
    options: CsvOptions,
    locale: Locale,
    /// Whether quotes are used sparingly, so that needless ones mean text.
    quotes_mean_text: bool,
    /// Whether columns are named by their positions, as many as each record has.
    is_numbered: bool,
    shape: Arc<Shape>,
    columns: Vec<Column>,
    /// What was decided about the header.
    header_warnings: Vec<String>,
    /// Whether the header may be a row, or may have a declared column under another name.
    is_header_doubtful: bool,
    /// About the first cell that is not of the type which the survey gave its column.
    misfit_warning: Option<String>,
}

impl CsvReader {
    /// Reads as far as the first record, and learns from the lines that follow it.
    pub fn new(input: Input, options: CsvOptions) -> io::Result<Self> {
        let mut reader = Self::open(input, options)?;
        if reader.columns.iter().any(Column::wants_survey) {
            let Self { records, columns, locale, quotes_mean_text, .. } = &mut reader;
            let marks = quotes_mean_text.then(|| records.syntax.delimiter.clone());
            records.peek_records(SURVEYED_LINES, |cells| survey(columns, cells, marks.as_deref(), locale));
            share_evidence(columns);
        }
        Ok(reader)
    }

    /// For a file that can be read twice, so that every cell has a say in how numbers and dates are spelt.
    pub fn with_full_survey(open: impl Fn() -> io::Result<Input>, options: &CsvOptions) -> io::Result<Self> {
        let Self { mut records, mut columns, locale, quotes_mean_text, .. } = Self::open(open()?, options.clone())?;
        let marks = quotes_mean_text.then(|| records.syntax.delimiter.clone());
        let wants_survey = columns.iter().any(Column::wants_survey);
        // An error is left for the second reading, which meets it after the rows before it.
        while wants_survey && let Ok(Some(record)) = records.next() {
            if record.outcome.is_ok() {
                survey(&mut columns, &records.cells, marks.as_deref(), &locale);
            }
        }
        share_evidence(&mut columns);
        Ok(Self { columns, ..Self::open(open()?, options.clone())? })
    }

    fn open(input: Input, options: CsvOptions) -> io::Result<Self> {
        let syntax = Syntax { delimiter: ",".into(), quotes_are_text: options.quotes_are_text, keeps_padding: false };
        let mut records = Records::new(input, syntax, &options);
        let known = Known::new(options.schema.names().chain(options.likely_names.iter().map(Text::as_str)));
        let mut names = options.listed_names();
        let mut header_warnings = Vec::new();
        let mut is_header_doubtful = false;
        let has_titles = find_start(&mut records, &options, &known, names.len())?;
        if options.has_header
            && let Some(record) = records.next_header()?
        {
            let line = record.line;
            names = names_of_header(record, &records.cells, &known, &options)?;
            if has_titles {
                header_warnings
                    .push(format!("line {line} is taken for the header, and what stands above it is left out"));
            }
            header_warnings.extend(review_header(line, &names, &mut records, &options)?);
            is_header_doubtful = is_doubtful(&names, &mut records, &options);
        }
        let mut reader = Self {
            locale: options.locale(&records.syntax.delimiter),
            quotes_mean_text: records.cells.iter().any(|cell| !cell.is_quoted && !cell.text.is_empty()),
            is_numbered: names.is_empty(),
            shape: Shape::new([]),
            columns: Vec::new(),
            misfit_warning: None,
            header_warnings,
            is_header_doubtful,
            records,
            options,
        };
        reader.name_columns(names);
        Ok(reader)
    }

    fn name_columns(&mut self, names: Vec<Text>) {
        let CsvOptions { schema, infers_types, time_column, .. } = &self.options;
        let column = |name: &Text| {
            let declared = schema.field(name).map(|field| field.data_type.clone());
            let of_times = (time_column.as_ref() == Some(name)).then_some(DataType::DateTime);
            Column::new(name.clone(), declared.or(of_times), *infers_types)
        };
        self.columns = names.iter().map(column).collect();
        self.shape = Shape::of(names);
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    /// What has been decided about the file so far, and may not be what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let of_columns = self.columns.iter().filter_map(Column::warning);
        self.header_warnings.iter().cloned().chain(of_columns).chain(self.misfit_warning.clone()).collect()
    }

    /// Whether values may have been passed over, though no record has failed.
    pub fn is_header_doubtful(&self) -> bool {
        self.is_header_doubtful
    }

    /// Whether text has been read that is no whole record yet.
    pub fn has_unfinished_record(&self) -> bool {
        self.records.has_unread_text()
    }

    /// Adds a row to `out`, unless the record is refused.
    pub fn read_row(&mut self, envelope: Envelope<'_>, out: &mut Batch) -> io::Result<Option<Record>> {
        let Some(Record { line, outcome }) = self.records.next()? else { return Ok(None) };
        let outcome = outcome.and_then(|()| self.read_cells(line, |value| out.stage(value)));
        if outcome.is_ok() {
            out.begin_result();
            out.commit(&self.shape, envelope);
        }
        out.unstage();
        Ok(Some(Record { line, outcome }))
    }

    /// A row and the line on which it starts, for a file that is wanted all or nothing.
    pub fn next_row(&mut self) -> io::Result<Option<(u64, Row)>> {
        let Some(Record { line, outcome }) = self.records.next()? else { return Ok(None) };
        let mut values = Vec::with_capacity(self.columns.len());
        let outcome = outcome.and_then(|()| self.read_cells(line, |value| values.push(value)));
        outcome.map_err(|reason| invalid(format!("line {line}: {reason}")))?;
        Ok(Some((line, Row::new(self.shape.clone(), values))))
    }

    /// The size of the latest record's cells.
    pub fn record_bytes(&self) -> usize {
        self.records.cells.iter().map(|cell| cell.text.len() + 1).sum()
    }

    /// Hands over a value of the latest record for each column.
    fn read_cells(&mut self, line: u64, mut put: impl FnMut(Value)) -> Result<(), RowError> {
        let found = self.records.cells.len();
        if self.is_numbered && self.columns.len() != found {
            self.name_columns((0..found).map(numbered_name).collect());
        }
        self.check_width()?;
        let Self { records, options, locale, columns, misfit_warning, .. } = self;
        let marks = self.quotes_mean_text.then_some(records.syntax.delimiter.as_str());
        for (cell, column) in records.cells.iter().zip(columns) {
            if column.is_undecided() {
                survey_cell(column, cell, marks, locale);
            }
            let text = formula::unguard(&cell.text);
            let is_text = column.may_be_text() && is_marked(cell, marks);
            if !is_text {
                column.check_digits(&text).map_err(RowError::new)?;
            }
            let value = match &*text {
                text if is_text && options.infers_types => text.into(),
                "" if options.infers_types => Value::Null,
                r"\N" if !cell.is_quoted => Value::Null,
                text => column.read(text, locale).map_err(RowError::new)?,
            };
            if misfit_warning.is_none() && column.is_misfit(&value) {
                let name = &column.name;
                *misfit_warning = Some(format!(
                    "line {line}: {text:?} in `{name}` is read as text, and the cells above it as numbers"
                ));
            }
            put(value);
        }
        Ok(())
    }

    fn check_width(&self) -> Result<(), RowError> {
        let Records { cells, syntax, .. } = &self.records;
        let found = cells.len();
        let wanted = self.columns.len();
        // A list in `columns` may name just the first few.
        let may_be_wider = !self.options.has_header && !self.options.columns.is_empty();
        if found >= wanted && (may_be_wider || filled_width(cells) <= wanted) {
            return Ok(());
        }
        let delimiter = &syntax.delimiter;
        let remedy = self.options.notes_remedy();
        Err(RowError::new(format!(
            "it has {found} cells for {wanted} columns; quote any cell that holds {delimiter:?}, and {remedy}"
        )))
    }
}

/// Whether the cell has quotes that it does not need. `marks` is the delimiter of a file in which those mean text.
fn is_marked(Cell { text, is_quoted }: &Cell, marks: Option<&str>) -> bool {
    *is_quoted && marks.is_some_and(|delimiter| !text.contains(delimiter)) && !text.contains(['"', '\n'])
}

fn survey(columns: &mut [Column], cells: &[Cell], marks: Option<&str>, locale: &Locale) {
    if !is_total(cells) {
        columns.iter_mut().zip(cells).for_each(|(column, cell)| survey_cell(column, cell, marks, locale));
    }
}

fn survey_cell(column: &mut Column, cell: &Cell, marks: Option<&str>, locale: &Locale) {
    let is_text = is_marked(cell, marks);
    if is_text || !(cell.text.is_empty() || cell.text == r"\N") {
        column.survey(&cell.text, is_text, locale);
    }
}

/// Settles the delimiter, and passes over what stands above the header or the first record. Says whether
/// that held any text.
fn find_start(records: &mut Records, options: &CsvOptions, known: &Known, expected: usize) -> io::Result<bool> {
    records.skip_blank_lines();
    let announced = records.peek_lines(1).first().and_then(|line| announced_delimiter(line));
    records.skip_lines(usize::from(announced.is_some()));
    let given = announced.or_else(|| options.delimiter.clone());
    let syntax = records.syntax.clone();
    if !options.has_header {
        let found = delimiter_without_header(records.peek_lines(1).first().unwrap_or(&""), expected);
        records.syntax.delimiter = given.unwrap_or_else(|| found.into());
        return Ok(false);
    }
    let lines = records.peek_lines(SEARCHED_LINES);
    let found = Header::find_any(&lines, &syntax, known);
    let header = match given.map(|delimiter| Header::find(&lines, &Syntax { delimiter, ..syntax }, known)) {
        Some(Header { width: 1, delimiter: given, .. }) if found.width > 1 && found.position == 0 => {
            let found = found.delimiter;
            return Err(invalid(format!("its header is split by {found:?}, not {given:?}; change `delimiter`")));
        }
        given => given.unwrap_or(found),
    };
    let has_titles = lines[..header.position].iter().any(|line| line.contains(char::is_alphanumeric));
    records.skip_lines(header.position);
    records.syntax.delimiter = header.delimiter;
    Ok(has_titles)
}

fn names_of_header(record: Record, cells: &[Cell], known: &Known, options: &CsvOptions) -> io::Result<Vec<Text>> {
    let Record { line, outcome } = record;
    let refuse = |reason: String| invalid(format!("line {line} cannot be its header: {reason}"));
    outcome.map_err(|error| refuse(error.to_string()))?;
    let mut cells = cells[..filled_width(cells)].to_vec();
    cells.iter_mut().for_each(|cell| cell.text = formula::unguard(&cell.text).into());
    let names = known.names_of(&cells);
    let remedy = options.titles_remedy();
    if let Some(name) = repeated_name(&names) {
        return Err(refuse(format!("it has the column `{name}` twice; rename one or, if it is a title, {remedy}")));
    }
    let schema = &options.schema;
    if !schema.is_schemaless() && names.iter().all(|name| schema.field(name).is_none()) {
        let declared = schema.names().collect::<Vec<_>>().join(", ");
        return Err(refuse(format!(
            "it names none of the declared columns ({declared}); add a header or, if this is a title, {remedy}"
        )));
    }
    Ok(names)
}

/// Warns of what is doubtful about the header, which is the latest of `records` and starts on `line`.
fn review_header(line: u64, names: &[Text], records: &mut Records, options: &CsvOptions) -> io::Result<Vec<String>> {
    let mut warnings = Vec::new();
    // If one name needed matching, the others probably do, and a table without columns has nothing to match them to.
    let is_new = |name: &Text| options.schema.is_schemaless() && !options.likely_names.contains(name);
    let respelt = records.cells.iter().zip(names).find(|(cell, name)| !is_new(name) && cell.text.trim() != **name);
    if let (Some((cell, name)), Some(new)) = (respelt, names.iter().find(|name| is_new(name))) {
        warnings
            .push(format!("`{}` is taken for `{name}`, but other names, such as `{new}`, stay as written", cell.text));
    }
    let missing: Vec<_> = options.schema.names().filter(|&declared| !names.iter().any(|it| it == declared)).collect();
    if options.is_source && !missing.is_empty() {
        warnings.push(format!("its header lacks the declared `{}`", missing.join("`, `")));
    }

    let syntax = records.syntax.clone();
    let below = syntax.cells_of(records.peek_lines(1).first().unwrap_or(&""));
    if names.iter().all(is_new) && looks_like_data(&records.cells, &below) {
        let doubt = format!("line {line} is to be its header, and looks like a row of data");
        // A source has been told that there is a header, and quotes say the same.
        if !options.is_source && records.cells.iter().all(|cell| !cell.is_quoted) {
            return Err(invalid(format!("{doubt}; add a header or, if these are names, put them in quotes")));
        }
        warnings.push(doubt);
    }
    Ok(warnings)
}

/// Whether the header, which is the latest of `records`, may keep values from being read.
fn is_doubtful(names: &[Text], records: &mut Records, options: &CsvOptions) -> bool {
    let schema = &options.schema;
    if !schema.is_schemaless() {
        let lacks_declared = schema.names().any(|declared| !names.iter().any(|name| name == declared));
        return lacks_declared && names.iter().any(|name| schema.field(name).is_none());
    }
    let syntax = records.syntax.clone();
    let below = records.peek_lines(1).first().map(|line| syntax.cells_of(line));
    // Quotes say that these are names.
    records.cells.iter().all(|cell| !cell.is_quoted)
        && looks_like_data(&records.cells, below.as_ref().unwrap_or(&records.cells))
}

/// Whether a line has numbers or dates just where the line below has. Years are usual as names.
fn looks_like_data(cells: &[Cell], below: &[Cell]) -> bool {
    let is_year = |cell: &Cell| cell.text.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
    let is_value = |cell: &Cell| matches!(Kind::of(&cell.text), Kind::Number | Kind::Date) && !is_year(cell);
    let is_alike = |(cell, below): (&Cell, &Cell)| {
        cell.text.is_empty() || below.text.is_empty() || Kind::of(&cell.text) == Kind::of(&below.text)
    };
    !below.is_empty() && cells.iter().any(is_value) && cells.iter().zip(below).all(is_alike)
}
