//! What monitoring reads of the whole engine.

use brooklet_core::data::Text;
use brooklet_engine::{Declared, Engine, Health, MetricsSnapshot, Phase};

/// What one scrape reads of a rule.
pub struct RuleReading {
    pub id: String,
    pub is_running: bool,
    pub has_failed: bool,
    pub health: Health,
    pub failed_rows: u64,
    /// Of the last run, if the rule is stopped.
    pub metrics_snapshot: Option<MetricsSnapshot>,
}

/// By id. Each rule is read only when its turn comes, since there may be ten thousand.
pub fn of_rules(engine: &Engine) -> impl Iterator<Item = RuleReading> {
    let rules: Vec<_> = engine.catalog().rules().cloned().collect();
    rules.into_iter().map(|rule| {
        let (phase, metrics_source) = {
            let state = rule.status.state();
            (state.phase, state.metrics_source.clone())
        };
        RuleReading {
            id: rule.definition.id.clone(),
            is_running: phase == Phase::Running,
            has_failed: phase == Phase::Failed,
            health: Health::of(&rule, engine),
            failed_rows: rule.status.errors.total(),
            metrics_snapshot: metrics_source.metrics_snapshot(),
        }
    })
}

/// The number of rows in each keyed table and mutable stream, by name.
pub fn table_sizes(engine: &Engine) -> Vec<(Text, usize)> {
    let size = |it: &Declared| Some((it.declaration.relation.name.clone(), it.table.as_ref()?.1.len()));
    engine.catalog().relations().filter_map(size).collect()
}
