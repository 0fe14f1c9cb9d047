//! From an archive to a data folder.
//!
//! Invariant: the store appears by one rename, once all of it has been checked and synced.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::archive::{Part, Reader};
use super::{BackupError, Contents, unpack};
use crate::disk::{Disk, OsDisk, unless_absent};
use crate::error::Context;
use crate::folder::{self, LOCK_FILE, VERSION_FILE};
use crate::{STORE_FOLDER, StoreError};

/// Within the data folder, because that may be a mount point.
const DRAFT_FOLDER: &str = "store.restoring";
/// What a file system puts at its root.
const LOST_AND_FOUND: &str = "lost+found";

/// Makes `data`, which must be empty or absent, the data folder that `archive` holds.
pub fn restore(archive: impl Read, data: &Path) -> Result<Contents, BackupError> {
    refuse_occupied(data)?;
    let reader = Reader::new(archive)?;
    let data = std::path::absolute(data).doing("find", data)?;
    let missing: Vec<_> = data.ancestors().take_while(|folder| !folder.exists()).collect();
    let restored = fs::create_dir_all(&data).doing("create", &data).map_err(Into::into).and_then(|()| {
        let contents = unpack_into(reader, &data)?;
        data.ancestors().take(missing.len() + 1).try_for_each(sync_folder)?;
        Ok(contents)
    });
    restored.inspect_err(|_| missing.iter().for_each(|folder| _ = fs::remove_dir(folder)))
}

fn refuse_occupied(data: &Path) -> Result<(), BackupError> {
    let store = data.join(STORE_FOLDER);
    if store.join(LOCK_FILE).exists() {
        folder::lock(data, &store)?;
    }
    let paths = unless_absent(OsDisk.list(data)).doing("read", data)?;
    let is_empty = paths.iter().all(|path| path.ends_with(DRAFT_FOLDER) || path.ends_with(LOST_AND_FOUND));
    if is_empty { Ok(()) } else { Err(BackupError::NotEmpty(data.to_owned())) }
}

fn unpack_into(reader: Reader<impl Read>, data: &Path) -> Result<Contents, BackupError> {
    let draft = data.join(DRAFT_FOLDER);
    let store = data.join(STORE_FOLDER);
    if draft.is_symlink() {
        return Err(BackupError::NotEmpty(data.to_owned()));
    }
    folder::create_private_folder(&draft).doing("create", &draft)?;
    let _lock = folder::lock(data, &draft)?;
    let filled = fill(reader, &draft).and_then(|contents| {
        fs::rename(&draft, &store).doing("create", &store)?;
        Ok(contents)
    });
    filled.inspect_err(|_| _ = fs::remove_dir_all(&draft))
}

fn fill(reader: Reader<impl Read>, draft: &Path) -> Result<Contents, BackupError> {
    // A restore that was killed has left these.
    for path in OsDisk.list(draft).doing("read", draft)?.iter().filter(|path| !path.ends_with(LOCK_FILE)) {
        OsDisk.remove(path).doing("remove", path)?;
    }
    let mut open = create(draft.join(VERSION_FILE))?;
    let mut folders = BTreeSet::from([draft.to_owned()]);
    writeln!(open.0, "{}", reader.version).doing("write", &open.1)?;
    let contents = unpack(reader, |part| {
        match part {
            Part::File(entry) => {
                open.0.sync_all().doing("write", &open.1)?;
                let path = draft.join(entry);
                let folder = path.parent().unwrap_or(draft);
                fs::create_dir_all(folder).map_err(|error| clash(&error, folder))?;
                folders.extend(folder.ancestors().take_while(|it| *it != draft).map(Path::to_owned));
                open = create(path)?;
            }
            Part::Data(bytes) => open.0.write_all(bytes).doing("write", &open.1)?,
            Part::Failure(_) | Part::End => {}
        }
        Ok(())
    })?;
    open.0.sync_all().doing("write", &open.1)?;
    folders.iter().try_for_each(|folder| sync_folder(folder))?;
    Ok(contents)
}

fn create(path: PathBuf) -> Result<(File, PathBuf), BackupError> {
    Ok((File::create_new(&path).map_err(|error| clash(&error, &path))?, path))
}

fn clash(error: &std::io::Error, path: &Path) -> BackupError {
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NotADirectory => BackupError::Damaged("two entries have one path"),
        _ => StoreError::io("create", path, error).into(),
    }
}

fn sync_folder(folder: &Path) -> Result<(), StoreError> {
    OsDisk.sync_folder(folder).doing("write", folder)
}
