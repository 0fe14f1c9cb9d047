//! The web console's files, and the routes that give it its overview.
//!
//! The files are the same for everyone and hold no data, so they need no credentials.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::Api;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};
use crate::overview::{self, Flow, TableSummary};

/// Only our own files run, nothing is fetched from elsewhere, and no other site may frame the page.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

static FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "api.js",
    "dom.js",
    "values.js",
    "grid.js",
    "plot.js",
    "layout.js",
    "flow.js",
    "rules.js",
    "rule.js",
    "editor.js",
    "tables.js",
    "watcher.js",
    "topics.js"
];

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
        .read("GET /overview/flow", "What feeds what, with row counts and backlogs", flow)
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
