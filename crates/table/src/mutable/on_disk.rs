//! A mutable stream's rows on disk, in the order of their keys.
//!
//! Invariant: each row has one entry under its key, and exactly one in each index, all written in
//! one transaction. An index's entry is the indexed values and then the row's key; its value says
//! where that key starts.

use std::sync::Arc;

use brooklet_core::data::{RowError, RowRef, Shape, StateReader, StateWriter, Text, Value};
use brooklet_store::{StoreError, Tree, TreeReader, TreeWriter};
use tokio::sync::Notify;

use super::encoding::{extend_key, read_row, start_key, write_row};
use super::storage::{Equalities, RowVisitor, Storage, Verdict, Work, Writer, meets};
use super::{StreamLayout, stored_shape};
use crate::keyed::PIECE_ROWS;
use crate::{Lookup, Matches};

/// A piece of a scan ends here even with few rows, so that wide rows cannot fill the memory.
const PIECE_BYTES: usize = 1 << 20;

pub struct OnDisk {
    tree: Arc<Tree>,
    layout: Arc<StreamLayout>,
    /// Bounds the rows that one key of a join may match.
    match_bytes: usize,
    dirtied: Arc<Notify>,
}

/// Buffers that serve one search after another.
#[derive(Default)]
struct Search {
    prefix: Vec<u8>,
    key: Vec<u8>,
    row: Vec<Value>,
}

impl OnDisk {
    pub fn new(tree: Arc<Tree>, layout: Arc<StreamLayout>, match_bytes: usize, dirtied: Arc<Notify>) -> Self {
        Self { tree, layout, match_bytes, dirtied }
    }

    fn decode(&self, bytes: &[u8], row: &mut Vec<Value>) -> Result<(), StoreError> {
        row.clear();
        read_row(bytes, self.layout.stride(), row).map_err(|damage| self.tree.damaged(damage.0))
    }

    /// Visits the rows that meet the equalities while `visit` says so. It may take their values.
    fn find(
        &self,
        reader: &TreeReader<'_>,
        equalities: Equalities<'_>,
        Search { prefix, key, row }: &mut Search,
        mut visit: impl FnMut(&mut Vec<Value>) -> bool,
    ) -> Result<(), StoreError> {
        let known: smallvec::SmallVec<[usize; 4]> = equalities.iter().map(|(position, _)| *position).collect();
        let access = self.layout.access(&known);
        let wanted = |column: &usize| equalities.iter().find(|(position, _)| position == column).map(|it| &it.1);
        start_key(prefix, access.map_or(0, |access| access.order));
        extend_key(prefix, access.iter().flat_map(|access| access.prefix).filter_map(wanted));
        let mut offer = |bytes: &[u8]| self.decode(bytes, row).map(|()| !meets(row, equalities) || visit(row));
        match access {
            Some(access) if self.layout.is_whole_key(access) => reader.get(prefix, offer)?.transpose().map(drop),
            Some(access) if access.order > 0 => reader.scan(prefix, |entry, start| {
                let lost = || self.tree.damaged("an index names a row that is not there");
                let start: usize = StateReader::new(start).get().map_err(|_| lost())?;
                start_key(key, 0);
                key.extend_from_slice(entry.get(start..).ok_or_else(lost)?);
                reader.get(key, &mut offer)?.ok_or_else(lost)?
            }),
            _ => reader.scan(prefix, |_, bytes| offer(bytes)),
        }
    }

    fn for_each(&self, equalities: Equalities<'_>, visit: impl FnMut(&mut Vec<Value>) -> bool) -> Result<(), RowError> {
        let reader = self.tree.read().map_err(RowError::from)?;
        self.find(&reader, equalities, &mut Search::default(), visit).map_err(RowError::from)
    }
}

fn bytes_of(row: &[Value]) -> usize {
    size_of_val(row) + row.iter().map(Value::heap_bytes).sum::<usize>()
}

impl Storage for OnDisk {
    fn len(&self) -> usize {
        let entries = self.tree.read().and_then(|reader| reader.entry_count()).unwrap_or(0);
        entries as usize / (1 + self.layout.indexes.len())
    }

    fn scan(&self, equalities: Equalities<'_>, take: &mut dyn FnMut(&[Value]) -> bool) -> Result<(), RowError> {
        let mut piece = Vec::new();
        let mut bytes = 0;
        self.for_each(equalities, |row| {
            bytes += bytes_of(row);
            piece.append(row);
            if bytes < PIECE_BYTES && piece.len() < PIECE_ROWS * self.layout.stride() {
                return true;
            }
            bytes = 0;
            take(piece.drain(..).as_slice())
        })?;
        if !piece.is_empty() {
            take(&piece);
        }
        Ok(())
    }

    fn lookup(self: Arc<Self>, columns: &[Text]) -> Arc<dyn Lookup> {
        let positions = columns.iter().map(|column| self.layout.position(column)).collect();
        let refusal = self.layout.check_join(columns).err().map(RowError::new);
        Arc::new(DiskLookup { shape: stored_shape(&self.layout), positions, refusal, storage: self })
    }

    fn write(&self, is_atomic: bool, work: Work<'_>) -> Result<(), RowError> {
        let run = |entries: &mut TreeWriter<'_>| {
            let (key, entry, old, encoded) = Default::default();
            work(&mut DiskWriter { storage: self, entries, key, entry, old, encoded })
        };
        let outcome = if is_atomic { self.tree.write_all(run) } else { self.tree.write(run) };
        self.dirtied.notify_one();
        outcome.map_err(RowError::from)?
    }
}

struct DiskLookup {
    storage: Arc<OnDisk>,
    shape: Arc<Shape>,
    /// `None` for a column that the stream does not have.
    positions: Vec<Option<usize>>,
    refusal: Option<RowError>,
}

impl DiskLookup {
    fn gather(
        &self,
        reader: &TreeReader<'_>,
        key: &[Value],
        search: &mut Search,
        found: &mut Vec<Value>,
    ) -> Result<(), RowError> {
        let pair =
            |(position, value): (&Option<usize>, &Value)| position.zip((!value.is_null()).then(|| value.clone()));
        let equalities: Option<smallvec::SmallVec<[_; 2]>> = self.positions.iter().zip(key).map(pair).collect();
        let (Some(equalities), limit, mut bytes) = (equalities, self.storage.match_bytes, 0) else { return Ok(()) };
        let keep = |row: &mut Vec<Value>| {
            bytes += bytes_of(row);
            found.append(row);
            bytes <= limit
        };
        self.storage.find(reader, &equalities, search, keep).map_err(RowError::from)?;
        if bytes > limit {
            let name = &self.storage.layout.name;
            let remedy = "join on more columns, or raise `limits.state_bytes`";
            return Err(RowError::new(format!("one key matches more than {limit} bytes of `{name}`; {remedy}")));
        }
        Ok(())
    }
}

impl Lookup for DiskLookup {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let width = self.positions.len();
        let reader = match self.refusal.clone().map_or_else(|| self.storage.tree.read().map_err(RowError::from), Err) {
            Ok(reader) => reader,
            Err(error) => {
                return (0..keys.len().checked_div(width).unwrap_or(1)).for_each(|_| answer(Matches::Failed(&error)));
            }
        };
        let mut search = Search::default();
        let mut found = Vec::new();
        for key in keys.chunks_exact(width) {
            found.clear();
            match self.gather(&reader, key, &mut search, &mut found) {
                Err(error) => answer(Matches::Failed(&error)),
                Ok(()) if found.is_empty() => answer(Matches::Absent),
                Ok(()) => {
                    let rows = found.chunks_exact(self.shape.len()).map(|values| RowRef { shape: &self.shape, values });
                    answer(Matches::Found(&rows.collect::<smallvec::SmallVec<[_; 8]>>()));
                }
            }
        }
    }
}

struct DiskWriter<'a, 'b> {
    storage: &'a OnDisk,
    entries: &'a mut TreeWriter<'b>,
    key: Vec<u8>,
    entry: Vec<u8>,
    old: Vec<Value>,
    encoded: StateWriter,
}

impl DiskWriter<'_, '_> {
    fn try_change(
        &mut self,
        row: &[Value],
        decide: &mut dyn FnMut(Option<&[Value]>) -> Verdict,
    ) -> Result<Verdict, StoreError> {
        let Self { storage, entries, key, entry, old, encoded } = self;
        start_key(key, 0);
        extend_key(key, storage.layout.key.iter().map(|&position| &row[position]));
        let old = entries.get(key, |bytes| storage.decode(bytes, old))?.transpose()?.map(|()| &old[..]);
        let verdict = decide(old);
        if verdict == Verdict::Keep {
            return Ok(verdict);
        }
        let new = (verdict == Verdict::Put).then_some(row);
        entries.set(key, new.map(|new| write_row(encoded, new)))?;
        for (columns, order) in storage.layout.indexes.iter().zip(1..) {
            if old.zip(new).is_some_and(|(old, new)| columns.iter().all(|&column| old[column] == new[column])) {
                continue;
            }
            for (row, is_new) in [(old, false), (new, true)] {
                let Some(row) = row else { continue };
                start_key(entry, order);
                extend_key(entry, columns.iter().map(|&position| &row[position]));
                encoded.clear();
                encoded.put(&entry.len());
                entry.extend_from_slice(&key[1..]);
                entries.set(entry, is_new.then(|| encoded.as_bytes()))?;
            }
        }
        Ok(verdict)
    }
}

impl Writer for DiskWriter<'_, '_> {
    fn change(
        &mut self,
        row: &[Value],
        decide: &mut dyn FnMut(Option<&[Value]>) -> Verdict,
    ) -> Result<Verdict, RowError> {
        self.try_change(row, decide).map_err(RowError::from)
    }

    fn for_each(&mut self, equalities: Equalities<'_>, visit: RowVisitor<'_>) -> Result<(), RowError> {
        let storage = self.storage;
        let mut outcome = Ok(());
        storage.for_each(equalities, |row| {
            outcome = visit(self, row);
            outcome.is_ok()
        })?;
        outcome
    }
}
