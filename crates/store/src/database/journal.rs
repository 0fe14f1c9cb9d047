//! The file to which small transactions are appended, since a commit of redb writes many pages and syncs twice.
//!
//! A large value that changes a little is written as a patch against its last version.
//!
//! Invariant: a record counts only if it bears the *generation* that the redb file has. Each commit to that file takes
//! in all the records and draws a new generation. Nothing is appended until such a commit has worked since the file was
//! opened, so no record follows one that may be torn or unsynced.

use std::path::PathBuf;
use std::sync::Arc;

use brooklet_core::data::{StateError, StateReader, StateWriter};

use super::Section;
use super::changes::Changes;
use crate::disk::{Disk, DiskFile, unless_absent};
use crate::error::{Context, StoreError};
use crate::{compression, record};

const MAX_FILE_BYTES: u64 = 512 << 10;
/// Bounds the work of reading the journal, in which each patch is expanded to its whole value.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// A smaller value is written whole, and a smaller record is not compressed.
const MIN_COMPRESSED_BYTES: usize = 512;

const SET: u8 = 0;
const PATCH: u8 = 1;
const REMOVE: u8 = 2;
const APPEND: u8 = 3;
const CLEAR: u8 = 4;

/// Gives the value that a name had before the changes in hand.
pub type Previous<'a> = &'a dyn Fn(Section, &str) -> Result<Option<Vec<u8>>, StoreError>;

pub struct Journal {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Set once records may be appended.
    generation: Option<u64>,
    file: Option<Box<dyn DiskFile>>,
    length: u64,
    expanded_bytes: usize,
}

impl Journal {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path, generation: None, file: None, length: 0, expanded_bytes: 0 }
    }

    /// Reads the transactions of `generation`. `stored` gives the values of the redb file.
    pub fn recover(&self, generation: u64, stored: Previous<'_>) -> Result<Changes, StoreError> {
        let contents = unless_absent(self.disk.read(&self.path)).doing("read", &self.path)?;
        let mut rest = contents.as_slice();
        let mut changes = Changes::default();
        let mut has_ended = false;
        while let Some(found) = record::next(&mut rest) {
            match found.ok().and_then(|payload| payload.strip_prefix(&generation.to_le_bytes())) {
                None => has_ended = true,
                Some(_) if has_ended => return Err(StoreError::unusable(&self.path, "a transaction is corrupt")),
                Some(body) => self.replay(body, &mut changes, stored)?,
            }
        }
        if !contents.is_empty() {
            // A process that was killed may have left its last record written and not synced.
            self.disk.open(&self.path, false).and_then(|file| file.sync()).doing("write", &self.path)?;
        }
        Ok(changes)
    }

    fn replay(&self, body: &[u8], changes: &mut Changes, stored: Previous<'_>) -> Result<(), StoreError> {
        let unreadable = || StoreError::unusable(&self.path, "a transaction cannot be read");
        let expanded;
        let body = match body.split_first().ok_or_else(unreadable)? {
            (0, plain) => plain,
            (_, compressed) => {
                expanded = compression::expand(compressed).ok_or_else(unreadable)?;
                &expanded[..]
            }
        };
        let mut from = StateReader::new(body);
        while !from.is_finished() {
            let Entry { kind, section, name, bytes } = Entry::load(&mut from).map_err(|_| unreadable())?;
            let section = || Section::numbered(section).ok_or_else(unreadable);
            match kind {
                SET => changes.set(section()?, name.into(), Some(bytes.into())),
                PATCH => {
                    let recent = changes.values.get(&(section()?, name.into())).cloned();
                    let old = recent.map_or_else(|| stored(section()?, name), Ok)?;
                    let new = old.and_then(|old| compression::apply_patch(&old, bytes)).ok_or_else(unreadable)?;
                    changes.set(section()?, name.into(), Some(new));
                }
                REMOVE => changes.set(section()?, name.into(), None),
                APPEND => changes.append(name, bytes.into()),
                CLEAR => changes.clear_log(name),
                _ => return Err(unreadable()),
            }
        }
        Ok(())
    }

    /// Starts afresh, once the redb file has committed all earlier records with this generation.
    pub fn restart(&mut self, generation: u64) {
        self.generation = Some(generation);
        self.length = 0;
        self.expanded_bytes = 0;
    }

    /// Takes no record until the next [`Journal::restart`].
    pub fn suspend(&mut self) {
        self.generation = None;
    }

    /// Makes `changes` durable. Returns false, having written nothing, where they must go to the redb file.
    pub fn append(&mut self, changes: &Changes, previous: Previous<'_>) -> Result<bool, StoreError> {
        let has_room = self.expanded_bytes + changes.bytes() <= MAX_EXPANDED_BYTES;
        let Some(generation) = self.generation.filter(|_| has_room) else { return Ok(false) };
        let body = encode(changes, previous)?;
        let compressed = (body.len() >= MIN_COMPRESSED_BYTES).then(|| compression::compress(&body)).flatten();
        let mut framed = Vec::new();
        let is_compressed = [u8::from(compressed.is_some())];
        record::frame_parts(&[&generation.to_le_bytes(), &is_compressed, &compressed.unwrap_or(body)], &mut framed);
        if self.length + framed.len() as u64 > MAX_FILE_BYTES {
            return Ok(false);
        }

        self.suspend();
        self.write(&framed).doing("write", &self.path)?;
        self.generation = Some(generation);
        self.length += framed.len() as u64;
        self.expanded_bytes += changes.bytes();
        Ok(true)
    }

    fn write(&mut self, framed: &[u8]) -> std::io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = self.disk.open(&self.path, true)?;
                self.path.parent().map_or(Ok(()), |folder| self.disk.sync_folder(folder))?;
                file
            }
        };
        if self.length == 0 {
            file.set_length(0)?;
        }
        let written = file.write(self.length, framed).and_then(|()| file.sync());
        // A transaction that is reported as failed should not be found when the file is read again.
        written.inspect_err(|_| _ = file.set_length(self.length))?;
        self.file = Some(file);
        Ok(())
    }
}

/// One change in a record.
struct Entry<'a> {
    kind: u8,
    section: u8,
    name: &'a str,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.kind, self.section));
        into.put_bytes(self.name.as_bytes());
        into.put_bytes(self.bytes);
    }

    fn load(from: &mut StateReader<'a>) -> Result<Self, StateError> {
        Ok(Self { kind: from.get()?, section: from.get()?, name: from.get_str()?, bytes: from.get_bytes()? })
    }
}

fn encode(changes: &Changes, previous: Previous<'_>) -> Result<Vec<u8>, StoreError> {
    let mut into = StateWriter::default();
    for ((section, name), value) in &changes.values {
        let patch = match value {
            Some(new) if new.len() >= MIN_COMPRESSED_BYTES => {
                previous(*section, name)?.and_then(|old| compression::patch(&old, new))
            }
            _ => None,
        };
        let (kind, bytes) = match (&patch, value) {
            (Some(patch), _) => (PATCH, &patch[..]),
            (None, Some(value)) => (SET, &value[..]),
            (None, None) => (REMOVE, &[][..]),
        };
        Entry { kind, section: *section as u8, name, bytes }.save(&mut into);
    }
    for (name, log) in &changes.logs {
        if log.is_cleared {
            Entry { kind: CLEAR, section: 0, name, bytes: &[] }.save(&mut into);
        }
        log.chunks.iter().for_each(|bytes| Entry { kind: APPEND, section: 0, name, bytes }.save(&mut into));
    }
    Ok(into.into_bytes())
}
