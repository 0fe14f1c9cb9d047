//! The form of a backup: a signature and the format version, then parts. A part is a kind, a length,
//! its contents, and the CRC-32 of all that the archive holds up to there. Numbers are little-endian.
//!
//! Invariant: a reader hands nothing on before its checksum has matched, and holds one part at a time.

use std::io::{ErrorKind, Read};

use crc32fast::Hasher;

use super::BackupError;
use crate::disk::PIECE_BYTES;
use crate::folder::FORMAT_VERSION;

const SIGNATURE: &[u8; 16] = b"brooklet backup\n";
/// Above what the least compressible piece comes to.
const MAX_PART_BYTES: usize = 2 * PIECE_BYTES;
/// The fastest, since a backup shares the processor with the rules.
const COMPRESSION_LEVEL: i32 = 1;

const FILE: u8 = 1;
const DATA: u8 = 2;
const FAILURE: u8 = 3;
const END: u8 = 4;

pub enum Part {
    /// Starts a file. Its path is within the store's folder, with slashes.
    File(String),
    Data(Vec<u8>),
    /// Why the archive could not be finished.
    Failure(String),
    End,
}

#[derive(Default)]
pub struct Writer {
    checksum: Hasher,
    /// What has been written and not yet taken.
    pub bytes: Vec<u8>,
}

impl Writer {
    pub fn new(version: u64) -> Self {
        let mut writer = Self::default();
        writer.put_checked(&[SIGNATURE, &version.to_le_bytes()]);
        writer
    }

    pub fn put(&mut self, part: Part) {
        let (kind, contents) = match part {
            Part::File(path) => (FILE, path.into_bytes()),
            Part::Data(bytes) => match zstd::bulk::compress(&bytes, COMPRESSION_LEVEL) {
                Ok(packed) => (DATA, packed),
                Err(error) => (FAILURE, error.to_string().into_bytes()),
            },
            Part::Failure(reason) => (FAILURE, reason.into_bytes()),
            Part::End => (END, Vec::new()),
        };
        self.put_checked(&[&[kind], &(contents.len() as u32).to_le_bytes(), &contents]);
    }

    fn put_checked(&mut self, pieces: &[&[u8]]) {
        for piece in pieces {
            self.checksum.update(piece);
            self.bytes.extend_from_slice(piece);
        }
        self.bytes.extend_from_slice(&self.checksum.clone().finalize().to_le_bytes());
    }
}

pub struct Reader<R> {
    from: R,
    checksum: Hasher,
    pub version: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(from: R) -> Result<Self, BackupError> {
        let mut reader = Self { from, checksum: Hasher::new(), version: 0 };
        match reader.take() {
            Ok(signature) if signature == *SIGNATURE => {}
            Ok(_) | Err(BackupError::Damaged(_)) => return Err(BackupError::Foreign),
            Err(other) => return Err(other),
        }
        reader.version = u64::from_le_bytes(reader.take()?);
        reader.check()?;
        match reader.version {
            0 => Err(BackupError::Damaged("it has no format version")),
            found if found > FORMAT_VERSION => Err(BackupError::NewerFormat { found, known: FORMAT_VERSION }),
            _ => Ok(reader),
        }
    }

    /// It must not be called again after [`Part::End`].
    pub fn part(&mut self) -> Result<Part, BackupError> {
        let [kind] = self.take()?;
        let length = u32::from_le_bytes(self.take()?) as usize;
        if length > MAX_PART_BYTES {
            return Err(BackupError::Damaged("a part is too long"));
        }
        let mut contents = vec![0; length];
        self.fill(&mut contents)?;
        self.checksum.update(&contents);
        self.check()?;
        let text = || String::from_utf8_lossy(&contents).into_owned();
        match kind {
            FILE => Ok(Part::File(text())),
            DATA => zstd::bulk::decompress(&contents, PIECE_BYTES)
                .map(Part::Data)
                .map_err(|_| BackupError::Damaged("a part cannot be unpacked")),
            FAILURE => Ok(Part::Failure(text())),
            END if self.from.read(&mut [0]).map_err(BackupError::Transfer)? == 0 => Ok(Part::End),
            END => Err(BackupError::Damaged("it goes on after its end")),
            _ => Err(BackupError::Damaged("a part is of no known kind")),
        }
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], BackupError> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        self.checksum.update(&bytes);
        Ok(bytes)
    }

    fn check(&mut self) -> Result<(), BackupError> {
        let mut found = [0; 4];
        self.fill(&mut found)?;
        let is_intact = u32::from_le_bytes(found) == self.checksum.clone().finalize();
        is_intact.then_some(()).ok_or(BackupError::Damaged("a checksum does not match"))
    }

    fn fill(&mut self, into: &mut [u8]) -> Result<(), BackupError> {
        self.from.read_exact(into).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => BackupError::Damaged("it ends early"),
            _ => BackupError::Transfer(error),
        })
    }
}
