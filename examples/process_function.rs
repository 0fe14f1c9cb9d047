//! Enriches the events of a durable queue in a Rust function, from a reference table that is switched
//! while the rule runs, and writes each match to another queue exactly once.

use brooklet::{BoxError, Engine, Message, Output};
use serde_json::json;

fn lookup_join(message: &Message, output: &mut Output) -> Result<(), BoxError> {
    if let Some(name) = message.state("reference")?.and_then(|row| row.get("name")?.as_str()) {
        output.emit(json!({"key": message.key()["key"], "name": name}))?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let engine = Engine::builder().data_folder(folder.path()).function("lookup_join", lookup_join).open().await?;
    engine
        .execute(
            r#"CREATE STREAM events (key int64) WITH (TYPE="queue");
             CREATE STREAM enriched (key int64, name string) WITH (TYPE="queue");
             CREATE MUTABLE STREAM reference_v1 (key int64, name string) PRIMARY KEY key;
             CREATE MUTABLE STREAM reference_v2 (key int64, name string) PRIMARY KEY key;
             INSERT INTO reference_v1 VALUES (1, 'valve-v1');
             INSERT INTO reference_v2 VALUES (1, 'valve-v2');
             CREATE LINK reference TO reference_v1"#,
        )
        .await?;
    let rule = json!({
        "id": "enrich",
        "sql": "SELECT process('lookup_join', events.key) FROM events LEFT JOIN reference ON events.key = reference.key",
        "actions": [{"queue": {"queue": "enriched"}}],
    });
    engine.create_rule(rule).await?;
    let mut enriched = engine.subscribe("shown")?;
    let show = json!({"id": "show", "sql": "SELECT * FROM enriched", "actions": [{"memory": {"topic": "shown"}}]});
    engine.create_rule(show).await?;

    // Key 2 has no state, so the function emits nothing for it.
    engine.execute("INSERT INTO events VALUES (2), (1)").await?;
    let before = enriched.recv().await;

    engine.execute("CREATE OR REPLACE LINK reference TO reference_v2").await?;
    engine.execute("INSERT INTO events VALUES (1)").await?;
    let rows = json!([before, enriched.recv().await]);
    assert_eq!(rows, json!([{"key": 1, "name": "valve-v1"}, {"key": 1, "name": "valve-v2"}]));

    println!("{rows}");
    Ok(engine.shutdown().await?)
}
