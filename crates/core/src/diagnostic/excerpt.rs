//! The line of a text that a diagnostic points at.

use std::fmt;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::secrets::blank_secrets;

/// How much of a long line is shown on each side of the span's start.
const CONTEXT_CHARS: usize = 60;

/// One line of a text, cut to a length that can be read, without secrets or control characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Excerpt {
    /// From 1.
    pub line: usize,
    /// From 1, in characters, as editors count.
    pub column: usize,
    pub text: String,
    /// The bytes of `text` that are pointed at.
    pub span: Range<usize>,
}

impl Excerpt {
    /// The line of `source` in which `span` starts.
    pub fn at(source: &str, span: Range<usize>) -> Self {
        let start = source.floor_char_boundary(span.start);
        let line = source[..start].matches('\n').count() + 1;
        let column = last_line(&source[..start]).chars().count() + 1;

        let source = blank_secrets(source);
        let (before, after) = source.split_at(source.floor_char_boundary(start));
        let before = last_line(before);
        let after = after.split(['\r', '\n']).next().unwrap_or_default();

        let skipped = before.chars().count().saturating_sub(CONTEXT_CHARS);
        let mut text = String::from(if skipped > 0 { "…" } else { "" });
        text.extend(before.chars().skip(skipped).map(printable));
        let mut shown_span = text.len()..text.len();
        for (offset, character) in after.char_indices().take(CONTEXT_CHARS) {
            text.push(printable(character));
            if start + offset < span.end {
                shown_span.end = text.len();
            }
        }
        if after.chars().nth(CONTEXT_CHARS).is_some() {
            text.push('…');
        }
        Self { line, column, text, span: shown_span }
    }
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}')
}

fn printable(character: char) -> char {
    if character.is_control() { ' ' } else { character }
}

/// The line, and a caret under the span's start. A wide character takes two cells, and a combining mark none.
impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = self.text[..self.span.start].width();
        write!(f, "{}\n{}^", self.text, " ".repeat(indent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_counts_cells_and_the_column_counts_characters() {
        for (lead, column, cells) in [("ab", 3, 2), ("温度", 3, 4), ("e\u{301}", 3, 1), ("🔥\t", 3, 3)] {
            let excerpt = Excerpt::at(&format!("first\n{lead}x y"), 6 + lead.len()..7 + lead.len());
            assert_eq!((excerpt.line, excerpt.column), (2, column), "{lead}");
            assert_eq!(&excerpt.text[excerpt.span.clone()], "x");
            assert_eq!(excerpt.to_string().lines().last().unwrap(), format!("{}^", " ".repeat(cells)), "{lead}");
        }
    }

    #[test]
    fn a_span_ends_with_its_line() {
        let excerpt = Excerpt::at("a bc\r\nd", 2..99);
        assert_eq!(&excerpt.text[excerpt.span], "bc");
        assert_eq!(Excerpt::at("a", 99..99).to_string(), "a\n ^");
    }
}
