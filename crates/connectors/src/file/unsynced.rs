//! The files that a durable rule has written, which a checkpoint syncs before it counts their
//! messages as delivered.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use brooklet_core::compact::CompactCollect;
use parking_lot::Mutex;

use brooklet_connector::Participant;
use brooklet_store::StoreError;

#[derive(Default)]
pub struct Unsynced(Mutex<BTreeSet<PathBuf>>);

impl Unsynced {
    pub fn add(&self, path: &Path) {
        let mut paths = self.0.lock();
        if !paths.contains(path) {
            paths.insert(path.to_owned());
        }
    }
}

impl Participant for Unsynced {
    /// A file that has been moved or deleted, alone or with its folder, is in other hands.
    fn sync(&self) -> Result<(), StoreError> {
        let files = std::mem::take(&mut *self.0.lock());
        let folders = files.iter().filter_map(|file| file.parent()).filter(|_| cfg!(unix)).collect_set();
        let sync = |path: &Path| match File::open(path).and_then(|file| file.sync_all()) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidInput) => Ok(()),
            outcome => outcome.map_err(|error| StoreError::Io {
                action: "write",
                path: path.to_owned(),
                cause: error.to_string(),
                remedy: "check the disk that the file is on",
            }),
        };
        let outcome = files.iter().map(PathBuf::as_path).chain(folders).try_for_each(sync);
        outcome.inspect_err(|_| self.0.lock().extend(files))
    }
}
