//! The REST interface: eKuiper's routes, with its statuses and wording, and a few of our own.
//!
//! A handler reads the request, makes one call on the engine, and words the reply.

mod access;
mod apply;
mod backtest;
mod backup;
mod clients;
mod conf_keys;
mod configs;
mod connections;
mod console;
mod data;
mod errors;
mod events;
mod faults;
mod guard;
mod history;
mod metrics;
mod openapi;
mod parameters;
mod queues;
mod relations;
mod reply;
mod routes;
mod rule_replies;
mod rules;
mod ruleset;
mod schemas;
mod scripts;
mod server;
mod socket;
mod sql;
mod table_rows;
mod topics;
mod transfer;
mod trials;
mod views;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
pub use backup::TICKET_HEADER;
use brooklet_broker::Broker;
use brooklet_engine::{Engine, unsupported};
use brooklet_sql::Object;
pub use guard::Guard;
use reply::ApiError;
use routes::{Content, Routes};
pub use transfer::{ROWS_HEADER, WARNINGS_HEADER};

use crate::rule_files::{Applied, RuleFolder};
use crate::watch::{Trials, Watchers};

/// The header that names the server's time zone, in which the commands show times.
pub const ZONE_HEADER: &str = "brooklet-timezone";

#[derive(Clone)]
pub struct Api {
    engine: Engine,
    folder: Option<RuleFolder>,
    broker: Option<Broker>,
    started: Instant,
    watchers: Watchers,
    trials: Trials,
    history_turns: Arc<backtest::HistoryTurns>,
    imports: std::sync::Arc<data::Imports>,
}

fn routes() -> Routes {
    server::routes()
        .write("POST /apply", "Apply rule files, all or none", apply::apply)
        .ok(Content::json::<Applied>())
        .read("GET /openapi.json", "This interface, as an OpenAPI document", openapi::serve)
        .ok(Content::json::<serde_json::Map<String, serde_json::Value>>())
        .read("GET /brooklet.schema.json", "The JSON Schema of rule files", || async {
            reply::json(&crate::rule_schema::document())
        })
        .ok(Content::json::<serde_json::Map<String, serde_json::Value>>())
        .ticketed("POST /backup", "Write the data folder to an archive", backup::take)
        .asking(parameters::BACKUP)
        .ok(Content::FILE)
        .merge(relations::routes(Object::Stream))
        .merge(relations::routes(Object::Table))
        .merge(views::routes())
        .merge(rules::routes())
        .merge(errors::routes())
        .merge(history::routes())
        .merge(backtest::routes())
        .merge(metrics::routes())
        .merge(queues::routes())
        .merge(ruleset::routes())
        .merge(configs::routes())
        .merge(data::routes())
        .merge(trials::routes())
        .merge(clients::routes())
        .merge(conf_keys::routes())
        .merge(connections::routes())
        .merge(console::routes())
        .merge(schemas::routes())
        .merge(scripts::routes())
        .merge(socket::routes())
        .merge(sql::routes())
        .merge(table_rows::routes())
        .merge(topics::routes())
        .merge(transfer::routes())
}

pub fn router(engine: Engine, folder: Option<RuleFolder>, broker: Option<Broker>, guard: Guard) -> Router {
    let (router, table) = routes().into_parts();
    let interface = router
        .fallback(|uri: Uri| async move {
            let why = unsupported::route(uri.path()).map(|why| format!(": {why}")).unwrap_or_default();
            ApiError::not_found(format!("there is no route {}{why}", uri.path()))
        })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            ApiError::bad(format!("{} does not take {method}", uri.path())).with_status(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(axum::middleware::map_response_with_state(engine.clone(), name_zone))
        .layer(axum::middleware::from_fn(faults::answer))
        .layer(axum::middleware::from_fn_with_state(access::Gate::new(guard.credentials.clone(), table), access::admit))
        .layer(axum::middleware::from_fn_with_state(guard, guard::admit))
        .with_state(Api {
            watchers: Watchers::new(engine.limits()),
            trials: Trials::new(engine.clone()),
            engine,
            folder,
            broker,
            imports: Default::default(),
            history_turns: Arc::default(),
            started: Instant::now(),
        });
    interface.clone().layer(axum::Extension(socket::Interface(interface)))
}

async fn name_zone(State(engine): State<Engine>, mut response: Response) -> Response {
    let zone = engine.planner().zone();
    if let Some(name) = zone.iana_name().and_then(|name| HeaderValue::from_str(name).ok()) {
        response.headers_mut().insert(ZONE_HEADER, name);
    }
    response
}

/// What stands in front of the push listener's paths.
pub fn push_guard(guard: Guard) -> Arc<dyn Fn(Router) -> Router + Send + Sync> {
    let gate = access::Gate::new(guard.credentials.clone(), Vec::new());
    Arc::new(move |paths| {
        paths
            .layer(axum::middleware::from_fn_with_state(gate.clone(), access::admit_push))
            .layer(axum::middleware::from_fn_with_state(guard.clone(), guard::admit))
    })
}

#[cfg(test)]
mod tests;
