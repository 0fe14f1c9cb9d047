use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, settle};

fn reading(fields: &str) -> Json {
    json!({"name": "plant", "content": format!("syntax = \"proto3\"; message Reading {{ {fields} }}")})
}

#[tokio::test(start_paused = true)]
async fn a_schema_is_stored_replaced_and_dropped() {
    let mut gateway = Gateway::start().await;
    let first = reading("int32 id = 1;");
    let created = gateway.http("POST /schemas/protobuf", first.clone()).await;
    assert_eq!((created.status, created.text.as_str()), (201, "protobuf schema plant is created"));
    std::fs::write(gateway.path("line.proto"), r#"import "plant.proto"; message Line { repeated Reading all = 1; }"#)
        .unwrap();
    let file = format!("file://{}", gateway.path("line.proto").display());
    let updated = gateway.http("PUT /schemas/protobuf/line", json!({"file": file, "version": "2"})).await;
    assert_eq!(updated.text, "protobuf schema line is updated");

    for (call, body, expected) in [
        ("POST /schemas/protobuf", first.clone(), "already exists"),
        ("POST /schemas/custom", first.clone(), "the only type is protobuf"),
        ("POST /schemas/protobuf", json!({"name": "../a", "content": "message A {}"}), "letters, digits"),
        ("POST /schemas/protobuf", json!({"name": "a", "file": "file:///a.proto"}), "file_roots"),
        ("POST /schemas/protobuf", json!({"name": "a", "soFile": "a.so"}), "Go plugin"),
        ("PUT /schemas/protobuf/plant", reading("Missing id = 1;"), "'Missing' is not defined"),
        ("PUT /schemas/protobuf/other", first.clone(), "as in the path"),
        ("PUT /schemas/protobuf/line", json!({"content": "message A {}", "version": "1"}), "is older"),
        ("PUT /schemas/protobuf/line/upload", first.clone(), "multipart/form-data"),
        ("DELETE /schemas/protobuf/plan", Json::Null, "did you mean `plant`?"),
    ] {
        let message = gateway.refusal(call, body).await;
        assert!(message.contains(expected), "{call}: {message}");
    }

    gateway.crash(1).await;
    assert_eq!(gateway.get("/schemas/protobuf").await, json!(["line", "plant"]));
    let shown = json!({"type": "protobuf", "name": "plant", "content": first["content"]});
    assert_eq!(gateway.get("/schemas/protobuf/plant").await, shown);
    assert_eq!(gateway.http("DELETE /schemas/protobuf/line", Json::Null).await.text, "protobuf schema line is deleted");
    gateway.restart().await;
    assert_eq!(gateway.http("GET /schemas/protobuf/line", Json::Null).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn rules_read_and_write_messages_by_the_schema_that_they_started_with() {
    let gateway = Gateway::start().await;
    gateway
        .sql(r#"CREATE STREAM packed () WITH (DATASOURCE="packed", FORMAT="protobuf", SCHEMAID="plant.Reading")"#)
        .await;
    gateway.sql(r#"CREATE STREAM plain () WITH (DATASOURCE="plain")"#).await;
    // A durable rule would follow the next durable one that starts on its stream, since they share its log.
    let rule = json!({"sql": "SELECT * FROM packed", "actions": [mqtt("old")], "options": {"qos": 0}});
    assert!(gateway.refusal("PUT /rules/old", rule.clone()).await.contains("there is no schema `plant`"));
    gateway.ok("POST /schemas/protobuf", reading("int32 id = 1; string name = 2;")).await;
    gateway.ok("PUT /rules/old", rule).await;
    let pack = json!({"mqtt": {"topic": "packed", "format": "protobuf", "schemaId": "plant.Reading"}});
    gateway.rule("pack", "SELECT * FROM plain GROUP BY CountWindow(3)", pack, json!({})).await;
    gateway.ok("PUT /schemas/protobuf/plant", reading("int32 number = 1;")).await;
    gateway.rule("new", "SELECT number / 2 AS half FROM packed", mqtt("new"), json!({})).await;

    gateway.publish("plain", [json!({"id": 7, "name": "pump"}), json!({"id": "seven"}), json!({"id": 9})]).await;
    assert_eq!(gateway.take("packed"), [json!({"$text": "\x08\x07\x12\x04pump"}), json!({"$text": "\x08\x09"})]);
    assert_eq!(gateway.take("old"), [json!({"id": 7, "name": "pump"}), json!({"id": 9, "name": ""})]);
    assert_eq!(gateway.take("new"), [json!({"half": 3}), json!({"half": 4})]);
    assert!(gateway.get("/rules/pack/errors").await.to_string().contains("does not fit the type int32"));

    gateway.send("packed", &["\x12\x7f".to_owned(), "\x08\x02".to_owned()], false).await;
    settle().await;
    assert_eq!(gateway.take("new"), [json!({"half": 1})]);
    assert!(gateway.get("/rules/new/errors").await.to_string().contains("it is not a `Reading`"));
}

#[tokio::test(start_paused = true)]
async fn a_field_may_hold_a_message() {
    let gateway = Gateway::start().await;
    gateway.ok("POST /schemas/protobuf", reading("int32 id = 1;")).await;
    let within = json!({"payloadField": "data", "payloadFormat": "protobuf"});
    gateway.ok("PUT /metadata/sources/mqtt/confKeys/within", within).await;
    gateway.sql(r#"CREATE STREAM up () WITH (DATASOURCE="up", CONF_KEY="within", SCHEMAID="plant.Reading")"#).await;
    gateway.rule("unpack", "SELECT * FROM up", mqtt("out"), json!({})).await;
    gateway.publish("up", [json!({"port": 1, "data": "CJYB"})]).await;
    assert_eq!(gateway.take("out"), [json!({"port": 1, "id": 150})]);
}

#[tokio::test(start_paused = true)]
async fn a_bundle_carries_the_schemas_that_its_rules_need() {
    let gateway = Gateway::start().await;
    gateway.ok("PUT /schemas/protobuf/unused", json!({"content": "message A {}"})).await;
    gateway.ok("POST /schemas/protobuf", reading("int32 id = 1;")).await;
    let line = json!({"content": r#"import "plant.proto"; message Line { repeated Reading all = 1; }"#});
    gateway.ok("PUT /schemas/protobuf/line", line).await;
    gateway.sql(r#"CREATE STREAM lines () WITH (DATASOURCE="lines", FORMAT="protobuf", SCHEMAID="line.Line")"#).await;
    gateway.rule("unpack", "SELECT * FROM lines", mqtt("out"), json!({})).await;
    let bundle = gateway.ok("POST /data/export", json!(["unpack"])).await;
    assert_eq!(Vec::from_iter(bundle["Schema"].as_object().unwrap().keys()), ["protobuf_line", "protobuf_plant"]);

    let other = Gateway::start().await;
    let mut broken = bundle.clone();
    other.ok("PUT /schemas/protobuf/earlier", json!({"content": "message A {}"})).await;
    broken["rules"]["bad"] = r#"{"sql": "SELECT", "actions": [{"nop": {}}]}"#.into();
    assert_eq!(other.http("POST /data/import", json!({"content": broken.to_string()})).await.status, 400);
    assert_eq!(other.get("/schemas/protobuf").await, json!(["earlier"]));
    other.ok("POST /data/import", json!({"content": bundle.to_string()})).await;
    assert_eq!(other.get("/schemas/protobuf").await, json!(["line", "plant"]));
    other.send("lines", &["\x0a\x02\x08\x07".to_owned()], false).await;
    settle().await;
    assert_eq!(other.take("out"), [json!({"all": [{"id": 7}]})]);
}

#[tokio::test(start_paused = true)]
async fn a_proto_file_among_the_rule_files_is_a_schema() {
    let gateway = Gateway::start().await;
    std::fs::create_dir(gateway.path("rules")).unwrap();
    let save = async |name: &str, text: &str| {
        std::fs::write(gateway.path("rules").join(name), text).unwrap();
        gateway.folder.load().await.unwrap();
        gateway.send("packed", &["\x08\x07".to_owned()], false).await;
        settle().await;
        gateway.take("out")
    };
    save("plant.sql", r#"CREATE STREAM packed () WITH (DATASOURCE="packed", FORMAT="protobuf", SCHEMAID="plant.A")"#)
        .await;
    save("rule.json", &json!({"id": "unpack", "sql": "SELECT * FROM packed", "actions": [mqtt("out")]}).to_string())
        .await;
    assert_eq!(save("plant.proto", "message A { optional int32 id = 1; }").await, [json!({"id": 7})]);
    assert_eq!(save("plant.proto", "message A { optional int32 n = 1; }").await, [json!({"n": 7})]);
    assert_eq!(save("plant.proto", "message A {\n n = 1; }").await, [json!({"n": 7})]);
    assert!(gateway.folder.problems()[0].to_string().contains("plant.proto:2:"));
    assert!(gateway.refusal("DELETE /schemas/protobuf/plant", Json::Null).await.contains("change it there"));
    std::fs::remove_dir_all(gateway.path("rules")).unwrap();
    std::fs::create_dir(gateway.path("rules")).unwrap();
    gateway.folder.load().await.unwrap();
    assert_eq!(gateway.get("/schemas/protobuf").await, json!([]));
}
