//! No rule can change a file that definitions are read from.

use std::time::Duration;

use serde_json::json;

use super::gateway::{Gateway, mqtt, pass};
use super::rule_files::save;

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    assert_eq!(save(&gateway, &[("s.sql", "CREATE STREAM s () WITH (DATASOURCE='in')")]).await, "");
    gateway
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_names_such_a_file_is_refused() {
    let gateway = gateway().await;
    for path in ["init.json", "data/x/../INIT.json", "schemas/protobuf/a.proto", "rules/a.json", "rules/deep/a.SQL"] {
        let rule = json!({"sql": "SELECT * FROM s", "actions": [{"file": {"path": path}}]});
        assert!(gateway.refusal("PUT /rules/r", rule).await.contains("no rule may change it"), "{path}");
    }
    gateway.rule("r", "SELECT * FROM s", json!({"file": {"path": "rules/readings.csv"}}), json!({})).await;
}

#[tokio::test(start_paused = true)]
async fn a_row_that_names_such_a_file_fails_alone() {
    let gateway = gateway().await;
    gateway
        .rule("r", "SELECT * FROM s", json!({"file": {"path": "{{.id}}.json", "sendSingle": true}}), json!({}))
        .await;
    gateway.publish("in", [json!({"id": "init"}), json!({"id": "pump"})]).await;
    pass(Duration::from_secs(5)).await;
    assert!(gateway.path("pump.json").exists() && !gateway.path("init.json").exists());
    assert!(gateway.get("/rules/r/errors").await.to_string().contains("no rule may change it"));
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_rule_file_is_guarded_where_its_link_leads() {
    let gateway = gateway().await;
    std::fs::create_dir(gateway.path("shared")).unwrap();
    std::fs::write(gateway.path("one.txt"), "[]").unwrap();
    std::os::unix::fs::symlink(gateway.path("shared"), gateway.path("rules/more")).unwrap();
    std::os::unix::fs::symlink(gateway.path("one.txt"), gateway.path("rules/one.json")).unwrap();
    assert_eq!(save(&gateway, &[]).await, "");
    for path in ["shared/a.json", "one.txt"] {
        let rule = json!({"sql": "SELECT * FROM s", "actions": [{"file": {"path": path}}]});
        assert!(gateway.refusal("PUT /rules/r", rule).await.contains("no rule may change it"), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_moves_no_file_into_the_place_of_one() {
    let gateway = gateway().await;
    std::fs::write(gateway.path("drop.json"), "[{\"n\": 1}]").unwrap();
    let extra = json!({"actionAfterRead": 2, "moveTo": "rules"});
    gateway.sql(&format!("CREATE STREAM f () WITH (TYPE='file', DATASOURCE='drop.json', EXTRA='{extra}')")).await;
    gateway.rule("r", "SELECT * FROM f", mqtt("out"), json!({})).await;
    pass(Duration::from_secs(60)).await;
    assert_eq!(gateway.take("out"), [json!({"n": 1})]);
    assert!(gateway.path("drop.json").exists() && !gateway.path("rules/drop.json").exists());
}
