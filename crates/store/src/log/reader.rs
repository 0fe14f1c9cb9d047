//! Reading a log from a position.
//!
//! Invariant: a reader always moves on. Items that it cannot give, because they are damaged or
//! missing, are reported once, in their place. Only what was trimmed is passed over in silence.

use std::ops::Range;
use std::sync::atomic::Ordering;

use brooklet_core::data::Timestamp;
use brooklet_core::tasks;

use super::entry::Frame;
use super::{Log, Record};
use crate::error::Context;
use crate::{StoreError, compression, record};

/// What one read aims for.
const READ_BYTES: u64 = 256 << 10;
/// A read ends early once its packs have expanded to this.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

pub struct LogReader {
    log: Log,
    position: u64,
    /// The segment that is being read, and how far.
    place: Option<(u64, u64)>,
}

/// Some records in order, with an error in the place of any that are lost.
#[derive(Debug, Default)]
pub struct Records {
    payloads: Vec<u8>,
    parts: Vec<Result<Part, StoreError>>,
}

/// A record whose payload is among [`Records::payloads`].
#[derive(Debug)]
struct Part {
    first: u64,
    count: u32,
    time: Timestamp,
    payload: Range<usize>,
}

impl Records {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, &StoreError>> {
        self.parts.iter().map(|part| {
            let Part { first, count, time, payload } = part.as_ref()?;
            Ok(Record { first: *first, count: *count, time: *time, payload: &self.payloads[payload.clone()] })
        })
    }

    fn push(&mut self, Record { first, count, time, payload }: Record<'_>) {
        let start = self.payloads.len();
        self.payloads.extend_from_slice(payload);
        self.parts.push(Ok(Part { first, count, time, payload: start..self.payloads.len() }));
    }
}

impl LogReader {
    pub(super) fn new(log: Log, position: u64) -> Self {
        Self { log, position, place: None }
    }

    /// The position after the last record that was read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next records, and none at the synced end. After an error it can be called again. It blocks.
    pub fn read(&mut self) -> Result<Records, StoreError> {
        loop {
            let state = self.log.0.state.lock();
            let synced = self.log.0.synced.load(Ordering::Acquire);
            self.position = self.position.max(state.segments.front().map_or(0, |oldest| oldest.first));
            let Some(index) = state.index_of(self.position).filter(|_| self.position < synced) else {
                return Ok(Records::default());
            };
            let segment = state.segments[index];
            let end = state.segments.get(index + 1).map_or(synced, |it| it.first);
            drop(state);
            match self.read_from(segment.first, segment.bytes, end) {
                Ok(records) if records.is_empty() => {}
                Err(_) if self.log.0.state.lock().trimmed >= end => self.position = end,
                outcome => return outcome,
            }
        }
    }

    /// As [`read`](Self::read), on a blocking thread. If it is cancelled, nothing has been read.
    pub async fn fetch(&mut self) -> Result<Records, StoreError> {
        if self.position >= self.log.synced() || self.log.0.files.disk().is_memory() {
            return self.read();
        }
        let mut copy = Self { log: self.log.clone(), ..*self };
        match tasks::spawn_blocking(move || (copy.read(), copy)).await {
            Ok((records, copy)) => {
                *self = copy;
                records
            }
            Err(error) => Err(StoreError::io("read", &self.log.0.files.path(self.position), &error.into())),
        }
    }

    /// Reads on in the segment `first`, which has `length` bytes and holds the items up to `end`.
    fn read_from(&mut self, first: u64, length: u64, end: u64) -> Result<Records, StoreError> {
        let files = &self.log.0.files;
        let file = files.open(first)?;
        let path = files.path(first);
        let offset = self.place.filter(|place| place.0 == first).map_or(0, |place| place.1);
        let left = length.min(file.length().doing("read", &path)?).saturating_sub(offset);
        let read = |count| {
            let mut bytes = vec![0; count as usize];
            file.read(offset, &mut bytes).doing("read", &path).map(|()| bytes)
        };
        let mut bytes = read(left.min(READ_BYTES))?;
        if left > READ_BYTES && record::intact(&bytes).is_none() {
            // A large record, or damage whose end has to be found.
            bytes = read(left)?;
        }
        let is_all = bytes.len() as u64 == left;

        let mut records = Records::default();
        let mut rest = bytes.as_slice();
        let loss = |count: u64| {
            let detail = format!("{count} items of the log {:?} are lost; the rest of it is kept", files.name());
            Err(StoreError::Damaged { path: path.clone(), detail })
        };
        while records.payloads.len() < MAX_EXPANDED_BYTES {
            let framed = match record::intact(rest) {
                Some(framed) => {
                    rest = &rest[record::HEADER_BYTES + framed.len()..];
                    framed
                }
                None if is_all && record::next(&mut rest).is_some() => continue,
                None => break,
            };
            let Some(frame) = Frame::parse(framed).filter(|frame| frame.record.end() > self.position) else { continue };
            for_each_record(frame, |record| {
                if (self.position + 1..=end).contains(&record.end()) {
                    records.parts.extend((record.first > self.position).then(|| loss(record.first - self.position)));
                    records.push(record);
                    self.position = record.end();
                }
            });
        }
        if is_all && rest.is_empty() && self.position < end {
            records.parts.push(loss(end - self.position));
            self.position = end;
        }
        self.place = Some((first, offset + (bytes.len() - rest.len()) as u64));
        Ok(records)
    }
}

fn for_each_record(frame: Frame<'_>, mut visit: impl FnMut(Record<'_>)) {
    if !frame.is_pack {
        return visit(frame.record);
    }
    let expanded = compression::expand(frame.record.payload).unwrap_or_default();
    let mut run = expanded.as_slice();
    let mut first = frame.record.first;
    while let Some(record) = Record::take_from(&mut run, first) {
        visit(record);
        first = record.end();
    }
}
