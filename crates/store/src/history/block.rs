//! The form of a segment's file: blocks, each of which is a directory and then the parts that it lists.
//!
//! Invariant: a directory and each part is a checksummed record of its own. Damage to a part costs that part, and
//! damage to a directory costs its block.

use std::collections::VecDeque;

use brooklet_core::data::{Persist, StateError, StateReader, StateWriter};

use super::part::{Extent, Part, TimeRange};
use crate::disk::DiskFile;
use crate::{compression, record};

/// The first byte of a record says what it is.
const DIRECTORY: u8 = 0;
const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;
/// Less than this is not worth compressing.
const MIN_COMPRESSED_BYTES: usize = 128;
/// One read of this size finds the whole of most directories.
const DIRECTORY_READ_BYTES: u64 = 1024;

/// A directory's entry for a part. The bytes of its extent are those of the part's record.
pub struct Listing {
    pub extent: Extent,
    pub ranges: Vec<TimeRange>,
}

/// A block while parts are added.
#[derive(Default)]
pub struct Block {
    pub listings: Vec<Listing>,
    records: Vec<u8>,
}

impl Block {
    pub fn add(&mut self, part: &Part) {
        let start = self.records.len();
        pack(&part.columns, |pieces| record::frame_parts(pieces, &mut self.records));
        let extent = Extent { bytes: (self.records.len() - start) as u64, ..part.extent };
        self.listings.push(Listing { extent, ranges: part.ranges.clone() });
    }

    /// Adds a part as it was in another block.
    pub fn add_record(&mut self, listing: Listing, record: &[u8]) {
        self.records.extend_from_slice(record);
        self.listings.push(listing);
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut directory = StateWriter::default();
        directory.put(&self.listings);
        record::frame_parts(&[&[DIRECTORY], directory.as_bytes()], out);
        out.extend_from_slice(&self.records);
    }
}

/// Gives `write` the pieces of `bytes`, compressed where that saves space.
pub fn pack(bytes: &[u8], write: impl FnOnce(&[&[u8]])) {
    match (bytes.len() >= MIN_COMPRESSED_BYTES).then(|| compression::compress(bytes)).flatten() {
        Some(compressed) => write(&[&[COMPRESSED], compressed.as_slice()]),
        None => write(&[&[PLAIN], bytes]),
    }
}

/// Undoes [`pack`].
pub fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match packed.split_first()? {
        (&PLAIN, bytes) => Some(bytes.to_vec()),
        (&COMPRESSED, bytes) => compression::expand(bytes),
        _ => None,
    }
}

/// Goes through the directories of a segment, and passes over what cannot be read. Every method blocks.
pub struct SegmentScan {
    file: Box<dyn DiskFile>,
    length: u64,
    /// Where the next block starts.
    offset: u64,
    listed: VecDeque<(Listing, u64)>,
}

impl SegmentScan {
    pub fn new(file: Box<dyn DiskFile>) -> Self {
        Self { length: file.length().unwrap_or(0), file, offset: 0, listed: VecDeque::new() }
    }

    /// The next part, and the offset of its record.
    pub fn next_listing(&mut self) -> Option<(Listing, u64)> {
        while self.listed.is_empty() && self.offset < self.length {
            if self.read_directory().is_none() {
                self.offset = self.next_directory().unwrap_or(self.length);
            }
        }
        self.listed.pop_front()
    }

    /// The record of a part, whether it is intact or not.
    pub fn record(&self, listing: &Listing, offset: u64) -> Option<Vec<u8>> {
        self.read(offset, listing.extent.bytes)
    }

    /// The columns of a part, unless it is damaged.
    pub fn columns(&self, listing: &Listing, offset: u64) -> Option<Vec<u8>> {
        unpack(record::intact(&self.record(listing, offset)?)?)
    }

    fn read_directory(&mut self) -> Option<()> {
        let mut bytes = self.read(self.offset, DIRECTORY_READ_BYTES.min(self.length - self.offset))?;
        let length = record::length(&bytes)?;
        if length > bytes.len() as u64 {
            bytes = self.read(self.offset, length)?;
        }
        let directory = record::intact(&bytes)?.strip_prefix(&[DIRECTORY])?;
        let listings: Vec<Listing> = StateReader::new(directory).get().ok()?;
        self.offset += length;
        for listing in listings {
            let start = self.offset;
            self.offset = start.saturating_add(listing.extent.bytes);
            self.listed.push_back((listing, start));
        }
        Some(())
    }

    /// Finds the first intact directory after a damaged one.
    fn next_directory(&self) -> Option<u64> {
        let bytes = self.read(self.offset + 1, self.length - self.offset - 1)?;
        let mut rest = bytes.as_slice();
        loop {
            let start = self.length - rest.len() as u64;
            if record::next(&mut rest)?.is_ok_and(|payload| payload.first() == Some(&DIRECTORY)) {
                return Some(start);
            }
        }
    }

    fn read(&self, offset: u64, count: u64) -> Option<Vec<u8>> {
        if offset.checked_add(count)? > self.length {
            return None;
        }
        let mut bytes = vec![0; count.try_into().ok()?];
        self.file.read(offset, &mut bytes).ok()?;
        Some(bytes)
    }
}

impl Persist for Listing {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.extent);
        into.put(&self.ranges);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { extent: from.get()?, ranges: from.get()? })
    }
}
