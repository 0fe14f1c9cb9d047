//! `POST /apply`.

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered};

const STREAM: &str = r#"CREATE STREAM s () WITH (DATASOURCE="${TOPIC:-in}");"#;
const TABLE: &str = r#"CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KEY="id");"#;
const ROWS: &str = "INSERT INTO sites (id, name) VALUES (1, 'north');";

fn rule(sql: &str) -> String {
    json!({"id": "r", "sql": sql, "actions": [mqtt("out")]}).to_string()
}

fn submission(sql: &[&str], rules: &str, mut flags: Json) -> Json {
    flags["files"] = json!({"a.json": rules, "b.sql": sql.join("\n")});
    flags
}

async fn apply(gateway: &Gateway, submission: Json) -> Vec<String> {
    let line = |it: &Json| ["action", "object", "name"].map(|key| it[key].as_str().unwrap()).join(" ");
    gateway.ok("POST /apply", submission).await["changes"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test(start_paused = true)]
async fn only_what_differs_is_touched() {
    let gateway = Gateway::start().await;
    let copy = rule("SELECT * FROM s");
    let all = |flags| submission(&[STREAM, TABLE, ROWS], &copy, flags);
    let first = ["create stream s", "create table sites", "create rule r", "insert table sites"];
    assert_eq!(apply(&gateway, all(json!({"dryRun": true}))).await, first);
    assert_eq!(gateway.get("/streams").await, json!([]));
    assert_eq!(apply(&gateway, all(json!({}))).await, first);

    gateway.sql("UPDATE sites SET name = 'edited'").await;
    let reformatted = format!("{:#}", serde_json::from_str::<Json>(&copy).unwrap());
    assert_eq!(apply(&gateway, submission(&[STREAM, TABLE, ROWS], &reformatted, json!({}))).await, [""; 0]);
    assert_eq!(gateway.sql("SELECT name FROM sites").await["rows"], json!([{"name": "edited"}]));

    assert_eq!(apply(&gateway, all(json!({"variables": {"TOPIC": "moved"}}))).await, ["update stream s"]);
    gateway.publish("moved", numbered(0..1)).await;
    assert_eq!(gateway.take("out"), numbered(0..1));
}

#[tokio::test(start_paused = true)]
async fn a_changed_secret_is_applied_but_not_shown() {
    let gateway = Gateway::start().await;
    let rule =
        json!({"id": "r", "sql": "SELECT * FROM s", "actions": [{"mqtt": {"topic": "out", "password": "${WORD}"}}]});
    for word in ["hunter2", "hunter3"] {
        let body = submission(&[STREAM], &rule.to_string(), json!({"variables": {"WORD": word}}));
        let reply = gateway.ok("POST /apply", body).await.to_string();
        assert!(reply.contains("${WORD}") && !reply.contains("hunter"), "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_fault_changes_nothing() {
    let gateway = Gateway::start().await;
    let copy = rule("SELECT * FROM s");
    for (sql, rules, cause) in [
        (&[STREAM, TABLE][..], rule("SELECT * FROM missing"), "a.json:1: rule `r`"),
        (&[STREAM, TABLE, "INSERT INTO sites (name) VALUES ('keyless')"], copy.clone(), "b.sql:3"),
        (
            &[STREAM, "CREATE MUTABLE STREAM m (id BIGINT) PRIMARY KEY id;", "INSERT INTO m VALUES ('x')"],
            copy.clone(),
            "b.sql:3",
        ),
        (&[STREAM], json!({"streams": {"s": "CREATE STREAM s ()"}}).to_string(), "also declared in a.json"),
        (&["CREATE STREAM s () WITH (DATASOURCE=\"${PATH}\")"], copy.clone(), "PATH is not set"),
        (&[], "[]".to_owned(), "check the path"),
    ] {
        let refusal = gateway.refusal("POST /apply", submission(sql, &rules, json!({"prune": true}))).await;
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!((gateway.get("/streams").await, gateway.get("/rules").await), (json!([]), json!([])), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn rows_are_deleted_only_when_that_is_asked_for() {
    let gateway = Gateway::start().await;
    apply(&gateway, submission(&[STREAM, TABLE, ROWS], &rule("SELECT * FROM s"), json!({}))).await;
    let rekeyed = TABLE.replace("KEY=\"id\"", "KEY=\"name\"");
    let volatile = TABLE.replace(");", ", PERSIST=\"false\");");
    for sql in [&[STREAM][..], &[STREAM, &rekeyed], &[STREAM, &volatile]] {
        let refusal = gateway.refusal("POST /apply", submission(sql, "[]", json!({"prune": true}))).await;
        assert!(refusal.contains("delete the rows of `sites` (1)"), "{refusal}");
    }
    let renamed = TABLE.replace("TABLE sites", "TABLE places");
    let changes = apply(&gateway, submission(&[STREAM, &renamed], "[]", json!({"prune": true}))).await;
    assert_eq!(changes, ["create table places", "drop table sites", "drop rule r"]);
    assert_eq!(gateway.sql("SELECT id FROM places").await["rows"], json!([{"id": 1}]));
    assert_eq!(
        apply(&gateway, submission(&[STREAM], "[]", json!({"prune": true, "deleteRows": true}))).await,
        ["drop table places"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_the_server_s_own_files_declare_or_use_is_left_alone() {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s ()").await;
    std::fs::create_dir(gateway.path("rules")).unwrap();
    std::fs::write(gateway.path("rules/own.json"), rule("SELECT * FROM s")).unwrap();
    let seeded = [TABLE, ROWS].map(|sql| sql.replace("sites", "own"));
    std::fs::write(gateway.path("rules/own.sql"), seeded.join("\n")).unwrap();
    gateway.folder.load().await.unwrap();
    let refusal = async |rules: &str, flags| gateway.refusal("POST /apply", submission(&[TABLE], rules, flags)).await;
    assert!(refusal("[]", json!({"prune": true})).await.contains("`s` cannot be pruned, because `r` uses it"));
    assert!(refusal(&rule("SELECT n FROM s"), json!({})).await.contains("own.json"));
    assert_eq!(
        apply(&gateway, submission(&["CREATE STREAM s ();", &seeded[0], &seeded[1]], "[]", json!({"prune": true})))
            .await,
        [""; 0]
    );
}
