//! What history records of running rules, and the routes that show and delete it.

use std::time::Duration;

use brooklet_core::data::{Entry, Value};
use brooklet_engine::history::{Selection, Series};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

const MINUTE: Duration = Duration::from_secs(60);

async fn gateway_with_rule() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s () WITH (DATASOURCE='in/#')").await;
    gateway.rule("r", "SELECT n * 10 AS n FROM s WHERE n > 0", mqtt("out"), json!({})).await;
    gateway
}

fn numbers(gateway: &Gateway, series: Series) -> Vec<i64> {
    let mut numbers = Vec::new();
    for batch in gateway.engine.history().read(&series, Selection::default()) {
        numbers.extend(batch.unwrap().events().filter_map(|event| event.row.get("n").and_then(Value::as_i64)));
    }
    numbers
}

fn input(gateway: &Gateway, stream: &str) -> Vec<i64> {
    numbers(gateway, Series::Stream(stream.into()))
}

fn results(gateway: &Gateway, rule: &str) -> Vec<i64> {
    numbers(gateway, Series::Results(rule.into()))
}

/// Each stream and then each rule that has a history, with its retention.
async fn recorded(gateway: &Gateway) -> String {
    let overview = gateway.get("/history").await;
    let all = ["streams", "rules"].into_iter().flat_map(|kind| overview[kind].as_array().unwrap());
    let shown = all.map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["retention"].as_str().unwrap()));
    Vec::from_iter(shown).join(", ")
}

#[tokio::test(start_paused = true)]
async fn input_is_recorded_once_with_its_topic_time_and_faults_however_many_rules_read_it() {
    let gateway = gateway_with_rule().await;
    gateway.rule("other", "SELECT n FROM s WHERE n = 1", mqtt("other"), json!({})).await;
    let sent = gateway.engine.settings().clock.now();
    gateway.send("in/7", &[r#"{"n":0}"#.into(), "no JSON".into(), r#"{"n":2}"#.into()], false).await;
    settle().await;

    let mut reader = gateway.engine.history().read(&Series::Stream("s".into()), Selection::default());
    let batch = reader.next().unwrap().unwrap();
    assert!(matches!(batch.entry(1), Entry::Fault(_)));
    let last = batch.events().last().unwrap().envelope;
    assert_eq!(last.time, sent);
    assert_eq!(last.meta.unwrap().get("topic"), Some("in/7".into()));
    assert_eq!(input(&gateway, "s"), [0, 2]);
    assert_eq!(results(&gateway, "r"), [20]);
    assert_eq!(gateway.get("/history").await["streams"][0]["rows"], 3);
}

#[tokio::test(start_paused = true)]
async fn options_decide_what_is_recorded_and_for_how_long() {
    let gateway = Gateway::start().await;
    let streams = "
        CREATE STREAM plain () WITH (DATASOURCE='plain');
        CREATE STREAM cheap () WITH (DATASOURCE='cheap');
        CREATE STREAM private () WITH (DATASOURCE='private', HISTORY='off');
        CREATE STREAM brief () WITH (DATASOURCE='brief', HISTORY='90m');
        CREATE STREAM inner1 () WITH (TYPE='memory', DATASOURCE='inner');
        CREATE STREAM inner2 () WITH (TYPE='memory', DATASOURCE='inner', HISTORY='30d')";
    gateway.sql(streams).await;
    for stream in ["plain", "private", "brief", "inner1", "inner2"] {
        gateway.rule(&format!("of_{stream}"), &format!("SELECT * FROM {stream}"), mqtt("out"), json!({})).await;
    }
    // It is durable all the same, since it feeds rules that are.
    gateway.rule("of_cheap", "SELECT * FROM cheap", memory("inner"), json!({"qos": 0})).await;
    gateway.publish("cheap", numbered(0..2)).await;
    assert_eq!(
        recorded(&gateway).await,
        "brief 90m, inner2 30d, plain 7d, of_brief 90m, of_inner1 7d, of_inner2 30d, of_plain 7d"
    );
    assert_eq!(input(&gateway, "inner2"), [0, 1]);

    let refusal = |sql: &str| gateway.refusal("POST /sql", json!({"sql": sql}));
    assert!(refusal("CREATE STREAM x () WITH (DATASOURCE='x', HISTORY='7')").await.contains("a duration such as"));
    assert!(refusal("CREATE TABLE x () WITH (TYPE='mqtt', HISTORY='1d')").await.contains("only a stream"));
}

#[tokio::test(start_paused = true)]
async fn a_replay_after_a_power_cut_doubles_neither_input_nor_results() {
    for seed in 0..8 {
        let mut gateway = gateway_with_rule().await;
        for round in 0..3 {
            gateway.publish("in/1", numbered(round * 6..round * 6 + 3)).await;
            pass(Duration::from_millis(300 * seed)).await;
            gateway.publish("in/1", numbered(round * 6 + 3..round * 6 + 6)).await;
            gateway.crash(seed).await;
            settle().await;
        }
        assert_eq!(input(&gateway, "s"), Vec::from_iter(0..18), "seed {seed}");
        assert_eq!(results(&gateway, "r"), Vec::from_iter((1..18).map(|n| n * 10)), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_a_gap_and_an_edit_is_not_and_a_retained_message_is_recorded_once() {
    let mut gateway = gateway_with_rule().await;
    gateway.rule("sum", "SELECT acc_sum(n) AS n FROM s", mqtt("out"), json!({})).await;
    gateway.send("in/1", &[r#"{"n":1}"#.into()], true).await;
    pass(MINUTE).await;
    gateway.rule("r", "SELECT n FROM s", mqtt("out"), json!({})).await;
    gateway.post("/rules/r/stop").await;
    pass(MINUTE).await;
    let overview = gateway.get("/history").await;
    assert_eq!(overview["streams"][0]["gaps"], json!([]));
    assert_eq!(overview["rules"][0]["recording"], false);

    gateway.post("/rules/sum/stop").await;
    let stopped = gateway.engine.settings().clock.now();
    pass(MINUTE).await;
    gateway.post("/rules/sum/start").await;
    gateway.restart().await;
    settle().await;
    assert_eq!(input(&gateway, "s"), [1]);
    let gap = json!({"since": stopped, "until": stopped + 60_000});
    assert_eq!(gateway.get("/history").await["streams"][0]["gaps"][0], gap);

    let warnings = |since| {
        let selection = Selection { since: Some(since), ..Selection::default() };
        gateway.engine.history().warnings(&Series::Stream("s".into()), selection, &TimeZone::UTC)
    };
    let all = warnings(START - 1);
    assert!(all[0].contains("reaches back only to 2030-01-01T00:00:00"), "{all:?}");
    assert!(all[1].contains("may lack rows from 2030-01-01T00:02:00"), "{all:?}");
    assert_eq!(warnings(gateway.engine.settings().clock.now()), Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn history_outlasts_a_redefinition_but_not_a_drop() {
    let mut gateway = gateway_with_rule().await;
    let redefinition = |options: &str| json!({"sql": format!("CREATE STREAM s () WITH ({options})")});
    gateway.publish("in/1", numbered(1..2)).await;
    gateway.ok("PUT /streams/s", redefinition("DATASOURCE='new', HISTORY='1d'")).await;
    gateway.publish("new", numbered(2..3)).await;
    gateway.ok("PUT /streams/s", redefinition("DATASOURCE='new', HISTORY='off'")).await;
    gateway.publish("new", numbered(3..4)).await;
    assert_eq!(input(&gateway, "s"), [1, 2]);
    assert_eq!(results(&gateway, "r"), [10, 20]);
    assert_eq!(recorded(&gateway).await, "s 1d, r 1d");

    gateway.ok("DELETE /rules/r", Json::Null).await;
    assert_eq!(recorded(&gateway).await, "s 1d");
    gateway.sql("DROP STREAM s; CREATE STREAM s () WITH (DATASOURCE='new')").await;
    gateway.crash(0).await;
    assert_eq!(recorded(&gateway).await, "");
}

#[tokio::test(start_paused = true)]
async fn deleted_history_stays_deleted_and_recording_goes_on() {
    let mut gateway = gateway_with_rule().await;
    gateway.publish("in/1", numbered(1..3)).await;
    gateway.ok("DELETE /history/streams/s", Json::Null).await;
    gateway.crash(0).await;
    gateway.publish("in/1", numbered(3..4)).await;
    assert_eq!(input(&gateway, "s"), [3]);
    assert_eq!(results(&gateway, "r"), [10, 20, 30]);

    gateway.ok("DELETE /history", Json::Null).await;
    assert_eq!(gateway.get("/history").await["bytes"], 0);
    assert_eq!(gateway.http("DELETE /history/rules/absent", Json::Null).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn history_expires_by_itself_and_the_gateway_then_writes_nothing() {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s () WITH (DATASOURCE='in', HISTORY='10m')").await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..5)).await;
    pass(9 * MINUTE).await;
    assert_eq!(input(&gateway, "s").len(), 5);
    pass(5 * MINUTE).await;
    assert_eq!(gateway.get("/history").await["bytes"], 0);
    let syncs = gateway.disk.syncs();
    pass(30 * MINUTE).await;
    assert_eq!(gateway.disk.syncs(), syncs);
}

#[tokio::test(start_paused = true)]
async fn results_that_may_hold_the_servers_variables_stay_restricted_after_an_edit() {
    let mut gateway = gateway_with_rule().await;
    gateway.rule("keyed", "SELECT props('key') AS k FROM s", mqtt("out"), json!({})).await;
    gateway.rule("keyed", "SELECT n FROM s", mqtt("out"), json!({})).await;
    gateway.restart().await;
    let is_restricted = |rule: &str| gateway.engine.history().is_restricted(&Series::Results(rule.into()));
    assert!(is_restricted("keyed"));
    assert!(!is_restricted("r"));
}
