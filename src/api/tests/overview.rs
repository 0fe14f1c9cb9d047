//! What the web console is told.

use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, numbered};

async fn edges(gateway: &Gateway, query: &str) -> String {
    let flow = gateway.get(&format!("/overview/flow{query}")).await;
    let line = |edge: &Json| format!("{} -> {}: {}\n", edge["from"], edge["to"], edge["rows"]);
    flow["edges"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test(start_paused = true)]
async fn writers_point_at_whatever_reads_their_topics() {
    let gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM raw () WITH (DATASOURCE="in/#");
               CREATE STREAM routed () WITH (TYPE="memory", DATASOURCE="line/#");
               CREATE TABLE latest () WITH (TYPE="memory", DATASOURCE="line/+", KEY="n");
               CREATE TABLE limits (n bigint) WITH (TYPE="memory", DATASOURCE="line/all/limits", KEY="n");
               INSERT INTO limits (n) VALUES (1)"#,
        )
        .await;
    gateway.rule("route", "SELECT * FROM raw WHERE n > 0", memory("line/{{.n}}"), json!({})).await;
    gateway.rule("alert", "SELECT * FROM routed r JOIN limits l ON r.n = l.n", mqtt("out"), json!({})).await;
    gateway.publish("in/1", numbered(0..4)).await;
    expect![[r#"
        "memory line/#" -> "rule alert": 3
        "table limits" -> "rule alert": null
        "mqtt in/#" -> "rule route": 4
        "rule alert" -> "mqtt out": 1
        "rule route" -> "memory line/#": 3
        "rule route" -> "table latest": 3
    "#]]
    .assert_eq(&edges(&gateway, "").await);
    assert_eq!(edges(&gateway, "?rules=ale").await.lines().count(), 3);
    let limits =
        json!({"name": "limits", "kind": "keyed table", "key": ["n"], "columns": [["n", "bigint"]], "rows": 1});
    assert_eq!(gateway.get("/overview/tables").await[1], limits);
}

#[tokio::test(start_paused = true)]
async fn every_file_that_the_console_names_is_served() {
    let gateway = Gateway::start().await;
    let names = regex::Regex::new(r#""(?:\./)?(\w+\.(?:js|css|svg))""#).unwrap();
    let mut wanted = indexmap::IndexSet::from([String::new()]);
    let mut next = 0;
    while let Some(name) = wanted.get_index(next) {
        let answer = gateway.http(&format!("GET /ui/{name}"), Json::Null).await;
        assert_eq!(answer.status, 200, "{name}");
        assert!(answer.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'self'"));
        wanted.extend(names.captures_iter(&answer.text).map(|found| found[1].to_owned()));
        next += 1;
    }
    assert!(wanted.contains("layout.js"), "{wanted:?}");
    assert_eq!(gateway.http("GET /ui/..%2FCargo.toml", Json::Null).await.status, 404);
}
