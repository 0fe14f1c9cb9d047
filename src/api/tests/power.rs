//! A whole gateway under QoS 2 load from a socket, on a disk that loses power, fills up and fails.
//!
//! Whatever happens, each message is counted once, and each result reaches its subscriber.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use brooklet_broker::testing::ExactClient;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, pass};

const READINGS: i64 = 20;
const TICK: Duration = Duration::from_millis(1);
/// In ticks.
const TIMEOUT: u32 = 6000;
const RELATIONS: &str = r#"
    CREATE STREAM readings (n BIGINT, ts BIGINT) WITH (DATASOURCE="in", TIMESTAMP="ts");
    CREATE STREAM timed () WITH (TYPE="memory", DATASOURCE="timed");
    CREATE TABLE totals () WITH (TYPE="memory", DATASOURCE="totals", KIND="lookup", KEY="k")"#;

/// Every rule has the options `durability`.
async fn plant(durability: Json) -> (Gateway, ExactClient) {
    let gateway = Gateway::start().await;
    gateway.sql(RELATIONS).await;
    let options = |is_event_time: bool| {
        let mut options = durability.clone();
        options["isEventTime"] = is_event_time.into();
        options["lateTolerance"] = 0.into();
        options
    };
    let adding = "SELECT 1 AS k, coalesce(totals.sum, 0) + readings.n AS sum, acc_count(readings.n) AS seen \
                  FROM readings LEFT JOIN totals ON totals.k = 1";
    gateway.rule("adding", adding, memory("totals"), options(false)).await;
    let of_timed = "SELECT 2 AS k, acc_sum(sum) AS sum, acc_sum(seen) AS seen FROM timed WHERE seen > 0";
    gateway.rule("of_timed", of_timed, memory("totals"), options(false)).await;
    let windows = "SELECT sum(n) AS sum, count(*) AS seen FROM readings GROUP BY TUMBLINGWINDOW(ms, 10)";
    gateway.rule("by_arrival", windows, memory("timed"), options(false)).await;
    let results = json!({"mqtt": {"topic": "out", "qos": 2, "sendSingle": true}});
    gateway.rule("by_event", windows, results, options(true)).await;

    let mut client = ExactClient::subscribed(gateway.listen().await, "out").await;
    client.unsent = (0..READINGS).map(|n| ("in", json!({"n": n, "ts": 1000 + 2 * n}).to_string())).collect();
    client.pause = Some(2 * TICK);
    (gateway, client)
}

/// All but the last window of five readings, which nothing closes.
fn expected_windows() -> BTreeSet<String> {
    (0..READINGS / 5 - 1).map(|window| json!({"sum": 25 * window + 10, "seen": 5}).to_string()).collect()
}

fn distinct(received: &[String]) -> BTreeSet<String> {
    received.iter().map(|text| serde_json::from_str::<Json>(text).unwrap().to_string()).collect()
}

/// True if the client has finished within `ticks`, and before the power is off.
async fn run(gateway: &Gateway, address: SocketAddr, client: &mut ExactClient, ticks: u32) -> bool {
    let stop = async {
        for _ in (0..ticks).take_while(|_| !gateway.disk.is_off()) {
            pass(TICK).await;
        }
    };
    client.run(address, |received| distinct(received).is_superset(&expected_windows()), stop).await
}

async fn check_outcome(gateway: &Gateway, address: SocketAddr, client: &mut ExactClient, seed: u64) {
    run(gateway, address, client, TIMEOUT).await;
    pass(25 * TICK).await;
    assert_eq!(distinct(&client.received), expected_windows(), "seed {seed}");
    let totals = gateway.sql("SELECT sum, seen FROM totals").await["rows"].clone();
    let total = json!({"sum": (0..READINGS).sum::<i64>(), "seen": READINGS});
    assert_eq!(totals, json!([total, total]), "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn every_aggregate_is_exact_whichever_sync_the_power_cuts() {
    for seed in 0..16 {
        let (mut gateway, mut client) = plant(json!({"checkpointInterval": 13})).await;
        for syncs in [seed, 16 + seed] {
            gateway.disk.cut_power_after(syncs);
            run(&gateway, gateway.listen().await, &mut client, TIMEOUT).await;
            gateway.crash(seed).await;
        }
        check_outcome(&gateway, gateway.listen().await, &mut client, seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_aggregate_is_exact_with_no_option_set_and_syncs_as_late_as_on_a_real_disk() {
    for seed in 0..16 {
        let (mut gateway, mut client) = plant(json!({})).await;
        gateway.disk.delay_syncs();
        // Slowly enough for several checkpoints.
        client.pause = Some(200 * TICK);
        for syncs in [2 * seed, 16 + seed] {
            gateway.disk.cut_power_after(syncs);
            run(&gateway, gateway.listen().await, &mut client, TIMEOUT).await;
            gateway.crash(seed).await;
        }
        check_outcome(&gateway, gateway.listen().await, &mut client, seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_aggregate_is_exact_after_a_full_disk_and_failed_syncs() {
    for seed in 0..6 {
        let (mut gateway, mut client) = plant(json!({"qos": 1, "checkpointInterval": 150})).await;
        let mut address = gateway.listen().await;
        run(&gateway, address, &mut client, 1 + 5 * seed as u32).await;
        gateway.disk.is_full.store(true, Ordering::Relaxed);
        assert!(!run(&gateway, address, &mut client, 600).await, "seed {seed}");
        gateway.disk.is_full.store(false, Ordering::Relaxed);
        gateway.disk.fail_syncs(seed % 4);
        if seed % 3 > 0 {
            run(&gateway, address, &mut client, 300 * (seed as u32 % 4)).await;
            gateway.crash(seed).await;
            address = gateway.listen().await;
        }
        check_outcome(&gateway, address, &mut client, seed).await;
    }
}
