//! The rows of one group in one window, for a window whose groups outlive it.

use brooklet_core::data::{Batch, Event, EventRef, Key, StateWriter, Value};
use brooklet_expr::aggregates::{Accumulator, Aggregate};

use super::{Bounds, Extremes, Fold, Pane};

/// One group's share of a [`Pane`].
#[derive(Debug)]
pub struct Tally {
    /// `None` while the group has no row in the window.
    first: Option<Event>,
    accumulators: Vec<Accumulator>,
    bytes: usize,
}

impl Extremes for Tally {
    fn extreme(&self, _: &Fold, aggregate: usize) -> Option<&Value> {
        self.accumulators[aggregate].extreme()
    }
}

impl Tally {
    pub fn new(fold: &Fold) -> Self {
        Self::of(None, fold.aggregates.iter().map(Aggregate::start).collect())
    }

    fn of(first: Option<Event>, accumulators: Vec<Accumulator>) -> Self {
        let row_bytes = first.as_ref().map_or(0, |first| first.row.view().bytes());
        let state_bytes = accumulators.iter().map(|it| size_of::<Accumulator>() + it.heap_bytes()).sum::<usize>();
        Self { first, accumulators, bytes: row_bytes + state_bytes }
    }

    pub fn has_rows(&self) -> bool {
        self.first.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts the row that `fold` last read. A bad value in it becomes a fault in `out`.
    #[inline]
    pub fn add(&mut self, fold: &mut Fold, event: EventRef<'_>, out: &mut Batch) {
        fold.screen(&event, self, None, out);
        if self.first.is_none() {
            let first = fold.as_first_row(&event);
            self.bytes += first.row.bytes();
            self.first = Some(first.to_event());
        }
        for (accumulator, input) in self.accumulators.iter_mut().zip(&fold.inputs) {
            if let Some(value) = input {
                let before = accumulator.heap_bytes();
                accumulator.add(value);
                self.bytes = self.bytes + accumulator.heap_bytes() - before;
            }
        }
    }

    /// Adds the group to the current result of `out`. `spanning` gives the result of each aggregate that spans windows.
    ///
    /// `shown` is the first row of the group's last window that had any. It stands in where this one has none.
    pub fn emit(
        mut self,
        fold: &mut Fold,
        shown: &mut Option<Event>,
        mut spanning: impl FnMut(usize) -> Option<Value>,
        bounds: Bounds,
        out: &mut Batch,
    ) {
        *shown = self.first.or(shown.take());
        let Some(first) = shown else { return };
        let result = |position: usize, aggregate: &Aggregate| {
            spanning(position).unwrap_or_else(|| aggregate.finish(&mut self.accumulators[position]))
        };
        fold.emit(first.view(), result, bounds, out);
    }

    /// Writes tallies that have rows as [`Pane::snapshot`] would write them.
    pub fn snapshot_as_pane(tallies: &[(&Key, &Self)], into: &mut StateWriter) {
        into.put(&tallies.len());
        for (serial, &(key, tally)) in tallies.iter().enumerate() {
            into.put(key);
            tally.first.iter().for_each(|first| into.put(first));
            into.put(&serial);
        }
        tallies.iter().flat_map(|(_, tally)| &tally.accumulators).for_each(|accumulator| accumulator.snapshot(into));
        into.put(&tallies.len());
    }

    /// Takes a pane apart.
    pub fn of_pane(pane: Pane, fold: &Fold) -> Vec<(Key, Self)> {
        let (groups, accumulators) = pane.into_parts();
        let mut accumulators = accumulators.into_iter();
        let mut of_one_group = || accumulators.by_ref().take(fold.aggregates.len()).collect();
        groups.into_iter().map(|group| (group.key, Self::of(Some(group.first), of_one_group()))).collect()
    }
}
