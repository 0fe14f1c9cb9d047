use expect_test::{Expect, expect};
use serde_json::json;

use crate::offline::fixture::{Folder, saved_forms};

const STREAMS: &str = r#"CREATE STREAM s () WITH (DATASOURCE = "in/#");"#;

fn transcript(folder: &Folder) -> String {
    let diagnostics = super::check(&folder.site).unwrap().diagnostics;
    let mut text = String::new();
    for diagnostic in diagnostics {
        text += &format!("{}\n", diagnostic.headline());
        let excerpt = diagnostic.excerpt.map(|excerpt| excerpt.to_string()).unwrap_or_default();
        text.extend(excerpt.lines().map(|line| format!("    {line}\n")));
    }
    folder.shorten(&text)
}

fn check(files: &[(&str, &str)], expected: Expect) {
    expected.assert_eq(&transcript(&Folder::with(files)));
}

const DOUBTFUL_SQL: &str = r#"-- Kühlraum
CREATE STREAM s () WITH (DATASOURCE = "in/#", TIMESTAMP = "ts",
    EXTRA = "{\"note\": 1}");
CREATE STREAM m () WITH (TYPE = "memory", DATASOURCE = "plant/redings");
CREATE STREAM forgetful () WITH (DATASOURCE = "plant/readings");
"#;

const DOUBTFUL_RULES: &str = r#"[
  {
    "id": "first",
    "sql": "SELECT temp FROM s WHERE site = \"é\u00e9\" AND temp!=nil",
    "actions": [
      {"memory": {"topic": "plant/readings", "sendSingle": true}},
      {"mqtt": {"topic": "out/{{.site}}", "sendSingle": true, "runAsync": true}}
    ],
    "options": {"owner": "Ada"}
  },
  {"id": "second", "sql": "SELECT * FROM m", "actions": [{"log": {}}]},
  {"id": "third", "sql": "SELECT * FROM m", "actions": [{"log": {}}]},
  {"id": "fourth", "sql": "SELECT * FROM forgetful", "actions": [{"log": {}}]}
]
"#;

#[test]
fn all_that_a_rule_would_not_get_is_listed_at_once() {
    let streams = r#"CREATE STREAM s () WITH (DATASOURCE = "in/#", EXTRA = '{"qso": 1}');"#;
    let rule = r#"{"id": "r", "sql": "SELECT * FROM s",
  "actions": [{"mqtt": {"topic": "out", "sendSingel": true, "runAsync": true}}],
  "options": {"isEventime": true, "cron": "0 3 * * *"}}"#;
    check(
        &[("a.sql", streams), ("a.json", rule)],
        expect![[r#"
        rules/a.json:2:41: error: rule `r`: in action 1 (mqtt), `sendSingel` is unknown; did you mean `sendSingle`? Correct it, or remove it
              "actions": [{"mqtt": {"topic": "out", "sendSingel": true, "runAsync": true}}],
                                                    ^
        rules/a.json:2:61: warning: rule `r`: in action 1 (mqtt), `runAsync` has no effect: a sink never holds its rule up
              "actions": [{"mqtt": {"topic": "out", "sendSingel": true, "runAsync": true}}],
                                                                        ^
        rules/a.json:3:15: error: rule `r`: `isEventime` is unknown; did you mean `isEventTime`? Correct it, or remove it
              "options": {"isEventime": true, "cron": "0 3 * * *"}}
                          ^
        rules/a.json:3:35: error: rule `r`: `cron` needs `duration`, which says how long each run lasts; set it, as in "10m", or remove `cron` to run all the time
              "options": {"isEventime": true, "cron": "0 3 * * *"}}
                                              ^
        rules/a.sql:1:57: error: in `s`, `qso` is unknown; did you mean `qos`? Correct it, or remove it
            CREATE STREAM s () WITH (DATASOURCE = "in/#", EXTRA = '{"qso": 1}');
                                                                    ^
    "#]],
    );
}

#[test]
fn a_slip_is_found_in_a_stream_that_no_file_reads() {
    let stream = r#"CREATE STREAM s () WITH (DATASOURCE = "in/#", EXTRA = '{"qso": 1}');"#;
    let transcript = transcript(&Folder::with(&[("a.sql", stream)]));
    assert!(transcript.starts_with("rules/a.sql:1:57: warning: in `s`, `qso` is unknown"), "{transcript}");
}

#[test]
fn warnings_point_at_their_causes() {
    check(
        &[("a.sql", DOUBTFUL_SQL), ("a.json", DOUBTFUL_RULES)],
        expect![[r#"
            rules/a.json:4:30: warning: rule `first`: `s` has TIMESTAMP="ts", but the rule goes by arrival time; set the rule option isEventTime to use it
                    "sql": "SELECT temp FROM s WHERE site = \"é\u00e9\" AND temp!=nil",
                                             ^
            rules/a.json:4:61: warning: rule `first`: `temp != nil` is always false: nothing equals or differs from null, and `nil` is just a column that is missing; use IS NULL, IS NOT NULL or isNull()
                    "sql": "SELECT temp FROM s WHERE site = \"é\u00e9\" AND temp!=nil",
                                                                            ^
            rules/a.json:7:33: warning: rule `first`: in action 2 (mqtt), a template reads `site`, which the rule does not select
                      {"mqtt": {"topic": "out/{{.site}}", "sendSingle": true, "runAsync": true}}
                                                ^
            rules/a.json:7:63: warning: rule `first`: in action 2 (mqtt), `runAsync` has no effect: a sink never holds its rule up
                …    {"mqtt": {"topic": "out/{{.site}}", "sendSingle": true, "runAsync": true}}
                                                                             ^
            rules/a.json:9:17: warning: rule `first`: `owner` is unknown and has no effect
                    "options": {"owner": "Ada"}
                                ^
            rules/a.sql:3:15: warning: in `s`, `note` is unknown and has no effect
                    EXTRA = "{\"note\": 1}");
                              ^
            rules/a.sql:4:57: warning: in `m`, no rule writes the memory topic `plant/redings`; did you mean `plant/readings`?
                CREATE STREAM m () WITH (TYPE = "memory", DATASOURCE = "plant/redings");
                                                                        ^
            rules/a.sql:5:48: warning: in `forgetful`, `plant/readings` is an MQTT topic, but a rule writes the memory topic of that name; add TYPE="memory"
                CREATE STREAM forgetful () WITH (DATASOURCE = "plant/readings");
                                                               ^
        "#]],
    );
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
{"id": "no_sink", "sql": "SELECT * FROM s", "actions": []},
{"id": "typed", "sql": "SELECT * FROM typed WHERE temp != nil", "actions": [{"log": {}}]},
{"id": "e", "sql": "SELECT * FROM s", "actions": [{"log": {}}], "options": {"qos": "many"}}
]"#;
    let typed = "CREATE STREAM typed (temp float)";
    check(
        &[("a.sql", STREAMS), ("b.sql", typed), ("a.json", rules)],
        expect![[r#"
            rules/a.json:2:73: error: rule `a`: there is no function `rond`; did you mean `rand`?
                …"sql": "SELECT \"x\",\n ${BROOKLET_TEST_UNSET:-a + b} AS c, rond(d) FROM s", "actions": [{"log": {}}]},
                                                                             ^
            rules/a.json:3:42: error: rule `b`: expected an expression, found the end of the text
                {"id": "b", "sql": "SELECT * FROM s WHERE", "actions": [{"log": {}}]},
                                                         ^
            rules/a.json:4:65: error: rule `c`: in action 2 (mqqt), the sink type `mqqt` is not supported; the types are mqtt, memory, queue, file, log, nop, rest, websocket, sql, redis, redisPub, nats, influx, influx2, edgex, kafka, sparkplug, modbus; did you mean `mqtt`?
                …": "c", "sql": "SELECT * FROM s", "actions": [{"log": {}}, {"mqqt": {}}]},
                                                                             ^
            rules/a.json:5:98: error: rule `d`: in action 1 (mqtt), `qos` must be 0, 1 or 2, not 3
                … "actions": [{"mqtt": {"password": "*******", "topic": "t", "qos": 3}}]},
                                                                             ^
            rules/a.json:6:45: error: `actions` must list at least one sink, such as [{"log": {}}]
                {"id": "no_sink", "sql": "SELECT * FROM s", "actions": []},
                                                            ^
            rules/a.json:7:59: error: rule `typed`: there is no column `nil` in `typed`; to test for a missing value, use IS NULL or IS NOT NULL
                {"id": "typed", "sql": "SELECT * FROM typed WHERE temp != nil", "actions": [{"log": {}}]},
                                                                          ^
            rules/a.json:8:77: error: rule `e`: in the rule's options, `qos` must be one of 0, 1, 2, not "many"
                …": "SELECT * FROM s", "actions": [{"log": {}}], "options": {"qos": "many"}}
                                                                             ^
        "#]],
    );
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
            ("h.json", "// the first rule\n{}"),
            ("i.json", "{“id”: 1}"),
            ("j.proto", "message {"),
        ],
        expect![[r#"
            rules/a.sql:1:26: error: unknown option `DATASORCE`; did you mean `DATASOURCE`?
                CREATE STREAM s () WITH (DATASORCE = "in");
                                         ^
            rules/b.json:1:137: error: rule `reads_nothing`: there is no stream or table named `t`; did you mean `k`?
                …ons":[{"log":{}}],"id":"reads_nothing","sql":"SELECT * FROM t"}]
                                                                             ^
            rules/c.json:3:1: error: not a rule, a list of rules or a ruleset in JSON (remove the comma before this bracket): key must be a string
                }
                ^
            rules/d.json:1:9: error: the variable BROOKLET_TEST_UNSET is not set; set it, or write ${BROOKLET_TEST_UNSET:-default}
                {"id": "${BROOKLET_TEST_UNSET}"}
                        ^
            rules/e.sql:2:1: error: the table's key column `id` is missing; give every row a value for it
                INSERT INTO k (a) VALUES (1);
                ^
            rules/f.test:2: error: `wiat` is not a step; they are test, send, expect, wait, table, sql, start, stop, clock, zone, set; did you mean `wait`?
            rules/h.json:1:1: error: not a rule, a list of rules or a ruleset in JSON (it has no comments; give the rule a "description"): expected value
                // the first rule
                ^
            rules/i.json:1:2: error: not a rule, a list of rules or a ruleset in JSON (its strings take plain double quotes): key must be a string
                {“id”: 1}
                 ^
            rules/j.proto: error: the schema `j` does not compile: j.proto:1:9: expected an identifier, but found '{'
        "#]],
    );
}

#[test]
fn an_empty_file_is_called_that() {
    let said = transcript(&Folder::with(&[("a.json", "\n")]));
    assert!(said.contains("(the file is empty)"), "{said}");
}

#[test]
fn a_ruleset_has_its_sql_in_a_string_in_a_string() {
    let rule = json!({"sql": "SELECT \"a\" AS a, sqrr(b) FROM s", "actions": [{"log": {}}]});
    let ruleset = json!({"streams": {"s": STREAMS}, "rules": {"r": rule.to_string()}});
    check(
        &[("init.json", &format!("{ruleset:#}"))],
        expect![[r#"
        rules/init.json:3:72: error: rule `r`: there is no function `sqrr`; did you mean `sqrt`?
            …\"actions\":[{\"log\":{}}],\"sql\":\"SELECT \\\"a\\\" AS a, sqrr(b) FROM s\"}"
                                                                         ^
    "#]],
    );
}

/// Checks one file beside `STREAMS`. In `marked`, `§` stands before the place of the only diagnostic.
#[track_caller]
fn check_place(name: &str, marked: &str) {
    let (before, after) = marked.split_once('§').unwrap();
    let folder = Folder::with(&[("streams.sql", STREAMS), (name, &format!("{before}{after}"))]);
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
    let diagnostics = super::check(&folder.site).unwrap().diagnostics;
    let places: Vec<_> = diagnostics.iter().map(|it| (it.file.ends_with(name), it.line, it.column)).collect();
    assert_eq!(places, [(true, Some(line), Some(column))], "{}", transcript(&folder));
}

#[test]
fn a_property_is_told_from_others_of_its_name() {
    let rules = [
        r#""actions": [{"mqtt": {"topic": "qos", "qos": 1}}], "options": {§"qos": 7}"#,
        r#""options": {"qos": 1}, "actions": [{"mqtt": {"topic": "t", §"QoS": 7}}]"#,
        r#""actions": [{"mqtt": {"topic": "t", "qos": 1}}, {"mqtt": {"topic": "t", §"qos": 7}}]"#,
        r#""actions": [{"mqtt": {"topic": "t", §"qos": 7}, "log": {}}]"#,
        r#""actions": [{"log": {}}], "options": {"qos": 1, "deadLetter": {"mqtt": {"topic": "t", §"qos": 7}}}"#,
        r#""name": "delay", "actions": [{"log": {}}], "options": {"restartStrategy": {§"delay": "soon"}}"#,
        r#""actions": [{"log": {}}, {§"mqtt": {"qos": 1}}]"#,
    ];
    for members in rules {
        check_place("a.json", &format!(r#"{{"id": "qos", "sql": "SELECT qos FROM s",{}{members}}}"#, '\n'));
    }
}

#[test]
fn a_streams_property_is_told_from_its_columns() {
    check_place(
        "a.sql",
        r#"CREATE STREAM a () WITH (TYPE = "memory"); CREATE STREAM b (qso bigint) WITH (DATASOURCE = "qso", EXTRA = '{§"qso": 1}');"#,
    );
    check_place("a.sql", r#"CREATE STREAM b (type string) WITH (DATASOURCE = "mqqt", §TYPE = "mqqt");"#);
}

#[test]
fn a_place_is_found_in_any_form_of_file() {
    let good = r#"{"id": "a", "sql": "SELECT * FROM s", "tags": [], "actions": [{"log": {}}]}"#;
    let bad = r#"{"id": "b", "sql": "SELECT * FROM s", §"tags": 1, "actions": [{"log": {}}]}"#;
    check_place("a.json", &format!("[{good}, {bad}]"));
    check_place("a.json", &format!(r#"{{"rules": {{"a": {good}, "b": {bad}}}}}"#));
    check_place("a.json", r#"{"streams": {"a": "CREATE STREAM a ()", "b": "CREATE STREAM b () WITH (§TYP = \"x\")"}}"#);
    check_place(
        "a.json",
        r#"{"id": "g", "graph": {"nodes": {
            "in": {"type": "source", "nodeType": "mqtt", "props": {"sourceType": "stream", "sourceName": "s"}},
            "one": {"type": "sink", "nodeType": "mqtt", "props": {"topic": "t", "qos": 1}},
            "two": {"type": "sink", "nodeType": "mqtt", "props": {"topic": "t", §"qos": 7}}},
            "topo": {"sources": ["in"], "edges": {"in": ["one", "two"]}}}}"#,
    );
}

#[test]
fn wide_characters_take_two_cells_and_one_column() {
    let rule = r#"{"id": "r", "sql": "SELECT '冷库温度' AS a, rond(b) FROM s", "actions": [{"log": {}}]}"#;
    check(
        &[("a.sql", STREAMS), ("a.json", rule)],
        expect![[r#"
            rules/a.json:1:41: error: rule `r`: there is no function `rond`; did you mean `rand`?
                {"id": "r", "sql": "SELECT '冷库温度' AS a, rond(b) FROM s", "actions": [{"log": {}}]}
                                                            ^
        "#]],
    );
}

#[test]
#[cfg(feature = "javascript")]
fn a_script_is_checked_however_it_was_saved_and_its_callers_are_not_blamed() {
    let rule = json!({"id": "r", "sql": "SELECT twice(n) AS n FROM s", "actions": [{"log": {}}]}).to_string();
    let folder = Folder::with(&[("s.sql", STREAMS), ("r.json", &rule)]);
    for (form, bytes) in saved_forms("// é\nfunction twice(n) {\n  return `${n}${n}`;\n}\n") {
        folder.write("twice.js", bytes);
        assert_eq!(transcript(&folder), "", "{form}");
    }
    folder.write("twice.js", "function twice(n) {\n  return n *;\n}\n");
    let problems = transcript(&folder);
    assert!(problems.starts_with("rules/twice.js:2:") && !problems.contains("r.json"), "{problems}");
}
