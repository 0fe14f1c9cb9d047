//! A disk of which an image can be read while it is being written.
//!
//! Invariant: an image is the files as they were at one instant between two writes, which is what
//! `kill -9` would have left, and so is something that the store can open. Before a write changes
//! what the image has yet to give, those blocks are copied aside. A failure there costs the image,
//! and never the write.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::{Disk, DiskFile, unless_absent};

const BLOCK: u64 = 32 << 10;
/// How many blocks one read of an image gives at most.
const PIECE_BLOCKS: u64 = 8;
pub const PIECE_BYTES: usize = (PIECE_BLOCKS * BLOCK) as usize;

#[derive(Clone)]
pub struct ImagedDisk(Arc<Shared>);

struct Shared {
    inner: Arc<dyn Disk>,
    /// Held for reading by each change, so that an image begins between changes.
    unread: RwLock<Option<Mutex<Unread>>>,
}

/// What an image has yet to give.
struct Unread {
    files: BTreeMap<PathBuf, Remainder>,
    aside_path: PathBuf,
    /// Made when it is first needed, with its length.
    aside: Option<(Box<dyn DiskFile>, u64)>,
    failure: Option<io::Error>,
}

struct Remainder {
    bytes: Range<u64>,
    /// Where each block that has been copied aside is, by its own offset.
    saved: BTreeMap<u64, u64>,
}

pub struct Image(Arc<Shared>);

/// A stretch of a file. Files come one after another, each from its start to its end.
pub struct Piece {
    pub path: PathBuf,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl ImagedDisk {
    pub fn new(inner: Arc<dyn Disk>) -> Self {
        Self(Arc::new(Shared { inner, unread: RwLock::new(None) }))
    }

    /// Of what `is_wanted` picks under `root`. `None` while there is another. It may need the file `aside`.
    pub fn image(&self, root: &Path, aside: PathBuf, is_wanted: impl Fn(&Path) -> bool) -> io::Result<Option<Image>> {
        let disk = &self.0.inner;
        let mut unread = self.0.unread.write();
        if unread.is_some() {
            return Ok(None);
        }
        let mut files = BTreeMap::new();
        let mut paths = disk.list(root)?;
        while let Some(path) = paths.pop() {
            match is_wanted(&path).then(|| disk.open(&path, false)) {
                Some(Ok(file)) => {
                    _ = files.insert(path, Remainder { bytes: 0..file.length()?, saved: BTreeMap::new() })
                }
                Some(Err(not_a_file)) => paths.extend(disk.list(&path).map_err(|_| not_a_file)?),
                None => {}
            }
        }
        *unread = Some(Mutex::new(Unread { files, aside_path: aside, aside: None, failure: None }));
        Ok(Some(Image(self.0.clone())))
    }
}

impl Shared {
    /// Runs `change`, which touches `bytes` of the files at or under `paths`.
    fn change<T>(&self, paths: &[&Path], bytes: Range<u64>, change: impl FnOnce() -> T) -> T {
        let unread = self.unread.read();
        if let Some(mut unread) = unread.as_ref().map(Mutex::lock).filter(|unread| unread.failure.is_none()) {
            unread.failure = paths.iter().try_for_each(|path| unread.save(&*self.inner, path, &bytes)).err();
        }
        change()
    }
}

impl Unread {
    fn save(&mut self, disk: &dyn Disk, under: &Path, bytes: &Range<u64>) -> io::Result<()> {
        let files = self.files.range_mut(under.to_owned()..).take_while(|(path, _)| path.starts_with(under));
        for (path, Remainder { bytes: left, saved }) in files {
            let start = bytes.start.max(left.start);
            let end = bytes.end.min(left.end);
            for block in (start - start % BLOCK..end).step_by(BLOCK as usize).filter(|_| start < end) {
                if saved.contains_key(&block) {
                    continue;
                }
                let mut contents = vec![0; BLOCK.min(left.end - block) as usize];
                disk.open(path, false)?.read(block, &mut contents)?;
                let (aside, length) = match &mut self.aside {
                    Some(open) => open,
                    none => none.insert((disk.open(&self.aside_path, true)?, 0)),
                };
                aside.write(*length, &contents)?;
                saved.insert(block, *length);
                *length += contents.len() as u64;
            }
        }
        Ok(())
    }

    fn next(&mut self, disk: &dyn Disk) -> io::Result<Option<Piece>> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::new(failure.kind(), format!("blocks that changed could not be kept: {failure}")));
        }
        let Some(mut entry) = self.files.first_entry() else { return Ok(None) };
        let path = entry.key().clone();
        let Remainder { bytes: left, saved } = entry.get_mut();
        let offset = left.start;
        let mut bytes = vec![0; (left.end - left.start).min(PIECE_BYTES as u64) as usize];
        for contents in bytes.chunks_mut(BLOCK as usize) {
            match (saved.remove(&left.start), &self.aside) {
                (Some(place), Some((aside, _))) => aside.read(place, contents)?,
                (Some(_), None) => return Err(ErrorKind::NotFound.into()),
                (None, _) => disk.open(&path, false)?.read(left.start, contents)?,
            }
            left.start += contents.len() as u64;
        }
        if left.is_empty() {
            entry.remove();
        }
        Ok(Some(Piece { path, offset, bytes }))
    }
}

impl Image {
    /// `None` after the last. It must not be called again after an error.
    pub fn read(&mut self) -> io::Result<Option<Piece>> {
        self.0.unread.read().as_ref().map_or(Ok(None), |unread| unread.lock().next(&*self.0.inner))
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let mut unread = self.0.unread.write();
        if let Some(Unread { aside_path, aside, .. }) = unread.take().map(Mutex::into_inner) {
            drop(aside);
            if let Err(error) = unless_absent(self.0.inner.remove(&aside_path)) {
                tracing::warn!("{} cannot be removed: {error}", aside_path.display());
            }
        }
    }
}

impl Disk for ImagedDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let inner = self.0.inner.open(path, create)?;
        Ok(Box::new(ImagedFile { inner, path: path.to_owned(), disk: self.0.clone() }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.0.inner.list(folder)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.inner.create_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.inner.sync_folder(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.change(&[from, to], 0..u64::MAX, || self.0.inner.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.change(&[path], 0..u64::MAX, || self.0.inner.remove(path))
    }

    fn sync_interval(&self) -> Option<Duration> {
        self.0.inner.sync_interval()
    }

    fn space(&self, folder: &Path) -> Option<super::Space> {
        self.0.inner.space(folder)
    }
}

/// It is known by the path at which it was opened, so it must not be written after a rename.
struct ImagedFile {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
    disk: Arc<Shared>,
}

impl std::fmt::Debug for ImagedFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(formatter)
    }
}

impl DiskFile for ImagedFile {
    fn length(&self) -> io::Result<u64> {
        self.inner.length()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.inner.read(offset, into)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let range = offset..offset.saturating_add(bytes.len() as u64);
        self.disk.change(&[&self.path], range, || self.inner.write(offset, bytes))
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.disk.change(&[&self.path], length..u64::MAX, || self.inner.set_length(length))
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }
}
