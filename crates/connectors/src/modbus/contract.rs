//! The test that every connector passes.

use brooklet_broker::{Broker, BrokerConfig, Message};
use brooklet_connector::contract::{BadMessage, End, Relay};
use brooklet_core::settings::Limits;
use serde_json::{Value as Json, json};

use super::tests::device::Device;
use crate::bad_link;
use crate::tests::{check, registry};

const SERIAL_PROPERTIES: [&str; 3] = ["baudRate", "parity", "stopBits"];

fn points() -> Json {
    json!([{"name": "n", "address": 0, "type": "i64"}])
}

fn sink(relay: &Relay) -> End {
    let props = json!({"server": format!("tcp://{}", relay.address), "points": points()});
    End::relayed("modbus", props).not_taking(SERIAL_PROPERTIES)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_and_a_sink_keep_the_contract() {
    let device = Device::default();
    let relay = Relay::to(device.listen().await).await;
    let source = End::relayed("modbus", json!({"interval": 5, "points": points()})).not_taking(SERIAL_PROPERTIES);
    let source = source.reading(format!("tcp://{}", relay.address).leak());
    check(Some(source), Some(sink(&relay)), Some(relay)).await;
}

/// Polls would miss some values, so the device publishes each one that is written.
#[tokio::test(flavor = "multi_thread")]
async fn a_bad_link_loses_nothing() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let source = End::direct("mqtt", json!({"server": listener.local_addr().unwrap().to_string()})).reading("rows");
    let broker = Broker::new(BrokerConfig::default(), &Limits::default());
    broker.serve(listener);
    let device = Device::default();
    let (written, mut writes) = tokio::sync::mpsc::unbounded_channel();
    device.state().written = Some(written);
    tokio::spawn(async move {
        while let Some(bytes) = writes.recv().await {
            let payload = json!({"n": i64::from_be_bytes(bytes.try_into().unwrap())}).to_string();
            let message = |_| Message { topic: "rows", payload: payload.as_bytes(), ..Message::default() };
            broker.publish(&mut 0, 1, message).await.unwrap();
        }
    });
    let relay = Relay::to(device.listen().await).await;
    bad_link::check(registry(None), source, sink(&relay), relay, BadMessage::Payload).await;
}
