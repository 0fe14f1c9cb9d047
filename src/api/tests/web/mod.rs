//! The HTTP and WebSocket connectors, against servers on loopback. These tests run in real time,
//! since a paused clock would jump to a time-out while a socket is being waited for.

mod connections;
mod delivery;
mod https;
mod pull;
mod push;
mod rest;
mod secrets;
mod site;
mod sockets;

use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, pass};

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        pass(Duration::from_millis(5)).await;
    }
}

impl Gateway {
    /// A stream `s`, with `props` as its CONF_KEY.
    async fn stream(&self, source_type: &str, datasource: &str, props: Json) {
        self.ok(&format!("PUT /metadata/sources/{source_type}/confKeys/k"), props).await;
        self.sql(&format!(
            r#"CREATE STREAM s () WITH (TYPE="{source_type}", DATASOURCE="{datasource}", CONF_KEY="k")"#
        ))
        .await;
    }

    /// A rule `r` from the topic `in` to `action`.
    async fn forwarding(action: Json, options: Json) -> Self {
        let gateway = Self::start().await;
        gateway.sql(r#"CREATE STREAM input () WITH (DATASOURCE="in")"#).await;
        gateway.rule("r", "SELECT * FROM input", action, options).await;
        gateway
    }

    /// Waits for `count` messages on the topic `out`.
    async fn output(&self, count: usize) -> Vec<Json> {
        let mut all = Vec::new();
        until("the output is there", async || {
            all.extend(self.take("out"));
            all.len() >= count
        })
        .await;
        all
    }

    /// Waits for `count` errors of the rule `r`.
    async fn errors(&self, count: u64) -> Vec<String> {
        until("the errors are there", async || self.get("/rules/r/errors").await["total"].as_u64() >= Some(count))
            .await;
        let errors = self.get("/rules/r/errors").await;
        errors["recent"].as_array().unwrap().iter().map(|it| it["reason"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits until a node of the rule `r` has a link that is up (1) or down (−1).
    async fn await_link(&self, node: &str, state: i64) {
        let metric = format!("{node}_0_connection_status");
        until(&format!("{metric} is {state}"), async || self.status("r").await[&metric] == state).await;
    }

    async fn refusal_of(&self, sql: &str, action: Json) -> String {
        self.refusal("PUT /rules/refused", json!({"sql": sql, "actions": [action]})).await
    }
}
