use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use axum::http::StatusCode;
use brooklet_codec::compression::Compression;
use brooklet_core::settings::Limits;

use super::site::{Site, Visit};
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

async fn pulling(datasource: &str, props: Json, options: Json) -> Gateway {
    let gateway = Gateway::start().await;
    gateway.stream("httppull", datasource, props).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), options).await;
    gateway
}

#[tokio::test]
async fn states_carry_a_stream_through_an_outage_and_a_restart() {
    for qos in [0, 1] {
        let stored = Arc::new(AtomicI64::new(3));
        let end = stored.clone();
        let mut site = Site::start(move |visit| {
            let last: i64 = visit.call.strip_prefix("GET /rows?after=").unwrap().parse().unwrap();
            Json::from(numbered(last + 1..end.load(Ordering::Relaxed))).to_string()
        });
        let props = json!({"url": site.url(""), "method": "get", "interval": 10, "states": {"n": -1}});
        let mut gateway = pulling("/rows?after={{.n}}", props, json!({"qos": qos})).await;
        assert_eq!(gateway.output(3).await, numbered(0..3));
        site.go_away().await;
        gateway.await_link("source_s", -1).await;
        stored.store(8, Ordering::Relaxed);
        gateway.restart().await;
        site.come_back();
        assert_eq!(gateway.output(5).await, numbered(3..8));
        gateway.await_link("source_s", 1).await;
    }
}

#[tokio::test]
async fn a_repeat_is_skipped_and_a_bad_reply_is_an_error() {
    let one = r#"{"n": 1}"#;
    let two = r#"{"n": 2}"#;
    let mut replies = [(200, one), (200, one), (405, ""), (200, "<html>"), (200, one), (204, "")].into_iter();
    let site = Site::start(move |_| {
        let (status, body) = replies.next().unwrap_or((200, two));
        (StatusCode::from_u16(status).unwrap(), body)
    });
    let props = json!({"url": site.url("/"), "interval": "5ms", "incremental": true, "body": {"all": true}});
    let gateway = pulling("", props, json!({})).await;
    assert_eq!(gateway.output(2).await, numbered(1..3));
    let first = site.visits(1).await.remove(0);
    assert_eq!((first.call.as_str(), first.json()), ("POST /", json!({"all": true})));
    let errors = gateway.errors(2).await;
    assert!(errors[0].ends_with("`method` is POST unless it is set") && errors[1].contains("<html>"), "{errors:?}");
}

#[tokio::test]
async fn polls_that_are_refused_are_not_blamed_on_the_format() {
    let site = Site::start(|_| (StatusCode::UNAUTHORIZED, ""));
    let gateway = pulling("", json!({"url": site.url("/"), "interval": "5ms"}), json!({})).await;
    gateway.errors(1).await;
    let why = gateway.get("/rules/r/why").await;
    let causes: Vec<_> = why["findings"].as_array().unwrap().iter().map(|finding| &finding["cause"]).collect();
    assert_eq!(causes, ["not_connected"], "{why}");
}

#[tokio::test]
async fn the_times_of_good_polls_leave_no_gap() {
    let mut is_good = false;
    let site = Site::start(move |visit| {
        is_good = !is_good;
        (if is_good { StatusCode::OK } else { StatusCode::BAD_GATEWAY }, visit.body.clone())
    });
    let body = r#"{"from": {{.LastPullTime}}, "to": {{.PullTime}}}"#;
    let gateway = pulling("", json!({"url": site.url("/"), "interval": 5, "body": body}), json!({})).await;
    let spans = gateway.output(3).await;
    assert!(spans.windows(2).all(|pair| pair[0]["to"] == pair[1]["from"] && pair[0]["to"].is_i64()), "{spans:?}");
}

#[tokio::test]
async fn a_compressed_reply_is_read_once_whatever_the_stream_expects() {
    for (label, method, mut props) in [
        ("gzip", Compression::Gzip, json!({})),
        ("Deflate", Compression::Zlib, json!({})),
        ("identity, zstd", Compression::Zstd, json!({})),
        ("gzip", Compression::Gzip, json!({"decompression": "gzip"})),
    ] {
        let mut packed = Vec::new();
        method.compress(br#"[{"n": 0}, {"n": 1}]"#, &mut packed).unwrap();
        let site = Site::start(move |_| ([("content-encoding", label)], packed.clone()));
        props["url"] = site.url("/").into();
        assert_eq!(pulling("", props, json!({})).await.output(2).await, numbered(0..2), "{label}");
    }
}

#[tokio::test]
async fn a_reply_that_expands_past_the_limit_is_an_error() {
    let mut packed = Vec::new();
    Compression::Gzip.compress(&[b' '; 100_000], &mut packed).unwrap();
    let site = Site::start(move |_| ([("content-encoding", "gzip")], packed.clone()));
    let gateway = Gateway::with_limits(Limits { document_bytes: 10_000, ..Limits::default() }).await;
    gateway.stream("httppull", "", json!({"url": site.url("/")})).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    assert!(gateway.errors(1).await[0].contains("raise limits.document_bytes"));
}

#[tokio::test]
async fn without_an_interval_one_reply_ends_the_stream() {
    let mut packed = Vec::new();
    Compression::Gzip.compress(br#"[{"n": 0}, {"n": 1}]"#, &mut packed).unwrap();
    let site = Site::start(move |_| ([("content-encoding", "gzip")], packed.clone()));
    let gateway = pulling("", json!({"url": site.url("/"), "interval": 0, "compression": "gzip"}), json!({})).await;
    assert_eq!(gateway.output(2).await, numbered(0..2));
    let visit = site.visits(1).await.remove(0);
    assert_eq!(["content-length", "accept-encoding"].map(|name| visit.header(name)), ["0", "gzip"]);
    until("the rule ends", async || gateway.status("r").await["status"] == "stopped").await;
}

#[tokio::test]
async fn a_lookup_table_logs_in_and_outlasts_an_outage() {
    let mut site = Site::start(|visit: &Visit| match (visit.call.as_str(), visit.header("authorization")) {
        ("POST /login", _) => (StatusCode::OK, r#"{"token": "t"}"#),
        ("GET /parts", "Bearer t") => (StatusCode::OK, r#"[{"id": 0, "name": "valve"}, {"id": 1, "name": "pump"}]"#),
        _ => (StatusCode::UNAUTHORIZED, ""),
    });
    let gateway = Gateway::forwarding(mqtt("unused"), json!({})).await;
    let props = json!({"url": site.url(""), "headers": {"Authorization": "Bearer {{.token}}"},
        "oauth": {"access": {"url": site.url("/login")}}});
    gateway.ok("PUT /metadata/sources/httppull/confKeys/k", props).await;
    gateway
        .sql(r#"CREATE TABLE parts () WITH (TYPE="httppull", KIND="lookup", DATASOURCE="/parts", CONF_KEY="k")"#)
        .await;
    gateway.rule("r", "SELECT name FROM input JOIN parts ON input.n = parts.id", mqtt("out"), json!({"qos": 1})).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(gateway.output(1).await, [json!({"name": "valve"})]);
    site.go_away().await;
    gateway.publish("in", numbered(1..2)).await;
    until("the rule waits", async || gateway.status("r").await["message"] != "").await;
    site.come_back();
    assert_eq!(gateway.output(1).await, [json!({"name": "pump"})]);
}

#[tokio::test]
async fn a_template_needs_a_first_value() {
    let site = Site::start(|_| ());
    let gateway = Gateway::start().await;
    gateway.stream("httppull", "/?after={{.id}}", json!({"url": site.url("")})).await;
    let refusal = gateway.refusal_of("SELECT * FROM s", mqtt("out")).await;
    assert!(refusal.contains("a template reads `id`; give it a first value in `states`"), "{refusal}");
}
