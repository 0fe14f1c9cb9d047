//! Why a database did not do what it was asked, and what is to blame.

use std::error::Error;

use brooklet_connector::dial::DialError;
use brooklet_table::dictionary::Outage;
use sqlx::mysql::MySqlDatabaseError;

use super::{mysql, postgres, sqlite};

/// A connection or a statement that failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", postgres_reason(.0))]
    Postgres(#[from] tokio_postgres::Error),
    /// From MySQL or SQLite.
    #[error("{}", sqlx_reason(.0))]
    Sqlx(#[from] sqlx::Error),
    #[error(transparent)]
    Other(#[from] Outage),
}

/// What would have to change for a statement to succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    Row,
    /// It is missing, barred, or not as it was described. An error that is not known counts as this too.
    Table,
    /// It is full, read-only, locked or shutting down.
    Server,
    /// No answer came.
    Link,
}

impl Failure {
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Postgres(error) => error.as_db_error().map_or(FailureKind::Link, postgres::failure_kind),
            Self::Sqlx(sqlx::Error::Database(error)) => match error.try_downcast_ref::<MySqlDatabaseError>() {
                Some(error) => mysql::failure_kind(error),
                None => sqlite::failure_kind(&**error),
            },
            Self::Dial(_) | Self::Sqlx(_) | Self::Other(_) => FailureKind::Link,
        }
    }

    /// The SQLSTATE, if the fault lies in a value and not in the query or the server.
    pub fn data_exception(&self) -> Option<String> {
        let state = match self {
            Self::Postgres(error) => error.code()?.code().to_owned(),
            Self::Sqlx(sqlx::Error::Database(error)) => error.code()?.into_owned(),
            _ => return None,
        };
        Some(state).filter(|state| state.len() == 5 && state.starts_with("22"))
    }
}

fn postgres_reason(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(answer), _) => answer.message().to_owned(),
        (None, Some(cause)) => cause.to_string(),
        (None, None) => error.to_string(),
    }
}

fn sqlx_reason(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
