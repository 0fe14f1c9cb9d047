//! The folders that file connectors may use.
//!
//! Invariant: a path that this gives out has no `..` and no symbolic link, lies in a root, and is
//! not one of Brooklet's own files.

use std::hash::BuildHasher;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use foldhash::fast::FixedState;
use parking_lot::{Mutex, MutexGuard};

use crate::store::STORE_FOLDER;

/// One for each engine, because it also gives sinks their turns at a file.
#[derive(Clone, Debug)]
pub struct FileRoots(Arc<Roots>);

#[derive(Debug)]
struct Roots {
    data: PathBuf,
    store: PathBuf,
    allowed: Vec<PathBuf>,
    turns: [Mutex<()>; 16],
}

impl FileRoots {
    pub fn new(data: &Path, others: impl IntoIterator<Item = PathBuf>) -> Self {
        let real = |path: PathBuf| std::path::absolute(path.join(".")).and_then(|it| real_path(&it)).unwrap_or(path);
        let data = real(data.to_owned());
        let allowed = std::iter::once(data.clone()).chain(others.into_iter().map(real)).collect();
        Self(Arc::new(Roots { store: real(data.join(STORE_FOLDER)), data, allowed, turns: Default::default() }))
    }

    /// A relative path starts at the data folder, which it may also name as `data`, as in eKuiper.
    /// The path need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        let Roots { data, store, allowed, .. } = &*self.0;
        let path = path.strip_prefix(".").unwrap_or(path);
        let path = data.join(path.strip_prefix("data").unwrap_or(path));
        let real = real_path(&path).map_err(|error| format!("cannot follow a link in {path:?}: {error}"))?;
        if real.starts_with(store) {
            return Err(format!("{real:?} is among Brooklet's own files; choose a path outside {store:?}"));
        }
        if !allowed.iter().any(|root| real.starts_with(root)) {
            let remedy = "move it, or add its folder to `file_roots`";
            return Err(format!("{real:?} is outside the folders that rules may use, {allowed:?}; {remedy}"));
        }
        Ok(real)
    }

    /// While this is held, no other sink writes to the file at a resolved path.
    pub(super) fn turn(&self, path: &Path) -> MutexGuard<'_, ()> {
        self.0.turns[FixedState::default().hash_one(path.as_os_str()) as usize % self.0.turns.len()].lock()
    }
}

/// Like `canonicalize`, for an absolute path whose last parts may not exist yet.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}
