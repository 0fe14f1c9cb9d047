//! All that the store asks of a file system.
//!
//! Invariant: nothing is safe from a power cut until it is synced: a file's contents by
//! [`DiskFile::sync`], and its name by [`Disk::sync_folder`].

mod imaged;
mod memory;
mod os;
#[cfg(any(test, feature = "testing"))]
mod simulated;

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use imaged::{Image, ImagedDisk, PIECE_BYTES};
pub use memory::MemoryDisk;
pub use os::OsDisk;
#[cfg(any(test, feature = "testing"))]
pub use simulated::SimulatedDisk;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn DiskFile>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// With its parents.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Within one folder.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A file, or a folder with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The least time between syncs that nobody waits for. `None` for memory, which never blocks.
    fn sync_interval(&self) -> Option<Duration>;
    /// The size of the file system that holds `folder`, if that is known.
    fn space(&self, _folder: &Path) -> Option<Space> {
        None
    }
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

pub trait DiskFile: Debug + Send + Sync {
    fn length(&self) -> io::Result<u64>;
    /// Fills all of `into`.
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// After a failure, what was written since the last sync may be lost even if the next one works.
    fn sync(&self) -> io::Result<()>;
}

impl dyn Disk {
    pub fn is_memory(&self) -> bool {
        self.sync_interval().is_none()
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path, false)?;
        let mut contents = vec![0; file.length()?.try_into().map_err(|_| ErrorKind::FileTooLarge)?];
        file.read(0, &mut contents)?;
        Ok(contents)
    }

    /// Not durable until it is synced.
    pub fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<Box<dyn DiskFile>> {
        let file = self.open(path, true)?;
        file.set_length(0)?;
        file.write(0, bytes)?;
        Ok(file)
    }

    /// After a crash the file has either its old contents or all of the new.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = path.with_extension("new");
        let written = self.write(&draft, bytes).and_then(|file| file.sync()).and_then(|()| self.rename(&draft, path));
        written.inspect_err(|_| drop(self.remove(&draft)))?;
        path.parent().map_or(Ok(()), |folder| self.sync_folder(folder))
    }
}

pub fn unless_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(T::default()),
        other => other,
    }
}
