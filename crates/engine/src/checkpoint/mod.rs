//! One checkpoint for the whole engine, so that a crash costs durable rules nothing.
//!
//! Invariant: what the disk holds of the durable rules is how they all stood at one instant: their
//! sources' offsets, queued input, operator state, undelivered output and tables. A checkpoint is
//! taken in a transaction, so it never sees half of a start, stop or update.

mod checkpointer;
mod pending_writes;
mod scope;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brooklet_connector::BoxFuture;
use brooklet_core::data::Timestamp;
use brooklet_core::topic::TopicFilter;
use brooklet_store::Store;
pub use checkpointer::{Checkpointer, PausedRules};
use parking_lot::{Mutex, MutexGuard};
pub use pending_writes::{OutputSnapshot, PendingWrites, QueueSnapshot, ids_key};
use tokio::sync::{Notify, RwLock};

/// How long a change waits for a checkpoint, where no rule has a `checkpointInterval`.
pub const USUAL_INTERVAL: Duration = Duration::from_secs(5);
/// The same where output waits for it, which with the write itself keeps within a second.
pub const OUTPUT_INTERVAL: Duration = Duration::from_millis(400);

/// What durable rules and their sources share with whoever takes a checkpoint.
pub struct Checkpoints {
    /// Shut for a snapshot. Sources pass it with each batch, and rules wait at it once they have answered.
    gate: Arc<RwLock<()>>,
    /// Only the holder of the transaction uses it.
    pending_writes: Mutex<PendingWrites>,
    has_changes: AtomicBool,
    is_urgent: AtomicBool,
    stirred: Notify,
    interval: Mutex<Duration>,
    /// The memory topics on which a write concerns a durable rule.
    topics: Mutex<Vec<TopicFilter>>,
    health: Mutex<CheckpointHealth>,
    /// What closed sources have left to be done after the next checkpoint.
    after_commit_hooks: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// What each closed source, by its name, has left to be done once its place is discarded.
    cleanup_hooks: Mutex<BTreeMap<String, BoxFuture<'static, ()>>>,
}

/// How the latest checkpoints went.
#[derive(Clone, Default)]
pub struct CheckpointHealth {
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

    pub fn health(&self) -> CheckpointHealth {
        self.health.lock().clone()
    }

    pub fn gate(&self) -> &Arc<RwLock<()>> {
        &self.gate
    }

    pub fn pending_writes(&self) -> MutexGuard<'_, PendingWrites> {
        self.pending_writes.lock()
    }

    /// Has `work` done once the offset of the source of that name is discarded.
    pub fn after_discard(&self, source: String, work: BoxFuture<'static, ()>) {
        self.cleanup_hooks.lock().insert(source, work);
    }

    /// Whether a write on the memory topic concerns a durable rule.
    pub fn covers_topic(&self, topic: &TopicFilter) -> bool {
        self.topics.lock().iter().any(|covered| covered.overlaps(topic))
    }

    /// Waits until a checkpoint should be taken.
    pub async fn due(&self) {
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
