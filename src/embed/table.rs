//! The tables of a [`Query`](super::Query).
//!
//! Invariant: a query's joins and every handle go through one slot for each name. So a table can be
//! registered or swapped at any time, and a row sees the old contents or the new, never a mix.

use std::fmt;
use std::sync::Arc;

use brooklet_core::data::{Batch, Envelope, RowError, RowKind, Text, Value};
use brooklet_core::settings::Limits;
use brooklet_table::{self as table, KeyedTable, Matches};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use super::rows::{Encoder, to_member};
use super::{BoxError, Error, Row};

/// A table that the program answers for itself, such as a database or a cache.
///
/// Any `Fn(&Row) -> Result<Vec<Row>, BoxError>` is one.
pub trait Lookup: Send + Sync + 'static {
    /// Returns the rows that match `key`, which holds a value for each of the table's columns in
    /// `ON`, and never a null. It is called during a push, on the pushing thread.
    ///
    /// No rows is a miss. An error fails the push, and is never taken for a miss.
    fn find(&self, key: &Row) -> Result<Vec<Row>, BoxError>;
}

impl<F: Fn(&Row) -> Result<Vec<Row>, BoxError> + Send + Sync + 'static> Lookup for F {
    fn find(&self, key: &Row) -> Result<Vec<Row>, BoxError> {
        self(key)
    }
}

/// A handle on a table of a [`Query`](crate::Query). Clones may be used from any thread.
///
/// It follows the table's name, so it stays valid when the table is registered again. A change is
/// seen by every row that is pushed after it.
#[derive(Clone)]
pub struct Table(Arc<Slot>);

struct Slot {
    name: Text,
    limits: Limits,
    /// The columns that each join with the table looks up.
    joins: Mutex<Vec<Vec<Text>>>,
    contents: RwLock<Option<Arc<Contents>>>,
    encoder: Mutex<Encoder>,
}

struct Contents {
    /// `None` for a program's own lookup.
    rows: Option<Arc<KeyedTable>>,
    /// One for each join.
    lookups: Vec<Arc<dyn table::Lookup>>,
}

impl Table {
    /// Adds `row`, in place of the row that has its key.
    pub fn upsert(&self, row: impl Serialize) -> Result<(), Error> {
        self.apply(&row, RowKind::Upsert)
    }

    /// Deletes the row that has the key columns of `key`, as in `json!({"id": 7})`, if there is one.
    pub fn delete(&self, key: impl Serialize) -> Result<(), Error> {
        self.apply(&key, RowKind::Delete)
    }

    /// Swaps all the rows at once, and keeps the key. After an error the old rows stay.
    pub fn replace(&self, rows: impl IntoIterator<Item = impl Serialize>) -> Result<(), Error> {
        let key = self.contents().and_then(|contents| Some(contents.rows.as_ref()?.key().to_vec()));
        self.load(key, &self.encode(rows)?)
    }

    pub(super) fn new(name: Text, limits: Limits) -> Self {
        let (joins, contents) = Default::default();
        Self(Arc::new(Slot { name, limits, joins, contents, encoder: Mutex::new(Encoder::new(&limits)) }))
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    /// For the planner, which runs before anything is registered.
    pub(super) fn add_join(&self, columns: &[Text]) -> Arc<dyn table::Lookup> {
        let mut joins = self.0.joins.lock();
        joins.push(columns.to_vec());
        Arc::new(Join { table: self.clone(), position: joins.len() - 1 })
    }

    pub(super) fn encode(&self, rows: impl IntoIterator<Item = impl Serialize>) -> Result<Batch, Error> {
        Encoder::new(&self.0.limits).batch(rows).map_err(|error| self.error(error))
    }

    /// Without a `key`, the table's is what its first join looks up.
    pub(super) fn load(&self, key: Option<Vec<Text>>, rows: &Batch) -> Result<(), Error> {
        let joins = self.0.joins.lock().clone();
        let key = key.or_else(|| joins.first().cloned()).filter(|key| !key.is_empty()).ok_or_else(|| {
            let remedy = "name its key in register_table_with_key, or join it by a term such as `id = table.id`";
            self.error(format_args!("no key is known; {remedy}"))
        })?;
        let table = Arc::new(KeyedTable::unsaved(&key, self.0.limits.table_bytes));
        self.write(&table, rows)?;
        self.set(Contents { lookups: joins.iter().map(|columns| table.lookup(columns)).collect(), rows: Some(table) });
        Ok(())
    }

    pub(super) fn answer_with(&self, lookup: Arc<dyn Lookup>) {
        let Slot { name, limits, joins, .. } = &*self.0;
        let ask = |columns: &Vec<Text>| -> Arc<dyn table::Lookup> {
            let encoder = Mutex::new(Encoder::new(limits));
            Arc::new(Asking { table: name.clone(), columns: columns.clone(), lookup: lookup.clone(), encoder })
        };
        let lookups = joins.lock().iter().map(ask).collect();
        self.set(Contents { rows: None, lookups });
    }

    pub(super) fn check_registered(&self) -> Result<(), Error> {
        match *self.0.contents.read() {
            Some(_) => Ok(()),
            None => Err(self.error("nothing is registered; call register_table or register_lookup first")),
        }
    }

    fn contents(&self) -> Option<Arc<Contents>> {
        self.0.contents.read().clone()
    }

    fn set(&self, contents: Contents) {
        // Freeing a large table takes long, so it is not done under the lock.
        let old = self.0.contents.write().replace(Arc::new(contents));
        drop(old);
    }

    fn apply(&self, row: &impl Serialize, kind: RowKind) -> Result<(), Error> {
        self.check_registered()?;
        let mut batch = Batch::default();
        let envelope = Envelope { kind, ..Envelope::default() };
        self.0.encoder.lock().push(row, envelope, &mut batch).map_err(|error| self.error(error))?;
        match self.contents().and_then(|contents| contents.rows.clone()) {
            Some(table) => self.write(&table, &batch),
            None => Err(self.error("the rows are those of a Lookup; change them at their source")),
        }
    }

    fn write(&self, table: &KeyedTable, rows: &Batch) -> Result<(), Error> {
        let mut errors = Vec::new();
        table.apply(rows, None, &mut errors);
        errors.first().map_or(Ok(()), |error| Err(self.error(error)))
    }

    fn error(&self, reason: impl fmt::Display) -> Error {
        Error::new(format_args!("in the table `{}`, {reason}", self.0.name))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Table").field(&self.0.name).finish()
    }
}

struct Join {
    table: Table,
    position: usize,
}

impl table::Lookup for Join {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        // A query takes no row until its tables are registered, and none is ever unregistered.
        self.table.contents().inspect(|contents| contents.lookups[self.position].probe(keys, answer));
    }
}

/// A program's lookup, as one join uses it.
struct Asking {
    table: Text,
    columns: Vec<Text>,
    lookup: Arc<dyn Lookup>,
    encoder: Mutex<Encoder>,
}

impl Asking {
    fn ask(&self, key: &[Value]) -> Result<Batch, BoxError> {
        if key.iter().any(Value::is_null) {
            return Ok(Batch::default());
        }
        let rows = self.lookup.find(&self.columns.iter().map(Text::as_str).zip(key).map(to_member).collect())?;
        Ok(self.encoder.lock().batch(rows)?)
    }
}

impl table::Lookup for Asking {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let keyless = self.columns.is_empty().then_some(&[][..]);
        for key in keys.chunks(self.columns.len().max(1)).chain(keyless) {
            match self.ask(key) {
                Ok(rows) if rows.is_empty() => answer(Matches::Absent),
                Ok(rows) => answer(Matches::Found(&rows.events().map(|event| event.row).collect::<Vec<_>>())),
                Err(error) => {
                    let error = RowError::new(format_args!("the lookup in `{}` failed: {error}", self.table));
                    answer(Matches::Failed(&error));
                }
            }
        }
    }
}
