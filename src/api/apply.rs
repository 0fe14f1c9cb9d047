//! `POST /apply`.

use axum::extract::State;

use super::Api;
use super::reply::{self, JsonBody, Reply};
use crate::engine::Submission;

pub async fn apply(State(api): State<Api>, JsonBody(submission): JsonBody<Submission>) -> Reply {
    Ok(reply::json(&api.engine.apply(submission).await?))
}
