//! The redb file: named values in sections, and logs of chunks.
//!
//! redb refuses all work after one failed write, so a failure closes the file and the next call
//! opens it again. That is what lets a full disk recover without a restart.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brooklet_core::data::StateError;
use parking_lot::{RwLock, RwLockWriteGuard};
use redb::{
    BackendError, Builder, Key, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    TableError,
};

use super::disk::{Disk, DiskFile};
use super::error::{Context, StoreError};
use super::record;

/// Nearly everything is read once, at start, so a larger cache would only hold memory.
const CACHE_BYTES: usize = 512 << 10;

const LOGS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("logs");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Section {
    Relations,
    Rules,
    RuleState,
    /// The offsets and queues of durable rules.
    Checkpoint,
    /// Where each durable queue ends.
    Queues,
    ConfKeys,
    Settings,
    Schemas,
}

impl Section {
    fn table(self) -> TableDefinition<'static, &'static str, &'static [u8]> {
        TableDefinition::new(match self {
            Self::Relations => "relations",
            Self::Rules => "rules",
            Self::RuleState => "rule_state",
            Self::Checkpoint => "checkpoint",
            Self::Queues => "queues",
            Self::ConfKeys => "conf_keys",
            Self::Settings => "settings",
            Self::Schemas => "schemas",
        })
    }
}

pub(super) struct Database {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    open: RwLock<Option<redb::Database>>,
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
        self.read(section.table(), |table| {
            let entries = table.range(..)?;
            entries.map(|entry| Ok(entry.map(|(name, value)| (name.value().into(), value.value().into()))?)).collect()
        })
    }

    pub fn names(&self, section: Section) -> Result<Vec<String>, StoreError> {
        self.read(section.table(), |table| table.range(..)?.map(|entry| Ok(entry?.0.value().into())).collect())
    }

    pub fn get(&self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.read(section.table(), |table| Ok(table.get(name)?.map(|value| value.value().to_vec())))
    }

    pub fn read_log(
        &self,
        log: &str,
        mut visit: impl FnMut(&[u8]) -> Result<(), StateError>,
    ) -> Result<(), StoreError> {
        let damage = self.read(LOGS, |table| {
            for entry in table.range(chunks_of(log))? {
                let (_, chunk) = entry?;
                let payload = record::intact(chunk.value()).ok_or(StateError("a checksum does not match"));
                if let Err(damage) = payload.and_then(&mut visit) {
                    return Ok(Some(damage));
                }
            }
            Ok(None)
        })?;
        damage.map_or(Ok(()), |damage| Err(self.damaged_log(log, &damage)))
    }

    pub fn damaged_log(&self, log: &str, damage: &StateError) -> StoreError {
        StoreError::unusable(&self.path, format!("in {log}, {}", damage.0))
    }

    pub fn transact(&self, write: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.with(|database| {
            let mut inner = database.begin_write().map_err(|error| explain("write", &self.path, error))?;
            inner.set_quick_repair(true);
            let transaction = Transaction { inner, path: &self.path };
            write(&transaction)?;
            transaction.inner.commit().map_err(|error| explain("write", &self.path, error))
        })
    }

    /// A table that was never written gives the default.
    fn read<K: Key + 'static, T: Default>(
        &self,
        table: TableDefinition<K, &'static [u8]>,
        read: impl FnOnce(ReadOnlyTable<K, &'static [u8]>) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let attempt = |database: &redb::Database| match database.begin_read()?.open_table(table) {
            Err(TableError::TableDoesNotExist(_)) => Ok(T::default()),
            opened => read(opened?),
        };
        self.with(|database| attempt(database).map_err(|error| explain("read", &self.path, error)))
    }

    fn with<T>(&self, work: impl FnOnce(&redb::Database) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut open = self.open.read();
        let outcome = loop {
            if let Some(database) = &*open {
                break work(database);
            }
            drop(open);
            let mut closed = self.open.write();
            if closed.is_none() {
                *closed = Some(open_file(&*self.disk, &self.path, CACHE_BYTES)?);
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

/// Creates the file if it is not there. Nothing else may have it open.
pub(super) fn open_file(
    disk: &(dyn Disk + 'static),
    path: &Path,
    cache_bytes: usize,
) -> Result<redb::Database, StoreError> {
    let file = match disk.open(path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(disk, path)?,
        opened => opened.doing("open", path)?,
    };
    // redb would take it for a new one.
    if file.length().doing("open", path)? == 0 {
        return Err(StoreError::unusable(path, "it is empty"));
    }
    load(file, cache_bytes).map_err(|error| explain("open", path, error))
}

/// Under another name at first, so that a crash cannot leave half a database.
fn create(disk: &(dyn Disk + 'static), path: &Path) -> Result<Box<dyn DiskFile>, StoreError> {
    let draft = path.with_extension("new");
    let file = disk.write(&draft, &[]).doing("create", &draft)?;
    let database = load(file, CACHE_BYTES).map_err(|error| explain("create", path, error))?;
    database.close().map_err(|error| explain("create", path, error))?;
    let named = disk.rename(&draft, path).and_then(|()| path.parent().map_or(Ok(()), |it| disk.sync_folder(it)));
    named.and_then(|()| disk.open(path, false)).doing("create", path)
}

fn load(file: Box<dyn DiskFile>, cache_bytes: usize) -> Result<redb::Database, redb::DatabaseError> {
    Builder::new().set_cache_size(cache_bytes).create_with_backend(Backend(file))
}

#[derive(Debug)]
struct Backend(Box<dyn DiskFile>);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.length()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read(offset, out)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_length(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write(offset, data)?)
    }
}

fn chunks_of(log: &str) -> RangeInclusive<(&str, u64)> {
    (log, 0)..=(log, u64::MAX)
}

pub(super) fn explain(action: &'static str, path: &Path, error: impl Into<redb::Error>) -> StoreError {
    match error.into() {
        redb::Error::Io(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            StoreError::unusable(path, error)
        }
        redb::Error::Io(error) => StoreError::io(action, path, &error),
        redb::Error::Corrupted(detail) => StoreError::unusable(path, detail),
        other => StoreError::io(action, path, &std::io::Error::other(other.to_string())),
    }
}

/// Changes that become durable together.
pub struct Transaction<'a> {
    inner: redb::WriteTransaction,
    path: &'a Path,
}

impl Transaction<'_> {
    pub fn set(&self, section: Section, name: &str, value: Option<&[u8]>) -> Result<(), StoreError> {
        self.change(section.table(), |table| match value {
            Some(value) => table.insert(name, value).map(drop),
            None => table.remove(name).map(drop),
        })
    }

    pub fn append(&self, log: &str, chunk: &[u8]) -> Result<(), StoreError> {
        let mut framed = Vec::new();
        record::frame(chunk, &mut framed);
        self.change(LOGS, |table| {
            let last = table.range(chunks_of(log))?.next_back().transpose()?.map(|(key, _)| key.value().1);
            table.insert((log, last.map_or(0, |last| last + 1)), framed.as_slice()).map(drop)
        })
    }

    pub fn clear_log(&self, log: &str) -> Result<(), StoreError> {
        self.change(LOGS, |table| table.retain_in(chunks_of(log), |_, _| false))
    }

    fn change<K: Key + 'static>(
        &self,
        table: TableDefinition<K, &'static [u8]>,
        change: impl FnOnce(&mut redb::Table<'_, K, &'static [u8]>) -> redb::Result,
    ) -> Result<(), StoreError> {
        let mut table = self.inner.open_table(table).map_err(|error| explain("write", self.path, error))?;
        change(&mut table).map_err(|error| explain("write", self.path, error))
    }
}
