//! `/ruletest`: trying a query out, with its results as server-sent events.

use std::io::Write;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;

use super::reply::{self, JsonBody, Reply};
use super::routes::{Content, Routes};
use super::{Api, events};
use crate::watch::{TrialRequest, WatchEvent};

/// A trial run that is ready to be started.
#[derive(Serialize, JsonSchema)]
struct TrialCreated {
    id: String,
    /// The port on which `GET /test/{id}` gives its results.
    port: u16,
}

pub fn routes() -> Routes {
    Routes::default()
        .write("POST /ruletest", "Prepare a trial run of a query", create)
        .ok(Content::json::<TrialCreated>())
        .write("POST /ruletest/{id}/start", "Start a trial run", start)
        .ok(Content::TEXT)
        .write("DELETE /ruletest/{id}", "End a trial run", end)
        .ok(Content::TEXT)
        .write("GET /test/{id}", "The results of a trial run, as server-sent events", results)
        .ok(Content::EVENTS)
}

/// The results are served here too, so their port is the one by which the caller came.
fn own_port(headers: &HeaderMap) -> u16 {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_secure = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    host.and_then(|host| host.port_u16()).unwrap_or(if is_secure { 443 } else { 80 })
}

async fn create(State(api): State<Api>, headers: HeaderMap, JsonBody(request): JsonBody<TrialRequest>) -> Reply {
    let reply = reply::json(&TrialCreated { id: request.id.clone(), port: own_port(&headers) });
    let warnings = api.trials.create(events::permit(&api)?, request)?;
    Ok((super::rules::diagnostics(&warnings), reply).into_response())
}

async fn start(State(api): State<Api>, Path(id): Path<String>) -> Reply<String> {
    api.trials.start(&id).await?;
    Ok(format!("Test rule {id} was started"))
}

async fn end(State(api): State<Api>, Path(id): Path<String>) -> String {
    api.trials.end(&id);
    format!("Test rule {id} was stopped.")
}

async fn results(State(api): State<Api>, Path(id): Path<String>) -> Reply {
    Ok(events::stream(b":\n\n".to_vec(), api.trials.watch(&id)?, write_watch_event))
}

/// eKuiper's clients take every `data` for a result or an error, so all else is a comment.
fn write_watch_event(watch_event: &WatchEvent, out: &mut Vec<u8>) {
    match watch_event {
        WatchEvent::Message(payload) => events::write_message(payload, out),
        WatchEvent::Notice(reason) => events::write_message(reason.as_bytes(), out),
        WatchEvent::End(Err(error)) => events::write_message(error.to_string().as_bytes(), out),
        WatchEvent::Missed(count) => _ = write!(out, ": {count} missed\n\n"),
        WatchEvent::Rows(_) | WatchEvent::Progress(_) | WatchEvent::End(Ok(())) => out.extend(b":\n\n"),
    }
}
