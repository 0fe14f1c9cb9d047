//! The lines of a file, through one large buffer.
//!
//! Invariant: memory is bounded by the longest line allowed, however long a line is. A line ends
//! at LF, CR or CRLF, and lines are numbered as an editor shows them. An error of the reader loses
//! nothing, so a growing file can be asked again.

use std::io::{self, Read};

use brooklet_codec::text::Reader;

const READ_BYTES: usize = 128 << 10;

pub enum Line<'a> {
    Text(&'a [u8]),
    TooLong,
}

pub struct Input {
    bytes: Reader,
    buffer: Vec<u8>,
    /// The part of the buffer that is unread.
    start: usize,
    end: usize,
    /// Whether the last byte taken was a CR, to which an LF would belong.
    after_cr: bool,
    /// Whether the start of the current line has been dropped for its length.
    is_too_long: bool,
    /// How many lines have been taken whole.
    pub lines_read: u64,
    /// Later lines are left unread.
    pub last_line: u64,
    pub max_line_length: usize,
}

impl Input {
    pub fn new(bytes: Reader, max_line_length: usize) -> Self {
        let buffer = vec![0; READ_BYTES];
        Self {
            bytes,
            buffer,
            start: 0,
            end: 0,
            after_cr: false,
            is_too_long: false,
            lines_read: 0,
            last_line: u64::MAX,
            max_line_length,
        }
    }

    #[inline]
    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        if self.lines_read >= self.last_line {
            return Ok(None);
        }
        if self.after_cr && self.peek(0)? == Some(b'\n') {
            self.start += 1;
        }
        self.after_cr = false;
        let mut searched = 0;
        let (length, ending) = loop {
            let unread = &self.buffer[self.start..self.end];
            if let Some(found) = memchr::memchr2(b'\n', b'\r', &unread[searched..]) {
                self.after_cr = unread[searched + found] == b'\r';
                break (searched + found, 1);
            }
            searched = unread.len();
            if searched > self.max_line_length {
                self.start = self.end;
                self.is_too_long = true;
                searched = 0;
            }
            if !self.fill()? {
                if searched == 0 && !self.is_too_long {
                    return Ok(None);
                }
                break (searched, 0);
            }
        };
        let line = &self.buffer[self.start..][..length];
        self.start += length + ending;
        self.lines_read += 1;
        let is_too_long = std::mem::take(&mut self.is_too_long) || length > self.max_line_length;
        Ok(Some(if is_too_long { Line::TooLong } else { Line::Text(line) }))
    }

    /// The bytes that have been read from the file and not yet taken.
    pub fn at_hand(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// After an error: whether a line had begun.
    pub fn has_unended_line(&self) -> bool {
        self.is_too_long || !self.at_hand().is_empty()
    }

    /// How many whole lines the buffer holds, up to `most`.
    pub fn lines_at_hand(&self, most: usize) -> usize {
        let ends = memchr::memchr_iter(b'\n', &self.buffer[self.start..self.end]);
        ends.filter(|&at| at > 0 || !self.after_cr).take(most).count()
    }

    /// Passes over lines, and tells how many have been read in all.
    pub fn skip_lines(&mut self, count: u64) -> io::Result<u64> {
        let target = self.lines_read.saturating_add(count);
        while self.lines_read < target && self.next_line()?.is_some() {}
        Ok(self.lines_read)
    }

    /// The unread byte at `offset`. The buffer grows to reach it.
    #[inline]
    pub fn peek(&mut self, offset: usize) -> io::Result<Option<u8>> {
        while self.start + offset >= self.end {
            if !self.fill()? {
                return Ok(None);
            }
        }
        Ok(Some(self.buffer[self.start + offset]))
    }

    /// Takes bytes that have been peeked at, wherever their lines end.
    pub fn take(&mut self, length: usize) -> &[u8] {
        let taken = &self.buffer[self.start..][..length];
        self.start += length;
        for at in memchr::memchr2_iter(b'\n', b'\r', taken) {
            let follows_cr = at.checked_sub(1).map_or(self.after_cr, |before| taken[before] == b'\r');
            self.lines_read += u64::from(taken[at] == b'\r' || !follows_cr);
        }
        self.after_cr = taken.last().map_or(self.after_cr, |&last| last == b'\r');
        taken
    }

    pub fn too_long(&self) -> String {
        format!("it is longer than {} bytes; shorten it, or raise limits.payload_bytes", self.max_line_length)
    }

    /// False at the end of the input.
    #[inline(never)]
    fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() - self.end < READ_BYTES / 2 {
            self.buffer.resize(self.end + READ_BYTES, 0);
        }
        loop {
            match self.bytes.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return read.inspect(|read| self.end += read).map(|read| read > 0),
            }
        }
    }
}
