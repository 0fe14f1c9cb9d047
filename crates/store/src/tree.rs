//! An ordered map of bytes in a redb file of its own, for a table that is served from disk.
//!
//! Writes gather in one open transaction, since a commit costs far more than a row does. A reader
//! publishes that transaction first, and then has a snapshot that no writer holds up.
//!
//! Invariant: after a crash the map is as it was at the last [`Tree::sync`]. A failure closes the
//! file, which takes it back to the same state; the next call opens it again. A map that takes part in checkpoints is
//! opened as it was at the savepoint that the last checkpoint names, whatever was synced since.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use brooklet_core::data::hex;
use parking_lot::Mutex;
use redb::{Durability, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};
use sha2::{Digest, Sha256};

use super::database::{explain, open_file};
use super::disk::unless_absent;
use super::error::Context;
use super::{Section, Store, StoreError, Transaction};

const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");

/// A name may be of any length and hold any character.
fn file_of(store: &Store, name: &str) -> PathBuf {
    let digest = hex(&Sha256::digest(name)[..12]);
    store.0.root.join(format!("table-{digest}.redb"))
}

pub struct Tree {
    name: String,
    path: PathBuf,
    cache_bytes: usize,
    /// Before the database, so that it is dropped first.
    writing: Mutex<Writing>,
    file: Mutex<File>,
    /// Whether the open transaction holds writes that readers must see.
    has_unpublished: AtomicBool,
    /// Whether anything has been written since the latest savepoint.
    has_changed: AtomicBool,
    savepoints: Mutex<Savepoints>,
    /// Last, so that the folder's lock outlives the file.
    store: Store,
}

/// The ids of the savepoints that matter. Both are `None` for a map that takes no part in checkpoints.
#[derive(Clone, Copy, Default, PartialEq)]
struct Savepoints {
    /// The one that a checkpoint is known to name.
    committed: Option<u64>,
    latest: Option<u64>,
}

#[derive(Default)]
struct File {
    open: Option<Arc<redb::Database>>,
    /// Readers may still have it after a failure, and it must not be open twice.
    last_opened: Weak<redb::Database>,
}

#[derive(Default)]
struct Writing {
    transaction: Option<redb::WriteTransaction>,
    is_unsynced: bool,
    /// What undid writes that had been accepted. The next sync reports it.
    loss: Option<StoreError>,
}

impl Tree {
    pub(super) fn open(store: Store, name: &str, cache_bytes: usize) -> Result<Self, StoreError> {
        let tree = Self {
            name: name.to_owned(),
            path: file_of(&store, name),
            cache_bytes,
            writing: Mutex::default(),
            file: Mutex::default(),
            has_unpublished: AtomicBool::new(false),
            has_changed: AtomicBool::new(false),
            savepoints: Mutex::default(),
            store,
        };
        tree.roll_back()?;
        tree.write(|_| ())?;
        tree.sync().map(|()| tree)
    }

    /// Undoes what was written after the last checkpoint, since its rules will write that again.
    fn roll_back(&self) -> Result<(), StoreError> {
        let record = self.store.get(Section::Savepoints, &self.name)?;
        let named = record.as_ref().and_then(|bytes| Some(u64::from_le_bytes(bytes[..].try_into().ok()?)));
        let committed = self.change_savepoints(|transaction| {
            let ids: Vec<_> = transaction.list_persistent_savepoints()?.collect();
            let committed = named.filter(|id| ids.contains(id));
            if let Some(id) = committed {
                let savepoint = transaction.get_persistent_savepoint(id)?;
                transaction.restore_savepoint(&savepoint)?;
            }
            delete_savepoints(transaction, |id| Some(id) != committed)?;
            Ok(committed)
        })?;
        *self.savepoints.lock() = Savepoints { committed, latest: committed };
        // The record is of a file that has been removed, and this one will come to have the same ids.
        let is_stale = record.is_some() && committed.is_none();
        self.store.write(is_stale.then(|| (Section::Savepoints, self.name.clone(), None)))
    }

    /// Makes every write so far durable, under a savepoint. Returns whether a checkpoint has yet to name that, with
    /// [`Tree::name_savepoint`].
    pub fn take_savepoint(&self) -> Result<bool, StoreError> {
        let Savepoints { committed, mut latest } = *self.savepoints.lock();
        if self.has_changed.swap(false, Ordering::AcqRel) || latest.is_none() {
            let taken = self.change_savepoints(|transaction| {
                let id = transaction.persistent_savepoint()?;
                // A later one than `committed` may be named by a checkpoint that seemed to fail.
                delete_savepoints(transaction, |id| committed.is_some_and(|committed| id < committed))?;
                Ok(id)
            });
            latest = Some(taken.inspect_err(|_| self.has_changed.store(true, Ordering::Release))?);
            self.savepoints.lock().latest = latest;
        }
        self.writing.lock().loss.take().map_or(Ok(latest != committed), Err)
    }

    /// Has the map opened at its latest savepoint, if `transaction` commits. [`Tree::savepoint_committed`] must follow.
    pub fn name_savepoint(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let latest = self.savepoints.lock().latest.map(u64::to_le_bytes);
        transaction.set(Section::Savepoints, &self.name, latest.as_ref().map(|id| &id[..]))
    }

    pub fn savepoint_committed(&self) {
        let mut savepoints = self.savepoints.lock();
        savepoints.committed = savepoints.latest;
    }

    /// As [`Tree::sync`], for a map that takes no part in checkpoints, or no longer does.
    pub fn sync_alone(&self) -> Result<(), StoreError> {
        if *self.savepoints.lock() != Savepoints::default() {
            self.change_savepoints(|transaction| delete_savepoints(transaction, |_| true))?;
            self.store.write([(Section::Savepoints, self.name.clone(), None)])?;
            *self.savepoints.lock() = Savepoints::default();
        }
        self.sync()
    }

    /// Runs `change` in a durable transaction of its own, after all the writes so far.
    fn change_savepoints<T>(
        &self,
        change: impl FnOnce(&mut redb::WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        self.with_writing(|writing| {
            self.commit(writing, Durability::None)?;
            let transaction = self.database()?.begin_write().map_err(|error| self.failed("write", error))?;
            let outcome = change(writing.transaction.insert(transaction)).map_err(|it| self.failed("write", it))?;
            self.commit(writing, Durability::Immediate).map(|()| outcome)
        })
    }

    pub(super) fn remove(store: &Store, name: &str) -> Result<(), StoreError> {
        let disk = store.disk();
        let path = file_of(store, name);
        unless_absent(disk.remove(&path)).and_then(|()| disk.sync_folder(&store.0.root)).doing("remove", &path)?;
        let record = store.get(Section::Savepoints, name)?;
        store.write(record.map(|_| (Section::Savepoints, name.to_owned(), None)))
    }

    pub fn read(&self) -> Result<TreeReader<'_>, StoreError> {
        if self.has_unpublished.load(Ordering::Acquire) {
            self.with_writing(|writing| self.commit(writing, Durability::None))?;
        }
        let database = self.database()?;
        let open = || Ok(database.begin_read()?.open_table(ENTRIES)?);
        let table = open().map_err(|error: redb::Error| self.failed("read", error))?;
        Ok(TreeReader { table, tree: self, _database: database })
    }

    /// Whatever `work` writes stands, unless the disk fails.
    pub fn write<T>(&self, work: impl FnOnce(&mut TreeWriter<'_>) -> T) -> Result<T, StoreError> {
        self.with_writing(|writing| {
            let outcome = self.run(writing, work)?;
            writing.is_unsynced = true;
            self.has_changed.store(true, Ordering::Release);
            self.has_unpublished.store(true, Ordering::Release);
            Ok(outcome)
        })
    }

    /// Nothing stands if `work` fails, and otherwise all is durable. It may [`Tree::read`] the map as it was before.
    pub fn write_all<E>(
        &self,
        work: impl FnOnce(&mut TreeWriter<'_>) -> Result<(), E>,
    ) -> Result<Result<(), E>, StoreError> {
        self.with_writing(|writing| {
            self.commit(writing, Durability::None)?;
            let outcome = self.run(writing, work)?;
            writing.transaction.take_if(|_| outcome.is_err());
            self.has_changed.store(true, Ordering::Release);
            self.commit(writing, Durability::Immediate).map(|()| outcome)
        })
    }

    /// Makes every write so far durable. With none, it does not touch the disk.
    pub fn sync(&self) -> Result<(), StoreError> {
        let synced = self.with_writing(|writing| {
            if writing.is_unsynced {
                self.run(writing, |_| ())?;
                self.commit(writing, Durability::Immediate)?;
            }
            Ok(())
        });
        self.writing.lock().loss.take().map_or(synced, Err)
    }

    fn with_writing<T>(&self, work: impl FnOnce(&mut Writing) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut writing = self.writing.lock();
        work(&mut writing).inspect_err(|error| {
            let loss = writing.is_unsynced.then(|| error.clone()).or(writing.loss.take());
            *writing = Writing { loss, ..Writing::default() };
            self.has_unpublished.store(false, Ordering::Release);
            self.file.lock().open = None;
        })
    }

    fn run<T>(&self, writing: &mut Writing, work: impl FnOnce(&mut TreeWriter<'_>) -> T) -> Result<T, StoreError> {
        let transaction = match writing.transaction.take() {
            Some(open) => open,
            None => self.database()?.begin_write().map_err(|error| self.failed("write", error))?,
        };
        let table = writing.transaction.insert(transaction).open_table(ENTRIES);
        let mut writer = TreeWriter { table: table.map_err(|it| self.failed("write", it))?, tree: self, failure: None };
        let outcome = work(&mut writer);
        writer.failure.map_or(Ok(outcome), Err)
    }

    fn commit(&self, writing: &mut Writing, durability: Durability) -> Result<(), StoreError> {
        let Some(mut transaction) = writing.transaction.take() else { return Ok(()) };
        let is_durable = matches!(durability, Durability::Immediate);
        // Otherwise the first start after a crash would read the whole file.
        transaction.set_quick_repair(is_durable);
        transaction.set_durability(durability).map_err(|error| self.failed("write", error))?;
        transaction.commit().map_err(|error| self.failed("write", error))?;
        self.has_unpublished.store(false, Ordering::Release);
        writing.is_unsynced &= !is_durable;
        Ok(())
    }

    fn database(&self) -> Result<Arc<redb::Database>, StoreError> {
        let mut file = self.file.lock();
        if let Some(open) = &file.open {
            return Ok(open.clone());
        }
        if file.last_opened.strong_count() > 0 {
            return Err(self.failed("open", redb::Error::PreviousIo));
        }
        let database = Arc::new(open_file(self.store.disk(), &self.path, self.cache_bytes)?);
        *file = File { open: Some(database.clone()), last_opened: Arc::downgrade(&database) };
        Ok(database)
    }

    fn failed(&self, action: &'static str, error: impl Into<redb::Error>) -> StoreError {
        explain(action, &self.path, error)
    }

    /// The error for an entry that makes no sense.
    pub fn damaged(&self, detail: impl std::fmt::Display) -> StoreError {
        StoreError::unusable(&self.path, detail)
    }
}

fn delete_savepoints(transaction: &redb::WriteTransaction, is_chosen: impl Fn(u64) -> bool) -> Result<(), redb::Error> {
    let ids: Vec<_> = transaction.list_persistent_savepoints()?.filter(|id| is_chosen(*id)).collect();
    for id in ids {
        transaction.delete_persistent_savepoint(id)?;
    }
    Ok(())
}

pub struct TreeReader<'a> {
    table: redb::ReadOnlyTable<&'static [u8], &'static [u8]>,
    tree: &'a Tree,
    _database: Arc<redb::Database>,
}

impl TreeReader<'_> {
    pub fn entry_count(&self) -> Result<u64, StoreError> {
        self.table.len().map_err(|error| self.failed(error))
    }

    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>, StoreError> {
        let found = self.table.get(key).map_err(|error| self.failed(error))?;
        Ok(found.map(|value| read(value.value())))
    }

    /// Visits the keys that start with `prefix`, and their values, in order, while `visit` says so.
    pub fn scan(
        &self,
        prefix: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        self.scan_from(prefix, prefix, visit)
    }

    /// As [`TreeReader::scan`], from the key `start` on.
    pub fn scan_from(
        &self,
        prefix: &[u8],
        start: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        for entry in self.table.range(start..).map_err(|error| self.failed(error))? {
            let (key, value) = entry.map_err(|error| self.failed(error))?;
            if !key.value().starts_with(prefix) || !visit(key.value(), value.value())? {
                break;
            }
        }
        Ok(())
    }

    /// redb refuses all work after a failure, so the file is closed. A writer closes it itself.
    fn failed(&self, error: redb::StorageError) -> StoreError {
        if self.tree.writing.try_lock().is_some_and(|writing| !writing.is_unsynced) {
            self.tree.file.lock().open = None;
        }
        self.tree.failed("read", error)
    }
}

pub struct TreeWriter<'a> {
    table: redb::Table<'a, &'static [u8], &'static [u8]>,
    tree: &'a Tree,
    /// Fails the whole write, whatever the caller makes of the error.
    failure: Option<StoreError>,
}

impl TreeWriter<'_> {
    pub fn get<T>(&mut self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>, StoreError> {
        let found = self.table.get(key).map(|found| found.map(|value| read(value.value())));
        self.note(found)
    }

    /// `None` removes.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        let outcome = match value {
            Some(value) => self.table.insert(key, value).map(drop),
            None => self.table.remove(key).map(drop),
        };
        self.note(outcome)
    }

    fn note<T>(&mut self, outcome: redb::Result<T>) -> Result<T, StoreError> {
        outcome.map_err(|error| self.failure.get_or_insert_with(|| self.tree.failed("write", error)).clone())
    }
}
