//! What commands print.
//!
//! Invariant: text from a device or a rule cannot steer the terminal, and a closed pipe ends a
//! command quietly.

use std::borrow::Cow;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use brooklet_core::secrets::hide_secrets;
use jiff::tz::TimeZone;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use unicode_width::UnicodeWidthStr;

use super::Failure;

/// A longer cell is shown whole, but does not push the other rows' columns out with it.
const WIDEST_COLUMN: usize = 80;

/// Whoever read the output has had enough, as `head` does. The command ends with success.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct ClosedPipe;

/// Also those that reorder the text around them.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes as JSON does, so JSON keeps its meaning.
fn escape<'a>(text: &'a str, spared: &[char]) -> Cow<'a, str> {
    let is_escaped = |character: char| is_control(character) && !spared.contains(&character);
    if !text.contains(is_escaped) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            _ if !is_escaped(character) => escaped.push(character),
            '\n' => escaped += "\\n",
            '\r' => escaped += "\\r",
            '\t' => escaped += "\\t",
            _ => _ = write!(escaped, "\\u{:04x}", u32::from(character)),
        }
    }
    escaped.into()
}

/// The text as one line, with its control characters spelt out.
pub fn harmless(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

fn harmless_lines(text: &str) -> String {
    format!("{}\n", escape(&text.replace("\r\n", "\n"), &['\n', '\t']))
}

/// Prints text or JSON, and ends its line. Line feeds and tabs are the only control characters let through.
pub fn line(text: impl Display) -> Result<(), Failure> {
    bytes(harmless_lines(&text.to_string()).as_bytes())
}

/// As [`line`], to standard error.
pub fn note(text: impl Display) {
    _ = io::stderr().write_all(harmless_lines(&text.to_string()).as_bytes());
}

/// Says why a command has failed, which may quote its configuration.
pub fn failure(failure: &Failure) {
    note(format!("error: {}", hide_secrets(&failure.to_string())));
}

/// Prints data just as it is.
pub fn bytes(data: &[u8]) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    out.write_all(data).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => format!("cannot write the output: {error}").into(),
    })
}

/// Prints rows in columns under `header`. Columns of numbers are aligned to the right.
pub fn table(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> Result<(), Failure> {
    bytes(lay_out(header, rows).as_bytes())
}

fn lay_out(header: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let header: Vec<_> = header.iter().map(|name| name.as_ref().to_owned()).collect();
    let column = |index: usize| {
        let cells = || rows.iter().filter_map(move |row| row.get(index));
        let widths = cells().chain([&header[index]]).map(|cell| harmless(cell).width());
        let is_numeric = cells().all(|cell| cell.is_empty() || cell.parse::<f64>().is_ok());
        (
            widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0),
            is_numeric && cells().any(|it| !it.is_empty()),
        )
    };
    let (columns, mut text): (Vec<_>, _) = ((0..header.len()).map(column).collect(), String::new());
    for row in [&header].into_iter().chain(rows) {
        for (cell, &(width, is_numeric)) in row.iter().zip(&columns) {
            let cell = harmless(cell);
            let gap = " ".repeat(width.saturating_sub(cell.width()));
            _ = if is_numeric { write!(text, "{gap}{cell}  ") } else { write!(text, "{cell}{gap}  ") };
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// A JSON object whose members keep their order, and whose numbers keep their digits.
pub struct Members(pub Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> =
            self.0.iter().map(|(name, value)| format!("{}:{value}", serde_json::json!(name))).collect();
        write!(f, "{{{}}}", members.join(","))
    }
}

/// JSON as a table shows it: a string has no quotes, and null is nothing.
pub fn cell(json: impl Display) -> String {
    let json = json.to_string();
    serde_json::from_str::<Option<String>>(&json).map_or(json, Option::unwrap_or_default)
}

/// The time zone that a server has named, or this machine's if the name is missing or unknown here.
pub fn zone(name: Option<&str>) -> TimeZone {
    name.and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system)
}

/// Shows an instant in a time zone. Zero stands for never.
pub fn time(zone: &TimeZone, millis: i64) -> String {
    let instant = brooklet_core::data::DateTime::from_millis(millis, zone).filter(|_| millis != 0);
    instant.map(|instant| instant.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_are_spelt_out() {
        let rows = [["冷库", "7", "a\nb"], ["\u{1b}[2J", "-12.5", ""], ["\u{9b}\u{202e}", "", "x"]];
        let rows = rows.map(|row| row.map(str::to_owned).to_vec());
        let expected =
            "site           temp  note\n冷库              7  a\\nb\n\\u001b[2J     -12.5\n\\u009b\\u202e         x\n";
        assert_eq!(lay_out(&["site", "temp", "note"], &rows), expected);
    }

    #[test]
    fn json_keeps_its_meaning() {
        let json = serde_json::json!({"text": "\u{7f}\u{9b}\u{2028}\r\n"});
        assert_eq!(serde_json::from_str::<serde_json::Value>(&harmless_lines(&json.to_string())).unwrap(), json);
    }
}
