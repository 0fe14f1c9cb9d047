//! A log's records, as they wait in memory and as they are framed on disk.
//!
//! A frame has a first position, a count, a time and flags, and then its payload. A *pack* is a frame whose payload is
//! a run of records, in the form in which they waited, compressed.

use brooklet_core::data::Timestamp;

use crate::{compression, record};

const OPENS_GROUP: u8 = 1;
const IS_PACK: u8 = 2;
/// Damage costs a whole pack, so a pack ends with the record that takes it past this.
const PACK_BYTES: usize = 128 << 10;
/// Less than this is not worth compressing.
const MIN_PACK_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The position of its first item.
    pub first: u64,
    pub count: u32,
    pub time: Timestamp,
    pub payload: &'a [u8],
}

/// A record or a pack, as it is on disk.
#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub record: Record<'a>,
    /// A frame that opens a group proves that all before it was synced.
    pub opens_group: bool,
    pub is_pack: bool,
}

impl<'a> Record<'a> {
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    /// Adds the record to a run. Its position follows from those before it.
    pub(super) fn add_to(&self, run: &mut Vec<u8>) {
        run.extend_from_slice(&self.count.to_le_bytes());
        run.extend_from_slice(&self.time.to_le_bytes());
        run.extend_from_slice(&(self.payload.len() as u64).to_le_bytes());
        run.extend_from_slice(self.payload);
    }

    /// Takes the record at the position `first` from the front of a run.
    pub(super) fn take_from(run: &mut &'a [u8], first: u64) -> Option<Self> {
        let (count, rest) = run.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (payload, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        *run = rest;
        Some(Self { first, count: u32::from_le_bytes(*count), time: i64::from_le_bytes(*time), payload })
    }
}

impl<'a> Frame<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let first = self.record.first.to_le_bytes();
        let count = self.record.count.to_le_bytes();
        let time = self.record.time.to_le_bytes();
        let flags = u8::from(self.opens_group) * OPENS_GROUP + u8::from(self.is_pack) * IS_PACK;
        record::frame_parts(&[&first, &count, &time, &[flags], self.record.payload], out);
    }

    pub fn parse(framed: &'a [u8]) -> Option<Self> {
        let (first, rest) = framed.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (flags, payload) = rest.split_first()?;
        let first = u64::from_le_bytes(*first);
        let count = u32::from_le_bytes(*count);
        let time = i64::from_le_bytes(*time);
        let record = Record { first, count, time, payload };
        Some(Self { record, opens_group: flags & OPENS_GROUP != 0, is_pack: flags & IS_PACK != 0 })
    }
}

/// Adds to `group` a frame for each record of a run that starts at the position `first`.
pub(super) fn frame_each(mut run: &[u8], mut first: u64, group: &mut Vec<u8>) {
    while let Some(record) = Record::take_from(&mut run, first) {
        Frame { record, opens_group: group.is_empty(), is_pack: false }.write(group);
        first = record.end();
    }
}

/// As [`frame_each`], but in packs wherever that saves space.
pub(super) fn frame_packed(mut run: &[u8], mut first: u64, group: &mut Vec<u8>) {
    let mut rest = run;
    while let Some(mut pack) = Record::take_from(&mut rest, first) {
        while run.len() - rest.len() < PACK_BYTES
            && let Some(next) = Record::take_from(&mut rest, pack.end())
        {
            pack.count += next.count;
        }
        let records = &run[..run.len() - rest.len()];
        match (records.len() >= MIN_PACK_BYTES).then(|| compression::compress(records)).flatten() {
            Some(compressed) => {
                let record = Record { payload: &compressed, ..pack };
                Frame { record, opens_group: group.is_empty(), is_pack: true }.write(group);
            }
            None => frame_each(records, first, group),
        }
        run = rest;
        first = pack.end();
    }
}
