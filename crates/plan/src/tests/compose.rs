//! Views, `WITH`, subqueries, `UNION ALL` and `DISTINCT`.

use brooklet_core::data::Value;
use expect_test::expect;

use super::check_each;
use crate::testing::{World, batched_transcript};
use crate::{Plan, PlanOptions, plan_rule};

const DDL: &str = r#"
    CREATE STREAM a () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms");
    CREATE STREAM b () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms");
    CREATE TABLE sites () WITH (TYPE="memory", KEY="k");
    CREATE VIEW hot AS SELECT k, v * 10 AS big, 1 / 0 AS broken FROM a WHERE v > 1;
    CREATE VIEW sums AS SELECT k, sum(v) AS total FROM a GROUP BY k, TUMBLINGWINDOW(ss, 1);
    CREATE VIEW circle AS SELECT * FROM circle;
    CREATE VIEW wrong AS
      SELECT nope(v) FROM a"#;

const ROWS: &str = r#"
    a {"k":"p","v":1,"ts":100}
    a {"k":"q","v":5,"ts":200}
    a {"k":"r","v":5,"ts":300}
    b {"k":"q","w":7,"ts":400}
    at 1500
    a {"k":"p","v":2,"ts":1500}
    at 2500
    b {"k":"p","w":8,"ts":2500}
    a {"k":"p","v":0,"ts":2500}
    at 4000"#;

fn plan(ddl: &str, sql: &str) -> Plan {
    plan_rule(sql, &World::new(ddl).unwrap(), &PlanOptions::default()).unwrap()
}

fn in_event_time(rows: &str) -> String {
    format!("option isEventTime\noption lateTolerance 0\n{rows}")
}

#[test]
fn queries_read_queries() {
    check_each(
        &DDL.replace(r#"TIMESTAMP="ts", TIMESTAMP_UNIT="ms""#, ""),
        "SELECT k, big FROM hot WHERE big < 50
         WITH a AS (SELECT k, v + 1 AS v FROM a), twice AS (SELECT v * 2 AS v FROM a) SELECT * FROM twice WHERE v > 6
         SELECT t.k, lag(t.big) AS before FROM (SELECT k, big FROM hot) t
         SELECT k, v FROM a WHERE v = 5 UNION ALL SELECT k, w FROM b
         SELECT 'v' AS tag, v AS value FROM a WHERE v = 5 UNION ALL SELECT 'ts', ts FROM a WHERE v = 5
         SELECT * FROM a WHERE v = 2 UNION ALL SELECT * FROM b WHERE w = 8
         SELECT k, v FROM a WHERE v = 2 UNION ALL SELECT w AS v, k FROM b WHERE w = 8
         SELECT count(*) AS n FROM hot GROUP BY COUNTWINDOW(3)
         SELECT * FROM sums
         SELECT * FROM sums WHERE total > 1 ORDER BY k DESC LIMIT 1
         SELECT total, count(*) AS n FROM sums GROUP BY total
         SELECT sum(total) AS s, window_end() AS e FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
         SELECT k, total FROM sums ALERT BY k WHEN total > 1",
        ROWS,
        expect![[r#"
            -- SELECT k, big FROM hot WHERE big < 50
            {"big":20,"k":"p"}
            -- WITH a AS (SELECT k, v + 1 AS v FROM a), twice AS (SELECT v * 2 AS v FROM a) SELECT * FROM twice WHERE v > 6
            {"v":12}
            {"v":12}
            -- SELECT t.k, lag(t.big) AS before FROM (SELECT k, big FROM hot) t
            {"k":"q"}
            {"before":50,"k":"r"}
            {"before":50,"k":"p"}
            -- SELECT k, v FROM a WHERE v = 5 UNION ALL SELECT k, w FROM b
            {"k":"q","v":5}
            {"k":"r","v":5}
            {"k":"q","v":7}
            {"k":"p","v":8}
            -- SELECT 'v' AS tag, v AS value FROM a WHERE v = 5 UNION ALL SELECT 'ts', ts FROM a WHERE v = 5
            {"tag":"v","value":5}
            {"tag":"ts","value":200}
            {"tag":"v","value":5}
            {"tag":"ts","value":300}
            -- SELECT * FROM a WHERE v = 2 UNION ALL SELECT * FROM b WHERE w = 8
            {"k":"p","ts":1500,"v":2}
            {"k":"p","ts":2500,"w":8}
            -- SELECT k, v FROM a WHERE v = 2 UNION ALL SELECT w AS v, k FROM b WHERE w = 8
            warning: UNION ALL goes by position, so this query's `v` is sent as `k`; list the columns in one order
            {"k":"p","v":2}
            {"k":8,"v":"p"}
            -- SELECT count(*) AS n FROM hot GROUP BY COUNTWINDOW(3)
            {"n":3}
            -- SELECT * FROM sums
            {"k":"p","total":1} {"k":"q","total":5} {"k":"r","total":5}
            {"k":"p","total":2}
            {"k":"p","total":0}
            -- SELECT * FROM sums WHERE total > 1 ORDER BY k DESC LIMIT 1
            {"k":"r","total":5}
            {"k":"p","total":2}
            -- SELECT total, count(*) AS n FROM sums GROUP BY total
            {"n":1,"total":1} {"n":2,"total":5}
            {"n":1,"total":2}
            {"n":1,"total":0}
            -- SELECT sum(total) AS s, window_end() AS e FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
            {"e":2000,"s":13}
            {"e":4000,"s":0}
            -- SELECT k, total FROM sums ALERT BY k WHEN total > 1
            {"alert":"raised","k":"q","total":5}
            {"alert":"raised","k":"r","total":5}
            {"alert":"raised","k":"p","total":2}
            {"alert":"cleared","k":"p","total":0}
        "#]],
    );
}

#[test]
fn distinct_drops_the_repeats_within_a_result_before_the_limit() {
    check_each(
        "",
        "SELECT DISTINCT v FROM demo GROUP BY COUNTWINDOW(4)
         SELECT DISTINCT v FROM demo GROUP BY COUNTWINDOW(4) ORDER BY v DESC LIMIT 2
         SELECT DISTINCT unnest(list) AS item FROM demo WHERE list IS NOT NULL
         SELECT count(*) AS n FROM (SELECT DISTINCT v, k FROM demo GROUP BY COUNTWINDOW(4))
         SELECT DISTINCT v FROM demo WHERE k = 1",
        r#"{"v":1,"k":1}
           {"v":2,"list":[3,3,4]}
           {"v":2.0,"k":null}
           {"v":1,"k":2}"#,
        expect![[r#"
            -- SELECT DISTINCT v FROM demo GROUP BY COUNTWINDOW(4)
            {"v":1} {"v":2}
            -- SELECT DISTINCT v FROM demo GROUP BY COUNTWINDOW(4) ORDER BY v DESC LIMIT 2
            {"v":2} {"v":1}
            -- SELECT DISTINCT unnest(list) AS item FROM demo WHERE list IS NOT NULL
            {"item":3} {"item":4}
            -- SELECT count(*) AS n FROM (SELECT DISTINCT v, k FROM demo GROUP BY COUNTWINDOW(4))
            {"n":3}
            -- SELECT DISTINCT v FROM demo WHERE k = 1
            warning: DISTINCT drops the repeats within one result, and without a window each is one row; add a window, or send only changes with EMIT ON CHANGE
            {"v":1}
        "#]],
    );
}

#[test]
fn event_time_passes_through() {
    check_each(
        DDL,
        "SELECT count(*) AS n, window_end() AS e FROM hot GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT sum(total) AS s, window_end() AS e FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
         SELECT collect(v) AS vs FROM (SELECT v FROM a UNION ALL SELECT w FROM b) GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT hot.k, big, w FROM hot JOIN b ON hot.k = b.k GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT s.k, total, w FROM sums s JOIN b ON s.k = b.k WITHIN 1s
         SELECT count(*) AS n FROM (SELECT a.k FROM a JOIN b ON a.k = b.k WITHIN 1s) GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT big, event_time() AS t FROM hot",
        &in_event_time(&format!("at 5000{}", ROWS.replace("at ", "at 1"))),
        expect![[r#"
            -- SELECT count(*) AS n, window_end() AS e FROM hot GROUP BY TUMBLINGWINDOW(ss, 1)
            {"e":1000,"n":2}
            {"e":2000,"n":1}
            -- SELECT sum(total) AS s, window_end() AS e FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
            {"e":2000,"s":13}
            -- SELECT collect(v) AS vs FROM (SELECT v FROM a UNION ALL SELECT w FROM b) GROUP BY TUMBLINGWINDOW(ss, 1)
            {"vs":[1,5,5,7]}
            {"vs":[2]}
            -- SELECT hot.k, big, w FROM hot JOIN b ON hot.k = b.k GROUP BY TUMBLINGWINDOW(ss, 1)
            {"big":50,"k":"q","w":7}
            -- SELECT s.k, total, w FROM sums s JOIN b ON s.k = b.k WITHIN 1s
            {"k":"q","total":5,"w":7}
            {"k":"p","total":2,"w":8}
            -- SELECT count(*) AS n FROM (SELECT a.k FROM a JOIN b ON a.k = b.k WITHIN 1s) GROUP BY TUMBLINGWINDOW(ss, 1)
            {"n":1}
            {"n":0}
            -- SELECT big, event_time() AS t FROM hot
            {"big":50,"t":200}
            {"big":50,"t":300}
            {"big":20,"t":1500}
        "#]],
    );
}

#[test]
fn a_query_can_name_the_time_for_its_reader_or_of_its_source() {
    check_each(
        "",
        "SELECT sum(v) AS s FROM (SELECT v FROM demo WITH (TIMESTAMP='t', TIMEUNIT='ss')) GROUP BY TUMBLINGWINDOW(ss, 10)
         SELECT sum(v) AS s FROM (SELECT v, t * 2 AS u FROM demo) GROUP BY TUMBLINGWINDOW(ss, 10) WITH (TIMESTAMP='u', TIMEUNIT='ss')",
        r#"{"v":1,"t":1}
           {"v":2,"t":6}
           {"v":4,"t":11}"#,
        expect![[r#"
            -- SELECT sum(v) AS s FROM (SELECT v FROM demo WITH (TIMESTAMP='t', TIMEUNIT='ss')) GROUP BY TUMBLINGWINDOW(ss, 10)
            {"s":3}
            -- SELECT sum(v) AS s FROM (SELECT v, t * 2 AS u FROM demo) GROUP BY TUMBLINGWINDOW(ss, 10) WITH (TIMESTAMP='u', TIMEUNIT='ss')
            {"s":1}
            {"s":2}
        "#]],
    );
}

#[test]
fn a_join_by_time_reads_the_timestamp_through_a_view_without_the_option() {
    let rows = r#"a {"k":"p","v":2,"ts":1000}
                  b {"k":"p","w":1,"ts":1500}
                  b {"k":"p","w":2,"ts":9000}"#;
    let joined = batched_transcript(DDL, "SELECT big, w FROM hot JOIN b ON hot.k = b.k WITHIN 1s", rows);
    assert_eq!(joined.unwrap(), "{\"big\":20,\"w\":1}\n");
}

#[test]
fn a_union_waits_for_its_slowest_stream_until_that_is_idle() {
    let sql = "SELECT sum(v) AS s FROM (SELECT v FROM a UNION ALL SELECT w FROM b WHERE w > 0) GROUP BY TUMBLINGWINDOW(mi, 1)";
    let run =
        |rows: &str| batched_transcript(DDL, sql, &in_event_time(&format!("option idleTimeout 1000\nat 0\n{rows}")));
    let start = r#"a {"v":1,"ts":1000}
                   b {"w":2,"ts":1000}
                   at 600
                   a {"v":4,"ts":70000}"#;
    assert_eq!(run(&format!("{start}\nat 900")).unwrap(), "");
    assert_eq!(run(&format!("{start}\nat 1100")).unwrap(), "{\"s\":3}\n");
    // A stream whose rows are all filtered out is not idle.
    assert_eq!(run(&format!("{start}\nb {{\"w\":0,\"ts\":2000}}\nat 1100")).unwrap(), "");
}

#[test]
fn each_device_keeps_its_own_event_time_through_views_and_unions() {
    check_each(
        r#"CREATE STREAM a () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms", WATERMARK_KEY="k");
           CREATE STREAM b () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="ms", WATERMARK_KEY="id");
           CREATE VIEW sums AS SELECT k AS device, sum(v) AS total FROM a GROUP BY k, TUMBLINGWINDOW(ss, 1)"#,
        "SELECT device, sum(total) AS s FROM sums GROUP BY device, TUMBLINGWINDOW(ss, 2)
         SELECT k, sum(v) AS s FROM (SELECT k, v FROM a UNION ALL SELECT id, v FROM b) GROUP BY k, TUMBLINGWINDOW(ss, 2)
         SELECT sum(total) AS s FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
         SELECT * FROM (SELECT v FROM a) GROUP BY TUMBLINGWINDOW(ss, 2)",
        &in_event_time(
            r#"a {"k":"fast","v":1,"ts":90500}
               a {"k":"slow","v":2,"ts":500}
               b {"id":"other","v":16,"ts":500}
               a {"k":"slow","v":4,"ts":1500}
               a {"k":"fast","v":0,"ts":92000}
               b {"id":"other","v":0,"ts":2000}
               a {"k":"slow","v":0,"ts":2000}"#,
        ),
        expect![[r#"
            -- SELECT device, sum(total) AS s FROM sums GROUP BY device, TUMBLINGWINDOW(ss, 2)
            {"device":"fast","s":1}
            {"device":"slow","s":6}
            -- SELECT k, sum(v) AS s FROM (SELECT k, v FROM a UNION ALL SELECT id, v FROM b) GROUP BY k, TUMBLINGWINDOW(ss, 2)
            {"k":"fast","s":1}
            {"k":"other","s":16}
            {"k":"slow","s":6}
            -- SELECT sum(total) AS s FROM sums GROUP BY TUMBLINGWINDOW(ss, 2)
            refused: line 1, column 43: `sums` has the WATERMARK_KEY `device`, so each key has its own event time, but the grouping puts together rows of different keys; add device to GROUP BY, and total the groups in a later rule
            -- SELECT * FROM (SELECT v FROM a) GROUP BY TUMBLINGWINDOW(ss, 2)
            refused: line 1, column 15: each `k` has its own event time, but `subquery` does not give that column; select it there
        "#]],
    );
}

#[test]
fn a_declared_datetime_is_a_time_to_the_reader_too() {
    check_each(
        r#"CREATE STREAM demo (seen datetime) WITH (TIMESTAMP_FORMAT="dd.MM.yyyy")"#,
        "SELECT max(at) AS latest, year(min(at)) AS y FROM (SELECT * FROM (SELECT seen AS at FROM demo) WHERE 1 < 2) GROUP BY COUNTWINDOW(2)",
        r#"{"seen":"31.12.2029"}
           {"seen":"01.01.2030"}"#,
        expect![[r#"
            -- SELECT max(at) AS latest, year(min(at)) AS y FROM (SELECT * FROM (SELECT seen AS at FROM demo) WHERE 1 < 2) GROUP BY COUNTWINDOW(2)
            {"latest":"01.01.2030","y":2029}
        "#]],
    );
}

#[test]
fn the_partition_key_is_followed_through_inner_queries() {
    check_each(
        r#"CREATE STREAM p () WITH (PARTITION_KEY="id")"#,
        "SELECT count(*) FROM (SELECT id AS device FROM p) GROUP BY device, TUMBLINGWINDOW(ss, 1)
         SELECT count(*) FROM (SELECT * FROM p WHERE v > 1 UNION ALL SELECT * FROM p) GROUP BY id, TUMBLINGWINDOW(ss, 1)
         SELECT count(*) FROM (SELECT site AS id FROM p) GROUP BY id, TUMBLINGWINDOW(ss, 1)
         SELECT max(n) FROM (SELECT id, count(*) AS n FROM p GROUP BY id, TUMBLINGWINDOW(ss, 1))
         SELECT DISTINCT site FROM p GROUP BY TUMBLINGWINDOW(ss, 1)
         SELECT id FROM p UNION ALL SELECT id FROM demo",
        "",
        expect![[r#"
            -- SELECT count(*) FROM (SELECT id AS device FROM p) GROUP BY device, TUMBLINGWINDOW(ss, 1)
            -- SELECT count(*) FROM (SELECT * FROM p WHERE v > 1 UNION ALL SELECT * FROM p) GROUP BY id, TUMBLINGWINDOW(ss, 1)
            -- SELECT count(*) FROM (SELECT site AS id FROM p) GROUP BY id, TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 62: `subquery` is partitioned by `id`, so each node has the rows of only some keys, but the grouping puts together rows of different keys; select the stream's own `id` in `subquery`, then add id to GROUP BY, and total the groups in a rule on one node
            -- SELECT max(n) FROM (SELECT id, count(*) AS n FROM p GROUP BY id, TUMBLINGWINDOW(ss, 1))
            refused: line 1, column 1: `subquery` is partitioned by `id`, so each node has the rows of only some keys, but the grouping puts together rows of different keys; add id to GROUP BY, and total the groups in a rule on one node
            -- SELECT DISTINCT site FROM p GROUP BY TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 8: `p` is partitioned by `id`, so each node has the rows of only some keys, but DISTINCT puts together rows of different keys; select id too
            -- SELECT id FROM p UNION ALL SELECT id FROM demo
            refused: line 1, column 28: the queries of a UNION ALL must all read streams with a PARTITION_KEY, or none, since every node would send the rows of a whole stream
        "#]],
    );
}

#[test]
fn a_mistake_is_shown_at_its_place() {
    check_each(
        DDL,
        "SELECT bigg FROM hot
         SELECT v FROM (SELECT k FROM a)
         SELECT k FROM wrong
         SELECT * FROM circle
         SELECT k, v FROM a UNION ALL SELECT k FROM b
         SELECT k FROM a UNION SELECT k FROM b
         WITH x AS (SELECT k FROM a), x AS (SELECT k FROM b) SELECT * FROM x
         WITH x AS (SELECT k FROM x) SELECT * FROM x
         SELECT * FROM a WHERE k IN (SELECT k FROM b)
         SELECT * FROM a JOIN (SELECT k FROM sites) s ON a.k = s.k
         SELECT k FROM hot GROUP BY k",
        "",
        expect![[r#"
            -- SELECT bigg FROM hot
            refused: line 1, column 8: there is no column `bigg` in `hot`; did you mean `big`?
            -- SELECT v FROM (SELECT k FROM a)
            refused: line 1, column 8: there is no column `v` in `subquery`; did you mean `k`?
            -- SELECT k FROM wrong
            refused: line 1, column 15: in the view `wrong` (its line 2, column 14), there is no function `nope`
            -- SELECT * FROM circle
            refused: line 1, column 15: in the view `circle` (its line 1, column 37), the view `circle` would read itself; have it read a stream
            -- SELECT k, v FROM a UNION ALL SELECT k FROM b
            refused: line 1, column 30: this query gives 1 column, and the first of its UNION ALL gives 2; select NULL AS name for one that it lacks
            -- SELECT k FROM a UNION SELECT k FROM b
            refused: line 1, column 17: UNION would have to remember every row; write UNION ALL, and put SELECT DISTINCT around it to drop the repeats within a result
            -- WITH x AS (SELECT k FROM a), x AS (SELECT k FROM b) SELECT * FROM x
            refused: line 1, column 30: this WITH names two queries `x`; rename one
            -- WITH x AS (SELECT k FROM x) SELECT * FROM x
            refused: line 1, column 26: there is no stream or table named `x`; did you mean `a`?
            -- SELECT * FROM a WHERE k IN (SELECT k FROM b)
            refused: line 1, column 29: a subquery can stand only after FROM or JOIN; join it, or join a table
            -- SELECT * FROM a JOIN (SELECT k FROM sites) s ON a.k = s.k
            refused: line 1, column 37: `sites` is a table, and a rule cannot read one through a view or subquery; JOIN the table itself to a stream, and choose its rows in ON
            -- SELECT k FROM hot GROUP BY k
            refused: line 1, column 28: GROUP BY needs a window among its items, such as TUMBLINGWINDOW(ss, 10)
        "#]],
    );
}

#[test]
fn the_new_words_are_still_names() {
    check_each(
        "",
        "SELECT view, union, all, with, alter, add, column, recursive FROM (SELECT * FROM demo) WHERE all = 3",
        r#"{"view":1,"union":2,"all":3,"with":4,"alter":5,"add":6,"column":7,"recursive":8}"#,
        expect![[r#"
            -- SELECT view, union, all, with, alter, add, column, recursive FROM (SELECT * FROM demo) WHERE all = 3
            {"add":6,"all":3,"alter":5,"column":7,"recursive":8,"union":2,"view":1,"with":4}
        "#]],
    );
}

#[test]
fn nesting_is_bounded() {
    let run = || {
        let refusal = |ddl: &str, sql: &str| batched_transcript(ddl, sql, "").unwrap_err().message;
        let nested =
            |depth| format!("{}demo{}", "SELECT v + 1 AS v FROM (".repeat(depth) + "SELECT v FROM ", ")".repeat(depth));
        assert_eq!(batched_transcript("", &nested(15), r#"{"v":0}"#).unwrap(), "{\"v\":15}\n");
        assert!(refusal("", &nested(5000)).contains("limits.sql_depth"));
        for reads in ["v{} WHERE 1 < 2", "v{} UNION ALL SELECT * FROM v{}"] {
            let view =
                |n: usize| format!("CREATE VIEW v{} AS SELECT * FROM {};", n + 1, reads.replace("{}", &n.to_string()));
            let ddl: String = (0..60).map(view).chain(["CREATE STREAM v0 ()".to_owned()]).collect();
            assert!(refusal(&ddl, "SELECT * FROM v60").contains("split it at a memory topic"));
        }
    };
    std::thread::Builder::new().stack_size(1536 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_rule_that_only_names_a_view_is_the_views_own_query() {
    let written_out = plan(DDL, "SELECT k, sum(v) AS total FROM a GROUP BY k, TUMBLINGWINDOW(ss, 1)");
    let through_views = plan(DDL, "WITH all_sums AS (SELECT * FROM sums) SELECT * FROM all_sums");
    assert_eq!(through_views.explain, written_out.explain);
    assert_eq!(through_views.meaning, written_out.meaning);
    assert_eq!(through_views.views, ["sums"]);
}

#[test]
fn a_view_whose_columns_are_only_copied_adds_no_step() {
    let steps = |sql| plan("", sql).pipeline.stages().count();
    let written_out = steps("SELECT sum(v) FROM demo GROUP BY COUNTWINDOW(2)");
    assert_eq!(steps("SELECT sum(v) FROM (SELECT v, v * 2 AS unread FROM demo) GROUP BY COUNTWINDOW(2)"), written_out);
    // What a view leaves out stays out.
    for sql in [
        "SELECT collect(*) AS rows FROM (SELECT v FROM demo) GROUP BY COUNTWINDOW(1)",
        "SELECT v, secret FROM (SELECT * FROM demo WHERE v = 1 UNION ALL SELECT v FROM demo)",
    ] {
        let output = batched_transcript("", sql, r#"{"v":2,"secret":3}"#).unwrap();
        assert!(output.contains(r#""v":2"#) && !output.contains("secret"), "{sql}: {output}");
    }
}

#[test]
fn an_equality_reaches_the_index_of_the_stream_unless_the_view_needs_every_row() {
    let equality = |sql| plan("", sql).equality;
    let on = |column: &str| Some((column.into(), Value::from("p")));
    assert_eq!(equality("SELECT v FROM (SELECT k AS id, v FROM demo WHERE v > 1) WHERE id = 'p'"), on("k"));
    assert_eq!(equality("SELECT v FROM (SELECT *, v + 1 AS w FROM demo) WHERE k = 'p'"), on("k"));
    assert_eq!(equality("SELECT count(*) FROM (SELECT v FROM demo WHERE k = 'p') GROUP BY COUNTWINDOW(2)"), on("k"));
    assert_eq!(equality("SELECT v FROM (SELECT lower(k) AS k, v FROM demo) WHERE k = 'p'"), None);
    assert_eq!(equality("SELECT v FROM (SELECT k, lag(v) AS v FROM demo) WHERE k = 'p'"), None);
    assert_eq!(equality("SELECT v FROM demo WHERE k = 'p' UNION ALL SELECT v FROM demo"), None);
}
