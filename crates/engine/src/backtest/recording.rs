//! Several histories as one, in the order of time.

use std::ops::Range;

use brooklet_core::data::{Batch, Entry, Timestamp};

use crate::history::{History, HistoryReader, Selection, Series};

/// More would bury the other notes.
const MAX_DAMAGE_NOTES: usize = 5;

/// Reads some series side by side, and holds one batch of each.
pub struct Recording {
    cursors: Vec<Cursor>,
    /// The rows of the latest instant, where they are only a part of their batch.
    piece: Batch,
    damage_notes: Vec<String>,
}

/// Rows of one series that have the same time.
pub struct Instant<'a> {
    /// The position of the series.
    pub source: usize,
    pub time: Timestamp,
    pub rows: &'a Batch,
}

struct Cursor {
    /// `None` once it has ended.
    reader: Option<HistoryReader>,
    batch: Batch,
    next: usize,
    /// The time of the next row. An undecodable message has none, and counts as part of the instant before it.
    time: Timestamp,
}

pub fn selection_of(range: &Range<Timestamp>) -> Selection {
    Selection { since: Some(range.start), until: Some(range.end), ..Selection::default() }
}

fn time_at(batch: &Batch, index: usize) -> Option<Timestamp> {
    match batch.entry(index) {
        Entry::Row { event, .. } => Some(event.envelope.time),
        _ => None,
    }
}

impl Cursor {
    /// The time of the next entry, or `None` at the end.
    fn peek(&mut self, damage_notes: &mut Vec<String>) -> Option<Timestamp> {
        while self.next == self.batch.len() {
            match self.reader.as_mut()?.next() {
                Some(Ok(batch)) => {
                    self.batch = batch;
                    self.next = 0;
                }
                Some(Err(damage)) if damage_notes.len() < MAX_DAMAGE_NOTES => damage_notes.push(damage.to_string()),
                Some(Err(_)) => {}
                None => self.reader = None,
            }
        }
        self.time = time_at(&self.batch, self.next).unwrap_or(self.time);
        Some(self.time)
    }
}

impl Recording {
    pub fn open(history: &History, series: &[Series], range: &Range<Timestamp>) -> Self {
        let cursor = |series| Cursor {
            reader: Some(history.read(series, selection_of(range))),
            batch: Batch::default(),
            next: 0,
            time: range.start,
        };
        Self { cursors: series.iter().map(cursor).collect(), piece: Batch::default(), damage_notes: Vec::new() }
    }

    /// Blocking. Of series that have rows at the same time, the first goes first.
    pub fn next_instant(&mut self) -> Option<Instant<'_>> {
        let cursors = self.cursors.iter_mut().enumerate();
        let times = cursors.filter_map(|(source, cursor)| Some((cursor.peek(&mut self.damage_notes)?, source)));
        let (time, source) = times.min()?;
        let Cursor { batch, next, .. } = &mut self.cursors[source];
        let first = *next;
        let has_other_time = |index: &usize| time_at(batch, *index).is_some_and(|other| other != time);
        let end = (first + 1..batch.len()).find(has_other_time).unwrap_or(batch.len());
        *next = end;
        if end - first == batch.len() {
            return Some(Instant { source, time, rows: batch });
        }
        self.piece.clear();
        (first..end).for_each(|index| self.piece.push_entry(batch.entry(index)));
        Some(Instant { source, time, rows: &self.piece })
    }

    /// What was damaged, and so left out.
    pub fn damage_notes(self) -> Vec<String> {
        self.damage_notes
    }
}
