//! Backtests, and the rows behind a result, as clients ask for them and are answered.
//!
//! Invariant: every row and note passes through the engine's known secrets on its way out.

mod case;
mod causes;
mod turns;

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Row, Text, Timestamp};
use brooklet_engine::backtest::{self, Backtest, Edit, Job, RestrictedRules, RuleOutcome, Scope, Side, is_restricted};
use brooklet_engine::past::Period;
use brooklet_engine::{Engine, EngineError, Origin, Result, RuleDefinition};
use brooklet_plan::RelationKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::case::{RecordedCase, record};
pub use self::causes::{Causes, Input, SentResults, causes, sent_results};
pub use self::turns::{Busy, Turns};
use crate::rule_files::Submission;

pub const DEFAULT_SINCE: &str = "7d";
pub const DEFAULT_DIFFERENCES: usize = 5;
/// What only an admin may do with history. It completes "to …".
pub const READING_RESTRICTED: &str = "read the results of a rule that uses the server's variables";
const MAX_DIFFERENCES: usize = 1000;

/// Definitions to try, and on which part of history.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BacktestRequest {
    /// Each rule file's text, by its name.
    pub files: BTreeMap<Text, String>,
    /// For `${NAME}` in the files.
    pub variables: BTreeMap<String, String>,
    /// Rules as `POST /rules` takes them, in place of those with their ids.
    pub rules: Vec<Json>,
    /// Whether a rule that was made through REST goes, if the files do not declare it.
    pub prune: bool,
    /// Whether a rule of the server's own folder goes, if the files do not declare it.
    pub replaces_folder: bool,
    pub only_changed: bool,
    pub since: Option<String>,
    pub until: Option<String>,
    /// How many of each rule's differences to list.
    pub show: Option<usize>,
}

/// What the rules gave over some of history, and what they would have given.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BacktestReport {
    pub rules: BTreeMap<Text, ResultCounts>,
    pub details: BTreeMap<Text, BacktestDetails>,
    /// The start of the time that was played, which is later than was asked if history does not reach so far.
    pub since: Timestamp,
    pub until: Timestamp,
    /// The server's time zone, where that has a name.
    pub timezone: Option<String>,
    /// How many recorded rows were read.
    pub readings: u64,
    /// Whatever may make the results other than they were, or would have been.
    pub notes: Vec<String>,
}

/// How many results one rule has.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResultCounts {
    /// With the server's definitions.
    pub before: u64,
    /// With those that were sent.
    pub after: u64,
    /// Those that only the new definitions give.
    pub added: u64,
    /// Those that only the server's give.
    pub removed: u64,
}

/// When one rule's results come, and the first that differ.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BacktestDetails {
    pub differences: Vec<ResultDifference>,
    /// The number of results in each of 48 equal parts of the time.
    before: Vec<u64>,
    after: Vec<u64>,
}

/// A result that only one version of a rule gives.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResultDifference {
    pub change: ResultChange,
    pub time: Timestamp,
    pub row: Json,
}

/// What an edit does to a result.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResultChange {
    Added,
    Removed,
}

fn shown_row(engine: &Engine, row: &Row) -> Json {
    let mut json = Json::from(row.view().to_json());
    engine.secrets().remove_from_row(&mut json);
    json
}

fn zone_name(engine: &Engine) -> Option<String> {
    engine.planner().zone().iana_name().map(str::to_owned)
}

fn shown_notes(engine: &Engine, notes: &[String]) -> Vec<String> {
    notes.iter().map(|note| engine.secrets().redact(note)).collect()
}

impl BacktestRequest {
    /// Blocking. Reads the definitions and the times.
    pub fn read(self, engine: &Engine, restricted_rules: RestrictedRules) -> Result<Backtest> {
        let max_differences = self.show.unwrap_or(DEFAULT_DIFFERENCES);
        if max_differences > MAX_DIFFERENCES {
            return Err(EngineError::invalid(format!("`show` can be at most {MAX_DIFFERENCES}")));
        }
        let since = self.since.as_deref().unwrap_or(DEFAULT_SINCE);
        let now = engine.settings().clock.now();
        let period = Period::parse(Some(since), self.until.as_deref(), now, &engine.planner().zone())?;

        let is_removed = |origin: &Origin| if *origin == Origin::Api { self.prune } else { self.replaces_folder };
        let mut edit = Edit::default();
        if !self.files.is_empty() || self.prune || self.replaces_folder {
            let submission = Submission { files: self.files, variables: self.variables, ..Submission::default() };
            edit = submission.edit(engine, &is_removed)?;
        }
        for rule in &self.rules {
            let definition = RuleDefinition::parse(&rule.to_string(), None)?;
            edit.rules.insert(definition.id.as_str().into(), Some(definition));
        }
        let scope = if self.only_changed { Scope::ChangedRules } else { Scope::AllRules };
        Ok(Backtest { edit, period, scope, restricted_rules, max_differences })
    }
}

/// What trying `edit` takes beyond reading history and the server's tables, if anything. It completes "to …".
pub fn further_reach(engine: &Engine, edit: &Edit) -> Option<&'static str> {
    let rules: Vec<_> = edit.rules.values().flatten().collect();
    let bodies: Vec<_> = rules.iter().filter_map(|rule| rule.body().ok()).collect();
    let views = edit.relations.values().filter_map(|relation| relation.view.as_ref());
    let mut queries = views.map(|view| view.statement.as_str()).chain(bodies.iter().map(|body| body.sql.as_str()));
    if edit.relations.values().any(|relation| relation.kind != RelationKind::Stream) {
        Some("try a new or edited table, which may read files and other systems")
    } else if !edit.new_rows.is_empty() {
        Some("try a new or edited INSERT")
    } else if edit.scripts.is_some() {
        Some("try a new or edited script")
    } else if rules.iter().any(|rule| is_restricted(engine, &rule.id)) {
        Some(READING_RESTRICTED)
    } else if bodies.iter().any(|body| body.graph.is_some()) {
        Some("try a graph rule, which may declare tables")
    } else if queries.any(brooklet_sql::reads_environment) || bodies.iter().any(|body| body.sql.contains("${")) {
        Some("try a query that reads the server's variables")
    } else {
        None
    }
}

/// Blocking.
pub fn run(engine: &Engine, backtest: Backtest, job: &mut Job) -> Result<BacktestReport> {
    let removed = backtest.edit.rules.iter().filter(|(_, rule)| rule.is_none());
    let removed: Vec<_> = removed.map(|(id, _)| format!("`{id}`")).collect();
    let mut outcome = backtest.run(engine, job)?;
    if !removed.is_empty() {
        outcome.notes.push(format!("the files do not declare {}, so that counts as removed", removed.join(", ")));
    }
    Ok(BacktestReport {
        rules: outcome.rules.iter().map(|(id, rule)| (id.clone(), counts(rule))).collect_map(),
        details: outcome.rules.iter().map(|(id, rule)| (id.clone(), details(engine, rule))).collect_map(),
        since: outcome.range.start,
        until: outcome.range.end,
        timezone: zone_name(engine),
        readings: outcome.readings,
        notes: shown_notes(engine, &outcome.notes),
    })
}

fn counts(rule: &RuleOutcome) -> ResultCounts {
    ResultCounts {
        before: rule.before.iter().sum(),
        after: rule.after.iter().sum(),
        added: rule.added,
        removed: rule.removed,
    }
}

fn details(engine: &Engine, rule: &RuleOutcome) -> BacktestDetails {
    let difference = |difference: &backtest::Difference| ResultDifference {
        change: if difference.side == Side::After { ResultChange::Added } else { ResultChange::Removed },
        time: difference.time,
        row: shown_row(engine, &difference.row),
    };
    BacktestDetails {
        differences: rule.differences.iter().map(difference).collect(),
        before: rule.before.to_vec(),
        after: rule.after.to_vec(),
    }
}
