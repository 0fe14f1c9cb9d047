//! What a process function sees, and how it answers.
//!
//! Invariant: the function gets copies, so it can change no table and holds no lock of the engine's.

use std::fmt;
use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, Envelope, Part, RowError, RowRef, Text};
use brooklet_core::settings::Limits;
use brooklet_plan::operator::process::{Parts, Processor, Processors};
use serde::Serialize;

use super::rows::{Encoder, to_member, to_row};
use super::{BoxError, Error, Row};

pub(super) type Function = Arc<dyn Fn(&Message, &mut Output<'_>) -> Result<(), BoxError> + Send + Sync>;

/// What a process function is called with: one row of a rule's stream, its key, and its joined state.
///
/// See [`Engine::register_function`](crate::Engine::register_function).
#[derive(Debug)]
pub struct Message {
    row: Row,
    key: Row,
    /// Empty where a source has no match.
    states: Vec<(Text, Row)>,
}

impl Message {
    /// The stream's own columns.
    pub fn row(&self) -> &Row {
        &self.row
    }

    /// The columns that follow the function's name in `process(…)`. A missing one is null.
    pub fn key(&self) -> &Row {
        &self.key
    }

    /// The row that the rule's join with `name` found, or `None` where a `LEFT JOIN` found none.
    ///
    /// `name` is the join's alias if it has one. It is an error if the rule joins no such source.
    pub fn state(&self, name: &str) -> Result<Option<&Row>, Error> {
        let (_, row) = self.states.iter().find(|(known, _)| known == name).ok_or_else(|| {
            let known: Vec<_> = self.states.iter().map(|(known, _)| known).collect();
            Error::new(format_args!("the rule joins nothing called `{name}`; its joins are {known:?}"))
        })?;
        Ok(Some(row).filter(|row| !row.is_empty()))
    }
}

/// Takes the rows that a process function makes of one message.
pub struct Output<'a> {
    encoder: &'a mut Encoder,
    rows: &'a mut Batch,
    /// What is left of the limit `state_bytes`.
    room: usize,
}

impl Output<'_> {
    /// Adds a row to the rule's result. If the function then fails, none of its rows is sent.
    pub fn emit(&mut self, row: impl Serialize) -> Result<(), Error> {
        let before = self.rows.len();
        self.encoder.push(&row, Envelope::default(), self.rows)?;
        let Entry::Row { event, .. } = self.rows.entry(before) else { return Ok(()) };
        self.room = self.room.checked_sub(event.row.bytes()).ok_or_else(|| {
            self.rows.retract_rows(before);
            Error::new("the rows of one message outgrew limits.state_bytes; emit fewer, or raise the limit")
        })?;
        Ok(())
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Output").field("rows", &self.rows.row_count()).finish_non_exhaustive()
    }
}

struct Caller {
    function: Function,
    encoder: Encoder,
    room: usize,
}

pub(super) fn register(processors: &Processors, name: &str, function: Function, limits: Limits) {
    let caller =
        move || Caller { function: function.clone(), encoder: Encoder::new(&limits), room: limits.state_bytes };
    processors.register(name, Box::new(move || Box::new(caller())));
}

impl Processor for Caller {
    fn process(&mut self, row: RowRef<'_>, key: RowRef<'_>, parts: &Parts, out: &mut Batch) -> Result<(), RowError> {
        let columns_of = |part: Part| {
            let own = row.iter().zip(row.shape.columns()).filter(|(_, column)| column.part == part);
            own.map(|(member, _)| to_member(member)).collect()
        };
        let states = parts.states.iter().map(|(name, part)| (name.clone(), columns_of(*part))).collect();
        let message = Message { row: columns_of(parts.message), key: to_row(key), states };
        let mut output = Output { encoder: &mut self.encoder, rows: out, room: self.room };
        (self.function)(&message, &mut output).map_err(RowError::new)
    }
}
