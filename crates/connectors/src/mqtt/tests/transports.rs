//! What a connection can ask of Mosquitto: WebSockets, a last will, certificates of version 1, and less than it wanted.

use std::path::Path;
use std::process::Command;

use brooklet_connector::DeliveryErrorKind;

use super::mosquitto::Mosquitto;
use super::*;

#[cfg(feature = "server")]
#[tokio::test]
#[ignore = "needs mosquitto"]
async fn messages_of_any_size_go_both_ways_over_a_websocket() {
    let port = listen().await.1.port();
    let mosquitto =
        Mosquitto::start_with(&format!("listener {port} 127.0.0.1\nsocket_domain ipv4\nprotocol websockets"));
    for version in ["3.1.1", "5"] {
        let gateway = Gateway::at(mosquitto.port(), json!({ "protocolVersion": version }));
        let websocket = json!({"server": format!("ws://127.0.0.1:{port}/mqtt?token=a")});
        let mut stream = gateway.stream("a", websocket.clone()).await;
        let mut sink = gateway.sink(websocket);
        sink.deliver(&numbered("a", 0..500)).await;
        sink.deliver(&encoded_messages([("a", json!({"n": 500, "padding": "x".repeat(300_000)}).to_string())])).await;
        stream.rows.check(0..=500).await;
    }
    let plain = json!({"server": format!("ws://127.0.0.1:{}", mosquitto.port())});
    let stream = Gateway::at(port, plain).stream("a", json!({})).await;
    assert!(stream.connectivity.status().last_failure.contains("opens no WebSocket"));
}

#[tokio::test]
async fn the_will_is_published_when_the_link_breaks_and_not_after_a_goodbye() {
    for version in ["3.1.1", "5"] {
        let (_broker, address) = serve_broker().await;
        let (listener, relay_address) = listen().await;
        let relay = tokio::spawn(async move {
            loop {
                let mut near = listener.accept().await.unwrap().0;
                let mut far = tokio::net::TcpStream::connect(address).await.unwrap();
                tokio::io::copy_bidirectional(&mut near, &mut far).await.ok();
            }
        });
        let gateway = Gateway::at(address.port(), json!({ "protocolVersion": version }));
        let mut status = gateway.stream("status", json!({})).await;
        let with_will = |n: i64| {
            gateway.sink(json!({"server": relay_address.to_string(), "willTopic": "status", "willPayload": {"n": n}}))
        };
        let mut leaving = with_will(1);
        leaving.deliver(&numbered("a", [0])).await;
        soon(leaving.transport.close()).await;

        let mut cut_off = with_will(2);
        cut_off.deliver(&numbered("a", [0])).await;
        relay.abort();
        status.rows.check([2]).await;
    }
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_broker_that_takes_only_qos_0_is_reported() {
    let mosquitto = Mosquitto::start_with("max_qos 0");
    let gateway = Gateway::at(mosquitto.port(), json!({}));
    let stream = gateway.stream("a", json!({})).await;
    assert!(stream.connectivity.status().degradation.unwrap().contains("grants only QoS 0"));
    assert_eq!(gateway.stream("b", json!({"qos": 0})).await.connectivity.status().degradation, None);

    let mut sink = gateway.sink(json!({"qos": null}));
    let mut progress = DeliveryProgress::default();
    for _ in 0..2 {
        let failure = sink.transport.deliver(&numbered("a", [1]), &mut progress).await.unwrap_err();
        assert_eq!((failure.kind, progress.settled), (DeliveryErrorKind::Failed, 0));
    }
    assert!(sink.connectivity.status().hint.unwrap().contains("set `qos` to 0"));

    let mut told = gateway.sink(json!({"protocolVersion": "5"}));
    told.deliver(&numbered("a", [1])).await;
    assert!(told.connectivity.status().degradation.unwrap().contains("takes only QoS 0"));
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn no_message_at_qos_2_is_lost_to_the_smallest_window() {
    let mosquitto = Mosquitto::start_with("max_inflight_messages 1");
    let gateway = Gateway::at(mosquitto.port(), json!({}));
    let mut stream = gateway.stream("a", json!({})).await;
    gateway.sink(json!({"qos": 2})).deliver(&numbered("a", 0..30)).await;
    stream.rows.check(0..30).await;
}

fn openssl(folder: &Path, line: &str) {
    let output = Command::new("openssl").args(line.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs mosquitto, and openssl before 3.2"]
async fn certificates_of_version_1_work_wherever_they_need_not_be_verified() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    openssl(folder.path(), "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=ca");
    for name in ["server", "client"] {
        openssl(folder.path(), &format!("req -newkey rsa:2048 -nodes -keyout {name}.key -out csr -subj /CN=127.0.0.1"));
        openssl(folder.path(), &format!("x509 -req -in csr -CA ca.crt -CAkey ca.key -CAcreateserial -out {name}.crt"));
    }
    let [authority, certificate, key] = ["ca.crt", "server.crt", "server.key"].map(path);
    // As root, Mosquitto would otherwise become a user who cannot read the key.
    let files =
        format!("user root\ncafile {authority}\ncertfile {certificate}\nkeyfile {key}\nrequire_certificate true");
    let mosquitto = Mosquitto::start_with(&files);
    let identity = json!({"certificationPath": path("client.crt"), "privateKeyPath": path("client.key")});
    let gateway = Gateway::at(mosquitto.port(), identity);

    let unverified = gateway.stream("a", json!({"insecureSkipVerify": true})).await;
    assert_eq!(unverified.connectivity.state(), ConnectivityState::Up);
    let failure = gateway.stream("a", json!({ "rootCaPath": authority })).await.connectivity.status().last_failure;
    assert!(failure.contains("X.509 version 1") && failure.contains("subjectAltName"), "{failure}");
}
