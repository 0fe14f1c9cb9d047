//! A file as the source of a dictionary.

use std::fs::{File, Metadata};
use std::hash::{BuildHasher as _, Hash};
use std::io::Read as _;
use std::path::PathBuf;
use std::sync::Arc;

use brooklet_connector::lookup::{Built, Wanted};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, TakeRow};
use foldhash::fast::FixedState;

use super::FileRoots;
use super::progress::Stamp;
use crate::document::Document;

/// One file, which is read whole whenever it has changed.
struct FileSource {
    /// Not resolved, because a link in it may be pointed elsewhere later.
    path: PathBuf,
    roots: FileRoots,
    document: Document,
}

pub(super) fn source(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let path = PathBuf::from(props.require::<String>("PATH")?);
    let name = wanted.roots.resolve(&path).map_err(SettingError::new)?.display().to_string();
    let mut document = Document::of_dictionary(props, wanted)?;
    document.name = name;
    document.is_whole = true;
    Ok(Arc::new(FileSource { path, roots: wanted.roots.clone(), document }))
}

/// Changes with each write, even where the time of the contents is set back, as by `cp -p`.
#[cfg(unix)]
fn inode_version(metadata: &Metadata) -> impl Hash {
    use std::os::unix::fs::MetadataExt;
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn inode_version(metadata: &Metadata) -> impl Hash {
    metadata.created().ok()
}

impl RemoteSource for FileSource {
    fn has_versions(&self) -> bool {
        true
    }

    fn version(&self) -> Option<u64> {
        let path = self.roots.resolve(&self.path).ok()?;
        let metadata = std::fs::metadata(&path).ok()?;
        Some(FixedState::default().hash_one((path, Stamp::of(&metadata), inode_version(&metadata))))
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            // Again, in case the path has become a link that leads outside.
            let path = self.roots.resolve(&self.path).map_err(Outage::new)?;
            let most = self.document.limits.document_bytes as u64;
            let read = move || {
                let mut bytes = Vec::new();
                File::open(path)?.take(most.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
            };
            let bytes = tasks::spawn_blocking(read).await.map_err(Outage::new)?.map_err(Outage::new);
            let bytes = bytes.and_then(|bytes| self.document.check_size(bytes.len()).map(|()| bytes));
            let outcome = bytes.and_then(|bytes| self.document.read(&bytes, take));
            outcome.map_err(|outage| Outage(format!("{}: {outage}", self.document.name)))
        })
    }
}
