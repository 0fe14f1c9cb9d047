//! Finds the files that a source's path stands for. Everything here blocks.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use brooklet_core::compact::CompactSort;

use super::error::FileError;
use super::progress::Stamp;
use super::source::{AfterRead, Config};

/// Programs give these to a file that they will rename once it is whole.
const TEMPORARY_ENDINGS: [&str; 8] = [".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", ".swp", "~"];

pub struct Listing {
    pub is_folder: bool,
    /// The oldest first.
    pub files: Vec<(Stamp, PathBuf)>,
}

pub fn list(config: &Config) -> Result<Listing, FileError> {
    let path = config.roots.resolve(&config.path).map_err(FileError::barred)?;
    let is_refilled = config.interval.is_some() && config.after_read != AfterRead::Keep;
    let metadata = match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && is_refilled => {
            return Ok(Listing { is_folder: false, files: Vec::new() });
        }
        found => found.map_err(|error| FileError::unreadable(&path, error))?,
    };
    if metadata.is_file() {
        return Ok(Listing { is_folder: false, files: vec![(Stamp::of(&metadata), path)] });
    }
    if !metadata.is_dir() {
        return Err(FileError::Special(path));
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(&path).map_err(|error| FileError::unreadable(&path, error))? {
        let entry = entry.map_err(|error| FileError::unreadable(&path, error))?;
        let is_wanted = !is_hidden_or_temporary(&entry.file_name().to_string_lossy());
        if let Some(metadata) = fs::metadata(entry.path()).ok().filter(|it| it.is_file() && is_wanted) {
            files.push((Stamp::of(&metadata), entry.path()));
        }
    }
    files.compact_sort_by(|(a, a_path), (b, b_path)| (a.modified, a_path).cmp(&(b.modified, b_path)));
    Ok(Listing { is_folder: true, files })
}

fn is_hidden_or_temporary(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // Office marks an open document with a file that starts with `~$`.
    name.starts_with('.') || name.starts_with("~$") || TEMPORARY_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
