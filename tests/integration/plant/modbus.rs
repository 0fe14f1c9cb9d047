//! Polling and writing pymodbus, with mbpoll as a second witness.

use std::process::Command;

use serde_json::{Value as Json, json};

use super::{Peer, free_port, wait_until_why_says};
use crate::client::Client;
use crate::peers::python;
use crate::server::{Server, outcome, wait_until};

const MAP: &str = "name,table,address,type,scale,length\nvolts,holding,0,f32,,\ncount,holding,2,i32,,\n\
                   tag,holding,4,string,,2\nmissing,holding,6,u16,,\ntemp,input,7,i16,0.1,\n\
                   on,coil,0,bool,,\nalarm,discrete,1,bool,,\n";

fn pymodbus(transport: &str, place: &str) -> Peer {
    let peer = Peer::start(python("modbus_server.py").args([transport, place]));
    peer.line();
    peer
}

/// Has the rule `unitN` publish that unit's polls on a topic of the same name.
fn poll(server: &Server, url: &str, unit: u8) {
    let extra = json!({"unit": unit, "interval": "50ms", "timeout": "500ms", "points": "map.csv"});
    let name = format!("unit{unit}");
    server.sql(&format!(r#"CREATE STREAM {name} () WITH (TYPE="modbus", DATASOURCE="{url}", EXTRA='{extra}')"#));
    server.rule(&name, &format!("SELECT * FROM {name}"), &json!({"mqtt": {"topic": name, "sendSingle": true}}));
}

/// Units 1 and 3 answer on the line of the dead unit 2. `start` starts the line, and dropping its result ends it.
fn check_polls<Line>(server: &Server, url: &str, start: impl Fn() -> Line) {
    let line = start();
    server.write("data/map.csv", MAP);
    (1..=3).for_each(|unit| poll(server, url, unit));
    let expect_rows = || {
        for (topic, temp) in [("unit1", -5.1), ("unit3", -5.3)] {
            let row = json!({"volts": 230.1, "count": -70000, "tag": "PUMP", "missing": null, "temp": temp, "on": true, "alarm": true});
            assert_eq!(Client::subscribed(server.mqtt_port, topic).payloads(5), vec![row; 5]);
        }
    };
    expect_rows();
    wait_until_why_says(server, "unit1", "refused `missing` at holding address 6: illegal data address");
    wait_until_why_says(server, "unit2", &format!("unit 2 at {url} timed out"));

    drop(line);
    wait_until_why_says(server, "unit1", "is not connected: unit 1");
    let _line = start();
    expect_rows();
}

#[test]
#[ignore = "needs pymodbus"]
fn polls_over_tcp_outlast_their_server() {
    let port = free_port().to_string();
    check_polls(&Server::started(None), &format!("tcp://127.0.0.1:{port}"), || pymodbus("tcp", &port));
}

#[test]
#[ignore = "needs pymodbus and socat"]
fn polls_over_a_serial_line_outlast_its_adapter() {
    let server = Server::started(None);
    let [ours, theirs] = ["ours", "theirs"].map(|end| server.path(end).display().to_string());
    let plug_in = || {
        // A socat that is killed leaves its links.
        [&ours, &theirs].into_iter().for_each(|end| _ = std::fs::remove_file(end));
        let socat =
            Peer::start(Command::new("socat").args([&ours, &theirs].map(|end| format!("pty,rawer,link={end}"))));
        wait_until("the line is there", || std::fs::exists(&theirs).unwrap());
        (pymodbus("rtu", &theirs), socat)
    };
    check_polls(&server, &format!("rtu://{ours}"), plug_in);
}

/// The value that mbpoll reads, with its own spelling of a table and type.
fn mbpoll(port: &str, address: &str, kind: &str) -> String {
    let mut command = Command::new("mbpoll");
    command.args(["-1", "-0", "-B", "-q", "-p", port, "-r", address, "-t", kind, "127.0.0.1"]);
    outcome(command, "").unwrap().split_whitespace().last().unwrap().to_owned()
}

#[test]
#[ignore = "needs pymodbus and mbpoll"]
fn a_write_waits_for_its_device_but_never_past_its_expiry() {
    let port = free_port().to_string();
    let mut server = Server::started(None);
    let points = json!([
        {"name": "speed", "address": 10, "type": "f32"},
        {"name": "temp", "address": 12, "scale": 0.1},
        {"name": "run", "table": "coil", "address": 3},
        {"name": "stale", "address": 15},
    ]);
    server.sql(r#"CREATE STREAM commands () WITH (DATASOURCE="commands")"#);
    let action = json!({"modbus": {"server": format!("tcp://127.0.0.1:{port}"), "points": points}});
    server.rule("write", "SELECT * FROM commands", &action);
    let command = |server: &Server, row: Json| Client::connect(server.mqtt_port).publish("commands", [row], false);

    // The default expiry runs on while the gateway is down.
    command(&server, json!({"stale": 1}));
    wait_until_why_says(&server, "write", "unit 1 at tcp://127.0.0.1");
    server.kill();
    std::thread::sleep(std::time::Duration::from_secs(10));
    let device = pymodbus("tcp", &port);
    server.start();
    command(&server, json!({"speed": 12.5, "temp": 21.5, "run": true}));
    wait_until("the row is written", || mbpoll(&port, "3", "0") == "1");
    assert_eq!(
        [mbpoll(&port, "10", "4:float"), mbpoll(&port, "12", "4"), mbpoll(&port, "15", "4")],
        ["12.5", "215", "0"]
    );

    drop(device);
    command(&server, json!({"temp": 30}));
    let _device = pymodbus("tcp", &port);
    wait_until("the row that waited is written", || mbpoll(&port, "12", "4") == "300");
}
