//! A definition runs with the values of its variables, and is shown and sent back as it was written.

use axum::http::Method;
use serde_json::{Value as Json, json};

use super::access::call_of;
use super::gateway::{Gateway, mqtt};

const SITE: &str = "v4lue' OR 'a' = 'a";
const STREAM: &str = r#"CREATE STREAM x () WITH (DATASOURCE='${TOPIC}', FORMAT='${FORMAT}', EXTRA='{"qos": ${QOS}, "password": "${WORD}"}')"#;
const QUERY: &str = "SELECT n FROM x WHERE site = '${SITE}' AND n > ${QOS}";

fn submission(files: Json) -> Json {
    let variables = json!({"SITE": SITE, "TOPIC": "v4lue/in", "WORD": "v4lue\\t\"", "QOS": "1", "FORMAT": "json"});
    json!({"files": files, "variables": variables})
}

/// Everything in it is named `x`, so that one name fills every route's path.
async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    let rule = json!({"id": "x", "sql": QUERY, "actions": [mqtt("out"), mqtt("${TOPIC}/copy")]});
    gateway.ok("POST /apply", submission(json!({"x.sql": STREAM, "x.json": rule.to_string()}))).await;
    gateway
}

async fn assert_runs(gateway: &Gateway) {
    gateway.publish("v4lue/in", [json!({"n": 2, "site": "other"}), json!({"n": 3, "site": SITE})]).await;
    assert_eq!(gateway.take("out"), [json!({"n": 3})]);
}

#[tokio::test(start_paused = true)]
async fn no_route_shows_the_value_of_a_variable() {
    let mut gateway = gateway().await;
    gateway.restart().await;
    assert_eq!(gateway.get("/rules/x").await["sql"], QUERY);
    assert_eq!(gateway.get("/streams/x").await["Options"]["datasource"], "${TOPIC}");
    for route in super::super::routes().table.iter().filter(|route| route.method == Method::GET) {
        let call = call_of(route);
        // A route that streams has no end to wait for.
        let answer = tokio::time::timeout(std::time::Duration::from_secs(60), gateway.http(&call, Json::Null)).await;
        let text = answer.map(|answer| answer.text).unwrap_or_default();
        assert!(!text.contains("v4lue"), "{call}: {text}");
    }
    for sql in ["DESCRIBE x", "EXPLAIN STREAM x", "EXPLAIN SELECT * FROM x"] {
        let text = gateway.sql(sql).await.to_string();
        assert!(!text.contains("v4lue"), "{text}");
    }
    assert!(gateway.get("/rules/x?secrets=true").await["sql"].as_str().unwrap().contains("v4lue"));
    assert_runs(&gateway).await;

    let broken = submission(json!({"y.sql": "CREATE STREAM y () WITH (DATASOURCE='${TOPIC}' oops)"}));
    let refusal = gateway.refusal("POST /apply", broken).await;
    assert!(refusal.contains("${TOPIC}") && !refusal.contains("v4lue"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_definition_that_is_sent_back_keeps_the_values_of_its_variables() {
    let mut gateway = gateway().await;
    let real = async |gateway: &Gateway| gateway.ok("POST /ruleset/export?secrets=true", Json::Null).await;
    let before = real(&gateway).await;
    let export = gateway.ok("POST /ruleset/export", Json::Null).await;
    gateway.ok("PUT /streams/x", json!({"sql": export["streams"]["x"]})).await;
    gateway.ok("PUT /rules/x", gateway.get("/rules/x").await).await;
    let imported = gateway.http("POST /ruleset/import", json!({"content": export.to_string()})).await.text;
    assert_eq!(imported, "imported 1 streams, 0 tables and 1 rules");
    gateway.ok("POST /data/import", json!({"content": gateway.get("/data/export").await.to_string()})).await;
    gateway.restart().await;
    assert_eq!(real(&gateway).await, before);
    gateway.ok("PUT /rules/x/tags", json!({"tags": ["a"]})).await;
    assert_eq!(gateway.get("/rules/x").await["sql"], QUERY);
    assert_runs(&gateway).await;

    let elsewhere = Gateway::start().await.http("POST /ruleset/import", json!({"content": export.to_string()})).await;
    assert_eq!(elsewhere.text.matches("the import lacks the value of ${").count(), 2, "{}", elsewhere.text);

    let rule = |sql: &str, action: Json| json!({"sql": sql, "actions": [action]});
    let with_another = rule("SELECT '${SITE}', '${PATH}' FROM x", mqtt("out"));
    assert!(gateway.refusal("PUT /rules/x", with_another).await.contains("the variable PATH is not set"));
    let copy = rule("SELECT * FROM x", json!({"mqtt": {"topic": "t", "password": "${WORD}"}}));
    assert!(gateway.refusal("PUT /rules/copy", copy).await.contains("put the real secret in the place of ${WORD}"));
    gateway.ok("PUT /rules/copy", rule("SELECT '${SITE}' AS a FROM x", mqtt("t"))).await;
    assert!(gateway.status("copy").await["warnings"].as_str().unwrap().contains("is taken as it stands"));
}

#[tokio::test(start_paused = true)]
async fn a_plan_shows_no_variable_that_has_quotes_and_backslashes() {
    let gateway = gateway().await;
    let rule = json!({"id": "y", "sql": "SELECT '${WORD}' AS a FROM x WHERE b = '${WORD}'", "actions": [mqtt("out")]});
    gateway.ok("POST /apply", submission(json!({"x.sql": STREAM, "y.json": rule.to_string()}))).await;
    let plan = gateway.http("GET /rules/y/explain", Json::Null).await.text;
    assert!(plan.contains("${WORD}") && !plan.contains("v4lue"), "{plan}");
}
