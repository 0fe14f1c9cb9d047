//! `/ruleset`: streams, tables and rules in one document.

use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use serde::Deserialize;

use super::Api;
use super::reply::{JsonBody, Refusal, Reply};
use super::routes::Routes;
use crate::secrets::{Secrets, hide_secrets};

#[derive(Deserialize)]
struct Source {
    content: Option<String>,
    file: Option<String>,
}

pub fn routes() -> Routes {
    Routes::default().write("POST /ruleset/import", "Import streams, tables and rules", import).read(
        "POST /ruleset/export",
        "Export the streams, tables and rules",
        export,
    )
}

async fn import(State(api): State<Api>, JsonBody(source): JsonBody<Source>) -> Reply<String> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let imported = match (given(source.content), given(source.file)) {
        (Some(content), None) => api.engine.import_ruleset(content).await?,
        (None, Some(file)) => api.engine.import_ruleset_file(&file).await?,
        _ => return Err(Refusal::bad("give either `content`, the ruleset as text, or `file`, its address".to_owned())),
    };
    let summary =
        format!("imported {} streams, {} tables and {} rules", imported.streams, imported.tables, imported.rules);
    Ok(imported.skipped.iter().fold(summary, |text, item| text + "\nskipped " + &hide_secrets(item)))
}

async fn export(State(api): State<Api>, secrets: Secrets) -> impl IntoResponse {
    let headers =
        [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment; filename=ruleset.json")];
    (headers, api.engine.export_ruleset(secrets).to_string())
}
