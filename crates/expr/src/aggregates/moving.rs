//! An aggregate over a queue of panes, which come in at one end and leave at the other.
//!
//! Invariant: the result is that of merging the panes in order. Aggregates of fixed size get it from
//! two stacks, at a constant cost a pane on average, and percentiles from a list that is kept
//! sorted. Those that gather rows merge afresh, since their totals would take quadratic memory.

use std::collections::VecDeque;
use std::hint::black_box;

use brooklet_core::data::{StateError, StateReader, StateWriter, Value};

use super::{Accumulator, Aggregate, Kind};

#[derive(Clone, Debug)]
pub struct Moving {
    /// Both stacks, oldest pane first, in one allocation.
    panes: VecDeque<Accumulator>,
    /// How many of the panes are the older stack, in which each is merged with all the later ones.
    older: usize,
    /// All the newer panes merged, unless the aggregate gathers rows.
    total: Accumulator,
    /// Of `panes`.
    bytes: usize,
}

impl Moving {
    pub fn new(aggregate: &Aggregate) -> Self {
        Self { panes: VecDeque::new(), older: 0, total: aggregate.start(), bytes: 0 }
    }

    pub fn push(&mut self, aggregate: &Aggregate, mut pane: Accumulator) {
        match (&mut self.total, &mut pane) {
            (Accumulator::Numbers(sorted), Accumulator::Numbers(numbers)) => insert_sorted(sorted, numbers),
            _ if aggregate.gathers_rows() => {}
            (total, pane) => total.merge(pane),
        }
        self.bytes += bytes_of(&pane);
        self.panes.push_back(pane);
    }

    /// Forgets the oldest pane.
    pub fn pop(&mut self, aggregate: &Aggregate) {
        let uses_stacks = !aggregate.gathers_rows() && !matches!(aggregate.kind, Kind::Percentile(_));
        if uses_stacks && self.older == 0 {
            self.move_to_older_stack(aggregate);
        }
        let Some(oldest) = self.panes.pop_front() else { return };
        self.older = self.older.saturating_sub(1);
        self.bytes -= bytes_of(&oldest);
        if let (Accumulator::Numbers(sorted), Accumulator::Numbers(numbers)) = (&mut self.total, &oldest) {
            remove_sorted(sorted, numbers);
        }
    }

    fn move_to_older_stack(&mut self, aggregate: &Aggregate) {
        self.total = aggregate.start();
        self.older = self.panes.len();
        self.bytes = 0;
        let mut later: Option<&Accumulator> = None;
        for pane in self.panes.iter_mut().rev() {
            if let Some(later) = later {
                pane.merge(later);
            }
            self.bytes += bytes_of(pane);
            later = Some(&*pane);
        }
    }

    /// All the older panes merged, if there are any.
    fn older_total(&self) -> Option<&Accumulator> {
        self.panes.front().filter(|_| self.older > 0)
    }

    pub fn finish(&self, aggregate: &Aggregate) -> Value {
        if let (Kind::Percentile(percentile), Accumulator::Numbers(sorted)) = (aggregate.kind, &self.total) {
            return percentile.of(sorted);
        }
        let mut all = self.older_total().map_or_else(|| aggregate.start(), Clone::clone);
        if aggregate.gathers_rows() {
            self.panes.range(self.older..).for_each(|pane| all.merge(pane));
        } else {
            all.merge(&self.total);
        }
        aggregate.finish(&mut all)
    }

    /// Of a `min` or `max`, a number that it holds, or failing that any other value.
    pub fn extreme(&self) -> Option<&Value> {
        self.older_total().into_iter().chain([&self.total]).filter_map(Accumulator::extreme).min()
    }

    /// Reads the panes that the next push and pop will need, to bring them into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        let is_count = |pane: &Accumulator| matches!(pane, Accumulator::Count(_));
        black_box(self.panes.front().is_some_and(is_count));
        black_box(self.panes.back().is_some_and(is_count));
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes + self.total.heap_bytes()
    }

    pub fn snapshot(&self, into: &mut StateWriter) {
        into.put(&(self.older, self.panes.len() - self.older));
        let older = self.panes.range(..self.older).rev();
        older.chain(self.panes.range(self.older..)).for_each(|pane| pane.snapshot(into));
    }

    pub fn restore(aggregate: &Aggregate, from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let mut moving = Self::new(aggregate);
        let (older, newer): (usize, usize) = from.get()?;
        for _ in 0..older {
            moving.panes.push_front(aggregate.restore(from)?);
        }
        moving.older = older;
        moving.bytes = moving.panes.iter().map(bytes_of).sum();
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
