//! An error that points at its place in the text.

use std::fmt::Display;

use brooklet_core::diagnostic::{Diagnostic, Kind};

/// The diagnostic of text that does not parse. It has a span and an excerpt.
pub type SqlError = Diagnostic;

pub(crate) fn syntax_error(text: &str, offset: usize, message: impl Display) -> SqlError {
    Diagnostic::at(&(offset..offset), message).with_kind(Kind::Syntax).located(text)
}
