//! What monitoring reads of the whole engine.

use std::sync::atomic::Ordering;

use brooklet_core::data::{Text, Timestamp};

use super::Engine;
use super::rule::Phase;
use super::run::MetricsSnapshot;

pub struct RuleHealth {
    pub id: String,
    pub is_running: bool,
    pub has_failed: bool,
    pub failed_rows: u64,
    /// Of the last run, if the rule is stopped.
    pub metrics_snapshot: Option<MetricsSnapshot>,
}

impl Engine {
    /// By id. Each rule is read only when its turn comes, since there may be ten thousand.
    pub fn rule_health(&self) -> impl Iterator<Item = RuleHealth> + use<> {
        self.core.sorted_rules().into_iter().map(|rule| {
            let (phase, metrics_source) = {
                let state = rule.status.state.lock();
                (state.phase, state.metrics_source.clone())
            };
            RuleHealth {
                id: rule.definition.id.clone(),
                is_running: phase == Phase::Running,
                has_failed: phase == Phase::Failed,
                failed_rows: rule.status.errors.total(),
                metrics_snapshot: metrics_source.metrics_snapshot(),
            }
        })
    }

    /// The number of rows in each keyed table and mutable stream, by name.
    pub fn table_sizes(&self) -> Vec<(Text, usize)> {
        let tables = self.core.relations.iter().filter_map(|it| Some((it.key().clone(), it.table.clone()?.1)));
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by(|left, right| left.0.cmp(&right.0));
        tables.into_iter().map(|(name, table)| (name, table.len())).collect()
    }

    /// When the last checkpoint was taken, and whether one has failed since.
    pub fn checkpoint_state(&self) -> (Timestamp, bool) {
        let health = self.core.checkpoints.health();
        (health.last_commit, health.failure.is_some())
    }

    /// Why the engine should not be given work, in words that reveal nothing to a stranger.
    pub fn unreadiness(&self) -> Option<&'static str> {
        if !self.core.is_serving.load(Ordering::Acquire) {
            return Some("starting or stopping");
        }
        if !self.core.shared_tables.have_caught_up() {
            return Some("a shared table has not caught up");
        }
        self.checkpoint_state().1.then_some("the data folder cannot be written")
    }
}
