//! Carries a rule over a step of the wall clock.
//!
//! Invariant: the operators' state, the rows that they are given and the time that they are told all go by one setting
//! of the clock. So the difference of any two of those times is a true duration.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::{ClockStep, Reading};
use brooklet_core::data::Timestamp;
use tokio::time::Instant;

use super::Worker;
use crate::bus::{Delivery, Item};
use crate::run::recovery::Step;

/// How long after a step a source may still hand over rows that it stamped before it.
const STRAGGLING: Duration = Duration::from_secs(10);

/// The setting of the clock that a rule goes by.
pub struct ClockSetting {
    /// As in [`Reading`].
    pub stepped: i64,
    /// How many of the first deliveries in `unread` are known to go by this setting.
    pub settled_deliveries: usize,
    /// When the rule followed a step, for as long as older rows may come.
    followed: Option<Instant>,
}

impl From<Reading> for ClockSetting {
    fn from(reading: Reading) -> Self {
        Self { stepped: reading.stepped, settled_deliveries: 0, followed: None }
    }
}

impl Worker {
    /// Reads the clock, and brings the operators and `unread` in line with it.
    #[inline]
    pub(super) fn follow_clock(&mut self) -> Timestamp {
        let Reading { now, stepped } = self.clock.read();
        if stepped != self.clock_setting.stepped {
            self.follow_step(ClockStep { by: stepped - self.clock_setting.stepped, now });
        }
        if let Some(followed) = self.clock_setting.followed {
            self.restate_new_input(followed);
        }
        now
    }

    #[cold]
    fn follow_step(&mut self, step: ClockStep) {
        self.clock_setting.stepped += step.by;
        self.clock_setting.followed = Some(Instant::now());
        if self.reached != Timestamp::MIN {
            step.apply(&mut self.reached);
        }
        let settled = self.unread.iter_mut().take(self.clock_setting.settled_deliveries);
        move_times(settled, |time| time.saturating_add(step.by));
        let mut pipeline = self.metrics.pipeline.lock();
        pipeline.on_clock_step(step);
        self.note_step(|| Step::ClockSet(step), &pipeline);
        self.note_change(pipeline.is_stateful());
        drop(pipeline);
        // Results that linger are due by the old setting.
        self.outputs.iter_mut().for_each(|output| output.flush(step.now));
    }

    #[cold]
    fn restate_new_input(&mut self, followed: Instant) {
        let timeline = self.clock.timeline();
        move_times(self.unread.iter_mut().skip(self.clock_setting.settled_deliveries), |time| timeline.restate(time));
        if followed.elapsed() > STRAGGLING && self.inbox.is_empty() {
            self.clock_setting.followed = None;
        }
    }
}

fn move_times<'a>(deliveries: impl Iterator<Item = &'a mut Delivery>, moved: impl Fn(Timestamp) -> Timestamp) {
    for delivery in deliveries {
        if let Item::Rows(batch) = &mut delivery.item {
            Arc::make_mut(batch).move_times(&moved);
        }
    }
}
