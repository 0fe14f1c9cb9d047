//! Reading a series.
//!
//! Invariant: a reader gives the rows that were recorded when it was made, each once and in order, and holds one part
//! at a time. Rows that it cannot give are reported, and it goes on.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use brooklet_core::data::{BATCH_ROWS, Batch, Text, Timestamp, Value};

use super::block::SegmentScan;
use super::columns::Decoder;
use super::part::{Extent, Part, TimeRange};
use super::recorder::Position;
use super::{Shared, Snapshot};

/// Which rows of a series are wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub since: Option<Timestamp>,
    /// The first time that is not wanted.
    pub until: Option<Timestamp>,
    /// The first position that is not wanted.
    pub before: Option<Position>,
}

/// Rows that were recorded and cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rows} rows of history are left out, because they are damaged on disk or were deleted during the reading")]
pub struct Damage {
    /// The rows lay somewhere in this span.
    pub since: Timestamp,
    pub until: Timestamp,
    pub rows: u64,
}

/// How many of the rows that a reader has to go through it has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// Says whether rows whose column lies in a range may be wanted.
type RangeTest = Box<dyn Fn(RangeInclusive<&Value>) -> bool + Send>;

/// Gives batches of about 256 rows, in the order in which they were recorded. `next` blocks.
pub struct HistoryReader {
    shared: Arc<Shared>,
    times: Range<Timestamp>,
    before: u64,
    range_tests: Vec<(Text, RangeTest)>,
    segments: VecDeque<(u64, Extent)>,
    pending: VecDeque<Arc<Part>>,
    segment: Option<OpenSegment>,
    part: Option<(Extent, Decoder)>,
    progress: Progress,
    /// In the last batch, to size the next.
    values: usize,
}

/// The segment that is being read.
struct OpenSegment {
    number: u64,
    extent: Extent,
    /// `None` where the file cannot be opened.
    scan: Option<SegmentScan>,
    /// How many of the extent's rows no directory has listed so far.
    unlisted: u64,
}

impl Selection {
    pub(super) fn times(self) -> Range<Timestamp> {
        self.since.unwrap_or(Timestamp::MIN)..self.until.unwrap_or(Timestamp::MAX)
    }
}

impl Damage {
    fn within(extent: &Extent, rows: u64) -> Self {
        Self { since: extent.first, until: extent.last.saturating_add(1), rows }
    }
}

impl HistoryReader {
    pub(super) fn new(shared: Arc<Shared>, snapshot: Option<Snapshot>, selection: Selection) -> Self {
        let mut times = selection.times();
        let before = selection.before.map_or(u64::MAX, |position| position.0);
        let mut segments = VecDeque::new();
        let mut pending = VecDeque::new();
        if let Some(snapshot) = snapshot {
            times.start = times.start.max(snapshot.horizon);
            let is_wanted = |extent: &Extent| extent.overlaps(&times) && extent.position < before;
            segments.extend(snapshot.segments.into_iter().filter(|(_, extent)| is_wanted(extent)));
            pending.extend(snapshot.pending.into_iter().filter(|part| is_wanted(&part.extent)));
        }
        let stored: u64 = segments.iter().map(|(_, extent)| extent.rows).sum();
        let total = stored + pending.iter().map(|part| part.extent.rows).sum::<u64>();
        Self {
            shared,
            times,
            before,
            range_tests: Vec::new(),
            segments,
            pending,
            segment: None,
            part: None,
            progress: Progress { done: 0, total },
            values: 0,
        }
    }

    /// Passes over each run of rows in which `column` holds only nulls and times, as numbers or as text, and `may_match`
    /// refuses their range. This finds a time that is in the rows themselves. The rows that are given still have to be filtered.
    pub fn skip_unless(&mut self, column: Text, may_match: impl Fn(RangeInclusive<&Value>) -> bool + Send + 'static) {
        self.range_tests.push((column, Box::new(may_match)));
    }

    /// The position after the last row that it has yet to read.
    pub fn end(&self) -> Position {
        let stored = self.segments.iter().map(|(_, extent)| extent.end);
        Position(stored.chain(self.pending.iter().map(|part| part.extent.end)).max().unwrap_or(0))
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    fn is_wanted(&self, extent: &Extent, ranges: &[TimeRange]) -> bool {
        let may_match = |range: &TimeRange| {
            let mut tests = self.range_tests.iter().filter(|(column, _)| *column == range.column);
            tests.all(|(_, may_match)| may_match(&range.least..=&range.greatest))
        };
        extent.overlaps(&self.times) && extent.position < self.before && ranges.iter().all(may_match)
    }

    /// Takes some rows from the open part. None of them may be wanted.
    fn read_part(&mut self, extent: Extent, mut decoder: Decoder) -> Result<Batch, Damage> {
        let unwanted = usize::try_from(extent.end.saturating_sub(self.before)).unwrap_or(usize::MAX);
        let mut batch = Batch::with_capacity(decoder.remaining().min(BATCH_ROWS), self.values);
        while decoder.remaining() > unwanted && (batch.len() < BATCH_ROWS || decoder.is_within_result()) {
            if decoder.read(&mut batch, &self.times).is_err() {
                self.progress.done += extent.rows;
                return Err(Damage::within(&extent, (batch.len() + decoder.remaining() + 1) as u64));
            }
        }
        self.values = batch.value_count().min(64 * BATCH_ROWS);
        if decoder.remaining() > unwanted {
            self.part = Some((extent, decoder));
        } else {
            self.progress.done += extent.rows;
        }
        Ok(batch)
    }

    fn open_part(&mut self, extent: Extent, columns: Option<Vec<u8>>) -> Result<(), Damage> {
        self.part = columns.and_then(|columns| Some((extent, Decoder::new(columns).ok()?)));
        if self.part.is_none() {
            self.progress.done += extent.rows;
            return Err(Damage::within(&extent, extent.rows));
        }
        Ok(())
    }

    fn read_pending(&mut self, part: &Part) -> Result<(), Damage> {
        if !self.is_wanted(&part.extent, &part.ranges) {
            self.progress.done += part.extent.rows;
            return Ok(());
        }
        self.open_part(part.extent, Some(part.columns.clone()))
    }

    /// Opens the segment's next part that is wanted, or else closes the segment.
    fn read_segment(&mut self, mut segment: OpenSegment) -> Result<(), Damage> {
        while let Some(scan) = segment.scan.as_mut().filter(|_| segment.unlisted > 0)
            && let Some((listing, offset)) = scan.next_listing()
        {
            let extent = listing.extent;
            if extent.series != segment.extent.series || extent.end > segment.extent.end {
                continue;
            }
            segment.unlisted = segment.unlisted.saturating_sub(extent.rows);
            if !self.is_wanted(&extent, &listing.ranges) {
                self.progress.done += extent.rows;
                continue;
            }
            let opened = self.open_part(extent, scan.columns(&listing, offset));
            if opened.is_err() {
                self.shared.note_damage(segment.number, extent.series);
            }
            self.segment = Some(segment);
            return opened;
        }
        if segment.unlisted == 0 {
            return Ok(());
        }
        self.progress.done += segment.unlisted;
        self.shared.note_damage(segment.number, segment.extent.series);
        Err(Damage::within(&segment.extent, segment.unlisted))
    }
}

impl Iterator for HistoryReader {
    type Item = Result<Batch, Damage>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let outcome = if let Some((extent, decoder)) = self.part.take() {
                match self.read_part(extent, decoder) {
                    Ok(batch) if batch.is_empty() => Ok(()),
                    outcome => return Some(outcome),
                }
            } else if let Some(segment) = self.segment.take() {
                self.read_segment(segment)
            } else if let Some((number, extent)) = self.segments.pop_front() {
                let scan = self.shared.files.open(number).ok().map(SegmentScan::new);
                self.read_segment(OpenSegment { number, extent, scan, unlisted: extent.rows })
            } else {
                let part = self.pending.pop_front()?;
                self.read_pending(&part)
            };
            if let Err(damage) = outcome {
                return Some(Err(damage));
            }
        }
    }
}
