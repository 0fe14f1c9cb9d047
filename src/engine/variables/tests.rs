use brooklet_sql::unquote;
use serde_json::json;

use super::*;

const AWKWARD: &str = "a' OR \"b\" = 'b\\t\n-- /*";

fn variable(name: &str) -> Option<String> {
    let values = [("LIMIT", "30"), ("TEXT", AWKWARD), ("NAME", "O'Neil"), ("TICK", "a`b"), ("EMPTY", "")];
    values.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

fn filled(text: &str, syntax: Syntax) -> Result<String, (usize, String)> {
    fill_in(text, syntax, &variable).map(|filled| filled.text)
}

/// The content of the string that `statement` ends in, which starts at its first quote.
fn last_string(statement: &str) -> String {
    unquote(&statement[statement.find(['\'', '"']).unwrap()..]).expect(statement)
}

fn parsed(text: &str) -> Json {
    serde_json::from_str(text).expect(text)
}

#[test]
fn a_value_is_text_in_json_and_in_sql() {
    let json = filled(r#"{"it's": ${LIMIT}, "q\"": "${TEXT}"}"#, Syntax::Json).unwrap();
    assert_eq!(parsed(&json), json!({"it's": 30, "q\"": AWKWARD}));
    let sql = filled("-- it's ${UNSET}\n/* ${UNSET} */ VALUES ('${NAME}', `it's`, ${LIMIT})", Syntax::Sql).unwrap();
    assert_eq!(sql, "-- it's ${UNSET}\n/* ${UNSET} */ VALUES ('O\\'Neil', `it's`, 30)");
    assert!(filled("SELECT `${TICK}`", Syntax::Sql).unwrap_err().1.contains("TICK holds a backtick"));
}

#[test]
fn a_value_is_text_in_sql_that_json_holds() {
    for sql in ["a = '${TEXT}'", "a > ${LIMIT} AND b = \"${TEXT}\""] {
        let rule = json!({"sql": sql, "graph": {"nodes": {"n": {"props": {"expr": sql, "cases": ["a", sql]}}}}});
        let ruleset = json!({"streams": {"s": sql}, "rules": {"sql": rule.to_string(), "plain": rule}});
        let ruleset = fill_in_json(&ruleset, &variable).unwrap();
        assert_eq!(last_string(ruleset["streams"]["s"].as_str().unwrap()), AWKWARD);
        for rule in [&parsed(ruleset["rules"]["sql"].as_str().unwrap()), &ruleset["rules"]["plain"]] {
            for path in ["/sql", "/graph/nodes/n/props/expr", "/graph/nodes/n/props/cases/1"] {
                assert_eq!(last_string(rule.pointer(path).unwrap().as_str().unwrap()), AWKWARD, "{path}");
            }
        }
    }
}

#[test]
fn a_value_is_text_in_json_that_a_string_holds() {
    for extra in [r#"EXTRA='{"a": "it''s", "p": "${TEXT}"}'"#, r#"EXTRA="{\"q\": ${LIMIT}, \"p\": \"${TEXT}\"}""#] {
        assert_eq!(parsed(&last_string(&filled(extra, Syntax::Sql).unwrap()))["p"], AWKWARD);
        let ruleset = fill_in_json(&json!({"tables": {"t": extra}}), &variable).unwrap();
        assert_eq!(parsed(&last_string(ruleset["tables"]["t"].as_str().unwrap()))["p"], AWKWARD);
    }
    let props = json!({"body": r#"{"p": "${TEXT}"}"#, "note": r#"[warning] "${TEXT}""#});
    let props = fill_in_json(&props, &variable).unwrap();
    assert_eq!(parsed(props["body"].as_str().unwrap())["p"], AWKWARD);
    assert_eq!(props["note"], format!("[warning] \"{AWKWARD}\""));
}

#[test]
fn a_value_is_text_in_the_query_of_a_database() {
    let source = filled("SOURCE(MYSQL(WHERE 'name = ''${NAME}'''", Syntax::Sql).unwrap();
    assert_eq!(last_string(&source), "name = 'O''Neil'");
    let props = |name: &str| json!({"templateSql": format!("WHERE a = '${{{name}}}'")});
    assert_eq!(fill_in_json(&props("NAME"), &variable).unwrap()["templateSql"], "WHERE a = 'O''Neil'");
    assert!(fill_in_json(&props("TEXT"), &variable).unwrap_err().contains("holds a backslash"));
}

#[test]
fn defaults_stand_in_for_unset_and_empty_variables() {
    let text = filled("${UNSET:-a/b} ${EMPTY:-c} [${EMPTY}] ${LIMIT:-1} $${LIMIT} $x", Syntax::Json).unwrap();
    assert_eq!(text, "a/b c [] 30 ${LIMIT} $x");
    let (place, message) = filled("ab ${UNSET}", Syntax::Json).unwrap_err();
    assert_eq!((place, &*message), (3, "the variable UNSET is not set; set it, or write ${UNSET:-default}"));
    assert_eq!(filled("${LIMIT", Syntax::Sql).unwrap_err().0, 0);
}

#[test]
fn each_part_of_a_document_is_known_as_it_was_written() {
    let text = r#"["${TEXT}", {"n": ${LIMIT}, "a": "${NAME}${EMPTY}"}, {"b": 1}]"#;
    let filled = fill_in(text, Syntax::Json, &variable).unwrap();
    let written = |start: &str| {
        let start = filled.text.find(start).unwrap();
        filled.written_at(start..start + filled.text[start..].find('}').unwrap() + 1)
    };
    let first = written("{\"n\"").unwrap();
    assert_eq!(first.text, r#"{"n": 30, "a": "${NAME}${EMPTY}"}"#);
    assert_eq!(Vec::from_iter(first.values.keys()), ["EMPTY", "NAME"]);
    assert_eq!(written("{\"b\""), None);
}
