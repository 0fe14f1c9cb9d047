//! `/backtest`, and `/rules/{id}/results`: what rules would have done, and why they did what they did.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use brooklet_broker::access::{Caller, Role};
use brooklet_core::data::Text;
use brooklet_engine::backtest::{Explanation, RestrictedRules, ResultQuery, explain, is_restricted};
use brooklet_engine::past::{Period, parse_time};
use brooklet_engine::{EngineError, blocking};
use serde::Deserialize;

use super::Api;
use super::access::require_admin;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::backtest::{
    self, BacktestReport, BacktestRequest, Busy, Causes, READING_RESTRICTED, RecordedCase, SentResults, Turns,
};

const DEFAULT_RESULTS: usize = 100;
const MAX_RESULTS: usize = 10_000;
const EXAMPLE: &str = r#"{"since": "7d", "rules": [{"id": "hot", "sql": "SELECT * FROM readings WHERE temp > 35", "actions": [{"log": {}}]}]}"#;

/// The queues of these routes. A question about one result need not wait for a backtest.
pub struct HistoryTurns {
    backtests: Turns,
    questions: Turns,
}

impl Default for HistoryTurns {
    fn default() -> Self {
        Self { backtests: Turns::new(4), questions: Turns::new(16) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListParameters {
    since: Option<String>,
    until: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultParameters {
    at: Option<String>,
    index: Option<usize>,
    key: Option<Text>,
}

type Asked<T> = Result<Query<T>, QueryRejection>;

impl From<Busy> for ApiError {
    fn from(busy: Busy) -> Self {
        Self::bad(busy.to_string()).with_status(StatusCode::TOO_MANY_REQUESTS)
    }
}

pub fn routes() -> Routes {
    Routes::default()
        .read("POST /backtest", "Run history through the server's rules and through others, and compare", run)
        .ok(Content::json::<BacktestReport>())
        .taking(EXAMPLE)
        .read("GET /rules/{id}/results", "A rule's latest results, from `since` to `until`", list)
        .asking(parameters::PERIOD)
        .asking(parameters::RESULT_LIMIT)
        .ok(Content::json::<SentResults>())
        .read("GET /rules/{id}/results/why", "The result nearest the time `at`, and the rows that led to it", why)
        .asking(parameters::ONE_RESULT)
        .ok(Content::json::<Causes>())
        .read("GET /rules/{id}/results/case", "The result nearest the time `at`, as a case for `brooklet test`", case)
        .asking(parameters::ONE_RESULT)
        .ok(Content::json::<RecordedCase>())
}

async fn run(State(api): State<Api>, caller: Caller, JsonBody(request): JsonBody<BacktestRequest>) -> Reply {
    let engine = api.engine.clone();
    let restricted_rules =
        if caller.role == Role::Admin { RestrictedRules::Included } else { RestrictedRules::LeftOut };
    let asked = blocking(move || request.read(&engine, restricted_rules)).await?;
    if let Some(reach) = backtest::further_reach(&api.engine, &asked.edit) {
        require_admin(&caller, reach)?;
    }
    let report = api.history_turns.backtests.run(&api.engine, move |engine, job| backtest::run(engine, asked, job));
    Ok(reply::json(&report.await??))
}

async fn list(State(api): State<Api>, caller: Caller, Path(id): Path<Text>, asked: Asked<ListParameters>) -> Reply {
    let Query(ListParameters { since, until, limit }) = asked.map_err(|error| ApiError::bad(error.body_text()))?;
    require_readable(&api, &caller, &id)?;
    let limit = limit.unwrap_or(DEFAULT_RESULTS);
    if limit > MAX_RESULTS {
        return Err(ApiError::bad(format!("`limit` can be at most {MAX_RESULTS}; ask for the rest with `until`")));
    }
    let now = api.engine.settings().clock.now();
    let period = Period::parse(since.as_deref(), until.as_deref(), now, &api.engine.planner().zone());
    let period = period.map_err(EngineError::from)?;
    let questions = &api.history_turns.questions;
    let results =
        questions.run(&api.engine, move |engine, job| backtest::sent_results(engine, &id, period, limit, job));
    Ok(reply::json(&results.await??))
}

fn require_readable(api: &Api, caller: &Caller, rule: &str) -> Reply<()> {
    if is_restricted(&api.engine, rule) { require_admin(caller, READING_RESTRICTED) } else { Ok(()) }
}

async fn explanation(api: &Api, caller: &Caller, rule: Text, asked: Asked<ResultParameters>) -> Reply<Explanation> {
    let Query(ResultParameters { at, index, key }) = asked.map_err(|error| ApiError::bad(error.body_text()))?;
    require_readable(api, caller, &rule)?;
    let now = api.engine.settings().clock.now();
    let at = at.map_or(Ok(now), |text| parse_time(&text, now, &api.engine.planner().zone()));
    let query = ResultQuery { rule, at: at.map_err(EngineError::from)?, index, key };
    let questions = &api.history_turns.questions;
    let explanation = questions.run(&api.engine, move |engine, job| explain(engine, &query, job)).await??;
    explanation.rules().iter().try_for_each(|rule| require_readable(api, caller, rule))?;
    Ok(explanation)
}

async fn why(State(api): State<Api>, caller: Caller, Path(id): Path<Text>, asked: Asked<ResultParameters>) -> Reply {
    let explanation = explanation(&api, &caller, id, asked).await?;
    Ok(reply::json(&backtest::causes(&api.engine, &explanation)))
}

async fn case(State(api): State<Api>, caller: Caller, Path(id): Path<Text>, asked: Asked<ResultParameters>) -> Reply {
    let explanation = explanation(&api, &caller, id, asked).await?;
    let case = api.history_turns.questions.run(&api.engine, move |engine, _| backtest::record(engine, explanation));
    Ok(reply::json(&case.await??))
}
