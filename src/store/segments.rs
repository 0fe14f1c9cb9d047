//! The numbered files of spill queues, on disk or in a stand-in for it.
//!
//! A queue's folder is named by a hash, so no name that a user chose becomes a path. The folder
//! exists only while it has segments, and no file stays open between calls.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Store;
use super::error::{Context, StoreError};
use super::folder::{replace_file, sync_folder};

/// Holds the name of the queue whose folder it is in.
const NAME_FILE: &str = "name";

/// What one queue may spill where there is no disk.
const MEMORY_QUOTA: u64 = 16 << 20;

/// Where all queues keep their segments.
pub(super) enum Shelf {
    Disk(PathBuf),
    Memory(Mutex<BTreeMap<(String, u64), Vec<u8>>>),
}

impl Shelf {
    pub fn memory() -> Self {
        Self::Memory(Mutex::default())
    }

    pub fn remove_queues(&self, prefix: &str) -> Result<(), StoreError> {
        match self {
            Self::Memory(files) => files.lock().retain(|(name, _), _| !name.starts_with(prefix)),
            Self::Disk(root) => {
                for folder in entries(root).doing("read", root)? {
                    if fs::read(folder.join(NAME_FILE)).is_ok_and(|name| name.starts_with(prefix.as_bytes())) {
                        unless_absent(fs::remove_dir_all(&folder)).doing("remove", &folder)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// The segments of one queue.
pub(super) struct Segments {
    store: Store,
    name: Box<str>,
}

impl Segments {
    pub fn new(store: Store, name: &str) -> Self {
        Self { store, name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bound(&self, quota: u64) -> u64 {
        match self.shelf() {
            Shelf::Disk(_) => quota,
            Shelf::Memory(_) => quota.min(MEMORY_QUOTA),
        }
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.folder().join(format!("{number:012}.seg"))
    }

    /// In rising order.
    pub fn list(&self) -> Result<Vec<u64>, StoreError> {
        if let Shelf::Memory(files) = self.shelf() {
            return Ok(files.lock().range(self.key(0)..=self.key(u64::MAX)).map(|(key, _)| key.1).collect());
        }
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".seg")?.parse().ok();
        let folder = self.folder();
        let mut numbers: Vec<u64> = entries(&folder).doing("read", &folder)?.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn read(&self, number: u64) -> Result<Vec<u8>, StoreError> {
        if let Shelf::Memory(files) = self.shelf() {
            return Ok(files.lock().get(&self.key(number)).cloned().unwrap_or_default());
        }
        let path = self.path(number);
        fs::read(&path).doing("read", &path)
    }

    /// Adds to a segment that is `length` bytes long. A failure leaves it as it was.
    pub fn append(&self, number: u64, length: u64, bytes: &[u8]) -> Result<(), StoreError> {
        if let Shelf::Memory(files) = self.shelf() {
            files.lock().entry(self.key(number)).or_default().extend_from_slice(bytes);
            return Ok(());
        }
        let path = self.path(number);
        if length == 0 {
            self.create_folder()?;
        }
        let mut file = File::options().write(true).create(true).truncate(false).open(&path).doing("write", &path)?;
        let written = file.seek(SeekFrom::Start(length)).and_then(|_| file.write_all(bytes));
        if written.is_err() {
            let _ = if length == 0 { fs::remove_file(&path) } else { file.set_len(length) };
        }
        written.doing("write", &path)
    }

    /// Atomic and durable.
    pub fn replace(&self, number: u64, bytes: &[u8]) -> Result<(), StoreError> {
        if let Shelf::Memory(files) = self.shelf() {
            files.lock().insert(self.key(number), bytes.to_vec());
            return Ok(());
        }
        self.create_folder()?;
        let path = self.path(number);
        replace_file(&path, bytes).doing("write", &path)
    }

    /// Makes these segments durable, and the queue's own place on the disk.
    pub fn sync(&self, numbers: impl Iterator<Item = u64>) -> Result<(), StoreError> {
        let Shelf::Disk(root) = self.shelf() else { return Ok(()) };
        let folder = self.folder();
        for path in numbers.map(|number| self.path(number)).chain([folder.join(NAME_FILE)]) {
            File::options().write(true).open(&path).and_then(|file| file.sync_data()).doing("write", &path)?;
        }
        [&folder, root, &root.join("..")].into_iter().try_for_each(|path| sync_folder(path).doing("write", path))
    }

    /// A segment that cannot be removed is only delivered again after a restart, so that is no error.
    pub fn remove(&self, number: u64, is_last: bool) {
        if let Shelf::Memory(files) = self.shelf() {
            files.lock().remove(&self.key(number));
            return;
        }
        let path = self.path(number);
        if let Err(error) = unless_absent(fs::remove_file(&path)).doing("remove", &path) {
            tracing::warn!("{error}");
        }
        if is_last && self.list().is_ok_and(|left| left.is_empty()) {
            let _ = fs::remove_dir_all(self.folder());
        }
    }

    fn create_folder(&self) -> Result<(), StoreError> {
        let folder = self.folder();
        let name_file = folder.join(NAME_FILE);
        if fs::read(&name_file).is_ok_and(|name| name == self.name.as_bytes()) {
            return Ok(());
        }
        fs::create_dir_all(&folder).and_then(|()| fs::write(&name_file, self.name.as_bytes())).doing("write", &folder)
    }

    fn folder(&self) -> PathBuf {
        let root = match self.shelf() {
            Shelf::Disk(root) => root,
            Shelf::Memory(_) => Path::new("(memory)"),
        };
        let digest = Sha256::digest(self.name.as_bytes());
        let hash = digest.iter().take(16).fold(0, |hash, &byte| hash << 8 | u128::from(byte));
        root.join(format!("{hash:032x}"))
    }

    fn key(&self, number: u64) -> (String, u64) {
        (self.name.to_string(), number)
    }

    fn shelf(&self) -> &Shelf {
        &self.store.0.shelf
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    unless_absent(fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()))
}

fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(T::default()),
        other => other,
    }
}
