//! `brooklet why`, `brooklet errors` and `brooklet retry`.

use serde_json::{Value as Json, json};

use crate::server::Server;

#[test]
fn why_names_a_mistyped_column_and_errors_shows_the_rows() {
    let server = Server::started(None);
    let url = format!("http://127.0.0.1:{}", server.http_port);
    let run = |arguments: &[&str]| {
        let output = server.command(arguments).args(["--url", &url]).output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    server.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="sensors/#")"#);
    server.rule("overheat", "SELECT * FROM readings WHERE tmep > 8", &json!({"nop": {}}));
    assert_eq!(run(&["errors", "overheat"]), (true, "No row of overheat has failed.\n".to_owned()));

    let payloads = json!([{"temp": 9}, {"temp": 4}, "\u{1b}[2J"]);
    server.ok("POST /topics/publish", &json!({"topic": "sensors/7", "kind": "mqtt", "payloads": payloads}));
    server.wait_for_metric("overheat", "op_2_filter_0_records_in_total", 2);
    crate::server::wait_until("the row has failed", || {
        server.ok("GET /rules/overheat/errors", &Json::Null)["total"] == 1
    });

    let (is_success, why) = run(&["why", "overheat"]);
    assert!(is_success && why.starts_with("overheat is giving no results.\n"), "{why}");
    assert!(why.contains("* `tmep` is absent in 2 of 2 rows of `readings`.\n  Did you mean `temp`?\n"), "{why}");
    assert!(why.contains("\nfilter            2    0\n"), "{why}");
    let json: Json = serde_json::from_str(&run(&["why", "overheat", "--json"]).1).unwrap();
    assert_eq!(json["findings"][0]["cause"], "absent_column");

    let (_, errors) = run(&["errors", "overheat"]);
    assert!(
        errors.contains("  source: cannot read") && errors.contains(r#"{"payload":"\u001b[2J","topic":"sensors/7"}"#)
    );
    assert!(!errors.contains('\u{1b}') && !why.contains('\u{1b}'));

    let (is_success, refusal) = run(&["why", "overhaet"]);
    assert!(!is_success && refusal.contains("did you mean `overheat`"), "{refusal}");
}

#[test]
fn what_is_set_aside_is_listed_exported_sent_again_and_dropped() {
    let server = Server::started(None);
    let url = format!("http://127.0.0.1:{}", server.http_port);
    let run = |arguments: &[&str]| {
        let output = server.command(arguments).args(["--url", &url]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    server.sql(r#"CREATE STREAM readings () WITH (DATASOURCE="in")"#);
    server.rule("r", "SELECT n * 2 FROM readings", &json!({"nop": {}}));
    server.ok("POST /topics/publish", &json!({"topic": "in", "kind": "mqtt", "payloads": [{"n": "x"}, "not JSON"]}));
    crate::server::wait_until("both are set aside", || server.ok("GET /errors", &Json::Null)["r"]["failed"] == 2);

    let listed = run(&["errors", "r"]);
    assert!(listed.contains("(id 1)\n    {\"n\":\"x\"}\n") && listed.contains("Set aside: 2 failed rows."), "{listed}");
    assert!(run(&["errors"]).starts_with("RULE"));
    assert_eq!(run(&["errors", "r", "--export", "-"]).lines().count(), 2);

    server.ok("PUT /rules/r", &json!({"sql": "SELECT n FROM readings", "actions": [{"nop": {}}]}));
    assert!(run(&["retry", "r"]).starts_with("Sent 1 again, and left 1 set aside:"));
    server.wait_for_metric("r", "sink_nop_0_0_records_out_total", 1);
    assert_eq!(run(&["errors", "r", "--drop"]), "Deleted 0 messages and 1 row.\n");
    assert_eq!(run(&["errors"]), "Nothing is set aside.\n");
}

#[test]
fn a_removed_rule_is_listed_while_it_holds_messages() {
    let mut server = Server::new(None);
    let rule = json!({"id": "archive", "sql": "SELECT * FROM s", "actions": [{"file": {"path": "archive/out"}}]});
    server.write("rules/s.sql", r#"CREATE STREAM s () WITH (DATASOURCE="in")"#);
    server.write("rules/archive.json", &rule.to_string());
    server.start();
    server.write("data/archive", "in the way");
    server.ok("POST /topics/publish", &json!({"topic": "in", "kind": "mqtt", "payloads": [{"n": 1}, {"n": 2}]}));
    server.wait_for_metric("archive", "sink_file_0_0_records_in_total", 2);
    std::fs::remove_file(server.path("rules/archive.json")).unwrap();
    crate::server::wait_until("the rule is gone", || server.ok("GET /errors", &Json::Null)["archive"]["orphaned"] == 2);

    let url = format!("http://127.0.0.1:{}", server.http_port);
    let run = |arguments: &[&str]| {
        String::from_utf8(server.command(arguments).args(["--url", &url]).output().unwrap().stdout).unwrap()
    };
    let listed = run(&["rules"]);
    assert!(listed.contains("archive  removed") && listed.contains("holds 2 undelivered messages;"), "{listed}");
    assert_eq!(serde_json::from_str::<Json>(&run(&["rules", "--json"])).unwrap()[0]["status"], "removed");
    run(&["rules", "drop", "archive"]);
    assert!(!run(&["rules"]).contains("archive"));
}
