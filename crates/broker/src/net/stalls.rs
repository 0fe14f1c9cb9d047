//! Ends a transfer in which the peer has stopped doing its part.
//!
//! Only a wait for the peer is timed. A reply that has nothing to say, or a body that its handler is
//! not yet reading, may last for ever.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep};

struct StallTimer {
    limit: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl StallTimer {
    fn watch<T>(&mut self, attempt: Poll<T>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        if let Poll::Ready(outcome) = attempt {
            self.waiting = None;
            return Poll::Ready(Ok(outcome));
        }
        ready!(self.waiting.get_or_insert_with(|| Box::pin(sleep(self.limit))).as_mut().poll(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the peer stalled for `limits.http_idle_seconds`")))
    }
}

/// A request's body, which fails if its next piece does not come.
pub struct WatchedBody(Incoming, StallTimer);

impl WatchedBody {
    pub fn new(body: Incoming, limit: Duration) -> Self {
        Self(body, StallTimer { limit, waiting: None })
    }
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self(body, stall_timer) = self.get_mut();
        let attempt = Pin::new(body).poll_frame(context);
        Poll::Ready(match ready!(stall_timer.watch(attempt, context)) {
            Ok(frame) => frame.map(|frame| frame.map_err(Into::into)),
            Err(stalled) => Some(Err(stalled.into())),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection, which fails if its peer takes none of what is written.
pub struct WatchedStream {
    stream: Box<dyn Stream>,
    writing: StallTimer,
    /// Apart from `writing`, because a flush that has nothing to do is no sign of life.
    flushing: StallTimer,
    /// It is kept here so that a connection still counts once it has become a websocket.
    _place: OwnedSemaphorePermit,
}

impl WatchedStream {
    pub fn new(stream: Box<dyn Stream>, limit: Duration, place: OwnedSemaphorePermit) -> Self {
        let stall_timer = || StallTimer { limit, waiting: None };
        Self { stream, writing: stall_timer(), flushing: stall_timer(), _place: place }
    }

    fn watch_write(&mut self, attempt: Poll<io::Result<usize>>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if attempt.is_ready() {
            self.flushing.waiting = None;
        }
        self.writing.watch(attempt, context)?
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let attempt = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch_write(attempt, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let attempt = Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        self.watch_write(attempt, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let attempt = Pin::new(&mut self.stream).poll_flush(context);
        self.flushing.watch(attempt, context)?
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let attempt = Pin::new(&mut self.stream).poll_shutdown(context);
        self.flushing.watch(attempt, context)?
    }
}
