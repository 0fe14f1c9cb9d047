use expect_test::{Expect, expect};
use serde_json::json;

use crate::offline::fixture::{Folder, saved_forms};

const STREAMS: &str = r#"CREATE STREAM s () WITH (DATASOURCE = "in/#");"#;

fn transcript(folder: &Folder) -> String {
    let remarks = super::check(&folder.site).unwrap().remarks;
    folder.shorten(&remarks.iter().map(|remark| format!("{remark}\n")).collect::<String>())
}

fn check(files: &[(&str, &str)], expected: Expect) {
    expected.assert_eq(&transcript(&Folder::with(files)));
}

const DOUBTFUL_SQL: &str = r#"-- Kühlraum
CREATE STREAM s () WITH (DATASOURCE = "in/#", TIMESTAMP = "ts",
    EXTRA = "{\"qso\": 1}");
CREATE STREAM m () WITH (TYPE = "memory", DATASOURCE = "plant/redings");
CREATE STREAM forgetful () WITH (DATASOURCE = "plant/readings");
"#;

const DOUBTFUL_RULES: &str = r#"[
  {
    "id": "first",
    "sql": "SELECT temp FROM s WHERE site = \"é\u00e9\" AND temp!=nil",
    "actions": [
      {"memory": {"topic": "plant/readings", "sendSingle": true}},
      {"mqtt": {"topic": "out/{{.site}}", "sendSingel": true}}
    ],
    "options": {"isEventime": true}
  },
  {"id": "second", "sql": "SELECT * FROM m", "actions": [{"log": {}}]},
  {"id": "third", "sql": "SELECT * FROM m", "actions": [{"log": {}}]},
  {"id": "fourth", "sql": "SELECT * FROM forgetful", "actions": [{"log": {}}]}
]
"#;

#[test]
fn warnings_point_at_their_causes() {
    check(&[("a.sql", DOUBTFUL_SQL), ("a.json", DOUBTFUL_RULES)], expect![[""]]);
}

#[test]
fn files_mean_the_same_however_they_were_saved() {
    let folder = Folder::with(&[("a.sql", DOUBTFUL_SQL), ("a.json", DOUBTFUL_RULES)]);
    let expected = transcript(&folder);
    for ((form, sql), (_, rules)) in saved_forms(DOUBTFUL_SQL).into_iter().zip(saved_forms(DOUBTFUL_RULES)) {
        folder.write("a.sql", sql);
        folder.write("a.json", rules);
        assert_eq!(transcript(&folder), expected, "{form}");
    }
}

#[test]
fn every_bad_rule_of_a_file_is_reported() {
    let rules = r#"[
{"id": "a", "sql": "SELECT \"x\",\n ${BROOKLET_TEST_UNSET:-a + b} AS c, rond(d) FROM s", "actions": [{"log": {}}]},
{"id": "b", "sql": "SELECT * FROM s WHERE", "actions": [{"log": {}}]},
{"id": "c", "sql": "SELECT * FROM s", "actions": [{"log": {}}, {"mqqt": {}}]},
{"id": "d", "sql": "SELECT * FROM s", "actions": [{"mqtt": {"password": "hunter2", "topic": "t", "qos": 3}}]},
{"id": "e", "sql": "SELECT * FROM s", "actions": [{"log": {}}], "options": {"qos": "many"}}
]"#;
    check(&[("a.sql", STREAMS), ("a.json", rules)], expect![[""]]);
}

#[test]
fn a_broken_file_is_reported_once_and_not_by_its_readers() {
    let rule =
        |id: &str, from: &str| json!({"id": id, "sql": format!("SELECT * FROM {from}"), "actions": [{"log": {}}]});
    check(
        &[
            ("a.sql", "CREATE STREAM s () WITH (DATASORCE = \"in\");"),
            ("b.json", &json!([rule("reads_broken", "s"), rule("reads_nothing", "t")]).to_string()),
            ("c.json", "{\n  \"id\": \"c\",\n}"),
            ("d.json", "{\"id\": \"${BROOKLET_TEST_UNSET}\"}"),
            ("e.sql", "CREATE TABLE k () WITH (TYPE = \"memory\", KEY = \"id\");\nINSERT INTO k (a) VALUES (1);"),
            ("f.test", "test t\nwiat 1s"),
            ("g.json", ""),
            ("h.json", "// the first rule\n{}"),
            ("i.json", "{“id”: 1}"),
            ("j.proto", "message {"),
        ],
        expect![[""]],
    );
}

#[test]
fn a_ruleset_has_its_sql_in_a_string_in_a_string() {
    let rule = json!({"sql": "SELECT \"a\" AS a, nope(b) FROM s", "actions": [{"log": {}}]});
    let ruleset = json!({"streams": {"s": STREAMS}, "rules": {"r": rule.to_string()}});
    check(&[("init.json", &format!("{ruleset:#}"))], expect![[""]]);
}
