use serde_json::{Value as Json, json};

use super::{connection_is, errors, feed, numbered, offer, send, wait_for_outage};
use crate::client::Client;
use crate::server::{Server, wait_until};
use crate::servers::{self, PASSWORD, Product};

fn at(redis: &servers::Server, mut props: Json) -> Json {
    props["addr"] = format!("127.0.0.1:{}", redis.port).into();
    props["password"] = PASSWORD.into();
    props
}

#[test]
#[ignore = "needs redis-server"]
fn the_sink_keeps_strings_and_lists() {
    let server = Server::started(None);
    let mut redis = servers::Server::start(Product::Redis);
    let sink = |id, props| feed(&server, id, &json!({"redis": at(&redis, props)}));
    sink("latest", json!({"db": 2, "field": "id", "rowkindField": "op", "fields": ["level"], "expiration": "1h"}));
    let rows = [json!({"id": "a\r\nFLUSHALL", "level": 1}), json!({"id": 7, "level": 2}), json!({"id": 8}), json!({})];
    send(&server, "latest", [&rows[..], &[json!({"id": 8, "op": "delete"})]].concat());
    assert_eq!(redis.run("SELECT 2\nDBSIZE\nGET 7\nEXPIRE 7 1 NX"), "OK\n2\n{\"level\":2}\n0\n");
    assert!(errors(&server, "latest").contains("the row has no `id`"));

    sink("columns", json!({"keyType": "multiple", "expiration": -1}));
    send(&server, "columns", vec![json!({"level": 21.5, "name": "pump", "tags": ["a"]})]);
    assert_eq!(redis.run("MGET level name tags\nTTL level"), "21.5\npump\n[\"a\"]\n-1\n");

    redis.run("SET log:b taken");
    sink("lists", json!({"key": "log:{{.site}}", "dataType": "list", "rowkindField": "op", "fields": ["id"]}));
    let row = |site, id, op| json!({"site": site, "id": id, "op": op});
    send(
        &server,
        "lists",
        vec![row("a", 1, "insert"), row("b", 2, "insert"), row("a", 3, "insert"), row("a", 1, "delete")],
    );
    assert_eq!(redis.run("LRANGE log:a 0 -1"), "{\"id\":3}\n");
    assert!(errors(&server, "lists").contains("WRONGTYPE"));

    sink("fixed", json!({"key": "log:b", "dataType": "list"}));
    offer(&server, "fixed", numbered(0..2));
    wait_for_outage(&server, "fixed");
    redis.run("DEL log:b");
    wait_until("the key of another type is waited out", || redis.run("LLEN log:b") == "2\n");

    sink("kinds", json!({"key": "kinds", "dataType": "list", "rowkindField": "action"}));
    let change = |id, action| json!({"id": id, "action": action});
    let writes = [json!({"id": 1}), change(2, "insert"), change(3, "upsert")];
    let deletes = [change(1, "delete"), change(2, "delete"), change(9, "delete")];
    send(&server, "kinds", [writes, deletes].concat());
    assert_eq!(redis.run("LRANGE kinds 0 -1"), "{\"action\":\"upsert\",\"id\":3}\n");

    sink("all", json!({"key": "all", "dataType": "list"}));
    send(&server, "all", numbered(0..500));
    redis.run("CONFIG SET maxmemory 1");
    Client::connect(server.mqtt_port).publish("all", numbered(500..1000), false);
    wait_for_outage(&server, "all");
    redis.kill();
    Client::connect(server.mqtt_port).publish("all", numbered(1000..3000), false);
    redis.restart();
    wait_until("all rows are pushed", || redis.run("LLEN all") == "3000\n");
    let stored: Vec<Json> = redis.run("LRANGE all 0 -1").lines().rev().map(|it| it.parse().unwrap()).collect();
    assert_eq!(stored, numbered(0..3000));
}

#[test]
#[ignore = "needs redis-server"]
fn published_messages_reach_a_subscriber() {
    let server = Server::started(None);
    let mut redis = servers::Server::start(Product::Redis);
    server.ok("PUT /metadata/sources/redisSub/confKeys/plant", &at(&redis, json!({"channels": ["alarms", "line.*"]})));
    server.sql(r#"CREATE STREAM heard () WITH (TYPE="redisSub", CONF_KEY="plant")"#);
    let action = json!({"mqtt": {"topic": "heard", "qos": 1, "sendSingle": true}});
    server.rule("heard", "SELECT id, meta(channel) AS channel FROM heard", &action);
    wait_until("it has subscribed", || redis.run("PUBSUB NUMPAT") == "2\n");
    let listener = Client::subscribed(server.mqtt_port, "heard");
    let devices = Client::connect(server.mqtt_port);
    feed(&server, "told", &json!({"redisPub": at(&redis, json!({"channel": "line.{{.id}}", "sendSingle": true}))}));
    let heard =
        |ids: std::ops::Range<i64>| Vec::from_iter(ids.map(|id| json!({"id": id, "channel": format!("line.{id}")})));

    redis.run(&format!("PUBLISH alarms broken\nPUBLISH alarms {}", "x".repeat(5 << 20)));
    devices.publish("told", numbered(0..1000), false);
    assert_eq!(listener.payloads(1000), heard(0..1000));
    let errors = errors(&server, "heard");
    assert!(errors.contains("cannot read `broken`") && errors.contains("limits.payload_bytes"), "{errors}");

    // Redis keeps nothing for a subscriber, so the publisher's rule stands still until that is back.
    redis.kill();
    devices.publish("told", numbered(1000..2000), false);
    ["heard", "told"].into_iter().for_each(|rule| wait_for_outage(&server, rule));
    server.ok("POST /rules/told/stop", &Json::Null);
    redis.restart();
    wait_until("it has subscribed again", || !connection_is(&server, "heard", -1));
    server.ok("POST /rules/told/start", &Json::Null);
    assert_eq!(listener.payloads(1000), heard(1000..2000));
}
