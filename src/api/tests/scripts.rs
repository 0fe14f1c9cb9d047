//! JavaScript functions: their routes, their files, and the rules that call them.

use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered};
use super::rule_files::save;

const STREAM: &str = r#"CREATE STREAM s () WITH (DATASOURCE="in");"#;

fn times(factor: i64) -> String {
    format!("function myScale(n) {{ return Number(`${{n}}`) * {factor} }}")
}

fn definition(factor: i64) -> Json {
    json!({"id": "myScale", "description": "Scales", "script": times(factor), "isAgg": false})
}

fn rule(sql: &str) -> Json {
    json!({"id": "r", "sql": sql, "actions": [mqtt("out")]})
}

async fn output(gateway: &Gateway, rows: std::ops::Range<i64>) -> Json {
    gateway.publish("in", numbered(rows)).await;
    gateway.take("out").into()
}

#[tokio::test(start_paused = true)]
async fn a_function_is_stored_called_replaced_and_dropped() {
    let mut gateway = Gateway::start().await;
    gateway.sql(STREAM).await;
    let created = gateway.http("POST /udf/javascript", definition(2)).await;
    assert_eq!((created.status, created.text.as_str()), (201, "javascript function myScale is created"));
    gateway.sql("CREATE VIEW v AS SELECT myScale(n) FROM s").await;
    gateway.ok("POST /rules", rule("SELECT * FROM v")).await;
    assert_eq!(output(&gateway, 3..4).await, json!([{"myScale": 6}]));

    let updated = gateway.http("PUT /udf/javascript/myScale", definition(3)).await;
    assert_eq!(updated.text, "javascript function myScale is updated");
    assert_eq!(output(&gateway, 3..4).await, json!([{"myScale": 9}]));
    gateway.restart().await;
    assert_eq!(output(&gateway, 4..5).await, json!([{"myScale": 12}]));
    assert_eq!(gateway.get("/udf/javascript").await, json!(["myScale"]));
    assert_eq!(gateway.get("/udf/javascript/myScale").await, definition(3));

    for (call, body, expected) in [
        ("POST /udf/javascript", definition(2), "already exists"),
        ("POST /udf/javascript", json!({"id": "f", "script": "function g() {}"}), "no function `f`"),
        ("POST /udf/javascript", json!({"id": "f", "script": "\nfunction f( {"}), "(line 2)"),
        ("POST /udf/javascript", json!({"id": "a-b", "script": ""}), "letters, digits"),
        ("POST /udf/javascript", json!({"id": "abs", "script": "function abs() {}"}), "built-in"),
        ("PUT /udf/javascript/other", definition(2), "must be \"other\""),
        ("DELETE /udf/javascript/myScale", Json::Null, "is called by rules (r)"),
        ("GET /udf/javascript/myScal", Json::Null, "did you mean `myScale`?"),
    ] {
        let message = gateway.refusal(call, body).await;
        assert!(message.contains(expected), "{call}: {message}");
    }
    gateway.ok("DELETE /rules/r", Json::Null).await;
    gateway.ok("DELETE /udf/javascript/myScale", Json::Null).await;
    gateway.restart().await;
    assert_eq!(gateway.get("/udf/javascript").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_gets_each_argument_as_an_array() {
    let gateway = Gateway::start().await;
    gateway.sql(STREAM).await;
    let pair = json!({"id": "pair", "script": "const pair = (a, b) => [a, b]", "isAgg": true});
    gateway.ok("POST /udf/javascript", pair).await;
    gateway.ok("POST /rules", rule("SELECT pair(n, n + 10) AS p, count(*) AS c FROM s GROUP BY COUNTWINDOW(2)")).await;
    assert_eq!(
        output(&gateway, 0..4).await,
        json!([{"p": [[0, 1], [10, 11]], "c": 2}, {"p": [[2, 3], [12, 13]], "c": 2}])
    );

    gateway.ok("POST /udf/javascript", definition(1)).await;
    gateway.rule("sum", "SELECT sum(myScale(n)) FROM s GROUP BY COUNTWINDOW(2)", mqtt("sum"), json!({})).await;
    let as_aggregate = json!({"script": times(1), "isAgg": true});
    assert!(gateway.refusal("PUT /udf/javascript/myScale", as_aggregate).await.contains("`sum`"));
}

#[tokio::test(start_paused = true)]
async fn a_row_on_which_the_script_fails_is_the_only_one_lost() {
    let gateway = Gateway::start().await;
    gateway.sql(STREAM).await;
    let script = "function odd(n) { if (n == 1) throw new Error('one'); while (n == 2); return n == 3 ? odd(n) : n }";
    gateway.ok("POST /udf/javascript", json!({"id": "odd", "script": script})).await;
    gateway.ok("POST /rules", rule("SELECT odd(n) AS n FROM s")).await;
    assert_eq!(output(&gateway, 0..5).await, json!([{"n": 0}, {"n": 4}]));
    assert_eq!(gateway.status("r").await["status"], "running");
}

#[tokio::test(start_paused = true)]
async fn a_script_cannot_keep_more_than_the_memory_budget_has() {
    let gateway = Gateway::with_limits(Limits { memory_bytes: Some(16 << 20), ..Limits::default() }).await;
    gateway.sql(STREAM).await;
    let script = "var kept = []; function keep(n) { return kept.push(new Uint8Array(n ? 1 : 20e6)) }";
    gateway.ok("POST /udf/javascript", json!({"id": "keep", "script": script})).await;
    gateway.ok("POST /rules", rule("SELECT n, keep(n) AS kept FROM s")).await;
    assert_eq!(output(&gateway, 0..3).await, json!([{"n": 1, "kept": 1}, {"n": 2, "kept": 2}]));
    assert!(gateway.get("/rules/r/errors").await.to_string().contains("`limits.memory_bytes`"));
}

#[tokio::test(start_paused = true)]
async fn a_bundle_carries_the_scripts_that_its_rules_call() {
    let gateway = Gateway::start().await;
    gateway.sql(STREAM).await;
    gateway.ok("POST /udf/javascript", definition(2)).await;
    gateway.ok("POST /udf/javascript", json!({"id": "idle", "script": "function idle() {}"})).await;
    gateway.ok("POST /rules", rule("SELECT myscale(n) AS n FROM s")).await;
    assert_eq!(gateway.get("/data/export").await["scripts"].as_object().unwrap().len(), 2);
    let bundle = gateway.ok("POST /data/export", json!(["r"])).await;
    assert_eq!(serde_json::from_str::<Json>(bundle["scripts"]["myScale"].as_str().unwrap()).unwrap(), definition(2));

    let other = Gateway::start().await;
    other.ok("POST /udf/javascript", json!({"id": "old", "script": "function old() {}"})).await;
    other.ok("POST /data/import", json!({"content": bundle.to_string()})).await;
    assert_eq!(other.get("/udf/javascript").await, json!(["myScale"]));
    assert_eq!(output(&other, 2..3).await, json!([{"n": 4}]));
}

#[tokio::test(start_paused = true)]
async fn a_file_declares_the_function_of_its_name() {
    let mut gateway = Gateway::start().await;
    let caller = rule("SELECT myscale(n) AS n FROM s").to_string();
    assert_eq!(save(&gateway, &[("a.json", &caller), ("s.sql", STREAM), ("myScale.js", &times(2))]).await, "");
    assert_eq!(output(&gateway, 1..2).await, json!([{"n": 2}]));
    assert!(gateway.refusal("PUT /udf/javascript/myScale", definition(9)).await.contains("rule file myScale.js"));

    assert_eq!(save(&gateway, &[("myScale.js", ""), ("lib/myScale.js", &times(3))]).await, "");
    assert_eq!(output(&gateway, 1..2).await, json!([{"n": 3}]));
    assert!(save(&gateway, &[("a/myScale.js", &times(4))]).await.starts_with("a/myScale.js: "));

    let problems = save(&gateway, &[("a/myScale.js", ""), ("lib/myScale.js", "\nfunction myScale( {")]).await;
    assert!(problems.starts_with("lib/myScale.js:2: "), "{problems}");
    gateway.restart().await;
    assert_eq!(output(&gateway, 1..2).await, json!([{"n": 3}]));

    assert!(save(&gateway, &[("lib/myScale.js", "")]).await.contains("stays while rule `r` uses it"));
    assert_eq!(output(&gateway, 1..2).await, json!([{"n": 3}]));
    assert_eq!(save(&gateway, &[("a.json", "")]).await, "");
    assert_eq!(gateway.get("/udf/javascript").await, json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_makers_codec_and_an_aggregate_can_be_files() {
    let gateway = Gateway::start().await;
    let codec = "function decodeUplink(input) { level = input.bytes[1]; return {data: {level, port: input.fPort}} }";
    let tally = "// isAgg\nfunction tally(all) { return all.length }";
    let caller = rule("SELECT extract(EM300_TH('AQI=', n)) FROM s").to_string();
    assert_eq!(
        save(&gateway, &[("r.json", &caller), ("s.sql", STREAM), ("em300-th.js", codec), ("tally.js", tally)]).await,
        ""
    );
    assert_eq!(output(&gateway, 85..86).await, json!([{"level": 2, "port": 85}]));
    assert_eq!(gateway.get("/udf/javascript/tally").await["isAgg"], true);
}

#[tokio::test(start_paused = true)]
async fn apply_sends_scripts_and_prunes_them() {
    let gateway = Gateway::start().await;
    let caller = rule("SELECT myscale(n) AS n FROM s").to_string();
    for factor in [2, 3] {
        let files = json!({"r.json": caller, "s.sql": STREAM, "myScale.js": times(factor)});
        assert_eq!(gateway.ok("POST /apply", json!({"files": files})).await["changes"][0]["object"], "script");
        assert_eq!(output(&gateway, 1..2).await, json!([{"n": factor}]));
    }
    let without_script = json!({"files": {"r.json": caller, "s.sql": STREAM}, "prune": true});
    assert!(gateway.refusal("POST /apply", without_script).await.contains("is called by rules (r)"));
    gateway.ok("POST /apply", json!({"files": {"s.sql": STREAM}, "prune": true})).await;
    assert_eq!(gateway.get("/udf/javascript").await, json!([]));
}
