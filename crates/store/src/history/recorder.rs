//! The way in for rows.
//!
//! Invariant: recording never waits for the disk, and a series has a buffer only from a row to the next checkpoint.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::data::{Batch, Entry, Envelope, EventRef, Persist, StateError, StateReader, StateWriter, Timestamp};
use parking_lot::Mutex;

use super::columns::Encoder;
use super::index::SeriesEntry;
use super::part::Part;
use super::series::{Series, SeriesRecord};
use super::{Shared, millis};

/// A place in a series: the number of rows before it. It outlasts a restart, once a checkpoint has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub(super) u64);

/// Whether other recorders of a series may be given the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// All that it is given is recorded.
    Never,
    /// Of the recorders that say this, one at a time records, and the others stand by.
    Possible,
}

/// The growing end of a series. It is locked before the index.
pub(super) type Track = Mutex<Buffer>;

/// The newest rows of a series, which are not a part yet.
pub(super) struct Buffer {
    pub id: u64,
    /// The position of the encoder's first row.
    position: u64,
    encoder: Option<Box<Encoder>>,
    /// The serial number of the recorder that records for those that overlap.
    leader: Option<u64>,
}

/// Adds rows to a series. The series counts as covered for as long as it has a recorder.
pub struct Recorder {
    shared: Arc<Shared>,
    series: Series,
    track: Arc<Track>,
    serial: u64,
    overlap: Overlap,
}

impl Persist for Position {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.0);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(Self)
    }
}

impl Buffer {
    pub fn track(id: u64, position: u64) -> Arc<Track> {
        Arc::new(Mutex::new(Self { id, position, encoder: None, leader: None }))
    }

    /// A copy of the rows that it holds.
    pub fn to_part(&self) -> Option<Part> {
        let encoder = self.encoder.as_ref().filter(|encoder| encoder.rows() > 0)?;
        Some(encoder.to_part(self.id, self.position))
    }

    /// Empties it, and frees its memory.
    pub fn take_part(&mut self) -> Option<Part> {
        let part = self.to_part();
        self.position = self.end();
        self.encoder = None;
        part
    }

    pub fn end(&self) -> u64 {
        self.position + self.encoder.as_ref().map_or(0, |encoder| encoder.rows())
    }
}

impl Recorder {
    pub(super) fn new(shared: Arc<Shared>, series: Series, retention: Option<Duration>, overlap: Overlap) -> Self {
        let now = shared.clock.now();
        let mut index = shared.index.lock();
        let serial = index.take_number();
        let id = index.ids.get(&series).copied().unwrap_or(serial);
        if id == serial {
            let record = SeriesRecord::new(series.clone(), now);
            index.insert(id, SeriesEntry { record, track: Buffer::track(id, 0), recorders: 0 });
        }
        let entry = index.edit(id).expect("each id in the index has an entry");
        entry.recorders += 1;
        entry.record.retention = retention.map(millis);
        entry.record.start(now);
        let track = entry.track.clone();
        drop(index);
        Self { shared, series, track, serial, overlap }
    }

    pub fn series(&self) -> &Series {
        &self.series
    }

    /// Marks the series as one whose rows may hold secrets, for as long as it exists.
    pub fn restrict(&self) {
        let buffer = self.track.lock();
        if let Some(entry) = self.shared.index.lock().edit(buffer.id) {
            entry.record.is_restricted = true;
        }
    }

    /// The position after all that has been recorded.
    pub fn position(&self) -> Position {
        Position(self.track.lock().end())
    }

    /// Records a source's rows with their times and metadata. A fault gets the time of the row before it.
    pub fn record_input(&self, batch: &Batch) {
        let arrivals = batch.events().map(|event| event.envelope.time);
        if let Some(replayed) = arrivals.take_while(|time| *time < self.shared.opened).last() {
            self.shared.index.lock().note_replayed(replayed);
        }
        let mut time = batch.events().next().map_or_else(|| self.shared.clock.now(), |event| event.envelope.time);
        self.record(batch.entries().filter_map(|entry| {
            match entry {
                Entry::Row { event, .. } => time = event.envelope.time,
                Entry::Fault(_) => {}
                Entry::Watermark(_) | Entry::EmptyResult => return None,
            }
            Some((entry, time))
        }));
    }

    /// Records the rows of a rule's results, which it gave at `now`.
    pub fn record_results(&self, batch: &Batch, now: Timestamp) {
        self.record(batch.entries().filter_map(|entry| {
            let Entry::Row { event, starts_result } = entry else { return None };
            let event = EventRef { row: event.row, envelope: Envelope { meta: None, ..event.envelope } };
            Some((Entry::Row { event, starts_result }, now))
        }));
    }

    fn record<'a>(&self, entries: impl Iterator<Item = (Entry<'a>, Timestamp)>) {
        let mut buffer = self.track.lock();
        if self.overlap == Overlap::Possible && *buffer.leader.get_or_insert(self.serial) != self.serial {
            return;
        }
        for (entry, time) in entries {
            if buffer.encoder.is_none() {
                self.shared.index.lock().active.push(self.track.clone());
            }
            if buffer.encoder.as_ref().is_some_and(|encoder| encoder.is_full_before(entry))
                && let Some(part) = buffer.take_part()
            {
                self.shared.push(part);
                Shared::write_overflow(&self.shared);
            }
            buffer.encoder.get_or_insert_default().push(entry, time);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let mut buffer = self.track.lock();
        buffer.leader.take_if(|leader| *leader == self.serial);
        let mut index = self.shared.index.lock();
        let Some(entry) = index.edit(buffer.id) else { return };
        entry.recorders -= 1;
        if entry.recorders == 0 {
            entry.record.stopped = Some(self.shared.clock.now());
        }
    }
}
