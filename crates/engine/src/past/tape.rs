//! The recorded rows of one input, wherever they are kept.

use std::sync::Arc;

use brooklet_codec::RowEncoder;
use brooklet_connector::queue::Scan;
use brooklet_core::data::{Batch, Entry, Envelope, EventRef, Meta, Text, Timestamp};
use brooklet_core::topic::TopicFilter;
use jiff::tz::TimeZone;

use super::show_time;
use crate::history::HistoryReader;

/// How far a query has read, in rows of input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// What a tape gives next.
pub(super) enum Piece {
    /// Each with the time of its arrival.
    Rows(Batch),
    /// A sentence that says which rows cannot be read.
    Loss(String),
}

/// Recorded rows, in the order of their arrival. Reading blocks.
pub(super) trait Tape: Send {
    fn next(&mut self) -> Option<Piece>;

    fn progress(&self) -> Progress;
}

/// The history of a stream, or of a rule's results.
pub(super) struct HistoryTape {
    pub name: Text,
    pub reader: HistoryReader,
    pub zone: TimeZone,
}

impl Tape for HistoryTape {
    fn next(&mut self) -> Option<Piece> {
        Some(match self.reader.next()? {
            Ok(batch) => Piece::Rows(batch),
            Err(damage) => Piece::Loss(format!(
                "the history of `{}` is damaged from {} to {}, so {} rows are left out",
                self.name,
                show_time(damage.since, &self.zone),
                show_time(damage.until, &self.zone),
                damage.rows
            )),
        })
    }

    fn progress(&self) -> Progress {
        let progress = self.reader.progress();
        Progress { done: progress.done, total: progress.total }
    }
}

impl Tape for Scan {
    fn next(&mut self) -> Option<Piece> {
        Some(Iterator::next(self)?.map_or_else(|loss| Piece::Loss(loss.to_string()), Piece::Rows))
    }

    fn progress(&self) -> Progress {
        Progress { done: self.done(), total: self.total() }
    }
}

/// What a rule's action has sent to the topics of a memory stream, made again from the rule's results.
pub(super) struct MemoryTape {
    results: HistoryTape,
    /// `None` where the rows went on as they were.
    encoder: Option<RowEncoder>,
    topic: Arc<Meta>,
    filter: TopicFilter,
}

impl MemoryTape {
    pub fn new(results: HistoryTape, encoder: RowEncoder, topic: Text, filter: TopicFilter) -> Self {
        let encoder = Some(encoder).filter(|encoder| !encoder.is_identity());
        Self { results, encoder, topic: Arc::new(Meta::Memory { topic }), filter }
    }

    fn publish(&mut self, results: &Batch) -> Batch {
        let mut out = Batch::with_capacity(results.len(), results.value_count());
        let Some(encoder) = &mut self.encoder else {
            results.events().for_each(|event| push_message(event, event.envelope.time, &self.topic, &mut out));
            return out;
        };
        let starts_result = |&at: &usize| matches!(results.entry(at), Entry::Row { starts_result: true, .. });
        let mut first = 0;
        for end in (1..results.len()).filter(starts_result).chain([results.len()]) {
            let result = results.slice(std::mem::replace(&mut first, end)..end);
            let time = result.last_time().unwrap_or_default();
            let mut by_topic = Vec::new();
            // A row that the action fails on did not reach the stream either.
            encoder.shape(&result, time, &mut by_topic, &mut Vec::new());
            for (topic, rows) in by_topic.into_iter().filter(|(topic, _)| self.filter.matches(topic)) {
                let topic = Arc::new(Meta::Memory { topic });
                rows.events().for_each(|event| push_message(event, time, &topic, &mut out));
            }
        }
        out
    }
}

fn push_message(event: EventRef<'_>, time: Timestamp, topic: &Arc<Meta>, out: &mut Batch) {
    out.begin_result();
    out.push(EventRef { row: event.row, envelope: Envelope { time, meta: Some(topic), ..event.envelope } });
}

impl Tape for MemoryTape {
    fn next(&mut self) -> Option<Piece> {
        Some(match self.results.next()? {
            Piece::Rows(results) => Piece::Rows(self.publish(&results)),
            loss @ Piece::Loss(_) => loss,
        })
    }

    fn progress(&self) -> Progress {
        self.results.progress()
    }
}

/// Several tapes as one, in the order of arrival. Of rows that arrived together, the earlier tape's come first.
#[derive(Default)]
pub(super) struct Merge {
    lanes: Vec<Lane>,
}

struct Lane {
    input: usize,
    tape: Box<dyn Tape>,
    has_ended: bool,
    /// What has been read, and from which entry on it has yet to be given.
    ahead: Batch,
    first: usize,
}

impl Lane {
    fn time_at(&self, index: usize) -> Timestamp {
        match self.ahead.entry(index) {
            Entry::Row { event, .. } => event.envelope.time,
            _ => Timestamp::MIN,
        }
    }

    fn next_time(&self) -> Option<Timestamp> {
        (self.first < self.ahead.len()).then(|| self.time_at(self.first))
    }
}

impl Merge {
    pub fn add(&mut self, input: usize, tape: Box<dyn Tape>) {
        self.lanes.push(Lane { input, tape, has_ended: false, ahead: Batch::default(), first: 0 });
    }

    /// The next piece, with the input that it is for. It may have no rows, so that no call takes long.
    pub fn next(&mut self) -> Option<(usize, Piece)> {
        for lane in self.lanes.iter_mut().filter(|lane| !lane.has_ended && lane.next_time().is_none()) {
            match lane.tape.next() {
                None => lane.has_ended = true,
                Some(Piece::Rows(batch)) if !batch.is_empty() => {
                    lane.ahead = batch;
                    lane.first = 0;
                }
                Some(other) => return Some((lane.input, other)),
            }
        }
        let heads = || self.lanes.iter().enumerate().filter_map(|(at, lane)| Some((lane.next_time()?, at)));
        let (_, earliest) = heads().min()?;
        let rival = heads().filter(|&(_, at)| at != earliest).min();
        let lane = &mut self.lanes[earliest];
        let is_overtaken = |&index: &usize| rival.is_some_and(|rival| (lane.time_at(index), earliest) > rival);
        let end = (lane.first..lane.ahead.len()).find(is_overtaken).unwrap_or(lane.ahead.len());
        let rows = match end - lane.first == lane.ahead.len() {
            true => std::mem::take(&mut lane.ahead),
            false => lane.ahead.slice(lane.first..end),
        };
        lane.first = end;
        Some((lane.input, Piece::Rows(rows)))
    }

    pub fn progress(&self) -> Progress {
        let add = |sum: Progress, one: Progress| Progress { done: sum.done + one.done, total: sum.total + one.total };
        self.lanes.iter().map(|lane| lane.tape.progress()).fold(Progress::default(), add)
    }
}
