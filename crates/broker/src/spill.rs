//! Keeps the queue of a client that is away on disk, and brings it back when the client returns.
//!
//! A message is queued in memory and in the journal first, as any other. One task then moves runs of them to chunks.
//!
//! Invariant: a delivery is in the journal or in a chunk that the journal lists, and one record moves it between the
//! two. A chunk is on disk before it is listed, and is deleted only once the journal no longer lists it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_core::data::{StateWriter, Timestamp};
use brooklet_core::tasks;
use brooklet_store::{Store, StoreError};
use tokio::sync::Notify;

use super::journal::{Change, Changes, save_message};
use super::message::Stored;
use super::outbox::Delivery;
use super::router::Id;
use super::state::State;
use super::{Broker, BrokerConfig, BrokerStats, Shared};

/// Starts the names of the sessions' chunks.
const PREFIX: &str = "session/";
pub const CHUNK_BYTES: usize = 1 << 20;
const MIN_CHUNK_BYTES: usize = 4 << 10;
const RETRY: Duration = Duration::from_secs(1);

/// The part of one session's queue that is on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spilled {
    pub chunks: Range<u64>,
    pub messages: u64,
    /// The deliveries in memory that have this number or a higher one come after the chunks.
    pub next_number: u64,
}

/// What the sessions ask of the task that moves their queues.
#[derive(Debug, Default)]
pub struct SpillRequests {
    /// Whether a queue can move to disk just now.
    pub is_available: bool,
    /// How much of a queue gathers in memory before it moves.
    threshold: usize,
    total_queue_bytes: usize,
    sessions: BTreeSet<Id>,
    /// Whether there may be chunks of sessions that have ended.
    has_orphans: bool,
    wake: Arc<Notify>,
}

impl SpillRequests {
    pub fn new(config: &BrokerConfig) -> Self {
        Self {
            is_available: true,
            threshold: config.offline_queue_bytes.min(CHUNK_BYTES),
            total_queue_bytes: config.total_queue_bytes,
            has_orphans: true,
            ..Self::default()
        }
    }

    /// Whether a queue with `bytes` in memory should move. Where many have little each, they move sooner.
    pub fn is_due(&self, bytes: usize, stats: &BrokerStats) -> bool {
        let is_crowded = stats.queued_bytes > self.total_queue_bytes / 2;
        self.is_available && (bytes > self.threshold || is_crowded && bytes > MIN_CHUNK_BYTES)
    }

    pub fn ask(&mut self, session: Id) {
        if self.sessions.insert(session) {
            self.wake.notify_one();
        }
    }

    pub fn note_orphan(&mut self) {
        self.has_orphans = true;
        self.wake.notify_one();
    }
}

/// What a session's queue needs next.
pub enum Move {
    ToDisk { chunk: u64, deliveries: Vec<Delivery> },
    FromDisk { chunk: u64 },
}

enum Job {
    Move(Id, Move),
    DeleteOrphans,
}

impl State {
    fn next_spill_job(&mut self) -> Option<Job> {
        if std::mem::take(&mut self.accounting.spill.has_orphans) {
            return Some(Job::DeleteOrphans);
        }
        while let Some(id) = self.accounting.spill.sessions.pop_first() {
            if let Some(next) = self.sessions.get(&id).and_then(|session| session.outbox.next_move(&self.accounting)) {
                return Some(Job::Move(id, next));
            }
        }
        None
    }
}

/// The task that moves queues.
pub async fn keep_moving(broker: Weak<Shared>, store: Store) {
    let upgrade = || broker.upgrade().map(|shared| Broker { shared });
    let Some(wake) = upgrade().map(|broker| broker.with(|state| state.accounting.spill.wake.clone())) else { return };
    let mut was_failing = false;
    while let Some(broker) = upgrade() {
        let Some(job) = broker.with(State::next_spill_job) else {
            drop(broker);
            wake.notified().await;
            continue;
        };
        let mover = Mover { broker, store: store.clone() };
        let Ok(outcome) = tasks::spawn_blocking(move || mover.run(job)).await else { return };
        if let Err(error) = &outcome {
            if !was_failing {
                tracing::warn!("the queue of an MQTT client cannot be kept on disk: {error}");
            }
            tokio::time::sleep(RETRY).await;
            upgrade().inspect(|broker| broker.with(|state| state.accounting.spill.is_available = true));
        }
        was_failing = outcome.is_err();
    }
}

#[derive(Debug, thiserror::Error)]
enum SpillError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("undelivered messages have taken half of the disk space that they may use, and the rest is for rules")]
    NoRoom,
}

/// Does one job. Its methods block.
struct Mover {
    broker: Broker,
    store: Store,
}

impl Mover {
    fn run(&self, job: Job) -> Result<(), SpillError> {
        let Job::Move(id, next) = job else { return self.delete_orphans() };
        let outcome = match next {
            Move::ToDisk { chunk, deliveries } => self.write(id, chunk, &deliveries),
            Move::FromDisk { chunk } => self.read(id, chunk),
        };
        self.broker.with(|state| {
            state.accounting.spill.is_available &= outcome.is_ok();
            match state.sessions.contains_key(&id) {
                true => state.accounting.spill.ask(id),
                false => state.accounting.spill.note_orphan(),
            }
        });
        outcome
    }

    fn write(&self, id: Id, chunk: u64, deliveries: &[Delivery]) -> Result<(), SpillError> {
        let (now, wall_time) = self.times();
        let items: Vec<_> = deliveries.iter().map(|delivery| encode(id, delivery, now, wall_time)).collect();
        let bytes = items.iter().map(|item| item.len() as u64).sum();
        // A client that is forgotten for good must not take the room that an uplink will need.
        let usage = self.store.disk_usage();
        if !self.store.admits_backlog(bytes) || usage.backlog_bytes > usage.budget_bytes / 2 {
            return Err(SpillError::NoRoom);
        }
        self.store.chunks(&name_of(id)).write(chunk, &items)?;
        self.broker.with(|state| {
            if let Some(session) = state.sessions.get_mut(&id) {
                session.outbox.moved_to_disk(deliveries, &mut state.accounting);
            }
        });
        Ok(())
    }

    fn read(&self, id: Id, chunk: u64) -> Result<(), SpillError> {
        let chunks = self.store.chunks(&name_of(id));
        let items = chunks.read(chunk)?;
        let (now, wall_time) = self.times();
        let deliveries = items.iter().filter_map(|item| decode(item, now, wall_time)).collect();
        let is_last = self.broker.with(|state| {
            let session = state.sessions.get_mut(&id);
            session.is_none_or(|session| session.outbox.moved_from_disk(deliveries, &mut state.accounting))
        });
        self.broker.shared.log.sync()?;
        Ok(if is_last { chunks.delete_all() } else { chunks.delete(chunk) }?)
    }

    fn delete_orphans(&self) -> Result<(), SpillError> {
        let names = self.store.backlog_names()?;
        let mut ids: Vec<Id> = names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()).collect();
        self.broker.with(|state| ids.retain(|id| state.sessions.get(id).is_none_or(|it| !it.outbox.has_spilled())));
        if !ids.is_empty() {
            self.broker.shared.log.sync()?;
        }
        Ok(ids.into_iter().try_for_each(|id| self.store.chunks(&name_of(id)).delete_all())?)
    }

    /// By the broker's own clock, and by the one that goes on while the broker is down.
    fn times(&self) -> (Timestamp, Timestamp) {
        self.broker.with(|state| (state.accounting.now, state.accounting.journal.wall_time()))
    }
}

fn name_of(session: Id) -> String {
    format!("{PREFIX}{session}")
}

/// An item is the time of writing, and then what the journal says of the delivery.
fn encode(session: Id, delivery: &Delivery, now: Timestamp, wall_time: Timestamp) -> Vec<u8> {
    let mut into = StateWriter::default();
    save_message(&delivery.message.as_message(), now.saturating_sub(delivery.message.received), &mut into);
    Change::Queued(session, delivery.number, delivery.terms.clone()).save(&mut into);
    [&wall_time.to_le_bytes()[..], into.as_bytes()].concat()
}

fn decode(item: &[u8], now: Timestamp, wall_time: Timestamp) -> Option<Delivery> {
    let (written, record) = item.split_first_chunk()?;
    let mut changes = Changes::new(record);
    let Change::Queued(_, number, terms) = changes.next().ok()?? else { return None };
    let on_disk = wall_time.saturating_sub(Timestamp::from_le_bytes(*written)).max(0);
    let message = Stored::new(&changes.message(), now.saturating_sub(on_disk).saturating_sub(changes.message_age));
    Some(Delivery { message: Arc::new(message), terms, number, is_logged: false })
}
