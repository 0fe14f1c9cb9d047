//! A rule's task sets failed and late rows aside, and takes back what a person sends again.

use std::ops::RangeInclusive;
use std::sync::Arc;

use brooklet_core::data::{Batch, EventRef, Part, RowError, RowRef, Timestamp, Value};

use super::Worker;
use crate::bus::{Delivery, Item};
use crate::set_aside::{Content, Resend, Resent, SetAsideKind};

/// The input that the results in hand were made of.
#[derive(Default)]
pub struct RecentInput {
    /// Each with the position of its stream.
    batches: Vec<(usize, Arc<Batch>)>,
    /// When the operators were due, if time has passed for them.
    deadline: Option<Timestamp>,
}

impl RecentInput {
    pub fn note_batch(&mut self, input: usize, batch: &Arc<Batch>) {
        self.batches.push((input, batch.clone()));
    }

    pub fn note_deadline(&mut self, deadline: Timestamp) {
        self.deadline = Some(deadline);
    }

    fn clear(&mut self) {
        self.batches.clear();
        self.deadline = None;
    }

    /// From the first arrival to the last. What a timer gives counts as having arrived when that was due.
    fn arrivals(&self, now: Timestamp) -> RangeInclusive<Timestamp> {
        let ends = |batch: &Batch| [batch.events().next().map(|event| event.envelope.time), batch.last_time()];
        let times = self.batches.iter().flat_map(|(_, batch)| ends(batch)).flatten().chain(self.deadline);
        times.clone().min().unwrap_or(now)..=times.max().unwrap_or(now)
    }

    fn events(&self) -> Vec<(usize, EventRef<'_>)> {
        self.batches.iter().flat_map(|(input, batch)| batch.events().map(|event| (*input, event))).collect()
    }
}

/// The stages that come after a window, where a row stands for many.
const AFTER_WINDOW: &[&str] = &["having", "hold", "alert", "emit", "windowFunc", "order", "project"];

/// Finds the input that a failed row was made of. A typed stream has converted its columns and left the unused
/// ones out, and operators have added others.
struct Origins<'a> {
    events: Vec<(usize, EventRef<'a>)>,
    /// Rows fail in the order in which they came, so the search goes on from the last find.
    next: usize,
}

/// How well an input explains a row.
enum Likeness {
    Different,
    /// A value has another type, and so cannot be compared.
    Possible,
    Same,
}

fn likeness(row: RowRef<'_>, input: RowRef<'_>) -> Likeness {
    let columns = row.shape.columns();
    let own = columns.iter().take_while(|column| column.part == columns[0].part && column.part != Part::HIDDEN);
    let mut least = Likeness::Same;
    for (name, value) in row.iter().take(own.count()) {
        match input.get(name).unwrap_or(&Value::Null) {
            given if given == value => {}
            given if given.kind() == value.kind() && value.heap_bytes() == 0 => return Likeness::Different,
            given if given.as_str().is_some() && value.as_str().is_some() => return Likeness::Different,
            given => match (given.as_f64(), value.as_f64()) {
                (Some(given), Some(value)) if given == value => {}
                (Some(_), Some(_)) => return Likeness::Different,
                _ if given.is_null() != value.is_null() => return Likeness::Different,
                _ => least = Likeness::Possible,
            },
        }
    }
    least
}

impl<'a> Origins<'a> {
    fn find(&mut self, row: RowRef<'_>) -> Option<(usize, EventRef<'a>)> {
        let mut possible = Vec::new();
        for position in (self.next..self.events.len()).chain(0..self.next) {
            match likeness(row, self.events[position].1.row) {
                Likeness::Different => {}
                Likeness::Possible => possible.push(position),
                Likeness::Same => {
                    possible = vec![position];
                    break;
                }
            }
        }
        let [found] = possible[..] else { return None };
        self.next = found + 1;
        Some(self.events[found])
    }
}

impl Worker {
    /// Before the results in hand go to the outputs.
    pub(super) fn before_emit(&mut self, now: Timestamp, ends_round: bool) {
        let late = self.metrics.pipeline.lock().take_late_rows();
        if !late.is_empty() || !self.results.faults().is_empty() {
            self.keep_rows(SetAsideKind::Failed, self.results.faults(), now);
            self.keep_rows(SetAsideKind::Late, &late, now);
        }
        let arrivals = self.recent_input.arrivals(now);
        self.outputs.iter_mut().for_each(|output| output.set_arrivals(arrivals.clone()));
        if ends_round && !self.is_waiting {
            self.recent_input.clear();
        }
    }

    #[cold]
    fn keep_rows(&self, kind: SetAsideKind, errors: &[RowError], now: Timestamp) {
        let set_aside = &self.metrics.set_aside;
        let mut origins = Origins { events: self.recent_input.events(), next: 0 };
        let has_window = self.metrics.pipeline.lock().stages().any(|stage| stage.kind == "window");
        let is_of_one_input = |stage: &&str| !(has_window && AFTER_WINDOW.contains(stage));
        for error in errors {
            let Some(row) = error.row() else { continue };
            set_aside.keep_row(kind, error, "source", now, || {
                match error.stage().filter(is_of_one_input).and_then(|_| origins.find(row)) {
                    Some((input, event)) => {
                        Content::Input { stream: set_aside.streams()[input].clone(), event: event.to_event() }
                    }
                    None => Content::Row(row.visible()),
                }
            });
        }
    }

    /// Takes what a person sends again, unless an outbox has no room for it.
    pub(super) fn take_resent(&mut self, now: Timestamp) {
        let Some(Resend { parts, taken }) = self.metrics.set_aside.mailbox.take() else { return };
        let mut counts = vec![0; self.outputs.len()];
        for part in &parts {
            match part {
                Resent::Input { .. } => {}
                Resent::Results { sink, rows } => counts[*sink] += rows.row_count(),
                Resent::Messages { sink, messages } => counts[*sink] += messages.len(),
            }
        }
        if self.outputs.iter().zip(counts).any(|(output, count)| count > 0 && output.would_overflow(count)) {
            return;
        }
        for part in parts {
            match part {
                Resent::Input { input, rows } => {
                    self.unread.push_back(Delivery { input, item: Item::Rows(Arc::new(rows)) });
                }
                Resent::Results { sink, mut rows } => {
                    self.outputs[sink].set_arrivals(Timestamp::MIN..=now);
                    self.outputs[sink].accept(&mut rows, true, now, &mut self.pending);
                }
                Resent::Messages { sink, messages } => self.outputs[sink].resend(&messages),
            }
        }
        self.note_change(true);
        _ = taken.send(());
    }
}
