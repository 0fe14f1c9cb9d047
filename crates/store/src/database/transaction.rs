//! A transaction, which goes to the journal if it is small, and otherwise to the redb file.

use std::cell::RefCell;
use std::mem::take;

use redb::{Key, ReadableTable, TableDefinition};

use super::changes::Changes;
use super::journal::Journal;
use super::{GENERATION, LOGS, OpenDatabase, Section, chunks_of, explain, value};
use crate::{StoreError, record};

/// A transaction that grows past this goes to the redb file as it is made, so that it is never held in memory.
const MAX_GATHERED_BYTES: usize = 2 << 20;
/// Bounds the memory that holds what the journal says.
const MAX_RECENT_BYTES: usize = 4 << 20;
/// Bounds the chunks of logs in that memory. They are a second copy of a table's rows, and are read only at a start.
const MAX_RECENT_LOG_BYTES: usize = 1 << 20;
/// Bounds the names in that memory, unless each transaction changes about as many.
const MAX_RECENT_VALUES: usize = 512;

/// Changes that become durable together.
pub struct Transaction<'a> {
    database: &'a OpenDatabase,
    gathered: RefCell<Changes>,
    /// Set once the transaction is known to be too large for the journal.
    direct: RefCell<Option<FileTransaction<'a>>>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(database: &'a OpenDatabase) -> Self {
        Self { database, gathered: RefCell::default(), direct: RefCell::default() }
    }

    pub fn set(&self, section: Section, name: &str, value: Option<&[u8]>) -> Result<(), StoreError> {
        self.change(
            value.map_or(0, <[u8]>::len),
            |changes| changes.set(section, name.into(), value.map(Vec::from)),
            |file| file.set(section, name, value),
        )
    }

    pub fn append(&self, log: &str, chunk: &[u8]) -> Result<(), StoreError> {
        self.change(chunk.len(), |changes| changes.append(log, chunk.into()), |file| file.append(log, chunk))
    }

    pub fn clear_log(&self, log: &str) -> Result<(), StoreError> {
        self.change(0, |changes| changes.clear_log(log), |file| file.clear_log(log))
    }

    fn change(
        &self,
        bytes: usize,
        gather: impl FnOnce(&mut Changes),
        write: impl FnOnce(&FileTransaction<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut direct = self.direct.borrow_mut();
        let mut gathered = self.gathered.borrow_mut();
        if direct.is_none() && gathered.bytes() + bytes > MAX_GATHERED_BYTES {
            *direct = Some(FileTransaction::begin(self.database, &take(&mut gathered))?);
        }
        match &*direct {
            Some(file) => write(file)?,
            None => gather(&mut gathered),
        }
        Ok(())
    }

    pub(super) fn commit(self, journal: &mut Journal) -> Result<(), StoreError> {
        let Self { database, gathered, direct } = self;
        if let Some(file) = direct.into_inner() {
            return file.commit(journal);
        }
        let changes = gathered.into_inner();
        if changes.values.is_empty() && changes.logs.is_empty() {
            return Ok(());
        }
        let recent = database.recent.read();
        let fits = recent.changes.bytes() + changes.bytes() <= MAX_RECENT_BYTES
            && recent.changes.log_bytes() + changes.log_bytes() <= MAX_RECENT_LOG_BYTES
            && recent.changes.values.len() <= MAX_RECENT_VALUES.max(16 * changes.values.len());
        drop(recent);
        if fits && journal.append(&changes, &|section, name| database.get(section, name))? {
            database.recent.write().changes.extend(changes);
            return Ok(());
        }
        FileTransaction::begin(database, &changes)?.commit(journal)
    }
}

/// A transaction of the redb file, which also takes in all that the journal holds.
struct FileTransaction<'a> {
    inner: redb::WriteTransaction,
    database: &'a OpenDatabase,
}

impl<'a> FileTransaction<'a> {
    fn begin(database: &'a OpenDatabase, changes: &Changes) -> Result<Self, StoreError> {
        let mut inner = database.file.begin_write().map_err(|error| explain("write", &database.path, error))?;
        inner.set_quick_repair(true);
        let transaction = Self { inner, database };
        transaction.apply(&database.recent.read().changes)?;
        transaction.apply(changes)?;
        Ok(transaction)
    }

    fn apply(&self, changes: &Changes) -> Result<(), StoreError> {
        for ((section, name), value) in &changes.values {
            self.set(*section, name, value.as_deref())?;
        }
        for (name, log) in &changes.logs {
            if log.is_cleared {
                self.clear_log(name)?;
            }
            log.chunks.iter().try_for_each(|chunk| self.append(name, chunk))?;
        }
        Ok(())
    }

    fn set(&self, section: Section, name: &str, new: Option<&[u8]>) -> Result<(), StoreError> {
        self.change(section.table(), |table| match new {
            Some(new) => table.insert(name, &*value::pack(section, new)).map(drop),
            None => table.remove(name).map(drop),
        })
    }

    fn append(&self, log: &str, chunk: &[u8]) -> Result<(), StoreError> {
        let mut framed = Vec::new();
        record::frame(chunk, &mut framed);
        self.change(LOGS, |table| {
            let last = table.range(chunks_of(log))?.next_back().transpose()?.map(|(key, _)| key.value().1);
            table.insert((log, last.map_or(0, |last| last + 1)), framed.as_slice()).map(drop)
        })
    }

    fn clear_log(&self, log: &str) -> Result<(), StoreError> {
        self.change(LOGS, |table| table.retain_in(chunks_of(log), |_, _| false))
    }

    fn change<K: Key + 'static>(
        &self,
        table: TableDefinition<K, &'static [u8]>,
        change: impl FnOnce(&mut redb::Table<'_, K, &'static [u8]>) -> redb::Result,
    ) -> Result<(), StoreError> {
        let path = &self.database.path;
        let mut table = self.inner.open_table(table).map_err(|error| explain("write", path, error))?;
        change(&mut table).map_err(|error| explain("write", path, error))
    }

    fn commit(self, journal: &mut Journal) -> Result<(), StoreError> {
        // It is not drawn from a generator that may be seeded, since no other file may ever have had it.
        let generation = uuid::Uuid::new_v4().as_u64_pair().1;
        self.change(GENERATION, |table| table.insert("", &generation.to_le_bytes()[..]).map(drop))?;
        journal.suspend();
        self.inner.commit().map_err(|error| explain("write", &self.database.path, error))?;
        *self.database.recent.write() = super::Recent { generation: Some(generation), changes: Changes::default() };
        journal.restart(generation);
        Ok(())
    }
}
