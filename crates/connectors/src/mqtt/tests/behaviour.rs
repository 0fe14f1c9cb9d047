//! What must hold by every route: each scenario runs on the built-in broker, on our broker by its
//! socket and on Mosquitto, in both protocol versions, with and without a fixed client id.

use super::mosquitto::Mosquitto;
use super::*;

fn clients() -> impl Iterator<Item = Json> {
    let with_id =
        |version| [Json::Null, json!("gateway")].map(|id| json!({"protocolVersion": version, "clientid": id}));
    ["3.1.1", "5"].into_iter().flat_map(with_id)
}

macro_rules! scenarios {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn built_in() {
                let (broker, address) = serve_broker().await;
                $scenario(Gateway::new(DefaultBroker::BuiltIn { broker, address: Some(address) }, json!({}))).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn by_socket() {
                for client in clients() {
                    let (broker, address) = serve_broker().await;
                    $scenario(Gateway::at(address.port(), client)).await;
                    broker.shutdown().await;
                }
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs mosquitto"]
            async fn mosquitto() {
                for client in clients() {
                    let mosquitto = Mosquitto::start();
                    $scenario(Gateway::at(mosquitto.port(), client)).await;
                }
            }
        }
    )*};
}

scenarios!(
    a_burst_arrives_in_order_at_every_qos,
    closing_one_stream_leaves_the_other_subscribed,
    overlapping_filters_deliver_once_to_each_stream,
    only_a_latecomer_gets_the_retained_messages,
    a_bad_message_fails_alone,
    a_bad_rendered_topic_is_rejected_alone,
    a_large_message_passes,
    the_eof_message_ends_the_stream,
    properties_travel_as_metadata,
    a_persistent_session_keeps_what_a_stopped_stream_misses,
    a_changed_topic_leaves_no_stale_data,
    a_shared_subscription_receives,
    a_stream_may_have_many_filters,
    qos_2_passes_in_a_session_of_an_earlier_run,
);

async fn a_burst_arrives_in_order_at_every_qos(gateway: Gateway) {
    for qos in 0..=2 {
        let mut stream = gateway.stream("plant/+", json!({ "qos": qos })).await;
        assert_eq!(stream.connectivity.state(), ConnectivityState::Up, "{}", stream.connectivity.status().last_failure);
        let mut sink = gateway.sink(json!({"topic": "plant/a", "qos": qos}));
        assert!(sink.deliver(&numbered("", 0..600)).await.is_empty());
        assert_eq!(sink.connectivity.state(), ConnectivityState::Up);

        let meta = stream.rows.event().await.meta.unwrap();
        assert_eq!((meta.get("topic"), meta.get("qos")), (Some("plant/a".into()), Some(i64::from(qos).into())));
        stream.rows.check(1..600).await;
        stream.close().await;
        sink.transport.close().await;
    }
}

async fn closing_one_stream_leaves_the_other_subscribed(gateway: Gateway) {
    let first = gateway.stream("plant/a", json!({})).await;
    let mut second = gateway.stream("plant/a", json!({"qos": 0})).await;
    first.close().await;
    gateway.publish("plant/a", [1, 2]).await;
    second.rows.check([1, 2]).await;
}

async fn overlapping_filters_deliver_once_to_each_stream(gateway: Gateway) {
    let mut exact = gateway.stream("a/b/c", json!({})).await;
    let mut crossed = gateway.stream("a/+/c, a/b/+", json!({})).await;
    let mut all = gateway.stream("a/#", json!({})).await;
    for (topic, number) in [("a/b/c", 1), ("a/x/y", 2), ("a/b/y", 3), ("a/b/c", 4)] {
        gateway.publish(topic, [number]).await;
    }
    exact.rows.check([1, 4]).await;
    crossed.rows.check([1, 3, 4]).await;
    all.rows.check([1, 2, 3, 4]).await;
}

async fn only_a_latecomer_gets_the_retained_messages(gateway: Gateway) {
    // More than a broker sends without an acknowledgement.
    let topics = (0..50).map(|index| (&*format!("state/{index}").leak(), r#"{"n": 7}"#));
    gateway.publish_with(json!({"retained": true}), encoded_messages(topics)).await;
    let mut first = gateway.stream("state/+", json!({})).await;
    let mut second = gateway.stream("state/+", json!({})).await;
    let mut latecomers = Vec::new();
    for _ in 0..3 {
        let (outlet, rows) = Rows::new();
        first.open.send_retained(outlet);
        latecomers.push(rows);
    }
    for rows in &mut latecomers {
        rows.caught_up().await;
    }
    gateway.publish("state/0", [8]).await;
    for rows in [&mut first.rows, &mut second.rows] {
        rows.check([7; 50].into_iter().chain([8])).await;
    }
    for rows in &mut latecomers {
        rows.check([7; 50]).await;
        assert!(rows.seen.is_empty());
    }
}

async fn a_bad_message_fails_alone(gateway: Gateway) {
    let mut stream = gateway.stream("a", json!({})).await;
    gateway.publish_with(json!({}), encoded_messages([("a", r#"{"n": 1}"#), ("a", "{"), ("a", r#"{"n": 2}"#)])).await;
    stream.rows.check([1]).await;
    stream.rows.fault().await;
    stream.rows.check([2]).await;
}

async fn a_bad_rendered_topic_is_rejected_alone(gateway: Gateway) {
    let mut stream = gateway.stream("a/#", json!({})).await;
    let messages = encoded_messages([("a/1", r#"{"n": 1}"#), ("a/+", "{}"), ("", "{}"), ("a/2", r#"{"n": 2}"#)]);
    let rejected = gateway.sink(json!({})).deliver(&messages).await;
    assert!(matches!(&rejected[..], [plus, empty] if plus.contains("a/+") && empty.contains("empty")), "{rejected:?}");
    stream.rows.check([1, 2]).await;
}

async fn a_large_message_passes(gateway: Gateway) {
    let mut stream = gateway.stream("a", json!({})).await;
    let payload = json!({"n": 1, "padding": "x".repeat(900_000)}).to_string();
    assert!(gateway.sink(json!({})).deliver(&encoded_messages([("a", payload)])).await.is_empty());
    stream.rows.check([1]).await;
}

async fn the_eof_message_ends_the_stream(gateway: Gateway) {
    let mut stream = gateway.stream("a", json!({"eofMessage": "RU9G"})).await;
    gateway.publish_with(json!({}), encoded_messages([("a", r#"{"n": 1}"#), ("a", "EOF"), ("a", r#"{"n": 2}"#)])).await;
    stream.rows.check([1]).await;
    assert!(matches!(stream.rows.next().await, Seen::End));
    soon(stream.open.close()).await;
    assert!(stream.rows.seen.is_empty());
}

async fn properties_travel_as_metadata(gateway: Gateway) {
    let mut stream = gateway.stream("a", json!({"protocolVersion": 5})).await;
    let mut messages = numbered("a", [1]);
    for attributes in [r#"{"site":"east"}"#, r#"{"site":"west"}"#] {
        messages.push(EncodedMessage { destination: "a", attributes, payload: b"{}" });
    }
    gateway.sink(json!({"protocolVersion": 5, "properties": {"site": "any"}})).deliver(&messages).await;
    for site in ["any", "east", "west"] {
        let properties = stream.rows.event().await.meta.unwrap().get("properties").unwrap();
        assert_eq!(properties.to_json(), json!({ "site": site }));
    }
}

fn persistent() -> Json {
    json!({"clientid": "keeper", "enableClientSession": true})
}

async fn a_persistent_session_keeps_what_a_stopped_stream_misses(gateway: Gateway) {
    let mut streams = Vec::new();
    for datasource in ["a", "a", "b"] {
        streams.push(gateway.stream(datasource, persistent()).await);
    }
    gateway.publish("a", [0]).await;
    streams[0].rows.check([0]).await;
    for stream in streams {
        stream.close().await;
    }
    gateway.publish("b", 6..=10).await;
    gateway.publish("a", 1..=5).await;

    // The first stream has had its messages before the others are opened.
    let restarted = Gateway::new(gateway.default_broker.clone(), gateway.common.clone());
    let mut streams = Vec::new();
    for (datasource, missed) in [("a", 1..=5), ("a", 1..=5), ("b", 6..=10)] {
        let mut stream = restarted.stream(datasource, persistent()).await;
        stream.rows.check(missed).await;
        streams.push(stream);
    }

    // One stream stops and starts while the connection stays up.
    streams.pop().unwrap().close().await;
    gateway.publish("b", [11]).await;
    gateway.publish("a", [12]).await;
    streams[0].rows.check([12]).await;
    let mut again = restarted.stream("b", persistent()).await;
    gateway.publish("b", [13]).await;
    again.rows.check([11, 13]).await;
}

async fn a_changed_topic_leaves_no_stale_data(gateway: Gateway) {
    gateway.stream("a", persistent()).await.close().await;
    gateway.publish("a", 1..=5).await;
    let mut stream = gateway.stream("b", persistent()).await;
    gateway.publish("a", [6]).await;
    gateway.publish("b", [7]).await;
    stream.rows.check([7]).await;
}

async fn qos_2_passes_in_a_session_of_an_earlier_run(gateway: Gateway) {
    let mut stream = gateway.stream("a", json!({})).await;
    for numbers in [0..50, 50..100] {
        let own = json!({"clientid": "keeper", "enableClientSession": true, "qos": 2});
        let mut sink = gateway.sink(own);
        assert!(sink.deliver(&numbered("a", numbers.clone())).await.is_empty());
        sink.transport.close().await;
        stream.rows.check(numbers).await;
    }
}

async fn a_stream_may_have_many_filters(gateway: Gateway) {
    let filters: Vec<_> = ('a'..='z').map(String::from).collect();
    let mut stream = gateway.stream(&filters.join(","), json!({})).await;
    gateway.publish("a", [1]).await;
    gateway.publish("z", [2]).await;
    stream.rows.check([1, 2]).await;
}

async fn a_shared_subscription_receives(gateway: Gateway) {
    let mut stream = gateway.stream("$share/workers/jobs/+", json!({})).await;
    gateway.publish("jobs/1", [1, 2]).await;
    stream.rows.check([1, 2]).await;
}

#[tokio::test]
async fn the_built_in_broker_needs_no_socket_and_carries_hops() {
    let gateway = Gateway::new(DefaultBroker::BuiltIn { broker: new_broker(), address: None }, json!({}));
    let mut stream = gateway.open("a", json!({}));
    let mut sink = gateway.sink(json!({}));
    for hops in [3, 4] {
        let mut messages = numbered("a", [1, 2]);
        messages.hops = hops;
        sink.deliver(&messages).await;
    }
    let mut metas = Vec::new();
    for expected in [3, 3, 4, 4] {
        let Seen::Row { event, hops } = stream.rows.next().await else { panic!("expected a row") };
        assert_eq!(hops, expected);
        metas.push(event.meta.unwrap());
    }
    assert!(metas.iter().all(|meta| Arc::ptr_eq(meta, &metas[0])));
}

#[tokio::test]
async fn a_retained_eof_message_does_not_end_the_stream_early_through_a_latecomer() {
    let gateway = Gateway::new(DefaultBroker::BuiltIn { broker: new_broker(), address: None }, json!({}));
    let mut stream = gateway.stream("a", json!({"eofMessage": "RU9G"})).await;
    gateway.publish_with(json!({"retained": true}), encoded_messages([("a", r#"{"n": 1}"#), ("a", "EOF")])).await;
    stream.open.send_retained(Rows::new().0);
    stream.rows.check([1]).await;
    assert!(matches!(stream.rows.next().await, Seen::End));
}

#[tokio::test]
async fn more_messages_than_there_are_packet_ids_keep_their_order() {
    let (broker, address) = serve_broker().await;
    let built_in = Gateway::new(DefaultBroker::BuiltIn { broker, address: Some(address) }, json!({}));
    let mut stream = built_in.open("a", json!({}));
    Gateway::at(address.port(), json!({})).publish("a", 0..70_000).await;
    stream.rows.check(0..70_000).await;
}
