//! Finds a file's delimiter and its header, below whatever titles stand above it.
//!
//! Invariant: a first line that can be the header is the header.

use std::cmp::Reverse;

use brooklet_codec::csv::{Cell, Syntax, filled_width};
use brooklet_core::data::Text;
use compact_str::format_compact;
use foldhash::{HashMap, HashSet};

/// In the order of preference.
pub const USUAL_DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

/// How far down a header is looked for.
pub const SEARCHED_LINES: usize = 30;

/// The names that a header is expected to have, by their letters and digits alone.
pub struct Known(HashMap<Text, Vec<Text>>);

fn outline(name: &str) -> Text {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a header's name stands for a column, as `Max Temp` does for `max_temp`.
pub fn is_same_name(written: &str, name: &str) -> bool {
    let written = outline(written);
    !written.is_empty() && written == outline(name)
}

impl Known {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut known: HashMap<Text, Vec<Text>> = HashMap::default();
        names.for_each(|name| known.entry(outline(name)).or_default().push(name.into()));
        Self(known)
    }

    /// The name that `written` stands for, and whether they differ in no more than case.
    fn find(&self, written: &str) -> Option<(&Text, bool)> {
        let (written, outline) = (written.trim(), outline(written));
        let alike = self.0.get(&outline)?;
        let in_any_case = || alike.iter().find(|name| name.to_lowercase() == written.to_lowercase());
        let close = alike.iter().find(|name| *name == written).or_else(in_any_case);
        close.map(|name| (name, true)).or(alike.first().filter(|_| !outline.is_empty()).map(|name| (name, false)))
    }

    /// `Max Temp` is `max_temp`, unless another cell has that name.
    pub fn names_of(&self, header: &[Cell]) -> Vec<Text> {
        let found: Vec<_> = header.iter().map(|cell| self.find(&cell.text)).collect();
        let mut taken: HashSet<_> = found.iter().flatten().filter(|it| it.1).map(|it| it.0).collect();
        let name = |(position, cell): (usize, &Cell)| match (found[position], cell.text.trim()) {
            (Some((name, is_close)), _) if is_close || taken.insert(name) => name.clone(),
            (_, "") => numbered_name(position),
            (_, written) => written.into(),
        };
        header.iter().enumerate().map(name).collect()
    }
}

pub fn numbered_name(position: usize) -> Text {
    format_compact!("cols{position}")
}

pub fn repeated_name<N: AsRef<str>>(names: &[N]) -> Option<&str> {
    let mut seen = HashSet::default();
    names.iter().map(N::as_ref).find(|&name| !seen.insert(name))
}

/// The delimiter in a line such as `sep=;`, by which Excel is told it.
pub fn announced_delimiter(line: &str) -> Option<Text> {
    let (word, delimiter) = line.trim_matches('"').split_at_checked(4)?;
    (word.eq_ignore_ascii_case("sep=") && delimiter.chars().count() == 1).then(|| delimiter.into())
}

/// `expected` is the number of columns, or 0 where that is unknown. Without a header there is
/// little to go by, so commas win wherever they give enough cells.
pub fn delimiter_without_header(first: &str, expected: usize) -> &'static str {
    let width = |it: &&str| 1 + first.split('"').step_by(2).map(|plain| plain.matches(it).count()).sum::<usize>();
    let usual = USUAL_DELIMITERS.into_iter();
    let others = || usual.clone().find(|it| width(it) == expected).or_else(|| usual.clone().find(|it| width(it) > 1));
    if width(&",") >= expected.max(2) || expected == 1 { "," } else { others().unwrap_or(",") }
}

/// The header that some lines have if they are split by one delimiter.
pub struct Header {
    pub delimiter: Text,
    /// How many lines stand above it.
    pub position: usize,
    pub width: usize,
    known_names: usize,
    /// False where the delimiter seems to cut through a quoted name.
    keeps_quotes: bool,
    /// The lines from the header on that have its columns.
    agreeing: usize,
}

impl Header {
    /// By whichever usual delimiter makes the best table of the lines.
    pub fn find_any(lines: &[&str], syntax: &Syntax, known: &Known) -> Self {
        let by = |delimiter: &str| Self::find(lines, &Syntax { delimiter: delimiter.into(), ..*syntax }, known);
        let merit = |header: &Self| (header.known_names, header.keeps_quotes, header.agreeing, header.width);
        let others = USUAL_DELIMITERS[1..].iter().map(|delimiter| by(delimiter));
        others.fold(by(USUAL_DELIMITERS[0]), |best, other| if merit(&other) > merit(&best) { other } else { best })
    }

    pub fn find(lines: &[&str], syntax: &Syntax, known: &Known) -> Self {
        let rows: Vec<_> = lines.iter().map(|line| syntax.cells_of(line)).collect();
        let named: Vec<_> =
            rows.iter().map(|row| row.iter().filter(|cell| known.find(&cell.text).is_some()).count()).collect();
        let first = rows.iter().position(|row| filled_width(row) > 0).unwrap_or(0);
        let position = match named.iter().any(|&count| count > 0) {
            true => by_names(&rows, &named),
            false => by_shape(&rows, first, &syntax.delimiter),
        };
        let position = position.unwrap_or(first);
        let columns = rows.get(position).map_or(0, |row| filled_width(row));
        let agrees =
            |row: &&Vec<Cell>| columns > 1 && row.len() >= columns && (1..=columns).contains(&filled_width(row));
        Self {
            delimiter: syntax.delimiter.clone(),
            position,
            width: columns,
            known_names: named.get(position).copied().unwrap_or(0),
            keeps_quotes: rows.get(position).into_iter().flatten().all(|it| it.is_quoted || !it.text.contains('"')),
            agreeing: rows.iter().skip(position).filter(agrees).count(),
        }
    }
}

fn filled(row: &[Cell]) -> usize {
    row.iter().filter(|cell| !cell.text.is_empty()).count()
}

/// The row with the most known names, unless it may be a row of data that happens to hold one.
fn by_names(rows: &[Vec<Cell>], named: &[usize]) -> Option<usize> {
    let best = (0..rows.len()).max_by_key(|&at| (named[at], filled(&rows[at]), Reverse(at)))?;
    let cells = filled(&rows[best]);
    (named[best] == cells || rows[..best].iter().all(|above| filled(above) < cells)).then_some(best)
}

/// The first full row of words, if those above it hold much less.
fn by_shape(rows: &[Vec<Cell>], first: usize, delimiter: &str) -> Option<usize> {
    let widest = rows.iter().map(|row| filled_width(row)).max()?;
    let best = rows.iter().position(|row| filled(row) == widest)?;
    let is_title = |row: &Vec<Cell>| filled_width(row) == 0 || (!row[0].text.is_empty() && 2 * filled(row) <= widest);
    let is_word = |cell: &Cell| !cell.text.starts_with(|it: char| it.is_ascii_digit() || it == '-');
    // Otherwise it may be a file of one column, whose values hold this delimiter.
    let is_set_off = delimiter == "," || rows[first..best].iter().any(|row| row.len() > 1 || filled_width(row) == 0);
    let has_data = rows[best + 1..].iter().find(|row| filled_width(row) > 0).is_some_and(|row| row.len() >= widest);
    (is_set_off && has_data && rows[..best].iter().all(is_title) && rows[best].iter().all(is_word)).then_some(best)
}
