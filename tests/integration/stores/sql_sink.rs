use serde_json::{Value as Json, json};

use super::database::Database;
use super::{errors, feed, numbered, offer, send, wait_for_outage};
use crate::client::Client;
use crate::server::{Server, wait_until};
use crate::servers::Product;

fn sink(server: &Server, database: &Database, id: &str, mut props: Json) {
    props["dburl"] = database.url().into();
    feed(server, id, &json!({"sql": props}));
}

/// What one rule writes, another reads back.
fn values_keep_their_types(server: &Server, database: &Database) {
    let bytes = database.pick(["BYTEA", "BLOB", "BLOB"]);
    let time = database.pick(["TIMESTAMPTZ", "DATETIME(6)", "DATETIME"]);
    database.run(&format!(
        "CREATE TABLE typed (id BIGINT, note TEXT, level DOUBLE PRECISION, price DECIMAL(9, 2), raw {bytes}, at {time}, doc JSON)"
    ));
    server.sql(r#"CREATE STREAM typed_in () WITH (DATASOURCE="typed")"#);
    let select = r#"SELECT id, note, level AS Level, price, decode(raw, "base64") AS raw, cast(at, "datetime") AS at, doc FROM typed_in"#;
    server.rule("typed", select, &json!({"sql": {"url": database.url(), "table": "typed"}}));
    let row = json!({"id": i64::MAX, "note": "'\"\\ 泵); DROP TABLE typed; --".repeat(200), "level": 0.1, "price": 12.5,
        "raw": "AP8=", "at": "2024-02-29T10:00:00.123Z", "doc": {"a": [1]}});
    send(server, "typed", vec![row.clone()]);
    let source = json!({"dburl": database.url(), "interval": "1h"});
    server.ok("PUT /metadata/sources/sql/confKeys/plant", &source);
    server.sql(r#"CREATE STREAM back () WITH (TYPE="sql", CONF_KEY="plant", DATASOURCE="typed")"#);
    let listener = Client::subscribed(server.mqtt_port, "back");
    server.rule("back", "SELECT * FROM back", &json!({"mqtt": {"topic": "back", "sendSingle": true}}));
    let mut expected = row;
    expected["doc"] = database.pick([json!({"a": [1]}), json!(r#"{"a":[1]}"#), json!(r#"{"a":[1]}"#)]);
    assert_eq!(listener.receive().1, expected);
}

fn a_refused_row_fails_alone(server: &Server, database: &Database) {
    database.run("CREATE TABLE checked (id INT PRIMARY KEY, level INT NOT NULL CHECK (level < 100))");
    sink(server, database, "checked", json!({"table": "checked", "batchSize": 306}));
    let mut rows: Vec<_> = (0..300).map(|id| json!({"id": id, "level": 1})).collect();
    let refused = [
        json!({"id": 0, "level": 2}),
        json!({"id": 1000, "level": 100}),
        json!({"id": 1001}),
        json!({"id": "pump", "level": "high"}),
        json!({"id": 1002, "level": database.pick([21.6, 21.6, 100.5])}),
        json!({}),
    ];
    refused.into_iter().enumerate().for_each(|(number, row)| rows.insert(50 * number + 7, row));
    send(server, "checked", rows);
    assert_eq!(database.run("SELECT count(*), sum(level) FROM checked"), ["300|300"]);
    let recent = server.ok("GET /rules/checked/errors", &Json::Null)["recent"].to_string();
    assert_eq!(recent.matches("the table `checked` does not take the row").count(), 6);

    sink(server, database, "grown", json!({"table": "checked"}));
    send(server, "grown", vec![json!({"id": 2000, "level": 1})]);
    offer(server, "grown", vec![json!({"id": 2001, "level": 1, "site": "north"})]);
    wait_for_outage(server, "grown");
    database.run("ALTER TABLE checked ADD COLUMN site TEXT");
    wait_until("the row has its column", || database.run("SELECT site FROM checked WHERE id = 2001") == ["north"]);

    let odd = json!({"id": 2002, "level) VALUES (1, 1); DROP TABLE checked; --": 1});
    offer(server, "grown", vec![odd, json!({"id": 2003, "level": 1})]);
    wait_until("the row behind an odd one is stored", || {
        database.run("SELECT id FROM checked WHERE id > 2001") == ["2003"]
    });
}

fn rows_have_kinds(server: &Server, database: &Database) {
    for (table, index) in [("keyed", ", PRIMARY KEY (site, id)"), ("unkeyed", "")] {
        database.run(&format!(
            "CREATE TABLE {table} (site VARCHAR(9), id INT, name VARCHAR(9) NOT NULL, level INT{index})"
        ));
        sink(
            server,
            database,
            table,
            json!({"table": table, "rowkindField": "op", "keyField": "site,id", "batchSize": 14}),
        );
        let row = |op: &str, id: Json, name: &str| json!({"op": op, "site": "n", "id": id, "name": name});
        let mut rows = vec![json!({"site": "n", "id": 0, "name": "zero"}), row("insert", 1.into(), "one")];
        rows.extend(
            [1, 2, 3, 4, 4, 5]
                .into_iter()
                .zip("abcdef".chars())
                .map(|(id, it)| row("upsert", id.into(), &it.to_string())),
        );
        rows.extend([json!({"op": "upsert", "site": "n", "id": 1, "level": 7}), row("UPDATE", 2.into(), "two")]);
        rows.extend([row("delete", 3.into(), ""), row("delete", "pump".into(), ""), row("delete", 4.5.into(), "")]);
        rows.push(row("merge", 5.into(), "x"));
        send(server, table, rows);
        let stored = database.run(&format!("SELECT id, name, level FROM {table} ORDER BY id"));
        assert_eq!(stored, ["0|zero|", "1|a|7", "2|two|", "4|e|", "5|f|"], "{}", errors(server, table));
    }
    sink(
        server,
        database,
        "some",
        json!({"table": "keyed", "rowkindField": "op", "keyField": "id", "fields": ["name"]}),
    );
    send(server, "some", vec![json!({"op": "update", "id": 5, "name": "five", "level": 5})]);
    assert_eq!(database.run("SELECT name, level FROM keyed WHERE id = 5"), ["five|"]);
}

fn a_row_may_choose_its_table(server: &Server, database: &Database) {
    database.run("CREATE TABLE at_north (id INT); CREATE TABLE at_south (id INT)");
    sink(server, database, "sites", json!({"table": "at_{{.site}}", "fields": ["id"], "sendSingle": true}));
    let long = "x".repeat(70);
    let sites = [
        "north",
        "west",
        "north\"; DROP TABLE at_south; --",
        "north` (id) VALUES (9); --",
        "a.b",
        "😀 ",
        &long,
        "south",
    ];
    offer(server, "sites", sites.iter().enumerate().map(|(id, site)| json!({"id": id, "site": site})).collect());
    let stored = || database.run("SELECT id FROM at_north UNION ALL SELECT id FROM at_south");
    wait_until("the tables that exist have their rows", || stored() == ["0", "7"]);
    database.run("CREATE TABLE at_west (id INT)");
    wait_until("a new table gets the row that waited", || database.run("SELECT id FROM at_west") == ["1"]);
}

fn nothing_is_lost_in_an_outage(server: &mut Server, database: &mut Database) {
    database.run("CREATE TABLE readings (id INT PRIMARY KEY)");
    sink(server, database, "readings", json!({"table": "readings"}));
    send(server, "readings", numbered(0..1000));
    database.go_away("readings");
    Client::connect(server.mqtt_port).publish("readings", numbered(1000..4000), false);
    wait_for_outage(server, "readings");
    assert!(server.terminate().success());
    server.start();
    Client::connect(server.mqtt_port).publish("readings", numbered(4000..5000), false);
    wait_for_outage(server, "readings");
    database.come_back("readings");
    wait_until("all rows are stored", || database.run("SELECT count(*) FROM readings") == ["5000"]);
    assert!(!errors(server, "readings").contains("does not take"));
}

fn check(product: Option<Product>) -> (Server, Database) {
    let mut server = Server::started(None);
    let mut database = Database::start(product, &server);
    values_keep_their_types(&server, &database);
    a_refused_row_fails_alone(&server, &database);
    rows_have_kinds(&server, &database);
    a_row_may_choose_its_table(&server, &database);
    nothing_is_lost_in_an_outage(&mut server, &mut database);
    (server, database)
}

#[test]
fn sqlite() {
    check(None);
}

#[test]
#[ignore = "needs mariadb"]
fn mariadb() {
    let (server, database) = check(Some(Product::MariaDb));
    database.run("SET GLOBAL max_allowed_packet = 65536; CREATE TABLE small (note LONGTEXT, flag BIT)");
    sink(&server, &database, "small", json!({"table": "small", "batchSize": 9}));
    let note = |bytes| json!({"note": "x".repeat(bytes), "flag": true});
    send(&server, "small", std::iter::once(note(70_000)).chain(vec![note(30_000); 8]).collect());
    assert_eq!(database.run("SELECT count(*), sum(flag) FROM small"), ["8|8"]);
}

#[test]
#[ignore = "needs postgresql"]
fn postgres() {
    let (server, database) = check(Some(Product::Postgres));
    database.run(
        r#"CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE SCHEMA "Site"; CREATE EXTENSION ltree;
           CREATE TABLE "Site".odd (mood mood, tags TEXT[], host INET, flag BOOL, doc JSONB, note TEXT, path LTREE)"#,
    );
    sink(&server, &database, "odd", json!({"table": "\"Site\".ODD"}));
    let row = json!({"mood": "bad", "tags": ["a\",b", 1], "host": "127.0.0.1", "flag": true, "doc": "text"});
    send(&server, "odd", vec![json!({"mood": "great"}), json!({"note": "a\0b"}), json!({"path": "a..b"}), row]);
    assert_eq!(
        database.run(r#"SELECT mood, tags[1], host, flag, doc FROM "Site".odd"#),
        [r#"bad|a",b|127.0.0.1|t|"text""#]
    );
}
