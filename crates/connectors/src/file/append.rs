//! Adds messages to the end of one file.
//!
//! Invariant: between calls the file is whole. Its last line is ended, its array is closed, and
//! its compression is finished. A write that fails is taken back, and nothing that was there
//! before is overwritten but the array's closing bracket.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use brooklet_codec::compression::Compression;

use super::FileType;
use super::contents::compression_of;
use super::input::{Input, Line};

/// How much of a file's ends is searched for its brackets.
const EDGE_BYTES: u64 = 4096;

const MAX_HEADER_LENGTH: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Framing {
    pub file_type: FileType,
    pub has_header: bool,
    /// Whether each message shows its own end, as one in CBOR does. A line feed after it would be read as a value.
    pub is_self_delimiting: bool,
    pub compression: Option<Compression>,
}

/// Where and how the next message joins the file.
#[derive(Default)]
struct Tail {
    offset: u64,
    joint: &'static [u8],
    /// What the file holds from `offset` on.
    footer: Vec<u8>,
}

pub struct Appender {
    file: File,
    opened: Metadata,
    framing: Framing,
    /// `None` until the file has been looked at, and after a failure.
    tail: Option<Tail>,
    /// Of a CSV file that is not empty.
    first_line: Option<String>,
    /// Counts the times that the file was found changed by others.
    pub revision: u64,
}

impl Appender {
    pub fn open(path: &Path, framing: Framing) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain file"));
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        Ok(Self { opened: file.metadata()?, file, framing, tail: None, first_line: None, revision: 0 })
    }

    /// Takes in what others have done to the file. False where it has been moved or deleted.
    pub fn refresh(&mut self, path: &Path) -> io::Result<bool> {
        let Some(now) = fs::metadata(path).ok().filter(|now| is_same_file(now, &self.opened)) else { return Ok(false) };
        if self.tail.as_ref().is_none_or(|tail| tail.offset + tail.footer.len() as u64 != now.len()) {
            self.tail = None;
            self.revision += 1;
            self.first_line = if self.framing.file_type == FileType::Csv { self.read_first_line()? } else { None };
            self.tail = Some(self.find_tail(now.len())?);
        }
        Ok(true)
    }

    /// Goes on with the file that has taken this one's place.
    pub fn reopen(&mut self, path: &Path) -> io::Result<()> {
        *self = Self { revision: self.revision, ..Self::open(path, self.framing)? };
        self.refresh(path).map(drop)
    }

    pub fn compression(&self) -> Option<Compression> {
        self.framing.compression
    }

    pub fn is_empty(&self) -> bool {
        self.tail.as_ref().is_none_or(|tail| tail.offset == 0)
    }

    /// The first line that a CSV file had at its latest `revision`.
    pub fn first_line(&self) -> Option<&str> {
        self.first_line.as_deref()
    }

    /// Follows [`Appender::refresh`]. An empty file gets `header` first.
    pub fn append<'a>(
        &mut self,
        header: &str,
        messages: impl Iterator<Item = &'a [u8]>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        let tail = self.tail.take().ok_or_else(|| io::Error::other("it was moved while being opened"))?;
        let is_json = self.framing.file_type == FileType::Json;
        buffer.clear();
        buffer.extend_from_slice(tail.joint);
        if self.framing.has_header && tail.offset == 0 {
            buffer.extend_from_slice(header.as_bytes());
            buffer.push(b'\n');
        }
        for message in messages {
            buffer.extend_from_slice(message);
            if is_json || !(self.framing.is_self_delimiting || message.ends_with(b"\n")) {
                buffer.push(if is_json { b',' } else { b'\n' });
            }
        }
        buffer.truncate(buffer.len() - usize::from(is_json));
        if self.framing.compression.is_some() {
            *buffer = self.pack(buffer)?;
        }
        let offset = tail.offset + buffer.len() as u64;
        let footer = if is_json { self.pack(b"]")? } else { Vec::new() };
        buffer.extend_from_slice(&footer);

        if let Err(error) = self.file.write_all_at(buffer, tail.offset) {
            let _ = self.file.set_len(tail.offset + tail.footer.len() as u64);
            let _ = self.file.write_all_at(&tail.footer, tail.offset);
            return Err(error);
        }
        if buffer.len() < tail.footer.len() {
            self.file.set_len(tail.offset + buffer.len() as u64)?;
        }
        self.tail = Some(Tail { offset, joint: if is_json { b"," } else { b"" }, footer });
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn find_tail(&mut self, length: u64) -> io::Result<Tail> {
        let is_json = self.framing.file_type == FileType::Json;
        if length == 0 {
            return Ok(Tail { joint: if is_json { b"[" } else { b"" }, ..Tail::default() });
        }
        let start = self.read_edge(0)?;
        let end = self.read_edge(length.saturating_sub(EDGE_BYTES))?;
        if compression_of(&start) != self.framing.compression {
            return Err(unfit("it is not compressed as `compression` says"));
        }
        let tail = |joint, footer: &[u8]| Tail {
            offset: length.saturating_sub(footer.len() as u64),
            joint,
            footer: footer.to_vec(),
        };
        match (is_json, self.framing.compression) {
            (false, None) if !self.framing.is_self_delimiting && !end.ends_with(b"\n") => Ok(tail(b"\n", b"")),
            (false, _) => Ok(tail(b"", b"")),
            (true, Some(_)) => {
                let footer = self.pack(b"]")?;
                end.ends_with(&footer).then(|| tail(b",", &footer)).ok_or_else(|| unfit("its array cannot be reopened"))
            }
            (true, None) => {
                let opens =
                    start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start().starts_with(b"[");
                let inside = end.trim_ascii_end().strip_suffix(b"]").filter(|_| opens);
                let inside = inside.ok_or_else(|| unfit("it does not hold one whole JSON array"))?;
                let joint: &[u8] = if inside.trim_ascii_end().ends_with(b"[") { b"" } else { b"," };
                Ok(tail(joint, &end[inside.len()..]))
            }
        }
    }

    fn read_first_line(&mut self) -> io::Result<Option<String>> {
        if self.read_edge(0)?.is_empty() {
            return Ok(None);
        }
        self.file.rewind()?;
        let file = self.file.try_clone()?;
        let bytes = match self.framing.compression {
            Some(method) => method.reader(file)?,
            None => Box::new(file),
        };
        Ok(match Input::new(bytes, MAX_HEADER_LENGTH).next_line()? {
            Some(Line::Text(line)) => Some(String::from_utf8_lossy(line).trim_start_matches('\u{feff}').to_owned()),
            Some(Line::TooLong) => Some(String::new()),
            None => None,
        })
    }

    fn read_edge(&mut self, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(offset))?;
        (&self.file).take(EDGE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Readers of gzip and zstd take pieces that were compressed apart as one stream.
    fn pack(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let Some(method) = self.framing.compression else { return Ok(plain.to_vec()) };
        let mut packed = Vec::new();
        method.compress(plain, &mut packed).map_err(io::Error::other)?;
        Ok(packed)
    }
}

fn unfit(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{reason}; move it away, or choose another `path`"))
}

#[cfg(unix)]
pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.created().ok() == b.created().ok()
}
