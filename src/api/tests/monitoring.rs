//! Metrics, health and readiness.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use regex::Regex;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, pass};

/// Each series with its value. Fails on whatever Prometheus would refuse.
async fn scrape(gateway: &Gateway) -> BTreeMap<String, f64> {
    let answer = gateway.http("GET /metrics", Json::Null).await;
    assert_eq!(answer.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    let sample = Regex::new(r#"^(([a-z_]+)(\{([a-z_]+="([^"\\]|\\[\\"n])*",?)+\})?) (\S+)$"#).unwrap();
    let mut series = BTreeMap::new();
    let mut families = Vec::new();
    for line in answer.text.lines().filter(|line| !line.starts_with("# HELP ")) {
        if let Some((family, _)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            assert!(!families.contains(&family), "{line}");
            families.push(family);
            continue;
        }
        let parts = sample.captures(line).expect(line);
        assert_eq!(families.last(), Some(&&parts[2]));
        assert!(series.insert(parts[1].to_owned(), parts[6].parse().expect(line)).is_none(), "{line}");
    }
    series
}

#[tokio::test(start_paused = true)]
async fn repaired_messages_show_in_the_status_the_metrics_and_why() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT rh FROM demo", mqtt("out"), Json::Null).await;
    let payloads = [r#"{"t":nan,"rh":61}"#, r#"{"rh":62}"#, "{\"rh\":063}\0"];
    gateway.send("in", &payloads.map(str::to_owned), false).await;
    pass(Duration::from_millis(1)).await;

    assert_eq!(gateway.take("out"), [json!({"rh": 61}), json!({"rh": 62}), json!({"rh": 63})]);
    assert_eq!(gateway.status("r").await["source_demo_0_repaired_messages_total"], 2);
    let series = r#"brooklet_source_repaired_messages_total{rule="r",type="source",op="demo",op_instance="0"}"#;
    assert_eq!(scrape(&gateway).await[series], 2.0);
    let diagnosis = gateway.get("/rules/r/why").await;
    assert_eq!(diagnosis["flowing"], true);
    assert_eq!(diagnosis["findings"][0]["cause"], "repaired");
}

#[tokio::test(start_paused = true)]
async fn metrics_cover_rules_tables_dictionaries_queues_and_the_broker() {
    let gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM demo () WITH (DATASOURCE="in");
               CREATE STREAM kept () WITH (TYPE="queue", DATASOURCE="log");
               CREATE TABLE assets () WITH (TYPE="memory", DATASOURCE="assets", KEY="id");
               INSERT INTO assets (id) VALUES (1), (2);
               CREATE DICTIONARY parts (id uint64) PRIMARY KEY id
                 SOURCE(FILE(PATH 'missing.csv' FORMAT 'CSVWithNames')) LAYOUT(HASHED())"#,
        )
        .await;
    let twice = "SELECT * FROM demo a JOIN demo b ON a.n = b.n GROUP BY COUNTWINDOW(4)";
    gateway.rule("twice", twice, mqtt("pairs"), Json::Null).await;
    gateway.rule("lookup", "SELECT n FROM demo JOIN parts ON n = parts.id", mqtt("parts"), Json::Null).await;
    gateway.rule("reader", "SELECT * FROM kept", mqtt("read"), Json::Null).await;
    gateway.rule("r", "SELECT n FROM demo WHERE n > 1", json!({"queue": {"queue": "log"}}), Json::Null).await;
    gateway.post("/rules/reader/stop").await;
    gateway.publish("in", numbered(0..5).into_iter().chain([json!({"n": "x"})])).await;
    pass(Duration::from_secs(2)).await;

    let series = scrape(&gateway).await;
    let expected = [
        (r#"kuiper_rule_count{status="running"}"#, 3),
        (r#"kuiper_rule_count{status="stop"}"#, 1),
        (r#"kuiper_rule_status{rule="reader"}"#, 0),
        (r#"kuiper_source_records_in_total{rule="r",type="source",op="demo",op_instance="0"}"#, 6),
        (r#"kuiper_source_records_in_total{rule="twice",type="source",op="demo",op_instance="1"}"#, 6),
        (r#"kuiper_op_exceptions_total{rule="r",type="op",op="2_filter",op_instance="0"}"#, 1),
        (r#"kuiper_sink_records_out_total{rule="r",type="sink",op="queue_0",op_instance="0"}"#, 3),
        (r#"kuiper_sink_connection_status{rule="r",type="sink",op="queue_0",op_instance="0"}"#, 1),
        (r#"brooklet_rule_errors_total{rule="r"}"#, 1),
        (r#"brooklet_rule_waiting_for_dictionary{rule="lookup"}"#, 1),
        (r#"brooklet_table_rows{table="assets"}"#, 2),
        (r#"brooklet_dictionary_down{dictionary="parts"}"#, 1),
        (r#"brooklet_queue_rows{queue="log"}"#, 3),
        (r#"brooklet_queue_lag_rows{queue="log",rule="reader",stream="kept"}"#, 3),
        (r#"brooklet_broker_dropped_messages_total{reason="queueFull"}"#, 0),
    ];
    for (name, value) in expected {
        assert_eq!(series.get(name), Some(&f64::from(value)), "{name} in {series:#?}");
    }
    assert!(series["brooklet_broker_received_messages_total"] >= 6.0);

    gateway.ok("DELETE /rules/twice", Json::Null).await;
    assert!(scrape(&gateway).await.keys().all(|name| !name.contains("twice")));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_write_or_is_stopping_is_healthy_but_not_ready() {
    let gateway = Gateway::start().await;
    let statuses = async || {
        (gateway.http("GET /healthz", Json::Null).await.status, gateway.http("GET /readyz", Json::Null).await.status)
    };
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT * FROM demo", mqtt("out"), json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(statuses().await, (200, 200));

    for (is_full, readiness) in [(true, 503), (false, 200)] {
        gateway.disk.is_full.store(is_full, Ordering::Relaxed);
        pass(Duration::from_secs(10)).await;
        assert_eq!(statuses().await, (200, readiness));
    }
    gateway.engine.shutdown().await.unwrap();
    assert_eq!(statuses().await, (200, 503));
}
