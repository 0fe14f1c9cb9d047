//! What is on disk: definitions, keyed tables, spill queues, logs of input, and history.
//!
//! Invariant: a [`Store`] is the only writer of its folder, writes only when asked to, and works
//! again after any failure once the cause is gone.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod backup;
mod budget;
mod compression;
mod database;
mod disk;
mod error;
mod folder;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub mod fuzz;
pub mod history;
mod log;
mod record;
mod segments;
mod spill;
#[cfg(any(test, feature = "testing"))]
mod testing;
#[cfg(test)]
mod tests;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use backup::{Backup, BackupError, BackupScope, Contents, Ticket, restore, verify};
use brooklet_core::data::{Persist, StateError};
use budget::Budget;
pub use budget::DiskUsage;
use database::Database;
pub use database::{Section, Transaction};
#[cfg(any(test, feature = "testing"))]
pub use disk::SimulatedDisk;
use disk::{Disk, ImagedDisk, MemoryDisk, OsDisk, Space};
pub use error::StoreError;
use folder::Folder;
pub use folder::{FORMAT_VERSION, STORE_FOLDER};
use history::WeakHistory;
pub use log::{AckPacing, Log, LogReader, Record, Strictness};
use segments::{SegmentDirectory, Segments};
pub use spill::{Chunks, Cleanup, QueueImage, Refused, SpillQueue};
pub use tree::{Tree, TreeReader, TreeWriter};

/// One log of input may take this part of the disk.
const INPUT_LOGS_PER_DISK: u64 = 8;

/// Every method blocks.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Database,
    disk: ImagedDisk,
    root: PathBuf,
    budget: Budget,
    history: WeakHistory,
    disk_bytes: OnceLock<u64>,
    /// Last, so that the lock outlives the database.
    folder: Option<Folder>,
}

impl Store {
    pub fn open(data: &Path) -> Result<Self, StoreError> {
        let store = Self::claim(data)?;
        store.clear_backup_scratch()?;
        store.0.database.check().map(|()| store)
    }

    /// Locks the folder, and opens nothing in it yet.
    fn claim(data: &Path) -> Result<Self, StoreError> {
        let folder = Folder::claim(data)?;
        Ok(Self::new(Arc::new(OsDisk), folder.path().into(), Some(folder)))
    }

    /// A store that lasts as long as its clones do.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryDisk::default()), "(memory)".into(), None)
    }

    /// Whether all is gone when the process ends.
    pub fn is_in_memory(&self) -> bool {
        self.disk().is_memory()
    }

    /// The format of what the store holds. Below [`FORMAT_VERSION`], it has yet to be upgraded.
    pub fn format_version(&self) -> u64 {
        self.0.folder.as_ref().map_or(FORMAT_VERSION, Folder::version)
    }

    /// Ends an upgrade. From then on, older builds refuse the folder.
    pub fn mark_upgraded(&self) -> Result<(), StoreError> {
        self.0.folder.as_ref().map_or(Ok(()), Folder::mark_current)
    }

    /// In the order of the names.
    pub fn list(&self, section: Section) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.0.database.list(section)
    }

    pub fn names(&self, section: Section) -> Result<Vec<String>, StoreError> {
        self.0.database.names(section)
    }

    pub fn get(&self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.database.get(section, name)
    }

    /// Sets or removes each name, in one durable transaction.
    pub fn write(
        &self,
        changes: impl IntoIterator<Item = (Section, String, Option<Vec<u8>>)>,
    ) -> Result<(), StoreError> {
        let mut changes = changes.into_iter().peekable();
        if changes.peek().is_none() {
            return Ok(());
        }
        self.transact(|transaction| {
            changes.try_for_each(|(section, name, value)| transaction.set(section, &name, value.as_deref()))
        })
    }

    /// Makes all of `write` durable, or none of it.
    pub fn transact(&self, write: impl FnOnce(&Transaction<'_>) -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.0.database.transact(write)
    }

    /// Visits the chunks of a log, in the order in which they were appended.
    pub fn read_log(&self, log: &str, visit: impl FnMut(&[u8]) -> Result<(), StateError>) -> Result<(), StoreError> {
        self.0.database.read_log(log, visit)
    }

    /// The error for a log whose chunks are intact and make no sense together.
    pub fn damaged_log(&self, log: &str, damage: &StateError) -> StoreError {
        self.0.database.damaged_log(log, damage)
    }

    /// The tree of that name, with whatever it held. Only one may be open at a time.
    pub fn tree(&self, name: &str, cache_bytes: usize) -> Result<Tree, StoreError> {
        Tree::open(self.clone(), name, cache_bytes)
    }

    pub fn remove_tree(&self, name: &str) -> Result<(), StoreError> {
        Tree::remove(self, name)
    }

    /// The queue of that name, with whatever it had on disk. Only one may be open at a time.
    pub fn spill_queue<T: Persist>(&self, name: &str, quota: u64) -> Result<SpillQueue<T>, StoreError> {
        SpillQueue::open(Segments::new(self.clone(), SegmentDirectory::SPILL, name), quota)
    }

    /// As [`Store::spill_queue`], but exactly as it was at a cut. `size` is an item's memory.
    pub fn restore_spill_queue<T: Persist>(
        &self,
        name: &str,
        quota: u64,
        image: &QueueImage,
        size: fn(&T) -> usize,
    ) -> Result<SpillQueue<T>, StoreError> {
        SpillQueue::restore(Segments::new(self.clone(), SegmentDirectory::SPILL, name), quota, image, size)
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn has_spilled(&self, name: &str) -> bool {
        Segments::new(self.clone(), SegmentDirectory::SPILL, name).list().is_ok_and(|numbers| !numbers.is_empty())
    }

    /// Deletes the queues whose names start with `prefix`, none of which may be open.
    pub fn remove_spill_queues(&self, prefix: &str) -> Result<(), StoreError> {
        let mut names = SegmentDirectory::SPILL.names(self)?.into_iter().filter(|name| name.starts_with(prefix));
        names.try_for_each(|name| Segments::new(self.clone(), SegmentDirectory::SPILL, &name).delete_all())
    }

    /// The log of that name, with whatever it had on disk. It has no files until it is appended to.
    pub fn log(&self, name: &str, quota: u64) -> Result<Log, StoreError> {
        Log::open(Segments::new(self.clone(), SegmentDirectory::LOGS, name), quota)
    }

    /// As [`Store::log`], for input that is kept until a checkpoint covers it. It is compressed, and on a small disk
    /// its quota is smaller than asked for.
    pub fn input_log(&self, name: &str, quota: u64) -> Result<Log, StoreError> {
        self.log(name, quota.min(self.disk_bytes() / INPUT_LOGS_PER_DISK)).map(Log::compressed)
    }

    /// The chunks of that name, which no spill queue may have.
    pub fn chunks(&self, name: &str) -> Chunks {
        Chunks(Segments::new(self.clone(), SegmentDirectory::SPILL, name))
    }

    /// The names of the spill queues and chunks that have files.
    pub fn backlog_names(&self) -> Result<Vec<String>, StoreError> {
        SegmentDirectory::SPILL.names(self)
    }

    /// Whether the disk's budget lets a backlog grow by `bytes`, for which history gives way. It warns as the budget
    /// runs out.
    pub fn admits_backlog(&self, bytes: u64) -> bool {
        let mut space = self.disk().space(&self.0.root);
        if budget::shortfall(bytes, space) > 0
            && let Some(history) = self.0.history.upgrade()
        {
            history.give_way(bytes);
            space = self.disk().space(&self.0.root);
        }
        self.0.budget.admits(bytes, self.without_history(space))
    }

    pub fn disk_usage(&self) -> DiskUsage {
        self.0.budget.usage(self.without_history(self.disk().space(&self.0.root)))
    }

    /// The space that the disk would have if history gave up all of its own.
    fn without_history(&self, space: Option<Space>) -> Option<Space> {
        space.map(|space| Space { free: space.free.saturating_add(self.0.history.segment_bytes()), ..space })
    }

    /// By how much the disk falls short of having `bytes` free above its reserve.
    fn shortfall(&self, bytes: u64) -> u64 {
        budget::shortfall(bytes, self.disk().space(&self.0.root))
    }

    /// The size of the disk, or `u64::MAX` where that is unknown.
    fn disk_bytes(&self) -> u64 {
        *self.0.disk_bytes.get_or_init(|| self.disk().space(&self.0.root).map_or(u64::MAX, |space| space.total))
    }

    pub fn log_names(&self) -> Result<Vec<String>, StoreError> {
        SegmentDirectory::LOGS.names(self)
    }

    /// The log must not be open.
    pub fn remove_log(&self, name: &str) -> Result<(), StoreError> {
        Segments::new(self.clone(), SegmentDirectory::LOGS, name).delete_all()
    }

    fn new(disk: Arc<dyn Disk>, root: PathBuf, folder: Option<Folder>) -> Self {
        let disk = ImagedDisk::new(disk);
        let database = Database::new(Arc::new(disk.clone()), root.join("brooklet.redb"));
        let budget = Budget::default();
        let store = Self(Arc::new(Shared {
            database,
            disk,
            root,
            budget,
            history: WeakHistory::default(),
            disk_bytes: OnceLock::new(),
            folder,
        }));
        store.0.budget.add(SegmentDirectory::SPILL.bytes(&store));
        store
    }

    fn disk(&self) -> &(dyn Disk + 'static) {
        &self.0.disk
    }
}
