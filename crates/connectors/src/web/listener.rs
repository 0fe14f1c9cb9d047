//! The push listener, which serves the paths of httppush streams and of WebSocket streams and sinks.
//!
//! Invariant: a request is answered with 200 only once every stream of its path has taken it, and one could read it.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{ALLOW, RETRY_AFTER};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use brooklet_broker::net::{self, ServerTls};
use brooklet_core::data::RowError;
use brooklet_core::settings::SettingError;
use brooklet_table::dictionary::Outage;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;

use super::hub::{ConnectOutcome, Hub, Receipt};
use super::socket::{self, Session};
use super::{Address, CLOSE_TIMEOUT, Web};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Listening {
    pub address: SocketAddr,
    pub tls: Option<ServerTls>,
    /// Puts the server's access rules in front of the paths. An error keeps the port closed.
    pub guard: Result<Arc<dyn Fn(Router) -> Router + Send + Sync>, SettingError>,
}

impl Listening {
    /// For checks and tests, where rules that serve a path must be taken, and no port may open.
    pub fn closed() -> Self {
        Self { address: ([127, 0, 0, 1], 0).into(), tls: None, guard: Err(SettingError::new("offline")) }
    }
}

pub(super) fn decoded(path: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(path).decode_utf8_lossy()
}

impl Web {
    /// Runs for as long as any hub needs it. There is one at a time, so none finds the port held by the last.
    pub(super) async fn listen(self: Arc<Self>) {
        let Some(listening) = &self.listening else { return };
        loop {
            match self.bind(listening).await {
                Ok((listener, router)) => {
                    self.report(Ok(()));
                    let stop = CancellationToken::new();
                    let unwanted = async {
                        self.until_unwanted().await;
                        stop.cancel();
                        tokio::time::sleep(CLOSE_TIMEOUT).await;
                    };
                    tokio::select! {
                        () = net::http::serve(listener, router, listening.tls.clone(), self.limits, stop.clone()) => {}
                        () = unwanted => {}
                    }
                }
                Err(reason) => {
                    self.report(Err(reason));
                    _ = tokio::time::timeout(RETRY, self.until_unwanted()).await;
                }
            }
            let mut state = self.state.lock();
            if state.served().next().is_none() {
                state.listener = None;
                state.has_listener_task = false;
                return;
            }
        }
    }

    async fn bind(self: &Arc<Self>, listening: &Listening) -> Result<(TcpListener, Router), Outage> {
        let Listening { address, tls, guard } = listening;
        let router = guard.clone().map_err(Outage::new)?(Router::new().fallback(answer).with_state(self.clone()));
        let listener = TcpListener::bind(address).await.map_err(|error| {
            Outage(format!(
                "the push listener cannot listen on {address}: {error}; free the port, or set `push_listen`"
            ))
        })?;
        let scheme = if tls.is_some() { "HTTPS" } else { "HTTP" };
        tracing::info!("the push listener takes {scheme} at {}", listener.local_addr().unwrap_or(*address));
        Ok((listener, router))
    }

    async fn until_unwanted(&self) {
        let mut is_wanted = self.is_wanted.subscribe();
        loop {
            _ = is_wanted.wait_for(|is_wanted| !is_wanted).await;
            let mut state = self.state.lock();
            if state.served().next().is_none() {
                state.listener = None;
                return;
            }
        }
    }

    fn report(&self, reach: ConnectOutcome) {
        let mut state = self.state.lock();
        if let Err(reason) = &reach
            && state.listener.as_ref() != Some(&reach)
        {
            tracing::warn!("{reason}");
        }
        state.served().for_each(|hub| hub.report(reach.clone()));
        state.listener = Some(reach);
    }

    /// Failing that, the methods that the path does take.
    fn hub_of(&self, wanted: &Method, at: &str) -> Result<Arc<Hub>, Vec<String>> {
        let mut others = Vec::new();
        for hub in &self.state.lock().hubs {
            match &hub.address {
                Address::Served { method, path } if path == at && method == wanted => return Ok(hub.clone()),
                Address::Served { method, path } if path == at => others.push(method.to_string()),
                _ => {}
            }
        }
        Err(others)
    }

    async fn take_push(&self, hub: &Hub, body: Body) -> Response {
        let mut pieces = body.into_data_stream();
        let mut payload = Vec::new();
        let limit = self.limits.payload_bytes;
        while let Some(piece) = pieces.next().await {
            match piece {
                Ok(piece) if payload.len() + piece.len() <= limit => payload.extend_from_slice(&piece),
                Ok(_) => {
                    let reason = socket::too_large(limit);
                    hub.pass_on(Err(RowError::new(&reason))).await;
                    return (StatusCode::PAYLOAD_TOO_LARGE, reason).into_response();
                }
                Err(error) => {
                    return (StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}")).into_response();
                }
            }
        }
        if self.stopping.is_cancelled() {
            return not_now();
        }
        // If a stop begins meanwhile, the streams that took it may not be all.
        let reason = match hub.hand_over(Bytes::from(payload)).await.filter(|_| !self.stopping.is_cancelled()) {
            None => return not_now(),
            Some(Receipt::Read) => return "ok".into_response(),
            Some(Receipt::Unreadable { fault, rows_taken: 0 }) => format!("the body cannot be read: {fault}"),
            Some(Receipt::Unreadable { fault, rows_taken }) => {
                format!("a part of the body cannot be read: {fault}. Rows taken from the rest: {rows_taken}")
            }
        };
        (StatusCode::BAD_REQUEST, reason).into_response()
    }

    fn take_socket(&self, hub: Arc<Hub>, mut request: Request) -> Response {
        let response = match create_response_with_body(&request, Body::empty) {
            Ok(response) => response,
            Err(error) => {
                return (StatusCode::BAD_REQUEST, format!("this path takes a WebSocket: {error}")).into_response();
            }
        };
        // Made before the answer, so that a client misses nothing that is sent once it has connected.
        let session = Session::new(hub);
        let upgrade = hyper::upgrade::on(&mut request);
        let config = socket::config(&self.limits);
        self.state.lock().spawn(async move {
            if let Ok(upgraded) = upgrade.await {
                session
                    .run(WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await)
                    .await;
            }
        });
        response
    }
}

fn not_now() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], "the stream is stopping; send it again").into_response()
}

async fn answer(State(web): State<Arc<Web>>, request: Request) -> Response {
    web.booted.cancelled().await;
    match web.hub_of(request.method(), &decoded(request.uri().path())) {
        _ if web.stopping.is_cancelled() => not_now(),
        Ok(hub) if request.method() == Method::GET => web.take_socket(hub, request),
        Ok(hub) => web.take_push(&hub, request.into_body()).await,
        Err(others) if others.is_empty() => (StatusCode::NOT_FOUND, "no running rule has this path").into_response(),
        Err(others) => {
            let others = others.join(", ");
            (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, others.clone())], format!("this path takes {others}"))
                .into_response()
        }
    }
}
