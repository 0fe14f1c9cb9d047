//! A table's rows, each in a numbered slot.
//!
//! Invariant: a row keeps its slot until it is removed, also across a restart. Indexes and the
//! journal know rows only by slot. Rows of equal columns share one shape, which is numbered too,
//! and which goes with its last row.

use std::sync::Arc;

use brooklet_core::data::{Column, RowRef, Shape, Value};
use foldhash::{HashMap, HashSet};

pub type Slot = u32;
pub type ShapeId = u32;

const VACANT: ShapeId = ShapeId::MAX;

/// What a row costs beyond [`RowRef::bytes`]: its entry in the key's index, with spare capacity.
const ROW_OVERHEAD: usize = 16;

struct Cell {
    values: Box<[Value]>,
    shape: ShapeId,
    is_dirty: bool,
}

#[derive(Default)]
pub struct Slab {
    cells: Vec<Cell>,
    vacant: Vec<Slot>,
    /// The slots that have changed since they were last saved, each once.
    dirty: Vec<Slot>,
    shapes: Shapes,
    row_bytes: usize,
}

impl Slab {
    /// Takes over saved rows, by slot.
    pub fn restore(&mut self, slot: Slot, row: Option<(&Arc<Shape>, Box<[Value]>)>) {
        while self.cells.len() <= slot as usize {
            self.cells.push(Cell { values: Box::default(), shape: VACANT, is_dirty: false });
        }
        self.set(slot, row);
    }

    pub fn finish_restoring(&mut self) {
        let end = self.cells.iter().rposition(|cell| cell.shape != VACANT).map_or(0, |last| last + 1);
        self.cells.truncate(end);
        self.cells.shrink_to_fit();
        self.vacant = (0..self.end()).rev().filter(|&slot| self.get(slot).is_none()).collect();
    }

    pub fn len(&self) -> usize {
        self.cells.len() - self.vacant.len()
    }

    /// One past the highest slot.
    pub fn end(&self) -> Slot {
        self.cells.len() as Slot
    }

    pub fn bytes(&self) -> usize {
        self.row_bytes + self.shapes.bytes
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.end()).filter(|&slot| self.cells[slot as usize].shape != VACANT)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<RowRef<'_>> {
        let cell = &self.cells[slot as usize];
        let (shape, _) = self.shapes.entries.get(cell.shape as usize)?.as_ref()?;
        Some(RowRef { shape, values: &cell.values })
    }

    /// The shape and values in a slot that is taken.
    #[inline]
    pub fn parts(&self, slot: Slot) -> (ShapeId, &[Value]) {
        let cell = &self.cells[slot as usize];
        (cell.shape, &cell.values)
    }

    /// Brings both ends of the row in a slot into the processor's cache, without a branch on what they hold.
    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        let values = &self.cells[slot as usize].values;
        std::hint::black_box([values.first(), values.last()].map(|value| value.is_some_and(Value::is_null)));
    }

    /// What holding `row` would add to [`Slab::bytes`].
    pub fn cost(&self, row: RowRef<'_>) -> usize {
        row_bytes(row) + if self.shapes.find(row.shape).is_some() { 0 } else { shape_bytes(row.shape) }
    }

    /// As [`Slab::cost`], counting a new shape once.
    pub fn cost_of_all<'a>(&self, rows: impl Iterator<Item = RowRef<'a>>) -> usize {
        let mut shapes = HashSet::default();
        rows.map(|row| if shapes.insert(row.shape) { self.cost(row) } else { row_bytes(row) }).sum()
    }

    /// What emptying `slot` would take from [`Slab::bytes`], at least.
    pub fn refund(&self, slot: Slot) -> usize {
        self.get(slot).map_or(0, row_bytes)
    }

    pub fn insert(&mut self, row: RowRef<'_>) -> Slot {
        let slot = self.vacant.pop().unwrap_or(self.end());
        self.restore(slot, Some((row.shape, row.values.into())));
        self.mark_dirty(slot);
        slot
    }

    pub fn replace(&mut self, slot: Slot, row: RowRef<'_>) {
        self.set(slot, Some((row.shape, row.values.into())));
        self.mark_dirty(slot);
    }

    pub fn remove(&mut self, slot: Slot) {
        self.set(slot, None);
        self.vacant.push(slot);
        self.mark_dirty(slot);
    }

    fn set(&mut self, slot: Slot, row: Option<(&Arc<Shape>, Box<[Value]>)>) {
        self.row_bytes -= self.refund(slot);
        let (shape, values) = row.map_or((VACANT, Box::default()), |(shape, values)| (self.shapes.hold(shape), values));
        let cell = &mut self.cells[slot as usize];
        self.shapes.release(cell.shape);
        cell.shape = shape;
        cell.values = values;
        self.row_bytes += self.refund(slot);
    }

    pub fn is_dirty(&self, slot: Slot) -> bool {
        self.cells[slot as usize].is_dirty
    }

    pub fn dirty_count(&self) -> usize {
        self.dirty.len()
    }

    pub fn mark_dirty(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.cells[slot as usize].is_dirty, true) {
            self.dirty.push(slot);
        }
    }

    /// A dirty slot, which now counts as clean.
    pub fn take_dirty(&mut self) -> Option<Slot> {
        let slot = self.dirty.pop()?;
        self.cells[slot as usize].is_dirty = false;
        if self.dirty.is_empty() {
            self.dirty.shrink_to(1024);
        }
        Some(slot)
    }
}

fn row_bytes(row: RowRef<'_>) -> usize {
    row.bytes() + ROW_OVERHEAD
}

/// It matters where devices use ids as keys, and so give each row a shape of its own.
fn shape_bytes(shape: &Shape) -> usize {
    let column_bytes = |column: &Column| size_of::<Column>() + 4 + column.name.len();
    128 + shape.columns().iter().map(column_bytes).sum::<usize>()
}

#[derive(Default)]
struct Shapes {
    /// Each with the number of its rows.
    entries: Vec<Option<(Arc<Shape>, usize)>>,
    ids: HashMap<Arc<Shape>, ShapeId>,
    vacant: Vec<ShapeId>,
    latest: ShapeId,
    bytes: usize,
}

impl Shapes {
    #[inline]
    fn find(&self, shape: &Arc<Shape>) -> Option<ShapeId> {
        match self.entries.get(self.latest as usize) {
            Some(Some((latest, _))) if Arc::ptr_eq(latest, shape) => Some(self.latest),
            _ => self.ids.get(shape).copied(),
        }
    }

    fn hold(&mut self, shape: &Arc<Shape>) -> ShapeId {
        let id = self.find(shape).unwrap_or_else(|| {
            let id = self.vacant.pop().unwrap_or(self.entries.len() as ShapeId);
            self.entries.resize(self.entries.len().max(id as usize + 1), None);
            self.ids.insert(shape.clone(), id);
            self.bytes += shape_bytes(shape);
            id
        });
        let (held, rows) = self.entries[id as usize].get_or_insert_with(|| (shape.clone(), 0));
        // The writer's own copy takes over, so that its next row is found by one comparison.
        if !Arc::ptr_eq(held, shape) {
            *held = shape.clone();
        }
        *rows += 1;
        self.latest = id;
        id
    }

    fn release(&mut self, id: ShapeId) {
        let Some(Some((shape, rows))) = self.entries.get_mut(id as usize) else { return };
        *rows -= 1;
        if *rows == 0 {
            self.bytes -= shape_bytes(shape);
            self.ids.remove(shape);
            self.entries[id as usize] = None;
            self.vacant.push(id);
        }
    }
}
