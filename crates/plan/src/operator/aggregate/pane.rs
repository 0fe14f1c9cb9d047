//! A run of rows, folded into groups.
//!
//! Invariant: memory grows with the groups and not with the rows, unless the query asks for the rows.

use std::hint::black_box;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, EventRef, Key, StateError, StateReader, StateWriter, Value};
use brooklet_expr::aggregates::{Accumulator, Aggregate};
use hashbrown::HashTable;

use super::{Bounds, Extremes, Fold, is_same_key, key_bytes};

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub key: Key,
    pub first: Event,
    /// Of `first`, to order groups whose first rows have the same time.
    serial: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Pane {
    /// In the order first seen. Where rows are kept, each is a group.
    groups: Vec<Group>,
    /// Those of one group after another.
    accumulators: Vec<Accumulator>,
    /// Positions in `groups`, by key.
    index: HashTable<usize>,
    next_serial: u64,
    bytes: usize,
}

impl Extremes for Pane {
    fn extreme(&self, fold: &Fold, aggregate: usize) -> Option<&Value> {
        self.accumulators[self.find(fold)? * fold.aggregates.len() + aggregate].extreme()
    }
}

impl Pane {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    fn find(&self, fold: &Fold) -> Option<usize> {
        if fold.keys.is_empty() {
            return (!self.is_empty() && !fold.keeps_rows()).then_some(0);
        }
        self.index.find(fold.hash(&fold.key), |&group| is_same_key(&self.groups[group].key, &fold.key)).copied()
    }

    /// Counts the row that `fold` last read.
    #[inline]
    pub(super) fn add(&mut self, fold: &Fold, event: &EventRef<'_>) {
        let position = self.find(fold).unwrap_or_else(|| self.start_group(fold, event));
        if fold.unsorted && event.envelope.time < self.groups[position].first.time {
            self.replace_first(position, fold.as_first_row(event));
        }
        for (accumulator, input) in self.accumulators[position * fold.inputs.len()..].iter_mut().zip(&fold.inputs) {
            if let Some(value) = input {
                let before = accumulator.heap_bytes();
                accumulator.add(value);
                self.bytes = self.bytes + accumulator.heap_bytes() - before;
            }
        }
    }

    #[inline(never)]
    fn start_group(&mut self, fold: &Fold, event: &EventRef<'_>) -> usize {
        if self.groups.len() == self.groups.capacity() {
            self.grow(fold);
        }
        self.accumulators.extend(fold.aggregates.iter().map(Aggregate::start));
        self.insert(fold, fold.key.clone(), fold.as_first_row(event).to_event())
    }

    #[inline(never)]
    fn replace_first(&mut self, position: usize, event: EventRef<'_>) {
        let group = &mut self.groups[position];
        self.bytes = self.bytes + event.row.bytes() - group.first.row.view().bytes();
        group.first = event.to_event();
        group.serial = self.next_serial;
        self.next_serial += 1;
    }

    /// Reads what a row of its first group will need, to bring that into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        black_box(self.accumulators.first().is_some_and(|first| matches!(first, Accumulator::Count(_))));
    }

    /// As [`Pane::prefetch`], for the first row of its first group.
    #[inline]
    pub fn prefetch_rows(&self) {
        black_box(self.groups.first().map(|group| group.first.row.view().bytes()));
    }

    /// Makes room for more groups, with less to spare than a vector would leave. Most partitions of a window have one
    /// group, and a large pane may be most of a gateway's memory.
    fn grow(&mut self, fold: &Fold) {
        const LARGE_PANE: usize = 1 << 16;
        let groups = self.groups.len();
        let more = if groups < LARGE_PANE { groups.max(1) } else { groups / 4 };
        self.groups.reserve_exact(more);
        self.accumulators.reserve_exact(more * fold.aggregates.len());
    }

    fn insert(&mut self, fold: &Fold, key: Key, first: Event) -> usize {
        let position = self.groups.len();
        if !key.is_empty() {
            self.index.insert_unique(fold.hash(&key), position, |&group| fold.hash(&self.groups[group].key));
        }
        self.bytes += size_of::<Group>() + key_bytes(&key) + first.row.view().bytes();
        self.bytes += fold.aggregates.len() * size_of::<Accumulator>();
        self.groups.push(Group { key, first, serial: self.next_serial });
        self.next_serial += 1;
        position
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        self.groups.iter_mut().for_each(|group| step.apply(&mut group.first.time));
    }

    /// Hands out the groups in order, and leaves the pane empty with its memory kept.
    pub(super) fn drain(&mut self, fold: &mut Fold, mut take: impl FnMut(&mut Fold, Group, &mut [Accumulator])) {
        let width = fold.aggregates.len();
        let rank = |group: &Group| (group.first.time, group.serial);
        let is_sorted = !fold.unsorted || self.groups.is_sorted_by_key(rank);
        let groups = self.groups.drain(..).enumerate();
        let give = |(position, group)| take(fold, group, &mut self.accumulators[position * width..][..width]);
        if is_sorted {
            groups.for_each(give);
        } else {
            let mut groups: Vec<_> = groups.collect();
            groups.sort_by_key(|(_, group)| rank(group));
            groups.into_iter().for_each(give);
        }
        self.accumulators.clear();
        self.index.clear();
        self.next_serial = 0;
        self.bytes = 0;
    }

    /// The groups, and the accumulators of one group after another.
    pub(super) fn into_parts(self) -> (Vec<Group>, Vec<Accumulator>) {
        (self.groups, self.accumulators)
    }

    /// Gives the groups as one result, and empties the pane.
    pub fn emit(&mut self, fold: &mut Fold, bounds: Bounds, out: &mut Batch) {
        if self.is_empty() {
            return fold.emit_empty(bounds, out);
        }
        out.begin_result();
        self.drain(fold, |fold, group, accumulators| {
            fold.emit(
                group.first.view(),
                |position, aggregate| aggregate.finish(&mut accumulators[position]),
                bounds,
                out,
            );
        });
    }

    /// The aggregates of a pane that has no keys, which is then empty.
    pub(super) fn take_results(&mut self, fold: &mut Fold, results: &mut Vec<Value>) {
        results.clear();
        self.drain(fold, |fold, _, accumulators| {
            results.extend(fold.aggregates.iter().zip(accumulators).map(|(aggregate, state)| aggregate.finish(state)));
        });
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.groups.len());
        for group in &self.groups {
            into.put(&group.key);
            into.put(&group.first);
            into.put(&group.serial);
        }
        self.accumulators.iter().for_each(|accumulator| accumulator.snapshot(into));
        into.put(&self.next_serial);
    }

    pub fn restore(fold: &Fold, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut pane = Self::default();
        for _ in 0..from.get::<usize>()? {
            let position = pane.insert(fold, from.get()?, from.get()?);
            pane.groups[position].serial = from.get()?;
        }
        for _ in 0..pane.groups.len() {
            let restored = fold.restore_group(|aggregate| aggregate.restore(from), Aggregate::start)?;
            pane.accumulators.extend(restored);
        }
        pane.bytes += pane.accumulators.iter().map(Accumulator::heap_bytes).sum::<usize>();
        pane.next_serial = from.get()?;
        Ok(pane)
    }
}
