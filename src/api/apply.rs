//! `POST /apply`.

use axum::extract::State;

use super::Api;
use super::reply::{self, JsonBody, Reply};
use crate::engine::Bundle;

pub async fn apply(State(api): State<Api>, JsonBody(bundle): JsonBody<Bundle>) -> Reply {
    Ok(reply::json(&api.engine.apply(bundle).await?))
}
