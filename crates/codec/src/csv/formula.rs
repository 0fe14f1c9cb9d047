//! Keeps text from becoming a formula when a spreadsheet opens it, by an apostrophe before it.
//!
//! Invariant: `unguard` gives back exactly what `guard` was given.

use std::borrow::Cow;

use super::numbers::{self, Decimal};

/// A spreadsheet that expects another delimiter than the comma starts a cell after these, even within quotes.
const CELL_ENDS: [char; 4] = [';', '\t', '\n', '\r'];

/// Also true where apostrophes come first, so that one more can always be told from those of the text.
fn is_formula(piece: &str) -> bool {
    let start = piece.trim_start_matches(|it: char| it.is_whitespace() || matches!(it, '\'' | '"'));
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

pub fn guard(text: &str) -> Cow<'_, str> {
    let pieces = text.split_inclusive(CELL_ENDS);
    match pieces.clone().any(is_formula) {
        true => pieces.flat_map(|piece| [if is_formula(piece) { "'" } else { "" }, piece]).collect(),
        false => text.into(),
    }
}

/// Also takes `="007"`, by which other programs keep a spreadsheet from dropping zeros.
pub fn unguard(text: &str) -> Cow<'_, str> {
    if let Some(literal) = text.strip_prefix("=\"").and_then(|it| it.strip_suffix('"')).filter(|it| !it.contains('"')) {
        return literal.into();
    }
    let pieces = text.split_inclusive(CELL_ENDS);
    match text.contains('\'') {
        true => pieces.map(|piece| piece.strip_prefix('\'').filter(|it| is_formula(it)).unwrap_or(piece)).collect(),
        false => text.into(),
    }
}

/// As [`guard`], for a cell that may hold a number, which a spreadsheet is to see as one.
pub fn guard_unless_number(text: &str) -> Cow<'_, str> {
    let is_number = [Decimal::Point, Decimal::Comma].into_iter().any(|mark| numbers::plain(text, mark).is_some());
    if is_number && text.starts_with('-') && text.is_ascii() { text.into() } else { guard(text) }
}
