//! `brooklet backtest`, `why --at` and `record`.

use serde_json::{Value as Json, json};

use crate::server::{Server, outcome};

const STREAM: &str = r#"CREATE STREAM readings () WITH (DATASOURCE="sensors/#")"#;

fn alert(limit: i64) -> String {
    let sql = format!("SELECT device, temp FROM readings ALERT BY device WHEN temp > {limit} FOR 2 ROWS");
    json!({"id": "hot", "sql": sql, "actions": [{"mqtt": {"topic": "alerts", "sendSingle": true}}]}).to_string()
}

#[test]
fn an_edit_is_tried_and_an_alert_is_explained_and_recorded() {
    let server = Server::started(None);
    let url = format!("http://127.0.0.1:{}", server.http_port);
    let run = |arguments: &[&str]| outcome(server.command(&[arguments, &["--url", &url]].concat()), "").unwrap();
    server.write("site/streams.sql", STREAM);
    server.write("site/hot.json", &alert(30));
    run(&["apply", "site"]);
    let readings = [("a", 20), ("b", 26), ("a", 31), ("b", 27), ("a", 32)];
    let payloads = readings.map(|(device, temp)| json!({"device": device, "temp": temp}));
    server.ok("POST /topics/publish", &json!({"topic": "sensors/1", "kind": "mqtt", "payloads": payloads}));
    server.wait_for_metric("hot", "sink_mqtt_0_0_records_out_total", 1);

    let why = run(&["why", "hot", "--at", "now"]);
    assert!(why.contains("It came of 2 rows with device = \"a\":") && why.contains(r#""temp":31"#), "{why}");
    run(&["record", "hot", "--at", "now", "--output", "site/hot.test"]);
    outcome(server.command(&["test", "site"]), "").unwrap();

    server.write("site/hot.json", &alert(25));
    let counts: Json = serde_json::from_str(&run(&["backtest", "site", "--since", "1h", "--json"])).unwrap();
    assert_eq!(counts, json!({"rules": {"hot": {"before": 1, "after": 2, "added": 1, "removed": 0}}}));
    for arguments in [&["backtest", "site"][..], &["apply", "site", "--diff", "--since", "1h"]] {
        let shown = run(arguments);
        assert!(shown.contains("hot: 1 difference\n  + ") && shown.contains(r#""device":"b","temp":27}"#), "{shown}");
    }
}

#[test]
fn times_are_shown_in_the_servers_zone_and_a_diff_tries_an_edit_of_its_own_files() {
    let mut server = Server::new(None);
    server.write("etc/brooklet.toml", "timezone = \"Asia/Kathmandu\"");
    for (folder, limit) in [("rules", 30), ("draft", 25)] {
        server.write(&format!("{folder}/streams.sql"), STREAM);
        server.write(&format!("{folder}/hot.json"), &alert(limit));
    }
    server.start();
    let url = format!("http://127.0.0.1:{}", server.http_port);
    let command = |arguments: &[&str]| server.command(&[arguments, &["--url", &url]].concat());
    let payloads = [("b", 26), ("b", 27), ("a", 31), ("a", 32)].map(|(id, temp)| json!({"device": id, "temp": temp}));
    server.ok("POST /topics/publish", &json!({"topic": "sensors/1", "kind": "mqtt", "payloads": payloads}));
    server.wait_for_metric("hot", "sink_mqtt_0_0_records_out_total", 1);

    let why = outcome(command(&["why", "hot", "--at", "now"]), "").unwrap();
    assert!(why.contains("+05:45, hot sent") && why.contains("+05:45  sensors/1"), "{why}");
    let diff = command(&["apply", "draft", "--diff", "--since", "1h"]).output().unwrap();
    let shown = String::from_utf8_lossy(&diff.stdout);
    assert!(shown.contains(r#"+05:45  {"alert":"raised","device":"b","temp":27}"#), "{shown}");
    assert!(!diff.status.success() && String::from_utf8_lossy(&diff.stderr).contains("change it there"));
}
