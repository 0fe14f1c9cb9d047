//! The timers of a window's partitions.
//!
//! Invariant: a partition that is due at some time has a timer, set no later than that. A timer that turns out to be
//! early is set again, so an event that only postpones a session costs no timer work. Ties go to the older partition.

use std::collections::BTreeMap;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::Timestamp;

/// Timers by their time and their partition's serial number, each with the slot of that partition.
type Queue = BTreeMap<(Timestamp, u64), usize>;

/// When each partition is due, by its slot.
#[derive(Default)]
pub struct Timers {
    partitions: Vec<PartitionTimers>,
    main: Queue,
    /// Timers that come before their partition's main one. A sliding window sets one for each event, and it fires at
    /// once. In a queue of their own they are few, and so cheap.
    urgent: Queue,
    /// The time of the first timer of both queues.
    first: Option<Timestamp>,
    next_serial: u64,
}

#[derive(Clone, Copy, Default)]
struct PartitionTimers {
    serial: u64,
    due: Option<Timestamp>,
    main: Option<Timestamp>,
    urgent: Option<Timestamp>,
}

impl Timers {
    /// The memory that each partition takes here, if it has a timer.
    pub const PARTITION_BYTES: usize = size_of::<PartitionTimers>() + size_of::<((Timestamp, u64), usize)>();

    /// Gives `slot` to a new partition, which is younger than all the others.
    pub fn open(&mut self, slot: usize) {
        if self.partitions.len() <= slot {
            self.partitions.resize(slot + 1, PartitionTimers::default());
        }
        self.partitions[slot] = PartitionTimers { serial: self.next_serial, ..PartitionTimers::default() };
        self.next_serial += 1;
    }

    /// Cancels the timers of a partition that is gone.
    pub fn close(&mut self, slot: usize) {
        let PartitionTimers { serial, main, urgent, .. } = std::mem::take(&mut self.partitions[slot]);
        if let Some(time) = main {
            self.main.remove(&(time, serial));
        }
        if let Some(time) = urgent {
            self.urgent.remove(&(time, serial));
        }
        self.find_first();
    }

    /// The serial number of a partition. An older one has a lower number.
    #[inline]
    pub fn serial(&self, slot: usize) -> u64 {
        self.partitions[slot].serial
    }

    /// Sorts slots by the age of their partitions.
    pub fn oldest_first(&self, mut slots: Vec<usize>) -> Vec<usize> {
        slots.sort_unstable_by_key(|&slot| self.serial(slot));
        slots
    }

    #[inline]
    pub fn set_due(&mut self, slot: usize, due: Option<Timestamp>) {
        let partition = &mut self.partitions[slot];
        partition.due = due;
        if let Some(due) = due
            && partition.urgent.or(partition.main).is_none_or(|timer| due < timer)
        {
            self.set_timer(slot, due);
        }
    }

    fn set_timer(&mut self, slot: usize, time: Timestamp) {
        let partition = &mut self.partitions[slot];
        if partition.main.is_none() {
            partition.main = Some(time);
            self.main.insert((time, partition.serial), slot);
        } else {
            if let Some(overtaken) = partition.urgent.replace(time) {
                self.urgent.remove(&(overtaken, partition.serial));
            }
            self.urgent.insert((time, partition.serial), slot);
        }
        self.first = Some(self.first.map_or(time, |first| first.min(time)));
    }

    /// No partition is due before this.
    #[inline]
    pub fn first(&self) -> Option<Timestamp> {
        self.first
    }

    fn find_first(&mut self) {
        self.first = match (first_of(&self.main), first_of(&self.urgent)) {
            (Some((main, _)), Some((urgent, _))) => Some(main.min(urgent)),
            (main, urgent) => main.or(urgent).map(|(time, _)| time),
        };
    }

    /// Takes the first partition that is due by `until`, with the time of its timer. Set when it is due next.
    pub fn take_due(&mut self, until: Timestamp) -> Option<(Timestamp, usize)> {
        while self.first.is_some_and(|first| first <= until) {
            let is_urgent =
                first_of(&self.urgent).is_some_and(|urgent| first_of(&self.main).is_none_or(|main| urgent < main));
            let queue = if is_urgent { &mut self.urgent } else { &mut self.main };
            let ((time, _), slot) = queue.pop_first()?;
            self.find_first();
            let partition = &mut self.partitions[slot];
            if is_urgent {
                partition.urgent = None;
            } else {
                partition.main = None;
            }
            match partition.due {
                Some(due) if due <= time => return Some((time, slot)),
                later => self.set_due(slot, later),
            }
        }
        None
    }

    /// Moves every time as the wall clock has moved.
    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.main.clear();
        self.urgent.clear();
        self.first = None;
        for slot in 0..self.partitions.len() {
            let partition = &mut self.partitions[slot];
            partition.main = None;
            partition.urgent = None;
            let due = partition.due.map(|due| due.saturating_add(step.by));
            self.set_due(slot, due);
        }
    }
}

#[inline]
fn first_of(queue: &Queue) -> Option<(Timestamp, u64)> {
    queue.first_key_value().map(|(&timer, _)| timer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_come_due_in_the_order_of_time_and_then_of_age() {
        let mut chance = fastrand::Rng::with_seed(3);
        let mut timers = Timers::default();
        // For each slot, when it is due and when it was opened.
        let mut model: [(Option<Timestamp>, usize); 8] = std::array::from_fn(|slot| (None, slot));
        (0..model.len()).for_each(|slot| timers.open(slot));
        let mut now = 0;
        for turn in model.len()..20_000 {
            let slot = chance.usize(..model.len());
            match chance.u8(..20) {
                0 => {
                    timers.close(slot);
                    timers.open(slot);
                    model[slot] = (None, turn);
                }
                1 => {
                    let by = chance.i64(-50..50);
                    now += by;
                    timers.on_clock_step(ClockStep { by, now });
                    model.iter_mut().for_each(|(due, _)| *due = due.map(|due| due + by));
                }
                2..14 => {
                    model[slot].0 = (chance.u8(..8) > 0).then(|| now + chance.i64(0..20));
                    timers.set_due(slot, model[slot].0);
                }
                _ => {
                    now += chance.i64(0..3);
                    let waiting = model.iter().enumerate().filter_map(|(slot, &(due, age))| Some((due?, age, slot)));
                    let expected = waiting.min().filter(|&(due, ..)| due <= now).map(|(due, _, slot)| (due, slot));
                    assert_eq!(timers.take_due(now), expected);
                    if let Some((_, slot)) = expected {
                        model[slot].0 = None;
                        timers.set_due(slot, None);
                    }
                }
            }
            assert!(model.iter().filter_map(|(due, _)| *due).all(|due| timers.first().is_some_and(|it| it <= due)));
            assert!(timers.main.len() + timers.urgent.len() <= 2 * model.len());
        }
    }
}
