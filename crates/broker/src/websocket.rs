//! MQTT over WebSocket: the handshake, and a socket's binary messages as one run of bytes.
//!
//! Invariant: at most one message waits in each direction, so a client is held back just as on a plain socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL, USER_AGENT};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

use super::origins::{Origins, Requester};
use super::socket::{ByteStream, OpenError, READ_BYTES};

const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];
/// Each connection holds this much for as long as it lasts.
const READ_BUFFER_BYTES: usize = 2 << 10;
const MAX_WRITTEN_MESSAGE_BYTES: usize = 64 << 10;

/// An open WebSocket, read and written as bytes.
pub struct WebSocket {
    messages: WebSocketStream<Box<dyn ByteStream>>,
    /// The rest of the last message.
    unread: Bytes,
}

/// Answers a handshake, and notes the origin of a page that it turns away.
struct Handshake<'a> {
    origins: &'a Origins,
    refused_origin: &'a mut Option<String>,
}

impl Callback for Handshake<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let headers = request.headers();
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if let Some(origin) = text(ORIGIN) {
            let host = text(HOST).unwrap_or_default();
            let requester =
                Requester { origin: &origin, host: &host, has_user_agent: headers.contains_key(USER_AGENT) };
            if !self.origins.admit(requester) {
                *self.refused_origin = Some(origin.into_owned());
                let mut refusal = ErrorResponse::new(Some("this page's origin is not in `mqtt.origins`".to_owned()));
                *refusal.status_mut() = StatusCode::FORBIDDEN;
                return Err(refusal);
            }
        }
        let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
        let offered = Vec::from_iter(lists.flat_map(|list| list.split(',')).map(str::trim));
        if let Some(chosen) = SUBPROTOCOLS.into_iter().find(|known| offered.contains(known)) {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
        }
        Ok(response)
    }
}

/// Takes the handshake, for any path. The caller bounds the time.
pub async fn accept(
    stream: Box<dyn ByteStream>,
    origins: &Origins,
    packet_limit: usize,
) -> Result<WebSocket, OpenError> {
    // A message may hold small packets beside the largest.
    let message_limit = Some(packet_limit + READ_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * MAX_WRITTEN_MESSAGE_BYTES)
        .max_message_size(message_limit)
        .max_frame_size(message_limit);
    let mut refused_origin = None;
    let handshake = Handshake { origins, refused_origin: &mut refused_origin };
    let accepted = accept_hdr_async_with_config(stream, handshake, Some(config)).await;
    match (accepted, refused_origin) {
        (Ok(messages), _) => Ok(WebSocket { messages, unread: Bytes::new() }),
        (Err(_), Some(origin)) => Err(OpenError::ForeignPage(origin)),
        (Err(error), None) => Err(OpenError::WebSocket(io::Error::other(error))),
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.messages.poll_next_unpin(context)) {
                Some(Ok(Message::Binary(bytes))) => self.unread = bytes,
                Some(Ok(Message::Text(_))) => {
                    return Poll::Ready(Err(bad_input("MQTT needs binary messages, not text")));
                }
                // The library answers pings and a close by itself, as it is polled again.
                Some(Ok(_)) => {}
                Some(Err(Error::Capacity(_))) => {
                    return Poll::Ready(Err(bad_input("a WebSocket message is larger than `limits.payload_bytes`")));
                }
                Some(Err(error)) => return Poll::Ready(Err(io::Error::other(error))),
                None => return Poll::Ready(Ok(())),
            }
        }
        let count = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

fn bad_input(cause: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

impl AsyncWrite for WebSocket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_flush_unpin(context)).map_err(io::Error::other)?;
        let count = bytes.len().min(MAX_WRITTEN_MESSAGE_BYTES);
        let message = Message::Binary(Bytes::copy_from_slice(&bytes[..count]));
        Poll::Ready(self.messages.start_send_unpin(message).map(|()| count).map_err(io::Error::other))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(context).map_err(io::Error::other)
    }
}
