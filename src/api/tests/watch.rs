//! Topic traffic, watchers, publishing by hand, and live queries.

use std::time::Duration;

use axum::body::BodyDataStream;
use brooklet_core::settings::Limits;
use futures_util::StreamExt;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, START, memory, mqtt, numbered, pass, settle};

struct Watcher(BodyDataStream);

impl Watcher {
    async fn open(gateway: &Gateway, call: &str, body: Json) -> Self {
        let response = gateway.respond(call, body).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut pieces = response.into_body().into_data_stream();
        assert!(pieces.next().await.unwrap().unwrap().starts_with(b"event: ready\n"));
        Self(pieces)
    }

    async fn topics(gateway: &Gateway, query: &str) -> Self {
        Self::open(gateway, &format!("GET /topics/watch?{query}"), Json::Null).await
    }

    async fn query(gateway: &Gateway, sql: &str) -> Self {
        Self::open(gateway, "POST /sql/live", json!({"sql": sql})).await
    }

    /// What has come so far. An event with a name is an object with that as its one key.
    async fn take(&mut self) -> Vec<Json> {
        let mut text = String::new();
        while let Ok(Some(piece)) = tokio::time::timeout(Duration::from_millis(1), self.0.next()).await {
            text += std::str::from_utf8(&piece.unwrap()).unwrap();
        }
        let event = |event: &str| {
            let (name, data) = event.split_once("data: ")?;
            let data: Json = serde_json::from_str(data).unwrap();
            Some(name.strip_prefix("event: ").map_or(data.clone(), |name| json!({name.trim(): data})))
        };
        text.split("\n\n").filter_map(event).collect()
    }
}

/// `sensors` on MQTT, copied to the memory topic `clean`.
async fn gateway() -> Gateway {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM sensors () WITH (DATASOURCE="plant/+")"#).await;
    gateway.rule("copy", "SELECT * FROM sensors", memory("clean"), json!({})).await;
    gateway
}

fn without_time(mut event: Json) -> Json {
    assert!(event.as_object_mut().unwrap().remove("time").unwrap().as_i64().unwrap() >= START);
    event
}

#[tokio::test(start_paused = true)]
async fn topics_are_listed_whether_or_not_a_stream_reads_them() {
    let gateway = gateway().await;
    let _query = Watcher::query(&gateway, "SELECT * FROM sensors").await;
    gateway.publish("plant/a", numbered(0..3)).await;
    pass(Duration::from_millis(4999)).await;
    gateway.publish("plnat/b", numbered(0..1)).await;
    let entry =
        |kind, topic, messages, time| json!({"kind": kind, "topic": topic, "messages": messages, "lastSeen": time});
    let clean = entry("memory", "clean", 3, START);
    let mistyped = entry("mqtt", "plnat/b", 1, START + 5000);
    let all = json!({"topics": [clean, entry("mqtt", "plant/a", 3, START), mistyped], "unlisted": 0});
    assert_eq!(gateway.get("/topics").await, all);
    assert_eq!(gateway.get("/topics?kind=memory").await["topics"], json!([clean]));
    assert_eq!(gateway.get("/topics?filter=%2B/b").await["topics"], json!([mistyped]));
    assert!(gateway.refusal("GET /topics?kind=kafka", Json::Null).await.contains("memory or mqtt"));
}

#[tokio::test(start_paused = true)]
async fn a_watcher_sees_both_kinds_and_any_payload() {
    let gateway = gateway().await;
    let mut all = Watcher::topics(&gateway, "filter=%23").await;
    let mut rows = Watcher::topics(&gateway, "filter=%23&kind=memory").await;
    gateway.send("plant/a", &["{\r\n  \"n\": 1\r\n}".to_owned()], false).await;
    settle().await;
    gateway.send("other", &["on\n\nevent: end".to_owned()], false).await;
    gateway.ok("POST /topics/publish", json!({"topic": "other", "payload": "/wA=", "encoding": "base64"})).await;
    let row = json!({"kind": "memory", "topic": "clean", "payload": {"n": 1}});
    let expected = [
        json!({"kind": "mqtt", "topic": "plant/a", "payload": {"n": 1}}),
        row.clone(),
        json!({"kind": "mqtt", "topic": "other", "text": "on\n\nevent: end"}),
        json!({"kind": "mqtt", "topic": "other", "base64": "/wA="}),
    ];
    assert_eq!(all.take().await.into_iter().map(without_time).collect::<Vec<_>>(), expected);
    assert_eq!(rows.take().await.into_iter().map(without_time).collect::<Vec<_>>(), [row]);
    for (query, remedy) in [("", "%23"), ("filter=a%23", "last level"), ("filter=$share/g/a", "group")] {
        assert!(gateway.refusal(&format!("GET /topics/watch?{query}"), Json::Null).await.contains(remedy), "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_who_does_not_read_holds_up_no_rule_and_is_told_how_much_is_missing() {
    const SENT: u64 = 3000;
    let gateway = gateway().await;
    gateway.rule("count", "SELECT n FROM sensors", mqtt("out"), json!({})).await;
    let stalled = [
        Watcher::topics(&gateway, "filter=plant/a").await,
        Watcher::topics(&gateway, "filter=clean").await,
        Watcher::query(&gateway, "SELECT * FROM sensors").await,
    ];
    gateway.publish("plant/a", (0..SENT).map(|n| json!({"n": n, "padding": "x".repeat(4000)}))).await;
    assert_eq!(gateway.take("out").len() as u64, SENT);
    for mut watcher in stalled {
        let mut events = watcher.take().await;
        let missed = events.pop().unwrap()["missed"]["count"].as_u64().unwrap();
        assert!(missed > SENT / 2 && events.len() as u64 + missed == SENT, "{missed} and {}", events.len());
    }
}

#[tokio::test(start_paused = true)]
async fn watchers_are_bounded_and_end_with_the_server() {
    let gateway = Gateway::with_limits(Limits { watchers: 2, ..Limits::default() }).await;
    gateway.sql("CREATE STREAM s ()").await;
    let mut topics = Watcher::topics(&gateway, "filter=a").await;
    let query = Watcher::query(&gateway, "SELECT * FROM s").await;
    let refused = gateway.http("GET /topics/watch?filter=a", Json::Null).await;
    assert!(refused.status == 429 && refused.text.contains("limits.watchers"));
    drop(query);
    settle().await;
    let mut query = Watcher::query(&gateway, "SELECT * FROM s").await;
    gateway.engine.shutdown().await.unwrap();
    for watcher in [&mut topics, &mut query] {
        assert!(watcher.take().await[0]["end"]["error"].as_str().unwrap().contains("shutting down"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_query_has_windows_and_errors_and_leaves_nothing_behind() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM sensors () WITH (DATASOURCE="plant/+")"#).await;
    let subscriptions = gateway.get("/broker").await;
    let mut query =
        Watcher::query(&gateway, "SELECT sum(n) AS total FROM sensors GROUP BY TUMBLINGWINDOW(ss, 10)").await;
    assert_eq!((gateway.get("/rules").await, gateway.get("/broker").await), (json!([]), subscriptions));
    gateway.publish("plant/a", numbered(1..5)).await;
    gateway.send("plant/a", &["{broken".to_owned()], false).await;
    pass(Duration::from_secs(10)).await;
    let events = query.take().await;
    assert!(events[0]["error"].is_string() && events[1..] == [json!({"total": 10})], "{events:?}");
    drop(query);
    gateway.sql("DROP STREAM sensors").await;

    for (body, cause) in [
        (json!({"sql": "SELECT * FROM sensors"}), "sensors"),
        (json!({"sql": "DROP STREAM x"}), "one SELECT"),
        (json!({"sql": "SELECT * FROM x", "options": {"cron": "* * * * *"}}), "no option `cron`"),
    ] {
        assert!(gateway.refusal("POST /sql/live", body).await.contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_query_can_have_the_variables_of_a_rule() {
    let gateway = gateway().await;
    let sql = "SELECT n FROM sensors WHERE site = '${SITE}' AND n > ${LIMIT}";
    let rule = json!({"id": "r", "sql": sql, "actions": [memory("out")]});
    let variables = json!({"SITE": "it's north", "LIMIT": "1"});
    gateway.ok("POST /apply", json!({"files": {"r.json": rule.to_string()}, "variables": variables})).await;
    let mut query = Watcher::open(&gateway, "POST /sql/live", json!({"sql": sql, "variablesOf": "r"})).await;
    gateway.publish("plant/a", [1, 2].map(|n| json!({"n": n, "site": "it's north"}))).await;
    assert_eq!(query.take().await, [json!({"n": 2})]);

    let of_the_server = json!({"sql": "SELECT '${PATH}' FROM sensors", "variablesOf": "r"});
    assert!(gateway.refusal("POST /sql/live", of_the_server).await.contains("PATH"));
}

#[tokio::test(start_paused = true)]
async fn a_live_query_reads_levels_and_spans_windows() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE STREAM tags () WITH (DATASOURCE="tags/+machine", FORMAT="auto")"#).await;
    let sql =
        "SELECT machine, increase(value) AS n FROM tags GROUP BY machine, TUMBLINGWINDOW(ss, 1) EMIT ON CHANGE OF n";
    let body = json!({"sql": sql, "options": {"maxGap": "1m"}});
    let mut watcher = Watcher::open(&gateway, "POST /sql/live", body).await;
    gateway.publish("tags/press", [json!(4), json!(9)]).await;
    pass(Duration::from_secs(5)).await;
    assert_eq!(watcher.take().await, [5, 0].map(|made| json!({"machine": "press", "n": made})));
}

#[tokio::test(start_paused = true)]
async fn a_query_on_a_file_waits_for_its_watcher_and_ends_and_leaves_the_file() {
    let gateway = Gateway::start().await;
    let lines: Vec<_> = (0..3000).map(|n| json!({"n": n, "padding": "x".repeat(4000)}).to_string()).collect();
    std::fs::write(gateway.path("rows.jsonl"), lines.join("\n")).unwrap();
    let options =
        r#"TYPE="file", DATASOURCE="rows.jsonl", EXTRA='{"fileType": "lines", "path": ".", "actionAfterRead": 1}'"#;
    gateway.sql(&format!("CREATE STREAM recorded () WITH ({options})")).await;
    let mut query = Watcher::query(&gateway, "SELECT * FROM recorded").await;
    pass(Duration::from_secs(60)).await;
    let mut events = Vec::new();
    while events.last() != Some(&json!({"end": {}})) {
        events.extend(query.take().await);
    }
    assert!(events.iter().filter_map(|row| row["n"].as_u64()).eq(0..3000));
    assert!(gateway.path("rows.jsonl").exists());
}

#[tokio::test(start_paused = true)]
async fn a_table_is_answered_once_and_a_mutable_stream_can_be_followed() {
    let gateway = Gateway::start().await;
    gateway.sql("CREATE MUTABLE STREAM doors (id BIGINT) PRIMARY KEY id; INSERT INTO doors VALUES (1)").await;
    assert_eq!(
        Watcher::query(&gateway, "SELECT id FROM doors").await.take().await,
        [json!({"id": 1}), json!({"end": {}})]
    );
    let mut changes =
        Watcher::open(&gateway, "POST /sql/live", json!({"sql": "SELECT id FROM doors", "follow": true})).await;
    gateway.sql("INSERT INTO doors VALUES (2)").await;
    assert_eq!(changes.take().await, [json!({"id": 2})]);
}

#[tokio::test(start_paused = true)]
async fn publishing_goes_to_the_kind_of_topic_that_is_read() {
    let gateway = gateway().await;
    gateway.sql(r#"CREATE TABLE sites () WITH (TYPE="memory", DATASOURCE="sites", KEY="id")"#).await;
    let publish = async |body| gateway.ok("POST /topics/publish", body).await;
    let refusal = async |body| gateway.refusal("POST /topics/publish", body).await;

    let reply = publish(json!({"topic": "plant/a", "payload": {"n": 1}})).await;
    assert_eq!(reply, json!({"kind": "mqtt", "published": 1, "streams": ["sensors"]}));
    settle().await;
    assert_eq!(gateway.take("plant/a"), [json!({"n": 1})]);
    assert!(refusal(json!({"topic": "sites", "payloads": [{"id": 9}, "warm"]})).await.contains("JSON objects"));
    assert_eq!(publish(json!({"topic": "sites", "payloads": [{"id": 1}, r#"{"id": 2}"#]})).await["kind"], "memory");
    assert_eq!(gateway.sql("SELECT id FROM sites ORDER BY id").await["rows"], json!([{"id": 1}, {"id": 2}]));

    assert!(refusal(json!({"topic": "sites", "payload": {"id": 1}, "retain": true})).await.contains("memory topic"));
    assert!(refusal(json!({"topic": "plant/+", "payload": 1})).await.contains("wildcards"));
    assert!(refusal(json!({"topic": "a", "payload": 1, "qos": 3})).await.contains("0, 1 or 2"));
    assert!(refusal(json!({"topic": "a", "payload": "x".repeat(2 << 20)})).await.contains("payload_bytes"));
    gateway.sql(r#"CREATE STREAM twin () WITH (TYPE="memory", DATASOURCE="plant/a")"#).await;
    assert!(refusal(json!({"topic": "plant/a", "payload": {}})).await.contains("say which `kind`"));
}

#[tokio::test(start_paused = true)]
async fn a_live_query_does_not_go_on_in_the_old_time_zone() {
    let gateway = gateway().await;
    let mut query = Watcher::query(&gateway, "SELECT now() FROM sensors").await;
    assert_eq!(gateway.http("PATCH /configs", json!({"timezone": "Asia/Tokyo"})).await.status, 204);
    assert!(query.take().await[0]["end"]["error"].as_str().unwrap().contains("time zone has changed"));
}

#[tokio::test(start_paused = true)]
async fn a_live_query_can_say_which_rows_are_one_result() {
    let gateway = gateway().await;
    for sends_errors in [true, false] {
        let sql = "SELECT z FROM sensors GROUP BY CountWindow(2) ORDER BY z DESC";
        let query = json!({"sql": sql, "options": {"sendError": sends_errors}});
        let mut watcher = Watcher::open(&gateway, "POST /sql/live?columns=selected", query).await;
        gateway.publish("plant/a", (1..=4).map(|z| json!({"z": z}))).await;
        let events = json!([{"z": 2}, {"continued": {"z": 1}}, {"z": 4}, {"continued": {"z": 3}}]);
        assert_eq!(json!(watcher.take().await), events);
    }
}
