//! Failed and late rows: set aside, listed, exported, sent again and dropped.

use std::time::Duration;

use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, memory, mqtt, numbered, pass, settle};

const STREAMS: &str = r#"CREATE STREAM demo () WITH (DATASOURCE="in/#");
    CREATE STREAM typed (n BIGINT, d BIGINT) WITH (DATASOURCE="in/#");
    CREATE STREAM timed () WITH (DATASOURCE="in/#", TIMESTAMP="ts")"#;

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(STREAMS).await;
    gateway
}

impl Gateway {
    /// Of the rule `r`.
    pub(super) async fn set_aside(&self) -> Json {
        self.get("/rules/r/errors").await["setAside"].take()
    }

    pub(super) async fn exported(&self) -> Vec<Json> {
        let answer = self.http("GET /rules/r/errors/export", Json::Null).await;
        assert_eq!(answer.status, 200, "{}", answer.text);
        answer.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(super) async fn retry(&self, query: &str) -> Json {
        let outcome = self.ok(&format!("POST /rules/r/retry{query}"), Json::Null).await;
        settle().await;
        outcome
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_row_is_kept_whole_over_a_restart_and_goes_through_the_mended_rule() {
    let mut gateway = gateway().await;
    let rows = [json!({"n": 6, "d": 0, "pad": "x".repeat(5000)}), json!({"n": 6, "d": 2}), json!({"n": 7, "d": 0})];
    gateway.rule("r", "SELECT n / d AS q FROM typed", mqtt("out"), json!({})).await;
    gateway.publish("in/7", rows.clone()).await;
    gateway.restart().await;
    let kept = gateway.set_aside().await;
    assert_eq!((&kept["failed"], &kept["entries"][0]["row"]), (&json!(2), &rows[0]));
    assert_eq!((&kept["entries"][1]["stage"], &kept["entries"][1]["row"]), (&json!("project"), &rows[2]));

    // What fails again is set aside again, and not tried for ever.
    assert_eq!(gateway.retry("").await, json!({"retried": 2, "left": 0, "reasons": []}));
    assert_eq!(gateway.set_aside().await["failed"], 2);

    gateway.take("out");
    gateway.rule("r", "SELECT n, meta(topic) AS topic FROM typed", mqtt("out"), json!({})).await;
    gateway.retry("").await;
    assert_eq!(gateway.take("out"), [json!({"n": 6, "topic": "in/7"}), json!({"n": 7, "topic": "in/7"})]);
    gateway.restart().await;
    assert_eq!(gateway.get("/errors").await, json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_result_that_could_not_be_addressed_goes_only_to_its_own_action() {
    let gateway = gateway().await;
    let rule = |topic: &str| json!({"sql": "SELECT * FROM demo", "actions": [mqtt("all"), mqtt(topic)]});
    gateway.ok("PUT /rules/r", rule("out/{{.device}}")).await;
    gateway.publish("in", [json!({"n": 1, "device": "b\r\n"})]).await;
    gateway.ok("PUT /rules/r", rule("out/{{.n}}")).await;
    gateway.retry("").await;
    assert_eq!((gateway.take("all").len(), gateway.take("out/1").len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_result_of_several_rows_that_fails_as_a_whole_is_kept_as_one() {
    let gateway = gateway().await;
    let sql = "SELECT n FROM demo GROUP BY COUNTWINDOW(2)";
    gateway.rule("r", sql, json!({"mqtt": {"topic": "out", "dataTemplate": "{{index . 9}}"}}), json!({})).await;
    gateway.publish("in", numbered(0..2)).await;
    assert_eq!(gateway.exported().await[0]["row"], json!({"$result": numbered(0..2)}));
    gateway.rule("r", sql, json!({"mqtt": {"topic": "out"}}), json!({})).await;
    gateway.retry("").await;
    assert_eq!(gateway.take("out"), [json!(numbered(0..2))]);
}

#[tokio::test(start_paused = true)]
async fn what_was_no_row_of_input_can_only_be_exported_or_dropped() {
    let gateway = gateway().await;
    gateway.rule("r", "SELECT n / (count(*) - 2) FROM demo GROUP BY COUNTWINDOW(2)", mqtt("out"), json!({})).await;
    gateway.send("in", &["temp=21".to_owned()], false).await;
    gateway.publish("in", numbered(1..3)).await;
    let outcome = gateway.retry("").await;
    assert_eq!((&outcome["retried"], &outcome["left"]), (&json!(0), &json!(2)), "{outcome}");

    let exported = gateway.exported().await;
    assert_eq!((exported.len(), &exported[0]["row"]), (2, &json!({"topic": "in", "payload": "temp=21"})));
    let drop_first = format!("DELETE /rules/r/errors?id={}", exported[0]["id"]);
    assert_eq!(gateway.ok(&drop_first, Json::Null).await, json!({"messages": 0, "rows": 1}));
    assert_eq!(gateway.http(&drop_first, Json::Null).await.status, 404);
    for call in ["DELETE /rules/r/errors?ids=2", "DELETE /rules/r/errors?after=9", "POST /rules/r/retry?to=2"] {
        assert_eq!(gateway.http(call, Json::Null).await.status, 400, "{call}");
    }
    assert_eq!(gateway.exported().await, exported[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_late_row_is_set_aside_and_is_no_error() {
    let gateway = gateway().await;
    let options = json!({"isEventTime": true, "lateTolerance": 0, "sendError": true, "deadLetter": "dead"});
    gateway.rule("r", "SELECT count(*) FROM timed GROUP BY TUMBLINGWINDOW(hh, 1)", mqtt("out"), options).await;
    gateway.publish("in", [json!({"ts": 1_700_000_060_000_i64}), json!({"ts": 1_700_000_000_000_i64, "n": 1})]).await;
    let errors = gateway.get("/rules/r/errors").await;
    let late = &errors["setAside"]["entries"][0];
    assert_eq!((&errors["total"], &late["kind"], &late["row"]["n"]), (&json!(0), &json!("late"), &json!(1)));
    assert!(late["reason"].as_str().unwrap().contains("60000 ms"), "{late}");
    assert_eq!((gateway.take("out"), gateway.take("dead")), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn rows_past_the_bound_are_counted_and_the_rule_goes_on() {
    let gateway = Gateway::with_limits(Limits { outbox_bytes: 1 << 20, ..Limits::default() }).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway.rule("r", "SELECT 1 / n AS q FROM demo", mqtt("out"), json!({})).await;
    gateway.publish("in", (0..2000).map(|k| json!({"n": 0, "k": k})).chain([json!({"n": 1})])).await;
    assert_eq!(gateway.take("out").len(), 1);
    let kept = gateway.set_aside().await;
    let failed = kept["failed"].as_u64().unwrap();
    assert_eq!((&kept["full"], &kept["notKept"]), (&json!(true), &json!(2000 - failed)));
    assert!(kept["bytes"].as_u64() < Some(66_000) && failed > 100, "{failed}");

    let next = gateway.get(&format!("/rules/r/errors?after={}", kept["entries"][99]["id"])).await;
    assert_eq!(next["setAside"]["entries"][0]["row"]["k"], 100);
    assert_eq!(gateway.ok("DELETE /rules/r/errors", Json::Null).await["rows"], failed);
    assert_eq!(gateway.get("/errors").await, json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_neither_loses_nor_doubles_what_is_set_aside() {
    let mut gateway = gateway().await;
    gateway.rule("r", "SELECT 1 / n AS q FROM demo", mqtt("out"), json!({"qos": 1})).await;
    for round in 1..=4 {
        gateway.publish("in", [json!({"n": 0, "round": round})]).await;
        pass(Duration::from_secs(10)).await;
        gateway.crash(round).await;
        settle().await;
        assert_eq!(gateway.set_aside().await["failed"], round);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_a_rule_deletes_what_it_has_set_aside() {
    let mut gateway = gateway().await;
    gateway.rule("r", "SELECT 1 / n AS q FROM demo", mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..1)).await;
    gateway.restart().await;
    assert_eq!(gateway.http("DELETE /rules/r", Json::Null).await.text, "Rule r is dropped.");
    gateway.restart().await;
    assert_eq!(gateway.http("GET /rules/r/errors", Json::Null).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn expiry_counts_from_the_arrival_of_the_input_for_every_sink() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM onward () WITH (TYPE="memory", DATASOURCE="onward")"#).await;
    gateway.rule("next", "SELECT * FROM onward", mqtt("onward"), json!({})).await;
    let mut actions = [mqtt("out"), memory("onward")];
    actions[0]["mqtt"]["expiry"] = "5s".into();
    actions[1]["memory"]["expiry"] = 5000.into();
    let rule = |sql: &str| json!({"sql": sql, "actions": actions});
    gateway.ok("PUT /rules/r", rule("SELECT n, 1 / n AS q FROM demo")).await;
    gateway.publish("in", numbered(0..2)).await;
    assert_eq!((gateway.take("out").len(), gateway.take("onward").len()), (1, 1));

    pass(Duration::from_secs(6)).await;
    gateway.ok("PUT /rules/r", rule("SELECT n FROM demo")).await;
    assert_eq!(gateway.retry("").await["retried"], 1);
    assert_eq!((gateway.take("out"), gateway.take("onward")), (vec![], vec![]));
    let errors = gateway.get("/rules/r/errors").await["recent"].to_string();
    assert_eq!(errors.matches("within its `expiry`").count(), 2, "{errors}");
}

#[tokio::test(start_paused = true)]
async fn an_old_event_time_expires_nothing() {
    let gateway = gateway().await;
    let mut action = mqtt("out");
    action["mqtt"]["expiry"] = "5s".into();
    let options = json!({"isEventTime": true, "lateTolerance": 0});
    gateway.rule("r", "SELECT count(*) AS n FROM timed GROUP BY TUMBLINGWINDOW(ss, 1)", action, options).await;
    gateway.publish("in", [json!({"ts": 1_700_000_000_100_i64}), json!({"ts": 1_700_000_001_100_i64})]).await;
    assert_eq!(gateway.take("out"), [json!({"n": 1})]);
}

#[tokio::test(start_paused = true)]
async fn max_rate_paces_a_sink_and_a_wrong_one_is_refused() {
    let gateway = gateway().await;
    let paced = |rate: Json| json!({"mqtt": {"topic": "out", "sendSingle": true, "maxRate": rate}});
    gateway.rule("r", "SELECT * FROM demo", paced(json!(10)), json!({})).await;
    gateway.publish("in", numbered(0..50)).await;
    pass(Duration::from_millis(2050)).await;
    assert_eq!(gateway.take("out"), numbered(0..21));
    pass(Duration::from_secs(3)).await;
    assert_eq!(gateway.take("out"), numbered(21..50));

    for rate in [json!(-1), json!("fast"), json!(1e-30)] {
        let refusal =
            gateway.refusal("PUT /rules/r", json!({"sql": "SELECT * FROM demo", "actions": [paced(rate)]})).await;
        assert!(refusal.contains("`maxRate` must be a number of messages a second"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_has_every_kind_and_says_whether_it_goes_on() {
    let gateway = gateway().await;
    let options = json!({"isEventTime": true, "lateTolerance": 0});
    gateway.rule("r", "SELECT count(*) FROM timed GROUP BY TUMBLINGWINDOW(hh, 1)", mqtt("out"), options).await;
    gateway.send("in", &["temp=21".to_owned()], false).await;
    gateway.publish("in", [json!({"ts": 1_700_000_060_000_i64})]).await;
    gateway.publish("in", (0..110).map(|n| json!({"ts": 1_700_000_000_000_i64, "n": n}))).await;
    let first = gateway.set_aside().await;
    assert_eq!((&first["entries"][0]["kind"], &first["entries"][99]["kind"]), (&json!("failed"), &json!("late")));
    assert_eq!(first["more"], true);

    let rest = gateway.get(&format!("/rules/r/errors?after={}", first["entries"][99]["id"])).await;
    assert_eq!(rest["setAside"]["entries"].as_array().unwrap().len(), 11);
    assert_eq!(rest["setAside"]["more"], false);
}
