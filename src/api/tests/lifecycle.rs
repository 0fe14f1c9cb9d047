//! Rules over time: stops, restarts, schedules and failures.

use std::time::Duration;

use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

const DEMO: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#;
const SECOND: Duration = Duration::from_secs(1);

async fn phase(gateway: &Gateway, id: &str) -> String {
    let status = gateway.status(id).await;
    format!("{}/{}", status["status"].as_str().unwrap(), status["message"].as_str().unwrap())
}

#[tokio::test(start_paused = true)]
async fn what_rest_made_returns_after_a_restart_running_or_stopped() {
    let mut gateway = Gateway::start().await;
    gateway.ok("PUT /metadata/sources/mqtt/confKeys/quiet", json!({"qos": 0})).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in", CONF_KEY="quiet"); CREATE STREAM brief () WITH (TEMP=true)"#).await;
    for id in ["on", "off"] {
        gateway.rule(id, "SELECT * FROM demo", mqtt(id), Json::Null).await;
    }
    gateway
        .ok(
            "POST /rules",
            json!({"id": "brief", "temp": true, "sql": "SELECT * FROM demo", "actions": [mqtt("brief")]}),
        )
        .await;
    gateway.post("/rules/off/stop").await;
    gateway.ok("PATCH /rules/off/tags", json!({"tags": ["east"]})).await;

    gateway.restart().await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!((gateway.take("on"), gateway.take("off")), (numbered(0..1), vec![]));
    let listed = |rule: &Json| json!([rule["id"], rule["status"], rule["tags"]]);
    let rules: Json = gateway.get("/rules").await.as_array().unwrap().iter().map(listed).collect();
    assert_eq!(rules, json!([["off", "stopped", ["east"]], ["on", "running", null]]));
    assert_eq!(gateway.get("/streams").await, json!(["demo"]));
    assert_eq!(gateway.get("/metadata/sources/yaml/mqtt").await, json!({"quiet": {"qos": 0}}));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_drains_a_pipeline_from_its_head() {
    let mut gateway = Gateway::start().await;
    gateway.sql(&format!(r#"{DEMO}; CREATE STREAM mid (); CREATE STREAM far () WITH (DATASOURCE="far")"#)).await;
    gateway.rule("a_last", "SELECT * FROM far", mqtt("out"), Json::Null).await;
    gateway.rule("b_middle", "SELECT * FROM mid", mqtt("far"), Json::Null).await;
    gateway.rule("c_first", "SELECT * FROM demo", memory("mid"), Json::Null).await;
    gateway.send("in", &numbered(0..4000).iter().map(Json::to_string).collect::<Vec<_>>(), false).await;
    gateway.restart().await;
    settle().await;
    assert_eq!(gateway.take("out"), numbered(0..4000));
}

#[tokio::test(start_paused = true)]
async fn state_survives_a_stop_and_a_new_sink_but_not_a_new_query_or_a_delete() {
    let gateway = Gateway::start().await;
    gateway.sql(DEMO).await;
    let total = "SELECT acc_sum(n) AS n FROM demo";
    let put = async |sql: &str, topic| {
        let answer = gateway.http("PUT /rules/total", json!({"sql": sql, "actions": [mqtt(topic)]})).await;
        gateway.publish("in", numbered(1..2)).await;
        json!([answer.headers["brooklet-state"].to_str().unwrap(), gateway.take(topic)[0]["n"]])
    };
    assert_eq!(put(total, "a").await, json!(["new", 1]));
    gateway.post("/rules/total/stop").await;
    assert_eq!(put(total, "a").await, json!(["kept", 2]));
    assert_eq!(put(total, "b").await, json!(["kept", 3]));
    assert_eq!(put("SELECT acc_count(n) AS n FROM demo", "b").await, json!(["new", 1]));
    gateway.post("/rules/total/stop").await;
    gateway.ok("DELETE /rules/total", Json::Null).await;
    assert_eq!(put("SELECT acc_count(n) AS n FROM demo", "b").await, json!(["new", 1]));
}

#[tokio::test(start_paused = true)]
async fn a_cron_rule_runs_only_in_its_periods() {
    let gateway = Gateway::start().await;
    gateway.sql(DEMO).await;
    pass(30 * SECOND).await;
    gateway.rule("shift", "SELECT * FROM demo", mqtt("out"), json!({"cron": "* * * * *", "duration": "10s"})).await;
    assert_eq!(phase(&gateway, "shift").await, "stopped: waiting for next schedule./");
    assert_eq!(gateway.status("shift").await["nextStartTimestamp"], START + 60_000);
    for n in 0..12 {
        pass(if n == 0 { 5 * SECOND } else { 10 * SECOND }).await;
        gateway.publish("in", numbered(n..n + 1)).await;
    }
    assert_eq!(gateway.take("out"), [json!({"n": 3}), json!({"n": 9})]);
}

#[tokio::test(start_paused = true)]
async fn a_duration_and_the_end_of_input_stop_a_rule_for_good() {
    let mut gateway = Gateway::start().await;
    std::fs::write(gateway.path("rows.json"), Json::from(numbered(0..3)).to_string()).unwrap();
    gateway.sql(&format!(r#"{DEMO}; CREATE STREAM once () WITH (TYPE="file", DATASOURCE="rows.json")"#)).await;
    gateway.rule("brief", "SELECT * FROM demo", mqtt("brief"), json!({"duration": "5s"})).await;
    gateway.rule("once", "SELECT * FROM once", mqtt("out"), Json::Null).await;
    pass(6 * SECOND).await;
    assert_eq!(phase(&gateway, "brief").await, "stopped/duration terminated");
    assert_eq!(phase(&gateway, "once").await, "stopped/done");
    assert_eq!(gateway.status("once").await["sink_mqtt_0_0_records_out_total"], 3);

    gateway.restart().await;
    settle().await;
    assert_eq!(gateway.take("out"), numbered(0..3));
    gateway.post("/rules/once/start").await;
    settle().await;
    assert_eq!(gateway.take("out"), numbered(0..3));
}

#[tokio::test(start_paused = true)]
async fn state_past_its_limit_stops_that_rule_alone_and_a_strategy_restarts_it() {
    let gateway = Gateway::with_limits(Limits { state_bytes: 20_000, ..Limits::default() }).await;
    gateway.sql(DEMO).await;
    let hoard = "SELECT collect(*) FROM demo GROUP BY TUMBLINGWINDOW(hh, 1)";
    gateway.rule("hoard", hoard, mqtt("never"), Json::Null).await;
    gateway.rule("retry", hoard, mqtt("never"), json!({"restartStrategy": {"attempts": 1, "delay": 5000}})).await;
    gateway.rule("relay", "SELECT * FROM demo", mqtt("out"), Json::Null).await;
    gateway.publish("in", numbered(0..5000)).await;
    assert_eq!(gateway.take("out"), numbered(0..5000));
    for id in ["hoard", "retry"] {
        let phase = phase(&gateway, id).await;
        assert!(phase.starts_with("stopped by error/") && phase.contains("limits.state_bytes"), "{phase}");
    }
    let failed = gateway.status("retry").await["lastStartTimestamp"].as_i64().unwrap();
    pass(6 * SECOND).await;
    assert!(gateway.status("retry").await["lastStartTimestamp"].as_i64().unwrap() > failed + 4000);
    assert_eq!(gateway.status("hoard").await["status"], "stopped by error");
}

#[tokio::test(start_paused = true)]
async fn state_past_its_limit_is_kept_until_its_window_closes() {
    let mut gateway = Gateway::with_limits(Limits { state_bytes: 20_000, ..Limits::default() }).await;
    gateway.sql(DEMO).await;
    let hoard = "SELECT cardinality(collect(*)) AS n FROM demo GROUP BY TUMBLINGWINDOW(hh, 1)";
    gateway.rule("hoard", hoard, mqtt("out"), json!({"restartStrategy": {"attempts": 0}})).await;
    let mut taken = 0;
    while gateway.status("hoard").await["status"] == "running" {
        gateway.publish("in", numbered(0..10)).await;
        taken += 10;
    }
    assert!(phase(&gateway, "hoard").await.contains("Its state is kept"));
    gateway.restart().await;
    gateway.post("/rules/hoard/start").await;
    pass(3600 * SECOND).await;
    assert_eq!(gateway.take("out"), [json!({"n": taken})]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_whose_stream_is_gone_says_so() {
    let mut gateway = Gateway::start().await;
    gateway.sql(DEMO).await;
    gateway.rule("relay", "SELECT * FROM demo", mqtt("out"), Json::Null).await;
    gateway.ok("DELETE /streams/demo?force=true", Json::Null).await;
    assert!(gateway.refusal("POST /rules/relay/restart", Json::Null).await.contains("demo"));
    assert_eq!(phase(&gateway, "relay").await, "running/");
    gateway.restart().await;
    assert!(phase(&gateway, "relay").await.starts_with("stopped by error/"));
    let all = gateway.get("/rules/status/all").await;
    assert_eq!(all["relay"]["last_exception"], gateway.status("relay").await["message"]);
}

#[tokio::test(start_paused = true)]
async fn updating_a_rule_again_and_again_leaves_no_task_behind() {
    let gateway = Gateway::start().await;
    gateway.sql(DEMO).await;
    let mut tasks = Vec::new();
    for round in 0..300 {
        let sql = format!("SELECT count(*) FROM demo WHERE n > {round} GROUP BY TUMBLINGWINDOW(ss, 10)");
        gateway.rule("busy", &sql, mqtt("in"), json!({"duration": "1h"})).await;
        settle().await;
        tasks.push(tokio::runtime::Handle::current().metrics().num_alive_tasks());
    }
    assert_eq!(tasks.first(), tasks.last());
}

#[tokio::test(start_paused = true)]
async fn the_columns_of_a_schemaless_stream_are_known_without_planning_its_rules() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM s () WITH (TYPE="memory", DATASOURCE="in")"#).await;
    gateway.sql(r#"CREATE TABLE t () WITH (TYPE="memory", DATASOURCE="t", KEY="id")"#).await;
    gateway.rule("r", "SELECT s.a FROM s JOIN t ON s.id = t.id", json!({"nop": {}}), json!({})).await;
    // Without its table the rule cannot be planned.
    gateway.post("/rules/r/stop").await;
    gateway.sql("DROP TABLE t").await;
    assert_eq!(gateway.get("/streams/s/schema").await, json!({"a": null, "id": null}));

    gateway.rule("r", "SELECT b FROM s", json!({"nop": {}}), json!({})).await;
    assert_eq!(gateway.get("/streams/s/schema").await, json!({"b": null}));
}
