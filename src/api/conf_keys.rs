//! `/metadata`: named sets of connector properties, and trying a connection.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::response::Response;
use brooklet_core::secrets::{Secrets, restore_props};
use brooklet_engine::{ConfKind, EngineError};
use serde_json::{Map, Value as Json};

use super::Api;
use super::parameters;
use super::reply::{self, JsonBody, Reply};
use super::routes::{Content, Routes};
use crate::ekuiper::connections;

type Props = JsonBody<Map<String, Json>>;

pub fn routes() -> Routes {
    let kinds = [("sources", ConfKind::Sources), ("sinks", ConfKind::Sinks), ("connections", ConfKind::Connections)];
    let sets = kinds.into_iter().fold(Routes::default(), |routes, (word, kind)| {
        let all = format!("/metadata/{word}/yaml/{{type}}");
        let one = format!("/metadata/{word}/{{type}}/confKeys/{{key}}");
        let put = move |api, path, JsonBody(props): Props| set(api, path, kind, Some(props));
        routes
            .read(&format!("GET {all}"), "List the named sets of properties", move |api, path, secrets| {
                list(api, path, secrets, kind)
            })
            .asking(parameters::SECRETS)
            .ok(Content::json::<BTreeMap<String, Map<String, Json>>>())
            .write(&format!("PUT {one}"), "Store a named set of properties", put)
            .write(&format!("DELETE {one}"), "Drop a named set of properties", move |api, path| {
                set(api, path, kind, None)
            })
    });
    ["sources", "sinks", "lookups"].into_iter().fold(sets, |routes, word| {
        routes.write(&format!("POST /metadata/{word}/connection/{{type}}"), "Try a connection", test)
    })
}

async fn list(State(api): State<Api>, Path(connector): Path<String>, secrets: Secrets, kind: ConfKind) -> Response {
    reply::json(&api.engine.catalog().conf_keys().shown(kind, &connector, secrets))
}

async fn set(
    State(api): State<Api>,
    Path((connector, key)): Path<(String, String)>,
    kind: ConfKind,
    props: Option<Map<String, Json>>,
) -> Reply<()> {
    Ok(api.engine.set_conf_key(kind, &connector, &key, props).await?)
}

async fn test(State(api): State<Api>, Path(connector): Path<String>, JsonBody(mut props): Props) -> Reply<()> {
    // No server is sent the mask as a password.
    restore_props(&mut props, &Map::new()).map_err(EngineError::invalid)?;
    Ok(connections::test_connection(&api.engine, &connector, &props).await?)
}
