//! Runs a rule as an engine might: with batches cut anywhere, timers that are late, and restarts.

use brooklet_core::data::{Batch, Envelope, EventRef, Row, StateReader, StateWriter, Timestamp};
use fastrand::Rng;
use serde_json::Value as Json;

use super::DDL;
use crate::testing::World;
use crate::{Kept, Pipeline, PlanOptions, plan_rule};

pub struct Driver {
    world: World,
    sql: String,
    pub options: PlanOptions,
    pub pipeline: Pipeline,
    pending: Batch,
    now: Timestamp,
    out: Batch,
}

impl Driver {
    pub fn new(sql: &str, options: PlanOptions) -> Self {
        let world = World::new(DDL).unwrap();
        let pipeline = plan_rule(sql, &world, &options).unwrap().pipeline;
        Self { world, sql: sql.to_owned(), options, pipeline, pending: Batch::default(), now: 0, out: Batch::default() }
    }

    /// Adds a row to the batch that is being gathered.
    pub fn send(&mut self, arrival: Timestamp, row: &Json) {
        self.now = arrival;
        let row = Row::from_json(row.as_object().unwrap());
        self.pending.begin_result();
        self.pending.push(EventRef { row: row.view(), envelope: Envelope::at(arrival) });
    }

    /// Sends a row after whatever `chance` has happen first.
    pub fn send_by_chance(&mut self, arrival: Timestamp, row: &Json, chance: &mut Rng) {
        match chance.u8(..12) {
            0 => _ = self.restart(),
            1..4 => self.cut(),
            4..7 if self.now > 0 => self.wait_until(arrival),
            _ => {}
        }
        self.send(arrival, row);
    }

    fn cut(&mut self) {
        self.pipeline.push(0, &self.pending.take(), self.now, &mut self.out).unwrap();
    }

    pub fn wait_until(&mut self, time: Timestamp) {
        self.cut();
        while let Some(deadline) = self.pipeline.deadline().filter(|&deadline| deadline <= time) {
            self.now = self.now.max(deadline);
            self.pipeline.on_deadline(self.now, &mut self.out).unwrap();
        }
        self.now = time;
    }

    pub fn restart(&mut self) -> Kept {
        self.cut();
        let mut state = StateWriter::default();
        self.pipeline.snapshot(&mut state);
        self.pipeline = plan_rule(&self.sql, &self.world, &self.options).unwrap().pipeline;
        self.pipeline.restore(&mut StateReader::new(state.as_bytes()), false).unwrap()
    }

    pub fn edit(&mut self, old: &str, new: &str) -> Kept {
        assert!(self.sql.contains(old), "{old}");
        self.sql = self.sql.replacen(old, new, 1);
        self.restart()
    }

    /// Ends the input, as a recording ends.
    pub fn flush(&mut self) {
        self.cut();
        self.pipeline.on_end(self.now, &mut self.out).unwrap();
        self.pipeline.flush(self.now, &mut self.out).unwrap();
    }

    /// The rows that have come out since the last call. There must be no fault.
    pub fn take(&mut self) -> Vec<Json> {
        self.cut();
        let out = self.out.take();
        assert_eq!(out.faults(), []);
        out.events().map(|event| event.row.to_json().into()).collect()
    }

    /// [`Driver::take`], as lines of JSON.
    pub fn take_text(&mut self) -> String {
        self.take().iter().map(|row| format!("{row}\n")).collect()
    }

    pub fn metric(&mut self, name: &str) -> u64 {
        self.cut();
        let mut metrics = self.pipeline.stages().flat_map(|stage| stage.metrics_snapshot);
        metrics.find(|(known, _)| *known == name).unwrap().1
    }
}
