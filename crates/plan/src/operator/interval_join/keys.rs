//! Finds rows by key and time. Both sides share one table, so an event costs one hash lookup.
//!
//! Invariant: a key is in the table exactly as long as it has a row, on either side.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ops::Bound;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Key, Timestamp, Value};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::rows::RowPosition;
use crate::operator::Side;

/// Past this many rows, moving a list's tail costs more than a tree does.
const MAX_LIST_LENGTH: usize = 32;
/// A table of fewer keys is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// One more than a position in `entries`.
pub type KeyId = NonZeroU32;

/// One key's rows on one side.
enum Timeline {
    Few(SmallVec<[RowPosition; 1]>),
    Many(BTreeSet<RowPosition>),
}

impl Default for Timeline {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Timeline {
    #[inline]
    fn is_empty(&self) -> bool {
        matches!(self, Self::Few(places) if places.is_empty())
    }

    #[inline]
    fn insert(&mut self, place: RowPosition) {
        match self {
            Self::Few(places) if places.len() == MAX_LIST_LENGTH => {
                *self = Self::Many(places.iter().copied().chain([place]).collect());
            }
            Self::Few(places) => places.insert(places.partition_point(|&it| it < place), place),
            Self::Many(places) => _ = places.insert(place),
        }
    }

    #[inline]
    fn remove(&mut self, place: RowPosition) {
        match self {
            Self::Few(places) => _ = places.binary_search(&place).map(|position| places.remove(position)),
            Self::Many(places) if places.len() == 1 => *self = Self::default(),
            Self::Many(places) => _ = places.remove(&place),
        }
    }
}

#[derive(Default)]
struct Entry {
    key: Key,
    hash: u64,
    timelines: [Timeline; 2],
}

#[derive(Default)]
pub struct Keys {
    table: HashTable<KeyId>,
    entries: Vec<Entry>,
    vacant: Vec<KeyId>,
    hasher: RandomState,
    /// What the keys' values and the timelines hold outside `entries`.
    heap_bytes: usize,
}

#[inline]
fn position(id: KeyId) -> usize {
    id.get() as usize - 1
}

pub fn key_bytes(key: &Key) -> usize {
    key.iter().map(Value::heap_bytes).sum::<usize>() + if key.spilled() { size_of_val(key.as_slice()) } else { 0 }
}

impl Keys {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Entry>() + 2 * size_of::<KeyId>()) + self.heap_bytes
    }

    #[inline]
    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key.as_slice())
    }

    #[inline]
    pub fn find(&self, key: &Key, hash: u64) -> Option<KeyId> {
        self.table.find(hash, |&id| self.entries[position(id)].key == *key).copied()
    }

    /// For a key that is not there. It must be given a row at once.
    #[inline]
    pub fn add(&mut self, key: Key, hash: u64) -> KeyId {
        self.heap_bytes += key_bytes(&key);
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            KeyId::MIN.saturating_add(self.entries.len() as u32 - 1)
        });
        let entry = &mut self.entries[position(id)];
        entry.key = key;
        entry.hash = hash;
        self.table.insert_unique(hash, id, |&id| self.entries[position(id)].hash);
        id
    }

    pub fn key(&self, id: KeyId) -> &Key {
        &self.entries[position(id)].key
    }

    #[inline]
    pub fn link(&mut self, id: KeyId, side: Side, place: RowPosition) {
        let timeline = &mut self.entries[position(id)].timelines[side];
        self.heap_bytes += if timeline.is_empty() { 0 } else { 2 * size_of::<RowPosition>() };
        timeline.insert(place);
    }

    /// Says whether that was the key's last row, with which the key has gone.
    #[inline]
    pub fn unlink(&mut self, id: KeyId, side: Side, place: RowPosition) -> bool {
        let entry = &mut self.entries[position(id)];
        entry.timelines[side].remove(place);
        self.heap_bytes -= if entry.timelines[side].is_empty() { 0 } else { 2 * size_of::<RowPosition>() };
        if !entry.timelines.iter().all(Timeline::is_empty) {
            return false;
        }
        let Entry { key, hash, .. } = std::mem::take(entry);
        self.heap_bytes -= key_bytes(&key);
        if let Ok(found) = self.table.find_entry(hash, |&known| known == id) {
            found.remove();
        }
        self.vacant.push(id);
        true
    }

    /// The key's first row on `side` that comes after `after`, unless that is later than `until`.
    #[inline]
    pub fn next(&self, id: KeyId, side: Side, after: RowPosition, until: Timestamp) -> Option<RowPosition> {
        let next = match &self.entries[position(id)].timelines[side] {
            Timeline::Few(places) => places.get(places.partition_point(|&place| place <= after)),
            Timeline::Many(places) => places.range((Bound::Excluded(after), Bound::Unbounded)).next(),
        };
        next.copied().filter(|place| place.0 <= until)
    }

    /// Moves the times of one side's rows.
    pub fn on_clock_step(&mut self, side: Side, step: ClockStep) {
        for entry in &mut self.entries {
            match &mut entry.timelines[side] {
                Timeline::Few(places) => places.iter_mut().for_each(|(time, _)| step.apply(time)),
                Timeline::Many(places) => *places = places.iter().map(|&(time, id)| (time + step.by, id)).collect(),
            }
        }
    }

    /// Gives back the room of a burst of keys that has passed. Tells `moved` each row's new key.
    #[inline]
    pub fn shrink(&mut self, moved: impl FnMut(Side, RowPosition, KeyId)) {
        if self.entries.len() > SMALL_TABLE + 8 * self.len() {
            self.rebuild(moved);
        }
    }

    #[cold]
    fn rebuild(&mut self, mut moved: impl FnMut(Side, RowPosition, KeyId)) {
        let smaller = Self { hasher: self.hasher.clone(), ..Self::default() };
        for Entry { key, hash, timelines } in std::mem::replace(self, smaller).entries {
            if timelines.iter().all(Timeline::is_empty) {
                continue;
            }
            let id = self.add(key, hash);
            for (side, timeline) in timelines.into_iter().enumerate() {
                let places: Vec<_> = match timeline {
                    Timeline::Few(places) => places.into_vec(),
                    Timeline::Many(places) => places.into_iter().collect(),
                };
                for place in places {
                    self.link(id, side, place);
                    moved(side, place, id);
                }
            }
        }
    }
}
