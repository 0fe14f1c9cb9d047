//! Why the data folder could not be used.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use brooklet_core::data::{FaultCause, RowError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the data folder {folder} is in use by another Brooklet server; stop it, or give this one its own --data")]
    InUse { folder: PathBuf },
    #[error(
        "the data folder {folder} has format version {found}, and this Brooklet reads up to version {known}; \
         run a newer Brooklet, or choose another --data"
    )]
    NewerFormat { folder: PathBuf, found: u64, known: u64 },
    #[error("cannot {action} {path}: {cause}; {remedy}")]
    Io { action: &'static str, path: PathBuf, cause: String, remedy: &'static str },
    #[error("{path} is damaged: {detail}")]
    Damaged { path: PathBuf, detail: String },
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: &Path, error: &io::Error) -> Self {
        let remedy = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on that disk",
            ErrorKind::PermissionDenied => "let this user write there, or choose another --data",
            ErrorKind::ReadOnlyFilesystem => "mount that disk for writing, or choose another --data",
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => "--data must name a folder, not a file",
            _ => "check the disk and the data folder",
        };
        Self::Io { action, path: path.to_owned(), cause: error.to_string(), remedy }
    }

    pub(super) fn unusable(path: &Path, detail: impl std::fmt::Display) -> Self {
        let detail = format!("{detail}; restore the data folder from a backup, or move it away to start afresh");
        Self::Damaged { path: path.to_owned(), detail }
    }
}

/// A row that the disk cannot take or give fails alone, as any other does.
impl From<StoreError> for RowError {
    fn from(error: StoreError) -> Self {
        Self::caused_by(FaultCause::Disk, error)
    }
}

pub(super) trait Context<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::io(action, path, &error))
    }
}
