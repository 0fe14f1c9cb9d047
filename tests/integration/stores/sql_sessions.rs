//! What a database's session is like: its zone, its settings, its login, and a pooler in between.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::database::Database;
use super::{feed, numbered, send};
use crate::client::Client;
use crate::server::{Server, wait_until};
use crate::servers::{PASSWORD, Product};

/// The gateway is in Berlin, and the database eight hours ahead of UTC.
fn check_zones(product: Product) {
    let mut server = Server::new(None);
    server.start_with(&[("BROOKLET_TIMEZONE", "Europe/Berlin")]);
    let database = Database::start(Some(product), &server);
    database.run(database.pick([
        "ALTER SYSTEM SET timezone = 'Asia/Shanghai'; SELECT pg_reload_conf();
         CREATE TABLE times (id INT, instant TIMESTAMPTZ, plain TIMESTAMP, day DATE, made TIMESTAMP DEFAULT now())",
        "SET GLOBAL time_zone = '+08:00';
         CREATE TABLE times (id INT, instant TIMESTAMP NULL, plain DATETIME, day DATE, made DATETIME DEFAULT now())",
        "",
    ]));
    feed(&server, "times", &json!({"sql": {"dburl": database.url(), "table": "times"}}));
    let local = "2026-12-31 00:00:00";
    let millis = 1_798_671_600_000_i64;
    let rows = vec![
        json!({"id": 1, "instant": local, "plain": local, "day": local}),
        json!({"id": 2, "instant": millis, "plain": millis, "day": millis}),
    ];
    send(&server, "times", rows);
    let seconds = database.pick(["extract(epoch FROM instant)::int8", "unix_timestamp(instant)", ""]);
    let is_recent = "CASE WHEN made BETWEEN now() - INTERVAL '1' HOUR AND now() THEN 'recent' END";
    assert_eq!(
        database.run(&format!("SELECT {seconds}, plain, day, {is_recent} FROM times ORDER BY id")),
        ["1798671600|2026-12-31 00:00:00|2026-12-31|recent", "1798671600|2026-12-31 07:00:00|2026-12-31|recent"]
    );

    let start = json!({"indexField": "instant", "indexValue": "2026-12-30 23:59:59", "indexFieldType": "DATETIME"});
    let query =
        json!({"templateSql": "SELECT * FROM times WHERE id = 2 AND instant > '{{.instant}}'", "indexFields": [start]});
    let source = json!({"dburl": database.url(), "interval": "1h", "templateSqlQueryCfg": query});
    server.ok("PUT /metadata/sources/sql/confKeys/plant", &source);
    server.sql(r#"CREATE STREAM back () WITH (TYPE="sql", CONF_KEY="plant")"#);
    let listener = Client::subscribed(server.mqtt_port, "back");
    server.rule(
        "back",
        "SELECT instant, plain, day FROM back",
        &json!({"mqtt": {"topic": "back", "sendSingle": true}}),
    );
    let in_utc = "2026-12-30T23:00:00Z";
    assert_eq!(listener.receive().1, json!({"instant": in_utc, "plain": in_utc, "day": "2026-12-31T00:00:00+01:00"}));
}

#[test]
#[ignore = "needs postgresql"]
fn postgres_keeps_its_zone_and_gets_local_times_right() {
    check_zones(Product::Postgres);
}

#[test]
#[ignore = "needs mariadb-server"]
fn mariadb_keeps_its_zone_and_gets_local_times_right() {
    check_zones(Product::MariaDb);
}

#[test]
#[ignore = "needs mariadb-server"]
fn mariadb_tells_the_two_hours_of_autumn_apart_and_takes_the_variables_of_a_url() {
    let server = Server::started(None);
    let database = Database::start(Some(Product::MariaDb), &server);
    // A zone that leaves summer time at 1,000,000,000.
    database.run(
        "INSERT INTO mysql.time_zone VALUES (9999, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Plant', 9999);
         INSERT INTO mysql.time_zone_transition_type VALUES (9999, 0, 7200, 1, 'S'), (9999, 1, 3600, 0, 'W');
         INSERT INTO mysql.time_zone_transition VALUES (9999, 900000000, 0), (9999, 1000000000, 1);
         CREATE TABLE hours (at TIMESTAMP NULL, note CHAR(2))",
    );
    let dburl = format!("{}&time_zone='Plant'&sql_mode='NO_ENGINE_SUBSTITUTION'", database.url());
    feed(&server, "hours", &json!({"sql": {"dburl": dburl, "table": "hours"}}));
    send(&server, "hours", [999_998_200_000_i64, 1_000_001_800_000].map(|at| json!({"at": at, "note": "cut"})).into());
    assert_eq!(database.run("SELECT unix_timestamp(at), note FROM hours"), ["999998200|cu", "1000001800|cu"]);
}

/// PgBouncer in transaction mode, which hands out its two connections in turn.
struct Pooler {
    port: u16,
    process: Child,
    _folder: tempfile::TempDir,
}

impl Pooler {
    fn start(database_port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "[databases]\nplant = host=127.0.0.1 port={database_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\ndefault_pool_size = 2\nmin_pool_size = 2\nserver_round_robin = 1\n"
        );
        std::fs::write(folder.path().join("settings"), settings).unwrap();
        std::fs::write(folder.path().join("users"), format!("\"gateway\" \"{PASSWORD}\"\n")).unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = Command::new("/usr/sbin/pgbouncer");
        // It refuses to run as root.
        if folder.path().metadata().unwrap().uid() == 0 {
            command.args(["-u", "nobody"]);
        }
        let process = command.arg("settings").current_dir(&folder).stderr(Stdio::null()).spawn();
        let pooler = Self { port, process: process.expect("pgbouncer is installed"), _folder: folder };
        wait_until("PgBouncer listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs postgresql and pgbouncer"]
fn rules_that_share_a_pooler_each_keep_their_own_search_path() {
    let server = Server::started(None);
    let database = Database::start(Some(Product::Postgres), &server);
    database.run(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE readings (id INT, mood mood DEFAULT 'calm');
         CREATE SCHEMA north; CREATE TABLE north.readings (LIKE readings INCLUDING ALL)",
    );
    let Database::Served(_, postgres) = &database else { unreachable!() };
    let pooler = Pooler::start(postgres.port);
    let plain = database.url().replace(&format!(":{}/", postgres.port), &format!(":{}/", pooler.port));
    let north = format!("{plain}?search_path=north,public");
    feed(&server, "plain", &json!({"sql": {"dburl": plain, "table": "readings"}}));
    feed(&server, "north", &json!({"sql": {"dburl": north, "table": "readings"}}));
    let query =
        json!({"templateSql": "SELECT * FROM readings WHERE id > {{.id}}", "indexField": "id", "indexValue": 0});
    let source = json!({"dburl": north, "interval": "20ms", "templateSqlQueryCfg": query});
    server.ok("PUT /metadata/sources/sql/confKeys/north", &source);
    server.sql(r#"CREATE STREAM back () WITH (TYPE="sql", CONF_KEY="north")"#);
    let listener = Client::subscribed(server.mqtt_port, "back");
    server.rule(
        "back",
        "SELECT id FROM back WHERE mood = 'calm'",
        &json!({"mqtt": {"topic": "back", "sendSingle": true}}),
    );
    for id in 1..10 {
        send(&server, "plain", numbered(id..id + 1));
        send(&server, "north", numbered(id + 100..id + 101));
    }
    assert_eq!(listener.payloads(9), numbered(101..110));
    assert_eq!(database.run("SELECT count(*), max(id) FROM public.readings"), ["9|9"]);
}
