//! The windows that their own events open and close, one for each key of `PARTITION BY`.
//!
//! Events come in time order. Invariant: after each change of a partition, [`Timers`] knows when it has something
//! due, or will expire. A partition whose state is blank is dropped.

use std::hint::black_box;
use std::ops::Range;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Entry, Key, StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Expr, eval_key};
use jiff::tz::TimeZone;

use super::partition_keys::PartitionKeys;
use super::timers::Timers;
use super::{Arrival, Schedule, TimeDomain, Work, check_output};
use crate::operator::Halt;
use crate::operator::aggregate::Fold;

/// State that is smaller than this stays in the processor's cache, and gains nothing from being prefetched.
const CACHED_BYTES: usize = 256 << 10;
/// How many partitions a snapshot fetches together.
const PREFETCHED_PARTITIONS: usize = 32;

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

    /// Reads the memory that the next event will need, to bring it into the processor's cache.
    fn prefetch(state: &Self::State);

    /// As [`Frame::prefetch`], for the first rows that a snapshot will need.
    fn prefetch_rows(state: &Self::State);

    /// Moves each time in `state` as the wall clock has moved.
    fn on_clock_step(state: &mut Self::State, step: ClockStep);

    /// Whether a new state would do as well.
    fn is_blank(state: &Self::State) -> bool;

    fn bytes(state: &Self::State) -> usize;

    fn snapshot(state: &Self::State, into: &mut StateWriter);

    fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self::State, StateError>;
}

#[derive(Default)]
struct Partition<S> {
    state: S,
    last_event: Timestamp,
    /// What it counts for in [`Keyed::bytes`].
    bytes: usize,
}

impl<S> Partition<S> {
    fn expiry(&self, ttl: Option<i64>) -> Option<Timestamp> {
        ttl.map(|ttl| self.last_event.saturating_add(ttl))
    }
}

pub struct Keyed<F: Frame> {
    frame: F,
    keys: Vec<Expr>,
    /// The key of the latest event.
    key: Key,
    /// How long a partition that waits for nothing but its next event is kept.
    ttl: Option<i64>,
    slots: PartitionKeys,
    /// The partition in each slot. That of a free slot is blank.
    partitions: Vec<Partition<F::State>>,
    timers: Timers,
    /// The slots that are being prefetched.
    upcoming: Vec<usize>,
    bytes: usize,
    expired: u64,
}

impl<F: Frame> Keyed<F> {
    pub fn new(frame: F, keys: Vec<Expr>, ttl: Option<i64>) -> Self {
        Self {
            frame,
            ttl: ttl.filter(|_| !keys.is_empty()),
            keys,
            key: Key::new(),
            slots: PartitionKeys::default(),
            partitions: Vec::new(),
            timers: Timers::default(),
            upcoming: Vec::new(),
            bytes: 0,
            expired: 0,
        }
    }

    /// Makes a partition for `self.key`, and gives its slot. It must be settled next.
    #[inline(never)]
    fn open(&mut self) -> usize {
        let slot = self.slots.insert(&self.key);
        self.timers.open(slot);
        if slot == self.partitions.len() {
            if self.partitions.is_empty() {
                self.partitions.reserve_exact(1);
            }
            self.partitions.push(Partition::default());
        }
        slot
    }

    /// After a change to a partition, counts its memory and sets its timer, or drops it.
    fn settle(&mut self, slot: usize) {
        let partition = &mut self.partitions[slot];
        self.bytes -= partition.bytes;
        // Without keys there is one partition, and keeping it saves allocating its memory again.
        if F::is_blank(&partition.state) && !self.keys.is_empty() {
            *partition = Partition::default();
            self.timers.close(slot);
            self.slots.remove(slot);
            return;
        }
        partition.bytes = size_of::<Partition<F::State>>() + Timers::PARTITION_BYTES + F::bytes(&partition.state);
        self.bytes += partition.bytes;
        self.timers.set_due(slot, self.frame.due(&partition.state).or(partition.expiry(self.ttl)));
    }

    /// Each step is a short loop of its own, so that the cache misses of many partitions overlap.
    fn prefetch_slots(&self, slots: &[usize]) {
        for &slot in slots {
            let partition = &self.partitions[slot];
            black_box((self.slots.key(slot).len(), self.timers.serial(slot)));
            black_box((partition.bytes, F::bytes(&partition.state), F::is_blank(&partition.state)));
        }
        for &slot in slots {
            F::prefetch(&self.partitions[slot].state);
        }
    }

    #[inline]
    fn run_timers(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        while self.timers.first().is_some_and(|first| first <= time) {
            let Some((timer, slot)) = self.timers.take_due(time) else { break };
            self.on_timer(timer, slot, work)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn on_timer(&mut self, timer: Timestamp, slot: usize, work: &mut Work<'_>) -> Result<(), Halt> {
        let partition = &mut self.partitions[slot];
        match self.frame.due(&partition.state) {
            Some(due) if due <= timer => self.frame.on_due(&mut partition.state, work),
            None if partition.expiry(self.ttl).is_some_and(|expiry| expiry <= timer) => {
                partition.state = Default::default();
                self.expired += 1;
            }
            _ => {}
        }
        self.settle(slot);
        check_output(work.out, work.cx.env)
    }
}

/// Fills `slots` with the likely slots of the rows among `entries`, if the key is one column.
fn guess_slots(keys: &mut [Expr], known: &PartitionKeys, batch: &Batch, entries: Range<usize>, slots: &mut Vec<usize>) {
    slots.clear();
    let [key] = keys else { return };
    for index in entries {
        if let Entry::Row { event, .. } = batch.entry(index)
            && let Some(value) = key.in_place(event.row)
            && let Some(slot) = known.guess(std::slice::from_ref(value))
        {
            slots.push(slot);
        }
    }
}

impl<F: Frame> Schedule for Keyed<F> {
    #[inline(never)]
    fn prefetch(&mut self, batch: &Batch, entries: Range<usize>) {
        if self.bytes < CACHED_BYTES || batch.row_count() < 2 {
            return;
        }
        guess_slots(&mut self.keys, &self.slots, batch, entries, &mut self.upcoming);
        self.prefetch_slots(&self.upcoming);
    }

    fn on_event(&mut self, arrival: &Arrival<'_>, work: &mut Work<'_>) -> Result<(), Halt> {
        self.run_timers(arrival.time, work)?;
        let event = &arrival.event;
        if let Err(error) = eval_key(&mut self.keys, event, &work.cx, &mut self.key) {
            work.out.push_fault(error.of(event.row));
            return Ok(());
        }
        let slot = self.slots.find(&self.key).unwrap_or_else(|| self.open());
        let partition = &mut self.partitions[slot];
        partition.last_event = arrival.time;
        self.frame.on_event(&mut partition.state, arrival, work);
        self.settle(slot);
        check_output(work.out, work.cx.env)
    }

    #[inline]
    fn advance(&mut self, time: Timestamp, work: &mut Work<'_>) -> Result<(), Halt> {
        let early = work.domain == TimeDomain::Event && self.frame.ends_with_event();
        self.run_timers(time + i64::from(early), work)
    }

    fn due(&self, _: &Fold) -> Option<Timestamp> {
        self.timers.first()
    }

    fn flush(&mut self, work: &mut Work<'_>) -> Result<(), Halt> {
        // A partition that waits for its next event has not been idle any longer.
        let ttl = self.ttl.take();
        let flushed = self.run_timers(Timestamp::MAX, work);
        self.ttl = ttl;
        for slot in self.slots.slots() {
            self.partitions[slot].last_event = work.cx.now;
            self.settle(slot);
        }
        flushed
    }

    fn on_clock_step(&mut self, step: ClockStep, reached: &mut Timestamp, _: &TimeZone) {
        step.apply(reached);
        for slot in self.slots.slots() {
            let partition = &mut self.partitions[slot];
            step.apply(&mut partition.last_event);
            F::on_clock_step(&mut partition.state, step);
        }
        self.timers.on_clock_step(step);
    }

    fn bytes(&self) -> usize {
        self.bytes + self.slots.bytes()
    }

    fn snapshot(&self, into: &mut StateWriter) {
        let slots = self.timers.oldest_first(self.slots.slots());
        into.put(&slots.len());
        for slots in slots.chunks(PREFETCHED_PARTITIONS) {
            self.prefetch_slots(slots);
            slots.iter().for_each(|&slot| F::prefetch_rows(&self.partitions[slot].state));
            for &slot in slots {
                let partition = &self.partitions[slot];
                into.put(self.slots.key(slot));
                into.put(&partition.last_event);
                F::snapshot(&partition.state, into);
            }
        }
    }

    fn restore(&mut self, fold: &Fold, _: &TimeZone, from: &mut StateReader<'_>) -> Result<(), StateError> {
        for _ in 0..from.get::<usize>()? {
            self.key = from.get()?;
            let last_event = from.get()?;
            let state = F::restore(fold, from)?;
            let slot = self.slots.find(&self.key).unwrap_or_else(|| self.open());
            self.partitions[slot].last_event = last_event;
            self.partitions[slot].state = state;
            self.settle(slot);
        }
        Ok(())
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        if !self.keys.is_empty() {
            metric("partitions", self.slots.len() as u64);
            metric("expired_partitions_total", self.expired);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::batched_transcript;

    #[test]
    fn partitions_that_are_prefetched_each_keep_their_own_rows() {
        const DEVICES: usize = 2000;
        let round = |value: usize| (0..DEVICES).map(move |id| format!("{{\"id\":{id},\"v\":{}}}\n", id * value));
        let script: String = (1..=4).flat_map(round).collect();
        let sql = "SELECT id, sum(v) AS s FROM demo GROUP BY COUNTWINDOW(2) OVER (PARTITION BY id)";
        let sums = |factor: usize| (0..DEVICES).map(move |id| format!("{{\"id\":{id},\"s\":{}}}\n", id * factor));
        assert_eq!(batched_transcript("", sql, &script).unwrap(), sums(1 + 2).chain(sums(3 + 4)).collect::<String>());
    }
}
