//! Tells a row of totals from data.
//!
//! Invariant: a sum alone makes no row of totals, since 1, 2 and 3 are ordinary data. Its label must say so too.

use brooklet_codec::csv::{Cell, Decimal, Kind, plain_number};

/// A longer file is a program's, and is not worth adding up.
const MAX_SUMMED_ROWS: u64 = 10_000;

const DECIMALS: [Decimal; 2] = [Decimal::Point, Decimal::Comma];

/// Whether a row is a label without quotes, and then only numbers.
fn is_label_of_numbers(cells: &[Cell], is_label: fn(&str) -> bool) -> bool {
    let mut filled = cells.iter().filter(|cell| !cell.text.is_empty()).peekable();
    filled.next().is_some_and(|first| !first.is_quoted && may_be_word(&first.text) && is_label(&first.text))
        && filled.peek().is_some()
        && filled.all(|cell| Kind::of(&cell.text) == Kind::Number)
}

fn may_be_word(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

/// The word for it, and then only numbers.
pub fn is_total(cells: &[Cell]) -> bool {
    is_label_of_numbers(cells, Kind::is_total_word)
}

fn number(text: &str, decimal: Decimal) -> Option<f64> {
    if text.starts_with(char::is_alphabetic) {
        return None;
    }
    plain_number(text, decimal)?.parse().ok()
}

/// The sum of each column so far, by both decimal marks.
#[derive(Default)]
pub struct Sums {
    columns: Vec<[f64; 2]>,
    rows: u64,
}

impl Sums {
    pub fn add(&mut self, cells: &[Cell]) {
        self.rows += 1;
        if self.rows > MAX_SUMMED_ROWS {
            return self.columns.clear();
        }
        self.columns.resize(self.columns.len().max(cells.len()), [0.0; 2]);
        for (sums, cell) in self.columns.iter_mut().zip(cells) {
            for (sum, decimal) in sums.iter_mut().zip(DECIMALS) {
                *sum += number(&cell.text, decimal).unwrap_or(0.0);
            }
        }
    }

    /// Whether a row is labelled as totals, or its label has that word and one of its numbers is its column's sum.
    pub fn is_total(&self, cells: &[Cell]) -> bool {
        let is_sum = |(sums, cell): (&[f64; 2], &Cell)| {
            let is_near = |sum: f64, number: f64| (sum - number).abs() < sum.abs() * 1e-9;
            sums.iter()
                .zip(DECIMALS)
                .any(|(&sum, decimal)| number(&cell.text, decimal).is_some_and(|it| is_near(sum, it)))
        };
        is_total(cells)
            || (!self.columns.is_empty()
                && is_label_of_numbers(cells, Kind::has_total_word)
                && self.columns.iter().zip(cells).any(is_sum))
    }
}
