//! A table on disk: a log of what each slot came to hold, in chunks of many rows.
//!
//! A commit appends the dirty slots, so a key costs one record however often it changed, and redb
//! sees one value for a thousand rows. When most of the log is out of date it is written afresh.
//!
//! Invariant: a committed log is the table as it was at one instant. Saving takes the table's lock
//! for a chunk at a time. Whatever changes in between is dirty again, and the last dirty slots are
//! all taken under one guard.

use std::sync::Arc;

use brooklet_core::data::{Shape, StateError, StateReader, StateWriter, Value};
use brooklet_store::{Store, StoreError, Transaction};

use super::memory::MemoryTable;
use super::slab::{Slab, Slot};

/// redb rounds a large value up to a power of two, so this leaves room for a last row below one.
const CHUNK_BYTES: usize = 60 << 10;

/// How many slots a snapshot looks at under one guard, whether or not they hold rows.
const SLOTS_PER_GUARD: Slot = 16_384;

/// How far a log may outgrow twice its table, so that a small table is not rewritten all the time.
const SLACK_BYTES: usize = 64 << 10;

/// What redb and the framing add to a chunk, roughly.
const CHUNK_OVERHEAD: usize = 96;

/// The size of a log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    records: usize,
    bytes: usize,
}

impl Extent {
    pub fn is_empty(self) -> bool {
        self.records == 0
    }

    /// By bytes too, since a few large rows that change often can outweigh many small ones.
    pub fn is_mostly_stale(self, slab: &Slab) -> bool {
        self.bytes > SLACK_BYTES && (self.records > 2 * slab.len() || self.bytes > 2 * slab.bytes())
    }

    fn add(&mut self, records: usize, chunk: &[u8]) {
        self.records += records;
        self.bytes += chunk.len() + CHUNK_OVERHEAD;
    }
}

/// `finish` is given the rows, and may find them damaged.
pub fn load<T>(
    store: &Store,
    log: &str,
    finish: impl FnOnce(Slab) -> Result<T, StateError>,
) -> Result<(T, Extent), StoreError> {
    let mut slab = Slab::default();
    let mut extent = Extent::default();
    store.read_log(log, |chunk| {
        let mut reader = StateReader::new(chunk);
        let mut records = 0;
        while !reader.is_finished() {
            let (slot, shape): (Slot, Option<Arc<Shape>>) = reader.get()?;
            let mut values: Vec<Value> = Vec::with_capacity(shape.as_ref().map_or(0, |shape| shape.len()));
            for _ in shape.iter().flat_map(|shape| shape.columns()) {
                values.push(reader.get()?);
            }
            slab.restore(slot, shape.as_ref().map(|shape| (shape, values.into())));
            records += 1;
        }
        extent.add(records, chunk);
        Ok(())
    })?;
    slab.finish_restoring();
    Ok((finish(slab).map_err(|damage| store.damaged_log(log, &damage))?, extent))
}

/// One table's part in one transaction.
pub struct Save<'a> {
    table: &'a MemoryTable,
    log: &'a str,
    pub extent: Extent,
    /// Marked clean, and not yet durable.
    taken: Vec<Slot>,
}

impl<'a> Save<'a> {
    pub fn new(table: &'a MemoryTable, log: &'a str, extent: Extent) -> Self {
        Self { table, log, extent, taken: Vec::new() }
    }

    pub fn erase(&mut self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        self.extent = Extent::default();
        transaction.clear_log(self.log)
    }

    /// Appends the rows that are clean. [`Save::changes`] must follow.
    pub fn snapshot(&mut self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let mut next = 0;
        let end = self.table.rows.read().slab.end();
        let mut chunk = Chunk::default();
        while next < end {
            let rows = self.table.rows.read();
            let pause = end.min(next.saturating_add(SLOTS_PER_GUARD));
            while next < pause && !chunk.is_full() {
                if rows.slab.get(next).is_some() && !rows.slab.is_dirty(next) {
                    chunk.put(&rows.slab, next);
                }
                next += 1;
            }
            drop(rows);
            if chunk.is_full() || next == end {
                self.append(transaction, std::mem::take(&mut chunk))?;
            }
        }
        Ok(())
    }

    /// Appends the dirty slots.
    pub fn changes(&mut self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        // Writers that dirty slots faster than they are saved must not keep a commit going for ever.
        let threshold = 2 * self.table.rows.read().slab.dirty_count();
        loop {
            let mut rows = self.table.rows.write();
            let mut chunks = vec![self.take_chunk(&mut rows.slab)];
            while self.taken.len() >= threshold && rows.slab.dirty_count() > 0 {
                chunks.push(self.take_chunk(&mut rows.slab));
            }
            let is_last = rows.slab.dirty_count() == 0;
            drop(rows);
            chunks.into_iter().try_for_each(|chunk| self.append(transaction, chunk))?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// After a transaction that failed.
    pub fn undo(&self) {
        for slots in self.taken.chunks(SLOTS_PER_GUARD as usize) {
            self.table.write(|rows| slots.iter().for_each(|&slot| rows.slab.mark_dirty(slot)));
        }
    }

    fn take_chunk(&mut self, slab: &mut Slab) -> Chunk {
        let mut chunk = Chunk::default();
        while !chunk.is_full()
            && let Some(slot) = slab.take_dirty()
        {
            chunk.put(slab, slot);
            self.taken.push(slot);
        }
        chunk
    }

    fn append(&mut self, transaction: &Transaction<'_>, chunk: Chunk) -> Result<(), StoreError> {
        if chunk.records == 0 {
            return Ok(());
        }
        self.extent.add(chunk.records, chunk.writer.as_bytes());
        transaction.append(self.log, chunk.writer.as_bytes())
    }
}

#[derive(Default)]
struct Chunk {
    writer: StateWriter,
    records: usize,
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.writer.as_bytes().len() >= CHUNK_BYTES
    }

    fn put(&mut self, slab: &Slab, slot: Slot) {
        let row = slab.get(slot);
        self.writer.put(&(slot, row.is_some()));
        row.into_iter().for_each(|row| self.writer.put_row(row));
        self.records += 1;
    }
}
