//! Why a file source cannot go on with a file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use brooklet_core::settings::SettingError;
use tokio::task::JoinError;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The path leads outside the file roots.
    #[error(transparent)]
    Barred(SettingError),
    #[error("{} does not exist; check DATASOURCE and `path`", .0.display())]
    Missing(PathBuf),
    #[error("cannot read {}: it is neither a plain file nor a folder", .0.display())]
    Special(PathBuf),
    #[error("cannot read {}: {cause}", .path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot delete {}: {cause}", .path.display())]
    Delete { path: PathBuf, cause: io::Error },
    #[error("cannot move {} to {}: {cause}", .path.display(), .folder.display())]
    Move { path: PathBuf, folder: PathBuf, cause: io::Error },
    /// The thread that did the work has failed.
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl FileError {
    pub fn barred(reason: impl std::fmt::Display) -> Self {
        Self::Barred(SettingError::new(reason))
    }

    pub fn unreadable(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::NotFound => Self::Missing(path.to_owned()),
            _ => Self::Read { path: path.to_owned(), cause },
        }
    }
}
