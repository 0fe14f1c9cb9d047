//! The redisSub source.
//!
//! Invariant: the socket is read only as fast as the rules take rows. That is why the protocol is
//! read here: the client library's subscriber queues messages without limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::{Decoder, Decoding};
use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Meta, RowError, Text};
use brooklet_core::settings::{Limits, Props, SettingError};
use redis::{Client, ConnectionAddr};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{REPLY_TIMEOUT, take_client};
use brooklet_connector::{Capabilities, Connectivity, OpenSource, Outlet, Source, SourceOffset, dial, polling};

const MAX_LINE_LENGTH: u64 = 4096;
/// A message has the most: its kind, the pattern, the channel and the payload.
const MAX_PARTS: u64 = 4;

struct Config {
    client: Client,
    patterns: Vec<String>,
    decoding: Decoding,
    payload_bytes: u64,
    clock: Clock,
}

struct Subscriber(Arc<Config>);

pub fn subscriber(
    datasource: &str,
    decoding: Decoding,
    props: &mut Props,
    clock: Clock,
    limits: &Limits,
) -> Result<Box<dyn Source>, SettingError> {
    let mut patterns: Vec<String> = props.take_or("channels", Vec::new())?;
    if patterns.is_empty() {
        patterns.extend(datasource.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from));
    }
    if patterns.is_empty() {
        return Err(SettingError::new("list the channels in `channels`, or in DATASOURCE"));
    }
    let database = props.take_or("db", 0)?;
    let client = take_client(props, database)?;
    let payload_bytes = limits.payload_bytes as u64;
    Ok(Box::new(Subscriber(Arc::new(Config { client, patterns, decoding, payload_bytes, clock }))))
}

impl Source for Subscriber {
    fn is_pushed(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_not_replayable: true, ..Capabilities::default() }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let config = self.0.clone();
        polling::spawn(|stop| async move {
            stay_connected(&mut Reader { config: &config, outlet: &*outlet, connectivity: &connectivity }, &stop).await;
            None
        })
    }
}

/// An open source, which subscribes again after each failure.
struct Reader<'a> {
    config: &'a Config,
    outlet: &'a dyn Outlet,
    connectivity: &'a Connectivity,
}

impl<'a> Link for Reader<'a> {
    type Session = Subscription<'a>;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

    async fn connect(&mut self) -> Result<Self::Session, Interruption> {
        Subscription::open(self.config).await.map_err(|error| error.to_string().into())
    }

    async fn serve(&mut self, subscription: Self::Session, stop: &CancellationToken) -> Result<(), Interruption> {
        self.connectivity.up();
        self.outlet.caught_up();
        subscription.forward(self.outlet, stop).await.map_err(|error| error.to_string().into())
    }

    fn report_down(&mut self, reason: String) {
        self.connectivity.down(format_args!("cannot read from Redis: {reason}"));
        self.outlet.caught_up();
    }
}

struct Subscription<'a> {
    config: &'a Config,
    socket: BufReader<TcpStream>,
    decoder: Decoder,
    /// That of the last message.
    meta: Option<Arc<Meta>>,
    /// What has been read and not yet sent.
    rows: Batch,
}

/// A part of a reply, or the size of one that was too large to keep.
type Part = Result<Vec<u8>, u64>;

fn not_redis() -> io::Error {
    io::Error::other("the server does not answer as Redis does")
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await.map_err(|_| io::Error::other(format!("no answer within {limit:?}")))?
}

impl<'a> Subscription<'a> {
    async fn open(config: &'a Config) -> io::Result<Self> {
        let info = config.client.get_connection_info();
        let ConnectionAddr::Tcp(host, port) = info.addr() else { return Err(not_redis()) };
        let socket = BufReader::with_capacity(64 << 10, dial::connect(host, *port).await.map_err(io::Error::other)?);
        let mut this = Self { config, socket, decoder: config.decoding.decoder(), meta: None, rows: Batch::default() };
        let login = info.redis_settings();
        if let Some(password) = login.password() {
            this.ask(redis::cmd("AUTH").arg(login.username()).arg(password)).await?;
        }
        // Redis makes all the subscriptions before it confirms the first.
        this.ask(redis::cmd("PSUBSCRIBE").arg(&config.patterns)).await?;
        Ok(this)
    }

    async fn ask(&mut self, command: &redis::Cmd) -> io::Result<()> {
        self.socket.write_all(&command.get_packed_command()).await?;
        within(REPLY_TIMEOUT, self.take_reply()).await
    }

    async fn forward(mut self, outlet: &dyn Outlet, stop: &CancellationToken) -> io::Result<()> {
        loop {
            let outcome = stop.run_until_cancelled(self.take_ready()).await;
            if !self.rows.is_empty() {
                outlet.send(self.rows.take()).await;
            }
            let Some(outcome) = outcome else { return Ok(()) };
            outcome?;
        }
    }

    /// Waits for a reply, and takes those that have come with it.
    async fn take_ready(&mut self) -> io::Result<()> {
        if timeout(REPLY_TIMEOUT, self.socket.fill_buf()).await.is_err() {
            return self.ask(&redis::cmd("PING")).await;
        }
        within(REPLY_TIMEOUT, async {
            self.take_reply().await?;
            while !self.socket.buffer().is_empty() && self.rows.len() < BATCH_ROWS {
                self.take_reply().await?;
            }
            Ok(())
        })
        .await
    }

    async fn take_reply(&mut self) -> io::Result<()> {
        let (b'*', count) = self.head().await? else { return Ok(()) };
        let mut parts = Vec::new();
        for _ in 0..Some(count).filter(|&count| count <= MAX_PARTS).ok_or_else(not_redis)? {
            parts.push(self.part().await?);
        }
        match parts.as_slice() {
            [_, _, Ok(channel), Ok(payload)] => {
                let channel = Text::from_utf8_lossy(channel);
                self.meta.take_if(|last| !matches!(&**last, Meta::Redis { channel: it } if *it == channel));
                let meta = self.meta.get_or_insert_with(|| Arc::new(Meta::Redis { channel }));
                let envelope = Envelope { meta: Some(meta), ..Envelope::at(self.config.clock.now()) };
                self.decoder.decode(payload, envelope, &mut self.rows);
            }
            [_, _, Err(size), _] | [_, _, _, Err(size)] => self.rows.push_fault(RowError::new(format_args!(
                "a message of {size} bytes is over the limit; send less at once, or raise limits.payload_bytes"
            ))),
            _ => {}
        }
        Ok(())
    }

    /// The type of a reply or of a part, and its length if it has one.
    async fn head(&mut self) -> io::Result<(u8, u64)> {
        let mut line = Vec::new();
        (&mut self.socket).take(MAX_LINE_LENGTH).read_until(b'\n', &mut line).await?;
        let text = String::from_utf8_lossy(line.get(1..).unwrap_or_default());
        match line.first() {
            None => Err(io::Error::other("it closed the connection")),
            Some(b'-') => Err(io::Error::other(text.trim_end())),
            Some(&kind @ (b'+' | b':')) => Ok((kind, 0)),
            Some(&kind @ (b'*' | b'$')) => Ok((kind, text.trim_end().parse().map_err(|_| not_redis())?)),
            Some(_) => Err(not_redis()),
        }
    }

    async fn part(&mut self) -> io::Result<Part> {
        let (b'$', size) = self.head().await? else { return Ok(Ok(Vec::new())) };
        let mut part = Err(size);
        if size <= self.config.payload_bytes.max(MAX_LINE_LENGTH) {
            let mut bytes = vec![0; size as usize];
            self.socket.read_exact(&mut bytes).await?;
            part = Ok(bytes);
        } else {
            tokio::io::copy_buf(&mut (&mut self.socket).take(size), &mut tokio::io::sink()).await?;
        }
        self.socket.read_exact(&mut [0; 2]).await?;
        Ok(part)
    }
}
