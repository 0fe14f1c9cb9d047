//! A store as one stream of bytes, and back.
//!
//! Invariant: a backup holds the store as it was at one instant, however long it takes to read, and
//! nothing waits for its reader.

mod archive;
mod restore;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use archive::{Part, Reader, Writer};
pub use restore::restore;

use super::disk::{Image, unless_absent};
use super::error::Context;
use super::folder::{LOCK_FILE, VERSION_FILE};
use super::segments::SegmentDirectory;
use super::{STORE_FOLDER, Store, StoreError};

/// The files of a backup in progress have names that start with this.
const SCRATCH_PREFIX: &str = "backup-";
const MAX_PATH_DEPTH: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0} is not a Brooklet data folder; name one with --data")]
    NoData(PathBuf),
    #[error("another backup of this data folder is being taken; try again when it is done")]
    Busy,
    #[error("the backup could not be finished: {0}")]
    Unfinished(String),
    #[error("the archive cannot be read or written: {0}")]
    Transfer(io::Error),
    #[error("this is not an archive that `brooklet backup` wrote")]
    Foreign,
    #[error("the archive is damaged: {0}; use another backup")]
    Damaged(&'static str),
    #[error(
        "the archive has format version {found}, and this Brooklet reads up to version {known}; run a newer Brooklet"
    )]
    NewerFormat { found: u64, known: u64 },
    #[error("the archive has an entry {0:?}, which is no place in a data folder; use another backup")]
    StrayEntry(String),
    #[error("{0} is not empty; move it away, or restore into another --data")]
    NotEmpty(PathBuf),
}

/// How much of a store a backup takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupScope {
    All,
    /// A store that is restored from it has an empty history.
    WithoutHistory,
}

/// What an archive holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub files: u64,
    pub bytes: u64,
}

/// An archive that is made as it is read. Every method blocks.
pub struct Backup {
    /// `None` once the last part has been written.
    image: Option<Image>,
    writer: Writer,
    store: Store,
}

/// An empty file in a store's folder, with a name that nobody can guess. A backup holds passwords, so a
/// server gives one only to whoever has just written there. That also shows it to be the right server.
pub struct Ticket {
    pub code: String,
    path: PathBuf,
}

impl Ticket {
    pub fn new(data: &Path) -> Result<Self, StoreError> {
        let code = uuid::Uuid::new_v4().simple().to_string();
        let path = data.join(STORE_FOLDER).join(format!("{SCRATCH_PREFIX}{code}"));
        std::fs::File::create_new(&path).doing("create", &path)?;
        Ok(Self { code, path })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}

/// Whether a path of an archive stays within the store's folder, and is for a backup to hold.
fn is_entry(path: &str) -> bool {
    let is_plain = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let is_own = [LOCK_FILE, VERSION_FILE].contains(&path) || path.starts_with(SCRATCH_PREFIX);
    !is_own && path.split('/').count() <= MAX_PATH_DEPTH && path.split('/').all(is_plain)
}

impl Store {
    /// Whether `code` is that of a [`Ticket`] for this store, which it uses up.
    pub fn redeem(&self, code: &str) -> bool {
        let Ok(code) = uuid::Uuid::try_parse(code) else { return false };
        let path = self.0.root.join(format!("{SCRATCH_PREFIX}{}", code.simple()));
        self.disk().list(&self.0.root).is_ok_and(|all| all.contains(&path)) && self.disk().remove(&path).is_ok()
    }

    /// There can be one at a time.
    pub fn backup(&self) -> Result<Backup, BackupError> {
        self.backup_of(BackupScope::All)
    }

    pub fn backup_of(&self, scope: BackupScope) -> Result<Backup, BackupError> {
        let root = &self.0.root;
        let left_out = (scope == BackupScope::WithoutHistory).then(|| SegmentDirectory::HISTORY.root(self));
        let is_wanted = |path: &Path| is_entry(&self.entry_of(path)) && left_out.as_deref() != Some(path);
        let image = self.0.disk.image(root, root.join(format!("{SCRATCH_PREFIX}blocks")), is_wanted);
        let image = image.doing("read", root)?.ok_or(BackupError::Busy)?;
        Ok(Backup { image: Some(image), writer: Writer::new(self.format_version()), store: self.clone() })
    }

    /// Of a folder that no server has open, which is left exactly as it is.
    pub fn backup_folder(data: &Path, scope: BackupScope) -> Result<Backup, BackupError> {
        if !data.join(STORE_FOLDER).join(VERSION_FILE).try_exists().doing("read", data)? {
            return Err(BackupError::NoData(data.to_owned()));
        }
        Self::claim(data)?.backup_of(scope)
    }

    /// Removes what a backup left when it was cut short.
    pub(super) fn clear_backup_scratch(&self) -> Result<(), StoreError> {
        let paths = self.disk().list(&self.0.root).doing("read", &self.0.root)?;
        let mut scratch = paths.iter().filter(|path| self.entry_of(path).starts_with(SCRATCH_PREFIX));
        scratch.try_for_each(|path| unless_absent(self.disk().remove(path)).doing("remove", path))
    }

    fn entry_of(&self, path: &Path) -> String {
        let names = path.strip_prefix(&self.0.root).unwrap_or(path).iter().map(|name| name.to_string_lossy());
        names.collect::<Vec<_>>().join("/")
    }
}

impl Backup {
    /// The next bytes of the archive, and `None` after its end. A failure is told in the archive itself.
    pub fn next_bytes(&mut self) -> Option<Vec<u8>> {
        let last = match self.image.as_mut()?.read().doing("copy", &self.store.0.root) {
            Ok(Some(piece)) => {
                if piece.offset == 0 {
                    self.writer.put(Part::File(self.store.entry_of(&piece.path)));
                }
                self.writer.put(Part::Data(piece.bytes));
                None
            }
            Ok(None) => Some(Part::End),
            Err(error) => Some(Part::Failure(error.to_string())),
        };
        if let Some(last) = last {
            self.writer.put(last);
            self.image = None;
        }
        Some(std::mem::take(&mut self.writer.bytes))
    }

    pub fn into_reader(self) -> impl Read {
        BackupReader(self, io::Cursor::default())
    }
}

struct BackupReader(Backup, io::Cursor<Vec<u8>>);

impl Read for BackupReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            self.1 = io::Cursor::new(self.0.next_bytes().unwrap_or_default());
        }
        self.1.read(into)
    }
}

/// Reads an archive to its end, and checks all of it.
pub fn verify(archive: impl Read) -> Result<Contents, BackupError> {
    unpack(Reader::new(archive)?, |_| Ok(()))
}

/// Gives `take` each file's name and then its data.
fn unpack(
    mut reader: Reader<impl Read>,
    mut take: impl FnMut(&Part) -> Result<(), BackupError>,
) -> Result<Contents, BackupError> {
    let mut contents = Contents::default();
    loop {
        let part = reader.part()?;
        match &part {
            Part::File(path) if !is_entry(path) => {
                return Err(BackupError::StrayEntry(path.chars().take(200).collect()));
            }
            Part::File(_) => contents.files += 1,
            Part::Data(_) if contents.files == 0 => return Err(BackupError::Damaged("it has data outside any file")),
            Part::Data(bytes) => contents.bytes += bytes.len() as u64,
            Part::Failure(reason) => return Err(BackupError::Unfinished(reason.replace(char::is_control, " "))),
            Part::End => return Ok(contents),
        }
        take(&part)?;
    }
}
