//! The main job: MQTT in, three rules with a lookup join, MQTT out.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, Command, Stdio};

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::Server;

fn set_up(server: &Server) {
    server.sql(
        r#"CREATE STREAM sensors () WITH (DATASOURCE="sensors/+");
           CREATE STREAM lines () WITH (TYPE="memory", DATASOURCE="plant/+/raw");
           CREATE STREAM enriched ();
           CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="id");
           INSERT INTO devices (id, site) VALUES (0, 'north'), (1, 'south')"#,
    );
    server.rule(
        "route",
        "SELECT * FROM sensors",
        &json!({"memory": {"topic": "plant/{{.device}}/raw", "sendSingle": true}}),
    );
    let join = "SELECT seq, d.site, heat FROM lines JOIN devices d ON device = d.id";
    server.rule("enrich", join, &json!({"memory": {"topic": "enriched"}}));
    let sink = json!({"mqtt": {"topic": "alerts", "qos": 1, "sendSingle": true}});
    server.rule("alert", "SELECT seq, site FROM enriched WHERE heat > 4", &sink);
}

fn readings(numbers: Range<usize>) -> impl Iterator<Item = Json> {
    numbers.map(|seq| json!({"seq": seq, "device": seq % 3, "heat": seq % 10}))
}

fn alerts(numbers: Range<usize>) -> Vec<Json> {
    let alerting = numbers.filter(|seq| seq % 3 < 2 && seq % 10 > 4);
    alerting.map(|seq| json!({"seq": seq, "site": (["north", "south"][seq % 3])})).collect()
}

fn mosquitto_tool(program: &str, port: u16, arguments: &[&str]) -> Child {
    let mut command = Command::new(program);
    command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-q", "1"]).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

fn check_with_mosquitto_tools(port: u16, numbers: Range<usize>) {
    // A retained message shows when the subscription stands.
    Client::connect(port).publish("alerts", [json!("ready")], true);
    let expected = alerts(numbers.clone());
    let count = (expected.len() + 1).to_string();
    let mut subscriber = mosquitto_tool("mosquitto_sub", port, &["-t", "alerts", "-W", "60", "-C", &count]);
    let lines = BufReader::new(subscriber.stdout.take().unwrap()).lines();
    let mut received = lines.map(|line| serde_json::from_str::<Json>(&line.unwrap()).unwrap());
    assert_eq!(received.next(), Some(json!("ready")));

    let mut publisher = mosquitto_tool("mosquitto_pub", port, &["-t", "sensors/hall", "-l"]);
    let text: String = readings(numbers).map(|row| format!("{row}\n")).collect();
    publisher.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert_eq!(received.collect::<Vec<_>>(), expected);
    assert!(publisher.wait().unwrap().success() && subscriber.wait().unwrap().success());
}

#[test]
fn readings_pass_the_built_in_broker_and_sigterm_drains_them() {
    let mut server = Server::started(None);
    set_up(&server);
    let subscriber = Client::subscribed(server.mqtt_port, "alerts");
    Client::connect(server.mqtt_port).publish("sensors/hall", readings(0..2000), false);
    assert_eq!(server.terminate().code(), Some(0));
    assert_eq!(subscriber.payloads(alerts(0..2000).len()), alerts(0..2000));
}

#[test]
#[ignore = "needs mosquitto_pub and mosquitto_sub"]
fn mosquitto_clients_use_the_built_in_broker() {
    let server = Server::started(None);
    set_up(&server);
    check_with_mosquitto_tools(server.mqtt_port, 0..1000);
}

#[test]
#[ignore = "needs mosquitto, mosquitto_pub and mosquitto_sub"]
fn readings_pass_a_mosquitto_that_is_down_at_first_and_killed_later() {
    let mut mosquitto = Mosquitto::start();
    mosquitto.kill();
    let server = Server::started(Some(mosquitto.port()));
    set_up(&server);
    for numbers in [0..1000, 1000..2000] {
        server.wait_for_metric("route", "source_sensors_0_connection_status", -1);
        mosquitto.restart();
        server.wait_for_metric("route", "source_sensors_0_connection_status", 1);
        check_with_mosquitto_tools(mosquitto.port(), numbers.clone());
        server.wait_for_metric("alert", "sink_mqtt_0_0_records_out_total", alerts(0..numbers.end).len() as i64);
        mosquitto.kill();
    }
}

#[test]
fn rule_churn_from_eight_threads_costs_an_untouched_rule_nothing() {
    let server = Server::started(None);
    set_up(&server);
    let subscriber = Client::subscribed(server.mqtt_port, "alerts");
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let server = &server;
            scope.spawn(move || {
                for id in (0..13).map(|round| format!("churn{thread}_{round}")) {
                    server.rule(&id, &format!("SELECT * FROM sensors WHERE device = {thread}"), &json!({"nop": {}}));
                    server.ok(&format!("DELETE /rules/{id}"), &Json::Null);
                }
            });
        }
        Client::connect(server.mqtt_port).publish("sensors/hall", readings(0..6000), false);
    });
    assert_eq!(subscriber.payloads(alerts(0..6000).len()), alerts(0..6000));
}
