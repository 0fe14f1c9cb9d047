//! The example gateway that polls a meter and publishes Sparkplug.

use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::{Peer, free_port, wait_until_why_says};
use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, outcome};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/modbus-meter");

fn gateway() -> Server {
    let server = Server::new(None);
    for name in ["data/meter.csv", "rules/modbus-meter.sql", "rules/modbus-meter.json", "rules/modbus-meter.test"] {
        server.write(name, &std::fs::read_to_string(Path::new(FOLDER).join(name)).unwrap());
    }
    server
}

/// The numbers of a row, however they are spelt.
fn reading(row: &Json) -> [f64; 3] {
    ["volts", "kw", "kwh"].map(|name| row[name].as_f64().unwrap())
}

#[test]
fn the_example_passes_its_own_tests() {
    outcome(gateway().command(&["test"]), "").unwrap();
}

/// The uplink first swallows what it is sent, as a dead mobile link does, and only later hangs up.
#[test]
#[ignore = "needs pysparkplug, mosquitto and socat"]
fn the_example_loses_nothing_when_its_uplink_is_cut() {
    let mosquitto = Mosquitto::start();
    let host = Peer::sparkplug_host(mosquitto.port());
    let meter = Peer::start(Command::new("python3").arg(Path::new(FOLDER).join("meter.py")).arg("0"));
    let meter_url = format!("tcp://127.0.0.1:{}", meter.line().rsplit(' ').next().unwrap());
    let uplink_port = free_port();
    let ends =
        [format!("tcp-listen:{uplink_port},bind=127.0.0.1,reuseaddr"), format!("tcp:127.0.0.1:{}", mosquitto.port())];
    let connect_uplink = || Peer::start(Command::new("socat").args(&ends));
    let uplink = connect_uplink();
    let mut server = gateway();
    server.start_with(&[("METER", &meter_url), ("UPLINK", &format!("tcp://127.0.0.1:{uplink_port}"))]);
    let panel = Client::subscribed(server.mqtt_port, "panel/meter");
    let mut shown = panel.payloads(1);
    let mut heard = vec![host.next_of("DDATA")];

    let stop = format!("kill -STOP {}", uplink.id());
    assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    shown.extend(panel.payloads(3));
    drop(uplink);
    wait_until_why_says(&server, "report", "cannot connect");
    shown.extend(panel.payloads(3));
    let _uplink = connect_uplink();

    let last = reading(shown.last().unwrap());
    while reading(&heard.last().unwrap()["values"])[2] <= last[2] {
        heard.push(host.next_of("DDATA"));
    }
    for row in &shown {
        assert!(heard.iter().any(|it| reading(&it["values"]) == reading(row)), "{row} is not in {heard:?}");
    }
    let of_last = heard.iter().find(|it| reading(&it["values"]) == last).unwrap();
    assert_eq!(of_last["historical"], true);
}
