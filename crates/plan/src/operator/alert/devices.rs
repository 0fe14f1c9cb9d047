//! What an alert knows of each device, and when it must next look at one.
//!
//! Invariant: a device that has something due has one timer, set no later than that. A timer that turns
//! out to be early is set again, so a row that only postpones it costs no timer work.

use std::collections::BTreeMap;

use brooklet_core::data::{Event, Key, Persist, StateError, StateReader, StateWriter, Timestamp};
use foldhash::HashMap;

use crate::operator::aggregate::key_bytes;

#[derive(Default)]
pub struct Device {
    /// When its last row came or, failing that, from when on one was expected.
    pub heard: Timestamp,
    /// While its alert is raised, when the trouble began.
    pub raised: Option<Timestamp>,
    pub streak: Option<Streak>,
    /// The row to send if a timer changes its state.
    pub latest: Option<Event>,
}

/// Unbroken rows that speak for raising or clearing.
#[derive(Clone, Copy)]
pub struct Streak {
    pub since: Timestamp,
    pub rows: u64,
}

pub enum DeviceOutcome {
    /// With the time at which something is due.
    Keep(Option<Timestamp>),
    Forget,
}

struct Slot {
    device: Device,
    /// Orders timers that tie: the older device goes first.
    serial: u64,
    timer: Option<Timestamp>,
}

#[derive(Default)]
pub struct Devices {
    slots: HashMap<Key, Slot>,
    timers: BTreeMap<(Timestamp, u64), Key>,
    next_serial: u64,
    bytes: usize,
    raised: usize,
}

/// It counts a timer whether or not there is one, so that a timer's passing is no change of state.
fn bytes_of(key: &Key, device: &Device) -> usize {
    let row = device.latest.as_ref().map_or(0, |event| event.row.view().bytes());
    size_of::<(Key, Slot)>() + size_of::<((Timestamp, u64), Key)>() + 2 * key_bytes(key) + row
}

impl Devices {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn raised(&self) -> usize {
        self.raised
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, key: &Key) -> Option<&Device> {
        self.slots.get(key).map(|slot| &slot.device)
    }

    /// The oldest first.
    pub fn in_order(&self) -> Vec<(&Key, &Device)> {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots.sort_unstable_by_key(|(_, slot)| slot.serial);
        slots.into_iter().map(|(key, slot)| (key, &slot.device)).collect()
    }

    /// Runs `change` on the device, which is blank if it was unknown.
    pub fn update(&mut self, key: &Key, change: impl FnOnce(&mut Device) -> DeviceOutcome) {
        let slot = match self.slots.get_mut(key) {
            Some(slot) => {
                self.bytes -= bytes_of(key, &slot.device);
                self.raised -= usize::from(slot.device.raised.is_some());
                slot
            }
            None => {
                self.next_serial += 1;
                let new = Slot { device: Device::default(), serial: self.next_serial, timer: None };
                self.slots.entry(key.clone()).or_insert(new)
            }
        };
        let DeviceOutcome::Keep(due) = change(&mut slot.device) else {
            slot.timer.and_then(|timer| self.timers.remove(&(timer, slot.serial)));
            self.slots.remove(key);
            return;
        };
        self.bytes += bytes_of(key, &slot.device);
        self.raised += usize::from(slot.device.raised.is_some());
        if let Some(due) = due.filter(|&due| slot.timer.is_none_or(|timer| due < timer)) {
            slot.timer.replace(due).and_then(|timer| self.timers.remove(&(timer, slot.serial)));
            self.timers.insert((due, slot.serial), key.clone());
        }
    }

    pub fn first_timer(&self) -> Option<Timestamp> {
        self.timers.first_key_value().map(|(&(timer, _), _)| timer)
    }

    /// Takes the first timer, if it is set for `time` or earlier. Its device must be updated next.
    pub fn take_timer(&mut self, time: Timestamp) -> Option<(Timestamp, Key)> {
        let ((timer, _), key) = self.timers.first_entry().filter(|first| first.key().0 <= time)?.remove_entry();
        self.slots.get_mut(&key)?.timer = None;
        Some((timer, key))
    }
}

impl Persist for Device {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.heard, self.raised));
        into.put(&self.streak.map(|streak| (streak.since, streak.rows)));
        into.put(&self.latest);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let (heard, raised) = from.get()?;
        let streak = from.get::<Option<_>>()?.map(|(since, rows)| Streak { since, rows });
        Ok(Self { heard, raised, streak, latest: from.get()? })
    }
}
