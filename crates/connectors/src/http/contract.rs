//! The test that every connector passes.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use brooklet_connector::contract::{End, Relay, SECRET};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use crate::tests::check;

/// The body of the last POST, which each GET is given.
type Latest = State<Arc<Mutex<Bytes>>>;

#[tokio::test(flavor = "multi_thread")]
async fn httppull_and_rest_keep_the_contract() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = Relay::to(listener.local_addr().unwrap().port()).await;
    let read = async |State(latest): Latest| latest.lock().clone();
    let write = async |State(latest): Latest, body: Bytes| *latest.lock() = body;
    let latest = Arc::new(Mutex::new(Bytes::from_static(b"{}")));
    let router = Router::new().route("/latest", get(read).post(write)).with_state(latest);
    tokio::spawn(axum::serve(listener, router).into_future());

    let url = format!("http://gateway:{SECRET}@{}/latest", relay.address);
    let source = json!({"url": url, "method": "get", "interval": 5, "headers": {"X-Key": SECRET}});
    let sink = End::relayed("rest", json!({"url": url, "method": "post"}));
    check(Some(End::relayed("httppull", source)), Some(sink), Some(relay)).await;
}
