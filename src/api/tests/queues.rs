//! Durable queues: positions, retention, replay, and power cuts.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, mqtt, numbered, pass, settle};

const SECOND: Duration = Duration::from_secs(1);

async fn stream(gateway: &Gateway, name: &str, queue: &str, extra: Json) {
    let extra = json!(extra.to_string());
    gateway
        .sql(&format!(r#"CREATE OR REPLACE STREAM {name} () WITH (TYPE="queue", DATASOURCE="{queue}", EXTRA={extra})"#))
        .await;
}

/// With the stream `q` on the queue `q`.
async fn gateway(extra: Json) -> Gateway {
    let gateway = Gateway::start().await;
    stream(&gateway, "q", "q", extra).await;
    gateway
}

fn queue(name: &str) -> Json {
    json!({"queue": {"queue": name}})
}

fn insertion(numbers: Range<i64>) -> String {
    let values: Vec<_> = numbers.map(|n| format!("({n})")).collect();
    format!("INSERT INTO q (n) VALUES {}", values.join(", "))
}

async fn insert(gateway: &Gateway, numbers: Range<i64>) {
    gateway.sql(&insertion(numbers)).await;
}

/// A rule that publishes on the topic of its name.
async fn reader(gateway: &Gateway, id: &str, stream: &str) {
    gateway.rule(id, &format!("SELECT n FROM {stream}"), mqtt(id), Json::Null).await;
}

async fn check(gateway: &Gateway, topic: &str, numbers: Range<i64>) {
    settle().await;
    assert_eq!(gateway.take(topic), numbered(numbers));
}

fn reset(input: Json) -> Json {
    json!({"type": 1, "params": {"streamName": "q", "input": input}})
}

#[tokio::test(start_paused = true)]
async fn rows_keep_their_types_and_appear_within_a_second() {
    let gateway = gateway(json!({})).await;
    gateway
        .sql(r#"CREATE STREAM typed (n bigint, at datetime, raw bytea, list array(float)) WITH (DATASOURCE="in")"#)
        .await;
    let columns = "n / 2 AS half, format_time(at, 'yyyy') AS y, raw, list";
    gateway.rule("write", "SELECT * FROM typed", queue("q"), Json::Null).await;
    gateway.rule("direct", &format!("SELECT {columns} FROM typed"), mqtt("direct"), Json::Null).await;
    gateway.rule("read", &format!("SELECT {columns} FROM q"), mqtt("read"), Json::Null).await;
    gateway
        .rule(
            "meta",
            "SELECT meta(offset) AS o, meta(queue) AS q, meta(timestamp) AS t FROM q",
            mqtt("meta"),
            Json::Null,
        )
        .await;
    let row = json!({"n": 7, "at": START, "raw": "AAE=", "list": [1.5]});
    gateway.publish("in", [row.clone(), row]).await;
    assert!(gateway.take("read").is_empty());
    pass(SECOND).await;
    let read = gateway.take("read");
    assert_eq!((&read[0]["half"], &read), (&json!(3), &gateway.take("direct")));
    assert_eq!(gateway.take("meta"), [0, 1].map(|offset| json!({"o": offset, "q": "q", "t": START})));
    assert_eq!(gateway.status("write").await["sink_queue_0_0_records_out_total"], 2);

    pass(10 * SECOND).await;
    let syncs = gateway.disk.syncs();
    pass(600 * SECOND).await;
    assert_eq!(gateway.disk.syncs(), syncs, "an idle queue writes nothing");
}

#[tokio::test(start_paused = true)]
async fn a_position_outlasts_stops_restarts_and_updates_and_goes_with_its_rule() {
    let mut gateway = gateway(json!({})).await;
    insert(&gateway, 0..3).await;
    reader(&gateway, "a", "q").await;
    check(&gateway, "a", 0..3).await;
    gateway.post("/rules/a/stop").await;
    insert(&gateway, 3..5).await;
    gateway.restart().await;
    let metrics_snapshot = gateway.get("/queues/q").await;
    assert_eq!(
        [&metrics_snapshot["firstOffset"], &metrics_snapshot["lastOffset"], &metrics_snapshot["rows"]],
        [0, 4, 5]
    );
    assert_eq!(
        metrics_snapshot["readers"],
        json!([{"rule": "a", "stream": "q", "nextOffset": 3, "lag": 2, "missed": 0}])
    );
    gateway.post("/rules/a/start").await;
    check(&gateway, "a", 3..5).await;
    gateway.rule("a", "SELECT n FROM q WHERE n >= 0", mqtt("a"), json!({"qos": 1})).await;
    insert(&gateway, 5..6).await;
    check(&gateway, "a", 5..6).await;

    gateway.post("/rules/a/stop").await;
    gateway.sql("DROP STREAM q").await;
    gateway.restart().await;
    stream(&gateway, "q", "q", json!({})).await;
    insert(&gateway, 6..7).await;
    gateway.post("/rules/a/start").await;
    check(&gateway, "a", 6..7).await;

    gateway.ok("DELETE /rules/a", Json::Null).await;
    assert_eq!(gateway.get("/queues").await[0]["readers"], json!([]));
    reader(&gateway, "a", "q").await;
    check(&gateway, "a", 0..7).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_starts_and_replays_from_an_offset_or_a_time() {
    let mut gateway = gateway(json!({"retentionBytes": 4096})).await;
    for ten in 0..30 {
        insert(&gateway, 10 * ten..10 * ten + 10).await;
        pass(SECOND).await;
    }
    let starts = [
        (json!({"startOffset": 295}), 295),
        (json!({"startOffset": "latest"}), 300),
        (json!({"startTime": START + 25_000}), 250),
        (json!({"startTime": "2030-01-01T00:00:02.5Z"}), 30),
    ];
    for (index, (extra, first)) in starts.into_iter().enumerate() {
        let name = format!("s{index}");
        stream(&gateway, &name, "q", extra).await;
        reader(&gateway, &name, &name).await;
        check(&gateway, &name, first..300).await;
    }
    reader(&gateway, "a", "q").await;
    check(&gateway, "a", 0..300).await;
    for (input, first) in [(json!({"offset": 297}), 297), (json!({"time": START + 7000}), 70)] {
        assert_eq!(gateway.http("PUT /rules/a/reset_state", reset(input)).await.text, "success");
        check(&gateway, "a", first..300).await;
    }
    gateway.post("/rules/a/stop").await;
    gateway.ok("PUT /rules/a/reset_state", reset(json!({"offset": 299}))).await;
    gateway.crash(0).await;
    gateway.post("/rules/a/start").await;
    check(&gateway, "a", 299..300).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_retention_by_size_overtakes_is_told_what_it_missed() {
    let mut gateway = gateway(json!({"retentionBytes": 4096})).await;
    reader(&gateway, "slow", "q").await;
    reader(&gateway, "prompt", "q").await;
    gateway.post("/rules/slow/stop").await;
    for hundred in 0..50 {
        insert(&gateway, 100 * hundred..100 * hundred + 100).await;
        settle().await;
    }
    check(&gateway, "prompt", 0..5000).await;
    gateway.restart().await;
    let metrics_snapshot = gateway.get("/queues/q").await;
    let first = metrics_snapshot["firstOffset"].as_i64().unwrap();
    assert!(first > 0 && (2048..=4096).contains(&metrics_snapshot["bytes"].as_u64().unwrap()), "{metrics_snapshot}");
    gateway.post("/rules/slow/start").await;
    check(&gateway, "slow", first..5000).await;
    let errors = gateway.get("/rules/slow/errors").await;
    let reason = errors["recent"][0]["reason"].as_str().unwrap();
    assert!(reason.contains(&format!("{first} rows of the queue `q` were missed")), "{reason}");
    gateway.restart().await;
    assert_eq!(gateway.get("/queues/q").await["readers"][1]["missed"], first);
}

#[tokio::test(start_paused = true)]
async fn a_burst_larger_than_the_retention_is_committed_in_pieces_that_a_reader_can_follow() {
    let gateway = gateway(json!({"retentionBytes": 16384})).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="demo")"#).await;
    gateway.rule("write", "SELECT * FROM demo", queue("q"), Json::Null).await;
    reader(&gateway, "a", "q").await;
    for start in (0..20_000).step_by(250) {
        gateway.publish("demo", numbered(start..start + 250)).await;
    }
    pass(SECOND).await;
    check(&gateway, "a", 0..20_000).await;
    assert!(gateway.get("/queues/q").await["bytes"].as_u64().unwrap() <= 16384);
}

#[tokio::test(start_paused = true)]
async fn rows_expire_by_age_and_offsets_go_on() {
    let mut gateway = gateway(json!({"retentionTime": "10s"})).await;
    insert(&gateway, 0..3).await;
    pass(6 * SECOND).await;
    insert(&gateway, 3..5).await;
    pass(6 * SECOND).await;
    reader(&gateway, "a", "q").await;
    check(&gateway, "a", 3..5).await;
    pass(6 * SECOND).await;
    gateway.restart().await;
    let metrics_snapshot = gateway.get("/queues/q").await;
    assert_eq!(
        json!([metrics_snapshot["rows"], metrics_snapshot["lastOffset"], metrics_snapshot["nextOffset"]]),
        json!([0, null, 5])
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_queue_is_read_from_its_new_start_and_any_text_names_one() {
    let mut gateway = Gateway::start().await;
    stream(&gateway, "q", "../a b/..", json!({})).await;
    insert(&gateway, 0..2).await;
    reader(&gateway, "a", "q").await;
    check(&gateway, "a", 0..2).await;
    let delete = "DELETE /queues/..%2Fa%20b%2F..";
    assert!(gateway.refusal(delete, Json::Null).await.contains("running rules (a)"));
    gateway.post("/rules/a/stop").await;
    gateway.ok(delete, Json::Null).await;
    insert(&gateway, 10..13).await;
    gateway.crash(0).await;
    gateway.post("/rules/a/start").await;
    check(&gateway, "a", 10..13).await;

    gateway.ok("DELETE /rules/a", Json::Null).await;
    gateway.sql("DROP STREAM q").await;
    gateway.ok(delete, Json::Null).await;
    gateway.restart().await;
    assert_eq!(gateway.get("/queues").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn from_queue_to_queue_each_row_comes_once_wherever_the_power_goes() {
    for syncs in 0..60 {
        let mut gateway = gateway(json!({})).await;
        stream(&gateway, "out", "out", json!({})).await;
        gateway.rule("count", "SELECT acc_count(n) - 1 AS n FROM q", queue("out"), Json::Null).await;
        gateway.disk.cut_power_after(syncs);
        let mut acknowledged = 0;
        for start in (0..40).step_by(10) {
            if gateway.http("POST /sql", json!({"sql": insertion(start..start + 10)})).await.status == 200 {
                acknowledged += 10;
            }
            pass(SECOND / 3).await;
        }
        gateway.crash(syncs).await;
        pass(SECOND).await;
        let stored = gateway.get("/queues/q").await["rows"].as_i64().unwrap();
        assert!(stored >= acknowledged, "{stored} of {acknowledged} after {syncs} syncs");
        reader(&gateway, "a", "out").await;
        check(&gateway, "a", 0..stored).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_inserts_and_only_delays_rules() {
    let gateway = gateway(json!({})).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="demo")"#).await;
    gateway.rule("write", "SELECT * FROM demo", queue("q"), Json::Null).await;
    reader(&gateway, "a", "q").await;
    gateway.publish("demo", numbered(0..3)).await;
    gateway.disk.is_full.store(true, Ordering::SeqCst);
    pass(3 * SECOND).await;
    assert!(gateway.refusal("POST /sql", json!({"sql": insertion(7..9)})).await.contains("free some space"));
    check(&gateway, "a", 0..0).await;
    gateway.disk.is_full.store(false, Ordering::SeqCst);
    pass(3 * SECOND).await;
    check(&gateway, "a", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_done_is_refused_with_its_reason() {
    let gateway = gateway(json!({})).await;
    reader(&gateway, "a", "q").await;
    let create = |extra: Json| json!({"sql": format!(r#"CREATE STREAM bad () WITH (TYPE="queue", EXTRA={})"#, json!(extra.to_string()))});
    let rule = |sink: Json| json!({"id": "b", "sql": "SELECT * FROM q", "actions": [{"queue": sink}]});
    let resetting = "PUT /rules/a/reset_state";
    for (call, body, words) in [
        ("POST /sql", create(json!({"retentionBytes": 1})), "at least 4096"),
        ("POST /sql", create(json!({"startOffset": -1})), "a whole number"),
        ("POST /sql", create(json!({"startOffset": 1, "startTime": 1})), "exclude each other"),
        ("POST /rules", rule(json!({})), "`queue` is missing"),
        ("POST /rules", rule(json!({"queue": "{{.n}}"})), "cannot be a template"),
        ("POST /rules", rule(json!({"queue": "r", "retentionTime": "1h"})), "set it on a stream"),
        (resetting, reset(json!({"offset": 1})), "from 0 to 0"),
        (resetting, reset(json!({"time": "noon"})), "epoch milliseconds"),
        (resetting, reset(json!({})), "an `offset` or a `time`"),
        (resetting, json!({"type": 1, "params": {"streamName": "r", "input": {"offset": 0}}}), "no position in `r`"),
        ("DELETE /queues/r", Json::Null, "not found"),
        ("POST /backup", Json::Null, "only given to `brooklet backup`"),
    ] {
        let reason = gateway.refusal(call, body).await;
        assert!(reason.contains(words), "{reason}");
    }
}
