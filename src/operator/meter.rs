//! What one step of a rule has done, for the rule's status.

use crate::data::{RowError, Timestamp};

#[derive(Debug, Default)]
pub struct Meter {
    pub records_in: u64,
    pub records_out: u64,
    pub exceptions: u64,
    pub last_exception: Option<(RowError, Timestamp)>,
}

impl Meter {
    #[inline]
    pub fn count(&mut self, rows_in: usize, rows_out: usize) {
        self.records_in += rows_in as u64;
        self.records_out += rows_out as u64;
    }

    #[cold]
    pub fn note(&mut self, error: RowError, now: Timestamp) -> RowError {
        self.exceptions += 1;
        self.last_exception = Some((error.clone(), now));
        error
    }

    /// Notes the faults in `written` that are not those of `read`, which passed through in order.
    pub fn note_new(&mut self, read: &[RowError], written: &[RowError], now: Timestamp) {
        let mut passed = read.iter().peekable();
        for fault in written {
            if passed.next_if(|known| std::ptr::eq(known.reason(), fault.reason())).is_none() {
                self.note(fault.clone(), now);
            }
        }
    }
}
