//! Export and import of the whole catalog.

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, settle};
use super::rule_files::save;

fn stream(name: &str, options: &str) -> String {
    format!(r#"CREATE STREAM {name} () WITH (DATASOURCE="in"{options})"#)
}

fn relay(from: &str, to: Json) -> String {
    json!({"sql": format!("SELECT n FROM {from}"), "actions": [to]}).to_string()
}

fn content(document: &Json) -> Json {
    json!({"content": document.to_string()})
}

/// Its rule `named` cannot be made without its connection.
fn plant() -> Json {
    let through = json!({"mqtt": {"topic": "up", "connectionSelector": "local"}});
    json!({
        "streams": {"a": stream("a", ""), "b": stream("b", r#", CONF_KEY="slow""#)},
        "tables": {"sites": r#"CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KEY="n")"#},
        "rules": {"plain": relay("a", mqtt("out")), "named": relay("b", through)},
        "sourceConfig": {
            "mqtt": json!({"slow": {"qos": 0}, "spare": {"qos": 1}}).to_string(),
            "redis": json!({"cache": {"password": "s3cret"}}).to_string(),
        },
        "connectionConfig": {"mqtt": json!({"local": {"protocolVersion": "5"}}).to_string()},
        "nativePlugins": {},
        "Service": null,
    })
}

async fn with_plant() -> Gateway {
    let gateway = Gateway::start().await;
    assert_eq!(gateway.ok("POST /data/import", content(&plant())).await["ErrorMsg"], "");
    gateway
}

#[tokio::test(start_paused = true)]
async fn an_export_makes_another_gateway_the_same() {
    let mut first = with_plant().await;
    first.restart().await;
    let exported = first.get("/data/export?secrets=true").await;
    assert_eq!(exported["sourceConfig"], plant()["sourceConfig"]);
    let yaml = first.http("GET /v2/data/export?secrets=true", Json::Null).await.text;
    assert!(yaml.contains("sources.mqtt.slow:"), "{yaml}");
    for (call, body) in [("POST /data/import", content(&exported)), ("POST /v2/data/import", json!({"content": yaml}))]
    {
        let second = Gateway::start().await;
        second.ok(call, body).await;
        assert_eq!(second.get("/data/export?secrets=true").await, exported);
        second.publish("in", numbered(0..1)).await;
        assert_eq!((second.take("out").len(), second.take("up").len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_masked_export_goes_back_only_where_it_came_from() {
    let gateway = with_plant().await;
    let masked = gateway.get("/data/export").await;
    assert!(!masked.to_string().contains("s3cret"));
    gateway.ok("POST /data/import", content(&masked)).await;
    assert!(gateway.get("/data/export?secrets=true").await.to_string().contains("s3cret"));
    let refusal = Gateway::start().await.refusal("POST /data/import", content(&masked)).await;
    assert!(refusal.contains("redis.cache") && refusal.contains("real secret"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn an_import_that_fails_changes_nothing_and_names_each_item() {
    let mut gateway = with_plant().await;
    let before = gateway.get("/data/export").await;
    let bad = json!({
        "streams": {"c": stream("c", ""), "bus": stream("bus", r#", TYPE="neuron""#)},
        "rules": {"good": relay("c", mqtt("out")), "far": relay("c", json!({"zmq": {}}))},
        "sourceConfig": {"mqtt": r#"{"fast": {}}"#, "neuron": r#"{"default": {}}"#},
        "nativePlugins": {"sinks_tdengine": "{}"},
        "scripts": {"area": "{}"},
    });
    for call in ["POST /data/import", "POST /data/import?partial=1"] {
        let failures: Json = serde_json::from_str(&gateway.refusal(call, content(&bad)).await).unwrap();
        for (part, name, words) in [
            ("streams", "bus", "Neuron"),
            ("rules", "far", "ZeroMQ"),
            ("sourceConfig", "neuron.default", "Neuron"),
            ("nativePlugins", "sinks_tdengine", "plugins"),
            ("scripts", "area", "no function `area`"),
        ] {
            assert_eq!(failures[part].as_object().unwrap().len(), 1, "{failures}");
            assert!(failures[part][name].as_str().unwrap().contains(words), "{failures}");
        }
        assert_eq!(gateway.get("/data/import/status").await, failures);
    }
    for wrong in ["{", "[]", r#"{"rule": {"a": "b"}, "streams": {}}"#, r#"{"id": "a", "sql": "b"}"#, r#"{"rules": 1}"#]
    {
        gateway.refusal("POST /data/import", json!({"content": wrong})).await;
    }
    gateway.refusal("POST /data/import?partial=yes", content(&json!({}))).await;
    assert_eq!(gateway.get("/data/export").await, before);
    gateway.restart().await;
    assert_eq!(gateway.get("/data/export").await, before);
}

#[tokio::test(start_paused = true)]
async fn a_whole_import_deletes_the_rest_but_not_what_files_own_or_need() {
    let gateway = with_plant().await;
    let more = json!({"streams": {"c": stream("c", "")}});
    gateway.ok("POST /data/import?partial=1", content(&more)).await;
    assert_eq!(gateway.get("/streams").await, json!(["a", "b", "c"]));

    let filed = json!({"id": "filed", "sql": "SELECT n FROM c", "actions": [mqtt("out")]});
    assert_eq!(save(&gateway, &[("filed.json", &filed.to_string())]).await, "");
    gateway.ok("POST /data/import", content(&gateway.get("/data/export").await)).await;
    assert!(gateway.refusal("POST /data/import", content(&json!({}))).await.contains("filed"));
    gateway.ok("POST /data/import", content(&more)).await;
    let left = gateway.get("/data/export").await;
    assert_eq!((&left["streams"], &left["sourceConfig"]), (&more["streams"], &json!({})));
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!((gateway.take("out").len(), gateway.take("up").len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn some_rules_are_exported_with_what_they_need() {
    let gateway = with_plant().await;
    let some = gateway.ok("POST /data/export", json!(["named"])).await;
    let names = |part: &str| some[part].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(["streams", "tables", "rules", "connectionConfig"].map(names), ["b", "", "named", "mqtt"]);
    assert_eq!(some["sourceConfig"], json!({"mqtt": r#"{"slow":{"qos":0}}"#}));
    assert_eq!(gateway.http("POST /data/export", json!(["nmaed"])).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn an_import_in_the_background_reports_its_end_or_is_called_off() {
    let gateway = Gateway::start().await;
    let begin = async |bundle: Json| {
        let reply = gateway.ok("POST /async/data/import", content(&bundle)).await;
        format!("/async/task/{}", reply["id"].as_str().unwrap())
    };
    let outcome = async |task: &str| {
        settle().await;
        (gateway.get(task).await["status"].clone(), gateway.get("/streams").await)
    };
    let task = begin(plant()).await;
    gateway.post(&format!("{task}/cancel")).await;
    assert_eq!(outcome(&task).await, (json!("cancel"), json!([])));
    let task = begin(plant()).await;
    assert_eq!(outcome(&task).await, (json!("finish"), json!(["a", "b"])));
    assert!(gateway.refusal(&format!("POST {task}/cancel"), Json::Null).await.contains("too late"));
    let task = begin(json!({"streams": {"x": "CREATE"}})).await;
    assert_eq!(outcome(&task).await, (json!("error"), json!(["a", "b"])));
    assert!(gateway.get(&task).await["message"].as_str().unwrap().contains("`x` in streams"));
}

#[tokio::test(start_paused = true)]
async fn the_routes_of_what_is_lacking_say_so() {
    let gateway = Gateway::start().await;
    for (call, words) in [
        ("POST /plugins/sinks", "plugins are not supported"),
        ("GET /services", "external services"),
        ("PUT /metadata/sources/neuron/confKeys/default", "Neuron"),
        ("POST /metadata/sinks/connection/zmq", "ZeroMQ"),
    ] {
        assert!(gateway.refusal(call, json!({})).await.contains(words), "{call}");
    }
}

#[tokio::test(start_paused = true)]
#[cfg(feature = "protobuf")]
async fn the_schemas_in_the_data_folder_are_imported_once() {
    let mut gateway = Gateway::start().await;
    let folder = gateway.path("schemas/protobuf");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("plant@2.proto"), r#"syntax = "proto3"; message M {}"#).unwrap();
    gateway.restart().await;
    assert_eq!(gateway.get("/schemas/protobuf/plant").await["version"], "2");
    gateway.ok("DELETE /schemas/protobuf/plant", Json::Null).await;
    gateway.restart().await;
    assert_eq!(gateway.get("/schemas/protobuf").await, json!([]));
}
