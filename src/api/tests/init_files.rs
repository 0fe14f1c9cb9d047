//! `init.json`, and the ways in which projects that use eKuiper write their rules.

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered};
use super::rule_files::save;

const DEMO: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#;

/// With the rules as strings that have no id.
fn ruleset(stream: &str, rules: &[(&str, Json)]) -> String {
    let rules: Json = rules.iter().map(|(id, rule)| (*id, rule.to_string())).collect();
    json!({"streams": {"demo": stream}, "tables": {}, "rules": rules}).to_string()
}

fn rule(sql: &str) -> Json {
    json!({"sql": sql, "actions": [mqtt("out")]})
}

async fn loaded(stream: &str, rule: Json) -> Gateway {
    let gateway = Gateway::start().await;
    assert_eq!(save(&gateway, &[("init.json", &ruleset(stream, &[("only", rule)]))]).await, "");
    gateway
}

async fn output(stream: &str, rule: Json, rows: impl IntoIterator<Item = Json>) -> Vec<Json> {
    let gateway = loaded(stream, rule).await;
    gateway.publish("in", rows).await;
    gateway.take("out")
}

async fn ids(gateway: &Gateway) -> Vec<Json> {
    gateway.get("/rules").await.as_array().unwrap().iter().map(|rule| rule["id"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn it_is_imported_once_for_each_change_and_owns_nothing() {
    for place in ["init.json", "rules/init.json"] {
        let mut gateway = Gateway::start().await;
        let all = rule("SELECT * FROM demo");
        let path = gateway.path(place);
        std::fs::create_dir_all(gateway.path("rules")).unwrap();
        std::fs::write(&path, ruleset(DEMO, &[("a", all.clone()), ("b", all.clone())])).unwrap();
        gateway.restart().await;
        gateway.ok("DELETE /rules/a", Json::Null).await;
        gateway.restart().await;
        assert_eq!(ids(&gateway).await, ["b"]);
        std::fs::write(&path, ruleset(DEMO, &[("c", all)])).unwrap();
        gateway.restart().await;
        assert_eq!(ids(&gateway).await, ["b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_item_is_skipped_and_named() {
    let gateway = Gateway::start().await;
    let price = json!({"sql": "SELECT n FROM demo", "actions": [{"log": {"dataTemplate": "${{len .}}"}}]});
    let rules = [("lost", rule("SELECT * FROM nowhere")), ("price", price), ("unset", rule("SELECT ${NOT_SET_HERE}"))];
    let problems = save(&gateway, &[("init.json", &ruleset(DEMO, &rules))]).await;
    assert!(problems.contains("skipped lost") && problems.contains("NOT_SET_HERE is not set"), "{problems}");
    assert_eq!((ids(&gateway).await, save(&gateway, &[]).await), (vec![json!("price")], problems));
    let with_script = json!({"rules": {}, "scripts": {"area": "{}"}}).to_string();
    assert!(save(&gateway, &[("init.json", &with_script)]).await.contains("skipped area in scripts: a ruleset cannot"));
    assert!(save(&gateway, &[("init.json", "{")]).await.contains("not a ruleset"));
    assert!(save(&gateway, &[("init.json", "// line 1\n{}")]).await.contains("it has no comments"));
    assert_eq!(save(&gateway, &[("init.json", "")]).await, "");
}

#[tokio::test(start_paused = true)]
async fn it_and_the_rule_files_may_need_each_other() {
    let gateway = Gateway::start().await;
    let mut filed = rule("SELECT * FROM demo");
    filed["id"] = "filed".into();
    let init = ruleset(DEMO, &[("first", rule("SELECT * FROM other"))]);
    let files = [("init.json", &*init), ("a.json", &filed.to_string()), ("b.sql", &DEMO.replace("demo", "other"))];
    assert_eq!(save(&gateway, &files).await, "");
    assert_eq!(ids(&gateway).await, ["filed", "first"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_a_string_whose_key_is_its_id() {
    assert_eq!(loaded(DEMO, rule("SELECT * FROM demo")).await.get("/rules/only").await["id"], "only");
}

#[tokio::test(start_paused = true)]
async fn statements_have_trailing_marks_and_either_case() {
    for format in ["JSON", "json"] {
        let stream = format!(
            r#"create stream demo (at datetime) WITH (DATASOURCE="in", FORMAT="{format}", TIMESTAMP_FORMAT="ISO8601",);"#
        );
        let rows = output(&stream, rule("SELECT hour(at) AS h FROM demo;"), [json!({"at": "2024-06-10T15:00:00Z"})]);
        assert_eq!(rows.await, [json!({"h": 15})]);
    }
}

#[tokio::test(start_paused = true)]
async fn options_are_empty_null_retired_or_durations_of_either_form() {
    let mut rule = rule("SELECT n FROM demo");
    rule["options"] =
        json!({"runAsync": true, "cron": "", "qos": null, "lateTolerance": "1s", "checkpointInterval": 5000});
    let blanks = json!({"topic": "out", "sendSingle": true, "dataTemplate": "", "fields": null, "runAsync": false});
    rule["actions"] = json!([{"mqtt": blanks}]);
    assert_eq!(output(DEMO, rule, numbered(0..1)).await, numbered(0..1));
}

#[tokio::test(start_paused = true)]
async fn strings_take_either_quotes_and_keywords_name_columns() {
    let sql = r#"SELECT timestamp, date, value, partition, offset FROM demo WHERE date = 'today' OR date = "now""#;
    let row = |date| json!({"timestamp": 1, "date": date, "value": 2, "partition": 3, "offset": 4});
    assert_eq!(output(DEMO, rule(sql), ["today", "then", "now"].map(row)).await, ["today", "now"].map(row));
}

#[tokio::test(start_paused = true)]
async fn an_alias_shadows_its_input_and_is_read_by_having_beside_an_ungrouped_column() {
    let sql = "SELECT site, avg(temperature) AS temperature FROM demo GROUP BY COUNTWINDOW(2) HAVING temperature > 1";
    let row = |temperature| json!({"site": "a", "temperature": temperature});
    assert_eq!(output(DEMO, rule(sql), [0, 1, 2, 4].map(row)).await, [row(3)]);
}

#[tokio::test(start_paused = true)]
async fn brokers_and_client_ids_have_several_spellings() {
    let spellings = ["tcp://", "mqtt://", "ssl://", ""].into_iter().zip(["clientId", "clientid"].into_iter().cycle());
    let uplink = |(scheme, id): (&str, &str)| json!({"mqtt": {"server": format!("{scheme}cloud.example:1883"), "topic": "up", id: "a"}});
    let actions: Json = spellings.map(uplink).collect();
    let gateway = loaded(DEMO, json!({"sql": "SELECT * FROM demo", "actions": actions, "triggered": false})).await;
    assert_eq!(gateway.status("only").await["warnings"], Json::Null);
}

#[tokio::test(start_paused = true)]
async fn a_script_polls_then_puts_bodies_with_unrelated_keys() {
    let gateway = Gateway::start().await;
    let mut rule = rule("SELECT n FROM demo");
    assert!(gateway.get("/").await["version"].is_string());
    assert_eq!(gateway.get("/streams").await, json!([]));
    gateway.ok("POST /streams", json!({"sql": DEMO, "name": "demo"})).await;
    rule["owner"] = "night shift".into();
    gateway.ok("PUT /rules/new", rule).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(gateway.take("out"), numbered(0..1));
}
