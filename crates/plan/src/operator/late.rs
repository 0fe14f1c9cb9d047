//! The rows that an operator leaves out because they came late, until its driver sets them aside.

use brooklet_core::data::{RowError, RowRef, Timestamp};

/// Late rows, each as an error that says how late it was. They are no faults, so no sink or count of errors sees them.
///
/// None is kept before the first call of [`LateRows::take`], so a driver that has no use for them pays nothing.
#[derive(Debug, Default)]
pub struct LateRows(Option<Vec<RowError>>);

impl LateRows {
    /// `earliest` is the earliest time that was still being taken.
    #[cold]
    pub fn note(&mut self, row: RowRef<'_>, time: Timestamp, earliest: Timestamp) {
        if let Some(rows) = &mut self.0 {
            let behind = earliest.saturating_sub(time);
            let reason = format!("the row is late: its time, {time}, is {behind} ms too old; raise `lateTolerance`");
            rows.push(RowError::new(reason).of(row));
        }
    }

    pub fn take(&mut self) -> Vec<RowError> {
        self.0.replace(Vec::new()).unwrap_or_default()
    }
}
