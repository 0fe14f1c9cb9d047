//! `get_keyed_state`, on the stores that eKuiper's configuration can name.

use serde_json::{Value as Json, json};

use super::database::Database;
use crate::client::Client;
use crate::server::Server;
use crate::servers::{self, PASSWORD, Product};

const QUERY: &str =
    "SELECT get_keyed_state(id, 'float', -1) AS top FROM s WHERE get_keyed_state('on', 'boolean', true)";

/// Starts a rule that looks up the `id` of each row.
fn start(configuration: &str) -> Server {
    let mut server = Server::new(None);
    server.write("etc/kuiper.yaml", configuration);
    server.start();
    server.sql("CREATE STREAM s () WITH (DATASOURCE='in')");
    server.rule("r", QUERY, &json!({"mqtt": {"topic": "out", "qos": 1, "sendSingle": true}}));
    server
}

fn look_up(server: &Server, id: &str) -> Json {
    let listener = Client::subscribed(server.mqtt_port, "out");
    Client::connect(server.mqtt_port).publish("in", [json!({"id": id})], false);
    listener.receive().1["top"].clone()
}

#[test]
fn without_a_store_every_key_has_its_default() {
    let server = start("basic:\n  debug: false\n");
    assert_eq!(look_up(&server, "pump"), -1);
    assert_eq!(server.status("r")["warnings"], Json::Null);
}

#[test]
fn sqlite_is_read_once_its_writer_has_made_it() {
    let server = start("store:\n  extStateType: sqlite\n");
    assert_eq!(look_up(&server, "pump"), -1);
    let database = Database::Sqlite(server.path("data/extState.db"));
    database.run("CREATE TABLE other (a)");
    assert_eq!(look_up(&server, "pump"), -1);
    database.run(
        "CREATE TABLE keyed_state (key VARCHAR(255) PRIMARY KEY, val BLOB); INSERT INTO keyed_state VALUES ('pump', 7)",
    );
    assert_eq!(look_up(&server, "pump"), 7);
    database.run("UPDATE keyed_state SET val = '8.5'");
    assert_eq!(look_up(&server, "pump"), 8.5);
    database.run("UPDATE keyed_state SET val = CAST('9' AS BLOB)");
    assert_eq!(look_up(&server, "pump"), 9);
    assert_eq!(look_up(&server, "fan"), -1);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_is_read_afresh_for_each_row() {
    let redis = servers::Server::start(Product::Redis);
    let port = redis.port;
    let server = start(&format!(
        "store:\n  extStateType: redis\n  redis:\n    host: 127.0.0.1\n    port: {port}\n    password: '{PASSWORD}'\n"
    ));
    assert_eq!(look_up(&server, "pump"), -1);
    redis.run("SET pump 7\nSET on true");
    assert_eq!(look_up(&server, "pump"), 7);
    redis.run("SET pump 8.5");
    assert_eq!(look_up(&server, "pump"), 8.5);
}
