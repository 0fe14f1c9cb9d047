//! An error that points at its place in the text.

/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}\n{excerpt}")]
pub struct SqlError {
    pub message: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub offset: usize,
    /// The line, and a caret under it.
    pub excerpt: String,
}

impl SqlError {
    pub fn at(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let text = &*brooklet_core::secrets::blank_secrets(text);
        let offset = text.floor_char_boundary(offset);
        let (before, after) = text.split_at(offset);
        let line = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        let after = after.split(['\r', '\n']).next().unwrap_or_default();

        let column = before.chars().count() + 1;
        let skipped = (column - 1).saturating_sub(CONTEXT_CHARS);
        let lead: String = (skipped > 0).then_some('…').into_iter().chain(before.chars().skip(skipped)).collect();
        let cut = after.chars().nth(CONTEXT_CHARS).map(|_| '…');
        let shown = lead.chars().chain(after.chars().take(CONTEXT_CHARS)).chain(cut);
        let shown: String = shown.map(|it| if it.is_control() { ' ' } else { it }).collect();
        let excerpt = format!("{shown}\n{}^", " ".repeat(lead.chars().count()));
        Self { message: message.into(), line, column, offset, excerpt }
    }

    /// The line, the column and the message of an error that has been turned into text.
    pub fn split(shown: &str) -> Option<(usize, usize, &str)> {
        let (line, rest) = shown.strip_prefix("line ")?.split_once(", column ")?;
        let (column, rest) = rest.split_once(": ")?;
        Some((line.parse().ok()?, column.parse().ok().filter(|&column| column > 0)?, rest.rsplitn(3, '\n').nth(2)?))
    }
}
