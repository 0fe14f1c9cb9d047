//! Brokers that are down, die and come back.

use super::mosquitto::Mosquitto;
use super::*;

#[tokio::test]
async fn a_broker_that_is_down_at_the_start_is_waited_for() {
    // Bound but not listening, so that the port refuses connections and nobody else can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let gateway = Gateway::at(address.port(), json!({}));
    let mut stream = gateway.stream("in", json!({})).await;
    assert!(stream.connectivity.status().last_failure.starts_with(&format!("tcp://{address}: cannot connect")));
    assert_eq!(gateway.stream("other", json!({})).await.connectivity.state(), ConnectivityState::Down);
    assert!(gateway.mqtt.reach(&mut Props::default()).await.is_err());

    let mut sink = gateway.sink(json!({}));
    let messages = numbered("out", 0..10);
    let mut progress = DeliveryProgress::default();
    assert!(sink.transport.deliver(&messages, &mut progress).await.is_err());
    assert_eq!((progress.settled, sink.connectivity.state()), (0, ConnectivityState::Down));

    let broker = new_broker();
    let mut out = Gateway::new(DefaultBroker::BuiltIn { broker: broker.clone(), address: None }, json!({}))
        .open("out", json!({}));
    broker.serve(socket.listen(16).unwrap());
    sink.deliver(&messages).await;
    until(&stream.connectivity, ConnectivityState::Up).await;
    gateway.publish("in", [1]).await;
    gateway.publish("out", [10]).await;
    stream.rows.check([1]).await;
    out.rows.check(0..=10).await;
    assert_eq!(gateway.mqtt.reach(&mut Props::default()).await, Ok(()));
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn data_resumes_after_mosquitto_is_killed_and_forgets_the_session() {
    for version in ["3.1.1", "5"] {
        let mut mosquitto = Mosquitto::start();
        let common = json!({"protocolVersion": version, "clientid": "gateway", "enableClientSession": true});
        let gateway = Gateway::at(mosquitto.port(), common);
        let mut stream = gateway.stream("a", json!({})).await;
        let mut sink = gateway.sink(json!({}));
        sink.deliver(&numbered("a", [1])).await;
        stream.rows.check([1]).await;

        mosquitto.kill();
        until(&stream.connectivity, ConnectivityState::Down).await;
        until(&sink.connectivity, ConnectivityState::Down).await;
        mosquitto.restart();
        until(&stream.connectivity, ConnectivityState::Up).await;
        sink.deliver(&numbered("a", [2])).await;
        stream.rows.check([2]).await;

        stream.close().await;
        let mut changed = gateway.stream("b", json!({})).await;
        // More stale messages than Mosquitto sends unacknowledged.
        gateway.publish("a", 100..150).await;
        gateway.publish("b", [3]).await;
        changed.rows.check([3]).await;
    }
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_message_that_mosquitto_will_never_take_is_rejected_alone() {
    let mosquitto = Mosquitto::start_with("max_packet_size 1000");
    let gateway = Gateway::at(mosquitto.port(), json!({"protocolVersion": "5"}));
    let mut stream = gateway.stream("a/#", json!({})).await;
    let large = "x".repeat(2_000);
    let messages = encoded_messages([("a", large.as_str()), ("a/\n", "{}"), ("a", r#"{"n": 1}"#)]);
    let rejected = gateway.sink(json!({})).deliver(&messages).await;
    assert!(rejected.len() == 2 && rejected[0].contains("past the broker's 1000"), "{rejected:?}");
    assert!(rejected[1].contains("'\\n'"), "{rejected:?}");
    stream.rows.check([1]).await;

    // MQTT 3.1.1 gives no reason, so it takes the engine's probe to tell that the message is at fault.
    let mut sink = gateway.sink(json!({"protocolVersion": "3.1.1"}));
    let failure = sink.transport.deliver(&messages, &mut DeliveryProgress::default()).await.unwrap_err();
    assert_eq!(failure.kind, brooklet_connector::DeliveryErrorKind::Failed);
    sink.deliver(&numbered("a", [2])).await;
    stream.rows.check([2]).await;
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_login_that_mosquitto_refuses_shows_in_the_link() {
    let mosquitto = Mosquitto::start_with("allow_anonymous false");
    for version in ["3.1.1", "5"] {
        let stream = Gateway::at(mosquitto.port(), json!({ "protocolVersion": version })).stream("a", json!({})).await;
        assert!(stream.connectivity.status().last_failure.ends_with("refused the login: not authorized"));
    }
}
