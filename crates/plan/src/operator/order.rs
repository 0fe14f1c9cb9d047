//! `ORDER BY` and `row_number()`, which work on one result at a time.
//!
//! Invariant: sorting is stable and total. Nulls come last in both directions, values of different
//! kinds sort by kind, and a row whose key fails becomes a fault while its result goes on.

use std::cmp::Ordering;
use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, EventRef, Shape, ShapeMemo, Text, Timestamp, Value};
use brooklet_expr::{Context, Environment, Expr};

use super::compute::with_hidden;
use super::results::{Piece, pieces};
use super::{Halt, Operator, Side};

pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
}

pub struct Order {
    keys: Vec<SortKey>,
    numbering: Option<Numbering>,
    environment: Arc<Environment>,
}

struct Numbering {
    column: Text,
    /// How many of the keys, from the first, are those of `PARTITION BY`.
    partition_keys: usize,
    shapes: ShapeMemo<Arc<Shape>>,
}

/// The rows of one result, and their keys, one row's after another's.
#[derive(Default)]
struct Gathered<'a> {
    events: Vec<EventRef<'a>>,
    keys: Vec<Value>,
}

impl Order {
    pub fn sorting(keys: Vec<SortKey>, environment: Arc<Environment>) -> Self {
        Self { keys, numbering: None, environment }
    }

    /// Leaves the rows in their order, and adds each one's place in its partition as a hidden column.
    pub fn numbering(
        column: Text,
        partition_by: Vec<Expr>,
        order_by: Vec<SortKey>,
        environment: Arc<Environment>,
    ) -> Self {
        let numbering = Numbering { column, partition_keys: partition_by.len(), shapes: ShapeMemo::default() };
        let keys = partition_by.into_iter().map(|expr| SortKey { expr, descending: false }).chain(order_by).collect();
        Self { keys, numbering: Some(numbering), environment }
    }
}

impl<'a> Gathered<'a> {
    fn add(&mut self, event: EventRef<'a>, keys: &mut [SortKey], cx: &Context<'_>, out: &mut Batch) {
        match keys.iter_mut().try_for_each(|key| key.expr.value(event, cx).map(|value| self.keys.push(value))) {
            Ok(()) => self.events.push(event),
            Err(error) => {
                self.keys.truncate(self.events.len() * keys.len());
                out.push_fault(error.of(event.row));
            }
        }
    }

    fn emit(&mut self, keys: &[SortKey], numbering: Option<&mut Numbering>, out: &mut Batch) {
        let key_of = |row: usize| &self.keys[row * keys.len()..][..keys.len()];
        let mut sorted: smallvec::SmallVec<[usize; 8]> = (0..self.events.len()).collect();
        sorted.sort_by(|&a, &b| compare(keys, key_of(a), key_of(b)));

        out.begin_result();
        if let Some(Numbering { column, partition_keys, shapes }) = numbering {
            let mut places = sorted.clone();
            for partition in sorted.chunk_by(|&a, &b| key_of(a)[..*partition_keys] == key_of(b)[..*partition_keys]) {
                partition.iter().zip(1..).for_each(|(&row, place)| places[row] = place);
            }
            for (event, place) in self.events.iter().zip(places) {
                out.stage_all(event.row.values);
                out.stage(Value::Int(place as i64));
                let shape = shapes.get(event.row.shape, |shape| with_hidden(shape, std::slice::from_ref(column)));
                out.commit(shape, event.envelope);
            }
        } else {
            sorted.iter().for_each(|&row| out.push(self.events[row]));
        }
        self.events.clear();
        self.keys.clear();
    }
}

fn compare(keys: &[SortKey], first: &[Value], second: &[Value]) -> Ordering {
    let mut orders = keys.iter().zip(first).zip(second).map(|((key, a), b)| {
        a.is_null().cmp(&b.is_null()).then_with(|| if key.descending { b.cmp(a) } else { a.cmp(b) })
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Operator for Order {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let cx = self.environment.at(now);
        let mut result = Gathered::default();
        for piece in pieces(batch) {
            match piece {
                Piece::Entry(Entry::Row { event, .. }) => result.add(event, &mut self.keys, &cx, out),
                Piece::Entry(other) => out.push_entry(other),
                Piece::EndOfResult => result.emit(&self.keys, self.numbering.as_mut(), out),
            }
        }
        Ok(())
    }
}
