use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use brooklet_engine::variables::{Syntax, fill_in};
use expect_test::expect_file;
use serde_json::{Value as Json, json};

use super::properties::{OPTIONS, TOLERATED_OPTIONS, TOLERATED_PROPERTIES};
use crate::offline::check::check;
use crate::offline::fixture::Folder;
use crate::rule_files::{Checked, Listing};

const STREAM: &str = r#"CREATE STREAM s () WITH (DATASOURCE = "in");"#;

static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let mut compiler = Compiler::new();
    compiler.add_resource("urn:brooklet:rules", super::document()).unwrap();
    let mut schemas = Schemas::new();
    let index = compiler.compile("urn:brooklet:rules", &mut schemas).unwrap();
    (schemas, index)
});

fn validate(file: &Json) -> Result<(), String> {
    let (schemas, index) = &*SCHEMA;
    schemas.validate(file, *index).map_err(|error| format!("{error:#}"))
}

fn rule(action: Json, options: Json) -> Json {
    json!({"id": "r", "sql": "SELECT * FROM s", "actions": [action], "options": options})
}

fn graph(sink_type: &str, props: Json) -> Json {
    let nodes = json!({
        "in": {"type": "source", "nodeType": "mqtt", "props": {"sourceName": "s", "sourceType": "stream"}},
        "out": {"type": "sink", "nodeType": sink_type, "props": props, "ui": {"x": 1}},
    });
    json!({"id": "r", "graph": {"nodes": nodes, "topo": {"sources": ["in"], "edges": {"in": ["out"]}}}})
}

fn checked(file: &Json) -> Checked {
    check(&Folder::with(&[("s.sql", STREAM), ("r.json", &file.to_string())]).site).unwrap()
}

fn files_in(folder: &str, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
    Listing::matching(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), is_wanted).files
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "json") && !path.ends_with(super::FILE_NAME)
}

#[test]
fn the_committed_copy_is_current() {
    expect_file!["../../rules/brooklet.schema.json"].assert_eq(&super::text());
}

#[test]
fn every_shape_that_loads_is_accepted() {
    let plain = rule(json!({"log": {}}), json!({}));
    let unnamed = json!({"sql": "SELECT * FROM s", "actions": [{"log": null, "nop": {}}]});
    for file in [
        json!([]),
        json!([plain]),
        json!([plain.to_string()]),
        json!({"$schema": "brooklet.schema.json", "rules": {"r": unnamed, "text": unnamed.to_string()}}),
        json!({"streams": {"t": "CREATE STREAM t () WITH (DATASOURCE = \"t\")"}, "tables": null, "sourceConfig": {}}),
        json!({"$schema": "brooklet.schema.json", "id": 7, "sql": "SELECT * FROM s", "actions": [{"log": {}}]}),
        json!({"ID": "r", "Sql": "SELECT * FROM s", "ACTIONS": [{"log": {}}], "options": "", "description": ["a"]}),
        rule(json!({"mqtt": {"TOPIC": "out", "qos": "1", "retained": " True", "sendsingle": true}}), json!(null)),
        rule(json!({"mqtt": {"topic": 5, "qos": "${QOS:-1}", "retained": "${KEEP:-false}", "fields": ""}}), json!({})),
        rule(json!({"${SINK:-log}": {"${FLAG:-sendSingle}": true}}), json!({"bufferLength": 8.0, "sendError": null})),
        rule(json!({"log": {}}), json!({"deadLetter": "failed", "restartStrategy": {"Attempts": "3", "delay": "1m"}})),
        rule(json!({"log": {}}), json!({"deadLetter": {"memory": {"topic": "failed"}}})),
        graph("mqtt", json!({"topic": "out"})),
    ] {
        let diagnostics = checked(&file).diagnostics;
        assert!(diagnostics.is_empty(), "{file}: {diagnostics:?}");
        assert_eq!(validate(&file), Ok(()), "{file}");
    }
}

#[test]
fn a_slip_is_flagged_in_every_shape_of_file() {
    let log = || json!({"log": {}});
    for (rule, place) in [
        (rule(json!({"mqqt": {}}), json!({})), "mqqt"),
        (rule(json!({"MQTT": {}}), json!({})), "MQTT"),
        (rule(json!({"mqtt": {"topik": "a"}}), json!({})), "topik"),
        (rule(json!({"mqtt": {"send_single": true}}), json!({})), "send_single"),
        (rule(json!({"memory": {"topic": "a", "retained": true}}), json!({})), "retained"),
        (rule(json!({"mqtt": {"sendSingle": "yes"}}), json!({})), "sendSingle"),
        (rule(json!({"mqtt": {"fields": "a,b"}}), json!({})), "fields"),
        (rule(json!("log"), json!({})), "actions/0"),
        (rule(log(), json!({"isEventTme": true})), "isEventTme"),
        (rule(log(), json!({"lateTolerance": "soon"})), "lateTolerance"),
        (rule(log(), json!({"restartStrategy": {"atempts": 1}})), "atempts"),
        (rule(log(), json!({"deadLetter": {"memory": {"topc": "a"}}})), "topc"),
        (json!({"id": "r", "sql": "SELECT * FROM s", "actions": [log()], "optoins": {}}), "optoins"),
        (graph("mqtt", json!({"topik": "out"})), "topik"),
        (graph("mqqt", json!({})), "nodeType"),
    ] {
        for file in [json!([rule]), json!({"rules": {"r": rule}}), rule] {
            assert!(validate(&file).is_err_and(|error| error.contains(place)), "{file}");
        }
    }
}

#[test]
fn a_property_that_one_type_of_action_disregards_is_accepted_there_alone() {
    let file = |sink_type: &str| rule(json!({sink_type: {"checkInterval": 1000}}), json!({}));
    assert_eq!(validate(&file("file")), Ok(()));
    assert!(validate(&file("mqtt")).is_err());
}

#[test]
fn the_examples_are_accepted() {
    let paths = [files_in("rules", is_json), files_in("examples", is_json)].concat();
    assert!(paths.len() > 5, "{paths:?}");
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        // A variable outside a string is not JSON until it is filled in.
        let filled = || fill_in(&text, Syntax::Json, &|_| Some("1".to_owned())).unwrap().text;
        let file: Json = serde_json::from_str(&text).or_else(|_| serde_json::from_str(&filled())).unwrap();
        assert_eq!(validate(&file), Ok(()), "{}", path.display());
    }
}

#[test]
fn the_rules_of_the_cases_are_accepted_unless_the_loader_has_a_word_about_them() {
    let mut accepted = 0;
    for path in files_in("tests/cases", is_json) {
        let cases: Vec<Json> = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        for case in cases.iter().filter(|case| case["expect"].get("refused").is_none()) {
            let mut rules = case["rules"].as_array().cloned().unwrap_or_default();
            rules.push(rule(json!({"mqtt": case["sink"]}), case["options"].clone()));
            for rule in rules {
                let Err(error) = validate(&rule) else {
                    accepted += 1;
                    continue;
                };
                let mut on_known_stream = rule.clone();
                on_known_stream["sql"] = json!("SELECT * FROM s");
                let diagnostics = checked(&on_known_stream).diagnostics;
                assert!(diagnostics.iter().any(|it| it.message.contains("is unknown")), "{}: {error}", case["name"]);
            }
        }
    }
    assert!(accepted > 500, "{accepted}");
}

/// The engine's readers declare no names, so the candidates are those of the schema and the manual's words in camel case.
#[test]
fn the_schema_and_the_engine_know_the_same_options_and_common_properties() {
    let pages = files_in("docs", |path| path.extension().is_some_and(|it| it == "md"));
    let manual: String = pages.iter().map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let is_camel_case = |word: &&str| {
        word.starts_with(|it: char| it.is_ascii_lowercase())
            && word.chars().all(|it| it.is_ascii_alphabetic())
            && word.chars().any(|it| it.is_ascii_uppercase())
    };
    let mut names: BTreeSet<&str> = manual.split('`').filter(is_camel_case).collect();
    names.extend(super::common_properties().chain(OPTIONS).map(|property| property.name));
    names.extend(TOLERATED_OPTIONS.iter().chain(TOLERATED_PROPERTIES).copied());

    let as_option = |name: &str, value: Json| rule(json!({"log": {}}), json!({name: value}));
    // This format reads the most properties.
    let as_property = |name: &str, value: Json| rule(json!({"nop": {"format": "influx", name: value}}), json!({}));
    for rule_with in [&as_option as &dyn Fn(&str, Json) -> Json, &as_property] {
        let numbered = names.iter().enumerate().map(|(number, name)| {
            let mut rule = rule_with(name, json!(1));
            rule["id"] = json!(format!("r{number}"));
            rule
        });
        let diagnostics = checked(&numbered.collect::<Json>()).diagnostics;
        for name in &names {
            let is_unknown = diagnostics.iter().any(|it| it.message.contains(&format!("`{name}` is unknown")));
            assert_eq!(validate(&rule_with(name, Json::Null)).is_err(), is_unknown, "{name}");
        }
    }
}

#[test]
fn the_schema_is_no_rule_file_under_any_name() {
    let schema = super::text();
    let file = rule(json!({"log": {}}), json!({})).to_string();
    let files = [("s.sql", STREAM), ("r.schema.json", &file), (super::FILE_NAME, &schema), ("other.json", &schema)];
    let checked = check(&Folder::with(&files).site).unwrap();
    assert!(checked.diagnostics.is_empty(), "{:?}", checked.diagnostics);
    assert_eq!(checked.rules, 1);
}
