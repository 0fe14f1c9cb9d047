//! The built-in MQTT broker: 3.1, 3.1.1 and 5 for clients on sockets, and batches for rules.
//!
//! Invariant: a message is acknowledged only once every stream that wants it has queued it, and
//! every copy that is to survive a crash is on disk, unless the disk fails and no stream is strict. A full stream makes publishers wait; a slow
//! client never does, and loses what is past its quota.
//!
//! All state is one [`State`] behind one lock, and has no socket or clock. A connection takes the
//! lock once for all the packets of a read, and a rule once for a batch.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

pub mod access;
mod config;
mod connection;
mod durable;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub mod fuzz;
mod input;
mod journal;
mod listener;
mod local;
mod message;
pub mod net;
mod origins;
mod outbox;
mod packet;
mod presence;
mod retained;
mod rights;
mod router;
mod session;
mod socket;
mod spill;
mod state;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
#[cfg(feature = "websocket")]
mod websocket;
mod wire;

use std::mem::take;
use std::sync::Arc;

use brooklet_core::clock::Clock;
use brooklet_core::data::Timestamp;
use brooklet_core::settings::Limits;
use brooklet_core::tasks;
use brooklet_core::topic::{TopicFilter, TopicStatistics};
use brooklet_store::{Log, Store, StoreError};
pub use config::{BrokerConfig, BrokerStats};
pub use durable::{Backlog, DurableSubscription};
use journal::{Journal, Pressure};
pub use local::Subscription;
pub use message::{Message, Messages, Properties, PublishError};
pub use origins::Origins;
use parking_lot::Mutex;
pub use presence::{ConnectedClient, Transport};
use state::{Phase, Room, State, Unrouted};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::access::Logins;
use crate::net::ServerTls;

#[derive(Clone, Debug)]
pub struct Broker {
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    /// The blocking kind: it is never held across an await or a socket call.
    state: Mutex<State>,
    /// Follows the runtime's timer, so that setting the wall clock expires nothing.
    clock: Clock,
    /// The journal's, to wait on without the lock.
    log: Log,
    logins: Logins,
    /// One permit for each socket that the listeners may hold.
    sockets: Arc<Semaphore>,
    closing: CancellationToken,
    maintenance: Mutex<JoinSet<()>>,
    listeners: Mutex<Vec<JoinHandle<()>>>,
}

impl Broker {
    /// A broker that keeps nothing over a restart.
    #[cfg(any(test, feature = "testing"))]
    pub fn new(config: BrokerConfig, limits: &Limits) -> Self {
        Self::with_journal(config, limits, Journal::in_memory(Clock::Wall, limits.log_bytes))
    }

    /// A broker with the retained messages, sessions and durable streams that `store` has kept.
    /// `clock` gives the arrival times of durable streams' messages. It blocks, and needs a runtime.
    pub fn open(config: BrokerConfig, limits: &Limits, store: &Store, clock: Clock) -> Result<Self, StoreError> {
        let journal = Journal::new(store.input_log(journal::LOG_NAME, limits.log_bytes)?, clock, true);
        let background_tasks = journal.background_tasks.clone();
        let broker = Self::with_journal(config, limits, journal);
        broker.with(|state| state.accounting.spill = spill::SpillRequests::new(&state.config));
        broker.with(State::recover)?;
        let spilling = spill::keep_moving(Arc::downgrade(&broker.shared), store.clone());
        broker.shared.maintenance.lock().spawn(tasks::boxed(spilling));
        let journaling = journal::keep_up(Arc::downgrade(&broker.shared), background_tasks);
        broker.shared.maintenance.lock().spawn(tasks::boxed(journaling));
        Ok(broker)
    }

    fn with_journal(config: BrokerConfig, limits: &Limits, journal: Journal) -> Self {
        let log = journal.log.clone();
        let logins = Logins::default();
        let sockets = Arc::new(Semaphore::new(config.sockets().min(Semaphore::MAX_PERMITS)));
        let state = Mutex::new(State::new(config, limits.payload_bytes, journal));
        let clock = Clock::virtual_from(0);
        let closing = CancellationToken::new();
        let (maintenance, listeners) = Default::default();
        Self { shared: Arc::new(Shared { state, clock, log, logins, sockets, closing, maintenance, listeners }) }
    }

    /// Takes clients from `listener` until [`shutdown`](Self::shutdown).
    pub fn serve(&self, listener: TcpListener) {
        self.serve_with(listener, None);
    }

    /// As [`serve`](Self::serve), over TLS if that is given.
    pub fn serve_with(&self, listener: TcpListener, tls: Option<ServerTls>) {
        self.shared.listeners.lock().push(tasks::spawn(listener::run(self.clone(), listener, tls)));
    }

    /// Is in effect on return. The retained messages come first, and overlapping filters deliver once.
    pub fn subscribe(&self, filters: &[TopicFilter]) -> Subscription {
        self.with(|state| Subscription::open(self, state, filters, None))
    }

    /// Each once, in the order of their topics.
    pub fn retained(&self, filters: &[TopicFilter]) -> Messages {
        self.with(|state| state.retained_for(filters))
    }

    /// Routes the messages from `*next` up to `end`, and waits while a stream that wants one is full.
    /// `*next` moves past each one that is routed, so this can be cancelled. After an error it is at
    /// the message that can never be published.
    pub async fn publish<'a>(
        &self,
        next: &mut usize,
        end: usize,
        message: impl Fn(usize) -> Message<'a>,
    ) -> Result<(), PublishError> {
        while let Some(room) = self.with(|state| route_some(state, next, end, &message))? {
            room.await;
        }
        Ok(())
    }

    /// From now on clients' publishes are neither routed nor acknowledged, and no client is let in.
    /// Rules can still publish, and subscribers are still served.
    pub async fn stop_reading(&self) {
        self.with(|state| state.phase = state.phase.max(Phase::Deaf));
    }

    /// Gives subscribers a moment to take what is queued for them, and closes every socket.
    pub async fn shutdown(&self) {
        self.with(State::begin_closing);
        self.shared.closing.cancel();
        let listeners = take(&mut *self.shared.listeners.lock());
        for listener in listeners {
            if let Err(error) = listener.await {
                tracing::error!("the MQTT listener failed: {error}");
            }
        }
        self.with(State::write_unreleased);
        let log = self.shared.log.clone();
        // A failure has been logged, and there is no later attempt to wait for.
        _ = tasks::spawn_blocking(move || log.sync()).await;
    }

    pub fn stats(&self) -> BrokerStats {
        self.with(|state| state.stats())
    }

    /// The memory that retained messages, subscriptions and the clients' queues hold.
    pub fn held_bytes(&self) -> usize {
        self.with(|state| state.retained.bytes() + state.router.bytes + state.stats().queued_bytes)
    }

    /// The topics that have had traffic, and the time now by the clock of their tallies.
    pub fn statistics(&self) -> (TopicStatistics, Timestamp) {
        self.with(|state| (state.statistics.clone(), state.accounting.now))
    }

    /// Makes all that has been published so far safe from a power cut, where it is kept. It blocks.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.with(State::write_stale);
        self.shared.log.sync()
    }

    /// Tasks are woken after the lock is released, because the first thing they do is take it.
    fn with<R>(&self, act: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.shared.state.lock();
        state.accounting.now = self.shared.clock.now();
        if state.accounting.journal.pressure != Pressure::Nobody {
            state.accounting.journal.gauge_pressure();
        }
        let outcome = act(&mut state);
        if state.accounting.journal.has_record() {
            state.finish_record();
        }
        let wakeups = take(&mut state.accounting.wakeups);
        drop(state);
        wakeups.iter().for_each(|task| task.notify_one());
        outcome
    }
}

/// Returns what to wait for, if a full stream stops it short of `end`.
fn route_some<'a>(
    state: &mut State,
    next: &mut usize,
    end: usize,
    message: impl Fn(usize) -> Message<'a>,
) -> Result<Option<Room>, PublishError> {
    while *next < end {
        let message = message(*next);
        if message.payload.len() > state.payload_limit {
            return Err(PublishError::TooLarge { size: message.payload.len(), limit: state.payload_limit });
        }
        message.properties.map(|properties| properties.check()).transpose()?;
        message.check_characters()?;
        match state.route(Message { qos: message.qos.min(2), ..message }, None) {
            Ok(_) => *next += 1,
            Err(Unrouted::Full(room)) => return Ok(Some(room)),
            Err(Unrouted::BadTopic(error)) => return Err(error.into()),
        }
    }
    Ok(None)
}
