//! Chains rules through memory topics: one fills a lookup table, and another joins readings with it.

use brooklet::{Engine, Error};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let engine = Engine::in_memory().await?;
    engine
        .execute(
            r#"CREATE STREAM settings () WITH (TYPE="memory", DATASOURCE="home/+/settings");
               CREATE STREAM readings () WITH (TYPE="memory", DATASOURCE="home/+/reading");
               CREATE TABLE limits () WITH (TYPE="memory", DATASOURCE="limits", KIND="lookup", KEY="id");"#,
        )
        .await?;
    let remember = json!({
        "id": "remember",
        "sql": "SELECT id, target + 5 AS highest FROM settings",
        "actions": [{"memory": {"topic": "limits"}}],
    });
    let alarm = json!({
        "id": "alarm",
        "sql": "SELECT id, heat, highest FROM readings JOIN limits ON readings.id = limits.id WHERE heat > highest",
        "actions": [{"memory": {"topic": "alarms/{{.id}}"}}],
    });
    engine.create_rule(remember).await?;
    engine.create_rule(alarm).await?;
    let mut limits = engine.subscribe("limits")?;
    let mut alarms = engine.subscribe("alarms/#")?;

    // A table has a row before any subscriber to its topic sees that row.
    engine.publish("home/boiler/settings", json!({"id": "boiler", "target": 60})).await?;
    limits.recv().await;
    // The table is no part of the rule that filled it.
    engine.delete_rule("remember").await?;

    engine.publish_all("home/boiler/reading", [62, 70].map(|heat| json!({"id": "boiler", "heat": heat}))).await?;
    let alarm = json!(alarms.recv_with_topic().await);
    assert_eq!(alarm, json!(["alarms/boiler", {"id": "boiler", "heat": 70, "highest": 65}]));

    println!("{alarm}");
    engine.shutdown().await
}
