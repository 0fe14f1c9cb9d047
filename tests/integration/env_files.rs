//! `--env-file`, with each command that fills variables in.

use serde_json::{Value as Json, json};

use crate::server::{Server, outcome, wait_until};

const STREAM: &str = r#"CREATE STREAM s () WITH (TYPE = "memory", DATASOURCE = "in");"#;
const RULE: &str = r#"{"id": "r", "sql": "SELECT * FROM s WHERE site = '${SITE}'", "actions": [{"log": {}}]}"#;

fn write_rules(server: &Server, folder: &str) {
    server.write(&format!("{folder}/s.sql"), STREAM);
    server.write(&format!("{folder}/r.json"), RULE);
}

/// All that the server runs, with its secrets.
fn exported(server: &Server) -> String {
    server.ok("GET /data/export?secrets=true", &Json::Null).to_string()
}

#[test]
fn serve_reads_the_file_again_at_sighup_and_keeps_the_last_good_one() {
    let mut server = Server::new(None);
    write_rules(&server, "rules");
    server.write("site.env", "SITE=north-s3cret\nBROOKLET_DATA=elsewhere\n");
    let mut command = server.serve_command();
    command.args(["--env-file", "site.env"]).env("SITE", "inherited");
    server.launch(command);
    assert!(exported(&server).contains("north-s3cret"));
    assert!(server.path("elsewhere").exists() && !server.path("data").exists());
    assert_eq!(server.ok("GET /rules/r", &Json::Null)["sql"], json!("SELECT * FROM s WHERE site = '${SITE}'"));

    server.write("site.env", "SITE='south-s3cret'\n");
    server.reload();
    wait_until("the rule has the new value", || exported(&server).contains("south-s3cret"));

    server.write("site.env", "\nSITE='west-s3cret\n");
    server.reload();
    assert!(server.log().contains("the earlier variables stay in use: site.env:2:"), "{}", server.log());
    server.write("rules/r.json", &RULE.replace("SELECT *", "SELECT edited"));
    wait_until("the edit is loaded", || exported(&server).contains("edited"));
    assert!(exported(&server).contains("south-s3cret"));
    assert!(!server.log().contains("s3cret"), "{}", server.log());
}

#[test]
fn apply_takes_the_values_and_the_server_from_the_files() {
    let server = Server::started(None);
    write_rules(&server, "fleet");
    server.write("all.env", "SITE=anywhere\nUNUSED=s3cret\n");
    server.write("north.env", &format!("SITE=Hall 7\nBROOKLET_URL=127.0.0.1:{}\n", server.http_port));
    let mut command = server.command(&["apply", "fleet", "--env-file", "all.env", "--env-file", "north.env"]);
    command.env("BROOKLET_URL", "not a URL");
    let said = outcome(command, "").unwrap();
    assert!(said.contains("2 changed"), "{said}");
    assert!(exported(&server).contains("Hall 7") && !exported(&server).contains("s3cret"));
}

#[test]
fn check_and_test_take_the_file() {
    let server = Server::new(None);
    outcome(server.command(&["init"]), "").unwrap();
    let run = |arguments: &[&str]| outcome(server.command(arguments), "");
    server.write("same.env", "ALERT_TOPIC=alerts\n");
    server.write("other.env", "ALERT_TOPIC=alarms\nSITE=north\n");
    assert!(run(&["test", "--env-file", "other.env"]).is_ok(), "a test's own `set` overrides the file");
    let tests = std::fs::read_to_string(server.path("rules/plant.test")).unwrap();
    server.write("rules/plant.test", &tests.replace("set ALERT_TOPIC=alerts", ""));
    assert!(run(&["test", "--env-file", "same.env"]).is_ok());
    assert!(run(&["test", "--env-file", "other.env"]).is_err());

    write_rules(&server, "rules");
    assert!(run(&["check"]).is_err());
    assert!(run(&["check", "--env-file", "other.env"]).is_ok());
    assert!(run(&["check", "--env-file", "missing.env"]).unwrap_err().contains("missing.env"));
    server.write("props.env", "SITE=north\nKUIPER_PROPS_LINE=7\n");
    assert!(run(&["check", "--env-file", "props.env"]).unwrap_err().contains("KUIPER_PROPS_LINE"));
}
