//! A data folder with definitions that its release accepted with a warning, and that are now refused.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::{check_results, to_file};
use crate::backup::{restored, succeeds};
use crate::client::Client;
use crate::server::{Server, wait_until};

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-warned.backup");

const DEFINITIONS: &str = r#"
    CREATE STREAM s () WITH (DATASOURCE="in", CONF_KEY="plnat", EXTRA='{"qso": 1}');
    CREATE MUTABLE STREAM t (id string, site string, INDEX by_site (site) UNIQUE) PRIMARY KEY id;
    INSERT INTO t VALUES ('a', 'Pune'), ('b', 'Pune')"#;

/// A rule's id and query, and its last results. It has had one row before the upgrade, and two after it.
type Rule = (&'static str, &'static str, &'static [&'static str]);

const STATELESS: [Rule; 2] = [
    ("full", "SELECT v, site FROM s FULL JOIN t ON s.d = t.id", &[r#"{"site":"Pune","v":3}"#]),
    ("state", "SELECT v + get_keyed_state('k', 'float', 10) AS v FROM s", &[r#"{"v":12}"#, r#"{"v":13}"#]),
];

const STATEFUL: [Rule; 3] = [
    ("when", "SELECT sum(v) AS total FROM s GROUP BY COUNTWINDOW(3) OVER (WHEN v > 5)", &[r#"{"total":6}"#]),
    ("literal", r#"SELECT sum(v) AS total FROM s GROUP BY "d", COUNTWINDOW(3)"#, &[r#"{"total":6}"#]),
    ("member", r#"SELECT acc_sum(v) AS total FROM s WHERE "d"->x IS NULL"#, &[r#"{"total":3}"#, r#"{"total":6}"#]),
];

/// A rule file, which an upgrade does not rewrite.
fn write_rule_file(server: &Server) {
    let action = json!({"file": to_file("filed")});
    let rule = json!({"id": "filed", "sql": "SELECT v FROM s", "actions": [action], "options": {"cron": "0 3 1 1 *"}});
    server.write("rules/filed.json", &rule.to_string());
}

/// Writes the archive with the program under test.
fn make() {
    let mut server = Server::started(None);
    server.ok("PUT /metadata/sources/mqtt/confKeys/plant", &json!({"qos": 1}));
    server.sql(DEFINITIONS);
    for (id, sql, _) in STATELESS.into_iter().chain(STATEFUL) {
        let mut action = json!({"file": to_file(id)});
        action["file"]["feilds"] = json!(["none"]);
        server.ok(
            &format!("PUT /rules/{id}"),
            &json!({"sql": sql, "actions": [action], "options": {"cron": "0 3 1 1 *"}}),
        );
    }
    assert!(server.terminate().success());
    write_rule_file(&server);
    server.start();

    Client::connect(server.mqtt_port).publish("in", [json!({"d": "a", "v": 1})], false);
    wait_until("the row has come", || server.status("filed")["source_s_0_records_in_total"] == 1);
    assert!(server.terminate().success());
    succeeds(&mut server.command(&["backup", "archive"]));
    std::fs::copy(server.path("archive"), ARCHIVE).unwrap();
}

/// Opens the folder, and sends the two further rows.
fn carry_on() -> Server {
    let mut server = restored(Path::new(ARCHIVE));
    write_rule_file(&server);
    server.start();
    Client::connect(server.mqtt_port).publish("in", [json!({"d": "z", "v": 2}), json!({"d": "b", "v": 3})], false);
    server
}

#[test]
fn definitions_that_are_now_refused_are_rewritten_and_run_on() {
    if std::env::var_os("REMAKE_FIXTURE").is_some() {
        return make();
    }
    let server = carry_on();
    assert_eq!(std::fs::read_to_string(server.path("data/store/format-version")).unwrap(), "2\n");
    assert!(server.log().contains("FULL JOIN `t` is now INNER JOIN"), "{}", server.log());
    for (id, ..) in STATELESS.into_iter().chain(STATEFUL) {
        assert_eq!(server.status(id)["warnings"], Json::Null);
        server.ok("POST /rules/validate", &server.ok(&format!("GET /rules/{id}"), &Json::Null));
    }
    for (id, _, results) in STATELESS {
        check_results(&server, &format!("out/{id}"), results);
    }
    assert_eq!(std::fs::read_to_string(server.path("data/out/full")).unwrap().lines().count(), 1);
    check_results(&server, "out/filed", &[r#"{"v":2}"#, r#"{"v":3}"#]);
    assert_eq!(server.sql("SELECT count(*) AS n FROM t WHERE site = 'Pune'")["rows"], json!([{"n": 2}]));
}

#[test]
fn a_rewritten_rule_keeps_its_state() {
    if std::env::var_os("REMAKE_FIXTURE").is_some() {
        return;
    }
    let server = carry_on();
    for (id, _, results) in STATEFUL {
        check_results(&server, &format!("out/{id}"), results);
    }
}
