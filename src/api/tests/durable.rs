//! Durable rules through power cuts, full disks and panics.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

const SECOND: Duration = Duration::from_secs(1);
const STREAMS: &str = r#"
    CREATE STREAM demo () WITH (TYPE="memory", DATASOURCE="demo");
    CREATE STREAM mid () WITH (TYPE="memory", DATASOURCE="mid");
    CREATE TABLE totals () WITH (TYPE="memory", DATASOURCE="totals", KIND="lookup", KEY="k")"#;
/// Each row adds to the total that the one before it wrote.
const ADDING: &str = "SELECT 1 AS k, coalesce(totals.sum, 0) + mid.n AS sum, acc_count(mid.n) AS seen \
                      FROM mid LEFT JOIN totals ON totals.k = 1";

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(STREAMS).await;
    gateway
}

fn qos_0() -> Json {
    json!({"qos": 0})
}

fn qos_1() -> Json {
    json!({"qos": 1})
}

async fn insert(gateway: &Gateway, numbers: std::ops::Range<i64>) {
    let values: Vec<_> = numbers.map(|n| format!("({n})")).collect();
    gateway.sql(&format!("INSERT INTO demo (n) VALUES {}", values.join(", "))).await;
}

async fn select(gateway: &Gateway, sql: &str) -> Json {
    gateway.sql(sql).await["rows"].clone()
}

async fn file_stream(gateway: &Gateway, rows: i64, mut props: Json) {
    let lines: String = numbered(0..rows).iter().map(|row| format!("{row}\n")).collect();
    std::fs::write(gateway.path("rows"), lines).unwrap();
    props["fileType"] = json!("lines");
    props["path"] = json!(gateway.path(""));
    gateway.ok("PUT /metadata/sources/file/confKeys/lines", props).await;
    gateway.sql(r#"CREATE STREAM disk () WITH (TYPE="file", DATASOURCE="rows", CONF_KEY="lines")"#).await;
}

/// A file sink that fails until [`mend`] is called.
fn blocked(gateway: &Gateway, mut props: Json) -> Json {
    std::fs::write(gateway.path("out"), "in the way").unwrap();
    props["path"] = json!("out/rows");
    props["sendSingle"] = json!(true);
    json!({"file": props})
}

async fn mend(gateway: &Gateway) -> Vec<i64> {
    std::fs::remove_file(gateway.path("out")).unwrap();
    pass(5 * SECOND).await;
    let text = std::fs::read_to_string(gateway.path("out/rows")).unwrap();
    text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["n"].as_i64().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_file_is_counted_once_through_a_feeder_and_a_table_wherever_the_power_goes() {
    for syncs in 0..16 {
        let mut gateway = gateway().await;
        file_stream(&gateway, 60, json!({"sendInterval": 100})).await;
        gateway.rule("adding", ADDING, memory("totals"), json!({"qos": 1, "checkpointInterval": 450})).await;
        gateway.rule("feeder", "SELECT * FROM disk", memory("mid"), Json::Null).await;
        gateway.disk.cut_power_after(syncs);
        pass(7 * SECOND).await;
        gateway.crash(syncs).await;
        pass(7 * SECOND).await;
        let totals = select(&gateway, "SELECT sum, seen FROM totals").await;
        assert_eq!(totals, json!([{"sum": 1770, "seen": 60}]), "after {syncs} syncs");
    }
}

#[tokio::test(start_paused = true)]
async fn what_sql_wrote_is_neither_lost_nor_undone() {
    let mut gateway = gateway().await;
    gateway.rule("adding", ADDING, memory("totals"), qos_1()).await;
    gateway.rule("feeder", "SELECT * FROM demo", memory("mid"), Json::Null).await;
    insert(&gateway, 0..5).await;
    gateway.crash(1).await;
    settle().await;
    gateway.sql("UPDATE totals SET sum = sum + 100").await;
    gateway.crash(2).await;
    insert(&gateway, 5..6).await;
    settle().await;
    assert_eq!(select(&gateway, "SELECT sum, seen FROM totals").await, json!([{"sum": 115, "seen": 6}]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_a_start_an_update_and_a_delete_each_survive_a_crash() {
    let mut gateway = gateway().await;
    let total = |floor: i64| format!("SELECT acc_sum(n) AS n FROM demo WHERE n > {floor}");
    gateway.rule("total", &total(0), mqtt("out"), qos_1()).await;
    insert(&gateway, 1..3).await;
    gateway.post("/rules/total/stop").await;
    gateway.crash(1).await;
    insert(&gateway, 100..101).await;
    gateway.post("/rules/total/start").await;
    gateway.crash(2).await;
    insert(&gateway, 3..4).await;
    gateway.rule("total", &total(1), mqtt("out"), qos_1()).await;
    gateway.crash(3).await;
    gateway.take_all();
    insert(&gateway, 4..5).await;
    settle().await;
    assert_eq!(gateway.take("out"), [json!({"n": 10})]);

    gateway.ok("DELETE /rules/total", Json::Null).await;
    gateway.crash(4).await;
    gateway.rule("total", &total(1), mqtt("out"), qos_1()).await;
    insert(&gateway, 5..6).await;
    settle().await;
    assert_eq!(gateway.take("out"), [json!({"n": 5})]);
}

#[tokio::test(start_paused = true)]
async fn undelivered_and_half_batched_output_survives_a_crash_once_and_in_order() {
    let mut gateway = gateway().await;
    let padded = "SELECT n, lpad(\"\", 1000) AS padding FROM demo";
    gateway.rule("uplink", padded, blocked(&gateway, json!({})), qos_1()).await;
    let batching = json!({"mqtt": {"topic": "out", "batchSize": 1000}});
    gateway.rule("batching", "SELECT n FROM demo WHERE n < 2", batching, qos_1()).await;
    for start in (0..4000).step_by(200) {
        insert(&gateway, start..start + 200).await;
        if start % 1400 == 1200 {
            gateway.crash(start as u64).await;
        }
    }
    assert_eq!(mend(&gateway).await, Vec::from_iter(0..4000));
    assert_eq!(gateway.take("out"), [json!(numbered(0..2))]);
}

#[tokio::test(start_paused = true)]
async fn what_a_rule_of_qos_0_has_spilled_survives_a_crash() {
    let mut gateway = gateway().await;
    gateway.rule("uplink", "SELECT * FROM demo", blocked(&gateway, json!({})), qos_0()).await;
    insert(&gateway, 0..300).await;
    gateway.restart().await;
    pass(SECOND).await;
    gateway.crash(1).await;
    assert_eq!(mend(&gateway).await, Vec::from_iter(0..300));
}

#[tokio::test(start_paused = true)]
async fn ekuipers_cache_sizes_bound_an_outbox_over_a_restart() {
    let mut gateway = gateway().await;
    let sizes = json!({"enableCache": true, "memoryCacheThreshold": 2, "maxDiskCache": 3});
    gateway.rule("uplink", "SELECT * FROM demo", blocked(&gateway, sizes), Json::Null).await;
    insert(&gateway, 0..20).await;
    settle().await;
    gateway.restart().await;
    settle().await;
    insert(&gateway, 20..40).await;
    settle().await;
    assert_eq!(mend(&gateway).await, [15, 16, 17, 18, 19, 35, 36, 37, 38, 39], "the first five were on their way");
}

#[tokio::test(start_paused = true)]
async fn a_file_is_deleted_only_once_a_checkpoint_holds_its_rows() {
    let gateway = gateway().await;
    file_stream(&gateway, 3, json!({"actionAfterRead": 1, "sendInterval": 100})).await;
    gateway.rule("reader", "SELECT * FROM disk", mqtt("out"), qos_1()).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    pass(10 * SECOND).await;
    assert_eq!((gateway.take("out"), gateway.path("rows").exists()), (numbered(0..3), true));
    let failure = gateway.status("reader").await["checkpointError"].to_string();
    assert!(failure.contains("the one before it stands") && failure.contains("free some space"), "{failure}");

    gateway.disk.is_full.store(false, Ordering::Relaxed);
    pass(SECOND).await;
    assert!(!gateway.path("rows").exists());
    assert_eq!(gateway.status("reader").await["message"], "done");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_cannot_be_secured_is_refused_and_the_last_checkpoint_stands() {
    let mut gateway = gateway().await;
    gateway.rule("total", "SELECT acc_sum(n) AS n FROM demo", mqtt("out"), qos_1()).await;
    insert(&gateway, 1..3).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    let refusal = gateway.refusal("POST /sql", json!({"sql": "INSERT INTO demo (n) VALUES (100)"})).await;
    assert!(refusal.contains("a checkpoint failed"), "{refusal}");
    gateway.crash(1).await;
    insert(&gateway, 3..4).await;
    settle().await;
    assert_eq!(gateway.take("out").last(), Some(&json!({"n": 6})));
}

#[tokio::test(start_paused = true)]
async fn checkpoints_keep_their_interval_and_stop_when_the_gateway_is_idle() {
    let gateway = gateway().await;
    file_stream(&gateway, 300, json!({"sendInterval": 100})).await;
    let counting = "SELECT count(*) AS c FROM demo GROUP BY n, TUMBLINGWINDOW(ss, 1)";
    gateway.rule("counting", counting, mqtt("out"), json!({"qos": 1, "checkpointInterval": "20s"})).await;
    gateway.rule("feeder", "SELECT * FROM disk", memory("demo"), qos_0()).await;
    let last = async || gateway.status("counting").await["lastCheckpointTimestamp"].as_i64().unwrap();
    let first = last().await;
    pass(25 * SECOND).await;
    assert!((20_000..20_200).contains(&(last().await - first)));
    pass(60 * SECOND).await;
    let syncs = gateway.disk.syncs();
    pass(600 * SECOND).await;
    assert_eq!(gateway.disk.syncs(), syncs);
}

#[tokio::test(start_paused = true)]
async fn a_table_of_a_rule_of_qos_0_does_not_wait_for_checkpoints() {
    let mut gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM outside () WITH (DATASOURCE="in")"#).await;
    gateway.rule("slow", "SELECT * FROM outside", mqtt("out"), json!({"qos": 1, "checkpointInterval": "1h"})).await;
    gateway.rule("latest", "SELECT 1 AS k, n FROM outside", memory("totals"), qos_0()).await;
    gateway.publish("in", numbered(0..3)).await;
    pass(SECOND).await;
    gateway.crash(1).await;
    assert_eq!(select(&gateway, "SELECT n FROM totals").await, json!([{"n": 2}]));
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_a_durable_rule_one_row_and_any_other_its_state() {
    let gateway = gateway().await;
    let sql = "SELECT acc_count(demo.n) AS n FROM demo WHERE NOT panic_if(demo.n = 4)";
    gateway.rule("durable", sql, mqtt("durable"), Json::Null).await;
    gateway.rule("plain", sql, mqtt("plain"), qos_0()).await;
    gateway.rule("bystander", "SELECT * FROM demo", mqtt("bystander"), Json::Null).await;
    for numbers in [0..2, 2..7, 7..8] {
        insert(&gateway, numbers).await;
    }
    pass(SECOND).await;
    assert_eq!(gateway.take("bystander"), numbered(0..8));
    assert_eq!(gateway.take("durable"), numbered(1..8));
    assert_eq!(gateway.take("plain"), [numbered(1..3), numbered(1..3), numbered(1..4)].concat());
    let errors = gateway.get("/rules/durable/errors").await;
    let reason =
        "the rule restarted after an internal error and skipped the row that caused it (poison); please report it";
    assert_eq!((&errors["total"], &errors["recent"][0]["reason"]), (&json!(1), &json!(reason)));
    assert_eq!(gateway.status("durable").await["status"], "running");
}

async fn edit(gateway: &Gateway, sql: &str, actions: Json, options: &Json) -> String {
    let answer = gateway.http("PUT /rules/edited", json!({"sql": sql, "actions": actions, "options": options})).await;
    answer.headers.get("brooklet-state").expect(&answer.text).to_str().unwrap().to_owned()
}

#[tokio::test(start_paused = true)]
async fn an_open_window_goes_on_under_a_new_threshold_and_projection() {
    for options in [qos_0(), Json::Null, qos_1()] {
        let gateway = gateway().await;
        let first = "SELECT sum(n) AS total FROM demo WHERE n > 1 GROUP BY TUMBLINGWINDOW(ss, 10) HAVING total > 100";
        assert_eq!(edit(&gateway, first, json!([mqtt("old")]), &options).await, "new");
        insert(&gateway, 0..4).await;
        let second =
            "SELECT sum(n) * 2 AS twice, window_end() AS w FROM demo WHERE n > 2 GROUP BY TUMBLINGWINDOW(ss, 10)";
        assert_eq!(edit(&gateway, second, json!([mqtt("out")]), &options).await, "kept");
        insert(&gateway, 0..4).await;
        pass(11 * SECOND).await;
        assert_eq!(gateway.take("out"), [json!({"twice": 16, "w": START + 10_000})]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_keeps_its_rows_when_the_query_reads_fewer_of_their_columns() {
    for encoding in ["cpu_friendly", "compact"] {
        let gateway = gateway().await;
        let options = json!({"qos": 1, "joinRowEncoding": encoding});
        let join = |items: &str| format!("SELECT {items} FROM demo JOIN mid ON demo.k = mid.k WITHIN 30s");
        edit(&gateway, &join("demo.a, demo.b, demo.c"), json!([mqtt("out")]), &options).await;
        gateway.sql("INSERT INTO demo (a, b, c, k) VALUES (1, 2, 3, 7)").await;
        assert_eq!(edit(&gateway, &join("demo.c, demo.b AS x"), json!([mqtt("out")]), &options).await, "kept");
        gateway.sql("INSERT INTO mid (k) VALUES (7)").await;
        settle().await;
        assert_eq!(gateway.take("out"), [json!({"c": 3, "x": 2})]);
    }
}

#[tokio::test(start_paused = true)]
async fn undelivered_output_and_state_outlast_a_new_action_and_changes_of_qos() {
    let mut gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM outside () WITH (DATASOURCE="in")"#).await;
    let sql = "SELECT acc_count(outside.n) AS n FROM outside";
    let sink = blocked(&gateway, json!({}));
    for (actions, qos) in [(json!([sink]), 0), (json!([{"nop": {}}, sink]), 1), (json!([sink]), 0)] {
        edit(&gateway, sql, actions, &json!({"qos": qos})).await;
        gateway.publish("in", numbered(0..5)).await;
        pass(SECOND).await;
    }
    gateway.restart().await;
    assert_eq!(mend(&gateway).await, Vec::from_iter(1..=15));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_stops_neither_a_boot_nor_a_call_that_writes_nothing() {
    let mut gateway = gateway().await;
    gateway.rule("archive", "SELECT * FROM demo", json!({"file": {"path": "rows"}}), qos_1()).await;
    // Its saved state must be deleted when it starts, so the boot has something to write.
    gateway.rule("total", "SELECT acc_sum(n) FROM mid", mqtt("out"), qos_0()).await;
    gateway.engine.shutdown().await.unwrap();
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    gateway.boot().await;
    assert!(gateway.status("archive").await["checkpointError"].is_string());
    gateway.ok("POST /rules/validate", json!({"id": "x", "sql": "SELECT * FROM demo", "actions": [mqtt("out")]})).await;
}
