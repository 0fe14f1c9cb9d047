//! `/rules`.

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post, put};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::Api;
use super::reply::{self, JsonBody, Refusal, Reply, TextBody};
use crate::engine::{Accepted, Engine, EngineError, TagChange};
use crate::plan::Kept;

/// Clients cap the size of headers; the rule's status has every warning in full.
const MOST_WARNINGS: usize = 8;
const LONGEST_WARNING: usize = 400;

#[derive(Deserialize)]
struct Tags {
    tags: Vec<String>,
}

/// A JSON object whose members keep their order.
struct Ordered(Vec<(String, Json)>);

impl Serialize for Ordered {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

pub fn routes() -> Router<Api> {
    let retag = |change| move |api, id, body| change_tags(api, id, body, change);
    Router::new()
        .route(
            "/rules",
            get(|State(api): State<Api>| async move { reply::json(&api.engine.rule_summaries()) }).post(create),
        )
        .route(
            "/rules/status/all",
            get(|State(api): State<Api>| async move { reply::json(&api.engine.all_statuses()) }),
        )
        .route("/rules/tags/match", get(match_tags))
        .route(
            "/rules/{id}",
            read(|engine, id| engine.rule_json(id).map(reply::json_text)).put(update).delete(delete).post(command),
        )
        .route("/rules/{id}/start", post(|api, id| trigger(api, id, true, "was started")))
        .route("/rules/{id}/restart", post(|api, id| trigger(api, id, true, "was restarted")))
        .route("/rules/{id}/stop", post(|api, id| trigger(api, id, false, "was stopped.")))
        .route("/rules/{id}/status", read(|engine, id| status(engine, id, serde_json::to_string_pretty)))
        .route("/v2/rules/{id}/status", read(|engine, id| status(engine, id, serde_json::to_string)))
        .route("/rules/{id}/errors", read(|engine, id| Ok(reply::json(&engine.rule_errors(id)?))))
        .route("/rules/{id}/topo", read(|engine, id| Ok(reply::json(&engine.rule_topology(id)?))))
        .route("/rules/{id}/explain", read(|engine, id| Ok(engine.explain_rule(id)?.into_response())))
        .route("/rules/{id}/schema", read(|engine, id| Ok(reply::json(&engine.rule_schema(id)?))))
        .route(
            "/rules/{id}/tags",
            put(retag(TagChange::Replace)).patch(retag(TagChange::Add)).delete(retag(TagChange::Remove)),
        )
}

/// These words have no routes of their own, which would hide the rules that have them as ids.
async fn command(State(api): State<Api>, Path(word): Path<String>, request: Request) -> Response {
    match word.as_str() {
        "validate" => validate.call(request, api).await,
        "bulkstart" | "bulkstop" => {
            let triggered = word == "bulkstart";
            Handler::call(move |api, body| trigger_tagged(api, body, triggered), request, api).await
        }
        _ => Refusal::bad(format!("/rules/{word} does not take POST; create or replace the rule with PUT"))
            .with_status(StatusCode::METHOD_NOT_ALLOWED)
            .into_response(),
    }
}

fn read(answer: fn(&Engine, &str) -> Result<Response, EngineError>) -> MethodRouter<Api> {
    get(
        move |State(api): State<Api>, Path(id): Path<String>| async move { answer(&api.engine, &id).map_err(Refusal::from) },
    )
}

fn status(
    engine: &Engine,
    id: &str,
    write: fn(&Ordered) -> serde_json::Result<String>,
) -> Result<Response, EngineError> {
    write(&Ordered(engine.rule_status(id)?)).map(reply::json_text).map_err(EngineError::invalid)
}

/// What we have to say beyond eKuiper's reply goes in headers, which its clients do not read.
fn remarks(accepted: &Accepted) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for warning in accepted.warnings.iter().take(MOST_WARNINGS) {
        let plain = |character: char| if character.is_ascii_graphic() { character } else { ' ' };
        if let Ok(value) = HeaderValue::try_from(warning.chars().take(LONGEST_WARNING).map(plain).collect::<String>()) {
            headers.append("brooklet-warning", value);
        }
    }
    headers
}

async fn create(State(api): State<Api>, TextBody(text): TextBody) -> Reply {
    let accepted = api.engine.create_rule(&text).await?;
    Ok((StatusCode::CREATED, remarks(&accepted), format!("Rule {} was created successfully.", accepted.id))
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
    Ok((remarks(&accepted), state, format!("Rule {id} was updated successfully.")).into_response())
}

async fn validate(State(api): State<Api>, TextBody(text): TextBody) -> Response {
    match api.engine.validate_rule(&text).await {
        Ok(accepted) => {
            (remarks(&accepted), reply::json(&json!({"sources": accepted.sources, "valid": true}))).into_response()
        }
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()).into_response(),
    }
}

async fn delete(State(api): State<Api>, Path(id): Path<String>) -> Reply<String> {
    api.engine.delete_rule(&id).await.map_err(|error| match error {
        EngineError::NotFound(message) => Refusal::bad(message),
        other => other.into(),
    })?;
    Ok(format!("Rule {id} is dropped."))
}

async fn trigger(State(api): State<Api>, Path(id): Path<String>, triggered: bool, outcome: &str) -> Reply<String> {
    api.engine.trigger_rule(&id, triggered).await?;
    Ok(format!("Rule {id} {outcome}"))
}

async fn trigger_tagged(State(api): State<Api>, JsonBody(Tags { tags }): JsonBody<Tags>, triggered: bool) -> Reply {
    let ids = api.engine.rules_tagged(&tags);
    if ids.is_empty() {
        return Err(Refusal::bad(format!("no rule has all of the tags {}", json!(tags))));
    }
    let entry = |(id, outcome): (_, Result<(), EngineError>)| match outcome {
        Ok(()) => json!({"ruleId": id, "success": true}),
        Err(error) => json!({"ruleId": id, "success": false, "error": error.to_string()}),
    };
    Ok(reply::json(&api.engine.trigger_rules(ids, triggered).await?.into_iter().map(entry).collect::<Vec<_>>()))
}

async fn match_tags(State(api): State<Api>, JsonBody(Tags { tags }): JsonBody<Tags>) -> Response {
    let ids = api.engine.rules_tagged(&tags);
    reply::json(&if ids.is_empty() { json!({}) } else { json!({"rules": ids}) })
}

async fn change_tags(
    State(api): State<Api>,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Tags>,
    change: TagChange,
) -> Reply<()> {
    Ok(api.engine.change_tags(&id, change, body.tags).await?)
}
