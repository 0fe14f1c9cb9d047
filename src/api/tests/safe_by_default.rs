//! What a rule with no options gets: it survives a power cut, spares the flash, and outlasts a full disk.

use std::sync::atomic::Ordering;
use std::time::Duration;

use brooklet_broker::testing::{CLEAN, Client, PUBACK, QOS_1, connect, publish, step};
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, numbered, pass, settle};

const SECOND: Duration = Duration::from_secs(1);
const BY_DEVICE: &str = "SELECT device, sum(n) AS n FROM s GROUP BY device, TUMBLINGWINDOW(hh, 1)";

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.disk.delay_syncs();
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    gateway
}

/// A reading of 1 from each of the devices.
fn readings(devices: std::ops::Range<i64>) -> impl Iterator<Item = Json> {
    devices.map(|device| json!({"device": format!("device-{device:05}"), "n": 1}))
}

fn total(rows: &[Json]) -> i64 {
    rows.iter().map(|row| row["n"].as_i64().unwrap()).sum()
}

/// Publishes ten readings a second, and returns the megabytes an hour that the disk took meanwhile.
async fn trickle(gateway: &Gateway, seconds: i64) -> u64 {
    let before = gateway.disk.written_bytes();
    for device in 0..10 * seconds {
        gateway.publish("in", readings(device..device + 1)).await;
        pass(Duration::from_millis(99)).await;
    }
    (gateway.disk.written_bytes() - before) * 3600 / seconds as u64 / 1_000_000
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_costs_a_window_at_most_five_seconds_and_all_of_one_that_opts_out() {
    let mut gateway = gateway().await;
    gateway.rule("default", BY_DEVICE, mqtt("default"), Json::Null).await;
    gateway.rule("opted_out", BY_DEVICE, mqtt("opted_out"), json!({"qos": 0})).await;
    trickle(&gateway, 3).await;
    pass(5 * SECOND).await;
    gateway.crash(0).await;
    pass(3600 * SECOND).await;
    assert_eq!((total(&gateway.take("default")), total(&gateway.take("opted_out"))), (30, 0));
}

#[tokio::test(start_paused = true)]
async fn a_long_window_costs_the_flash_little_and_is_exact_after_power_cuts() {
    let mut gateway = gateway().await;
    gateway.rule("window", BY_DEVICE, mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(0..10_000)).await;
    pass(70 * SECOND).await;
    let alone = trickle(&gateway, 70).await;
    assert!(alone <= 10, "{alone} MB an hour");

    // A rule with output has a checkpoint taken each second, which must not write the window whole.
    gateway.rule("copy", "SELECT * FROM s", mqtt("copies"), Json::Null).await;
    for seed in 0..2 {
        let beside_output = trickle(&gateway, 20).await;
        assert!(beside_output <= 45, "{beside_output} MB an hour");
        pass(5 * SECOND).await;
        gateway.crash(seed).await;
    }
    pass(3600 * SECOND).await;
    let groups = gateway.take("out");
    assert_eq!((groups.len(), total(&groups)), (10_000, 10_000 + 700 + 2 * 200));
}

#[tokio::test(start_paused = true)]
async fn a_large_window_behind_a_join_keeps_what_the_table_said_then() {
    let mut gateway = gateway().await;
    gateway.sql(r#"CREATE TABLE rates () WITH (TYPE="memory", DATASOURCE="rates", KIND="lookup", KEY="k")"#).await;
    gateway.sql("INSERT INTO rates (k, rate) VALUES (1, 1)").await;
    let sql = "SELECT device, sum(rates.rate) AS n FROM s JOIN rates ON rates.k = s.n \
               GROUP BY device, TUMBLINGWINDOW(hh, 1)";
    gateway.rule("window", sql, mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(0..5000)).await;
    pass(5 * SECOND).await;
    trickle(&gateway, 10).await;
    gateway.sql("UPDATE rates SET rate = 1000").await;
    gateway.crash(0).await;
    pass(3600 * SECOND).await;
    assert_eq!(total(&gateway.take("out")), 5100);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_repeats_about_a_second_of_output_and_raises_no_old_alert() {
    let mut gateway = gateway().await;
    gateway.rule("copy", "SELECT device, tstamp() AS at FROM s", mqtt("out"), Json::Null).await;
    gateway.rule("first", "SELECT * FROM s WHERE device = 'device-00005'", mqtt("alerts"), Json::Null).await;
    trickle(&gateway, 30).await;
    assert_eq!((gateway.take("out").len(), gateway.take("alerts").len()), (300, 1));
    gateway.crash(4).await;
    pass(SECOND).await;
    assert!(gateway.take("out").len() <= 11);
    assert_eq!(gateway.take("alerts"), [Json::Null; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_rule_misses_what_comes_and_keeps_its_state() {
    let mut gateway = gateway().await;
    gateway.rule("total", "SELECT acc_sum(n) AS n FROM s", mqtt("out"), Json::Null).await;
    gateway.publish("in", numbered(1..3)).await;
    gateway.post("/rules/total/stop").await;
    gateway.publish("in", numbered(100..101)).await;
    gateway.crash(1).await;
    gateway.post("/rules/total/start").await;
    gateway.publish("in", numbered(4..5)).await;
    assert_eq!(gateway.take("out"), [1, 3, 7].map(|n| json!({"n": n})));
}

#[tokio::test(start_paused = true)]
async fn a_table_on_disk_counts_each_row_once_whichever_sync_the_power_cuts() {
    for syncs in 0..14 {
        let mut gateway = Gateway::start().await;
        gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
        gateway.sql("CREATE MUTABLE STREAM t (k int64, n int64) PRIMARY KEY (k) SETTINGS storage = 'disk'").await;
        let adding = "SELECT 1 AS k, coalesce(t.n, 0) + 1 AS n FROM s LEFT JOIN t ON t.k = 1";
        gateway.rule("adding", adding, memory("t"), Json::Null).await;
        for round in 1..=2 {
            gateway.publish("in", numbered(0..10)).await;
            gateway.disk.cut_power_after(syncs / round);
            pass(2 * SECOND).await;
            gateway.crash(syncs).await;
            settle().await;
        }
        assert_eq!(gateway.sql("SELECT n FROM t").await["rows"], json!([{"n": 20}]), "after {syncs} syncs");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_stops_no_device_and_no_alarm() {
    let mut gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    gateway.rule("alarm", "SELECT acc_count(n) AS n FROM s", mqtt("alarm"), Json::Null).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    gateway.publish("in", numbered(0..1)).await;
    pass(SECOND).await;
    // A paused clock does not skip ahead while a blocking task runs, so no timeout fires while a socket is awaited.
    let (holds_the_clock, released) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || released.recv_timeout(100 * SECOND));
    let mut device = Client::join(gateway.listen().await, &connect("device", CLEAN, &[])).await;
    // In all they are more than a log holds in memory.
    let reading = json!({"n": 1, "padding": "x".repeat(100_000)}).to_string();
    for id in 2..=60 {
        device.send(&publish(QOS_1, "in", id, &reading)).await;
        device.expect(&[step(PUBACK, id)]).await;
    }
    drop((device, holds_the_clock));
    pass(SECOND).await;
    assert_eq!(gateway.take("alarm"), numbered(1..61));
    assert!(gateway.status("alarm").await["checkpointError"].is_string());

    gateway.disk.is_full.store(false, Ordering::Relaxed);
    pass(2 * SECOND).await;
    gateway.crash(1).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(gateway.take("alarm"), numbered(61..62));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_leaves_room_on_a_small_disk_and_frees_the_rest_when_the_link_returns() {
    const CAPACITY: u64 = 16 << 20;
    const ROWS: i64 = 2000;
    for qos in [Json::Null, json!(1)] {
        let mut gateway = Gateway::start().await;
        gateway.disk.set_capacity(CAPACITY);
        gateway.crash(0).await;
        gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
        std::fs::write(gateway.path("link"), "in the way").unwrap();
        let uplink = json!({"file": {"path": "link/rows", "sendSingle": true}});
        let options = if qos.is_null() { Json::Null } else { json!({"qos": qos}) };
        gateway.rule("uplink", "SELECT * FROM s", uplink, options).await;
        gateway.rule("alarm", "SELECT n FROM s", mqtt("alarm"), Json::Null).await;

        let mut chance = fastrand::Rng::with_seed(1);
        let noise = String::from_iter((0..200_000).map(|_| chance.alphanumeric()));
        let mut sent = 0;
        let mut is_waiting = false;
        while sent < ROWS && !is_waiting {
            let row = |n: i64| json!({"n": n, "noise": noise[n as usize % 20 * 10_000..][..10_000]});
            let rows: Vec<_> = (sent..sent + 20).map(row).collect();
            is_waiting = tokio::time::timeout(10 * SECOND, gateway.publish("in", rows)).await.is_err();
            sent += if is_waiting { 0 } else { 20 };
            pass(SECOND).await;
        }
        assert!((CAPACITY * 6 / 10..CAPACITY).contains(&gateway.disk.used_bytes()), "{}", gateway.disk.used_bytes());
        if qos.is_null() {
            assert_eq!(gateway.take("alarm"), numbered(0..ROWS));
            assert!(gateway.status("alarm").await["checkpointError"].is_null());
        }

        std::fs::remove_file(gateway.path("link")).unwrap();
        pass(30 * SECOND).await;
        gateway.publish("in", numbered(ROWS..ROWS + 1)).await;
        pass(2 * SECOND).await;
        assert!(gateway.disk.used_bytes() < CAPACITY / 2 && gateway.status("alarm").await["checkpointError"].is_null());
        let text = std::fs::read_to_string(gateway.path("link/rows")).unwrap();
        let number = |line: &str| serde_json::from_str::<Json>(line).unwrap()["n"].as_i64().unwrap();
        let delivered: Vec<_> = text.lines().map(number).collect();
        assert!(delivered.is_sorted() && delivered.ends_with(&[ROWS]) && delivered.len() > 600);
        assert!(qos.is_null() || delivered.starts_with(&Vec::from_iter(0..sent)), "a rule with `qos` 1 sheds nothing");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_compressed_and_survives_a_power_cut() {
    let mut gateway = gateway().await;
    std::fs::write(gateway.path("link"), "in the way").unwrap();
    let uplink = json!({"file": {"path": "link/rows", "sendSingle": true}});
    gateway.rule("uplink", "SELECT n, lpad(\"\", 1000) AS padding FROM s", uplink, Json::Null).await;
    for start in (0..8000).step_by(500) {
        gateway.publish("in", numbered(start..start + 500)).await;
        pass(2 * SECOND).await;
    }
    assert!(gateway.engine.store().disk_usage().backlog_bytes < 2 << 20);
    gateway.crash(1).await;
    std::fs::remove_file(gateway.path("link")).unwrap();
    pass(10 * SECOND).await;
    let text = std::fs::read_to_string(gateway.path("link/rows")).unwrap();
    let numbers = text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["n"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..8000));
    assert_eq!(gateway.engine.store().disk_usage().backlog_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_fails_for_a_moment_costs_a_backlog_only_what_came_then() {
    let gateway = gateway().await;
    std::fs::write(gateway.path("link"), "in the way").unwrap();
    let uplink = json!({"file": {"path": "link/rows", "sendSingle": true}});
    gateway.rule("uplink", "SELECT n, lpad(\"\", 10000) AS padding FROM s", uplink, Json::Null).await;
    for start in (0..350).step_by(50) {
        gateway.disk.is_full.store(start == 250, Ordering::Relaxed);
        gateway.publish("in", numbered(start..start + 50)).await;
        pass(2 * SECOND).await;
    }
    std::fs::remove_file(gateway.path("link")).unwrap();
    pass(10 * SECOND).await;
    let text = std::fs::read_to_string(gateway.path("link/rows")).unwrap();
    let numbers = text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["n"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter((0..250).chain(300..350)));
}
