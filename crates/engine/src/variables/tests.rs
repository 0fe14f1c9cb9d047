use brooklet_sql::unquote;
use serde_json::json;

use super::*;

const AWKWARD: &str = "a' OR \"b\" = 'b\\t\n-- /*";

fn variable(name: &str) -> Option<String> {
    let values = [("LIMIT", "30"), ("TEXT", AWKWARD), ("NAME", "O'Neil"), ("TICK", "a`b"), ("EMPTY", "")];
    values.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

fn filled(text: &str, syntax: Syntax) -> Result<String, (usize, String)> {
    fill_in(text, syntax, &variable).map(|filled| filled.text).map_err(|(place, error)| (place, error.to_string()))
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
    assert!(fill_in_json(&props("TEXT"), &variable).unwrap_err().to_string().contains("holds a backslash"));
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

fn filled_with(document: &Json, value: &str) -> Json {
    let variable = |name: &str| Some(if name == "BASE" { "http://h:1/api" } else { value }.to_owned());
    fill_in_json(document, &variable).unwrap()
}

#[test]
fn a_value_stays_in_its_part_of_a_url() {
    for (url, value, expected) in [
        ("http://h/?k=${V}&y=1", "ü&x y#q+r%", "http://h/?k=%C3%BC%26x%20y%23q%2Br%25&y=1"),
        ("${BASE}/${V}?y=1", "a/b?c#{{.id}}", "http://h:1/api/a/b%3Fc%23%7B%7B.id%7D%7D?y=1"),
        ("http://h/{{.id}}?a={{.a}}&k=${V}", "a%2Bb&", "http://h/{{.id}}?a={{.a}}&k=a%2Bb%26"),
        ("http://h/?${V}", "a=1&b=2", "http://h/?a=1&b=2"),
        ("postgres://me:${V}@h/d", "p/#@", "postgres://me:p%2F%23%40@h/d"),
        ("${V}", "http://h/{{.id}}?a=1&b=2", "http://h/{{.id}}?a=1&b=2"),
        ("http://${V}/x", "h:80/api", "http://h:80/api/x"),
        ("sqlite://data/${V}", "Köln 1.db", "sqlite://data/Köln 1.db"),
    ] {
        assert_eq!(filled_with(&json!({"url": url}), value)["url"], expected);
    }
    let streams = |path: &str, topic: &str| {
        json!({"streams": {
            "a": format!("CREATE STREAM a () WITH (DATASOURCE='/{path}', TYPE='httppull')"),
            "b": format!("CREATE STREAM b () WITH (DATASOURCE='/{topic}')"),
            "c": format!(r#"CREATE STREAM c () WITH (TYPE='websocket', EXTRA='{{"url":"ws://h/{path}"}}')"#),
            "d": format!("CREATE DICTIONARY d (a int) SOURCE(HTTP(URL 'http://h/{path}'))"),
        }})
    };
    assert_eq!(filled_with(&streams("${V}", "${V}"), "a/#"), streams("a/%23", "a/#"));
}

#[test]
fn a_value_is_no_template_unless_it_is_the_whole_property() {
    use brooklet_codec::{Input, Template};

    let render = |template: &Json| {
        let template = Template::parse(template.as_str().unwrap(), &Default::default(), &jiff::tz::TimeZone::UTC);
        let row = brooklet_core::data::Row::from_pairs([("id", "7".into())]);
        let mut text = String::new();
        template.unwrap().render(Input::Row(row.view()), 0, &mut text).unwrap();
        text
    };
    let props = json!({
        "headers": {"A": "Bearer ${V}", "B": "{${V}{{.id}}"}, "topic": "a/${V}", "password": "x${V}",
        "dataTemplate": r#"{"body": "x${V}", "id": "{{.id}}"}"#,
    });
    for value in ["ab{{.id}}cd", "SEK{{p\"w`", "{", "{{{"] {
        let filled = filled_with(&json!({"actions": [{"rest": props}]}), value);
        let filled = &filled["actions"][0]["rest"];
        assert_eq!(render(&filled["headers"]["A"]), format!("Bearer {value}"));
        assert_eq!(render(&filled["headers"]["B"]), format!("{{{value}7"));
        assert_eq!(render(&filled["topic"]), format!("a/{value}"));
        assert_eq!(parsed(&render(&filled["dataTemplate"])), json!({"body": format!("x{value}"), "id": "7"}));
        assert_eq!(filled["password"], format!("x{value}"));
    }
    for (value, expected) in [("id {{.id}}", "id 7"), ("SEK{{pw", "SEK{{pw")] {
        assert_eq!(render(&filled_with(&json!({"headers": {"A": "${V}"}}), value)["headers"]["A"]), expected);
    }
}
