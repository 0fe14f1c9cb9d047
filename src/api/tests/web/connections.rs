use super::site::{Port, Site};
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

#[tokio::test]
async fn a_connection_is_named_used_changed_and_dropped() {
    let mut gateway = Gateway::forwarding(mqtt("unused"), json!({})).await;
    let cloud = Gateway::start().await;
    let props = json!({"server": format!("tcp://{}", cloud.listen().await), "username": "gw", "password": "s3cret"});
    let definition = json!({"id": "Cloud", "typ": "mqtt", "props": props});
    let created = gateway.http("POST /connections", definition.clone()).await;
    assert_eq!((created.status, created.text.as_str()), (201, "success"));
    assert!(gateway.refusal("POST /connections", definition).await.contains("already been created"));
    gateway.restart().await;
    let shown = json!({"server": props["server"], "username": "gw", "password": "[HIDDEN]"});
    let expected = json!([{"id": "Cloud", "typ": "mqtt", "props": shown, "isNamed": true, "status": "connected"}]);
    until("it is reached", async || gateway.get("/connections").await == expected).await;

    gateway.stream("mqtt", "down", json!({"connectionSelector": "Cloud"})).await;
    gateway.rule("down", "SELECT * FROM s", mqtt("unused"), json!({})).await;
    let action = json!({"mqtt": {"connectionSelector": "mqtt.Cloud", "topic": "out", "sendSingle": true}});
    gateway.rule("r", "SELECT * FROM input", action, json!({})).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(cloud.output(1).await, numbered(0..1));
    assert_eq!(gateway.get("/connections/Cloud").await["refCount"], 2);
    let all = gateway.get("/connections?forceAll=true").await;
    let ids: Vec<_> = all.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect();
    assert_eq!(ids, ["Cloud", "down/sink_mqtt_0", "r/source_input"]);
    let edit = json!({"typ": "mqtt", "props": shown});
    for call in ["PUT /connections/Cloud", "DELETE /connections/Cloud"] {
        assert!(gateway.refusal(call, edit.clone()).await.contains("rule references [down r]"));
    }

    gateway.post("/rules/down/stop").await;
    gateway.post("/rules/r/stop").await;
    gateway.ok("PUT /connections/Cloud", edit).await;
    let stored = gateway.engine.catalog().conf_keys().shown(
        brooklet_engine::ConfKind::Connections,
        "mqtt",
        brooklet_core::secrets::Secrets::Shown,
    );
    assert_eq!(stored["Cloud"], props);
    gateway.ok("DELETE /connections/Cloud", Json::Null).await;
    assert_eq!(gateway.http("GET /connections/Cloud", Json::Null).await.status, 400);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_concurrent_requests_for_one_id_only_one_creates_it() {
    let gateway = Gateway::start().await;
    // An id is one connection's across all types.
    let types = ["rest", "redis", "nats", "sql", "rest", "redis", "nats", "sql"];
    let requests = types.map(|typ| gateway.http("POST /connections", json!({"id": "c", "typ": typ})));
    let replies = futures_util::future::join_all(requests).await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort();
    assert_eq!(statuses, [201, 400, 400, 400, 400, 400, 400, 400]);
    gateway.ok("DELETE /connections/c", Json::Null).await;
    assert_eq!(gateway.get("/connections").await, json!([]));
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn a_redis_subscription_is_listed() {
    let gateway = Gateway::start().await;
    let silent = Port::reserve();
    gateway.stream("redisSub", "levels", json!({"address": silent.address(), "channels": ["levels"]})).await;
    gateway.rule("r", "SELECT * FROM s", json!({"nop": {}}), json!({})).await;
    let all = gateway.get("/connections?forceAll=true").await;
    assert!(all[0]["id"] == "r/source_s" && all[0]["typ"] == "redisSub" && all[1].is_null(), "{all}");
}

#[tokio::test]
async fn one_that_cannot_be_reached_says_why() {
    let gateway = Gateway::start().await;
    let silent = Port::reserve();
    let site = Site::start(|_| ());
    gateway.ok("POST /connections", json!({"id": "c", "typ": "websocket", "props": {"addr": silent.address()}})).await;
    let shown = gateway.get("/connections/c").await;
    assert!(shown["status"] == "disconnected" && shown["err"].as_str().unwrap().contains("refused"), "{shown}");

    gateway.ok("PUT /connections/c", json!({"typ": "rest", "props": {"url": site.url("/d/{{.id}}")}})).await;
    let all = gateway.get("/connections").await;
    assert!(all[0]["typ"] == "rest" && all[0]["status"] == "connected" && all[1].is_null(), "{all}");
    assert_eq!(site.calls(1).await, ["HEAD /"]);
}

#[tokio::test]
async fn a_definition_that_cannot_work_is_refused() {
    let gateway = Gateway::start().await;
    for (definition, expected) in [
        (json!({"id": "c"}), "needs an `id` and a `typ`"),
        (json!({"id": "a/b", "typ": "mqtt"}), "cannot be a connection's id"),
        (json!({"id": "c", "typ": "nng"}), "`nng`"),
        (json!({"id": "c", "typ": "mqtt", "props": {"protocolVersion": "9"}}), "`protocolVersion`"),
        (json!({"id": "c", "typ": "redis", "props": {"db": "first"}}), "`db` must be a whole number"),
    ] {
        let refusal = gateway.refusal("POST /connections", definition).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_users_of_a_connection_are_known_without_planning_their_rules() {
    let gateway = Gateway::start().await;
    gateway.ok("POST /connections", json!({"id": "local", "typ": "mqtt", "props": {}})).await;
    gateway.sql(r#"CREATE STREAM s () WITH (TYPE="memory", DATASOURCE="in")"#).await;
    let action = json!({"mqtt": {"topic": "out", "connectionSelector": "local"}});
    gateway.rule("r", "SELECT * FROM s", action, json!({})).await;
    // The rule runs on, but can no longer be planned.
    gateway.ok("DELETE /streams/s?force=true", json!(null)).await;

    assert_eq!(gateway.get("/connections/local").await["refCount"], 1);
    assert!(gateway.refusal("DELETE /connections/local", json!(null)).await.contains("rule references [r]"));
}
