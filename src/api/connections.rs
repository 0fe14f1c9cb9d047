//! `/connections`: the named connections that streams and sinks select.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use brooklet_core::secrets::Secrets;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::Api;
use super::parameters;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::ekuiper::connections::{self, Connection};

const SUCCESS: &str = "success";

#[derive(Deserialize)]
struct Definition {
    id: Option<String>,
    typ: Option<String>,
    props: Option<Map<String, Json>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    force_all: String,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /connections", "List the named connections and their state", list)
        .asking(parameters::FORCE_ALL)
        .asking(parameters::SECRETS)
        .ok(Content::json::<Vec<Connection>>())
        .write("POST /connections", "Name a connection", create)
        .replying(StatusCode::CREATED, Content::TEXT)
        .read("GET /connections/{id}", "A named connection and its state", show)
        .asking(parameters::SECRETS)
        .ok(Content::json::<Connection>())
        .write("PUT /connections/{id}", "Change a connection that no running rule uses", update)
        .ok(Content::TEXT)
        .write("DELETE /connections/{id}", "Drop a connection that no running rule uses", remove)
        .ok(Content::TEXT)
}

async fn list(State(api): State<Api>, Query(listing): Query<Listing>, secrets: Secrets) -> Response {
    let all = ["true", "t", "1"].contains(&listing.force_all.to_lowercase().as_str());
    reply::json(&connections::connections(&api.engine, all, secrets).await)
}

async fn show(State(api): State<Api>, Path(id): Path<String>, secrets: Secrets) -> Reply {
    Ok(reply::json(&connections::connection(&api.engine, &id, secrets).await?))
}

async fn create(State(api): State<Api>, JsonBody(given): JsonBody<Definition>) -> Reply<(StatusCode, &'static str)> {
    let (Some(id), Some(typ)) = (given.id, given.typ) else {
        return Err(ApiError::bad("a connection needs an `id` and a `typ`, such as mqtt".to_owned()));
    };
    connections::create_connection(&api.engine, &id, &typ, given.props.unwrap_or_default()).await?;
    Ok((StatusCode::CREATED, SUCCESS))
}

async fn update(
    State(api): State<Api>,
    Path(id): Path<String>,
    JsonBody(given): JsonBody<Definition>,
) -> Reply<&'static str> {
    connections::update_connection(&api.engine, &id, given.typ.as_deref(), given.props.unwrap_or_default()).await?;
    Ok(SUCCESS)
}

async fn remove(State(api): State<Api>, Path(id): Path<String>) -> Reply<&'static str> {
    connections::drop_connection(&api.engine, &id).await?;
    Ok(SUCCESS)
}
