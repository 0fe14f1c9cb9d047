//! A mutable stream's rows in memory, saved as those of any keyed table are.

use std::sync::Arc;

use brooklet_core::data::{RowError, RowRef, Shape, Text, Value};

use super::storage::{Equalities, RowVisitor, Storage, Verdict, Work, Writer};
use super::{StreamLayout, stored_shape};
use crate::Lookup;
use crate::memory::{MemoryTable, sorted_and_distinct};
use crate::rows::Rows;

pub struct InMemory {
    table: Arc<MemoryTable>,
    shape: Arc<Shape>,
}

impl InMemory {
    pub fn new(table: Arc<MemoryTable>, layout: &StreamLayout) -> Self {
        for index in &layout.indexes {
            table.rows.write().hold_index(&sorted_and_distinct(&layout.names(index)));
        }
        Self { table, shape: stored_shape(layout) }
    }
}

fn by_name(shape: &Shape, equalities: Equalities<'_>) -> Vec<(Text, Value)> {
    equalities.iter().map(|(position, value)| (shape.columns()[*position].name.clone(), value.clone())).collect()
}

impl Storage for InMemory {
    fn len(&self) -> usize {
        self.table.len()
    }

    fn scan(&self, equalities: Equalities<'_>, take: &mut dyn FnMut(&[Value]) -> bool) -> Result<(), RowError> {
        let add = |piece: &mut Vec<Value>, row: RowRef<'_>| piece.extend_from_slice(row.values);
        self.table.scan(&by_name(&self.shape, equalities), add, |piece| take(&piece));
        Ok(())
    }

    fn lookup(self: Arc<Self>, columns: &[Text]) -> Arc<dyn Lookup> {
        self.table.lookup(columns)
    }

    fn write(&self, is_atomic: bool, work: Work<'_>) -> Result<(), RowError> {
        self.table.write(|rows| {
            let mut writer = MemoryWriter { rows, shape: &self.shape, undo: is_atomic.then(Vec::new) };
            work(&mut writer).inspect_err(|_| {
                for (verdict, values) in writer.undo.take().into_iter().flatten().rev() {
                    let row = RowRef { shape: &self.shape, values: &values };
                    // Cannot fail: each of these rows has had its place before.
                    _ = if verdict == Verdict::Put { writer.rows.restore(row) } else { writer.rows.delete(row, None) };
                }
            })
        })
    }
}

struct MemoryWriter<'a> {
    rows: &'a mut Rows,
    shape: &'a Arc<Shape>,
    /// What would take back each change so far.
    undo: Option<Vec<(Verdict, Box<[Value]>)>>,
}

impl Writer for MemoryWriter<'_> {
    fn change(
        &mut self,
        values: &[Value],
        decide: &mut dyn FnMut(Option<&[Value]>) -> Verdict,
    ) -> Result<Verdict, RowError> {
        let row = RowRef { shape: self.shape, values };
        let old = self.rows.find(row)?.map(|old| old.values);
        let verdict = decide(old);
        if let Some(undo) = self.undo.as_mut().filter(|_| verdict != Verdict::Keep) {
            undo.push(old.map_or_else(|| (Verdict::Remove, values.into()), |old| (Verdict::Put, old.into())));
        }
        match verdict {
            Verdict::Keep => {}
            Verdict::Put => self.rows.upsert(row)?,
            Verdict::Remove => self.rows.delete(row, None)?,
        }
        Ok(verdict)
    }

    fn for_each(&mut self, equalities: Equalities<'_>, visit: RowVisitor<'_>) -> Result<(), RowError> {
        let mut slots = Vec::new();
        let mut row = Vec::new();
        self.rows.select(&by_name(self.shape, equalities), |slot, _| slots.push(slot));
        slots.into_iter().try_for_each(|slot| {
            self.rows.slab.parts(slot).1.clone_into(&mut row);
            visit(self, &row)
        })
    }
}
