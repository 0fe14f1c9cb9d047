//! `brooklet history`, `[history]` and `backup --no-history`, on the built program.

use serde_json::{Value as Json, json};

use crate::backup::{restored, succeeds};
use crate::client::Client;
use crate::server::{Server, outcome, wait_until};

fn history(server: &Server, arguments: &[&str]) -> Result<String, String> {
    let mut command = server.command(&["history", "--url", &format!("http://127.0.0.1:{}", server.http_port)]);
    command.args(arguments);
    outcome(command, "")
}

fn streams(server: &Server) -> Json {
    server.ok("GET /history", &Json::Null)["streams"].clone()
}

#[test]
fn history_is_listed_backed_up_and_deleted() {
    let server = Server::started(None);
    server.sql("CREATE STREAM s () WITH (DATASOURCE='in')");
    server.rule("r", "SELECT * FROM s", &json!({"nop": {}}));
    let client = Client::connect(server.mqtt_port);
    client.publish("in", (0..5).map(|n| json!({"n": n})), false);
    wait_until("the rows are recorded", || streams(&server)[0]["rows"] == 5);
    let listed = history(&server, &[]).unwrap();
    assert!(listed.lines().any(|line| line.split_whitespace().take(3).eq(["s", "stream", "5"])), "{listed}");

    let address = format!("127.0.0.1:{}", server.http_port);
    succeeds(&mut server.command(&["backup", "whole", "--http", &address]));
    succeeds(&mut server.command(&["backup", "small", "--no-history", "--http", &address]));
    for (archive, rows) in [("whole", 5), ("small", 0)] {
        let mut copy = restored(&server.path(archive));
        copy.start();
        assert_eq!(streams(&copy)[0]["rows"], rows, "{archive}");
    }

    assert!(history(&server, &["--delete"]).unwrap_err().contains("--all"));
    assert!(history(&server, &["--delete", "--rule", "other"]).unwrap_err().contains("there is no history of"));
    assert_eq!(history(&server, &["--delete", "--stream", "s"]).unwrap(), "The history of `s` is deleted.\n");
    assert_eq!(streams(&server)[0]["rows"], 0);
}

#[test]
fn commands_show_times_in_the_server_s_zone() {
    let mut server = Server::new(None);
    server.start_with(&[("BROOKLET_TIMEZONE", "Asia/Kolkata")]);
    server.sql("CREATE STREAM s () WITH (DATASOURCE='in')");
    server.rule("r", "SELECT n * 2 AS twice FROM s", &json!({"nop": {}}));
    let client = Client::connect(server.mqtt_port);
    client.publish("in", [json!({"n": "no number"})], false);
    wait_until("the row is recorded", || streams(&server)[0]["rows"] == 1);
    wait_until("the row has failed", || server.ok("GET /rules/r/errors", &Json::Null)["total"] == 1);

    for line in ["history", "clients", "topics", "errors r", "rules status r"] {
        let line = format!("{line} --url 127.0.0.1:{}", server.http_port);
        let mut command = server.command(&Vec::from_iter(line.split(' ')));
        command.env("TZ", "UTC");
        let shown = outcome(command, "").unwrap();
        assert!(shown.contains("+05:30"), "{line}: {shown}");
    }
}

#[test]
fn with_history_disabled_only_a_stream_that_asks_has_one() {
    let mut server = Server::new(None);
    server.write("etc/brooklet.toml", "[history]\nretention = '36h'");
    server.start_with(&[("BROOKLET_HISTORY__ENABLED", "false")]);
    server.sql("CREATE STREAM a () WITH (DATASOURCE='a'); CREATE STREAM b () WITH (DATASOURCE='b', HISTORY='on')");
    server.rule("of_a", "SELECT * FROM a", &json!({"nop": {}}));
    server.rule("of_b", "SELECT * FROM b", &json!({"nop": {}}));
    let recorded = streams(&server);
    assert_eq!(recorded.as_array().unwrap().len(), 1);
    assert_eq!(recorded[0]["name"], "b");
    assert_eq!(recorded[0]["retention"], "36h");
}

#[test]
fn a_setting_that_would_keep_nothing_is_refused() {
    let server = Server::new(None);
    for (setting, words) in [("retention = 7", "a duration such as"), ("max_bytes = 0", "`history.enabled`")] {
        server.write("etc/brooklet.toml", &format!("[history]\n{setting}"));
        let refusal = outcome(server.serve_command(), "").unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}
