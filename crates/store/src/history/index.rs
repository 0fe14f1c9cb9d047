//! What history holds, and where: its series, its segments and its pending parts.
//!
//! Invariant: an id names one life of a series. Deleting a series only retires its id, so that takes no time, and
//! parts with an id that is not known are never read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brooklet_core::clock::{Reading, Timeline};
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Timestamp;
use foldhash::HashMap;

use super::part::{Extent, Part};
use super::pending::Pending;
use super::recorder::Track;
use super::series::{Gap, Series, SeriesRecord};

/// Everything that history knows without reading a segment.
pub struct Index {
    pub ids: HashMap<Series, u64>,
    pub entries: HashMap<u64, SeriesEntry>,
    /// By their numbers, so the oldest is first.
    pub segments: BTreeMap<u64, Segment>,
    pub pending: Pending,
    /// The series that have had rows since the last checkpoint.
    pub active: Vec<Arc<Track>>,
    /// The records that the next checkpoint must write or delete.
    pub changed: BTreeSet<RecordKey>,
    /// The next number for a series or a segment.
    pub next_number: u64,
    /// In milliseconds.
    pub default_retention: i64,
    /// The latest time that the clock is known to have shown, even before this start, and its steps by then.
    pub last_reading: Reading,
    /// Set where the last run ended with series that were still being recorded.
    pub crash: Option<Crash>,
}

/// What is known of the crash before this start.
pub struct Crash {
    /// The latest time at which the server is known to have run. The gaps of `series` begin there.
    pub alive_until: Timestamp,
    pub series: Vec<u64>,
}

/// A series that exists.
pub struct SeriesEntry {
    pub record: SeriesRecord,
    pub track: Arc<Track>,
    pub recorders: usize,
}

/// One file of blocks.
#[derive(Default)]
pub struct Segment {
    pub bytes: u64,
    /// One for each series, in the order of their ids.
    pub extents: Vec<Extent>,
    /// Whether blocks may be added. A segment from before a start, which may end in a torn block, takes none.
    pub is_open: bool,
    pub is_damaged: bool,
}

/// Names a record of history in the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKey {
    Series(u64),
    Segment(u64),
}

impl Segment {
    pub fn extent_of(&self, series: u64) -> Option<&Extent> {
        self.extents.get(self.extents.binary_search_by_key(&series, |extent| extent.series).ok()?)
    }

    pub fn add(&mut self, extent: &Extent) {
        match self.extents.binary_search_by_key(&extent.series, |known| known.series) {
            Ok(at) => self.extents[at].extend(extent),
            Err(at) => self.extents.insert(at, *extent),
        }
    }
}

impl Index {
    pub fn new(default_retention: i64, reading: Reading) -> Self {
        Self {
            ids: HashMap::default(),
            entries: HashMap::default(),
            segments: BTreeMap::new(),
            pending: Pending::default(),
            active: Vec::new(),
            changed: BTreeSet::new(),
            next_number: 0,
            default_retention,
            last_reading: reading,
            crash: None,
        }
    }

    /// Notes a row that arrived at `time`, before this start, and has been replayed. The server was still running then.
    pub fn note_replayed(&mut self, time: Timestamp) {
        let Some(crash) = self.crash.as_mut().filter(|crash| crash.alive_until < time) else { return };
        let assumed = std::mem::replace(&mut crash.alive_until, time);
        for id in &crash.series {
            if let Some(entry) = self.entries.get_mut(id) {
                entry.record.postpone_stop(assumed, time);
                self.changed.insert(RecordKey::Series(*id));
            }
        }
    }

    /// Makes a gap of the time that the clock has jumped over. A gateway with no clock of its own starts behind, so that
    /// is the time for which it was off.
    pub fn follow_clock(&mut self, reading: Reading) {
        let last = self.last_reading;
        if reading.stepped > last.stepped {
            for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.recorders > 0) {
                entry.record.add_gap(Gap { since: last.now, until: reading.now });
                self.changed.insert(RecordKey::Series(*id));
            }
        }
        self.last_reading = Reading { now: reading.now.max(last.now), ..reading };
    }

    pub fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    pub fn track_of(&self, series: &Series) -> Option<Arc<Track>> {
        Some(self.entries.get(self.ids.get(series)?)?.track.clone())
    }

    pub fn insert(&mut self, id: u64, entry: SeriesEntry) {
        self.ids.insert(entry.record.series.clone(), id);
        self.entries.insert(id, entry);
    }

    pub fn remove(&mut self, id: u64) -> Option<SeriesEntry> {
        let entry = self.entries.remove(&id)?;
        self.ids.remove(&entry.record.series);
        self.changed.insert(RecordKey::Series(id));
        Some(entry)
    }

    /// The entry of a series, which the next checkpoint then writes.
    pub fn edit(&mut self, id: u64) -> Option<&mut SeriesEntry> {
        let entry = self.entries.get_mut(&id)?;
        self.changed.insert(RecordKey::Series(id));
        Some(entry)
    }

    /// In milliseconds. `None` for a series that has been deleted.
    pub fn retention_of(&self, id: u64) -> Option<i64> {
        self.entries.get(&id).map(|entry| entry.record.retention.unwrap_or(self.default_retention))
    }

    /// Rows of the series from before this time have expired. All rows of a deleted series have.
    pub fn horizon_of(&self, id: u64, timeline: &Timeline) -> Timestamp {
        self.retention_of(id).map_or(Timestamp::MAX, |retention| timeline.horizon(retention))
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.bytes).sum()
    }

    pub fn has_changed(&self) -> bool {
        !self.active.is_empty() || !self.changed.is_empty() || self.pending.has_changed()
    }

    /// Adds a part to those that wait. Returns false if it had to be given up.
    pub fn push(&mut self, part: Part) -> bool {
        if let Some(entry) = self.entries.get_mut(&part.extent.series) {
            entry.record.end = part.extent.end;
        }
        let has_room = self.pending.has_room();
        if has_room {
            self.pending.push(part)
        } else {
            self.note_loss(&part.extent)
        }
        has_room
    }

    /// Notes rows that will never reach the disk.
    pub fn note_loss(&mut self, extent: &Extent) {
        if let Some(entry) = self.edit(extent.series) {
            entry.record.add_gap(Gap { since: extent.first, until: extent.last.saturating_add(1) });
        }
    }

    /// Notes that the oldest rows of a series are gone, so that it reaches back less far.
    pub fn note_trimmed(&mut self, extent: &Extent, now: Timestamp) {
        if let Some(entry) = self.edit(extent.series) {
            let since = entry.record.since.max(extent.last.saturating_add(1).min(now));
            entry.record.since = since;
            entry.record.gaps.retain(|gap| gap.until > since);
        }
    }

    /// Forgets a segment.
    pub fn evict(&mut self, number: u64, now: Timestamp) {
        let Some(segment) = self.segments.remove(&number) else { return };
        self.changed.insert(RecordKey::Segment(number));
        segment.extents.iter().for_each(|extent| self.note_trimmed(extent, now));
    }

    /// Forgets the pending parts that have expired, and the series of which nothing is left.
    pub fn expire(&mut self, timeline: &Timeline) {
        let horizons: HashMap<u64, Timestamp> =
            self.entries.keys().map(|&id| (id, self.horizon_of(id, timeline))).collect();
        let is_current = |extent: &Extent| horizons.get(&extent.series).is_some_and(|horizon| extent.last >= *horizon);
        let expired: Vec<Extent> = self.pending.parts().map(|part| part.extent).filter(|it| !is_current(it)).collect();
        expired.iter().for_each(|extent| self.note_trimmed(extent, timeline.now()));
        self.pending.retain(|part| is_current(&part.extent));

        let stored = self.segments.values().flat_map(|segment| &segment.extents);
        let extents = stored.chain(self.pending.parts().map(|part| &part.extent));
        let with_rows: BTreeSet<u64> = extents.filter(|it| is_current(it)).map(|extent| extent.series).collect_set();
        for (id, horizon) in horizons {
            let stopped = self.entries.get(&id).and_then(|entry| entry.record.stopped);
            if stopped.is_some_and(|stopped| stopped < horizon) && !with_rows.contains(&id) {
                self.remove(id);
            }
        }
    }
}
