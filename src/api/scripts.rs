//! `/udf/javascript`: the functions that are written in JavaScript.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use brooklet_engine::{OnConflict, unknown_script};

use super::Api;
use super::reply::{self, JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::ekuiper::scripts::{ScriptDefinition, drop_script, put_script};

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /udf/javascript", "List the JavaScript functions", list)
        .ok(Content::json::<Vec<String>>())
        .write("POST /udf/javascript", "Store a new JavaScript function", create)
        .replying(StatusCode::CREATED, Content::TEXT)
        .read("GET /udf/javascript/{id}", "Show a JavaScript function", show)
        .ok(Content::json::<ScriptDefinition>())
        .write("PUT /udf/javascript/{id}", "Store or replace a JavaScript function", replace)
        .ok(Content::TEXT)
        .write("DELETE /udf/javascript/{id}", "Drop a JavaScript function", delete)
        .ok(Content::TEXT)
}

async fn list(State(api): State<Api>) -> Reply {
    Ok(reply::json(&Vec::from_iter(api.engine.catalog().scripts().iter().map(|script| script.id.clone()))))
}

async fn create(State(api): State<Api>, JsonBody(definition): JsonBody<ScriptDefinition>) -> Reply {
    let done = format!("javascript function {} is created", definition.id);
    put_script(&api.engine, definition, OnConflict::Refuse).await?;
    Ok((StatusCode::CREATED, done).into_response())
}

async fn show(State(api): State<Api>, Path(id): Path<String>) -> Reply {
    let scripts = api.engine.catalog().scripts();
    let script = scripts.get(&id).ok_or_else(|| unknown_script(&id, &scripts))?;
    Ok(reply::json(&ScriptDefinition::of(script)))
}

async fn replace(
    State(api): State<Api>,
    Path(id): Path<String>,
    JsonBody(definition): JsonBody<ScriptDefinition>,
) -> Reply<String> {
    put_script(&api.engine, definition.named(&id)?, OnConflict::Replace).await?;
    Ok(format!("javascript function {id} is updated"))
}

async fn delete(State(api): State<Api>, Path(id): Path<String>) -> Reply<String> {
    drop_script(&api.engine, id.clone()).await?;
    Ok(format!("javascript function {id} is deleted"))
}
