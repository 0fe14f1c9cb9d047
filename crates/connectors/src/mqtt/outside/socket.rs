//! One connection's bytes: dialling, logging in, and reading and writing at the same time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use brooklet_connector::dial::{self, STEP_TIMEOUT};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::error::LinkError;
use super::wire::{Incoming, Input, Output, ServerLimits};
use crate::mqtt::config::Config;

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 64 << 10;

/// TCP, perhaps under TLS and a WebSocket.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    pub input: Input,
    pub output: Output,
    /// TLS holds what it has been given until it is flushed.
    needs_flush: bool,
    was_full: bool,
    /// When the broker last sent, or made room in a full socket. Other writes prove nothing.
    pub last_heard: Instant,
}

impl Socket {
    pub async fn dial(
        config: &Config,
        client_id: &str,
        clean: bool,
        payload_limit: usize,
    ) -> Result<(Self, ServerLimits), LinkError> {
        let mut socket = Self {
            stream: open_stream(config).await?,
            input: Input::new(config.version, payload_limit),
            output: Output::new(config.version),
            needs_flush: false,
            was_full: false,
            last_heard: Instant::now(),
        };
        socket.output.connect(config, client_id, clean)?;
        let terms = timeout(STEP_TIMEOUT, socket.await_terms()).await;
        Ok((socket, terms.map_err(|_| LinkError::LoginUnanswered)??))
    }

    async fn await_terms(&mut self) -> Result<ServerLimits, LinkError> {
        loop {
            self.exchange(true).await?;
            match self.input.next()? {
                Some(Incoming::ConnAck(terms)) => return Ok(terms),
                Some(_) => return Err(LinkError::Malformed("another packet before the CONNACK".to_owned())),
                None => {}
            }
        }
    }

    /// Returns once anything has been written or, if it `reads`, read. Cancel-safe.
    pub async fn exchange(&mut self, reads: bool) -> Result<(), LinkError> {
        let progress = poll_fn(|context| -> Poll<io::Result<()>> {
            // Reading comes first, since what the broker said last explains why a write fails.
            let has_read = reads && self.poll_read(context)?.is_ready();
            let has_written = match self.poll_write(context) {
                Poll::Ready(Err(error)) if !has_read => return Poll::Ready(Err(error)),
                poll => poll.is_ready(),
            };
            if has_read || has_written { Poll::Ready(Ok(())) } else { Poll::Pending }
        });
        Ok(progress.await?)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let buffer = &mut self.input.buffer;
        // Messages that wait share this buffer, so it is used up before another is taken.
        if buffer.capacity() - buffer.len() < READ_BYTES / 16 {
            buffer.reserve(READ_BYTES);
        }
        if std::task::ready!(pin!(self.stream.read_buf(buffer)).poll(context))? == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.last_heard = Instant::now();
        Poll::Ready(Ok(()))
    }

    /// Pending where nothing was written, which includes there being nothing to write.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut progress = Poll::Pending;
        if !self.output.waiting().is_empty() {
            let poll = Pin::new(&mut self.stream).poll_write(context, self.output.waiting())?;
            match poll {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(count) => {
                    self.output.advance(count);
                    if self.was_full {
                        self.last_heard = Instant::now();
                    }
                    self.needs_flush = true;
                    progress = Poll::Ready(Ok(()));
                }
                Poll::Pending => {}
            }
            self.was_full = poll.is_pending();
        }
        if self.needs_flush {
            self.needs_flush = Pin::new(&mut self.stream).poll_flush(context)?.is_pending();
        }
        progress
    }

    pub async fn hang_up(mut self) {
        self.output.disconnect();
        self.finish().await;
    }

    /// Writes what waits, and reads on until the broker closes, because closing with unread input resets the
    /// connection, which can cost the last acknowledgements.
    pub async fn finish(mut self) {
        let goodbye = async {
            self.stream.write_all(self.output.waiting()).await?;
            self.stream.flush().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        timeout(GOODBYE_TIMEOUT, goodbye).await.ok();
    }
}

async fn open_stream(config: &Config) -> Result<Box<dyn Stream>, LinkError> {
    let server = &config.server;
    let tcp = dial::connect(&server.host, server.port).await?;
    let stream: Box<dyn Stream> = match server.uses_tls {
        true => Box::new(dial::secure(tcp, &server.host, &config.tls).await?),
        false => Box::new(tcp),
    };
    #[cfg(feature = "server")]
    if let Some(path) = &server.websocket_path {
        return super::websocket::open(stream, &format!("{server}{path}")).await;
    }
    Ok(stream)
}
