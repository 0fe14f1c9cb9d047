//! `sql` and `export` over history, and a warm-up, on the built program.

use serde_json::json;

use crate::client::Client;
use crate::remote::{command, fails, run};
use crate::server::{Server, wait_until};

const READINGS: usize = 3000;

#[test]
fn an_answer_names_the_damage_that_it_has_passed_over() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="in")"#);
    server.rule("none", "SELECT n FROM readings WHERE n < 0", &json!({"nop": {}}));
    let readings = (0..READINGS).map(|n| json!({"n": n, "note": format!("{n:0100}")}));
    Client::connect(server.mqtt_port).publish("in", readings, false);
    server.wait_for_metric("none", "source_readings_0_records_in_total", READINGS as i64);
    server.terminate();
    let folders = std::fs::read_dir(server.path("data/store/history")).unwrap();
    for segment in folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap()) {
        std::fs::write(segment.unwrap().path(), "overwritten").unwrap();
    }
    server.start();
    let answer = server.sql("SELECT count(*) AS n FROM table(readings)");
    assert!(answer["rows"][0]["n"].as_u64().unwrap() < READINGS as u64, "{answer}");
    assert!(answer["warnings"].to_string().contains("the history of `readings` is damaged from"), "{answer}");
}

#[test]
fn history_is_queried_exported_and_warms_a_rule_up_across_a_kill() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="meters/+")"#);
    server.rule("first", "SELECT n FROM readings WHERE n < 2", &json!({"nop": {}}));
    Client::connect(server.mqtt_port).publish("meters/7", (0..READINGS).map(|n| json!({"n": n})), false);
    let count = ["sql", "--json", "SELECT count(*) AS n FROM table(readings)"];
    wait_until("all the readings are recorded", || run(&server, &count) == format!("{{\"n\":{READINGS}}}\n"));

    let week = ["sql", "SELECT n FROM readings ORDER BY n DESC LIMIT 1", "--since", "7d"];
    let output = command(&server, &week).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "   n\n2999\n(1 row)\n");
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(notes.starts_with("warning: the history of") && notes.contains("reaches back only"), "{notes}");
    fails(&server, &["sql", "SELECT * FROM readings", "--since", "soon"], "is not a time");

    let output = command(&server, &["export", "readings", "week.csv", "--since", "7d"]).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("reaches back only"));
    let file = std::fs::read_to_string(server.path("week.csv")).unwrap();
    assert!(file.starts_with("\u{feff}_time,_topic,n\r\n") && file.ends_with(",meters/7,2999\r\n"));
    assert_eq!(file.lines().count(), 1 + READINGS);
    assert_eq!(run(&server, &["export", "results('first')", "--format", "jsonl"]).lines().count(), 2);
    assert_eq!(
        run(&server, &["export", "SELECT max(n) AS m FROM readings", "--until", "now"]),
        "\u{feff}m\r\n2999\r\n"
    );

    let action = json!({"mqtt": {"topic": "seen", "sendSingle": true}});
    let rule =
        json!({"sql": "SELECT acc_count(n) AS seen FROM readings", "actions": [action], "options": {"warmUp": "1h"}});
    server.ok("PUT /rules/seen", &rule);
    server.kill();
    server.start();
    let client = Client::subscribed(server.mqtt_port, "seen");
    client.publish("meters/7", [json!({"n": 0})], false);
    assert_eq!(client.payloads(1), [json!({"seen": READINGS + 1})]);
}
