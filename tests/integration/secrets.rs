//! Secrets that come from the environment, and the files that the program reads and writes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, outcome};

const STREAM: &str = "CREATE STREAM s () WITH (DATASOURCE='in')";

#[test]
fn variables_of_init_json_and_yaml_files_show_as_written_and_can_be_sent_back() {
    let mut server = Server::new(None);
    let rule = json!({"sql": "SELECT n FROM s WHERE site = '${SITE}'", "actions": [{"mqtt": {"topic": "out"}}]});
    server.write("data/init.json", &json!({"streams": {"s": STREAM}, "rules": {"r": rule.to_string()}}).to_string());
    server.write("etc/sources/httppull.yaml", "cloud:\n  url: https://${CLOUD}/hook\n  password: ${WORD}\n");
    server.start_with(&[("SITE", "O'Neil"), ("CLOUD", "cloud.example"), ("WORD", "s3cret")]);

    let mut shown = server.ok("GET /rules/r", &Json::Null);
    assert_eq!(shown["sql"], rule["sql"]);
    shown["actions"][0]["mqtt"]["sendSingle"] = true.into();
    server.ok("PUT /rules/r", &shown);
    let subscriber = Client::subscribed(server.mqtt_port, "out");
    subscriber.publish("in", [json!({"n": 1, "site": "${SITE}"}), json!({"n": 2, "site": "O'Neil"})], false);
    assert_eq!(subscriber.payloads(1), [json!({"n": 2})]);

    let set =
        |query: &str| server.ok(&format!("GET /metadata/sources/yaml/httppull{query}"), &Json::Null)["cloud"].take();
    assert_eq!(set(""), json!({"url": "https://${CLOUD}/[HIDDEN]", "password": "${WORD}"}));
    server.ok("PUT /metadata/sources/httppull/confKeys/cloud", &set(""));
    assert_eq!(set("?secrets=true"), json!({"url": "https://cloud.example/hook", "password": "s3cret"}));
}

#[test]
fn only_its_owner_can_read_an_export_with_secrets() {
    let server = Server::started(None);
    server.sql(STREAM);
    for name in ["old.json", "target.json"] {
        server.write(name, "");
        fs::set_permissions(server.path(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    symlink("target.json", server.path("link.json")).unwrap();
    let url = format!("http://127.0.0.1:{}", server.http_port);
    for (object, name) in [("data", "new.json"), ("ruleset", "old.json"), ("data", "link.json")] {
        outcome(server.command(&["export", object, name, "--secrets", "--url", &url]), "").unwrap();
        assert_eq!(server.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        assert!(fs::read_to_string(server.path(name)).unwrap().contains("CREATE STREAM"));
    }
}

#[test]
fn the_temporary_folder_is_a_file_root_only_if_it_is_named() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().to_str().unwrap();
    let rule = json!({"sql": "SELECT * FROM s", "actions": [{"file": {"path": format!("{folder}/out.json")}}]});
    for (variable, expected) in [("TMPDIR", 400), ("BROOKLET_FILE_ROOTS", 200)] {
        let mut server = Server::new(None);
        server.start_with(&[(variable, folder)]);
        server.sql(STREAM);
        let (status, reply) = server.http("PUT /rules/r", &[], &rule);
        assert_eq!(status, expected, "{reply}");
    }
}
