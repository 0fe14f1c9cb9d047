use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_broker::net::{ClientCertificates, Pem, ServerTls};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::Request;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::site::Port;
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

const SINK: &str = "sink_websocket_0";

struct Socket<S = TcpStream>(WebSocketStream<S>);

impl Socket {
    async fn accept(listener: &TcpListener) -> Self {
        Self(tokio_tungstenite::accept_async(listener.accept().await.unwrap().0).await.unwrap())
    }

    async fn connect(port: &Port) -> Self {
        let stream = TcpStream::connect(port.address()).await.unwrap();
        Self(tokio_tungstenite::client_async(format!("ws://{}/ws", port.address()), stream).await.unwrap().0)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    async fn send(&mut self, rows: Vec<Json>) {
        for row in rows {
            self.0.send(Message::text(row.to_string())).await.unwrap();
        }
    }

    async fn next(&mut self) -> Message {
        tokio::time::timeout(Duration::from_secs(60), self.0.next()).await.unwrap().unwrap().unwrap()
    }

    async fn receive(&mut self, count: usize) -> Vec<Json> {
        let mut rows = Vec::new();
        while rows.len() < count {
            if let Message::Text(text) = self.next().await {
                rows.push(serde_json::from_str(&text).unwrap());
            }
        }
        rows
    }

    /// Answers the ping that follows a run of messages.
    async fn confirm(&mut self) {
        assert!(self.next().await.is_ping());
        self.0.flush().await.unwrap();
    }
}

fn websocket(mut props: Json) -> Json {
    props["path"] = "/ws".into();
    props["sendSingle"] = true.into();
    json!({"websocket": props})
}

async fn serving(port: &Port) -> Gateway {
    let mut gateway = Gateway::forwarding(mqtt("unused"), json!({})).await;
    gateway.serve_pushes(port.address()).await;
    gateway
}

#[tokio::test]
async fn a_sink_sends_again_what_its_server_did_not_read() {
    let port = Port::reserve();
    let listener = port.listen();
    let mut gateway = Gateway::forwarding(websocket(json!({"addr": port.address()})), json!({})).await;
    let mut socket = Socket::accept(&listener).await;
    gateway.publish("in", numbered(0..3)).await;
    assert_eq!(socket.receive(3).await, numbered(0..3));
    socket.confirm().await;

    // These reach the server's socket, and never the server.
    gateway.publish("in", numbered(3..6)).await;
    socket.0.get_ref().peek(&mut [0]).await.unwrap();
    drop((socket, listener));
    gateway.await_link(SINK, -1).await;
    gateway.publish("in", numbered(6..9)).await;
    gateway.restart().await;
    assert_eq!(Socket::accept(&port.listen()).await.receive(6).await, numbered(3..9));
}

#[tokio::test]
async fn a_message_that_its_server_finds_too_large_fails_alone() {
    let port = Port::reserve();
    let listener = port.listen();
    let gateway = Gateway::forwarding(websocket(json!({"addr": port.address()})), json!({})).await;
    gateway.publish("in", [numbered(0..3), vec![json!({"n": "x".repeat(500)})], numbered(3..6)].concat()).await;
    let mut socket = Socket::accept(&listener).await;
    assert_eq!(socket.receive(4).await[..3], numbered(0..3));
    socket.0.close(Some(CloseFrame { code: CloseCode::Size, reason: Default::default() })).await.unwrap();
    assert_eq!(Socket::accept(&listener).await.receive(3).await, numbered(3..6));
    assert!(gateway.errors(1).await[0].contains("too large (close code 1009)"));
}

#[tokio::test]
async fn a_source_connects_again_when_its_server_is_back() {
    for qos in [0, 1] {
        let port = Port::reserve();
        let gateway = Gateway::start().await;
        gateway.stream("websocket", "/ws", json!({"addr": port.address()})).await;
        gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({"qos": qos})).await;
        for rows in [numbered(0..300), numbered(300..600)] {
            gateway.await_link("source_s", -1).await;
            let mut socket = Socket::accept(&port.listen()).await;
            socket.send(rows.clone()).await;
            drop(socket);
            assert_eq!(gateway.output(300).await, rows);
        }
    }
}

#[tokio::test]
async fn a_stream_and_a_sink_share_one_connection_over_tls() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pem = |text: String| Pem::Inline { property: "test", text: text.into_bytes() };
    let tls = ServerTls::new(pem(made.cert.pem()), pem(made.signing_key.serialize_pem()), ClientCertificates::NotAsked);
    let port = Port::reserve();
    let gateway = Gateway::start().await;
    let listener = port.listen();
    let props = json!({"addr": port.address(), "scheme": "wss", "path": "/ws?v=2", "requestHeader": {"X-Key": ["k"]},
        "rootCARaw": BASE64_STANDARD.encode(made.cert.pem())});
    gateway.ok("PUT /metadata/connections/websocket/confKeys/cloud", props).await;
    gateway.stream("websocket", "", json!({"connectionSelector": "cloud"})).await;
    let action = json!({"websocket": {"connectionSelector": "cloud", "sendSingle": true}});
    let answering = async {
        let stream = tls.unwrap().accept(listener.accept().await.unwrap().0).await.unwrap().unwrap();
        let check = |request: &Request, response| {
            assert!(request.uri() == "/ws?v=2" && request.headers()["x-key"] == "k");
            Ok(response)
        };
        let mut socket = Socket(tokio_tungstenite::accept_hdr_async(stream, check).await.unwrap());
        socket.send(numbered(0..2)).await;
        socket.receive(2).await
    };
    let ((), answers) = tokio::join!(gateway.rule("r", "SELECT n + 1 AS n FROM s", action, json!({})), answering);
    assert_eq!(answers, numbered(1..3));
}

#[tokio::test]
async fn a_served_path_takes_from_any_client_and_sends_to_all() {
    let port = Port::reserve();
    let gateway = serving(&port).await;
    gateway.stream("websocket", "/ws", json!({})).await;
    gateway.rule("r", "SELECT * FROM s", websocket(json!({})), json!({})).await;
    let mut first = Socket::connect(&port).await;
    let mut second = Socket::connect(&port).await;
    first.send(numbered(0..2)).await;
    assert_eq!((first.receive(2).await, second.receive(2).await), (numbered(0..2), numbered(0..2)));

    // A message over the limit costs only its sender's connection.
    _ = first.0.send(Message::text("x".repeat(2 << 20))).await;
    assert!(gateway.errors(1).await[0].contains("limits.payload_bytes"));
    second.0.send(Message::binary(&br#"{"n": 2}"#[..])).await.unwrap();
    assert_eq!(second.receive(1).await, numbered(2..3));
    gateway.post("/rules/r/stop").await;
    assert!(second.next().await.is_close());
}

#[tokio::test]
async fn a_served_sink_keeps_messages_for_a_client_only_when_asked_to() {
    let port = Port::reserve();
    let mut gateway = serving(&port).await;
    gateway.rule("r", "SELECT * FROM input", websocket(json!({})), json!({})).await;
    gateway.publish("in", numbered(0..2)).await;
    until("they are gone", async || gateway.status("r").await["sink_websocket_0_0_records_out_total"] == 2).await;

    gateway.rule("r", "SELECT * FROM input", websocket(json!({"enableCache": true})), json!({})).await;
    for rows in [numbered(2..5), numbered(5..8)] {
        gateway.publish("in", rows.clone()).await;
        gateway.await_link(SINK, -1).await;
        gateway.restart().await;
        until("it listens", async || TcpStream::connect(port.address()).await.is_ok()).await;
        let mut client = Socket::connect(&port).await;
        assert_eq!(client.receive(3).await, rows);
        client.confirm().await;
    }
}

#[tokio::test]
async fn what_cannot_be_dialed_is_refused() {
    let gateway = Gateway::forwarding(mqtt("unused"), json!({})).await;
    for (props, expected) in [
        (json!({"addr": "localhost:1/ws"}), "`addr` must be only a host and a port"),
        (json!({"addr": "localhost:port"}), "`addr` must be only a host and a port"),
        (json!({"addr": "localhost:1", "scheme": "http"}), "`scheme` must be one of ws, wss"),
        (json!({"addr": "localhost:1", "requestHeader": {"X-A": "a\nb"}}), "the header `x-a`"),
    ] {
        let refusal = gateway.refusal_of("SELECT * FROM input", websocket(props)).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
}
