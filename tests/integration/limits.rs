//! The server on a small machine, and beside rules that never rest.

use std::net::TcpStream;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, wait_until};

const STREAMS: &str = r#"
    CREATE STREAM a () WITH (DATASOURCE="in"); CREATE STREAM b () WITH (DATASOURCE="in");
    CREATE STREAM door () WITH (DATASOURCE="door")"#;

fn numbered(numbers: std::ops::Range<usize>) -> Json {
    numbers.map(|n| json!({"n": n})).collect()
}

#[test]
fn joins_that_take_hours_hold_up_no_other_rule_no_request_and_no_shutdown() {
    let mut server = Server::started(None);
    server.sql(STREAMS);
    let joins: Vec<_> = (0..4).map(|number| format!("join{number}")).collect();
    for id in &joins {
        let sql = "SELECT a.n FROM a JOIN b ON sha512(concat(a.n, b.n)) = 'x' GROUP BY SESSIONWINDOW(ss, 600, 1)";
        server.rule(id, sql, &json!({"nop": {}}));
    }
    server.rule("alarm", "SELECT * FROM door", &json!({"mqtt": {"topic": "alarm"}}));
    let device = Client::subscribed(server.mqtt_port, "alarm");
    device.publish("in", [numbered(0..5000)], false);
    for id in &joins {
        let has_closed = |(name, rows): (&String, &Json)| name.ends_with("window_0_records_out_total") && *rows != 0;
        wait_until("the window closes", || server.status(id).as_object().unwrap().iter().any(has_closed));
    }
    device.publish("door", [json!({"open": true})], false);
    assert_eq!(device.receive().1, json!([{"open": true}]));
    server.ok("DELETE /rules/join0", &Json::Null);
    assert!(server.terminate().success(), "{}", server.log());
}

#[test]
#[cfg(target_os = "linux")]
fn a_rule_that_outgrows_the_process_limit_is_stopped_and_the_server_starts_again() {
    const LIMIT: &str = "-d 393216";
    let mut server = Server::new(None);
    server.start_under(LIMIT);
    server.sql(STREAMS);
    server.rule("hog", "SELECT n, count(*), max(n) FROM a GROUP BY n, SESSIONWINDOW(mi, 60, 10)", &json!({"nop": {}}));
    let device = Client::connect(server.mqtt_port);
    let mut sent = 0;
    wait_until("the rule is stopped", || {
        device.publish("in", [numbered(sent..sent + 20_000)], false);
        sent += 20_000;
        server.status("hog")["message"].as_str().unwrap().contains("`limits.memory_bytes`")
    });
    assert!(server.terminate().success(), "{}", server.log());
    server.start_under(LIMIT);
    // So few rows fill the budget only on top of the state that was kept. The rule's saved input may do it first.
    Client::connect(server.mqtt_port).publish("in", [numbered(sent..sent + 20_000)], false);
    wait_until("the rule has gone on from its state, and is stopped again", || {
        server.status("hog")["message"].as_str().unwrap().contains("`limits.memory_bytes`")
    });
}

#[test]
#[cfg(unix)]
fn idle_sockets_leave_descriptors_for_requests() {
    let mut server = Server::new(None);
    server.start_under("-n 128");
    let _idle: Vec<_> = (0..140).map(|_| TcpStream::connect(("127.0.0.1", server.mqtt_port)).unwrap()).collect();
    server.sql(STREAMS);
    assert!(server.log().contains("only 128 files may be open") && !server.log().contains("cannot accept"));
}

#[test]
#[cfg(unix)]
fn a_low_soft_limit_on_descriptors_is_raised() {
    let mut server = Server::new(None);
    server.start_under("-S -n 64");
    let _devices: Vec<_> = (0..100).map(|_| Client::connect(server.mqtt_port)).collect();
    wait_until("all are connected", || server.ok("GET /broker", &Json::Null)["clients"] == 100);
}
