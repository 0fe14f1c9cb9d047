//! The causes that lie after the query: sinks, backpressure and checkpoints.

use std::sync::atomic::Ordering;

use super::*;

/// The rule `archive` writes to a folder that cannot be made.
async fn with_a_blocked_sink(qos: u8) -> Gateway {
    let gateway = gateway_within(Limits { outbox_bytes: 1 << 20, ..Limits::default() }).await;
    gateway.rule("archive", "SELECT * FROM plain", json!({"file": {"path": "archive/out"}}), json!({"qos": qos})).await;
    std::fs::write(gateway.path("archive"), "in the way").unwrap();
    gateway
}

fn flood() -> Vec<String> {
    vec![json!({"padding": "x".repeat(1000)}).to_string(); 6000]
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_is_retrying_and_then_sheds() {
    let gateway = with_a_blocked_sink(0).await;
    gateway.publish("in", readings(1)).await;
    assert_eq!(gateway.get("/rules/archive/why").await["flowing"], false);
    assert_eq!(causes(&gateway, "archive").await, ["sink_retrying"]);
    gateway.send("in", &flood(), false).await;
    settle().await;
    assert_eq!(causes(&gateway, "archive").await, ["sink_retrying", "rows_dropped"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_another_holds_up() {
    let gateway = with_a_blocked_sink(1).await;
    gateway.rule("r", "SELECT 1 AS one FROM plain", mqtt("out"), Json::Null).await;
    let (rows, looking) = (flood(), async {
        pass(100 * SECOND).await;
        check(
            &gateway,
            expect![[r#"
                flowing: false
                held_up: The rule is held up by `archive`, which has no room for more rows.
                  Ask `brooklet why archive`. A stream with BUFFER_FULL_POLICY="dropOldest" never waits.
            "#]],
        )
        .await;
        assert_eq!(causes(&gateway, "archive").await, ["sink_retrying", "behind"]);
        std::fs::remove_file(gateway.path("archive")).unwrap();
    });
    tokio::join!(gateway.send("in", &rows, false), looking);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_waits_for_a_full_batch() {
    let gateway = gateway().await;
    gateway.rule("r", "SELECT * FROM plain", json!({"mqtt": {"topic": "out", "batchSize": 100}}), Json::Null).await;
    gateway.publish("in", readings(3)).await;
    check(
        &gateway,
        expect![[r#"
            flowing: false
            sink_holds: The mqtt sink has taken 3 rows, and sent nothing.
              It waits for `batchSize` rows or for `lingerInterval`, or `omitIfEmpty` leaves them out.
        "#]],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_memory_topic_that_nothing_reads() {
    let gateway = gateway().await;
    gateway.rule("r", "SELECT * FROM plain", memory("alerts"), Json::Null).await;
    gateway.rule("fill", "SELECT dev AS id FROM plain", memory("assets"), Json::Null).await;
    gateway.publish("in", readings(3)).await;
    check(
        &gateway,
        expect![[r#"
        flowing: true
        no_reader: Nothing reads the memory topic `alerts`: no running rule, and no table.
          Read it with a stream of TYPE="memory". For MQTT clients to get it, use an mqtt action.
    "#]],
    )
    .await;
    assert!(causes(&gateway, "fill").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn checkpoints_that_fail() {
    let gateway = running("SELECT * FROM plain", json!({"qos": 1})).await;
    gateway.publish("in", readings(1)).await;
    gateway.disk.is_full.store(true, Ordering::Relaxed);
    pass(10 * SECOND).await;
    assert_eq!(causes(&gateway, "r").await, ["checkpoint_fails"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_gives_results_while_any_of_its_actions_delivers() {
    let blocked = json!({"file": {"path": "archive/out"}});
    let holding = json!({"mqtt": {"topic": "batches", "batchSize": 100}});
    for (actions, is_flowing) in [([&blocked, &mqtt("out")], true), ([&blocked, &holding], false)] {
        let gateway = gateway().await;
        gateway.ok("PUT /rules/r", json!({"sql": "SELECT * FROM plain", "actions": actions})).await;
        std::fs::write(gateway.path("archive"), "in the way").unwrap();
        gateway.publish("in", readings(1)).await;
        assert_eq!(gateway.get("/rules/r/why").await["flowing"], is_flowing);
        assert_eq!(causes(&gateway, "r").await[0], "sink_retrying");
    }
}
