//! Why a statement is refused.

use std::fmt::Display;

use brooklet_core::settings::SettingError;
use brooklet_sql::{Span, SqlError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PlanError {
    pub message: String,
    pub span: Option<Span>,
}

impl PlanError {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), span: None }
    }

    pub fn at(span: &Span, message: impl Display) -> Self {
        Self { message: message.to_string(), span: Some(span.clone()) }
    }

    /// Moves the span into the message, as a line, a column and a caret under `text`.
    pub fn located(self, text: &str) -> Self {
        match self.span {
            Some(span) => SqlError::at(text, span.start, self.message).into(),
            None => self,
        }
    }
}

impl From<SettingError> for PlanError {
    fn from(error: SettingError) -> Self {
        Self::new(error)
    }
}

impl From<SqlError> for PlanError {
    fn from(error: SqlError) -> Self {
        Self::new(error)
    }
}
