//! A rule's health, as each route shows it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, mqtt, numbered, pass, settle};

const SECOND: Duration = Duration::from_secs(1);

async fn gateway_within(limits: Limits) -> Gateway {
    let gateway = Gateway::with_limits(limits).await;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    gateway
}

/// The rule `r` writes to a folder that cannot be made.
async fn with_a_blocked_sink(options: Json) -> Gateway {
    let gateway = gateway_within(Limits { outbox_bytes: 1 << 20, ..Limits::default() }).await;
    let action = json!({"file": {"path": "archive/out", "sendSingle": true}});
    gateway.rule("r", "SELECT * FROM s", action, options).await;
    std::fs::write(gateway.path("archive"), "in the way").unwrap();
    gateway
}

impl Gateway {
    /// The health of the rule `r`, once it has been checked that every route says the same.
    async fn health(&self) -> Json {
        let health = self.get("/rules/health/all").await["r"].clone();
        let state = health["state"].as_str().unwrap();
        assert_eq!(self.get("/rules/r/why").await["health"], health);

        let status = self.status("r").await;
        assert_eq!(status["health"], state);
        let metrics = self.http("GET /metrics", Json::Null).await.text;
        assert!(metrics.contains(&format!("brooklet_rule_health{{rule=\"r\",health=\"{state}\"}} 1\n")), "{metrics}");
        for (count, member, metric) in [
            ("sent", "sentMessages", "sent_messages_total"),
            ("waiting", "waitingMessages", "waiting_messages"),
            ("setAside", "setAsideMessages", "set_aside_messages"),
            ("lost", "lostMessages", "lost_messages_total"),
        ] {
            assert_eq!(status[member], health[count]);
            assert!(
                metrics.contains(&format!("brooklet_rule_{metric}{{rule=\"r\"}} {}\n", health[count])),
                "{metrics}"
            );
        }

        let flow = self.get("/overview/flow").await;
        let node = flow["nodes"].as_array().unwrap().iter().find(|node| node["id"] == "rule r").unwrap();
        assert_eq!(node["health"], state);
        health
    }

    /// Such as `waiting: sink`.
    async fn troubles(&self) -> String {
        let health = self.health().await;
        let kinds = health["troubles"].as_array().unwrap().iter().map(|trouble| trouble["kind"].as_str().unwrap());
        format!("{}: {}", health["state"].as_str().unwrap(), kinds.collect::<Vec<_>>().join(", "))
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_sent_is_counted_over_edits_and_restarts_until_the_rule_is_deleted() {
    let mut gateway = gateway_within(Limits::default()).await;
    let options = json!({"qos": 1, "checkpointInterval": "1s"});
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), options.clone()).await;
    gateway.publish("in", numbered(0..3)).await;
    gateway.rule("r", "SELECT n FROM s", mqtt("out"), options.clone()).await;
    gateway.restart().await;
    pass(5 * SECOND).await;
    gateway.publish("in", numbered(0..2)).await;
    pass(5 * SECOND).await;
    gateway.crash(1).await;
    let well = json!({
        "state": "well", "troubles": [], "sent": 5, "waiting": 0, "oldestWaiting": null, "setAside": 0, "lost": 0,
    });
    assert_eq!(gateway.health().await, well);
    gateway.post("/rules/r/stop").await;
    assert_eq!(gateway.health().await, well);

    gateway.post("/rules/r/start").await;
    gateway.publish("in", numbered(0..2)).await;
    gateway.ok("DELETE /rules/r", Json::Null).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), options).await;
    assert_eq!(gateway.health().await["sent"], 0);
}

#[tokio::test(start_paused = true)]
async fn a_rule_waits_for_its_sink_and_is_well_once_that_is_back() {
    let gateway = with_a_blocked_sink(json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..3)).await;
    assert_eq!(gateway.troubles().await, "waiting: sink");
    assert_eq!(gateway.health().await["sent"], 0);
    let status = gateway.status("r").await;
    assert_eq!([&status["status"], &status["message"]], ["running", ""]);

    std::fs::remove_file(gateway.path("archive")).unwrap();
    pass(10 * SECOND).await;
    assert_eq!(gateway.troubles().await, "well: ");
    assert_eq!(gateway.health().await["sent"], 3);
}

#[tokio::test(start_paused = true)]
async fn the_number_and_age_of_waiting_messages_hold_over_a_restart_and_a_stop() {
    let mut gateway = with_a_blocked_sink(json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..3)).await;
    pass(90 * SECOND).await;
    gateway.publish("in", numbered(0..2)).await;
    let before = gateway.health().await;
    let reason = before["troubles"][0]["reason"].as_str().unwrap();
    assert!(reason.ends_with("5 messages wait, the oldest for 1m 30s"), "{reason}");

    for (is_stopped, troubles) in [(false, "waiting: sink"), (true, "waiting: stopped")] {
        if is_stopped {
            gateway.post("/rules/r/stop").await;
        }
        gateway.restart().await;
        pass(SECOND).await;
        assert_eq!(gateway.troubles().await, troubles);
        let after = gateway.health().await;
        assert_eq!([&after["waiting"], &after["oldestWaiting"]], [&json!(5), &before["oldestWaiting"]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_without_its_action_is_failing_for_as_long_as_it_is_set_aside() {
    let gateway = with_a_blocked_sink(json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..3)).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"qos": 1})).await;
    pass(600 * SECOND).await;
    assert_eq!(gateway.troubles().await, "failing: set_aside");
    let health = gateway.health().await;
    assert_eq!([&health["setAside"], &health["waiting"], &health["lost"]], [3, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_late_row_shows_for_a_minute() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in", TIMESTAMP="ts")"#).await;
    let sql = "SELECT count(*) FROM s GROUP BY TUMBLINGWINDOW(ss, 1)";
    gateway.rule("r", sql, mqtt("out"), json!({"isEventTime": true})).await;
    gateway.publish("in", [json!({"ts": START - 10_000}), json!({"ts": START - 100_000})]).await;
    assert_eq!(gateway.troubles().await, "failing: rows_fail");
    pass(61 * SECOND).await;
    assert_eq!(gateway.troubles().await, "well: ");
    assert_eq!(gateway.health().await["setAside"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_sheds_is_losing_and_its_losses_outlast_a_power_cut() {
    let mut gateway = with_a_blocked_sink(json!({"qos": 0})).await;
    gateway.publish("in", numbered(0..1)).await;
    // Text that does not compress, so that it fills the outbox.
    let noise = |n: u64| {
        (0..60).map(|it| format!("{:016x}", fastrand::Rng::with_seed(60 * n + it).u64(..))).collect::<String>()
    };
    let flood: Vec<_> = (0..8000).map(|n| json!({"noise": noise(n)}).to_string()).collect();
    gateway.send("in", &flood, false).await;
    settle().await;
    assert_eq!(gateway.troubles().await, "losing: lost, sink");
    let lost = gateway.health().await["lost"].clone();
    assert!(lost.as_u64().unwrap() > 0);

    pass(5 * SECOND).await;
    std::fs::remove_file(gateway.path("archive")).unwrap();
    gateway.crash(1).await;
    pass(10 * SECOND).await;
    assert_eq!(gateway.troubles().await, "losing: lost");
    pass(300 * SECOND).await;
    assert_eq!(gateway.troubles().await, "well: ");
    assert_eq!(gateway.health().await["lost"], lost);
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_failing_for_a_minute_after_a_failed_row() {
    let gateway = gateway_within(Limits::default()).await;
    gateway.rule("r", "SELECT * FROM s WHERE n > 1", mqtt("out"), json!({})).await;
    gateway.publish("in", [json!({"n": "many"})]).await;
    assert_eq!(gateway.troubles().await, "failing: rows_fail");
    pass(61 * SECOND).await;
    assert_eq!(gateway.troubles().await, "well: ");
}

#[tokio::test(start_paused = true)]
async fn a_mended_rule_is_well_at_once() {
    let gateway = gateway_within(Limits::default()).await;
    gateway.rule("r", "SELECT * FROM s WHERE n > 1", mqtt("out"), json!({})).await;
    gateway.publish("in", [json!({"n": "many"})]).await;
    pass(SECOND).await;
    gateway.ok("PUT /rules/r", json!({"sql": "SELECT * FROM s", "actions": [mqtt("out")]})).await;
    assert_eq!(gateway.troubles().await, "well: ");
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_an_error_has_stopped_is_failing() {
    let gateway = gateway_within(Limits { state_bytes: 1024, ..Limits::default() }).await;
    gateway.rule("r", "SELECT * FROM s GROUP BY COUNTWINDOW(1000)", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..200)).await;
    assert_eq!(gateway.troubles().await, "failing: failed");
    assert!(gateway.status("r").await["healthReason"].as_str().unwrap().contains("limits.state_bytes"));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_fails_shows_in_the_health_of_a_durable_rule() {
    let gateway = gateway_within(Limits::default()).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"qos": 1, "checkpointInterval": "1s"})).await;
    gateway.publish("in", numbered(0..1)).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    pass(10 * SECOND).await;
    assert_eq!(gateway.troubles().await, "failing: disk");
}

#[tokio::test(start_paused = true)]
async fn a_rule_with_no_qos_that_runs_from_memory_is_losing() {
    let gateway = gateway_within(Limits::default()).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"checkpointInterval": "1s"})).await;
    gateway.publish("in", numbered(0..1)).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    pass(10 * SECOND).await;
    assert_eq!(gateway.troubles().await, "losing: disk");
}
