//! History's records in the database: its series, its segments and its tail.
//!
//! Invariant: they are written only by a checkpoint. So after a crash, history ends exactly where the replay of the
//! input begins. Whatever the segments hold beyond that is never read.

use std::collections::BTreeSet;

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Timestamp};
use foldhash::HashMap;

use super::block;
use super::index::{Crash, Index, RecordKey, Segment, SeriesEntry};
use super::part::Part;
use super::pending::{Pending, TailChange};
use super::recorder::Buffer;
use super::series::SeriesRecord;
use crate::segments::Segments;
use crate::{Section, StoreError, Transaction};

/// The record with the next number, and the time of the last checkpoint.
const HEAD: &str = "head";
const TAIL: &str = "history#tail";

/// What one checkpoint writes.
pub struct Commit {
    head: Vec<u8>,
    records: Vec<(RecordKey, Option<Vec<u8>>)>,
    tail: TailChange,
}

impl Commit {
    /// Takes the changes up to the cut. `failed` is an earlier commit that may or may not have reached the disk.
    pub fn take(index: &mut Index, failed: Option<Self>, now: Timestamp) -> Self {
        if let Some(failed) = failed {
            index.changed.extend(failed.records.into_iter().map(|(key, _)| key));
            index.pending.invalidate_tail();
        }
        let changed = std::mem::take(&mut index.changed);
        let record = |key| match key {
            RecordKey::Series(id) => index.entries.get(&id).map(|entry| saved(&entry.record)),
            RecordKey::Segment(number) => index.segments.get(&number).map(saved),
        };
        let records = changed.into_iter().map(|key| (key, record(key))).collect();
        Self { head: saved(&(index.next_number, now)), records, tail: index.pending.end_cut() }
    }

    pub fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        transaction.set(Section::History, HEAD, Some(&self.head))?;
        for (key, value) in &self.records {
            transaction.set(Section::History, &key.name(), value.as_deref())?;
        }
        if self.tail.starts_afresh {
            transaction.clear_log(TAIL)?;
        }
        if self.tail.added.is_empty() {
            return Ok(());
        }
        let mut parts = StateWriter::default();
        parts.put_all(self.tail.added.iter().map(|part| &**part));
        let mut chunk = Vec::new();
        block::pack(parts.as_bytes(), |pieces| chunk = pieces.concat());
        transaction.append(TAIL, &chunk)
    }
}

/// Fills an empty index as the last checkpoint left it. What is damaged is reported and left out.
pub fn load(index: &mut Index, files: &Segments, now: Timestamp) -> Result<(), StoreError> {
    let stored = files.store().list(Section::History)?;
    let head = stored.iter().find(|(name, _)| name == HEAD).and_then(|(_, bytes)| loaded(bytes));
    let (next_number, last_commit): (u64, Timestamp) = head.unwrap_or((0, now));
    index.next_number = next_number;
    index.last_reading.now = now.max(last_commit);
    // The folder is absent after a restore from a backup without history, or if a user has removed it.
    let has_folder = files.has_folder();
    let mut series = Vec::new();
    for (name, bytes) in &stored {
        let Some(key) = RecordKey::parse(name) else { continue };
        let (RecordKey::Series(number) | RecordKey::Segment(number)) = key;
        index.next_number = index.next_number.max(number.saturating_add(1));
        let taken = match key {
            _ if !has_folder => None,
            RecordKey::Series(id) => loaded::<SeriesRecord>(bytes).map(|record| series.push((id, record))),
            RecordKey::Segment(_) => loaded(bytes).map(|segment| _ = index.segments.insert(number, segment)),
        };
        if taken.is_none() {
            index.changed.insert(key);
        }
    }
    if has_folder {
        index.pending = load_tail(files);
    } else if !stored.is_empty() {
        index.pending.invalidate_tail();
    }

    let mut ends = HashMap::default();
    let in_segments = index.segments.values().flat_map(|segment| &segment.extents);
    for extent in in_segments.chain(index.pending.parts().map(|part| &part.extent)) {
        ends.insert(extent.series, extent.end);
    }
    for (id, mut record) in series {
        if record.stopped.is_none() {
            record.stopped = Some(last_commit);
            index.crash.get_or_insert(Crash { alive_until: last_commit, series: Vec::new() }).series.push(id);
            index.changed.insert(RecordKey::Series(id));
        }
        let track = Buffer::track(id, record.end.max(ends.get(&id).copied().unwrap_or(0)));
        index.insert(id, SeriesEntry { record, track, recorders: 0 });
    }
    compare_with_files(index, files, now)
}

fn load_tail(files: &Segments) -> Pending {
    let mut parts = Vec::new();
    let outcome = files.store().read_log(TAIL, |chunk| {
        let bytes = block::unpack(chunk).ok_or(StateError("a chunk cannot be expanded"))?;
        parts.append(&mut StateReader::new(&bytes).get::<Vec<Part>>()?);
        Ok(())
    });
    let mut pending = Pending::from_tail(parts);
    if outcome.is_err() {
        tracing::warn!("the newest rows of history are damaged and left out; the rest of it is kept");
        pending.invalidate_tail();
    }
    pending
}

/// Deletes the files that no checkpoint has named, and notes the segments that are missing or cut short.
fn compare_with_files(index: &mut Index, files: &Segments, now: Timestamp) -> Result<(), StoreError> {
    let mut present = BTreeSet::new();
    for number in files.list()? {
        if index.segments.contains_key(&number) {
            present.insert(number);
        } else if let Err(error) = files.delete(number) {
            tracing::warn!("{error}");
        }
    }
    // The oldest segments are deleted at once when room is needed, and their records only by the next checkpoint.
    let oldest_present = present.first().copied().unwrap_or(u64::MAX);
    let evicted: Vec<u64> = index.segments.range(..oldest_present).map(|(number, _)| *number).collect();
    evicted.into_iter().for_each(|number| index.evict(number, now));
    for (number, segment) in &mut index.segments {
        let length = files.open(*number).ok().and_then(|file| file.length().ok()).unwrap_or(0);
        if length < segment.bytes {
            let path = files.path(*number);
            tracing::warn!("{} is missing or cut short; the rest of history is kept", path.display());
            segment.is_damaged = true;
        }
        segment.bytes = length;
    }
    Ok(())
}

fn saved(item: &impl Persist) -> Vec<u8> {
    let mut writer = StateWriter::default();
    writer.put(item);
    writer.into_bytes()
}

fn loaded<T: Persist>(bytes: &[u8]) -> Option<T> {
    StateReader::new(bytes).get().ok()
}

impl RecordKey {
    fn name(self) -> String {
        match self {
            Self::Series(id) => format!("series/{id}"),
            Self::Segment(number) => format!("segment/{number}"),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        match name.split_once('/')? {
            ("series", id) => id.parse().ok().map(Self::Series),
            ("segment", number) => number.parse().ok().map(Self::Segment),
            _ => None,
        }
    }
}

impl Persist for Segment {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.bytes);
        into.put(&self.extents);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { bytes: from.get()?, extents: from.get()?, ..Self::default() })
    }
}
