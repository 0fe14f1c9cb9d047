//! The two halves of a client's socket, plain or under TLS, WebSocket or both.
//!
//! Invariant: reading and writing can both be cancelled at any await with nothing lost.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, tcp};

use super::Broker;
use super::presence::Transport;
use super::wire::Chunk;
use crate::access::common_name;
use crate::net::ServerTls;

pub const READ_BYTES: usize = 64 << 10;
const FIRST_READ_BYTES: usize = 2 << 10;
const TLS_RECORD_BYTES: usize = 16 << 10;
/// The first byte of `GET`, with which a WebSocket starts and MQTT never does.
const STARTS_WEBSOCKET: u8 = b'G';

/// A socket under TLS or WebSocket.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> ByteStream for T {}

pub enum Socket {
    Plain(TcpStream),
    Wrapped(Box<dyn ByteStream>),
}

pub enum Reader<'a> {
    Plain(tcp::ReadHalf<'a>),
    Wrapped(tokio::io::ReadHalf<&'a mut Box<dyn ByteStream>>),
}

pub enum Writer<'a> {
    Plain(tcp::WriteHalf<'a>),
    Wrapped { half: tokio::io::WriteHalf<&'a mut Box<dyn ByteStream>>, holds_bytes: bool },
}

/// A socket that is ready for CONNECT.
pub struct Opened {
    pub socket: Socket,
    pub transport: Transport,
    /// The common name of the client's certificate.
    pub certified_name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// As a health check does.
    #[error("the peer left before it said anything")]
    Left,
    #[error("this port takes MQTT over TLS only")]
    NotTls,
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error("it sent an HTTP request that opens no WebSocket ({0}); REST and the console are at `http`")]
    #[cfg(feature = "websocket")]
    WebSocket(io::Error),
    #[error("a page from {0:?} may not connect; if it is yours, add it to `mqtt.origins`")]
    #[cfg(feature = "websocket")]
    ForeignPage(String),
    #[error("this build has no MQTT over WebSocket; build it with the cargo feature `server`")]
    #[cfg(not(feature = "websocket"))]
    NoWebSocket,
}

/// Shakes hands for TLS, and for a WebSocket if the client starts one. The caller bounds the time.
pub async fn open(broker: &Broker, stream: TcpStream, tls: Option<ServerTls>) -> Result<Opened, OpenError> {
    let Some(tls) = tls else {
        let mut first = [0];
        stream.peek(&mut first).await.map_err(|_| OpenError::Left)?;
        return Ok(if first == [STARTS_WEBSOCKET] {
            let socket = open_websocket(broker, Box::new(stream)).await?;
            Opened { socket, transport: Transport::Ws, certified_name: None }
        } else {
            Opened { socket: Socket::Plain(stream), transport: Transport::Tcp, certified_name: None }
        });
    };
    let mut stream = match tls.accept(stream).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(_)) => return Err(OpenError::NotTls),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(OpenError::Left),
        Err(error) => return Err(OpenError::Tls(error)),
    };
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    let certified_name = certificate.and_then(|certificate| common_name(certificate));
    let first = stream.fill_buf().await.map_err(|_| OpenError::Left)?.first().copied();
    Ok(if first == Some(STARTS_WEBSOCKET) {
        Opened { socket: open_websocket(broker, stream).await?, transport: Transport::Wss, certified_name }
    } else {
        Opened { socket: Socket::Wrapped(stream), transport: Transport::Tls, certified_name }
    })
}

#[cfg(feature = "websocket")]
async fn open_websocket(broker: &Broker, stream: Box<dyn ByteStream>) -> Result<Socket, OpenError> {
    let origins = broker.with(|state| state.config.origins.clone());
    let packet_limit = broker.with(|state| state.packet_limit());
    // Boxed, so that other connections do not need room for it.
    let websocket = Box::pin(super::websocket::accept(stream, &origins, packet_limit)).await?;
    Ok(Socket::Wrapped(Box::new(websocket)))
}

#[cfg(not(feature = "websocket"))]
async fn open_websocket(_: &Broker, _: Box<dyn ByteStream>) -> Result<Socket, OpenError> {
    Err(OpenError::NoWebSocket)
}

impl Socket {
    pub fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        match self {
            Self::Plain(stream) => {
                let (reader, writer) = stream.split();
                (Reader::Plain(reader), Writer::Plain(writer))
            }
            Self::Wrapped(stream) => {
                let (reader, half) = tokio::io::split(stream);
                (Reader::Wrapped(reader), Writer::Wrapped { half, holds_bytes: false })
            }
        }
    }
}

impl Reader<'_> {
    /// Appends what has arrived. The room for it is taken only when there is some, and given back before
    /// a wait, unless a large packet is half-way in.
    pub async fn read(&mut self, input: &mut Vec<u8>) -> io::Result<usize> {
        poll_fn(|context| {
            let outcome = match self {
                Self::Plain(half) => read_plain(half, input, context),
                // TLS cannot say whether it has anything without being given room for it.
                Self::Wrapped(half) => read_by_stack::<TLS_RECORD_BYTES>(half, input, context),
            };
            if outcome.is_pending() && input.len() < READ_BYTES {
                input.shrink_to_fit();
            }
            outcome
        })
        .await
    }
}

#[inline]
fn read_plain(half: &mut tcp::ReadHalf<'_>, input: &mut Vec<u8>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
    ready!(half.as_ref().poll_read_ready(context))?;
    // A device that has been quiet mostly sends one small packet, for which a large buffer would cost more than the read.
    if input.capacity() == 0 {
        return read_by_stack::<FIRST_READ_BYTES>(half, input, context);
    }
    if input.capacity() - input.len() < READ_BYTES / 2 {
        input.reserve(READ_BYTES);
    }
    pin!(half.read_buf(input)).poll(context)
}

/// Reads up to `BYTES`, and lets `input` grow only by what has come.
#[inline(never)]
fn read_by_stack<const BYTES: usize>(
    half: impl AsyncRead,
    input: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let mut room = [MaybeUninit::uninit(); BYTES];
    let mut record = ReadBuf::uninit(&mut room);
    ready!(pin!(half).poll_read(context, &mut record))?;
    input.extend_from_slice(record.filled());
    Poll::Ready(Ok(record.filled().len()))
}

impl Writer<'_> {
    /// Whether TLS or WebSocket has taken bytes that the socket has not. Another write sends them, even of an empty chunk.
    pub fn holds_bytes(&self) -> bool {
        matches!(self, Self::Wrapped { holds_bytes: true, .. })
    }

    /// Writes some of what follows `written` in the chunk, and returns how much.
    pub async fn write(&mut self, chunk: &Chunk, written: usize) -> io::Result<usize> {
        poll_fn(|context| match self {
            Self::Plain(half) => write_some(half, chunk, written, context),
            Self::Wrapped { half, holds_bytes } => {
                let has_more = written < chunk.len();
                let count = if has_more { ready!(write_some(&mut *half, chunk, written, context)) } else { Ok(0) };
                let flushed = Pin::new(half).poll_flush(context);
                *holds_bytes = flushed.is_pending();
                match flushed {
                    Poll::Pending if !has_more => Poll::Pending,
                    Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
                    _ => Poll::Ready(count),
                }
            }
        })
        .await
    }

    pub async fn close_with(&mut self, last_bytes: &[u8]) -> io::Result<()> {
        let half: &mut (dyn AsyncWrite + Send + Unpin) = match self {
            Self::Plain(half) => half,
            Self::Wrapped { half, .. } => half,
        };
        half.write_all(last_bytes).await?;
        half.shutdown().await
    }
}

#[inline]
fn write_some(
    half: impl AsyncWrite,
    chunk: &Chunk,
    written: usize,
    context: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let packets = chunk.packets.get(written..).unwrap_or_default();
    let payload = &chunk.payload[written.saturating_sub(chunk.packets.len())..];
    let count = ready!(match payload {
        [] => pin!(half).poll_write(context, packets),
        _ => pin!(half).poll_write_vectored(context, &[IoSlice::new(packets), IoSlice::new(payload)]),
    })?;
    Poll::Ready(if count == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(count) })
}
