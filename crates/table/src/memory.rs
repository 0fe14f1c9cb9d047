//! The rows of a keyed table in memory, shared between rules.
//!
//! Invariant: each call works on one state of the table, under one guard. Callbacks run under that
//! guard, so they must not call the table again. Nothing here waits for the disk.

use std::sync::Arc;

use brooklet_core::data::{Batch, Row, RowError, RowKind, RowRef, ShapeCache, Text, Value};
use parking_lot::{RwLock, RwLockReadGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::keyed::PIECE_ROWS;
use super::merge::overlaid;
use super::rows::{Rows, meets};
use super::{Change, Lookup, Matches};

/// How many keys go through each step of a probe together.
const PROBE_GROUP: usize = 64;

pub struct MemoryTable {
    pub(super) rows: RwLock<Rows>,
    dirtied: Arc<Notify>,
}

impl MemoryTable {
    pub(super) fn new(rows: Rows, dirtied: Arc<Notify>) -> Self {
        Self { rows: RwLock::new(rows), dirtied }
    }

    pub fn len(&self) -> usize {
        self.rows.read().slab.len()
    }

    /// Upserts or deletes each row. A delete that lacks the table's key goes by its `delete_key` column.
    pub fn apply(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        self.write(|rows| {
            for event in batch.events() {
                let outcome = match event.envelope.kind {
                    RowKind::Upsert => rows.upsert(event.row),
                    RowKind::Delete => rows.delete(event.row, delete_key),
                };
                errors.extend(outcome.err().map(|error| error.of(event.row)));
            }
        });
    }

    /// As [`MemoryTable::apply`], but an upsert keeps the stored columns that its row lacks.
    pub fn merge(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        let mut shapes = ShapeCache::default();
        self.write(|rows| {
            for event in batch.events() {
                let outcome = match event.envelope.kind {
                    RowKind::Upsert => {
                        let merged =
                            rows.find(event.row).map(|old| old.map(|old| overlaid(old, event.row, &mut shapes)));
                        merged.and_then(|merged| rows.upsert(merged.as_ref().map_or(event.row, Row::view)))
                    }
                    RowKind::Delete => rows.delete(event.row, delete_key),
                };
                errors.extend(outcome.err().map(|error| error.of(event.row)));
            }
        });
    }

    /// Gathers the rows that meet all the equalities into pieces, in an order that no index changes.
    /// `take` runs with no guard held, and says whether to go on.
    pub fn scan<P: Default>(
        &self,
        equalities: &[(Text, Value)],
        mut add: impl FnMut(&mut P, RowRef<'_>),
        mut take: impl FnMut(P) -> bool,
    ) {
        let mut rows = self.rows.read();
        let indexed = rows.indexed_slots(equalities);
        let everything = if indexed.is_some() { 0..0 } else { 0..rows.slab.end() };
        let mut slots = indexed.into_iter().flatten().chain(everything).peekable();
        while slots.peek().is_some() {
            let mut piece = P::default();
            let found = slots.by_ref().take(PIECE_ROWS).filter_map(|slot| rows.slab.get(slot));
            found.filter(|row| meets(*row, equalities)).for_each(|row| add(&mut piece, row));
            if !RwLockReadGuard::unlocked(&mut rows, || take(piece)) {
                return;
            }
        }
    }

    /// Makes all the changes or none, and returns their number.
    pub fn modify(
        &self,
        equalities: &[(Text, Value)],
        mut decide: impl FnMut(RowRef<'_>) -> Result<Change, RowError>,
    ) -> Result<usize, RowError> {
        self.write(|rows| {
            let mut outcome = Ok(Vec::new());
            rows.select(equalities, |slot, row| {
                let Ok(changes) = &mut outcome else { return };
                match decide(row) {
                    Ok(Change::Keep) => {}
                    Ok(Change::Delete) => changes.push((slot, None)),
                    Ok(Change::Replace(row)) => changes.push((slot, Some(row))),
                    Err(error) => outcome = Err(error),
                }
            });
            let changes = outcome?;
            rows.change_all(&changes).map(|()| changes.len())
        })
    }

    /// Columns other than the key get an index, which lasts as long as some lookup uses it. With no
    /// columns, a probe is answered once, with every row.
    pub fn lookup(self: &Arc<Self>, columns: &[Text]) -> Arc<dyn Lookup> {
        if columns.is_empty() {
            return Arc::new(EveryRow(self.clone()));
        }
        let indexed = sorted_and_distinct(columns);
        let first_position = |name: &Text| columns.iter().position(|column| column == name).unwrap_or(0);
        let order = indexed.iter().map(first_position).collect();
        let repeats = columns.iter().map(first_position).enumerate().filter(|(at, first)| at != first).collect();
        self.rows.write().hold_index(&indexed);
        Arc::new(TableLookup { table: self.clone(), indexed, width: columns.len(), order, repeats })
    }

    pub(super) fn write<T>(&self, change: impl FnOnce(&mut Rows) -> T) -> T {
        let mut rows = self.rows.write();
        let was_clean = rows.slab.dirty_count() == 0;
        let outcome = change(&mut rows);
        rows.count_memory();
        let turned_dirty = was_clean && rows.slab.dirty_count() > 0;
        drop(rows);
        if turned_dirty {
            self.dirtied.notify_one();
        }
        outcome
    }
}

pub(super) fn sorted_and_distinct(columns: &[Text]) -> Arc<[Text]> {
    let mut columns = columns.to_vec();
    columns.sort_unstable();
    columns.dedup();
    columns.into()
}

struct EveryRow(Arc<MemoryTable>);

impl Lookup for EveryRow {
    fn probe(&self, _keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let slab = &self.0.rows.read().slab;
        let rows: Vec<_> = slab.slots().filter_map(|slot| slab.get(slot)).collect();
        answer(if rows.is_empty() { Matches::Absent } else { Matches::Found(&rows) });
    }
}

struct TableLookup {
    table: Arc<MemoryTable>,
    indexed: Arc<[Text]>,
    /// How many values a caller's key has.
    width: usize,
    /// Where each indexed column is in a caller's key.
    order: Box<[usize]>,
    /// Pairs of positions that name one column, whose values must therefore agree.
    repeats: Box<[(usize, usize)]>,
}

impl TableLookup {
    #[inline]
    fn ordered<'a>(&'a self, key: &'a [Value]) -> impl Iterator<Item = &'a Value> + Clone {
        self.order.iter().map(|&position| &key[position])
    }
}

impl Lookup for TableLookup {
    /// Each step is a short loop of its own, so that the cache misses of many keys overlap.
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let rows = self.table.rows.read();
        let (slab, Some(index)) = (&rows.slab, rows.index(&self.indexed)) else { return };
        let mut matches: SmallVec<[RowRef<'_>; 8]> = SmallVec::new();
        for group in keys.chunks(PROBE_GROUP * self.width) {
            let keys = group.chunks_exact(self.width);
            let mut hashes = [None; PROBE_GROUP];
            let mut firsts = [None; PROBE_GROUP];
            for (hash, key) in hashes.iter_mut().zip(keys.clone()) {
                *hash = index.hash(self.ordered(key)).filter(|_| self.repeats.iter().all(|&(a, b)| key[a] == key[b]));
            }
            for (first, hash) in firsts.iter_mut().zip(&hashes[..keys.len()]) {
                *first = hash.and_then(|hash| index.guess(hash));
            }
            for &slot in firsts[..keys.len()].iter().flatten() {
                slab.prefetch(slot);
            }
            for ((first, hash), key) in firsts.iter_mut().zip(&hashes).zip(keys.clone()) {
                if first.is_some_and(|slot| !index.has_key(slab, slot, self.ordered(key))) {
                    *first = hash.and_then(|hash| index.find(slab, hash, self.ordered(key)));
                }
            }
            for first in &firsts[..keys.len()] {
                let Some(first) = *first else {
                    answer(Matches::Absent);
                    continue;
                };
                matches.clear();
                index.ring(first).filter_map(|slot| slab.get(slot)).for_each(|row| matches.push(row));
                answer(Matches::Found(&matches));
            }
        }
    }
}

impl Drop for TableLookup {
    fn drop(&mut self) {
        self.table.rows.write().release_index(&self.indexed);
    }
}
