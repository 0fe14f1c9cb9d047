//! `/metadata`: named sets of connector properties, and trying a connection.

use axum::Router;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post, put};
use serde_json::{Map, Value as Json};

use super::Api;
use super::reply::{self, JsonBody, Reply};
use crate::engine::ConfKind;

type Props = JsonBody<Map<String, Json>>;

pub fn routes() -> Router<Api> {
    let kinds = [("sources", ConfKind::Sources), ("sinks", ConfKind::Sinks), ("connections", ConfKind::Connections)];
    let sets = kinds.into_iter().fold(Router::new(), |router, (word, kind)| {
        let one = put(move |api, path, JsonBody(props): Props| set(api, path, kind, Some(props)));
        router.route(&format!("/metadata/{word}/yaml/{{type}}"), get(move |api, path| list(api, path, kind))).route(
            &format!("/metadata/{word}/{{type}}/confKeys/{{key}}"),
            one.delete(move |api, path| set(api, path, kind, None)),
        )
    });
    let add_test =
        |router: Router<Api>, word| router.route(&format!("/metadata/{word}/connection/{{type}}"), post(test));
    ["sources", "sinks", "lookups"].into_iter().fold(sets, add_test)
}

async fn list(State(api): State<Api>, Path(connector): Path<String>, kind: ConfKind) -> Response {
    reply::json(&api.engine.conf_keys(kind, &connector))
}

async fn set(
    State(api): State<Api>,
    Path((connector, key)): Path<(String, String)>,
    kind: ConfKind,
    props: Option<Map<String, Json>>,
) -> Reply<()> {
    Ok(api.engine.set_conf_key(kind, &connector, &key, props).await?)
}

async fn test(State(api): State<Api>, Path(connector): Path<String>, JsonBody(props): Props) -> Reply<()> {
    Ok(api.engine.test_connection(&connector, &props).await?)
}
