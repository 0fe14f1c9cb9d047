//! A part: a run of rows of one series, which is encoded, stored and read as a whole.

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Batch, Entry, Persist, StateError, StateReader, StateWriter, Text, Timestamp, Value};

use super::columns::{Decoder, Encoder};

/// A part of this size gains too little from being merged with its neighbours.
const LARGE_PART_BYTES: usize = 48 << 10;
/// Roughly the memory of a part besides its columns.
const PART_OVERHEAD_BYTES: usize = 160;

pub const ALL_TIMES: Range<Timestamp> = Timestamp::MIN..Timestamp::MAX;

/// What a part, or a whole segment, holds of one series.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub series: u64,
    /// The positions of the first row, and after the last. A position counts the rows of a series.
    pub position: u64,
    pub end: u64,
    /// Faults count too. In a segment they may be fewer than the positions, where some could not be written.
    pub rows: u64,
    /// The least and the greatest time. After a step of the clock, those need not be of the first and the last row.
    pub first: Timestamp,
    pub last: Timestamp,
    pub bytes: u64,
}

/// The bounds of a column that holds only nulls and what may be times: integers for numbers, or texts that are spelled alike.
#[derive(Clone, Debug)]
pub struct TimeRange {
    pub column: Text,
    pub least: Value,
    pub greatest: Value,
}

/// A run of rows of one series, by columns and not yet compressed.
#[derive(Debug)]
pub struct Part {
    pub extent: Extent,
    pub ranges: Vec<TimeRange>,
    pub columns: Vec<u8>,
}

impl Extent {
    pub fn overlaps(&self, times: &Range<Timestamp>) -> bool {
        self.first < times.end && self.last >= times.start
    }

    /// Adds later rows of the same series.
    pub fn extend(&mut self, later: &Self) {
        self.end = later.end;
        self.rows += later.rows;
        self.first = self.first.min(later.first);
        self.last = self.last.max(later.last);
        self.bytes += later.bytes;
    }
}

impl Part {
    pub fn memory_bytes(&self) -> usize {
        self.columns.len() + PART_OVERHEAD_BYTES
    }
}

/// Joins the small parts that follow each other in a series, so that a slow device compresses as well as a fast one.
pub fn merge(mut parts: Vec<Arc<Part>>) -> Vec<Arc<Part>> {
    parts.compact_sort_by_key(|part| (part.extent.series, part.extent.position));
    let can_join = |earlier: &Arc<Part>, later: &Arc<Part>| {
        earlier.extent.series == later.extent.series
            && earlier.extent.end == later.extent.position
            && earlier.columns.len().max(later.columns.len()) < LARGE_PART_BYTES
    };
    let merge_run = |run: &[Arc<Part>]| match run {
        [_] => run.to_vec(),
        _ => encode_afresh(run).unwrap_or_else(|_| run.to_vec()),
    };
    parts.chunk_by(can_join).flat_map(merge_run).collect()
}

fn encode_afresh(run: &[Arc<Part>]) -> Result<Vec<Arc<Part>>, StateError> {
    let Extent { series, mut position, .. } = run[0].extent;
    let mut merged = Vec::new();
    let mut encoder = Encoder::default();
    let mut single = Batch::default();
    for part in run {
        let mut decoder = Decoder::new(part.columns.clone())?;
        while decoder.remaining() > 0 {
            let continues_result = decoder.is_within_result();
            single.clear();
            let time = decoder.read(&mut single, &ALL_TIMES)?;
            let Some(mut entry) = single.entries().next() else { return Err(StateError("a time is out of range")) };
            if let Entry::Row { starts_result, .. } = &mut entry {
                *starts_result = !continues_result;
            }
            if encoder.is_full_before(entry) {
                merged.push(Arc::new(encoder.to_part(series, position)));
                position += std::mem::take(&mut encoder).rows();
            }
            encoder.push(entry, time);
        }
    }
    merged.push(Arc::new(encoder.to_part(series, position)));
    Ok(merged)
}

impl Persist for Extent {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.series);
        into.put(&self.position);
        into.put(&(self.end - self.position));
        into.put(&self.rows);
        into.put(&self.first);
        into.put(&self.last.wrapping_sub(self.first));
        into.put(&self.bytes);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        let series = from.get()?;
        let position: u64 = from.get()?;
        let end = position.saturating_add(from.get()?);
        let rows = from.get()?;
        let first: Timestamp = from.get()?;
        let last = first.wrapping_add(from.get()?);
        Ok(Self { series, position, end, rows, first, last, bytes: from.get()? })
    }
}

impl Persist for TimeRange {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.column);
        into.put(&self.least);
        into.put(&self.greatest);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { column: from.get()?, least: from.get()?, greatest: from.get()? })
    }
}

impl Persist for Part {
    fn save(&self, into: &mut StateWriter) {
        into.put(&self.extent);
        into.put(&self.ranges);
        into.put_bytes(&self.columns);
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        Ok(Self { extent: from.get()?, ranges: from.get()?, columns: from.get_bytes()?.to_vec() })
    }
}
