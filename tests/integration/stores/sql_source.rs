use std::ops::Range;

use serde_json::{Value as Json, json};

use super::database::Database;
use super::{numbered, wait_for_outage};
use crate::client::Client;
use crate::server::{Server, wait_until};
use crate::servers::Product;

/// Seven rows share each time, and the times are a microsecond apart.
fn add_rows(database: &Database, ids: Range<i64>) {
    let rows: Vec<_> = ids.map(|id| format!("({id}, '2024-02-29 10:00:00.{:06}', {})", id / 7, id % 7)).collect();
    database.run(&format!("INSERT INTO readings VALUES {}", rows.join(", ")));
}

fn read(server: &Server, database: &Database, id: &str, mut props: Json) -> Client {
    props["dburl"] = database.url().into();
    props["interval"] = "20ms".into();
    server.ok(&format!("PUT /metadata/sources/sql/confKeys/{id}"), &props);
    server.sql(&format!(r#"CREATE STREAM {id} () WITH (TYPE="sql", CONF_KEY="{id}")"#));
    let listener = Client::resuming(server.mqtt_port, id);
    listener.subscribe(id);
    let action = json!({"mqtt": {"topic": id, "qos": 1, "sendSingle": true}});
    let rule = json!({"sql": format!("SELECT id FROM {id}"), "actions": [action]});
    server.ok(&format!("PUT /rules/{id}"), &rule);
    listener
}

fn sorted(mut rows: Vec<Json>) -> Vec<Json> {
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}

/// A row that appears behind the position is what a reader sees of a transaction that commits late.
fn late_rows_are_read_once(server: &Server, database: &Database) {
    let time = database.pick(["TIMESTAMPTZ", "TIMESTAMP NULL", "DATETIME"]);
    database.run(&format!("CREATE TABLE orders (id BIGINT PRIMARY KEY, at {time}, note TEXT)"));
    let add = |ids: &[i64]| {
        let rows = Vec::from_iter(ids.iter().map(|id| format!("({id}, '2024-02-29 10:00:{:02}', 'new')", id / 100)));
        database.run(&format!("INSERT INTO orders VALUES {}", rows.join(", ")));
    };
    let template = "SELECT * FROM orders WHERE id > {{.id}} ORDER BY id LIMIT 1000";
    let listeners = [
        ("late_id", json!({"internalSqlQueryCfg": {"table": "orders", "indexField": "id"}})),
        ("late_time", json!({"internalSqlQueryCfg": {"table": "orders", "indexField": "at"}})),
        ("late_query", json!({"templateSqlQueryCfg": {"templateSql": template, "indexField": "id", "indexValue": 0}})),
    ]
    .map(|(id, props)| (id, read(server, database, id, props)));
    let add_and_expect = |ids: &[i64]| {
        add(ids);
        for (id, listener) in &listeners {
            let expected = Vec::from_iter(ids.iter().map(|id| json!({"id": id})));
            assert_eq!(sorted(listener.payloads(ids.len())), expected, "{id}");
        }
    };
    let to_all = |call: &str, action: &str| {
        listeners.iter().for_each(|(id, _)| _ = server.ok(&format!("{call} /rules/{id}{action}"), &Json::Null));
    };
    add_and_expect(&Vec::from_iter((2..1500).filter(|id| ![700, 1400].contains(id))));
    database.run("UPDATE orders SET note = 'paid' WHERE id BETWEEN 200 AND 299");
    add_and_expect(&[1, 700]);
    to_all("POST", "/stop");
    to_all("POST", "/start");
    add_and_expect(&[1400]);
    add_and_expect(&[1500]);
    to_all("DELETE", "");
}

fn check(product: Option<Product>) {
    let mut server = Server::started(None);
    let mut database = Database::start(product, &server);
    late_rows_are_read_once(&server, &database);
    let time = database.pick(["TIMESTAMPTZ", "DATETIME(6)", "DATETIME"]);
    database.run(&format!("CREATE TABLE readings (id BIGINT PRIMARY KEY, at {time}, part INT)"));
    add_rows(&database, 0..2100);

    let after_six = json!({"indexField": "at", "indexValue": "2024-02-29 10:00:00.000000", "indexFieldType": "DATETIME",
        "dateTimeFormat": "YYYY-MM-dd HH:mm:ss"});
    let template = "SELECT * FROM readings WHERE id > {{.id}} ORDER BY id LIMIT 500;";
    let listeners = [
        ("by_id", json!({"internalSqlQueryCfg": {"table": "readings", "indexField": "id", "indexValue": 6}})),
        ("by_time", json!({"internalSqlQueryCfg": {"table": "readings", "limit": 100, "indexFields": [after_six]}})),
        ("by_two", json!({"internalSqlQueryCfg": {"table": "readings", "limit": 100, "indexFields": [after_six, {"indexField": "part"}]}})),
        ("by_quoted", json!({"templateSqlQueryCfg": {"templateSql": "SELECT * FROM readings WHERE at > '{{.at}}'", "indexFields": [after_six]}})),
        ("by_query", json!({"templateSqlQueryCfg": {"TemplateSql": template, "indexField": "id", "indexValue": 6}})),
    ]
    .map(|(id, props)| (id, read(&server, &database, id, props)));
    let expect = |ids: Range<i64>| {
        for (id, listener) in &listeners {
            assert_eq!(sorted(listener.payloads(ids.clone().count())), numbered(ids.clone()), "{id}");
        }
    };
    expect(7..2100);

    database.go_away("readings");
    wait_for_outage(&server, "by_id");
    database.come_back("readings");
    add_rows(&database, 2100..2240);
    expect(2100..2240);

    listeners.iter().for_each(|(id, _)| _ = server.ok(&format!("POST /rules/{id}/stop"), &Json::Null));
    add_rows(&database, 2240..2310);
    listeners.iter().for_each(|(id, _)| _ = server.ok(&format!("POST /rules/{id}/start"), &Json::Null));
    expect(2240..2310);
    let reset = |input: Json| json!({"type": 1, "params": {"streamName": "by_id", "input": input}});
    assert_eq!(server.http("PUT /rules/by_id/reset_state", &[], &reset(json!({"at": 1}))).0, 400);
    server.ok("PUT /rules/by_id/reset_state", &reset(json!({"id": 2299})));
    assert_eq!(listeners[0].1.payloads(10), numbered(2300..2310));
    listeners.iter().for_each(|(id, _)| _ = server.ok(&format!("DELETE /rules/{id}"), &Json::Null));

    // A durable rule's position outlives a kill, so that a queue gets each row once.
    server.sql("CREATE STREAM copies () WITH (TYPE=\"queue\")");
    server.rule("copy", "SELECT id FROM by_two", &json!({"queue": {"queue": "copies"}}));
    database.run("CREATE TABLE copies (id BIGINT PRIMARY KEY)");
    server.rule(
        "store",
        "SELECT id FROM copies",
        &json!({"sql": {"dburl": database.url(), "table": "copies", "rowkind": "upsert", "keyField": "id"}}),
    );
    let count = || database.run("SELECT count(*) FROM copies")[0].parse::<u64>().unwrap();
    wait_until("some rows are copied", || count() > 0);
    server.kill();
    add_rows(&database, 2310..2317);
    server.start();
    wait_until("all rows are copied", || count() == 2310);
    let queue = server.ok("GET /queues/copies", &Json::Null);
    assert_eq!(queue["rows"], 2310, "{queue}");
    let input = json!({"at": "2024-02-29 10:00:00.000330", "part": 3});
    server.ok("PUT /rules/copy/reset_state", &json!({"type": 1, "params": {"streamName": "by_two", "input": input}}));
    wait_until("three rows are read again", || server.ok("GET /queues/copies", &Json::Null)["rows"] == 2313);
}

#[test]
fn sqlite() {
    check(None);
}

#[test]
#[ignore = "needs mariadb"]
fn mariadb() {
    check(Some(Product::MariaDb));
}

#[test]
#[ignore = "needs postgresql"]
fn postgres() {
    check(Some(Product::Postgres));
}
