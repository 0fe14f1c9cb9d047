//! What a database's session is like: its zone, its settings, its login, and a pooler in between.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::database::Database;
use super::{feed, numbered, offer, send};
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

/// The server's side of MySQL 8's first login after a restart, up to the password.
#[test]
fn the_password_goes_encrypted_to_mysql_8_without_tls() {
    const PUBLIC_KEY: &str = "\
-----BEGIN PUBLIC KEY-----
MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAsZqqQyuGKJgwGg3zZsMb
gmDb/g56P6Ap4S1AjhiftL2Aw6zAZ6fvCpYMRZBqGj3st6zbD9/HjWPCnie0LQW2
QfVASIvYixh9xg8Pkazrgfqt8n7OJEtdlnueRWzn0VgoqPb6cd587WkCzraVKrkb
IRQcX1K07Rgog+WRsHnycR9qznsanqpngkO9RynASbGgQXsTO2YsBRmD4Qs7kh2m
N7FYUTuasNE8NdGbqIpdqgSHeTjpJcfv7H/3JBFno4KvFtmdnXas/ukjITwV20bc
+Mi1aNWYSHfKrenTwcBlmBWjC2sBrKJWuw9TJgM+6kuLw3gSVgDzjWfgGja39fRo
yQIDAQAB
-----END PUBLIC KEY-----
";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::started(None);
    let dburl = format!("mysql://gateway:s3cret@{}/plant?tls=false", listener.local_addr().unwrap());
    feed(&server, "login", &json!({"sql": {"dburl": dburl, "table": "t"}}));
    offer(&server, "login", numbered(0..1));
    let mut socket = listener.accept().unwrap().0;
    let mut exchange = |sequence: u8, packet: &[u8]| {
        let mut head = u32::try_from(packet.len()).unwrap().to_le_bytes();
        head[3] = sequence;
        socket.write_all(&[&head, packet].concat()).unwrap();
        socket.read_exact(&mut head).unwrap();
        let mut answer = vec![0; u16::from_le_bytes([head[0], head[1]]).into()];
        socket.read_exact(&mut answer).unwrap();
        answer
    };
    // The version and the connection's id; a part of the nonce; capabilities without TLS; the rest, and the method.
    let greeting: [&[u8]; 5] = [
        b"\x0a8.0.40\0\x07\0\0\0",
        b"abcdefgh\0",
        b"\xff\xf7\x2d\x02\0\xff\x01\x15",
        &[0; 10],
        b"ijklmnopqrst\0caching_sha2_password\0",
    ];
    exchange(0, &greeting.concat());
    assert_eq!(exchange(2, b"\x01\x04"), [2], "told to log in in full, it asks for the key");
    assert_eq!(exchange(4, &[b"\x01", PUBLIC_KEY.as_bytes()].concat()).len(), 2048 / 8);
}
