//! What goes over the wire, seen by a scripted broker.

use brooklet_connector::DeliveryErrorKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const CONNECT: u8 = 0x10;
const PUBLISH_1: u8 = 0x32;
const PUBLISH_2: u8 = 0x34;
const DUP: u8 = 0x08;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
const UNSUBSCRIBE: u8 = 0xa2;
const PINGREQ: u8 = 0xc0;
const DISCONNECT: u8 = 0xe0;

/// The broker's end of one connection.
struct Peer(TcpStream);

impl Peer {
    async fn accept_with(listener: &TcpListener, connack: &[u8]) -> Self {
        let mut peer = Self(soon(listener.accept()).await.unwrap().0);
        peer.expect(CONNECT).await;
        peer.send(0x20, connack).await;
        peer
    }

    async fn accept(listener: &TcpListener) -> Self {
        Self::accept_with(listener, &[0, 0]).await
    }

    async fn send(&mut self, first: u8, body: &[u8]) {
        let mut packet = vec![first];
        let mut length = body.len();
        while length > 0x7f {
            packet.push(length as u8 | 0x80);
            length >>= 7;
        }
        packet.push(length as u8);
        packet.extend(body);
        soon(self.0.write_all(&packet)).await.unwrap();
    }

    async fn receive(&mut self) -> (u8, Vec<u8>) {
        let first = soon(self.0.read_u8()).await.unwrap();
        let length = self.0.read_u8().await.unwrap();
        assert!(length < 0x80, "the script expects only short packets");
        let mut body = vec![0; length.into()];
        self.0.read_exact(&mut body).await.unwrap();
        (first, body)
    }

    /// Answers any pings on the way.
    async fn expect(&mut self, expected: u8) -> Vec<u8> {
        loop {
            let (first, body) = self.receive().await;
            if first == PINGREQ {
                self.send(0xd0, &[]).await;
            }
            if first == expected {
                return body;
            }
            assert_eq!(first, PINGREQ, "expected {expected:#x}, and got {first:#x} {body:?}");
        }
    }

    /// Answers a subscription to one filter, which it returns.
    async fn subscription(&mut self, code: u8) -> String {
        let body = self.expect(SUBSCRIBE).await;
        self.send(0x90, &[body[0], body[1], code]).await;
        String::from_utf8(body[4..body.len() - 1].to_vec()).unwrap()
    }

    /// On the topic `a`.
    async fn publish(&mut self, first: u8, id: u8, payload: &str) {
        let id = if first & 0x06 == 0 { &[][..] } else { &[0, id] };
        self.send(first, &[&[0, 1, b'a'], id, payload.as_bytes()].concat()).await;
    }

    /// The id and the last digit of the payload, of a message on the topic `a`.
    async fn published(&mut self, first: u8) -> ([u8; 2], u8) {
        let body = self.expect(first).await;
        ([body[3], body[4]], body[body.len() - 2] - b'0')
    }
}

async fn stage(common: Json) -> (TcpListener, Gateway) {
    let (listener, address) = listen().await;
    (listener, Gateway::at(address.port(), common))
}

async fn subscribed(common: Json) -> (TcpListener, Gateway, Stream, Peer) {
    let (listener, gateway) = stage(common).await;
    let mut stream = gateway.open("a", json!({}));
    let mut peer = Peer::accept(&listener).await;
    peer.subscription(1).await;
    peer.expect(PINGREQ).await;
    stream.rows.caught_up().await;
    (listener, gateway, stream, peer)
}

#[tokio::test]
async fn a_busy_reader_holds_back_acknowledgements_but_not_pings_or_a_sink_on_the_same_id() {
    let (_listener, gateway, mut stream, mut peer) =
        subscribed(json!({"clientid": "one", "keepAliveSeconds": 1})).await;
    let busy = stream.rows.gate.clone().acquire_owned().await.unwrap();
    // A little more than the connection reads ahead.
    let payload = json!({"n": 1, "padding": "x".repeat(850_000)}).to_string();
    for id in 1..=5 {
        peer.publish(PUBLISH_1, id, &payload).await;
    }
    for _ in 0..4 {
        peer.expect(PINGREQ).await;
    }
    let mut sink = gateway.sink(json!({}));
    let messages = numbered("a", [9]);
    tokio::join!(sink.deliver(&messages), async {
        let (id, _) = peer.published(PUBLISH_1).await;
        peer.send(PUBACK, &id).await;
    });

    drop(busy);
    stream.rows.check([1; 5]).await;
    for id in 1..=5 {
        assert_eq!(peer.expect(PUBACK).await, [0, id]);
    }
}

#[tokio::test]
async fn streams_share_a_connection_and_the_last_one_closes_it() {
    let (_listener, gateway, first, mut peer) = subscribed(json!({})).await;
    let second = gateway.open("b", json!({}));
    assert_eq!(peer.subscription(1).await, "b");
    first.close().await;
    assert_eq!(peer.expect(UNSUBSCRIBE).await[2..], [0, 1, b'a']);
    tokio::join!(second.close(), async move { peer.expect(DISCONNECT).await });
}

#[tokio::test]
async fn on_one_connection_a_wider_filter_replaces_a_narrower_one() {
    let (_listener, gateway, mut narrow, mut peer) = subscribed(json!({"clientid": "one"})).await;
    let mut wide = gateway.open("+", json!({}));
    assert_eq!(peer.subscription(1).await, "+");
    assert_eq!(peer.expect(UNSUBSCRIBE).await[2..], [0, 1, b'a']);
    peer.publish(0x30, 0, r#"{"n": 1}"#).await;
    narrow.rows.check([1]).await;
    wide.rows.check([1]).await;
}

#[tokio::test]
async fn a_client_id_is_not_used_twice_with_different_settings() {
    let (listener, gateway, first, mut peer) = subscribed(json!({"clientid": "one"})).await;
    let rival = gateway.stream("b", json!({"username": "other"})).await;
    assert!(rival.connectivity.status().last_failure.contains("other connection settings"));
    tokio::join!(first.close(), async move {
        peer.expect(UNSUBSCRIBE).await;
        peer.expect(DISCONNECT).await;
    });
    assert_eq!(Peer::accept(&listener).await.subscription(1).await, "b");
}

#[tokio::test]
async fn a_reconnect_subscribes_again_and_does_not_repeat_a_qos_2_message() {
    let (listener, _gateway, mut stream, mut peer) = subscribed(json!({"enableClientSession": true})).await;
    peer.publish(PUBLISH_2, 1, r#"{"n": 1}"#).await;
    peer.expect(PUBREC).await;
    drop(peer);

    let mut peer = Peer::accept_with(&listener, &[1, 0]).await;
    assert_eq!(peer.subscription(2).await, "a");
    peer.publish(PUBLISH_2 | DUP, 1, r#"{"n": 1}"#).await;
    peer.expect(PUBREC).await;
    peer.send(PUBREL, &[0, 1]).await;
    peer.expect(PUBCOMP).await;
    peer.publish(PUBLISH_2, 1, r#"{"n": 2}"#).await;
    stream.rows.check([1, 2]).await;
}

#[tokio::test]
async fn a_silent_broker_is_given_up() {
    let (listener, _gateway, stream, _silent) = subscribed(json!({"keepAliveSeconds": 1})).await;
    let _second = soon(listener.accept()).await;
    assert!(stream.connectivity.status().last_failure.contains("did not answer a ping"));
}

#[tokio::test]
async fn an_oversize_message_is_a_fault_on_the_same_connection() {
    let (_listener, _gateway, mut stream, mut peer) = subscribed(json!({})).await;
    for (id, bytes) in [(1, 3 << 20), (2, (1 << 20) + 1)] {
        peer.publish(PUBLISH_1, id, &" ".repeat(bytes)).await;
        assert!(stream.rows.fault().await.contains("limits.payload_bytes"));
        assert_eq!(peer.expect(PUBACK).await, [0, id]);
    }
    peer.publish(PUBLISH_1, 3, r#"{"n": 1}"#).await;
    stream.rows.check([1]).await;
}

#[tokio::test]
async fn a_refused_login_or_subscription_shows_in_the_link_and_is_tried_again() {
    let (listener, gateway) = stage(json!({"username": "pat", "password": "hunter2", "keepAliveSeconds": 1})).await;
    let mut stream = gateway.open("a", json!({}));
    let _refused = Peer::accept_with(&listener, &[0, 4]).await;
    stream.rows.caught_up().await;
    assert!(
        stream.connectivity.status().last_failure.ends_with("refused the login: the `username` or `password` is wrong")
    );

    let mut peer = Peer::accept(&listener).await;
    peer.subscription(0x80).await;
    peer.expect(PINGREQ).await;
    assert!(stream.connectivity.status().last_failure.contains(r#"refused the subscription to "a""#));
    peer.subscription(1).await;
    until(&stream.connectivity, ConnectivityState::Up).await;
}

#[tokio::test]
async fn a_server_that_is_not_a_broker_is_named_as_such() {
    let (listener, gateway) = stage(json!({})).await;
    let mut stream = gateway.open("a", json!({}));
    let mut server = Peer(listener.accept().await.unwrap().0);
    server.send(0xf0, b"hello").await;
    stream.rows.caught_up().await;
    assert!(stream.connectivity.status().last_failure.contains("not MQTT"));
}

#[tokio::test]
async fn what_is_unacknowledged_is_sent_again_in_order_when_the_session_is_gone() {
    let (listener, gateway) = stage(json!({})).await;
    let mut sink = gateway.sink(json!({}));
    let messages = numbered("a", 1..=4);
    let broker = async {
        let mut peer = Peer::accept(&listener).await;
        let (first, _) = peer.published(PUBLISH_1).await;
        for number in 2..=4 {
            assert_eq!(peer.published(PUBLISH_1).await.1, number);
        }
        peer.send(PUBACK, &first).await;
        drop(peer);

        let mut peer = Peer::accept(&listener).await;
        for number in 2..=4 {
            let (id, payload) = peer.published(PUBLISH_1).await;
            assert_eq!(payload, number);
            // Acknowledgements that are repeated or unasked for do no harm.
            for id in [id, id, [0x70, 0]] {
                peer.send(PUBACK, &id).await;
            }
        }
        peer
    };
    assert!(tokio::join!(sink.deliver(&messages), broker).0.is_empty());
}

#[tokio::test]
async fn qos_2_carries_on_where_it_was_in_a_resumed_session() {
    let (listener, gateway) = stage(json!({"clientid": "one", "enableClientSession": true})).await;
    let mut sink = gateway.sink(json!({"qos": 2, "maxInflight": 2}));
    let messages = numbered("a", [1, 2]);
    let broker = async {
        let mut peer = Peer::accept(&listener).await;
        let first = peer.published(PUBLISH_2).await;
        let second = peer.published(PUBLISH_2).await;
        peer.send(PUBREC, &first.0).await;
        peer.expect(PUBREL).await;
        drop(peer);

        let mut peer = Peer::accept_with(&listener, &[1, 0]).await;
        assert_eq!(peer.expect(PUBREL).await, first.0);
        peer.send(PUBCOMP, &first.0).await;
        assert_eq!(peer.published(PUBLISH_2 | DUP).await, second);
        peer.send(PUBREC, &second.0).await;
        peer.expect(PUBREL).await;
        peer.send(PUBCOMP, &second.0).await;
        peer
    };
    assert!(tokio::join!(sink.deliver(&messages), broker).0.is_empty());
}

#[tokio::test]
async fn an_id_that_an_earlier_run_may_have_left_unreleased_is_released_first() {
    let (listener, gateway) = stage(json!({"clientid": "one", "enableClientSession": true})).await;
    let mut sink = gateway.sink(json!({"qos": 2}));
    let messages = numbered("a", [1]);
    let broker = async {
        let mut peer = Peer::accept_with(&listener, &[1, 0]).await;
        let id = peer.expect(PUBREL).await;
        peer.send(PUBCOMP, &id).await;
        assert_eq!(peer.published(PUBLISH_2).await.0[..], id);
        peer.send(PUBREC, &id).await;
        peer.expect(PUBREL).await;
        peer.send(PUBCOMP, &id).await;
        peer
    };
    assert!(tokio::join!(sink.deliver(&messages), broker).0.is_empty());
}

#[tokio::test]
async fn a_broker_that_answers_only_pings_is_given_up() {
    let (listener, gateway) = stage(json!({"keepAliveSeconds": 1})).await;
    let mut stream = gateway.open("a", json!({}));
    let mut peer = Peer::accept(&listener).await;
    peer.expect(SUBSCRIBE).await;
    for _ in 0..7 {
        peer.expect(PINGREQ).await;
    }
    stream.rows.caught_up().await;
    assert!(stream.connectivity.status().last_failure.contains("answers pings but nothing else"));
}

#[tokio::test]
async fn a_dropped_delivery_keeps_its_receipt_and_resumes_without_repeats() {
    let (listener, gateway) = stage(json!({"protocolVersion": "5"})).await;
    let mut sink = gateway.sink(json!({}));
    let messages = numbered("a", 1..=3);
    let mut progress = DeliveryProgress::default();
    // The broker takes one message at a time, and refuses the first.
    let mut peer = Peer::accept_with(&listener, &[0, 0, 3, 0x21, 0, 1]).await;
    let second = tokio::select! {
        _ = sink.transport.deliver(&messages, &mut progress) => panic!("nothing is acknowledged yet"),
        second = async {
            let ([high, low], _) = peer.published(PUBLISH_1).await;
            peer.send(PUBACK, &[high, low, 0x99]).await;
            peer.published(PUBLISH_1).await
        } => second,
    };
    assert_eq!(
        (progress.settled, progress.rejected[0].error.reason()),
        (1, "the broker refused a message: the payload's format is not valid")
    );

    let (outcome, ()) = tokio::join!(sink.transport.deliver(&messages, &mut progress), async {
        peer.send(PUBACK, &second.0).await;
        let (id, number) = peer.published(PUBLISH_1).await;
        assert_eq!(number, 3);
        peer.send(PUBACK, &id).await;
    });
    assert_eq!((outcome, progress.settled, progress.rejected.len()), (Ok(()), 3, 1));
}

#[tokio::test]
async fn a_message_on_which_the_broker_always_hangs_up_does_not_block_a_later_one() {
    let (listener, gateway) = stage(json!({})).await;
    let mut sink = gateway.sink(json!({}));
    let engine = async {
        for _ in 0..3 {
            let mut progress = DeliveryProgress::default();
            let failure = sink.transport.deliver(&numbered("a", [1, 2]), &mut progress).await.unwrap_err();
            assert_eq!((failure.kind, progress.settled), (DeliveryErrorKind::Failed, 0));
        }
        sink.transport.deliver(&numbered("a", [2]), &mut DeliveryProgress::default()).await
    };
    let broker = async {
        loop {
            let mut peer = Peer::accept(&listener).await;
            if let (id, 2) = peer.published(PUBLISH_1).await {
                peer.send(PUBACK, &id).await;
                return peer;
            }
        }
    };
    assert_eq!(tokio::join!(engine, broker).0, Ok(()));
    assert_eq!(sink.connectivity.status().hint, None);
}

#[tokio::test]
async fn a_session_that_the_broker_shortens_is_reported() {
    let (listener, gateway) =
        stage(json!({"protocolVersion": "5", "clientid": "a", "enableClientSession": true})).await;
    let stream = gateway.open("a", json!({}));
    let mut peer = Peer::accept_with(&listener, &[0, 0, 5, 0x11, 0, 0, 0, 60]).await;
    let subscribe = peer.expect(SUBSCRIBE).await;
    peer.send(0x90, &[subscribe[0], subscribe[1], 0, 1]).await;
    until(&stream.connectivity, ConnectivityState::Up).await;
    assert!(stream.connectivity.status().degradation.unwrap().contains("for 60 s, not 7200 s"));
}

#[tokio::test]
async fn a_reconnect_brings_only_the_retained_messages_that_the_stream_has_not_had() {
    const RETAINED: u8 = 0x31;
    let (listener, _gateway, mut stream, mut peer) = subscribed(json!({})).await;
    peer.publish(RETAINED, 0, r#"{"n": 1}"#).await;
    peer.publish(0x30, 0, r#"{"n": 2}"#).await;
    for is_retained in [true, false] {
        assert_eq!(stream.rows.event().await.meta.unwrap().get("retain"), Some(is_retained.into()));
    }
    for retained in [2, 2, 3] {
        drop(peer);
        peer = Peer::accept(&listener).await;
        peer.subscription(1).await;
        peer.publish(RETAINED, 0, &format!(r#"{{"n": {retained}}}"#)).await;
        peer.expect(PINGREQ).await;
    }
    stream.rows.check([3]).await;
}
