//! A log's record as it is framed: its first position, count, time and group mark, then its payload.

use brooklet_core::data::Timestamp;

use crate::record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The position of its first item.
    pub first: u64,
    pub count: u32,
    pub time: Timestamp,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    /// A record that opens a group proves that all before it was synced.
    pub(super) fn frame(&self, opens_group: bool, out: &mut Vec<u8>) {
        let first = self.first.to_le_bytes();
        let count = self.count.to_le_bytes();
        let time = self.time.to_le_bytes();
        record::frame_parts(&[&first, &count, &time, &[opens_group.into()], self.payload], out);
    }

    /// With whether it opens a group.
    pub(super) fn parse(framed: &'a [u8]) -> Option<(Self, bool)> {
        let (first, rest) = framed.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (opens_group, payload) = rest.split_first()?;
        let first = u64::from_le_bytes(*first);
        let count = u32::from_le_bytes(*count);
        let time = i64::from_le_bytes(*time);
        Some((Self { first, count, time, payload }, *opens_group == 1))
    }
}
