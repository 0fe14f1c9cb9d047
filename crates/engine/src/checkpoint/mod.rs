//! One checkpoint for the whole engine, so that a crash costs durable rules nothing.
//!
//! Invariant: what the disk holds of the durable rules is how they all stood at one instant: their
//! sources' offsets, queued input, operator state, undelivered output and tables. A checkpoint is
//! taken in a transaction, so it never sees half of a start, stop or update.

mod cadence;
mod checkpointer;
mod pause;
mod pending_writes;
mod scope;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brooklet_connector::{BoxFuture, Participant};
use brooklet_core::data::{Text, Timestamp};
use brooklet_core::topic::TopicFilter;
use brooklet_store::{Store, Strictness};
use cadence::Cadence;
pub use cadence::Urgency;
pub use checkpointer::Checkpointer;
use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
pub use pause::{EndedRules, PausedRules, pause};
pub use pending_writes::{OutputSnapshot, PendingWrites, QueueSnapshot, ids_key};
pub use scope::{Demand, Durability};
use tokio::sync::RwLock;

/// How long a change waits for a checkpoint where output waits for that. With the write it keeps within a second.
pub const OUTPUT_INTERVAL: Duration = Duration::from_millis(400);

/// What durable rules and their sources share with whoever takes a checkpoint.
pub struct Checkpoints {
    /// Shut for a snapshot. Sources pass it with each batch.
    gate: Arc<RwLock<()>>,
    /// Only the holder of the transaction uses it.
    pending_writes: Mutex<PendingWrites>,
    cadence: Cadence,
    /// The memory topics on which a write concerns a durable rule.
    topics: Mutex<Vec<TopicFilter>>,
    /// The durable rules that write to a table.
    table_writers: Mutex<HashSet<Text>>,
    /// That of each durable source, by its name.
    strictness: Mutex<HashMap<String, Strictness>>,
    /// The sources that have closed with no rule to keep their input for.
    abandoned_sources: Mutex<BTreeSet<String>>,
    health: Mutex<CheckpointHealth>,
    /// Whether `health` has a failure, for the sources to read.
    is_failing: Arc<AtomicBool>,
    /// Those that have asked to join the next checkpoint.
    enlisted: Mutex<Vec<Arc<dyn Participant>>>,
    /// What closed sources have left to be done after the next checkpoint.
    after_commit_hooks: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// What each closed source, by its name, has left to be done once its place is discarded.
    cleanup_hooks: Mutex<BTreeMap<String, BoxFuture<'static, ()>>>,
    /// Has the program's allocator give back what has been freed.
    release_memory: OnceLock<fn()>,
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
            cadence: Cadence::default(),
            topics: Mutex::default(),
            table_writers: Mutex::default(),
            strictness: Mutex::default(),
            abandoned_sources: Mutex::default(),
            health: Mutex::default(),
            is_failing: Arc::default(),
            enlisted: Mutex::default(),
            after_commit_hooks: Mutex::default(),
            cleanup_hooks: Mutex::default(),
            release_memory: OnceLock::new(),
        }
    }

    pub fn release_memory_with(&self, release: fn()) {
        self.release_memory.get_or_init(|| release);
    }

    /// A checkpoint is the last work after a burst. An allocator gives memory back only while it is used, so without
    /// this an idle server would keep all that the burst and the checkpoint have freed.
    fn release_memory_if_quiet(&self) {
        if let Some(release) = self.release_memory.get().filter(|_| self.cadence.is_quiet()) {
            release();
        }
    }

    /// Has a checkpoint follow a change. Without such a call there is none.
    #[inline]
    pub fn note(&self, urgency: Urgency) {
        self.cadence.note(urgency);
    }

    /// Something has left a rule or an outbox, so a checkpoint is to follow within about a second.
    #[inline]
    pub fn note_change(&self) {
        self.note(Urgency::Output);
    }

    pub fn hurry(&self) {
        self.note(Urgency::Now);
    }

    /// Has `participant` join the next checkpoint whose rules pause after this call. Any task may call it.
    pub fn enlist(&self, participant: Arc<dyn Participant>) {
        let mut enlisted = self.enlisted.lock();
        if !enlisted.iter().any(|known| Arc::ptr_eq(known, &participant)) {
            enlisted.push(participant);
        }
        self.note_change();
    }

    /// What the source of that name does when the disk fails. It follows the rules that read the source.
    pub fn strictness_of(&self, source: &str) -> Strictness {
        let mut known = self.strictness.lock();
        known.entry(source.to_owned()).or_insert_with(|| Strictness::new(false, self.is_failing.clone())).clone()
    }

    /// Has the log and the offset of a closed source deleted when the transaction ends, unless it is claimed again.
    pub fn abandon_source(&self, source: &str) {
        self.abandoned_sources.lock().insert(source.to_owned());
    }

    pub fn claim_source(&self, source: &str) {
        self.abandoned_sources.lock().remove(source);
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
        self.cadence.due().await;
    }
}
