//! `increase`, `time_weighted_avg`, `integral` and `duration`, by example.

use std::time::Duration;

use brooklet_core::clock::ClockStep;
use expect_test::expect;
use serde_json::json;

use super::driver::Driver;
use super::{DDL, check, each_at, instant};
use crate::tests::check_each;
use crate::{Kept, PlanOptions};

const READINGS: [(i64, &str); 6] = [
    (2, r#"{"c":65000,"v":10}"#),
    (6, r#"{"c":65530,"v":20}"#),
    (12, r#"{"c":4,"v":40}"#),
    (14, r#"{"c":900}"#),
    (16, r#"{"c":890,"v":10}"#),
    (34, r#"{"c":7,"v":0}"#),
];

#[test]
fn the_example_of_the_manual() {
    check(
        "SELECT increase(c, 65536) AS a, time_weighted_avg(v) AS b, integral(v, ss) AS c2, duration(v > 15) AS d
         FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)",
        &each_at(&READINGS, 40),
        expect![[r#"
            {"a":530,"b":15,"c2":120,"d":4000}
            {"a":906,"b":24,"c2":240,"d":6000}
            {"a":0,"b":10,"c2":100,"d":0}
            {"a":7,"b":4,"c2":40,"d":0}
        "#]],
    );
}

#[test]
fn linear_fill_sends_a_window_once_a_reading_has_passed_its_end() {
    let sql = "SELECT increase(c) AS used FROM demo GROUP BY TUMBLINGWINDOW(ss, 10) FILL LINEAR";
    let mut driver = Driver::new(sql, PlanOptions::default());
    driver.send(5000, &json!({"c": 100}));
    driver.wait_until(34_000);
    assert_eq!(driver.take_text(), "");
    assert_eq!(driver.metric("groups_awaiting_reading"), 1);
    driver.send(35_000, &json!({"c": 130}));
    assert_eq!(driver.take(), [5, 10, 10].map(|used| json!({"used": used})));
    driver.send(40_000, &json!({"c": 131}));
    assert_eq!(driver.take(), [json!({"used": 6})]);
}

#[test]
fn counters_roll_over_jitter_reset_and_drop_out() {
    let increase = |call: &str, readings: &str| {
        let sql = format!("SELECT {call} AS n FROM demo GROUP BY CALENDARWINDOW('day')");
        let mut driver = Driver::new(&sql, PlanOptions::default());
        readings.split(' ').for_each(|c| driver.send(1, &serde_json::from_str(&format!(r#"{{"c":{c}}}"#)).unwrap()));
        driver.flush();
        driver.take()[0]["n"].to_string()
    };
    assert_eq!(increase("increase(c, 1000)", "950 49"), "99");
    assert_eq!(increase("increase(c, 1000)", "950 50"), "50", "a tenth of the modulus is a reset");
    assert_eq!(increase("increase(c)", "1000 901 1005"), "5");
    assert_eq!(increase("increase(c)", "1000 900"), "900", "a tenth of the reading is a reset");
    assert_eq!(increase("increase(c)", "500 0 500 0 0 null 503"), "3");
    assert_eq!(increase("increase(c)", "500 0 499"), "499");
    assert_eq!(increase("increase(c)", "500 0 3 600"), "600");
    assert_eq!(increase("increase(c, 1000)", "990 0 995"), "5", "a glitch that looked like a rollover");
    assert_eq!(increase("increase(c, 65536)", "32767 -32766"), "3");
    assert_eq!(increase("increase(c)", "18446744073709551610 18446744073709551615"), "5");
    assert_eq!(increase("increase(c)", "1.5 2.25"), "0.75");
    assert_eq!(increase("increase(c) / increase(c * 2)", "1 2"), "0.5");
    assert_eq!(increase("increase(c)", "7"), "0");
    assert_eq!(increase("increase(c)", "null"), "null");
}

#[test]
fn values_hold_until_max_gap_and_counters_until_state_ttl() {
    let rows = [(2, r#"{"k":1,"c":5,"up":true}"#), (45, r#"{"k":1,"c":8}"#), (100, r#"{"k":1,"c":20}"#)];
    check(
        "SELECT k, window_end() / 1000 AS e, increase(c) AS n, duration(up) AS ms, count(*) AS rows
         FROM demo GROUP BY k, TUMBLINGWINDOW(ss, 20)",
        &format!("option maxGap 25000\noption stateTtl 50000\n{}", each_at(&rows, 120)),
        expect![[r#"
            {"e":20,"k":1,"ms":18000,"n":0,"rows":1}
            {"e":40,"k":1,"ms":7000,"n":0,"rows":0}
            {"e":60,"k":1,"ms":0,"n":3,"rows":1}
            {"e":80,"k":1,"ms":0,"n":0,"rows":0}
            {"e":100,"k":1,"ms":0,"n":0,"rows":0}
            {"e":120,"k":1,"n":0,"rows":1}
        "#]],
    );
}

#[test]
fn a_row_that_cannot_tell_changes_no_duration() {
    let rows = [(0, r#"{"s":"run","t":9}"#), (2, "{}"), (4, r#"{"s":"stop"}"#), (5, r#"{"t":1}"#), (6, "{}")];
    check(
        "SELECT duration(s = 'run') AS a, duration(NOT (s = 'run')) AS b, duration(s = 'run' AND t > 5) AS c,
         duration(s IN ('run', 'idle') OR t > 5) AS d FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)",
        &each_at(&rows, 10),
        expect![[r#"
            {"a":4000,"b":6000,"c":4000,"d":10000}
        "#]],
    );
}

#[test]
fn a_bad_reading_is_reported_and_left_out() {
    let rows = [(1, r#"{"c":1}"#), (2, r#"{"c":"offline"}"#), (3, r#"{"c":4}"#)];
    check(
        "SELECT increase(c) AS n, count(*) AS rows FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)",
        &each_at(&rows, 10),
        expect![[r#"
            error: increase(c) needs a number, and got a string ("offline")
            {"n":3,"rows":3}
        "#]],
    );
}

#[test]
fn the_groups_of_a_window_are_one_result_after_a_join() {
    let rows = [(1, r#"{"k":1,"c":1}"#), (2, r#"{"k":2,"c":1}"#), (3, r#"{"k":2,"c":9}"#), (4, r#"{"k":3,"c":1}"#)];
    check(
        "SELECT b.name, increase(c) AS n FROM demo JOIN bands b ON demo.k = b.k
         GROUP BY b.name, TUMBLINGWINDOW(ss, 10) ORDER BY n DESC",
        &format!("bands {{\"k\":1,\"name\":\"p\"}}\nbands {{\"k\":2,\"name\":\"q\"}}\n{}", each_at(&rows, 20)),
        expect![[r#"
            {"n":8,"name":"q"} {"n":0,"name":"p"}
            {"n":0,"name":"p"} {"n":0,"name":"q"}
        "#]],
    );
}

#[test]
fn a_long_gap_gives_a_bounded_number_of_windows_that_still_add_up() {
    for fill in ["", "FILL LINEAR"] {
        let sql = format!(
            "SELECT increase(c) AS n, window_end() - window_start() AS ms FROM timed GROUP BY TUMBLINGWINDOW(ss, 1) {fill}"
        );
        let mut options = PlanOptions { is_event_time: true, ..PlanOptions::default() };
        options.limits.state_bytes = 100 * 2048;
        let mut driver = Driver::new(&sql, options);
        driver.send(1, &json!({"ts": 0, "c": 0}));
        driver.send(1, &json!({"ts": 1_000_000_000, "c": 1_000_000}));
        driver.flush();
        let rows = driver.take();
        let sum = |column: &str| rows.iter().map(|row| row[column].as_f64().unwrap()).sum::<f64>();
        assert!(rows.len() < 110, "{}", rows.len());
        assert_eq!([sum("n"), sum("ms")], [1e6, 1_000_001_000.0], "{fill}");
    }
}

#[test]
fn a_group_that_waits_for_a_reading_does_not_grow() {
    let sql = "SELECT increase(c) AS n FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) FILL LINEAR";
    let mut driver = Driver::new(sql, PlanOptions::default());
    driver.send(1, &json!({"c": 1}));
    driver.wait_until(2000);
    let bytes = driver.pipeline.state_bytes();
    driver.wait_until(500_000);
    assert_eq!(driver.pipeline.state_bytes(), bytes);
}

#[test]
fn a_column_that_is_no_longer_sent_holds_back_the_others_only_for_max_gap() {
    let sql = "SELECT increase(a) AS a2, increase(b) AS b2 FROM demo GROUP BY TUMBLINGWINDOW(ss, 10) FILL LINEAR";
    let mut driver = Driver::new(sql, PlanOptions { max_gap: Duration::from_secs(15), ..PlanOptions::default() });
    driver.send(0, &json!({"a": 0, "b": 0}));
    driver.send(10_000, &json!({"a": 1}));
    assert_eq!(driver.take_text(), "");
    driver.send(20_000, &json!({"a": 3}));
    assert_eq!(driver.take(), [json!({"a2": 1, "b2": 0}), json!({"a2": 2, "b2": 0})]);
}

#[test]
fn setting_the_clock_is_no_running_time_and_loses_no_count() {
    let sql = "SELECT increase(c) AS n, duration(up) AS ms FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)";
    let mut driver = Driver::new(sql, PlanOptions::default());
    let set = instant("2030-01-01T00:00Z");
    driver.send(5000, &json!({"c": 1, "up": true}));
    driver.send(set + 2000, &json!({"c": 4}));
    driver.send(set - 3_600_000, &json!({"c": 9}));
    driver.wait_until(set - 3_590_000);
    expect![[r#"
        {"ms":5000,"n":0}
        {"ms":8000,"n":3}
        {"ms":10000,"n":5}
    "#]]
    .assert_eq(&driver.take_text());
}

#[test]
fn a_step_of_the_clock_moves_the_open_window_with_it() {
    let sql =
        "SELECT increase(c) AS n, duration(up) AS ms, window_end() AS e FROM demo GROUP BY CALENDARWINDOW('hour')";
    let mut driver = Driver::new(sql, PlanOptions::default());
    let set = instant("2030-01-01T08:30Z");
    driver.send(10_000, &json!({"c": 1, "up": true}));
    driver.wait_until(15_000);
    driver.pipeline.on_clock_step(ClockStep { by: set - 15_000, now: set });
    driver.send(set + 1000, &json!({"c": 4}));
    driver.wait_until(set + 2000);
    driver.pipeline.on_clock_step(ClockStep { by: 600_000, now: set + 602_000 });
    driver.send(set + 603_000, &json!({"c": 9, "up": false}));
    driver.wait_until(set + 1_800_000);
    assert_eq!(driver.take(), [json!({"n": 8, "ms": 8000, "e": set + 1_800_000})]);
}

#[test]
fn edits_keep_the_open_window_and_the_last_readings() {
    let sql = "SELECT k, sum(c) AS total FROM demo GROUP BY k, TUMBLINGWINDOW(ss, 10)";
    let mut driver = Driver::new(sql, PlanOptions::default());
    driver.send(1000, &json!({"k": 1, "c": 10}));
    assert_eq!(driver.edit(" FROM", ", increase(c) AS n FROM"), Kept::Part);
    driver.send(2000, &json!({"k": 1, "c": 11}));
    assert_eq!(driver.edit("k, sum", "k, integral(c, ss) AS area, sum"), Kept::Part);
    driver.send(8000, &json!({"k": 1, "c": 15}));
    driver.wait_until(10_000);
    assert_eq!(driver.edit("integral(c, ss) AS area, ", ""), Kept::All);
    assert_eq!(driver.edit("(ss, 10)", "(ss, 10) FILL LINEAR"), Kept::All);
    driver.send(21_000, &json!({"k": 1, "c": 26}));
    assert_eq!(driver.edit(" FILL LINEAR", ""), Kept::All);
    assert_eq!(driver.edit(", increase(c) AS n", ""), Kept::All);
    driver.wait_until(40_000);
    expect![[r#"
        {"area":30,"k":1,"n":4,"total":36}
        {"k":1,"n":10}
        {"k":1,"total":26}
    "#]]
    .assert_eq(&driver.take_text());
}

#[test]
fn the_new_words_are_still_columns() {
    check(
        "SELECT increase, duration, fill, linear, emit, calendarwindow, increase(integral) AS ss
         FROM demo GROUP BY fill, TUMBLINGWINDOW(ss, 1), linear",
        r#"{"increase":1,"duration":2,"fill":3,"linear":4,"emit":5,"calendarwindow":6,"integral":7}
           at 1000"#,
        expect![[r#"
            {"calendarwindow":6,"duration":2,"emit":5,"fill":3,"increase":1,"linear":4,"ss":0}
        "#]],
    );
}

#[test]
fn mistakes_are_refused_at_their_place() {
    check_each(
        DDL,
        "SELECT increase(c) FROM demo
         SELECT k, duration(up) FROM demo GROUP BY k, HOPPINGWINDOW(ss, 10, 5)
         SELECT increase(c, m) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT increase(c, 0) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT integral(v, hours) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT integral(v) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT duration() FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT duration(up) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) FILL LINEAR
         SELECT increase(c) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) FILL PREVIOUS
         SELECT * FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) HAVING increase(c) > 1
         SELECT increase(c) FROM demo WHERE c > avg(c) GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT increase(demo.c) FROM demo JOIN demo b ON demo.k = b.k GROUP BY TUMBLINGWINDOW(ss, 1)",
        "",
        expect![[r#"
            -- SELECT increase(c) FROM demo
            refused: line 1, column 8: increase() carries its readings from one window to the next, so it needs a TUMBLINGWINDOW or a CALENDARWINDOW in GROUP BY
            -- SELECT k, duration(up) FROM demo GROUP BY k, HOPPINGWINDOW(ss, 10, 5)
            refused: line 1, column 11: duration() carries its readings from one window to the next, so it needs a TUMBLINGWINDOW or a CALENDARWINDOW in GROUP BY
            -- SELECT increase(c, m) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: the modulus of increase must be a constant above 0, such as 65536
            -- SELECT increase(c, 0) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: the modulus of increase must be a constant above 0, such as 65536
            -- SELECT integral(v, hours) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: the unit of integral is ms, ss, mi, hh or dd, as in integral(kw, hh), which gives kWh
            -- SELECT integral(v) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: integral(v, unit): it takes 2 arguments, not 1. The value times the time for which it held, in `ms`, `ss`, `mi`, `hh` or `dd`. For example, `integral(v, ss)` on `{"v":10} {"v":40} {"v":40}` gives `90`
            -- SELECT duration() FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: duration(condition): it takes 1 argument, not 0. The milliseconds for which the condition held. A row that cannot tell changes nothing. For example, `duration(v > 15)` on `{"v":10} {"v":40} {"v":40}` gives `2000`
            -- SELECT duration(up) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) FILL LINEAR
            refused: line 1, column 62: FILL LINEAR applies to increase(), time_weighted_avg() and integral(), and the query has none; remove it
            -- SELECT increase(c) FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) FILL PREVIOUS
            refused: line 1, column 66: expected `LINEAR`, found `PREVIOUS`
            -- SELECT * FROM demo GROUP BY TUMBLINGWINDOW(ss, 1) HAVING increase(c) > 1
            refused: line 1, column 58: increase() gives one value for each group, and this query sends a window's rows; put it in the SELECT list
            -- SELECT increase(c) FROM demo WHERE c > avg(c) GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: increase() takes each reading as it comes, so neither WHERE, GROUP BY nor an aggregate can read an aggregate, a count of hits or the window's bounds; move that to HAVING or the SELECT list
            -- SELECT increase(demo.c) FROM demo JOIN demo b ON demo.k = b.k GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: increase() takes each reading as it comes, and this query joins only once a window has closed; join in an earlier rule
        "#]],
    );
}
