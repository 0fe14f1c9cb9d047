//! Rows on their way through rules: nothing is lost, doubled or reordered.

use std::time::Duration;

use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, numbered, pass, settle};
use crate::ekuiper::status;

async fn with_demo() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in"); CREATE STREAM mid () WITH (TYPE="memory", DATASOURCE="mid/#")"#).await;
    gateway
}

#[tokio::test(start_paused = true)]
async fn each_of_2000_rules_gets_its_share_of_a_burst() {
    let gateway = with_demo().await;
    let rule = |n| json!({"sql": format!("SELECT dev, n FROM demo WHERE dev = {n}"), "actions": [{"nop": {"sendSingle": true}}]});
    let rules: Json = (0..2000).map(|n| (format!("r{n}"), rule(n))).collect();
    gateway.ok("POST /ruleset/import", json!({"content": json!({"rules": rules}).to_string()})).await;
    gateway.publish("in", (0..50).flat_map(|n| (0..2000).map(move |dev| json!({"dev": dev, "n": n})))).await;
    for n in 0..2000 {
        let status: Json = status::rule_status(&gateway.engine, &format!("r{n}")).unwrap().into_iter().collect();
        assert_eq!(status["sink_nop_0_0_records_out_total"], 50);
        assert_eq!(status["source_demo_0_records_in_total"], 100_000);
    }
}

#[tokio::test(start_paused = true)]
async fn an_indexed_rule_gives_what_an_unindexed_one_does() {
    let gateway = with_demo().await;
    let literals = ["1", "2", "2.5", "3.0", "9007199254740993", "'1'", "'a'", "'b'", "''", "true", "false"];
    for (index, literal) in literals.iter().enumerate() {
        for (kind, test) in [("indexed", format!("k = {literal}")), ("plain", format!("k = {literal} OR n < 0"))] {
            let id = format!("{kind}{index}");
            let options = json!({"sendError": true});
            gateway.rule(&id, &format!("SELECT n FROM demo WHERE {test}"), mqtt(&id), options).await;
        }
    }
    let keys =
        json!([1, 1.0, 2, 2.5, 3, 9007199254740993_u64, 9007199254740992_u64, "1", "a", "", true, null, [1], {"k": 1}]);
    let mut chance = fastrand::Rng::with_seed(7);
    for burst in 0..20 {
        let row = |n| json!({if chance.u8(..10) == 0 { "other" } else { "k" }: keys[chance.usize(..14)], "n": burst * 20 + n});
        gateway.publish("in", (0..20).map(row)).await;
    }
    for (index, literal) in literals.iter().enumerate() {
        let plain = gateway.take(&format!("plain{index}"));
        assert!(!plain.is_empty());
        assert_eq!(gateway.take(&format!("indexed{index}")), plain, "k = {literal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_of_short_queues_keeps_every_row_in_order() {
    let gateway = with_demo().await;
    gateway.rule("second", "SELECT * FROM mid", mqtt("out"), json!({"bufferLength": 4})).await;
    gateway.rule("first", "SELECT * FROM demo", memory("mid/{{.n}}"), json!({"bufferLength": 4})).await;
    gateway.publish("in", numbered(0..5000)).await;
    assert_eq!(gateway.take("out"), numbered(0..5000));
}

#[tokio::test(start_paused = true)]
async fn an_update_under_traffic_neither_loses_nor_doubles_a_row() {
    let gateway = with_demo().await;
    gateway.rule("relay", "SELECT n FROM demo", mqtt("out"), Json::Null).await;
    let traffic = async {
        for n in 0..2000 {
            gateway.send("in", &[json!({"n": n}).to_string()], false).await;
            tokio::task::yield_now().await;
        }
    };
    let updates = async {
        for round in 0..30 {
            gateway
                .rule("relay", &format!("SELECT n FROM demo WHERE n > -{}", round + 1), mqtt("out"), Json::Null)
                .await;
        }
    };
    tokio::join!(traffic, updates);
    settle().await;
    assert_eq!(gateway.take("out"), numbered(0..2000));
}

#[tokio::test(start_paused = true)]
async fn a_retained_message_reaches_a_late_rule_and_no_other_again() {
    let gateway = with_demo().await;
    gateway.send("in", &[json!({"n": 0}).to_string()], true).await;
    for id in ["early", "late", "early"] {
        gateway.rule(id, "SELECT * FROM demo", mqtt(id), Json::Null).await;
        settle().await;
    }
    assert_eq!((gateway.take("early"), gateway.take("late")), (numbered(0..1), numbered(0..1)));
}

#[tokio::test(start_paused = true)]
async fn a_literal_cycle_is_refused_with_its_rules() {
    let gateway = with_demo().await;
    gateway.sql("CREATE STREAM back ()").await;
    gateway.rule("there", "SELECT * FROM mid", memory("back"), Json::Null).await;
    let refusal =
        gateway.refusal("PUT /rules/again", json!({"sql": "SELECT * FROM back", "actions": [memory("mid/1")]})).await;
    assert!(refusal.contains("(again -> there -> again)"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_cycle_that_closes_at_run_time_neither_deadlocks_nor_spins() {
    for (stream, action) in [("mid", memory("mid/{{.n}}")), ("demo", mqtt("in"))] {
        let gateway = with_demo().await;
        if stream == "mid" {
            gateway.rule("first", "SELECT * FROM demo", memory("mid/start"), Json::Null).await;
        }
        gateway.rule("echo", &format!("SELECT * FROM {stream}"), action, json!({"bufferLength": 2})).await;
        gateway.publish("in", numbered(0..300)).await;
        let status = gateway.status("echo").await;
        assert_eq!(status["droppedOnCycle"], 300);
        assert_eq!(status[format!("source_{stream}_0_records_in_total")], 33 * 300);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_sees_what_it_wrote_to_a_table_for_the_row_before() {
    let gateway = with_demo().await;
    gateway.sql(r#"CREATE TABLE totals () WITH (TYPE="memory", DATASOURCE="totals", KEY="id")"#).await;
    let sql =
        "SELECT demo.id, coalesce(totals.total, 0) + demo.n AS total FROM demo LEFT JOIN totals ON demo.id = totals.id";
    gateway.rule("sum", sql, memory("totals"), Json::Null).await;
    gateway.publish("in", (1..=100).map(|n| json!({"id": "a", "n": n}))).await;
    assert_eq!(gateway.sql("SELECT total FROM totals").await, json!({"rows": [{"total": 5050}]}));
}

#[tokio::test(start_paused = true)]
async fn a_table_is_written_before_a_stream_on_its_topic_sees_the_row() {
    let gateway = with_demo().await;
    gateway.sql(r#"CREATE TABLE latest () WITH (TYPE="memory", DATASOURCE="mid/a", KEY="id")"#).await;
    gateway.rule("first", "SELECT * FROM demo", memory("mid/a"), Json::Null).await;
    gateway.rule("second", "SELECT latest.* FROM mid JOIN latest ON mid.id = latest.id", mqtt("out"), Json::Null).await;
    for row in [json!({"id": 1, "a": 1, "b": 2}), json!({"id": 1, "a": 3})].iter().cycle().take(1000) {
        gateway.publish("in", [row.clone()]).await;
        assert_eq!(gateway.take("out"), std::slice::from_ref(row));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_table_is_loaded_before_the_first_row_is_joined_and_once() {
    let gateway = with_demo().await;
    std::fs::write(gateway.path("sites.json"), Json::from(numbered(0..3000)).to_string()).unwrap();
    gateway.sql(r#"CREATE TABLE sites () WITH (DATASOURCE="sites.json")"#).await;
    gateway.send("in", &[json!({"k": 2999}).to_string()], true).await;
    gateway.rule("join", "SELECT sites.n FROM demo JOIN sites ON demo.k = sites.n", mqtt("out"), Json::Null).await;
    settle().await;
    gateway.post("/rules/join/restart").await;
    gateway.publish("in", [json!({"k": 5})]).await;
    assert_eq!(gateway.take("out"), [json!({"n": 2999}), json!({"n": 5})]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_payload_costs_only_itself_and_is_kept_with_its_reason() {
    let gateway = with_demo().await;
    gateway.rule("relay", "SELECT * FROM demo", mqtt("out"), Json::Null).await;
    gateway.send("in", &["\u{feff}{\"n\": 0}".into(), "{\"n\": ".into(), "{\"n\": 1}".into()], false).await;
    settle().await;
    assert_eq!(gateway.take("out"), numbered(0..2));
    assert_eq!(gateway.status("relay").await["source_demo_0_exceptions_total"], 1);
    let errors = gateway.get("/rules/relay/errors").await;
    assert!(errors["recent"][0]["reason"].as_str().unwrap().contains("JSON"), "{errors}");
}

/// A file sink whose folder cannot be made, until [`clear_the_way`].
async fn with_a_blocked_sink(limits: Limits, qos: u8) -> Gateway {
    let gateway = Gateway::with_limits(limits).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    let sink = json!({"file": {"path": "archive/out.lines", "rollingNamePattern": "none", "rollingCount": 1, "sendSingle": true}});
    gateway.rule("archive", "SELECT * FROM demo", sink, json!({"qos": qos})).await;
    gateway.rule("alarm", "SELECT n FROM demo", mqtt("alarm"), Json::Null).await;
    std::fs::write(gateway.path("archive"), "in the way").unwrap();
    gateway
}

async fn clear_the_way(gateway: &Gateway) -> Vec<i64> {
    std::fs::remove_file(gateway.path("archive")).unwrap();
    pass(Duration::from_secs(10)).await;
    let text = std::fs::read_to_string(gateway.path("archive/out.lines")).unwrap();
    text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["n"].as_i64().unwrap()).collect()
}

fn bulky(numbers: std::ops::Range<i64>) -> Vec<String> {
    numbers.map(|n| json!({"n": n, "padding": "x".repeat(1000)}).to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_is_down_silences_no_other_rule_and_catches_up_after_a_restart() {
    let mut gateway = with_a_blocked_sink(Limits::default(), 0).await;
    gateway.publish("in", numbered(0..3000)).await;
    assert_eq!(gateway.take("alarm"), numbered(0..3000));
    assert_eq!(gateway.status("archive").await["sink_file_0_0_connection_status"], -1);
    gateway.restart().await;
    gateway.publish("in", numbered(3000..3010)).await;
    assert_eq!(clear_the_way(&gateway).await, Vec::from_iter(0..3010));
}

#[tokio::test(start_paused = true)]
async fn at_its_quota_a_rule_of_qos_0_sheds_its_oldest_and_says_so() {
    let gateway = with_a_blocked_sink(Limits { outbox_bytes: 1 << 20, ..Limits::default() }, 0).await;
    gateway.send("in", &bulky(0..6000), false).await;
    settle().await;
    assert_eq!(gateway.take("alarm").len(), 6000);
    let status = gateway.status("archive").await;
    let written = clear_the_way(&gateway).await;
    assert!(status["sink_file_0_0_last_exception"].as_str().unwrap().contains("limits.outbox_bytes"));
    assert_eq!(status["sink_file_0_0_dropped_total"], 6000 - written.len());
    assert!(written.is_sorted() && written.last() == Some(&5999));
}

#[tokio::test(start_paused = true)]
async fn at_its_quota_a_rule_of_qos_1_waits_is_named_and_still_stops_without_loss() {
    let gateway = with_a_blocked_sink(Limits { outbox_bytes: 1 << 20, ..Limits::default() }, 1).await;
    let rows = bulky(0..6000);
    let operator = async {
        pass(Duration::from_secs(1)).await;
        assert_eq!(gateway.status("alarm").await["heldUpBy"], "archive");
        gateway.post("/rules/archive/restart").await;
        clear_the_way(&gateway).await
    };
    let ((), written) = tokio::join!(gateway.send("in", &rows, false), operator);
    assert_eq!(written, Vec::from_iter(0..6000));
}

#[tokio::test(start_paused = true)]
async fn two_files_are_read_at_one_pace_in_event_time() {
    let gateway = Gateway::with_limits(Limits { state_bytes: 400_000, ..Limits::default() }).await;
    // At an equal pace in rows, the sparse file would soon be far ahead.
    for (name, step) in [("dense", 1), ("sparse", 10)] {
        let rows: Json = (0..60_000).step_by(step).map(|ts| json!({"ts": ts * 1000})).collect();
        std::fs::write(gateway.path(name), rows.to_string()).unwrap();
        gateway
            .sql(&format!(r#"CREATE STREAM {name} () WITH (TYPE="file", DATASOURCE="{name}", TIMESTAMP="ts")"#))
            .await;
    }
    let join = "SELECT d.ts FROM dense d JOIN sparse s ON d.ts = s.ts";
    for (sql, pairs) in [(format!("{join} WITHIN 1s"), 6000), (format!("{join} GROUP BY TUMBLINGWINDOW(ss, 10)"), 5998)]
    {
        gateway.rule("pairs", &sql, json!({"nop": {"sendSingle": true}}), json!({"isEventTime": true})).await;
        settle().await;
        let status = gateway.status("pairs").await;
        assert_eq!((&status["message"], &status["sink_nop_0_0_records_out_total"]), (&json!("done"), &json!(pairs)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_interval_down_samples_a_stream_before_its_rules_filter_it() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM slow () WITH (DATASOURCE="in", EXTRA='{"interval": "1h"}')"#).await;
    gateway.rule("all", "SELECT n FROM slow", mqtt("all"), json!({})).await;
    gateway.rule("one", "SELECT n FROM slow WHERE n = 1", mqtt("one"), json!({})).await;
    gateway.publish("in", numbered(0..5)).await;
    pass(Duration::from_secs(3 * 3600)).await;
    assert_eq!((gateway.take("all"), gateway.take("one")), (vec![json!({"n": 4})], vec![]));

    for (options, words) in [
        (r#"EXTRA='{"interval": 2000, "mergeField": "id"}'"#, "merge_agg(*) with GROUP BY TUMBLINGWINDOW(ms, 2000)"),
        (r#"EXTRA='{"interval": 2000}', PARTITION_KEY="id""#, "keeps one row of all keys"),
    ] {
        gateway.sql(&format!(r#"CREATE OR REPLACE STREAM other () WITH (DATASOURCE="in", {options})"#)).await;
        let refusal =
            gateway.refusal("PUT /rules/r", json!({"sql": "SELECT * FROM other", "actions": [mqtt("out")]})).await;
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn streams_on_one_topic_read_an_embedded_payload_by_their_own_columns() {
    let gateway = Gateway::start().await;
    let extra = r#"{"payloadField": "p", "payloadFormat": "delimited"}"#;
    for (name, columns) in [("a", "x bigint, y bigint"), ("b", "u string, v float")] {
        gateway.sql(&format!("CREATE STREAM {name} ({columns}) WITH (DATASOURCE='in', EXTRA='{extra}')")).await;
        gateway.rule(name, &format!("SELECT * FROM {name}"), mqtt(name), json!({})).await;
    }
    gateway.publish("in", [json!({"p": "1,2"})]).await;
    assert_eq!(gateway.take("a"), [json!({"x": 1, "y": 2})]);
    assert_eq!(gateway.take("b"), [json!({"u": "1", "v": 2})]);
}
