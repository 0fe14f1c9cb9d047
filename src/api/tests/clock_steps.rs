//! The gateway's wall clock is set while rules run.

use std::time::Duration;

use brooklet_core::clock::{Clock, SettableClock};
use brooklet_core::data::{Batch, Envelope, Row, Value};
use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, pass, settle};

const HOUR: i64 = 3_600_000;

async fn start() -> (Gateway, &'static SettableClock) {
    let wall = SettableClock::new(START);
    let gateway = Gateway::with_clock(Limits::default(), Clock::Settable(wall)).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    (gateway, wall)
}

fn out() -> Json {
    json!({"mqtt": {"topic": "out", "sendSingle": true}})
}

async fn pass_seconds(seconds: u64) {
    pass(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_silence_lasts_as_long_whichever_way_the_clock_is_set() {
    for step in [HOUR, -HOUR] {
        let (gateway, wall) = start().await;
        let sql = "SELECT k, tstamp() - alert_since() AS lasted FROM demo ALERT BY k WHEN SILENT FOR 15 MINUTES";
        gateway.rule("silent", sql, out(), json!({})).await;
        gateway.publish("in", [json!({"k": 1})]).await;
        pass_seconds(300).await;
        wall.step(step);
        pass_seconds(599).await;
        assert_eq!(gateway.take("out"), Vec::<Json>::new(), "{step}");
        pass_seconds(2).await;
        assert_eq!(gateway.take("out"), [json!({"alert": "raised", "k": 1, "lasted": 900_000})], "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_wait_for_a_rule_during_a_step_find_their_partners() {
    for step in [HOUR, -HOUR] {
        let (gateway, wall) = start().await;
        gateway.sql(r#"CREATE STREAM early () WITH (TYPE="memory", DATASOURCE="early")"#).await;
        let sql = "SELECT early.n FROM early JOIN demo ON early.n = demo.n WITHIN 10s";
        gateway.rule("pairs", sql, out(), json!({})).await;
        let rows = Batch::of_rows([&Row::from_pairs([("n", Value::Int(1))])], Envelope::default());
        gateway.engine.publish_batch("early", rows).await.unwrap();
        wall.step(step);
        pass_seconds(5).await;
        gateway.publish("in", [json!({"n": 1})]).await;
        assert_eq!(gateway.take("out"), [json!({"n": 1})], "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_lives_for_its_ttl_over_a_step_and_a_restart() {
    for step in [HOUR, -HOUR] {
        let (mut gateway, wall) = start().await;
        gateway.sql("CREATE MUTABLE STREAM seen (id bigint) PRIMARY KEY (id) SETTINGS ttl_seconds = 600").await;
        gateway.sql("INSERT INTO seen (id) VALUES (1)").await;
        pass_seconds(100).await;
        wall.step(step);
        pass_seconds(100).await;
        gateway.restart().await;
        pass_seconds(399).await;
        assert_eq!(gateway.sql("SELECT id FROM table(seen)").await["rows"], json!([{"id": 1}]), "{step}");
        pass_seconds(2).await;
        assert_eq!(gateway.sql("SELECT id FROM table(seen)").await["rows"], json!([]), "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn cron_follows_the_new_time_and_a_duration_does_not() {
    let (gateway, wall) = start().await;
    gateway
        .rule("morning", "SELECT 'morning' AS rule FROM demo", out(), json!({"cron": "0 6 * * *", "duration": "1m"}))
        .await;
    gateway.rule("timed", "SELECT 'timed' AS rule FROM demo", out(), json!({"duration": "10m"})).await;
    wall.step(6 * HOUR);
    settle().await;
    gateway.publish("in", [json!({})]).await;
    assert_eq!(gateway.take("out").len(), 2);
    pass_seconds(601).await;
    gateway.publish("in", [json!({})]).await;
    assert_eq!(gateway.take("out"), Vec::<Json>::new());
}
