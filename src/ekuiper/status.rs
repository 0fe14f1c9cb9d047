//! What can be read about rules, in the forms that eKuiper's clients expect.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Text, Timestamp};
use brooklet_core::secrets::Secrets;
use brooklet_engine::{
    Dependencies, Engine, FailedRow, Health, MetricsSnapshot, MetricsSource, Origin, Phase, Result, Rule, RuleRefusal,
    Topology, TroubleKind, topology,
};
use brooklet_plan::{ColumnSchema, Relation};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

/// One rule in the list of rules.
#[derive(Serialize, JsonSchema)]
pub struct RuleSummary {
    id: String,
    /// The id, unless the rule has a name.
    name: String,
    status: &'static str,
    /// Null if it has none.
    tags: Option<Vec<String>>,
    /// Always false.
    trace: bool,
    version: String,
}

/// A rule's status and latest error.
#[derive(Serialize, JsonSchema)]
pub struct StatusSummary {
    exceptions_total: u64,
    last_exception: String,
    pub status: &'static str,
}

/// The rows that have failed in a rule.
#[derive(Serialize, JsonSchema)]
pub struct RuleErrors {
    /// Oldest first.
    pub recent: Vec<RuleError>,
    pub total: u64,
}

/// One row that failed.
#[derive(Serialize, JsonSchema)]
pub struct RuleError {
    pub reason: String,
    /// Null if the input did not become a row.
    row: Json,
    stage: Text,
    time: Timestamp,
}

/// A column that a rule puts out.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputColumn {
    /// Always true.
    has_index: bool,
    index: usize,
}

/// A row that a rule keeps of a scan table.
#[derive(Serialize, JsonSchema)]
pub struct ScanTableRow {
    content: Map<String, Json>,
    /// The table.
    emitter: Text,
}

pub fn rule_json(engine: &Engine, id: &str, secrets: Secrets) -> Result<String> {
    Ok(engine.catalog().rule(id)?.text(secrets))
}

pub fn rule_summaries(engine: &Engine) -> Vec<RuleSummary> {
    let summary = |rule: &Rule| {
        let definition = &rule.definition;
        RuleSummary {
            id: definition.id.clone(),
            name: definition.name.as_ref().unwrap_or(&definition.id).clone(),
            status: rule.status.state().phase.name(),
            tags: Some(&definition.tags).filter(|tags| !tags.is_empty()).cloned(),
            trace: false,
            version: definition.version.clone(),
        }
    };
    engine.catalog().rules().map(|rule| summary(rule)).collect()
}

/// Names and metrics, in the order in which they are shown.
pub fn rule_status(engine: &Engine, id: &str) -> Result<Vec<(String, Json)>> {
    let rule = engine.catalog().rule(id)?;
    let health = Health::of(&rule, engine);
    let state = rule.status.state();
    let waiting = if let MetricsSource::Live(metrics) = &state.metrics_source {
        let warm_up = metrics.is_warming_up().then(|| "its warm-up from history".to_owned());
        metrics.waiting_for.lock().clone().or(warm_up)
    } else {
        None
    };
    let always = [
        ("status", json!(state.phase.name())),
        ("message", json!(waiting.map_or_else(|| state.message.clone(), |reason| format!("waiting for {reason}")))),
        ("lastStartTimestamp", json!(state.last_start)),
        ("lastStopTimestamp", json!(state.last_stop)),
        ("nextStartTimestamp", json!(state.next_start)),
    ];
    let file = if let Origin::File(file) = &rule.origin { Some(("file", json!(file))) } else { None };
    let degradations = health.troubles.iter().filter(|it| it.kind == TroubleKind::Degraded).map(|it| &it.reason);
    let warnings: Vec<_> = state.warnings.iter().chain(degradations).map(String::as_str).collect();
    let warnings = (!warnings.is_empty()).then(|| ("warnings", json!(warnings.join("\n"))));
    let named = always.into_iter().chain(file).chain(warnings).chain(health_members(&health));
    let named = named.map(|(name, value)| (name.to_owned(), value));
    let (mut status, metrics_source): (Vec<_>, _) = (named.collect(), state.metrics_source.clone());
    drop(state);
    if matches!(&metrics_source, MetricsSource::Live(metrics) if metrics.is_durable) {
        let health = engine.checkpoint_health();
        status.push(("lastCheckpointTimestamp".to_owned(), json!(health.last_commit)));
        status.extend(health.failure.map(|failure| ("checkpointError".to_owned(), json!(failure))));
    }
    status.extend(metrics_source.metrics_snapshot().iter().flat_map(MetricsSnapshot::report));
    for (_, metric) in status.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "status" | "file" | "health")) {
        if let Json::String(text) = metric {
            *text = engine.secrets().redact(text);
        }
    }
    Ok(status)
}

/// What a status has beside eKuiper's members. Its values are all text or numbers, as their clients expect.
fn health_members(health: &Health) -> Vec<(&'static str, Json)> {
    let mut members = vec![("health", json!(health.state))];
    members.extend((!health.troubles.is_empty()).then(|| ("healthReason", json!(health.reason()))));
    members.push(("sentMessages", json!(health.sent)));
    members.push(("waitingMessages", json!(health.waiting)));
    members.extend(health.oldest_waiting.map(|time| ("oldestWaitingTimestamp", json!(time))));
    members.push(("setAsideMessages", json!(health.set_aside)));
    members.push(("lostMessages", json!(health.lost)));
    members
}

/// Each rule's status and latest error, by id.
pub fn all_statuses(engine: &Engine) -> BTreeMap<String, StatusSummary> {
    let entry = |rule: &Rule| {
        let (total, recent) = rule.status.errors.recent();
        let state = rule.status.state();
        let last = match state.phase {
            Phase::Failed => state.message.as_str(),
            _ => recent.last().map_or("", |failed| failed.error.reason()),
        };
        let summary = StatusSummary {
            exceptions_total: total,
            last_exception: engine.secrets().redact(last),
            status: state.phase.name(),
        };
        (rule.definition.id.clone(), summary)
    };
    engine.catalog().rules().map(|rule| entry(rule)).collect_map()
}

pub fn rule_errors(engine: &Engine, id: &str) -> Result<RuleErrors> {
    let (total, recent) = engine.catalog().rule(id)?.status.errors.recent();
    let entry = |FailedRow { time, stage, error }: &FailedRow| {
        let mut row = json!(error.row().map(|row| row.visible().view().to_json()));
        engine.secrets().remove_from_row(&mut row);
        RuleError { reason: engine.secrets().redact(error.reason()), row, stage: stage.clone(), time: *time }
    };
    Ok(RuleErrors { recent: recent.iter().map(entry).collect(), total })
}

pub fn rule_topology(engine: &Engine, id: &str) -> Result<Topology> {
    engine.planner().replan(id).map(|prepared| topology(&prepared.plan, &prepared.sinks))
}

pub fn scan_tables(engine: &Engine, id: &str) -> Result<Vec<ScanTableRow>> {
    let metrics_source = engine.catalog().rule(id)?.status.state().metrics_source.clone();
    let tables = if let MetricsSource::Live(metrics) = metrics_source { metrics.scan_tables() } else { Vec::new() };
    let rows = tables.iter().flat_map(|(name, rows)| rows.iter().map(move |row| (name, row.view().to_json())));
    let rows: Vec<_> = rows.map(|(name, content)| ScanTableRow { content, emitter: name.clone() }).collect();
    if rows.is_empty() { Err(RuleRefusal::NoScanTable(id.into()).into()) } else { Ok(rows) }
}

pub fn explain_rule(engine: &Engine, id: &str) -> Result<String> {
    engine.planner().replan(id).map(|prepared| engine.secrets().remove_from(&prepared.plan.explain).into_owned())
}

/// The columns that a running rule puts out, where they are known.
pub fn rule_schema(engine: &Engine, id: &str) -> Result<BTreeMap<String, OutputColumn>> {
    if engine.catalog().rule(id)?.status.state().phase != Phase::Running {
        return Err(RuleRefusal::NotRunning(id.into()).into());
    }
    let columns = engine.planner().replan(id)?.plan.output_columns.into_iter().flatten().enumerate();
    Ok(columns.map(|(index, name)| (name.into(), OutputColumn { has_index: true, index })).collect_map())
}

/// The declared columns or, of a schemaless relation, those that its rules name, which have no type.
pub fn relation_schema(engine: &Engine, relation: &Relation) -> Option<BTreeMap<String, Option<ColumnSchema>>> {
    if !relation.schema.is_schemaless() {
        return Some(relation.column_schemas().into_iter().map(|(name, column)| (name, Some(column))).collect_map());
    }
    let names = columns_in_use(engine, &relation.name).into_iter();
    let columns = names.map(|name| (name.into(), None)).collect_map();
    (!columns.is_empty()).then_some(columns)
}

/// The columns of the stream `name` that its rules name.
fn columns_in_use(engine: &Engine, name: &str) -> Vec<Text> {
    let catalog = engine.catalog();
    let mut names = Vec::new();
    let mut add = |dependencies: &Dependencies| {
        let inputs = dependencies.columns.iter().filter(|(input, _)| input == name);
        names.extend(inputs.flat_map(|(_, columns)| columns).cloned());
    };
    for id in catalog.rules().map(|rule| &rule.definition.id) {
        match catalog.graph().get(id) {
            Some(dependencies) => add(dependencies),
            // It could not be planned when it was loaded, and has not been started since.
            None => engine.planner().replan(id).iter().for_each(|prepared| add(&prepared.dependencies())),
        }
    }
    names
}
