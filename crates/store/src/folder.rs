//! The claim on a data folder: its lock and its format version.
//!
//! Invariant: a folder of a newer format is refused before anything in it is created or changed.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::disk::{Disk, OsDisk};
use super::error::{Context, StoreError};

/// The part of the data folder that is Brooklet's own. The rest is for users' files.
pub const STORE_FOLDER: &str = "store";

/// The format that this build writes. The engine upgrades a folder of an older one when it opens it.
pub const FORMAT_VERSION: u64 = 2;
pub(super) const VERSION_FILE: &str = "format-version";
pub(super) const LOCK_FILE: &str = "lock";

pub(super) struct Folder {
    path: PathBuf,
    version: AtomicU64,
    _lock: Lock,
}

/// The kernel frees it when the process ends, however it ends.
pub(super) struct Lock(File);

impl Folder {
    pub fn claim(data: &Path) -> Result<Self, StoreError> {
        let path = std::path::absolute(data.join(STORE_FOLDER)).doing("find", data)?;
        let version = read_version(data, &path.join(VERSION_FILE))?;

        fs::create_dir_all(data).doing("create", data)?;
        create_private_folder(&path).doing("create", &path)?;
        let lock = lock(data, &path)?;
        let folder = Self { path, version: version.unwrap_or(FORMAT_VERSION).into(), _lock: lock };
        if version.is_none() {
            folder.mark_current()?;
            OsDisk.sync_folder(data).doing("write", data)?;
        }
        Ok(folder)
    }

    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Records, durably, that the folder has the format of this build.
    pub fn mark_current(&self) -> Result<(), StoreError> {
        let file = self.path.join(VERSION_FILE);
        let disk: &dyn Disk = &OsDisk;
        disk.replace(&file, format!("{FORMAT_VERSION}\n").as_bytes()).doing("write", &file)?;
        self.version.store(FORMAT_VERSION, Ordering::Release);
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Locks `folder`, which is a store in the data folder `data`.
pub(super) fn lock(data: &Path, folder: &Path) -> Result<Lock, StoreError> {
    let path = folder.join(LOCK_FILE);
    let file = File::options().create(true).append(true).open(&path).doing("open", &path)?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse { folder: data.to_owned() }),
        Err(TryLockError::Error(error)) => Err(StoreError::io("lock", &path, &error)),
    }
}

impl Drop for Lock {
    /// Closing is not enough: a child process that is being started holds a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// `None` where the folder has no version yet.
fn read_version(data: &Path, file: &Path) -> Result<Option<u64>, StoreError> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.doing("read", file)?,
    };
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(found @ 1..=FORMAT_VERSION) => Ok(Some(found)),
        Ok(found) if found > FORMAT_VERSION => {
            Err(StoreError::NewerFormat { folder: data.to_owned(), found, known: FORMAT_VERSION })
        }
        _ => Err(StoreError::unusable(file, "it does not hold a format version")),
    }
}

/// Only for this user, because definitions hold passwords.
pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
