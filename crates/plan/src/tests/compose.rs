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
        expect![],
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
        expect![],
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
        &in_event_time(&ROWS.replace("at ", "at 9")),
        expect![],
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
        expect![],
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
        expect![],
    );
}

#[test]
fn a_declared_datetime_is_a_time_to_the_reader_too() {
    check_each(
        r#"CREATE STREAM demo (seen datetime) WITH (TIMESTAMP_FORMAT="dd.MM.yyyy")"#,
        "SELECT max(at) AS latest, year(min(at)) AS y FROM (SELECT * FROM (SELECT seen AS at FROM demo) WHERE 1 < 2) GROUP BY COUNTWINDOW(2)",
        r#"{"seen":"31.12.2029"}
           {"seen":"01.01.2030"}"#,
        expect![],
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
        expect![],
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
        expect![],
    );
}

#[test]
fn the_new_words_are_still_names() {
    check_each(
        "",
        "SELECT view, union, all, with, alter, add, column, recursive FROM (SELECT * FROM demo) WHERE all = 3",
        r#"{"view":1,"union":2,"all":3,"with":4,"alter":5,"add":6,"column":7,"recursive":8}"#,
        expect![],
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
