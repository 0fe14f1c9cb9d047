//! The test that every connector passes.

use std::net::TcpListener;
use std::sync::Arc;

use brooklet_connector::contract::{Contract, End, Relay, SECRET};
use brooklet_connector::tls;
use serde_json::json;

use super::Listening;
use crate::tests::registry;

/// `ends` is given the address of a relay to the push listener, and gives the source and the sink.
async fn check(ends: impl FnOnce(String) -> (End, End)) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let registry = registry(Some(Listening { address, tls: None, guard: Ok(Arc::new(|router| router)) }));
    let relay = Relay::to(address.port()).await;
    let (source, sink) = ends(relay.address.to_string());
    let folder = tempfile::tempdir().unwrap();
    Contract { registry, folder: folder.path(), source: Some(source), sink: Some(sink), relay: Some(relay) }
        .check()
        .await;
}

fn served() -> End {
    End::direct("websocket", json!({"path": "/rows"})).not_taking(tls::PROPERTIES.iter().map(|it| it.name))
}

fn dialed(addr: &str) -> End {
    End::relayed("websocket", json!({"addr": addr, "path": "/rows", "requestHeader": {"X-Key": SECRET}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_served_source_and_a_dialed_sink_keep_the_contract() {
    check(|addr| (served(), dialed(&addr))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dialed_source_and_a_served_sink_keep_the_contract() {
    check(|addr| (dialed(&addr), served())).await;
}

#[cfg(feature = "http")]
#[tokio::test(flavor = "multi_thread")]
async fn httppush_keeps_the_contract() {
    check(|addr| {
        let sink = End::relayed("rest", json!({"url": format!("http://{addr}/rows"), "method": "post"}));
        (End::direct("httppush", json!({})).reading("/rows"), sink)
    })
    .await;
}
