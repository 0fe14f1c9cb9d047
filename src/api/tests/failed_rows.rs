//! Failed rows: in a rule's errors, and on its dead-letter topic.

use brooklet_core::secrets::{HIDDEN, Secrets};
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, settle};
use crate::ekuiper::status;

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM demo () WITH (DATASOURCE="in/#");
               CREATE STREAM typed (n BIGINT) WITH (DATASOURCE="in/#");
               CREATE TABLE assets () WITH (TYPE="memory", DATASOURCE="assets", KEY="id");
               INSERT INTO assets (id, site) VALUES (1, 'north')"#,
        )
        .await;
    gateway
}

#[tokio::test(start_paused = true)]
async fn an_error_has_its_stage_and_its_row() {
    let gateway = gateway().await;
    let row = json!({"id": 1, "n": "x"});
    let joined = json!({"id": 1, "n": "x", "site": "north"});
    let cases = [
        ("SELECT n FROM typed", mqtt("out"), "preprocessor", &row),
        ("SELECT * FROM demo WHERE n > 1", mqtt("out"), "filter", &row),
        ("SELECT n * 2 FROM demo", mqtt("out"), "project", &row),
        ("SELECT sum(n) FROM demo GROUP BY COUNTWINDOW(5)", mqtt("out"), "window", &row),
        ("SELECT * FROM demo JOIN assets ON n * 2 = assets.id", mqtt("out"), "join", &row),
        ("SELECT n * 2, site FROM demo JOIN assets ON demo.id = assets.id", mqtt("out"), "project", &joined),
        ("SELECT n FROM demo", memory("assets"), "sink memory", &json!({"n": "x"})),
        ("SELECT * FROM demo", mqtt("out/{{index .n 9}}"), "sink mqtt", &row),
    ];
    for (sql, action, stage, failed) in cases {
        gateway.rule("r", sql, action, json!({"deadLetter": "dead"})).await;
        gateway.publish("in", [row.clone()]).await;
        let mut error = gateway.get("/rules/r/errors").await["recent"].as_array().unwrap().last().unwrap().clone();
        assert_eq!((&error["stage"], &error["row"]), (&json!(stage), failed), "{sql}");
        error["rule"] = json!("r");
        assert_eq!(gateway.take("dead"), [error], "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_does_not_decode_is_kept_whole_only_on_the_topic() {
    let gateway = gateway().await;
    let payload = "x".repeat(5000);
    gateway.rule("r", "SELECT * FROM demo", mqtt("out"), json!({"deadLetter": "dead/{{.stage}}"})).await;
    gateway.send("in/7", &[payload.clone(), r#"{"n": 1}"#.into()], false).await;
    settle().await;
    assert_eq!(gateway.take("out"), [json!({"n": 1})]);
    let letters = gateway.take("dead/source");
    assert_eq!((letters.len(), &letters[0]["row"]), (1, &json!({"topic": "in/7", "payload": payload})));
    assert!(letters[0]["time"].as_i64() >= Some(START));
    let kept = &gateway.get("/rules/r/errors").await["recent"][0]["row"]["payload"];
    assert_eq!(*kept, format!("{}…", &payload[..64]));
}

#[tokio::test(start_paused = true)]
async fn dead_letters_can_feed_another_rule_and_none_is_lost_in_a_burst() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM failed () WITH (TYPE="memory", DATASOURCE="failed")"#).await;
    gateway.rule("collect", "SELECT row.k AS k FROM failed", mqtt("collected"), json!({"bufferLength": 4})).await;
    gateway.rule("r", "SELECT n * 2 FROM demo", memory("doubled"), json!({"deadLetter": memory("failed")})).await;
    gateway.publish("in", (0..3000).map(|k| json!({"n": "x", "k": k}))).await;
    assert_eq!(gateway.take("collected"), Vec::from_iter((0..3000).map(|k| json!({"k": k}))));
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_fails_on_its_own_dead_letters_comes_to_an_end() {
    let gateway = gateway().await;
    gateway.rule("r", "SELECT stage * 2 FROM demo", mqtt("out"), json!({"deadLetter": "in/dead"})).await;
    gateway.publish("in", [json!({"stage": "x"})]).await;
    assert_eq!(gateway.take("in/dead").len(), 32);
    assert_eq!(gateway.status("r").await["droppedOnCycle"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_option_that_cannot_work_is_refused() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM failed () WITH (TYPE="memory", DATASOURCE="failed")"#).await;
    let cases = [
        (json!(true), "must be an MQTT topic"),
        (json!([memory("a")]), "must be an MQTT topic"),
        (json!({"log": {}, "nop": {}}), "must be an MQTT topic"),
        (json!("dead/#"), "in `deadLetter`"),
        (json!({"mqt": {}}), "did you mean `mqtt`"),
        (memory("failed"), "cycle"),
    ];
    for (option, expected) in cases {
        let rule = json!({"sql": "SELECT * FROM failed", "actions": [mqtt("out")], "options": {"deadLetter": option}});
        let refusal = gateway.refusal("PUT /rules/r", rule).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert_eq!(gateway.ok("GET /rules", Json::Null).await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn the_password_of_a_dead_letter_action_is_masked_and_outlasts_an_edit() {
    let gateway = gateway().await;
    let action = json!({"mqtt": {"topic": "dead", "username": "u", "password": "hunter2"}});
    gateway.rule("r", "SELECT * FROM demo", mqtt("out"), json!({"deadLetter": action})).await;
    let shown = gateway.get("/rules/r").await;
    assert_eq!(shown["options"]["deadLetter"]["mqtt"]["password"], HIDDEN);
    gateway.ok("PUT /rules/r", shown).await;
    assert!(status::rule_json(&gateway.engine, "r", Secrets::Shown).unwrap().contains("hunter2"));
}
