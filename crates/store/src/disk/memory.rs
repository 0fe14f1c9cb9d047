//! Files that last as long as the process. A folder is there for as long as it has files.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Disk, DiskFile};

#[derive(Default)]
pub struct MemoryDisk(Mutex<BTreeMap<PathBuf, MemoryFile>>);

#[derive(Clone, Debug, Default)]
pub struct MemoryFile(pub(super) Arc<Mutex<Vec<u8>>>);

impl MemoryDisk {
    #[cfg(any(test, feature = "testing"))]
    pub(super) fn files(&self) -> Vec<MemoryFile> {
        self.0.lock().values().cloned().collect()
    }

    pub(super) fn file(&self, path: &Path, create: bool) -> io::Result<MemoryFile> {
        let mut files = self.0.lock();
        let file = if create { Some(&*files.entry(path.into()).or_default()) } else { files.get(path) };
        Ok(file.ok_or(ErrorKind::NotFound)?.clone())
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.file(path, create)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let child = |path: &PathBuf| Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?));
        let mut children: Vec<_> = self.0.lock().keys().filter_map(child).collect();
        children.dedup();
        Ok(children)
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut files = self.0.lock();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().retain(|file, _| !file.starts_with(path));
        Ok(())
    }

    fn sync_interval(&self) -> Option<Duration> {
        None
    }
}

impl DiskFile for MemoryFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.lock().len() as u64)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let contents = self.0.lock();
        let part = contents.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
        into.copy_from_slice(part.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.0.lock();
        let start = offset as usize;
        let length = contents.len().max(start + bytes.len());
        resize(&mut contents, length);
        contents[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        resize(&mut self.0.lock(), length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

/// `Vec::resize` goes byte by byte in a debug build, and a new database is a megabyte.
fn resize(contents: &mut Vec<u8>, length: usize) {
    contents.truncate(length);
    contents.extend_from_slice(&vec![0; length - contents.len()]);
}
