//! The cold keys of a hybrid cache: a ring of records, and a hash index into it, both in files.
//!
//! Invariant: this may forget an answer, but never gives a wrong one. A record counts only while
//! the ring has not passed it, and if its checksum and key agree. So nothing needs syncing, a disk
//! that fails only costs queries, and memory does not grow with the number of keys.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brooklet_core::data::{Key, Row, Shape, StateError, StateReader, StateWriter, Timestamp};
use foldhash::quality::RandomState;
use indexmap::IndexSet;

use super::Rows;

const ENTRY_BYTES: usize = 16;
const BUCKET_ENTRIES: usize = 32;
const BUCKET_BYTES: usize = ENTRY_BYTES * BUCKET_ENTRIES;
/// The index doubles at this mean, where a full bucket is still rarer than one in 5,000.
const ENTRIES_PER_BUCKET: u64 = 16;
const FIRST_BUCKETS: u64 = 8;
/// Shapes are kept in memory and numbered. Rows of further shapes are not written.
const MAX_SHAPES: usize = 4096;

/// Where a record lies. An unused entry is all zeros.
#[derive(Clone, Copy)]
struct Entry {
    /// In all the bytes ever written to the ring.
    position: u64,
    length: u32,
    /// Its low bits choose the bucket.
    hash: u32,
}

impl Entry {
    fn read(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let bits = u128::from_le_bytes(*bytes);
        Self { position: bits as u64, length: (bits >> 64) as u32, hash: (bits >> 96) as u32 }
    }

    fn bytes(self) -> [u8; ENTRY_BYTES] {
        (u128::from(self.position) | u128::from(self.length) << 64 | u128::from(self.hash) << 96).to_le_bytes()
    }
}

pub(super) struct DiskCache {
    folder: PathBuf,
    ring: File,
    ring_bytes: u64,
    written: u64,
    index: File,
    buckets: u64,
    max_buckets: u64,
    entries: u64,
    hasher: RandomState,
    shapes: IndexSet<Arc<Shape>>,
    has_warned: bool,
}

/// A file with no name, whose space comes back however the process ends.
fn scratch_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!("{:016x}.cache", fastrand::u64(..)));
    let file = File::create_new(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}

impl DiskCache {
    pub fn create(folder: &Path, disk_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let ring = scratch_file(folder)?;
        let index = scratch_file(folder)?;
        index.set_len(FIRST_BUCKETS * BUCKET_BYTES as u64)?;
        let max_buckets = 1 << (disk_bytes / 4 / BUCKET_BYTES as u64).clamp(FIRST_BUCKETS, 1 << 28).ilog2();
        Ok(Self {
            folder: folder.to_owned(),
            ring,
            ring_bytes: disk_bytes.saturating_sub(max_buckets * BUCKET_BYTES as u64).max(1),
            written: 0,
            index,
            buckets: FIRST_BUCKETS,
            max_buckets,
            entries: 0,
            hasher: RandomState::default(),
            shapes: IndexSet::new(),
            has_warned: false,
        })
    }

    pub fn get(&mut self, key: &Key) -> Option<(Rows, Timestamp)> {
        self.find(key).unwrap_or_else(|error| {
            self.warn(&error);
            None
        })
    }

    pub fn put_all<'a>(&mut self, answers: impl Iterator<Item = (&'a Key, &'a Rows, Timestamp)>) {
        let mut records = Vec::new();
        let mut entries = Vec::new();
        let mut record = StateWriter::default();
        for (key, rows, expires) in answers {
            record.clear();
            let Some(()) = self.encode(key, rows, expires, &mut record) else { continue };
            let Ok(length) = u32::try_from(record.as_bytes().len() + 4) else { continue };
            if records.len() as u64 + u64::from(length) <= self.ring_bytes {
                entries.push(Entry { position: self.written + records.len() as u64, length, hash: self.hash(key) });
                records.extend_from_slice(&crc32fast::hash(record.as_bytes()).to_le_bytes());
                records.extend_from_slice(record.as_bytes());
            }
        }
        let outcome = self.append(&records).and_then(|()| entries.into_iter().try_for_each(|it| self.enter(it)));
        if let Err(error) = outcome {
            self.warn(&error);
        }
    }

    fn warn(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("the cache in {} fails, so its source is asked more often: {error}", self.folder.display());
        }
    }

    fn hash(&self, key: &Key) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn encode(&mut self, key: &Key, rows: &Rows, expires: Timestamp, into: &mut StateWriter) -> Option<()> {
        into.put_all(key.iter());
        into.put(&expires);
        for row in rows.iter().map(Row::view) {
            let number = self.shapes.get_index_of(row.shape);
            let has_room = self.shapes.len() < MAX_SHAPES;
            into.put(&number.or_else(|| has_room.then(|| self.shapes.insert_full(row.shape.clone()).0))?);
            row.values.iter().for_each(|value| into.put(value));
        }
        Some(())
    }

    fn decode(&self, record: &[u8]) -> Result<(Key, Rows, Timestamp), StateError> {
        let intact =
            record.split_first_chunk().filter(|(sum, body)| u32::from_le_bytes(**sum) == crc32fast::hash(body));
        let mut from = StateReader::new(intact.ok_or(StateError("a checksum is wrong"))?.1);
        let key = from.get()?;
        let expires = from.get()?;
        let mut rows = Rows::new();
        while !from.is_finished() {
            let shape = self.shapes.get_index(from.get()?).ok_or(StateError("a shape is unknown"))?;
            let values: Result<Vec<_>, _> = (0..shape.len()).map(|_| from.get()).collect();
            rows.push(Row::new(shape.clone(), values?));
        }
        Ok((key, rows, expires))
    }

    fn is_live(&self, entry: Entry) -> bool {
        entry.length > 0 && self.written.saturating_sub(entry.position) <= self.ring_bytes
    }

    /// The offset of a position in the ring, and how much of `length` lies before the ring's end.
    fn span(&self, position: u64, length: usize) -> (u64, usize) {
        let offset = position % self.ring_bytes;
        (offset, (self.ring_bytes - offset).min(length as u64) as usize)
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let (offset, before_end) = self.span(self.written, records.len());
        self.ring.write_all_at(&records[..before_end], offset)?;
        self.ring.write_all_at(&records[before_end..], 0)?;
        self.written += records.len() as u64;
        Ok(())
    }

    fn bucket(&self, hash: u32) -> io::Result<(u64, [Entry; BUCKET_ENTRIES])> {
        let offset = u64::from(hash) % self.buckets * BUCKET_BYTES as u64;
        let mut bytes = [[0; ENTRY_BYTES]; BUCKET_ENTRIES];
        self.index.read_exact_at(bytes.as_flattened_mut(), offset)?;
        Ok((offset, bytes.each_ref().map(Entry::read)))
    }

    fn find(&self, key: &Key) -> io::Result<Option<(Rows, Timestamp)>> {
        let hash = self.hash(key);
        for entry in self.bucket(hash)?.1.into_iter().filter(|&entry| entry.hash == hash && self.is_live(entry)) {
            let (known, rows, expires) = self.read(entry)?;
            if known == *key {
                return Ok(Some((rows, expires)));
            }
        }
        Ok(None)
    }

    fn read(&self, entry: Entry) -> io::Result<(Key, Rows, Timestamp)> {
        let mut record = vec![0; entry.length as usize];
        let (offset, before_end) = self.span(entry.position, record.len());
        self.ring.read_exact_at(&mut record[..before_end], offset)?;
        self.ring.read_exact_at(&mut record[before_end..], 0)?;
        self.decode(&record).map_err(io::Error::other)
    }

    fn enter(&mut self, entry: Entry) -> io::Result<()> {
        if self.entries >= self.buckets * ENTRIES_PER_BUCKET && self.buckets < self.max_buckets {
            self.double()?;
        }
        let (offset, entries) = self.bucket(entry.hash)?;
        let key_of = |entry| self.read(entry).ok().map(|(key, ..)| key);
        let is_older_self = |old: &Entry| old.hash == entry.hash && self.is_live(*old) && key_of(*old) == key_of(entry);
        // Failing that, an entry that the ring has passed, an unused one, or else the oldest.
        let rank = |old: Entry| (self.is_live(old), old.length == 0, old.position);
        let free = || (0..BUCKET_ENTRIES).min_by_key(|&place| rank(entries[place])).unwrap_or(0);
        let place = entries.iter().position(is_older_self).unwrap_or_else(free);
        self.entries += u64::from(entries[place].length == 0);
        self.index.write_all_at(&entry.bytes(), offset + (place * ENTRY_BYTES) as u64)
    }

    /// Splits every bucket in two, by the next bit of the hashes.
    fn double(&mut self) -> io::Result<()> {
        let half = self.buckets * BUCKET_BYTES as u64;
        let mut low = vec![[0; ENTRY_BYTES]; half.min(1 << 16) as usize / ENTRY_BYTES];
        let mut high = low.clone();
        for offset in (0..half).step_by(low.len() * ENTRY_BYTES) {
            self.index.read_exact_at(low.as_flattened_mut(), offset)?;
            for (low, high) in low.iter_mut().zip(&mut high) {
                let moves = u64::from(Entry::read(low).hash) & self.buckets != 0;
                *high = if moves { std::mem::take(low) } else { [0; ENTRY_BYTES] };
            }
            self.index.write_all_at(high.as_flattened(), half + offset)?;
            self.index.write_all_at(low.as_flattened(), offset)?;
        }
        self.buckets *= 2;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use brooklet_core::data::Value;

    fn answer(id: i64, version: i64) -> (Key, Rows) {
        let row = Row::from_pairs([("id", Value::Int(id)), ("text", "x".repeat(id as usize % 40).into())]);
        ([Value::Int(id)].into(), (0..(id + version) % 3).map(|_| row.clone()).collect())
    }

    /// Writes each id with each version as its deadline, and returns how many ids are still known.
    fn check(disk_bytes: u64, ids: i64, versions: i64) -> usize {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = DiskCache::create(folder.path(), disk_bytes).unwrap();
        for version in 1..=versions {
            let answers: Vec<_> = (0..ids).map(|id| answer(id, version)).collect();
            answers.chunks(100).for_each(|some| disk.put_all(some.iter().map(|(key, rows)| (key, rows, version))));
        }
        assert!(disk.ring.metadata().unwrap().len() + disk.index.metadata().unwrap().len() <= disk_bytes);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        assert_eq!(disk.get(&answer(ids, 0).0), None);
        let known = (0..ids).filter_map(|id| Some((id, disk.get(&answer(id, 0).0)?)));
        let count = known.map(|(id, found)| assert_eq!(found, (answer(id, versions).1, versions))).count();
        assert!(!disk.has_warned);
        count
    }

    #[test]
    fn keys_survive_the_growth_of_the_index_and_the_newest_answer_counts() {
        assert!(check(16 << 20, 5000, 2) > 4980);
    }

    #[test]
    fn a_full_ring_forgets_and_never_lies() {
        assert!((500..2000).contains(&check(64 << 10, 5000, 2)));
    }

    #[test]
    fn a_damaged_record_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = DiskCache::create(folder.path(), 1 << 20).unwrap();
        let (key, rows) = answer(7, 0);
        disk.put_all([(&key, &rows, 1)].into_iter());
        disk.ring.write_all_at(b"?", 12).unwrap();
        assert_eq!(disk.get(&key), None);
    }
}
