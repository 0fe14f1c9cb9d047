//! Aggregates over rows that arrive together: one event, a joined window, or a whole table.
//!
//! Invariant: a result never spans two batches, so these operators keep nothing between calls,
//! but for the groups of a table that is being absorbed.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, EventRef, Timestamp, Value};
use brooklet_expr::{Context, Environment, Expr};

use super::{Bounds, Fold, Grouping, Pane};
use crate::operator::results::{Piece, pieces};
use crate::operator::{Halt, Operator, Side};

/// Calls `finish` with the rows of each result, and passes on faults and watermarks.
pub fn for_each_result<'a>(
    batch: &'a Batch,
    out: &mut Batch,
    mut finish: impl FnMut(&mut Vec<EventRef<'a>>, &mut Batch) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let mut rows = Vec::new();
    for piece in pieces(batch) {
        match piece {
            Piece::Entry(Entry::Row { event, .. }) => rows.push(event),
            Piece::EndOfResult | Piece::Entry(Entry::EmptyResult) => {
                finish(&mut rows, out)?;
                rows.clear();
            }
            Piece::Entry(other) => out.push_entry(other),
        }
    }
    Ok(())
}

/// Turns each result into its groups.
pub struct GroupResults {
    environment: Arc<Environment>,
    fold: Fold,
    pane: Pane,
    /// Gives the time of the groups, from the result's first row. Without it they take that row's.
    time: Option<Expr>,
}

impl GroupResults {
    pub fn new(environment: Arc<Environment>, grouping: Grouping, time: Option<Expr>) -> Self {
        Self { environment, fold: Fold::new(grouping), pane: Pane::default(), time }
    }
}

impl Operator for GroupResults {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let cx = self.environment.at(now);
        for_each_result(batch, out, |rows, out| {
            let time = rows.first().map_or(now, |&first| {
                let given = self.time.as_mut().and_then(|time| time.value(first, &cx).ok()?.as_i64());
                given.unwrap_or(first.envelope.time)
            });
            fold_all(&mut self.fold, rows, &mut self.pane, &cx, out);
            self.pane.emit(&mut self.fold, Bounds { start: time, end: time }, out);
            Ok(())
        })
    }

    fn absorb(&mut self, rows: &Batch, now: Timestamp, out: &mut Batch) -> bool {
        fold_all(&mut self.fold, &mut rows.events().collect(), &mut self.pane, &self.environment.at(now), out);
        true
    }

    fn state_bytes(&self) -> usize {
        self.pane.bytes()
    }
}

/// Gives every row of a result the aggregates of that whole result.
pub struct ShareAggregates {
    environment: Arc<Environment>,
    fold: Fold,
    pane: Pane,
    results: Vec<Value>,
}

impl ShareAggregates {
    /// Only the aggregates of `grouping` are set.
    pub fn new(environment: Arc<Environment>, grouping: Grouping) -> Self {
        Self { environment, fold: Fold::new(grouping), pane: Pane::default(), results: Vec::new() }
    }
}

impl Operator for ShareAggregates {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let cx = self.environment.at(now);
        for_each_result(batch, out, |rows, out| {
            if rows.is_empty() {
                out.push_empty_result();
            }
            fold_all(&mut self.fold, rows, &mut self.pane, &cx, out);
            self.pane.take_results(&mut self.fold, &mut self.results);
            out.begin_result();
            for &event in &*rows {
                let own_time = Bounds { start: event.envelope.time, end: event.envelope.time };
                self.fold.emit(event, |position, _| self.results[position].clone(), own_time, out);
            }
            Ok(())
        })
    }
}

/// A row whose condition or key fails becomes a fault, and is taken out of `rows`.
fn fold_all(fold: &mut Fold, rows: &mut Vec<EventRef<'_>>, pane: &mut Pane, cx: &Context<'_>, out: &mut Batch) {
    rows.retain(|event| fold.add(event, pane, None, cx, out));
}
