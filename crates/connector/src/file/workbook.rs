//! Turns a sheet of an .xlsx workbook into CSV, so that it gets the same checks as any other table.
//!
//! Invariant: what the workbook knows is kept. A date becomes ISO 8601, and text that looks like a number is quoted.

use std::io::{self, Cursor, Read};

use brooklet_codec::csv::{Kind, formula, write_cell};
use calamine::{DataRef, ExcelDateTime, Reader as _, SheetType, SheetVisible, Xlsx};

use super::contents::{invalid, too_large};
use super::csv::CsvOptions;

/// How many times `limits.document_bytes` a workbook's XML may be, which is far wordier than CSV.
const XML_FACTOR: u64 = 8;
/// The size of Excel's grid.
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;

/// How many of its first cells a sheet is chosen by.
const SAMPLED_CELLS: usize = 200;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// The cells of a sheet that are not empty, as CSV.
#[derive(Default)]
struct Sheet {
    text: Vec<u8>,
    /// The row and column of each cell, and where it ends in `text`.
    cells: Vec<(u32, u32, usize)>,
    /// The row of the first formula whose value the workbook does not hold.
    uncomputed_row: Option<u32>,
}

fn unreadable(error: impl std::fmt::Display) -> io::Error {
    invalid(format!("it is a zip archive, but no .xlsx workbook that can be read ({error}); save it as .xlsx or CSV"))
}

/// The sheet that holds the table, and a warning if there are others.
pub fn to_csv(bytes: &[u8], options: &CsvOptions) -> io::Result<(Vec<u8>, Option<String>)> {
    let document_bytes = options.limits.document_bytes;
    check_unpacked_size(bytes, document_bytes)?;
    let mut workbook: Workbook<'_> = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let sheets = workbook.sheets_metadata().iter();
    let shown = sheets.filter(|it| it.visible == SheetVisible::Visible && it.typ == SheetType::WorkSheet);
    let mut candidates = Vec::new();
    for name in shown.map(|it| it.name.clone()).collect::<Vec<_>>() {
        let start = read_sheet(&mut workbook, &name, SAMPLED_CELLS, document_bytes)?;
        if !start.cells.is_empty() {
            candidates.push((start.merit(options), name));
        }
    }
    // Of equals `max_by_key` takes the last, and the first is wanted.
    let best = (0..candidates.len()).rev().max_by_key(|&position| candidates[position].0);
    let (_, name) = candidates.remove(best.ok_or_else(|| invalid("the workbook is empty"))?);
    let others: Vec<_> = candidates.into_iter().map(|(_, name)| name).collect();
    let warning = (!others.is_empty()).then(|| {
        format!("the sheet `{name}` is read, and not `{}`; to read another, save it by itself", others.join("`, `"))
    });
    let sheet = read_sheet(&mut workbook, &name, usize::MAX, document_bytes)?;
    if let Some(row) = sheet.uncomputed_row {
        let remedy = "open the workbook in a spreadsheet and save it, which computes them";
        return Err(invalid(format!("line {}: a formula has no stored value; {remedy}", row + 1)));
    }
    Ok((sheet.lay_out(document_bytes)?, warning))
}

/// The sizes that an archive states can be wrong, so its parts are unpacked and counted.
fn check_unpacked_size(bytes: &[u8], document_bytes: usize) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let mut room = (document_bytes as u64).saturating_mul(XML_FACTOR);
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(unreadable)?.take(room.saturating_add(1));
        let size = io::copy(&mut part, &mut io::sink()).map_err(unreadable)?;
        room = room.checked_sub(size).ok_or_else(|| too_large(document_bytes))?;
    }
    Ok(())
}

fn read_sheet(workbook: &mut Workbook<'_>, name: &str, max_cells: usize, document_bytes: usize) -> io::Result<Sheet> {
    let mut reader = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let mut sheet = Sheet::default();
    while sheet.cells.len() < max_cells
        && let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)?
    {
        let (row, column) = cell.pos;
        let is_in_order = sheet.cells.last().is_none_or(|last| (last.0, last.1) < (row, column));
        if !is_in_order || row >= MAX_ROWS || column >= MAX_COLUMNS {
            return Err(unreadable("a cell is out of place"));
        }
        let start = sheet.text.len();
        if cell.formula.is_some() && matches!(cell.value, DataRef::Empty) {
            sheet.uncomputed_row.get_or_insert(row);
        }
        write_value(&cell.value, &mut sheet.text);
        if sheet.text.len() > start {
            sheet.cells.push((row, column, sheet.text.len()));
        }
        if sheet.text.len() + sheet.cells.len() > document_bytes {
            return Err(too_large(document_bytes));
        }
    }
    Ok(sheet)
}

impl Sheet {
    /// Whether it names a column that is known, and whether it has several columns, which a cover sheet has not.
    fn merit(&self, options: &CsvOptions) -> (bool, bool) {
        let known = options.schema.names().chain(options.likely_names.iter().map(|name| name.as_str()));
        let starts = std::iter::once(0).chain(self.cells.iter().map(|&(.., end)| end));
        let mut texts = starts.zip(&self.cells).map(|(start, &(.., end))| &self.text[start..end]);
        let has_known_name = texts.any(|text| known.clone().any(|name| name.as_bytes().eq_ignore_ascii_case(text)));
        (has_known_name, self.cells.windows(2).any(|pair| pair[0].0 == pair[1].0))
    }

    /// A line for each row, so that a message's line number is the row's.
    fn lay_out(&self, document_bytes: usize) -> io::Result<Vec<u8>> {
        let columns = self.cells.iter().map(|&(_, column, _)| column);
        let first_column = columns.clone().min().unwrap_or(0);
        let last_column = columns.max().unwrap_or(0);
        let mut csv = Vec::new();
        let mut next_row = 0;
        let mut start = 0;
        for cells in self.cells.chunk_by(|one, other| one.0 == other.0) {
            csv.extend((next_row..cells[0].0).map(|_| b'\n'));
            next_row = cells[0].0 + 1;
            let mut reached = first_column;
            for &(_, column, end) in cells {
                csv.extend((reached..column).map(|_| b','));
                csv.extend_from_slice(&self.text[start..end]);
                reached = column;
                start = end;
            }
            csv.extend((reached..last_column).map(|_| b','));
            csv.push(b'\n');
            if csv.len() > document_bytes {
                return Err(too_large(document_bytes));
            }
        }
        Ok(csv)
    }
}

fn write_value(value: &DataRef<'_>, out: &mut Vec<u8>) {
    let text = match value {
        DataRef::Empty => return,
        DataRef::String(text) => return write_string(text, out),
        DataRef::SharedString(text) => return write_string(text, out),
        DataRef::Int(integer) => integer.to_string(),
        // A workbook keeps 15 digits, so a longer number is written as one that has been shortened.
        DataRef::Float(float) if float.abs() >= 1e15 => format!("{float:.14E}").replace('E', "E+"),
        DataRef::Float(float) => float.to_string(),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::Error(error) => error.to_string(),
    };
    write_cell(&text, ",", false, out);
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    let text = text.trim();
    write_cell(&formula::guard(text), ",", matches!(Kind::of(text), Kind::Number | Kind::Boolean), out);
}

fn time_text(time: &ExcelDateTime) -> String {
    if time.is_duration() || time.as_f64() < 1.0 {
        let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
        let sign = if time.as_f64() < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
