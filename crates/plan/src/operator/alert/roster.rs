//! The devices that a table says should be reporting.
//!
//! Invariant: a table that cannot be read is never taken for an empty one.

use std::sync::Arc;

use brooklet_core::data::{Column, Envelope, EventRef, Key, Part, Row, RowError, RowRef, Shape, ShapeMemo, Text};
use brooklet_expr::{Context, Expr};
use brooklet_table::{Lookup, Matches};
use indexmap::IndexSet;

pub struct Roster {
    /// Answers with every row.
    pub everyone: Arc<dyn Lookup>,
    /// By `key`.
    pub by_key: Arc<dyn Lookup>,
    pub key: Vec<Text>,
    /// Each column of the stream that the join equates with one of the table, and that column.
    pub echoes: Vec<(Column, Text)>,
    pub listing: Listing,
}

/// Which of the table's rows count.
pub struct Listing {
    part: Part,
    condition: Option<Expr>,
    /// The table's shapes, as they are in a joined row.
    shapes: ShapeMemo<Arc<Shape>>,
}

impl Listing {
    pub fn new(part: Part, condition: Option<Expr>) -> Self {
        Self { part, condition, shapes: ShapeMemo::default() }
    }

    /// The row with its columns in the table's part, if it counts.
    fn admit<'a>(&'a mut self, row: RowRef<'a>, cx: &Context<'_>) -> Result<Option<RowRef<'a>>, RowError> {
        let Self { part, condition, shapes } = self;
        let moved = |it: &Column| Column { part: if it.part == Part::HIDDEN { it.part } else { *part }, ..it.clone() };
        let shape = shapes.get(row.shape, |shape| Shape::new(shape.columns().iter().map(moved)));
        let event = EventRef { row: RowRef { shape, values: row.values }, envelope: Envelope::at(cx.now) };
        Ok(condition.as_mut().map_or(Ok(true), |condition| condition.test(event, cx))?.then_some(event.row))
    }
}

impl Roster {
    /// Every key, or `None` if the table is not at hand. `fault` is the first thing that went wrong.
    pub fn call(&mut self, cx: &Context<'_>, fault: &mut Option<RowError>) -> Option<IndexSet<Key>> {
        let Self { everyone, key, listing, .. } = self;
        let mut listed = None;
        let fetch = everyone.probe_or_fetch(&[], &mut |matches| match matches {
            Matches::Failed(error) => *fault = Some(error.clone()),
            Matches::Absent => listed = Some(IndexSet::new()),
            Matches::Found(rows) => {
                let key_of = |&row: &RowRef<'_>| {
                    listing.admit(row, cx).map_err(|error| _ = fault.get_or_insert(error)).ok()??;
                    key.iter().map(|name| row.get(name).filter(|it| !it.is_null()).cloned()).collect::<Option<Key>>()
                };
                listed = Some(rows.iter().filter_map(key_of).collect());
            }
        });
        if let Some(fetch) = fetch {
            fault.clone_from(&fetch.outage.borrow());
        }
        listed
    }

    /// The device's row as the table has it now, joined with its last reading. `None` if it is listed no more.
    pub fn row_of(&mut self, key: &Key, latest: Option<RowRef<'_>>, cx: &Context<'_>) -> Option<Row> {
        let listing = &mut self.listing;
        let mut listed = None;
        let part = listing.part;
        self.by_key.probe(key, &mut |matches| {
            listed = match matches {
                Matches::Found(rows) => rows.iter().find_map(|&row| Some(listing.admit(row, cx).ok()??.to_row())),
                Matches::Absent => None,
                // An alert with only its key is better than none.
                Matches::Failed(_) => {
                    let columns = self.key.iter().map(|name| Column { name: name.clone(), part });
                    Some(Row::new(Shape::new(columns), &key[..]))
                }
            }
        });
        let listed = listed?;
        let cells = |row: RowRef<'_>| row.shape.columns().iter().cloned().zip(row.values.to_vec()).collect::<Vec<_>>();
        let echo = |(column, name): &(Column, Text)| Some((column.clone(), listed.get(name)?.clone()));
        let of_stream = latest.map_or_else(|| self.echoes.iter().filter_map(echo).collect(), cells);
        let of_table = cells(listed.view()).into_iter().filter(|(column, _)| column.part == part);
        let (columns, values): (Vec<_>, Vec<_>) =
            of_stream.into_iter().filter(|(column, _)| column.part != part).chain(of_table).unzip();
        Some(Row::new(Shape::new(columns), values))
    }
}
