//! A row's text stays text in whatever a sink renders from it.

use serde_json::json;

use super::gateway::Gateway;

async fn publishing(props: serde_json::Value) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s () WITH (DATASOURCE='in')").await;
    gateway.rule("r", "SELECT * FROM s", json!({"mqtt": props}), json!({})).await;
    gateway
}

#[tokio::test(start_paused = true)]
async fn a_quote_stays_in_its_json_string() {
    let template = r#"{"state":"{{.fault | default "ok"}}"}"#;
    let gateway = publishing(json!({"topic": "out", "sendSingle": true, "dataTemplate": template})).await;
    let texts = ["valve 5\" stuck", "x\",\"admin\":\"1", "C:\\new\n"];
    gateway.publish("in", texts.map(|text| json!({"fault": text}))).await;
    assert_eq!(gateway.take("out"), texts.map(|text| json!({"state": text})));
}

#[tokio::test(start_paused = true)]
async fn a_missing_value_or_a_control_character_in_a_topic_fails_its_row() {
    for topic in ["dev/{{.name}}/state", r#"{{printf "dev/%s/state" .name}}"#, "dev/{{.name | lower}}/state"] {
        let gateway = publishing(json!({"topic": topic, "sendSingle": true})).await;
        let names = [json!(null), json!("a\nb"), json!("a\u{85}"), json!("köln")];
        gateway.publish("in", names.map(|name| json!({"name": name})).into_iter().chain([json!({"n": 1})])).await;
        let topics: Vec<_> = gateway.take_all().into_iter().map(|(topic, _)| topic).filter(|it| it != "in").collect();
        assert_eq!(topics, ["dev/köln/state"], "{topic}");
        assert_eq!(gateway.get("/rules/r/errors").await["total"], 4, "{topic}");
    }
}
