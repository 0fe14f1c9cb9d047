//! `/sql`: any statements, with their results as JSON, and queries whose results keep coming.

use axum::extract::State;
use brooklet_broker::access::Caller;
use brooklet_codec::json::write_row;
use brooklet_core::data::RowError;
use brooklet_engine::{EngineError, Outcome};
use brooklet_sql::{self as sql, Parsed, Statement};
use serde::Deserialize;
use serde_json::json;

use super::access::require_admin;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::Routes;
use super::{Api, events};
use crate::watch::{self, LiveQuery};

#[derive(Deserialize)]
pub struct SqlBody {
    #[serde(alias = "Sql", alias = "SQL")]
    pub sql: String,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("POST /sql", "Run SQL statements. Only an admin's may change anything", run)
        .taking(r#"{"sql": "SHOW STREAMS"}"#)
        .read("POST /sql/live", "Run a query, as server-sent events", run_live)
        .taking(r#"{"sql": "SELECT * FROM readings"}"#)
}

async fn run_live(State(api): State<Api>, caller: Caller, JsonBody(query): JsonBody<LiveQuery>) -> Reply {
    guard_environment(&caller, &query.sql)?;
    let watch = watch::watch_query(&api.engine, events::permit(&api)?, query).await.map_err(ApiError::statement)?;
    Ok(events::respond(&api.engine, watch, |event, out| write_row(event.row, out)))
}

/// The reply is that of the last statement. Those of the ones before it are listed in `earlier`.
async fn run(State(api): State<Api>, caller: Caller, JsonBody(body): JsonBody<SqlBody>) -> Reply {
    require_reading(&api, &caller, &body.sql)?;
    guard_environment(&caller, &body.sql)?;
    let outcomes = api.engine.execute(&body.sql).await.map_err(ApiError::statement)?;
    let members: Result<Vec<_>, _> = outcomes.iter().map(member).collect();
    let mut members = members.map_err(|error| ApiError::bad(error.to_string()))?;
    let last = members.pop().unwrap_or_default();
    Ok(reply::json_text(match members.is_empty() {
        true => format!("{{{last}}}"),
        false => format!(r#"{{{last},"earlier":[{{{}}}]}}"#, members.join("},{")),
    }))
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

/// `props` gives the server's variables, which hold keys.
fn guard_environment(caller: &Caller, text: &str) -> Reply<()> {
    let Err(refusal) = require_admin(caller, "call props(), which reads the server's variables") else { return Ok(()) };
    if sql::reads_environment(text) { Err(refusal) } else { Ok(()) }
}

/// Rows are written by the engine's own encoder, so they read as they do from a sink.
fn member(outcome: &Outcome) -> Result<String, RowError> {
    Ok(match outcome {
        Outcome::Message(message) => format!(r#""message":{}"#, json!(message)),
        Outcome::Changed(rows) => format!(r#""changed":{rows}"#),
        Outcome::Rows(rows) => {
            let mut list = Vec::new();
            for row in rows {
                list.extend((!list.is_empty()).then_some(b','));
                write_row(row.view(), &mut list)?;
            }
            format!(r#""rows":[{}]"#, String::from_utf8_lossy(&list))
        }
    })
}
