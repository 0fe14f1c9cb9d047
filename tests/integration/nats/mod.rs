//! NATS, and several nodes on it.

mod nodes;
pub mod server;
mod streams;
mod subjects;
mod tables;

use serde_json::{Value as Json, json};

use self::server::Nats;
use crate::server::{Server, wait_until};

/// A Brooklet whose `nats` streams and tables use that server.
fn node(nats: &Nats, share: &str) -> Server {
    let mut node = Server::new(None);
    node.write("etc/brooklet.toml", &format!("partition = {share:?}"));
    node.start();
    node.ok("PUT /metadata/sources/nats/confKeys/default", &nats.props(&json!({})));
    node
}

fn declare(node: &Server, name: &str, datasource: &str, (props, options): (Json, &str)) {
    node.ok(&format!("PUT /metadata/sources/nats/confKeys/{name}"), &props);
    node.sql(&format!(
        r#"CREATE STREAM {name} () WITH (TYPE="nats", DATASOURCE="{datasource}", CONF_KEY="{name}"{options})"#
    ));
}

fn to_stream(nats: &Nats) -> Json {
    json!({"nats": nats.props(&json!({"subject": "out", "stream": "OUT", "sendSingle": true}))})
}

/// A server with the streams `IN` and `OUT`.
fn with_streams(settings: &str) -> Nats {
    let nats = Nats::start_with(settings);
    nats.create_stream("IN", "in.>");
    nats.create_stream("OUT", "out");
    nats
}

fn wait_for_words(node: &Server, route: &str, words: &str) {
    wait_until(&format!("{route} says {words}"), || {
        node.http(&format!("GET {route}"), &[], &Json::Null).1.to_string().contains(words)
    });
}

fn wait_for_source(node: &Server, rule: &str, stream: &str) {
    node.wait_for_metric(rule, &format!("source_{stream}_0_connection_status"), 1);
}

fn refusal(node: &Server, sql: &str, action: &Json) -> String {
    let (status, reply) = node.http("POST /rules", &[], &json!({"id": "refused", "sql": sql, "actions": [action]}));
    assert_eq!(status, 400, "{reply}");
    reply.to_string()
}

fn sorted(mut rows: Vec<Json>) -> Vec<Json> {
    rows.sort_by_key(Json::to_string);
    rows
}
