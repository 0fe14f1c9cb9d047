//! Rules that join other systems: real databases, and another Brooklet.

use std::ops::Range;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, wait_until};
use crate::servers::{self, PASSWORD, Product};

/// Of the 60 products that orders name, these exist.
const KNOWN: usize = 50;

fn database_with_products(product: Product) -> servers::Server {
    let database = servers::Server::start(product);
    if product == Product::Redis {
        database.run(&(0..KNOWN).map(|n| format!("SET p{n} '{{\"name\": \"part {n}\"}}'\n")).collect::<String>());
    } else {
        let rows: Vec<_> = (0..KNOWN).map(|n| format!("('p{n}', 'part {n}', '2024-02-29 10:00:00.123')")).collect();
        database.run(&format!(
            "CREATE TABLE products (id VARCHAR(9) PRIMARY KEY, name TEXT, created_at TIMESTAMP(3));
             INSERT INTO products VALUES {}",
            rows.join(", ")
        ));
    }
    database
}

fn source(kind: &str, database: &servers::Server) -> String {
    let parameters: String = database.parameters().iter().map(|(name, value)| format!("{name} '{value}' ")).collect();
    format!("SOURCE({kind}({parameters} {}))", if kind == "REDIS" { "" } else { "TABLE 'products'" })
}

fn orders(numbers: Range<usize>) -> impl Iterator<Item = Json> {
    numbers.map(|n| json!({"n": n, "product": format!("p{}", n % 60)}))
}

fn enriched(numbers: Range<usize>) -> Vec<Json> {
    let row = |n| if n % 60 < KNOWN { json!({"n": n, "name": format!("part {}", n % 60)}) } else { json!({"n": n}) };
    numbers.map(row).collect()
}

/// Orders come in on `orders`, and leave enriched on the topic of the rule's id.
fn enrich(server: &Server, id: &str, table: &str) -> Client {
    server.sql(r#"CREATE STREAM IF NOT EXISTS orders () WITH (DATASOURCE="orders")"#);
    let sql = format!("SELECT n, p.name FROM orders LEFT JOIN {table} p ON product = p.id");
    server.rule(id, &sql, &json!({"mqtt": {"topic": id, "qos": 1, "sendSingle": true}}));
    Client::subscribed(server.mqtt_port, id)
}

fn wait_for_outage(server: &Server, rule: &str) {
    wait_until("the rule reports the outage", || server.status(rule)["message"].to_string().contains("cannot read"));
}

fn check_outages(product: Product, kind: &str) {
    let mut database = database_with_products(product);
    let mut server = Server::started(None);
    let columns = format!("(id string, name string) PRIMARY KEY id {}", source(kind, &database));
    server.sql(&format!("CREATE DICTIONARY cached {columns} LAYOUT(CACHE(SIZE_IN_CELLS 100)) LIFETIME(3600)"));
    let first = enrich(&server, "first", "cached");
    let second = enrich(&server, "second", "cached");
    let devices = Client::connect(server.mqtt_port);
    let before = database.key_queries();
    devices.publish("orders", orders(0..1200), false);
    assert_eq!((first.payloads(1200), second.payloads(1200)), (enriched(0..1200), enriched(0..1200)));
    let metrics = server.sql("SHOW DICTIONARIES")["rows"][0].clone();
    assert_eq!((&metrics["hits"], &metrics["misses"]), (&json!(2340), &json!(60)), "{metrics}");
    assert_eq!(metrics["queries"], database.key_queries() - before);

    // The database dies under load. The cache goes on, and the direct join waits.
    server.sql(&format!("CREATE DICTIONARY direct {columns} LAYOUT(DIRECT())"));
    let direct = enrich(&server, "direct", "direct");
    let load = std::thread::spawn(move || (devices.publish("orders", orders(0..6000), false), devices).1);
    assert_eq!(direct.payloads(100), enriched(0..100));
    database.kill();
    load.join().unwrap().publish("orders", orders(6000..9000), false);
    assert_eq!(first.payloads(9000), enriched(0..9000));
    wait_for_outage(&server, "direct");
    database.restart();
    assert_eq!(direct.payloads(8900), enriched(100..9000));

    // What waits at a clean stop is there after it, and goes in batches.
    database.kill();
    Client::connect(server.mqtt_port).publish("orders", orders(0..5000), false);
    wait_for_outage(&server, "direct");
    assert!(!format!("{} {}", server.log(), server.status("direct")).contains(PASSWORD));
    assert!(server.terminate().success());
    server.start();
    let direct = Client::subscribed(server.mqtt_port, "direct");
    let before = (product != Product::Redis).then(|| database.key_queries());
    database.restart();
    assert_eq!(direct.payloads(5000), enriched(0..5000));
    assert!(database.key_queries() - before.unwrap_or(0) <= 60);
}

#[test]
#[ignore = "needs mariadb-server"]
fn no_row_is_lost_or_unmatched_while_mariadb_restarts() {
    check_outages(Product::MariaDb, "MYSQL");
}

#[test]
#[ignore = "needs postgresql"]
fn no_row_is_lost_or_unmatched_while_postgresql_restarts() {
    check_outages(Product::Postgres, "POSTGRESQL");
}

#[test]
#[ignore = "needs redis-server"]
fn no_row_is_lost_or_unmatched_while_redis_restarts() {
    check_outages(Product::Redis, "REDIS");
}

#[test]
#[ignore = "needs postgresql and redis-server"]
fn lookup_tables_follow_their_conf_keys() {
    let postgres = database_with_products(Product::Postgres);
    let redis = database_with_products(Product::Redis);
    let password: String = PASSWORD.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let url = format!("postgres://gateway:{password}@127.0.0.1:{}/plant", postgres.port);
    let address = format!("127.0.0.1:{}", redis.port);
    for (database, kind, datasource, mut props, rename) in [
        (postgres, "sql", "Products", json!({"dburl": url}), "UPDATE products SET name = 'renamed' WHERE id = 'p1'"),
        (redis, "redis", "0", json!({"addr": address, "password": PASSWORD}), r#"SET p1 '{"name": "renamed"}'"#),
    ] {
        let server = Server::started(None);
        server.ok(&format!("POST /metadata/lookups/connection/{kind}"), &props);
        let mut configure = |lookup| {
            props["lookup"] = lookup;
            server.ok(&format!("PUT /metadata/sources/{kind}/confKeys/plant"), &props);
        };
        configure(json!({}));
        server.sql(&format!(
            r#"CREATE TABLE products () WITH (TYPE="{kind}", DATASOURCE="{datasource}", CONF_KEY="plant")"#
        ));
        let out = enrich(&server, "out", "products");
        let devices = Client::connect(server.mqtt_port);
        let order = |n| {
            devices.publish("orders", orders(n..n + 1), false);
            out.receive().1
        };
        for (lookup, queries) in [
            (json!({"cache": false}), 6),
            (json!({"cache": true, "cacheTtl": "1h"}), 4),
            (json!({"cache": true, "cacheTtl": "1h", "cacheMissingKey": true}), 2),
        ] {
            configure(lookup);
            let before = database.key_queries();
            for n in [1, 55, 1, 55, 1, 55] {
                assert_eq!([order(n)], *enriched(n..n + 1));
            }
            assert_eq!(database.key_queries() - before, queries, "{kind}");
        }

        configure(json!({"cache": true, "cacheTtl": "300ms"}));
        assert_eq!(order(1)["name"], "part 1");
        database.run(rename);
        wait_until("the cached row expires", || order(1)["name"] == "renamed");
    }
}

#[test]
fn a_table_on_another_gateway_is_a_source() {
    let centre = Server::started(None);
    let edge = Server::started(None);
    let rows: Vec<_> = (0..KNOWN).map(|n| format!("('p{n}', 'part {n}')")).collect();
    // The link gives the table its name only once it is full, since the edge may ask between any two statements.
    let create = format!(
        r#"CREATE TABLE filled (id string, name string) WITH (TYPE="memory", KEY="id");
           INSERT INTO filled VALUES ('it''s \\; \n', 'odd'), {};
           CREATE LINK products TO filled"#,
        rows.join(", ")
    );
    let dictionary = |name: &str, what: &str, layout: &str| {
        let source = format!("TIMEPLUS(HOST '127.0.0.1' PORT {} {what})", centre.http_port);
        edge.sql(&format!(
            "CREATE DICTIONARY {name} (id string, name string) PRIMARY KEY id SOURCE({source}) {layout}"
        ));
        enrich(&edge, name, name)
    };
    let by_key = dictionary("by_key", "STREAM 'products'", "LAYOUT(DIRECT())");
    let whole = dictionary("whole", "QUERY 'SELECT id, name FROM products;'", "LAYOUT(HASHED())");
    let devices = Client::connect(edge.mqtt_port);
    devices.publish("orders", orders(0..300).chain([json!({"n": 0, "product": "it's \\; \n"})]), false);
    wait_for_outage(&edge, "by_key");
    centre.sql(&create);
    for out in [by_key, whole] {
        assert_eq!((out.payloads(300), out.receive().1), (enriched(0..300), json!({"n": 0, "name": "odd"})));
    }
}
