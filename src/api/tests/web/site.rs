//! An HTTP server that writes down its requests, and can go away and come back at the same address.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use brooklet_broker::net::ServerTls;
use bytes::Bytes;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio_util::either::Either;

use super::until;

/// Keeps a port from other tests while nothing listens on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        Self(Self::bound(([127, 0, 0, 1], 0).into()))
    }

    fn bound(address: SocketAddr) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        socket
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn listen(&self) -> tokio::net::TcpListener {
        Self::bound(self.address()).listen(64).unwrap()
    }
}

#[derive(Clone, Debug)]
pub struct Visit {
    /// The method, path and query.
    pub call: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Visit {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Site {
    port: Port,
    router: Router,
    tls: Option<ServerTls>,
    visits: Arc<Mutex<Vec<Visit>>>,
    serving: JoinSet<()>,
}

impl Site {
    pub fn start<R: IntoResponse>(mut answer: impl FnMut(&Visit) -> R + Send + 'static) -> Self {
        Self::start_stalling(move |visit| Some(answer(visit).into_response()))
    }

    /// A request for which `answer` has nothing is never answered.
    pub fn start_stalling(answer: impl FnMut(&Visit) -> Option<Response> + Send + 'static) -> Self {
        let answer = Arc::new(Mutex::new(answer));
        let visits = Arc::<Mutex<Vec<_>>>::default();
        let record = visits.clone();
        let router = Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let visit = Visit { call: format!("{method} {uri}"), headers, body };
            let response = answer.lock()(&visit);
            record.lock().push(visit);
            async {
                match response {
                    Some(response) => response,
                    None => std::future::pending().await,
                }
            }
        });
        let mut site = Self { port: Port::reserve(), router, tls: None, visits, serving: JoinSet::new() };
        site.come_back();
        site
    }

    /// From now on it speaks only HTTPS.
    pub async fn secure(&mut self, tls: ServerTls) {
        self.go_away().await;
        self.tls = Some(tls);
        self.come_back();
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.tls.is_some() { "https" } else { "http" }, self.port.address())
    }

    /// Its connections go with it.
    pub async fn go_away(&mut self) {
        self.serving.shutdown().await;
    }

    pub fn come_back(&mut self) {
        let listener = self.port.listen();
        let service = TowerToHyperService::new(self.router.clone());
        let tls = self.tls.clone();
        self.serving.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let tls = tls.clone();
                let service = service.clone();
                connections.spawn(async move {
                    let stream = match tls {
                        Some(tls) => Either::Right(tls.accept(stream).await.ok()?.ok()?),
                        None => Either::Left(stream),
                    };
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .await
                        .ok()
                });
            }
        });
    }

    /// Waits for `count` requests, and takes those.
    pub async fn visits(&self, count: usize) -> Vec<Visit> {
        until("the requests are there", async || self.visits.lock().len() >= count).await;
        self.visits.lock().drain(..count).collect()
    }

    pub async fn calls(&self, count: usize) -> Vec<String> {
        self.visits(count).await.into_iter().map(|visit| visit.call).collect()
    }

    pub async fn bodies(&self, count: usize) -> Vec<Json> {
        self.visits(count).await.iter().map(Visit::json).collect()
    }
}
