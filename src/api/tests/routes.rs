//! Replies that the case files do not pin down.

use expect_test::expect;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, settle};

const DEVICES: &str = r#"CREATE TABLE devices () WITH (TYPE="memory", DATASOURCE="devices", KEY="site,id")"#;

#[tokio::test(start_paused = true)]
async fn refusals_name_the_cause_and_the_remedy() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in", VERSION="2")"#).await;
    let rule = |sql: &str, action: Json| json!({"id": "r", "sql": sql, "actions": [action]});
    let calls = [
        ("POST /rules", rule("SELECT * FROM dmeo", mqtt("out"))),
        ("POST /rules", rule("SELECT * FROM demo", json!({"mqt": {}}))),
        ("POST /rules", rule("SELECT * FROM demo", json!({"memory": {}}))),
        ("POST /rules", json!({"id": "a/b", "sql": "SELECT * FROM demo", "actions": [{"log": {}}]})),
        (
            "POST /rules",
            json!({"id": "r", "sql": "SELECT * FROM demo", "actions": [{"log": {}}], "options": {"qos": 3}}),
        ),
        ("PUT /rules/other", rule("SELECT * FROM demo", mqtt("out"))),
        ("PUT /streams/demo", json!({"sql": r#"CREATE STREAM demo () WITH (DATASOURCE="in", VERSION="1")"#})),
        ("POST /sql", json!({"sql": "CREATE STREAM a (); CREATE STREAM a ()"})),
        ("POST /sql", json!({"sql": "INSERT INTO demo (n) VALUES (1)"})),
        ("POST /sql", json!({"sql": r#"CREATE STREAM k () WITH (TYPE="zmq")"#})),
        ("GET /tables/demo", Json::Null),
        ("DELETE /streams/dem", Json::Null),
        ("PATCH /rules", Json::Null),
    ];
    let mut transcript = String::new();
    for (call, body) in calls {
        transcript += &format!("{}\n", gateway.refusal(call, body).await);
    }
    expect![[r#"
        line 1, column 15: there is no stream or table named `dmeo`; did you mean `demo`?
        SELECT * FROM dmeo
                      ^
        in action 1 (mqt), the sink type `mqt` is not supported; the types are mqtt, memory, queue, file, log, nop, rest, websocket, sql, redis, redisPub, nats, influx, influx2, edgex, kafka, sparkplug, modbus; did you mean `mqtt`?
        in action 1 (memory), `topic` is missing; set it to a string
        "a/b" cannot be a rule's id; use up to 128 letters, digits, `_` and `-`
        in the rule's options, `qos` must be one of 0, 1, 2, not "3"
        the rule's `id` is `r`, but it is given as `other`; make them agree
        `demo` has version "2", and "1" is not greater; give the update a greater version
        statement 2 of 2 failed, and those before it stand: Stream `a` already exists; drop it first, or use CREATE OR REPLACE
        `demo` reads from mqtt; INSERT needs a memory stream or table, or a queue
        there is no source type `zmq`: ZeroMQ is not supported; use the type mqtt with a bridge
        `demo` is a stream; use the statement or route for streams
        Stream `dem` is not found; did you mean `demo`?
        /rules does not take PATCH
    "#]].assert_eq(&transcript);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_nobody_writes_is_warned_of_until_a_rule_does() {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM first (); CREATE STREAM second ()").await;
    let reader = json!({"id": "r", "sql": "SELECT * FROM second", "actions": [{"log": {}}]});
    for call in ["POST /rules/validate", "POST /rules"] {
        let answer = gateway.http(call, reader.clone()).await;
        assert_eq!(answer.headers["brooklet-warning"], "in `second`, no rule writes the memory topic `second`");
        assert!(answer.status < 300 && !answer.text.contains("topic"), "{}", answer.text);
    }
    gateway.rule("w", "SELECT * FROM first", json!({"memory": {"topic": "second"}}), json!({})).await;
    assert!(!gateway.http("PUT /rules/r", reader).await.headers.contains_key("brooklet-warning"));
}

#[tokio::test(start_paused = true)]
async fn a_warning_keeps_the_letters_of_a_name_and_stays_on_one_line() {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE STREAM s () WITH (DATASOURCE='in')").await;
    let rule = json!({"id": "r", "sql": "SELECT * FROM s", "actions": [{"log": {"größe\n温度": 1}}]});
    let answer = gateway.http("POST /rules/validate", rule).await;
    let warning = std::str::from_utf8(answer.headers["brooklet-warning"].as_bytes());
    assert_eq!(warning, Ok("in action 1 (log), `größe 温度` is unknown and has no effect"));
}

#[tokio::test(start_paused = true)]
async fn what_has_no_effect_is_warned_of() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in", CONF_KEY="absent")"#).await;
    let sink = json!({"mqtt": {"topic": "out/{{.site}}", "sendSingle": true, "colour": "red"}});
    let options = json!({"runAsync": false, "cron": "", "owner": "Ada", "qos": null});
    let answer = gateway
        .http("POST /rules", json!({"id": "r", "sql": "SELECT n FROM demo", "actions": [sink], "options": options}))
        .await;
    assert_eq!((answer.status, &*answer.text), (201, "Rule r was created successfully."));
    assert_eq!(answer.headers.get_all("brooklet-warning").iter().count(), 4);
    gateway.publish("in", numbered(0..3)).await;
    let status = gateway.status("r").await;
    assert_eq!(status["sink_mqtt_0_0_exceptions_total"], 3);
    expect![[r#"
        `owner` is unknown and has no effect
        in `demo`, CONF_KEY `absent` is not defined, so the defaults apply; PUT it at /metadata/sources/mqtt/confKeys/absent
        in action 1 (mqtt), `colour` is unknown and has no effect
        in action 1 (mqtt), a template reads `site`, which the rule does not select"#]].assert_eq(status["warnings"].as_str().unwrap());
}

#[tokio::test(start_paused = true)]
async fn the_status_and_the_topology_name_the_same_nodes() {
    let gateway = Gateway::start().await;
    gateway.sql(&format!("CREATE STREAM demo (); {DEVICES}")).await;
    gateway
        .rule("r", "SELECT * FROM demo LEFT JOIN devices ON n = devices.id WHERE n > 1", mqtt("out"), Json::Null)
        .await;
    assert_eq!(gateway.sql("INSERT INTO demo (n) VALUES (1), (2), (3)").await, json!({"changed": 3}));
    settle().await;
    let status = gateway.status("r").await;
    let topology = gateway.get("/rules/r/topo").await;
    let mut node = &topology["sources"][0];
    let mut transcript = String::new();
    while let Some(name) = node.as_str() {
        let count = |side| &status[format!("{name}_0_records_{side}_total")];
        transcript += &format!("{name} {} {}\n", count("in"), count("out"));
        node = &topology["edges"][name][0];
    }
    expect![[r#"
        source_demo 3 3
        op_devices 3 3
        op_3_filter 3 2
        op_4_project 2 2
        sink_mqtt_0 2 2
    "#]]
    .assert_eq(&transcript);
}

#[tokio::test(start_paused = true)]
async fn a_table_keeps_its_rows_until_it_is_dropped() {
    let mut gateway = Gateway::start().await;
    let hostile = format!(r#"{}"; DROP TABLE devices; --\"#, "'x".repeat(2500));
    let insert = format!("INSERT INTO devices (site, id, note) VALUES ('a', 1, {}), ('b', 1, 'plain')", json!(hostile));
    let reply = gateway.sql(&format!("{DEVICES}; {insert}")).await;
    assert_eq!(reply, json!({"changed": 2, "earlier": [{"message": "Table devices is created."}]}));
    gateway.restart().await;
    let found = gateway.sql(&format!("SELECT site, note FROM devices WHERE note = {}", json!(hostile))).await;
    assert_eq!(found, json!({"rows": [{"site": "a", "note": hostile}]}));

    gateway.sql("DROP TABLE devices").await;
    gateway.restart().await;
    assert_eq!(gateway.sql(&format!("{DEVICES}; SELECT * FROM devices")).await["rows"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn an_exported_ruleset_imports_whole_and_a_bad_item_is_named() {
    let old = Gateway::start().await;
    let new = Gateway::start().await;
    old.sql(&format!(r#"CREATE STREAM demo () WITH (DATASOURCE="in"); {DEVICES}"#)).await;
    old.rule("off", "SELECT * FROM demo", mqtt("out"), Json::Null).await;
    old.post("/rules/off/stop").await;
    let exported = old.ok("POST /ruleset/export", Json::Null).await;
    let mut spoiled = exported.clone();
    spoiled["rules"]["bad"] = json!("{}");
    std::fs::write(new.path("ruleset.json"), spoiled.to_string()).unwrap();
    let file = format!("file://{}", new.path("ruleset.json").display());
    let answer = new.http("POST /ruleset/import", json!({"file": file})).await;
    assert_eq!(
        answer.text,
        "imported 1 streams, 1 tables and 1 rules\nskipped bad: `sql` is missing; set it to a string"
    );
    assert_eq!(new.ok("POST /ruleset/export", Json::Null).await, exported);
    assert_eq!(new.status("off").await["status"], "stopped");
}

#[tokio::test(start_paused = true)]
async fn a_literal_at_the_very_end_of_a_statement_is_whole() {
    let gateway = Gateway::start().await;
    gateway.sql(&format!("{DEVICES}; INSERT INTO devices (site, id) VALUES ('a', 1)")).await;
    for (literal, value) in [("2.75", json!(2.75)), (".25", json!(0.25)), ("1.5e3", json!(1500)), ("12", json!(12))] {
        gateway.sql(&format!("UPDATE devices SET x = {literal}")).await;
        assert_eq!(gateway.sql("SELECT x FROM devices").await["rows"][0]["x"], value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_may_be_named_as_a_route_is() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    for id in ["validate", "bulkstart", "bulkstop", "status", "tags"] {
        gateway.rule(id, "SELECT * FROM demo", mqtt("out"), Json::Null).await;
        assert_eq!(gateway.get(&format!("/rules/{id}")).await["id"], id);
        assert_eq!(gateway.status(id).await["status"], "running");
        gateway.ok(&format!("DELETE /rules/{id}"), Json::Null).await;
    }
}
