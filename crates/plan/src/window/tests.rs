use brooklet_core::data::{Batch, Envelope, Row, Value};
use expect_test::{Expect, expect};

use crate::testing::{self, World};
use crate::{PlanOptions, plan_rule};

const DDL: &str = r#"
    CREATE STREAM a () WITH (TIMESTAMP="ts");
    CREATE STREAM b () WITH (TIMESTAMP="ts");
    CREATE STREAM c () WITH (TIMESTAMP="ts");
    CREATE TABLE sites () WITH (TYPE="memory", KIND="lookup", KEY="id", DATASOURCE="sites");
"#;

fn check(sql: &str, script: &str, expected: Expect) {
    testing::check(DDL, sql, script, expected);
}

fn check_event_time(sql: &str, script: &str, expected: Expect) {
    check(sql, &format!("option isEventTime\noption lateTolerance 0\n{script}"), expected);
}

#[test]
fn processing_time_windows_tick_from_the_start_with_or_without_rows() {
    check(
        "SELECT count(*) AS n, sum(v) AS s, window_end() AS e FROM demo WHERE v > 0 GROUP BY TUMBLINGWINDOW(ss, 10)",
        r#"at 19999
           {"v":1}
           {"v":0}
           at 20000
           {"v":2}
           at 30000"#,
        expect![[r#"
            {"e":10000,"n":0}
            {"e":20000,"n":1,"s":1}
            {"e":30000,"n":1,"s":2}
        "#]],
    );
}

#[test]
fn windows_close_and_start_afresh_when_the_clock_is_set_back() {
    let script = "at 9000000\n{\"v\":1}\nat 500\n{\"v\":2}\nat 3000";
    let sql = |window| format!("SELECT v, window_end() AS e FROM demo GROUP BY v, {window}");
    check(
        &sql("HOPPINGWINDOW(ss, 2, 1)"),
        script,
        expect![[r#"
        {"e":9001000,"v":1}
        {"e":9002000,"v":1}
        {"e":1000,"v":2}
        {"e":2000,"v":2}
    "#]],
    );
    check(
        &sql("SESSIONWINDOW(ss, 60, 1)"),
        script,
        expect![[r#"
        {"e":9001000,"v":1}
        {"e":1500,"v":2}
    "#]],
    );
    check(
        &sql("SLIDINGWINDOW(ss, 1, 1)"),
        script,
        expect![[r#"
        {"e":9001000,"v":1}
        {"e":1500,"v":2}
    "#]],
    );
}

#[test]
fn first_bounds_are_aligned_and_a_boundary_row_opens_the_next_window() {
    for window in ["TUMBLINGWINDOW(ss, 10)", "HOPPINGWINDOW(ss, 10, 10)"] {
        check_event_time(
            &format!("SELECT count(*) AS n, window_start() AS s, window_end() AS e FROM a GROUP BY {window}"),
            r#"a {"ts":23000}
               a {"ts":29999}
               a {"ts":30000}
               a {"ts":45000}"#,
            expect![[r#"
                {"e":30000,"n":2,"s":20000}
                {"e":40000,"n":1,"s":30000}
            "#]],
        );
    }
}

#[test]
fn count_skips_missing_columns() {
    check(
        "SELECT count(a) AS a, count(b) AS b, count(*) AS n FROM demo GROUP BY COUNTWINDOW(3)",
        r#"{"a":1}
           {"b":1}
           {"a":2}"#,
        expect![[r#"
            {"a":2,"b":1,"n":3}
        "#]],
    );
}

#[test]
fn a_bad_value_is_left_out_of_its_own_aggregate_only() {
    check(
        "SELECT k, count(*) AS n, max(v) AS high, sum(w) AS s FROM demo GROUP BY k, COUNTWINDOW(5)",
        r#"{"k":"p","v":1,"w":1}
           {"k":"p","v":9,"w":"n/a"}
           {"k":"p","v":"offline","w":5}
           {"k":"q","v":2,"w":true}
           {"k":"r","v":"text","w":2}"#,
        expect![[r#"
            error: sum(w) needs a number, and got a string ("n/a")
            error: max(v) needs a number, and got a string ("offline")
            error: sum(w) needs a number, and got a boolean (true)
            {"high":9,"k":"p","n":3,"s":6} {"high":2,"k":"q","n":1} {"high":"text","k":"r","n":1,"s":2}
        "#]],
    );
}

#[test]
fn a_row_with_a_bad_value_is_reported_once_and_stays_in_overlapping_windows() {
    check(
        "SELECT sum(kwh) AS used, avg(v) AS mean, max(v) AS high, sum(1 / kwh) AS s FROM demo GROUP BY COUNTWINDOW(2, 1)",
        r#"{"kwh":1,"v":20}
           {"kwh":2,"v":"offline"}
           {"kwh":0,"v":22}"#,
        expect![[r#"
            error: avg(v) needs a number, and got a string ("offline")
            {"high":20,"mean":20,"s":1.5,"used":3}
            error: cannot compute a number (1) / a number (0): division by zero
            {"high":22,"mean":22,"s":0.5,"used":2}
        "#]],
    );
}

#[test]
fn a_bad_value_is_left_out_of_its_own_running_total_only() {
    check(
        "SELECT acc_avg(v) AS mean, acc_sum(kwh) AS used FROM demo",
        r#"{"kwh":1,"v":"offline"}
           {"kwh":2,"v":20}"#,
        expect![[r#"
            error: acc_avg(e[, start[, reset]]): `e` must be a number, not a string ("offline")
            {"mean":20,"used":3}
        "#]],
    );
}

#[test]
fn composite_keys_go_by_value_and_cannot_collide() {
    check(
        "SELECT x, y, count(*) AS n FROM demo GROUP BY x, y, COUNTWINDOW(5)",
        r#"{"x":"a,","y":"b"}
           {"x":"a","y":",b"}
           {"x":7,"y":1}
           {"x":"7","y":1}
           {"x":7.0,"y":1}"#,
        expect![[r#"
            {"n":1,"x":"a,","y":"b"} {"n":1,"x":"a","y":",b"} {"n":2,"x":7,"y":1} {"n":1,"x":"7","y":1}
        "#]],
    );
}

#[test]
fn where_comes_before_a_processing_time_session() {
    check(
        "SELECT collect(v) AS vs, window_end() AS e FROM demo WHERE v > 0 GROUP BY SESSIONWINDOW(ss, 60, 2)",
        r#"{"v":1}
           at 1500
           {"v":0}
           at 2500
           {"v":2}
           at 9000"#,
        expect![[r#"
            {"e":2000,"vs":[1]}
            {"e":4500,"vs":[2]}
        "#]],
    );
}

#[test]
fn where_and_having_may_compare_rows_with_their_windows_aggregates() {
    let script = r#"{"v":1}
                    {"v":5}
                    {"v":6}
                    {"v":2}
                    {"v":2}
                    {"v":2}"#;
    check(
        "SELECT v FROM demo WHERE v > avg(v) GROUP BY COUNTWINDOW(3)",
        script,
        expect![[r#"
        {"v":5} {"v":6}
    "#]],
    );
    check(
        "SELECT avg(v) AS m FROM demo WHERE v > avg(v) GROUP BY COUNTWINDOW(3)",
        script,
        expect![[r#"
        {"m":5.5}
    "#]],
    );
    check(
        "SELECT v FROM demo GROUP BY COUNTWINDOW(3) HAVING max(v) < 5",
        script,
        expect![[r#"
        {"v":2} {"v":2} {"v":2}
    "#]],
    );
}

#[test]
fn an_aggregate_may_read_its_windows_bounds() {
    check_event_time(
        "SELECT max(ts - window_start()) AS last, event_time() AS t FROM a GROUP BY TUMBLINGWINDOW(ss, 1)",
        r#"a {"ts":1200}
           a {"ts":1700}
           a {"ts":2000}"#,
        expect![[r#"
            {"last":700,"t":2000}
        "#]],
    );
}

#[test]
fn each_key_opens_and_closes_its_own_state_window() {
    check(
        "SELECT k, count(*) AS n FROM demo GROUP BY STATEWINDOW(s = 1, s = 0) OVER (PARTITION BY k)",
        r#"{"k":"p","s":1}
           {"k":"q","s":1}
           {"k":"p","s":0}
           {"k":"q","s":0}"#,
        expect![[r#"
            {"k":"p","n":2}
            {"k":"q","n":2}
        "#]],
    );
}

#[test]
fn a_partition_expires_after_the_ttl() {
    check(
        "SELECT k, collect(v) AS vs FROM demo GROUP BY COUNTWINDOW(2) OVER (PARTITION BY k)",
        r#"option stateTtl 1000
           {"k":"p","v":1}
           {"k":"q","v":2}
           at 999
           {"k":"q","v":3}
           at 1000
           {"k":"p","v":4}
           {"k":"p","v":5}"#,
        expect![[r#"
            {"k":"q","vs":[2,3]}
            {"k":"p","vs":[4,5]}
        "#]],
    );
}

#[test]
fn a_trigger_may_go_by_its_own_last_hit() {
    check(
        "SELECT count(*) AS n, window_end() AS e FROM demo
         GROUP BY SLIDINGWINDOW(ss, 1) OVER (WHEN event_time() - last_hit_time() >= 5000)",
        "at 5000\n{}\nat 9500\n{}\nat 10000\n{}",
        expect![[r#"
            {"e":5000,"n":1}
            {"e":10000,"n":2}
        "#]],
    );
}

const SITES: &str = r#"sites {"id":1,"site":"north"}
                       sites {"id":2,"site":"north"}
                       sites {"id":3,"site":"south"}"#;

#[test]
fn a_count_window_counts_an_event_once_however_many_rows_it_joins() {
    check(
        "SELECT collect(sites.id) AS ids FROM demo INNER JOIN sites ON demo.site = sites.site GROUP BY COUNTWINDOW(3)",
        &format!("{SITES}\n{}", [r#"{"site":"north"}"#, r#"{"site":"west"}"#, r#"{"site":"south"}"#].join("\n")),
        expect![[r#"
            {"ids":[1,2,3]}
        "#]],
    );
}

#[test]
fn a_window_may_read_joined_columns() {
    check(
        "SELECT sites.site, collect(demo.id) AS ids FROM demo INNER JOIN sites ON demo.id = sites.id
         GROUP BY COUNTWINDOW(2) FILTER(WHERE sites.id != 2) OVER (PARTITION BY sites.site)",
        &format!("{SITES}\n{}", [1, 2, 3, 1].map(|id| format!(r#"{{"id":{id}}}"#)).join("\n")),
        expect![[r#"
            {"ids":[1,1],"site":"north"}
        "#]],
    );
}

#[test]
fn streams_and_a_table_join_in_one_window() {
    check_event_time(
        "SELECT x.v AS x, y.v AS y, c.v AS z, sites.site FROM a x LEFT JOIN b y ON x.k = y.k
         INNER JOIN c ON c.k = x.k INNER JOIN sites ON sites.id = x.k GROUP BY TUMBLINGWINDOW(ss, 5)",
        &format!(
            "{SITES}\n{}",
            r#"a {"ts":1000,"k":1,"v":"a1"}
               a {"ts":1000,"k":3,"v":"a3"}
               a {"ts":6000}
               c {"ts":2000,"k":3,"v":"c3"}
               c {"ts":2000,"k":1,"v":"c1"}
               c {"ts":6000}
               b {"ts":3000,"k":1,"v":"b1"}
               b {"ts":4000,"k":1,"v":"b2"}
               b {"ts":5000}"#
        ),
        expect![[r#"
            {"site":"north","x":"a1","y":"b1","z":"c1"} {"site":"north","x":"a1","y":"b2","z":"c1"} {"site":"south","x":"a3","z":"c3"}
        "#]],
    );
}

#[test]
fn a_row_from_the_future_is_the_one_rejected() {
    check_event_time(
        "SELECT count(*) AS n FROM a GROUP BY TUMBLINGWINDOW(ss, 1)",
        r#"at 1800000000000
           a {"ts":1800000000000}
           a {"ts":1831536000000}
           a {"ts":1800000000500}
           a {"ts":"soon"}
           a {}
           a {"ts":1800000001000}
           at 1800000001000"#,
        expect![[r#"
            error: the TIMESTAMP column `ts` of a (1831536000000) is 31536000 s ahead of the clock; set the sender's clock, or raise the rule's maxFuture
            error: the TIMESTAMP column `ts` of a is no time: a string ("soon") is not a time: use epoch milliseconds up to the year 9999, or text like 2024-02-29T12:34:56Z
            error: the TIMESTAMP column `ts` of a is missing
            {"n":2}
        "#]],
    );
}

#[test]
fn a_clock_that_is_not_set_rejects_no_row() {
    check_event_time(
        "SELECT ts FROM a",
        r#"a {"ts":1800000000000}"#,
        expect![[r#"
        {"ts":1800000000000}
    "#]],
    );
}

#[test]
fn a_gap_of_years_gives_a_thousand_empty_windows() {
    let script = r#"option isEventTime
                    a {"ts":5}
                    a {"ts":1700000000000}
                    a {"ts":1700000001010}"#;
    let transcript = testing::transcript(DDL, "SELECT ts FROM a GROUP BY TUMBLINGWINDOW(ms, 10)", script);
    let lines: Vec<_> = transcript.lines().collect();
    assert_eq!(lines, [&[r#"{"ts":5}"#][..], &["empty"; 1000], &[r#"{"ts":1700000000000}"#]].concat());
}

/// Restarts would reset the silence, so this drives one plan by hand: rows by stream, arrival and `ts`.
fn check_idle(sql: &str, rows: &[(usize, i64, i64)], until: i64, expected: Expect) {
    let idle_timeout = Some(std::time::Duration::from_secs(3));
    let options = PlanOptions { is_event_time: true, idle_timeout, ..PlanOptions::default() };
    let mut pipeline = plan_rule(sql, &World::new(DDL).unwrap(), &options).unwrap().pipeline;
    let mut transcript = String::new();
    let mut out = Batch::default();
    let arrivals = rows.iter().map(|&(_, arrival, _)| arrival);
    for now in (0..=until).step_by(500).chain(arrivals.filter(|&arrival| arrival > until)) {
        pipeline.on_deadline(now, &mut out).unwrap();
        for &(input, _, ts) in rows.iter().filter(|(_, arrival, _)| *arrival == now) {
            let batch = Batch::of_rows([&Row::from_pairs([("ts", Value::Int(ts))])], Envelope::at(now));
            pipeline.push(input, &batch, now, &mut out).unwrap();
        }
        transcript
            .extend(out.events().map(|event| format!("at {now}: {}\n", serde_json::Value::from(event.row.to_json()))));
        out.clear();
    }
    transcript.extend(
        pipeline.stages().flat_map(|stage| stage.metrics_snapshot).map(|(name, metric)| format!("{name} {metric}\n")),
    );
    expected.assert_eq(&transcript);
}

#[test]
fn event_time_goes_on_at_the_clocks_pace_while_the_source_is_idle() {
    check_idle(
        "SELECT count(*) AS n, window_end() AS e FROM a GROUP BY TUMBLINGWINDOW(ss, 5)",
        &[(0, 1000, 101_000), (0, 7000, 104_000), (0, 7000, 107_000)],
        12_000,
        expect![[r#"
            at 6000: {"e":105000,"n":1}
            at 11000: {"e":110000,"n":1}
            late_records_total 1
        "#]],
    );
}

#[test]
fn setting_the_clock_is_not_taken_for_decades_of_silence() {
    const NOW: i64 = 1_800_000_000_000;
    check_idle(
        "SELECT ts FROM a",
        &[(0, 0, NOW - 2000), (0, NOW, NOW)],
        0,
        expect![[r#"
        at 1800000000000: {"ts":1799999998000}
        late_records_total 0
    "#]],
    );
}

#[test]
fn an_idle_stream_does_not_hold_back_a_join() {
    check_idle(
        "SELECT a.ts FROM a LEFT JOIN b ON a.ts = b.ts GROUP BY TUMBLINGWINDOW(ss, 5)",
        &[(0, 1000, 101_000), (0, 2000, 106_000)],
        4000,
        expect![[r#"
            at 3000: {"ts":101000}
            late_records_total 0
        "#]],
    );
}

#[test]
fn memory_grows_with_groups_and_not_rows() {
    let script = format!("option limits.state_bytes 2000\n{}at 1000", "{\"k\":1,\"v\":2}\n".repeat(100));
    check(
        "SELECT k, avg(v) AS m FROM demo GROUP BY k, HOPPINGWINDOW(ss, 2, 1)",
        &script,
        expect![[r#"
        {"k":1,"m":2}
    "#]],
    );
    check(
        "SELECT collect(v) AS vs FROM demo GROUP BY HOPPINGWINDOW(ss, 2, 1)",
        &script,
        expect![[r#"
        halted at limits.state_bytes
    "#]],
    );
}

#[test]
fn a_row_in_millions_of_windows_stops_at_the_limit() {
    check_event_time(
        "SELECT ts FROM a GROUP BY HOPPINGWINDOW(ms, 864000000, 1)",
        r#"option limits.state_bytes 100000
           a {"ts":0}
           a {"ts":1700000000000}"#,
        expect![[r#"
            halted at limits.state_bytes
        "#]],
    );
}

#[test]
fn senseless_windows_are_refused_or_warned_of() {
    let windows = [
        "TUMBLINGWINDOW(ss, 0)",
        "HOPPINGWINDOW(ss, 5, 0)",
        "SLIDINGWINDOW(dd, 9223372036854775807)",
        "SESSIONWINDOW(ss, 5, 0)",
        "COUNTWINDOW(0)",
        "COUNTWINDOW(2, 3)",
        "COUNTWINDOW(2) OVER (WHEN v > 1)",
        "TUMBLINGWINDOW(ss, 1) OVER (PARTITION BY k)",
    ];
    let outcome = |window| testing::transcript(DDL, &format!("SELECT * FROM demo GROUP BY {window}"), "");
    expect![[r#"
        refused: line 1, column 29: the length of a window must be at least 1
        refused: line 1, column 29: the hop of a window must be at least 1
        refused: line 1, column 29: the length of a window can be 100 years at most
        refused: line 1, column 29: the timeout of a window must be at least 1
        refused: line 1, column 29: the size of a COUNTWINDOW must be from 1 to 4294967295
        refused: line 1, column 29: the interval of this COUNTWINDOW must be from 1 to its size, 2
        refused: line 1, column 29: OVER (WHEN …) picks the triggers of a SLIDINGWINDOW, and this window has none; to choose its rows, write FILTER(WHERE …)
        refused: line 1, column 29: a tumbling or hopping window is the same for every key, so it takes no OVER (PARTITION BY …); add the keys to GROUP BY
    "#]]
    .assert_eq(&windows.map(outcome).concat());
    check_event_time(
        "SELECT * FROM a GROUP BY COUNTWINDOW(2)",
        "",
        expect![[r#"
        refused: line 1, column 26: a COUNTWINDOW does not go by time; remove the rule's isEventTime, or use a time window
    "#]],
    );
    check_event_time(
        "SELECT * FROM demo GROUP BY TUMBLINGWINDOW(ss, 1)",
        "",
        expect![[r#"
        refused: the rule has isEventTime, but demo has no event time; add TIMESTAMP="column" to the stream
    "#]],
    );
}

#[test]
fn a_sliding_aggregate_keeps_all_that_its_rule_reads_of_the_first_row() {
    let script = r#"at 1000
        {"k":"a","v":1,"site":{"id":7},"note":"x"}
        at 2000
        {"note":"y","v":3,"k":"a"}
        at 3500
        {"k":"a","v":8,"site":{"id":9}}"#;
    let sql = |items| format!("SELECT {items} FROM demo GROUP BY SLIDINGWINDOW(ss, 2) OVER (PARTITION BY k)");
    check(
        &sql("site->id AS id, lag(v) AS earlier, sum(v) AS s"),
        script,
        expect![[r#"
            {"id":7,"s":1}
            {"id":7,"s":4}
            {"earlier":1,"s":11}
        "#]],
    );
    check(
        &sql("*, sum(v) AS s"),
        script,
        expect![[r#"
            {"k":"a","note":"x","s":1,"site":{"id":7},"v":1}
            {"k":"a","note":"x","s":4,"site":{"id":7},"v":1}
            {"k":"a","note":"y","s":11,"v":3}
        "#]],
    );
}

#[test]
fn a_sliding_aggregate_holds_no_column_that_its_rule_does_not_read() {
    let state_bytes = |note: &str| {
        let sql = "SELECT k, avg(v) AS mean FROM demo GROUP BY SLIDINGWINDOW(ss, 2) OVER (PARTITION BY k)";
        let mut pipeline = plan_rule(sql, &World::new(DDL).unwrap(), &PlanOptions::default()).unwrap().pipeline;
        let row = Row::from_pairs([("k", Value::Int(1)), ("v", Value::Int(2)), ("note", note.into())]);
        pipeline.push(0, &Batch::of_rows([&row], Envelope::at(0)), 0, &mut Batch::default()).unwrap();
        pipeline.state_bytes()
    };
    assert_eq!(state_bytes(&"x".repeat(1000)), state_bytes(""));
}
