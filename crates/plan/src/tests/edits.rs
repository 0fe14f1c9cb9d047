//! Which state an edited query keeps.

use brooklet_core::data::{Batch, Envelope, EventRef, Row, StateReader, StateWriter, Value};
use expect_test::{Expect, expect};

use crate::testing::World;
use crate::{Digest, Kept, PlanOptions, plan_rule};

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

/// Each of `edits` replaces some text of the stream's definition, or of the query.
fn check_losses(stream: &str, sql: &str, edits: &[(&str, &str)], expected: Expect) {
    let plan = |stream: &str, sql: &str| {
        plan_rule(sql, &World::new(stream).unwrap(), &PlanOptions::default()).unwrap().pipeline
    };
    let line = |(old, new): &(&str, &str)| {
        assert!(stream.contains(old) != sql.contains(old), "{old}");
        let edited = plan(&stream.replacen(old, new, 1), &sql.replacen(old, new, 1));
        let losses: Vec<_> = plan(stream, sql).losses_in(&edited).iter().map(ToString::to_string).collect();
        format!("{old} -> {new}: [{}]\n", losses.join("; "))
    };
    expected.assert_eq(&edits.iter().map(line).collect::<String>());
}

const METERS: &str = r#"CREATE STREAM meters (id STRING, kwh BIGINT) WITH (DATASOURCE="hall/1")"#;

#[test]
fn a_stream_is_the_same_one_under_new_columns_topics_and_formats() {
    let edits = [
        ("kwh BIGINT", "kwh BIGINT, volts FLOAT"),
        ("kwh BIGINT", "kwh FLOAT"),
        ("hall/1", "hall/1, hall/2"),
        ("WITH (", r#"WITH (FORMAT="delimited", CONF_KEY="plant", "#),
        ("kwh BIGINT) WITH (", r#"kwh BIGINT, ts BIGINT) WITH (TIMESTAMP="ts", "#),
    ];
    for sql in [
        "SELECT acc_sum(kwh) OVER (PARTITION BY id) FROM meters",
        "SELECT sum(kwh) FROM meters GROUP BY id, TUMBLINGWINDOW(hh, 1)",
        "SELECT * FROM meters GROUP BY COUNTWINDOW(10)",
        "SELECT * FROM meters ALERT BY id WHEN kwh > 5",
    ] {
        let plan = |stream: &str| plan_rule(sql, &World::new(stream).unwrap(), &PlanOptions::default()).unwrap();
        let old = plan(METERS);
        let mut state = StateWriter::default();
        old.pipeline.snapshot(&mut state);
        for (before, after) in edits {
            let mut new = plan(&METERS.replacen(before, after, 1));
            assert_eq!(old.pipeline.losses_in(&new.pipeline), [], "{sql}: {after}");
            let kept = new.pipeline.restore(&mut StateReader::new(state.as_bytes()), false).unwrap();
            assert_eq!(kept, Kept::All, "{sql}: {after}");
        }
    }
}

#[test]
fn what_an_edit_costs_is_named() {
    check_losses(
        METERS,
        "SELECT acc_sum(kwh) AS total, lag(id) FROM meters ALERT BY id WHEN kwh > 5",
        &[("AS total", "AS total, acc_max(kwh)"), ("sum(kwh)", "sum(kwh * 2)"), ("kwh > 5", "kwh < 5")],
        expect![[r#"
            AS total -> AS total, acc_max(kwh): []
            sum(kwh) -> sum(kwh * 2): [the state of `acc_sum(kwh)`]
            kwh > 5 -> kwh < 5: [its alerts (those that are raised are withdrawn)]
        "#]],
    );
    check_losses(
        METERS,
        "SELECT sum(kwh), count(*) FROM meters GROUP BY id, TUMBLINGWINDOW(hh, 1)",
        &[("sum(", "max("), ("hh, 1", "hh, 2"), ("id STRING", "id BIGINT")],
        expect![[r#"
            sum( -> max(: [the state of `sum(kwh)`]
            hh, 1 -> hh, 2: [its open windows]
            id STRING -> id BIGINT: [its open windows]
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
        80d3ed73bef4c36145a3c92f18a2f48d f84a4922795ab0f37d1e6d9e4dca52ef
        8cac024aa2a167a039f19031d9ee888e 202d1d54d3536c652463c49db7c0f310
        739e248fdc3463b5365bac54aa6c530e 8343e657496d4339c934e14f5dec29c0
        70a79ac84273382ba75cf0d9bfdf8348 5d7ee4f278d72e78bc32fdbf899e748d
        8e95430ecc4dd1534232a0815e2d9d2d a81e640b462800441560634330956541
    "#]]
    .assert_eq(&queries.map(digest_of_empty_state).concat());
}
