//! A disk that fills up, fails its syncs and loses power, as a test tells it to.
//!
//! It keeps the least that POSIX promises. At a power cut each change that was not synced is kept or
//! lost by chance: a write sector by sector, and each name by itself, a folder's included.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::memory::MemoryFile;
use super::{Disk, DiskFile, MemoryDisk, Space};

/// Smaller than a real one, so that small records tear too.
const SECTOR_BYTES: usize = 64;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Default)]
pub struct SimulatedDisk {
    /// While it is set, writes fail. One at the end of a file stores half of its bytes first.
    pub is_full: Arc<AtomicBool>,
    /// What the running program sees.
    cache: Arc<MemoryDisk>,
    platter: Arc<Mutex<Platter>>,
}

#[derive(Default)]
struct Platter {
    /// `None` for a folder.
    names: BTreeMap<PathBuf, Option<Inode>>,
    /// The changes of each are in one folder, and happen together.
    unsynced_names: Vec<Vec<NameChange>>,
    folders: BTreeSet<PathBuf>,
    contents: Vec<Contents>,
    syncs: u64,
    cut_at: Option<u64>,
    failing_syncs: u64,
    is_off: bool,
    capacity: Option<u64>,
    sync_interval: Duration,
    written_bytes: u64,
}

type Inode = usize;

#[derive(Clone)]
enum NameChange {
    Add(PathBuf, Option<Inode>),
    Remove(PathBuf),
}

struct Contents {
    cached: MemoryFile,
    synced: MemoryFile,
    unsynced: Vec<Change>,
    /// Those that have been written.
    pages: BTreeSet<u64>,
}

enum Change {
    Write(u64, Vec<u8>),
    Length(u64),
}

impl SimulatedDisk {
    /// The power goes in place of the sync that comes after `syncs` more.
    pub fn cut_power_after(&self, syncs: u64) {
        let mut platter = self.platter.lock();
        platter.cut_at = Some(platter.syncs + syncs);
    }

    /// The next syncs of files fail, and forget what they were to write, as Linux does.
    pub fn fail_syncs(&self, count: u64) {
        self.platter.lock().failing_syncs = count;
    }

    /// Gives the disk a size, past which no file can grow.
    pub fn set_capacity(&self, bytes: u64) {
        self.platter.lock().capacity = Some(bytes);
    }

    /// Has logs put off their writes and syncs, as they do on a real disk. Otherwise they do them at once.
    pub fn delay_syncs(&self) {
        self.platter.lock().sync_interval = super::OsDisk.sync_interval().unwrap_or_default();
    }

    /// What all its files take. As on a real disk, a hole in a file takes nothing.
    pub fn used_bytes(&self) -> u64 {
        let platter = self.platter.lock();
        let inodes = self.cache.files().into_iter().filter_map(|file| platter.inode(&file));
        inodes.map(|inode| platter.contents[inode].pages.len() as u64 * PAGE_BYTES).sum()
    }

    /// What its syncs have written, in whole pages as on flash.
    pub fn written_bytes(&self) -> u64 {
        self.platter.lock().written_bytes
    }

    pub fn is_off(&self) -> bool {
        self.platter.lock().is_off
    }

    pub fn syncs(&self) -> u64 {
        self.platter.lock().syncs
    }

    /// Cuts the power, if it is still on, and gives the disk as the next boot finds it.
    pub fn reboot(&self, seed: u64) -> Self {
        self.platter.lock().is_off = true;
        let mut chance = Rng::with_seed(seed);
        let kept_in_four = [0, 2, 2, 3, 4][chance.usize(..5)];
        self.image(|| chance.u8(..4) < kept_in_four)
    }

    /// Another disk, with only what is synced on this one.
    pub fn copy(&self) -> Self {
        self.image(|| false)
    }

    fn image(&self, mut is_kept: impl FnMut() -> bool) -> Self {
        let platter = self.platter.lock();
        let mut names = platter.names.clone();
        platter.unsynced_names.iter().filter(|_| is_kept()).flatten().for_each(|change| change.apply(&mut names));

        let disk = Self::default();
        for (path, inode) in &names {
            let is_reachable = path.ancestors().all(|it| it.parent().is_none() || names.contains_key(it));
            let Some(inode) = inode.filter(|_| is_reachable) else { continue };
            let contents = &platter.contents[inode];
            let file = MemoryFile(Arc::new(Mutex::new(contents.synced.0.lock().clone())));
            contents.unsynced.iter().for_each(|change| change.tear(&file, &mut is_kept));
            disk.create_folder(path.parent().unwrap()).unwrap();
            (&disk as &dyn Disk).write(path, &file.0.lock()).unwrap().sync().unwrap();
        }
        let mut next = disk.platter.lock();
        next.sync_names(|_| true);
        next.syncs = 0;
        next.capacity = platter.capacity;
        next.sync_interval = platter.sync_interval;
        drop(next);
        disk
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, Platter>> {
        Some(self.platter.lock()).filter(|platter| !platter.is_off).ok_or(io::Error::other("the power is off"))
    }

    fn begin_sync(&self) -> io::Result<MutexGuard<'_, Platter>> {
        let mut platter = self.powered()?;
        platter.is_off = platter.cut_at == Some(platter.syncs);
        platter.syncs += 1;
        if platter.is_off { Err(io::Error::other("the power went off")) } else { Ok(platter) }
    }
}

impl Platter {
    fn inode(&self, file: &MemoryFile) -> Option<Inode> {
        self.contents.iter().position(|contents| Arc::ptr_eq(&contents.cached.0, &file.0))
    }

    fn sync_names(&mut self, is_synced: impl Fn(&Path) -> bool) {
        let is_due = |changes: &mut Vec<NameChange>| {
            let (NameChange::Add(path, _) | NameChange::Remove(path)) = &changes[0];
            path.parent().is_some_and(&is_synced)
        };
        self.unsynced_names.extract_if(.., is_due).flatten().for_each(|change| change.apply(&mut self.names));
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Option<Inode>>) {
        match self {
            Self::Add(path, inode) => _ = names.insert(path.clone(), *inode),
            Self::Remove(path) => _ = names.remove(path),
        }
    }
}

impl Change {
    fn pages(&self) -> std::ops::Range<u64> {
        match self {
            Self::Write(offset, bytes) => offset / PAGE_BYTES..(offset + bytes.len() as u64).div_ceil(PAGE_BYTES),
            Self::Length(_) => 0..0,
        }
    }

    fn apply(&self, file: &MemoryFile) {
        match self {
            Self::Write(offset, bytes) => file.write(*offset, bytes).unwrap(),
            Self::Length(length) => file.set_length(*length).unwrap(),
        }
    }

    fn tear(&self, file: &MemoryFile, mut is_kept: impl FnMut() -> bool) {
        let Self::Write(start, bytes) = self else {
            return if is_kept() {
                self.apply(file)
            };
        };
        // The database's pages and header are written whole, as real sectors are.
        let sector = if start % 4096 == 0 && bytes.len() >= 320 { 512 } else { SECTOR_BYTES };
        let mut offset = *start;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let part = rest.split_off(..rest.len().min(sector - offset as usize % sector)).unwrap();
            if is_kept() {
                file.write(offset, part).unwrap();
            }
            offset += part.len() as u64;
        }
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut platter = self.powered()?;
        let cached = self.cache.file(path, create)?;
        let inode = platter.inode(&cached).unwrap_or_else(|| {
            let inode = platter.contents.len();
            platter.contents.push(Contents {
                cached,
                synced: MemoryFile::default(),
                unsynced: Vec::new(),
                pages: BTreeSet::new(),
            });
            platter.unsynced_names.push(vec![NameChange::Add(path.into(), Some(inode))]);
            inode
        });
        Ok(Box::new(SimulatedFile { disk: self.clone(), inode }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.powered().and_then(|_| self.cache.list(folder))
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let mut platter = self.powered()?;
        for path in folder.ancestors().filter(|path| path.parent().is_some()) {
            if platter.folders.insert(path.into()) {
                platter.unsynced_names.push(vec![NameChange::Add(path.into(), None)]);
            }
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.begin_sync().map(|mut platter| platter.sync_names(|parent| parent == folder))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut platter = self.powered()?;
        let inode = platter.inode(&self.cache.file(from, false)?);
        platter.unsynced_names.push(vec![NameChange::Remove(from.into()), NameChange::Add(to.into(), inode)]);
        self.cache.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.cache.list(path)?.iter().try_for_each(|child| self.remove(child))?;
        let mut platter = self.powered()?;
        platter.folders.remove(path);
        platter.unsynced_names.push(vec![NameChange::Remove(path.into())]);
        self.cache.remove(path)
    }

    fn sync_interval(&self) -> Option<Duration> {
        Some(self.platter.lock().sync_interval)
    }

    fn space(&self, _: &Path) -> Option<Space> {
        let total = self.platter.lock().capacity?;
        Some(Space { total, free: total.saturating_sub(self.used_bytes()) })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: Inode,
}

impl std::fmt::Debug for SimulatedFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "simulated file {}", self.inode)
    }
}

impl SimulatedFile {
    fn change(&self, change: Change) -> io::Result<()> {
        let contents = &mut self.disk.powered()?.contents[self.inode];
        change.apply(&contents.cached);
        match &change {
            Change::Write(..) => contents.pages.extend(change.pages()),
            Change::Length(length) => _ = contents.pages.split_off(&length.div_ceil(PAGE_BYTES)),
        }
        contents.unsynced.push(change);
        Ok(())
    }
}

impl DiskFile for SimulatedFile {
    fn length(&self) -> io::Result<u64> {
        self.disk.powered()?.contents[self.inode].cached.length()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.disk.powered()?.contents[self.inode].cached.read(offset, into)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Some(space) = self.disk.space(Path::new("/")) {
            let written = &self.disk.powered()?.contents[self.inode].pages;
            let pages = offset / PAGE_BYTES..(offset + bytes.len() as u64).div_ceil(PAGE_BYTES);
            if pages.filter(|page| !written.contains(page)).count() as u64 * PAGE_BYTES > space.free {
                return Err(ErrorKind::StorageFull.into());
            }
        }
        if !self.disk.is_full.load(Ordering::Relaxed) {
            return self.change(Change::Write(offset, bytes.into()));
        }
        if offset >= self.length()? {
            self.change(Change::Write(offset, bytes[..bytes.len() / 2].into()))?;
        }
        Err(ErrorKind::StorageFull.into())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.change(Change::Length(length))
    }

    fn sync(&self) -> io::Result<()> {
        let mut platter = self.disk.begin_sync()?;
        let changes = std::mem::take(&mut platter.contents[self.inode].unsynced);
        if platter.failing_syncs > 0 {
            platter.failing_syncs -= 1;
            return Err(io::Error::other("the sync failed"));
        }
        changes.iter().for_each(|change| change.apply(&platter.contents[self.inode].synced));
        let pages: BTreeSet<u64> = changes.iter().flat_map(Change::pages).collect();
        platter.written_bytes += pages.len() as u64 * PAGE_BYTES;
        Ok(())
    }
}
