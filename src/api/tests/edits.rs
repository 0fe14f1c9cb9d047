//! What edits of rules, streams and their files keep, and what they say of the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value as Json, json};

use super::gateway::{Answer, Gateway, mqtt, pass, settle};
use super::rule_files::save;

const METERS: &str = r#"CREATE STREAM meters (id string, kwh bigint) WITH (DATASOURCE="in")"#;
const TOTAL: &str = "SELECT acc_sum(kwh) AS total FROM meters";
const HIGH: &str = "SELECT id FROM meters ALERT BY id WHEN kwh > 5";
const LOW: &str = "SELECT id FROM meters ALERT BY id WHEN kwh < 1";
const LOSES_ALERTS: &str = "with this edit the rule loses its alerts (those that are raised are withdrawn)";

fn rule(sql: &str, topic: &str, options: &Json) -> Json {
    json!({"id": "r", "sql": sql, "actions": [mqtt(topic)], "options": options})
}

fn every_qos() -> [Json; 3] {
    [json!({}), json!({"qos": 0}), json!({"qos": 1})]
}

fn alert(state: &str) -> Json {
    json!({"alert": state, "id": "a"})
}

fn warnings(answer: &Answer) -> Vec<&str> {
    answer.headers.get_all("brooklet-warning").iter().map(|value| value.to_str().unwrap()).collect()
}

impl Gateway {
    /// What comes out on `out` by the time that one reading has been processed.
    async fn read_meter(&self, kwh: i64) -> Vec<Json> {
        self.publish("in", [json!({"id": "a", "kwh": kwh})]).await;
        self.take("out")
    }

    async fn total_after(&self, kwh: i64) -> Option<f64> {
        self.read_meter(kwh).await.last()?["total"].as_f64()
    }
}

async fn with_raised_alert(options: &Json) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(METERS).await;
    gateway.ok("POST /rules", rule(HIGH, "out", options)).await;
    assert_eq!(gateway.read_meter(9).await, [alert("raised")]);
    gateway
}

#[tokio::test(start_paused = true)]
async fn a_total_outlasts_new_columns_types_topics_and_calls_in_its_files() {
    for options in every_qos() {
        let gateway = Gateway::start().await;
        let mut stream = METERS.to_owned();
        let mut definition = rule(TOTAL, "out", &options).to_string();
        let edits = [
            ("", ""),
            ("kwh bigint", "kwh bigint, volts float"),
            ("kwh bigint", "kwh float"),
            ("\"in\"", "\"in, annex\""),
            ("AS total", "AS total, acc_max(kwh) AS top"),
        ];
        for (count, (old, new)) in (1..).zip(edits) {
            stream = stream.replacen(old, new, 1);
            definition = definition.replacen(old, new, 1);
            assert_eq!(save(&gateway, &[("s.sql", &stream), ("r.json", &definition)]).await, "");
            assert_eq!(gateway.total_after(10).await, Some(f64::from(10 * count)), "{new} with {options}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_total_outlasts_a_stream_that_is_redefined_through_rest() {
    for options in every_qos() {
        let mut gateway = Gateway::start().await;
        gateway.sql(METERS).await;
        gateway.ok("POST /rules", rule(TOTAL, "out", &options)).await;
        assert_eq!(gateway.total_after(3300).await, Some(3300.0));
        let edited = METERS.replace("bigint", "bigint, volts float").replace("\"in\"", "\"in, annex\"");
        gateway.ok("PUT /streams/meters", json!({"sql": edited})).await;
        gateway.restart().await;
        assert_eq!(gateway.total_after(6).await, Some(3306.0), "{options}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_graph_keeps_the_state_of_its_later_nodes_when_a_column_is_added() {
    let gateway = Gateway::start().await;
    let nodes = json!({
        "meters": {"type": "source", "nodeType": "mqtt", "props": {"sourceType": "stream", "sourceName": "meters"}},
        "used": {"type": "operator", "nodeType": "filter", "props": {"expr": "kwh > 0"}},
        "total": {"type": "operator", "nodeType": "function", "props": {"expr": "acc_sum(kwh) AS total"}},
        "copy": {"type": "sink", "nodeType": "mqtt", "props": {"topic": "copy"}},
        "out": {"type": "sink", "nodeType": "mqtt", "props": {"topic": "out", "sendSingle": true}},
    });
    let edges = json!({"meters": ["used"], "used": ["total", "copy"], "total": ["out"]});
    let graph = json!({"id": "r", "graph": {"nodes": nodes, "topo": {"sources": ["meters"], "edges": edges}}});
    assert_eq!(save(&gateway, &[("s.sql", METERS), ("r.json", &graph.to_string())]).await, "");
    assert_eq!(gateway.total_after(5).await, Some(5.0));
    assert_eq!(save(&gateway, &[("s.sql", &METERS.replace("bigint", "bigint, volts float"))]).await, "");
    assert_eq!(gateway.total_after(2).await, Some(7.0));
}

#[tokio::test(start_paused = true)]
async fn files_that_are_away_for_a_while_cost_no_state() {
    for options in every_qos() {
        let mut gateway = Gateway::start().await;
        let definition = rule(TOTAL, "out", &options).to_string();
        let files = [("s.sql", METERS), ("r.json", &definition)];
        save(&gateway, &files).await;
        assert_eq!(gateway.total_after(5).await, Some(5.0));
        save(&gateway, &[("s.sql", ""), ("r.json", "")]).await;
        assert_eq!(gateway.get("/rules").await, json!([]));
        gateway.restart().await;
        save(&gateway, &files).await;
        assert_eq!(gateway.total_after(2).await, Some(7.0), "{options}");

        gateway.post("/rules/r/stop").await;
        save(&gateway, &[("r.json", "")]).await;
        save(&gateway, &files).await;
        assert_eq!(gateway.status("r").await["status"], "stopped");
    }
}

#[tokio::test(start_paused = true)]
async fn the_state_of_an_absent_rule_goes_on_request_or_after_a_week() {
    let gateway = Gateway::start().await;
    let definition = rule(TOTAL, "out", &json!({})).to_string();
    save(&gateway, &[("s.sql", METERS), ("r.json", &definition)]).await;
    assert_eq!(gateway.total_after(5).await, Some(5.0));
    save(&gateway, &[("r.json", "")]).await;
    gateway.ok("DELETE /rules/r", Json::Null).await;
    assert!(gateway.refusal("DELETE /rules/r", Json::Null).await.contains("is not found"));
    save(&gateway, &[("r.json", &definition)]).await;
    assert_eq!(gateway.total_after(2).await, Some(2.0));

    save(&gateway, &[("r.json", "")]).await;
    tokio::time::advance(Duration::from_secs(8 * 86_400)).await;
    save(&gateway, &[]).await;
    save(&gateway, &[("r.json", &definition)]).await;
    assert_eq!(gateway.total_after(1).await, Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn an_alert_that_cannot_be_kept_is_withdrawn_where_it_was_raised() {
    for options in every_qos() {
        let gateway = with_raised_alert(&options).await;
        let answer = gateway.http("PUT /rules/r", rule(LOW, "elsewhere", &options)).await;
        assert_eq!(warnings(&answer), [LOSES_ALERTS]);
        settle().await;
        assert_eq!(gateway.take("out"), [alert("withdrawn")], "{options}");
        assert!(gateway.take("elsewhere").is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_edited_while_stopped_withdraws_its_alerts_once_at_its_start() {
    for options in every_qos() {
        let mut gateway = with_raised_alert(&options).await;
        gateway.post("/rules/r/stop").await;
        let mut edited = rule(LOW, "out", &options);
        edited["triggered"] = false.into();
        assert_eq!(warnings(&gateway.http("PUT /rules/r", edited).await), [LOSES_ALERTS]);
        gateway.restart().await;
        assert!(gateway.take("out").is_empty());
        for expected in [vec![alert("withdrawn")], vec![]] {
            gateway.post("/rules/r/start").await;
            settle().await;
            assert_eq!(gateway.take("out"), expected, "{options}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_was_edited_during_a_power_cut_has_its_alerts_withdrawn() {
    let mut gateway = Gateway::start().await;
    let definition = rule(HIGH, "out", &json!({"qos": 1, "checkpointInterval": "1s"})).to_string();
    save(&gateway, &[("s.sql", METERS), ("r.json", &definition)]).await;
    assert_eq!(gateway.read_meter(9).await, [alert("raised")]);
    pass(Duration::from_secs(5)).await;
    std::fs::write(gateway.path("rules/s.sql"), METERS.replace("id string", "id bigint")).unwrap();
    gateway.crash(1).await;
    settle().await;
    assert_eq!(gateway.take("out"), [alert("withdrawn")]);
}

/// Crashes an alert whose state is so large that a checkpoint holds `last` as a step, and edits it meanwhile.
async fn edited_after_steps(last: &[Json], sql: &str) -> Gateway {
    let mut gateway = Gateway::start().await;
    let options = json!({});
    save(&gateway, &[("s.sql", METERS), ("r.json", &rule(HIGH, "out", &options).to_string())]).await;
    let many = (0..3000).map(|n| json!({"id": format!("{n:0100}"), "kwh": 9}));
    gateway.publish("in", [many.collect::<Json>()]).await;
    pass(Duration::from_secs(5)).await;
    gateway.publish("in", last.to_vec()).await;
    pass(Duration::from_secs(65)).await;
    gateway.take("out");
    std::fs::write(gateway.path("rules/r.json"), rule(sql, "out", &options).to_string()).unwrap();
    gateway.crash(1).await;
    pass(Duration::from_secs(1)).await;
    gateway
}

#[tokio::test(start_paused = true)]
async fn an_edit_after_a_crash_withdraws_the_alerts_of_the_last_checkpoint() {
    let recovered = format!("{:0100}", 0);
    let last = [json!({"id": "a", "kwh": 9}), json!({"id": recovered, "kwh": 2})];
    let withdrawn = edited_after_steps(&last, LOW).await.take("out");
    assert_eq!(withdrawn.len(), 3000);
    assert!(withdrawn.contains(&alert("withdrawn")));
    assert!(withdrawn.iter().all(|row| row["id"] != recovered));
}

#[tokio::test(start_paused = true)]
async fn a_threshold_that_is_lowered_after_a_crash_raises_no_alert_unheard() {
    let gateway = edited_after_steps(&[json!({"id": "a", "kwh": 4})], &HIGH.replace('5', "3")).await;
    assert_eq!(gateway.read_meter(4).await, [alert("raised")]);
}

#[tokio::test(start_paused = true)]
async fn replacing_a_stream_says_what_its_rules_will_lose() {
    let gateway = with_raised_alert(&json!({})).await;
    let replace = async |sql: String| gateway.http("PUT /streams/meters", json!({"sql": sql})).await;
    assert!(warnings(&replace(METERS.replace("bigint", "bigint, volts float")).await).is_empty());
    let answer = replace(METERS.replace("id string", "id bigint")).await;
    assert_eq!(warnings(&answer), [format!("rule `r`: {LOSES_ALERTS}")]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_deleted_withdraws_its_alerts_and_one_that_is_stopped_does_not() {
    let gateway = with_raised_alert(&json!({})).await;
    gateway.post("/rules/r/stop").await;
    gateway.post("/rules/r/start").await;
    gateway.ok("DELETE /rules/r", Json::Null).await;
    settle().await;
    assert_eq!(gateway.take("out"), [alert("withdrawn")]);
}

#[tokio::test(start_paused = true)]
async fn validation_and_a_dry_run_say_what_would_go_and_change_nothing() {
    let options = json!({});
    let gateway = with_raised_alert(&options).await;
    let validate = async |sql: &str| gateway.http("POST /rules/validate", rule(sql, "out", &options)).await;
    assert_eq!(warnings(&validate(LOW).await), [LOSES_ALERTS]);
    assert!(warnings(&validate(&HIGH.replace('5', "7")).await).is_empty());

    let dry_run = async |stream: String| {
        gateway.ok("POST /apply", json!({"files": {"s.sql": stream}, "dryRun": true})).await["warnings"].clone()
    };
    assert_eq!(dry_run(METERS.replace("id string", "id bigint")).await, json!([format!("rule `r`: {LOSES_ALERTS}")]));
    assert_eq!(dry_run(METERS.replace("bigint", "bigint, volts float")).await, json!([]));
    assert_eq!(gateway.read_meter(2).await, [alert("cleared")]);
}

/// Publishes a numbered row at each turn of the scheduler while `edits` runs, and gives those rows and what came out.
async fn relayed_during(gateway: &Gateway, edits: impl Future<Output = ()>) -> (Vec<Json>, Vec<Json>) {
    let mut sent = Vec::new();
    let mut edits = std::pin::pin!(edits);
    while edits.as_mut().now_or_never().is_none() {
        let row = json!({"n": sent.len()});
        gateway.send("in", &[row.to_string()], false).await;
        sent.push(row);
        tokio::time::advance(Duration::from_micros(200)).await;
    }
    pass(Duration::from_secs(1)).await;
    (sent, gateway.take("out"))
}

fn relays(options: &Json) -> String {
    let other = json!({"id": "other", "sql": "SELECT n FROM s", "actions": [{"nop": {}}], "options": {"qos": 1}});
    json!([other, rule("SELECT n FROM s", "out", options)]).to_string()
}

fn stream_of(topics: &str) -> String {
    format!(r#"CREATE STREAM s () WITH (DATASOURCE="{topics}")"#)
}

#[tokio::test(start_paused = true)]
async fn a_durable_rule_gets_each_message_once_while_its_stream_changes_topics() {
    let gateway = Gateway::start().await;
    save(&gateway, &[("s.sql", &stream_of("in")), ("r.json", &relays(&json!({"qos": 1})))]).await;
    let edits = async {
        for topics in ["in, a", "in, b", "in"] {
            save(&gateway, &[("s.sql", &stream_of(topics))]).await;
        }
    };
    let (sent, relayed) = relayed_during(&gateway, edits).await;
    assert_eq!(relayed, sent);
}

#[tokio::test(start_paused = true)]
async fn no_message_is_lost_while_a_rule_changes_its_qos_or_a_plain_rule_its_topics() {
    let gateway = Gateway::start().await;
    save(&gateway, &[("s.sql", &stream_of("in")), ("r.json", &relays(&json!({"qos": 1})))]).await;
    let edits = async {
        for (topics, qos) in [("in", 0), ("in, a", 0), ("in, a", 1), ("in, b", 0), ("in", 1)] {
            save(&gateway, &[("s.sql", &stream_of(topics)), ("r.json", &relays(&json!({"qos": qos})))]).await;
        }
    };
    let (sent, relayed) = relayed_during(&gateway, edits).await;
    let arrived: BTreeSet<_> = relayed.iter().map(|row| row["n"].as_u64()).collect();
    assert_eq!(arrived.len(), sent.len());
}
