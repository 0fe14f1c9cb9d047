//! All that answers "is anything wrong?".

use std::collections::BTreeMap;

use brooklet_core::data::{Text, Timestamp};
use brooklet_engine::set_aside::SetAsideTotals;
use brooklet_engine::{Engine, EngineError, Health, Origin, Result, Role, Rule, blocking};
use schemars::JsonSchema;
use serde::Serialize;

use crate::rule_files::FileProblem;

/// The rules, the rule files, the disk and the memory at one moment.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewaySummary {
    /// The server's clock.
    time: Timestamp,
    rules: Vec<RuleGlance>,
    /// What is kept for rules that are gone, by their ids.
    left_behind: BTreeMap<Text, SetAsideTotals>,
    file_problems: Vec<FileProblem>,
    disk: DiskSummary,
    memory: MemorySummary,
}

/// One rule's line in the overview.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RuleGlance {
    id: String,
    status: &'static str,
    /// The rule file that owns it.
    file: Option<Text>,
    tags: Vec<String>,
    health: Health,
    /// Rows a second, over all its sources.
    rows_in_rate: f64,
    /// Messages a second that receivers take, over all its actions.
    sent_rate: f64,
}

/// What backlogs and history take of the disk.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DiskSummary {
    backlog_bytes: u64,
    /// What they may take. Null where the disk's size is unknown.
    budget_bytes: Option<u64>,
    history_bytes: u64,
    /// Why checkpoints fail, if they do.
    failure: Option<String>,
}

/// What the server takes of the memory.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MemorySummary {
    /// What counts against the budget.
    counted_bytes: usize,
    budget_bytes: Option<usize>,
    resident_bytes: Option<u64>,
}

pub async fn gateway(
    engine: &Engine,
    file_problems: Vec<FileProblem>,
    resident_bytes: Option<u64>,
) -> Result<GatewaySummary> {
    let engine = engine.clone();
    blocking(move || {
        let catalog = engine.catalog();
        let mut left_behind = engine.set_aside().rules();
        left_behind.retain(|id, _| catalog.find_rule(id).is_none());
        let usage = engine.store().disk_usage();
        Ok::<_, EngineError>(GatewaySummary {
            time: engine.settings().clock.now(),
            rules: catalog.rules().map(|rule| RuleGlance::of(rule, &engine)).collect(),
            left_behind,
            file_problems,
            disk: DiskSummary {
                backlog_bytes: usage.backlog_bytes,
                budget_bytes: (usage.budget_bytes < u64::MAX).then_some(usage.budget_bytes),
                history_bytes: engine.history().usage().bytes,
                failure: engine.checkpoint_health().failure.map(|failure| failure.to_string()),
            },
            memory: MemorySummary {
                counted_bytes: engine.memory().used(),
                budget_bytes: engine.limits().memory_bytes,
                resident_bytes,
            },
        })
    })
    .await
}

impl RuleGlance {
    fn of(rule: &Rule, engine: &Engine) -> Self {
        let health = Health::of(rule, engine);
        let status = rule.status.state().phase.name();
        let throughput = rule.status.throughput();
        Self {
            id: rule.definition.id.clone(),
            status,
            file: if let Origin::File(file) = &rule.origin { Some(file.clone()) } else { None },
            tags: rule.definition.tags.clone(),
            health,
            rows_in_rate: throughput.total_rate(Role::Source),
            sent_rate: throughput.total_rate(Role::Sink),
        }
    }
}
