//! What one step of a rule has done, for the rule's status.

use brooklet_core::data::{RowError, Timestamp};

#[derive(Debug, Default)]
pub struct Meter {
    pub records_in: u64,
    pub records_out: u64,
    /// The rows that have come in since a batch last gave one.
    pub dry: u64,
    pub exceptions: u64,
    pub last_exception: Option<(RowError, Timestamp)>,
}

impl Meter {
    #[inline]
    pub fn count(&mut self, rows_in: usize, rows_out: usize) {
        self.records_in += rows_in as u64;
        self.records_out += rows_out as u64;
        self.dry = if rows_out == 0 { self.dry + rows_in as u64 } else { 0 };
    }

    #[cold]
    pub fn note(&mut self, error: RowError, stage: &'static str, now: Timestamp) -> RowError {
        let error = error.at(stage);
        self.exceptions += 1;
        self.last_exception = Some((error.abridged(), now));
        error
    }

    /// Notes the faults in `written` that are not those of `read`, which passed through in order.
    pub fn note_new(&mut self, read: &[RowError], written: &mut [RowError], stage: &'static str, now: Timestamp) {
        let mut passed = read.iter().peekable();
        for fault in written {
            if passed.next_if(|known| std::ptr::eq(known.reason(), fault.reason())).is_none() {
                *fault = self.note(fault.clone(), stage, now);
            }
        }
    }
}

/// The rows that an operator leaves out where its meter cannot tell, since it passes them on marked or
/// writes only now and then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drops {
    pub rows: u64,
    pub dropped: u64,
    /// The rows of the latest batches that lost all of theirs.
    pub streak: u64,
    in_batch: u64,
}

impl Drops {
    #[inline]
    pub fn note(&mut self) {
        self.in_batch += 1;
    }

    #[inline]
    pub fn end_batch(&mut self, rows: usize) {
        let rows = rows as u64;
        let dropped = std::mem::take(&mut self.in_batch).min(rows);
        self.rows += rows;
        self.dropped += dropped;
        self.streak = if dropped == rows { self.streak + rows } else { 0 };
    }
}
