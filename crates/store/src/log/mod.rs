//! An append-only log of numbered items, in segments of checksummed records.
//!
//! A *position* counts items from the log's birth, and a record holds one or more of them. Appending
//! only fills a buffer, which a blocking thread writes soon after. All that is written between two syncs is one
//! *group*. A sync comes at once where somebody waits for it, and otherwise seldom, to spare the flash.
//!
//! Invariant: all below [`Log::synced`] is safe from a power cut, and readers see nothing else. A
//! group that fails stays in memory and is written afresh until it works, so a failure delays the
//! log and never leaves a hole in it.

mod entry;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub(super) mod fuzz;
mod pacing;
mod reader;
mod retention;
mod schedule;
mod strictness;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use brooklet_core::data::Timestamp;
pub use entry::Record;
pub use pacing::AckPacing;
use parking_lot::Mutex;
pub use reader::LogReader;
use schedule::Schedule;
pub use strictness::Strictness;
use tokio::sync::Notify;
use tokio::time::Instant;
use writer::Writer;

use super::StoreError;
use super::segments::Segments;

const SEGMENT_BYTES: u64 = 4 << 20;
/// With this much not yet synced, the disk is too slow or is failing, and appenders should wait.
const BUFFER_BYTES: usize = 4 << 20;
/// A disk that takes longer than this over one write counts as failing.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Only one may be open for a name at a time. Its clones are the same log.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    files: Segments,
    quota: AtomicU64,
    /// Held for all writing, and taken before `state`.
    writer: Mutex<Writer>,
    /// Never held while the disk is used.
    state: Mutex<State>,
    synced: AtomicU64,
    is_compressed: AtomicBool,
    /// A group has been synced or has failed, or segments have gone.
    progress: Notify,
}

#[derive(Default)]
struct State {
    segments: VecDeque<Segment>,
    /// The records that have yet to be written.
    buffer: Vec<u8>,
    /// Those, and the group that is being written.
    unsynced_bytes: usize,
    end: u64,
    /// The furthest position that somebody has waited for.
    awaited: u64,
    /// The furthest position whose acknowledgement is owed.
    promised: u64,
    /// Nothing below this is needed.
    trimmed: u64,
    schedule: Schedule,
    failure: Option<StoreError>,
    /// When `failure` was last set after having been clear.
    failing_since: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Segment {
    /// The position at which it starts, which is also its name.
    first: u64,
    /// Of the segments before it, counted from any fixed place.
    bytes_before: u64,
    /// Those that are synced.
    bytes: u64,
}

impl Log {
    pub(super) fn open(files: Segments, quota: u64) -> Result<Self, StoreError> {
        let state = writer::recover(&files)?;
        Ok(Self(Arc::new(Shared {
            quota: AtomicU64::new(files.bound(quota)),
            files,
            writer: Mutex::default(),
            synced: AtomicU64::new(state.end),
            state: Mutex::new(state),
            is_compressed: AtomicBool::new(false),
            progress: Notify::new(),
        })))
    }

    /// Has what is appended from now on compressed. The end can then be moved back only to where a sync left it.
    pub(super) fn compressed(self) -> Self {
        self.0.is_compressed.store(true, Ordering::Relaxed);
        self
    }

    /// Adds a record of `count` items (at least 1), and returns the position after it. It neither
    /// waits nor refuses: to keep within bounds, first wait for [`room`](Self::room).
    pub fn append(&self, time: Timestamp, count: u32, payload: &[u8]) -> u64 {
        let mut state = self.0.state.lock();
        let first = state.end;
        let before = state.buffer.len();
        let record = Record { first, count: count.max(1), time, payload };
        record.add_to(&mut state.buffer);
        state.unsynced_bytes += state.buffer.len() - before;
        state.end = record.end();
        if before == 0 || state.unsynced_bytes >= BUFFER_BYTES / 4 {
            self.tend(state);
        }
        record.end()
    }

    /// The first position that is still there.
    pub fn start(&self) -> u64 {
        self.0.state.lock().segments.front().map_or(self.synced(), |segment| segment.first)
    }

    pub fn end(&self) -> u64 {
        self.0.state.lock().end
    }

    #[inline]
    pub fn synced(&self) -> u64 {
        self.0.synced.load(Ordering::Acquire)
    }

    /// Why the last attempt to write failed, until one works. A disk that does not answer fails too.
    pub fn failure(&self) -> Option<StoreError> {
        let state = self.0.state.lock();
        let is_stalled = state.schedule.busy_since.is_some_and(|since| since.elapsed() >= STALL_TIMEOUT);
        let stall = || StoreError::io("write", &self.0.files.path(self.synced()), &std::io::ErrorKind::TimedOut.into());
        state.failure.clone().or_else(|| is_stalled.then(stall))
    }

    /// Whether the disk has failed for long enough that whoever need not wait for it should go on without it.
    pub fn is_out_of_order(&self) -> bool {
        let state = self.0.state.lock();
        let has_lasted = |since: Option<Instant>, duration| since.is_some_and(|since| since.elapsed() >= duration);
        state.failure.is_some() && has_lasted(state.failing_since, schedule::RETRY)
            || has_lasted(state.schedule.busy_since, STALL_TIMEOUT)
    }

    /// As [`reach`](Self::reach), but gives up once the log is [out of order](Self::is_out_of_order).
    pub async fn reach_while_in_order(&self, position: u64) {
        loop {
            let progress = self.0.progress.notified();
            if self.synced() >= position || self.is_out_of_order() {
                return;
            }
            _ = tokio::time::timeout(STALL_TIMEOUT / 4, progress).await;
        }
    }

    /// Whether both are the same log.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn quota(&self) -> u64 {
        self.0.quota.load(Ordering::Relaxed)
    }

    /// What would be left after trimming to `position`, synced or not.
    pub fn bytes_from(&self, position: u64) -> u64 {
        let state = self.0.state.lock();
        let first = state.segment_of(position).or(state.segments.front());
        let synced = first.zip(state.segments.back()).map(|(a, z)| z.bytes_before + z.bytes - a.bytes_before);
        if position >= state.end { 0 } else { synced.unwrap_or(0) + state.unsynced_bytes as u64 }
    }

    /// Whether so much waits to be synced that no more should be appended.
    pub fn is_backed_up(&self) -> bool {
        self.0.state.lock().unsynced_bytes >= BUFFER_BYTES
    }

    /// Whether the log is within its quota, and not backed up.
    pub fn has_room(&self) -> bool {
        let trimmed = self.0.state.lock().trimmed;
        !self.is_backed_up() && self.bytes_from(trimmed) < self.quota()
    }

    pub async fn room(&self) {
        self.until(|| self.has_room()).await;
    }

    /// Has all below `position` synced at once, and waits for that, through any failures.
    pub async fn sync_to(&self, position: u64) {
        self.hurry(position);
        self.reach(position).await;
    }

    /// Waits until all below `position` is synced, without hurrying it.
    pub async fn reach(&self, position: u64) {
        self.until(|| self.synced() >= position).await;
    }

    /// As [`reach`](Self::reach). If the disk fails, `on_failure` is told why, and then `give_up`
    /// can end the wait, which gives false.
    pub async fn reach_unless(&self, position: u64, on_failure: impl FnOnce(StoreError), give_up: impl Future) -> bool {
        let Err(error) = self.try_reach(position).await else { return true };
        on_failure(error);
        tokio::select! {
            biased;
            () = self.reach(position) => true,
            _ = give_up => false,
        }
    }

    /// As [`reach`](Self::reach), but gives up as soon as the disk fails.
    pub async fn try_reach(&self, position: u64) -> Result<(), StoreError> {
        loop {
            let progress = self.0.progress.notified();
            let failure = self.failure();
            match failure {
                _ if self.synced() >= position => return Ok(()),
                Some(error) => return Err(error),
                None => _ = tokio::time::timeout(STALL_TIMEOUT / 4, progress).await,
            }
        }
    }

    /// Syncs all that has been appended. It blocks.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.0.flush(&mut self.0.writer.lock())
    }

    /// Lets the segments go that lie wholly below `position`. They are deleted in the background.
    pub fn trim(&self, position: u64) {
        let mut state = self.0.state.lock();
        if position.min(state.end) <= state.trimmed {
            return;
        }
        state.trimmed = position.min(state.end);
        self.tend(state);
        self.0.progress.notify_waiters();
    }

    /// Makes `position` the end. It must be where a record starts, or past the end, which leaves a
    /// gap. Nothing may be appended meanwhile. It blocks.
    pub fn set_end(&self, position: u64) -> Result<(), StoreError> {
        self.0.set_end(position)
    }

    /// Deletes the log's files. It must not be used again. It blocks.
    pub fn erase(&self) -> Result<(), StoreError> {
        let mut writer = self.0.writer.lock();
        (*writer, *self.0.state.lock()) = Default::default();
        self.0.files.delete_all()
    }

    /// Reads from the record that holds `position`, or from the start if that has been trimmed.
    pub fn reader(&self, position: u64) -> LogReader {
        LogReader::new(self.clone(), position)
    }

    /// Has all below `position` synced at once.
    pub fn hurry(&self, position: u64) {
        let mut state = self.0.state.lock();
        if position > state.awaited {
            state.awaited = position;
            self.tend(state);
        }
    }

    /// Has all below `position` synced within a quarter of a second, together with whatever else comes by then.
    pub fn sync_soon(&self, position: u64) {
        let mut state = self.0.state.lock();
        if position > state.promised {
            state.promised = position;
            self.tend(state);
        }
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let progress = self.0.progress.notified();
            if holds() {
                return;
            }
            progress.await;
        }
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the log {:?}", self.0.files.name())
    }
}

impl State {
    fn index_of(&self, position: u64) -> Option<usize> {
        self.segments.partition_point(|segment| segment.first <= position).checked_sub(1)
    }

    fn segment_of(&self, position: u64) -> Option<&Segment> {
        self.segments.get(self.index_of(position)?)
    }

    fn push_segment(&mut self, first: u64, bytes: u64) {
        let bytes_before = self.segments.back().map_or(0, |last| last.bytes_before + last.bytes);
        self.segments.push_back(Segment { first, bytes_before, bytes });
    }
}
