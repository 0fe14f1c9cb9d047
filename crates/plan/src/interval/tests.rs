use expect_test::{Expect, expect};

use crate::testing::{self, World, transcript};
use crate::{PlanOptions, plan_rule};

/// `a`, `b` and `c` go by arrival unless a bound names their times; `x` and `y` have a `TIMESTAMP`.
const DDL: &str = r#"
    CREATE STREAM a () WITH (); CREATE STREAM b () WITH (); CREATE STREAM c () WITH ();
    CREATE STREAM x () WITH (TIMESTAMP="ts"); CREATE STREAM y () WITH (TIMESTAMP="ts");
    CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KIND="lookup", KEY="k")"#;

fn check(sql: &str, script: &str, expected: Expect) {
    testing::check(DDL, sql, script, expected);
}

/// What each of the joins in `froms` is planned as, or why it is refused.
fn check_plans(froms: &[&str], expected: Expect) {
    let world = World::new(DDL).unwrap();
    let line = |from: &&str| match plan_rule(&format!("SELECT 1 AS one FROM {from}"), &world, &PlanOptions::default()) {
        Ok(plan) => {
            let reach = plan.explain.split_once(" }, ").and_then(|(_, rest)| rest.split('"').next());
            let warnings: String = plan.warnings.iter().map(|warning| format!(" (warning: {warning})")).collect();
            format!("{}{warnings}\n", reach.unwrap_or("within the window"))
        }
        Err(error) => format!("refused: {}\n", error.text()),
    };
    expected.assert_eq(&froms.iter().map(line).collect::<String>());
}

#[test]
fn bounds_are_as_written() {
    check_plans(
        &[
            "a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND",
            "a JOIN b ON a.k = b.k AND a.ts BETWEEN b.ts - INTERVAL '1' MINUTE AND b.ts + INTERVAL 2 HOURS",
            "a JOIN b ON b.ts > a.ts AND a.k = b.k AND a.ts + INTERVAL '1.5 seconds' > b.ts",
            "a JOIN b ON a.k = b.k AND b.ts - a.ts >= INTERVAL '1s' AND (b.ts <= INTERVAL '1' DAY + a.ts)",
            "a JOIN b ON a.k = b.k AND abs(a.ts - b.ts) < INTERVAL '250' MILLISECOND",
            "a JOIN b ON a.k = b.k AND b.d->s * 1000 BETWEEN a.ts AND a.ts + 2 * INTERVAL '5' SECOND",
            "a JOIN b ON a.k = b.k AND b.n BETWEEN a.n AND a.n + 1 AND date_diff_within(2m, b.ts, a.ts)",
            "a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + 5000",
            "x JOIN y ON x.k = y.k AND y.ts BETWEEN x.ts AND x.ts + 5000",
            "x JOIN y ON x.k = y.k AND y.ts >= x.ts WITHIN 1m30s",
            "x JOIN b WITHIN 30 SECONDS ON x.k = b.k",
            "a JOIN b ON a.k = b.k AND date_diff_within(10s)",
            "a ASOF LEFT JOIN b ON a.k = b.k AND b.ts < a.ts",
            "x ASOF JOIN y ON x.k = y.k",
            "a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + 5000 GROUP BY TUMBLINGWINDOW(ss, 10)",
        ],
        expect![[r#"
            b.ts less a.ts is 0 to 5000 ms
            b.ts less a.ts is -7200000 to 60000 ms
            b.ts less a.ts is 1 to 1499 ms
            b.ts less a.ts is 1000 to 86400000 ms
            b.ts less a.ts is -249 to 249 ms
            b.d->s * 1000 less a.ts is 0 to 10000 ms
            b.ts less a.ts is -120000 to 120000 ms
            b.ts less a.ts is 0 to 5000 ms (warning: `a.ts` and `b.ts` are taken as the join's event times, in milliseconds; write the bound with INTERVAL to confirm that)
            y.ts less x.ts is 0 to 5000 ms
            y.ts less x.ts is 0 to 90000 ms
            arrival less x.ts is -30000 to 30000 ms
            arrival less arrival is -10000 to 10000 ms
            the latest b.ts that is 1 ms or more before a.ts
            the latest y.ts that is 0 ms or more before x.ts
            within the window
        "#]],
    );
}

#[test]
fn what_cannot_work_is_refused_with_its_remedy() {
    check_plans(
        &[
            "a JOIN b ON a.k = b.k",
            "a JOIN b ON a.k = b.k AND b.ts >= a.ts",
            "a LEFT ANTI JOIN b ON a.k = b.k GROUP BY TUMBLINGWINDOW(ss, 10)",
            "a JOIN b ON b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts",
            "a JOIN b ON b.ts BETWEEN a.ts AND a.ts + 9223372036854775807 + 9223372036854775807",
            "a JOIN b ON a.k = b.k WITHIN 30",
            "a JOIN b ON a.k = b.k WITHIN '-1s'",
            "a JOIN b ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MONTH",
            "a JOIN b ON date_diff_within(1s, ts, ts)",
            "a JOIN b ON date_diff_within(1s, a.ts)",
            "a JOIN b ON lag(a.k) = b.k WITHIN 1s",
            "a LEFT SEMI JOIN sites ON a.k = sites.k",
            "a JOIN sites ON a.k = sites.k WITHIN 1s",
            "a ASOF JOIN b ON a.k = b.k AND a.ts <= b.ts",
            "a ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts AND a.n != b.n",
            "a JOIN b ON a.k = b.k WITHIN 1s JOIN c ON date_diff_within(1s, a.ts, c.ts)",
        ],
        expect![[r#"
            refused: `b` is a stream, and joining two streams needs a time bound in its ON, such as WITHIN 30s or `b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND`, or a window, such as GROUP BY TUMBLINGWINDOW(ss, 10)
            refused: `b` is a stream, and joining two streams needs a time bound with both ends in its ON, such as WITHIN 30s or `b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND`, or a window, such as GROUP BY TUMBLINGWINDOW(ss, 10)
            refused: `b` is a stream, and joining two streams needs a time bound in its ON, such as WITHIN 30s or `b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND`
            refused: no two rows can meet this join's time bound; put its earlier end first
            refused: the time bound of a join can be 100 years at most
            refused: this is no span of time in whole milliseconds; write one as 30s or INTERVAL '30' SECOND, in MILLISECOND, SECOND, MINUTE, HOUR or DAY
            refused: this span of time cannot be negative
            refused: this is no span of time in whole milliseconds; write one as 30s or INTERVAL '30' SECOND, in MILLISECOND, SECOND, MINUTE, HOUR or DAY
            refused: one time must be of each side; qualify them, as in `a.ts, b.ts`
            refused: date_diff_within() takes a span of time, then two times or none
            refused: the ON of a join by time cannot read an analytic function, a dictionary or the elements of unnest; move the term to WHERE
            refused: LEFT SEMI joins two streams, and one side here is a table; use JOIN or LEFT JOIN
            refused: WITHIN joins two streams, and one side here is a table; use JOIN or LEFT JOIN
            refused: an ASOF JOIN takes the latest earlier row, so it needs one inequality such as `l.ts >= r.ts`; test any other in WHERE
            refused: in an ASOF JOIN, only equalities and one inequality can read both sides; qualify each column, and test the pair in WHERE
            refused: `a.ts` is not a time by which the earlier joins go, so it has no watermark; bound this join by one of theirs, or use WITHIN
        "#]],
    );
}

#[test]
fn keys_are_composite_and_other_terms_decide_what_is_unmatched() {
    check(
        "SELECT x.n AS l, y.n AS r FROM x FULL JOIN y
         ON x.k = y.k AND y.site = x.site AND y.ok = true AND x.n > 0 AND x.n < y.n WITHIN 5s",
        r#"
        x {"k": 1, "site": "p", "n": 1, "ts": 0}
        x {"k": 1, "site": "q", "n": 2, "ts": 0}
        x {"k": 1, "site": "p", "n": -3, "ts": 0}
        x {"k": null, "site": "p", "n": 4, "ts": 0}
        y {"k": 1.0, "site": "p", "n": 10, "ok": true, "ts": 5000}
        y {"k": 1, "site": "q", "n": 20, "ok": false, "ts": 5000}
        y {"k": 1, "site": "q", "n": 0, "ok": true, "ts": 5000}
        y {"k": null, "site": "p", "n": 40, "ok": true, "ts": 5000}
        at 60000
        "#,
        expect![[r#"
            {"l":1,"r":10}
            {"l":2}
            {"l":-3}
            {"l":4}
            {"r":20}
            {"r":0}
            {"r":40}
        "#]],
    );
}

#[test]
fn using_stands_for_equalities_and_a_name_may_have_its_database() {
    check(
        "SELECT k, l.n, y.n AS m, dict_has('default.sites', l.k) AS known
         FROM default.x l JOIN default.y USING (k, site) WITHIN 5s",
        r#"
        x {"k": 1, "site": "p", "n": 1, "ts": 0}
        y {"k": 1, "site": "q", "n": 2, "ts": 0}
        y {"k": 2, "site": "p", "n": 3, "ts": 0}
        y {"k": 1, "site": "p", "n": 4, "ts": 0}
        "#,
        expect![[r#"
            {"k":1,"known":0,"m":4,"n":1}
        "#]],
    );
    check_plans(
        &["a JOIN b USING (k) WITHIN 1s LEFT JOIN sites USING (k)", "a FULL JOIN b USING (k) WITHIN 1s"],
        expect![[r#"
            arrival less arrival is -1000 to 1000 ms
            refused: FULL JOIN takes no USING; write the equalities after ON
        "#]],
    );
}

#[test]
fn datetimes_take_intervals_outside_the_bound_too() {
    testing::check(
        "CREATE STREAM o (k bigint, ts datetime) WITH (STRICT_VALIDATION='true');
         CREATE STREAM p (k bigint, ts datetime) WITH (STRICT_VALIDATION='true')",
        "SELECT p.ts - o.ts AS delay, o.ts - INTERVAL '1' DAY AS eve FROM o JOIN p
         ON o.k = p.k AND date_diff_within(5s, o.ts, p.ts) WHERE p.ts > INTERVAL '1' SECOND + o.ts",
        r#"
        o {"k": 1, "ts": 0}
        p {"k": 1, "ts": 1000}
        p {"k": 1, "ts": 2500}
        "#,
        expect![[r#"
            {"delay":2500,"eve":"1969-12-31T00:00:00Z"}
        "#]],
    );
}

#[test]
fn a_bad_or_future_time_fails_its_row_and_moves_no_watermark() {
    check(
        "SELECT x.n, y.n AS m FROM x LEFT JOIN y ON x.k = y.k WITHIN 5s",
        r#"
        at 1800000000000
        x {"k": 1, "n": 1, "ts": 1800000000000}
        y {"k": 1, "n": 2, "ts": 1831536000000}
        y {"k": 1, "n": 3}
        y {"k": 1, "n": 4, "ts": 9223372036854775807}
        y {"k": 1, "n": 5, "ts": "2027-01-15T08:00:05Z"}
        "#,
        expect![[r#"
            error: the join's time `y.ts` (1831536000000) is 31536000 s ahead of the clock; set the sender's clock, or raise the rule's maxFuture
            error: the join's time `y.ts` is missing
            error: the join's time `y.ts` cannot be read: a number (9223372036854775807) is not a time: use epoch milliseconds up to the year 9999, or text like 2024-02-29T12:34:56Z
            {"m":5,"n":1}
        "#]],
    );
}

#[test]
fn by_arrival_an_alarm_comes_out_alone_once_the_bound_has_passed() {
    let sql = "SELECT a.k, meta(topic) AS topic, tstamp() AS now FROM a LEFT ANTI JOIN b ON a.k = b.k WITHIN 30s";
    let script = r#"
        a {"k": 1}
        a {"k": 2}
        at 30000
        b {"k": 1}
        at 40000
        "#;
    check(
        sql,
        script,
        expect![[r#"
        {"k":2,"now":30001,"topic":"a"}
    "#]],
    );
}

#[test]
fn a_silent_side_is_moved_on_unless_the_timeout_is_zero() {
    let sql = "SELECT x.k, tstamp() AS now FROM x LEFT ANTI JOIN y ON x.k = y.k WITHIN 30s";
    let script = r#"
        x {"k": 1, "ts": 0}
        at 50000
        x {"k": 2, "ts": 50000}
        at 200000
        "#;
    check(
        sql,
        script,
        expect![[r#"
        {"k":1,"now":60000}
        {"k":2,"now":81001}
    "#]],
    );
    assert_eq!(transcript(DDL, sql, &format!("option idleTimeout 0\n{script}")), "");
}

#[test]
fn a_side_that_wakes_still_matches_and_is_never_falsely_unmatched() {
    check(
        "SELECT x.k AS l, y.k AS r FROM x FULL JOIN y ON x.k = y.k WITHIN 30s",
        r#"
        x {"k": 1, "ts": 0}
        at 50000
        x {"k": 2, "ts": 50000}
        at 70000
        y {"k": 1, "ts": 20000}
        y {"k": 2, "ts": 25000}
        y {"k": 3, "ts": 70000}
        at 300000
        "#,
        expect![[r#"
            {"l":1}
            {"l":2,"r":2}
            {"r":3}
        "#]],
    );
}

#[test]
fn after_an_outage_the_first_backlog_waits_for_the_second() {
    check(
        "SELECT x.k AS l, y.k AS r FROM x LEFT JOIN y ON x.k = y.k WITHIN 1s",
        r#"
        at 600000
        x {"k": 1, "ts": 1000}
        x {"k": 2, "ts": 500000}
        y {"k": 1, "ts": 2000}
        "#,
        expect![[r#"
            {"l":1,"r":1}
        "#]],
    );
}

#[test]
fn the_result_feeds_a_lookup_join() {
    check(
        "SELECT x.n, y.n AS m, site FROM x JOIN y ON x.k = y.k WITHIN 5s JOIN sites ON y.k = sites.k WHERE x.n > 0",
        r#"
        sites {"k": 1, "site": "north"}
        x {"k": 1, "n": 1, "ts": 0}
        x {"k": 1, "n": 0, "ts": 0}
        x {"k": 2, "n": 2, "ts": 0}
        y {"k": 1, "n": 10, "ts": 0}
        y {"k": 2, "n": 20, "ts": 0}
        "#,
        expect![[r#"
            {"m":10,"n":1,"site":"north"}
        "#]],
    );
}

#[test]
fn a_window_in_event_time_waits_for_the_unmatched_rows() {
    let script = r#"
        option isEventTime
        option lateTolerance 0
        a {"k": 1, "ts": 1000}
        a {"k": 2, "ts": 9000}
        a {"k": 3, "ts": 9500}
        a {"k": 4, "ts": 40000}
        b {"k": 1, "ts": 2000}
        b {"k": 3, "ts": 12000}
        b {"k": 9, "ts": 14000}
        b {"k": 9, "ts": 26000}
        "#;
    let from = "FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND";
    let sql =
        format!("SELECT window_end() AS w, count(*) AS n, count(b.k) AS paid {from} GROUP BY TUMBLINGWINDOW(ss, 10)");
    check(
        &sql,
        script,
        expect![[r#"
        {"n":2,"paid":1,"w":10000}
        {"n":1,"paid":1,"w":20000}
    "#]],
    );
    check(
        &format!("SELECT a.k, event_time() AS t {from}"),
        script,
        expect![[r#"
        {"k":1,"t":2000}
        {"k":3,"t":12000}
        {"k":2,"t":9000}
    "#]],
    );
}

#[test]
fn a_window_in_processing_time_takes_rows_as_they_come_out() {
    check(
        "SELECT window_end() AS w, count(*) AS n FROM a LEFT JOIN b ON a.k = b.k WITHIN 12s
         GROUP BY TUMBLINGWINDOW(ss, 10) HAVING n > 0",
        r#"
        at 1000
        a {"k": 1}
        a {"k": 2}
        a {"k": 3}
        b {"k": 1}
        at 30000
        "#,
        expect![[r#"
            {"n":1,"w":10000}
            {"n":2,"w":20000}
        "#]],
    );
}

#[test]
fn a_second_join_keeps_its_rows_for_what_the_first_still_holds() {
    let script = r#"
        option lateTolerance 0
        c {"k": 1, "n": "c1", "ts": 1500}
        c {"k": 2, "n": "c2", "ts": 2500}
        c {"k": 9, "n": "c9", "ts": 90000}
        a {"k": 1, "n": "a1", "ts": 1000}
        a {"k": 2, "n": "a2", "ts": 2000}
        a {"k": 8, "n": "a8", "ts": 30000}
        b {"k": 7, "n": "b7", "ts": 10000}
        b {"k": 1, "n": "b1", "ts": 11000}
        b {"k": 6, "n": "b6", "ts": 60000}
        "#;
    let first = "SELECT a.n AS p, b.n AS q, c.n AS r
                 FROM a FULL JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND";
    check(
        &format!("{first} LEFT JOIN c ON a.k = c.k AND date_diff_within(1s, a.ts, c.ts)"),
        script,
        expect![[r#"
        {"q":"b7"}
        {"p":"a1","q":"b1","r":"c1"}
        {"p":"a2","r":"c2"}
        {"p":"a8"}
    "#]],
    );
    check(
        "SELECT a.n AS p, b.n AS q, c.n AS r FROM a JOIN b ON a.k = b.k WITHIN 5s LEFT JOIN c ON b.k = c.k WITHIN 5s",
        r#"
        a {"k": 1, "n": "a1"}
        a {"k": 2, "n": "a2"}
        at 4000
        b {"k": 1, "n": "b1"}
        b {"k": 2, "n": "b2"}
        at 9000
        c {"k": 1, "n": "c1"}
        at 20000
        "#,
        expect![[r#"
            {"p":"a1","q":"b1","r":"c1"}
            {"p":"a2","q":"b2"}
        "#]],
    );
}

#[test]
fn when_every_stream_has_ended_no_row_is_left_waiting() {
    check(
        "SELECT x.k, gain FROM x LEFT ANTI JOIN y ON x.k = y.k WITHIN 5s LEFT ASOF JOIN b ON x.k = b.k AND x.ts >= b.ts",
        r#"
        option isEventTime
        x {"k": 1, "ts": 0}
        x {"k": 2, "ts": 0}
        y {"k": 1, "ts": 0}
        b {"k": 2, "gain": 3, "ts": 0}
        end streams
        "#,
        expect![[r#"
            {"gain":3,"k":2}
        "#]],
    );
}

#[test]
fn a_stream_joins_itself() {
    check(
        "SELECT p.n AS first, q.n AS second FROM x p JOIN x q ON p.k = q.k AND q.ts > p.ts WITHIN 5s",
        r#"
        x {"k": 1, "n": 1, "ts": 0}
        x {"k": 1, "n": 2, "ts": 5000}
        x {"k": 1, "n": 3, "ts": 10001}
        "#,
        expect![[r#"
            {"first":1,"second":2}
        "#]],
    );
}

#[test]
fn asof_takes_the_latest_earlier_version_at_once_or_in_event_time() {
    let sql = "SELECT a.n, gain FROM a LEFT ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts";
    let script = r#"
        b {"k": 1, "gain": 1, "ts": 1000}
        b {"k": 1, "gain": 2, "ts": 2000}
        a {"k": 1, "n": 1, "ts": 2000}
        a {"k": 1, "n": 2, "ts": 1999}
        a {"k": 1, "n": 3, "ts": 999}
        a {"k": 2, "n": 4, "ts": 2000}
        a {"k": 1, "n": 5, "ts": 3000}
        b {"k": 1, "gain": 3, "ts": 2500}
        at 60000
        "#;
    check(
        sql,
        script,
        expect![[r#"
        {"gain":2,"n":1}
        {"gain":1,"n":2}
        {"n":3}
        {"n":4}
        {"gain":2,"n":5}
    "#]],
    );
    check(
        sql,
        &format!("option isEventTime\n{script}"),
        expect![[r#"
        {"n":3}
        {"gain":1,"n":2}
        {"gain":2,"n":1}
        {"n":4}
        {"gain":3,"n":5}
    "#]],
    );
}

#[test]
fn asof_drops_old_versions_and_unused_keys_but_gives_no_wrong_one() {
    check(
        "SELECT x.n, gain FROM x LEFT ASOF JOIN y ON x.k = y.k",
        r#"
        option stateTtl 10000
        x {"k": 0, "n": 0, "ts": 9000}
        y {"k": 1, "gain": 1, "ts": 1000}
        y {"k": 1, "gain": 2, "ts": 2000}
        y {"k": 1, "gain": 3, "ts": 3000}
        y {"k": 1, "gain": 4, "ts": 4000}
        x {"k": 1, "n": 1, "ts": 1500}
        x {"k": 1, "n": 2, "ts": 2500}
        at 11000
        x {"k": 1, "n": 3, "ts": 9000}
        "#,
        expect![[r#"
            {"n":0}
            {"gain":2,"n":2}
            {"n":3}
        "#]],
    );
}

#[test]
fn state_holds_only_used_columns_and_has_a_limit() {
    let row = format!(r#"a {{"k": 1, "n": 1, "unused": "{}"}}"#, "z".repeat(2000));
    let script = format!("option limits.state_bytes 1500\n{row}\nb {{\"k\": 1}}");
    check(
        "SELECT a.n FROM a JOIN b ON a.k = b.k WITHIN 1s",
        &script,
        expect![[r#"
        {"n":1}
    "#]],
    );
    check(
        "SELECT * FROM a JOIN b ON a.k = b.k WITHIN 1s",
        &script,
        expect![[r#"
        halted at limits.state_bytes
    "#]],
    );
}

#[test]
fn the_words_of_joins_are_still_names() {
    check(
        "SELECT interval, interval - 1 AS within FROM a within",
        r#"a {"interval": 5}"#,
        expect![[r#"
        {"interval":5,"within":4}
    "#]],
    );
}
