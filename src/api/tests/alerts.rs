//! Alerts in a whole gateway: across edits, restarts and changes to their tables.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, pass};

const SILENCE: &str =
    "SELECT a.id FROM readings r RIGHT JOIN assets a ON r.id = a.id ALERT BY a.id WHEN SILENT FOR 60s";

async fn with_readings() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="in")"#).await;
    gateway
}

impl Gateway {
    /// The alerts of the next `seconds`, as `raised a`.
    async fn alerts_within(&self, seconds: u64) -> Vec<String> {
        pass(Duration::from_secs(seconds)).await;
        let text = |value: &Json| value.as_str().unwrap().to_owned();
        self.take("out").iter().map(|row| format!("{} {}", text(&row["alert"]), text(&row["id"]))).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_alert_outlasts_a_restart_a_power_cut_and_an_edit_of_its_threshold() {
    let mut gateway = with_readings().await;
    let sql = |most| format!("SELECT id FROM readings ALERT BY id WHEN t > {most} FOR {most} ROWS");
    let reading = |t: i64| json!({"id": "a", "t": t});
    let options = json!({"qos": 1, "checkpointInterval": "1s"});
    gateway.rule("warm", &sql(2), mqtt("out"), options.clone()).await;
    gateway.publish("in", [reading(9)]).await;
    gateway.restart().await;
    gateway.publish("in", [reading(9)]).await;
    assert_eq!(gateway.alerts_within(5).await, ["raised a"]);
    gateway.crash(3).await;
    gateway.rule("warm", &sql(3), mqtt("out"), options).await;
    gateway.publish("in", [9, 9, 9, 3].map(reading)).await;
    assert_eq!(gateway.alerts_within(5).await, ["cleared a"]);
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_rule_is_stopped_is_no_silence() {
    let gateway = with_readings().await;
    gateway.sql(r#"CREATE TABLE assets () WITH (TYPE="memory", KEY="id")"#).await;
    gateway.rule("silent", SILENCE, mqtt("out"), json!({})).await;
    gateway.ok("POST /tables/assets/import", "id\na\nb".into()).await;
    assert!(gateway.alerts_within(59).await.is_empty());
    gateway.publish("in", [json!({"id": "a"})]).await;
    assert_eq!(gateway.alerts_within(2).await, ["raised b"]);

    gateway.post("/rules/silent/stop").await;
    pass(Duration::from_secs(3600)).await;
    gateway.post("/rules/silent/start").await;
    assert!(gateway.alerts_within(59).await.is_empty());
    assert_eq!(gateway.alerts_within(2).await, ["raised a"]);
    gateway.publish("in", [json!({"id": "b"})]).await;
    gateway.sql("DELETE FROM assets WHERE id = 'a'").await;
    assert_eq!(gateway.alerts_within(4).await, ["cleared b", "withdrawn a"]);
}

#[tokio::test(start_paused = true)]
async fn a_dictionary_a_mutable_stream_or_a_link_lists_the_devices() {
    let mutable = |name| {
        format!(
            "CREATE MUTABLE STREAM {name} (id string) PRIMARY KEY id SETTINGS ttl_seconds = 600; INSERT INTO {name} VALUES ('a')"
        )
    };
    for definition in [
        "CREATE DICTIONARY assets (id string) PRIMARY KEY id SOURCE(FILE(PATH 'assets.csv' FORMAT 'CSVWithNames')) LAYOUT(HASHED())".to_owned(),
        mutable("assets"),
        mutable("first") + "; CREATE LINK assets TO first",
    ] {
        let gateway = with_readings().await;
        std::fs::write(gateway.path("assets.csv"), "ID\na\n").unwrap();
        gateway.sql(&definition).await;
        gateway.rule("silent", SILENCE, mqtt("out"), json!({})).await;
        assert_eq!(gateway.alerts_within(61).await, ["raised a"], "{definition}");
    }
}
