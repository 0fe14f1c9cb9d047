//! Results to rows, for the memory and queue sinks, which encode nothing.
//!
//! Invariant: each row leaves in order, with the envelope of the row that it was made from. It is a
//! result of its own, unless the encoder keeps results.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, Envelope, EventRef, Row, RowError, RowRef, Text, Timestamp};

use super::Settings;
use super::address::Address;
use super::messages::{blame, continues_result};
use super::transform::Transform;
use crate::encoder::Item;
use crate::template::Input;

#[derive(Debug)]
pub struct RowEncoder {
    settings: Arc<Settings>,
    transform: Transform,
    /// Its destination is the topic of the rows being written.
    address: Address,
    misses: u64,
    keeps_results: bool,
}

struct Output<'a> {
    runs: &'a mut Vec<(Text, Batch)>,
    errors: &'a mut Vec<RowError>,
    hops: u8,
    /// Whether the next row joins the result of the one before it.
    continues_result: bool,
}

impl Output<'_> {
    fn push(&mut self, topic: &str, event: EventRef<'_>) {
        if self.runs.last().is_none_or(|(last, _)| last != topic) {
            self.runs.push((topic.into(), Batch::default()));
        }
        if let Some((_, run)) = self.runs.last_mut() {
            run.hops = run.hops.max(self.hops);
            if !self.continues_result {
                run.begin_result();
            }
            run.push(event);
        }
    }
}

impl RowEncoder {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let address = Address::fixed(settings.addressing.written.clone());
        Self { transform: Transform::new(settings.clone()), settings, address, misses: 0, keeps_results: false }
    }

    /// Has the rows of one result leave as one result, for a reader that shows them together.
    pub fn keep_results(&mut self) {
        self.keeps_results = true;
    }

    /// True where a batch's rows can be passed on as they are, to a fixed topic.
    pub fn is_identity(&self) -> bool {
        let Settings { addressing, send_error, send_single, omit_if_empty, template, data_field, selection, .. } =
            &*self.settings;
        let changes_rows = template.is_some() || data_field.is_some() || selection.is_some();
        addressing.is_fixed() && !(changes_rows || *send_error || (*omit_if_empty && *send_single))
    }

    /// Adds runs of rows that share a topic. `errors` gets what fails here.
    pub fn shape(&mut self, batch: &Batch, now: Timestamp, out: &mut Vec<(Text, Batch)>, errors: &mut Vec<RowError>) {
        let out = &mut Output { runs: out, errors, hops: batch.hops, continues_result: false };
        let mut rows = Vec::new();
        let mut envelopes = Vec::new();
        let mut entries = batch.entries();
        while let Some(entry) = entries.next() {
            let known_errors = out.errors.len();
            match entry {
                Entry::Row { event, .. } if self.settings.send_single => {
                    if !(self.settings.omit_if_empty && event.row.values.is_empty()) {
                        self.pass_on(Input::Row(event.row), Input::Row(event.row), &[event.envelope], now, out);
                    }
                }
                Entry::Row { event, .. } => {
                    rows.push(event.row);
                    envelopes.push(event.envelope);
                    if self.settings.addressing.is_by_row || !continues_result(entries.clone()) {
                        self.pass_on(self.addressee(&rows), Input::Rows(&rows), &envelopes, now, out);
                        rows.clear();
                        envelopes.clear();
                    }
                }
                Entry::Fault(error) if self.settings.send_error => self.send_error(error, now, out),
                Entry::Fault(_) | Entry::Watermark(_) | Entry::EmptyResult => {}
            }
            if out.errors.len() > known_errors {
                blame(entry, self.settings.send_single, &mut out.errors[known_errors..]);
            }
            if self.settings.send_error {
                for position in known_errors..out.errors.len() {
                    self.send_error(&out.errors[position].clone(), now, out);
                }
            }
        }
    }

    /// How often the topic has named a field that its row lacked.
    pub fn template_misses(&self) -> u64 {
        self.misses
    }

    /// What the topic of `rows`, which are not empty, is rendered from.
    fn addressee<'a>(&self, rows: &'a [RowRef<'a>]) -> Input<'a> {
        let is_by_row = self.settings.send_single || self.settings.addressing.is_by_row;
        if is_by_row { Input::Row(rows[0]) } else { Input::Rows(rows) }
    }

    /// Where more rows come out than went in, the last envelope serves the rest.
    fn pass_on(
        &mut self,
        addressee: Input<'_>,
        input: Input<'_>,
        envelopes: &[Envelope<'_>],
        now: Timestamp,
        out: &mut Output<'_>,
    ) {
        let mut envelopes = envelopes.iter().copied().chain(envelopes.last().copied().into_iter().cycle());
        let outcome = self.settings.addressing.render(addressee, now, &mut self.address).and_then(|misses| {
            self.misses += misses;
            self.transform.apply(input, now, |item| match (item, envelopes.next()) {
                (Item::Row(row), Some(envelope)) => {
                    out.push(self.address.destination(), EventRef { row, envelope });
                    out.continues_result = self.keeps_results;
                }
                _ => out.errors.push(RowError::new("this sink's `dataTemplate` or `dataField` must give objects")),
            })
        });
        out.continues_result = false;
        out.errors.append(&mut self.transform.failed_rows);
        out.errors.extend(outcome.err());
    }

    /// A row with the one column `error`.
    #[cold]
    fn send_error(&mut self, error: &RowError, now: Timestamp, out: &mut Output<'_>) {
        let row = Row::from_pairs([("error", error.reason().into())]);
        if self.settings.addressing.render(self.addressee(&[row.view()]), now, &mut self.address).is_ok() {
            out.push(self.address.destination(), EventRef { row: row.view(), envelope: Envelope::at(now) });
        }
    }
}
