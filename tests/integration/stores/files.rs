use std::fs;

use serde_json::json;

use super::{feed, numbered, send, wait_for_outage};
use crate::client::Client;
use crate::server::{Server, wait_until};

#[test]
fn rolled_files_reach_a_watched_folder_though_both_folders_go_away() {
    let server = Server::started(None);
    let path = |name: &str| server.path("data").join(name);
    let sink = json!({"path": "out/part.gz", "sendSingle": true, "compression": "gzip", "rollingCount": 100,
        "rollingNamePattern": "prefix"});
    feed(&server, "store", &json!({"file": sink}));
    send(&server, "store", numbered(0..200));
    fs::rename(path("out"), path("watched")).unwrap();
    fs::write(path("out"), "not a folder").unwrap();
    Client::connect(server.mqtt_port).publish("store", numbered(200..500), false);
    wait_for_outage(&server, "store");

    server.ok("PUT /metadata/sources/file/confKeys/packed", &json!({"fileType": "lines", "decompression": "gzip"}));
    server.sql(r#"CREATE STREAM parts () WITH (TYPE="file", DATASOURCE="watched", CONF_KEY="packed")"#);
    let listener = Client::subscribed(server.mqtt_port, "read");
    server.rule("read", "SELECT * FROM parts", &json!({"mqtt": {"topic": "read", "qos": 1, "sendSingle": true}}));
    assert_eq!(listener.payloads(200), numbered(0..200));
    fs::rename(path("watched"), path("away")).unwrap();
    wait_for_outage(&server, "read");

    fs::remove_file(path("out")).unwrap();
    wait_until("the sink has caught up", || super::settled(&server, "store") == 500);
    let rolled: Vec<_> = fs::read_dir(path("out")).unwrap().map(Result::unwrap).collect();
    assert_eq!(rolled.len(), 3);
    rolled.iter().for_each(|file| fs::rename(file.path(), path("away").join(file.file_name())).unwrap());
    fs::rename(path("away"), path("watched")).unwrap();
    assert_eq!(listener.payloads(300), numbered(200..500));
}
