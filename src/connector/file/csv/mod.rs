//! Reads CSV as spreadsheets and people save it, and writes it so that spreadsheets open it safely.
//!
//! Invariant: a value never lands under the wrong name in silence. A record that does not fit the
//! header is refused alone, and a header that cannot be one is an error of the whole file.

mod column;
mod dates;
mod formula;
mod header;
mod numbers;
mod records;
#[cfg(test)]
mod tests;
mod whole;
mod write;

use std::io;
use std::sync::Arc;

use encoding_rs::Encoding;

#[cfg(any(test, fuzzing))]
pub use self::column::Kind;
use self::column::{Column, Customs, share_evidence};
pub use self::dates::Dates;
pub use self::header::repeated_name;
use self::header::{Header, Known, SEARCHED_LINES, announced_delimiter, delimiter_without_header, numbered_name};
use self::numbers::Decimal;
pub use self::records::Record;
use self::records::{Cell, Records, Syntax, width};
pub use self::whole::WholeCsv;
pub use self::write::CsvWriter;
use super::input::Input;
use super::text::{invalid, take_encoding};
use crate::data::{Batch, Envelope, Schema, Shape, Text, Value};
use crate::settings::{Limits, Props, SettingError};

/// How many lines of a streamed file tell how its numbers and dates are spelt.
const SURVEYED_LINES: usize = 1000;

/// The settings for what a file does not show by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spelling {
    pub encoding: Option<&'static Encoding>,
    pub decimal: Option<Decimal>,
    pub dates: Option<Dates>,
}

impl Spelling {
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        use Dates::{DayFirst, MonthFirst, Serial, Verbatim};
        let dates = [("dmy", DayFirst), ("mdy", MonthFirst), ("serial", Serial), ("verbatim", Verbatim)];
        Ok(Self {
            encoding: take_encoding(props)?,
            decimal: props.take_choice("decimal", &[("point", Decimal::Point), ("comma", Decimal::Comma)])?,
            dates: props.take_choice("dates", &dates)?,
        })
    }

    /// For columns whose times are read by a pattern of their own.
    pub fn keeping_dates(self, has_pattern: bool) -> Self {
        Self { dates: self.dates.or(has_pattern.then_some(Dates::Verbatim)), ..self }
    }
}

#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// Found from the file where it is not given.
    pub delimiter: Option<Text>,
    pub quotes_are_text: bool,
    pub has_header: bool,
    /// The names, where there is no header. Failing these, the schema's are used.
    pub columns: Vec<String>,
    pub schema: Schema,
    /// Names that the header may have besides the schema's.
    pub likely_names: Vec<Text>,
    pub spelling: Spelling,
    /// Whether a column without a declared type holds numbers or booleans if all its cells do, and
    /// an empty cell is null in any column.
    pub infers_types: bool,
    pub limits: Limits,
}

/// Takes `\t` for a tab.
pub fn check_delimiter(written: &str) -> Result<Text, SettingError> {
    match written {
        r"\t" => Ok("\t".into()),
        _ if written.contains(['"', '\r', '\n']) => {
            Err(SettingError("`delimiter` cannot hold a quote or a line end".to_owned()))
        }
        _ => Ok(written.into()),
    }
}

pub struct CsvReader {
    records: Records,
    options: CsvOptions,
    customs: Customs,
    /// Whether the file is read all or nothing, and not as a source.
    is_whole: bool,
    /// Whether quotes are used sparingly, so that needless ones mean text.
    quotes_mean_text: bool,
    header_line: Option<u64>,
    /// Whether columns are named by their positions, as many as each record has.
    is_numbered: bool,
    shape: Arc<Shape>,
    columns: Vec<Column>,
}

impl CsvReader {
    /// Reads as far as the first record.
    pub fn new(input: Input, options: CsvOptions) -> io::Result<Self> {
        let mut reader = Self::open(input, options, false)?;
        if reader.columns.iter().any(Column::wants_survey) {
            let Self { records, columns, customs, quotes_mean_text, .. } = &mut reader;
            let delimiter = records.syntax.delimiter.clone();
            let marks = quotes_mean_text.then_some(delimiter.as_str());
            records.peek_records(SURVEYED_LINES, |cells| survey(columns, cells, marks, customs));
            share_evidence(columns);
        }
        Ok(reader)
    }

    fn open(input: Input, options: CsvOptions, is_whole: bool) -> io::Result<Self> {
        let mut records =
            Records::new(input, Syntax { delimiter: ",".into(), quotes_are_text: options.quotes_are_text });
        let known = Known::new(options.schema.names().chain(options.likely_names.iter().map(Text::as_str)));
        let mut names = listed_names(&options);
        find_start(&mut records, &options, &known, names.len())?;
        let mut header_line = None;
        if options.has_header
            && let Some(record) = records.next()?
        {
            header_line = Some(record.line);
            names = names_of_header(record, &records.cells, &known, &options.schema, is_whole)?;
        }
        let delimiter = records.syntax.delimiter.as_str();
        let customs = Customs {
            decimal: options.spelling.decimal,
            dates: options.spelling.dates,
            has_semicolons: delimiter == ";",
            has_commas: delimiter == ",",
            presumes_point: delimiter != ";" || options.delimiter.is_some(),
            suspects_serials: is_whole,
            limits: options.limits,
        };
        let quotes_mean_text = records.cells.iter().any(|cell| !cell.is_quoted && !cell.text.is_empty());
        let (is_numbered, shape, columns) = (names.is_empty(), Shape::new([]), Vec::new());
        let mut reader =
            Self { records, options, customs, is_whole, quotes_mean_text, header_line, is_numbered, shape, columns };
        reader.name_columns(names);
        Ok(reader)
    }

    fn name_columns(&mut self, names: Vec<Text>) {
        let CsvOptions { schema, infers_types, .. } = &self.options;
        let column = |name: &Text| {
            Column::new(name.clone(), schema.field(name).map(|field| field.data_type.clone()), *infers_types)
        };
        self.columns = names.iter().map(column).collect();
        self.shape = Shape::of(names);
    }

    /// Adds a row to `out`, unless the record is refused.
    pub fn read_row(&mut self, envelope: Envelope<'_>, out: &mut Batch) -> io::Result<Option<Record>> {
        let Some(Record { line, outcome }) = self.records.next()? else { return Ok(None) };
        let outcome = outcome.and_then(|()| self.read_cells(|value| out.stage(value)));
        if outcome.is_ok() {
            out.begin_result();
            out.commit(&self.shape, envelope);
        }
        out.unstage();
        Ok(Some(Record { line, outcome }))
    }

    /// The size of the latest record's cells.
    pub fn record_bytes(&self) -> usize {
        self.records.cells.iter().map(|cell| cell.text.len() + 1).sum()
    }

    /// Hands over a value of the latest record for each column.
    fn read_cells(&mut self, mut put: impl FnMut(Value)) -> Result<(), String> {
        let found = self.records.cells.len();
        if self.is_numbered && self.columns.len() != found {
            self.name_columns((0..found).map(numbered_name).collect());
        }
        let (Records { cells, syntax, .. }, wanted) = (&self.records, self.columns.len());
        // A list in `columns` may name just the first few.
        let may_be_wider = !self.options.has_header && !self.options.columns.is_empty();
        if found < wanted || (!may_be_wider && width(cells) > wanted) {
            let remedy = match self.is_whole {
                true => "delete any notes around the table",
                false => "pass over titles and totals with `ignoreStartLines` and `ignoreEndLines`",
            };
            let delimiter = &syntax.delimiter;
            return Err(format!(
                "it has {found} cells for {wanted} columns; quote any cell that holds {delimiter:?}, and {remedy}"
            ));
        }
        for (cell, column) in cells.iter().zip(&self.columns) {
            let is_text =
                || column.may_be_text() && is_marked(cell, self.quotes_mean_text.then_some(&syntax.delimiter));
            put(match cell.text.as_str() {
                text if self.options.infers_types && is_text() => formula::unguard(text).as_ref().into(),
                "" if self.options.infers_types => Value::Null,
                r"\N" if self.is_whole && !cell.is_quoted => Value::Null,
                text if self.is_whole => column.read(&formula::unguard(text), &self.customs)?,
                text => column.read(text, &self.customs)?,
            });
        }
        Ok(())
    }
}

/// Whether the cell has quotes that it does not need. `marks` is the delimiter of a file in which those mean text.
fn is_marked(Cell { text, is_quoted }: &Cell, marks: Option<&str>) -> bool {
    *is_quoted && marks.is_some_and(|delimiter| !text.contains(delimiter)) && !text.contains(['"', '\n'])
}

fn survey(columns: &mut [Column], cells: &[Cell], marks: Option<&str>, customs: &Customs) {
    for (column, cell) in columns.iter_mut().zip(cells) {
        let is_text = is_marked(cell, marks);
        if is_text || !(cell.text.is_empty() || cell.text == r"\N") {
            column.survey(&cell.text, is_text, customs);
        }
    }
}

fn listed_names(CsvOptions { has_header, columns, schema, .. }: &CsvOptions) -> Vec<Text> {
    let is_numbered = |name: &str| name.strip_prefix("cols").is_some_and(|number| number.parse::<u32>().is_ok());
    match (has_header, columns.is_empty()) {
        (false, false) => columns.iter().map(Text::from).collect(),
        (false, true) if !schema.names().any(is_numbered) => schema.names().map(Text::from).collect(),
        _ => Vec::new(),
    }
}

/// Settles the delimiter, and passes over what stands above the header or the first record.
fn find_start(records: &mut Records, options: &CsvOptions, known: &Known, expected: usize) -> io::Result<()> {
    records.skip_blank_lines();
    let announced = records.peek_lines(1).first().and_then(|line| announced_delimiter(line));
    records.skip_lines(usize::from(announced.is_some()));
    let (given, syntax) = (announced.or_else(|| options.delimiter.clone()), records.syntax.clone());
    if !options.has_header {
        let found = delimiter_without_header(records.peek_lines(1).first().unwrap_or(&""), expected);
        records.syntax.delimiter = given.unwrap_or_else(|| found.into());
        return Ok(());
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
    records.skip_lines(header.position);
    records.syntax.delimiter = header.delimiter;
    Ok(())
}

fn names_of_header(
    Record { line, outcome }: Record,
    cells: &[Cell],
    known: &Known,
    schema: &Schema,
    is_whole: bool,
) -> io::Result<Vec<Text>> {
    let refuse = |reason: String| invalid(format!("line {line} cannot be its header: {reason}"));
    outcome.map_err(refuse)?;
    let mut cells = cells[..width(cells)].to_vec();
    cells.iter_mut().filter(|_| is_whole).for_each(|cell| cell.text = formula::unguard(&cell.text).into());
    let names = known.names_of(&cells);
    let remedy = if is_whole { "delete the lines above the header" } else { "set `ignoreStartLines`" };
    if let Some(name) = repeated_name(&names) {
        return Err(refuse(format!("it has the column `{name}` twice; rename one or, if it is a title, {remedy}")));
    }
    if !schema.is_schemaless() && names.iter().all(|name| schema.field(name).is_none()) {
        let declared = schema.names().collect::<Vec<_>>().join(", ");
        return Err(refuse(format!(
            "it names none of the declared columns ({declared}); add a header or, if this is a title, {remedy}"
        )));
    }
    Ok(names)
}
