//! Retained messages and sessions over stops and restarts, with the built-in broker and with Mosquitto.

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::Server;

fn check_counted_once(broker: Option<u16>, options: &Json) {
    let mut server = Server::started(broker);
    server.sql("CREATE STREAM rain () WITH (DATASOURCE='rain')");
    let action = json!({"mqtt": {"topic": "total", "sendSingle": true}});
    let sql = "SELECT acc_sum(mm) AS total FROM rain";
    server.ok("POST /rules", &json!({"id": "r", "sql": sql, "actions": [action], "options": options}));
    let add = |server: &Server, mm: i64, retain: bool| {
        let client = Client::subscribed(broker.unwrap_or(server.mqtt_port), "total");
        client.publish("rain", [json!({ "mm": mm })], retain);
        client.payloads(1)[0]["total"].as_f64()
    };
    assert_eq!(add(&server, 5, true), Some(5.0));
    assert_eq!(add(&server, 2, false), Some(7.0));

    server.ok("POST /rules/r/stop", &Json::Null);
    server.ok("POST /rules/r/start", &Json::Null);
    assert_eq!(add(&server, 1, false), Some(8.0));

    for total in [9.0, 10.0] {
        assert!(server.terminate().success());
        server.start();
        assert_eq!(add(&server, 1, false), Some(total));
    }
}

#[test]
fn a_retained_message_of_the_built_in_broker_counts_once() {
    for options in [json!({}), json!({"qos": 0})] {
        check_counted_once(None, &options);
    }
}

#[test]
#[ignore = "needs mosquitto"]
fn a_retained_message_of_an_outside_broker_counts_once() {
    for options in [json!({}), json!({"qos": 0})] {
        let mosquitto = Mosquitto::start();
        check_counted_once(Some(mosquitto.port()), &options);
    }
}

#[test]
#[ignore = "needs mosquitto"]
fn a_rule_with_no_qos_gets_what_came_during_a_restart_but_not_during_a_stop() {
    for (properties, expected) in [
        (json!({}), &[1, 2, 4][..]),
        (json!({"clientid": "gateway"}), &[1, 2, 4]),
        (json!({"clientid": "gateway", "enableClientSession": true}), &[1, 2, 3, 4]),
        (json!({"qos": 0}), &[1, 4]),
    ] {
        let mosquitto = Mosquitto::start();
        let client = Client::subscribed(mosquitto.port(), "out");
        let publish = |n: i64| client.publish("in", [json!({ "n": n })], false);
        let mut server = Server::started(Some(mosquitto.port()));
        server.ok("PUT /metadata/sources/mqtt/confKeys/own", &properties);
        server.sql("CREATE STREAM s () WITH (DATASOURCE='in', CONF_KEY='own')");
        server.rule("r", "SELECT * FROM s", &json!({"mqtt": {"topic": "out", "sendSingle": true}}));
        publish(1);
        let mut rows = client.payloads(1);
        assert!(server.terminate().success());
        publish(2);
        server.start();
        rows.extend(client.payloads(usize::from(expected.contains(&2))));
        server.ok("POST /rules/r/stop", &Json::Null);
        publish(3);
        server.ok("POST /rules/r/start", &Json::Null);
        publish(4);
        rows.extend(client.payloads(expected.len() - rows.len()));
        assert_eq!(rows, Vec::from_iter(expected.iter().map(|n| json!({ "n": n }))), "{properties}");
    }
}
