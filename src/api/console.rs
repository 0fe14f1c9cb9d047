//! The web console's files, and the routes that give it its overview.
//!
//! The files are the same for everyone and hold no data, so they need no credentials.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::parameters;
use super::reply::{self, ApiError, Reply, TextBody};
use super::routes::{Content, Routes};
use super::{Api, server};
use crate::overview::{
    self, ConnectorForm, Flow, FunctionEntry, GatewaySummary, RelationSummary, RuleCheck, RuleFields, RuleThroughput,
    TableSummary,
};

/// Only our own files run, nothing is fetched from elsewhere, and no other site may frame the page.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

/// The name and text of each file in `console/`, as `build.rs` lists them.
static FILES: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/console_files.rs"));

#[derive(Deserialize)]
struct Selection {
    #[serde(default)]
    rules: String,
}

pub fn routes() -> Routes {
    let tables = |State(api): State<Api>| async move { reply::json(&overview::table_summaries(&api.engine)) };
    Routes::default()
        .open("GET /ui", "Leads to the web console", || async { Redirect::permanent("ui/") })
        .replying(StatusCode::PERMANENT_REDIRECT, Content::EMPTY)
        .open("GET /ui/", "The web console", || file(Path("index.html".to_owned())))
        .ok(Content::text("text/html"))
        .open("GET /ui/{file}", "A file of the web console", file)
        .ok(Content::text("text/html"))
        .ok(Content::text("text/css"))
        .ok(Content::text("text/javascript"))
        .ok(Content::text("image/svg+xml"))
        .read("GET /overview", "Every rule's health and rates, the rule files' problems, disk and memory", gateway)
        .ok(Content::json::<GatewaySummary>())
        .read("GET /rules/{id}/throughput", "The rates of a rule's sources and sinks, for ten minutes", throughput)
        .ok(Content::json::<RuleThroughput>())
        .read("GET /overview/relations", "Each stream, view and table, with its columns and readers", relations)
        .ok(Content::json::<Vec<RelationSummary>>())
        .read("GET /overview/functions", "The built-in functions", || async { reply::json(&overview::functions()) })
        .ok(Content::json::<Vec<FunctionEntry>>())
        .read("GET /overview/connectors", "The properties of each type of source and sink", connectors)
        .ok(Content::json::<Vec<ConnectorForm>>())
        .read("GET /overview/rule-fields", "A rule's options and other members", || async {
            reply::json(&overview::rule_fields())
        })
        .ok(Content::json::<RuleFields>())
        .write("POST /overview/check", "What is wrong with a rule and where, and what state it would lose", check)
        .ok(Content::json::<RuleCheck>())
        .taking(r#"{"id": "hot", "sql": "SELECT * FROM readings", "actions": [{"log": {}}]}"#)
        .read("GET /overview/flow", "What feeds what, with rates and backlogs", flow)
        .asking(parameters::FLOW)
        .ok(Content::json::<Flow>())
        .read("GET /overview/tables", "Each table's kind, key, columns and size", tables)
        .ok(Content::json::<Vec<TableSummary>>())
}

async fn file(Path(name): Path<String>) -> Reply {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| ApiError::not_found(format!("the console has no file {name:?}")))?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-cache")];
    Ok((headers, *text).into_response())
}

async fn flow(State(api): State<Api>, Query(selection): Query<Selection>) -> Reply {
    Ok(reply::json(&overview::flow(&api.engine, selection.rules).await?))
}

async fn gateway(State(api): State<Api>) -> Reply {
    let file_problems = api.folder.map(|folder| folder.problems()).unwrap_or_default();
    let resident_bytes = server::kibibytes("/proc/self/status", "VmRSS:").map(|size| size * 1024);
    Ok(reply::json(&overview::gateway(&api.engine, file_problems, resident_bytes).await?))
}

async fn throughput(State(api): State<Api>, Path(id): Path<String>) -> Reply {
    Ok(reply::json(&overview::throughput(&api.engine, id).await?))
}

async fn relations(State(api): State<Api>) -> Reply {
    Ok(reply::json(&overview::relations(&api.engine).await?))
}

async fn connectors(State(api): State<Api>) -> Reply {
    Ok(reply::json(&overview::connectors(&api.engine)))
}

async fn check(State(api): State<Api>, TextBody(text): TextBody) -> Reply {
    Ok(reply::json(&overview::check_rule(&api.engine, &text).await?))
}
