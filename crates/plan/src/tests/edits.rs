//! Which state an edited query keeps.

use brooklet_core::data::{Batch, Envelope, EventRef, Row, StateReader, StateWriter, Value};
use expect_test::{Expect, expect};

use crate::testing::World;
use crate::{Digest, PlanOptions, plan_rule};

const DDL: &str = r#"
    CREATE STREAM typed (a BIGINT, b BIGINT, ts BIGINT) WITH (TIMESTAMP="ts");
    CREATE STREAM other () WITH (TIMESTAMP="ts")"#;

/// Each of `edits` replaces some text of `sql`.
fn check(sql: &str, edits: &[(&str, &str)], expected: Expect) {
    let world = World::new(DDL).unwrap();
    let options = PlanOptions { is_event_time: !sql.contains("demo"), ..PlanOptions::default() };
    let plan = |sql: &str| plan_rule(sql, &world, &options).unwrap().pipeline;
    let mut state = StateWriter::default();
    plan(sql).snapshot(&mut state);
    let line = |(old, new): &(&str, &str)| {
        assert!(sql.contains(old), "{old}");
        let kept = plan(&sql.replacen(old, new, 1)).restore(&mut StateReader::new(state.as_bytes()), false).unwrap();
        format!("{kept:?}: {old} -> {new}\n")
    };
    expected.assert_eq(&edits.iter().map(line).collect::<String>());
}

#[test]
fn a_window_outlasts_new_thresholds_and_projections_but_not_new_groups() {
    check(
        "SELECT k, t * 2 AS x, avg(x) AS mean FROM demo WHERE v > 5 AND site = 1 \
         GROUP BY k, TUMBLINGWINDOW(ss, 10) HAVING mean > 3",
        &[
            ("v > 5", "v > -7.5"),
            ("mean > 3", "mean < 9"),
            ("avg(x) AS mean", "avg(x) AS mean, round(mean) AS whole, window_end() AS w"),
            ("v > 5", "v < 5"),
            ("site = 1", "site = 2"),
            ("t * 2", "t * 3"),
            ("avg(x)", "max(x)"),
            ("AS mean", "AS mean, count(*) AS n"),
            ("BY k,", "BY site,"),
            ("ss, 10", "ss, 20"),
        ],
        expect![[r#"
            All: v > 5 -> v > -7.5
            All: mean > 3 -> mean < 9
            All: avg(x) AS mean -> avg(x) AS mean, round(mean) AS whole, window_end() AS w
            Nothing: v > 5 -> v < 5
            Nothing: site = 1 -> site = 2
            Nothing: t * 2 -> t * 3
            Nothing: avg(x) -> max(x)
            Part: AS mean -> AS mean, count(*) AS n
            Nothing: BY k, -> BY site,
            Nothing: ss, 10 -> ss, 20
        "#]],
    );
}

#[test]
fn rewording_and_further_columns_cost_no_state() {
    check(
        "SELECT sum(a) AS s FROM typed JOIN other ON typed.a = other.a WITHIN 5s WHERE b > 0 AND typed.ts != 1 \
         GROUP BY b, SLIDINGWINDOW(mi, 10)",
        &[
            ("typed.a = other.a", "other.a = typed.a"),
            ("b > 0 AND typed.ts != 1", "1 != typed.ts AND 0 < b"),
            ("mi, 10", "ss, 600"),
            ("SELECT", "SELECT b,"),
        ],
        expect![[r#"
            All: typed.a = other.a -> other.a = typed.a
            All: b > 0 AND typed.ts != 1 -> 1 != typed.ts AND 0 < b
            All: mi, 10 -> ss, 600
            All: SELECT -> SELECT b,
        "#]],
    );
    check(
        "SELECT sum(a) AS s FROM typed GROUP BY SESSIONWINDOW(ss, 9, 1)",
        &[("AS s", "AS s, max(b) AS top"), ("9, 1)", "9, 1) HAVING b > 0")],
        expect![[r#"
            Part: AS s -> AS s, max(b) AS top
            All: 9, 1) -> 9, 1) HAVING b > 0
        "#]],
    );
}

#[test]
fn a_function_keeps_its_state_under_any_condition() {
    check(
        "SELECT lag(t) OVER (PARTITION BY k) AS previous FROM demo WHERE t > 5",
        &[("t > 5", "previous != t"), ("SELECT", "SELECT *,"), ("BY k", "BY site"), ("lag(t)", "lag(t, 2)")],
        expect![[r#"
            All: t > 5 -> previous != t
            All: SELECT -> SELECT *,
            Nothing: BY k -> BY site
            Nothing: lag(t) -> lag(t, 2)
        "#]],
    );
}

#[test]
fn kept_rows_must_have_the_columns_that_the_new_query_reads() {
    check(
        "SELECT l.a, r.c, r.d FROM typed l JOIN other r ON l.a = r.a WITHIN 5s WHERE r.c > 1",
        &[("r.c > 1", "r.d = 7"), (", r.d", ""), ("r.d", "r.e"), ("l.a,", "l.b,"), ("5s", "9s"), ("= r.a", "= r.c")],
        expect![[r#"
            All: r.c > 1 -> r.d = 7
            All: , r.d -> 
            Nothing: r.d -> r.e
            Nothing: l.a, -> l.b,
            Nothing: 5s -> 9s
            Nothing: = r.a -> = r.c
        "#]],
    );
    check(
        "SELECT sum(a) AS n FROM typed GROUP BY TUMBLINGWINDOW(ss, 10)",
        &[("ss, 10", "ss, 20")],
        expect![[r#"
            Part: ss, 10 -> ss, 20
        "#]],
    );
}

/// Runs `before` over two rows, and `after` over two more with the state that the first left.
fn results_after_edit(before: &str, after: &str) -> String {
    let world = World::new(DDL).unwrap();
    let mut out = Batch::default();
    let mut state = StateWriter::default();
    for (sql, values) in [(before, [1, 2]), (after, [3, 4])] {
        let mut pipeline = plan_rule(sql, &world, &PlanOptions::default()).unwrap().pipeline;
        if sql == after {
            pipeline.restore(&mut StateReader::new(state.as_bytes()), false).unwrap();
        }
        out.clear();
        for value in values {
            let mut batch = Batch::default();
            batch.push(EventRef { row: Row::from_pairs([("v", Value::Int(value))]).view(), envelope: Envelope::at(0) });
            pipeline.push(0, &batch, 0, &mut out).unwrap();
        }
        pipeline.snapshot(&mut state);
    }
    out.events().map(|event| serde_json::Value::from(event.row.to_json()).to_string()).collect()
}

#[test]
fn each_call_keeps_its_own_state_however_it_is_spelled() {
    let after = "SELECT demo.v AS reading INVISIBLE, acc_max(v) AS top, ACC_SUM((reading)) AS total FROM demo";
    assert_eq!(
        results_after_edit("SELECT lag(v), acc_sum(v) AS total FROM demo", after),
        r#"{"top":3,"total":6}{"top":4,"total":10}"#
    );
}

#[test]
fn each_aggregate_keeps_its_own_state() {
    for window in ["COUNTWINDOW(4)", "COUNTWINDOW(4, 2)"] {
        let before =
            format!("SELECT median(v), sum(v) AS s, last_value(v, true), min(v) AS low FROM demo GROUP BY {window}");
        let after = format!("SELECT min(demo.v) AS low, count(*) AS n, sum(v) AS s FROM demo GROUP BY {window}");
        assert_eq!(results_after_edit(&before, &after), r#"{"low":1,"n":2,"s":10}"#, "{window}");
    }
}

/// If this fails, what users have saved is no longer found: put the keys back, or convert the old state.
#[test]
fn keys_are_part_of_the_data_format() {
    let ddl = format!(
        r#"{DDL}; CREATE TABLE scanned () WITH (DATASOURCE="s"); CREATE TABLE keyed () WITH (TYPE="memory", KEY="k")"#
    );
    let world = World::new(&ddl).unwrap();
    let options = PlanOptions { is_event_time: true, ..PlanOptions::default() };
    let digest_of_empty_state = |sql: &str| {
        let plan = plan_rule(sql, &world, &options).unwrap();
        let mut state = StateWriter::default();
        plan.pipeline.snapshot(&mut state);
        format!("{} {}\n", plan.meaning, Digest::of("state").list(state.into_bytes()).finish())
    };
    let queries = [
        "SELECT sum(a), lag(b) OVER (PARTITION BY a WHEN b IN (1, 2)) FROM typed WHERE b > 1 GROUP BY a, TUMBLINGWINDOW(ss, 10)",
        "SELECT count(*) FROM other GROUP BY SLIDINGWINDOW(ss, 5) OVER (PARTITION BY o->k) HAVING last_agg_hit_count() < 2",
        "SELECT l.a, r.c FROM typed l JOIN other r ON l.a = r.a WITHIN 5s JOIN scanned ON scanned.k = r.c",
        "SELECT delay(5, x), changed_cols('', true, x) FROM other JOIN keyed ON other.k = keyed.k WHERE last_hit_count() < 9",
        "SELECT dict_get('keyed', 'v', k) FROM other ALERT BY k WHEN NOT (x BETWEEN 1 AND 2) OR k LIKE 'a%'",
    ];
    expect![[r#"
        753c51143e33ee8cc725282ae13cb0f3 f447d78feb7826f7ba6df1a4367d4720
        28ee0fa4cb400083f73c7c652a1a41c8 b091a4ea0d263fad7a979668f3c438e0
        bea6098f561dae136551940db63ee912 71d6ff5292c869178e6c4c9bb284e868
        09da8f0d669234aac0b04044de8107c7 383c989612ad04d57e1edd8c7be5be6e
        b0d6808aee054771538ddf86c60a1cd3 e2d5660b3260dab3447b2d53afc595b2
    "#]]
    .assert_eq(&queries.map(digest_of_empty_state).concat());
}
