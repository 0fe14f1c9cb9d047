//! Trial runs, and the other routes that look into a running gateway for eKuiper's clients.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, pass, settle};

async fn with_trial(trial: Json) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo (n bigint) WITH (DATASOURCE="in")"#).await;
    assert_eq!(gateway.ok("POST /ruletest", trial).await["id"], "t");
    gateway
}

/// Until the trial ends.
async fn data(gateway: &Gateway) -> Vec<String> {
    let text = gateway.http("GET /test/t", Json::Null).await.text;
    text.lines().filter_map(|line| line.strip_prefix("data: ")).map(str::to_owned).collect()
}

#[tokio::test(start_paused = true)]
async fn a_mocked_stream_gives_results_and_errors_as_a_sink_would() {
    let mock = json!({"demo": {"data": [{"n": 7}, {"n": "x"}], "interval": 10}});
    let gateway = with_trial(json!({"id": "t", "sql": "SELECT n / 2 AS half FROM demo", "mockSource": mock})).await;
    assert_eq!(gateway.http("POST /ruletest/t/start", Json::Null).await.text, "Test rule t was started");
    gateway.publish("in", numbered(0..1)).await;
    let data = data(&gateway).await;
    assert!(data.len() == 2 && data[0] == r#"[{"half":3}]"# && data[1].contains("is not a bigint"), "{data:?}");
    assert_eq!(gateway.get("/rules").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_real_stream_is_read_until_the_trial_is_deleted() {
    let props = json!({"sendSingle": true, "dataTemplate": "n is\n\nevent: {{.n}}"});
    let gateway = with_trial(json!({"id": "t", "sql": "SELECT n FROM demo", "sinkProps": props})).await;
    let script = async {
        settle().await;
        assert!(gateway.refusal("GET /test/t", Json::Null).await.contains("has a reader"));
        gateway.post("/ruletest/t/start").await;
        gateway.publish("in", numbered(4..5)).await;
        gateway.ok("DELETE /ruletest/t", Json::Null).await;
    };
    assert_eq!(tokio::join!(data(&gateway), script).0, ["n is", "", "event: 4"]);
    settle().await;
    assert_eq!(gateway.http("DELETE /ruletest/t", Json::Null).await.text, "Test rule t was stopped.");
}

#[tokio::test(start_paused = true)]
async fn trials_are_replaced_refused_and_forgotten() {
    let trial = |sql: &str| json!({"id": "t", "sql": sql, "mockSource": {"demo": {"data": [{"n": 1}]}}});
    let gateway = with_trial(trial("SELECT n AS old FROM demo")).await;
    for _ in 0..2 * gateway.engine.limits().watchers {
        gateway.ok("POST /ruletest", trial("SELECT n AS new FROM demo")).await;
        settle().await;
    }
    assert!(gateway.refusal("POST /ruletest", trial("SELECT n FROM dmeo")).await.contains("did you mean"));
    gateway.post("/ruletest/t/start").await;
    assert_eq!(data(&gateway).await, [r#"[{"new":1}]"#]);
    gateway.ok("POST /ruletest", trial("SELECT n FROM demo")).await;
    pass(Duration::from_secs(301)).await;
    assert_eq!(gateway.http("POST /ruletest/t/start", Json::Null).await.status, 400);
}

#[tokio::test(start_paused = true)]
async fn a_rule_shows_the_rows_of_its_scan_tables() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.sql(r#"CREATE TABLE last () WITH (TYPE="mqtt", DATASOURCE="table", RETAIN_SIZE="2")"#).await;
    gateway.rule("r", "SELECT * FROM demo JOIN last ON demo.n = last.n", mqtt("out"), json!({})).await;
    assert_eq!(gateway.http("GET /rules/r/scantables", Json::Null).await.status, 400);
    gateway.publish("table", numbered(0..3)).await;
    let row = |n| json!({"emitter": "last", "content": {"n": n}});
    assert_eq!(gateway.get("/rules/r/scantables").await, json!([row(1), row(2)]));
}

#[tokio::test(start_paused = true)]
async fn the_time_zone_changes_under_running_rules_until_a_restart() {
    let mut gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT hour(now()) AS h FROM demo", mqtt("out"), json!({})).await;
    for (wrong, words) in [(json!({"timezone": "Mars"}), "unknown"), (json!({"fileLog": true}), "standard output")] {
        assert!(gateway.refusal("PATCH /configs", wrong).await.contains(words));
    }
    assert_eq!(gateway.http("PATCH /configs", json!({"timezone": "Asia/Tokyo"})).await.status, 204);
    gateway.publish("in", numbered(0..1)).await;
    gateway.restart().await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(gateway.take("out"), [json!({"h": 9}), json!({"h": 0})]);
}
