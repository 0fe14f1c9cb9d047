//! `/clients`: who is connected to the built-in broker.

use axum::extract::State;
use brooklet_broker::ConnectedClient;

use super::Api;
use super::reply::{self, ApiError, Reply};
use super::routes::{Content, Routes};

pub fn routes() -> Routes {
    Routes::default()
        .read("GET /clients", "List the clients that are connected to the built-in broker", list)
        .ok(Content::json::<Vec<ConnectedClient>>())
}

async fn list(State(api): State<Api>) -> Reply {
    let no_broker =
        || ApiError::not_found("this server uses an outside broker; ask that broker who its clients are".to_owned());
    Ok(reply::json(&api.broker.as_ref().ok_or_else(no_broker)?.clients()))
}
