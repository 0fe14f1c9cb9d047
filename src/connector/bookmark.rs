//! A durable stream's place, as a position in one of two kinds of log.

use crate::connector::Bookmark;

/// A stream that is moved to another broker keeps its name, so its bookmark says which log it is of.
#[derive(Clone, Copy)]
pub enum LogKind {
    Broker = 1,
    Own = 2,
}

impl LogKind {
    pub fn bookmark(self, position: u64) -> Bookmark {
        [&[self as u8][..], &position.to_le_bytes()].concat()
    }

    pub fn position(self, bookmark: &[u8]) -> Option<u64> {
        Some(u64::from_le_bytes(bookmark.strip_prefix(&[self as u8])?.try_into().ok()?))
    }
}
