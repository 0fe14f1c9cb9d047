//! The two halves of a client's socket, with or without TLS.
//!
//! Invariant: reading and writing can both be cancelled at any await with nothing lost.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, tcp};
use tokio_rustls::server::TlsStream;

use super::wire::Chunk;
use crate::access::common_name;

pub const READ_BYTES: usize = 64 << 10;
const TLS_RECORD_BYTES: usize = 16 << 10;

pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

pub enum Reader<'a> {
    Plain(tcp::ReadHalf<'a>),
    Tls(tokio::io::ReadHalf<&'a mut TlsStream<TcpStream>>),
}

pub enum Writer<'a> {
    Plain(tcp::WriteHalf<'a>),
    Tls { half: tokio::io::WriteHalf<&'a mut TlsStream<TcpStream>>, holds_bytes: bool },
}

impl Socket {
    pub fn certified_name(&self) -> Option<String> {
        let Self::Tls(stream) = self else { return None };
        common_name(stream.get_ref().1.peer_certificates()?.first()?)
    }

    pub fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        match self {
            Self::Plain(stream) => {
                let (reader, writer) = stream.split();
                (Reader::Plain(reader), Writer::Plain(writer))
            }
            Self::Tls(stream) => {
                let (reader, half) = tokio::io::split(&mut **stream);
                (Reader::Tls(reader), Writer::Tls { half, holds_bytes: false })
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
                Self::Tls(half) => read_record(half, input, context),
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
    if input.capacity() - input.len() < READ_BYTES / 2 {
        input.reserve(READ_BYTES);
    }
    pin!(half.read_buf(input)).poll(context)
}

/// By way of the stack, since TLS cannot say whether it has anything without being given room for it.
#[inline(never)]
fn read_record(half: impl AsyncRead, input: &mut Vec<u8>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
    let mut room = [MaybeUninit::uninit(); TLS_RECORD_BYTES];
    let mut record = ReadBuf::uninit(&mut room);
    ready!(pin!(half).poll_read(context, &mut record))?;
    input.extend_from_slice(record.filled());
    Poll::Ready(Ok(record.filled().len()))
}

impl Writer<'_> {
    /// Whether TLS has taken bytes that the socket has not. Another write sends them, even of an empty chunk.
    pub fn holds_bytes(&self) -> bool {
        matches!(self, Self::Tls { holds_bytes: true, .. })
    }

    /// Writes some of what follows `written` in the chunk, and returns how much.
    pub async fn write(&mut self, chunk: &Chunk, written: usize) -> io::Result<usize> {
        poll_fn(|context| match self {
            Self::Plain(half) => write_some(half, chunk, written, context),
            Self::Tls { half, holds_bytes } => {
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
            Self::Tls { half, .. } => half,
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
