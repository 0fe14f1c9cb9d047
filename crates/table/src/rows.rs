//! A slab and its indexes, kept in step.
//!
//! Invariant: every row has a key without nulls, which no other row has, and the rows stay within
//! the table's limit. An operation that would break that changes nothing.

use std::sync::Arc;

use brooklet_core::data::{Row, RowError, RowRef, StateError, Text, Value};
use brooklet_core::memory::Account;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::index::{Index, VacantSlot};
use super::slab::{Slab, Slot};

/// What a row takes beyond what `limits.table_bytes` measures: spare room in the slab and the indexes, and rounding.
const ROW_SLACK_BYTES: usize = 80;

pub struct Rows {
    pub slab: Slab,
    primary: Index,
    /// Each with the number of its users.
    secondary: Vec<(Index, usize)>,
    limit: usize,
    /// `None` for a table outside an engine, or a query's own copy.
    memory: Option<Account>,
}

impl Rows {
    pub fn new(key: Arc<[Text]>, slab: Slab, limit: usize) -> Result<Self, StateError> {
        let mut primary = Index::unique(key);
        for slot in slab.slots() {
            let place = primary.place_of(&slab, slot).filter(|place| place.taken_by.is_none());
            primary.add(&slab, slot, Some(place.ok_or(StateError("a row has no key of its own"))?));
        }
        Ok(Self { slab, primary, secondary: Vec::new(), limit, memory: None })
    }

    pub fn empty(key: Arc<[Text]>, limit: usize) -> Self {
        Self { slab: Slab::default(), primary: Index::unique(key), secondary: Vec::new(), limit, memory: None }
    }

    pub fn counted_in(self, memory: Account) -> Self {
        memory.start_with(self.slab.bytes() + self.slack());
        Self { memory: Some(memory), ..self }
    }

    /// Tells the memory budget what a change has left.
    pub fn count_memory(&self) {
        self.memory.iter().for_each(|memory| memory.set(self.slab.bytes() + self.slack()));
    }

    fn slack(&self) -> usize {
        self.slab.len() * ROW_SLACK_BYTES
    }

    fn indexes(&self) -> impl Iterator<Item = &Index> {
        std::iter::once(&self.primary).chain(self.secondary.iter().map(|(index, _)| index))
    }

    /// `columns` are sorted and distinct, here and below.
    pub fn index(&self, columns: &[Text]) -> Option<&Index> {
        self.indexes().find(|index| **index.columns() == *columns)
    }

    pub fn hold_index(&mut self, columns: &Arc<[Text]>) {
        if let Some((_, users)) = self.secondary.iter_mut().find(|(index, _)| index.columns() == columns) {
            *users += 1;
        } else if self.primary.columns() != columns {
            let mut index = Index::shared(columns.clone());
            for slot in self.slab.slots() {
                let place = index.place_of(&self.slab, slot);
                index.add(&self.slab, slot, place);
            }
            self.secondary.push((index, 1));
        }
    }

    pub fn release_index(&mut self, columns: &Arc<[Text]>) {
        self.secondary.retain_mut(|(index, users)| {
            *users -= usize::from(index.columns() == columns);
            *users > 0
        });
    }

    /// Visits the rows that meet all the equalities, in the order of their slots.
    pub fn select(&self, equalities: &[(Text, Value)], mut visit: impl FnMut(Slot, RowRef<'_>)) {
        let check = |slot| {
            self.slab.get(slot).filter(|row| meets(*row, equalities)).into_iter().for_each(|row| visit(slot, row));
        };
        match self.indexed_slots(equalities) {
            Some(slots) => slots.into_iter().for_each(check),
            None => self.slab.slots().for_each(check),
        }
    }

    /// In rising order, the only slots whose rows can meet the equalities, if an index tells.
    pub fn indexed_slots(&self, equalities: &[(Text, Value)]) -> Option<SmallVec<[Slot; 8]>> {
        let wanted = |column: &Text| equalities.iter().find(|(name, _)| name == column).map(|(_, value)| value);
        let index = self.indexes().find(|index| index.columns().iter().all(|column| wanted(column).is_some()))?;
        let key = index.columns().iter().filter_map(wanted);
        let first = index.hash(key.clone()).and_then(|hash| index.find(&self.slab, hash, key));
        let mut slots: SmallVec<[Slot; 8]> = first.into_iter().flat_map(|first| index.ring(first)).collect();
        slots.sort_unstable();
        Some(slots)
    }

    /// The row that has the key of `row`.
    pub fn find(&mut self, row: RowRef<'_>) -> Result<Option<RowRef<'_>>, RowError> {
        Ok(self.place(row)?.taken_by.and_then(|slot| self.slab.get(slot)))
    }

    /// Puts back a row that was here, whatever the limit.
    pub fn restore(&mut self, row: RowRef<'_>) -> Result<(), RowError> {
        self.place(row).map(|place| self.put(row, place))
    }

    pub fn upsert(&mut self, row: RowRef<'_>) -> Result<(), RowError> {
        let place = self.place(row)?;
        self.check_room(self.slab.cost(row), place.taken_by.map_or(0, |slot| self.slab.refund(slot)))?;
        self.put(row, place);
        Ok(())
    }

    /// Deleting a key that is not there is no error.
    pub fn delete(&mut self, row: RowRef<'_>, key_field: Option<&str>) -> Result<(), RowError> {
        let found = match self.place(row) {
            Ok(place) => place.taken_by,
            Err(keyless) => {
                let value = key_field.filter(|_| self.primary.columns().len() == 1).and_then(|name| row.get(name));
                let hash = value.and_then(|value| self.primary.hash([value].into_iter())).ok_or(keyless)?;
                self.primary.find(&self.slab, hash, value.into_iter())
            }
        };
        found.into_iter().for_each(|slot| self.remove(slot));
        Ok(())
    }

    /// Upserts all the rows or none. Of several with one key the last wins.
    pub fn upsert_all(&mut self, rows: &[Row]) -> Result<(), RowError> {
        let mut last = HashMap::default();
        for row in rows {
            let taken_by = self.place(row.view())?.taken_by;
            last.insert(self.key_of(row.view()), (row, taken_by));
        }
        let freed = last.values().filter_map(|&(_, taken_by)| taken_by).map(|slot| self.slab.refund(slot)).sum();
        self.check_room(self.slab.cost_of_all(last.values().map(|(row, _)| row.view())), freed)?;
        rows.iter().try_for_each(|row| self.place(row.view()).map(|place| self.put(row.view(), place)))
    }

    /// As `upsert_all`, and then deletes every other row and says how many those were.
    pub fn replace_all(&mut self, rows: &[Row]) -> Result<usize, RowError> {
        self.upsert_all(rows)?;
        let kept: HashSet<Slot> = rows.iter().filter_map(|row| self.place(row.view()).ok()?.taken_by).collect();
        let others: Vec<Slot> = self.slab.slots().filter(|slot| !kept.contains(slot)).collect();
        others.iter().for_each(|&slot| self.remove(slot));
        Ok(others.len())
    }

    /// Replaces or deletes all the rows in these slots, which are in rising order, or none of them.
    /// Keys need only be unique afterwards, so rows may swap theirs.
    pub fn change_all(&mut self, changes: &[(Slot, Option<Row>)]) -> Result<(), RowError> {
        let is_changing = |slot| changes.binary_search_by_key(&slot, |change| change.0).is_ok();
        let replacements = || changes.iter().filter_map(|(slot, row)| Some((*slot, row.as_ref()?.view())));
        let mut keys = HashSet::default();
        let mut leaving: Vec<Slot> = changes.iter().filter(|change| change.1.is_none()).map(|it| it.0).collect();
        for (slot, row) in replacements() {
            let taken_by = self.place(row)?.taken_by;
            if !keys.insert(self.key_of(row)) || taken_by.is_some_and(|other| !is_changing(other)) {
                return Err(self.key_clash(row));
            }
            leaving.extend((taken_by != Some(slot)).then_some(slot));
        }
        let freed = changes.iter().map(|change| self.slab.refund(change.0)).sum();
        self.check_room(self.slab.cost_of_all(replacements().map(|(_, row)| row)), freed)?;
        leaving.into_iter().for_each(|slot| self.remove(slot));
        replacements().try_for_each(|(_, row)| self.place(row).map(|place| self.put(row, place)))
    }

    /// From the last slot down, so that new rows take the slots in rising order again.
    pub fn clear(&mut self) {
        self.slab.slots().collect::<Vec<_>>().into_iter().rev().for_each(|slot| self.remove(slot));
    }

    fn remove(&mut self, slot: Slot) {
        self.primary.remove(&self.slab, slot);
        self.secondary.iter_mut().for_each(|(index, _)| index.remove(&self.slab, slot));
        self.slab.remove(slot);
    }

    fn put(&mut self, row: RowRef<'_>, place: VacantSlot) {
        let slab = &mut self.slab;
        let Some(slot) = place.taken_by else {
            let slot = slab.insert(row);
            self.primary.add(slab, slot, Some(place));
            for (index, _) in &mut self.secondary {
                let place = index.place(slab, row);
                index.add(slab, slot, place);
            }
            return;
        };
        // Devices often repeat themselves, and a row that is as it was need not wear the disk.
        if slab.get(slot).is_some_and(|old| is_identical(old, row)) {
            return;
        }
        let mut places: SmallVec<[_; 2]> = SmallVec::new();
        for (index, _) in &mut self.secondary {
            let place = index.place(slab, row);
            let stays = place.as_ref().is_some_and(|place| index.is_at(slab, slot, place));
            if !stays {
                index.remove(slab, slot);
            }
            places.push((place, stays));
        }
        slab.replace(slot, row);
        self.primary.keep(slab, slot, place);
        for ((index, _), (place, stays)) in self.secondary.iter_mut().zip(places) {
            match place {
                Some(place) if stays => index.keep(slab, slot, place),
                place => index.add(slab, slot, place),
            }
        }
    }

    fn place(&mut self, row: RowRef<'_>) -> Result<VacantSlot, RowError> {
        self.primary.place(&self.slab, row).ok_or_else(|| {
            let columns = self.primary.columns().iter();
            let column = columns.map(Text::as_str).find(|name| row.get(name).is_none_or(Value::is_null)).unwrap_or("");
            let state = if row.get(column).is_some() { "null" } else { "missing" };
            RowError::new(format!("the table's key column `{column}` is {state}; give every row a value for it"))
        })
    }

    fn key_of<'a>(&self, row: RowRef<'a>) -> SmallVec<[&'a Value; 2]> {
        self.primary.columns().iter().filter_map(|name| row.get(name)).collect()
    }

    fn key_clash(&self, row: RowRef<'_>) -> RowError {
        let parts = self.primary.columns().iter().zip(self.key_of(row));
        let key: Vec<_> = parts.map(|(name, value)| format!("`{name}` is {}", value.describe())).collect();
        RowError::new(format!("two rows would have the key in which {}; nothing was changed", key.join(" and ")))
    }

    /// A change that does not grow the table is allowed even past the limit, which may have been lowered.
    fn check_room(&self, added: usize, freed: usize) -> Result<(), RowError> {
        let limit = self.limit;
        let has_slots = (self.slab.len() as u64) < u64::from(Slot::MAX / 2);
        if added <= freed {
            return Ok(());
        }
        let bytes = self.slab.bytes() + added - freed;
        if has_slots && bytes <= limit {
            return self
                .memory
                .as_ref()
                .map_or(Ok(()), |memory| memory.grow_to(bytes + self.slack()))
                .map_err(RowError::new);
        }
        Err(RowError::new(format!("the table is full at {limit} bytes; delete rows, or raise `limits.table_bytes`")))
    }
}

/// Null meets nothing.
pub fn meets(row: RowRef<'_>, equalities: &[(Text, Value)]) -> bool {
    equalities.iter().all(|(name, value)| !value.is_null() && row.get(name) == Some(value))
}

/// Stricter than `==`, for which 7 and 7.0 are the same. It may miss rows that are identical.
fn is_identical(old: RowRef<'_>, new: RowRef<'_>) -> bool {
    let same = |(old, new): (&Value, &Value)| match (old, new) {
        (Value::Float(old), Value::Float(new)) => old.to_bits() == new.to_bits(),
        (Value::Time(_) | Value::Array(_) | Value::Object(_), _) => false,
        _ => std::mem::discriminant(old) == std::mem::discriminant(new) && old == new,
    };
    old.shape == new.shape && old.values.iter().zip(new.values).all(same)
}
