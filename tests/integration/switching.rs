//! Moving from eKuiper: with its files and variables as they are, or through `brooklet migrate`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value as Json, json};

use crate::server::{Server, wait_until};

const PROTO: &str = r#"syntax = "proto3"; message Reading { int64 n = 1; }"#;

/// Answers these paths, and any other with 404. Also gives the head of each request.
fn serve(pages: Vec<(&'static str, Json)>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (heads, seen) = mpsc::channel();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let page = pages.iter().find(|(path, _)| head[0].split(' ').nth(1) == Some(path));
            let (status, body) = page.map_or((404, String::new()), |(_, body)| (200, body.to_string()));
            _ = heads.send(head.join("\n"));
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    (url, seen)
}

fn get(server: &Server, path: &str) -> Json {
    server.ok(&format!("GET {path}"), &Json::Null)
}

#[test]
fn a_compose_file_keeps_its_variables_and_its_init_json() {
    let broker = Server::started(None);
    broker.sql(r#"CREATE STREAM heard () WITH (DATASOURCE="out")"#);
    broker.sql(r#"CREATE STREAM ticks () WITH (TYPE="simulator", EXTRA='{"interval": 20}')"#);
    broker.rule("listen", "SELECT * FROM heard", &json!({"nop": {}}));
    broker.rule("speak", "SELECT * FROM ticks", &json!({"mqtt": {"topic": "in"}}));

    let mut server = Server::new(None);
    let address = format!("tcp://127.0.0.1:{}", broker.mqtt_port);
    let rule = json!({"sql": "SELECT missing FROM demo", "actions": [{"mqtt": {"server": address, "topic": "out"}}]});
    let streams = json!({"demo": r#"CREATE STREAM demo () WITH (DATASOURCE="in", FORMAT="JSON")"#});
    server.write("etc/init.json", &json!({"streams": streams, "rules": {"relay": rule.to_string()}}).to_string());
    server.write("etc/mqtt_source.yaml", "default:\n  qos: 1\n  server: tcp://replaced.invalid:1883\n");
    server.write("data/schemas/protobuf/plant.proto", PROTO);
    server.start_with(&[
        ("MQTT_SOURCE__DEFAULT__SERVER", &address),
        ("KUIPER__BASIC__CONSOLELOG", "true"),
        ("KUIPER__BASIC__PROMETHEUS", "true"),
        ("KUIPER__RULE__SENDNILFIELD", "true"),
    ]);
    wait_until("rows have gone round", || broker.status("listen")["source_heard_0_records_in_total"] != 0);
    assert_eq!(get(&server, "/metadata/sources/yaml/mqtt"), json!({"default": {"qos": 1, "server": address}}));
    assert_eq!(get(&server, "/schemas/protobuf"), json!(["plant"]));
    assert!(server.log().contains("`basic.prometheus` has no effect"), "{}", server.log());
    let refusal = server.http("DELETE /metadata/sources/mqtt/confKeys/default", &[], &Json::Null).1;
    assert!(refusal["message"].as_str().unwrap().contains("YAML file or a variable"), "{refusal}");
}

#[test]
fn the_log_level_changes_while_the_server_runs() {
    let server = Server::started(None);
    server.sql(r#"CREATE STREAM s () WITH (TYPE="memory")"#);
    server.rule("show", "SELECT * FROM s", &json!({"log": {}}));
    for (count, (change, word)) in
        (1..).zip([(json!({"logLevel": "fatal"}), "unseen"), (json!({"debug": false}), "shown")])
    {
        assert_eq!(server.http("PATCH /configs", &[], &change).0, 204);
        server.sql(&format!("INSERT INTO s (word) VALUES ('{word}')"));
        server.wait_for_metric("show", "sink_log_0_0_records_out_total", count);
    }
    assert!(server.log().contains("shown") && !server.log().contains("unseen"), "{}", server.log());
}

#[test]
fn a_running_ekuiper_is_migrated_and_its_files_run() {
    let sink = json!({"mqtt": {"topic": "out", "connectionSelector": "cloud", "format": "protobuf", "schemaId": "plant.Reading"}});
    let export = json!({
        "streams": {"demo": r#"CREATE STREAM demo () WITH (DATASOURCE="in", CONF_KEY="line")"#},
        "rules": {"up": json!({"id": "up", "sql": "SELECT n FROM demo", "actions": [sink]}).to_string()},
        "connectionConfig": {"mqtt": json!({"cloud": {"username": "me", "password": "it's s3cret"}}).to_string()},
        "Schema": {"protobuf_plant": json!({"type": "protobuf", "name": "plant", "file": "file:///gone.proto"}).to_string()},
    });
    let (url, requests) = serve(vec![
        ("/data/export", export),
        ("/metadata/sources/yaml/mqtt", json!({"line": {"qos": 0}, "unused": {"qos": 2}})),
        ("/schemas/protobuf/plant", json!({"content": PROTO})),
    ]);
    let mut server = Server::new(None);
    let output = server.command(&["migrate", &url, "--token", "a.b.c", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Json = serde_json::from_slice(&output.stdout).unwrap();
    assert_ne!(report["rules"]["up"]["verdict"], "not supported", "{report}");
    assert!(requests.try_iter().all(|head| head.starts_with("GET ") && head.contains("authorization: a.b.c")));
    for file in report["files"].as_array().unwrap().iter().map(|file| file.as_str().unwrap()) {
        let text = std::fs::read_to_string(server.path(file)).unwrap();
        assert_eq!(text.contains("s3cret"), file == "secrets.env", "{file}");
    }

    server.start_with(&[("MQTT_PASSWORD", "it's s3cret")]);
    assert_eq!(
        (get(&server, "/rulefiles"), &server.status("up")["status"]),
        (json!({"problems": []}), &json!("running"))
    );
    assert_eq!(get(&server, "/metadata/sources/yaml/mqtt"), json!({"line": {"qos": 0}}));
    assert_eq!(get(&server, "/metadata/connections/yaml/mqtt?secrets=true")["cloud"]["password"], "it's s3cret");
}

#[test]
#[cfg(feature = "http")]
fn a_bundle_is_imported_from_a_url() {
    let (url, _requests) =
        serve(vec![("/export.json", json!({"streams": {"s": r#"CREATE STREAM s () WITH (TYPE="memory")"#}}))]);
    let server = Server::started(None);
    server.ok("POST /data/import", &json!({"file": format!("{url}/export.json")}));
    let (status, refusal) = server.http("POST /data/import", &[], &json!({"file": format!("{url}/other.json")}));
    assert!(status == 400 && refusal["message"].as_str().unwrap().contains("404"), "{refusal}");
    assert_eq!(get(&server, "/streams"), json!(["s"]));
}
