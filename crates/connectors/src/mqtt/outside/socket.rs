//! One connection's bytes: dialling, logging in, and reading and writing at the same time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::wire::{Incoming, Input, Output, ServerLimits};
use crate::mqtt::config::Config;
use brooklet_connector::tls::with_remedy;

/// For each step of dialling, so that a slow mobile link gets through.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 64 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    pub input: Input,
    pub output: Output,
    /// TLS holds what it has been given until it is flushed.
    needs_flush: bool,
    was_full: bool,
    /// Set when the broker sends, or makes room in a full socket. Other writes prove nothing.
    pub shows_life: bool,
}

impl Socket {
    pub async fn dial(
        config: &Config,
        client_id: &str,
        clean: bool,
        payload_limit: usize,
    ) -> Result<(Self, ServerLimits), String> {
        let server = &config.server;
        let tcp = step("cannot connect", connect_tcp(&server.host, server.port)).await?;
        let stream: Box<dyn Stream> = match server.uses_tls {
            true => Box::new(step("the TLS handshake failed", start_tls(config, tcp)).await?),
            false => Box::new(tcp),
        };
        let input = Input::new(config.version, payload_limit);
        let output = Output::new(config.version);
        let mut socket = Self { stream, input, output, needs_flush: false, was_full: false, shows_life: true };
        socket.output.connect(config, client_id, clean)?;
        let terms = timeout(STEP_TIMEOUT, socket.await_terms()).await;
        Ok((socket, terms.map_err(|_| "the broker did not answer the login")??))
    }

    async fn await_terms(&mut self) -> Result<ServerLimits, String> {
        loop {
            self.exchange(true).await?;
            match self.input.next()? {
                Some(Incoming::ConnAck(terms)) => return Ok(terms),
                Some(_) => return Err("the broker did not answer the login with a CONNACK".to_owned()),
                None => {}
            }
        }
    }

    /// Returns once anything has been written or, if it `reads`, read. Cancel-safe.
    pub async fn exchange(&mut self, reads: bool) -> Result<(), String> {
        let progress = poll_fn(|context| {
            // Reading comes first, since what the broker said last explains why a write fails.
            let has_read = reads && self.poll_read(context)?.is_ready();
            let has_written = match self.poll_write(context) {
                Poll::Ready(Err(error)) if !has_read => return Poll::Ready(Err(error)),
                poll => poll.is_ready(),
            };
            if has_read || has_written { Poll::Ready(Ok(())) } else { Poll::Pending }
        });
        progress.await.map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => "the broker closed the connection".to_owned(),
            _ => format!("the connection failed: {error}"),
        })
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
        self.shows_life = true;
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
                    self.shows_life |= self.was_full;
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

    /// Reads on until the broker closes, because closing with unread input resets the connection,
    /// which can cost the last acknowledgements.
    pub async fn hang_up(mut self) {
        self.output.disconnect();
        let goodbye = async {
            self.stream.write_all(self.output.waiting()).await?;
            self.stream.flush().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        timeout(GOODBYE_TIMEOUT, goodbye).await.ok();
    }
}

async fn step<T>(failure: &str, work: impl Future<Output = io::Result<T>>) -> Result<T, String> {
    match timeout(STEP_TIMEOUT, work).await {
        Ok(outcome) => outcome.map_err(|error| format!("{failure}: {error}")),
        Err(_) => Err(format!("{failure}: no answer in {} s", STEP_TIMEOUT.as_secs())),
    }
}

async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let tcp = TcpStream::connect((host, port)).await?;
    // Packets are gathered before they are written, so Nagle's delay would buy nothing.
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

async fn start_tls(config: &Config, tcp: TcpStream) -> io::Result<impl Stream + use<>> {
    let tls = config.tls.clone();
    let client = tokio::task::spawn_blocking(move || tls.client_config()).await?.map_err(io::Error::other)?;
    let name = ServerName::try_from(config.server.host.clone()).map_err(io::Error::other)?;
    let secured = TlsConnector::from(Arc::new(client)).connect(name, tcp).await;
    secured.map_err(|error| io::Error::new(error.kind(), with_remedy(&error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nagle_is_off() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = connect_tcp("127.0.0.1", listener.local_addr().unwrap().port()).await.unwrap();
        assert!(tcp.nodelay().unwrap());
    }
}
