//! The server is killed at random moments while orders and their payments go through an interval
//! join, a window and a table that counts them. No rule has a `qos`.
//!
//! `KILLS` sets how often, `SEED` repeats a run's moments, and `TEST_BINARY` names another build.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::mosquitto::Mosquitto;
use crate::publisher::Publisher;
use crate::server::{Server, wait_until};

const DEVICES: u64 = 7;
/// Orders are 10 ms apart, and a window lasts a second.
const ORDERS_PER_WINDOW: u64 = 100;
const MAX_IN_FLIGHT: usize = 16;
const MAX_ORDERS_PER_LIFETIME: u64 = 400;

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// With `checkpoint_millis`, many more of the kills hit a checkpoint.
fn create_pipeline(server: &Server, checkpoint_millis: Option<u64>) {
    server.sql(
        r#"CREATE STREAM orders () WITH (DATASOURCE="orders", TIMESTAMP="ts");
           CREATE STREAM payments () WITH (DATASOURCE="payments", TIMESTAMP="ts");
           CREATE STREAM paid () WITH (TYPE="memory", DATASOURCE="paid", TIMESTAMP="ts");
           CREATE TABLE totals () WITH (TYPE="memory", DATASOURCE="totals", KIND="lookup", KEY="device")"#,
    );
    let rule = |id: &str, sql: &str, action: Json, options: Json| {
        server.ok("POST /rules", &json!({"id": id, "sql": sql, "actions": [action], "options": options}));
    };
    let file = |name: &str| json!({"file": {"path": name, "sendSingle": true}});
    let memory = |topic: &str| json!({"memory": {"topic": topic}});
    let for_all = checkpoint_millis.map_or(json!({}), |millis| json!({"checkpointInterval": millis}));
    rule("copy", "SELECT id FROM paid", file("ids"), for_all);
    let window = "SELECT window_start() AS w, count(*) AS n, sum(id) AS ids FROM paid GROUP BY TUMBLINGWINDOW(ss, 1)";
    rule("window", window, file("windows"), json!({"isEventTime": true}));
    let tally = "SELECT paid.device AS device, coalesce(totals.n, 0) + 1 AS n, coalesce(totals.ids, 0) + paid.id AS ids \
                 FROM paid LEFT JOIN totals ON totals.device = paid.device";
    rule("tally", tally, memory("totals"), json!({}));
    let join = "SELECT o.id, o.ts, p.device FROM orders o JOIN payments p \
                ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' SECOND";
    rule("join", join, memory("paid"), json!({"isEventTime": true}));
}

fn publish_order(publisher: &mut Publisher, id: u64, device: u64) {
    publisher.publish("orders", &json!({"id": id, "ts": id * 10}).to_string());
    publisher.publish("payments", &json!({"id": id, "ts": id * 10 + 5, "device": device}).to_string());
}

/// A kill can tear a line, which is then written again.
fn lines(server: &Server, name: &str) -> Vec<Json> {
    let text = std::fs::read_to_string(server.path("data").join(name)).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn number(row: &Json, name: &str) -> u64 {
    row[name].as_f64().unwrap_or(0.0) as u64
}

/// The count and the sum of the ids of each group.
fn expected(orders: u64, group: impl Fn(u64) -> u64) -> BTreeMap<u64, (u64, u64)> {
    let mut groups = BTreeMap::<_, (u64, u64)>::new();
    for id in 0..orders {
        let (count, sum) = groups.entry(group(id)).or_default();
        *count += 1;
        *sum += id;
    }
    groups
}

fn check(broker: Option<&Mosquitto>, qos: u8, checkpoint_millis: Option<u64>) {
    let kills = setting("KILLS").unwrap_or(20);
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("SEED={seed}");
    let mut server = Server::started(broker.map(Mosquitto::port));
    let mut chance = Rng::with_seed(seed);
    create_pipeline(&server, checkpoint_millis);
    let mut publisher = Publisher::new(qos);
    let mut orders = 0;
    let mut killed = 0;
    // Mosquitto 2.0.11 sometimes drops a QoS 2 publisher while a subscriber is being killed.
    publisher.redial = broker.map(Mosquitto::port);
    publisher.connect(server.mqtt_port);
    while killed < kills {
        // Some lives end at about the first checkpoint that comes by itself.
        if checkpoint_millis.is_none() && chance.u8(..8) == 0 {
            publish_order(&mut publisher, orders, orders % DEVICES);
            orders += 1;
            std::thread::sleep(Duration::from_millis(950));
        }
        let end = Instant::now() + Duration::from_micros(chance.u64(..120_000));
        let most = orders + MAX_ORDERS_PER_LIFETIME;
        while Instant::now() < end && orders < most {
            publisher.listen();
            while publisher.in_flight() < MAX_IN_FLIGHT {
                publish_order(&mut publisher, orders, orders % DEVICES);
                orders += 1;
            }
        }
        std::thread::sleep(Duration::from_micros(chance.u64(..2000)));
        server.kill();
        killed += 1;
        if killed < kills && chance.u8(..5) == 0 {
            let mut recovering = server.serve_command().stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(Duration::from_micros(chance.u64(..50_000)));
            recovering.kill().unwrap();
            recovering.wait().unwrap();
            killed += 1;
        }
        server.start();
        // An outside broker has stayed up.
        if broker.is_none() {
            publisher.connect(server.mqtt_port);
        }
    }

    // These close the last window, and tell when each rule has seen all that came before them.
    let last = orders + 10 * ORDERS_PER_WINDOW;
    (last..=last + 5 * ORDERS_PER_WINDOW).step_by(100).for_each(|id| publish_order(&mut publisher, id, DEVICES));
    wait_until("every message is acknowledged", || {
        publisher.listen();
        publisher.in_flight() == 0
    });
    let totals = || server.sql("SELECT * FROM totals")["rows"].as_array().unwrap().clone();
    wait_until("the rules have caught up", || {
        totals().iter().any(|row| row["device"] == DEVICES)
            && lines(&server, "windows").iter().any(|row| number(row, "ids") == last && row["n"] == 1)
            && lines(&server, "ids").iter().any(|row| row["id"] == last)
    });

    let written: Vec<_> = lines(&server, "ids").iter().map(|row| number(row, "id")).filter(|id| *id < orders).collect();
    let seen: BTreeSet<_> = written.iter().copied().collect();
    assert_eq!(Vec::from_iter((0..orders).filter(|id| !seen.contains(id)).take(20)), [0; 0], "these are missing");
    let is_exact = qos == 2 && broker.is_none();
    let compare = |what: &str, rows: Vec<Json>, key: &str, groups: BTreeMap<u64, (u64, u64)>| {
        let mut unseen: BTreeSet<_> = groups.keys().collect();
        for row in &rows {
            let Some(&(count, sum)) = groups.get(&number(row, key)) else { continue };
            let found = (number(row, "n"), number(row, "ids"));
            let is_right = if is_exact { found == (count, sum) } else { found.0 >= count && found.1 >= sum };
            assert!(is_right, "{what} has {row}, for {count} orders whose ids add up to {sum}");
            unseen.remove(&number(row, key));
        }
        assert!(unseen.is_empty(), "{what} lacks {unseen:?}");
    };
    compare("the table", totals(), "device", expected(orders, |id| id % DEVICES));
    compare("the window", lines(&server, "windows"), "w", expected(orders, |id| id / ORDERS_PER_WINDOW * 1000));
    let counted: u64 = totals().iter().filter(|row| row["device"] != DEVICES).map(|row| number(row, "n")).sum();
    println!("{kills} kills, {orders} orders: {counted} counted in the table, {} written to the file", written.len());
}

#[test]
fn with_qos_2_on_the_built_in_broker_every_aggregate_is_exact() {
    check(None, 2, None);
}

#[test]
fn with_checkpoints_all_the_time_every_aggregate_is_exact() {
    check(None, 2, Some(25));
}

#[test]
fn with_qos_1_on_the_built_in_broker_nothing_is_lost() {
    check(None, 1, None);
}

#[test]
#[ignore = "needs mosquitto"]
fn with_qos_1_through_mosquitto_nothing_is_lost() {
    check(Some(&Mosquitto::start()), 1, None);
}

#[test]
#[ignore = "needs mosquitto"]
fn with_qos_2_through_mosquitto_nothing_is_lost() {
    check(Some(&Mosquitto::start()), 2, None);
}
