//! A spill queue as a checkpoint holds it: the items in memory, and a list of what is on disk.
//!
//! Invariant: a listed stretch of a segment is neither changed nor deleted until a later checkpoint
//! has committed. So the queue can be put back exactly as it was, whatever came and went since.

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter};

use super::{MEMORY_BYTES, Segment, SpillQueue, encode, packing};
use crate::StoreError;
use crate::segments::Segments;

/// A queue that stands still with more than this in memory puts new items on disk.
const STUCK_MEMORY_BYTES: usize = 16 << 10;
/// How many segments of one queue a checkpoint compresses, which bounds the time that it takes.
const MAX_PACKED_SEGMENTS: usize = 16;

/// The two parts change at different times, so they are stored apart.
#[derive(Default)]
pub struct QueueImage {
    pub items: Vec<u8>,
    pub segments: Vec<u8>,
    /// Whether the queue held anything.
    pub has_items: bool,
}

/// What a checkpoint must do to a queue's files.
pub struct Cleanup {
    files: Segments,
    unsynced: Vec<u64>,
    spent: Vec<u64>,
    /// The segments that will not grow again, and are to be compressed.
    sealed: Vec<u64>,
}

impl Cleanup {
    pub fn queue(&self) -> &str {
        self.files.name()
    }

    pub fn before_commit(&self) -> Result<(), StoreError> {
        if self.unsynced.is_empty() {
            return Ok(());
        }
        let present = self.files.list()?;
        self.files.sync(self.unsynced.iter().copied().filter(|number| present.binary_search(number).is_ok()))
    }

    /// Takes in what a later snapshot of the same queue asks for.
    pub fn merge(&mut self, later: Self) {
        self.unsynced.extend(later.unsynced);
        self.unsynced.dedup();
        self.spent.extend(later.spent);
        self.sealed.extend(later.sealed);
    }

    /// Deletes spent segments without waiting for the commit, which may need their room. It is for a queue whose
    /// popped items have left for good. The last segment stays, since some of its items may still be on their way.
    pub fn delete_delivered(&mut self) {
        let delivered = self.spent.len().saturating_sub(1);
        self.spent.drain(..delivered).for_each(|number| self.files.remove(number, false));
    }

    /// The folder stays, since the queue may be writing to it.
    pub fn after_commit(self) {
        self.spent.iter().for_each(|&number| self.files.remove(number, false));
        for &number in &self.sealed {
            // A segment that cannot be compressed just now serves as it is.
            if let Some(packed) = self.files.read(number).ok().as_deref().and_then(packing::pack) {
                _ = self.files.replace(number, &packed);
            }
        }
    }
}

impl<T: Persist> SpillQueue<T> {
    /// The queue with `before` at its front and `after` at its back. It must keep spent segments.
    pub fn snapshot(&mut self, before: &[&T], after: &[&T]) -> (QueueImage, Option<Cleanup>) {
        let mut items = StateWriter::default();
        let front: Vec<_> = before.iter().copied().chain(self.memory.iter().map(|(item, _)| item)).collect();
        let back: Vec<_> = self.overflow.iter().chain(after.iter().copied()).collect();
        let has_items = !(front.is_empty() && back.is_empty() && self.segments.is_empty());
        let has_moved = std::mem::take(&mut self.has_moved);
        self.is_stuck = !has_moved && self.memory_bytes > STUCK_MEMORY_BYTES && self.quota > MEMORY_BYTES as u64;
        items.put_all(front.into_iter());
        items.put_all(back.into_iter());

        if let (Some(first), Some((_, offset))) = (self.segments.front_mut(), &self.reading) {
            first.start = *offset;
        }
        let mut segments = StateWriter::default();
        segments.put(&self.next_number);
        segments.put_all(self.segments.iter());

        let take_unsynced = |it: &mut Segment| (!std::mem::replace(&mut it.is_synced, true)).then_some(it.number);
        let unsynced: Vec<_> = self.segments.iter_mut().filter_map(take_unsynced).collect();
        let spent = self.spent.as_mut().map(std::mem::take).unwrap_or_default();
        let sealed_count = self.segments.len().saturating_sub(1);
        let take_unpacked = |it: &mut Segment| (!std::mem::replace(&mut it.is_packed, true)).then_some(it.number);
        let sealed = self.segments.iter_mut().take(sealed_count).filter_map(take_unpacked);
        let sealed: Vec<_> = sealed.take(MAX_PACKED_SEGMENTS).collect();
        let has_work = !(unsynced.is_empty() && spent.is_empty() && sealed.is_empty());
        let cleanup = has_work.then(|| Cleanup { files: self.files.clone(), unsynced, spent, sealed });
        (QueueImage { items: items.into_bytes(), segments: segments.into_bytes(), has_items }, cleanup)
    }

    /// `size` is roughly the memory that an item takes.
    pub(crate) fn restore(
        files: Segments,
        quota: u64,
        image: &QueueImage,
        size: fn(&T) -> usize,
    ) -> Result<Self, StoreError> {
        let mut queue = Self::empty(files, quota);
        let damaged = |damage| StoreError::unusable(&queue.files.path(0), damage);
        let (front, back): (Vec<T>, Vec<T>) = StateReader::new(&image.items).get().map_err(damaged)?;
        (queue.next_number, queue.segments) = StateReader::new(&image.segments).get().map_err(damaged)?;
        queue.disk_bytes = queue.segments.iter().map(|segment| segment.bytes).sum();
        queue.disk_records = queue.segments.iter().map(|segment| segment.records).sum();

        let first = queue.segments.front().map_or(queue.next_number, |first| first.number);
        let mut numbers = queue.files.list()?;
        numbers.iter().filter(|&&it| it >= queue.next_number).for_each(|&it| queue.files.remove(it, false));
        if let Some(last) = queue.segments.back_mut() {
            last.is_packed = false;
            queue.files.shorten(last.number, last.bytes);
        }
        // The image may be newer than the last checkpoint, which then still needs these.
        numbers.retain(|&number| number < first);
        queue.spent = Some(numbers);

        let (front, back) = match queue.segments.is_empty() {
            true => (front.into_iter().chain(back).collect(), Vec::new()),
            false => (front, back),
        };
        for item in front.into_iter().rev() {
            let bytes = size(&item);
            queue.push_front(item, bytes);
        }
        for item in back {
            let mut framed = Vec::new();
            encode(&item, &mut framed);
            if !queue.overflow.is_empty() || queue.append(&framed).is_err() {
                queue.overflow.push_back(item);
            }
        }
        Ok(queue)
    }
}

impl Persist for Segment {
    fn save(&self, into: &mut StateWriter) {
        into.put(&((self.number, self.records), (self.start, self.bytes)));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let ((number, records), (start, bytes)) = from.get()?;
        Ok(Self { number, start, bytes, records, is_growing: false, is_synced: true, is_packed: true })
    }
}
