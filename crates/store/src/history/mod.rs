//! History: the input of rules and their results, kept by columns after the logs have let go of them.
//!
//! A *series* is the rows of one stream or the results of one rule. Its newest rows are in a buffer, which each
//! checkpoint turns into a *part*. Parts wait, in the checkpoint's own transaction, until there are enough for a
//! *block*, which is appended to a *segment*. All series share the segments, so their number costs no files.
//!
//! Invariant: history is part of each checkpoint, so a replay after a crash records no row twice and misses none.
//! It gives way to everything else: it deletes its oldest segments when the disk runs short, and gives up rows, with
//! a note of the gap, before it would make anybody wait.

mod block;
mod columns;
mod files;
mod index;
mod part;
mod pending;
mod reader;
mod recorder;
mod records;
mod series;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::Timestamp;
pub use files::Erasure;
use files::SegmentFiles;
use index::{Index, RecordKey};
use parking_lot::Mutex;
use part::{Extent, Part};
pub use reader::{Damage, HistoryReader, Progress, Selection};
pub use recorder::{Overlap, Position, Recorder};
use records::Commit;
use series::SeriesRecord;
pub use series::{Gap, Series};

use crate::segments::{SegmentDirectory, Segments};
use crate::{Store, StoreError, Transaction};

const DEFAULT_MAX_BYTES: u64 = 1 << 30;
/// By default, history may take this part of the disk.
const HISTORIES_PER_DISK: u64 = 10;

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// For a series that has none of its own.
    pub retention: Duration,
    /// `None` is a tenth of the disk, and at most 1 GiB.
    pub max_bytes: Option<u64>,
}

/// What history holds of a series.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The times of the oldest and the newest row.
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// How far back history reaches. `None` where the series is not recorded.
    pub since: Option<Timestamp>,
    /// The gaps after that, as far as they lie in the selection.
    pub gaps: Vec<Gap>,
    /// When its latest recorders began. For results, those are the starts of the rule's runs.
    pub starts: Vec<Timestamp>,
    /// Both count rows that have expired, until those are deleted.
    pub rows: u64,
    pub bytes: u64,
    pub retention: Duration,
    pub is_recording: bool,
}

/// What history takes of the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub max_bytes: u64,
    /// How many segments are known to be damaged.
    pub damaged_segments: usize,
}

/// The history of a store. Only one may be open at a time, and its clones are the same history.
#[derive(Clone)]
pub struct HistoryStore(Arc<Shared>);

/// Lets a store take room from its history, if that is open.
#[derive(Default)]
pub(crate) struct WeakHistory(Mutex<Weak<Shared>>);

struct Shared {
    files: Segments,
    clock: Clock,
    /// When this start was. A row that arrived earlier comes from a log.
    opened: Timestamp,
    quota: u64,
    writer: Mutex<SegmentFiles>,
    /// Never held while the disk is used.
    index: Mutex<Index>,
    /// What the checkpoint in progress writes. It stays here if that fails.
    commit: Mutex<Option<Commit>>,
    is_writing_overflow: AtomicBool,
    /// Whether the last part was given up, so that a run of them is logged once.
    is_backed_up: AtomicBool,
}

/// All that a series held at one moment.
struct Snapshot {
    record: SeriesRecord,
    /// In milliseconds.
    retention: i64,
    /// Older rows have expired.
    horizon: Timestamp,
    segments: Vec<(u64, Extent)>,
    pending: Vec<Arc<Part>>,
}

impl HistoryStore {
    /// Opens it as the last checkpoint left it. It blocks.
    pub fn open(store: &Store, clock: Clock, bounds: Bounds) -> Result<Self, StoreError> {
        let files = Segments::new(store.clone(), SegmentDirectory::HISTORY, "history");
        let quota = bounds.max_bytes.unwrap_or_else(|| DEFAULT_MAX_BYTES.min(store.disk_bytes() / HISTORIES_PER_DISK));
        let mut index = Index::new(millis(bounds.retention), clock.read());
        let opened = clock.now();
        records::load(&mut index, &files, opened)?;
        let shared = Arc::new(Shared {
            writer: Mutex::new(SegmentFiles::new(files.clone(), clock, quota)),
            files,
            clock,
            opened,
            quota,
            index: Mutex::new(index),
            commit: Mutex::default(),
            is_writing_overflow: AtomicBool::new(false),
            is_backed_up: AtomicBool::new(false),
        });
        *store.0.history.0.lock() = Arc::downgrade(&shared);
        Ok(Self(shared))
    }

    /// Begins or goes on with a series. From now on it has `retention`, or with `None` that of the [`Bounds`].
    pub fn recorder(&self, series: Series, retention: Option<Duration>, overlap: Overlap) -> Recorder {
        Recorder::new(self.0.clone(), series, retention, overlap)
    }

    /// Changes the retention of a series, if that exists.
    pub fn set_retention(&self, series: &Series, retention: Option<Duration>) {
        let mut index = self.0.index.lock();
        let Some(id) = index.ids.get(series).copied() else { return };
        if let Some(entry) = index.edit(id) {
            entry.record.retention = retention.map(millis);
        }
    }

    /// Reads the rows that have been recorded by now. This call does not use the disk.
    pub fn read(&self, series: &Series, selection: Selection) -> HistoryReader {
        HistoryReader::new(self.0.clone(), self.0.snapshot(series), selection)
    }

    pub fn coverage(&self, series: &Series, selection: Selection) -> Coverage {
        let Some(Snapshot { record, retention, horizon, segments, pending }) = self.0.snapshot(series) else {
            return Coverage::default();
        };
        let extents = segments.iter().map(|(_, extent)| extent).chain(pending.iter().map(|part| &part.extent));
        let extents = extents.filter(|extent| extent.last >= horizon);
        let since = record.since.max(horizon);
        let times = selection.times();
        let ongoing = record.stopped.map(|stopped| Gap { since: stopped, until: self.0.clock.now() });
        let gaps = record.gaps.iter().copied().chain(ongoing);
        let gaps =
            gaps.map(|gap| Gap { since: gap.since.max(since).max(times.start), until: gap.until.min(times.end) });
        Coverage {
            first: extents.clone().map(|extent| extent.first.max(horizon)).min(),
            last: extents.clone().map(|extent| extent.last).max(),
            since: Some(since),
            gaps: gaps.filter(|gap| gap.since < gap.until).collect(),
            starts: record.starts.clone(),
            rows: extents.clone().map(|extent| extent.rows).sum(),
            bytes: extents.map(|extent| extent.bytes).sum(),
            retention: Duration::from_millis(retention.unsigned_abs()),
            is_recording: record.stopped.is_none(),
        }
    }

    /// Whether any recorder of the series has called [`Recorder::restrict`].
    pub fn is_restricted(&self, series: &Series) -> bool {
        let index = self.0.index.lock();
        index.ids.get(series).and_then(|id| index.entries.get(id)).is_some_and(|entry| entry.record.is_restricted)
    }

    /// The streams by name, and then the rules.
    pub fn series(&self) -> Vec<Series> {
        let mut all: Vec<_> = self.0.index.lock().ids.keys().cloned().collect();
        all.sort_unstable();
        all
    }

    /// The shortest retention of any series. `None` if history is empty.
    pub fn shortest_retention(&self) -> Option<Duration> {
        let index = self.0.index.lock();
        let of_series = index.entries.keys().filter_map(|id| index.retention_of(*id));
        let shortest = of_series.chain(index.segments.first_key_value().map(|_| index.default_retention)).min();
        shortest.map(|millis| Duration::from_millis(millis.unsigned_abs()))
    }

    pub fn usage(&self) -> Usage {
        let index = self.0.index.lock();
        let pending_bytes: u64 = index.pending.parts().map(|part| part.extent.bytes).sum();
        Usage {
            bytes: index.segment_bytes() + pending_bytes,
            max_bytes: self.0.quota,
            damaged_segments: index.segments.values().filter(|segment| segment.is_damaged).count(),
        }
    }

    /// Makes all rows of a series unreadable at once. Its recorders go on, with an empty series. The next checkpoint
    /// makes that durable, and [`HistoryStore::tidy`] frees the room. Returns whether there was such a series.
    pub fn delete(&self, series: &Series) -> bool {
        let track = self.0.index.lock().track_of(series);
        let Some(track) = track else { return false };
        let mut buffer = track.lock();
        buffer.take_part();
        let mut index = self.0.index.lock();
        let Some(mut entry) = index.remove(buffer.id) else { return false };
        if entry.recorders > 0 {
            buffer.id = index.take_number();
            entry.record.since = self.0.clock.now();
            entry.record.gaps.clear();
            entry.record.starts.clear();
            entry.record.end = buffer.end();
            index.insert(buffer.id, entry);
            index.changed.insert(RecordKey::Series(buffer.id));
        }
        true
    }

    /// Removes from the disk what has expired or has been deleted, and what is past the quota. It blocks.
    pub fn tidy(&self, erasure: Erasure) -> Result<(), StoreError> {
        let Shared { writer, index, clock, .. } = &*self.0;
        let mut files = writer.lock();
        index.lock().expire(&clock.timeline());
        files.make_room(index, 0, 0);
        drop(files);
        // The writer is let go after each segment, so that a checkpoint waits for one at most.
        let numbers: Vec<u64> = index.lock().segments.keys().copied().collect();
        let outcomes: Vec<_> = numbers.into_iter().map(|number| writer.lock().tidy(index, number, erasure)).collect();
        outcomes.into_iter().collect()
    }

    /// Deletes the oldest segments until the disk has `bytes` free above its reserve. It blocks.
    pub fn give_way(&self, bytes: u64) {
        if !self.0.index.lock().segments.is_empty() {
            self.0.writer.lock().make_room(&self.0.index, 0, bytes);
        }
    }

    /// Whether a checkpoint has anything of history's to write.
    pub fn has_changed(&self) -> bool {
        self.0.index.lock().has_changed()
    }

    /// The first step of a checkpoint, while the rules stand still. What has been recorded by now belongs to it.
    pub fn snapshot(&self) {
        let active = std::mem::take(&mut self.0.index.lock().active);
        for track in active {
            let mut buffer = track.lock();
            if let Some(part) = buffer.take_part() {
                self.0.push(part);
            }
        }
        self.0.index.lock().pending.cut();
    }

    /// The second step, which writes the blocks that are due. It blocks.
    pub fn sync(&self) {
        let Shared { writer, index, commit, clock, .. } = &*self.0;
        let mut files = writer.lock();
        // A disk that cannot take the folder fails the checkpoint too, which reports it.
        _ = files.establish();
        while let Some(parts) = self.0.next_block() {
            files.write_block(index, parts);
        }
        index.lock().follow_clock(clock.read());
        let mut commit = commit.lock();
        *commit = Some(Commit::take(&mut index.lock(), commit.take(), clock.now()));
    }

    /// The third step, which adds to the checkpoint's transaction.
    pub fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        self.0.commit.lock().as_ref().map_or(Ok(()), |commit| commit.write(transaction))
    }

    /// The last step, if the checkpoint has worked.
    pub fn committed(&self) {
        *self.0.commit.lock() = None;
    }
}

impl Shared {
    fn snapshot(&self, series: &Series) -> Option<Snapshot> {
        let track = self.index.lock().track_of(series)?;
        let buffer = track.lock();
        let newest = buffer.to_part().map(Arc::new);
        let id = buffer.id;
        let mut index = self.index.lock();
        index.follow_clock(self.clock.read());
        let segments = index.segments.iter().filter_map(|(number, segment)| Some((*number, *segment.extent_of(id)?)));
        let pending = index.pending.parts().filter(|part| part.extent.series == id).cloned();
        Some(Snapshot {
            record: index.entries.get(&id)?.record.clone(),
            retention: index.retention_of(id)?,
            horizon: index.horizon_of(id, &self.clock.timeline()),
            segments: segments.collect(),
            pending: pending.chain(newest).collect(),
        })
    }

    /// The part's track must be locked, which keeps the parts of a series in order.
    fn push(&self, part: Part) {
        let is_kept = self.index.lock().push(part);
        let was_backed_up = self.is_backed_up.swap(!is_kept, Ordering::Relaxed);
        if !is_kept && !was_backed_up {
            tracing::warn!("history leaves rows out, because the disk does not take them as fast as they come");
        }
    }

    fn next_block(&self) -> Option<Vec<Arc<Part>>> {
        self.index.lock().pending.next_block()
    }

    /// Has a blocking thread write blocks, if too much has gathered to wait for a checkpoint.
    fn write_overflow(this: &Arc<Self>) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !this.index.lock().pending.is_overflowing() || this.is_writing_overflow.swap(true, Ordering::AcqRel) {
            return;
        }
        let this = this.clone();
        runtime.spawn_blocking(move || {
            loop {
                let mut files = this.writer.lock();
                let is_overflowing = this.index.lock().pending.is_overflowing();
                let Some(parts) = is_overflowing.then(|| this.next_block()).flatten() else { break };
                files.write_block(&this.index, parts);
            }
            this.is_writing_overflow.store(false, Ordering::Release);
        });
    }

    /// Logs a segment in which a reader has missed rows of a series, unless those have been deleted meanwhile.
    fn note_damage(&self, number: u64, series: u64) {
        let mut index = self.index.lock();
        let segment = index.segments.get_mut(&number).filter(|segment| segment.extent_of(series).is_some());
        let is_news = segment.is_some_and(|segment| !std::mem::replace(&mut segment.is_damaged, true));
        drop(index);
        if is_news {
            tracing::warn!("{} is damaged; the rest of history is kept", self.files.path(number).display());
        }
    }
}

impl WeakHistory {
    pub fn upgrade(&self) -> Option<HistoryStore> {
        self.0.lock().upgrade().map(HistoryStore)
    }

    /// What history could give up.
    pub fn segment_bytes(&self) -> u64 {
        self.upgrade().map_or(0, |history| history.0.index.lock().segment_bytes())
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
