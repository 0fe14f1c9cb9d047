//! Rules that read and write real databases, Redis and folders.

#[cfg(feature = "databases")]
mod database;
mod files;
#[cfg(all(feature = "databases", feature = "redis"))]
mod keyed_state;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "databases")]
mod sql_sessions;
#[cfg(feature = "databases")]
mod sql_sink;
#[cfg(feature = "databases")]
mod sql_source;
#[cfg(feature = "databases")]
mod tls;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, wait_until};

/// Starts a rule that hands `action` what is published on the topic of the rule's id.
fn feed(server: &Server, id: &str, action: &Json) {
    server.sql(&format!(r#"CREATE STREAM {id}_in () WITH (DATASOURCE="{id}")"#));
    server.rule(id, &format!("SELECT * FROM {id}_in"), action);
}

/// The sum of the rule's metrics whose names start and end so.
fn metric(server: &Server, rule: &str, start: &str, end: &str) -> u64 {
    let status = server.status(rule);
    let metrics = status.as_object().unwrap().iter().filter(|(name, _)| name.starts_with(start) && name.ends_with(end));
    metrics.filter_map(|(_, value)| value.as_u64()).sum()
}

fn settled(server: &Server, rule: &str) -> u64 {
    metric(server, rule, "sink_", "_records_out_total") + metric(server, rule, "sink_", "_exceptions_total")
}

/// Returns once the rule's sink has taken or refused them all.
fn send(server: &Server, rule: &str, rows: Vec<Json>) {
    let expected = settled(server, rule) + rows.len() as u64;
    Client::connect(server.mqtt_port).publish(rule, rows, false);
    let mut is_done = false;
    wait_until(&format!("the sink of {rule} is done, or down"), || {
        is_done = settled(server, rule) >= expected;
        is_done || connection_is(server, rule, -1)
    });
    assert!(is_done, "{}", server.status(rule));
}

/// Publishes them, and does not wait for the rule's sink.
fn offer(server: &Server, rule: &str, rows: Vec<Json>) {
    Client::connect(server.mqtt_port).publish(rule, rows, false);
}

fn errors(server: &Server, rule: &str) -> String {
    server.ok(&format!("GET /rules/{rule}/errors"), &Json::Null)["recent"].to_string()
}

fn connection_is(server: &Server, rule: &str, state: i64) -> bool {
    let status = server.status(rule);
    status.as_object().unwrap().iter().any(|(name, value)| name.ends_with("_connection_status") && *value == state)
}

fn wait_for_outage(server: &Server, rule: &str) {
    wait_until(&format!("{rule} reports the outage"), || connection_is(server, rule, -1));
    assert!(!format!("{} {}", server.log(), server.status(rule)).contains("s3cret"));
}

fn numbered(numbers: std::ops::Range<i64>) -> Vec<Json> {
    numbers.map(|id| json!({"id": id})).collect()
}
