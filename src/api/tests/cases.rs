//! Runs the case files in `tests/cases`, whose README gives the format.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use super::gateway::{Answer, Gateway, pass};

const DEFAULT_DDL: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="plant/in", FORMAT="json")"#;
const PAUSE: Duration = Duration::from_millis(100);
/// The member that holds a refusal's message, or the words of it that a case expects.
const REASON: &str = "$reason";

/// Whether the server is stopped and started again while a case runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Restarts {
    Never,
    AfterEachMessage,
}

fn reason(answer: &Answer) -> Json {
    answer.json().get("message").cloned().unwrap_or_else(|| json!(answer.text))
}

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

async fn run(case: &Json, restarts: Restarts) -> Json {
    let restarts = restarts == Restarts::AfterEachMessage;
    let mut gateway = Gateway::start().await;
    let ddl = case.get("ddl").map_or_else(|| vec![json!(DEFAULT_DDL)], list).into_iter();
    let setup = ddl
        .map(|sql| ("POST /streams", json!({"sql": sql})))
        .chain(rules(case).into_iter().map(|it| ("POST /rules", it)));
    for (call, body) in setup {
        let answer = gateway.http(call, body).await;
        if answer.status >= 300 {
            return json!({"refused": answer.status, REASON: reason(&answer)});
        }
    }
    pass(2 * PAUSE).await;

    let mut seen = Map::new();
    let mut inputs = Vec::new();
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
            let status = answer.status;
            let body = answer.json();
            let kept = |keys: &[Json]| {
                keys.iter().flat_map(Json::as_str).map(|key| (key, body[key].clone())).collect::<Json>()
            };
            let mut reply = match &step["keep"] {
                Json::Null => json!({"status": status}),
                Json::Array(keys) => json!({"status": status, "body": kept(keys)}),
                _ => json!({"status": status, "body": body}),
            };
            if status >= 400 {
                reply[REASON] = reason(&answer);
            }
            record("http", reply);
        }
        pass(Duration::from_secs_f64(step["sleep"].as_f64().unwrap_or(0.0)) + PAUSE).await;
    }
    pass(PAUSE).await;
    let outputs = gateway.take_all().into_iter().filter(|(topic, _)| !inputs.contains(topic));
    outputs.for_each(|(topic, payload)| record(&topic, payload));
    gateway.engine.shutdown().await.unwrap();
    seen.into()
}

/// Integers are exact, floats agree to nine digits, and "$any" matches any value. A reason must hold the wanted words.
fn same(want: &Json, got: &Json, any_order: bool) -> bool {
    match (want, got) {
        (Json::String(any), _) if any == "$any" => true,
        (Json::Object(want), Json::Object(got)) => {
            let agrees = |(key, want): (&String, &Json)| match (want, got.get(key)) {
                (Json::String(words), Some(Json::String(message))) if key == REASON => {
                    !words.is_empty() && message.contains(words)
                }
                (_, got) => got.is_some_and(|got| same(want, got, any_order)),
            };
            want.len() == got.len() && want.iter().all(agrees)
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
            let want = want.as_f64().unwrap();
            let got = got.as_f64().unwrap();
            (want - got).abs() <= (1e-9 * want.abs().max(got.abs())).max(1e-12)
        }
        _ => want == got,
    }
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")
}

fn cases_in(file: &str) -> Vec<Json> {
    let text = std::fs::read_to_string(folder().join(format!("{file}.json"))).unwrap();
    // A sink with no server uses the built-in broker.
    serde_json::from_str(&text.replace("$BROKER", "")).unwrap()
}

/// The name of the one case that is to be run, if not all are.
fn chosen_name() -> Option<String> {
    std::env::var("CASE").ok().filter(|name| !name.is_empty())
}

fn check(file: &str, modes: &[Restarts]) {
    let mut cases = cases_in(file);
    assert!(!cases.is_empty(), "{file}.json has no cases");
    if let Some(name) = chosen_name() {
        let is_known = FILES.iter().flat_map(|file| cases_in(file)).any(|case| case["name"] == name);
        assert!(is_known, "no case in tests/cases is named {name:?}");
        cases.retain(|case| case["name"] == name);
    }
    let mut failures = Vec::new();
    for case in &cases {
        for &restarts in modes {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
            let got = runtime.block_on(run(case, restarts));
            if !same(&case["expect"], &got, case["order"] == "any") {
                failures.push(format!(
                    "{} (restarts: {restarts:?})\n  want {}\n  got  {got}",
                    case["name"], case["expect"]
                ));
            }
        }
    }
    assert!(failures.is_empty(), "in {file}.json:\n{}", failures.join("\n"));
}

const ONCE: &[Restarts] = &[Restarts::Never];
/// For the files whose rules keep state.
const ALSO_WITH_RESTARTS: &[Restarts] = &[Restarts::Never, Restarts::AfterEachMessage];

/// Makes a test of each file, and the list of them all.
macro_rules! case_files {
    ($($test:ident: $file:literal, $modes:ident;)*) => {
        const FILES: &[&str] = &[$($file),*];
        $(
            #[test]
            fn $test() {
                check($file, $modes);
            }
        )*
    };
}

case_files! {
    aggregates: "aggregates", ALSO_WITH_RESTARTS;
    analytic: "analytic", ALSO_WITH_RESTARTS;
    devices: "devices", ONCE;
    dialect: "dialect", ALSO_WITH_RESTARTS;
    enrichment: "enrichment", ONCE;
    errors: "errors", ONCE;
    functions_array: "functions-array", ONCE;
    functions_datetime: "functions-datetime", ONCE;
    functions_math: "functions-math", ONCE;
    functions_object: "functions-object", ONCE;
    functions_other: "functions-other", ONCE;
    functions_string: "functions-string", ONCE;
    interval_joins: "interval-joins", ALSO_WITH_RESTARTS;
    operators: "operators", ONCE;
    rest: "rest", ONCE;
    retained: "retained", ONCE;
    schema: "schema", ONCE;
    select: "select", ONCE;
    sinks: "sinks", ONCE;
    stream_joins: "stream-joins", ONCE;
    stream_table: "stream-table", ONCE;
    tables: "tables", ALSO_WITH_RESTARTS;
    topics: "topics", ONCE;
    window_joins: "window-joins", ALSO_WITH_RESTARTS;
    windows: "windows", ALSO_WITH_RESTARTS;
}

#[test]
fn every_file_has_a_test_and_no_two_of_its_cases_share_a_name() {
    for entry in std::fs::read_dir(folder()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let Some(file) = name.strip_suffix(".json") else { continue };
        assert!(FILES.contains(&file), "add {name} to `case_files!`");
        let mut names = std::collections::HashSet::new();
        for case in cases_in(file) {
            assert!(names.insert(case["name"].to_string()), "{name} has two cases named {}", case["name"]);
        }
    }
}

#[test]
fn a_refusal_must_have_the_expected_reason() {
    let got = json!({"refused": 400, REASON: "there is no stream named `a`"});
    assert!(same(&json!({"refused": 400, REASON: "no stream"}), &got, false));
    assert!(!same(&json!({"refused": 400, REASON: "no table"}), &got, false));
    assert!(!same(&json!({"refused": 400, REASON: ""}), &got, false));
    assert!(!same(&json!({"refused": 400}), &got, false));
}
