//! The verbs of eKuiper's command, as its users' scripts call them.

use serde_json::{Value as Json, json};

use crate::remote::{fails, run};
use crate::server::Server;

const RULE: &str = r#"{"sql": "SELECT * FROM demo", "actions": [{"log": {}}]}"#;

fn json(server: &Server, arguments: &[&str]) -> Json {
    serde_json::from_str(&run(server, arguments)).unwrap()
}

#[test]
fn a_script_creates_inspects_and_drops() {
    let server = Server::started(None);
    let says = |arguments: &[&str], expected: &str| assert_eq!(run(&server, arguments).trim_end(), expected);
    says(&["show", "streams"], "No stream definitions are found.");
    says(&["create", "stream", "demo", r#"(temp float) WITH (DATASOURCE="demo")"#], "Stream demo is created.");
    server.write(
        "table.txt",
        "\u{feff}sites(id bigint)\r\n WITH (TYPE=\"memory\", DATASOURCE=\"sites\", KEY=\"id\");\r\n",
    );
    says(&["create", "table", "-f", "table.txt"], "Table sites is created.");
    says(&["show", "tables"], "sites");
    assert!(run(&server, &["describe", "stream", "demo"]).contains("temp\tfloat"));
    assert_eq!(json(&server, &["describe", "stream", "demo", "-json"])["Name"], "demo");

    server.write("rule.txt", RULE);
    assert!(run(&server, &["validate", "rule", "r1", RULE]).contains("successfully validated"));
    says(&["show", "rules"], "No rule definitions are found.");
    says(&["create", "rule", "r1", "-f", "rule.txt"], "Rule r1 was created successfully.");
    fails(&server, &["create", "rule", "r1", RULE], "already exists");
    fails(&server, &["create", "rule", "r2", r#"{"id": "r3"}"#], "make them agree");
    assert_eq!(json(&server, &["describe", "rule", "r1"])["sql"], "SELECT * FROM demo");
    assert_eq!(json(&server, &["gettopo", "rule", "r1"])["sources"][0], "source_demo");
    says(&["stop", "rule", "r1"], "Rule r1 was stopped.");
    assert_eq!(json(&server, &["show", "rules"])[0]["status"], "stopped");
    says(&["start", "rule", "r1"], "Rule r1 was started");
    says(&["restart", "rule", "r1"], "Rule r1 was restarted");
    assert_eq!(json(&server, &["getstatus", "rule", "r1"])["status"], "running");
    says(&["drop", "rule", "r1"], "Rule r1 is dropped.");
    says(&["drop", "stream", "demo"], "Stream demo is dropped.");

    fails(&server, &["drop", "table", "sites`; DROP TABLE `sites"], "not found");
    fails(&server, &["show", "plugins", "sink"], "no plugins");
    fails(&server, &["start", "rule"], "is not a command");
}

#[test]
fn definitions_move_to_another_server() {
    let old = Server::started(None);
    let new = Server::started(None);
    old.sql("CREATE STREAM demo ()");
    old.rule("r1", "SELECT * FROM demo", &json!({"mqtt": {"topic": "out", "username": "me", "password": "hunter2"}}));
    run(&old, &["create", "rule", "r2", RULE]);
    let file = new.path("all.json").display().to_string();
    let rules = || new.ok("POST /ruleset/export?secrets=true", &Json::Null)["rules"].clone();

    assert_eq!(run(&old, &["export", "ruleset", &file]), "exported 1 streams, 0 tables and 2 rules\n");
    assert!(!std::fs::read_to_string(&file).unwrap().contains("hunter2"));
    fails(&new, &["import", "ruleset", "-f", &file], "skipped r1");
    run(&old, &["export", "ruleset", &file, "--secrets"]);
    assert_eq!(run(&new, &["import", "ruleset", "-file", &file]), "imported 1 streams, 0 tables and 2 rules\n");
    assert!(rules()["r1"].as_str().unwrap().contains("hunter2"));

    assert_eq!(run(&old, &["export", "data", &file, "-r", r#"["r2"]"#]), "export configuration success\n");
    assert_eq!(json(&new, &["import", "data", "-f", &file, "-p", "true", "-s", "false"])["ErrorMsg"], "");
    assert!(rules()["r1"].is_string());
    run(&new, &["import", "data", "-f", &file]);
    assert!(rules()["r1"].is_null() && rules()["r2"].is_string());
    assert_eq!(json(&new, &["getstatus", "import"])["rules"], json!({}));
}

#[test]
fn a_table_may_be_named_data() {
    let server = Server::started(None);
    server.sql(r#"CREATE TABLE data (id STRING) WITH (TYPE="memory", DATASOURCE="data", KEY="id")"#);
    server.write("rows.csv", "id\na\n");
    run(&server, &["import", "data", "rows.csv"]);
    assert_eq!(run(&server, &["export", "data", "--format", "jsonl"]), "{\"id\":\"a\"}\n");
}

#[test]
#[cfg(feature = "protobuf")]
fn schemas_are_created_shown_and_dropped() {
    let server = Server::started(None);
    let schema = json!({"content": "syntax = \"proto3\"; message Door { bool open = 1; }"});
    run(&server, &["create", "schema", "protobuf", "door", &schema.to_string()]);
    assert_eq!(run(&server, &["show", "schemas", "protobuf"]), "door\n");
    assert_eq!(json(&server, &["describe", "schema", "protobuf", "door"])["content"], schema["content"]);
    run(&server, &["drop", "schema", "protobuf", "door"]);
    assert_eq!(run(&server, &["show", "schemas", "protobuf"]), "No schema definitions are found.\n");
}

#[test]
#[cfg(unix)]
fn under_ekuiper_s_name_it_has_ekuiper_s_habits() {
    let server = Server::started(None);
    std::os::unix::fs::symlink(server.command(&[]).get_program(), server.path("kuiper")).unwrap();
    let address = format!("127.0.0.1:{}", server.http_port);
    let mut kuiper = std::process::Command::new(server.path("kuiper"));
    let output = kuiper.args(["drop", "rule", "absent", "--url", &address]).output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, format!("Connecting to {address}... \nRule `absent` is not found\n").as_bytes());
}

#[test]
#[cfg(feature = "javascript")]
fn javascript_functions_have_their_verbs() {
    let server = Server::started(None);
    assert_eq!(run(&server, &["show", "scripts"]).trim_end(), "No JavaScript functions are found.");
    let area =
        json!({"id": "area", "description": "", "script": "function area(x, y) { return x * y }", "isAgg": false});
    assert!(run(&server, &["create", "script", &area.to_string()]).contains("area is created"));
    assert_eq!(json(&server, &["show", "scripts"]), json!(["area"]));
    assert_eq!(json(&server, &["describe", "script", "area"]), area);
    run(&server, &["drop", "script", "area"]);
    fails(&server, &["describe", "script", "area"], "not found");
}
