//! The join with a scan table, of which each rule keeps the latest rows. Side 1 is the table.
//!
//! Invariant: table rows never cause output, and are matched in the order in which they came.

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_core::data::{
    Batch, Entry, Envelope, EventRef, Key, Meta, Row, RowRef, StateError, StateReader, StateWriter, Timestamp, Value,
};
use brooklet_expr::{Context, Environment, Expr, eval_key};
use foldhash::HashMap;

use super::Pairing;
use crate::operator::insight::Insight;
use crate::operator::results::{Piece, pieces};
use crate::operator::{Halt, Operator, Side};

pub struct Retention {
    /// With `usize::MAX` it keeps all, and a file that is read again replaces its earlier rows.
    pub rows: usize,
    /// False where the source gives its rows again at every start.
    pub is_saved: bool,
}

pub struct ScanJoin {
    left_keys: Vec<Expr>,
    right_keys: Vec<Expr>,
    pairing: Pairing,
    /// Whether each result ends with the table rows that none of its rows matched.
    keeps_unmatched_rows: bool,
    table: Retained,
    environment: Arc<Environment>,
}

struct Retained {
    retention: Retention,
    rows: VecDeque<(Key, Row)>,
    /// How many rows have been evicted: the number of the first in `rows`.
    evicted: u64,
    /// The numbers of the rows that have each key, ascending. Keys that hold a null are left out.
    index: HashMap<Key, VecDeque<u64>>,
    bytes: usize,
    /// Where all rows are kept, the files that they came from, in the order of `rows`.
    files: Vec<FileReading>,
}

/// One reading of a file, whose rows all have the same time.
struct FileReading {
    meta: Arc<Meta>,
    time: Timestamp,
    rows: usize,
}

impl ScanJoin {
    pub fn new(
        [left_keys, right_keys]: [Vec<Expr>; 2],
        pairing: Pairing,
        keeps_unmatched_rows: bool,
        retention: Retention,
        environment: Arc<Environment>,
    ) -> Self {
        let table = Retained {
            retention,
            rows: VecDeque::new(),
            evicted: 0,
            index: HashMap::default(),
            bytes: 0,
            files: Vec::new(),
        };
        Self { left_keys, right_keys, pairing, keeps_unmatched_rows, table, environment }
    }

    fn retain(&mut self, batch: &Batch, cx: &Context<'_>, out: &mut Batch) {
        for entry in batch.entries() {
            let mut key = Key::new();
            match entry {
                Entry::Row { event, .. } => match eval_key(&mut self.right_keys, event, cx, &mut key) {
                    Ok(()) => {
                        self.table.note_file(event.envelope);
                        self.table.add(key, event.row.to_row());
                    }
                    Err(error) => out.push_fault(error.of(event.row)),
                },
                Entry::Fault(error) => out.push_fault(error.clone()),
                Entry::Watermark(_) | Entry::EmptyResult => {}
            }
        }
    }

    fn join(&mut self, batch: &Batch, cx: &Context<'_>, out: &mut Batch) -> Result<(), Halt> {
        let Self { left_keys, pairing, table, .. } = self;
        let mut key = Key::new();
        let mut is_matched = vec![false; if self.keeps_unmatched_rows { table.rows.len() } else { 0 }];
        let mut envelope = Envelope::at(cx.now);
        for piece in pieces(batch) {
            match piece {
                Piece::Entry(Entry::Row { event, starts_result }) => {
                    if starts_result {
                        pairing.begin_result(out);
                    }
                    envelope = event.envelope;
                    let candidates = eval_key(left_keys, event, cx, &mut key).map(|()| table.matching(&key));
                    pairing.join(event, candidates, cx, out, |row| {
                        is_matched.get_mut(row).into_iter().for_each(|it| *it = true)
                    })?;
                }
                Piece::Entry(other) => out.push_entry(other),
                Piece::EndOfResult => {
                    for (is_matched, (_, row)) in is_matched.iter_mut().zip(&table.rows) {
                        if !std::mem::take(is_matched) {
                            out.push(EventRef { row: row.view(), envelope });
                        }
                    }
                }
            }
        }
        pairing.misses.count.end_batch(batch.row_count());
        Ok(())
    }
}

impl Retained {
    fn add(&mut self, key: Key, row: Row) {
        if self.rows.len() >= self.retention.rows {
            self.evict();
        }
        if !key.iter().any(Value::is_null) {
            self.index.entry(key.clone()).or_default().push_back(self.evicted + self.rows.len() as u64);
        }
        self.bytes += entry_bytes(&key, &row);
        self.rows.push_back((key, row));
    }

    /// Counts the next row towards its file. The first row of a new reading drops those of the last.
    fn note_file(&mut self, Envelope { meta, time, .. }: Envelope<'_>) {
        let Some(meta) = meta.filter(|_| self.retention.rows == usize::MAX) else { return };
        let is_same =
            |last: &&mut FileReading| Arc::ptr_eq(&last.meta, meta) || (last.meta == *meta && last.time == time);
        if let Some(last) = self.files.last_mut().filter(is_same) {
            last.rows += 1;
            return;
        }
        if let Some(position) = self.files.iter().position(|file| file.meta == *meta) {
            let start: usize = self.files[..position].iter().map(|file| file.rows).sum();
            let mut rows = std::mem::take(&mut self.rows);
            rows.drain(start..start + self.files.remove(position).rows);
            self.index.clear();
            self.bytes = 0;
            rows.into_iter().for_each(|(key, row)| self.add(key, row));
        }
        self.files.push(FileReading { meta: meta.clone(), time, rows: 1 });
    }

    fn evict(&mut self) {
        let Some((key, row)) = self.rows.pop_front() else { return };
        self.evicted += 1;
        self.bytes -= entry_bytes(&key, &row);
        if let Some(numbers) = self.index.get_mut(&key) {
            numbers.pop_front();
            if numbers.is_empty() {
                self.index.remove(&key);
            }
        }
    }

    /// With their positions in `rows`.
    fn matching(&self, key: &Key) -> impl Iterator<Item = (usize, RowRef<'_>)> + use<'_> {
        let positions = self.index.get(key).into_iter().flatten().map(|number| (number - self.evicted) as usize);
        positions.map(|position| (position, self.rows[position].1.view()))
    }
}

/// The row, and its key both beside it and in the index.
fn entry_bytes(key: &Key, row: &Row) -> usize {
    row.view().bytes() + 2 * (size_of::<Key>() + key.iter().map(Value::heap_bytes).sum::<usize>())
}

impl Operator for ScanJoin {
    fn on_batch(&mut self, side: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        let environment = self.environment.clone();
        if side == 0 {
            return self.join(batch, &environment.at(now), out);
        }
        self.retain(batch, &environment.at(now), out);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.table.bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        if self.table.retention.is_saved {
            into.put_all(self.table.rows.iter());
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        if self.table.retention.is_saved {
            from.get::<Vec<(Key, Row)>>()?.into_iter().for_each(|(key, row)| self.table.add(key, row));
        }
        Ok(())
    }

    fn table_rows(&self) -> Vec<Row> {
        self.table.rows.iter().map(|(_, row)| row.clone()).collect()
    }

    fn report(&self, metric: &mut dyn FnMut(&'static str, u64)) {
        metric("table_rows", self.table.rows.len() as u64);
    }

    fn insight(&mut self, now: Timestamp) -> Option<Insight> {
        Some(self.pairing.insight(&mut self.left_keys, &self.environment.at(now)))
    }
}
