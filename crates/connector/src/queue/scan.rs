//! Reads the rows that a queue holds, once and without a position, for a query.
//!
//! Invariant: it gives only rows that were committed when it began, each at the time at which it was stored.

use std::sync::Arc;

use brooklet_core::data::{BATCH_ROWS, Batch, Timestamp};
use brooklet_store::{LogReader, StoreError};

use super::rows::Decoder;
use super::{Queue, Start};

/// Rows that a [`Scan`] has had to pass over.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(
        "{rows} rows of the queue `{queue}` are left out, from offset {offset}: they are damaged, or have just expired"
    )]
    Missed { queue: String, offset: u64, rows: u64 },
    #[error("the rest of the queue `{queue}` is left out: {cause}")]
    Unreadable { queue: String, cause: StoreError },
}

/// One pass over a queue. Its iterator blocks, and goes on after an error.
pub struct Scan {
    queue: Arc<Queue>,
    log: LogReader,
    decoder: Decoder,
    first: u64,
    next: u64,
    end: u64,
    /// The first rows that were missed since that was last reported, and how many were in all.
    missed: Option<(u64, u64)>,
}

impl Scan {
    /// Blocking. Covers the rows that were stored from `since` on, and before `until`.
    pub fn new(queue: Arc<Queue>, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Self, StoreError> {
        let first = queue.locate(since.map_or(Start::Earliest, Start::Time))?.next;
        let end = queue.locate(until.map_or(Start::Latest, Start::Time))?.next.max(first);
        let log = queue.log().reader(first);
        Ok(Self { decoder: Decoder::new(queue.name()), queue, log, first, next: first, end, missed: None })
    }

    /// How many rows it has passed.
    pub fn done(&self) -> u64 {
        self.next.min(self.end) - self.first
    }

    pub fn total(&self) -> u64 {
        self.end - self.first
    }

    fn read(&mut self) -> Result<Batch, StoreError> {
        let mut batch = Batch::with_capacity(BATCH_ROWS, 0);
        let records = self.log.read()?;
        let end = self.end;
        for record in records.iter().flatten().take_while(|record| record.first < end) {
            self.miss(record.first);
            if self.decoder.decode(record, &mut self.next, record.time, &mut batch).is_err() {
                batch.unstage();
                self.miss(record.end());
            }
        }
        self.miss(if records.is_empty() { end } else { self.log.position().min(end) });
        Ok(batch)
    }

    /// Passes over the offsets up to `until`.
    fn miss(&mut self, until: u64) {
        if until > self.next {
            self.missed.get_or_insert((self.next, 0)).1 += until - self.next;
            self.next = until;
        }
    }
}

impl Iterator for Scan {
    type Item = Result<Batch, ScanError>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some((offset, rows)) = self.missed.take() {
            return Some(Err(ScanError::Missed { queue: self.queue.name().to_owned(), offset, rows }));
        }
        if self.next >= self.end {
            return None;
        }
        Some(self.read().map_err(|cause| {
            self.next = self.end;
            ScanError::Unreadable { queue: self.queue.name().to_owned(), cause }
        }))
    }
}
