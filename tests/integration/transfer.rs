//! `brooklet import` and `export`, and the example that starts from an import.

use std::path::Path;

use serde_json::json;

use crate::client::Client;
use crate::remote::{command, fails, run};
use crate::server::{Server, outcome};

const ASSETS: &str = r#"CREATE TABLE assets (id string, note string, since datetime) WITH (TYPE="memory", KEY="id")"#;

#[test]
fn a_table_goes_out_to_each_format_and_comes_back() {
    let server = Server::started(None);
    server.sql(ASSETS);
    std::fs::write(server.path("Assets.CSV"), b"ID;Note;Since\r\n007;=Caf\xe9;03/04/2024\r\n").unwrap();
    fails(&server, &["import", "assets", "Assets.CSV"], "do not tell; set `--dates` to dmy or mdy");
    assert_eq!(run(&server, &["import", "assets", "Assets.CSV", "--dates", "dmy"]), "imported 1 row into assets\n");
    let exported = "\u{feff}id,note,since\r\n007,'=Café,2024-04-03T00:00:00Z\r\n";
    assert_eq!(run(&server, &["export", "assets"]), exported);

    for (file, start) in [("out.csv", "\u{feff}"), ("out.json", "[\n{"), ("out.ndjson", "{")] {
        run(&server, &["export", "assets", file]);
        assert!(std::fs::read_to_string(server.path(file)).unwrap().starts_with(start), "{file}");
        let replaced = outcome(command(&server, &["import", "assets", "-", "--replace"]), r#"{"id": "other"}"#);
        assert_eq!(replaced.unwrap(), "imported 1 row into assets, and deleted 1\n");
        run(&server, &["import", "assets", file, "--replace"]);
        assert_eq!(run(&server, &["export", "assets"]), exported);
    }
    fails(&server, &["export", "asets", "out.csv"], "did you mean `assets`?");
    assert_eq!(std::fs::read_to_string(server.path("out.csv")).unwrap(), exported);
    fails(&server, &["export", "assets", "out.xlsx"], "this export is csv, not xlsx; name it out.csv");
    assert!(!server.path("out.xlsx").exists());

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, exported.as_bytes()).unwrap();
    std::fs::write(server.path("a.csv.gz"), packed.finish().unwrap()).unwrap();
    assert_eq!(run(&server, &["import", "assets", "a.csv.gz"]), "imported 1 row into assets\n");
    fails(&server, &["import", "assets", "."], "cannot read .");
}

#[test]
fn a_file_that_is_too_large_names_the_limit() {
    let mut server = Server::new(None);
    server.write("etc/brooklet.toml", "[limits]\ndocument_bytes = 1000");
    server.start();
    server.sql(ASSETS);
    server.write("big.csv", &"id\n".repeat(5_000_000));
    fails(&server, &["import", "assets", "big.csv"], "limits.document_bytes");
}

#[test]
fn the_cold_chain_passes_its_tests_and_runs_as_its_readme_says() {
    let mut server = Server::new(None);
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/cold-chain");
    for name in ["assets.csv", "rules/cold-chain.sql", "rules/cold-chain.json", "rules/cold-chain.test"] {
        server.write(name, &std::fs::read_to_string(example.join(name)).unwrap());
    }
    let tested = server.command(&["test"]).output().unwrap();
    assert!(tested.status.success(), "{}{}", tested.stdout.escape_ascii(), tested.stderr.escape_ascii());

    server.start();
    assert_eq!(run(&server, &["import", "assets", "assets.csv"]), "imported 4 rows into assets\n");
    let client = Client::subscribed(server.mqtt_port, "alerts/#");
    client.publish("fridges/0101/temp", vec![json!({"device": "0101", "temp": 9}); 5], false);
    let alerts = std::collections::BTreeMap::from([client.receive(), client.receive()]);
    assert_eq!(alerts["alerts/warm/0101"]["alert"], "raised");
    assert_eq!(alerts["alerts/cause/0101"]["cause"], "check the cooling");
}
