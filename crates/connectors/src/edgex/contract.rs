//! The test that every connector passes, on each kind of bus.

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_connector::contract::{BadMessage, End, Relay, SECRET};
use brooklet_core::settings::Limits;
use serde_json::json;
use tokio::net::TcpListener;

use crate::bad_link::{self, nats::Server};
use crate::tests::{check, registry};

/// Both checks, for a bus of `bus_type` on `port`.
async fn check_bus(bus_type: &str, port: u16) {
    let optional = json!({"Username": "gateway", "Password": SECRET, "AutoProvision": true, "Subject": "edgex/#"});
    let props = |port: u16, topic: &str| json!({"type": bus_type, "server": "127.0.0.1", "port": port, "topic": topic, "optional": optional});
    let relay = Relay::to(port).await;
    let source = End::relayed("edgex", props(relay.address.port(), "edgex/contract"));
    let sink = End::relayed("edgex", source.props.clone());
    check(Some(source), Some(sink), Some(relay)).await;

    let relay = Relay::to(port).await;
    let source = End::direct("edgex", props(port, "edgex/rows"));
    let sink = End::relayed("edgex", props(relay.address.port(), "edgex/{{.t}}")).writing("edgex/rows");
    bad_link::check(registry(None), source, sink, relay, BadMessage::Destination("edgex/+")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_contract_holds_on_mqtt() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let broker = Broker::new(BrokerConfig::default(), &Limits::default());
    broker.serve(listener);
    check_bus("mqtt", port).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn the_contract_holds_on_core_nats() {
    let (server, _) = Server::start().await;
    check_bus("nats-core", server.port).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn the_contract_holds_on_jetstream() {
    let (server, _) = Server::start().await;
    check_bus("nats-jetstream", server.port).await;
}
