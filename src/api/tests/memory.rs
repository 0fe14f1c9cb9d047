//! The memory budget, and work that is cut to size.

use std::time::Duration;

use brooklet_core::settings::Limits;
use brooklet_store::Section;
use serde_json::{Value as Json, json};

use super::gateway::{Gateway, mqtt, numbered, pass};

const BUDGET: usize = 1 << 20;

async fn start() -> Gateway {
    let gateway = Gateway::with_limits(Limits { memory_bytes: Some(BUDGET), ..Limits::default() }).await;
    gateway.sql(r#"CREATE STREAM demo () WITH (DATASOURCE="in")"#).await;
    gateway
}

async fn is_out_of_memory(gateway: &Gateway, rule: &str) -> bool {
    gateway.status(rule).await["message"].as_str().unwrap().contains("`limits.memory_bytes`")
}

/// Sends new keys until the rule is stopped, and returns their number.
async fn fill(gateway: &Gateway, rule: &str) -> i64 {
    let mut sent = 0;
    while !is_out_of_memory(gateway, rule).await {
        assert!(sent < 50_000, "the rule is never stopped");
        gateway.publish("in", numbered(sent..sent + 100)).await;
        sent += 100;
    }
    sent
}

const HOG: &str = "SELECT n, count(*) AS times FROM demo GROUP BY n, TUMBLINGWINDOW(mi, 1)";

#[tokio::test(start_paused = true)]
async fn the_largest_rule_is_stopped_and_keeps_its_state_over_a_restart() {
    let mut gateway = start().await;
    gateway.rule("hog", HOG, mqtt("groups"), json!({})).await;
    gateway
        .rule("small", "SELECT count(*) AS n FROM demo GROUP BY TUMBLINGWINDOW(mi, 1)", mqtt("count"), json!({}))
        .await;
    let sent = fill(&gateway, "hog").await;
    assert!(gateway.engine.memory().used() < BUDGET / 10);
    gateway.restart().await;
    pass(Duration::from_secs(61)).await;
    assert_eq!(gateway.take("groups").len() as i64, sent);
    assert_eq!(gateway.take("count"), [json!({"n": sent})]);
}

#[tokio::test(start_paused = true)]
async fn rules_that_each_filled_the_budget_come_back_one_at_a_time() {
    let mut gateway = start().await;
    let mut groups = 0;
    for rule in ["first", "second"] {
        gateway.rule(rule, HOG, mqtt("groups"), json!({})).await;
        groups += fill(&gateway, rule).await;
    }
    gateway.restart().await;
    assert!(!is_out_of_memory(&gateway, "first").await && is_out_of_memory(&gateway, "second").await);
    pass(Duration::from_secs(61)).await;
    gateway.post("/rules/second/start").await;
    pass(Duration::from_secs(1)).await;
    assert_eq!(gateway.take("groups").len() as i64, groups);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_was_stopped_for_memory_leaves_no_record_when_it_is_deleted() {
    let gateway = start().await;
    let has_record = || gateway.store.list(Section::Settings).unwrap().iter().any(|(name, _)| name.contains("hog"));
    gateway.rule("hog", HOG, mqtt("groups"), json!({})).await;
    fill(&gateway, "hog").await;
    pass(Duration::from_secs(5)).await;
    assert!(has_record());
    gateway.ok("DELETE /rules/hog", Json::Null).await;
    assert!(!has_record());
}

#[tokio::test(start_paused = true)]
async fn a_table_is_refused_more_rows_until_some_are_deleted() {
    let gateway = start().await;
    gateway.sql("CREATE MUTABLE STREAM notes (id bigint, text string) PRIMARY KEY (id)").await;
    let insert = |id: usize| json!({"sql": format!("INSERT INTO notes (id, text) VALUES ({id}, lpad('', 100000))")});
    for id in 0..9 {
        gateway.ok("POST /sql", insert(id)).await;
    }
    assert!(gateway.refusal("POST /sql", insert(9)).await.contains("`limits.memory_bytes`"));
    gateway.sql("DELETE FROM notes WHERE id < 5").await;
    gateway.ok("POST /sql", insert(9)).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_would_not_fit_once_parsed_is_refused() {
    let gateway = start().await;
    let refusal = gateway.refusal("POST /rules", json!(vec![1; 50_000])).await;
    assert!(refusal.contains("`limits.memory_bytes`"), "{refusal}");
    assert_eq!(gateway.engine.memory().used(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_expands_past_the_budget_is_streamed_in_order() {
    let gateway = start().await;
    let sql = "SELECT n, lpad('', 10000) AS pad, unnest(sequence(1, 3)) AS copy FROM demo";
    gateway.rule("wide", sql, mqtt("out"), json!({})).await;
    gateway.publish("in", [numbered(0..100).into()]).await;
    let got: Vec<_> = gateway.take("out").iter().map(|row| row["n"].as_i64().unwrap()).collect();
    assert_eq!(got, (0..300).map(|copy| copy / 3).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_long_window_join_gives_each_pair_once() {
    let gateway = Gateway::start().await;
    gateway.sql(r#"CREATE STREAM a () WITH (DATASOURCE="in"); CREATE STREAM b () WITH (DATASOURCE="in")"#).await;
    let sql = "SELECT count(*) AS pairs FROM a JOIN b ON a.n < b.n GROUP BY TUMBLINGWINDOW(ss, 10)";
    gateway.rule("pairs", sql, mqtt("out"), json!({})).await;
    gateway.publish("in", numbered(0..500)).await;
    pass(Duration::from_secs(11)).await;
    assert_eq!(gateway.take("out"), [json!({"pairs": 500 * 499 / 2})]);
}
