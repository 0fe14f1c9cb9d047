//! A queue that holds its oldest items in memory and the rest on disk.
//!
//! Invariant: everything in memory is older than everything on disk, so once one item has spilled,
//! later ones follow it until the disk has drained. A segment is deleted only when all of it has
//! been popped: a crash may repeat spilled items, and never skips one.

mod chunks;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub(super) mod fuzz;
mod packing;
mod snapshot;

use std::collections::VecDeque;

use brooklet_core::data::{Persist, StateReader, StateWriter};

pub use chunks::Chunks;
pub use snapshot::{Cleanup, QueueImage};

use super::segments::Segments;
use super::{StoreError, record};

const MEMORY_BYTES: usize = 1 << 20;
const SEGMENT_BYTES: u64 = 1 << 20;
/// A segment is at most this part of the disk, so that a small disk gets its room back in small steps.
const SEGMENTS_PER_DISK: u64 = 64;

/// Counted for each item on top of its stated size, so that items of size 0 are bounded too.
const ITEM_OVERHEAD: usize = 32;

/// Why an item was not queued.
#[derive(Debug)]
pub enum Refused<T> {
    Full(T),
    Disk(T, StoreError),
}

impl<T> Refused<T> {
    pub fn into_item(self) -> T {
        match self {
            Self::Full(item) | Self::Disk(item, _) => item,
        }
    }
}

/// Why a record of a segment cannot be had.
#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error("its end is missing")]
    MissingEnd,
    #[error("{0} torn or corrupt bytes were skipped")]
    CorruptBytes(usize),
    #[error("one item was skipped, because {0}")]
    UnreadableItem(&'static str),
}

struct Segment {
    number: u64,
    /// Where reading starts, for a segment that a checkpoint caught half-read.
    start: usize,
    bytes: u64,
    /// Those not yet popped. A damaged stretch counts as one.
    records: usize,
    /// False for a segment that is being read, and for one from an earlier run, whose end may be torn.
    is_growing: bool,
    is_synced: bool,
    /// Whether a checkpoint has been asked to compress it.
    is_packed: bool,
}

pub struct SpillQueue<T> {
    memory: VecDeque<(T, usize)>,
    memory_bytes: usize,
    files: Segments,
    segments: VecDeque<Segment>,
    /// The contents of the first segment once it is being read, and how far.
    reading: Option<(Vec<u8>, usize)>,
    /// Items that came after a refusal. They wait behind the disk for [`SpillQueue::persist`].
    overflow: VecDeque<T>,
    /// Segments that were popped to their end, where they are kept until their items are safe.
    spent: Option<Vec<u64>>,
    disk_bytes: u64,
    disk_records: usize,
    next_number: u64,
    quota: u64,
    /// What may be written past the disk's budget, because as much has been popped and will soon be deleted.
    credit: u64,
    /// Whether anything has been popped since the last snapshot.
    has_moved: bool,
    /// Set while checkpoints find the queue standing still. Each would copy its memory, so new items go to disk.
    is_stuck: bool,
}

impl<T: Persist> SpillQueue<T> {
    fn empty(files: Segments, quota: u64) -> Self {
        Self {
            memory: VecDeque::new(),
            memory_bytes: 0,
            segments: VecDeque::new(),
            reading: None,
            overflow: VecDeque::new(),
            spent: None,
            disk_bytes: 0,
            disk_records: 0,
            next_number: 0,
            quota: files.bound(quota),
            credit: 0,
            has_moved: true,
            is_stuck: false,
            files,
        }
    }

    pub(super) fn open(files: Segments, quota: u64) -> Result<Self, StoreError> {
        let mut queue = Self::empty(files, quota);
        for number in queue.files.list()? {
            let contents = packing::unpack(queue.files.read(number)?);
            queue.next_number = number.saturating_add(1);
            match record::count(&contents) {
                0 => queue.files.remove(number, true),
                records => {
                    queue.disk_bytes += contents.len() as u64;
                    queue.disk_records += records;
                    let bytes = contents.len() as u64;
                    queue.segments.push_back(Segment {
                        number,
                        start: 0,
                        bytes,
                        records,
                        is_growing: false,
                        is_synced: true,
                        is_packed: false,
                    });
                }
            }
        }
        Ok(queue)
    }

    /// Keeps each segment past its last pop, until [`SpillQueue::release_spent`] or a snapshot.
    pub fn keeping_spent(self) -> Self {
        Self { spent: Some(Vec::new()), ..self }
    }

    /// The sum of `weight` over the items that can be read. It reads every segment.
    pub fn total(&self, weight: impl Fn(&T) -> usize) -> usize {
        let held = self.memory.iter().map(|(item, _)| item).chain(&self.overflow).map(&weight).sum::<usize>();
        let spilled = self.segments.iter().enumerate().map(|(index, segment)| {
            let contents = packing::unpack(self.files.read(segment.number).unwrap_or_default());
            let start = self.reading.as_ref().filter(|_| index == 0).map_or(segment.start, |(_, offset)| *offset);
            let mut rest = contents.get(start..contents.len().min(segment.bytes as usize)).unwrap_or_default();
            let records = std::iter::from_fn(|| record::next(&mut rest)).flatten();
            records.filter_map(|payload| StateReader::new(payload).get().ok()).map(|it| weight(&it)).sum::<usize>()
        });
        held + spilled.sum::<usize>()
    }

    /// Whether any of its items are on disk.
    pub fn has_spilled(&self) -> bool {
        !self.segments.is_empty()
    }

    pub fn spent(&self) -> usize {
        self.spent.as_ref().map_or(0, Vec::len)
    }

    /// What has been popped so far is done with.
    pub fn release_spent(&mut self) {
        for number in self.spent.iter_mut().flat_map(|spent| spent.drain(..)) {
            self.files.remove(number, self.segments.is_empty());
        }
    }

    pub fn len(&self) -> usize {
        self.memory.len() + self.disk_records + self.overflow.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `bytes` is roughly the memory that the item takes. An empty queue takes an item of any size.
    pub fn push(&mut self, item: T, bytes: usize) -> Result<(), Refused<T>> {
        if !self.overflow.is_empty() {
            return Err(Refused::Full(item));
        }
        let bytes = bytes.saturating_add(ITEM_OVERHEAD);
        let fits = self.memory.is_empty() || self.memory_bytes.saturating_add(bytes) <= MEMORY_BYTES;
        let has_disk_room = |bytes| self.files.store().admits_backlog(bytes);
        if fits && self.segments.is_empty() && !(self.is_stuck && has_disk_room(bytes as u64)) {
            self.memory_bytes += bytes;
            self.memory.push_back((item, bytes));
            return Ok(());
        }
        let mut framed = Vec::new();
        encode(&item, &mut framed);
        let length = framed.len() as u64;
        if self.disk_bytes + length > self.quota {
            return Err(Refused::Full(item));
        }
        if !has_disk_room(length) {
            let Some(credit) = self.credit.checked_sub(length) else { return Err(Refused::Full(item)) };
            self.credit = credit;
        }
        match self.append(&framed) {
            Ok(()) => Ok(()),
            // A queue that went to disk only to spare checkpoints still has its memory.
            Err(_) if fits && self.segments.is_empty() => {
                self.is_stuck = false;
                self.push(item, bytes - ITEM_OVERHEAD)
            }
            Err(error) => Err(Refused::Disk(item, error)),
        }
    }

    /// Never refuses. It is for the few items in hand at a stop, just before [`SpillQueue::persist`].
    pub fn push_past_quota(&mut self, item: T, bytes: usize) {
        if let Err(refused) = self.push(item, bytes) {
            self.overflow.push_back(refused.into_item());
        }
    }

    /// Gives back an item whose delivery was cut short.
    pub fn push_front(&mut self, item: T, bytes: usize) {
        let bytes = bytes.saturating_add(ITEM_OVERHEAD);
        self.memory_bytes += bytes;
        self.memory.push_front((item, bytes));
    }

    /// An error stands for items that were lost. The next call goes on after them.
    pub fn pop(&mut self) -> Option<Result<T, StoreError>> {
        self.has_moved = true;
        self.is_stuck = false;
        if let Some((item, bytes)) = self.memory.pop_front() {
            self.memory_bytes -= bytes;
            if self.memory.is_empty() {
                self.memory.shrink_to(4);
            }
            return Some(Ok(item));
        }
        let Some(&Segment { number, .. }) = self.segments.front() else { return self.overflow.pop_front().map(Ok) };
        if let Err(error) = self.start_reading() {
            // The file stays, in case the next run can read it.
            self.forget_first_segment();
            return Some(Err(error));
        }
        let item = self.take_record().map_err(|detail| StoreError::Damaged {
            path: self.files.path(number),
            detail: format!("{detail}; the rest of the queue {:?} is kept", self.files.name()),
        });
        if self.segments[0].records == 0 {
            self.credit = self.credit.min(self.segment_bytes()) + self.segments[0].bytes;
            self.forget_first_segment();
            match &mut self.spent {
                Some(spent) => spent.push(number),
                None => self.files.remove(number, self.segments.is_empty()),
            }
        }
        Some(item)
    }

    /// Makes what has spilled safe from a power cut. It does nothing if nothing has spilled since.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        let mut unsynced = self.segments.iter().filter(|it| !it.is_synced).map(|it| it.number).peekable();
        if unsynced.peek().is_some() {
            self.files.sync(unsynced)?;
            self.segments.iter_mut().for_each(|segment| segment.is_synced = true);
        }
        Ok(())
    }

    /// Makes the disk hold exactly what is queued, even past the quota. A failure loses nothing.
    pub fn persist(&mut self) -> Result<(), StoreError> {
        if !self.memory.is_empty() || self.reading.is_some() || self.segments.front().is_some_and(|it| it.start > 0) {
            self.merge_memory_into_first_segment()?;
        }
        while let Some(item) = self.overflow.front() {
            let mut framed = Vec::new();
            encode(item, &mut framed);
            self.append(&framed)?;
            self.overflow.pop_front();
        }
        self.sync().inspect(|()| self.release_spent())
    }

    /// One rename both saves the memory part and drops the records that were popped.
    fn merge_memory_into_first_segment(&mut self) -> Result<(), StoreError> {
        let mut contents = Vec::new();
        self.memory.iter().for_each(|(item, _)| encode(item, &mut contents));
        self.start_reading()?;
        if let Some((first, offset)) = &self.reading {
            contents.extend_from_slice(&first[*offset..]);
        }
        let number = self.segments.front().map_or(self.next_number, |first| first.number);
        self.files.replace(number, &contents)?;

        let records = self.memory.len() + self.segments.front().map_or(0, |first| first.records);
        let bytes = contents.len() as u64;
        self.forget_first_segment();
        let merged =
            Segment { number, start: 0, bytes, records, is_growing: false, is_synced: false, is_packed: false };
        self.segments.push_front(merged);
        self.disk_bytes += bytes;
        self.disk_records += records;
        self.next_number = self.next_number.max(number + 1);
        self.memory = VecDeque::new();
        self.memory_bytes = 0;
        Ok(())
    }

    /// Room returns a segment at a time, so a small quota or disk needs small segments.
    fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES.min(self.quota / 8).min(self.files.store().disk_bytes() / SEGMENTS_PER_DISK)
    }

    fn append(&mut self, framed: &[u8]) -> Result<(), StoreError> {
        let full_size = self.segment_bytes();
        let bytes = framed.len() as u64;
        match self.segments.back_mut().filter(|last| last.is_growing && last.bytes < full_size) {
            Some(last) => {
                self.files.append(last.number, last.bytes, framed)?;
                last.bytes += bytes;
                last.records += 1;
                last.is_synced = false;
            }
            None => {
                let number = self.next_number;
                self.files.append(number, 0, framed)?;
                self.segments.push_back(Segment {
                    number,
                    start: 0,
                    bytes,
                    records: 1,
                    is_growing: true,
                    is_synced: false,
                    is_packed: false,
                });
                self.next_number += 1;
            }
        }
        self.disk_bytes += bytes;
        self.disk_records += 1;
        Ok(())
    }

    fn start_reading(&mut self) -> Result<(), StoreError> {
        let (Some(first), None) = (self.segments.front_mut(), &self.reading) else { return Ok(()) };
        let mut contents = packing::unpack(self.files.read(first.number)?);
        contents.truncate(first.bytes as usize);
        let start = first.start.min(contents.len());
        // Counted again in case it was damaged meanwhile. Records that have vanished give one error.
        let found = record::count(&contents[start..]);
        let records = found + usize::from((contents.len() as u64) < first.bytes && ends_intact(&contents[start..]));
        self.disk_records = self.disk_records - first.records + records;
        first.records = records;
        first.is_growing = false;
        self.reading = Some((contents, start));
        Ok(())
    }

    fn take_record(&mut self) -> Result<T, Damage> {
        self.segments[0].records -= 1;
        self.disk_records -= 1;
        let (contents, offset) = self.reading.get_or_insert_default();
        let mut rest = &contents[*offset..];
        let record = record::next(&mut rest).ok_or(Damage::MissingEnd)?;
        *offset = contents.len() - rest.len();
        let payload = record.map_err(Damage::CorruptBytes)?;
        StateReader::new(payload).get().map_err(|damage| Damage::UnreadableItem(damage.0))
    }

    fn forget_first_segment(&mut self) {
        if let Some(first) = self.segments.pop_front() {
            self.disk_bytes -= first.bytes;
            self.disk_records -= first.records;
        }
        self.reading = None;
    }
}

fn encode(item: &impl Persist, out: &mut Vec<u8>) {
    let mut writer = StateWriter::default();
    writer.put(item);
    record::frame(writer.as_bytes(), out);
}

fn ends_intact(mut contents: &[u8]) -> bool {
    std::iter::from_fn(|| record::next(&mut contents)).last().is_none_or(|last| last.is_ok())
}
