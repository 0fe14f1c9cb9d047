//! Reads a file that may still be written to.
//!
//! Invariant: the end of such a file is an error, [`is_unfinished`], and not an end. So no reader takes
//! half a line for a whole one, and each can go on where it stopped once there is more.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use brooklet_codec::text::Reader;

/// When a file's last byte is its last for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndOfFile {
    Always,
    /// For a file that has been this large for a while.
    AtSize(u64),
    NotYet,
}

pub struct Growing {
    /// The file's bytes, decompressed.
    pub plain: Reader,
    pub file: File,
    pub ending: EndOfFile,
}

/// Whether an error says only that the rest has yet to be written.
pub fn is_unfinished(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

/// Whether an unfinished file stopped within compressed data, so that more of what it has may be held back.
pub fn is_cut_short(error: &io::Error) -> bool {
    is_unfinished(error) && error.get_ref().is_some()
}

impl Growing {
    fn has_ended(&self) -> io::Result<bool> {
        Ok(match self.ending {
            EndOfFile::Always => true,
            EndOfFile::AtSize(bytes) => self.file.metadata()?.len() == bytes,
            EndOfFile::NotYet => false,
        })
    }
}

impl Read for Growing {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.plain.read(out) {
            Ok(0) if !out.is_empty() && !self.has_ended()? => Err(ErrorKind::WouldBlock.into()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && !self.has_ended()? => {
                Err(io::Error::new(ErrorKind::WouldBlock, error))
            }
            read => read,
        }
    }
}
