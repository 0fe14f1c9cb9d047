//! Event time and the local calendar, as devices and clocks really behave.

use expect_test::{Expect, expect};

use super::check_each;
use crate::testing;

const DDL: &str = r#"
    CREATE STREAM a () WITH (TIMESTAMP="ts");
    CREATE STREAM b () WITH (TIMESTAMP="ts");
    CREATE STREAM seconds () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="s");
    CREATE STREAM nested () WITH (TIMESTAMP="head.ts");
    CREATE STREAM listed () WITH (TIMESTAMP="readings[0]->ts");
    CREATE STREAM typed (head STRUCT(ts BIGINT, site STRING), n BIGINT) WITH (TIMESTAMP="head->ts");
"#;

fn check(sql: &str, script: &str, expected: Expect) {
    testing::check(DDL, sql, script, expected);
}

#[test]
fn a_fast_clock_costs_the_others_no_row() {
    check_each(
        DDL,
        "SELECT count(*) AS n, window_end() - 1800000000000 AS e FROM a GROUP BY TUMBLINGWINDOW(ss, 2)
         SELECT id FROM a",
        r#"option isEventTime
           at 1800000000000
           a {"id":"fast","ts":1800000005001}
           a {"id":"right","ts":1800000000000}
           at 1800000001500
           a {"id":"delayed","ts":1800000000500}
           a {"id":"late","ts":1800000000499}
           at 1800000009000"#,
        expect![[r#"
            -- SELECT count(*) AS n, window_end() - 1800000000000 AS e FROM a GROUP BY TUMBLINGWINDOW(ss, 2)
            {"e":2000,"n":2}
            {"e":4000,"n":0}
            -- SELECT id FROM a
            {"id":"right"}
            {"id":"delayed"}
        "#]],
    );
}

#[test]
fn whole_seconds_are_on_time_until_the_clock_has_left_their_second() {
    check(
        "SELECT id FROM a",
        r#"option isEventTime
           at 1800000000000
           a {"id":"fast","ts":1800000005}
           at 1800000001900
           a {"id":"stamped at the end of its second","ts":1800000000}
           at 1800000002000
           a {"id":"late","ts":1800000000}
           at 1800000009000"#,
        expect![[r#"
            {"id":"stamped at the end of its second"}
        "#]],
    );
}

#[test]
fn the_clock_holds_no_row_back_once_the_streams_have_ended() {
    check(
        "SELECT id FROM a",
        r#"option isEventTime
           at 1800000000000
           a {"id":1,"ts":1800000005000}
           a {"id":2,"ts":1800000009000}
           end streams"#,
        expect![[r#"
            {"id":1}
        "#]],
    );
}

#[test]
fn a_fast_clock_costs_the_others_no_pair() {
    check(
        "SELECT a.k, b.n FROM a LEFT JOIN b ON a.k = b.k WITHIN 2s",
        r#"at 1800000000000
           a {"k":"fast","ts":1800000030000}
           b {"k":"fast","n":1,"ts":1800000030000}
           a {"k":"right","ts":1800000000000}
           a {"k":"alone","ts":1800000000000}
           at 1800000001000
           b {"k":"right","n":2,"ts":1800000001000}
           at 1800000004000"#,
        expect![[r#"
            {"k":"fast","n":1}
            {"k":"right","n":2}
            {"k":"alone"}
        "#]],
    );
}

#[test]
fn devices_of_one_stream_may_count_in_different_units() {
    check(
        "SELECT event_time() - 1800000000000 AS t FROM a",
        r#"option isEventTime
           at 1800000009000
           a {"ts":1800000001}
           a {"ts":"1800000002.5"}
           a {"ts":1800000003000000}
           a {"ts":1800000004000000000}
           a {"ts":1800000009000}"#,
        expect![[r#"
            {"t":1000}
            {"t":2500}
            {"t":3000}
            {"t":4000}
        "#]],
    );
}

#[test]
fn a_timestamp_may_be_nested_or_have_a_declared_unit() {
    check_each(
        DDL,
        "SELECT event_time() AS t FROM nested
         SELECT event_time() AS t FROM listed
         SELECT event_time() AS t, n FROM typed
         SELECT event_time() AS t FROM seconds
         SELECT event_time() AS t FROM seconds WITH (TIMEUNIT='ms')",
        r#"option isEventTime
           option lateTolerance 0
           nested {"head":{"ts":1000}}
           nested {"head.ts":2000}
           nested {"head":{}}
           listed {"readings":[{"ts":3000}]}
           typed {"head":{"ts":4000,"site":[]},"n":1}
           seconds {"ts":5}"#,
        expect![[r#"
            -- SELECT event_time() AS t FROM nested
            {"t":1000}
            {"t":2000}
            error: the TIMESTAMP column `head.ts` of nested is missing
            -- SELECT event_time() AS t FROM listed
            {"t":3000}
            -- SELECT event_time() AS t, n FROM typed
            {"n":1,"t":4000}
            -- SELECT event_time() AS t FROM seconds
            {"t":5000}
            -- SELECT event_time() AS t FROM seconds WITH (TIMEUNIT='ms')
            {"t":5}
        "#]],
    );
}

#[test]
fn a_join_reads_timestamps_as_a_window_does() {
    check(
        "SELECT a.n FROM a JOIN nested ON a.k = nested.k WITHIN 5s",
        r#"at 1800000009000
           nested {"k":1,"head":{"ts":1800000000000}}
           a {"k":1,"n":1,"ts":1800000005}
           a {"k":1,"n":2,"ts":1800000006}"#,
        expect![[r#"
            {"n":1}
        "#]],
    );
}

#[test]
fn a_bound_in_plain_numbers_takes_the_times_as_they_are() {
    check_each(
        DDL,
        "SELECT b.n FROM a JOIN b ON b.ts BETWEEN a.ts AND a.ts + 5
         SELECT b.n FROM seconds s JOIN b ON b.ts BETWEEN s.ts AND s.ts + 5",
        r#"at 1800000009000
           a {"ts":1800000000}
           b {"n":1,"ts":1800000005}
           b {"n":2,"ts":1800000006}"#,
        expect![[r#"
            -- SELECT b.n FROM a JOIN b ON b.ts BETWEEN a.ts AND a.ts + 5
            warning: the join with `b` has no equality, so it tries every pair of rows; add a term such as `id = b.id`
            {"n":1}
            -- SELECT b.n FROM seconds s JOIN b ON b.ts BETWEEN s.ts AND s.ts + 5
            refused: line 1, column 32: a number in a time bound is milliseconds, unlike this TIMESTAMP_UNIT; write it with a unit, such as INTERVAL '30' SECOND
        "#]],
    );
}

/// Sends a row every half hour from `start`, and shows each window's local bounds and its count.
fn check_calendar(window: &str, zone: &str, start: &str, hours: i64, expected: Expect) {
    let start = start.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let rows: String = (0..=2 * hours).map(|half| format!("a {{\"ts\":{}}}\n", start + half * 1_800_000)).collect();
    let sql = format!(
        "SELECT concat(format_time(window_start(), 'DD HH:mm'), ' to ', format_time(window_end(), 'DD HH:mm')) AS w,
                count(*) AS n
         FROM a GROUP BY {window}"
    );
    check(&sql, &format!("option isEventTime\noption lateTolerance 0\noption zone {zone}\n{rows}"), expected);
}

#[test]
fn days_keep_to_local_midnight() {
    check_calendar(
        "TUMBLINGWINDOW(dd, 1)",
        "Europe/Berlin",
        "2030-03-30T00:00+01",
        71,
        expect![[r#"
            {"n":48,"w":"30 00:00 to 31 00:00"}
            {"n":46,"w":"31 00:00 to 01 00:00"}
            {"n":48,"w":"01 00:00 to 02 00:00"}
        "#]],
    );
    check_calendar(
        "TUMBLINGWINDOW(dd, 2)",
        "Europe/Berlin",
        "2030-10-27T12:00+01",
        84,
        expect![[r#"
            {"n":72,"w":"27 00:00 to 29 00:00"}
            {"n":96,"w":"29 00:00 to 31 00:00"}
        "#]],
    );
}

#[test]
fn a_day_that_has_no_midnight_starts_when_it_can() {
    check_calendar(
        "TUMBLINGWINDOW(dd, 1)",
        "America/Santiago",
        "2024-09-07T00:00-04",
        47,
        expect![[r#"
            {"n":48,"w":"07 00:00 to 08 01:00"}
            {"n":46,"w":"08 01:00 to 09 00:00"}
        "#]],
    );
}

#[test]
fn hours_that_divide_a_day_keep_to_the_local_clock() {
    check_calendar(
        "TUMBLINGWINDOW(hh, 8)",
        "Europe/Berlin",
        "2030-10-27T00:00+02",
        25,
        expect![[r#"
            {"n":18,"w":"27 00:00 to 27 08:00"}
            {"n":16,"w":"27 08:00 to 27 16:00"}
            {"n":16,"w":"27 16:00 to 28 00:00"}
        "#]],
    );
    check_calendar(
        "TUMBLINGWINDOW(hh, 2)",
        "Europe/Berlin",
        "2030-03-31T00:00+01",
        5,
        expect![[r#"
            {"n":4,"w":"31 00:00 to 31 03:00"}
            {"n":2,"w":"31 03:00 to 31 04:00"}
            {"n":4,"w":"31 04:00 to 31 06:00"}
        "#]],
    );
}

#[test]
fn an_hour_that_the_clock_repeats_has_a_window_of_its_own() {
    check_calendar(
        "TUMBLINGWINDOW(hh, 1)",
        "Europe/Berlin",
        "2030-10-27T01:00+02",
        3,
        expect![[r#"
            {"n":2,"w":"27 01:00 to 27 02:00"}
            {"n":2,"w":"27 02:00 to 27 02:00"}
            {"n":2,"w":"27 02:00 to 27 03:00"}
        "#]],
    );
    check_calendar(
        "TUMBLINGWINDOW(hh, 1)",
        "Australia/Lord_Howe",
        "2024-04-07T00:00+11",
        4,
        expect![[r#"
            {"n":2,"w":"07 00:00 to 07 01:00"}
            {"n":2,"w":"07 01:00 to 07 01:30"}
            {"n":1,"w":"07 01:30 to 07 02:00"}
            {"n":2,"w":"07 02:00 to 07 03:00"}
        "#]],
    );
}

#[test]
fn a_hopping_window_starts_at_local_midnight_too() {
    check_calendar(
        "HOPPINGWINDOW(dd, 2, 1)",
        "Europe/Berlin",
        "2030-03-30T00:00+01",
        95,
        expect![[r#"
            {"n":48,"w":"29 00:00 to 31 00:00"}
            {"n":94,"w":"30 00:00 to 01 00:00"}
            {"n":94,"w":"31 00:00 to 02 00:00"}
            {"n":96,"w":"01 00:00 to 03 00:00"}
        "#]],
    );
}

#[test]
fn one_instant_has_one_local_time_however_it_is_written() {
    check(
        "SELECT format_time(ts, 'YYYY-MM-DD HH:mm') AS t, hour(convert_tz(ts, 'Local')) AS h FROM demo",
        r#"option zone Europe/Berlin
           {"ts":1896132600000}
           {"ts":"1896132600000"}
           {"ts":"2030-01-31T23:30:00Z"}
           {"ts":"2030-02-01T08:30:00+09:00"}"#,
        expect![[r#"
            {"h":0,"t":"2030-02-01 00:30"}
            {"h":0,"t":"2030-02-01 00:30"}
            {"h":0,"t":"2030-02-01 00:30"}
            {"h":0,"t":"2030-02-01 08:30"}
        "#]],
    );
}
