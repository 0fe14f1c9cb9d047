//! What cannot be honoured is refused, and what changes no result is only warned of.

use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt};

async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM s () WITH (DATASOURCE="in")"#).await;
    gateway
}

fn rule(action: &Json, options: &Json) -> Json {
    json!({"sql": "SELECT * FROM s", "actions": [action], "options": options})
}

#[tokio::test(start_paused = true)]
async fn an_action_that_would_not_do_what_it_says_is_refused() {
    let gateway = gateway().await;
    let cases = [
        (json!({"mqtt": {"topic": "o", "sever": "ssl://127.0.0.1:1"}}), "`sever` is unknown; did you mean `server`?"),
        (json!({"mqtt": {"topic": "o", "send_single": true}}), "did you mean `sendSingle`?"),
        (json!({"mqtt": {"topic": "o", "hasHeader": true}}), "set `format` to delimited"),
        (json!({"mqtt": {"topic": "o", "schemaId": "a.B"}}), "set `format` to protobuf"),
        (json!({"mqtt": {"topic": "o", "server": "tcp://127.0.0.1:1", "properties": {"a": "b"}}}), "needs MQTT 5"),
        (json!({"mqtt": {"topic": "o", "resendAlterQueue": true, "resendDestination": "late"}}), "own destination"),
    ];
    for (action, cause) in cases {
        let refusal = gateway.refusal("PUT /rules/r", rule(&action, &json!({}))).await;
        assert!(refusal.contains("in action 1") && refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_option_that_would_not_do_what_it_says_is_refused() {
    let gateway = gateway().await;
    let twice = json!({"planOptimizeStrategy": {"windowOption": {"enableSendSlidingWindowTwice": true}}});
    let cases = [
        (json!({"cron": "0 3 * * *"}), "`cron` needs `duration`"),
        (json!({"isEventTme": true}), "did you mean `isEventTime`?"),
        (json!({"restartStrategy": {"attemps": 3}}), "in `restartStrategy`, `attemps` is unknown"),
        (twice, "is sent once"),
    ];
    for (options, cause) in cases {
        let refusal = gateway.refusal("PUT /rules/r", rule(&mqtt("o"), &options)).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_property_that_resembles_none_is_only_warned_of() {
    let gateway = gateway().await;
    let action = json!({"mqtt": {"topic": "o", "owner": "Ada", "runAsync": true}});
    let answer = gateway.http("PUT /rules/r", rule(&action, &json!({"concurrency": 2}))).await;
    assert!(answer.status < 300, "{}", answer.text);
    assert_eq!(answer.headers.get_all("brooklet-warning").iter().count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_slip_in_a_streams_properties_is_refused() {
    let gateway = gateway().await;
    let refusal = gateway.refusal("PUT /metadata/sources/mqtt/confKeys/plant", json!({"qso": 1})).await;
    assert!(refusal.contains("did you mean `qos`?"), "{refusal}");
    let connection = json!({"id": "cloud", "typ": "mqtt", "props": {"server": "tcp://127.0.0.1:1", "pasword": "a"}});
    let refusal = gateway.refusal("POST /connections", connection).await;
    assert!(refusal.contains("did you mean `password`?"), "{refusal}");

    gateway.ok("PUT /metadata/sources/mqtt/confKeys/plant", json!({"qos": 1})).await;
    for (option, cause) in [("CONF_KEY='plnat'", "did you mean `plant`?"), (r#"EXTRA='{"qso": 1}'"#, "`qos`?")] {
        gateway.sql(&format!("CREATE OR REPLACE STREAM s () WITH (DATASOURCE='in', {option})")).await;
        let refusal = gateway.refusal("PUT /rules/r", rule(&mqtt("o"), &json!({}))).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_rule_runs_on_when_a_new_set_makes_its_key_look_like_a_slip() {
    let mut gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s () WITH (DATASOURCE='in', CONF_KEY='line1')").await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    gateway.ok("PUT /metadata/sources/mqtt/confKeys/line2", json!({"qos": 1})).await;
    gateway.restart().await;
    gateway.publish("in", [json!({"n": 1})]).await;
    assert_eq!(gateway.take("out"), [json!({"n": 1})]);
}

#[tokio::test(start_paused = true)]
async fn a_clause_that_is_not_enforced_is_refused() {
    let gateway = gateway().await;
    let unique = "CREATE MUTABLE STREAM u (id int, mac string, INDEX m (mac) UNIQUE) PRIMARY KEY id";
    assert!(gateway.refusal("POST /sql", json!({"sql": unique})).await.contains("cannot be UNIQUE"));
    let defaults = json!({"sql": "SELECT * FROM s SETTINGS join_use_nulls = 0", "actions": [mqtt("o")]});
    assert!(gateway.refusal("PUT /rules/r", defaults).await.contains("coalesce()"));
}
