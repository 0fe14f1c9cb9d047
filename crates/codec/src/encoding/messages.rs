//! Results to encoded messages.
//!
//! Invariant: a row that cannot be addressed or encoded costs its message no other row.

use std::sync::Arc;

use brooklet_core::data::{Batch, EncodedMessages, Entry, Row, RowError, RowRef, Timestamp, Value};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::address::Address;
use super::batcher::{Batcher, Output};
use super::transform::{Frame, Transform};
use super::{Settings, TargetKind};
use crate::Format;
use crate::encoder::Item;
use crate::template::Input;

/// The one column of the row in an error that a result of several rows has caused. It holds them as an array.
pub const RESULT_COLUMN: &str = "$result";

#[derive(Debug)]
pub struct MessageEncoder {
    settings: Arc<Settings>,
    transform: Transform,
    batcher: Batcher,
    /// That of the message being written.
    address: Address,
    misses: u64,
}

impl MessageEncoder {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let transform = Transform::new(settings.clone());
        let batcher = Batcher::new(&settings);
        Self { settings, transform, batcher, address: Address::default(), misses: 0 }
    }

    /// `errors` gets what fails here, and not the faults that the batch already has.
    pub fn shape(&mut self, batch: &Batch, now: Timestamp, out: &mut EncodedMessages, errors: &mut Vec<RowError>) {
        self.shape_noting(batch, now, (out, errors), |_, _| {});
    }

    /// As [`MessageEncoder::shape`]. After each entry, `note` is told how many encoded messages there are.
    #[inline]
    pub fn shape_noting(
        &mut self,
        batch: &Batch,
        now: Timestamp,
        (out, errors): (&mut EncodedMessages, &mut Vec<RowError>),
        mut note: impl FnMut(Entry<'_>, usize),
    ) {
        out.hops = out.hops.max(batch.hops);
        let out = &mut Output { messages: out, errors };
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.batcher.flush(out);
        }
        let mut result = Vec::new();
        let mut entries = batch.entries();
        while let Some(entry) = entries.next() {
            let known_errors = out.errors.len();
            match entry {
                Entry::Row { event, .. } if self.settings.send_single => self.single(event.row, now, out),
                Entry::Row { event, .. } => {
                    result.push(event.row);
                    if !continues_result(entries.clone()) {
                        self.result(&result, now, out);
                        result.clear();
                    }
                }
                Entry::EmptyResult => self.empty_result(now, out),
                Entry::Fault(error) if self.settings.send_error => self.send_error(error, now, out),
                Entry::Fault(_) | Entry::Watermark(_) => {}
            }
            if out.errors.len() > known_errors {
                blame(entry, self.settings.send_single, &mut out.errors[known_errors..]);
            }
            if self.settings.send_error {
                for position in known_errors..out.errors.len() {
                    self.send_error(&out.errors[position].clone(), now, out);
                }
            }
            note(entry, out.messages.len());
        }
    }

    /// When [`MessageEncoder::flush`] is due, by `lingerInterval`.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.batcher.deadline()
    }

    /// Whether rows are held until they fill a batch.
    pub fn is_batching(&self) -> bool {
        self.batcher.is_batching()
    }

    /// Sends the batches that are not yet full.
    pub fn flush(&mut self, out: &mut EncodedMessages, errors: &mut Vec<RowError>) {
        self.batcher.flush(&mut Output { messages: out, errors });
    }

    /// A copy of the batches that are not yet full. One that cannot be sealed is reported when it leaves.
    pub fn held(&mut self) -> EncodedMessages {
        let mut messages = EncodedMessages::default();
        self.batcher.copy_held(&mut Output { messages: &mut messages, errors: &mut Vec::new() });
        messages
    }

    /// How often a destination or attribute has named a field that its row lacked.
    pub fn template_misses(&self) -> u64 {
        self.misses
    }

    #[inline]
    fn single(&mut self, row: RowRef<'_>, now: Timestamp, out: &mut Output<'_>) {
        let is_omitted = self.settings.omit_if_empty && row.values.is_empty();
        if !is_omitted && self.route(Input::Row(row), now, out) {
            self.message(Input::Row(row), now, out);
        }
    }

    /// Where each row has its own address, each address gets an array of its rows.
    fn result(&mut self, rows: &[RowRef<'_>], now: Timestamp, out: &mut Output<'_>) {
        let addressee = match rows {
            _ if !self.settings.addressing.is_by_row => Input::Rows(rows),
            &[only] => Input::Row(only),
            _ => return self.divide(rows, now, out),
        };
        if self.route(addressee, now, out) {
            self.message(Input::Rows(rows), now, out);
        }
    }

    fn divide(&mut self, rows: &[RowRef<'_>], now: Timestamp, out: &mut Output<'_>) {
        let mut shares = IndexMap::<Address, Vec<RowRef<'_>>, RandomState>::default();
        for &row in rows {
            if self.route(Input::Row(row), now, out) {
                match shares.get_mut(&self.address) {
                    Some(share) => share.push(row),
                    None => _ = shares.insert(self.address.clone(), vec![row]),
                }
            }
        }
        for (address, share) in shares {
            self.address = address;
            self.message(Input::Rows(&share), now, out);
        }
    }

    fn empty_result(&mut self, now: Timestamp, out: &mut Output<'_>) {
        if !(self.settings.send_single || self.settings.omit_if_empty || self.batcher.is_batching()) {
            self.result(&[], now, out);
        }
    }

    /// Sets the address, and says whether there is one.
    #[inline]
    fn route(&mut self, input: Input<'_>, now: Timestamp, out: &mut Output<'_>) -> bool {
        let addressing = &self.settings.addressing;
        addressing.is_fixed() || {
            let rendered = addressing.render(input, now, &mut self.address);
            rendered
                .map(|misses| self.misses += misses)
                .map_err(|error| out.errors.push(with_input(error, input)))
                .is_ok()
        }
    }

    #[inline]
    fn message(&mut self, input: Input<'_>, now: Timestamp, out: &mut Output<'_>) {
        if self.settings.addressing.wants_whole_results {
            return self.whole_result(input, now, out);
        }
        let batcher = &mut self.batcher;
        let known_errors = out.errors.len();
        let frame = self.transform.apply(input, now, |item| match batcher.add(item, now) {
            Ok(()) if batcher.is_batching() => {
                let rows = if let (Item::Text(_), Input::Rows(rows)) = (item, input) { rows.len() } else { 1 };
                batcher.hold(&self.address, rows, now, out);
            }
            Ok(()) => {}
            Err(error) => out.errors.push(match (item, input) {
                (Item::Row(row), Input::Rows([_, _, ..])) => error.of(row),
                _ => error,
            }),
        });
        if !self.transform.failed_rows.is_empty() {
            out.errors.append(&mut self.transform.failed_rows);
        }
        match frame {
            Ok(frame) if batcher.has_items() => batcher.send(&self.address, frame, out),
            Ok(Frame::List) if batcher.format().has_arrays() && !batcher.is_batching() => {
                if out.errors.len() == known_errors && !self.settings.omit_if_empty {
                    batcher.send(&self.address, Frame::List, out);
                }
            }
            Ok(_) => {}
            Err(error) => out.errors.push(with_input(error, input)),
        }
    }

    /// Sends all the rows that `input` gives as one row.
    fn whole_result(&mut self, input: Input<'_>, now: Timestamp, out: &mut Output<'_>) {
        let mut rows = Vec::new();
        let applied = self.transform.apply(input, now, |item| match item {
            Item::Row(row) => rows.push(row.to_row()),
            _ => out.errors.push(with_input(RowError::new("this sink needs objects"), input)),
        });
        out.errors.append(&mut self.transform.failed_rows);
        if rows.len() > 1 {
            let array = Vec::from_iter(rows.drain(..).map(Value::from));
            rows.push(Row::from_pairs([(RESULT_COLUMN, Value::from(array))]));
        }
        let added = applied.and_then(|_| rows.iter().try_for_each(|row| self.batcher.add(Item::Row(row.view()), now)));
        match added {
            Ok(()) => self.batcher.send(&self.address, Frame::Alone, out),
            Err(error) => out.errors.push(with_input(error, input)),
        }
    }

    /// The bare reason, sent at once. A file gets it in a form that keeps the file readable.
    #[cold]
    fn send_error(&mut self, error: &RowError, now: Timestamp, out: &mut Output<'_>) {
        let addressing = &self.settings.addressing;
        let reason = Value::from(error.reason());
        let row = Row::from_pairs([("error", reason.clone())]);
        let rows = [row.view()];
        let input =
            if self.settings.send_single || addressing.is_by_row { Input::Row(rows[0]) } else { Input::Rows(&rows) };
        let comment = format!("# {}", error.reason().replace(['\r', '\n'], " "));
        let item = match (addressing.kind, self.batcher.format()) {
            (TargetKind::Path, Format::Json) | (_, Format::Rows) => Item::Row(row.view()),
            (TargetKind::Path, Format::Delimited) => Item::Value(&reason),
            (TargetKind::Path, Format::Influx) => Item::Text(&comment),
            _ => Item::Text(error.reason()),
        };
        // An error that has no address is still among the rule's errors, and must not cause another.
        if addressing.render(input, now, &mut self.address).is_ok() && self.batcher.add(item, now).is_ok() {
            self.batcher.send(&self.address, Frame::Alone, out);
        }
    }
}

/// Gives an error that has cost all of `input` the row, or the rows, of that.
#[cold]
fn with_input(error: RowError, input: Input<'_>) -> RowError {
    match input {
        Input::Row(row) | Input::Rows(&[row]) => error.of(row),
        Input::Rows(rows @ [_, _, ..]) => {
            let rows = Vec::from_iter(rows.iter().map(|row| Value::from(row.to_row())));
            error.of(Row::from_pairs([(RESULT_COLUMN, Value::from(rows))]).view())
        }
        _ => error,
    }
}

/// Gives `errors` the row of `entry`, where that was sent alone and so must have caused them.
#[cold]
pub(super) fn blame(entry: Entry<'_>, is_single: bool, errors: &mut [RowError]) {
    if let Entry::Row { event, starts_result } = entry
        && (is_single || starts_result)
    {
        errors.iter_mut().for_each(|error| *error = error.clone().of(event.row));
    }
}

/// Whether the next row among `entries` belongs to the result of the row before them.
pub(super) fn continues_result<'a>(mut entries: impl Iterator<Item = Entry<'a>>) -> bool {
    let next_row = entries.find(|entry| matches!(entry, Entry::Row { .. }));
    matches!(next_row, Some(Entry::Row { starts_result: false, .. }))
}
