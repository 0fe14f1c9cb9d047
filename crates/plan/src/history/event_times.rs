//! Measures how far out of order a stream's recorded rows are.

use std::sync::Arc;

use brooklet_core::data::{Batch, CLOCK_IS_SET_FROM, Part, Timestamp};
use brooklet_expr::{Environment, Expr, TimeReader};

use crate::{PlanOptions, Relation, TimestampPath};

/// Reads the `TIMESTAMP` of rows as a watermark does, and finds the least tolerance under which none is late.
pub struct EventTimes {
    time: Expr,
    reader: TimeReader,
    environment: Arc<Environment>,
    max_future: i64,
    highest: Option<Timestamp>,
    disorder: i64,
}

impl EventTimes {
    /// `None` for a stream without a `TIMESTAMP`.
    pub fn of(stream: &Relation, options: &PlanOptions) -> Option<Self> {
        Some(Self {
            time: TimestampPath::of(stream)?.expr(Part::FIRST),
            reader: stream.time_reader(&options.zone).ok()?,
            environment: options.environment(),
            max_future: options.max_future.as_millis().try_into().unwrap_or(i64::MAX),
            highest: None,
            disorder: 0,
        })
    }

    /// Takes the next rows, in the order of their arrival. Those that a watermark would fail do not count.
    pub fn note(&mut self, batch: &Batch) {
        for event in batch.events() {
            let arrival = event.envelope.time;
            let value = self.time.eval(event, &self.environment.at(arrival)).ok().filter(|value| !value.is_null());
            let Some(time) = value.and_then(|it| self.reader.event_time(&it, arrival, self.highest).ok()) else {
                continue;
            };
            if time > arrival.saturating_add(self.max_future) && arrival >= CLOCK_IS_SET_FROM {
                continue;
            }
            let highest = self.highest.map_or(time, |highest| highest.max(time));
            self.highest = Some(highest);
            self.disorder = self.disorder.max(highest - time);
        }
    }

    /// The most milliseconds by which a row was behind one that came before it.
    pub fn disorder(&self) -> u64 {
        self.disorder.unsigned_abs()
    }
}
