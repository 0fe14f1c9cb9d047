//! The push listener of the built program.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::client::Client;
use crate::server::{Server, wait_until};

/// Returns the push listener's port.
fn start(server: &mut Server) -> u16 {
    server.start_with(&[("BROOKLET_PUSH_LISTEN", "127.0.0.1:0")]);
    let port = || server.log().split_once("takes HTTP at 127.0.0.1:")?.1.split_once('\n')?.0.parse().ok();
    wait_until("the push listener is open", || port().is_some());
    port().unwrap()
}

/// Returns the status.
fn push(port: u16, headers: &str, n: i64) -> u16 {
    let body = json!({"n": n}).to_string();
    let mut reply = String::new();
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let request = format!("POST /in HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply.split(' ').nth(1).unwrap().parse().unwrap()
}

fn with_rule() -> Server {
    let server = Server::new(None);
    server.write("rules/in.sql", r#"CREATE STREAM s () WITH (TYPE="httppush", DATASOURCE="/in")"#);
    let rule = json!({"id": "r", "sql": "SELECT sum(n) AS total FROM s GROUP BY COUNTWINDOW(10)",
        "actions": [{"mqtt": {"topic": "out", "sendSingle": true}}], "options": {"qos": 1, "checkpointInterval": "1h"}});
    server.write("rules/r.json", &rule.to_string());
    server
}

#[test]
fn what_was_answered_outlasts_a_kill() {
    let mut server = with_rule();
    let port = start(&mut server);
    (0..9).for_each(|n| assert_eq!(push(port, "", n), 200));
    assert_eq!(push(port, "Origin: http://other.example\r\n", 100), 403);
    server.kill();

    let port = start(&mut server);
    let client = Client::subscribed(server.mqtt_port, "out");
    assert_eq!(push(port, "", 9), 200);
    assert_eq!(client.payloads(1), [json!({"total": 45})]);
    assert!(server.terminate().success());
}
