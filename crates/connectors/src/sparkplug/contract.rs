//! The test that every connector passes.

use std::net::SocketAddr;

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_connector::contract::{BadMessage, End, Relay, SECRET};
use brooklet_core::settings::Limits;
use serde_json::json;

use crate::bad_link;
use crate::tests::{check, registry};

async fn broker_behind_relay() -> (SocketAddr, Relay) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    Broker::new(BrokerConfig::default(), &Limits::default()).serve(listener);
    (address, Relay::to(address.port()).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_and_a_sink_keep_the_contract() {
    let (_, relay) = broker_behind_relay().await;
    let server = format!("tcp://gateway:{SECRET}@{}", relay.address);
    let source = End::relayed("sparkplug", json!({"server": server, "hostId": "scada"})).reading("plant");
    let sink = json!({"server": server, "group": "plant", "node": "gw", "device": "pump", "primaryHost": "scada"});
    check(Some(source), Some(End::relayed("sparkplug", sink)), Some(relay)).await;
}

async fn check_bad_link(version: &str) {
    let (address, relay) = broker_behind_relay().await;
    // A birth repeats the last value, ahead of the history that leads up to it.
    let source = End::direct("sparkplug", json!({"server": address, "births": false})).reading("plant");
    let sink = json!({"server": relay.address, "protocolVersion": version, "group": "plant", "node": "gw", "device": "{{.d}}"});
    let sink = End::relayed("sparkplug", sink).writing("pump");
    bad_link::check(registry(None), source, sink, relay, BadMessage::Destination("pump/1")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_link_loses_nothing() {
    tokio::join!(check_bad_link("3.1.1"), check_bad_link("5"));
}
