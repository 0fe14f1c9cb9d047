//! `POST /apply`.

use axum::extract::State;

use super::Api;
use super::reply::{self, JsonBody, Reply};
use crate::rule_files::{self, Submission};

pub async fn apply(State(api): State<Api>, JsonBody(submission): JsonBody<Submission>) -> Reply {
    Ok(reply::json(&rule_files::apply(&api.engine, submission).await?))
}
