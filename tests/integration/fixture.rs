//! A data folder with something of every kind that is stored, which every later build must open.
//!
//! All its times are event times, so it does not age.

use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::backup::{files, restored, succeeds};
use crate::client::Client;
use crate::server::{Server, wait_until};

const DEFINITIONS: &str = r#"
    CREATE STREAM readings () WITH (DATASOURCE="readings", TIMESTAMP="ts");
    CREATE STREAM orders () WITH (DATASOURCE="orders", TIMESTAMP="ts");
    CREATE STREAM payments () WITH (DATASOURCE="payments", TIMESTAMP="ts");
    CREATE STREAM jobs (n bigint, at datetime) WITH (TYPE="queue", CONF_KEY="small");
    CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KIND="lookup", KEY="id");
    CREATE MUTABLE STREAM parts (id int64, name string, INDEX by_name (name)) PRIMARY KEY id SETTINGS storage = 'disk';
    CREATE LINK current TO parts;
    INSERT INTO sites (id, town) VALUES (1, 'Oslo'), (2, 'Lima');
    INSERT INTO parts VALUES (1, 'valve'), (2, 'pump')"#;
const WINDOW: &str = "SELECT count(*) AS n, sum(v) AS total FROM readings GROUP BY TUMBLINGWINDOW(ss, 10)";
const FUNCTIONS: &str = "SELECT lag(v) AS before, acc_sum(v) AS total FROM readings";
const JOIN: &str = "SELECT o.item AS item, p.sum AS paid FROM orders o JOIN payments p \
                    ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND";
const JOBS: &str = "SELECT jobs.n / 2 AS half, format_time(jobs.at, 'yyyy') AS y, current.name AS part, \
                    meta(offset) AS place FROM jobs JOIN current ON current.id = jobs.n";
/// The file of the rule `outbox`.
const REPORT: &str = "data/reports/all";

fn committed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1.backup")
}

/// Returns the archive, which lasts as long as the server does.
fn make(server: &mut Server) -> PathBuf {
    server.start();
    server.ok("PUT /metadata/sources/queue/confKeys/small", &json!({"retentionBytes": 65536}));
    server.sql(DEFINITIONS);
    let rule = |id: &str, sql: &str, options: Json| {
        let actions = json!([{"mqtt": {"topic": format!("out/{id}"), "sendSingle": true}}]);
        server.ok("POST /rules", &json!({"id": id, "sql": sql, "actions": actions, "options": options}));
    };
    rule("window", WINDOW, json!({"isEventTime": true, "lateTolerance": 0}));
    rule("functions", FUNCTIONS, json!({"qos": 1}));
    rule("join", JOIN, json!({"isEventTime": true, "qos": 1}));
    rule("jobs", JOBS, json!({}));
    // A file in its folder's place keeps the rule's results in its outbox.
    server.write("data/reports", "");
    server.rule("outbox", "SELECT v FROM readings", &json!({"file": {"path": "reports/all", "sendSingle": true}}));

    let device = Client::connect(server.mqtt_port);
    let away = Client::resuming(server.mqtt_port, "away");
    away.subscribe("news");
    away.disconnect();
    wait_until("the client is away", || server.ok("GET /broker", &Json::Null)["offlineSessions"] == 1);
    device.publish("news", [json!("queued")], false);
    device.publish("config", [json!("retained")], true);
    device.publish("readings", [json!({"v": 1, "ts": 1000}), json!({"v": 2, "ts": 2000})], false);
    device.publish("orders", [json!({"id": 7, "item": "valve", "ts": 1000})], false);
    server.sql("INSERT INTO jobs VALUES (2, '2020-06-01T00:00:00Z')");
    server.wait_for_metric("jobs", "sink_mqtt_0_0_records_out_total", 1);
    server.ok("POST /rules/jobs/stop", &Json::Null);
    server.sql("INSERT INTO jobs VALUES (1, '2021-06-01T00:00:00Z')");
    assert!(server.terminate().success());

    succeeds(&mut server.command(&["backup", "archive"]));
    let home = server.path("").components().next_back().unwrap().as_os_str().as_encoded_bytes().to_vec();
    for (path, contents) in files(&server.path("data")) {
        assert!(!contents.windows(home.len()).any(|bytes| bytes == home), "{path:?} holds a path of this machine");
    }
    server.path("archive")
}

fn check(archive: &Path) {
    let mut server = restored(archive);
    server.start();
    let get = |path| server.ok(&format!("GET {path}"), &Json::Null);
    let rows = |sql| server.sql(sql)["rows"].clone();
    let states = ["window", "functions", "join", "outbox", "jobs"].map(|rule| server.status(rule)["status"].clone());
    assert_eq!(states, ["running", "running", "running", "running", "stopped"]);
    assert_eq!(get("/metadata/sources/yaml/queue"), json!({"small": {"retentionBytes": 65536}}));
    assert_eq!(rows("SELECT town FROM sites WHERE id = 2"), json!([{"town": "Lima"}]));
    assert_eq!(rows("SELECT id FROM parts WHERE name = 'pump'"), json!([{"id": 2}]));
    let report = || std::fs::read_to_string(server.path(REPORT)).unwrap_or_default();
    wait_until("the outbox is delivered", || report().lines().count() >= 2);
    assert_eq!(Vec::from_iter(report().lines()), [r#"{"v":1}"#, r#"{"v":2}"#]);

    let port = server.mqtt_port;
    let device = Client::subscribed(port, "config");
    let away = Client::resuming(port, "away");
    assert_eq!(device.receive().1, "retained");
    device.publish("news", [json!("fresh")], false);
    assert_eq!(away.payloads(2), ["queued", "fresh"]);

    let [window, functions, join, jobs] =
        ["window", "functions", "join", "jobs"].map(|rule| Client::subscribed(port, &format!("out/{rule}")));
    device.publish("readings", [json!({"v": 4, "ts": 3000}), json!({"v": 8, "ts": 30_000})], false);
    assert_eq!(window.receive().1, json!({"n": 3, "total": 7}));
    assert_eq!(functions.receive().1, json!({"before": 2, "total": 7}));
    device.publish("payments", [json!({"id": 7, "sum": 50, "ts": 2000})], false);
    assert_eq!(join.receive().1, json!({"item": "valve", "paid": 50}));

    let queue = get("/queues/jobs");
    assert_eq!([&queue["rows"], &queue["retentionBytes"], &queue["readers"][0]["lag"]], [2, 65536, 1]);
    server.ok("POST /rules/jobs/start", &Json::Null);
    assert_eq!(jobs.receive().1, json!({"half": 0, "y": "2021", "part": "valve", "place": 1}));
}

#[test]
fn the_committed_data_folder_opens_and_goes_on() {
    check(&committed());
}

/// Where only the other test fails, it is the stored form that has changed.
#[test]
fn so_does_one_that_this_build_has_written() {
    check(&make(&mut Server::new(None)));
}
