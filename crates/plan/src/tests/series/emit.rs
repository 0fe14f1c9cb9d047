//! `EMIT`, by example.

use std::time::Duration;

use expect_test::expect;
use serde_json::json;

use super::driver::Driver;
use super::{DDL, check, each_at};
use crate::tests::check_each;
use crate::{Kept, PlanOptions};

/// A script of these values of `v`, one each second from 0 on, which ends at the second `end`.
fn each_second(values: &str, end: i64) -> String {
    let rows: Vec<_> = values.split(' ').map(|value| format!(r#"{{"v":{value}}}"#)).collect();
    each_at(&Vec::from_iter((0..).zip(rows.iter().map(String::as_str))), end)
}

#[test]
fn a_change_is_measured_from_the_last_row_sent() {
    check(
        "SELECT v FROM demo EMIT ON CHANGE OF v > 1",
        &each_second("10 10.6 11.2 11.9 10", 5),
        expect![[r#"
            {"v":10}
            {"v":11.2}
            {"v":10}
        "#]],
    );
}

#[test]
fn exactly_the_amount_and_a_missing_value_are_no_change_but_text_is() {
    check(
        "SELECT v FROM demo EMIT ON CHANGE OF v > 0.3",
        &each_second(r#"20 20.3 null 19.7 "offline" "offline" 20"#, 9),
        expect![[r#"
            {"v":20}
            {"v":"offline"}
            {"v":20}
        "#]],
    );
}

#[test]
fn a_condition_in_parentheses_is_watched_and_a_row_that_cannot_tell_does_not_change_it() {
    check(
        "SELECT v FROM demo EMIT ON CHANGE OF (v > 30)",
        &each_second("31 null 40 29 10", 9),
        expect![[r#"
            {"v":31}
            {"v":29}
        "#]],
    );
}

#[test]
fn each_key_can_have_its_amount_from_a_table() {
    check(
        "SELECT demo.k, v FROM demo JOIN bands b ON demo.k = b.k EMIT BY demo.k ON CHANGE OF v > b.band",
        r#"bands {"k":1,"band":5}
           bands {"k":2,"band":1}
           {"k":1,"v":0}
           {"k":2,"v":0}
           {"k":1,"v":3}
           {"k":2,"v":3}"#,
        expect![[r#"
            {"k":1,"v":0}
            {"k":2,"v":0}
            {"k":2,"v":3}
        "#]],
    );
}

#[test]
fn a_heartbeat_never_makes_a_dead_device_look_alive() {
    let rows = [(0, r#"{"v":1}"#), (2, r#"{"v":2}"#), (4, r#"{"v":3}"#), (60, r#"{"v":4}"#)];
    check(
        "SELECT v, event_time() AS at FROM demo EMIT ON CHANGE OF v > 50 AT LEAST EVERY 10 SECONDS",
        &each_at(&rows, 200),
        expect![[r#"
            {"at":0,"v":1}
            {"at":10000,"v":3}
            {"at":60000,"v":4}
        "#]],
    );
}

#[test]
fn after_a_pause_the_latest_row_is_sent_if_it_still_differs() {
    check(
        "SELECT v, event_time() AS at FROM demo EMIT AT MOST EVERY 3500ms ON CHANGE OF v",
        &each_second("1 2 3 null 4 5 3", 30),
        expect![[r#"
            {"at":0,"v":1}
            {"at":3500,"v":3}
        "#]],
    );
}

#[test]
fn after_a_window_the_one_that_ends_with_the_pause_is_sent() {
    let sql = "SELECT max(v) AS top FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) EMIT AT MOST EVERY 3s";
    let expected = "{\"top\":1}\n{\"top\":4}\n{\"top\":7}\n";
    assert_eq!(crate::testing::transcript(DDL, sql, &each_second("1 2 3 4 5 6 7", 7)), expected);
}

#[test]
fn in_event_time_the_watermark_passes_a_window_and_ends_the_pause() {
    check(
        "SELECT k, avg(v) AS mean FROM timed GROUP BY k, TUMBLINGWINDOW(ss, 1)
         EMIT BY k ON CHANGE OF mean > 1 AT MOST EVERY 5s",
        r#"option isEventTime
           option lateTolerance 0
           timed {"k":1,"ts":0,"v":1}
           timed {"k":1,"ts":1000,"v":9}
           timed {"k":2,"ts":6000,"v":0}"#,
        expect![[r#"
            {"k":1,"mean":1}
            {"k":1,"mean":9}
        "#]],
    );
}

#[test]
fn a_flapping_alert_is_throttled_to_its_latest_state() {
    check(
        "SELECT v FROM demo ALERT WHEN v > 5 EMIT ON CHANGE OF alert_state() AT MOST EVERY 1m",
        &each_second("6 1 7 2 8 3", 600),
        expect![[r#"
            {"alert":"raised","v":6}
            {"alert":"cleared","v":3}
        "#]],
    );
}

#[test]
fn a_row_that_limit_cuts_does_not_count_as_sent() {
    let rows = [(0, r#"{"k":1,"v":2}"#), (0, r#"{"k":2,"v":1}"#), (1, r#"{"k":2,"v":1}"#)];
    check(
        "SELECT k, max(v) AS top FROM demo GROUP BY k, TUMBLINGWINDOW(ss, 1) ORDER BY top DESC LIMIT 1
         EMIT BY k ON CHANGE OF top",
        &each_at(&rows, 2),
        expect![[r#"
            {"k":1,"top":2}
            {"k":2,"top":1}
        "#]],
    );
}

#[test]
fn an_edit_keeps_what_was_last_sent() {
    let mut driver = Driver::new("SELECT a FROM demo EMIT BY k ON CHANGE OF a > 5", PlanOptions::default());
    driver.send(0, &json!({"k": 1, "a": 1}));
    assert_eq!(driver.edit("a > 5", "b, a > 2 AT MOST EVERY 1s"), Kept::All);
    driver.send(2000, &json!({"k": 1, "a": 3}));
    driver.send(3000, &json!({"k": 1, "a": 4}));
    assert_eq!(driver.edit("BY k", "BY site"), Kept::Nothing);
    assert_eq!(driver.take(), [json!({"a": 1}), json!({"a": 4})]);
}

#[test]
fn keys_are_forgotten_once_they_have_nothing_to_remember() {
    let options = PlanOptions { state_ttl: Some(Duration::from_secs(60)), ..PlanOptions::default() };
    for (clause, kept_until) in [("AT MOST EVERY 5s", 5000), ("ON CHANGE OF v", 60_000)] {
        let mut driver = Driver::new(&format!("SELECT k FROM demo EMIT BY k {clause}"), options.clone());
        (0..50).for_each(|key| driver.send(0, &json!({"k": key, "v": 1})));
        driver.wait_until(kept_until - 1);
        assert_eq!(driver.metric("keys"), 50);
        driver.wait_until(kept_until);
        assert_eq!(driver.pipeline.state_bytes(), 0);
    }
}

#[test]
fn its_words_are_still_names() {
    check_each(
        DDL,
        "SELECT at, least, most, every, of, change emit FROM demo EMIT BY at ON CHANGE OF change, of > every
         SELECT emit.at FROM demo emit
         SELECT at FROM demo LEFT JOIN bands emit ON change = emit.k",
        r#"{"at":1,"least":2,"most":3,"every":4,"of":5,"change":6}"#,
        expect![[r#"
            -- SELECT at, least, most, every, of, change emit FROM demo EMIT BY at ON CHANGE OF change, of > every
            {"at":1,"emit":6,"every":4,"least":2,"most":3,"of":5}
            -- SELECT emit.at FROM demo emit
            {"at":1}
            -- SELECT at FROM demo LEFT JOIN bands emit ON change = emit.k
            {"at":1}
        "#]],
    );
}

#[test]
fn mistakes_are_refused_at_their_place() {
    check_each(
        DDL,
        "SELECT * FROM demo EMIT ON CHANGE v
         SELECT * FROM demo EMIT ON CHANGE OF v >= 1
         SELECT * FROM demo EMIT ON CHANGE OF v > 1 OR state
         SELECT * FROM demo EMIT ON CHANGE OF v > -1
         SELECT * FROM demo EMIT ON CHANGE OF 'v'
         SELECT * FROM demo EMIT BY 'k' AT MOST EVERY 1s
         SELECT * FROM demo EMIT AT MOST EVERY 0s
         SELECT * FROM demo EMIT AT MOST 1s
         SELECT * FROM demo EMIT AT LAST EVERY 1s
         SELECT * FROM demo EMIT AT MOST EVERY 1s AT MOST EVERY 2s
         SELECT * FROM demo EMIT AT LEAST EVERY 1s AT MOST EVERY 2s
         SELECT * FROM demo EMIT AT MOST EVERY 1s BY k
         SELECT * FROM demo EMIT AT MOST EVERY 1s WHERE v > 1
         SELECT * FROM demo EMIT ON CHANGE
         SELECT * FROM demo EMIT EVERY 1s
         SELECT * FROM demo EMIT BY k EVERY 1s
         SELECT * FROM shared EMIT ON CHANGE OF v
         SELECT * FROM shared EMIT BY k ON CHANGE OF v",
        "",
        expect![[r#"
            -- SELECT * FROM demo EMIT ON CHANGE v
            refused: line 1, column 35: expected `OF`, found `v`
            -- SELECT * FROM demo EMIT ON CHANGE OF v >= 1
            refused: line 1, column 38: ON CHANGE OF lists values with commas between, each with `> amount` or without; to watch whether a condition holds, put it in parentheses
            -- SELECT * FROM demo EMIT ON CHANGE OF v > 1 OR state
            refused: line 1, column 38: ON CHANGE OF lists values with commas between, each with `> amount` or without; to watch whether a condition holds, put it in parentheses
            -- SELECT * FROM demo EMIT ON CHANGE OF v > -1
            refused: line 1, column 42: the amount of a change must be a number, 0 or more
            -- SELECT * FROM demo EMIT ON CHANGE OF 'v'
            refused: line 1, column 38: "v" never changes; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT * FROM demo EMIT BY 'k' AT MOST EVERY 1s
            refused: line 1, column 28: EMIT BY "k" would put all rows in one group; write the name of a column or alias, in backticks if it needs quotes
            -- SELECT * FROM demo EMIT AT MOST EVERY 0s
            refused: line 1, column 39: EVERY takes a span of time above zero, as in EVERY 90s or EVERY 5 MINUTES
            -- SELECT * FROM demo EMIT AT MOST 1s
            refused: line 1, column 33: expected `EVERY`, found `1`
            -- SELECT * FROM demo EMIT AT LAST EVERY 1s
            refused: line 1, column 28: expected `LEAST EVERY` or `MOST EVERY`, found `LAST`
            -- SELECT * FROM demo EMIT AT MOST EVERY 1s AT MOST EVERY 2s
            refused: line 1, column 42: EMIT has this part already; remove one, or join the two
            -- SELECT * FROM demo EMIT AT LEAST EVERY 1s AT MOST EVERY 2s
            refused: line 1, column 43: AT LEAST EVERY asks for rows more often than AT MOST EVERY allows; swap the two periods
            -- SELECT * FROM demo EMIT AT MOST EVERY 1s BY k
            refused: line 1, column 42: BY comes right after EMIT
            -- SELECT * FROM demo EMIT AT MOST EVERY 1s WHERE v > 1
            refused: line 1, column 42: a query has one EMIT, which comes after WHERE, GROUP BY and HAVING
            -- SELECT * FROM demo EMIT ON CHANGE
            refused: line 1, column 25: EMIT takes BY key, ON CHANGE OF value [> amount], AT LEAST EVERY 5m and AT MOST EVERY 10s
            -- SELECT * FROM demo EMIT EVERY 1s
            refused: line 1, column 25: EMIT takes BY key, ON CHANGE OF value [> amount], AT LEAST EVERY 5m and AT MOST EVERY 10s
            -- SELECT * FROM demo EMIT BY k EVERY 1s
            refused: line 1, column 30: EMIT takes BY key, ON CHANGE OF value [> amount], AT LEAST EVERY 5m and AT MOST EVERY 10s
            -- SELECT * FROM shared EMIT ON CHANGE OF v
            refused: line 1, column 22: `shared` is partitioned by `k`, so each node has the rows of only some keys, but EMIT puts together rows of different keys; write EMIT BY k
            -- SELECT * FROM shared EMIT BY k ON CHANGE OF v
        "#]],
    );
}
