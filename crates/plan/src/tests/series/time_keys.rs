//! `WATERMARK_KEY`.

use std::time::Duration;

use expect_test::expect;
use fastrand::Rng;
use serde_json::json;

use super::driver::Driver;
use super::{DDL, check, instant};
use crate::tests::check_each;
use crate::{Kept, PlanOptions};

const SUMS: &str = "SELECT k, sum(v) AS total, window_end() AS e FROM keyed GROUP BY k, TUMBLINGWINDOW(ss, 10)";

fn in_event_time() -> PlanOptions {
    PlanOptions { is_event_time: true, ..PlanOptions::default() }
}

#[test]
fn a_backlog_loses_nothing_and_each_key_closes_its_own_windows() {
    check(
        SUMS,
        r#"option isEventTime
           keyed {"k":"live","ts":900000,"v":1}
           keyed {"k":"slow","ts":1000,"v":2}
           keyed {"k":"live","ts":920000,"v":4}
           keyed {"k":"slow","ts":9000,"v":8}
           keyed {"ts":500,"v":16}
           keyed {"k":"slow","ts":11000,"v":32}
           keyed {"k":"slow","ts":3000,"v":64}"#,
        expect![[r#"
            {"e":910000,"k":"live","total":1}
            {"e":10000,"k":"slow","total":10}
        "#]],
    );
}

#[test]
fn idle_timeout_moves_only_the_silent_key() {
    let options = PlanOptions { idle_timeout: Some(Duration::from_secs(30)), ..in_event_time() };
    let mut driver = Driver::new(SUMS, options);
    let start = instant("2030-01-01T00:00Z");
    driver.send(start, &json!({"k": "silent", "ts": start - 60_000, "v": 1}));
    for step in 0..4 {
        driver.wait_until(start + step * 10_000);
        driver.send(start + step * 10_000, &json!({"k": "uploading", "ts": start - 600_000 + step, "v": 1}));
    }
    assert_eq!(driver.take(), [json!({"k": "silent", "total": 1, "e": start - 50_000})]);
    assert_eq!(driver.metric("late_records_total"), 0);
}

#[test]
fn an_expired_key_sends_what_it_holds_and_leaves_nothing_behind() {
    let options = PlanOptions { state_ttl: Some(Duration::from_secs(60)), ..in_event_time() };
    let alert = "SELECT k FROM keyed ALERT BY k WHEN v > 0 EMIT BY k AT MOST EVERY 1h";
    let cases = [
        (SUMS, vec![json!({"k": 1, "total": 5, "e": 10_000})]),
        (alert, vec![json!({"k": 1, "alert": "raised"}), json!({"k": 1, "alert": "withdrawn"})]),
    ];
    for (sql, expected) in cases {
        let mut driver = Driver::new(sql, options.clone());
        driver.send(1, &json!({"k": 1, "ts": 5000, "v": 5}));
        driver.send(1, &json!({"k": 1, "ts": 0, "v": 5}));
        driver.wait_until(60_001);
        assert_eq!(driver.take(), expected);
        assert_eq!(driver.pipeline.state_bytes(), 0);
        assert_eq!(driver.metric("late_records_total"), 1);
    }
}

#[test]
fn streams_that_share_the_key_are_joined_in_its_windows() {
    check(
        "SELECT r.k, r.v, d.open FROM keyed r JOIN doors d ON r.k = d.unit GROUP BY TUMBLINGWINDOW(ss, 10)",
        r#"option isEventTime
           keyed {"k":2,"ts":500000,"v":0}
           keyed {"k":1,"ts":1000,"v":7}
           keyed {"k":1,"ts":20000,"v":8}
           doors {"unit":1,"ts":2000,"open":true}
           doors {"unit":1,"ts":20000,"open":false}"#,
        expect![[r#"
            {"k":1,"open":true,"v":7}
        "#]],
    );
}

#[test]
fn an_edit_keeps_the_state_of_each_key() {
    let mut driver = Driver::new(SUMS, in_event_time());
    driver.send(1, &json!({"k": 1, "ts": 5000, "v": 5}));
    assert_eq!(driver.edit("AS total", "AS total, max(v) AS top"), Kept::Part);
    driver.send(1, &json!({"k": 1, "ts": 6000, "v": 1}));
    driver.flush();
    assert_eq!(driver.take(), [json!({"k": 1, "total": 6, "top": 1, "e": 10_000})]);
    assert_eq!(driver.edit("(ss, 10)", "(ss, 10) WITH (WATERMARK_KEY='k')"), Kept::All);
}

/// The reference is the same query over a stream that has only that key's rows.
#[test]
fn each_key_gets_what_it_would_get_alone() {
    let queries = [
        SUMS,
        "SELECT k, increase(v) AS n, integral(v, ss) AS a FROM keyed GROUP BY k, TUMBLINGWINDOW(ss, 7) FILL LINEAR",
        "SELECT k, duration(v > 4) AS ms FROM keyed GROUP BY k, TUMBLINGWINDOW(ss, 5) EMIT BY k AT MOST EVERY 12s",
        "SELECT k, collect(v) AS vs FROM keyed GROUP BY SESSIONWINDOW(ss, 60, 3) OVER (PARTITION BY k)",
        "SELECT k, v, lag(v) OVER (PARTITION BY k) AS before FROM keyed WHERE v > 1",
        "SELECT k, v FROM keyed ALERT BY k WHEN v > 4 FOR 2s EMIT BY k AT MOST EVERY 9s",
        "SELECT k, v FROM keyed EMIT BY k ON CHANGE OF v > 5 AT LEAST EVERY 6s",
    ];
    for (seed, sql) in (0..).zip(queries.repeat(4)) {
        let mut chance = Rng::with_seed(seed);
        let mut together = Driver::new(sql, in_event_time());
        let mut alone = [(); 3].map(|()| Driver::new(&sql.replace("keyed", "timed"), in_event_time()));
        let mut clocks = [1_000_000, 50_000, 7_000_000];
        for arrival in 1..120 {
            let key = chance.usize(..3);
            clocks[key] += chance.i64(-1500..4000);
            let row = json!({"k": key, "ts": clocks[key], "v": chance.i64(0..10)});
            together.send_by_chance(arrival, &row, &mut chance);
            alone[key].send(arrival, &row);
        }
        let rows = together.take();
        for (key, alone) in alone.iter_mut().enumerate() {
            let expected = alone.take();
            assert!(!expected.is_empty(), "seed {seed}: {sql}");
            assert_eq!(
                Vec::from_iter(rows.iter().filter(|row| row["k"] == key).cloned()),
                expected,
                "seed {seed}: {sql}"
            );
        }
    }
}

#[test]
fn whatever_would_mix_keys_is_refused() {
    check_each(
        DDL,
        "SELECT count(*) FROM keyed GROUP BY site, TUMBLINGWINDOW(ss, 1)
         SELECT count(*) FROM keyed GROUP BY k, SLIDINGWINDOW(ss, 1)
         SELECT lag(v) FROM keyed
         SELECT * FROM keyed ALERT WHEN v > 1
         SELECT * FROM keyed EMIT ON CHANGE OF v
         SELECT * FROM keyed r RIGHT JOIN bands b ON r.k = b.k ALERT BY b.k WHEN SILENT FOR 1m
         SELECT * FROM keyed r JOIN doors d ON r.k = d.unit WITHIN 5s
         SELECT * FROM keyed r JOIN doors d ON r.site = d.site GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT * FROM keyed r JOIN timed d ON r.k = d.k GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT count(*) FROM timed GROUP BY TUMBLINGWINDOW(ss, 1) WITH (WATERMARK_KEY='k')",
        "option isEventTime",
        expect![[r#"
            -- SELECT count(*) FROM keyed GROUP BY site, TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 43: `keyed` has the WATERMARK_KEY `k`, so each key has its own event time, but the grouping puts together rows of different keys; add k to GROUP BY, and total the groups in a later rule
            -- SELECT count(*) FROM keyed GROUP BY k, SLIDINGWINDOW(ss, 1)
            refused: line 1, column 40: `keyed` has the WATERMARK_KEY `k`, so each key has its own event time, but the window puts together rows of different keys; write OVER (PARTITION BY k) after it
            -- SELECT lag(v) FROM keyed
            refused: line 1, column 8: `keyed` has the WATERMARK_KEY `k`, so each key has its own event time, but lag() puts together rows of different keys; give it OVER (PARTITION BY k)
            -- SELECT * FROM keyed ALERT WHEN v > 1
            refused: line 1, column 21: `keyed` has the WATERMARK_KEY `k`, so each key has its own event time, but the alert puts together rows of different keys; write ALERT BY k
            -- SELECT * FROM keyed EMIT ON CHANGE OF v
            refused: line 1, column 21: `keyed` has the WATERMARK_KEY `k`, so each key has its own event time, but EMIT puts together rows of different keys; write EMIT BY k
            -- SELECT * FROM keyed r RIGHT JOIN bands b ON r.k = b.k ALERT BY b.k WHEN SILENT FOR 1m
            refused: line 1, column 55: under a WATERMARK_KEY, a listed device that never reports has no event time to be silent in; remove the rule's isEventTime
            -- SELECT * FROM keyed r JOIN doors d ON r.k = d.unit WITHIN 5s
            refused: line 1, column 21: `keyed` has a WATERMARK_KEY, but a join by time has one watermark for each side; join in a window, or read the topic as a stream without that option
            -- SELECT * FROM keyed r JOIN doors d ON r.site = d.site GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 28: rows with different watermark keys are in different windows, and never meet; equate the streams' keys in ON, each written with its source
            -- SELECT * FROM keyed r JOIN timed d ON r.k = d.k GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 34: `timed` has no WATERMARK_KEY, but is joined with a stream that has; give both the join's key
            -- SELECT count(*) FROM timed GROUP BY TUMBLINGWINDOW(ss, 1) WITH (WATERMARK_KEY='k')
            refused: line 1, column 37: `timed` has the WATERMARK_KEY `k`, so each key has its own event time, but the grouping puts together rows of different keys; add k to GROUP BY, and total the groups in a later rule
        "#]],
    );
}

#[test]
fn the_key_is_one_column_of_a_stream() {
    let refusal = |ddl| crate::testing::transcript(ddl, "SELECT * FROM demo", "");
    let definitions = [
        r#"CREATE STREAM s (device STRING) WITH (WATERMARK_KEY="devise")"#,
        r#"CREATE STREAM s () WITH (WATERMARK_KEY="site,device")"#,
        r#"CREATE TABLE s () WITH (WATERMARK_KEY="device")"#,
    ];
    expect![[r#"
        refused: WATERMARK_KEY must be one column of the stream; did you mean `device`?
        refused: WATERMARK_KEY must be one column of the stream
        refused: only a stream has event time; remove WATERMARK_KEY
    "#]]
    .assert_eq(&definitions.map(refusal).concat());
}
