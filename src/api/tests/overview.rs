//! What the web console is told.

use std::time::Duration;

use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, numbered, pass};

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
    let names = regex::Regex::new(r#""(?:\./)?([\w-]+\.(?:js|css|svg))""#).unwrap();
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

#[tokio::test(start_paused = true)]
async fn a_reader_of_some_of_a_writers_topics_is_not_given_its_whole_count() {
    let gateway = Gateway::start().await;
    gateway
        .sql(
            r#"CREATE STREAM raw () WITH (DATASOURCE="in");
               CREATE STREAM first () WITH (TYPE="memory", DATASOURCE="line/1")"#,
        )
        .await;
    gateway.rule("route", "SELECT * FROM raw", memory("line/{{.n}}"), json!({})).await;
    gateway.rule("one", "SELECT * FROM first", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..4)).await;
    expect![[r#"
        "memory line/1" -> "rule one": 1
        "mqtt in" -> "rule route": 4
        "rule one" -> "mqtt out": 1
        "rule route" -> "memory line/+": 4
        "memory line/+" -> "memory line/1": null
    "#]]
    .assert_eq(&edges(&gateway, "").await);
}

#[tokio::test(start_paused = true)]
async fn a_steady_rate_is_told_as_it_is_and_outlasts_a_stop() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM raw () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT * FROM raw", mqtt("out"), json!({})).await;
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    for _ in 0..20 {
        seconds.tick().await;
        gateway.publish("in", numbered(0..2)).await;
    }
    let is_two = |rate: &Json| (rate.as_f64().unwrap() - 2.0).abs() < 0.05;
    let rule = gateway.get("/overview").await["rules"][0].take();
    assert!(is_two(&rule["rowsInRate"]) && is_two(&rule["sentRate"]), "{rule}");

    gateway.post("/rules/r/stop").await;
    pass(Duration::from_secs(6)).await;
    assert_eq!(gateway.get("/overview").await["rules"][0]["rowsInRate"], 0.0);
    let throughput = gateway.get("/rules/r/throughput").await;
    let points = throughput["sources"][0]["points"].as_array().unwrap();
    assert!(is_two(&points[10]["rate"]), "{throughput}");
    assert_eq!(points.last().unwrap()["rate"], 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_check_says_where_a_fault_is_and_what_an_edit_would_cost() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM raw (n bigint) WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT acc_sum(n) AS total FROM raw", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..2)).await;
    let check = async |sql: &str, action: Json| {
        gateway.ok("POST /overview/check", json!({"id": "r", "sql": sql, "actions": [action]})).await
    };

    let in_sql = check("SELECT nothing(n) FROM raw", mqtt("out")).await;
    assert_eq!(in_sql["fault"]["path"], json!(["sql"]));
    assert_eq!(in_sql["fault"]["span"][0], 7);
    let in_action = check("SELECT n FROM raw", json!({"mqtt": {"topic": "out", "qos": 7}})).await;
    assert_eq!(in_action["fault"]["path"], json!(["actions", 0, "mqtt", "qos"]));
    let sound = check("SELECT n FROM raw", mqtt("out")).await;
    assert_eq!(sound["fault"], Json::Null);
    assert!(sound["stateLoss"].as_str().unwrap().contains("acc_sum(n)"), "{sound}");
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_declared_columns_has_those_that_it_has_carried() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM raw () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT * FROM raw", mqtt("out"), json!({})).await;
    gateway.publish("in", [json!({"temp": 1}), json!({"site": "a"})]).await;
    let raw = gateway.get("/overview/relations").await[0].take();
    assert_eq!(raw["columns"], json!([{"name": "temp", "type": null}, {"name": "site", "type": null}]));
    assert_eq!(raw["rules"], json!(["r"]));
}

#[tokio::test(start_paused = true)]
async fn a_table_without_declared_columns_has_those_of_its_rows() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="id")"#).await;
    gateway.ok("POST /tables/devices/rows", json!({"id": "a", "limit": 80})).await;
    let devices = gateway.get("/overview/relations").await[0].take();
    assert_eq!(devices["columns"], json!([{"name": "id", "type": null}, {"name": "limit", "type": null}]));
}

#[tokio::test(start_paused = true)]
async fn a_check_lists_the_columns_that_nothing_declares() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM loose () WITH (DATASOURCE="in")"#).await;
    gateway.sql(r#"CREATE STREAM strict (n bigint) WITH (DATASOURCE="in")"#).await;
    let undeclared = async |sql: &str| {
        let rule = json!({"id": "r", "sql": sql, "actions": [mqtt("out")]});
        gateway.ok("POST /overview/check", rule).await["undeclared"].take()
    };
    assert_eq!(undeclared("SELECT n AS m FROM loose").await, json!([{"name": "n", "inputs": ["loose"]}]));
    assert_eq!(undeclared("SELECT n FROM strict").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn the_main_properties_of_a_form_are_among_its_properties() {
    let gateway = Gateway::start().await;
    for connector in gateway.get("/overview/connectors").await.as_array().unwrap() {
        let Some(properties) = connector["sink"].as_array() else { continue };
        for name in connector["main"].as_array().unwrap() {
            assert!(properties.iter().any(|property| property["name"] == *name), "{}: {name}", connector["name"]);
        }
    }
}
