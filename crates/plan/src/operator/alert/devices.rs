//! What an alert knows of each device, and when it must next look at one.

use std::ops::Deref;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Event, Key, Persist, StateError, StateReader, StateWriter, Timestamp};

use crate::operator::slots::{Fate, KeyState, Slots};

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

impl Streak {
    /// One that lasted long enough during a warm-up. It has no live rows, and the first raises the alert.
    pub fn unconfirmed(since: Timestamp) -> Self {
        Self { since, rows: 0 }
    }

    pub fn awaits_confirmation(self) -> bool {
        self.rows == 0
    }
}

impl KeyState for Device {
    fn heap_bytes(&self) -> usize {
        self.latest.as_ref().map_or(0, |event| event.row.view().bytes())
    }
}

/// The devices, and a count of those whose alert is raised.
#[derive(Default)]
pub struct Devices {
    slots: Slots<Device>,
    raised: usize,
}

impl Deref for Devices {
    type Target = Slots<Device>;

    fn deref(&self) -> &Slots<Device> {
        &self.slots
    }
}

impl Devices {
    pub fn raised(&self) -> usize {
        self.raised
    }

    /// Runs `change` on the device, which is blank if it was unknown.
    pub fn update(&mut self, key: &Key, change: impl FnOnce(&mut Device) -> Fate) {
        self.slots.update(key, Device::default, |device| {
            self.raised -= usize::from(device.raised.is_some());
            let fate = change(device);
            self.raised += usize::from(device.raised.is_some() && matches!(fate, Fate::Keep(_)));
            fate
        });
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.slots.on_clock_step(step, |device| {
            step.apply(&mut device.heard);
            device.raised.iter_mut().for_each(|since| step.apply(since));
            device.streak.iter_mut().for_each(|streak| step.apply(&mut streak.since));
            device.latest.iter_mut().for_each(|event| step.apply(&mut event.time));
        });
    }

    /// Takes the first timer, if it is set for `time` or earlier. Its device must be updated next.
    pub fn take_timer(&mut self, time: Timestamp) -> Option<(Timestamp, Key)> {
        self.slots.take_timer(time)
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
