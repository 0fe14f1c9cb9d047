//! A rule's recorded results, and the rows behind one of them.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{Text, Timestamp};
use brooklet_engine::backtest::{Explanation, InputRow, Job, RecordedResult, latest_results};
use brooklet_engine::past::Period;
use brooklet_engine::{Engine, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{shown_notes, shown_row, zone_name};

/// How many input rows a reply lists.
const MAX_INPUTS: usize = 1000;

/// Some results of a rule, from history.
#[derive(Serialize, JsonSchema)]
pub struct SentResults {
    /// Newest first.
    results: Vec<SentResult>,
    notes: Vec<String>,
}

/// One row that a rule has sent.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SentResult {
    pub time: Timestamp,
    /// Its position among the rule's results of that time.
    index: usize,
    pub row: Json,
}

/// A result, and the rows that led to it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Causes {
    pub rule: Text,
    pub result: SentResult,
    /// The server's time zone, where that has a name.
    pub timezone: Option<String>,
    /// The columns by which the rule keeps rows apart, with their values.
    pub key: Json,
    /// Oldest first.
    pub inputs: Vec<Input>,
    /// How many earlier inputs are not listed.
    pub omitted: usize,
    /// The row that moved the time on, or filled the window, without being part of the result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_by: Option<Input>,
    /// The rows of tables that were joined, as they are now.
    pub tables: BTreeMap<Text, Vec<Json>>,
    /// Whether the rule, as it is now, gives just this result from these rows.
    reproduced: bool,
    /// What it gives instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed: Option<Json>,
    pub notes: Vec<String>,
    /// Where the last input is a result of another rule, what led to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Box<Causes>>,
}

/// A row that a rule has read.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "InputRow")]
pub struct Input {
    /// When it arrived.
    pub time: Timestamp,
    pub stream: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The rule of which it is a result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rule: Option<Text>,
    pub row: Json,
}

fn sent_result(engine: &Engine, result: &RecordedResult) -> SentResult {
    SentResult { time: result.time, index: result.index, row: shown_row(engine, &result.row) }
}

/// Blocking.
pub fn sent_results(engine: &Engine, rule: &Text, period: Period, limit: usize, job: &mut Job) -> Result<SentResults> {
    let (results, notes) = latest_results(engine, rule, period, limit, job)?;
    let results = results.iter().map(|result| sent_result(engine, result)).collect();
    Ok(SentResults { results, notes: shown_notes(engine, &notes) })
}

pub fn causes(engine: &Engine, explanation: &Explanation) -> Causes {
    let input = |row: &InputRow| Input {
        time: row.event.time,
        stream: row.stream.name.clone(),
        topic: row.topic().map(String::from),
        rule: row.sender.clone(),
        row: shown_row(engine, &row.event.row),
    };
    let rows = explanation.rows.iter().filter(|row| row.is_cause);
    let omitted = rows.clone().count().saturating_sub(MAX_INPUTS);
    let tables = explanation.tables.iter();
    let tables = tables.map(|(name, rows)| (name.clone(), rows.iter().map(|row| shown_row(engine, row)).collect()));
    Causes {
        rule: explanation.rule.clone(),
        result: sent_result(engine, &explanation.result),
        timezone: zone_name(engine),
        key: shown_row(engine, &explanation.key),
        inputs: rows.skip(omitted).map(input).collect(),
        omitted,
        closed_by: explanation.rows.last().filter(|row| !row.is_cause).map(input),
        tables: tables.collect_map(),
        reproduced: explanation.is_reproduced,
        replayed: explanation.replayed.as_ref().map(|row| shown_row(engine, row)),
        notes: shown_notes(engine, &explanation.notes),
        upstream: explanation.upstream.as_ref().map(|upstream| Box::new(causes(engine, upstream))),
    }
}
