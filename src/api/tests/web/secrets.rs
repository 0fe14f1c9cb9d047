//! What a request carries goes to its own server only, and does not come back in an error.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};

use super::site::Site;
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

#[tokio::test]
async fn a_secret_that_the_server_repeats_is_removed() {
    let site = Site::start(|visit| {
        let echo = format!("no {} for {} or {}", visit.call, visit.header("x-key"), visit.header("authorization"));
        (StatusCode::BAD_REQUEST, echo)
    });
    let url = site.url("/hooks/s3cret?code=s3cret%2F2").replace("://", "://me:s3cret@");
    let props = json!({"url": url, "method": "post", "sendSingle": true, "headers": {"X-Key": "plainword"}});
    let gateway = Gateway::forwarding(json!({"rest": props}), json!({"deadLetter": mqtt("out")})).await;
    gateway.publish("in", numbered(0..1)).await;
    let error = gateway.errors(1).await.remove(0);
    assert!(error.ends_with("(no POST [HIDDEN]?[HIDDEN] for [HIDDEN] or Basic [HIDDEN])"), "{error}");
    assert_eq!(gateway.output(1).await[0]["reason"], error);
    assert_eq!(
        gateway.get("/rules/r").await["actions"][0]["rest"]["url"],
        site.url("/[HIDDEN]").replace("://", "://[HIDDEN]@")
    );
}

#[tokio::test]
async fn a_stream_shows_neither_its_path_nor_a_key_in_a_reply_that_it_cannot_read() {
    let site = Site::start(|visit| format!("unknown key {}", visit.header("x-key")));
    let gateway = Gateway::start().await;
    gateway.stream("httppull", "/s3cret/path", json!({"url": site.url(""), "headers": {"X-Key": "s3cret-key"}})).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    assert!(gateway.errors(1).await[0].contains("unknown key [HIDDEN]"));
    for path in ["/streams/s", "/rules/r/status", "/rules/r/why", "/rules/r/explain", "/overview/flow", "/data/export"]
    {
        let text = gateway.get(path).await.to_string();
        assert!(!text.contains("s3cret"), "{path}: {text}");
    }
    assert!(!gateway.sql("DESCRIBE s").await.to_string().contains("s3cret"));
    let export = gateway.ok("POST /ruleset/export", Json::Null).await;
    gateway.ok("PUT /streams/s", json!({"sql": export["streams"]["s"]})).await;
    assert!(gateway.get("/data/export?secrets=true").await["streams"].to_string().contains("/s3cret/path"));
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let other = Site::start(|_| "{}");
    let elsewhere = other.url("/taken");
    let site = Site::start(move |visit| match visit.call.as_str() {
        "GET /first" => Redirect::to("/second").into_response(),
        _ => Redirect::to(&elsewhere).into_response(),
    });
    let gateway = Gateway::start().await;
    gateway.stream("httppull", "/first", json!({"url": site.url(""), "method": "get"})).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    let error = gateway.errors(1).await.remove(0);
    assert!(error.contains(&format!("redirects to {}, which is another origin", other.url(""))), "{error}");
    assert_eq!(site.calls(2).await, ["GET /first", "GET /second"]);
}

#[tokio::test]
async fn a_header_carries_any_letters_but_no_line_end() {
    let site = Site::start(|_| "");
    let props = json!({"url": site.url("/"), "method": "post", "sendSingle": true, "headers": {"X-Site": "{{.site}}"}});
    let gateway = Gateway::forwarding(json!({"rest": props}), json!({})).await;
    gateway.publish("in", [json!({"site": "a\r\nX-Admin: 1"}), json!({"site": "Köln"})]).await;
    assert_eq!(site.visits(1).await[0].headers["x-site"].as_bytes(), "Köln".as_bytes());
    assert!(gateway.errors(1).await[0].contains("a character that HTTP does not allow"));
}

#[tokio::test]
async fn a_live_query_and_an_error_that_is_sent_on_show_no_key_that_a_server_repeats() {
    use futures_util::StreamExt;

    let site = Site::start(|visit| format!("unknown {}", visit.call));
    let gateway = Gateway::start().await;
    gateway.stream("httppull", "/echo?key=s3cret-key", json!({"url": site.url("")})).await;
    let response = gateway.respond("POST /sql/live", json!({"sql": "SELECT * FROM s"})).await;
    let mut pieces = response.into_body().into_data_stream();
    let mut events = String::new();
    while !events.contains("unknown") {
        events += str::from_utf8(&pieces.next().await.unwrap().unwrap()).unwrap();
    }
    assert!(!events.contains("s3cret"), "{events}");
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"sendError": true})).await;
    let sent = gateway.output(1).await[0].to_string();
    assert!(sent.contains("unknown") && !sent.contains("s3cret"), "{sent}");
}
