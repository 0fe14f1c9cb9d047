//! The task that keeps one connection up for the streams and sinks that share it.
//!
//! Invariant: it takes commands at all times, connected or not, and ends when their senders are gone.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::reconnect::{Interruption, Link, stay_connected};
use brooklet_core::backoff::Backoff;
use brooklet_core::topic::TopicStatistics;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::error::LinkError;
use super::inbound::Inbound;
use super::outbound::{Job, Outbound};
use super::pool::MemberId;
use super::socket::Socket;
use super::stream::Stream;
use super::wire::{Ack, Incoming, ServerLimits};
use crate::mqtt::config::Config;
use crate::mqtt::filter::Filter;
use crate::mqtt::publishing::Publishing;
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
    AddSink(MemberId, Arc<Publishing>, Arc<Connectivity>),
    SendRetained(MemberId, Arc<dyn Outlet>),
    /// Asks for the fingerprints of the retained messages that a stream has had.
    ListRetained(MemberId, oneshot::Sender<Vec<u64>>),
    /// A closed stream with these filters will not come back for what it misses.
    Unsubscribe(Vec<Filter>),
    Publish(MemberId, Arc<Job>),
    /// The sink will not offer its unsettled messages again.
    Withdraw(MemberId),
    Leave(MemberId),
    /// The session may have these subscriptions from earlier connections. Those that no stream wants are to end.
    Retire(Vec<Filter>),
    /// Connect again, with these settings, which keep the session.
    KeepSession(Arc<Config>),
}

#[derive(Clone, PartialEq, Eq)]
pub enum State {
    Connecting,
    Up,
    Down(String),
}

/// What outlives a connection's sockets: its streams, its sinks, and the commands that they send.
pub struct Connection {
    config: Arc<Config>,
    payload_limit: usize,
    commands: mpsc::UnboundedReceiver<Command>,
    state: watch::Sender<State>,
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
        let dialed = self.connection.meanwhile(dial).await.ok_or(Interruption::Stopped)?;
        let (socket, terms) = dialed.map_err(|error| self.connection.cannot_connect(&error))?;
        self.clean &= config.session_expiry_seconds == 0;
        Ok(Dialed { socket, config, terms })
    }

    async fn serve(&mut self, dialed: Dialed, _: &CancellationToken) -> Result<(), Interruption> {
        let Dialed { mut socket, config, terms } = dialed;
        let Err(error) = self.connection.serve(&mut socket, &config, terms).await else {
            socket.hang_up().await;
            return Ok(());
        };
        let reason = format!("{}: {error}", config.server);
        self.connection.outbound.disconnected(&error, &reason, socket.output.written, Instant::now());
        match error {
            LinkError::Outdated => {
                socket.hang_up().await;
                self.connection.inbound.disconnected(&reason, false);
                return Err(Interruption::Outdated);
            }
            // The link is sound and another connection follows at once, so the broker must not publish the will.
            LinkError::Unacknowledged(_) | LinkError::NotStored if config.will.is_some() => socket.hang_up().await,
            _ => {}
        }
        Err(Interruption::Failed(reason))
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
        let outbound = Outbound::new(config.version);
        Self { config, payload_limit, commands, state, inbound, outbound, statistics: Arc::default() }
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
        let reason = self.cannot_connect(&LinkError::ClientIdTaken);
        self.report_down(&reason);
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
    async fn serve(
        &mut self,
        socket: &mut Socket,
        dialled: &Arc<Config>,
        terms: ServerLimits,
    ) -> Result<(), LinkError> {
        self.inbound.connected(terms.has_session, Instant::now());
        self.inbound.session_shortfall = session_shortfall(dialled, &terms);
        self.outbound.connected(terms, Instant::now());
        self.state.send_replace(State::Up);
        tracing::info!("connected to {}", self.config.server);

        let keep_alive = Duration::from_secs(terms.keep_alive_seconds.unwrap_or(dialled.keep_alive_seconds).into());
        let mut ticks = interval_at(Instant::now() + keep_alive / 2, keep_alive / 2);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let backlog = self.inbound.pending_acks.backlog.clone();
        let mut pongs = 0;
        let mut heard_by_last_tick = None;
        let mut silent_ticks = 0;
        loop {
            if !Arc::ptr_eq(dialled, &self.config) {
                return Err(LinkError::Outdated);
            }
            let now = Instant::now();
            self.take_packets(socket, &mut pongs, now)?;
            self.inbound.pump(&mut socket.output)?;
            self.outbound.pump(&mut socket.output, now);
            let has_room = self.inbound.can_read(self.outbound.needs_answer());
            let reads = has_room && socket.output.waiting().len() < CLOGGED_BYTES;
            tokio::select! {
                command = self.commands.recv() => {
                    let Some(command) = command else {
                        self.outbound.pump(&mut socket.output, now);
                        return self.inbound.pump(&mut socket.output).or(Ok(()));
                    };
                    self.obey(command);
                    while let Ok(command) = self.commands.try_recv() {
                        self.obey(command);
                    }
                }
                () = wait_for(self.outbound.deadline(socket.last_heard, now)) => {
                    let now = Instant::now();
                    // Time spent not reading is not the broker's silence.
                    if !has_room {
                        socket.last_heard = now;
                    }
                    self.outbound.on_deadline(&mut socket.output, socket.last_heard, now)?;
                }
                outcome = socket.exchange(reads) => outcome?,
                () = backlog.eased.notified() => {}
                () = wait_for(self.inbound.deadline()) => self.inbound.on_deadline(),
                _ = ticks.tick() => {
                    let was_silent = heard_by_last_tick.replace(socket.last_heard) == Some(socket.last_heard);
                    silent_ticks = if was_silent && has_room { silent_ticks + 1 } else { 0 };
                    if silent_ticks >= SILENT_TICKS {
                        return Err(LinkError::Silent(keep_alive));
                    }
                    if has_room && self.inbound.on_tick() >= UNACKNOWLEDGED_TICKS {
                        return Err(LinkError::SubscriptionUnanswered);
                    }
                    socket.output.ping();
                }
            }
        }
    }

    fn take_packets(&mut self, socket: &mut Socket, pongs: &mut u64, now: Instant) -> Result<(), LinkError> {
        let output = &mut socket.output;
        let mut statistics = self.statistics.lock();
        let arrival = brooklet_core::data::now();
        while let Some(packet) = socket.input.next()? {
            match packet {
                Incoming::Publish(publish) => {
                    brooklet_core::arrivals::note(1);
                    statistics.count(&publish.topic, 1, arrival);
                    self.inbound.on_publish(publish);
                }
                Incoming::Ack { kind: Ack::Released, id, .. } => self.inbound.on_release(id, output),
                Incoming::Ack { kind, id, reason } => self.outbound.on_ack(kind, id, reason, output, now),
                Incoming::SubAck(codes) => self.inbound.on_suback(&codes, output)?,
                Incoming::UnsubAck => self.inbound.on_unsuback(),
                Incoming::PingResp => {
                    *pongs += 1;
                    self.inbound.on_pong(*pongs);
                    self.outbound.on_pong(*pongs, now);
                }
                Incoming::ConnAck(_) => return Err(LinkError::Malformed("a second CONNACK".to_owned())),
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
            Command::AddSink(id, publishing, connectivity) => self.outbound.join(id, publishing, connectivity),
            Command::SendRetained(id, late_subscriber) => {
                let is_down = matches!(*self.state.borrow(), State::Down(_));
                self.inbound.send_retained(id, late_subscriber, is_down);
            }
            Command::ListRetained(id, reply) => _ = reply.send(self.inbound.retained_of(id)),
            Command::Unsubscribe(filters) => self.inbound.unsubscribe(&filters),
            Command::Publish(id, job) => self.outbound.submit(id, job, Instant::now()),
            Command::Withdraw(id) => self.outbound.withdraw(id, Instant::now()),
            Command::KeepSession(config) => {
                self.config = config;
                self.inbound.keep_session();
            }
            Command::Retire(filters) => self.inbound.retire(filters),
            Command::Leave(id) => {
                self.outbound.leave(id, Instant::now());
                self.inbound.leave(id, Instant::now());
            }
        }
    }

    /// Fails the sinks' deliveries. Returns the reason as users are shown it.
    fn cannot_connect(&mut self, error: &LinkError) -> String {
        let reason = format!("{}: {error}", self.config.server);
        self.outbound.cannot_connect(&reason, Instant::now());
        reason
    }

    fn report_down(&mut self, reason: &str) {
        let state = State::Down(reason.to_owned());
        if *self.state.borrow() != state {
            tracing::warn!("{reason}");
        }
        self.inbound.disconnected(reason, !matches!(*self.state.borrow(), State::Down(_)));
        self.state.send_replace(state);
    }
}

async fn wait_for(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// What to tell the streams where the broker keeps their session for less time than it was asked to.
fn session_shortfall(config: &Config, terms: &ServerLimits) -> Option<String> {
    let asked = config.session_expiry_seconds;
    let granted = terms.session_expiry_seconds.filter(|&granted| granted < asked)?;
    Some(format!(
        "the broker keeps the session for {granted} s, not {asked} s, so a longer outage loses messages; \
         raise its limit, or set `sessionExpiryIntervalSeconds` to no more than that"
    ))
}
