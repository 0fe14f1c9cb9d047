//! The numbered files of one spill queue or log, or of history.
//!
//! Their folder is named by a hash, so no name that a user chose becomes a path. The folder exists
//! only while it has segments.

use std::path::{Path, PathBuf};

use brooklet_core::compact::CompactSort;
use sha2::{Digest, Sha256};

use super::Store;
use super::disk::{Disk, DiskFile, unless_absent};
use super::error::{Context, StoreError};

/// Holds the name of the queue or log whose folder it is in.
const NAME_FILE: &str = "name";

/// What one queue or log may hold where there is no disk.
const MEMORY_QUOTA: u64 = 16 << 20;

/// A folder of the store that holds a folder of segments for each name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SegmentDirectory(&'static str);

impl SegmentDirectory {
    /// Holds the backlogs, which count against the disk's budget.
    pub const SPILL: Self = Self("spill");
    pub const LOGS: Self = Self("logs");
    pub const HISTORY: Self = Self("history");

    pub fn names(self, store: &Store) -> Result<Vec<String>, StoreError> {
        let disk = store.disk();
        let root = self.root(store);
        let folders = unless_absent(disk.list(&root)).doing("read", &root)?;
        Ok(folders
            .iter()
            .filter_map(|folder| String::from_utf8(disk.read(&folder.join(NAME_FILE)).ok()?).ok())
            .collect())
    }

    /// What the segments of all its names take.
    pub fn bytes(self, store: &Store) -> u64 {
        let folders = store.disk().list(&self.root(store)).unwrap_or_default();
        folders.iter().map(|folder| bytes_in(store.disk(), folder)).sum()
    }

    pub fn root(self, store: &Store) -> PathBuf {
        store.0.root.join(self.0)
    }
}

fn bytes_in(disk: &dyn Disk, folder: &Path) -> u64 {
    let paths = disk.list(folder).unwrap_or_default();
    paths.iter().filter(|path| !path.ends_with(NAME_FILE)).map(|path| length_of(disk, path)).sum()
}

fn length_of(disk: &dyn Disk, path: &Path) -> u64 {
    disk.open(path, false).and_then(|file| file.length()).unwrap_or(0)
}

#[derive(Clone)]
pub(super) struct Segments {
    store: Store,
    is_backlog: bool,
    name: Box<str>,
    folder: PathBuf,
}

impl Segments {
    pub fn new(store: Store, directory: SegmentDirectory, name: &str) -> Self {
        let digest = Sha256::digest(name.as_bytes());
        let hash = digest.iter().take(16).fold(0, |hash, &byte| hash << 8 | u128::from(byte));
        let folder = directory.root(&store).join(format!("{hash:032x}"));
        Self { folder, store, is_backlog: directory == SegmentDirectory::SPILL, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn disk(&self) -> &(dyn Disk + 'static) {
        self.store.disk()
    }

    pub fn bound(&self, quota: u64) -> u64 {
        if self.disk().is_memory() { quota.min(MEMORY_QUOTA) } else { quota }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Counts bytes that were added to a segment against the disk's budget, if it is a backlog's.
    fn note_growth(&self, bytes: u64) {
        if self.is_backlog {
            self.store.0.budget.add(bytes);
        }
    }

    /// Runs `change`, which removes what `measure` gives if it works.
    fn freeing(
        &self,
        measure: impl FnOnce(&dyn Disk) -> u64,
        change: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let bytes = if self.is_backlog { measure(self.disk()) } else { 0 };
        change().inspect(|()| self.store.0.budget.subtract(bytes))
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}.seg"))
    }

    /// In rising order.
    pub fn list(&self) -> Result<Vec<u64>, StoreError> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".seg")?.parse().ok();
        let paths = unless_absent(self.disk().list(&self.folder)).doing("read", &self.folder)?;
        let mut numbers: Vec<u64> = paths.iter().filter_map(number).collect();
        numbers.compact_sort();
        Ok(numbers)
    }

    pub fn read(&self, number: u64) -> Result<Vec<u8>, StoreError> {
        let path = self.path(number);
        self.disk().read(&path).doing("read", &path)
    }

    pub fn open(&self, number: u64) -> Result<Box<dyn DiskFile>, StoreError> {
        let path = self.path(number);
        self.disk().open(&path, false).doing("open", &path)
    }

    /// Opens the segment if it is there already.
    pub fn create(&self, number: u64) -> Result<Box<dyn DiskFile>, StoreError> {
        self.create_folder()?;
        let path = self.path(number);
        self.disk().open(&path, true).doing("write", &path)
    }

    /// Adds to a segment that is `length` bytes long. A failure leaves it as it was.
    pub fn append(&self, number: u64, length: u64, bytes: &[u8]) -> Result<(), StoreError> {
        let file = if length == 0 { self.create(number) } else { self.open(number) }?;
        let path = self.path(number);
        let written = file.write(length, bytes);
        if written.is_err() {
            let _ = if length == 0 { self.disk().remove(&path) } else { file.set_length(length) };
        }
        written.doing("write", &path).inspect(|()| self.note_growth(bytes.len() as u64))
    }

    /// Drops what was appended past `length`. A failure is left for whoever reads the segment to report.
    pub fn shorten(&self, number: u64, length: u64) {
        let path = self.path(number);
        if let excess @ 1.. = length_of(self.disk(), &path).saturating_sub(length) {
            _ = self.freeing(|_| excess, || self.open(number)?.set_length(length).doing("write", &path));
        }
    }

    /// Atomic and durable.
    pub fn replace(&self, number: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.create_folder()?;
        let path = self.path(number);
        self.freeing(|disk| length_of(disk, &path), || self.disk().replace(&path, bytes).doing("write", &path))?;
        self.note_growth(bytes.len() as u64);
        Ok(())
    }

    /// Makes these segments durable, and the folder's own place on the disk.
    pub fn sync(&self, numbers: impl Iterator<Item = u64>) -> Result<(), StoreError> {
        for path in numbers.map(|number| self.path(number)).chain([self.folder.join(NAME_FILE)]) {
            self.disk().open(&path, false).and_then(|file| file.sync()).doing("write", &path)?;
        }
        self.folder.ancestors().take(3).try_for_each(|folder| self.sync_folder(folder))
    }

    /// Makes it durable which segments there are.
    pub fn sync_names(&self) -> Result<(), StoreError> {
        self.sync_folder(&self.folder)
    }

    pub fn delete(&self, number: u64) -> Result<(), StoreError> {
        let path = self.path(number);
        self.freeing(|disk| length_of(disk, &path), || unless_absent(self.disk().remove(&path)).doing("remove", &path))
    }

    /// Durable, so that a later queue or log of this name cannot inherit anything.
    pub fn delete_all(&self) -> Result<(), StoreError> {
        let remove = || unless_absent(self.disk().remove(&self.folder)).doing("remove", &self.folder);
        self.freeing(|disk| bytes_in(disk, &self.folder), remove)?;
        let directory = self.folder.parent().unwrap_or(&self.folder);
        unless_absent(self.disk().sync_folder(directory)).doing("write", directory)
    }

    /// A segment that cannot be removed is only delivered again after a restart, so that is no error.
    pub fn remove(&self, number: u64, is_last: bool) {
        if let Err(error) = self.delete(number) {
            tracing::warn!("{error}");
        }
        if is_last && self.list().is_ok_and(|left| left.is_empty()) {
            let _ = self.disk().remove(&self.folder);
        }
    }

    fn sync_folder(&self, folder: &Path) -> Result<(), StoreError> {
        self.disk().sync_folder(folder).doing("write", folder)
    }

    pub fn has_folder(&self) -> bool {
        self.disk().list(&self.folder).is_ok_and(|paths| !paths.is_empty())
    }

    pub fn create_folder(&self) -> Result<(), StoreError> {
        let disk = self.disk();
        let name_file = self.folder.join(NAME_FILE);
        if disk.read(&name_file).is_ok_and(|name| name == self.name.as_bytes()) {
            return Ok(());
        }
        let created = disk.create_folder(&self.folder).and_then(|()| disk.write(&name_file, self.name.as_bytes()));
        created.map(drop).doing("write", &self.folder)
    }
}
