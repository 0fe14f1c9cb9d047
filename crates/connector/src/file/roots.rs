//! The folders that file connectors may use.
//!
//! Invariant: a path that this gives out has no `..` and no symbolic link, lies in a root, and is
//! not one of Brooklet's own files. One that is given out for writing is also no file that Brooklet
//! takes definitions or settings from, so no row can become a rule.

use std::hash::BuildHasher;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use brooklet_store::STORE_FOLDER;
use foldhash::fast::FixedState;
use parking_lot::{Mutex, MutexGuard, RwLock};

/// Why a rule may not use a path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("cannot follow a link in {path:?}: {cause}")]
    BrokenLink { path: PathBuf, cause: io::ErrorKind },
    #[error("{path:?} is among Brooklet's own files; choose a path outside {store:?}")]
    InStore { path: PathBuf, store: PathBuf },
    #[error(
        "{path:?} is outside the folders that rules may use, {roots:?}; move it, or add its folder to `file_roots`"
    )]
    OutsideRoots { path: PathBuf, roots: Vec<PathBuf> },
    #[error("Brooklet reads definitions from {0:?}, so no rule may change it; choose another name or folder")]
    Protected(PathBuf),
}

/// The folders that rules may use. There is one for each engine, because it also gives sinks their turns at a file.
#[derive(Clone, Debug)]
pub struct FileRoots(Arc<Roots>);

#[derive(Debug)]
struct Roots {
    data: PathBuf,
    store: PathBuf,
    allowed: Vec<PathBuf>,
    protected: RwLock<Vec<Protected>>,
    turns: [Mutex<()>; 16],
}

/// Where definitions are read from.
#[derive(Debug, PartialEq)]
struct Protected {
    /// A file, or a folder with all that is below it.
    path: PathBuf,
    /// The endings of the files that count. If there are none, all count.
    extensions: &'static [&'static str],
}

impl Protected {
    fn includes(&self, other: &Self) -> bool {
        let has_its_files = !self.extensions.is_empty() && self.extensions == other.extensions;
        *self == *other || (has_its_files && other.path.starts_with(&self.path))
    }

    /// Some file systems ignore case, so this does too.
    fn covers(&self, path: &Path) -> bool {
        let mut parts = path.iter();
        let is_below = self.path.iter().all(|own| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(own)));
        let has_extension = |wanted: &&str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        is_below && (self.extensions.is_empty() || self.extensions.iter().any(has_extension))
    }
}

fn real(path: PathBuf) -> PathBuf {
    std::path::absolute(path.join(".")).and_then(|it| real_path(&it)).unwrap_or(path)
}

impl FileRoots {
    pub fn new(data: &Path, others: impl IntoIterator<Item = PathBuf>) -> Self {
        let data = real(data.to_owned());
        let allowed = std::iter::once(data.clone()).chain(others.into_iter().map(real)).collect();
        let store = real(data.join(STORE_FOLDER));
        Self(Arc::new(Roots { store, data, allowed, protected: Default::default(), turns: Default::default() }))
    }

    /// Keeps rules from changing a file, or the files below a folder that have one of `extensions`, if any are given.
    pub fn protect(&self, path: &Path, extensions: &'static [&'static str]) {
        let added = Protected { path: real(path.to_owned()), extensions };
        let mut protected = self.0.protected.write();
        if !protected.iter().any(|known| known.includes(&added)) {
            protected.push(added);
        }
    }

    /// As [`FileRoots::resolve`], for a file that is to be written, moved or deleted.
    pub fn resolve_for_writing(&self, path: &Path) -> Result<PathBuf, PathError> {
        let real = self.resolve(path)?;
        if self.0.protected.read().iter().any(|protected| protected.covers(&real)) {
            return Err(PathError::Protected(real));
        }
        Ok(real)
    }

    /// A relative path starts at the data folder, which it may also name as `data`, as in eKuiper.
    /// The path need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, PathError> {
        let Roots { data, store, allowed, .. } = &*self.0;
        let path = path.strip_prefix(".").unwrap_or(path);
        let path = data.join(path.strip_prefix("data").unwrap_or(path));
        let real =
            real_path(&path).map_err(|error| PathError::BrokenLink { path: path.clone(), cause: error.kind() })?;
        if real.starts_with(store) {
            return Err(PathError::InStore { path: real, store: store.clone() });
        }
        if !allowed.iter().any(|root| real.starts_with(root)) {
            return Err(PathError::OutsideRoots { path: real, roots: allowed.to_vec() });
        }
        Ok(real)
    }

    /// While this is held, no other sink writes to the file at a resolved path.
    pub fn turn(&self, path: &Path) -> MutexGuard<'_, ()> {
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
