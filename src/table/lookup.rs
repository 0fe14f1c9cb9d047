//! The right-hand side of every lookup join.

use crate::data::{RowError, RowRef, Value};

/// What a source has for one key.
#[derive(Clone, Copy, Debug)]
pub enum Matches<'a> {
    /// At least one row.
    Found(&'a [RowRef<'a>]),
    Absent,
    /// Never cached: an outage would look like an unknown device.
    Failed(&'a RowError),
}

/// Finds rows by the values of some columns, which were chosen when the lookup was made.
pub trait Lookup: Send + Sync {
    /// `keys` holds one key after another, a value for each of the lookup's columns. Calls `answer`
    /// once for each key, in order, and against one state of the source. A key that holds a null
    /// is absent.
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>));
}
