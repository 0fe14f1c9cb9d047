//! A host and an edge node, against pysparkplug and sparkplug-payload.

use std::process::Command;

use serde_json::{Value as Json, json};

use super::{Peer, wait_until_why_says};
use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::peers::{node_modules, python};
use crate::server::{Server, wait_until};

fn node(port: u16, alias: u8) -> Peer {
    Peer::start(python("sparkplug_node.py").args([port.to_string(), alias.to_string()]))
}

/// Has the rule `read` publish each message's type and `temp` on the topic `rows`.
fn read_nodes(server: &Server, extra: &Json) {
    server.sql(&format!(r#"CREATE STREAM plant () WITH (TYPE="sparkplug", DATASOURCE="plant/+/+", EXTRA='{extra}')"#));
    let action = json!({"mqtt": {"topic": "rows", "sendSingle": true}});
    let sql = "SELECT meta(type) AS kind, coalesce(temp, 'none') AS temp FROM plant WHERE meta(group) = 'plant'";
    server.rule("read", sql, &action);
}

fn listening(server: &Server) -> Client {
    wait_until("the stream is connected", || server.status("read")["source_plant_0_connection_status"] == 1);
    Client::subscribed(server.mqtt_port, "rows")
}

fn row(kind: &str, temp: impl Into<Json>) -> Json {
    json!({"kind": kind, "temp": temp.into()})
}

#[test]
#[ignore = "needs pysparkplug"]
fn a_node_on_the_built_in_broker_dies_and_returns_with_other_aliases() {
    let server = Server::started(None);
    read_nodes(&server, &json!({"deaths": true}));
    let rows = listening(&server);
    for alias in [1, 2] {
        let mut node = node(server.mqtt_port, alias);
        assert_eq!(rows.receive().1, row("DBIRTH", 0));
        rows.publish("spBv1.0/plant/DDATA/line1/pump", [json!("not Sparkplug")], false);
        node.tell("-5");
        assert_eq!(rows.receive().1, row("DDATA", -5));
        drop(node);
        assert_eq!(rows.receive().1, row("NDEATH", "none"));
    }
    wait_until_why_says(&server, "read", "it is not Sparkplug B");
}

#[test]
#[ignore = "needs pysparkplug and mosquitto"]
fn aliases_outlast_a_restart_of_the_gateway_and_a_rebirth_is_asked_for() {
    let mut mosquitto = Mosquitto::start();
    let mut server = Server::started(None);
    read_nodes(&server, &json!({"server": format!("tcp://127.0.0.1:{}", mosquitto.port())}));
    let rows = listening(&server);
    let mut first = node(mosquitto.port(), 7);
    assert_eq!(rows.receive().1, row("DBIRTH", 0));

    assert!(server.terminate().success());
    server.start();
    let rows = listening(&server);
    first.tell("-300");
    assert_eq!(rows.receive().1, row("DDATA", -300));
    assert_eq!(first.json(), json!({"Node Control/Rebirth": true}));

    mosquitto.kill();
    drop(first);
    wait_until_why_says(&server, "read", "is not connected");
    mosquitto.restart();
    let rows = listening(&server);
    let _second = node(mosquitto.port(), 8);
    assert_eq!(rows.receive().1, row("DBIRTH", 0));
}

#[test]
#[ignore = "needs pysparkplug and mosquitto"]
fn an_edge_node_keeps_its_rows_while_its_host_or_broker_is_away() {
    let mut mosquitto = Mosquitto::start();
    let mut server = Server::started(None);
    let host = Peer::sparkplug_host(mosquitto.port());
    let url = format!("tcp://127.0.0.1:{}", mosquitto.port());
    let action = json!({"server": url, "group": "plant", "node": "gw", "device": "{{.id}}", "primaryHost": "scada"});
    server.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="readings")"#);
    server.rule("publish", "SELECT * FROM readings", &json!({"sparkplug": action}));
    let send = |server: &Server, n: f64| {
        Client::connect(server.mqtt_port).publish("readings", [json!({"id": "pump", "n": n})], false);
    };
    let data =
        |n: f64, historical: bool| json!({"type": "DDATA", "values": {"id": "pump", "n": n}, "historical": historical});
    assert_eq!(host.next_of("NBIRTH")["values"], json!({"bdSeq": 0, "Node Control/Rebirth": false}));
    send(&server, 1.5);
    assert_eq!(host.next_of("DDATA"), data(1.5, false));

    drop(host);
    wait_until_why_says(&server, "publish", "the primary host `scada` is not online");
    send(&server, 2.5);
    mosquitto.restart();
    send(&server, 3.5);
    let host = Peer::sparkplug_host(mosquitto.port());
    let bd_seq = host.next_of("NBIRTH")["values"]["bdSeq"].clone();
    assert_eq!([(); 3].map(|()| host.next_of("DDATA")), [data(2.5, true), data(3.5, true), data(3.5, false)]);

    server.kill();
    assert_eq!(host.next_of("NDEATH")["values"]["bdSeq"], bd_seq);
    server.start();
    assert_eq!(host.next_of("NBIRTH")["values"]["bdSeq"], bd_seq.as_i64().unwrap() + 1);
}

#[test]
#[ignore = "needs pysparkplug"]
fn arrays_come_back_to_pysparkplug_as_it_sent_them() {
    let server = Server::started(None);
    let host = Peer::sparkplug_host(server.mqtt_port);
    server.sql(r#"CREATE STREAM plant () WITH (TYPE="sparkplug", DATASOURCE="plant/line1")"#);
    let action = json!({"sparkplug": {"group": "plant", "node": "gw"}});
    server.rule("read", "SELECT * FROM plant WHERE meta(type) = 'NBIRTH'", &action);
    listening(&server);
    let _node = node(server.mqtt_port, 1);
    let expected = json!({"counts": [-1.0, 2.0], "levels": [1.23], "flags": [false, true, true], "names": ["a", "b"]});
    assert_eq!(host.next_of("NDATA")["values"], expected);
}

/// Publishes a birth and data by alias, and prints the data that the gateway's own node makes of it.
const ROUND_TRIP: &str = r#"
const codec = require("sparkplug-payload").get("spBv1.0");
const client = require("mqtt").connect(process.argv[1]);
const metrics = [
  ["Int8", -3], ["Int16", -300], ["Int32", -70000], ["UInt32", 4000000000], ["Float", 230.1], ["Boolean", true],
  ["String", "é"],
].map(([type, value], alias) => ({ name: type, type, value, alias }));
const send = (type, seq, metrics) => client.publish(`spBv1.0/js/${type}/n`, Buffer.from(codec.encodePayload({ seq, metrics })));
client.subscribe("spBv1.0/out/NDATA/gw", () => {
  send("NBIRTH", 0, metrics);
  send("NDATA", 1, metrics.map(({ name, ...unnamed }) => unnamed));
});
client.on("message", (_, payload) => {
  console.log(JSON.stringify(Object.fromEntries(codec.decodePayload(payload).metrics.map((it) => [it.name, it.value]))));
});
"#;

#[test]
#[ignore = "needs node and sparkplug-payload"]
fn values_come_back_to_sparkplug_payload_as_it_sent_them() {
    let server = Server::started(None);
    server.sql(r#"CREATE STREAM plant () WITH (TYPE="sparkplug", DATASOURCE="js", EXTRA='{"births": false}')"#);
    server.rule("read", "SELECT * FROM plant", &json!({"sparkplug": {"group": "out", "node": "gw"}}));
    listening(&server);
    let url = format!("mqtt://127.0.0.1:{}", server.mqtt_port);
    let peer = Peer::start(Command::new("node").env("NODE_PATH", node_modules()).args(["-e", ROUND_TRIP, &url]));
    let expected = json!({
        "Int8": -3, "Int16": -300, "Int32": -70000, "UInt32": 4_000_000_000_u32, "Float": 230.1, "Boolean": true,
        "String": "é",
    });
    assert_eq!(peer.json(), expected);
}
