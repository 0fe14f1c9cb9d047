//! `/rules`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::counted;
use brooklet_core::secrets::{Secrets, hide_secrets};
use brooklet_engine::{Engine, EngineError, Health, Rule, TagChange, Topology};
use brooklet_plan::Kept;
use serde::Deserialize;
use serde_json::json;

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply, TextBody};
use super::routes::{Content, Routes};
use super::rule_replies::{BulkOutcome, CommandReply, RuleDocument, RuleStatus, TaggedRules, Validation};
use crate::ekuiper::status::{self, OutputColumn, RuleSummary, ScanTableRow, StatusSummary};
use crate::why::{self, Diagnosis};

/// Clients cap the size of headers; the rule's status has every warning in full.
const MAX_WARNINGS: usize = 8;
const MAX_WARNING_LENGTH: usize = 400;

const RULE: &str =
    r#"{"id": "hot", "sql": "SELECT * FROM readings WHERE temp > 30", "actions": [{"log": {}}], "options": {}}"#;
const TAGS: &str = r#"{"tags": ["line-1"]}"#;

#[derive(Deserialize)]
struct Tags {
    tags: Vec<String>,
}

pub fn routes() -> Routes {
    let retag = |change| move |api, id, body| change_tags(api, id, body, change);
    let show = |answer: Answer| move |api, id| show(api, id, answer);
    let list = |State(api): State<Api>| async move { reply::json(&status::rule_summaries(&api.engine)) };
    let statuses = |State(api): State<Api>| async move { reply::json(&status::all_statuses(&api.engine)) };
    Routes::default()
        .read("GET /rules", "List the rules", list)
        .ok(Content::json::<Vec<RuleSummary>>())
        .write("POST /rules", "Create a rule", create)
        .replying(StatusCode::CREATED, Content::TEXT)
        .taking(RULE)
        .read("GET /rules/status/all", "The status of every rule", statuses)
        .ok(Content::json::<BTreeMap<String, StatusSummary>>())
        .read("GET /rules/health/all", "The health of every rule", all_health)
        .ok(Content::json::<BTreeMap<String, Health>>())
        .read("GET /rules/tags/match", "List the rules that have all of some tags", match_tags)
        .ok(Content::json::<TaggedRules>())
        .taking(TAGS)
        .read("GET /rules/{id}", "A rule's definition", definition)
        .asking(parameters::SECRETS)
        .ok(Content::json::<RuleDocument>())
        .write("PUT /rules/{id}", "Create or replace a rule", update)
        .ok(Content::TEXT)
        .taking(RULE)
        .write("DELETE /rules/{id}", "Drop a rule", delete)
        .ok(Content::TEXT)
        .write("POST /rules/{id}", "With `validate`, `bulkstart` or `bulkstop` as the id: do that", command)
        .ok(Content::json::<CommandReply>())
        .replying(StatusCode::UNPROCESSABLE_ENTITY, Content::TEXT)
        .write("POST /rules/{id}/start", "Start a rule", |api, id| trigger(api, id, true, "was started"))
        .ok(Content::TEXT)
        .write("POST /rules/{id}/restart", "Restart a rule", |api, id| trigger(api, id, true, "was restarted"))
        .ok(Content::TEXT)
        .write("POST /rules/{id}/stop", "Stop a rule", |api, id| trigger(api, id, false, "was stopped."))
        .ok(Content::TEXT)
        .read("GET /rules/{id}/status", "A rule's status", show(|it, id| status(it, id, serde_json::to_string_pretty)))
        .ok(Content::json::<RuleStatus>())
        .read("GET /v2/rules/{id}/status", "A rule's status", show(|it, id| status(it, id, serde_json::to_string)))
        .ok(Content::json::<RuleStatus>())
        .read("GET /rules/{id}/why", "Where a rule's rows stop, and why", why)
        .ok(Content::json::<Diagnosis>())
        .read(
            "GET /rules/{id}/topo",
            "A rule's stages",
            show(|it, id| Ok(reply::json(&status::rule_topology(it, id)?))),
        )
        .ok(Content::json::<Topology>())
        .read(
            "GET /rules/{id}/explain",
            "A rule's plan",
            show(|it, id| Ok(status::explain_rule(it, id)?.into_response())),
        )
        .ok(Content::TEXT)
        .read(
            "GET /rules/{id}/schema",
            "A rule's columns",
            show(|it, id| Ok(reply::json(&status::rule_schema(it, id)?))),
        )
        .ok(Content::json::<BTreeMap<String, OutputColumn>>())
        .read("GET /rules/{id}/scantables", "The rows of a rule's scan tables", show(scan_tables))
        .ok(Content::json::<Vec<ScanTableRow>>())
        .write("PUT /rules/{id}/tags", "Replace a rule's tags", retag(TagChange::Replace))
        .taking(TAGS)
        .write("PATCH /rules/{id}/tags", "Add tags to a rule", retag(TagChange::Add))
        .taking(TAGS)
        .write("DELETE /rules/{id}/tags", "Remove tags from a rule", retag(TagChange::Remove))
        .taking(TAGS)
}

/// These words have no routes of their own, which would hide the rules that have them as ids.
async fn command(State(api): State<Api>, Path(word): Path<String>, request: Request) -> Response {
    match word.as_str() {
        "validate" => validate.call(request, api).await,
        "bulkstart" | "bulkstop" => {
            let triggered = word == "bulkstart";
            Handler::call(move |api, body| trigger_tagged(api, body, triggered), request, api).await
        }
        _ => ApiError::bad(format!("/rules/{word} does not take POST; create or replace the rule with PUT"))
            .with_status(StatusCode::METHOD_NOT_ALLOWED)
            .into_response(),
    }
}

type Answer = fn(&Engine, &str) -> Result<Response, EngineError>;

async fn show(State(api): State<Api>, Path(id): Path<String>, answer: Answer) -> Reply {
    answer(&api.engine, &id).map_err(|error| match error {
        // Why a rule cannot be planned may quote its definition.
        EngineError::Rule(_) | EngineError::InvalidRule(_) => {
            ApiError::bad(api.engine.secrets().redact(&error.to_string()))
        }
        other => other.into(),
    })
}

async fn definition(State(api): State<Api>, Path(id): Path<String>, secrets: Secrets) -> Reply {
    Ok(reply::json_text(status::rule_json(&api.engine, &id, secrets)?))
}

async fn all_health(State(api): State<Api>) -> Response {
    let entry = |rule: &Arc<Rule>| (rule.definition.id.clone(), Health::of(rule, &api.engine));
    reply::json(&api.engine.catalog().rules().map(entry).collect_map())
}

async fn why(State(api): State<Api>, Path(id): Path<String>) -> Reply {
    Ok(reply::json(&why::diagnose(&api.engine, &id).await?))
}

fn scan_tables(engine: &Engine, id: &str) -> Result<Response, EngineError> {
    // eKuiper answers 400 for a missing rule too.
    status::scan_tables(engine, id).map(|rows| reply::json(&rows)).map_err(EngineError::invalid)
}

fn status(
    engine: &Engine,
    id: &str,
    write: fn(&RuleStatus) -> serde_json::Result<String>,
) -> Result<Response, EngineError> {
    write(&RuleStatus(status::rule_status(engine, id)?)).map(reply::json_text).map_err(EngineError::invalid)
}

/// What we have to say beyond eKuiper's reply goes in headers, which its clients do not read.
pub fn diagnostics(warnings: &[String]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for warning in warnings.iter().take(MAX_WARNINGS).map(|warning| hide_secrets(warning)) {
        let line = warning[..warning.floor_char_boundary(MAX_WARNING_LENGTH)].replace(char::is_control, " ");
        if let Ok(value) = HeaderValue::from_bytes(line.as_bytes()) {
            headers.append("brooklet-warning", value);
        }
    }
    headers
}

async fn create(State(api): State<Api>, TextBody(text): TextBody) -> Reply {
    let accepted = api.engine.create_rule(&text).await?;
    Ok((
        StatusCode::CREATED,
        diagnostics(&accepted.diagnostics()),
        format!("Rule {} was created successfully.", accepted.id),
    )
        .into_response())
}

async fn update(State(api): State<Api>, Path(id): Path<String>, TextBody(text): TextBody) -> Reply {
    let accepted = api.engine.put_rule(&id, &text).await?;
    let kept = match accepted.kept_state {
        Kept::All => "kept",
        Kept::Part => "partly kept",
        Kept::Nothing => "new",
    };
    let state = [("brooklet-state", kept)];
    Ok((diagnostics(&accepted.diagnostics()), state, format!("Rule {id} was updated successfully.")).into_response())
}

async fn validate(State(api): State<Api>, TextBody(text): TextBody) -> Response {
    match api.engine.validate_rule(&text).await {
        Ok(accepted) => {
            let headers = diagnostics(&accepted.diagnostics());
            let validation = Validation { sources: accepted.sources, valid: true };
            (headers, reply::json(&CommandReply::Validation(validation))).into_response()
        }
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, hide_secrets(&error.to_string()).into_owned()).into_response(),
    }
}

async fn delete(State(api): State<Api>, Path(id): Path<String>) -> Reply<String> {
    let dropped = api.engine.delete_rule(&id).await.map_err(|error| match error {
        EngineError::NotFound(message) => ApiError::bad(message),
        other => other.into(),
    })?;
    Ok(match dropped.messages {
        0 => format!("Rule {id} is dropped."),
        messages => format!("Rule {id} is dropped. This deleted {}.", counted(messages, "undelivered message")),
    })
}

async fn trigger(State(api): State<Api>, Path(id): Path<String>, triggered: bool, outcome: &str) -> Reply<String> {
    api.engine.trigger_rule(&id, triggered).await?;
    Ok(format!("Rule {id} {outcome}"))
}

async fn trigger_tagged(State(api): State<Api>, JsonBody(Tags { tags }): JsonBody<Tags>, triggered: bool) -> Reply {
    let ids = api.engine.catalog().rules_tagged(&tags);
    if ids.is_empty() {
        return Err(ApiError::bad(format!("no rule has all of the tags {}", json!(tags))));
    }
    let entry = |(rule_id, outcome): (_, Result<(), EngineError>)| BulkOutcome {
        rule_id,
        success: outcome.is_ok(),
        error: outcome.err().map(|error| hide_secrets(&error.to_string()).into_owned()),
    };
    let outcomes = api.engine.trigger_rules(ids, triggered).await?;
    Ok(reply::json(&CommandReply::Bulk(outcomes.into_iter().map(entry).collect())))
}

async fn match_tags(State(api): State<Api>, JsonBody(Tags { tags }): JsonBody<Tags>) -> Response {
    reply::json(&TaggedRules { rules: api.engine.catalog().rules_tagged(&tags) })
}

async fn change_tags(
    State(api): State<Api>,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Tags>,
    change: TagChange,
) -> Reply<()> {
    Ok(api.engine.change_tags(&id, change, body.tags).await?)
}
