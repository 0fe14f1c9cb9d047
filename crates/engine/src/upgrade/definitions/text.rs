//! Edits of SQL text that leave the rest of it, with its comments and layout, as it was.

use brooklet_sql::{self as sql, Span, Token, TokenKind};

use super::Rewrite;

pub struct Edit {
    span: Span,
    replacement: String,
    /// For the log.
    change: String,
}

impl Edit {
    pub fn new(span: Span, replacement: impl Into<String>, change: impl Into<String>) -> Self {
        Self { span, replacement: replacement.into(), change: change.into() }
    }
}

impl Rewrite {
    pub(super) fn apply(&mut self, edit: Edit) {
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let mut text = self.text[..edit.span.start].to_owned();
        for part in [&edit.replacement, &self.text[edit.span.end..]] {
            // A quote or a parenthesis that has gone may have been all that parted two words.
            if text.ends_with(is_in_word) && part.starts_with(is_in_word) {
                text.push(' ');
            }
            text.push_str(part);
        }
        self.text = text;
        self.changes.push(edit.change);
    }

    /// Applies the edit that `find` finds in the text until it finds none. An edit must remove its own cause.
    pub(super) fn apply_all(&mut self, find: impl Fn(&str) -> Option<Edit>) {
        while let Some(edit) = find(&self.text) {
            self.apply(edit);
        }
    }
}

/// Empty for text that is not SQL.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    sql::tokens(text).unwrap_or_default()
}

/// Whether `token` is this symbol, or this keyword in any case.
pub fn is(token: &Token<'_>, word: &str) -> bool {
    matches!(token.kind, TokenKind::Word | TokenKind::Symbol) && token.text.eq_ignore_ascii_case(word)
}

pub fn is_any(token: &Token<'_>, words: &[&str]) -> bool {
    words.iter().any(|word| is(token, word))
}

/// The position of the parenthesis that closes the one at `open`.
pub fn closing(tokens: &[Token<'_>], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&position| {
        depth += i32::from(is(&tokens[position], "(")) - i32::from(is(&tokens[position], ")"));
        depth == 0
    })
}

pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
