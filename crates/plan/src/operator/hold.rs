//! Holds each result back for a while, for `delay` and `dedup_trigger`.
//!
//! Invariant: a result leaves whole, and the rule takes further input while it waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Batch, Event, EventRef, StateError, StateReader, StateWriter, Timestamp};
use brooklet_expr::{Environment, Expr};

use super::aggregate::for_each_result;
use super::window::TimeDomain;
use super::{Halt, Operator, Side};

pub struct Hold {
    /// Milliseconds, which add up. A result waits as long as its longest row.
    waits: Vec<Expr>,
    /// Whether a result also waits for those before it.
    keeps_order: bool,
    environment: Arc<Environment>,
    /// By when they are due, then by arrival.
    held: BTreeMap<(Timestamp, u64), Vec<Event>>,
    next_serial: u64,
    bytes: usize,
}

impl Hold {
    pub fn new(waits: Vec<Expr>, keeps_order: bool, environment: Arc<Environment>) -> Self {
        Self { waits, keeps_order, environment, held: BTreeMap::new(), next_serial: 0, bytes: 0 }
    }

    /// A wait that cannot be computed is none: the call that it came from reports the error.
    fn wait_of(&mut self, event: EventRef<'_>, now: Timestamp) -> i64 {
        let cx = self.environment.at(now);
        let waits = self.waits.iter_mut().filter_map(|wait| wait.value(event, &cx).ok()?.as_f64());
        waits.map(|wait| wait.max(0.0)).sum::<f64>() as i64
    }

    fn keep(&mut self, due: Timestamp, result: Vec<Event>) {
        self.bytes += bytes_of(&result);
        self.held.insert((due, self.next_serial), result);
        self.next_serial += 1;
    }

    fn release(&mut self, now: Timestamp, out: &mut Batch) {
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            let result = first.remove();
            self.bytes -= bytes_of(&result);
            if result.is_empty() {
                out.push_empty_result();
            }
            out.begin_result();
            result.iter().for_each(|event| out.push(event.view()));
        }
    }
}

fn bytes_of(result: &[Event]) -> usize {
    let rows = result.iter().map(|event| size_of::<Event>() + event.row.view().bytes());
    size_of::<((Timestamp, u64), Vec<Event>)>() + rows.sum::<usize>()
}

impl Operator for Hold {
    fn on_batch(&mut self, _: Side, batch: &Batch, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        for_each_result(batch, out, |rows, out| {
            let wait = rows.iter().map(|&event| self.wait_of(event, now)).max().unwrap_or(0);
            let last = self.held.last_key_value().filter(|_| self.keeps_order).map_or(now, |(&(due, _), _)| due);
            self.keep(now.saturating_add(wait).max(last), rows.iter().map(|event| event.to_event()).collect());
            self.release(now, out);
            Ok(())
        })
    }

    fn on_deadline(&mut self, now: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.release(now, out);
        Ok(())
    }

    fn flush(&mut self, _: Timestamp, out: &mut Batch) -> Result<(), Halt> {
        self.on_end(out);
        Ok(())
    }

    fn on_end(&mut self, out: &mut Batch) {
        self.release(Timestamp::MAX, out);
    }

    fn on_clock_step(&mut self, step: ClockStep, rows: TimeDomain) {
        for ((mut due, serial), mut result) in std::mem::take(&mut self.held) {
            step.apply(&mut due);
            if rows == TimeDomain::Processing {
                result.iter_mut().for_each(|event| step.apply(&mut event.time));
            }
            self.held.insert((due, serial), result);
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.held.first_key_value().map(|(&(due, _), _)| due)
    }

    fn state_bytes(&self) -> usize {
        self.bytes
    }

    fn snapshot(&self, into: &mut StateWriter) {
        into.put(&self.held.len());
        for ((due, _), result) in &self.held {
            into.put(due);
            into.put(result);
        }
    }

    fn restore(&mut self, from: &mut StateReader<'_>) -> Result<(), StateError> {
        for _ in 0..from.get::<usize>()? {
            self.keep(from.get()?, from.get()?);
        }
        Ok(())
    }
}
