//! State for each key, and when it must next be looked at.
//!
//! Invariant: a key that has something due has one timer, set no later than that. A timer that turns
//! out to be early is set again, so a row that only postpones it costs no timer work.

use std::collections::BTreeMap;

use brooklet_core::clock::ClockStep;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Key, Timestamp};
use foldhash::HashMap;

use super::aggregate::key_bytes;

/// What is kept for one key.
pub trait KeyState {
    /// The memory that it holds beyond its own size.
    fn heap_bytes(&self) -> usize;
}

/// What becomes of a key's state after a change.
pub enum Fate {
    /// With the time at which something is due.
    Keep(Option<Timestamp>),
    Forget,
}

struct Slot<S> {
    state: S,
    /// Orders timers that tie: the older key goes first.
    serial: u64,
    timer: Option<Timestamp>,
}

/// A map from keys to their state, with a timer for each.
pub struct Slots<S> {
    slots: HashMap<Key, Slot<S>>,
    timers: BTreeMap<(Timestamp, u64), Key>,
    next_serial: u64,
    bytes: usize,
}

impl<S> Default for Slots<S> {
    fn default() -> Self {
        Self { slots: HashMap::default(), timers: BTreeMap::new(), next_serial: 0, bytes: 0 }
    }
}

impl<S: KeyState> Slots<S> {
    /// It counts a timer whether or not there is one, so that a timer's passing is no change of state.
    fn bytes_of(key: &Key, state: &S) -> usize {
        size_of::<(Key, Slot<S>)>() + size_of::<((Timestamp, u64), Key)>() + 2 * key_bytes(key) + state.heap_bytes()
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, key: &Key) -> Option<&S> {
        self.slots.get(key).map(|slot| &slot.state)
    }

    /// In no particular order.
    pub fn states(&self) -> impl Iterator<Item = &S> {
        self.slots.values().map(|slot| &slot.state)
    }

    /// The oldest first.
    pub fn in_order(&self) -> Vec<(&Key, &S)> {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots.sort_unstable_by_key(|(_, slot)| slot.serial);
        slots.into_iter().map(|(key, slot)| (key, &slot.state)).collect()
    }

    /// A copy of the keys, the oldest first, for updating each in turn.
    pub fn keys(&self) -> Vec<Key> {
        self.in_order().into_iter().map(|(key, _)| key.clone()).collect()
    }

    /// Runs `change` on the key's state, which `start` makes if the key was unknown.
    pub fn update(&mut self, key: &Key, start: impl FnOnce() -> S, change: impl FnOnce(&mut S) -> Fate) {
        let slot = match self.slots.get_mut(key) {
            Some(slot) => {
                self.bytes -= Self::bytes_of(key, &slot.state);
                slot
            }
            None => {
                self.next_serial += 1;
                let new = Slot { state: start(), serial: self.next_serial, timer: None };
                self.slots.entry(key.clone()).or_insert(new)
            }
        };
        let Fate::Keep(due) = change(&mut slot.state) else {
            slot.timer.and_then(|timer| self.timers.remove(&(timer, slot.serial)));
            self.slots.remove(key);
            return;
        };
        self.bytes += Self::bytes_of(key, &slot.state);
        if let Some(due) = due.filter(|&due| slot.timer.is_none_or(|timer| due < timer)) {
            slot.timer.replace(due).and_then(|timer| self.timers.remove(&(timer, slot.serial)));
            self.timers.insert((due, slot.serial), key.clone());
        }
    }

    /// Moves the timers as the wall clock has moved. `move_state` does the same for each state.
    pub fn on_clock_step(&mut self, step: ClockStep, mut move_state: impl FnMut(&mut S)) {
        for slot in self.slots.values_mut() {
            slot.timer.iter_mut().for_each(|timer| step.apply(timer));
            move_state(&mut slot.state);
        }
        let timers = std::mem::take(&mut self.timers).into_iter();
        self.timers = timers.map(|((timer, serial), key)| ((timer.saturating_add(step.by), serial), key)).collect_map();
    }

    pub fn first_timer(&self) -> Option<Timestamp> {
        self.timers.first_key_value().map(|(&(timer, _), _)| timer)
    }

    /// Takes the first timer, if it is set for `time` or earlier. Its key must be updated next.
    pub fn take_timer(&mut self, time: Timestamp) -> Option<(Timestamp, Key)> {
        let ((timer, _), key) = self.timers.first_entry().filter(|first| first.key().0 <= time)?.remove_entry();
        self.slots.get_mut(&key)?.timer = None;
        Some((timer, key))
    }
}
