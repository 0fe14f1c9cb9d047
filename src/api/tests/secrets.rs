//! Secrets stay out of every reply, and survive a round trip through one.

use axum::http::Method;
use serde_json::{Value as Json, json};

use super::access::call_of;
use super::gateway::{Gateway, settle};

const SECRET: &str = "s3cret";

/// Everything in it is named `x`, so that one name fills every route's path.
async fn gateway_with_secrets() -> Gateway {
    let gateway = Gateway::start().await;
    let extra = json!({"server": format!("tcp://a:{SECRET}@127.0.0.1:1"), "password": SECRET});
    gateway.sql(&format!("CREATE STREAM x () WITH (DATASOURCE='x', EXTRA='{extra}')")).await;
    gateway.ok("PUT /metadata/sources/x/confKeys/x", json!({"password": SECRET, "headers": {"X-Key": SECRET}})).await;
    gateway.ok("POST /connections", json!({"id": "x", "typ": "mqtt", "props": extra})).await;
    let actions = json!([{"log": {}}, {"mqtt": {"topic": "t", "server": "tcp://127.0.0.1:1", "password": SECRET}}]);
    gateway.ok("PUT /rules/x", json!({"sql": "SELECT * FROM x", "actions": actions, "triggered": false})).await;
    settle().await;
    gateway
}

async fn secrets_kept(gateway: &Gateway) -> usize {
    let export = gateway.http("POST /ruleset/export?secrets=true", Json::Null).await.text;
    let sets = gateway.http("GET /metadata/sources/yaml/x?secrets=true", Json::Null).await.text
        + &gateway.get("/connections/x?secrets=true").await["props"].to_string();
    assert!(!export.contains("[HIDDEN]") && !sets.contains("[HIDDEN]"), "{export} {sets}");
    (export + &sets).matches(SECRET).count()
}

#[tokio::test(start_paused = true)]
async fn no_route_that_reads_gives_a_secret_away() {
    let gateway = gateway_with_secrets().await;
    for route in super::super::routes().table.iter().filter(|route| route.method == Method::GET) {
        let call = call_of(route);
        // A route that streams has no end to wait for.
        let answer = tokio::time::timeout(std::time::Duration::from_secs(60), gateway.http(&call, Json::Null)).await;
        assert!(!answer.is_ok_and(|answer| answer.text.contains(SECRET)), "{call}");
    }
    let misshapen =
        json!({"id": "y", "sql": "SELECT * FROM x", "actions": [{"mqtt": {"topic": "t", "password": [SECRET]}}]});
    for (call, body) in [
        ("POST /ruleset/export", Json::Null),
        ("POST /data/export", json!(["x"])),
        ("POST /sql", json!({"sql": "DESCRIBE STREAM x; EXPLAIN STREAM x"})),
        ("POST /sql", json!({"sql": format!(r#"CREATE STREAM y () WITH (EXTRA='{{"token": "{SECRET}"')"#)})),
        ("POST /rules", misshapen.clone()),
        ("POST /rules/validate", misshapen),
    ] {
        let text = gateway.http(call, body).await.text;
        assert!(!text.contains(SECRET), "{call}: {text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_masked_definition_that_is_sent_back_keeps_its_secrets() {
    let mut gateway = gateway_with_secrets().await;
    assert_eq!(secrets_kept(&gateway).await, 7);
    let mut rule = gateway.get("/rules/x").await;
    assert_eq!(rule["actions"][1]["mqtt"]["password"], "[HIDDEN]");
    rule["actions"].as_array_mut().unwrap().remove(0);
    rule["actions"][0]["mqtt"]["topic"] = json!("u");
    gateway.ok("PUT /rules/x", rule.clone()).await;
    let set = gateway.get("/metadata/sources/yaml/x").await["x"].clone();
    gateway.ok("PUT /metadata/sources/x/confKeys/x", set.clone()).await;
    gateway.ok("PUT /connections/x", gateway.get("/connections/x").await).await;
    let export = gateway.ok("POST /ruleset/export", Json::Null).await;
    gateway.ok("PUT /streams/x", json!({"sql": export["streams"]["x"]})).await;
    let imported = gateway.http("POST /ruleset/import", json!({"content": export.to_string()})).await.text;
    assert_eq!(imported, "imported 1 streams, 0 tables and 1 rules");
    let bundle = gateway.get("/data/export").await;
    gateway.ok("POST /data/import", json!({"content": bundle.to_string()})).await;
    gateway.restart().await;
    assert_eq!(secrets_kept(&gateway).await, 7);

    rule["id"] = json!("copy");
    assert!(gateway.refusal("POST /rules", rule).await.contains("put the real secret"));
    assert!(
        gateway.refusal("POST /metadata/sources/connection/mqtt", set.clone()).await.contains("put the real secret")
    );
    assert!(gateway.refusal("PUT /metadata/sources/x/confKeys/copy", set).await.contains("put the real secret"));
    let elsewhere = Gateway::start().await.http("POST /ruleset/import", json!({"content": export.to_string()})).await;
    assert!(elsewhere.text.contains("x: put the real secret in the place of [HIDDEN]"), "{}", elsewhere.text);
}
