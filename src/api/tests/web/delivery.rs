//! The delivery policy in a whole gateway: refused messages, and backlogs through edits of their rule.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use brooklet_core::settings::Limits;

use super::site::{Site, Visit};
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};
use crate::api::tests::rule_files::save;

const STREAM: &str = r#"CREATE STREAM input () WITH (DATASOURCE="in")"#;

fn post(site: &Site, path: &str) -> Json {
    json!({"rest": {"url": site.url(path), "method": "post", "sendSingle": true}})
}

fn rule(actions: &[&Site]) -> Json {
    let actions = Vec::from_iter(actions.iter().map(|site| post(site, "/")));
    json!({"id": "r", "sql": "SELECT * FROM input", "actions": actions, "options": {"qos": 1}})
}

async fn away() -> Site {
    let mut site = Site::start(|_| ());
    site.go_away().await;
    site
}

/// A site that answers `status` to the requests that `is_bad` picks, until the flag is set.
fn picky(status: StatusCode, is_bad: fn(&Visit) -> bool) -> (Site, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let answer =
        move |visit: &Visit| if is_bad(visit) && !flag.load(Ordering::SeqCst) { status } else { StatusCode::OK };
    (Site::start(answer), is_mended)
}

impl Gateway {
    async fn with_backlog(actions: &[&Site]) -> Self {
        let gateway = Self::start().await;
        gateway.sql(STREAM).await;
        gateway.ok("PUT /rules/r", rule(actions)).await;
        gateway.publish("in", numbered(0..5)).await;
        gateway.await_metric("buffer_length", 5).await;
        gateway
    }

    /// Of the first action.
    async fn await_metric(&self, name: &str, value: u64) {
        let metric = format!("sink_rest_0_0_{name}");
        until(&format!("{metric} is {value}"), async || self.status("r").await[&metric] == value).await;
    }
}

#[tokio::test]
async fn a_refused_message_is_a_whole_dead_letter_and_can_be_sent_again() {
    let (site, is_mended) = picky(StatusCode::UNPROCESSABLE_ENTITY, |visit| visit.json()["n"] == 1);
    let mut gateway = Gateway::forwarding(post(&site, "/"), json!({"deadLetter": "out"})).await;
    let large = json!({"n": 1, "pad": "x".repeat(5000)});
    gateway.publish("in", [json!({"n": 0}), large.clone(), json!({"n": 2})]).await;
    site.visits(3).await;
    assert_eq!(gateway.output(1).await[0]["row"], json!({"payload": large.to_string()}));
    gateway.await_metric("records_out_total", 2).await;

    gateway.restart().await;
    let kept = gateway.set_aside().await;
    assert_eq!((&kept["refused"], &kept["entries"][0]["row"]["payload"]), (&json!(1), &json!(large.to_string())));
    is_mended.store(true, Ordering::SeqCst);
    assert_eq!(gateway.retry("").await["retried"], 1);
    assert_eq!(site.bodies(1).await, [large]);
    assert_eq!(gateway.set_aside().await["refused"], 0);
}

#[tokio::test]
async fn a_refused_message_that_has_expired_is_not_said_to_be_sent_again() {
    let (site, _) = picky(StatusCode::UNPROCESSABLE_ENTITY, |_| true);
    let mut action = post(&site, "/");
    action["rest"]["expiry"] = "2s".into();
    let gateway = Gateway::forwarding(action, json!({})).await;
    gateway.publish("in", numbered(0..1)).await;
    until("it is set aside", async || gateway.set_aside().await["refused"] == 1).await;
    pass(Duration::from_secs(2)).await;
    let outcome = gateway.retry("").await;
    assert_eq!(json!([outcome["retried"], outcome["left"]]), json!([0, 1]));
    assert!(outcome["reasons"][0].as_str().unwrap().contains("`expiry`"), "{outcome}");
}

#[tokio::test]
async fn refused_messages_wait_at_the_bound() {
    let (site, _) = picky(StatusCode::UNPROCESSABLE_ENTITY, |_| true);
    let gateway = Gateway::with_limits(Limits { outbox_bytes: 16 << 10, ..Limits::default() }).await;
    gateway.sql(STREAM).await;
    gateway.ok("PUT /rules/r", rule(&[&site])).await;
    gateway.publish("in", (0..3).map(|n| json!({"n": n, "pad": "x".repeat(3000)}))).await;
    gateway.await_metric("buffer_length", 1).await;
    let kept = gateway.set_aside().await;
    assert_eq!((&kept["refused"], &kept["full"]), (&json!(2), &json!(true)));

    assert_eq!(gateway.ok("DELETE /rules/r/errors", Json::Null).await["messages"], 2);
    gateway.await_metric("buffer_length", 0).await;
    assert_eq!(gateway.set_aside().await["refused"], 1);
}

#[tokio::test]
async fn a_destination_that_is_down_waits_by_itself_across_a_restart() {
    let (site, is_mended) = picky(StatusCode::NOT_FOUND, |visit| visit.call == "POST /0");
    let mut gateway = Gateway::forwarding(post(&site, "/{{.device}}"), json!({})).await;
    gateway.publish("in", (0..20).map(|n| json!({"n": n, "device": n % 2}))).await;
    gateway.await_metric("records_out_total", 10).await;
    let health = async || gateway.get("/rules/health/all").await.to_string();
    until("the health names the destination", async || health().await.contains("at `/0`, the server answers 404"))
        .await;
    gateway.restart().await;
    gateway.await_metric("buffer_length", 10).await;
    is_mended.store(true, Ordering::SeqCst);
    gateway.await_metric("buffer_length", 0).await;
    assert_eq!(gateway.set_aside().await["refused"], 0);
}

#[tokio::test]
async fn a_server_that_a_row_names_is_down_by_itself() {
    let down = away().await;
    let up = Site::start(|_| ());
    let action = json!({"rest": {"url": "{{.url}}", "method": "post", "sendSingle": true}});
    let gateway = Gateway::forwarding(action, json!({})).await;
    gateway.publish("in", [&down, &up].map(|site| json!({"url": site.url("/")}))).await;
    up.visits(1).await;
    gateway.await_metric("buffer_length", 1).await;
}

#[tokio::test]
async fn a_backlog_stays_with_its_destination_when_actions_come_and_go() {
    let mut cloud = away().await;
    let other = Site::start(|_| ());
    let mut gateway = Gateway::with_backlog(&[&cloud]).await;
    gateway.ok("PUT /rules/r", rule(&[&other, &cloud])).await;
    gateway.ok("PUT /rules/r", rule(&[&other])).await;
    gateway.crash(1).await;
    let backlog = json!({"name": "0-rest", "destination": format!("rest {}", cloud.url("/")), "messages": 5});
    assert_eq!(gateway.set_aside().await["backlogs"], json!([backlog]));
    assert_eq!(gateway.exported().await[4]["row"], json!({"payload": r#"{"n":4}"#}));

    cloud.come_back();
    gateway.ok("PUT /rules/r", rule(&[&other, &cloud])).await;
    assert_eq!(cloud.bodies(5).await, numbered(0..5));
    gateway.publish("in", numbered(5..6)).await;
    assert_eq!(other.bodies(1).await, numbered(5..6));
    assert_eq!(gateway.get("/errors").await, json!({}));
}

#[tokio::test]
async fn a_corrected_address_gets_the_backlog_even_of_a_stopped_rule() {
    let right = Site::start(|_| ());
    let gateway = Gateway::with_backlog(&[&away().await]).await;
    gateway.post("/rules/r/stop").await;
    gateway.ok("PUT /rules/r", rule(&[&right])).await;
    assert_eq!(right.bodies(5).await, numbered(0..5));
}

#[tokio::test]
async fn an_orphaned_backlog_can_be_given_to_another_action_or_dropped() {
    let [first, second] = [away().await, away().await];
    let heir = Site::start(|_| ());
    let mut gateway = Gateway::with_backlog(&[&first, &second, &heir]).await;
    heir.visits(5).await;
    gateway.ok("PUT /rules/r", rule(&[&heir])).await;
    assert_eq!(gateway.retry("").await["left"], 10);
    assert_eq!(gateway.retry("?backlog=0-rest&to=1").await["retried"], 5);
    assert_eq!(heir.bodies(5).await, numbered(0..5));
    assert_eq!(gateway.ok("DELETE /rules/r/errors", Json::Null).await["messages"], 5);

    gateway.restart().await;
    gateway.ok("PUT /rules/r", rule(&[&first, &second, &heir])).await;
    gateway.await_metric("buffer_length", 0).await;
    assert_eq!(gateway.http("DELETE /rules/r", Json::Null).await.text, "Rule r is dropped.");
}

#[tokio::test]
async fn a_backlog_outlives_its_rule_file() {
    let mut cloud = away().await;
    let mut gateway = Gateway::start().await;
    let file = rule(&[&cloud]).to_string();
    save(&gateway, &[("s.sql", STREAM), ("r.json", &file)]).await;
    gateway.publish("in", numbered(0..5)).await;
    gateway.await_metric("buffer_length", 5).await;
    save(&gateway, &[("r.json", "")]).await;
    gateway.restart().await;
    assert_eq!(gateway.get("/errors").await["r"]["orphaned"], 5);
    let metrics = gateway.http("GET /metrics", Json::Null).await.text;
    assert!(metrics.contains("brooklet_rule_set_aside_messages{rule=\"r\"} 5"), "{metrics}");
    let refusal = gateway.http("POST /rules/r/retry", Json::Null).await.text;
    assert!(refusal.contains("put its file back"), "{refusal}");

    cloud.come_back();
    save(&gateway, &[("r.json", &file)]).await;
    assert_eq!(cloud.bodies(5).await, numbered(0..5));
    assert_eq!(gateway.get("/errors").await, json!({}));
}

#[tokio::test]
async fn the_count_of_a_long_backlog_stays_true_over_a_restart_and_a_power_cut() {
    let mut gateway = Gateway::with_backlog(&[&away().await]).await;
    for n in 5..200 {
        gateway.publish("in", numbered(n..n + 1)).await;
    }
    gateway.await_metric("buffer_length", 200).await;
    gateway.restart().await;
    assert_eq!(gateway.status("r").await["sink_rest_0_0_buffer_length"], 200);
    gateway.crash(1).await;
    gateway.await_metric("buffer_length", 200).await;
}

#[tokio::test]
async fn a_drop_says_how_many_messages_it_deletes() {
    let gateway = Gateway::with_backlog(&[&away().await]).await;
    let answer = gateway.http("DELETE /rules/r", Json::Null).await;
    assert_eq!(answer.text, "Rule r is dropped. This deleted 5 undelivered messages.");
    assert_eq!(gateway.get("/errors").await, json!({}));
}

#[tokio::test]
async fn a_message_expires_while_the_gateway_is_down() {
    let mut site = away().await;
    let mut action = post(&site, "/");
    action["rest"]["expiry"] = "1s".into();
    let mut gateway = Gateway::forwarding(action, json!({})).await;
    gateway.publish("in", numbered(0..5)).await;
    gateway.engine.shutdown().await.unwrap();
    pass(Duration::from_secs(1)).await;
    site.come_back();
    gateway.boot().await;
    gateway.publish("in", numbered(5..6)).await;
    assert_eq!(site.bodies(1).await, numbered(5..6));
}

#[tokio::test]
async fn without_a_qos_a_full_backlog_stops_no_other_action() {
    let stalled = Site::start_stalling(|_| None);
    let gateway = Gateway::with_limits(Limits { outbox_bytes: 64 << 10, ..Limits::default() }).await;
    gateway.sql(STREAM).await;
    let mut action = post(&stalled, "/");
    action["rest"]["timeout"] = "10m".into();
    gateway.ok("PUT /rules/r", json!({"sql": "SELECT * FROM input", "actions": [action, mqtt("out")]})).await;
    let mut random = fastrand::Rng::with_seed(1);
    for n in 0..100 {
        let pad = String::from_iter((0..30_000).map(|_| random.alphanumeric()));
        gateway.publish("in", [json!({"n": n, "pad": pad})]).await;
    }
    assert_eq!(gateway.output(100).await.len(), 100);
    let counts = async || {
        let status = gateway.status("r").await;
        ["dropped_total", "buffer_length"].map(|name| status[format!("sink_rest_0_0_{name}")].as_u64().unwrap())
    };
    until("the counts add up", async || matches!(counts().await, [shed, waiting] if shed > 0 && shed + waiting == 100))
        .await;
}

#[tokio::test]
async fn a_kept_message_does_not_show_the_secrets_of_an_earlier_version_after_a_restart() {
    let (site, _) = picky(StatusCode::UNPROCESSABLE_ENTITY, |_| true);
    let file = |key: &str| {
        let mut action = post(&site, &format!("/{key}InPath1/{{{{.n}}}}"));
        action["rest"]["dataTemplate"] = format!(r#"{{"n": {{{{.n}}}}, "password": "{key}InBody1"}}"#).into();
        json!({"id": "r", "sql": "SELECT * FROM input", "actions": [action]}).to_string()
    };
    let mut gateway = Gateway::start().await;
    save(&gateway, &[("s.sql", STREAM)]).await;
    for (count, key) in [(1, "First"), (2, "Second")] {
        save(&gateway, &[("r.json", &file(key))]).await;
        gateway.publish("in", numbered(0..1)).await;
        until("the message is set aside", async || gateway.set_aside().await["refused"] == count).await;
    }
    save(&gateway, &[("r.json", "")]).await;
    gateway.restart().await;
    let exported = json!(gateway.exported().await).to_string();
    assert!(
        exported.contains("password") && !exported.contains("InPath") && !exported.contains("InBody"),
        "{exported}"
    );
}

#[tokio::test]
async fn a_renewed_key_in_a_templated_url_reaches_the_backlog() {
    let (site, _) = picky(StatusCode::UNAUTHORIZED, |visit| visit.call.ends_with("key=old"));
    let gateway = Gateway::forwarding(post(&site, "/{{.n}}?key=old"), json!({})).await;
    gateway.publish("in", numbered(0..2)).await;
    gateway.await_metric("buffer_length", 2).await;
    gateway.rule("r", "SELECT * FROM input", post(&site, "/{{.n}}?key=new"), json!({})).await;
    gateway.await_metric("records_out_total", 2).await;
}

#[tokio::test]
async fn a_sink_whose_messages_have_all_expired_is_not_said_to_wait() {
    let site = away().await;
    let mut action = post(&site, "/");
    action["rest"]["expiry"] = "1s".into();
    let gateway = Gateway::forwarding(action, json!({})).await;
    gateway.publish("in", numbered(0..1)).await;
    let is_only_losing = async || {
        let health = gateway.get("/rules/health/all").await;
        health["r"]["lost"] == 1 && health["r"]["troubles"].as_array().unwrap().len() == 1
    };
    until("only the loss is a trouble", is_only_losing).await;
}
