//! An aggregate over a queue of panes, which come in at one end and leave at the other.
//!
//! Invariant: the result is that of merging the panes in order. Aggregates of fixed size get it from
//! two stacks, at a constant cost a pane on average, and percentiles from a list that is kept
//! sorted. Those that gather rows merge afresh, since their totals would take quadratic memory.

use std::collections::VecDeque;

use brooklet_core::data::{StateError, StateReader, StateWriter, Value};

use super::{Accumulator, Aggregate, Kind};

#[derive(Clone, Debug)]
pub struct Moving {
    /// The older panes, oldest on top, each merged with all those below it.
    older: Vec<Accumulator>,
    newer: VecDeque<Accumulator>,
    /// All of `newer` merged, unless the aggregate gathers rows.
    total: Accumulator,
    /// Of `older` and `newer`.
    bytes: usize,
}

impl Moving {
    pub fn new(aggregate: &Aggregate) -> Self {
        Self { older: Vec::new(), newer: VecDeque::new(), total: aggregate.start(), bytes: 0 }
    }

    pub fn push(&mut self, aggregate: &Aggregate, mut pane: Accumulator) {
        match (&mut self.total, &mut pane) {
            (Accumulator::Numbers(sorted), Accumulator::Numbers(numbers)) => insert_sorted(sorted, numbers),
            _ if aggregate.gathers_rows() => {}
            (total, pane) => total.merge(pane),
        }
        self.bytes += bytes_of(&pane);
        self.newer.push_back(pane);
    }

    /// Forgets the oldest pane.
    pub fn pop(&mut self, aggregate: &Aggregate) {
        let uses_stacks = !aggregate.gathers_rows() && !matches!(aggregate.kind, Kind::Percentile(_));
        if uses_stacks && self.older.is_empty() {
            self.total = aggregate.start();
            self.bytes = 0;
            while let Some(mut pane) = self.newer.pop_back() {
                self.older.last().into_iter().for_each(|later| pane.merge(later));
                self.bytes += bytes_of(&pane);
                self.older.push(pane);
            }
        }
        let Some(oldest) = self.older.pop().or_else(|| self.newer.pop_front()) else { return };
        self.bytes -= bytes_of(&oldest);
        if let (Accumulator::Numbers(sorted), Accumulator::Numbers(numbers)) = (&mut self.total, &oldest) {
            remove_sorted(sorted, numbers);
        }
    }

    pub fn finish(&self, aggregate: &Aggregate) -> Value {
        if let (Kind::Percentile(percentile), Accumulator::Numbers(sorted)) = (aggregate.kind, &self.total) {
            return percentile.of(sorted);
        }
        let mut all = self.older.last().map_or_else(|| aggregate.start(), Clone::clone);
        if aggregate.gathers_rows() {
            self.newer.iter().for_each(|pane| all.merge(pane));
        } else {
            all.merge(&self.total);
        }
        aggregate.finish(&mut all)
    }

    /// Of a `min` or `max`, a number that it holds, or failing that any other value.
    pub fn extreme(&self) -> Option<&Value> {
        self.older.last().into_iter().chain([&self.total]).filter_map(Accumulator::extreme).min()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes + self.total.heap_bytes()
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.older.len(), self.newer.len()));
        self.older.iter().chain(&self.newer).for_each(|pane| pane.snapshot(into));
    }

    pub fn restore(aggregate: &Aggregate, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut moving = Self::new(aggregate);
        let (older, newer): (usize, usize) = from.get()?;
        moving.older = (0..older).map(|_| aggregate.restore(from)).collect::<Result<_, _>>()?;
        moving.bytes = moving.older.iter().map(bytes_of).sum();
        for _ in 0..newer {
            moving.push(aggregate, aggregate.restore(from)?);
        }
        Ok(moving)
    }
}

fn bytes_of(pane: &Accumulator) -> usize {
    size_of::<Accumulator>() + pane.heap_bytes()
}

fn position_of(number: f64, sorted: &[f64]) -> usize {
    sorted.partition_point(|other| other.total_cmp(&number).is_lt())
}

/// Also sorts `numbers`, for `remove_sorted`.
fn insert_sorted(sorted: &mut Vec<f64>, numbers: &mut [f64]) {
    if let [number] = *numbers {
        return sorted.insert(position_of(number, sorted), number);
    }
    numbers.sort_unstable_by(f64::total_cmp);
    sorted.extend_from_slice(numbers);
    // The stable sort finds the two runs, and only merges them.
    sorted.sort_by(f64::total_cmp);
}

fn remove_sorted(sorted: &mut Vec<f64>, numbers: &[f64]) {
    if let [number] = *numbers
        && let position = position_of(number, sorted)
        && position < sorted.len()
    {
        sorted.remove(position);
        return;
    }
    let mut leaving = numbers.iter().peekable();
    sorted.retain(|number| leaving.next_if(|next| next.total_cmp(number).is_eq()).is_none());
}
