//! The test that every connector passes.

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_connector::contract::{End, Relay, SECRET};
use brooklet_core::settings::Limits;
use serde_json::json;
use tokio::net::TcpListener;

use crate::tests::check;

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_and_a_sink_keep_the_contract() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relay = Relay::to(listener.local_addr().unwrap().port()).await;
    let broker = Broker::new(BrokerConfig::default(), &Limits::default());
    broker.serve(listener);
    let server = format!("tcp://{}", relay.address);
    let source = json!({"server": server, "username": "gateway", "password": SECRET});
    let sink = json!({"server": format!("tcp://writer:{SECRET}@{}", relay.address), "topic": "plant/a", "qos": 1});
    check(Some(End::relayed("mqtt", source).reading("plant/#")), Some(End::relayed("mqtt", sink)), Some(relay)).await;
}
