//! The task that moves one client's bytes. All decisions are made by [`State`](super::state::State).
//!
//! Invariant: reading and writing never wait for each other, and a connection that is doing neither
//! holds no buffer.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use brooklet_core::arrivals;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Broker;
use super::input::{Flow, Peer};
use super::packet::{self, Connect, Reason, code, decode, encode};
use super::presence::Endpoint;
use super::rights::{BAD_LOGIN, LOGINS_BUSY, NO_LOGIN, REVOKED};
use super::session::TOO_LARGE;
use super::socket::{self, OpenError, Opened, READ_BYTES, Reader, Writer};
use super::wire::Chunk;
use crate::access::{Admission, Login};
use crate::net::{ServerTls, is_worth_logging};

/// How long a connection that is over may take to deliver its last bytes.
const PARTING: Duration = Duration::from_secs(1);

const SILENT: Reason = Reason::new(code::KEEP_ALIVE_TIMEOUT, "nothing came for one and a half times the keep-alive");
const NOT_MQTT: Reason = Reason::protocol("its first packet is not CONNECT; a client that uses TLS needs `mqtt_tls`");
const TOO_SLOW: Reason = Reason::protocol("no CONNECT came within `mqtt.connect_seconds`");

struct Connection<'a> {
    broker: &'a Broker,
    endpoint: Endpoint,
    reader: Reader<'a>,
    writer: Writer<'a>,
    input: Vec<u8>,
    output: Chunk,
    written: usize,
}

pub async fn run(broker: Broker, stream: TcpStream, from: SocketAddr, tls: Option<ServerTls>) {
    // Packets are gathered before each write, so Nagle's delay would gain nothing.
    let _ = stream.set_nodelay(true);
    let seconds = broker.with(|state| state.config.connect_seconds);
    let deadline = Instant::now() + Duration::from_secs(seconds.get().into());
    // Boxed, so that no connection carries room for the handshakes ever after.
    let opening = Box::pin(timeout_at(deadline, socket::open(&broker, stream, tls)));
    let Opened { mut socket, transport, certified_name } =
        match broker.shared.closing.run_until_cancelled(opening).await {
            Some(Ok(Ok(opened))) => opened,
            None | Some(Ok(Err(OpenError::Left))) => return,
            Some(Ok(Err(error))) => return count_refusal(&broker, from, None, &error.to_string()),
            Some(Err(_)) => return count_refusal(&broker, from, None, TOO_SLOW.text),
        };
    let endpoint = Endpoint { address: from, transport };
    let (reader, writer) = socket.split();
    let mut connection = Connection {
        broker: &broker,
        endpoint,
        reader,
        writer,
        input: Vec::new(),
        output: Chunk::default(),
        written: 0,
    };
    let outcome = tokio::select! {
        outcome = connection.handshake(certified_name.as_deref(), deadline) => outcome,
        () = broker.shared.closing.cancelled() => return,
    };
    let last_bytes = match outcome {
        Ok((peer, admission)) => connection.converse(peer, admission).await,
        Err(refusal) => refusal,
    };
    // A peer that has gone, or will not read, has had its chance.
    let _ = timeout(PARTING, connection.part(&last_bytes)).await;
}

fn count_refusal(broker: &Broker, from: SocketAddr, client: Option<&str>, reason: &str) {
    let so_far = broker.with(|state| {
        state.accounting.stats.refused_connections += 1;
        state.accounting.stats.refused_connections
    });
    if is_worth_logging(so_far) {
        tracing::warn!(%from, client, so_far, "an MQTT connection was refused: {reason}");
    }
}

impl Connection<'_> {
    /// Takes the CONNECT. An error is what to answer with before closing.
    async fn handshake(
        &mut self,
        certified_name: Option<&str>,
        deadline: Instant,
    ) -> Result<(Peer, Box<Admission>), Vec<u8>> {
        let limit = self.broker.with(|state| state.packet_limit());
        let header = match timeout_at(deadline, self.first_packet(limit)).await {
            Ok(Ok(Some(header))) => header,
            Ok(Ok(None)) => return Err(Vec::new()),
            Ok(Err(reason)) => return Err(self.refuse(None, None, reason)),
            Err(_) => return Err(self.refuse(None, None, TOO_SLOW)),
        };
        let connect = decode::connect(&self.input[header.body_start..header.end])
            .map_err(|(version, reason)| self.refuse(version, None, reason))?;
        // Boxed, so that no connection carries room for this ever after.
        let admission = Box::pin(log_in(self.broker, &connect, certified_name, deadline)).await;
        let admitted = admission.and_then(|mut admission| {
            self.broker.with(|state| {
                // The users may have changed while the password was being checked.
                if !admission.holds_under(&state.config.users) {
                    return Err(REVOKED);
                }
                let rights = admission.rights(connect.client_id).map(Box::new);
                Ok((state.connect(&connect, self.endpoint, rights)?, admission))
            })
        });
        let admitted = admitted.map_err(|reason| self.refuse(Some(connect.version), Some(&connect), reason))?;
        self.input.drain(..header.end);
        Ok(admitted)
    }

    /// `None` if the peer leaves first, as a health check does.
    async fn first_packet(&mut self, limit: usize) -> Result<Option<packet::Header>, Reason> {
        while let Ok(1..) = self.reader.read(&mut self.input).await {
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

    fn refuse(&self, version: Option<packet::Version>, connect: Option<&Connect<'_>>, reason: Reason) -> Vec<u8> {
        count_refusal(self.broker, self.endpoint.address, connect.map(|it| it.client_id), reason.text);
        let mut answer = Vec::new();
        if let Some(version) = version {
            encode::refusal(
                &mut answer,
                version,
                reason,
                connect.map_or(packet::MAX_PACKET_LENGTH, |it| it.maximum_packet_size),
            );
        }
        answer
    }

    /// Runs until the connection is over, and returns the last bytes to write.
    async fn converse(&mut self, mut peer: Peer, mut admission: Box<Admission>) -> Vec<u8> {
        let half_keep_alive = Duration::from_millis(500) * peer.keep_alive_seconds.into();
        let mut heard = Instant::now();
        // It is set again only when it goes off, so a busy connection does not touch the timer wheel.
        let mut alarm = pin!(sleep_until(heard + half_keep_alive));
        let mut was_held = false;
        loop {
            let mut rest = self.input.as_slice();
            let flow = self.broker.with(|state| {
                if !admission.holds_under(&state.config.users) {
                    state.hang_up(&peer, Some(REVOKED));
                }
                state.turn(&mut peer, &mut rest, &mut self.output)
            });
            let taken = self.input.len() - rest.len();
            self.input.drain(..taken);
            let (may_read, room) = match flow {
                Flow::Read => (true, None),
                Flow::Hold(room) => (false, Some(room)),
                Flow::Write => (false, None),
                Flow::Close(last_bytes) => return last_bytes,
            };
            let is_held = room.is_some() || !may_read && peer.awaited_sync.is_some();
            let log = &self.broker.shared.log;
            let awaited_sync = peer.awaited_sync.inspect(|sync| sync.ask(log));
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
            let may_write = self.output.len() > 0 || self.writer.holds_bytes();
            tokio::select! {
                written = self.writer.write(&self.output, self.written), if may_write => {
                    // After a failure the output is thrown away, and reading goes on to the end: a
                    // client that has gone may have sent messages that are still to be taken.
                    self.written = written.map_or(self.output.len(), |count| self.written + count);
                    if self.written == self.output.len() {
                        self.output = Chunk::default();
                        self.written = 0;
                    }
                }
                count = self.reader.read(&mut self.input), if may_read => match count {
                    Ok(1..) => heard = Instant::now(),
                    Ok(0) => self.broker.with(|state| state.hang_up(&peer, None)),
                    Err(error) => self.broker.with(|state| state.hang_up_after(&peer, &error)),
                },
                () = async { if let Some(room) = room { room.await } else { pending().await } } => {}
                // Boxed, so that no connection carries room for its timer.
                () = async { if let Some(sync) = awaited_sync { Box::pin(sync.wait(log)).await } else { pending().await } } => {}
                () = peer.wake.notified() => arrivals::let_others_arrive().await,
                () = &mut alarm, if !half_keep_alive.is_zero() => {
                    let now = Instant::now();
                    let deadline = heard + 3 * half_keep_alive;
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
            self.written += self.writer.write(&self.output, self.written).await?;
        }
        self.writer.close_with(last_bytes).await?;
        // Closing with input unread would reset the connection, and could cost the peer those bytes.
        while self.reader.read(&mut self.input).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }
}

async fn log_in(
    broker: &Broker,
    connect: &Connect<'_>,
    certified_name: Option<&str>,
    deadline: Instant,
) -> Result<Box<Admission>, Reason> {
    let Connect { user, password, .. } = *connect;
    let users = broker.with(|state| state.config.users.clone());
    let checking = broker.shared.logins.check(users, Login { user, password, certified_name });
    let admission = timeout_at(deadline, checking).await.map_err(|_| LOGINS_BUSY)?;
    admission.map(Box::new).ok_or(if user.is_some() { BAD_LOGIN } else { NO_LOGIN })
}
