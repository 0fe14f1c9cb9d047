//! The claim on a data folder: its lock and its format version.
//!
//! Invariant: a folder of a newer format is refused before anything in it is created or changed.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::disk::{Disk, OsDisk};
use super::error::{Context, StoreError};

/// The part of the data folder that is Brooklet's own. The rest is for users' files.
pub const STORE_FOLDER: &str = "store";

const FORMAT_VERSION: u64 = 1;

pub(super) struct Folder {
    path: PathBuf,
    /// The kernel frees this lock when the process ends, however it ends.
    lock: File,
}

impl Folder {
    pub fn claim(data: &Path) -> Result<Self, StoreError> {
        let path = std::path::absolute(data.join(STORE_FOLDER)).doing("find", data)?;
        let version_file = path.join("format-version");
        let is_versioned = check_version(data, &version_file)?;

        fs::create_dir_all(data).doing("create", data)?;
        create_private_folder(&path).doing("create", &path)?;
        let lock_file = path.join("lock");
        let lock = File::options().create(true).append(true).open(&lock_file).doing("open", &lock_file)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse { folder: data.to_owned() }),
            Err(TryLockError::Error(error)) => return Err(StoreError::io("lock", &lock_file, &error)),
        }
        if !is_versioned {
            let disk: &dyn Disk = &OsDisk;
            disk.replace(&version_file, format!("{FORMAT_VERSION}\n").as_bytes()).doing("write", &version_file)?;
            disk.sync_folder(data).doing("write", data)?;
        }
        Ok(Self { path, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    /// Closing is not enough: a child process that is being started holds a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// False where the folder has no version yet.
fn check_version(data: &Path, file: &Path) -> Result<bool, StoreError> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        read => read.doing("read", file)?,
    };
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(FORMAT_VERSION) => Ok(true),
        Ok(found @ FORMAT_VERSION..) => {
            Err(StoreError::NewerFormat { folder: data.to_owned(), found, known: FORMAT_VERSION })
        }
        _ => Err(StoreError::unusable(file, "it does not hold a format version")),
    }
}

/// Only for this user, because definitions hold passwords.
fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
