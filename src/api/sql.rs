//! `/sql`: any statements, with their results as JSON, and queries whose results keep coming.

use axum::extract::State;
use brooklet_broker::access::Caller;
use brooklet_core::data::{RowError, Text};
use brooklet_engine::past::reads_restricted_results;
use brooklet_engine::{EngineError, Outcome};
use brooklet_sql::{self as sql, Parsed, Statement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::access::require_admin;
use super::events::ColumnOrder;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use super::{Api, events};
use crate::watch::{self, LiveQuery, TypedTime};

#[derive(Deserialize)]
pub struct SqlBody {
    #[serde(alias = "Sql", alias = "SQL")]
    pub sql: String,
}

#[derive(Deserialize)]
struct Statements {
    #[serde(alias = "Sql", alias = "SQL")]
    sql: String,
    /// With `until`, the arrivals that a query over history is to cover.
    since: Option<TypedTime>,
    until: Option<TypedTime>,
}

/// The result of a statement, which has one of `message`, `changed` and `rows`.
#[derive(Default, Serialize, JsonSchema)]
struct SqlResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// How many rows it changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Map<String, Json>>>")]
    rows: Option<Vec<Box<RawValue>>>,
    /// What the answer of a query over history lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    /// The results of the statements before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<SqlResult>,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("POST /sql", "Run SQL statements. Only an admin's may change anything", run)
        .asking(parameters::COLUMNS)
        .ok(Content::json::<SqlResult>())
        .taking(r#"{"sql": "SHOW STREAMS"}"#)
        .read("POST /sql/live", "Run a query, as server-sent events", run_live)
        .asking(parameters::COLUMNS)
        .ok(Content::EVENTS)
        .taking(r#"{"sql": "SELECT * FROM readings"}"#)
}

async fn run_live(
    State(api): State<Api>,
    caller: Caller,
    order: ColumnOrder,
    JsonBody(mut query): JsonBody<LiveQuery>,
) -> Reply {
    if query.variables_of.is_some() {
        require_admin(&caller, "run a query with the variables of a rule")?;
        query.fill_in_variables(&api.engine)?;
    }
    guard_query(&api, &caller, &query.sql)?;
    let watch = watch::watch_query(&api.engine, events::permit(&api)?, query).await.map_err(ApiError::statement)?;
    Ok(events::respond_to_query(&api.engine, watch, order))
}

/// The reply is that of the last statement. Those of the ones before it are listed in `earlier`.
async fn run(
    State(api): State<Api>,
    caller: Caller,
    order: ColumnOrder,
    JsonBody(body): JsonBody<Statements>,
) -> Reply {
    require_reading(&api, &caller, &body.sql)?;
    guard_query(&api, &caller, &body.sql)?;
    let period = watch::period_of(&api.engine, body.since.as_ref(), body.until.as_ref())?;
    let outcomes = api.engine.execute_over(&body.sql, period).await.map_err(ApiError::statement)?;
    let results: Result<Vec<_>, _> = outcomes.into_iter().map(|outcome| result_of(outcome, order)).collect();
    let mut earlier = results.map_err(|error| ApiError::bad(error.to_string()))?;
    let last = earlier.pop().unwrap_or_default();
    Ok(reply::json(&SqlResult { earlier, ..last }))
}

/// Runs none of a read-only caller's statements if any of them would change something.
fn require_reading(api: &Api, caller: &Caller, text: &str) -> Reply<()> {
    let Err(refusal) = require_admin(caller, "run anything but SELECT, SHOW, DESCRIBE and EXPLAIN") else {
        return Ok(());
    };
    let statements = sql::parse(text, api.engine.limits()).map_err(EngineError::statement)?;
    let only_reads = |Parsed { statement, .. }: &Parsed| {
        matches!(
            statement,
            Statement::Select(_) | Statement::Show(_) | Statement::Describe { .. } | Statement::Explain(_)
        )
    };
    if statements.iter().all(only_reads) { Ok(()) } else { Err(refusal) }
}

/// Keeps the server's variables from a caller who is no admin, whether they are read now or were in the past.
pub fn guard_query(api: &Api, caller: &Caller, text: &str) -> Reply<()> {
    guard_environment(caller, text)?;
    let mut sources = Vec::new();
    // Text that cannot be parsed is refused by whoever would run it.
    for parsed in sql::parse(text, api.engine.limits()).unwrap_or_default() {
        if let Statement::Select(select) = &parsed.statement {
            sources.extend(select.outside_sources().iter().map(|read| read.source.name.text.clone()));
        }
    }
    guard_results(api, caller, sources)
}

/// The past results of a rule may hold the variables that its query has read.
pub fn guard_results(api: &Api, caller: &Caller, sources: Vec<Text>) -> Reply<()> {
    match reads_restricted_results(api.engine.planner(), sources) {
        true => require_admin(caller, "read the results of a rule that uses the server's variables"),
        false => Ok(()),
    }
}

/// `props` gives the server's variables, which hold keys.
pub fn guard_environment(caller: &Caller, text: &str) -> Reply<()> {
    let Err(refusal) = require_admin(caller, "call props(), which reads the server's variables") else { return Ok(()) };
    if sql::reads_environment(text) { Err(refusal) } else { Ok(()) }
}

fn result_of(outcome: Outcome, order: ColumnOrder) -> Result<SqlResult, RowError> {
    let mut result = SqlResult::default();
    match outcome {
        Outcome::Message(message) => result.message = Some(message),
        Outcome::Changed(rows) => result.changed = Some(rows),
        Outcome::Rows(rows) => result.rows = Some(rows.iter().map(|row| order.encode(row)).collect::<Result<_, _>>()?),
        Outcome::History(answer) => {
            result = SqlResult { warnings: answer.warnings, ..result_of(Outcome::Rows(answer.rows), order)? };
        }
    }
    Ok(result)
}
