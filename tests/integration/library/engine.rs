//! Time is paused, so a timeout passes only once every task waits.

use std::time::Duration;

use brooklet::{BoxError, Engine, Message, Output, Subscription};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::assert_fails;

const TIMEOUT: Duration = Duration::from_secs(60);
const DDL: &str = r#"CREATE STREAM IF NOT EXISTS stream ();
    CREATE TABLE IF NOT EXISTS meta () WITH (TYPE="memory", DATASOURCE="meta", KEY="id")"#;

fn rule(sql: &str) -> Value {
    json!({"id": "rule", "sql": sql, "actions": [{"memory": {"topic": "out"}}]})
}

async fn start(engine: &Engine, sql: &str) -> Subscription {
    engine.execute(DDL).await.unwrap();
    engine.put_rule("rule", rule(sql)).await.unwrap();
    engine.subscribe("out").unwrap()
}

/// Publishes the rows, and compares all that comes out until the engine is idle.
async fn check(engine: &Engine, out: &mut Subscription, rows: Value, expected: Value) {
    engine.publish_all("stream", rows.as_array().unwrap()).await.unwrap();
    let mut results = Vec::new();
    while let Ok(Some(row)) = timeout(TIMEOUT, out.recv()).await {
        results.push(row);
    }
    assert_eq!(json!(results), expected);
}

fn repeat_site(message: &Message, output: &mut Output) -> Result<(), BoxError> {
    let site = message.state("m")?.map(|row| &row["site"]);
    for _ in 0..message.row()["times"].as_u64().expect("a count") {
        output.emit(json!({"key": message.key(), "site": site}))?;
    }
    message.row().get("state").map(|name| message.state(name.as_str().unwrap_or_default())).transpose()?;
    Ok(())
}

const PROCESS: &str = "SELECT process('repeat_site', stream.id) FROM stream LEFT JOIN meta m ON stream.id = m.id";

#[tokio::test(start_paused = true)]
async fn two_engines_share_nothing() {
    let first = Engine::in_memory().await.unwrap();
    let second = Engine::in_memory().await.unwrap();
    let sql = "SELECT id, m.site FROM stream JOIN meta m ON id = m.id";
    let mut first_out = start(&first, sql).await;
    let mut second_out = start(&second, sql).await;
    let changed = first.execute("INSERT INTO meta (id, site) VALUES (1, 'north')").await.unwrap();
    assert_eq!(json!(changed), json!([{"changed": 1}]));
    check(&first, &mut first_out, json!([{"id": 1}, {"id": 2}]), json!([{"id": 1, "site": "north"}])).await;
    check(&second, &mut second_out, json!([{"id": 1}]), json!([])).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_takes_event_time_from_its_sql() {
    let engine = Engine::in_memory().await.unwrap();
    let sql = "SELECT count(*) AS n FROM stream GROUP BY TumblingWindow('5s') WITH (TIMESTAMP='ts', TIMEUNIT='ss')";
    let mut out = start(&engine, sql).await;
    check(&engine, &mut out, json!([{"ts": 1}, {"ts": 4}, {"ts": 60}]), json!([{"n": 2}])).await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_stopped_started_and_deleted() {
    let engine = Engine::in_memory().await.unwrap();
    let mut out = start(&engine, "SELECT n FROM stream").await;
    engine.stop_rule("rule").await.unwrap();
    assert_eq!(engine.rule_status("rule").unwrap()["status"], "stopped");
    check(&engine, &mut out, json!([{"n": 1}]), json!([])).await;
    engine.start_rule("rule").await.unwrap();
    check(&engine, &mut out, json!([{"n": 2}]), json!([{"n": 2}])).await;
    engine.delete_rule("rule").await.unwrap();
    assert_fails(engine.rule_status("rule"), "not found");
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_holds_up_the_publisher_and_loses_nothing() {
    let engine = Engine::in_memory().await.unwrap();
    let mut out = start(&engine, "SELECT n FROM stream").await;
    let unread = engine.subscribe("#").unwrap();
    let publisher = engine.clone();
    let mut publishing =
        tokio::spawn(async move { publisher.publish_all("stream", (0..10_000).map(|n| json!({"n": n}))).await });
    assert!(timeout(TIMEOUT, &mut publishing).await.is_err());
    drop(unread);
    assert!(timeout(TIMEOUT, &mut publishing).await.is_err());
    for n in 0..10_000 {
        assert_eq!(out.recv().await.unwrap()["n"], n);
    }
    publishing.await.unwrap().unwrap();
    assert_eq!(out.dropped(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_drains_into_a_full_subscription() {
    let engine = Engine::in_memory().await.unwrap();
    let mut out = start(&engine, "SELECT n FROM stream").await;
    engine.publish_all("stream", (0..2000).map(|n| json!({"n": n}))).await.unwrap();
    engine.shutdown().await.unwrap();
    for n in 0..2000 {
        assert_eq!(out.recv().await.unwrap()["n"], n);
    }
    assert_eq!(out.recv().await, None);
    assert_fails(engine.publish("stream", json!({})).await, "shut down");
    engine.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn dropping_the_engine_ends_its_tasks() {
    let engine = Engine::in_memory().await.unwrap();
    let mut out = start(&engine, "SELECT count(*) FROM stream GROUP BY TumblingWindow('1h')").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    assert!(tasks() > 0);
    drop(engine);
    assert_eq!((out.recv().await, tasks()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn a_data_folder_keeps_tables_and_rules_for_the_next_engine() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Engine::builder().data_folder(folder.path()).function("repeat_site", repeat_site).open();
    let first = open().await.unwrap();
    let _kept = start(&first, PROCESS).await;
    first.publish("meta", json!({"id": 1, "site": "north"})).await.unwrap();
    assert_fails(open().await, "in use");
    first.shutdown().await.unwrap();

    let second = open().await.unwrap();
    let mut out = second.subscribe("out").unwrap();
    check(&second, &mut out, json!([{"id": 1, "times": 1}]), json!([{"key": {"id": 1}, "site": "north"}])).await;
    second.shutdown().await.unwrap();

    let bare = Engine::open(folder.path()).await.unwrap();
    assert!(bare.rule_status("rule").unwrap()["message"].as_str().unwrap().contains("no process function"));
}

#[tokio::test(start_paused = true)]
async fn a_process_function_emits_any_number_of_rows_and_fails_alone() {
    let engine = Engine::builder().limit("state_bytes", 10_000).open().await.unwrap();
    engine.register_function("repeat_site", repeat_site);
    let mut out = start(&engine, PROCESS).await;
    engine.publish("meta", json!({"id": 1, "site": "north"})).await.unwrap();
    let north = json!({"key": {"id": 1}, "site": "north"});
    let unknown = json!({"key": {"id": 2}, "site": null});
    let rows = json!([{"id": 1, "times": 2}, {"id": 1, "times": 0}, {"id": 2, "times": 1}]);
    check(&engine, &mut out, rows, json!([north, north, unknown])).await;

    for (bad, reason) in [
        (json!({"times": "many"}), "`repeat_site` panicked: a count"),
        (json!({"times": 1, "state": "meta"}), r#"its joins are ["m"]"#),
        (json!({"times": u64::MAX}), "limits.state_bytes"),
    ] {
        check(&engine, &mut out, json!([bad, {"id": 1, "times": 1}]), json!([north])).await;
        let status = engine.rule_status("rule").unwrap();
        assert!(status.values().filter_map(Value::as_str).any(|text| text.contains(reason)), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_function_reads_whatever_a_link_points_to() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sites.csv");
    std::fs::write(&file, "id,site\n2,filed\n").unwrap();
    let engine = Engine::builder().file_root(folder.path()).function("repeat_site", repeat_site).open().await.unwrap();
    let ddl = format!(
        "CREATE MUTABLE STREAM live (id int64, site string) PRIMARY KEY id;
         INSERT INTO live VALUES (1, 'live');
         CREATE DICTIONARY filed (id int64, site string) PRIMARY KEY id
         SOURCE(FILE(PATH '{}' FORMAT 'CSVWithNames')) LAYOUT(HASHED()) LIFETIME(0);
         CREATE LINK sites TO live",
        file.display()
    );
    engine.execute(&ddl).await.unwrap();
    let mut out = start(&engine, &PROCESS.replace("meta", "sites")).await;
    let rows = || json!([{"id": 1, "times": 1}, {"id": 2, "times": 1}]);
    let sites = |one: Option<&str>, two: Option<&str>| json!([{"key": {"id": 1}, "site": one}, {"key": {"id": 2}, "site": two}]);
    check(&engine, &mut out, rows(), sites(Some("live"), None)).await;
    engine.execute("CREATE OR REPLACE LINK sites TO filed").await.unwrap();
    check(&engine, &mut out, rows(), sites(None, Some("filed"))).await;
}

#[tokio::test(start_paused = true)]
async fn mistakes_are_named() {
    let engine = Engine::builder().function("repeat_site", repeat_site).open().await.unwrap();
    engine.execute(DDL).await.unwrap();
    for (sql, words) in [
        ("SELECT process('enrich') FROM stream", "the known ones are repeat_site"),
        ("SELECT process(repeat_site) FROM stream", "name in quotes"),
        ("SELECT id, process('repeat_site') FROM stream", "must stand alone"),
        ("SELECT process('repeat_site', id + 1) FROM stream", "a key is made of columns"),
        ("SELECT process('repeat_site') FROM stream GROUP BY CountingWindow(2)", "one message at a time"),
    ] {
        assert_fails(engine.create_rule(rule(sql)).await, words);
    }
    let to_mqtt = r#"{"id": "up", "sql": "SELECT * FROM stream", "actions": [{"mqtt": {"topic": "up"}}]}"#;
    assert_fails(engine.create_rule(to_mqtt).await, "no MQTT broker");
    assert_fails(engine.publish("a/#", json!({})).await, "#");
    assert_fails(engine.publish("stream", 7).await, "not 7");
    assert_fails(engine.subscribe("a/#/b"), "#");
}
