//! Durable queues: named logs of typed rows, which rules write and read at their own pace.
//!
//! Invariant: a queue ends where the last checkpoint says. Rows past that are hidden from readers and
//! cut off at the next start, and the same checkpoint holds the state and input positions of the rules
//! that wrote the rest. So a replay writes each row exactly once.

mod reader;
mod rows;
mod scan;
mod settings;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::clock::Timeline;
use brooklet_core::data::{Text, Timestamp};
use brooklet_core::settings::Limits;
use brooklet_store::{Section, Store, StoreError, Transaction};
use parking_lot::Mutex;
use reader::Position;
pub use reader::source;
pub use scan::{Scan, ScanError};
pub use settings::{Reading, Retention, Start, sink_name};
pub use stored::Queue;
use tokio::sync::Notify;

use super::Participant;

/// The logs of queues have names that start with this.
const LOG_PREFIX: &str = "queue/";

/// The queues of one engine. They take part in its checkpoints as one.
pub struct Queues {
    store: Store,
    usual_bytes: u64,
    open: Mutex<BTreeMap<Text, Arc<Queue>>>,
    /// Notified when [`Queues::sweep`] may have something new to do.
    pub stirred: Notify,
}

impl Queues {
    pub fn new(store: Store, limits: &Limits) -> Self {
        Self { store, usual_bytes: limits.queue_bytes, open: Mutex::default(), stirred: Notify::new() }
    }

    /// Blocking. Opens every queue that the store holds, which drops what no checkpoint covers.
    pub fn load(&self) -> Result<(), StoreError> {
        let names = self.store.names(Section::Queues)?;
        names.iter().try_for_each(|name| self.get(name).map(drop))?;
        let is_stray = |log: &String| log.strip_prefix(LOG_PREFIX).is_some_and(|name| self.find(name).is_none());
        self.store.log_names()?.into_iter().filter(is_stray).try_for_each(|log| self.store.remove_log(&log))
    }

    pub fn find(&self, name: &str) -> Option<Arc<Queue>> {
        self.open.lock().get(name).cloned()
    }

    /// A queue that is new is empty, and has nothing on disk yet.
    pub fn get(&self, name: &str) -> Result<Arc<Queue>, StoreError> {
        let mut open = self.open.lock();
        if let Some(queue) = open.get(name) {
            return Ok(queue.clone());
        }
        let queue = Arc::new(Queue::open(&self.store, name, self.usual_bytes)?);
        open.insert(name.into(), queue.clone());
        Ok(queue)
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.open.lock().values().cloned().collect()
    }

    /// Blocking. Nothing may read or write the queue meanwhile. Its rows go first, so that this can
    /// make room on a full disk.
    pub fn delete(&self, queue: &Queue) -> Result<(), StoreError> {
        self.open.lock().remove(queue.name());
        queue.erase()?;
        self.store.write([(Section::Queues, queue.name().to_owned(), None)])
    }

    /// Whether a checkpoint has anything to write for them.
    pub fn have_changed(&self) -> bool {
        self.open.lock().values().any(|queue| queue.has_changed())
    }

    /// Blocking. Drops the rows that retention no longer covers, and returns when more will expire.
    pub fn sweep(&self, timeline: &Timeline) -> Option<Timestamp> {
        self.all().iter().filter_map(|queue| queue.sweep(timeline)).min()
    }
}

impl Participant for Queues {
    fn snapshot(&self) {
        self.all().iter().for_each(|queue| queue.snapshot());
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.all().iter().try_for_each(|queue| queue.log().sync())
    }

    fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        self.all().iter().try_for_each(|queue| queue.write(transaction))
    }

    fn committed(&self) {
        self.all().iter().for_each(|queue| queue.committed());
        self.stirred.notify_one();
    }
}
