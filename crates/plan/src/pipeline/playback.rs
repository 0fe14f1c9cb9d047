//! Drives a pipeline over recorded rows, on the times at which they arrived.
//!
//! Invariant: a deadline fires at its own time, and before any row that arrived at that time or later. So the results
//! are those of a rule that was never behind, however fast the rows are read.

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, CLOCK_IS_SET_FROM, Entry, Timestamp};

use super::{Pipeline, Wait};
use crate::operator::Halt;
use crate::operator::meter::Meter;

const YEAR: i64 = 365 * 86_400_000;

/// The clock of a pipeline that reads recorded rows. It does not own the pipeline, which may go on live afterwards.
pub struct Playback {
    wait: Wait,
    /// How far the recorded time has come. `None` before the first call.
    now: Option<Timestamp>,
    /// When a deadline last fired, unless rows have come since.
    last_fired: Option<Timestamp>,
    takes_whole_batches: bool,
    /// The rows of one instant.
    piece: Batch,
}

impl Playback {
    pub fn new(wait: Wait) -> Self {
        Self { wait, now: None, last_fired: None, takes_whole_batches: false, piece: Batch::default() }
    }

    /// Hands each batch over whole, which is faster. It is for a pipeline that has no deadlines and reads no clock.
    pub fn in_whole_batches(self) -> Self {
        Self { takes_whole_batches: true, ..self }
    }

    /// Appends to `out` all that `batch` causes, and what falls due between its rows.
    pub fn push(&mut self, pipeline: &mut Pipeline, input: usize, batch: &Batch, out: &mut Batch) -> Result<(), Halt> {
        let mut next = 0;
        while next < batch.len() {
            next = self.play(pipeline, input, batch, next, out)?;
        }
        Ok(())
    }

    /// Does one short piece of [`Playback::push`], from the entry `first` on. Returns the entry to go on from.
    pub fn play(
        &mut self,
        pipeline: &mut Pipeline,
        input: usize,
        batch: &Batch,
        first: usize,
        out: &mut Batch,
    ) -> Result<usize, Halt> {
        let arrival = |index| match batch.entry(index) {
            Entry::Row { event, .. } => Some(event.envelope.time),
            _ => None,
        };
        let is_whole = self.takes_whole_batches && first == 0;
        let time = if is_whole { batch.last_time() } else { (first..batch.len()).find_map(arrival) };
        if let Some(time) = time
            && self.step(pipeline, time, out)?.is_some()
        {
            return Ok(first);
        }
        let now = self.now.unwrap_or_default();
        let is_later = |index: &usize| arrival(*index).is_some_and(|time| time > now);
        let end = if is_whole { batch.len() } else { (first..batch.len()).find(is_later).unwrap_or(batch.len()) };
        if end - first == batch.len() {
            pipeline.push(input, batch, now, out)?;
        } else {
            self.piece.clear();
            (first..end).for_each(|index| self.piece.push_entry(batch.entry(index)));
            pipeline.push(input, &self.piece, now, out)?;
        }
        self.last_fired = None;
        pipeline.finish_fetches(self.wait, out)?;
        Ok(end)
    }

    /// Fires the first deadline that is due by `time`, and gives its time. With none left, the clock moves to `time`.
    pub fn step(
        &mut self,
        pipeline: &mut Pipeline,
        time: Timestamp,
        out: &mut Batch,
    ) -> Result<Option<Timestamp>, Halt> {
        let mut now = *self.now.get_or_insert(time);
        // A gateway that booted in 1970 has had its clock set here, and the years between did not pass.
        if now < CLOCK_IS_SET_FROM - YEAR && CLOCK_IS_SET_FROM <= time {
            pipeline.on_clock_step(ClockStep { by: time - now, now: time });
            now = time;
        }
        // A deadline that its own firing has not moved is tried a millisecond later, so that this always ends.
        let earliest = self.last_fired.map_or(now, |fired| now.max(fired + 1));
        let due = pipeline.deadline().map(|deadline| deadline.max(earliest)).filter(|&due| due <= time.max(now));
        self.now = Some(due.unwrap_or(time.max(now)));
        if let Some(due) = due {
            pipeline.on_deadline(due, out)?;
            self.last_fired = Some(due).filter(|_| !pipeline.is_waiting());
            pipeline.finish_fetches(self.wait, out)?;
        }
        Ok(due)
    }

    /// Lets the time pass up to `time`.
    pub fn advance(&mut self, pipeline: &mut Pipeline, time: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        while self.step(pipeline, time, out)?.is_some() {}
        Ok(())
    }

    /// Ends the input: joins give up waiting, and open windows close with what they have.
    pub fn finish(&mut self, pipeline: &mut Pipeline, out: &mut Batch) -> Result<(), Halt> {
        let now = self.now.unwrap_or_default();
        for end in [Pipeline::on_end, Pipeline::flush] {
            end(pipeline, now, out)?;
            while pipeline.is_waiting() {
                pipeline.finish_fetches(self.wait, out)?;
                end(pipeline, now, out)?;
            }
        }
        Ok(())
    }
}

impl Pipeline {
    /// Readies a pipeline that has read history, and whose results were dropped, for live input.
    pub fn end_warm_up(&mut self) {
        self.take_late_rows();
        self.project.reset_meters();
        for stage in &mut self.stages {
            stage.operator.end_warm_up();
            stage.meter = Meter::default();
        }
    }
}
