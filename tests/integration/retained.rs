//! Retained messages and sessions over stops and restarts, with the built-in broker and with Mosquitto.

use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, wait_until};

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

/// A rule file that adds up what is published under `rain/`.
struct RainGauge {
    server: Server,
    broker: Option<u16>,
}

impl RainGauge {
    /// It has counted a retained 5.
    fn start(broker: Option<u16>) -> Self {
        let mut gauge = Self { server: Server::new(broker), broker };
        gauge.write_stream("rain/+");
        gauge.write_rule(&json!({}));
        gauge.server.start();
        assert_eq!(gauge.add("rain/kept", 5, true), Some(5.0));
        gauge
    }

    fn write_stream(&self, topics: &str) {
        self.server.write("rules/s.sql", &format!("CREATE STREAM rain () WITH (DATASOURCE='{topics}')"));
    }

    fn write_rule(&self, options: &Json) {
        let action = json!({"mqtt": {"topic": "total", "sendSingle": true}});
        let sql = "SELECT acc_sum(mm) AS total, mm FROM rain";
        let rule = json!({"id": "r", "sql": sql, "actions": [action], "options": options});
        self.server.write("rules/r.json", &rule.to_string());
    }

    /// Makes an edit, and waits until the rule has started again.
    fn edit(&self, edit: impl FnOnce(&Self)) {
        let last_start = || self.server.status("r")["lastStartTimestamp"].clone();
        let before = last_start();
        edit(self);
        wait_until("the rule starts again", || last_start() != before);
    }

    /// The total with this reading, which must differ from all earlier ones.
    fn add(&self, topic: &str, mm: i64, retain: bool) -> Option<f64> {
        let client = Client::subscribed(self.broker.unwrap_or(self.server.mqtt_port), "total");
        client.publish(topic, [json!({ "mm": mm })], retain);
        std::iter::repeat_with(|| client.receive().1).find(|row| row["mm"] == mm)?["total"].as_f64()
    }

    /// Kills the server once all that it has read is acknowledged and synced.
    fn kill(&mut self) {
        std::thread::sleep(Duration::from_millis(1500));
        self.server.kill();
    }
}

fn check_changes_of_qos(broker: Option<u16>) {
    let gauge = RainGauge::start(broker);
    for (options, mm, total) in [(json!({"qos": 0}), 10, 15.0), (json!({}), 100, 115.0)] {
        gauge.edit(|gauge| gauge.write_rule(&options));
        assert_eq!(gauge.add("rain/live", mm, false), Some(total), "{options}");
    }
}

#[test]
fn a_change_of_qos_repeats_no_retained_message_of_the_built_in_broker() {
    check_changes_of_qos(None);
}

#[test]
#[ignore = "needs mosquitto"]
fn a_change_of_qos_repeats_no_retained_message_of_an_outside_broker() {
    let mosquitto = Mosquitto::start();
    check_changes_of_qos(Some(mosquitto.port()));
}

/// A stream gains topics before a crash, and again after one. Each retained message is to count once.
fn check_changes_of_topics(broker: Option<u16>) {
    let mut gauge = RainGauge::start(broker);
    let client = Client::connect(broker.unwrap_or(gauge.server.mqtt_port));
    client.publish("snow/kept", [json!({"mm": 100})], true);
    client.publish("rain/roof/kept", [json!({"mm": 1000})], true);
    client.disconnect();

    // This edit brings the rule nothing, so no checkpoint follows it.
    gauge.edit(|gauge| gauge.write_stream("rain/+, hail/+"));
    gauge.kill();
    gauge.server.start();
    assert_eq!(gauge.add("rain/live", 10, false), Some(15.0));

    gauge.edit(|gauge| gauge.write_stream("rain/+, snow/+"));
    gauge.kill();
    gauge.server.start();
    assert_eq!(gauge.add("rain/live", 20, false), Some(135.0));

    gauge.kill();
    gauge.write_stream("rain/#, snow/+");
    gauge.server.start();
    assert_eq!(gauge.add("rain/live", 30, false), Some(1165.0));
}

#[test]
fn a_change_of_topics_brings_only_the_new_ones_retained_messages_of_the_built_in_broker() {
    check_changes_of_topics(None);
}

#[test]
#[ignore = "needs mosquitto"]
fn a_change_of_topics_brings_only_the_new_ones_retained_messages_of_an_outside_broker() {
    let mosquitto = Mosquitto::start();
    check_changes_of_topics(Some(mosquitto.port()));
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
