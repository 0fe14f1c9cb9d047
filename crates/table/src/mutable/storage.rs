//! Where a mutable stream's rows are kept.
//!
//! A stored row is a slice with a value for each column in the order of their declaration, and then
//! its time if there is a TTL. Storage knows nothing of types, versions or expiry.

use std::sync::Arc;

use brooklet_core::data::{RowError, Text, Value};

use crate::Lookup;

/// Columns by position, each with the value that it must have. None is null.
pub type Equalities<'a> = &'a [(usize, Value)];

pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Writer) -> Result<(), RowError>;
pub type RowVisitor<'a> = &'a mut dyn FnMut(&mut dyn Writer, &[Value]) -> Result<(), RowError>;

pub trait Storage: Send + Sync {
    fn len(&self) -> usize;

    /// Hands over rows, many at a time and end to end, while `take` says so. It may write meanwhile.
    fn scan(&self, equalities: Equalities<'_>, take: &mut dyn FnMut(&[Value]) -> bool) -> Result<(), RowError>;

    /// Answers with stored rows.
    fn lookup(self: Arc<Self>, columns: &[Text]) -> Arc<dyn Lookup>;

    /// Readers see all of `work` or none. If it fails and `is_atomic`, nothing of it stands.
    fn write(&self, is_atomic: bool, work: Work<'_>) -> Result<(), RowError>;
}

pub trait Writer {
    /// Shows `decide` the stored row that has the key of `row`, and does as it says.
    fn change(
        &mut self,
        row: &[Value],
        decide: &mut dyn FnMut(Option<&[Value]>) -> Verdict,
    ) -> Result<Verdict, RowError>;

    /// For an atomic write that has changed nothing yet. `visit` may change only the row it is given.
    fn for_each(&mut self, equalities: Equalities<'_>, visit: RowVisitor<'_>) -> Result<(), RowError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Put,
    Remove,
}

pub fn meets(row: &[Value], equalities: Equalities<'_>) -> bool {
    equalities.iter().all(|(position, value)| row[*position] == *value)
}
