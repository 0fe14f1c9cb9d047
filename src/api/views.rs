//! `/views`, which are made, replaced and dropped as streams are.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use brooklet_core::data::Text;
use brooklet_sql::Object;
use schemars::JsonSchema;
use serde::Serialize;

use super::parameters;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};
use super::{Api, relations};

/// The definition of a view.
#[derive(Serialize, JsonSchema)]
struct ViewDescription {
    name: Text,
    /// Its CREATE statement, as it was written.
    sql: String,
    /// The rules that read it, also through other views.
    rules: Vec<Text>,
}

pub fn routes() -> Routes {
    let example = r#"{"sql": "CREATE VIEW hot AS SELECT * FROM readings WHERE temp > 30"}"#;
    let delete = |api, name, query| relations::delete(api, name, query, Object::View);
    Routes::default()
        .read("GET /views", "List the views", list)
        .ok(Content::json::<Vec<Text>>())
        .write("POST /views", "Create a view", relations::run)
        .replying(StatusCode::CREATED, Content::TEXT)
        .taking(example)
        .read("GET /views/{name}", "A view's definition", describe)
        .ok(Content::json::<ViewDescription>())
        .write("PUT /views/{name}", "Replace a view, and with it the rules that read it", relations::replace)
        .ok(Content::TEXT)
        .taking(example)
        .write("DELETE /views/{name}", "Drop a view", delete)
        .asking(parameters::FORCE)
        .ok(Content::TEXT)
}

async fn list(State(api): State<Api>) -> Reply {
    let views = api.engine.catalog().declarations(Object::View);
    Ok(reply::json(&views.iter().map(|view| &view.relation.name).collect::<Vec<_>>()))
}

async fn describe(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    let catalog = api.engine.catalog();
    let view = catalog.declared(&name, Some(Object::View)).map_err(ApiError::statement)?.declaration;
    Ok(reply::json(&ViewDescription { sql: view.shown(), rules: catalog.graph().users(&name), name: name.into() }))
}
