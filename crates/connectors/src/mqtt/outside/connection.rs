//! The task that keeps one connection up for the streams and sinks that share it.
//!
//! Invariant: it takes commands at all times, connected or not, and ends when their senders are gone.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::topic::TopicStatistics;
use foldhash::HashMap;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::inbound::Inbound;
use super::outbound::{Job, Outbound};
use super::pool::MemberId;
use super::socket::Socket;
use super::stream::Stream;
use super::wire::{Ack, Incoming, ServerLimits};
use crate::mqtt::config::Config;
use brooklet_connector::{Connectivity, Outlet};

/// How long an earlier connection with the same client id may take to say goodbye.
const HANDOVER: Duration = Duration::from_secs(3);
/// Ticks come twice in a keep-alive period, each with a ping.
const SILENT_TICKS: u8 = 2;
const UNACKNOWLEDGED_TICKS: u8 = 8;
/// With this much unwritten, the broker is not reading, and answers to it would only pile up.
const CLOGGED_BYTES: usize = 16 << 20;

pub enum Command {
    AddStream(MemberId, Box<Stream>),
    AddSink(MemberId, Arc<Connectivity>),
    SendRetained(MemberId, Arc<dyn Outlet>),
    Publish(Arc<Job>),
    Leave(MemberId),
    /// Connect again, with these settings, which keep the session.
    KeepSession(Arc<Config>),
}

#[derive(Clone, PartialEq, Eq)]
pub enum State {
    Connecting,
    Up,
    Down(String),
}

enum Loss {
    /// The broker ended the connection, or the network did.
    HungUp(String),
    GaveUp(String),
    /// The settings have changed.
    Outdated,
}

pub struct Connection {
    config: Arc<Config>,
    payload_limit: usize,
    commands: mpsc::UnboundedReceiver<Command>,
    state: watch::Sender<State>,
    sinks: HashMap<MemberId, Arc<Connectivity>>,
    inbound: Inbound,
    outbound: Outbound,
    pub statistics: Arc<parking_lot::Mutex<TopicStatistics>>,
}

/// 23 letters and digits is the most that every broker must take.
pub fn random_client_id() -> String {
    format!("brooklet{}", &uuid::Uuid::new_v4().simple().to_string()[17..])
}

/// A connection's way to its broker, and what it keeps from one socket to the next.
struct Dialing<'a> {
    connection: &'a mut Connection,
    client_id: String,
    /// Whether the next socket asks for a clean session.
    clean: bool,
}

/// A socket that the broker has accepted.
struct Dialed {
    socket: Socket,
    config: Arc<Config>,
    terms: ServerLimits,
}

impl Link for Dialing<'_> {
    type Session = Dialed;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));

    async fn connect(&mut self) -> Result<Dialed, Interruption> {
        let config = self.connection.config.clone();
        self.clean &= !config.resumes_session;
        let dial = Socket::dial(&config, &self.client_id, self.clean, self.connection.payload_limit);
        let (socket, terms) = self.connection.meanwhile(dial).await.ok_or(Interruption::Stopped)??;
        self.clean &= config.session_expiry_seconds == 0;
        Ok(Dialed { socket, config, terms })
    }

    async fn serve(&mut self, dialed: Dialed, _: &CancellationToken) -> Result<(), Interruption> {
        let Dialed { mut socket, config, terms } = dialed;
        let Err(loss) = self.connection.serve(&mut socket, &config, terms).await else {
            socket.hang_up().await;
            return Ok(());
        };
        self.connection.outbound.disconnected(&socket.output, matches!(loss, Loss::HungUp(_)));
        match loss {
            Loss::HungUp(reason) | Loss::GaveUp(reason) => Err(Interruption::Failed(reason)),
            Loss::Outdated => {
                socket.hang_up().await;
                self.connection.inbound.disconnected("connecting again, to begin a persistent session", false);
                Err(Interruption::Outdated)
            }
        }
    }

    fn report_down(&mut self, reason: String) {
        self.connection.report_down(&reason);
    }

    async fn pause(&mut self, pause: Duration) -> Option<()> {
        self.connection.meanwhile(sleep(pause)).await
    }
}

impl Connection {
    pub fn new(
        config: Arc<Config>,
        payload_limit: usize,
        commands: mpsc::UnboundedReceiver<Command>,
        state: watch::Sender<State>,
    ) -> Self {
        let inbound = Inbound::new(config.outlives_streams());
        Self {
            config,
            payload_limit,
            commands,
            state,
            sinks: HashMap::default(),
            inbound,
            outbound: Outbound::default(),
            statistics: Arc::default(),
        }
    }

    /// `session_lock` is held by whichever connection is using the client id.
    pub async fn run(mut self, session_lock: Arc<Mutex<()>>) {
        if let Some(_session_lock) = self.take_session_lock(session_lock).await {
            let client_id = self.config.client_id.clone().unwrap_or_else(random_client_id);
            // It has no stop, and ends when its last member leaves.
            stay_connected(&mut Dialing { connection: &mut self, client_id, clean: true }, &CancellationToken::new())
                .await;
        }
        let count = self.inbound.unclaimed();
        let server = &self.config.server;
        if count > 0 {
            tracing::warn!("dropped {count} messages from {server}, for which no stream was open");
        }
    }

    /// Two connections with one id would knock each other off the broker without end.
    async fn take_session_lock(&mut self, session_lock: Arc<Mutex<()>>) -> Option<OwnedMutexGuard<()>> {
        let mut turn = pin!(session_lock.lock_owned());
        if let Ok(session_lock) = self.meanwhile(timeout(HANDOVER, &mut turn)).await? {
            return Some(session_lock);
        }
        self.report_down("a stream or sink with other connection settings has this `clientid`; make them the same");
        self.meanwhile(turn).await
    }

    /// Takes commands until `work` is done. `None` if the last member leaves first.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                command = self.commands.recv() => self.obey(command?),
                outcome = &mut work => return Some(outcome),
            }
        }
    }

    /// Returns `Ok` when the last member has left.
    async fn serve(&mut self, socket: &mut Socket, dialled: &Arc<Config>, terms: ServerLimits) -> Result<(), Loss> {
        self.inbound.connected(terms.has_session, Instant::now());
        self.outbound.connected(terms);
        self.sinks.values().for_each(|connectivity| connectivity.up());
        self.state.send_replace(State::Up);
        tracing::info!("connected to {}", self.config.server);

        let keep_alive = terms.keep_alive_seconds.unwrap_or(self.config.keep_alive_seconds);
        let period = Duration::from_secs(keep_alive.into()) / 2;
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let backlog = self.inbound.pending_acks.backlog.clone();
        let mut pongs = 0;
        let mut silent_ticks = 0;
        loop {
            if !Arc::ptr_eq(dialled, &self.config) {
                return Err(Loss::Outdated);
            }
            self.take_packets(socket, &mut pongs)?;
            self.inbound.pump(&mut socket.output).map_err(Loss::GaveUp)?;
            self.outbound.pump(&mut socket.output);
            let has_room = self.inbound.can_read(self.outbound.needs_answer());
            let reads = has_room && socket.output.waiting().len() < CLOGGED_BYTES;
            let deadline = self.inbound.deadline();
            tokio::select! {
                command = self.commands.recv() => {
                    let Some(command) = command else {
                        return self.inbound.pump(&mut socket.output).or(Ok(()));
                    };
                    self.obey(command);
                    while let Ok(command) = self.commands.try_recv() {
                        self.obey(command);
                    }
                }
                outcome = socket.exchange(reads) => outcome.map_err(Loss::HungUp)?,
                () = backlog.eased.notified() => {}
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                    self.inbound.on_deadline();
                }
                _ = ticks.tick() => {
                    // Time spent not reading is not the broker's silence.
                    let is_alive = std::mem::take(&mut socket.shows_life) || !has_room;
                    silent_ticks = if is_alive { 0 } else { silent_ticks + 1 };
                    if silent_ticks >= SILENT_TICKS {
                        return Err(Loss::GaveUp(format!("the broker did not answer a ping in {keep_alive} s")));
                    }
                    if has_room && self.outbound.on_tick(&socket.output).max(self.inbound.on_tick()) >= UNACKNOWLEDGED_TICKS {
                        return Err(Loss::GaveUp("the broker answers pings but nothing else".to_owned()));
                    }
                    socket.output.ping();
                }
            }
        }
    }

    fn take_packets(&mut self, socket: &mut Socket, pongs: &mut u64) -> Result<(), Loss> {
        let output = &mut socket.output;
        let mut statistics = self.statistics.lock();
        let now = brooklet_core::data::now();
        while let Some(packet) = socket.input.next().map_err(Loss::HungUp)? {
            match packet {
                Incoming::Publish(publish) => {
                    statistics.count(&publish.topic, 1, now);
                    self.inbound.on_publish(publish);
                }
                Incoming::Ack { kind: Ack::Released, id, .. } => self.inbound.on_release(id, output),
                Incoming::Ack { kind, id, reason } => {
                    self.outbound.on_ack(kind, id, reason, output).map_err(Loss::GaveUp)?;
                }
                Incoming::SubAck(codes) => self.inbound.on_suback(&codes, output).map_err(Loss::GaveUp)?,
                Incoming::UnsubAck => self.inbound.on_unsuback(),
                Incoming::PingResp => {
                    *pongs += 1;
                    self.inbound.on_pong(*pongs);
                }
                Incoming::ConnAck(_) => return Err(Loss::GaveUp("the broker sent a second CONNACK".to_owned())),
            }
        }
        self.inbound.dispatch();
        Ok(())
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::AddStream(id, stream) => {
                if let State::Down(reason) = &*self.state.borrow() {
                    stream.report_down(reason);
                }
                self.inbound.join(id, *stream, Instant::now());
            }
            Command::AddSink(id, connectivity) => {
                match &*self.state.borrow() {
                    State::Connecting => {}
                    State::Up => connectivity.up(),
                    State::Down(reason) => connectivity.down(reason),
                }
                self.sinks.insert(id, connectivity);
            }
            Command::SendRetained(id, late_subscriber) => {
                let is_down = matches!(*self.state.borrow(), State::Down(_));
                self.inbound.send_retained(id, late_subscriber, is_down);
            }
            Command::Publish(job) => self.outbound.submit(job),
            Command::KeepSession(config) => {
                self.config = config;
                self.inbound.keep_session();
            }
            Command::Leave(id) => {
                self.sinks.remove(&id);
                self.inbound.leave(id, Instant::now());
            }
        }
    }

    fn report_down(&mut self, reason: &str) {
        let reason = format!("{}: {reason}", self.config.server);
        let state = State::Down(reason.clone());
        if *self.state.borrow() != state {
            tracing::warn!("{reason}");
        }
        self.inbound.disconnected(&reason, !matches!(*self.state.borrow(), State::Down(_)));
        self.sinks.values().for_each(|connectivity| connectivity.down(&reason));
        self.state.send_replace(state);
    }
}
