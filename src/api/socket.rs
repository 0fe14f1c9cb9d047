//! `/ui/socket`: the console's watches and live queries, over a WebSocket.
//!
//! A browser opens only six connections to one server, so six tabs of server-sent events would block every other
//! request. WebSockets do not count towards those six.
//!
//! The client's first message is a [`Subscription`]. It is answered with the HTTP status as text, and then with the
//! reply's body in binary pieces. The client says `more` for each piece that it has dealt with, and may say `ping`.
//!
//! Invariant: the subscription goes through the router as any request does, so the same guards decide on it. At most
//! [`MAX_PIECES_IN_FLIGHT`] pieces are under way, since a browser takes in whatever a WebSocket sends.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::header::AUTHORIZATION;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use brooklet_broker::net::http::Peer;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};
use tower::ServiceExt;

use super::reply::{ApiError, Reply};
use super::routes::{Content, Routes};

const MAX_PIECES_IN_FLIGHT: usize = 8;
/// Small enough to cross a slow link before the client takes its silence for a cut.
const MAX_PIECE_BYTES: usize = 16 << 10;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const READ_BUFFER_BYTES: usize = 4 << 10;
const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(10);
/// A browser runs the timers of a hidden tab, and so its pings, once a minute.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);

/// The REST interface, for a socket to send its subscription to.
#[derive(Clone)]
pub struct Interface(pub Router);

/// The request whose reply a client wants.
#[derive(Deserialize)]
struct Subscription {
    /// With its query.
    path: String,
    /// A browser cannot give a WebSocket an `Authorization` header.
    token: Option<String>,
    body: Option<String>,
}

impl Subscription {
    fn into_request(self, peer: Option<Peer>) -> Reply<Request<Body>> {
        let method = match self.path.split('?').next() {
            Some("/topics/watch") => Method::GET,
            Some("/sql/live") => Method::POST,
            _ => return Err(ApiError::bad("`path` must be /topics/watch or /sql/live".to_owned())),
        };
        let mut request = Request::builder().method(method).uri(self.path);
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        if let Some(peer) = peer {
            request = request.extension(peer);
        }
        let body = Body::from(self.body.unwrap_or_default());
        request.body(body).map_err(|error| ApiError::bad(format!("the subscription is no valid request: {error}")))
    }
}

pub fn routes() -> Routes {
    Routes::default()
        .open("GET /ui/socket", "The console's WebSocket, whose first message carries the token", open)
        .replying(StatusCode::SWITCHING_PROTOCOLS, Content::EMPTY)
}

async fn open(
    Extension(interface): Extension<Interface>,
    peer: Option<Extension<Peer>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply {
    let upgrade = upgrade.map_err(|error| ApiError::bad(format!("this route takes a WebSocket: {error}")))?;
    let peer = peer.map(|Extension(peer)| peer);
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.read_buffer_size(READ_BUFFER_BYTES).on_upgrade(move |socket| serve(socket, interface, peer)))
}

async fn serve(mut socket: WebSocket, Interface(router): Interface, peer: Option<Peer>) {
    let Ok(Some(Ok(Message::Text(first)))) = timeout(SUBSCRIPTION_TIMEOUT, socket.recv()).await else { return };
    let request = serde_json::from_str::<Subscription>(first.as_str())
        .map_err(|error| ApiError::bad(format!("the first message must be a subscription: {error}")))
        .and_then(|subscription| subscription.into_request(peer));
    let response = match request {
        Ok(request) => router.oneshot(request).await.into_response(),
        Err(refusal) => refusal.into_response(),
    };
    relay(&mut socket, response).await;
}

/// Ends with the reply's body, or when the client has gone.
async fn relay(socket: &mut WebSocket, response: Response) {
    let mut outgoing = Some(Message::text(response.status().as_u16().to_string()));
    let mut pieces = pieces_of(response.into_body());
    let mut in_flight: usize = 0;
    let mut has_ended = false;
    let mut deadline = Instant::now() + SILENCE_TIMEOUT;
    loop {
        if let Some(message) = outgoing.take()
            && !matches!(timeout(SILENCE_TIMEOUT, socket.send(message)).await, Ok(Ok(())))
        {
            return;
        }
        tokio::select! {
            heard = socket.recv() => {
                deadline = Instant::now() + SILENCE_TIMEOUT;
                match heard {
                    Some(Ok(Message::Text(word))) if word.as_str() == "more" => in_flight = in_flight.saturating_sub(1),
                    Some(Ok(Message::Text(_))) if !has_ended => outgoing = Some(Message::text("pong")),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => return,
                }
            }
            piece = pieces.next(), if !has_ended && in_flight < MAX_PIECES_IN_FLIGHT => match piece {
                Some(piece) => {
                    in_flight += 1;
                    outgoing = Some(Message::Binary(piece));
                }
                // Reading goes on until the client closes too. A reset could cost it the last pieces.
                None => {
                    has_ended = true;
                    outgoing = Some(Message::Close(None));
                }
            },
            () = sleep_until(deadline) => return,
        }
    }
}

/// The bodies of the routes that can be subscribed to never fail.
fn pieces_of(body: Body) -> BoxStream<'static, Bytes> {
    let cut = |bytes: Bytes| {
        let starts = (0..bytes.len()).step_by(MAX_PIECE_BYTES);
        stream::iter(starts.map(move |start| bytes.slice(start..bytes.len().min(start + MAX_PIECE_BYTES))))
    };
    body.into_data_stream().map(Result::unwrap_or_default).flat_map(cut).boxed()
}
