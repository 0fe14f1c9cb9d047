//! `init` and `serve`: the example, the configuration, and what outlives the process.

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, wait_until};

fn failure_of(server: &Server) -> String {
    let output = server.serve_command().output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_example_alerts_in_the_log_and_over_mqtt_and_follows_its_files() {
    let mut server = Server::new(None);
    assert!(server.command(&["init"]).output().unwrap().status.success());
    server.start_with(&[("ALERT_TOPIC", "hot")]);
    let subscriber = Client::subscribed(server.mqtt_port, "hot/pump-1");
    let reading = json!({"device": "pump-1", "line": "line9", "temperature": 99});
    Client::connect(server.mqtt_port).publish("sensors/pump-1", [reading], false);
    let alert = json!({"device": "pump-1", "location": "Hall A", "temperature": 99, "maxTemperature": 75});
    assert_eq!(subscriber.payloads(1), [alert]);
    wait_until("a simulated alert is logged", || server.log().contains("Hall B"));
    assert!(!server.log().contains("WARN") && !server.log().contains("ERROR"), "{}", server.log());
    let http = format!("127.0.0.1:{}", server.http_port);
    assert!(server.command(&["ping", "--http", &http]).status().unwrap().success());

    server.write("rules/more/extra.json", "{\n\"id\": extra}");
    wait_until("the broken file is reported", || server.log().contains("more/extra.json:2: "));
    server.write(
        "rules/more/extra.json",
        r#"{"id": "extra", "sql": "SELECT * FROM readings", "actions": [{"nop": {}}]}"#,
    );
    wait_until("the new rule runs", || {
        server.http("GET /rules/extra/status", &[], &Json::Null).1["status"] == "running"
    });
}

#[test]
fn a_table_of_100_000_rows_is_whole_after_kill_9() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM feed () WITH (DATASOURCE="feed"); CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="id")"#);
    server.rule("load", "SELECT * FROM feed", &json!({"memory": {"topic": "devices"}}));
    let thousand = |block: usize| (0..1000).map(|n| json!({"id": format!("d{}", block * 1000 + n), "n": n})).collect();
    Client::connect(server.mqtt_port).publish("feed", (0..100).map(thousand), false);
    server.wait_for_metric("load", "sink_memory_0_0_records_out_total", 100_000);
    // This is on disk when it is answered, and with it everything before.
    server.sql("UPDATE devices SET n = 1 WHERE id = 'd0'");
    server.kill();
    server.start();
    assert_eq!(
        server.sql("SELECT count(*) AS devices, sum(n) AS total FROM devices")["rows"],
        json!([{"devices": 100_000, "total": 49_950_001}])
    );
}

#[test]
fn a_clean_restart_keeps_windows_and_retained_messages() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#);
    server.rule("sum", "SELECT sum(n) FROM demo GROUP BY COUNTWINDOW(2)", &json!({"mqtt": {"topic": "out"}}));
    let client = Client::connect(server.mqtt_port);
    client.publish("out", [json!("kept")], true);
    client.publish("in", [json!({"n": 5})], false);
    assert!(server.terminate().success());
    server.start();
    let client = Client::subscribed(server.mqtt_port, "out");
    client.publish("in", [json!({"n": 6})], false);
    assert_eq!(client.payloads(2), [json!("kept"), json!([{"sum": 11}])]);
}

#[test]
fn a_kill_keeps_acknowledged_input_and_retained_messages() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#);
    let sql = "SELECT sum(n) FROM demo GROUP BY COUNTWINDOW(2)";
    server.ok("PUT /rules/sum", &json!({"sql": sql, "actions": [{"mqtt": {"topic": "out"}}], "options": {"qos": 1}}));
    let client = Client::connect(server.mqtt_port);
    client.publish("out", [json!("kept")], true);
    client.publish("in", [json!({"n": 5})], false);
    server.kill();
    server.start();
    let client = Client::subscribed(server.mqtt_port, "out");
    client.publish("in", [json!({"n": 6})], false);
    assert_eq!(client.payloads(2), [json!("kept"), json!([{"sum": 11}])]);
}

#[test]
fn a_second_server_on_the_same_data_is_refused() {
    let server = Server::started(None);
    assert!(failure_of(&server).contains("in use"), "{}", failure_of(&server));
}

#[test]
fn variables_beat_the_file_and_flags_beat_both() {
    let mut server = Server::new(None);
    server.write(
        "etc/brooklet.toml",
        "\u{feff}data = 'by_file'\r\nrules = 'kept'\r\nhttp = 'overridden'\r\nbroker = 'overridden'",
    );
    server.write("kept/a.sql", "CREATE STREAM demo ()");
    server.start_with(&[
        ("BROOKLET_DATA", "2024"),
        ("BROOKLET_RULES", ""),
        ("BROOKLET_CONFIG", ""),
        ("BROOKLET_HTTP_HOSTS", "one.example, two.example"),
        ("BROOKLET_LIMITS__SQL_BYTES", "20"),
        ("BROOKLET_RULS", "x"),
    ]);
    assert!(server.path("2024").exists() && !server.path("by_file").exists());
    assert_eq!(server.ok("GET /streams", &Json::Null), json!(["demo"]));
    let (_, refusal) = server.http("POST /sql", &[], &json!({"sql": "CREATE STREAM too_long_for_the_limit ()"}));
    assert!(refusal["message"].as_str().unwrap().contains("limits.sql_bytes"));
    assert!(server.log().contains("did you mean BROOKLET_RULES?"));
    assert_eq!(server.http("GET /streams", &[("Host", "two.example")], &Json::Null).0, 200);
}

#[test]
fn a_bad_configuration_is_refused_with_its_cause() {
    let server = Server::new(None);
    let cases = [
        ("[limits]\npayload_byte = 5", "did you mean `payload_bytes`?"),
        ("[limits]\npayload_bytes = '1 MiB'", "`limits.payload_bytes`: it must be a whole number"),
        ("[limits]\nstate_bytes = 0", "`limits.state_bytes` is 0"),
        ("log = 'loud'", "`log` must be off, error"),
        ("\ndata = ", "line 2"),
        ("timezone = 'Mars/Olympus'", "`timezone`"),
        ("[limits]\njson_depth = 100000", "`limits.json_depth` must be from 1 to"),
    ];
    for (text, cause) in cases {
        server.write("etc/brooklet.toml", text);
        assert!(failure_of(&server).contains(cause), "{}", failure_of(&server));
    }
}

#[test]
fn a_broker_that_is_no_address_is_refused_at_the_start() {
    let refusal = failure_of(&Server::new(Some(0)));
    assert!(refusal.contains("`broker` must be like tcp://host:1883"), "{refusal}");
}

#[test]
fn another_sites_page_cannot_use_the_interface() {
    let server = Server::started(None);
    let create = json!({"sql": "CREATE STREAM demo ()"});
    for header in [("Origin", "http://other.example"), ("Host", "other.example")] {
        assert_eq!(server.http("POST /sql", &[header], &create).0, 403);
    }
    assert_eq!(server.ok("GET /streams", &Json::Null), json!([]));
}
