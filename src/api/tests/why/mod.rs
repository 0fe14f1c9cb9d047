//! Each cause that `why` can name.

mod sinks;

use std::time::Duration;

use brooklet_core::settings::Limits;
use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

const SECOND: Duration = Duration::from_secs(1);

async fn gateway() -> Gateway {
    gateway_within(Limits::default()).await
}

async fn gateway_within(limits: Limits) -> Gateway {
    let gateway = Gateway::with_limits(limits).await;
    gateway
        .sql(
            r#"CREATE STREAM demo () WITH (DATASOURCE="in", TIMESTAMP="ts");
               CREATE STREAM plain () WITH (DATASOURCE="in");
               CREATE STREAM doors () WITH (DATASOURCE="doors", TIMESTAMP="ts");
               CREATE TABLE assets () WITH (TYPE="memory", DATASOURCE="assets", KEY="id")"#,
        )
        .await;
    gateway
}

/// With the rule `r`.
async fn running(sql: &str, options: Json) -> Gateway {
    let gateway = gateway().await;
    gateway.rule("r", sql, mqtt("out"), options).await;
    gateway
}

fn readings(count: i64) -> impl Iterator<Item = Json> {
    (0..count).map(|n| json!({"dev": format!("d{}", n % 3), "temp": 18 + n % 4, "data": {"rh": 40}}))
}

async fn check(gateway: &Gateway, expected: Expect) {
    let why = gateway.get("/rules/r/why").await;
    let mut transcript = format!("flowing: {}\n", why["flowing"]);
    for finding in why["findings"].as_array().unwrap() {
        let [cause, message, remedy] = ["cause", "message", "remedy"].map(|name| finding[name].as_str().unwrap());
        transcript += &format!("{cause}: {message}\n  {remedy}\n");
    }
    expected.assert_eq(&transcript.replace(gateway.path("").to_str().unwrap(), ""));
}

async fn causes(gateway: &Gateway, rule: &str) -> Vec<Json> {
    let why = gateway.get(&format!("/rules/{rule}/why")).await;
    why["findings"].as_array().unwrap().iter().map(|finding| finding["cause"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_healthy_rule_flows_and_has_no_findings() {
    let gateway = running("SELECT dev FROM plain JOIN assets ON dev = assets.id WHERE temp > 19", Json::Null).await;
    gateway.sql("INSERT INTO assets (id) VALUES ('d0'), ('d1'), ('d2')").await;
    gateway.publish("in", readings(8)).await;
    let stage = |name, rows_in, rows_out| json!({"name": name, "rowsIn": rows_in, "rowsOut": rows_out});
    let stages = [
        stage("source plain", 8, 8),
        stage("join assets", 8, 8),
        stage("filter", 8, 4),
        stage("project", 4, 4),
        stage("sink mqtt", 4, 4),
    ];
    let health = &gateway.get("/rules/health/all").await["r"];
    let expected = json!({"rule": "r", "health": health, "flowing": true, "findings": [], "stages": stages});
    assert_eq!(gateway.get("/rules/r/why").await, expected);
    assert_eq!(gateway.http("GET /rules/other/why", Json::Null).await.status, 404);

    gateway.post("/rules/r/stop").await;
    assert_eq!(gateway.get("/rules/r/why").await["stages"], expected["stages"]);
    check(
        &gateway,
        expect![[r#"
        flowing: false
        stopped: The rule is stopped: canceled manually.
          Start it with `brooklet rules start r`.
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_failed_or_is_outside_its_schedule() {
    let gateway = gateway_within(Limits { state_bytes: 1024, ..Limits::default() }).await;
    gateway.rule("r", "SELECT * FROM plain GROUP BY COUNTWINDOW(1000)", mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(100)).await;
    assert_eq!(causes(&gateway, "r").await, ["failed"]);

    gateway.rule("r", "SELECT * FROM plain", mqtt("out"), json!({"cron": "0 8 * * *", "duration": "1h"})).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        scheduled: The rule is outside its schedule, and starts at 2030-01-01T08:00:00Z.
          Wait, or change its options `cron` and `cronDatetimeRange`.
    "#]],
    )
    .await;
}

#[tokio::test]
async fn a_source_that_is_not_connected() {
    let gateway = gateway().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = json!({"server": format!("tcp://{}", listener.local_addr().unwrap())});
    let _hanging_up = tokio::task::JoinSet::from_iter([async move { while listener.accept().await.is_ok() {} }]);
    gateway.ok("PUT /metadata/sources/mqtt/confKeys/far", server).await;
    gateway.sql(r#"CREATE STREAM far () WITH (DATASOURCE="in", CONF_KEY="far")"#).await;
    gateway.rule("r", "SELECT * FROM far", mqtt("out"), Json::Null).await;
    assert_eq!(causes(&gateway, "r").await, ["not_connected"]);
}

#[tokio::test(start_paused = true)]
async fn no_message_on_the_topic_though_a_similar_one_has_traffic() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM typo () WITH (DATASOURCE="sensor/+/temp")"#).await;
    gateway.rule("r", "SELECT * FROM typo", mqtt("out"), Json::Null).await;
    gateway.publish("elsewhere", readings(9)).await;
    pass(5 * SECOND).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            no_input: No message has come for `typo` on the MQTT topic `sensor/+/temp` in the 5s since the rule started.
              Check that the sender is connected to this broker. `brooklet tail '#'` shows what comes in.
        "#]],
    )
    .await;
    gateway.publish("sensors/7/temp", readings(3)).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            no_input: No message has come for `typo` on the MQTT topic `sensor/+/temp` in the 5s since the rule started, though the MQTT topic `sensors/7/temp` has had 3 messages.
              Set the stream's DATASOURCE to a filter that matches `sensors/7/temp`; case and slashes count.
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_whose_template_could_give_a_mistyped_topic_is_not_blamed() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM typo () WITH (DATASOURCE="plant/tmep")"#).await;
    gateway.rule("r", "SELECT * FROM typo", mqtt("out"), Json::Null).await;
    gateway.rule("router", "SELECT * FROM doors", mqtt("plant/{{.dev}}"), Json::Null).await;
    let finding = async || gateway.get("/rules/r/why").await["findings"][0].to_string();
    assert!(!finding().await.contains("router"));
    gateway.publish("plant/temp", readings(2)).await;
    let finding = finding().await;
    assert!(finding.contains("`plant/temp` has had 2 messages") && !finding.contains("router"), "{finding}");
}

#[tokio::test(start_paused = true)]
async fn no_message_on_a_memory_topic() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM mid () WITH (TYPE="memory", DATASOURCE="clean")"#).await;
    gateway.rule("r", "SELECT * FROM mid", mqtt("out"), Json::Null).await;
    gateway.rule("first", "SELECT * FROM plain", mqtt("clean"), Json::Null).await;
    gateway.publish("in", readings(3)).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            no_input: No message has come for `mid` on the memory topic `clean` in the 1ms since the rule started, though the MQTT topic `clean` has had 3 messages.
              Memory and MQTT topics are apart; to read that one, give the stream TYPE="mqtt".
        "#]],
    )
    .await;
    gateway.rule("first", "SELECT * FROM plain", memory("clean"), Json::Null).await;
    check(&gateway, expect![[r#"
        flowing: false
        no_input: No message has come for `mid` on the memory topic `clean` in the 1ms since the rule started. It is written by `first`.
          Ask `brooklet why first`.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn the_writer_of_a_topic_is_known_while_it_is_stopped() {
    let mut gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM mid () WITH (TYPE="memory", DATASOURCE="clean/#")"#).await;
    gateway.rule("r", "SELECT * FROM mid", mqtt("out"), Json::Null).await;
    gateway.rule("first", "SELECT * FROM plain", memory("clean/{{.dev}}"), Json::Null).await;
    gateway.post("/rules/first/stop").await;
    gateway.restart().await;
    let remedy = &gateway.get("/rules/r/why").await["findings"][0]["remedy"];
    assert_eq!(remedy, "`first` is not running; ask `brooklet why first`.");
}

#[tokio::test(start_paused = true)]
async fn a_retained_message_is_input_to_a_rule_that_joins_later() {
    let gateway = running("SELECT * FROM plain", Json::Null).await;
    gateway.send("in", &[json!({"temp": 20}).to_string()], true).await;
    settle().await;
    gateway.rule("later", "SELECT * FROM plain", mqtt("out"), Json::Null).await;
    settle().await;
    assert_eq!(gateway.get("/rules/later/why").await["flowing"], true);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_fallen_silent() {
    let gateway = running("SELECT * FROM plain", Json::Null).await;
    gateway.publish("in", readings(3)).await;
    pass(300 * SECOND).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            no_input: No message has come for `plain` on the MQTT topic `in` for 5m. The last on `in` was 5m ago.
              Check the sender. A topic has no history: a rule sees only what is sent while it runs.
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn payloads_that_do_not_decode() {
    let gateway = running("SELECT * FROM plain", Json::Null).await;
    gateway.send("in", &["temp=20".into(), "temp=21".into()], false).await;
    settle().await;
    check(&gateway, expect![[r#"
        flowing: false
        undecodable: 2 of 2 messages of `plain` could not be read. The last: cannot read `temp=21`: invalid JSON: expected a value at byte 1, not 't'; to read a bare value, give the stream FORMAT="auto"
          The stream's FORMAT is json; mend the sender, or set another. `brooklet errors r` shows the messages.
    "#]]).await;
    gateway.publish("in", readings(1)).await;
    assert_eq!(gateway.get("/rules/r/why").await["flowing"], true);
    assert_eq!(causes(&gateway, "r").await, ["undecodable"]);
    pass(100 * SECOND).await;
    gateway.publish("in", readings(1)).await;
    assert!(causes(&gateway, "r").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_column_that_no_row_has() {
    let gateway = running("SELECT rh, data.hr, data->Rh AS a, pressure FROM plain WHERE tmep > 5", Json::Null).await;
    gateway.publish("in", readings(500)).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            absent_column: `tmep` is absent in 200 of 200 rows of `plain`.
              Did you mean `temp`?
            absent_column: `rh` is absent in 200 of 200 rows of `plain`.
              Did you mean `data.rh`?
            absent_column: `data.hr` is absent in 200 of 200 rows of `plain`.
              Did you mean `data.rh`?
            absent_column: `data.Rh` is absent in 200 of 200 rows of `plain`.
              Did you mean `data.rh`?
            absent_column: `pressure` is absent in 200 of 200 rows of `plain`.
              Those rows have `data`, `dev` and `temp`.
            filter: `WHERE tmep > 5` has passed 0 of 500 rows. Lately `tmep` was always absent or null.
              Mend `tmep` first: a comparison with an absent column never holds.
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn in_a_join_a_column_is_absent_only_if_no_side_has_it() {
    let sql = "SELECT temp * 2 AS twice, twice + 1 AS more, site, stie FROM plain JOIN assets ON dev = assets.id";
    let gateway = running(sql, Json::Null).await;
    gateway.sql("INSERT INTO assets (id, site) VALUES ('d0', 'north')").await;
    gateway.publish("in", readings(1)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: true
        absent_column: `stie` is absent in 2 of 2 rows of `plain` and `assets`.
          Did you mean `site`?
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_passes_none() {
    let gateway = running("SELECT * FROM plain WHERE temp > 30", Json::Null).await;
    gateway.publish("in", readings(20)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        filter: `WHERE temp > 30` has passed 0 of 20 rows. Lately `temp` was from 18 to 21.
          Loosen the condition, unless no such row was to be expected yet.
    "#]],
    )
    .await;

    gateway.publish("in", [json!({"temp": 31})]).await;
    gateway.publish("in", readings(100)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: true
    "#]],
    )
    .await;
    gateway.publish("in", readings(200)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        filter: `WHERE temp > 30` has dropped the last 300 rows, after passing 1. Lately `temp` was from 18 to 31.
          Loosen the condition, unless no such row was to be expected yet.
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_filter_whose_rows_the_index_keeps_from_the_rule() {
    let gateway = running("SELECT * FROM plain WHERE dev = 'D1'", Json::Null).await;
    for dev in ["d0", "d1", "d2", "d3"] {
        gateway.rule(dev, &format!("SELECT * FROM plain WHERE dev = '{dev}'"), mqtt("out"), Json::Null).await;
    }
    gateway.publish("in", readings(30)).await;
    assert_eq!(gateway.status("r").await["op_2_filter_0_records_in_total"], 0);
    check(
        &gateway,
        expect![[r#"
        flowing: false
        filter: `WHERE dev = "D1"` has passed 0 of 30 rows. Lately `dev` was "d0", "d1" and "d2".
          Did you mean "d1", and not "D1"?
    "#]],
    )
    .await;
    assert!(causes(&gateway, "d1").await.is_empty());

    pass(100 * SECOND).await;
    gateway.publish("in", [json!({"dev": "d0"})]).await;
    assert_eq!(causes(&gateway, "d1").await, ["filter"]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_within_or_after_a_window() {
    let gateway = gateway().await;
    let queries = [
        "SELECT count(*) FROM plain WHERE temp > 30 GROUP BY dev, TUMBLINGWINDOW(ss, 5)",
        "SELECT dev FROM plain WHERE temp > 30 GROUP BY COUNTWINDOW(4)",
        "SELECT count(*) FROM plain GROUP BY COUNTWINDOW(4) FILTER(WHERE temp > 30)",
        "SELECT dev FROM plain GROUP BY dev, TUMBLINGWINDOW(ss, 5) HAVING avg(temp) > 30",
    ];
    for sql in queries {
        gateway.rule("r", sql, mqtt("out"), Json::Null).await;
        gateway.publish("in", readings(8)).await;
        pass(6 * SECOND).await;
        gateway.publish("in", readings(1)).await;
        assert_eq!(causes(&gateway, "r").await, ["filter"], "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_fail() {
    let gateway = running("SELECT * FROM plain WHERE dev > 5", Json::Null).await;
    gateway.publish("in", readings(3)).await;
    check(&gateway, expect![[r#"
        flowing: false
        rows_fail: 3 of 3 rows failed at the filter. The last: cannot compare a string ("d2") with a number (5): cast() one of them to the other's type
          Mend the rule or the data. `brooklet errors r` shows the rows.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_empty_and_then_a_join_that_misses() {
    let gateway = running("SELECT * FROM plain JOIN assets ON plain.dev = assets.id", Json::Null).await;
    gateway.publish("in", readings(3)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        empty_table: The table `assets` is empty, so the join with it finds nothing.
          Fill it with `brooklet import assets FILE`, with INSERT, or from a rule that writes the memory topic `assets`.
    "#]],
    )
    .await;
    gateway.sql("INSERT INTO assets (id) VALUES ('D1')").await;
    check(&gateway, expect![[r#"
        flowing: false
        join_misses: The join with `assets` found no match for 3 of 3 rows. It looked for "d0", "d1" and "d2". The table's `id` holds the likes of "D1".
          The key "d1" is not the table's "D1": case, spaces and leading zeros count.
    "#]]).await;
    gateway.sql("INSERT INTO assets (id) VALUES ('d0'), ('d1')").await;
    pass(SECOND).await;
    gateway.publish("in", readings(12)).await;
    check(&gateway, expect![[r#"
        flowing: true
        join_misses: The join with `assets` found no match for 7 of 15 rows. It looked for "d2". The table's `id` holds the likes of "D1", "d0" and "d1".
          Add those keys to the table, mend the join's ON, or use LEFT JOIN to keep such rows.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_join_that_misses_before_a_window_is_not_taken_for_its_filter() {
    let sql = "SELECT count(*) FROM plain JOIN assets ON n = assets.id WHERE n >= 0 GROUP BY n, TUMBLINGWINDOW(ss, 5)";
    let gateway = running(sql, Json::Null).await;
    gateway.sql("INSERT INTO assets (id) VALUES ('001')").await;
    gateway.publish("in", numbered(0..2)).await;
    check(&gateway, expect![[r#"
        flowing: false
        join_misses: The join with `assets` found no match for 2 of 2 rows. It looked for 0 and 1. The table's `id` holds the likes of "001".
          The key 1 is not the table's "001": declare the table's column with the rows' type, or cast() the key.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_stray_last_row_does_not_hide_what_the_others_wait_for() {
    let gateway = gateway().await;
    gateway.sql("INSERT INTO assets (id) VALUES ('d0'), ('d1')").await;
    for (rest, expected) in [
        ("JOIN assets ON dev = assets.id GROUP BY dev, TUMBLINGWINDOW(mi, 5)", ["window_open", "join_misses"]),
        ("WHERE temp < 20 GROUP BY dev, TUMBLINGWINDOW(mi, 5)", ["window_open", "filter"]),
        ("WHERE temp < 20 ALERT BY dev WHEN temp > 80", ["waiting", "filter"]),
    ] {
        gateway.rule("r", &format!("SELECT dev FROM plain {rest}"), mqtt("out"), Json::Null).await;
        gateway.publish("in", readings(2)).await;
        gateway.publish("in", readings(3).skip(2)).await;
        assert_eq!(causes(&gateway, "r").await, expected, "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_table_that_is_empty_or_lacks_the_key() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE TABLE limits () WITH (TYPE="mqtt", DATASOURCE="limits", RETAIN_SIZE="5")"#).await;
    gateway.rule("r", "SELECT * FROM plain JOIN limits ON plain.dev = limits.dev", mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(2)).await;
    assert_eq!(causes(&gateway, "r").await, ["empty_table"]);
    gateway.publish("limits", [json!({"dev": "fridge"})]).await;
    check(&gateway, expect![[r#"
        flowing: false
        join_misses: The join with `limits` found no match for 2 of 2 rows. It looked for "d0" and "d1". The table's `dev` holds the likes of "fridge".
          Add those keys to the table, mend the join's ON, or use LEFT JOIN to keep such rows.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_join_of_streams_that_makes_no_pair() {
    let sql = "SELECT * FROM demo JOIN doors ON demo.dev = doors.dev AND doors.ts BETWEEN demo.ts AND demo.ts + 5000";
    let gateway = running(sql, Json::Null).await;
    gateway.publish("in", [json!({"dev": 1, "ts": START})]).await;
    assert_eq!(causes(&gateway, "r").await, ["no_input"]);
    gateway.publish("doors", [json!({"dev": "1", "ts": START})]).await;
    check(&gateway, expect![[r#"
        flowing: false
        join_misses: The join of streams has made no pair of the last 2 rows. Lately `demo.dev` was 1; `doors.dev` was "1"; `doors.ts` was 1893456000000; `demo.ts` was 1893456000000.
          Both sides need equal keys, of one type, and times within the join's bound or window.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_dictionary_that_is_down() {
    let gateway = gateway().await;
    let source = "SOURCE(FILE(PATH 'parts.csv' FORMAT 'CSVWithNames')) LAYOUT(DIRECT)";
    gateway.sql(&format!("CREATE DICTIONARY parts (id uint64, name string) PRIMARY KEY id {source}")).await;
    gateway.rule("r", "SELECT name FROM plain JOIN parts ON n = parts.id", mqtt("out"), Json::Null).await;
    gateway.publish("in", numbered(0..2)).await;
    pass(SECOND).await;
    assert_eq!(causes(&gateway, "r").await, ["dictionary_down"]);
    std::fs::write(gateway.path("parts.csv"), "id,name\n7,fan\n").unwrap();
    pass(3 * SECOND).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        join_misses: The join with `parts` found no match for 2 of 2 rows. It looked for 0 and 1.
          Add those keys to the table, mend the join's ON, or use LEFT JOIN to keep such rows.
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_no_device_has_raised() {
    let gateway = running("SELECT dev FROM plain ALERT BY dev WHEN temp > 80 FOR 3 ROWS", Json::Null).await;
    gateway.publish("in", readings(5)).await;
    let expected = expect![[r#"
        flowing: false
        waiting: No device changed its state in the last 5 rows, with 0 alerts raised.
          A row is sent only at a change. Check `ALERT BY dev WHEN temp > 80 FOR 3 ROWS` against the data.
    "#]];
    check(&gateway, expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_window_that_is_still_open() {
    let gateway = running("SELECT count(*) FROM plain GROUP BY dev, TUMBLINGWINDOW(mi, 10)", Json::Null).await;
    gateway.publish("in", readings(5)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        window_open: The window has taken 5 rows since it last gave a result, and closes in 9m 59s.
          Wait, or try the query with a shorter window.
    "#]],
    )
    .await;
    gateway.rule("r", "SELECT count(*) FROM plain GROUP BY COUNTWINDOW(100)", mqtt("out"), Json::Null).await;
    gateway.publish("in", readings(5)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: false
        window_open: The window has taken 5 rows since it last gave a result, and needs 100 rows.
          Wait, or try the query with a shorter window.
    "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_window_that_waits_for_its_watermark_and_rows_that_are_late() {
    let sql = "SELECT count(*) FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)";
    let gateway = running(sql, json!({"isEventTime": true})).await;
    gateway.publish("in", [json!({"ts": START + 1000}), json!({"ts": START + 4000})]).await;
    assert!(gateway.get("/rules/r/why").await.to_string().contains("ahead of the gateway's clock"));
    pass(Duration::from_secs(5)).await;
    check(&gateway, expect![[r#"
        flowing: false
        watermark: The window has taken 2 rows, and closes at 2030-01-01T00:00:10Z, but the watermark is at 2030-01-01T00:00:03Z: the latest time in `demo` is 2030-01-01T00:00:04Z.
          Only rows with later times move it. For it to move on in silence, set the rule option `idleTimeout`.
    "#]]).await;
    gateway.publish("in", [json!({"ts": START - 60_000})]).await;
    check(&gateway, expect![[r#"
        flowing: false
        late_rows: 1 of 3 rows came too late for the watermark, and were set aside. The last had the time 2029-12-31T23:59:00Z, which was 1m 3s behind the watermark.
          Raise the rule's `lateTolerance`, or set the clock of the sender that is behind. A WATERMARK_KEY on the stream gives each sender its own time.
    "#]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_watermark_that_a_silent_stream_holds_back_or_that_counts_in_seconds() {
    let gateway = running("SELECT * FROM demo", json!({"isEventTime": true})).await;
    gateway.publish("in", [json!({"ts": 1_500_000_000})]).await;
    check(&gateway, expect![[r#"
        flowing: false
        watermark: The rule holds 1 row to put them in order, but the watermark is at 1970-01-18T08:39:59Z: the latest time in `demo` is 1970-01-18T08:40:00Z.
          The timestamps look like seconds, and are read as milliseconds; give the stream TIMESTAMP_UNIT="s".
    "#]]).await;

    let sql = "SELECT * FROM demo JOIN doors ON demo.dev = doors.dev GROUP BY TUMBLINGWINDOW(ss, 10)";
    gateway.rule("r", sql, mqtt("out"), json!({"isEventTime": true})).await;
    pass(Duration::from_secs(30)).await;
    gateway.publish("doors", [json!({"dev": 1, "ts": START + 2000})]).await;
    gateway.publish("in", [json!({"dev": 1, "ts": START + 1000}), json!({"dev": 1, "ts": START + 30_000})]).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            watermark: The window has taken 1 row, and closes at 2030-01-01T00:00:10Z, but the watermark is at 2030-01-01T00:00:01Z: the latest time in `doors` is 2030-01-01T00:00:02Z.
              Only rows with later times move it. For it to move on in silence, set the rule option `idleTimeout`.
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_step_that_gives_nothing_and_the_warnings_of_the_rule() {
    let gateway = running("SELECT unnest(list) FROM demo", Json::Null).await;
    gateway.publish("in", [json!({"list": []})]).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            waiting: The select list has taken 1 row since it last gave one.
              It gives a row only when what the query asks for has happened; check that against the data.
            warning: `demo` has TIMESTAMP="ts", but the rule goes by arrival time; set the rule option isEventTime to use it
              Change the rule, unless this is what you meant.
        "#]],
    )
    .await;
}
