//! Keeps each rule's counts of messages over its runs, and on disk.

use std::time::Duration;

use tokio::time::Instant;

use super::Supervisor;
use crate::health::MessageCounts;
use crate::rule::Rule;

/// Checkpoints may come several times a second, and gathering the counts of every rule is not worth that.
const STAGING_PAUSE: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Has the next checkpoint write the counts of the running rules, where they have changed.
    pub fn stage_running_counts(&mut self) {
        if self.counts_staged.is_some_and(|last| last.elapsed() < STAGING_PAUSE) {
            return;
        }
        self.counts_staged = Some(Instant::now());
        let now = self.clock.now();
        for (id, run) in &self.runs {
            let earlier = run.metrics.status.state().counts.clone();
            self.stage_counts(id, &earlier.with_run(&run.metrics.edges_snapshot(now)));
        }
    }

    pub(super) fn stage_counts(&self, id: &str, counts: &MessageCounts) {
        if self.catalog.get().find_rule(id).is_some_and(|rule| !rule.definition.is_temp) {
            self.stage_write(counts.write(id));
        }
    }

    /// For a rule that has not run since the server started.
    pub(super) fn load_counts(&self, rule: &Rule) {
        let counts = MessageCounts::read(&rule.definition.id, &self.context.checkpoints);
        rule.status.edit().counts = counts;
    }
}
