//! Brooklet as a WebSocket client.
//!
//! Invariant: no message from here quotes the path or a header, which may hold a secret.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use brooklet_connector::Tls;
use brooklet_connector::dial::{self, DialError, TlsStream};
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_table::dictionary::Outage;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::CLOSE_TIMEOUT;
use super::hub::{ConnectOutcome, Hub};
use super::socket::{self, Session};
use crate::headers::{fixed_headers, take_headers};

const NOT_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

type Socket = WebSocketStream<Either<TcpStream, Box<TlsStream<TcpStream>>>>;

/// Why no WebSocket was opened.
#[derive(Debug, thiserror::Error)]
enum HandshakeError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("it does not answer")]
    Unanswered,
    #[error("it answers {0}, and opens no WebSocket")]
    Refused(StatusCode),
    #[error("`requestHeader` must be ASCII text")]
    Header,
    #[error(transparent)]
    Protocol(#[from] Error),
}

#[derive(PartialEq)]
pub struct Dial {
    url: Uri,
    headers: HeaderMap,
    /// Set for `wss`.
    tls: Option<Tls>,
}

impl Dial {
    pub fn take(addr: &str, path: &str, props: &mut Props) -> Result<Self, SettingError> {
        let addr = match addr.split_once("://") {
            Some((scheme, addr)) => {
                props.set("scheme", scheme.into());
                addr
            }
            None => addr,
        };
        let written = props.take_choice("scheme", &[("ws", "ws"), ("wss", "wss")])?;
        let tls = Tls::take(props)?;
        let implies_tls = tls.is_required() || (tls.is_set() && written.is_none());
        let scheme = if implies_tls { "wss" } else { written.unwrap_or("ws") };
        let addr = Some(addr.trim_end_matches('/')).filter(|addr| !addr.contains(['/', '@', '?', '#']));
        let url =
            addr.and_then(|addr| format!("{scheme}://{addr}{}", utf8_percent_encode(path, NOT_IN_URL)).parse().ok());
        let is_sound =
            |url: &Uri| url.port().is_some() || url.host() == addr && url.host().is_some_and(|it| !it.is_empty());
        let url = url.filter(is_sound).ok_or_else(|| {
            SettingError::about(
                "addr",
                "`addr` must be only a host and a port, such as plc.example:8080; the path has its own place",
            )
        })?;
        let headers = fixed_headers(take_headers(props, "requestHeader")?)?;
        if scheme == "ws" && tls.is_set() {
            props.warn_about("insecureSkipVerify", "`insecureSkipVerify` has no effect unless `scheme` is wss");
        }
        Ok(Self { url, headers, tls: (scheme == "wss").then_some(tls) })
    }

    pub async fn keep_connected(self: Arc<Self>, hub: Arc<Hub>, limits: Limits) {
        hub.closed.run_until_cancelled(hub.begun.cancelled()).await;
        stay_connected(&mut Dialing { dial: self, hub: hub.clone(), limits }, &hub.closed).await;
    }

    pub async fn probe(&self, limits: &Limits) -> ConnectOutcome {
        _ = timeout(CLOSE_TIMEOUT, self.connect(limits).await?.close(None)).await;
        Ok(())
    }

    async fn connect(&self, limits: &Limits) -> Result<Socket, Outage> {
        let server = self.url.authority().map_or("", |it| it.as_str());
        self.shake_hands(limits).await.map_err(|error| Outage(format!("no WebSocket to {server}: {error}")))
    }

    async fn shake_hands(&self, limits: &Limits) -> Result<Socket, HandshakeError> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let plain = dial::connect(host, port).await?;
        let stream = match &self.tls {
            None => Either::Left(plain),
            Some(tls) => Either::Right(Box::new(dial::secure(plain, host, tls).await?)),
        };
        let mut request = self.url.clone().into_client_request()?;
        request.headers_mut().extend(self.headers.clone());
        let handshake = client_async_with_config(request, stream, Some(socket::config(limits)));
        match timeout(dial::STEP_TIMEOUT, handshake).await.map_err(|_| HandshakeError::Unanswered)? {
            Ok((socket, _)) => Ok(socket),
            Err(Error::Http(response)) => Err(HandshakeError::Refused(response.status())),
            Err(Error::Utf8(_)) => Err(HandshakeError::Header),
            Err(other) => Err(other.into()),
        }
    }
}

/// A hub's way to the server that it dials.
struct Dialing {
    dial: Arc<Dial>,
    hub: Arc<Hub>,
    limits: Limits,
}

impl Link for Dialing {
    type Session = Socket;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

    async fn connect(&mut self) -> Result<Socket, Interruption> {
        self.dial.connect(&self.limits).await.map_err(|outage| Interruption::Failed(outage.0))
    }

    /// The session ends by itself when its hub is closed.
    async fn serve(&mut self, socket: Socket, _: &CancellationToken) -> Result<(), Interruption> {
        let session = Session::new(self.hub.clone());
        self.hub.report(Ok(()));
        Err(session.run(socket).await.into())
    }

    fn report_down(&mut self, reason: String) {
        self.hub.report(Err(Outage(reason)));
    }
}
