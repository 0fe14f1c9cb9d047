//! MQTT over WebSocket: a stream of bytes, carried in binary messages that may begin and end anywhere in a packet.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use brooklet_connector::dial::STEP_TIMEOUT;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::HeaderValue;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::error::LinkError;
use super::socket::Stream;

/// Well below the limits that brokers and proxies put on a frame.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Opens the WebSocket at `url` on a connection to its server.
pub async fn open(stream: Box<dyn Stream>, url: &str) -> Result<Box<dyn Stream>, LinkError> {
    let refused = |error: Error| LinkError::NoWebSocket(error.into());
    let mut request = url.into_client_request().map_err(refused)?;
    request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mqtt"));
    let handshake = timeout(STEP_TIMEOUT, client_async(request, stream)).await;
    let (socket, _) = handshake.map_err(|_| LinkError::NoWebSocket("it does not answer".into()))?.map_err(refused)?;
    Ok(Box::new(ByteStream { socket, unread: Bytes::new() }))
}

/// A WebSocket that reads and writes as a socket does.
struct ByteStream {
    socket: WebSocketStream<Box<dyn Stream>>,
    /// The rest of the last message.
    unread: Bytes,
}

impl AsyncRead for ByteStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(context)).transpose().map_err(as_io_error)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Text(_)) => return Poll::Ready(Err(io::Error::other("the server sent text, not MQTT"))),
                Some(Message::Close(_)) | None => return Poll::Ready(Ok(())),
                Some(_) => {}
            }
        }
        let count = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(context)).map_err(as_io_error)?;
        let part = &bytes[..bytes.len().min(MAX_MESSAGE_BYTES)];
        self.socket.start_send_unpin(Message::Binary(Bytes::copy_from_slice(part))).map_err(as_io_error)?;
        Poll::Ready(Ok(part.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(context).map_err(as_io_error)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(context).map_err(as_io_error)
    }
}

fn as_io_error(error: Error) -> io::Error {
    match error {
        Error::Io(error) => error,
        Error::ConnectionClosed
        | Error::AlreadyClosed
        | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => io::ErrorKind::UnexpectedEof.into(),
        other => io::Error::other(other),
    }
}
