//! Data folders that a release wrote, with state in every kind of operator, table, queue, outbox and
//! broker session. Every later build must open them and carry on.
//!
//! `tests/fixtures/README.md` says how they were made.

mod definitions;
mod rules;
mod sessions;

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use self::rules::{DEFINITIONS, EARLY_RESULTS, GRAPH_RESULT, RULES, graph};
use crate::backup::{restored, succeeds};
use crate::client::Client;
use crate::server::{Server, TIMEOUT, wait_until};

/// How the server that wrote a folder ended.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Stopped,
    /// Its rules are durable, and their last input is only in the log.
    Killed,
}

fn archive(exit: Exit) -> PathBuf {
    let name = match exit {
        Exit::Stopped => "format-1-stopped.backup",
        Exit::Killed => "format-1-killed.backup",
    };
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn to_file(rule: &str) -> Json {
    json!({"path": format!("out/{rule}"), "sendSingle": true})
}

fn uplink_rule(broker: &str, options: &Json) -> Json {
    let action = json!({"mqtt": {"server": broker, "topic": "up/{{.k}}", "qos": 1, "sendSingle": true}});
    json!({"sql": "SELECT k, v FROM a WHERE v < 3", "actions": [action], "options": options})
}

fn options_for(exit: Exit) -> Json {
    match exit {
        Exit::Stopped => json!({}),
        Exit::Killed => json!({"qos": 1, "checkpointInterval": "1h"}),
    }
}

fn create_rules(server: &Server, exit: Exit, dead_broker: &str) {
    let common = options_for(exit);
    for rule in RULES {
        let mut options = common.clone();
        options["isEventTime"] = rule.is_event_time.into();
        let body = json!({"sql": rule.sql, "actions": [{"file": to_file(rule.id)}], "options": options});
        server.ok(&format!("PUT /rules/{}", rule.id), &body);
    }
    server.ok("PUT /rules/graph", &json!({"graph": graph(&to_file("graph")), "options": common}));
    server.ok("PUT /rules/uplink", &uplink_rule(dead_broker, &common));

    // A file in its folder's place keeps the rule's results in its outbox.
    server.write("data/blocked", "");
    let blocked = json!({"file": {"path": "blocked/all", "sendSingle": true}});
    let queue = json!({"queue": {"queue": "jobs"}});
    let table = json!({"memory": {"topic": "latest", "keyField": "k"}});
    let body = json!({"sql": "SELECT k, v FROM a WHERE v < 3", "actions": [blocked, queue, table], "options": common});
    server.ok("PUT /rules/writer", &body);

    let reader = json!({"sql": "SELECT v FROM jobs", "actions": [{"file": to_file("reader")}]});
    server.ok("PUT /rules/reader", &reader);
    server.ok("POST /rules/reader/stop", &Json::Null);
}

/// Writes the archive with the program under test.
fn make(exit: Exit) {
    let mut server = Server::started(None);
    server.sql(DEFINITIONS);
    // It never answers, so what is sent to it stays in the outbox.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    create_rules(&server, exit, &format!("tcp://{}", silent.local_addr().unwrap()));

    let device = Client::connect(server.mqtt_port);
    device.publish("limits", [json!({"k": "p", "top": 9})], false);
    device.publish("b", [json!({"k": "p", "w": 10, "ts": 1500})], false);
    device.publish("a", [json!({"k": "p", "v": 1, "ts": 1000}), json!({"k": "q", "v": 2, "ts": 2000})], false);
    wait_until("the rules have their rows", || server.sql("SELECT count(*) AS n FROM latest")["rows"][0]["n"] == 2);
    wait_until("a rule waits for its dictionary", || server.status("waiting")["waitingFor"].is_string());
    // Stopped, so that no later server dials that port.
    server.ok("POST /rules/uplink/stop", &Json::Null);
    sessions::leave(&server);

    // A write through SQL takes a checkpoint, so only the next row is left to the log.
    server.sql("INSERT INTO sites (k, town) VALUES ('z', 'Pune')");
    device.publish("a", [json!({"k": "p", "v": 3, "ts": 3000})], false);
    server.wait_for_metric("calls", "sink_file_0_0_records_out_total", 3);
    match exit {
        Exit::Stopped => assert!(server.terminate().success()),
        Exit::Killed => server.kill(),
    }
    succeeds(&mut server.command(&["backup", "archive"]));
    std::fs::copy(server.path("archive"), archive(exit)).unwrap();
}

/// Waits until a file of results ends with `expected`. After a kill, replayed results may come before.
#[track_caller]
fn check_results(server: &Server, path: &str, expected: &[&str]) {
    let started = std::time::Instant::now();
    loop {
        let text = std::fs::read_to_string(server.path(&format!("data/{path}"))).unwrap_or_default();
        if Vec::from_iter(text.lines()).ends_with(expected) {
            return;
        }
        assert!(started.elapsed() < TIMEOUT, "{path} does not end with {expected:?}:\n{text}\n{}", server.log());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

fn check_tables(server: &Server) {
    let rows = |sql| server.sql(sql)["rows"].clone();
    assert_eq!(rows("SELECT town FROM sites WHERE k = 'z'"), json!([{"town": "Pune"}]));
    assert_eq!(rows("SELECT v FROM latest ORDER BY v"), json!([{"v": 1}, {"v": 2}]));
    assert_eq!(rows("SELECT id FROM parts WHERE name = 'pump'"), json!([{"id": 2}]));
    assert_eq!(rows("SELECT name FROM current WHERE id = 1"), json!([{"name": "valve"}]));
    assert_eq!(rows("SELECT level FROM tanks WHERE id = 7"), json!([{"level": 0.5}]));
}

fn check_backlogs(server: &Server, exit: Exit) {
    check_results(server, "blocked/all", &[r#"{"k":"p","v":1}"#, r#"{"k":"q","v":2}"#]);

    server.ok("POST /rules/reader/start", &Json::Null);
    check_results(server, "out/reader", &[r#"{"v":1}"#, r#"{"v":2}"#]);

    let cloud = Client::subscribed(server.mqtt_port, "up/#");
    let broker = format!("tcp://127.0.0.1:{}", server.mqtt_port);
    server.ok("PUT /rules/uplink", &uplink_rule(&broker, &options_for(exit)));
    server.ok("POST /rules/uplink/start", &Json::Null);
    assert_eq!(cloud.receive(), ("up/p".to_owned(), json!({"k": "p", "v": 1})));
    assert_eq!(cloud.receive(), ("up/q".to_owned(), json!({"k": "q", "v": 2})));
}

fn carry_on(exit: Exit) {
    if std::env::var_os("REMAKE_FIXTURE").is_some() {
        return make(exit);
    }
    let mut server = restored(&archive(exit));
    server.write("data/names.json", r#"[{"k": "p", "name": "press"}]"#);
    server.start();

    check_tables(&server);
    check_backlogs(&server, exit);
    sessions::resume(&server);
    for (rule, results) in EARLY_RESULTS {
        check_results(&server, &format!("out/{rule}"), results);
    }

    let device = Client::connect(server.mqtt_port);
    device.publish("b", [json!({"k": "q", "w": 20, "ts": 2500}), json!({"k": "y", "w": 0, "ts": 60_000})], false);
    device.publish("a", [json!({"k": "p", "v": 5, "ts": 4000}), json!({"k": "z", "v": 0, "ts": 60_000})], false);
    for rule in RULES {
        check_results(&server, &format!("out/{}", rule.id), rule.results);
    }
    check_results(&server, "out/graph", &[GRAPH_RESULT]);
}

#[test]
fn a_folder_that_was_stopped_carries_on() {
    carry_on(Exit::Stopped);
}

#[test]
fn a_folder_that_was_killed_carries_on() {
    carry_on(Exit::Killed);
}
