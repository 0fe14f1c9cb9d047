//! The task that moves one client's bytes. All decisions are made by [`State`](super::state::State).
//!
//! Invariant: reading and writing never wait for each other, and a connection that is doing neither
//! holds no buffer.

use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until, timeout};

use super::Broker;
use super::input::{Flow, Peer};
use super::packet::{self, Reason, code, decode, encode};
use super::session::TOO_LARGE;
use super::wire::Chunk;
use crate::net::is_worth_logging;

const READ_BYTES: usize = 64 << 10;
/// How long a connection that is over may take to deliver its last bytes.
const PARTING: Duration = Duration::from_secs(1);

const SILENT: Reason = Reason::new(code::KEEP_ALIVE_TIMEOUT, "nothing came for one and a half times the keep-alive");
const NOT_MQTT: Reason = Reason::protocol("its first packet is not CONNECT; this port takes MQTT over plain TCP");
const TOO_SLOW: Reason = Reason::protocol("no CONNECT came within `mqtt.connect_seconds`");

struct Connection<'a> {
    broker: &'a Broker,
    reader: ReadHalf<'a>,
    writer: WriteHalf<'a>,
    input: Vec<u8>,
    output: Chunk,
    written: usize,
}

pub async fn run(broker: Broker, mut stream: TcpStream) {
    // Packets are gathered before each write, so Nagle's delay would gain nothing.
    let _ = stream.set_nodelay(true);
    let (reader, writer) = stream.split();
    let mut connection =
        Connection { broker: &broker, reader, writer, input: Vec::new(), output: Chunk::default(), written: 0 };
    let greeted = tokio::select! {
        greeted = connection.greet() => greeted,
        () = broker.shared.closing.cancelled() => return,
    };
    let last_bytes = match greeted {
        Ok(peer) => connection.converse(peer).await,
        Err(refusal) => refusal,
    };
    // A peer that has gone, or will not read, has had its chance.
    let _ = timeout(PARTING, connection.part(&last_bytes)).await;
}

impl Connection<'_> {
    /// Takes the CONNECT. An error is what to answer with before closing.
    async fn greet(&mut self) -> Result<Peer, Vec<u8>> {
        let (seconds, limit) = self.broker.with(|state| (state.config.connect_seconds, state.packet_limit()));
        let header = match timeout(Duration::from_secs(seconds.get().into()), self.first_packet(limit)).await {
            Ok(Ok(Some(header))) => header,
            Ok(Ok(None)) => return Err(Vec::new()),
            Ok(Err(reason)) => return Err(self.refuse(None, reason, 0)),
            Err(_) => return Err(self.refuse(None, TOO_SLOW, 0)),
        };
        let connect = decode::connect(&self.input[header.body_start..header.end])
            .map_err(|(version, reason)| self.refuse(version, reason, packet::LARGEST))?;
        let peer = self.broker.with(|state| state.connect(&connect));
        let peer = peer.map_err(|reason| self.refuse(Some(connect.version), reason, connect.maximum_packet_size))?;
        self.input.drain(..header.end);
        Ok(peer)
    }

    /// `None` if the peer leaves first, as a health check does.
    async fn first_packet(&mut self, limit: usize) -> Result<Option<packet::Header>, Reason> {
        while let Ok(1..) = read(&mut self.reader, &mut self.input).await {
            if self.input[0] != packet::CONNECT {
                return Err(NOT_MQTT);
            }
            match decode::header(&self.input)? {
                Some(header) if header.end > limit => return Err(TOO_LARGE),
                Some(header) if header.end <= self.input.len() => return Ok(Some(header)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn refuse(&self, version: Option<packet::Version>, reason: Reason, maximum_packet_size: usize) -> Vec<u8> {
        let so_far = self.broker.with(|state| {
            state.ledger.stats.refused_connections += 1;
            state.ledger.stats.refused_connections
        });
        if is_worth_logging(so_far) {
            let from = self.reader.peer_addr().ok().map(tracing::field::display);
            tracing::warn!(from, so_far, "an MQTT connection was refused: {}", reason.text);
        }
        let mut answer = Vec::new();
        if let Some(version) = version {
            encode::refusal(&mut answer, version, reason, maximum_packet_size);
        }
        answer
    }

    /// Runs until the connection is over, and returns the last bytes to write.
    async fn converse(&mut self, mut peer: Peer) -> Vec<u8> {
        let half_keep_alive = Duration::from_millis(500) * peer.keep_alive_seconds.into();
        let mut heard = Instant::now();
        // It is set again only when it goes off, so a busy connection does not touch the timer wheel.
        let mut alarm = pin!(sleep_until(heard + half_keep_alive));
        let mut was_held = false;
        loop {
            let mut rest = self.input.as_slice();
            let flow = self.broker.with(|state| state.turn(&mut peer, &mut rest, &mut self.output));
            let taken = self.input.len() - rest.len();
            self.input.drain(..taken);
            let (may_read, room) = match flow {
                Flow::Read => (true, None),
                Flow::Hold(room) => (false, Some(room)),
                Flow::Write => (false, None),
                Flow::Close(last_bytes) => return last_bytes,
            };
            let is_held = room.is_some() || !may_read && peer.awaited_mark.is_some();
            if was_held && !is_held {
                heard = Instant::now();
            } else if is_held && alarm.deadline() > Instant::now() + half_keep_alive {
                alarm.as_mut().reset(Instant::now() + half_keep_alive);
            }
            was_held = is_held;
            if taken >= READ_BYTES / 2 {
                // The tasks that were just woken may be waiting for this very thread.
                tokio::task::yield_now().await;
            }
            tokio::select! {
                written = write(&mut self.writer, &self.output, self.written), if self.output.len() > 0 => {
                    // After a failure the output is thrown away, and reading goes on to the end: a
                    // client that has gone may have sent messages that are still to be taken.
                    self.written = written.map_or(self.output.len(), |count| self.written + count);
                    if self.written == self.output.len() {
                        (self.output, self.written) = (Chunk::default(), 0);
                    }
                }
                count = read(&mut self.reader, &mut self.input), if may_read => match count {
                    Ok(1..) => heard = Instant::now(),
                    _ => self.broker.with(|state| state.hang_up(&peer, None)),
                },
                () = async { if let Some(room) = room { room.await } else { pending().await } } => {}
                () = self.broker.shared.log.sync_to(peer.awaited_mark.unwrap_or(0)), if peer.awaited_mark.is_some() => {}
                () = peer.wake.notified() => {}
                () = &mut alarm, if !half_keep_alive.is_zero() => {
                    let (now, deadline) = (Instant::now(), heard + 3 * half_keep_alive);
                    if is_held {
                        self.broker.with(|state| state.pong(&peer));
                    } else if now >= deadline {
                        self.broker.with(|state| state.hang_up(&peer, Some(SILENT)));
                    }
                    alarm.as_mut().reset(if is_held { now + half_keep_alive } else { deadline });
                }
            }
        }
    }

    async fn part(&mut self, last_bytes: &[u8]) -> io::Result<()> {
        while self.written < self.output.len() {
            self.written += write(&mut self.writer, &self.output, self.written).await?;
        }
        self.writer.write_all(last_bytes).await?;
        self.writer.shutdown().await?;
        // Closing with input unread would reset the connection, and could cost the peer those bytes.
        while read(&mut self.reader, &mut self.input).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }
}

/// Appends what has arrived. The room for it is taken only when there is some, and given back before
/// a wait, unless a large packet is half-way in.
async fn read(reader: &mut ReadHalf<'_>, input: &mut Vec<u8>) -> io::Result<usize> {
    poll_fn(|context| {
        let mut attempt = || {
            ready!(reader.as_ref().poll_read_ready(context))?;
            if input.capacity() - input.len() < READ_BYTES / 2 {
                input.reserve(READ_BYTES);
            }
            pin!(reader.read_buf(input)).poll(context)
        };
        let outcome: Poll<io::Result<usize>> = attempt();
        if outcome.is_pending() && input.len() < READ_BYTES {
            input.shrink_to_fit();
        }
        outcome
    })
    .await
}

async fn write(writer: &mut WriteHalf<'_>, chunk: &Chunk, written: usize) -> io::Result<usize> {
    let packets = chunk.packets.get(written..).unwrap_or_default();
    let payload = &chunk.payload[written.saturating_sub(chunk.packets.len())..];
    let count = if payload.is_empty() {
        writer.write(packets).await?
    } else {
        writer.write_vectored(&[IoSlice::new(packets), IoSlice::new(payload)]).await?
    };
    if count == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(count) }
}
