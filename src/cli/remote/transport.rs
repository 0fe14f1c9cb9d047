//! The HTTP client under the commands that call a server.
//!
//! It is hyper's and not reqwest's, since only hyper's takes a connector, which [`Lenient`] needs.

use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::lenient::Lenient;

/// No connection to the server could be opened.
#[derive(Debug, thiserror::Error)]
#[error("no server answers")]
pub struct Unreachable(#[source] Box<dyn std::error::Error + Send + Sync>);

/// Sends one request on a connection of its own. The reply's body is read only as fast as its reader asks.
pub async fn send(
    request: Request<Body>,
    tls: ClientConfig,
    connect_timeout: Duration,
) -> Result<Response<Body>, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(connect_timeout));
    let tcp = tcp
        .map_response(|stream: TokioIo<TcpStream>| TokioIo::new(Lenient(stream.into_inner())))
        .map_err(|error| Unreachable(error.into()));
    let client =
        Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(HttpsConnector::from((tcp, tls)));
    Ok(client.request(request).await?.map(Body::new))
}
