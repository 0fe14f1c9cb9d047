//! `/queues`, and the route that moves a rule within one.

use axum::extract::{Path, State};
use brooklet_engine::QueueMetrics;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::Api;
use super::reply::{self, ApiError, JsonBody, Reply};
use super::routes::{Content, Routes};

/// The one kind of state that eKuiper lets a caller set.
const SOURCE_OFFSET: i64 = 1;

#[derive(Deserialize)]
struct Reset {
    #[serde(rename = "type")]
    kind: i64,
    params: Params,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    stream_name: String,
    input: Map<String, Json>,
}

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /queues", "List the queues", list)
        .ok(Content::json::<Vec<QueueMetrics>>())
        .read("GET /queues/{*name}", "A queue's size and readers", describe)
        .ok(Content::json::<QueueMetrics>())
        .write("DELETE /queues/{*name}", "Drop a queue", delete)
        .ok(Content::TEXT)
        .write("PUT /rules/{id}/reset_state", "Move a rule within a queue", reset)
        .ok(Content::TEXT)
}

async fn list(State(api): State<Api>) -> Reply {
    Ok(reply::json(&api.engine.queues().metrics(None).await?))
}

async fn describe(State(api): State<Api>, Path(name): Path<String>) -> Reply {
    Ok(reply::json(&api.engine.queues().metrics(Some(&name)).await?.first()))
}

async fn delete(State(api): State<Api>, Path(name): Path<String>) -> Reply<String> {
    api.engine.delete_queue(&name).await?;
    Ok(format!("Queue {name} is dropped."))
}

async fn reset(
    State(api): State<Api>,
    Path(id): Path<String>,
    JsonBody(reset): JsonBody<Reset>,
) -> Reply<&'static str> {
    if reset.kind != SOURCE_OFFSET {
        return Err(ApiError::bad(format!("`type` must be {SOURCE_OFFSET}, which sets a source's offset")));
    }
    api.engine.reposition(&id, &reset.params.stream_name, &reset.params.input).await?;
    Ok("success")
}
