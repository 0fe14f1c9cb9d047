use std::path::Path;
use std::process::Command;

use brooklet_engine::variables::fill_in_json;
use expect_test::expect;
use serde_json::{Value as Json, json};

use super::report::Verdict;
use super::variables::Variables;
use super::*;
use crate::ekuiper::bundle::DataBundle;

fn migrate(export: &Json, out: &Path) -> Result<report::Report, Failure> {
    let bundle = DataBundle::from_json(&export.to_string()).unwrap();
    convert(&bundle, Vec::new(), out, false)
}

fn rule(sql: &str, action: Json) -> String {
    json!({"sql": sql, "actions": [action], "triggered": true, "graph": null}).to_string()
}

#[test]
fn each_rule_is_unchanged_differs_or_is_not_supported() {
    let log = || json!({"log": {}});
    let export = json!({
        "streams": {
            "demo": r#"CREATE STREAM demo () WITH (DATASOURCE="in");"#,
            "bus": r#"CREATE STREAM bus () WITH (TYPE="neuron")"#,
        },
        "rules": {
            "init": rule("SELECT a FROM demo", log()),
            "cut": rule("SELECT trunc(a, 1) FROM demo", json!({"file": {"path": "/srv/out/{{.a}}.json", "runAsync": true}})),
            "edge": rule("SELECT * FROM bus", log()),
            "script": rule("SELECT surface(a) FROM demo", log()),
            "far": rule("SELECT a FROM demo", json!({"zmq": {"saslPassword": "s3cret"}})),
        },
        "scripts": {"surface": "{}", "tally": r#"{"script": "var tally = (a) => a.length", "isAgg": true}"#},
        "uploads": {"sites.csv": r#"{"content": "a\n1"}"#, "../out": r#"{"content": "a"}"#},
    });
    let out = tempfile::tempdir().unwrap();
    let report = migrate(&export, out.path()).unwrap();
    for (id, verdict, words) in [
        ("init", Verdict::Unchanged, &[][..]),
        ("cut", Verdict::Differs, &["`trunc`", "appends", "`runAsync` has no effect"]),
        ("edge", Verdict::Unsupported, &["it needs `bus`", "Neuron is not supported"]),
        ("script", Verdict::Unsupported, &["it needs `surface`", "no function `surface`"]),
        ("far", Verdict::Unsupported, &["ZeroMQ is not supported; use"]),
    ] {
        let finding = &report.rules[id];
        let reasons = report.rules[id].reasons.join("\n");
        assert!(finding.verdict == verdict && words.iter().all(|it| reasons.contains(it)), "{id}: {finding:?}");
    }
    expect![[r#"
        data/uploads/sites.csv
        etc/brooklet.toml
        migration.txt
        rules/cut.json
        rules/init-2.json
        rules/streams/demo.sql
        rules/tally.js
        secrets.env
        unsupported/edge.json
        unsupported/far.json
        unsupported/script.json
        unsupported/streams/bus.sql"#]]
    .assert_eq(&report.files.join("\n"));
    let read = |name: &str| std::fs::read_to_string(out.path().join(name)).unwrap();
    assert!(read("unsupported/far.json").starts_with("{\n  \"id\": \"far\",\n  \"sql\": "));
    assert_eq!(read("secrets.env"), "ZMQ_SASLPASSWORD='s3cret'\n");
    assert_eq!(read("rules/tally.js"), "// isAgg\nvar tally = (a) => a.length\n");
    assert!(read("etc/brooklet.toml").contains("\"/srv/out\""));
    assert!(migrate(&export, out.path()).unwrap_err().to_string().contains("nothing was written"));
}

#[test]
#[cfg(all(feature = "edgex", feature = "influx", feature = "kafka"))]
fn rules_for_edgex_kafka_and_influx_are_taken_and_told_how_they_differ() {
    let of_demo = |action: Json| rule("SELECT a FROM demo", action);
    let influx = json!({"addr": "http://db:8086", "org": "o", "bucket": "b", "token": "t", "measurement": "m"});
    let with = |name: &str, value: Json| {
        let mut props = influx.clone();
        props[name] = value;
        json!({"influx2": props})
    };
    let export = json!({
        "streams": {
            "demo": r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#,
            "bus": r#"CREATE STREAM bus () WITH (TYPE="edgex")"#,
        },
        "rules": {
            "edge": rule("SELECT * FROM bus", json!({"edgex": {"topic": "out"}})),
            "far": of_demo(json!({"kafka": {"brokers": "k:9092", "topic": "t", "requiredACKs": 1, "maxAttempts": 3}})),
            "safer": of_demo(json!({"kafka": {"brokers": "k:9092", "topic": "t"}})),
            "timed": of_demo(with("precision", json!("ms"))),
            "batched": of_demo(with("batchSize", json!(100))),
        },
    });
    let out = tempfile::tempdir().unwrap();
    let report = migrate(&export, out.path()).unwrap();
    for (id, words) in [
        ("edge", &["Float32", "base64Payload"][..]),
        ("far", &[]),
        ("safer", &["replicas"]),
        ("timed", &[]),
        ("batched", &["nanoseconds", "holds no row back"]),
    ] {
        let reasons = &report.rules[id].reasons;
        let says_each = reasons.iter().zip(words).all(|(reason, word)| reason.contains(word));
        assert!(reasons.len() == words.len() && says_each, "{id}: {reasons:?}");
    }
}

#[test]
#[cfg(unix)]
fn a_shell_fills_the_secrets_back_in() {
    let real = json!([
        {"mqtt": {"password": "it's \"$HOME\" `x` \\ \n!", "topic": "${not} a $${variable}"}},
        {"rest": {"url": "https://me:p%40ss@host/a?token=abc&page=2&apikey=k", "headers": {"X-Key": "abc", "Accept": "a/b"}}},
        {"rest": {"url": "https://host/k3y/{{.id}}?at={{.ts}}+1&k3y#k3y", "dataTemplate": r#"{"token": "a\\b\"c"}"#, "password": "a${B}c"}},
        {"rest": {"url": r#"https://host/{{printf "k3y/%s" .id}}"#, "headers": {"A": "k3y {{.token}}"}}},
        {"rest": {"dataTemplate": r#"{"token": "k3y{{.id}}"}"#, "body": "<password>k3y</password>"}},
    ]);
    let mut variables = Variables::default();
    let written = variables.take_from_json("", &real);
    let statement = "CREATE STREAM s () WITH (DATASOURCE='/k3y?from={{.LastPullTime}}&key=k3y', TYPE='httppull')";
    let written_statement = variables.take_from_statement("s", statement);
    assert_eq!(written[1]["rest"]["url"], "https://${REST_URL_LOGIN}@host/${REST_URL_PATH}?${REST_URL_QUERY}");
    let variable = |name: &str| {
        let script = format!("{}printf %s \"${name}\"", variables.file());
        String::from_utf8(Command::new("sh").args(["-c", &script]).output().unwrap().stdout).ok()
    };
    assert!(!written.to_string().contains("k3y"), "{written}");
    assert_eq!(fill_in_json(&written, &variable).unwrap(), real);
    assert!(!written_statement.contains("k3y"), "{written_statement}");
    assert_eq!(fill_in_json(&json!({"sql": written_statement}), &variable).unwrap()["sql"], statement);
}

#[test]
fn a_statement_gives_up_its_secrets_and_a_masked_one_is_asked_for() {
    let mut variables = Variables::default();
    let statement = r#"CREATE STREAM s () WITH (EXTRA="{\"password\": \"a'b\\\"c\"}")"#;
    assert_eq!(
        variables.take_from_statement("s", statement),
        r#"CREATE STREAM s () WITH (EXTRA='{"password":"${S_SECRET}"}')"#
    );
    assert_eq!(variables.take_from_json("mqtt", &json!({"password": "*"})), json!({"password": "${MQTT_PASSWORD}"}));
    assert_eq!(variables.file(), "S_SECRET=\"a'b\\\"c\"\n# MQTT_PASSWORD=\n");
    assert_eq!(Vec::from_iter(variables.unknown()), ["MQTT_PASSWORD"]);
}

#[test]
fn tuning_that_nobody_chose_makes_no_difference_and_a_stopped_rule_is_named() {
    let export = "
streams:
  demo: {sql: 'CREATE STREAM demo () WITH (DATASOURCE=\"in\")'}
sourceConfig:
  sources.mqtt.default: {qos: 1, bufferLength: 1024}
rules:
  filled:
    triggered: false
    sql: SELECT a FROM demo
    actions:
      - mqtt: {topic: out, bufferLength: 1024, concurrency: 1, enableCache: false, resourceId: cloud}
    options:
      concurrency: 0
      qos: 0
      sendError: true
      checkpointInterval: 5m0s
      restartStrategy: {attempts: 0, delay: 1s, jitter: 0.1}
      planOptimizeStrategy: {enableIncrementalWindow: false, optimizeControl: {disableOptimizeRules: []}}
  tuned:
    sql: SELECT a FROM demo
    actions: [log: {}]
    options: {concurrency: 4, qos: 1, checkpointInterval: 5m0s}
";
    let out = tempfile::tempdir().unwrap();
    let report = convert(&DataBundle::from_yaml(export).unwrap(), Vec::new(), out.path(), false).unwrap();
    assert_eq!(report.rules["filled"].verdict, Verdict::Unchanged, "{report}");
    assert!(report.rules["tuned"].reasons.iter().any(|it| it.contains("`concurrency` has no effect")), "{report}");
    assert!(report.notes[0].contains("their files: filled."), "{report}");
    let read = |id: &str| files::parsed(&std::fs::read_to_string(out.path().join(format!("rules/{id}.json"))).unwrap());
    assert_eq!(read("filled")["actions"], json!([{"mqtt": {"topic": "out"}}]));
    assert_eq!(read("filled")["options"], json!({"sendError": true}));
    assert_eq!(read("tuned")["options"], json!({"concurrency": 4, "qos": 1, "checkpointInterval": "5m0s"}));
}

#[test]
fn a_rest_action_without_a_method_gets_the_one_that_it_had() {
    let export = json!({
        "streams": {"demo": r#"CREATE STREAM demo () WITH (DATASOURCE="in");"#},
        "rules": {"ring": rule("SELECT a FROM demo", json!({"rest": {"url": "http://127.0.0.1:1"}}))},
    });
    let out = tempfile::tempdir().unwrap();
    let report = migrate(&export, out.path()).unwrap();
    assert_eq!(report.rules["ring"].verdict, Verdict::Unchanged, "{report}");
    let written = files::parsed(&std::fs::read_to_string(out.path().join("rules/ring.json")).unwrap());
    assert_eq!(written["actions"][0]["rest"]["method"], "get");
}

#[test]
fn a_file_that_is_no_export_is_refused_with_its_cause() {
    for (file, text, cause) in [
        ("export.json", "", "it defines nothing"),
        ("export.yaml", "streams: {}\nrules: {}\n", "it defines nothing"),
        ("export.json", "// Monday\n{\n  \"rules\": {}\n}", "it has no comments"),
        ("export.yaml", "rules:\n\ta: 1", "not valid YAML"),
    ] {
        let refusal = source::parse(file, text).unwrap_err().text();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
    assert!(source::parse("export.json", "streams:\n  a: {sql: CREATE STREAM a ()}").is_ok());
}
