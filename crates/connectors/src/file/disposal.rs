//! Deletes or moves a file that has been read. Everything here blocks.
//!
//! Invariant: a file that has changed since, or that another program has open for writing, stays where it is.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::error::FileError;
use super::progress::Stamp;
use super::source::{AfterRead, Config};

/// False where the file is still being written, and so is left alone.
pub fn dispose(
    config: &Config,
    path: &Path,
    stamp: Stamp,
    being_written: &HashSet<PathBuf>,
) -> Result<bool, FileError> {
    let is_unchanged = fs::metadata(path).is_ok_and(|metadata| Stamp::of(&metadata) == stamp);
    if !is_unchanged || being_written.contains(path) {
        return Ok(false);
    }
    config.roots.resolve_for_writing(path).map_err(FileError::barred)?;
    match &config.after_read {
        AfterRead::Keep => {}
        AfterRead::Delete => {
            fs::remove_file(path).map_err(|cause| FileError::Delete { path: path.to_owned(), cause })?;
        }
        AfterRead::MoveTo(folder) => {
            config
                .roots
                .resolve_for_writing(&folder.join(path.file_name().unwrap_or_default()))
                .map_err(FileError::barred)?;
            move_into(path, &config.roots.resolve(folder).map_err(FileError::barred)?)
                .map_err(|cause| FileError::Move { path: path.to_owned(), folder: folder.clone(), cause })?;
        }
    }
    Ok(true)
}

/// The files at or below `root` that other processes have open for writing, as far as `/proc` shows them.
/// Our own sinks are left out: they keep files open, and begin anew when one is taken away.
#[cfg(target_os = "linux")]
pub fn files_being_written(root: &Path) -> HashSet<PathBuf> {
    use std::os::unix::fs::PermissionsExt;

    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_other_process = |entry: &fs::DirEntry| {
        entry.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(|id: u32| id != std::process::id())
    };
    // The link of a descriptor has the permissions with which the file was opened.
    let is_for_writing = |link: &fs::DirEntry| link.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
    let processes = entries("/proc".into()).filter(is_other_process);
    let links = processes.flat_map(|process| entries(process.path().join("fd"))).filter(is_for_writing);
    links.filter_map(|link| fs::read_link(link.path()).ok()).filter(|path| path.starts_with(root)).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn files_being_written(_root: &Path) -> HashSet<PathBuf> {
    HashSet::new()
}

/// An earlier file of the same name is kept, and this one gets a number before its name.
fn move_into(path: &Path, folder: &Path) -> io::Result<()> {
    if path.parent() == Some(folder) {
        return Err(io::Error::other("it is there already; set `moveTo` to another folder"));
    }
    fs::create_dir_all(folder)?;
    let name = path.file_name().unwrap_or_default();
    let mut target = folder.join(name);
    for copy in 2u64.. {
        if target.symlink_metadata().is_err() {
            break;
        }
        target = folder.join(format!("{copy}-{}", name.display()));
    }
    match fs::rename(path, &target) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            fs::copy(path, &target)?;
            fs::File::open(&target)?.sync_all()?;
            fs::remove_file(path)
        }
        moved => moved,
    }
}
