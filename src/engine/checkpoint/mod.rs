//! One checkpoint for the whole engine, so that a crash costs durable rules nothing.
//!
//! Invariant: what the disk holds of the durable rules is how they all stood at one instant: their
//! sources' offsets, queued input, operator state, undelivered output and tables. A checkpoint is
//! taken in a transaction, so it never sees half of a start, stop or update.

mod pending_writes;
mod scope;
mod take;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brooklet_core::data::Timestamp;
use brooklet_core::topic::TopicFilter;
use brooklet_store::Store;
use parking_lot::Mutex;
pub use pending_writes::{OutputSnapshot, PendingWrites, QueueSnapshot, ids_key};
pub use scope::Scope;
use tokio::sync::{Notify, RwLock};

use super::Engine;
use super::error::Result;
use brooklet_connector::BoxFuture;

/// How long a change waits for a checkpoint, where no rule has a `checkpointInterval`.
pub const USUAL_INTERVAL: Duration = Duration::from_secs(5);
/// The same where output waits for it, which with the write itself keeps within a second.
pub const OUTPUT_INTERVAL: Duration = Duration::from_millis(400);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What durable rules and their sources share with whoever takes a checkpoint.
pub struct Checkpoints {
    /// Shut for a snapshot. Sources pass it with each batch, and rules wait at it once they have answered.
    pub gate: Arc<RwLock<()>>,
    /// Only the holder of the transaction uses it.
    pub pending_writes: Mutex<PendingWrites>,
    has_changes: AtomicBool,
    is_urgent: AtomicBool,
    stirred: Notify,
    interval: Mutex<Duration>,
    /// The memory topics on which a write concerns a durable rule.
    topics: Mutex<Vec<TopicFilter>>,
    health: Mutex<Health>,
    /// What closed sources have left to be done after the next checkpoint.
    after_commit_hooks: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// What each closed source, by its name, has left to be done once its place is discarded.
    pub cleanup_hooks: Mutex<BTreeMap<String, BoxFuture<'static, ()>>>,
}

#[derive(Clone, Default)]
pub struct Health {
    pub last_commit: Timestamp,
    /// Why the latest attempt failed.
    pub failure: Option<String>,
}

impl Checkpoints {
    pub fn new(store: Store) -> Self {
        Self {
            gate: Arc::default(),
            pending_writes: Mutex::new(PendingWrites::new(store)),
            has_changes: AtomicBool::new(false),
            is_urgent: AtomicBool::new(false),
            stirred: Notify::new(),
            interval: Mutex::new(USUAL_INTERVAL),
            topics: Mutex::default(),
            health: Mutex::default(),
            after_commit_hooks: Mutex::default(),
            cleanup_hooks: Mutex::default(),
        }
    }

    /// A checkpoint follows within the interval. Without this call there is none.
    pub fn note_change(&self) {
        if !self.has_changes.load(Ordering::SeqCst) && !self.has_changes.swap(true, Ordering::SeqCst) {
            self.stirred.notify_one();
        }
    }

    pub fn hurry(&self) {
        self.is_urgent.store(true, Ordering::SeqCst);
        self.stirred.notify_one();
    }

    pub fn after_commit(&self, work: BoxFuture<'static, ()>) {
        self.after_commit_hooks.lock().push(work);
        self.note_change();
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    async fn due(&self) {
        let mut first_change = None;
        while !self.is_urgent.load(Ordering::SeqCst) {
            let has_changes = self.has_changes.load(Ordering::SeqCst);
            first_change = has_changes.then(|| first_change.unwrap_or_else(tokio::time::Instant::now));
            let wait = first_change.map_or(Duration::MAX, |since| self.interval.lock().saturating_sub(since.elapsed()));
            if tokio::time::timeout(wait, self.stirred.notified()).await.is_err() && has_changes {
                return;
            }
        }
    }
}

impl Engine {
    pub(super) async fn keep_checkpoints(self) {
        loop {
            self.core.checkpoints.due().await;
            if self.checkpoint().await.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    async fn checkpoint(&self) -> Result<()> {
        self.in_transaction(|controller| Box::pin(controller.checkpoint())).await
    }

    /// Puts on disk what a statement has written to `topic`, or to a table on it. It is not in any
    /// log, so where durable rules have to do with it, only a checkpoint can.
    pub(super) async fn make_write_durable(&self, topic: &TopicFilter) -> Result<()> {
        let is_covered = self.core.checkpoints.topics.lock().iter().any(|covered| covered.overlaps(topic));
        if is_covered { self.checkpoint().await } else { self.core.commit_tables().await }
    }
}
