//! All that changes history's segments.
//!
//! Invariant: a block is synced before the index has it. A failure costs only the rows of that block, which become a
//! gap, so history never fails a checkpoint or holds a rule up.

use std::sync::Arc;

use brooklet_core::clock::{Clock, Timeline};
use parking_lot::Mutex;

use super::block::{Block, SegmentScan};
use super::index::{Index, RecordKey, Segment};
use super::part::{self, Extent, Part};
use crate::StoreError;
use crate::error::Context;
use crate::segments::Segments;

const SEGMENT_BYTES: u64 = 4 << 20;
/// Room returns a segment at a time, so a segment takes at most this part of the quota and of the retention.
const MIN_SEGMENTS: u8 = 8;
/// However short the retention, a segment may span this many milliseconds.
const MIN_SEGMENT_MILLIS: i64 = 3_600_000;

/// How soon the rows of a deleted series leave the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Erasure {
    /// Once they are a quarter of their segment, or that expires. This spares the flash.
    WhenWorthwhile,
    Now,
}

/// Why a block was not written.
#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("the disk has no more free space than is held back for logs and checkpoints; free some")]
    NoRoom,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The writer of the segments. It is locked before a track or the index. Every method blocks.
pub(super) struct SegmentFiles {
    files: Segments,
    clock: Clock,
    quota: u64,
    has_folder: bool,
    /// Whether the last block was lost, so that a run of failures is logged once.
    is_failing: bool,
}

impl SegmentFiles {
    pub fn new(files: Segments, clock: Clock, quota: u64) -> Self {
        Self { has_folder: files.has_folder(), files, clock, quota, is_failing: false }
    }

    /// Makes the folder, without which the records in the database count for nothing.
    pub fn establish(&mut self) -> Result<(), StoreError> {
        if !self.has_folder {
            self.files.create_folder()?;
            self.files.sync([].into_iter())?;
            self.has_folder = true;
        }
        Ok(())
    }

    /// Moves the first pending parts to a segment, as one block.
    pub fn write_block(&mut self, index: &Mutex<Index>, mut parts: Vec<Arc<Part>>) {
        let count = parts.len();
        let known = index.lock();
        parts.retain(|part| known.entries.contains_key(&part.extent.series));
        drop(known);
        let mut block = Block::default();
        part::merge(parts).iter().for_each(|part| block.add(part));
        let written = self.append(index, &block);

        let mut index = index.lock();
        index.pending.remove_first(count);
        match &written {
            Ok((number, bytes)) => {
                index.changed.insert(RecordKey::Segment(*number));
                let segment =
                    index.segments.entry(*number).or_insert_with(|| Segment { is_open: true, ..Segment::default() });
                segment.bytes += bytes;
                block.listings.iter().for_each(|listing| segment.add(&listing.extent));
            }
            Err(_) => {
                index.segments.values_mut().for_each(|segment| segment.is_open = false);
                block.listings.iter().for_each(|listing| index.note_loss(&listing.extent));
            }
        }
        drop(index);
        match (std::mem::replace(&mut self.is_failing, written.is_err()), written) {
            (false, Err(error)) => tracing::warn!("history is not being kept, though rules run on: {error}"),
            (true, Ok(_)) => tracing::info!("history is being kept again"),
            _ => {}
        }
    }

    /// Returns the number of the segment, and by how many bytes it has grown.
    fn append(&mut self, index: &Mutex<Index>, block: &Block) -> Result<(u64, u64), WriteError> {
        let mut bytes = Vec::new();
        block.write(&mut bytes);
        let length = bytes.len() as u64;
        if !self.make_room(index, length, length) {
            return Err(WriteError::NoRoom);
        }
        self.establish()?;
        let (number, offset) = self.target(&mut index.lock());
        self.files.append(number, offset, &bytes)?;
        let synced = self.files.open(number).and_then(|file| file.sync().doing("write", &self.files.path(number)));
        if offset == 0 {
            synced.and_then(|()| self.files.sync_names()).inspect_err(|_| self.remove(number))?;
        } else {
            synced?;
        }
        Ok((number, length))
    }

    /// The segment that takes the next block, and its length.
    fn target(&self, index: &mut Index) -> (u64, u64) {
        let now = self.clock.now();
        let is_recent = |extent: &Extent| {
            let retention = index.retention_of(extent.series).unwrap_or(i64::MAX);
            now.saturating_sub(extent.first) < MIN_SEGMENT_MILLIS.max(retention / i64::from(MIN_SEGMENTS))
        };
        let full_size = SEGMENT_BYTES.min(self.quota / u64::from(MIN_SEGMENTS));
        let takes_more =
            |segment: &Segment| segment.is_open && segment.bytes < full_size && segment.extents.iter().all(is_recent);
        let last = index.segments.last_key_value().filter(|(_, segment)| takes_more(segment));
        let last = last.map(|(number, segment)| (*number, segment.bytes));
        last.unwrap_or_else(|| (index.take_number(), 0))
    }

    /// Deletes the oldest segments until history may grow by `growth` within its quota, and the disk has `free` bytes
    /// above its reserve. Returns false if the disk lacks those even without history.
    pub fn make_room(&mut self, index: &Mutex<Index>, growth: u64, free: u64) -> bool {
        let shortfall = self.files.store().shortfall(free);
        let held = index.lock().segment_bytes();
        let mut excess = shortfall.max((held + growth).saturating_sub(self.quota));
        while excess > 0 {
            let oldest = index.lock().segments.first_key_value().map(|(number, segment)| (*number, segment.bytes));
            let Some((number, bytes)) = oldest else { break };
            index.lock().evict(number, self.clock.now());
            self.remove(number);
            excess = excess.saturating_sub(bytes);
        }
        shortfall <= held
    }

    /// Deletes a segment of which nothing is wanted any more, or writes it again without what has expired.
    pub fn tidy(&mut self, index: &Mutex<Index>, number: u64, erasure: Erasure) -> Result<(), StoreError> {
        let Some(kept) = worth_keeping(&index.lock(), number, &self.clock.timeline(), erasure) else { return Ok(()) };
        if kept.is_empty() {
            self.files.delete(number)?;
            index.lock().evict(number, self.clock.now());
            return Ok(());
        }

        let mut segment = Segment { extents: kept, ..Segment::default() };
        let mut scan = SegmentScan::new(self.files.open(number)?);
        let mut block = Block::default();
        while let Some((listing, offset)) = scan.next_listing() {
            if segment.extent_of(listing.extent.series).is_some()
                && let Some(record) = scan.record(&listing, offset)
            {
                block.add_record(listing, &record);
            }
        }
        drop(scan);
        let mut bytes = Vec::new();
        block.write(&mut bytes);
        // The file may have been replaced even if this fails, and its length is then not the one that is known.
        if let Some(known) = index.lock().segments.get_mut(&number) {
            known.is_open = false;
            segment.is_damaged = known.is_damaged;
        }
        self.files.replace(number, &bytes)?;
        segment.bytes = bytes.len() as u64;
        let mut index = index.lock();
        let mut removed = index.segments.remove(&number).map(|old| old.extents).unwrap_or_default();
        removed.retain(|extent| segment.extent_of(extent.series).is_none());
        removed.iter().for_each(|extent| index.note_trimmed(extent, self.clock.now()));
        index.segments.insert(number, segment);
        index.changed.insert(RecordKey::Segment(number));
        Ok(())
    }

    /// A file that stays is deleted at the next start, as the index does not have it.
    fn remove(&self, number: u64) {
        if let Err(error) = self.files.delete(number) {
            tracing::warn!("{error}");
        }
    }
}

/// The extents that a segment should be left with, or `None` if it should stay as it is.
fn worth_keeping(index: &Index, number: u64, timeline: &Timeline, erasure: Erasure) -> Option<Vec<Extent>> {
    let segment = index.segments.get(&number)?;
    let horizon = |extent: &Extent| index.horizon_of(extent.series, timeline);
    let (kept, unwanted): (Vec<Extent>, Vec<Extent>) = segment.extents.iter().partition(|it| it.last >= horizon(it));
    let newest = segment.extents.iter().map(|extent| extent.last).max().unwrap_or(0);
    let is_deleted = |extent: &&Extent| !index.entries.contains_key(&extent.series);
    let deleted_bytes: u64 = unwanted.iter().filter(is_deleted).map(|extent| extent.bytes).sum();
    // By the segment's newest row, so that all the series with one retention leave it in one step.
    let has_expired = unwanted.iter().any(|extent| !is_deleted(&extent) && newest < horizon(extent));
    let is_due = match erasure {
        Erasure::Now => deleted_bytes > 0,
        Erasure::WhenWorthwhile => deleted_bytes > segment.bytes / 4,
    };
    (kept.is_empty() || has_expired || is_due).then_some(kept)
}
