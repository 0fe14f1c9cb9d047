//! Grouping: how rows become the groups of a result.
//!
//! A [`Fold`] is the recipe, a [`Pane`] holds a run of rows folded by it, and a [`PaneQueue`] holds
//! the panes that overlapping windows share. A group comes out as its first row, followed by hidden
//! columns for its aggregates and its window's bounds.
//!
//! Invariant: a bad value is left out of its own aggregate only, and its row is reported once. A row
//! whose condition or key fails belongs to no group.

mod first_row;
mod lanes;
mod narrow;
mod pane;
mod per_result;
mod queue;
mod saved;
mod tally;

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use brooklet_core::data::{
    Batch, Column, Envelope, EventRef, Key, Persist, RowError, RowKind, RowRef, Shape, ShapeMemo, StateError,
    StateReader, StateWriter, Text, Timestamp, Value,
};
use brooklet_expr::aggregates::Aggregate;
use brooklet_expr::{Context, Expr, eval_key};
use foldhash::fast::RandomState;

use self::narrow::NarrowRow;
pub use self::pane::Pane;
pub use self::per_result::{GroupResults, ShareAggregates, for_each_result};
pub use self::queue::PaneQueue;
use self::saved::SavedAggregate;
pub use self::tally::Tally;
use super::meter::Drops;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bounds {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl From<Range<Timestamp>> for Bounds {
    fn from(Range { start, end }: Range<Timestamp>) -> Self {
        Self { start, end }
    }
}

impl Persist for Bounds {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.start, self.end));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { start: from.get()?, end: from.get()? })
    }
}

/// What holds the groups that a row is folded into.
trait Extremes {
    /// What one `min` or `max` has met in the group of the row that `fold` last read.
    fn extreme(&self, fold: &Fold, aggregate: usize) -> Option<&Value>;
}

#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start,
    End,
}

/// With no keys and no aggregates, rows are kept and come out as they are.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// Rows that fail it belong to no group.
    pub condition: Option<Expr>,
    pub keys: Vec<Expr>,
    /// Each with the hidden column that takes its result.
    pub aggregates: Vec<(Aggregate, Column)>,
    /// The bounds of the window that go on each row, with their hidden columns.
    pub edges: Vec<(Edge, Column)>,
    /// Nothing reads the columns of a group's first row, so they need not be kept.
    pub forgets_first: bool,
    /// If set, a group keeps only these columns of its first row, and the hidden ones.
    pub used_columns: Option<Vec<Text>>,
    /// Whether a window without rows gives a result. With keys it never does.
    pub keeps_empty: bool,
    /// Rows come in any order, and "first" goes by their times.
    pub unsorted: bool,
}

impl Grouping {
    /// Whether an aggregate carries its readings from one window to the next.
    pub fn spans_windows(&self) -> bool {
        self.aggregates.iter().any(|(aggregate, _)| aggregate.spanning().is_some())
    }
}

#[derive(Debug)]
pub struct Fold {
    condition: Option<Expr>,
    keys: Vec<Expr>,
    aggregates: Vec<Aggregate>,
    edges: Vec<Edge>,
    forgets_first: bool,
    /// What a group would keep of the row last read, if that is only some of its columns.
    narrow_row: Option<Box<NarrowRow>>,
    keeps_empty: bool,
    unsorted: bool,
    hasher: RandomState,
    /// The key and the aggregates' inputs of the row last read.
    key: Key,
    inputs: Vec<Option<Value>>,
    may_clash: bool,
    /// Why the first of those inputs that was left out was refused.
    bad_input: Option<RowError>,
    /// Whether a `min` or `max` has ever taken anything but a number. Until then no number can outrank it.
    pub(super) has_met_text: bool,
    /// The rows that failed the condition.
    pub(super) rejected: Drops,
    added_columns: Vec<Column>,
    output_shapes: ShapeMemo<Arc<Shape>>,
    no_columns: Arc<Shape>,
    /// The aggregates of the snapshot that is being restored.
    saved: Vec<SavedAggregate>,
}

impl Fold {
    pub fn new(grouping: Grouping) -> Self {
        let (aggregates, results): (Vec<_>, Vec<_>) = grouping.aggregates.into_iter().unzip();
        let (edges, bounds): (Vec<_>, Vec<_>) = grouping.edges.into_iter().unzip();
        let has_groups = !(grouping.keys.is_empty() && aggregates.is_empty());
        let used_columns = grouping.used_columns.filter(|_| has_groups && !grouping.forgets_first);
        Self {
            narrow_row: used_columns.map(|columns| Box::new(NarrowRow::new(columns))),
            condition: grouping.condition,
            keeps_empty: grouping.keeps_empty && grouping.keys.is_empty(),
            keys: grouping.keys,
            unsorted: grouping.unsorted,
            hasher: RandomState::default(),
            key: Key::new(),
            inputs: vec![None; aggregates.len()],
            may_clash: false,
            bad_input: None,
            has_met_text: false,
            rejected: Drops::default(),
            aggregates,
            edges,
            forgets_first: grouping.forgets_first,
            added_columns: [results, bounds].concat(),
            output_shapes: ShapeMemo::default(),
            no_columns: Shape::new([]),
            saved: Vec::new(),
        }
    }

    pub fn keeps_empty(&self) -> bool {
        self.keeps_empty
    }

    #[inline]
    fn keeps_rows(&self) -> bool {
        self.keys.is_empty() && self.aggregates.is_empty()
    }

    /// Folds a row into `pane`, which is to follow the panes of `earlier`. A row whose condition or
    /// key fails becomes a fault in `out`, and gives `false`.
    pub fn add(
        &mut self,
        event: &EventRef<'_>,
        pane: &mut Pane,
        earlier: Option<&PaneQueue>,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> bool {
        self.try_add(event, pane, earlier, cx, out).map_err(|error| out.push_fault(error.of(event.row))).is_ok()
    }

    /// Adds a row to `queue` as a pane of its own, at `position`. It fails as in [`Fold::add`].
    pub fn add_as_pane(
        &mut self,
        event: &EventRef<'_>,
        queue: &mut PaneQueue,
        position: i64,
        cx: &Context<'_>,
        out: &mut Batch,
    ) {
        match self.read(event, cx) {
            Ok(true) => {
                self.screen(event, queue, None, out);
                queue.push_row(self, position, event);
            }
            Ok(false) => {}
            Err(error) => out.push_fault(error.of(event.row)),
        }
    }

    /// Text in a `min` or `max` proves to be a bad reading only once a number follows it.
    #[cold]
    fn report_outranked(&self, pane: &impl Extremes, earlier: Option<&PaneQueue>, out: &mut Batch) {
        for (position, (aggregate, input)) in self.aggregates.iter().zip(&self.inputs).enumerate() {
            if input.as_ref().is_some_and(|input| !aggregate.may_clash(input))
                && let Some(best) = pane.extreme(self, position).or_else(|| earlier?.extreme(self, position))
                && aggregate.may_clash(best)
            {
                out.push_fault(aggregate.refuse(best));
            }
        }
    }

    #[inline]
    fn try_add(
        &mut self,
        event: &EventRef<'_>,
        pane: &mut Pane,
        earlier: Option<&PaneQueue>,
        cx: &Context<'_>,
        out: &mut Batch,
    ) -> Result<(), RowError> {
        if !self.read(event, cx)? {
            return Ok(());
        }
        self.screen(event, pane, earlier, out);
        pane.add(self, event);
        Ok(())
    }

    /// Leaves out and reports the bad values of the row last read.
    #[inline(always)]
    fn screen(&mut self, event: &EventRef<'_>, pane: &impl Extremes, earlier: Option<&PaneQueue>, out: &mut Batch) {
        if self.may_clash {
            self.leave_out_clashes(pane, earlier);
        }
        if let Some(error) = self.bad_input.take() {
            out.push_fault(error.of(event.row));
        }
        if self.has_met_text {
            self.report_outranked(pane, earlier, out);
        }
    }

    /// What is kept of a row if it is the first of its group.
    #[inline]
    fn as_first_row<'a>(&'a self, event: &EventRef<'a>) -> EventRef<'a> {
        let row = match &self.narrow_row {
            Some(narrow_row) => narrow_row.view(),
            None if self.forgets_first => RowRef { shape: &self.no_columns, values: &[] },
            None => event.row,
        };
        EventRef { row, envelope: event.envelope }
    }

    /// The key of the row last read.
    #[inline]
    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    /// What the row last read gives to one aggregate.
    #[inline]
    pub(super) fn input(&self, aggregate: usize) -> Option<&Value> {
        self.inputs[aggregate].as_ref()
    }

    /// Computes the row's key and inputs. Gives `false` if it fails the condition.
    #[inline]
    pub(super) fn read(&mut self, event: &EventRef<'_>, cx: &Context<'_>) -> Result<bool, RowError> {
        if let Some(condition) = &mut self.condition
            && !condition.test(event, cx)?
        {
            self.rejected.note();
            return Ok(false);
        }
        if !self.keys.is_empty() {
            eval_key(&mut self.keys, event, cx, &mut self.key)?;
        }
        if let Some(narrow_row) = &mut self.narrow_row {
            narrow_row.copy_from(event.row);
        }
        self.may_clash = false;
        for (aggregate, input) in self.aggregates.iter_mut().zip(&mut self.inputs) {
            if let Err(error) = aggregate.read_into(event, cx, input) {
                self.bad_input.get_or_insert(error);
            }
            self.may_clash |= input.as_ref().is_some_and(|value| aggregate.may_clash(value));
        }
        Ok(true)
    }

    /// Leaves out the text or time that the row last read gives to a `min` or `max` that has met numbers.
    fn leave_out_clashes(&mut self, pane: &impl Extremes, earlier: Option<&PaneQueue>) {
        for position in 0..self.aggregates.len() {
            let aggregate = &self.aggregates[position];
            let Some(input) = self.inputs[position].as_ref().filter(|input| aggregate.may_clash(input)) else {
                continue;
            };
            let is_number = |best: Option<&Value>| best.is_some_and(|best| !aggregate.may_clash(best));
            let has_met_numbers = is_number(pane.extreme(self, position))
                || is_number(earlier.and_then(|earlier| earlier.extreme(self, position)));
            if has_met_numbers {
                self.bad_input.get_or_insert_with(|| aggregate.refuse(input));
                self.inputs[position] = None;
            } else {
                self.has_met_text = true;
            }
        }
    }

    #[inline(always)]
    fn hash(&self, key: &[Value]) -> u64 {
        hash_key(&self.hasher, key)
    }

    /// Adds one row to the current result of `out`.
    #[inline]
    fn emit(
        &mut self,
        mut event: EventRef<'_>,
        mut result: impl FnMut(usize, &Aggregate) -> Value,
        bounds: Bounds,
        out: &mut Batch,
    ) {
        out.stage_all(event.row.values);
        for (position, aggregate) in self.aggregates.iter().enumerate() {
            out.stage(result(position, aggregate));
        }
        for edge in &self.edges {
            out.stage(Value::Int(match edge {
                Edge::Start => bounds.start,
                Edge::End => bounds.end,
            }));
        }
        if !self.keeps_rows() {
            // A group is a new row, even where its first was a table's delete.
            event.envelope.time = bounds.end;
            event.envelope.kind = RowKind::Upsert;
        }
        out.commit(
            self.output_shapes.get(event.row.shape, |shape| extended(shape, &self.added_columns)),
            event.envelope,
        );
    }

    /// Gives the result, if any, of having no rows.
    fn emit_empty(&mut self, bounds: Bounds, out: &mut Batch) {
        if !self.keeps_empty {
            return;
        }
        if self.keeps_rows() {
            return out.push_empty_result();
        }
        let shape = self.no_columns.clone();
        let nothing = EventRef { row: RowRef { shape: &shape, values: &[] }, envelope: Envelope::default() };
        out.begin_result();
        self.emit(nothing, |_, aggregate| aggregate.finish(&mut aggregate.start()), bounds, out);
    }
}

/// `shape`, followed by more columns.
pub fn extended(shape: &Shape, columns: &[Column]) -> Arc<Shape> {
    Shape::new(shape.columns().iter().chain(columns).cloned())
}

/// The hash of a key, among keys that all have the same number of values.
#[inline(always)]
pub fn hash_key(hasher: &RandomState, key: &[Value]) -> u64 {
    let mut state = hasher.build_hasher();
    for value in key {
        match value {
            Value::Str(text) => text.as_str().hash(&mut state),
            other => other.hash(&mut state),
        }
    }
    state.finish()
}

/// As `==`, which for slices is not inlined.
#[inline(always)]
pub fn is_same_key(a: &[Value], b: &[Value]) -> bool {
    match (a, b) {
        ([], []) => true,
        ([a], [b]) => *a == *b,
        _ => a == b,
    }
}

/// Roughly the memory that a key holds beyond its own size.
#[inline]
pub fn key_bytes(key: &Key) -> usize {
    let spilled = if key.spilled() { size_of_val(&key[..]) } else { 0 };
    spilled + key.iter().map(Value::heap_bytes).sum::<usize>()
}
