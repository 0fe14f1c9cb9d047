//! The database: named values in sections, and logs of chunks. It is a redb file, and a journal of the latest
//! transactions.
//!
//! redb refuses all work after one failed write, so a failure closes the file and the next call
//! opens it again. That is what lets a full disk recover without a restart.

mod changes;
mod file;
mod journal;
#[cfg(test)]
mod tests;
mod transaction;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::StateError;
use changes::Changes;
pub(super) use file::{explain, open_file};
use journal::Journal;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use redb::{Key, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError};
pub use transaction::Transaction;

use super::disk::Disk;
use super::error::StoreError;
use super::record;

/// Nearly everything is read once, at start, so a larger cache would only hold memory.
const CACHE_BYTES: usize = 512 << 10;

const LOGS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("logs");
/// Holds one value, which says which of the journal's records count.
const GENERATION: TableDefinition<&str, &[u8]> = TableDefinition::new("generation");

/// A group of named values. The numbers are part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Section {
    Relations = 0,
    Rules = 1,
    RuleState = 2,
    /// The offsets and queues of durable rules.
    Checkpoint = 3,
    /// Where each durable queue ends.
    Queues = 4,
    ConfKeys = 5,
    Settings = 6,
    Schemas = 7,
    /// The state of each table on disk that belongs to the last checkpoint.
    Savepoints = 8,
    /// The series and segments of history.
    History = 9,
    Scripts = 10,
}

impl Section {
    /// Each section with the name of its table, in the order of their numbers.
    const ALL: [(Self, &'static str); 11] = [
        (Self::Relations, "relations"),
        (Self::Rules, "rules"),
        (Self::RuleState, "rule_state"),
        (Self::Checkpoint, "checkpoint"),
        (Self::Queues, "queues"),
        (Self::ConfKeys, "conf_keys"),
        (Self::Settings, "settings"),
        (Self::Schemas, "schemas"),
        (Self::Savepoints, "savepoints"),
        (Self::History, "history"),
        (Self::Scripts, "scripts"),
    ];

    fn numbered(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).map(|(section, _)| *section)
    }

    fn table(self) -> TableDefinition<'static, &'static str, &'static [u8]> {
        TableDefinition::new(Self::ALL[self as usize].1)
    }
}

pub(super) struct Database {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    open: RwLock<Option<OpenDatabase>>,
}

struct OpenDatabase {
    file: redb::Database,
    path: PathBuf,
    /// Held for the whole of a transaction.
    journal: Mutex<Journal>,
    /// Never held for writing while the disk is used, so that no read waits for a sync.
    recent: RwLock<Recent>,
}

/// What the journal holds.
#[derive(Default)]
struct Recent {
    generation: Option<u64>,
    changes: Changes,
}

impl Database {
    /// The file is opened, or created, when it is first used.
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path, open: RwLock::new(None) }
    }

    pub fn check(&self) -> Result<(), StoreError> {
        self.with(|_| Ok(()))
    }

    pub fn list(&self, section: Section) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.read(|file, recent| {
            let mut entries: BTreeMap<String, Vec<u8>> = read_table(file, section.table(), |table| {
                let entries = table.range(..)?;
                entries
                    .map(|entry| Ok(entry.map(|(name, it)| (name.value().into(), value::unpack(it.value())))?))
                    .try_collect_map()
            })?;
            for (name, value) in recent.in_section(section) {
                match value {
                    Some(value) => entries.insert(name.clone(), value.clone()),
                    None => entries.remove(name),
                };
            }
            Ok(entries.into_iter().collect())
        })
    }

    pub fn names(&self, section: Section) -> Result<Vec<String>, StoreError> {
        self.read(|file, recent| {
            let mut names: BTreeSet<String> = read_table(file, section.table(), |table| {
                table.range(..)?.map(|entry| Ok(entry?.0.value().into())).collect()
            })?;
            for (name, value) in recent.in_section(section) {
                match value {
                    Some(_) => names.insert(name.clone()),
                    None => names.remove(name),
                };
            }
            Ok(names.into_iter().collect())
        })
    }

    pub fn get(&self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.with(|database| database.get(section, name))
    }

    pub fn read_log(
        &self,
        log: &str,
        mut visit: impl FnMut(&[u8]) -> Result<(), StateError>,
    ) -> Result<(), StoreError> {
        let damage = self.read(|file, recent| {
            let recent = recent.logs.get(log);
            let mut damage = None;
            if recent.is_none_or(|recent| !recent.is_cleared) {
                damage = read_table(file, LOGS, |table| {
                    for entry in table.range(chunks_of(log))? {
                        let (_, chunk) = entry?;
                        let payload = record::intact(chunk.value()).ok_or(StateError("a checksum does not match"));
                        if let Err(damage) = payload.and_then(&mut visit) {
                            return Ok(Some(damage));
                        }
                    }
                    Ok(None)
                })?;
            }
            let mut chunks = recent.iter().flat_map(|recent| &recent.chunks);
            Ok(damage.or_else(|| chunks.find_map(|chunk| visit(chunk).err())))
        })?;
        damage.map_or(Ok(()), |damage| Err(self.damaged_log(log, &damage)))
    }

    pub fn damaged_log(&self, log: &str, damage: &StateError) -> StoreError {
        StoreError::unusable(&self.path, format!("in {log}, {}", damage.0))
    }

    pub fn transact(&self, write: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.with(|database| {
            let mut journal = database.journal.lock();
            let transaction = Transaction::new(database);
            write(&transaction)?;
            transaction.commit(&mut journal)
        })
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&ReadTransaction, &Changes) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.with(|database| database.read(read))
    }

    fn with<T>(&self, work: impl FnOnce(&OpenDatabase) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut open = self.open.read();
        let outcome = loop {
            if let Some(database) = &*open {
                break work(database);
            }
            drop(open);
            let mut closed = self.open.write();
            if closed.is_none() {
                *closed = Some(OpenDatabase::open(&self.disk, self.path.clone())?);
            }
            open = RwLockWriteGuard::downgrade(closed);
        };
        drop(open);
        if let Err(StoreError::Io { .. }) = outcome {
            *self.open.write() = None;
        }
        outcome
    }
}

impl OpenDatabase {
    fn open(disk: &Arc<dyn Disk>, path: PathBuf) -> Result<Self, StoreError> {
        let file = open_file(&**disk, &path, CACHE_BYTES)?;
        let journal = Mutex::new(Journal::new(disk.clone(), path.with_extension("journal")));
        let database = Self { file, path, journal, recent: RwLock::default() };
        if let Some(generation) = database.read(|file, _| generation_of(file))? {
            let changes = database.journal.lock().recover(generation, &|section, name| database.get(section, name))?;
            *database.recent.write() = Recent { generation: Some(generation), changes };
        }
        Ok(database)
    }

    fn get(&self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.read(|file, recent| match recent.values.get(&(section, name.to_owned())) {
            Some(value) => Ok(value.clone()),
            None => read_table(file, section.table(), |table| Ok(table.get(name)?.map(|it| value::unpack(it.value())))),
        })
    }

    /// `read` is given the redb file, and the changes that it does not have yet.
    fn read<T>(
        &self,
        read: impl FnOnce(&ReadTransaction, &Changes) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let attempt = || {
            let recent = self.recent.read();
            let file = self.file.begin_read()?;
            // The file has another generation where a commit has just taken the changes in.
            let is_current = generation_of(&file)? == recent.generation;
            if is_current { read(&file, &recent.changes) } else { read(&file, &Changes::default()) }
        };
        attempt().map_err(|error| explain("read", &self.path, error))
    }
}

fn generation_of(file: &ReadTransaction) -> Result<Option<u64>, redb::Error> {
    read_table(file, GENERATION, |table| {
        Ok(table.get("")?.and_then(|bytes| Some(u64::from_le_bytes(bytes.value().try_into().ok()?))))
    })
}

/// A table that was never written gives the default.
fn read_table<K: Key + 'static, T: Default>(
    file: &ReadTransaction,
    table: TableDefinition<K, &'static [u8]>,
    read: impl FnOnce(ReadOnlyTable<K, &'static [u8]>) -> Result<T, redb::Error>,
) -> Result<T, redb::Error> {
    match file.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => Ok(T::default()),
        opened => read(opened?),
    }
}

fn chunks_of(log: &str) -> RangeInclusive<(&str, u64)> {
    (log, 0)..=(log, u64::MAX)
}
