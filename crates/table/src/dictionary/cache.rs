//! Answers kept in memory for a while, and optionally on disk after that.
//!
//! Invariant: an answer is given only before its deadline, which is fixed when it is fetched.
//!
//! Eviction is by the clock algorithm. A hit only sets a flag, so a batch is probed under one
//! shared lock, at the cost of a plain hash table.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use brooklet_core::data::{Key, Row, Timestamp, Value};
use brooklet_core::memory::Account;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};

use super::disk::DiskCache;
use super::source::answer_with;
use super::{DictionaryConfig, Reply, Rows};
use crate::Matches;

pub(super) type Answers = HashMap<Key, Reply>;

/// As the time of a recall, it admits expired answers too.
pub(super) const ANY_AGE: Timestamp = Timestamp::MIN;

pub(super) trait Cache: Send + Sync {
    /// Answers every key from memory and returns true, or answers none.
    fn probe_all(&self, keys: &[Value], width: usize, now: Timestamp, answer: &mut dyn FnMut(Matches<'_>)) -> bool;

    /// Moves the keys that memory can answer from `wanted` into `answers`.
    fn recall(&self, wanted: &mut Vec<Key>, now: Timestamp, answers: &mut Answers);

    /// True where `recall_cold` and `remember` may block on a disk.
    fn has_disk(&self) -> bool {
        false
    }

    /// As `recall`, from the disk.
    fn recall_cold(&self, _wanted: &mut Vec<Key>, _now: Timestamp, _answers: &mut Answers) {}

    /// Failures are left out.
    fn remember(&self, answers: &Answers, expires: Timestamp);

    fn len(&self) -> usize;
}

pub(super) fn has_null(key: &[Value]) -> bool {
    key.iter().any(Value::is_null)
}

struct Slot {
    rows: Rows,
    expires: Timestamp,
    used: AtomicBool,
    on_disk: bool,
}

fn bytes_of(key: &Key, slot: &Slot) -> usize {
    let rows: usize = slot.rows.iter().map(|row| row.view().bytes()).sum();
    size_of::<(Key, Slot)>() + key.iter().map(Value::heap_bytes).sum::<usize>() + rows
}

#[derive(Default)]
struct Slots {
    by_key: IndexMap<Key, Slot, RandomState>,
    hand: usize,
    bytes: usize,
}

impl Slots {
    #[inline]
    fn get(&self, key: &[Value], now: Timestamp) -> Option<&Rows> {
        let slot = self.by_key.get(key).filter(|slot| now < slot.expires)?;
        // Writing each time would bounce the cache line between the rules that share it.
        if !slot.used.load(Relaxed) {
            slot.used.store(true, Relaxed);
        }
        Some(&slot.rows)
    }

    fn evict(&mut self) -> Option<(Key, Slot)> {
        loop {
            self.hand = (self.hand + 1).checked_rem(self.by_key.len())?;
            if !std::mem::take(self.by_key[self.hand].used.get_mut()) {
                let (key, slot) = self.by_key.swap_remove_index(self.hand)?;
                self.bytes -= bytes_of(&key, &slot);
                return Some((key, slot));
            }
        }
    }
}

pub(super) struct KeyCache {
    slots: RwLock<Slots>,
    max_keys: usize,
    max_bytes: usize,
    memory: Account,
    keeps_absent: bool,
    disk: Option<Mutex<DiskCache>>,
}

impl KeyCache {
    pub fn new(max_keys: usize, config: &DictionaryConfig, keeps_absent: bool, disk: Option<DiskCache>) -> Self {
        let max_bytes = config.limits.table_bytes;
        let memory = config.memory.account();
        Self { slots: RwLock::default(), max_keys, max_bytes, memory, keeps_absent, disk: disk.map(Mutex::new) }
    }

    /// Only what is evicted gets written, so a working set that fits in memory spares the flash.
    fn insert(&self, entries: impl Iterator<Item = (Key, Slot)>, disk: Option<&mut DiskCache>) {
        let mut evicted = Vec::new();
        let mut slots = self.slots.write();
        for (key, slot) in entries {
            let bytes = bytes_of(&key, &slot);
            if let Some((key, older)) = slots.by_key.swap_remove_entry(&key) {
                slots.bytes -= bytes_of(&key, &older);
            }
            let has_room = |total| total <= self.max_bytes && self.memory.grow_to(total).is_ok();
            while slots.by_key.len() >= self.max_keys || !has_room(slots.bytes + bytes) {
                let Some(victim) = slots.evict() else { break };
                evicted.push(victim);
            }
            slots.bytes += bytes;
            slots.by_key.insert(key, slot);
        }
        drop(slots);
        if let Some(disk) = disk {
            let unsaved = evicted.iter().filter(|(_, slot)| !slot.on_disk);
            disk.put_all(unsaved.map(|(key, slot)| (key, &slot.rows, slot.expires)));
        }
    }
}

impl Cache for KeyCache {
    fn probe_all(&self, keys: &[Value], width: usize, now: Timestamp, answer: &mut dyn FnMut(Matches<'_>)) -> bool {
        let slots = self.slots.read();
        let mut found: Vec<&[Row]> = Vec::with_capacity(keys.len() / width);
        for key in keys.chunks_exact(width) {
            match slots.get(key, now) {
                Some(rows) => found.push(rows),
                None if has_null(key) => found.push(&[]),
                None => return false,
            }
        }
        found.iter().for_each(|rows| answer_with(rows.iter().map(Row::view), answer));
        true
    }

    fn recall(&self, wanted: &mut Vec<Key>, now: Timestamp, answers: &mut Answers) {
        let slots = self.slots.read();
        wanted.retain(|key| slots.get(key, now).map(|rows| answers.insert(key.clone(), Ok(rows.clone()))).is_none());
    }

    fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    fn recall_cold(&self, wanted: &mut Vec<Key>, now: Timestamp, answers: &mut Answers) {
        let Some(mut disk) = self.disk.as_ref().map(Mutex::lock) else { return };
        let mut promoted = Vec::new();
        wanted.retain(|key| {
            let Some((rows, expires)) = disk.get(key).filter(|&(_, expires)| now < expires) else { return true };
            answers.insert(key.clone(), Ok(rows.clone()));
            promoted.push((key.clone(), Slot { rows, expires, used: false.into(), on_disk: true }));
            false
        });
        self.insert(promoted.into_iter(), Some(&mut disk));
    }

    fn remember(&self, answers: &Answers, expires: Timestamp) {
        // Taken first, so that a key on its way out of memory is never looked for on disk too early.
        let mut disk = self.disk.as_ref().map(Mutex::lock);
        let entries = answers.iter().filter_map(|(key, reply)| {
            let rows = reply.as_ref().ok().filter(|rows| self.keeps_absent || !rows.is_empty())?.clone();
            Some((key.clone(), Slot { rows, expires, used: false.into(), on_disk: false }))
        });
        self.insert(entries, disk.as_deref_mut());
    }

    fn len(&self) -> usize {
        self.slots.read().by_key.len()
    }
}
