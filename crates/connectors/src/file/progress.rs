//! How far a file has been read, and whether that still holds after the file has changed.
//!
//! Invariant: a file is read on from its place only if it still begins with the bytes that it had.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::FileType;
use super::reader::Layout;
use brooklet_connector::SourceOffset;

/// How much of each end of a file is compared. Comparing it all would read a log again for each line.
const COMPARED_BYTES: u64 = 64 << 10;

/// What tells one version of a file from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub modified: Duration,
    pub bytes: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { modified: modified.unwrap_or_default(), bytes: metadata.len() }
    }

    /// How long ago the file system says that the file changed.
    pub fn age(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(self.modified)
    }
}

/// The start of a file, by its length and a checksum of both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    bytes: u64,
    checksum: u32,
    /// Whether it stops before the bracket that closes a JSON array, which is what adding to the array overwrites.
    is_array: bool,
}

impl Prefix {
    /// The part of the file's first `bytes` that stays as it is when the file grows.
    pub fn of(path: &Path, bytes: u64, file_type: FileType) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut array_end = None;
        if file_type == FileType::Json {
            let start = bytes.saturating_sub(COMPARED_BYTES);
            let end = read_range(&mut file, start, bytes)?;
            array_end = end.trim_ascii_end().strip_suffix(b"]").map(|it| start + it.trim_ascii_end().len() as u64);
        }
        let bytes = array_end.unwrap_or(bytes);
        Ok(Self { bytes, checksum: checksum(&mut file, bytes)?, is_array: array_end.is_some() })
    }
}

fn read_range(file: &mut File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn checksum(file: &mut File, bytes: u64) -> io::Result<u32> {
    let head = bytes.min(COMPARED_BYTES);
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&read_range(file, 0, head)?);
    hasher.update(&read_range(file, bytes.saturating_sub(COMPARED_BYTES).max(head), bytes)?);
    Ok(hasher.finalize())
}

/// One file's part of an offset.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub stamp: Stamp,
    pub records: u64,
    pub had_faults: bool,
    /// Whether all that the file held at `stamp` has been sent.
    pub is_done: bool,
    /// Of the file as it was when it was last read.
    pub prefix: Option<Prefix>,
    /// Whether the file has been seen to grow. It is then a log, and is never replayed.
    pub has_grown: bool,
    /// Whether the file was taken to be finished at `stamp`, so that an unended line has been sent too.
    pub was_finished: bool,
}

impl Progress {
    pub fn new(stamp: Stamp) -> Self {
        Self { stamp, ..Self::default() }
    }

    /// The progress of the file now that it has `stamp`: the same place if it has only grown, or else its start.
    pub fn after_change(self, path: &Path, stamp: Stamp, layout: &Layout, is_replayed: bool) -> Self {
        // What takes the place of a log is a log too.
        let anew = Self { has_grown: self.has_grown && is_replayed, ..Self::new(stamp) };
        self.continued(path, stamp, layout, is_replayed).unwrap_or(anew)
    }

    fn continued(self, path: &Path, stamp: Stamp, layout: &Layout, is_replayed: bool) -> Option<Self> {
        let prefix = self.prefix.filter(|prefix| prefix.bytes > 0)?;
        let is_one_document = layout.is_whole() || (prefix.is_array && is_replayed);
        // A write may change a log's time before its size.
        let may_have_grown = stamp.bytes > self.stamp.bytes || (stamp.bytes == self.stamp.bytes && self.has_grown);
        if is_one_document || !may_have_grown {
            return None;
        }
        let mut file = File::open(path).ok()?;
        if checksum(&mut file, prefix.bytes).ok()? != prefix.checksum {
            return None;
        }
        // A line that was sent unended, and has now got longer, is sent again as it is meant.
        let is_within_line = |seam: Vec<u8>| !seam.iter().any(|byte| matches!(byte, b'\n' | b'\r' | b' ' | 0));
        let was_cut = self.was_finished
            && layout.ends_with_record()
            && read_range(&mut file, prefix.bytes - 1, prefix.bytes + 1).is_ok_and(is_within_line);
        let records = self.records.saturating_sub(was_cut.into());
        Some(Self { stamp, records, is_done: false, has_grown: true, was_finished: false, ..self })
    }
}

/// The part of a file source's offset that holds for an edited query: the files that it only waits to see grow.
pub fn followed_files(offset: &[u8]) -> Option<SourceOffset> {
    let mut files: BTreeMap<String, Progress> = serde_json::from_slice(offset).ok()?;
    files.retain(|_, progress| progress.is_done || progress.has_grown);
    serde_json::to_vec(&files).ok()
}
