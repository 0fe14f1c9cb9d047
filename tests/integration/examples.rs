//! The example gateways for time series pass their own tests, and run as their READMEs say.

use std::path::Path;

use serde_json::json;

use crate::client::Client;
use crate::remote::run;
use crate::server::Server;

/// Tests the example, and gives a running server with its rules and its table.
fn tested_and_started(example: &str, table: &str) -> Server {
    let mut server = Server::new(None);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(example);
    let csv = format!("{table}.csv");
    for name in ["sql", "json", "test"].map(|kind| format!("rules/{example}.{kind}")).iter().chain([&csv]) {
        server.write(name, &std::fs::read_to_string(folder.join(name)).unwrap());
    }
    let tested = server.command(&["test"]).output().unwrap();
    assert!(tested.status.success(), "{}{}", tested.stdout.escape_ascii(), tested.stderr.escape_ascii());
    server.start();
    run(&server, &["import", table, &csv]);
    server
}

#[test]
fn oee_by_shift() {
    let server = tested_and_started("oee", "machines");
    let client = Client::subscribed(server.mqtt_port, "changes/#");
    client.publish("plant/a/filler/temperature", vec![json!(60), json!(60.3), json!(60.2)], false);
    client.publish("plant/a/filler/state", vec![json!("run")], false);
    assert_eq!(client.receive(), ("changes/a/filler/temperature".to_owned(), json!({"value": 60})));
    assert_eq!(client.receive(), ("changes/a/filler/state".to_owned(), json!({"value": "run"})));
}

#[test]
fn energy_by_quarter_hour_day_and_month() {
    let server = tested_and_started("energy", "tariffs");
    let client = Client::subscribed(server.mqtt_port, "energy/#");
    let readings = [("2026-01-05T21:40:00Z", 1000), ("2026-01-05T22:20:00Z", 1008)];
    client.publish("meters/hall", Vec::from(readings.map(|(time, kwh)| json!({"ts": time, "kwh": kwh}))), false);
    assert_eq!([(); 3].map(|()| client.receive().1["kwh"].clone()), [1, 3, 3]);
}
