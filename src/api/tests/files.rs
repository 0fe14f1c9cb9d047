//! Files as tables, dictionaries and sinks of running rules.

use std::fs;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, pass, settle};

const DEMO: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#;
const SECOND: Duration = Duration::from_secs(1);

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(DEMO).await;
    gateway
}

fn csv_sink(more: Json) -> Json {
    let mut members = json!({"path": "out.csv", "fileType": "csv", "sendSingle": true});
    members.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"file": members})
}

/// What `out.csv` holds after each query has run in turn over its rows.
async fn written(before: &str, more: Json, runs: &[(&str, Json)]) -> String {
    let gateway = gateway().await;
    fs::write(gateway.path("out.csv"), before).unwrap();
    for (columns, rows) in runs {
        gateway.rule("r", &format!("SELECT {columns} FROM demo"), csv_sink(more.clone()), json!({})).await;
        gateway.publish("in", rows.as_array().unwrap().clone()).await;
        gateway.ok("DELETE /rules/r", Json::Null).await;
    }
    fs::read_to_string(gateway.path("out.csv")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_new_csv_file_has_the_selected_columns_and_they_never_move() {
    let runs = [
        ("temp, hum", json!([{"hum": 50}, {"hum": 51, "temp": 21}])),
        ("hum, air, temp", json!([{"hum": 52, "temp": 22, "air": 1}])),
        ("*", json!([{"bar": 9, "air": 2, "temp": 23}])),
    ];
    assert_eq!(written("", json!({}), &runs).await, ",50\n21,51\n22,52,1\n23,,2,9\n");
    assert_eq!(
        written("", json!({"hasHeader": true}), &runs).await,
        "temp,hum,air,bar\n,50,,\n21,51,,\n22,52,1,\n23,,2,9\n"
    );
    let without = json!({"hasHeader": true, "excludeFields": ["air"]});
    assert_eq!(written("", without, &runs[1..2]).await, "hum,temp\n52,22\n");
}

#[tokio::test(start_paused = true)]
async fn an_existing_csv_file_and_delimited_messages_keep_their_order() {
    let runs = [("temp, hum", json!([{"hum": 51, "temp": 21}]))];
    for (before, more, added) in [
        ("50,20\n", json!({}), "51,21\n"),
        ("20,50\n", json!({"fields": ["temp", "hum"]}), "21,51\n"),
        ("hum,temp\n", json!({}), "51,21\n"),
        ("hum,gone,temp\n", json!({"hasHeader": true}), "51,,21\n"),
        ("", json!({"fileType": "lines", "format": "delimited"}), "51,21\n"),
    ] {
        assert_eq!(written(before, more, &runs).await, format!("{before}{added}"));
    }
}

#[tokio::test(start_paused = true)]
async fn text_in_a_csv_file_is_no_formula() {
    let rows = json!([{"a": "=1+1", "n": -2.5}, {"a": "@x, y", "n": "-3"}, {"a": "b;+c", "n": "-1+2"}]);
    let runs = [("a, n", rows)];
    assert_eq!(written("", json!({}), &runs).await, "'=1+1,-2.5\n\"'@x, y\",-3\nb;'+c,'-1+2\n");
    let template = json!({"dataTemplate": "{{.n}},\"{{.a}}\""});
    assert_eq!(written("", template, &runs).await, "-2.5,\"'=1+1\"\n-3,\"'@x, y\"\n'-1+2,\"b;'+c\"\n");
    assert_eq!(written("", json!({"hasHeader": true}), &[("*", json!([{"=k": 1}]))]).await, "'=k\n1\n");
}

#[tokio::test(start_paused = true)]
async fn a_file_table_keeps_all_its_rows_and_each_reading_replaces_the_last() {
    let gateway = gateway().await;
    let write = |count: usize, site: &str| {
        let rows: Json = (0..count).map(|id| json!({"id": id, "site": site})).collect();
        fs::write(gateway.path("sites.json"), rows.to_string()).unwrap();
    };
    write(12_000, "old");
    let options = r#"TYPE="file", DATASOURCE="sites.json", EXTRA='{"interval": "1s"}'"#;
    gateway.sql(&format!("CREATE TABLE sites (id bigint, site string) WITH ({options})")).await;
    gateway.rule("r", "SELECT n, site FROM demo JOIN sites ON n = sites.id", mqtt("out"), json!({})).await;
    let probes = [json!({"n": 0}), json!({"n": 11_999})];
    pass(3 * SECOND).await;
    gateway.publish("in", probes.clone()).await;
    assert_eq!(gateway.take("out"), [json!({"n": 0, "site": "old"}), json!({"n": 11_999, "site": "old"})]);
    write(5, "new");
    pass(2 * SECOND).await;
    gateway.publish("in", probes).await;
    assert_eq!(gateway.take("out"), [json!({"n": 0, "site": "new"})]);
}

#[tokio::test(start_paused = true)]
async fn a_dictionary_follows_its_file_and_outlasts_a_bad_one() {
    for layout in ["HASHED", "CACHE(SIZE_IN_CELLS 10)"] {
        let gateway = gateway().await;
        let save = |text: &str| fs::write(gateway.path("d.json"), text).unwrap();
        let value = async || gateway.sql("SELECT v FROM d WHERE id = 'a'").await["rows"][0]["v"].take();
        save(r#"[{"id": "a", "v": 1}]"#);
        let source = "SOURCE(FILE(PATH 'd.json'))";
        gateway
            .sql(&format!("CREATE DICTIONARY d (id string, v bigint) PRIMARY KEY id {source} LAYOUT({layout})"))
            .await;
        settle().await;
        assert_eq!(value().await, 1);
        for number in [22, 333] {
            save(&json!([{"id": "a", "v": number}]).to_string());
            pass(2 * SECOND).await;
            assert_eq!(value().await, number, "{layout}");
        }
        if cfg!(unix) {
            let modified = fs::metadata(gateway.path("d.json")).unwrap().modified().unwrap();
            fs::write(gateway.path("copy"), json!([{"id": "a", "v": 444}]).to_string()).unwrap();
            fs::File::open(gateway.path("copy")).unwrap().set_modified(modified).unwrap();
            fs::rename(gateway.path("copy"), gateway.path("d.json")).unwrap();
            pass(2 * SECOND).await;
            assert_eq!(value().await, 444, "{layout}");
            save(r#"[{"id": "a", "v": 333}]"#);
            pass(2 * SECOND).await;
        }
        if layout == "HASHED" {
            for faulty in ["[{", "", r#"[{"id": "a", "v": 21.9}]"#] {
                save(faulty);
                pass(2 * SECOND).await;
                assert_eq!(value().await, 333, "{faulty}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_import_of_definitions_deletes_rows() {
    let gateway = gateway().await;
    let table = |name: &str, key: &str| format!(r#"CREATE TABLE {name} () WITH (TYPE="memory", KEY="{key}")"#);
    gateway.sql(&format!("{}; {}", table("filled", "id"), table("unused", "id"))).await;
    gateway.sql("INSERT INTO filled (id, n) VALUES ('a', 1)").await;
    let content = |bundle: Json| json!({"content": bundle.to_string()});

    let answer = gateway.http("POST /data/import", content(json!({"streams": {"demo": DEMO}}))).await;
    assert_eq!(
        answer.headers["brooklet-warning"],
        "not in the bundle, but kept for their rows: `filled`; DROP deletes them"
    );
    assert_eq!(gateway.get("/tables").await, json!(["filled"]));
    for call in ["POST /data/import", "POST /data/import?partial=1", "POST /ruleset/import"] {
        let answer = gateway.http(call, content(json!({"tables": {"filled": table("filled", "n")}}))).await;
        assert!(answer.text.contains("DROP TABLE filled first"), "{call}: {}", answer.text);
        gateway.ok(call, content(json!({"tables": {"filled": table("filled", "id")}}))).await;
    }
    assert_eq!(gateway.sql("SELECT * FROM filled").await["rows"], json!([{"id": "a", "n": 1}]));
}

#[tokio::test(start_paused = true)]
async fn an_edited_rule_reads_a_followed_file_on_from_its_place() {
    let gateway = Gateway::start().await;
    fs::create_dir(gateway.path("logs")).unwrap();
    fs::write(gateway.path("logs/a"), "{\"a\":1,\"b\":1}\n").unwrap();
    gateway.sql(r#"CREATE STREAM log () WITH (TYPE="file", DATASOURCE="logs", EXTRA='{"fileType":"lines"}')"#).await;
    gateway.rule("r", "SELECT a FROM log", mqtt("out"), json!({})).await;
    pass(2 * SECOND).await;
    gateway.ok("PUT /rules/r", json!({"sql": "SELECT a, b FROM log", "actions": [mqtt("out")]})).await;
    fs::write(gateway.path("logs/a"), "{\"a\":1,\"b\":1}\n{\"a\":2,\"b\":2}\n").unwrap();
    pass(2 * SECOND).await;
    assert_eq!(gateway.take("out"), [json!({"a": 1}), json!({"a": 2, "b": 2})]);
}

#[cfg(all(feature = "cbor", feature = "msgpack"))]
#[tokio::test(start_paused = true)]
async fn a_file_of_cbor_or_messagepack_has_nothing_between_its_messages() {
    let mut gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    let expected = [("cbor", b"\xa1\x61n\x01\xa1\x61n\x02"), ("msgpack", b"\x81\xa1n\x01\x81\xa1n\x02")];
    for (format, _) in expected {
        let sink = json!({"file": {"path": gateway.path(format), "format": format, "sendSingle": true}});
        gateway.rule(format, "SELECT n FROM s", sink, json!({})).await;
    }
    for number in [1, 2] {
        gateway.publish("in", [json!({"n": number})]).await;
        gateway.restart().await;
    }
    for (format, bytes) in expected {
        assert_eq!(std::fs::read(gateway.path(format)).unwrap(), bytes);
    }
}
