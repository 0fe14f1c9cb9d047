//! A table with one row for each key, shared between rules: eKuiper's, or a mutable stream.
//!
//! Invariant: each write and each probe works on one state of the table. Callbacks may run under
//! the table's guard, so only that of [`KeyedTable::scan`] may call the table again.

use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, EventRef, Row, RowError, RowRef, Text, Value};

use super::Lookup;
use super::memory::{MemoryTable, sorted_and_distinct};
use super::mutable::MutableStream;
use super::rows::Rows;

/// How many rows a scan hands over at once.
pub(super) const PIECE_ROWS: usize = 4096;

/// What a statement does to one row.
#[derive(Clone, Debug)]
pub enum Change {
    Keep,
    Delete,
    Replace(Row),
}

pub struct KeyedTable {
    /// The name under which the rows are stored.
    pub(super) identity: Arc<str>,
    key: Arc<[Text]>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// Keeps each row as it came.
    Plain(Arc<MemoryTable>),
    Mutable(Box<MutableStream>),
}

impl KeyedTable {
    pub(super) fn new(identity: Arc<str>, key: &[Text], kind: Kind) -> Self {
        Self { identity, key: sorted_and_distinct(key), kind }
    }

    /// An empty table that belongs to no engine, and is never saved.
    pub fn unsaved(key: &[Text], limit: usize) -> Self {
        Self::new("".into(), key, Kind::Plain(unsaved(sorted_and_distinct(key), limit)))
    }

    /// Sorted by name.
    pub fn key(&self) -> &[Text] {
        &self.key
    }

    pub fn as_stream(&self) -> Option<&MutableStream> {
        match &self.kind {
            Kind::Plain(_) => None,
            Kind::Mutable(stream) => Some(stream),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// It counts the expired rows that have yet to be collected.
    pub fn len(&self) -> usize {
        match &self.kind {
            Kind::Plain(table) => table.len(),
            Kind::Mutable(stream) => stream.len(),
        }
    }

    /// Upserts or deletes each row. A delete that lacks the table's key goes by its `delete_key` column.
    pub fn apply(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        match &self.kind {
            Kind::Plain(table) => table.apply(batch, delete_key, errors),
            Kind::Mutable(stream) => stream.apply(batch, delete_key, errors),
        }
    }

    /// As [`KeyedTable::apply`], but an upsert keeps the stored columns that its row lacks.
    pub fn merge(&self, batch: &Batch, delete_key: Option<&str>, errors: &mut Vec<RowError>) {
        match &self.kind {
            Kind::Plain(table) => table.merge(batch, delete_key, errors),
            Kind::Mutable(stream) => stream.merge(batch, delete_key, errors),
        }
    }

    /// Upserts all the rows or none.
    pub fn insert_all(&self, rows: &[Row]) -> Result<(), RowError> {
        self.insert_counting(rows).map(drop)
    }

    /// As [`KeyedTable::insert_all`], and says how many rows did not lose to a higher version.
    pub fn insert_counting(&self, rows: &[Row]) -> Result<usize, RowError> {
        match &self.kind {
            Kind::Plain(table) => table.write(|table| table.upsert_all(rows)).map(|()| rows.len()),
            Kind::Mutable(stream) => stream.insert_all(rows),
        }
    }

    /// Returns false, and changes nothing, if a row has the key already.
    pub fn insert_new(&self, row: &Row) -> Result<bool, RowError> {
        match &self.kind {
            Kind::Plain(table) => table.write(|table| {
                if table.find(row.view())?.is_some() {
                    return Ok(false);
                }
                table.upsert(row.view()).map(|()| true)
            }),
            Kind::Mutable(stream) => stream.insert_new(row),
        }
    }

    /// As [`KeyedTable::insert_counting`], and in the same write deletes every other row. Also says how many those were.
    pub fn replace_all(&self, rows: &[Row]) -> Result<(usize, usize), RowError> {
        match &self.kind {
            Kind::Plain(table) => table.write(|table| table.replace_all(rows)).map(|deleted| (rows.len(), deleted)),
            Kind::Mutable(stream) => stream.replace_all(rows),
        }
    }

    /// Visits the rows that meet all the equalities.
    pub fn select(&self, equalities: &[(Text, Value)], mut visit: impl FnMut(RowRef<'_>)) -> Result<(), RowError> {
        self.scan(equalities, Envelope::default(), |piece| {
            piece.events().for_each(|event| visit(event.row));
            true
        })
    }

    /// Hands over the rows that meet all the equalities, a piece at a time, while `take` says so.
    /// No guard is held meanwhile, so a later piece from memory may show a later write.
    pub fn scan(
        &self,
        equalities: &[(Text, Value)],
        envelope: Envelope<'_>,
        mut take: impl FnMut(&Batch) -> bool,
    ) -> Result<(), RowError> {
        let add = |piece: &mut Batch, row: RowRef<'_>| piece.push(EventRef { row, envelope });
        match &self.kind {
            Kind::Plain(table) => table.scan(equalities, add, |piece| take(&piece)),
            Kind::Mutable(stream) => {
                let mut piece = Batch::default();
                stream.scan(equalities, |rows| {
                    piece.clear();
                    rows.for_each(|row| add(&mut piece, row));
                    take(&piece)
                })?;
            }
        }
        Ok(())
    }

    /// Makes all the changes or none, and returns their number.
    pub fn modify(
        &self,
        equalities: &[(Text, Value)],
        decide: impl FnMut(RowRef<'_>) -> Result<Change, RowError>,
    ) -> Result<usize, RowError> {
        match &self.kind {
            Kind::Plain(table) => table.modify(equalities, decide),
            Kind::Mutable(stream) => stream.modify(equalities, decide),
        }
    }

    /// With no columns, a probe is answered once, with every row. On disk, every probe fails unless
    /// the stream's layout allows a join by these columns.
    pub fn lookup(&self, columns: &[Text]) -> Arc<dyn Lookup> {
        match &self.kind {
            Kind::Plain(table) => table.lookup(columns),
            Kind::Mutable(stream) => stream.lookup(columns),
        }
    }

    /// A lookup in a copy of the table as it is now, which may take up to `limit` bytes.
    pub fn snapshot(&self, columns: &[Text], limit: usize) -> Result<Arc<dyn Lookup>, RowError> {
        let copy = unsaved(self.key.clone(), limit);
        match &self.kind {
            Kind::Mutable(stream) => stream.snapshot(&copy, columns),
            Kind::Plain(table) => {
                let slab = &table.rows.read().slab;
                let mut rows = slab.slots().filter_map(|slot| slab.get(slot));
                copy.write(|copy| rows.try_for_each(|row| copy.upsert(row))).map_err(|_| too_large_to_copy())?;
                Ok(copy.lookup(columns))
            }
        }
    }
}

fn unsaved(key: Arc<[Text]>, limit: usize) -> Arc<MemoryTable> {
    Arc::new(MemoryTable::new(Rows::empty(key, limit), Arc::default()))
}

pub(super) fn too_large_to_copy() -> RowError {
    RowError::new(
        "table() takes a snapshot, and this one would be larger than `limits.state_bytes`; \
         add SETTINGS join_algorithm = 'direct' to read the table itself",
    )
}
