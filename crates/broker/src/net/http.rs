//! Serves a router on a listener, within the `limits.http_*` bounds.
//!
//! Invariant: [`serve`] owns its connections, so dropping it closes them. A websocket belongs to
//! its handler from the upgrade on, though it still counts as a connection.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use brooklet_core::settings::Limits;
use brooklet_core::tasks;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::stalls::{Stream, WatchedBody, WatchedStream};
use super::{PAUSE_AFTER_FAILURE, ServerTls, is_worth_logging};

/// A request's line and headers, and so also what one connection buffers of its input.
const HEAD_BYTES: usize = 64 << 10;
const USE_TLS: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Length: 35\r\n\r\nthis port takes TLS; use https://.\n";

/// Who sent a request. Every request has one among its extensions.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// Whether it showed a certificate from an authority that the listener trusts.
    pub is_certified: bool,
}

struct Server {
    router: TowerToHyperService<Router>,
    tls: Option<ServerTls>,
    header_time: Duration,
    idle_time: Duration,
    stopping: CancellationToken,
}

/// Once `stopping` is cancelled it takes no more requests, and returns when those in progress are
/// answered. A reply that never ends holds it up, so the caller bounds that wait.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    tls: Option<ServerTls>,
    limits: Limits,
    stopping: CancellationToken,
) {
    let [header_time, idle_time] =
        [limits.http_header_seconds, limits.http_idle_seconds].map(|seconds| Duration::from_secs(seconds as u64));
    let server = Arc::new(Server { router: TowerToHyperService::new(router), tls, header_time, idle_time, stopping });
    let places = Arc::new(Semaphore::new(limits.http_connections.min(Semaphore::MAX_PERMITS)));
    let mut connections = JoinSet::new();
    let mut troubles = 0;
    let mut complain = |trouble: &str| {
        troubles += 1;
        if is_worth_logging(troubles) {
            tracing::warn!("{trouble}");
        }
    };
    loop {
        // Connections past the limit wait in the kernel's backlog.
        let next = async { (places.clone().acquire_owned().await, listener.accept().await) };
        tokio::select! {
            next = next => match next {
                (Ok(place), Ok((stream, address))) => {
                    if places.available_permits() == 0 {
                        complain("further HTTP connections must wait; raise `limits.http_connections`");
                    }
                    connections.spawn(tasks::boxed(server.clone().converse(stream, address, place)));
                }
                (_, Err(error)) => {
                    complain(&format!("cannot accept an HTTP connection: {error}; check the limit on open files"));
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                (Err(_), _) => break,
            },
            Some(_) = connections.join_next() => {}
            () = server.stopping.cancelled() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

impl Server {
    async fn converse(self: Arc<Self>, stream: TcpStream, address: SocketAddr, place: OwnedSemaphorePermit) {
        let first_request_due = Instant::now() + self.header_time;
        let opened = self.stopping.run_until_cancelled(timeout_at(first_request_due, self.open(stream))).await;
        let (stream, is_certified) = match opened {
            Some(Ok(Ok(opened))) => opened,
            Some(Ok(Err(error))) => return tracing::debug!(%address, "an HTTPS connection failed: {error}"),
            _ => return,
        };
        let has_asked = AtomicBool::new(false);
        let service = service_fn(|mut request: Request<Incoming>| {
            has_asked.store(true, Ordering::Relaxed);
            request.extensions_mut().insert(Peer { address, is_certified });
            self.router.call(request.map(|body| WatchedBody::new(body, self.idle_time)))
        });
        // This timeout runs from the end of one reply to the end of the next request's headers.
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.idle_time)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(WatchedStream::new(stream, self.idle_time, place)), service)
            .with_upgrades();
        let mut connection = pin!(connection);
        let stays_silent = async {
            sleep_until(first_request_due).await;
            !has_asked.load(Ordering::Relaxed)
        };
        tokio::select! {
            _ = connection.as_mut() => {}
            true = stays_silent => {}
            () = self.stopping.cancelled() => if has_asked.load(Ordering::Relaxed) {
                connection.as_mut().graceful_shutdown();
                _ = connection.await;
            },
        }
    }

    /// Also tells whether the peer has shown a certificate.
    async fn open(&self, stream: TcpStream) -> std::io::Result<(Box<dyn Stream>, bool)> {
        _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return Ok((Box::new(stream), false)) };
        match tls.accept(stream).await? {
            Ok(stream) => {
                let is_certified = stream.get_ref().1.peer_certificates().is_some();
                Ok((stream, is_certified))
            }
            Err(mut plain) => {
                plain.write_all(USE_TLS).await?;
                plain.shutdown().await?;
                // Closing with input unread would reset the connection, and could cost the peer that answer.
                tokio::io::copy(&mut plain, &mut tokio::io::sink()).await?;
                Err(std::io::Error::other("the peer does not speak TLS"))
            }
        }
    }
}
