//! The test that every connector passes.

use brooklet_connector::contract::{End, Relay, SECRET};
use serde_json::json;

use super::tests::Mock;
use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
async fn both_sinks_keep_the_contract() {
    let version_1 = json!({"database": "plant", "username": "gateway", "password": SECRET});
    let version_2 = json!({"org": "acme", "bucket": "plant", "token": SECRET});
    for (type_name, mut props) in [("influx", version_1), ("influx2", version_2)] {
        let mock = Mock::start(|_| 204).await;
        let relay = Relay::to(mock.port).await;
        props["addr"] = json!(format!("http://{}", relay.address));
        props["measurement"] = json!("numbers");
        check(None, Some(End::relayed(type_name, props)), Some(relay)).await;
    }
}

/// The server refuses a whole request for one string, and hands the points of any other to a source.
#[cfg(feature = "server")]
#[tokio::test(flavor = "multi_thread")]
async fn a_bad_link_loses_nothing() {
    use axum::http::StatusCode;
    use brooklet_connector::contract::BadMessage;
    use reqwest::header::{HeaderMap, HeaderValue};

    use crate::bad_link;
    use crate::http::{Client, Redirects, Request};

    let (registry, to_source) = bad_link::web::listening().await;
    let url = reqwest::Url::parse(&format!("http://{}/rows", to_source.address)).unwrap();
    let write = move |lines: String| {
        let url = url.clone();
        async move {
            if lines.contains('"') {
                return StatusCode::BAD_REQUEST;
            }
            let mut rows = Vec::new();
            for line in lines.lines() {
                let number = line.strip_prefix("numbers n=").unwrap().split_once('i').unwrap().0;
                rows.push(format!(r#"{{"n":{number}}}"#));
            }
            let body = Some((HeaderValue::from_static("application/json"), format!("[{}]", rows.join(",")).into()));
            let request = Request { method: reqwest::Method::POST, url, headers: HeaderMap::new(), body };
            let client = Client::take(&mut Default::default(), Redirects::Faithful).unwrap();
            client.send(request, 1024).await.map_or(StatusCode::BAD_GATEWAY, |reply| reply.status)
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = Relay::to(listener.local_addr().unwrap().port()).await;
    let router: axum::Router = axum::Router::new().route("/write", axum::routing::post(write));
    tokio::spawn(axum::serve(listener, router).into_future());

    let source = End::direct("httppush", json!({})).reading("/rows");
    let props = json!({"addr": format!("http://{}", relay.address), "database": "plant", "measurement": "numbers"});
    bad_link::check(registry, source, End::relayed("influx", props), relay, BadMessage::Payload).await;
}
