//! Which streams and sinks share which connection.
//!
//! Invariant: a connection lasts as long as it has a member, and a client id has one connection to
//! its server at a time. Without a fixed id, streams and sinks never share, so input that waits
//! cannot hold up output.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_connector::BoxFuture;
use brooklet_core::settings::{Limits, SettingError};
use brooklet_core::tasks;
use brooklet_core::topic::TopicStatistics;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection::{Command, Connection, State};
use super::error::LinkError;
use super::recent::RoundEnd;
use crate::mqtt::config::Config;
use crate::mqtt::filter::Filter;

/// How long a rule's stop may wait for the broker to send its retained messages.
const LISTING_TIMEOUT: Duration = Duration::from_secs(1);

pub type MemberId = u64;
type SessionLock = tokio::sync::Mutex<()>;

pub struct Pool {
    payload_limit: usize,
    next_id: AtomicU64,
    connections: Mutex<Vec<Entry>>,
    /// The servers and client ids whose sessions durable streams rely on.
    kept_sessions: Mutex<Vec<(String, String)>>,
}

struct Entry {
    config: Arc<Config>,
    handle: Weak<Handle>,
    /// Outlives the handle by the time that the connection takes to close.
    session_lock: Weak<SessionLock>,
}

struct Handle {
    is_for_sinks: bool,
    filters: Mutex<Vec<(MemberId, Filter)>>,
    commands: mpsc::UnboundedSender<Command>,
    state: watch::Receiver<State>,
    statistics: Arc<Mutex<TopicStatistics>>,
    task: JoinHandle<()>,
}

impl Pool {
    pub fn new(limits: &Limits) -> Self {
        let (next_id, connections, kept_sessions) = Default::default();
        Self { payload_limit: limits.payload_bytes, next_id, connections, kept_sessions }
    }

    /// From now on, connections to these servers with these client ids are never clean.
    pub(super) fn keep_sessions(&self, sessions: Vec<(String, String)>) {
        let mut connections = self.connections.lock();
        *self.kept_sessions.lock() = sessions;
        for entry in connections.iter_mut() {
            if let (Some(config), Some(handle)) = (self.made_persistent(&entry.config), entry.handle.upgrade()) {
                entry.config = config.clone();
                handle.commands.send(Command::KeepSession(config)).ok();
            }
        }
    }

    /// Has the connection with the client id of `config` drop its subscriptions to the filters of a closed stream.
    /// False if there is no such connection.
    pub(super) fn unsubscribe(&self, config: &Config, filters: &[Filter]) -> bool {
        let connections = self.connections.lock();
        let has_same_id =
            |entry: &&Entry| entry.config.client_id == config.client_id && entry.config.server == config.server;
        let handle = connections.iter().filter(has_same_id).find_map(|entry| entry.handle.upgrade());
        handle.is_some_and(|handle| handle.commands.send(Command::Unsubscribe(filters.to_vec())).is_ok())
    }

    /// `None` if `config` needs no change.
    fn made_persistent(&self, config: &Config) -> Option<Arc<Config>> {
        let session = (config.server.to_string(), config.client_id.clone()?);
        let is_kept = self.kept_sessions.lock().contains(&session);
        is_kept.then(|| config.clone().lasting()).filter(|lasting| lasting != config).map(Arc::new)
    }

    /// A place on a connection, for a stream with these filters or, with none, for a sink.
    pub(super) fn join(&self, config: &Arc<Config>, filters: &[Filter]) -> Member {
        let is_for_sinks = filters.is_empty();
        let suits = |handle: &Arc<Handle>| {
            let clashes = |(_, known): &(MemberId, Filter)| filters.iter().any(|filter| filter.clashes(known));
            config.client_id.is_some()
                || handle.is_for_sinks == is_for_sinks && !handle.filters.lock().iter().any(clashes)
        };
        let mut connections = self.connections.lock();
        connections.retain(|entry| entry.session_lock.strong_count() > 0);
        let config = &self.made_persistent(config).unwrap_or_else(|| config.clone());
        // A connection that was made to keep its session goes on serving those that did not ask for it.
        let lasting = config.client_id.is_some().then(|| Config::clone(config).lasting());
        let mut alike = connections.iter().filter(|it| it.config == *config || Some(&*it.config) == lasting.as_ref());
        let handle = alike.find_map(|entry| entry.handle.upgrade().filter(suits)).unwrap_or_else(|| {
            let has_same_id = |known: &Config| {
                config.client_id.is_some() && known.client_id == config.client_id && known.server == config.server
            };
            let mut rivals = connections.iter().filter(|entry| has_same_id(&entry.config));
            let session_lock = rivals.find_map(|entry| entry.session_lock.upgrade()).unwrap_or_default();
            let handle = Arc::new(self.connect(config, is_for_sinks, session_lock.clone()));
            connections.retain(|entry| entry.handle.strong_count() > 0 || !has_same_id(&entry.config));
            connections.push(Entry {
                config: config.clone(),
                handle: Arc::downgrade(&handle),
                session_lock: Arc::downgrade(&session_lock),
            });
            handle
        });
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        handle.filters.lock().extend(filters.iter().map(|filter| (id, filter.clone())));
        Member { id, handle }
    }

    fn connect(&self, config: &Arc<Config>, is_for_sinks: bool, session_lock: Arc<SessionLock>) -> Handle {
        let (commands, orders) = mpsc::unbounded_channel();
        let (reporter, state) = watch::channel(State::Connecting);
        let connection = Connection::new(config.clone(), self.payload_limit, orders, reporter);
        let statistics = connection.statistics.clone();
        let task = tasks::spawn(connection.run(session_lock));
        Handle { is_for_sinks, filters: Mutex::default(), commands, state, statistics, task }
    }

    /// What each connection has received, with its server.
    pub fn censuses(&self) -> Vec<(String, TopicStatistics)> {
        let statistics =
            |entry: &Entry| Some((entry.config.server.to_string(), entry.handle.upgrade()?.statistics.lock().clone()));
        self.connections.lock().iter().filter_map(statistics).collect()
    }

    /// Asks through the pool, so that a probe cannot take the client id from a running rule.
    pub async fn probe(&self, config: Arc<Config>) -> Result<(), SettingError> {
        let member = self.join(&config, &[]);
        let state = member.state().wait_for(|state| *state != State::Connecting).await.map(|state| state.clone());
        member.close().await;
        match state {
            Ok(State::Down(reason)) => Err(SettingError::new(reason)),
            Ok(_) => Ok(()),
            Err(_) => Err(SettingError::new(LinkError::TaskEnded)),
        }
    }
}

/// One stream's or sink's share in a connection.
pub struct Member {
    pub id: MemberId,
    handle: Arc<Handle>,
}

impl Member {
    pub fn send(&self, command: Command) {
        self.handle.commands.send(command).ok();
    }

    /// For a stream: asks the broker for its retained messages, which shows which of the live ones it has retained.
    pub fn list_retained(&self) -> BoxFuture<'static, Vec<u64>> {
        let id = self.id;
        let commands = self.handle.commands.clone();
        Box::pin(async move {
            let round = Arc::new(RoundEnd::default());
            commands.send(Command::SendRetained(id, round.clone())).ok();
            timeout(LISTING_TIMEOUT, round.reached()).await.ok();
            let (reply, fingerprints) = oneshot::channel();
            commands.send(Command::ListRetained(id, reply)).ok();
            fingerprints.await.unwrap_or_default()
        })
    }

    /// Returns only if the connection's task has panicked, or its runtime is shutting down.
    pub async fn connection_ended(&self) {
        self.handle.commands.closed().await;
    }

    fn state(&self) -> watch::Receiver<State> {
        self.handle.state.clone()
    }

    /// Nothing more comes for this member, but the connection stays, to carry its acknowledgements.
    pub fn leave(&self) {
        self.handle.filters.lock().retain(|(member, _)| *member != self.id);
        self.send(Command::Leave(self.id));
    }

    /// The last member waits for the connection to end.
    pub async fn close(self) {
        let handle = self.handle.clone();
        drop(self);
        if let Some(Handle { commands, task, .. }) = Arc::into_inner(handle) {
            drop(commands);
            task.await.ok();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave();
    }
}
