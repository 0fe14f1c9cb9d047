//! Bytes and counts as text.

use std::fmt::Display;

/// In lower case.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).filter_map(|it| char::from_digit(it.into(), 16)).collect()
}

/// As in "1 row" and "2 rows".
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// Points out what text copied from a web page has, and no parser's message shows. Empty if there is none.
pub fn no_break_space_hint(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map(|index| format!(" (line {} has a no-break space; type a plain one)", index + 1)).unwrap_or_default()
}
