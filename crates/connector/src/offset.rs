//! A durable stream's offset: a position in one of two kinds of log.

use crate::SourceOffset;

/// A stream that is moved to another broker keeps its name, so its offset says which log it is of.
#[derive(Clone, Copy)]
pub enum LogKind {
    Broker = 1,
    Own = 2,
}

impl LogKind {
    pub fn offset(self, position: u64) -> SourceOffset {
        [&[self as u8][..], &position.to_le_bytes()].concat()
    }

    pub fn position(self, offset: &[u8]) -> Option<u64> {
        Some(u64::from_le_bytes(offset.strip_prefix(&[self as u8])?.try_into().ok()?))
    }
}
