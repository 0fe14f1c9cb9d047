//! Cuts a row down to the columns that its rule reads, for a window that keeps something of every event.

use std::sync::Arc;

use brooklet_core::data::{Column, Part, RowRef, Shape, ShapeMemo, Text, ValueList};

/// A copy of the latest row, with only its used and hidden columns.
#[derive(Debug)]
pub struct NarrowRow {
    used_columns: Vec<Text>,
    layouts: ShapeMemo<Layout>,
    shape: Arc<Shape>,
    values: ValueList,
}

#[derive(Debug)]
struct Layout {
    shape: Arc<Shape>,
    /// Where each of its columns is in the whole row.
    slots: Vec<usize>,
}

impl Layout {
    fn new(whole: &Shape, used_columns: &[Text]) -> Self {
        let columns = whole.columns();
        let is_kept = |column: &Column| column.part == Part::HIDDEN || used_columns.contains(&column.name);
        let slots: Vec<usize> = (0..columns.len()).filter(|&slot| is_kept(&columns[slot])).collect();
        Self { shape: Shape::new(slots.iter().map(|&slot| columns[slot].clone())), slots }
    }
}

impl NarrowRow {
    pub fn new(used_columns: Vec<Text>) -> Self {
        Self { used_columns, layouts: ShapeMemo::default(), shape: Shape::new([]), values: ValueList::default() }
    }

    #[inline]
    pub fn copy_from(&mut self, row: RowRef<'_>) {
        let layout = self.layouts.get(row.shape, |shape| Layout::new(shape, &self.used_columns));
        if !Arc::ptr_eq(&self.shape, &layout.shape) {
            self.shape = layout.shape.clone();
        }
        self.values.clear();
        self.values.extend_from_slots(row.values, &layout.slots);
    }

    #[inline]
    pub fn view(&self) -> RowRef<'_> {
        RowRef { shape: &self.shape, values: &self.values }
    }
}
