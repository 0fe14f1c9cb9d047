//! Named levels of topics.

use std::sync::Arc;

use brooklet_core::data::{Batch, Entry, Envelope, Meta, Row};
use expect_test::{Expect, expect};

use crate::testing::World;
use crate::{PlanOptions, plan_rule};

/// `definition` follows `CREATE STREAM s`. Each line of `messages` is a topic and a row.
fn check(definition: &str, sql: &str, messages: &str, expected: Expect) {
    let world = World::new(&format!("CREATE STREAM s {definition}")).unwrap();
    let mut plan = plan_rule(sql, &world, &PlanOptions::default()).unwrap();
    assert_eq!(plan.equality, None, "an index would look for a level in the payload");
    let mut out = Batch::default();
    for (topic, row) in messages.lines().filter_map(|line| line.trim().split_once(' ')) {
        let meta = Arc::new(Meta::Memory { topic: topic.into() });
        let row = Row::from_json(&serde_json::from_str(row).unwrap());
        let batch = Batch::of_rows([&row], Envelope { meta: Some(&meta), ..Envelope::at(0) });
        plan.pipeline.push(0, &batch, 0, &mut out).unwrap();
    }
    let line = |entry| match entry {
        Entry::Row { event, .. } => format!("{}\n", serde_json::Value::from(event.row.to_json())),
        Entry::Fault(error) => format!("error: {error}\n"),
        other => panic!("{other:?}"),
    };
    let subscribed = &plan.inputs[0].relation.options.datasource;
    expected.assert_eq(&format!("subscribes to {subscribed}\n{}", out.entries().map(line).collect::<String>()));
}

#[test]
fn a_named_wildcard_is_a_column_that_wins_over_the_payload() {
    check(
        r#"() WITH (DATASOURCE="site/+line/+/#tag")"#,
        "SELECT * FROM s WHERE line = '07'",
        r#"site/07/press/motor/temp {"v":1}
           site/07/press {"v":2,"tag":"forged"}
           site/08/press/speed {"v":3,"line":"07"}
           elsewhere {"v":4,"line":"07"}"#,
        expect![[r#"
            subscribes to site/+/+/#
            {"line":"07","tag":"motor/temp","v":1}
            {"line":"07","tag":"","v":2}
            {"line":"07","tag":null,"v":4}
        "#]],
    );
}

#[test]
fn a_stream_with_columns_has_the_levels_too_and_may_give_them_types() {
    check(
        r#"(v FLOAT, machine BIGINT) WITH (DATASOURCE="+line/+machine", PARTITION_KEY="line")"#,
        "SELECT *, machine + 1 AS next FROM s",
        r#"a/7 {"v":1,"undeclared":0}
           a/spare {"v":2}"#,
        expect![[r#"
            subscribes to +/+
            {"line":"a","machine":7,"next":8,"v":1}
            error: the topic's level `machine`: a string ("spare") is not a bigint
        "#]],
    );
}

#[test]
fn each_of_several_filters_has_its_own_levels_and_a_group_is_none() {
    check(
        r#"() WITH (DATASOURCE="$share/g/tele/+device/+kind, zigbee/+device")"#,
        "SELECT device, kind FROM s",
        "tele/plug/SENSOR {}\nzigbee/lamp {}",
        expect![[r#"
            subscribes to $share/g/tele/+/+,zigbee/+
            {"device":"plug","kind":"SENSOR"}
            {"device":"lamp","kind":null}
        "#]],
    );
}

#[test]
fn mistakes_are_refused() {
    let refusal = |ddl| crate::testing::transcript(ddl, "SELECT lien FROM s", "");
    let definitions = [
        r#"CREATE STREAM s () WITH (DATASOURCE="+a/+a")"#,
        r#"CREATE STREAM s () WITH (DATASOURCE="plant/+line-1")"#,
        r#"CREATE TABLE s () WITH (TYPE="memory", DATASOURCE="devices/+id", KEY="id")"#,
        r#"CREATE STREAM s (v FLOAT) WITH (DATASOURCE="+line")"#,
        r#"CREATE STREAM s () WITH (DATASOURCE="plant/+value", FORMAT="auto")"#,
    ];
    expect![[r#"
        refused: `a` names two levels of one filter in DATASOURCE; rename one
        refused: `+line-1` in DATASOURCE is no wildcard: a wildcard fills a whole level, alone or with a name of letters, digits and `_`, as in `+line`
        refused: a table with a KEY takes its columns from the rows alone; name the levels in a stream, and have a rule write its rows to the table
        refused: line 1, column 8: there is no column `lien` in `s`; did you mean `line`?
        refused: a level named `value` would replace each bare value that FORMAT="auto" reads; rename the level
    "#]]
    .assert_eq(&definitions.map(refusal).concat());
}
