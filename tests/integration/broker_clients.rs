//! Other people's clients over WebSocket, and how rules and `brooklet clients` see them come and go.

use std::process::Command;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::peers;
use crate::process::Peer;
use crate::security::start_mqtt_tls;
use crate::server::{Server, outcome, wait_until};

fn has_subscribed(server: &Server, id: &str) -> bool {
    let clients = server.ok("GET /clients", &Json::Null);
    clients.as_array().unwrap().iter().any(|client| client["clientId"] == id && client["subscriptionCount"] == 1)
}

#[test]
#[ignore = "needs Paho's client for Python"]
fn paho_goes_away_and_returns_over_a_secure_websocket() {
    let mut server = Server::new(None);
    let port = start_mqtt_tls(&mut server, "");
    server.sql(r#"CREATE STREAM clients () WITH (DATASOURCE="$SYS/clients/paho")"#);
    server.rule("seen", "SELECT event, reason FROM clients", &json!({"mqtt": {"topic": "seen", "sendSingle": true}}));
    let seen = Client::subscribed(server.mqtt_port, "seen");
    let other = Client::subscribed(server.mqtt_port, "up");

    for round in 0..2 {
        let mut command = peers::python("paho_websocket.py");
        command.args([&port.to_string(), "ca.pem", "pump.pem", "pump.key"]).current_dir(server.path(""));
        let paho = Peer::start(&mut command);
        wait_until("Paho has subscribed", || has_subscribed(&server, "paho"));
        let sent = vec![json!({"round": round}), json!({"filler": "x".repeat(200_000)})];
        other.publish("down", sent.clone(), false);
        assert!(other.payloads(2) == sent);

        let listing = outcome(server.command(&["clients", "--url", &format!("127.0.0.1:{}", server.http_port)]), "");
        assert!(listing.unwrap().lines().any(|line| line.starts_with("paho ") && line.contains(" wss ")));
        drop(paho);
        let events = seen.payloads(2);
        assert_eq!((&events[0]["event"], &events[1]["reason"]), (&json!("connected"), &json!("lost")));
    }
}

#[test]
#[ignore = "needs MQTT.js"]
fn mqtt_js_has_its_user_s_rights_over_a_websocket() {
    let mut server = Server::new(None);
    let making = server.command(&["user", "panel", "--publish", "panel/#", "--rounds", "1"]);
    server.write("etc/brooklet.toml", &outcome(making, "hunter2\n").unwrap());
    server.start();
    let publish = |rest: &str| {
        let mut command = Command::new(peers::node_modules().join(".bin/mqtt"));
        command.args(format!("pub -l ws -h 127.0.0.1 -p {} -q 1 -m x -u panel {rest}", server.mqtt_port).split(' '));
        command.output().unwrap();
    };
    publish("-P hunter2 -t panel/1");
    publish("-P hunter2 -t valve/1");
    publish("-P guess -t panel/1");
    let stats = server.ok("GET /broker", &Json::Null);
    assert_eq!((&stats["received"], &stats["dropped"]["notAuthorized"]), (&json!(1), &json!(1)));
    assert_eq!(stats["refusedConnections"], 1);
}
