//! Why a row failed, with the row and the step at which it did.

use std::sync::Arc;

use super::{Row, RowRef};

/// Why one row failed. The rest of its batch, window and rule go on.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.reason)]
pub struct RowError(Arc<Fault>);

/// What is to blame for a [`RowError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCause {
    /// The row itself, or what a query does with it.
    Data,
    /// The disk that holds a table.
    Disk,
    /// An outside system that could not be asked.
    Outage,
}

#[derive(Clone, Debug)]
struct Fault {
    cause: FaultCause,
    reason: Arc<str>,
    stage: Option<&'static str>,
    row: Option<Row>,
}

impl RowError {
    #[cold]
    pub fn new(reason: impl std::fmt::Display) -> Self {
        Self::caused_by(FaultCause::Data, reason)
    }

    #[cold]
    pub fn caused_by(cause: FaultCause, reason: impl std::fmt::Display) -> Self {
        Self::saying(cause, &reason)
    }

    // Not generic, and out of line, since hundreds of places make an error.
    #[inline(never)]
    fn saying(cause: FaultCause, reason: &dyn std::fmt::Display) -> Self {
        Self(Arc::new(Fault { cause, reason: reason.to_string().into(), stage: None, row: None }))
    }

    /// Keeps a copy of the row that failed, unless it has one.
    #[cold]
    pub fn of(mut self, row: RowRef<'_>) -> Self {
        if self.0.row.is_none() {
            Arc::make_mut(&mut self.0).row = Some(row.to_row());
        }
        self
    }

    /// Names the kind of operator at which the row failed.
    #[cold]
    pub fn at(mut self, stage: &'static str) -> Self {
        Arc::make_mut(&mut self.0).stage = Some(stage);
        self
    }

    /// The same error in other words.
    #[cold]
    pub fn with_reason(&self, reason: &str) -> Self {
        Self(Arc::new(Fault { reason: reason.into(), ..(*self.0).clone() }))
    }

    /// The same error, small enough to keep for as long as a rule lives.
    pub fn abridged(&self) -> Self {
        match self.row().filter(|row| !row.is_brief()) {
            Some(row) => Self(Arc::new(Fault { row: Some(row.abridged()), ..(*self.0).clone() })),
            None => self.clone(),
        }
    }

    pub fn cause(&self) -> FaultCause {
        self.0.cause
    }

    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// `None` for an error of a source or a sink.
    pub fn stage(&self) -> Option<&'static str> {
        self.0.stage
    }

    /// `None` where no single row is at fault.
    pub fn row(&self) -> Option<RowRef<'_>> {
        self.0.row.as_ref().map(Row::view)
    }
}

impl PartialEq for RowError {
    fn eq(&self, other: &Self) -> bool {
        self.reason() == other.reason()
    }
}

impl Eq for RowError {}
