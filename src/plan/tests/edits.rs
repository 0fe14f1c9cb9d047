//! Which state an edited query keeps.

use expect_test::{Expect, expect};

use crate::data::{StateReader, StateWriter};
use crate::plan::testing::World;
use crate::plan::{PlanOptions, plan_rule};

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
            Nothing: AS mean -> AS mean, count(*) AS n
            Nothing: BY k, -> BY site,
            Nothing: ss, 10 -> ss, 20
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
