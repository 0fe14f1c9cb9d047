//! The HTTP loop over loopback sockets, on a clock that only the tests move.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ws::WebSocketUpgrade;
use axum::routing::{any, get, post};
use brooklet_core::settings::Limits;
use futures_util::{SinkExt, StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{advance, sleep};
use tokio_util::sync::CancellationToken;

const HOUR: Duration = Duration::from_secs(3600);

struct Rig {
    address: SocketAddr,
    _holds_the_clock: mpsc::Sender<()>,
}

impl Rig {
    async fn start(http_connections: usize) -> Self {
        // A paused clock does not skip ahead while a blocking task runs.
        let (sender, receiver) = mpsc::channel();
        tokio::task::spawn_blocking(move || receiver.recv_timeout(Duration::from_secs(100)));
        let rare = || stream::once(sleep(HOUR)).map(|()| Ok::<_, Infallible>("late"));
        let flood = || stream::repeat(Ok::<_, Infallible>(bytes::Bytes::from(vec![0; 1 << 20])));
        let echo = |upgrade: WebSocketUpgrade| async {
            upgrade.on_upgrade(|mut socket| async move {
                while let Some(Ok(message)) = socket.recv().await {
                    _ = socket.send(message).await;
                }
            })
        };
        let router = Router::new()
            .route("/", get(|| async { "hello" }).merge(post(|body: String| async { body })))
            .route("/rare", get(move || async move { Body::from_stream(rare()) }))
            .route("/flood", get(move || async move { Body::from_stream(flood()) }))
            .route("/echo", any(echo));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let limits = Limits { http_connections, ..Limits::default() };
        tokio::spawn(super::http::serve(listener, router, None, limits, CancellationToken::new()));
        Self { address, _holds_the_clock: sender }
    }

    async fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }
}

/// Reads up to `end`, or with `None` until the server closes the connection.
async fn read(stream: &mut TcpStream, end: Option<&str>) -> String {
    let mut text = String::new();
    while !end.is_some_and(|end| text.ends_with(end)) {
        let Ok(byte) = stream.read_u8().await else { break };
        text.push(byte.into());
    }
    text
}

/// Moves the clock in steps until `work` is done, and returns its outcome.
async fn waiting<T>(work: impl Future<Output = T>) -> T {
    let ticking = async {
        loop {
            advance(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { outcome = work => outcome, never = ticking => never }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stalls_at_any_point_gives_up_its_place() {
    let rig = Rig::start(1).await;
    for stalled in [
        "",
        "GET / HTTP/1.1\r\nHost:",
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\nGET / HT",
        "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
        "GET /flood HTTP/1.1\r\n\r\n",
    ] {
        let started = tokio::time::Instant::now();
        let _first = rig.send(stalled).await;
        let mut second = rig.send("GET / HTTP/1.0\r\n\r\n").await;
        assert!(waiting(read(&mut second, None)).await.ends_with("hello"), "{stalled}");
        assert!(started.elapsed() >= Duration::from_secs(10), "{stalled}");
    }
}

#[tokio::test(start_paused = true)]
async fn quiet_event_streams_and_websockets_stay_open() {
    let rig = Rig::start(2).await;
    let mut events = rig.send("GET /rare HTTP/1.1\r\n\r\n").await;
    assert!(read(&mut events, Some("\r\n\r\n")).await.contains("200 OK"));
    let (mut socket, _) = tokio_tungstenite::client_async("ws://localhost/echo", rig.send("").await).await.unwrap();
    assert!(waiting(read(&mut events, Some("late"))).await.ends_with("late"));
    socket.send("still there".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "still there".into());
}

#[tokio::test(start_paused = true)]
async fn headers_have_a_bound() {
    let rig = Rig::start(1).await;
    let mut stream = rig.send(&format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(64 << 10))).await;
    assert!(read(&mut stream, Some("\r\n")).await.starts_with("HTTP/1.1 431"));
}
