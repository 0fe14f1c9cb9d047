//! The test that every connector passes.

#[path = "../../../../tests/integration/kafka/cluster.rs"]
mod cluster;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../../../tests/integration/peers.rs"]
mod peers;

use brooklet_connector::contract::{BadMessage, End, Relay, SECRET};
use serde_json::json;

use self::cluster::Cluster;
use crate::bad_link;
use crate::tests::{check, registry};

/// A cluster with the topic `rows`, whose one broker gives the relay's address as its own.
async fn relayed_cluster() -> (Cluster, Relay) {
    let mut cluster = Cluster::start(1);
    cluster.create_topic("rows", 1);
    let relay = Relay::to(cluster.port()).await;
    cluster.ask(json!(["mock", "broker_set_host_port", 1, "127.0.0.1", relay.address.port()]));
    (cluster, relay)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs confluent-kafka"]
async fn a_stream_and_a_sink_keep_the_contract() {
    let (_cluster, relay) = relayed_cluster().await;
    let source = End::relayed("kafka", json!({"brokers": relay.address, "password": SECRET})).reading("rows");
    let sink = End::relayed("kafka", json!({"brokers": relay.address, "saslPassword": SECRET, "topic": "rows"}));
    check(Some(source), Some(sink), Some(relay)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs confluent-kafka"]
async fn nothing_is_lost_on_a_bad_link() {
    let (_cluster, relay) = relayed_cluster().await;
    let source = End::relayed("kafka", json!({"brokers": relay.address})).reading("rows");
    let sink = End::relayed("kafka", json!({"brokers": relay.address, "topic": "{{.t}}"})).writing("rows");
    bad_link::check(registry(None), source, sink, relay, BadMessage::Destination("no topic")).await;
}
