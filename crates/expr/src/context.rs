//! What an expression may know besides its event.

use brooklet_core::clock::ClockStep;
use brooklet_core::data::{Persist, StateError, StateReader, StateWriter, Text, Timestamp};
use brooklet_core::settings::Limits;
use jiff::tz::TimeZone;

/// What is fixed for the life of a rule.
#[derive(Clone, Debug)]
pub struct Environment {
    pub rule_id: Text,
    pub rule_start: Timestamp,
    /// The zone of times that do not state their own.
    pub zone: TimeZone,
    pub limits: Limits,
    /// How many milliseconds a partition's state outlives its last row.
    pub state_ttl: Option<Timestamp>,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            rule_id: Text::default(),
            rule_start: 0,
            zone: TimeZone::UTC,
            limits: Limits::default(),
            state_ttl: None,
        }
    }
}

impl Environment {
    #[inline]
    pub fn at(&self, now: Timestamp) -> Context<'_> {
        Context { env: self, now, hits: Hits::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub env: &'a Environment,
    pub now: Timestamp,
    pub hits: Hits,
}

impl Context<'_> {
    #[inline]
    pub fn with_hits(self, hits: Hits) -> Self {
        Self { hits, ..self }
    }
}

/// What `last_hit_count` and its like read. The operator keeps it, as only it knows what a hit is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    pub count: i64,
    pub time: Timestamp,
}

impl Hits {
    #[inline]
    pub fn record(&mut self, time: Timestamp) {
        *self = Self { count: self.count.saturating_add(1), time };
    }

    pub fn on_clock_step(&mut self, step: ClockStep) {
        if self.count > 0 {
            step.apply(&mut self.time);
        }
    }
}

impl Persist for Hits {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.count, self.time));
    }

    fn load(from: &mut StateReader<'_>) -> Result<Self, StateError> {
        from.get().map(|(count, time)| Self { count, time })
    }
}
