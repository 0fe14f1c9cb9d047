//! The windows that their own events open and close, one for each key of `PARTITION BY`.
//!
//! Events come in time order. Invariant: a partition that has something due, or that will expire, has
//! a timer, set no later than that. A timer that turns out to be early is set again, so an event
//! that only postpones a session costs no timer work. Ties go to the older partition.

use std::collections::BTreeMap;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Key, StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Expr, eval_key};
use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::{Arrival, Schedule, TimeDomain, Work, check_output};
use crate::operator::Halt;
use crate::operator::aggregate::{Fold, key_bytes};

/// One kind of window. Its sizes and conditions are in `self`, and what differs by key is a `State`.
pub trait Frame: Send {
    type State: Default + Send;

    fn on_event(&mut self, state: &mut Self::State, arrival: &Arrival<'_>, work: &mut Work<'_>);

    /// The earliest time that shows that `on_due` has work: an event of that time comes after it.
    fn due(&self, _state: &Self::State) -> Option<Timestamp> {
        None
    }

    fn on_due(&mut self, _state: &mut Self::State, _work: &mut Work<'_>) {}

    /// Whether a window ends at the time of its own event. It is due a millisecond later, so that
    /// events of one time see each other, but need not wait that long once none is under way.
    fn ends_with_event(&self) -> bool {
        false
    }

    /// Moves each time in `state` as the wall clock has moved.
    fn on_clock_step(state: &mut Self::State, step: ClockStep);

    /// Whether a new state would do as well.
    fn is_blank(state: &Self::State) -> bool;

    fn bytes(state: &Self::State) -> usize;

    fn snapshot(state: &Self::State, into: &mut StateWriter);

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self::State, StateError>;
}

struct Partition<S> {
    state: S,
    serial: u64,
    last_event: Timestamp,
    timer: Option<Timestamp>,
    /// A timer that `timer` has come before. It stays set, since a sliding window would set it again after each event.
    later_timer: Option<Timestamp>,
}

type Timers = BTreeMap<(Timestamp, u64), Key>;

impl<S: Default> Partition<S> {
    fn new(serial: u64) -> Self {
        Self { state: S::default(), serial, last_event: 0, timer: None, later_timer: None }
    }

    /// Makes sure that a timer is set no later than `due`.
    fn set_timer(&mut self, due: Timestamp, key: &Key, timers: &mut Timers) {
        if self.timer.is_some_and(|timer| timer <= due) {
            return;
        }
        timers.insert((due, self.serial), key.clone());
        let overtaken = self.timer.replace(due);
        if self.later_timer.is_none() {
            self.later_timer = overtaken;
        } else if let Some(overtaken) = overtaken {
            timers.remove(&(overtaken, self.serial));
        }
    }

    fn cancel_timers(&self, timers: &mut Timers) {
        for timer in self.timer.into_iter().chain(self.later_timer) {
            timers.remove(&(timer, self.serial));
        }
    }
}

pub struct Keyed<F: Frame> {
    frame: F,
    keys: Vec<Expr>,
    key: Key,
    /// How long a partition that waits for nothing but its next event is kept.
    ttl: Option<i64>,
    partitions: HashMap<Key, Partition<F::State>>,
    timers: Timers,
    next_serial: u64,
    bytes: usize,
    expired: u64,
}

impl<F: Frame> Keyed<F> {
    pub fn new(frame: F, keys: Vec<Expr>, ttl: Option<i64>) -> Self {
        let ttl = ttl.filter(|_| !keys.is_empty());
        let (key, partitions, timers) = Default::default();
        Self { frame, keys, key, ttl, partitions, timers, next_serial: 0, bytes: 0, expired: 0 }
    }

    fn bytes_of(key: &Key, partition: &Partition<F::State>) -> usize {
        size_of::<(Key, Partition<F::State>)>() + key_bytes(key) + F::bytes(&partition.state)
    }

    /// Runs `change` on the partition of `self.key`, then sets its timer or drops it.
    fn update(&mut self, change: impl FnOnce(&mut F, &mut Partition<F::State>)) {
        let key = &self.key;
        let partition = match self.partitions.get_mut(key) {
            Some(partition) => {
                self.bytes -= Self::bytes_of(key, partition);
                partition
            }
            None => {
                self.next_serial += 1;
                self.partitions.entry(key.clone()).or_insert(Partition::new(self.next_serial))
            }
        };
        change(&mut self.frame, partition);
        // Without keys there is one partition, and keeping it saves allocating its memory again.
        if F::is_blank(&partition.state) && !key.is_empty() {
            partition.cancel_timers(&mut self.timers);
            self.partitions.remove(key);
            return;
        }
        self.bytes += Self::bytes_of(key, partition);
        if let Some(due) = self.frame.due(&partition.state).or_else(|| expiry(self.ttl, partition)) {
            partition.set_timer(due, key, &mut self.timers);
        }
    }

    fn run_timers(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= time) {
            let ((timer, _), key) = timer.remove_entry();
            self.key = key;
            let ttl = self.ttl;
            let mut expires = false;
            self.update(|frame, partition| {
                partition.timer = partition.later_timer.take();
                match frame.due(&partition.state) {
                    Some(due) if due <= timer => frame.on_due(&mut partition.state, work),
                    None if expiry(ttl, partition).is_some_and(|expiry| expiry <= timer) => {
                        partition.state = Default::default();
                        expires = true;
                    }
                    _ => {}
                }
            });
            self.expired += u64::from(expires);
            check_output(work.out, work.cx.env)?;
        }
        Ok(())
    }
}

fn expiry<S>(ttl: Option<i64>, partition: &Partition<S>) -> Option<Timestamp> {
    ttl.map(|ttl| partition.last_event.saturating_add(ttl))
}

impl<F: Frame> Schedule for Keyed<F> {
    fn on_event(&mut self, arrival: &Arrival<'_>, work: &mut Work<'_>) -> Result<(), Halt> {
        self.run_timers(arrival.time, work)?;
        if let Err(error) = eval_key(&mut self.keys, arrival.event, &work.cx, &mut self.key) {
            work.out.push_fault(error.of(arrival.event.row));
            return Ok(());
        }
        self.update(|frame, partition| {
            partition.last_event = arrival.time;
            frame.on_event(&mut partition.state, arrival, work);
        });
        check_output(work.out, work.cx.env)
    }

    fn advance(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        let early = work.domain == TimeDomain::Event && self.frame.ends_with_event();
        self.run_timers(time + i64::from(early), work)
    }

    fn due(&self, _: &Fold) -> Option<Timestamp> {
        self.timers.first_key_value().map(|(&(timer, _), _)| timer)
    }

    fn flush(&mut self, work: &mut Work<'_>) -> Result<(), Halt> {
        // A partition that waits for its next event has not been idle any longer.
        let ttl = self.ttl.take();
        let flushed = self.run_timers(Timestamp::MAX, work);
        self.ttl = ttl;
        let keys: Vec<Key> = self.partitions.keys().cloned().collect();
        for key in keys {
            self.key = key;
            self.update(|_, partition| partition.last_event = work.cx.now);
        }
        flushed
    }

    fn on_clock_step(&mut self, step: ClockStep, reached: &mut Timestamp, _: &TimeZone) {
        step.apply(reached);
        for partition in self.partitions.values_mut() {
            step.apply(&mut partition.last_event);
            partition.timer.iter_mut().chain(&mut partition.later_timer).for_each(|timer| step.apply(timer));
            F::on_clock_step(&mut partition.state, step);
        }
        let timers = std::mem::take(&mut self.timers).into_iter();
        self.timers = timers.map(|((timer, serial), key)| ((timer.saturating_add(step.by), serial), key)).collect();
    }

    fn bytes(&self) -> usize {
        self.bytes + self.timers.len().min(self.partitions.len()) * size_of::<((Timestamp, u64), Key)>()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        let mut partitions: Vec<_> = self.partitions.iter().collect();
        partitions.sort_unstable_by_key(|(_, partition)| partition.serial);
        into.put(&partitions.len());
        for (key, partition) in partitions {
            into.put(key);
            into.put(&partition.last_event);
            F::snapshot(&partition.state, into);
        }
    }

    fn restore(&mut self, fold: &Fold, _: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError> {
        for _ in 0..from.get::<usize>()? {
            self.key = from.get()?;
            let restored = (from.get()?, F::restore(fold, from)?);
            self.update(|_, partition| (partition.last_event, partition.state) = restored);
        }
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        if !self.keys.is_empty() {
            metric("partitions", self.partitions.len() as u64);
            metric("expired_partitions_total", self.expired);
        }
    }
}
