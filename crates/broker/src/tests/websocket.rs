//! MQTT over WebSocket, on the port that plain clients use.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message as Frame};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::*;

const ACCEPTED: [u8; 4] = [0x20, 2, 0, 0];

struct Page(WebSocketStream<TcpStream>);

impl Page {
    /// An error is the status of the refusal.
    async fn open(rig: &Rig, origin: Option<&str>) -> Result<Self, u16> {
        let mut request = format!("ws://{}/mqtt", rig.address).into_client_request().unwrap();
        request.headers_mut().insert("Sec-WebSocket-Protocol", "other, mqtt".parse().unwrap());
        if let Some(origin) = origin {
            request.headers_mut().insert("Origin", origin.parse().unwrap());
        }
        match client_async(request, TcpStream::connect(rig.address).await.unwrap()).await {
            Ok((socket, response)) => {
                assert_eq!(response.headers()["Sec-WebSocket-Protocol"], "mqtt");
                Ok(Self(socket))
            }
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn join(rig: &Rig, id: &str) -> Self {
        let mut page = Self::open(rig, None).await.unwrap();
        page.send(&connect(id, CLEAN, &[])).await;
        page.expect(&ACCEPTED).await;
        page
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.0.send(Frame::binary(bytes.to_vec())).await.unwrap();
    }

    async fn expect(&mut self, expected: &[u8]) {
        let mut received = Vec::new();
        while received.len() < expected.len() {
            received.extend_from_slice(&self.0.next().await.unwrap().unwrap().into_data());
        }
        assert!(received == expected, "{received:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn packets_need_not_line_up_with_messages() {
    let rig = Rig::start(|_| {}).await;
    let mut plain = rig.client("plain").await;
    plain.subscribe("up", 0).await;
    let mut page = Page::open(&rig, None).await.unwrap();
    let subscribe = packet(0x82, &[&[0, 1], &text("down"), &[0]]);
    for piece in [connect("page", CLEAN, &[]), subscribe, publish(0, "up", 0, "hello")].concat().chunks(7) {
        page.send(piece).await;
    }
    page.expect(&[&ACCEPTED[..], &[0x90, 3, 0, 1, 0]].concat()).await;
    plain.expect(&[publish(0, "up", 0, "hello")]).await;
    assert_eq!(rig.broker.clients()[0].transport, Transport::Ws);

    let large = publish(0, "up", 0, vec![7; PAYLOAD_LIMIT]);
    page.send(&large).await;
    plain.expect(&[large]).await;

    // More than the socket holds, so that writes have to wait.
    let backlog = publish(0, "down", 0, vec![9; PAYLOAD_LIMIT]).repeat(100);
    plain.check(std::slice::from_ref(&backlog), &[]).await;
    page.expect(&backlog).await;
}

#[tokio::test(start_paused = true)]
async fn a_page_from_another_origin_is_refused_unless_it_is_listed() {
    let listed = serde_json::from_value(json!(["https://dashboard.example"])).unwrap();
    let rig = Rig::start(|config| config.origins = listed).await;
    assert!(Page::open(&rig, Some("https://dashboard.example")).await.is_ok());
    for origin in ["https://other.example", "null"] {
        assert_eq!(Page::open(&rig, Some(origin)).await.err(), Some(403));
    }
    rig.until(|stats| stats.refused_connections == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_message_ends_only_its_own_connection() {
    let rig = Rig::start(|_| {}).await;
    let mut bystander = Page::join(&rig, "bystander").await;
    for (index, bad) in [Frame::text("hello"), Frame::binary(vec![0x30; 400_000])].into_iter().enumerate() {
        let mut page = Page::join(&rig, "page").await;
        // The broker may hang up before all of it is sent.
        _ = page.0.send(bad).await;
        rig.until(|stats| stats.protocol_errors == index as u64 + 1 && stats.clients == 1).await;
    }
    bystander.send(&PING).await;
    bystander.expect(&PONG).await;
}
