//! Kafka's primitive types, read without copying.
//!
//! Invariant: a length is checked against the bytes that are there, and nothing is allocated for it.

use bytes::{Buf, Bytes};

/// The bytes end before what they announce, or hold a number that cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is cut short, or has an impossible length")]
pub struct Truncated;

/// The bytes that are still to be read.
pub struct Cursor(pub Bytes);

impl Cursor {
    pub fn int16(&mut self) -> Result<i16, Truncated> {
        self.0.try_get_i16().map_err(|_| Truncated)
    }

    pub fn int32(&mut self) -> Result<i32, Truncated> {
        self.0.try_get_i32().map_err(|_| Truncated)
    }

    pub fn int64(&mut self) -> Result<i64, Truncated> {
        self.0.try_get_i64().map_err(|_| Truncated)
    }

    /// A number in groups of seven bits, with its sign in the lowest bit.
    pub fn varint(&mut self) -> Result<i64, Truncated> {
        let mut zigzag = 0u64;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.0.try_get_u8().map_err(|_| Truncated)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Truncated)
    }

    pub fn bytes(&mut self, length: i64) -> Result<Bytes, Truncated> {
        let length = usize::try_from(length).ok().filter(|&length| length <= self.0.len()).ok_or(Truncated)?;
        Ok(self.0.split_to(length))
    }

    /// Bytes after their length as a varint, which is -1 for null.
    pub fn nullable_bytes(&mut self) -> Result<Option<Bytes>, Truncated> {
        match self.varint()? {
            -1 => Ok(None),
            length => self.bytes(length).map(Some),
        }
    }
}
