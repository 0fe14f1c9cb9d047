//! Finds the rules that want a row by the value of one column, so that a message costs by the rules
//! that it matches and not by the rules that exist.
//!
//! Invariant: a rule is spared only rows that it would have dropped in silence. It still gets
//! faults, and values of another type, since comparing those is an error that it must report.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, ShapeMemo, Text, Value};
use foldhash::HashMap;

use super::{Item, Reader};

/// With fewer values than this, sharing the whole batch is cheaper than copying rows out of it.
const WORTH_ROUTING: usize = 4;

pub struct EqualityIndex {
    column: Text,
    kind: Discriminant<Value>,
    slots: ShapeMemo<Option<usize>>,
    groups: HashMap<Value, Group>,
    /// The values whose groups have picked rows out of the batch in hand.
    touched: Vec<Value>,
}

struct Group {
    readers: Vec<Reader>,
    picked: Option<Box<Batch>>,
}

/// Values of one kind can be compared without an error.
fn kind_of(value: &Value) -> Discriminant<Value> {
    discriminant(if value.as_number().is_some() { &Value::Int(0) } else { value })
}

impl Group {
    fn pick(&mut self, value: &Value, entry: Entry<'_>, touched: &mut Vec<Value>) {
        let picked = self.picked.get_or_insert_with(|| {
            touched.push(value.clone());
            Box::default()
        });
        picked.push_entry(entry);
    }
}

impl EqualityIndex {
    pub fn new(column: &Text, value: &Value) -> Self {
        let (slots, groups, touched) = Default::default();
        Self { column: column.clone(), kind: kind_of(value), slots, groups, touched }
    }

    pub fn covers(&self, column: &Text, value: &Value) -> bool {
        self.column == *column && self.kind == kind_of(value)
    }

    pub fn insert(&mut self, value: Value, reader: Reader) {
        // Most values have one reader, and a vector would begin with room for four.
        let new_group = || Group { readers: Vec::with_capacity(1), picked: None };
        self.groups.entry(value).or_insert_with(new_group).readers.push(reader);
    }

    /// Returns whether any reader is left.
    pub fn remove(&mut self, reader: &Reader) -> bool {
        if let Some((_, value)) = &reader.equality
            && let Some(group) = self.groups.get_mut(value)
        {
            group.readers.retain(|known| !known.is(reader));
            if group.readers.is_empty() {
                self.groups.remove(value);
            }
        }
        !self.groups.is_empty()
    }

    pub fn route(&mut self, item: &Item, mut deliver: impl FnMut(&Reader, Item)) {
        let batch = match item {
            Item::Rows(batch) if self.groups.len() >= WORTH_ROUTING => batch,
            _ => {
                return self.groups.values().flat_map(|group| &group.readers).for_each(|it| deliver(it, item.clone()));
            }
        };
        for entry in batch.entries() {
            self.pick(entry);
        }
        for value in self.touched.drain(..) {
            let Some(Group { readers, picked }) = self.groups.get_mut(&value) else { continue };
            let Some(mut picked) = picked.take() else { continue };
            picked.hops = batch.hops;
            picked.position = batch.position;
            let picked = Arc::new(*picked);
            readers.iter().for_each(|reader| deliver(reader, Item::Rows(picked.clone())));
        }
    }

    fn pick(&mut self, entry: Entry<'_>) {
        if let Entry::Row { event, .. } = entry {
            let slot = *self.slots.get(event.row.shape, |shape| shape.find(&self.column));
            let Some(value) = slot.map(|slot| &event.row.values[slot]).filter(|value| !value.is_null()) else { return };
            if kind_of(value) == self.kind {
                return self.groups.get_mut(value).into_iter().for_each(|it| it.pick(value, entry, &mut self.touched));
            }
        }
        for (value, group) in &mut self.groups {
            group.pick(value, entry, &mut self.touched);
        }
    }
}
