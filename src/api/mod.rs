//! The REST interface: eKuiper's routes, with its statuses and wording, and a few of our own.
//!
//! A handler reads the request, makes one call on the engine, and words the reply.

mod apply;
mod backup;
mod conf_keys;
mod console;
mod data;
mod events;
mod guard;
mod metrics;
mod queues;
mod relations;
mod reply;
mod routes;
mod rules;
mod ruleset;
mod schemas;
mod server;
mod sql;
mod topics;

use std::time::Instant;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
pub use backup::TICKET_HEADER;
pub use guard::Guard;
use reply::Refusal;
use routes::Routes;

use crate::broker::Broker;
use crate::engine::{Engine, RuleFolder, lacking};
use crate::sql::Object;

#[derive(Clone)]
pub struct Api {
    engine: Engine,
    folder: Option<RuleFolder>,
    broker: Option<Broker>,
    started: Instant,
    imports: std::sync::Arc<data::Imports>,
}

fn routes() -> Routes {
    server::routes()
        .write("POST /backup", "Write the data folder to an archive", backup::take)
        .write("POST /apply", "Apply rule files, all or none", apply::apply)
        .merge(relations::routes(Object::Stream))
        .merge(relations::routes(Object::Table))
        .merge(rules::routes())
        .merge(metrics::routes())
        .merge(queues::routes())
        .merge(ruleset::routes())
        .merge(data::routes())
        .merge(conf_keys::routes())
        .merge(console::routes())
        .merge(schemas::routes())
        .merge(sql::routes())
        .merge(topics::routes())
}

pub fn router(engine: Engine, folder: Option<RuleFolder>, broker: Option<Broker>, guard: Guard) -> Router {
    routes()
        .router
        .fallback(|uri: Uri| async move {
            let why = lacking::route(uri.path()).map(|why| format!(": {why}")).unwrap_or_default();
            Refusal::not_found(format!("there is no route {}{why}", uri.path()))
        })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            Refusal::bad(format!("{} does not take {method}", uri.path())).with_status(StatusCode::METHOD_NOT_ALLOWED)
        })
        .layer(axum::middleware::from_fn_with_state(guard, guard::admit))
        .with_state(Api { engine, folder, broker, imports: Default::default(), started: Instant::now() })
}

/// The push listener, under the same guard as the routes.
pub fn push_listening(address: std::net::SocketAddr, guard: Guard) -> crate::connector::web::Listening {
    let guard = move |paths: Router| paths.layer(axum::middleware::from_fn_with_state(guard.clone(), guard::admit));
    crate::connector::web::Listening { address, tls: None, guard: Ok(std::sync::Arc::new(guard)) }
}

#[cfg(test)]
mod tests;
