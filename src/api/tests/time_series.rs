//! Time series in a running gateway: from a device's bare values to its shifts.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, pass, settle};

const HOUR: Duration = Duration::from_secs(3600);

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM tags () WITH (DATASOURCE="site/+machine/#tag", FORMAT="auto")"#).await;
    gateway
}

async fn send(gateway: &Gateway, topic: &str, payload: &str) {
    gateway.send(topic, &[payload.to_owned()], false).await;
    settle().await;
}

async fn why(gateway: &Gateway, rule: &str) -> String {
    let why = gateway.get(&format!("/rules/{rule}/why")).await;
    why["findings"].as_array().unwrap().iter().map(|finding| finding["message"].as_str().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn levels_are_columns_on_mqtt_and_memory_topics() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM relayed () WITH (TYPE="memory", DATASOURCE="relay/+name")"#).await;
    gateway.rule("last", "SELECT * FROM relayed", mqtt("out"), Json::Null).await;
    let sql = "SELECT tag, value FROM tags WHERE machine = 'press'";
    gateway.rule("first", sql, memory("relay/{{.value}}"), Json::Null).await;
    send(&gateway, "site/oven/door", "OFF").await;
    assert!(why(&gateway, "first").await.contains(r#"`machine` was "oven""#));
    send(&gateway, "site/press/motor/power", "ON").await;
    assert_eq!(gateway.take("out"), [json!({"tag": "motor/power", "value": "ON", "name": "ON"})]);
    assert_eq!(gateway.get("/streams/tags").await["Options"]["datasource"], "site/+machine/#tag");
}

#[tokio::test(start_paused = true)]
async fn a_shift_outlasts_a_restart_a_power_cut_and_an_edit() {
    let mut gateway = gateway().await;
    let sql =
        "SELECT machine, increase(value, 100) AS made FROM tags GROUP BY machine, CALENDARWINDOW('06:00', '14:00')";
    let options = json!({"qos": 1, "maxGap": "2h"});
    gateway.rule("r", sql, mqtt("out"), options.clone()).await;
    send(&gateway, "site/press/parts", "90").await;
    gateway.restart().await;
    send(&gateway, "site/press/parts", "97").await;
    pass(HOUR).await;
    gateway.crash(1).await;
    gateway.rule("r", &sql.replace(" FROM", ", duration(value < 50) > 0 AS was_low FROM"), mqtt("out"), options).await;
    send(&gateway, "site/press/parts", "2").await;
    pass(14 * HOUR).await;
    let shift = |made, was_low| json!({"machine": "press", "made": made, "was_low": was_low});
    assert_eq!(gateway.take("out"), [shift(12, true), shift(0, false)]);
}

#[tokio::test(start_paused = true)]
async fn why_tells_what_emit_and_linear_fill_wait_for() {
    let gateway = gateway().await;
    gateway.rule("emit", "SELECT * FROM tags EMIT ON CHANGE OF value AT MOST EVERY 1d", mqtt("out"), Json::Null).await;
    let sql = "SELECT increase(value) FROM tags GROUP BY CALENDARWINDOW('hour') FILL LINEAR";
    gateway.rule("fill", sql, mqtt("out"), Json::Null).await;
    send(&gateway, "site/press/parts", "1").await;
    pass(HOUR - Duration::from_secs(5)).await;
    send(&gateway, "site/press/parts", "2").await;
    pass(Duration::from_secs(10)).await;
    assert_eq!(
        why(&gateway, "emit").await,
        "EMIT has sent none of the last row. It holds 1 row until AT MOST EVERY allows more."
    );
    assert_eq!(why(&gateway, "fill").await, "The windows of 1 group have ended, and wait for a reading.");
}

#[tokio::test(start_paused = true)]
async fn why_tells_that_the_latest_reading_waits_behind_the_watermark() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM m () WITH (DATASOURCE="m/+meter", TIMESTAMP="ts", WATERMARK_KEY="meter")"#).await;
    let sql = "SELECT meter, increase(c) AS n FROM m GROUP BY meter, CALENDARWINDOW('hour') FILL LINEAR";
    gateway.rule("r", sql, mqtt("out"), json!({"isEventTime": true})).await;
    let hours_ago = |hours: i64| json!({"ts": START - hours * 3_600_000, "c": 100 - hours});
    gateway.publish("m/hall", [hours_ago(9), hours_ago(7)]).await;
    assert_eq!(
        why(&gateway, "r").await,
        "The windows of 1 group have ended, and wait for a reading. The rule holds 1 row until a later one comes."
    );
}

#[tokio::test(start_paused = true)]
async fn a_level_can_be_the_watermark_key() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM m () WITH (DATASOURCE="m/+meter", TIMESTAMP="ts", WATERMARK_KEY="meter")"#).await;
    let sql = "SELECT meter, count(*) AS n FROM m GROUP BY meter, CALENDARWINDOW('hour')";
    gateway.rule("r", sql, mqtt("out"), json!({"isEventTime": true})).await;
    let hours_ago = |hours: i64| json!({"ts": START - hours * 3_600_000});
    gateway.publish("m/live", [hours_ago(0)]).await;
    gateway.publish("m/backlog", [hours_ago(9), hours_ago(9)]).await;
    assert!(why(&gateway, "r").await.contains(r#"the watermark of "backlog" is at 2029-12-31T14:59:59Z"#));
    gateway.publish("m/backlog", [hours_ago(7)]).await;
    assert_eq!(gateway.take("out"), [json!({"meter": "backlog", "n": 2})]);
}

#[tokio::test(start_paused = true)]
async fn a_graph_gets_the_levels_and_refuses_a_time_for_each_key() {
    let gateway = Gateway::start().await;
    let source = json!({"datasource": "in/+device", "format": "auto", "timestamp": "ts", "watermarkKey": "device"});
    let nodes = json!({
        "in": {"type": "source", "nodeType": "mqtt", "props": source},
        "out": {"type": "sink", "nodeType": "mqtt", "props": {"topic": "out", "sendSingle": true}},
    });
    let graph = json!({"nodes": nodes, "topo": {"sources": ["in"], "edges": {"in": ["out"]}}});
    gateway.ok("PUT /rules/r", json!({"graph": graph})).await;
    send(&gateway, "in/lamp", "ON").await;
    assert_eq!(gateway.take("out"), [json!({"device": "lamp", "value": "ON"})]);
    let timed = json!({"graph": graph, "options": {"isEventTime": true}});
    assert!(gateway.refusal("PUT /rules/r", timed).await.contains("WATERMARK_KEY its own time"));
}

#[tokio::test(start_paused = true)]
async fn a_sink_cannot_have_the_format_auto() {
    let rule = json!({"sql": "SELECT * FROM tags", "actions": [{"mqtt": {"topic": "out", "format": "auto"}}]});
    assert!(gateway().await.refusal("PUT /rules/r", rule).await.contains("the format must be one of json"));
}
