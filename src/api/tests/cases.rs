//! Runs the case files in `tests/cases`, whose README gives the format.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use super::gateway::{Gateway, pass};

const DEFAULT_DDL: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="plant/in", FORMAT="json")"#;
const PAUSE: Duration = Duration::from_millis(100);

fn list(value: &Json) -> Vec<Json> {
    value.as_array().cloned().unwrap_or_default()
}

fn rules(case: &Json) -> Vec<Json> {
    let mut rules = list(&case["rules"]);
    if let Some(sql) = case.get("sql") {
        let mut sink = json!({"topic": "plant/out", "sendSingle": true});
        sink.as_object_mut().unwrap().extend(case["sink"].as_object().cloned().unwrap_or_default());
        rules.push(json!({"id": "rule1", "sql": sql, "actions": [{"mqtt": sink}], "options": case["options"]}));
    }
    rules
}

/// With `restarts`, the server is stopped and started again after each message.
async fn run(case: &Json, restarts: bool) -> Json {
    let mut gateway = Gateway::start().await;
    let ddl = case.get("ddl").map_or_else(|| vec![json!(DEFAULT_DDL)], list).into_iter();
    let setup = ddl
        .map(|sql| ("POST /streams", json!({"sql": sql})))
        .chain(rules(case).into_iter().map(|it| ("POST /rules", it)));
    for (call, body) in setup {
        let answer = gateway.http(call, body).await;
        if answer.status >= 300 {
            return json!({"refused": answer.status, "$message": answer.text});
        }
    }
    pass(2 * PAUSE).await;

    let (mut seen, mut inputs) = (Map::new(), Vec::new());
    let mut record = |key: &str, item| seen.entry(key).or_insert(json!([])).as_array_mut().unwrap().push(item);
    let input = case.get("input").map(|rows| json!({"publish": "plant/in", "json": rows}));
    for step in input.into_iter().chain(list(&case["steps"])) {
        if let Some(topic) = step["publish"].as_str() {
            let texts = list(&step["text"]).into_iter().map(|text| text.as_str().unwrap().to_owned());
            let payloads: Vec<_> = texts.chain(list(&step["json"]).iter().map(Json::to_string)).collect();
            for burst in payloads.chunks(if restarts { 1 } else { usize::MAX }) {
                gateway.send(topic, burst, false).await;
                if restarts {
                    gateway.restart().await;
                }
            }
            inputs.push(topic.to_owned());
        } else if let Some(call) = step["http"].as_str() {
            let answer = gateway.http(call, step["body"].clone()).await;
            let (status, body) = (answer.status, answer.json());
            let kept = |keys: &[Json]| {
                keys.iter().flat_map(Json::as_str).map(|key| (key, body[key].clone())).collect::<Json>()
            };
            record(
                "http",
                match &step["keep"] {
                    Json::Null => json!({"status": status}),
                    Json::Array(keys) => json!({"status": status, "body": kept(keys)}),
                    _ => json!({"status": status, "body": body}),
                },
            );
        }
        pass(Duration::from_secs_f64(step["sleep"].as_f64().unwrap_or(0.0)) + PAUSE).await;
    }
    pass(PAUSE).await;
    let outputs = gateway.take_all().into_iter().filter(|(topic, _)| !inputs.contains(topic));
    outputs.for_each(|(topic, payload)| record(&topic, payload));
    gateway.engine.shutdown().await.unwrap();
    seen.into()
}

/// Integers are exact, floats agree to nine digits, and "$any" matches any value.
fn same(want: &Json, got: &Json, any_order: bool) -> bool {
    match (want, got) {
        (Json::String(any), _) if any == "$any" => true,
        (Json::Object(want), Json::Object(got)) => {
            got.keys().all(|key| key == "$message" || want.contains_key(key))
                && want.iter().all(|(key, want)| got.get(key).is_some_and(|got| same(want, got, any_order)))
        }
        (Json::Array(want), Json::Array(got)) => {
            let mut left: Vec<_> = got.iter().collect();
            let matched = |want| {
                let candidates = if any_order { left.len() } else { 1 };
                left.iter()
                    .take(candidates)
                    .position(|got| same(want, got, any_order))
                    .map(|at| left.remove(at))
                    .is_some()
            };
            want.len() == got.len() && want.iter().all(matched)
        }
        (Json::Number(want), Json::Number(got)) if want.is_f64() || got.is_f64() => {
            let (want, got) = (want.as_f64().unwrap(), got.as_f64().unwrap());
            (want - got).abs() <= (1e-9 * want.abs().max(got.abs())).max(1e-12)
        }
        _ => want == got,
    }
}

fn check(is_chosen: fn(&str) -> bool, restarts: bool) {
    let (mut failures, mut count) = (Vec::new(), 0);
    for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        let Some(file) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".json").filter(|it| is_chosen(it))
        else {
            continue;
        };
        // A sink with no server uses the built-in broker.
        let text = std::fs::read_to_string(&path).unwrap().replace("$BROKER", "");
        for case in serde_json::from_str::<Vec<Json>>(&text).unwrap() {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
            let got = runtime.block_on(run(&case, restarts));
            if !same(&case["expect"], &got, case["order"] == "any") {
                failures.push(format!("{file}: {}\n  want {}\n  got  {got}", case["name"], case["expect"]));
            }
            count += 1;
        }
    }
    assert!(count > 0 && failures.is_empty(), "{} of {count} cases failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn function_cases() {
    check(|file| file.starts_with("functions"), false);
}

#[test]
fn other_cases() {
    check(|file| !file.starts_with("functions"), false);
}

#[test]
fn stateful_cases_with_a_restart_after_every_message() {
    check(
        |file| {
            ["aggregates", "analytic", "dialect", "windows", "window-joins", "tables", "interval-joins"].contains(&file)
        },
        true,
    );
}
