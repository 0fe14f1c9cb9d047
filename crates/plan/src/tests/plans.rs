use brooklet_core::data::{Batch, Envelope, Row, RowError, Value};
use expect_test::{Expect, expect};

use crate::testing::World;
use crate::{Plan, PlanOptions, plan_rule};

const DDL: &str = "
    CREATE STREAM typed (a BIGINT, b STRING, c FLOAT) WITH ();
    CREATE TABLE t (id BIGINT, site STRING) WITH (TYPE='memory', KEY='id');
    CREATE TABLE f () WITH (DATASOURCE='f.json')";

fn plan(sql: &str) -> Plan {
    plan_rule(sql, &World::new(DDL).unwrap(), &PlanOptions::default()).unwrap()
}

fn check(queries: &str, show: impl Fn(Plan) -> String, expected: Expect) {
    let queries = queries.lines().map(str::trim).filter(|line| !line.is_empty());
    expected.assert_eq(&queries.map(|sql| format!("{sql}\n    {}\n", show(plan(sql)))).collect::<String>());
}

#[test]
fn only_a_leading_equality_can_be_indexed() {
    check(
        r#"
        SELECT * FROM demo WHERE id = "d1"
        SELECT dev AS d FROM demo WHERE (7 = d AND t > 1) AND u > 1
        SELECT * FROM demo WHERE t > 1 AND id = 1
        SELECT * FROM demo WHERE id = 1 OR id = 2
        SELECT id + 1 AS id FROM demo WHERE id = 1
        SELECT lag(t) FROM demo WHERE id = 1
        SELECT * FROM typed WHERE a = 1
        SELECT * FROM demo JOIN t ON k = t.id WHERE demo.k = 1"#,
        |plan| format!("{:?}", plan.equality),
        expect![[r#"
            SELECT * FROM demo WHERE id = "d1"
                Some(("id", Str("d1")))
            SELECT dev AS d FROM demo WHERE (7 = d AND t > 1) AND u > 1
                Some(("dev", Int(7)))
            SELECT * FROM demo WHERE t > 1 AND id = 1
                None
            SELECT * FROM demo WHERE id = 1 OR id = 2
                None
            SELECT id + 1 AS id FROM demo WHERE id = 1
                None
            SELECT lag(t) FROM demo WHERE id = 1
                None
            SELECT * FROM typed WHERE a = 1
                None
            SELECT * FROM demo JOIN t ON k = t.id WHERE demo.k = 1
                None
        "#]],
    );
}

#[test]
fn a_plan_knows_what_it_reads_and_writes() {
    check(
        "
        SELECT b AS x, a + 1, c INVISIBLE FROM typed
        SELECT * EXCEPT(b) FROM typed
        SELECT * FROM demo
        SELECT site, f.x FROM typed JOIN t ON a = id JOIN f ON f.k = b",
        |plan| {
            let inputs: Vec<_> = plan.inputs.iter().map(|input| (&input.relation.name, &input.used_columns)).collect();
            let lookups: Vec<_> = plan.lookups.iter().map(|table| &table.name).collect();
            format!("{inputs:?} {lookups:?} -> {:?}, stateful: {}", plan.output_columns, plan.pipeline.is_stateful())
        },
        expect![[r#"
            SELECT b AS x, a + 1, c INVISIBLE FROM typed
                [("typed", Some(["b", "a", "c"]))] [] -> Some(["x", "kuiper_field_0"]), stateful: false
            SELECT * EXCEPT(b) FROM typed
                [("typed", Some(["a", "c"]))] [] -> Some(["a", "c"]), stateful: false
            SELECT * FROM demo
                [("demo", None)] [] -> None, stateful: false
            SELECT site, f.x FROM typed JOIN t ON a = id JOIN f ON f.k = b
                [("typed", Some(["a", "b"])), ("f", Some(["site", "x", "a", "id", "k", "b"]))] ["t"] -> Some(["site", "x"]), stateful: false
        "#]],
    );
}

#[test]
fn explain_gives_a_line_for_each_node() {
    let plan = plan("SELECT lag(c) AS x FROM typed JOIN t ON a = id LEFT JOIN f ON f.k = b WHERE site = 'a'");
    expect![[r#"
        {"op":"ProjectPlan_0","info":"Fields:[ lag(c) AS x ]"}
          {"op":"FilterPlan_1","info":"Condition:{ site = \"a\" }"}
            {"op":"JoinPlan_2","info":"Join:{ name:f, joinType:LEFT_JOIN, expression:f.k = b }"}
              {"op":"LookupPlan_3","info":"Join:{ name:t, joinType:INNER_JOIN, expression:a = id }"}
                {"op":"AnalyticFuncsPlan_4","info":"Funcs:[ lag(c) ]"}
                  {"op":"PreprocessorPlan_5","info":"Types:[ a bigint, b string, c float ]"}
                    {"op":"DataSourcePlan_6","info":"StreamName: typed, StreamFields:[ c, a, b ]"}
              {"op":"PreprocessorPlan_7","info":"untyped"}
                {"op":"DataSourcePlan_8","info":"StreamName: f, StreamFields:[ c, a, id, k, b, site ]"}"#]]
    .assert_eq(&plan.explain.replace('\t', "  "));
}

#[test]
fn each_stage_counts_its_own_rows_and_faults() {
    let mut plan = plan("SELECT 6 / a AS r FROM typed LEFT JOIN t ON a = id WHERE 1 / (a - 1) < 1");
    let rows =
        [Value::Int(0), Value::Int(1), Value::Int(2), Value::Int(3), "x".into()].map(|a| Row::from_pairs([("a", a)]));
    let mut batch = Batch::of_rows(&rows, Envelope::at(0));
    let mut out = Batch::default();
    batch.push_fault(RowError::new("not JSON"));
    plan.pipeline.push(0, &batch, 9, &mut out).unwrap();
    assert_eq!((out.row_count(), out.faults().len()), (1, 4));

    let lines = plan.pipeline.stages().map(|stage| {
        let last = stage.last_exception.map(|(error, time)| format!(" at {time}: {error}")).unwrap_or_default();
        let name = stage.table.unwrap_or(stage.kind);
        format!("{name}: {} in, {} out, {} failed{last}\n", stage.records_in, stage.records_out, stage.exceptions)
    });
    expect![[r#"
        preprocessor: 5 in, 4 out, 1 failed at 9: column `a`: a string ("x") is not a bigint
        t: 4 in, 4 out, 0 failed
        filter: 4 in, 2 out, 1 failed at 9: cannot compute a number (1) / a number (0): division by zero
        project: 2 in, 1 out, 1 failed at 9: cannot compute a number (6) / a number (0): division by zero
    "#]]
    .assert_eq(&lines.collect::<String>());
}
