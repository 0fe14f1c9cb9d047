//! The rule option `warmUp`.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};
use super::past::wait_until;

const RUNNING_TOTAL: &str = "SELECT acc_count(n) AS rows, acc_sum(n) AS total FROM input";

/// `input` is recorded, because a rule copies it to the memory stream `copies`.
async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM input () WITH (DATASOURCE="in/+"); CREATE STREAM copies ()"#).await;
    gateway.rule("copy", "SELECT * FROM input", memory("copies"), json!({})).await;
    gateway
}

fn warm_up(length: &str) -> Json {
    json!({"warmUp": length})
}

/// The count and the sum in the last result.
fn last_total(gateway: &Gateway) -> [f64; 2] {
    let last = gateway.take("out").pop().unwrap();
    ["rows", "total"].map(|name| last[name].as_f64().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_new_rule_starts_from_its_share_of_history_and_sends_none_of_it() {
    for stream in ["input", "copies"] {
        let mut gateway = gateway().await;
        gateway.publish("in/a", numbered(100..102)).await;
        wait_until(&gateway, 90).await;
        gateway.publish("in/a", numbered(1..4)).await;
        gateway.rule("total", &RUNNING_TOTAL.replace("input", stream), mqtt("out"), warm_up("1h")).await;
        settle().await;
        assert_eq!(gateway.take("out"), Vec::<Json>::new());
        gateway.publish("in/a", numbered(4..5)).await;
        assert_eq!(last_total(&gateway), [4.0, 10.0], "{stream}");

        // State that is kept is not filled again.
        gateway.restart().await;
        gateway.post("/rules/total/restart").await;
        gateway.publish("in/a", numbered(5..6)).await;
        assert_eq!(last_total(&gateway), [5.0, 15.0], "{stream}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_resets_the_state_fills_it_again() {
    let gateway = gateway().await;
    let counting = |window: &str| format!("SELECT sum(n) AS s FROM input GROUP BY {window}");
    gateway.rule("sum", &counting("COUNTWINDOW(100)"), mqtt("out"), warm_up("1h")).await;
    for minute in [1, 4, 6, 7] {
        wait_until(&gateway, minute).await;
        gateway.publish("in/a", numbered(minute..minute + 1)).await;
    }
    gateway.rule("sum", &counting("TUMBLINGWINDOW(mi, 5)"), mqtt("out"), warm_up("1h")).await;
    gateway.publish("in/a", numbered(8..9)).await;
    wait_until(&gateway, 11).await;
    assert_eq!(gateway.take("out"), [json!({"s": 21})]);
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_history_raised_waits_for_a_live_reading() {
    let gateway = gateway().await;
    let hot = |id: &str, temp: i64| json!({"id": id, "temp": temp});
    wait_until(&gateway, 1).await;
    gateway.publish("in/a", [hot("still", 90), hot("recovered", 90)]).await;
    wait_until(&gateway, 30).await;
    let sql = "SELECT id, alert_since() AS since FROM input ALERT BY id WHEN temp > 80 FOR 10 MINUTES";
    gateway.rule("hot", sql, mqtt("out"), warm_up("1h")).await;
    wait_until(&gateway, 40).await;
    assert_eq!(gateway.take("out"), Vec::<Json>::new());

    gateway.publish("in/a", [hot("recovered", 20), hot("still", 91), hot("still", 92), hot("still", 20)]).await;
    let change = |state: &str| json!({"alert": state, "id": "still", "since": START + 60_000});
    assert_eq!(gateway.take("out"), [change("raised"), change("cleared")]);
}

#[tokio::test(start_paused = true)]
async fn a_retained_message_counts_once() {
    let gateway = gateway().await;
    gateway.send("in/old", &[r#"{"n": 100}"#.to_owned()], true).await;
    wait_until(&gateway, 90).await;
    gateway.send("in/recent", &[r#"{"n": 10}"#.to_owned()], true).await;
    settle().await;
    gateway.rule("total", RUNNING_TOTAL, mqtt("out"), warm_up("1h")).await;
    gateway.publish("in/a", numbered(1..2)).await;
    assert_eq!(last_total(&gateway), [3.0, 111.0]);
}

/// The rule is cut off as soon as it has been accepted, with its history unread or half read.
#[tokio::test(start_paused = true)]
async fn a_crash_or_a_stop_during_the_warm_up_loses_and_repeats_nothing() {
    const RECORDED: i64 = 20_000;
    for seed in 0..4 {
        let mut gateway = gateway().await;
        gateway.publish("in/a", numbered(0..RECORDED)).await;
        pass(Duration::from_secs(5)).await;
        gateway.rule("total", RUNNING_TOTAL, mqtt("out"), warm_up("1h")).await;
        if seed % 2 == 0 {
            gateway.crash(seed).await;
        } else {
            gateway.send("in/a", &[r#"{"n": 0}"#.to_owned()], false).await;
            gateway.restart().await;
        }
        gateway.publish("in/a", numbered(RECORDED..RECORDED + 1)).await;
        pass(Duration::from_secs(5)).await;
        let rows = RECORDED + 1 + seed as i64 % 2;
        assert_eq!(last_total(&gateway), [rows as f64, (RECORDED * (RECORDED + 1) / 2) as f64], "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_that_cannot_be_had_is_refused_or_warned_of() {
    let gateway = gateway().await;
    let rule = |sql: &str, options: Json| json!({"sql": sql, "actions": [mqtt("out")], "options": options});
    let refusal = gateway.refusal("PUT /rules/r", rule(RUNNING_TOTAL, json!({"warmUp": "1h", "qos": 0}))).await;
    assert!(refusal.contains("`warmUp` needs history"), "{refusal}");

    gateway.sql(r#"CREATE STREAM private () WITH (DATASOURCE="private", HISTORY="off")"#).await;
    let cases = [
        ("SELECT * FROM input", "`warmUp` has no effect"),
        ("SELECT lag(n) FROM private", "`warmUp` reads nothing of `private`"),
        (RUNNING_TOTAL, "less than its `warmUp` to start from: the history of"),
    ];
    for (sql, warning) in cases {
        gateway.ok("PUT /rules/r", rule(sql, warm_up("24h"))).await;
        let status = gateway.status("r").await.to_string();
        assert!(status.contains(warning), "{status}");
    }
}
