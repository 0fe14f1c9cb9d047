//! Two queues, through an interval join, a queue and a table, into another, while the server is killed.
//!
//! `KILLS` sets how often, and `SEED` repeats a run's moments.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::backup::files;
use crate::client::Client;
use crate::kills::setting;
use crate::server::{Server, wait_until};

/// Each output row has the count of those before it, which a repeated or lost one would upset.
const JOIN: &str = "SELECT o.id AS id, acc_count(o.id) AS n FROM orders o JOIN payments p \
                    ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' SECOND";
const ENRICH: &str =
    "SELECT paid.id AS id, paid.n AS n, names.name AS name FROM paid JOIN names ON names.k = paid.id % 2";

pub fn create_pipeline(server: &Server) {
    server.sql(
        r#"CREATE STREAM orders (id bigint, ts bigint) WITH (TYPE="queue", TIMESTAMP="ts");
           CREATE STREAM payments (id bigint, ts bigint) WITH (TYPE="queue", TIMESTAMP="ts");
           CREATE STREAM paid () WITH (TYPE="queue");
           CREATE STREAM named () WITH (TYPE="queue");
           CREATE MUTABLE STREAM names (k int64, name string) PRIMARY KEY k SETTINGS storage = 'disk';
           INSERT INTO names VALUES (0, 'even'), (1, 'odd')"#,
    );
    for (id, sql, queue, is_event_time) in [("join", JOIN, "paid", true), ("enrich", ENRICH, "named", false)] {
        let options = json!({"isEventTime": is_event_time, "checkpointInterval": 30});
        let actions = json!([{"queue": {"queue": queue}}]);
        server.ok("POST /rules", &json!({"id": id, "sql": sql, "actions": actions, "options": options}));
    }
}

pub fn insert(server: &Server, ids: std::ops::Range<u64>) {
    let values = ids.map(|id| format!("({id}, {})", id * 10)).collect::<Vec<_>>().join(", ");
    server.sql(&format!("INSERT INTO orders VALUES {values}; INSERT INTO payments VALUES {values}"));
}

pub fn rows_in(server: &Server, queue: &str) -> u64 {
    server.ok(&format!("GET /queues/{queue}"), &Json::Null)["rows"].as_u64().unwrap()
}

/// The last queue comes to hold each of the first `orders` once, in order.
pub fn check_output(server: &Server, orders: u64) {
    wait_until("the last queue has every order", || rows_in(server, "named") >= orders);
    let client = Client::subscribed(server.mqtt_port, "out");
    let action = json!({"mqtt": {"topic": "out", "sendSingle": true}});
    server.rule("out", "SELECT *, meta(offset) AS place FROM named", &action);
    for (id, name) in (0..orders).zip(["even", "odd"].into_iter().cycle()) {
        assert_eq!(client.receive().1, json!({"id": id, "n": id + 1, "name": name, "place": id}));
    }
    assert_eq!([rows_in(server, "paid"), rows_in(server, "named")], [orders; 2]);
}

#[test]
fn from_queue_to_join_to_queue_each_row_comes_exactly_once() {
    let kills = setting("KILLS").unwrap_or(20);
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("SEED={seed}");
    let mut server = Server::started(None);
    let mut chance = Rng::with_seed(seed);
    let mut orders = 0;
    create_pipeline(&server);
    for _ in 0..kills {
        for _ in 0..chance.u8(..3) {
            let more = chance.u64(1..1500);
            insert(&server, orders..orders + more);
            orders += more;
        }
        // Most fall while rows are on their way.
        let longest = chance.u64(1..100_000);
        std::thread::sleep(Duration::from_micros(chance.u64(..longest)));
        server.kill();
        server.start();
    }
    check_output(&server, orders);
    println!("{kills} kills, {orders} orders");
}

#[test]
fn damage_costs_a_reader_only_the_rows_that_it_touches() {
    let mut server = Server::started(None);
    server.sql(r#"CREATE STREAM words (word string) WITH (TYPE="queue")"#);
    ["before", "spoiled", "after"].iter().for_each(|it| _ = server.sql(&format!("INSERT INTO words VALUES ('{it}')")));
    server.terminate();
    for (path, mut bytes) in files(&server.path("data/store/logs")) {
        if let Some(place) = bytes.windows(7).position(|text| text == b"spoiled") {
            bytes[place] ^= 1;
            std::fs::write(path, bytes).unwrap();
        }
    }
    server.start();
    let client = Client::subscribed(server.mqtt_port, "out");
    server.rule("read", "SELECT * FROM words", &json!({"mqtt": {"topic": "out", "sendSingle": true}}));
    assert_eq!(client.payloads(2), [json!({"word": "before"}), json!({"word": "after"})]);
    let errors = server.ok("GET /rules/read/errors", &Json::Null).to_string();
    assert!(errors.contains("were missed, from offset 1") && errors.contains("is damaged"), "{errors}");
    assert_eq!(server.ok("GET /queues/words", &Json::Null)["readers"][0]["missed"], 1);
}
