//! `/ruleset`: streams, tables and rules in one document.

use axum::extract::State;
use axum::response::IntoResponse;
use brooklet_core::secrets::{Secrets, hide_secrets};
use brooklet_engine::{Engine, EngineError};
use serde::Deserialize;

use super::Api;
use super::data::{BundleTexts, attachment};
use super::parameters;
use super::reply::{JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::documents;
use crate::ekuiper::ruleset;

/// A document, or where it is.
#[derive(Deserialize)]
pub struct Source {
    content: Option<String>,
    file: Option<String>,
}

impl Source {
    pub async fn text(self, engine: &Engine) -> Result<String, EngineError> {
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        match (given(self.content), given(self.file)) {
            (Some(content), None) => Ok(content),
            (None, Some(file)) => documents::read_document(engine, &file).await,
            _ => Err(EngineError::invalid("give either `content`, the document as text, or `file`, its address")),
        }
    }
}

pub fn routes() -> Routes {
    Routes::default()
        .write("POST /ruleset/import", "Import streams, tables and rules", import)
        .ok(Content::TEXT)
        .taking(r#"{"content": "{\"rules\": {}}"}"#)
        .read("POST /ruleset/export", "Export the streams, tables and rules", export)
        .asking(parameters::SECRETS)
        .ok(Content::json_file::<BundleTexts>())
}

async fn import(State(api): State<Api>, JsonBody(source): JsonBody<Source>) -> Reply<String> {
    let imported = ruleset::import_ruleset(&api.engine, source.text(&api.engine).await?).await?;
    let summary =
        format!("imported {} streams, {} tables and {} rules", imported.streams, imported.tables, imported.rules);
    Ok(imported.skipped.iter().fold(summary, |text, item| text + "\nskipped " + &hide_secrets(item)))
}

async fn export(State(api): State<Api>, secrets: Secrets) -> impl IntoResponse {
    attachment("ruleset.json", ruleset::export_ruleset(&api.engine, secrets).to_string())
}
