//! Opens a redb file on a [`Disk`], and explains its errors.

use std::io::ErrorKind;
use std::path::Path;

use redb::{BackendError, Builder, StorageBackend};

use super::CACHE_BYTES;
use crate::disk::{Disk, DiskFile};
use crate::error::{Context, StoreError};

/// Creates the file if it is not there. Nothing else may have it open.
pub fn open_file(disk: &(dyn Disk + 'static), path: &Path, cache_bytes: usize) -> Result<redb::Database, StoreError> {
    let file = match disk.open(path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(disk, path)?,
        opened => opened.doing("open", path)?,
    };
    // redb would take it for a new one.
    if file.length().doing("open", path)? == 0 {
        return Err(StoreError::unusable(path, "it is empty"));
    }
    load(file, cache_bytes).map_err(|error| explain("open", path, error))
}

/// Under another name at first, so that a crash cannot leave half a database.
fn create(disk: &(dyn Disk + 'static), path: &Path) -> Result<Box<dyn DiskFile>, StoreError> {
    let draft = path.with_extension("new");
    let file = disk.write(&draft, &[]).doing("create", &draft)?;
    let database = load(file, CACHE_BYTES).map_err(|error| explain("create", path, error))?;
    database.close().map_err(|error| explain("create", path, error))?;
    let named = disk.rename(&draft, path).and_then(|()| path.parent().map_or(Ok(()), |it| disk.sync_folder(it)));
    named.and_then(|()| disk.open(path, false)).doing("create", path)
}

fn load(file: Box<dyn DiskFile>, cache_bytes: usize) -> Result<redb::Database, redb::DatabaseError> {
    Builder::new().set_cache_size(cache_bytes).create_with_backend(Backend(file))
}

#[derive(Debug)]
struct Backend(Box<dyn DiskFile>);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.length()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read(offset, out)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_length(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write(offset, data)?)
    }
}

pub fn explain(action: &'static str, path: &Path, error: impl Into<redb::Error>) -> StoreError {
    match error.into() {
        redb::Error::Io(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            StoreError::unusable(path, error)
        }
        redb::Error::Io(error) => StoreError::io(action, path, &error),
        redb::Error::Corrupted(detail) => StoreError::unusable(path, detail),
        other => StoreError::io(action, path, &std::io::Error::other(other.to_string())),
    }
}
