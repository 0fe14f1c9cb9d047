//! EdgeX streams and sinks on real Mosquitto and NATS servers. The messages stand in for EdgeX's own services.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::nats::server::{Nats, PASSWORD};
use crate::server::{Server, wait_until};

const ORIGIN: i64 = 1_700_000_000_123_456_789;

fn event(n: i64) -> Json {
    let reading = json!({"id": "reading", "origin": ORIGIN, "deviceName": "pump", "resourceName": "n",
        "profileName": "pumps", "valueType": "Int16", "value": n.to_string()});
    json!({"apiVersion": "v3", "id": "event", "deviceName": "pump", "profileName": "pumps", "sourceName": "all",
        "origin": ORIGIN, "readings": [reading]})
}

fn envelope(payload: Json) -> Json {
    json!({"apiVersion": "v3", "correlationID": "c1", "errorCode": 0, "payload": payload, "contentType": "application/json"})
}

/// Each reading's name, type and value.
fn readings_of(event: &Json) -> Vec<String> {
    let text =
        |reading: &Json| ["resourceName", "valueType", "value"].map(|name| reading[name].as_str().unwrap()).join(" ");
    event["readings"].as_array().unwrap().iter().map(text).collect()
}

fn wait_for_words(server: &Server, rule: &str, words: &str) {
    wait_until(&format!("the status says {words}"), || server.status(rule).to_string().contains(words));
}

#[test]
#[ignore = "needs mosquitto"]
fn the_variables_of_a_compose_file_lead_to_a_bus_that_goes_away_and_returns() {
    let mut bus = Mosquitto::start();
    let port = bus.port().to_string();
    let mut server = Server::new(None);
    server
        .write("etc/sources/edgex.yaml", "default:\n  server: elsewhere\n  topic: edgex/rules-events\n  type: mqtt\n");
    server.start_with(&[
        ("EDGEX__DEFAULT__SERVER", "127.0.0.1"),
        ("EDGEX__DEFAULT__PORT", &port),
        ("EDGEX__DEFAULT__OPTIONAL__CLIENTID", "rules-engine"),
        ("EDGEX__DEFAULT__OPTIONAL__KEEPALIVE", "500"),
        ("CONNECTION__EDGEX__MQTTMSGBUS__SERVER", "127.0.0.1"),
        ("CONNECTION__EDGEX__MQTTMSGBUS__PORT", &port),
        ("CONNECTION__EDGEX__MQTTMSGBUS__OPTIONAL__CLIENTID", "rules-engine"),
        ("CONNECTION__EDGEX__MQTTMSGBUS__OPTIONAL__KEEPALIVE", "500"),
    ]);
    server.sql(r#"CREATE STREAM bus () WITH (FORMAT="JSON", TYPE="edgex")"#);
    server.sql(r#"CREATE STREAM local () WITH (DATASOURCE="local")"#);
    let sink = json!({"connectionSelector": "edgex.mqttMsgBus", "topicPrefix": "out", "metadata": "m", "messageType": "request"});
    server.rule("r", "SELECT meta(*) AS m, n, n / 2.0 AS half FROM bus", &json!({"edgex": sink}));
    let retaining = json!({"server": "127.0.0.1", "port": bus.port(), "topic": "late", "optional": {"Retained": true}});
    server.rule("up", "SELECT v FROM local GROUP BY COUNTWINDOW(2)", &json!({"edgex": retaining}));

    let client = Client::subscribed(bus.port(), "out/#");
    let as_in_version_3 = envelope(BASE64_STANDARD.encode(event(4).to_string()).into());
    client.publish("edgex/rules-events", [envelope(event(3)), json!({"payload": "!"}), as_in_version_3], false);
    let (topic, message) = client.receive();
    assert_eq!(topic, "out/pumps/pump/all");
    assert_eq!(readings_of(&message["payload"]["event"]), ["n Int16 3", "half Float64 1.5e+00"]);
    assert_eq!(message["payload"]["event"]["origin"], ORIGIN);
    assert_eq!(readings_of(&client.receive().1["payload"]["event"])[0], "n Int16 4");
    wait_for_words(&server, "r", "not base64");

    bus.kill();
    Client::connect(server.mqtt_port).publish("local", [json!({"v": "a"}), json!({"v": "b"})], false);
    wait_for_words(&server, "up", "cannot connect");
    bus.restart();
    let late = Client::subscribed(bus.port(), "late").receive().1;
    assert_eq!(readings_of(&late["payload"]), ["v String a", "v String b"]);
    assert_eq!(late["payload"]["sourceName"], "up");

    // It is retained, since the stream may not have subscribed again yet.
    let client = Client::subscribed(bus.port(), "out/#");
    client.publish("edgex/rules-events", [envelope(event(5))], true);
    assert_eq!(readings_of(&client.receive().1["payload"]["event"])[0], "n Int16 5");
}

#[test]
#[ignore = "needs nats-server"]
fn jetstream_is_provisioned_and_keeps_what_comes_while_either_side_is_away() {
    let mut nats = Nats::start();
    let port: u16 = nats.props(&json!({}))["server"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let optional = json!({"Username": "gateway", "Password": PASSWORD, "AutoProvision": "true", "Subject": "edgex/#",
        "Deliver": "all", "Format": "nats", "Durable": "", "Qos": "0"});
    let props = json!({"type": "nats-jetstream", "server": "127.0.0.1", "port": port, "optional": optional});
    let mut server = Server::started(None);
    server.ok("POST /connections", &json!({"id": "bus", "typ": "edgex", "props": props}));
    let extra = json!({"connectionSelector": "bus", "topic": "edgex/events/#", "messageType": "request"});
    server.sql(&format!("CREATE STREAM bus () WITH (TYPE=\"edgex\", EXTRA='{extra}')"));
    let sink = json!({"connectionSelector": "bus", "topic": "edgex/out", "deviceName": "rules"});
    server.rule("r", "SELECT n FROM bus", &json!({"edgex": sink}));
    wait_until("the stream is made", || nats.api("STREAM.NAMES", &json!({}))["streams"] == json!(["edgex"]));
    // A stream is listed a moment before it takes messages.
    wait_until("the rule reads it", || server.status("r")["source_bus_0_connection_status"] == 1);

    let request = |n| [("edgex.events.device.pump", json!({"apiVersion": "v3", "event": event(n)}))];
    nats.store(request(1));
    nats.payloads("edgex", 2);
    nats.restart();
    nats.store(request(2));
    nats.payloads("edgex", 4);
    assert!(server.terminate().success());
    nats.store(request(3));
    server.start();
    let stored = nats.payloads("edgex", 6);
    let results = Vec::from_iter(stored.iter().filter(|it| it["deviceName"] == "rules").flat_map(readings_of));
    assert_eq!(results, ["n Int64 1", "n Int64 2", "n Int64 3"]);

    let message = nats.api("STREAM.MSG.GET.edgex", &json!({"seq": 2}));
    let headers = BASE64_STANDARD.decode(message["message"]["hdrs"].as_str().unwrap()).unwrap();
    assert!(String::from_utf8(headers).unwrap().contains("Content-Type: application/json"));
}
