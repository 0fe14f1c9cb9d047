//! `FILTER` and `DISTINCT` in a call, and the aggregates that pick a row.

use expect_test::expect;

use super::check_each;

const ROWS: &str = r#"{"k":"a","v":null}
    {"k":"b","v":2}
    {"k":"c","v":2.0}
    {"k":"d","v":7}
    {"v":9}"#;

#[test]
fn filter_and_distinct_choose_the_rows_of_one_aggregate() {
    check_each(
        "",
        "SELECT count(*) AS n, count(*) FILTER (WHERE v > 2) AS high, count(DISTINCT v) AS kinds FROM demo GROUP BY COUNTWINDOW(5)
         SELECT sum(DISTINCT v) AS s, avg(DISTINCT v) FILTER (WHERE v < 9) AS a, collect(DISTINCT v) AS c FROM demo GROUP BY COUNTWINDOW(5)
         SELECT collect(v) FILTER (WHERE k < 'c') AS c, last_value(v) FILTER (WHERE k = 'b') AS l FROM demo GROUP BY COUNTWINDOW(5)
         SELECT sum(14 / (v - 2)) FILTER (WHERE v != 2) AS s, max(v) FILTER (WHERE lag(v) = 2) AS m FROM demo GROUP BY COUNTWINDOW(5)
         SELECT count(DISTINCT v) AS n FROM demo GROUP BY COUNTWINDOW(3, 1)
         SELECT count(*) FILTER (WHERE window_end() >= 0) AS n FROM demo GROUP BY COUNTWINDOW(5)",
        ROWS,
        expect![[r#"
            -- SELECT count(*) AS n, count(*) FILTER (WHERE v > 2) AS high, count(DISTINCT v) AS kinds FROM demo GROUP BY COUNTWINDOW(5)
            {"high":2,"kinds":3,"n":5}
            -- SELECT sum(DISTINCT v) AS s, avg(DISTINCT v) FILTER (WHERE v < 9) AS a, collect(DISTINCT v) AS c FROM demo GROUP BY COUNTWINDOW(5)
            {"a":4.5,"c":[null,2,7,9],"s":18}
            -- SELECT collect(v) FILTER (WHERE k < 'c') AS c, last_value(v) FILTER (WHERE k = 'b') AS l FROM demo GROUP BY COUNTWINDOW(5)
            {"c":[null,2],"l":2}
            -- SELECT sum(14 / (v - 2)) FILTER (WHERE v != 2) AS s, max(v) FILTER (WHERE lag(v) = 2) AS m FROM demo GROUP BY COUNTWINDOW(5)
            {"m":7,"s":4.8}
            -- SELECT count(DISTINCT v) AS n FROM demo GROUP BY COUNTWINDOW(3, 1)
            {"n":1}
            {"n":2}
            {"n":3}
            -- SELECT count(*) FILTER (WHERE window_end() >= 0) AS n FROM demo GROUP BY COUNTWINDOW(5)
            {"n":5}
        "#]],
    );
}

#[test]
fn an_aggregate_picks_the_value_of_one_row() {
    check_each(
        "",
        "SELECT first_value(v) AS f, first_value(v, true) AS g, arg_min(k, v) AS low, arg_max(k, v) AS high FROM demo GROUP BY COUNTWINDOW(5)
         SELECT first_value(k) AS f, arg_min(k, v) AS low, arg_max(k, v) AS high FROM demo GROUP BY COUNTWINDOW(3, 1)",
        ROWS,
        expect![[r#"
            -- SELECT first_value(v) AS f, first_value(v, true) AS g, arg_min(k, v) AS low, arg_max(k, v) AS high FROM demo GROUP BY COUNTWINDOW(5)
            {"g":2,"high":"d","low":"b"}
            -- SELECT first_value(k) AS f, arg_min(k, v) AS low, arg_max(k, v) AS high FROM demo GROUP BY COUNTWINDOW(3, 1)
            {"f":"a","high":"b","low":"b"}
            {"f":"b","high":"d","low":"b"}
            {"f":"c","high":"d","low":"c"}
        "#]],
    );
}

#[test]
fn other_calls_take_neither() {
    check_each(
        "",
        "SELECT abs(DISTINCT v) FROM demo
         SELECT lag(v) FILTER (WHERE v > 1) FROM demo
         SELECT first_value(DISTINCT v) FROM demo
         SELECT count(*) FILTER (WHERE sum(v) > 1) FROM demo
         SELECT count(*) FILTER (v > 1) FROM demo",
        "",
        expect![[r#"
            -- SELECT abs(DISTINCT v) FROM demo
            refused: line 1, column 8: abs() is no aggregate, so it cannot have DISTINCT or FILTER
            -- SELECT lag(v) FILTER (WHERE v > 1) FROM demo
            refused: line 1, column 8: lag() is no aggregate, so it cannot have FILTER; write OVER (WHEN …)
            -- SELECT first_value(DISTINCT v) FROM demo
            refused: line 1, column 8: first_value() cannot have DISTINCT; remove it
            -- SELECT count(*) FILTER (WHERE sum(v) > 1) FROM demo
            refused: line 1, column 31: sum() cannot stand in the argument of an aggregate
            -- SELECT count(*) FILTER (v > 1) FROM demo
            refused: line 1, column 25: expected `WHERE`, found `v`
        "#]],
    );
}

#[test]
fn a_row_that_a_filter_drops_is_no_reading_to_an_aggregate_that_spans_windows() {
    check_each(
        r#"CREATE STREAM demo () WITH (TIMESTAMP="t", TIMESTAMP_UNIT="s")"#,
        "SELECT increase(c) FILTER (WHERE ok) AS i, increase(c, 65536) FILTER (WHERE ok) AS m, time_weighted_avg(c) FILTER (WHERE ok) AS a FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)
         SELECT integral(c, ss) FILTER (WHERE ok) AS i, duration(c > 15) FILTER (WHERE ok) AS d FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)
         SELECT sum(i) AS s FROM (SELECT increase(c) FILTER (WHERE ok) AS i FROM demo GROUP BY TUMBLINGWINDOW(ss, 5) FILL LINEAR) GROUP BY TUMBLINGWINDOW(ss, 10)
         SELECT increase(DISTINCT c) FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)",
        r#"option isEventTime
           option lateTolerance 0
           {"t":0,"c":10,"ok":true}
           {"t":2,"c":900,"ok":false}
           {"t":5,"c":20,"ok":true}
           {"t":12,"c":900,"ok":false}
           {"t":20,"c":50,"ok":true}
           {"t":21,"c":50,"ok":true}"#,
        expect![[r#"
            -- SELECT increase(c) FILTER (WHERE ok) AS i, increase(c, 65536) FILTER (WHERE ok) AS m, time_weighted_avg(c) FILTER (WHERE ok) AS a FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)
            {"a":15,"i":10,"m":10}
            {"a":20,"i":0,"m":0}
            -- SELECT integral(c, ss) FILTER (WHERE ok) AS i, duration(c > 15) FILTER (WHERE ok) AS d FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)
            {"d":5000,"i":150}
            {"d":10000,"i":200}
            -- SELECT sum(i) AS s FROM (SELECT increase(c) FILTER (WHERE ok) AS i FROM demo GROUP BY TUMBLINGWINDOW(ss, 5) FILL LINEAR) GROUP BY TUMBLINGWINDOW(ss, 10)
            {"s":20}
            {"s":20}
            -- SELECT increase(DISTINCT c) FROM demo GROUP BY TUMBLINGWINDOW(ss, 10)
            refused: line 1, column 8: increase() cannot have DISTINCT; remove it
        "#]],
    );
}
