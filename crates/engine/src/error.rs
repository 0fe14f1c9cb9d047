//! Why the engine turned a request down.

use std::fmt::Display;

use brooklet_core::data::{RowError, did_you_mean};
use brooklet_core::diagnostic::{Diagnostic, Kind};
use brooklet_store::{BackupError, StoreError};

use crate::refusal::{RelationRefusal, ResourceRefusal, RuleRefusal};

/// Why a request to the engine has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Rule(#[from] RuleRefusal),
    #[error(transparent)]
    Relation(#[from] RelationRefusal),
    #[error(transparent)]
    Resource(#[from] ResourceRefusal),
    /// A fault in a statement about a stream or table, with its location where that is known.
    #[error(transparent)]
    InvalidStatement(Diagnostic),
    /// A fault in a rule or in any other request, with its location where that is known.
    #[error(transparent)]
    InvalidRule(Diagnostic),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A task has panicked, with this message.
    #[error("an internal error ({0}); please report it")]
    Panic(String),
    #[error("the engine is shutting down; try again once it has restarted")]
    ShuttingDown,
}

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

impl EngineError {
    pub fn invalid(cause: impl Display) -> Self {
        Self::InvalidRule(Diagnostic::new(cause))
    }

    pub fn statement(cause: impl Display) -> Self {
        Self::InvalidStatement(Diagnostic::new(cause))
    }

    /// Whether the request may well have been right, and the server has failed it.
    pub fn is_server_fault(&self) -> bool {
        match self {
            Self::Store(_) | Self::Panic(_) => true,
            Self::InvalidStatement(diagnostic) => diagnostic.kind == Kind::DiskFailure,
            _ => false,
        }
    }

    pub fn not_found(what: &str, name: &str, known: &[String]) -> Self {
        let hint = did_you_mean(name, known.iter().map(String::as_str));
        Self::NotFound(format!("{what} `{name}` is not found{hint}"))
    }
}

impl From<EngineError> for Diagnostic {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::InvalidStatement(diagnostic) | EngineError::InvalidRule(diagnostic) => diagnostic,
            other => Self::new(other),
        }
    }
}

/// A statement fails with the first of its rows that does.
impl From<RowError> for EngineError {
    fn from(error: RowError) -> Self {
        Self::InvalidStatement(Diagnostic::of_row(&error))
    }
}

impl From<BackupError> for EngineError {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Store(failure) => Self::Store(failure),
            other => Self::invalid(other),
        }
    }
}
