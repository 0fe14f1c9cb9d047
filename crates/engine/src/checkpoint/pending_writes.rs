//! What the next checkpoint is to write.
//!
//! Invariant: nothing leaves the pending writes until it has committed, and a read sees what is staged. So
//! a failed checkpoint costs nothing but time, and a record that has not changed is not written.

use std::hash::BuildHasher;
use std::sync::Arc;

use brooklet_connector::Participant;
use brooklet_core::data::Persist;
use brooklet_store::{Cleanup, QueueImage, Section, SpillQueue, Store, StoreError, Transaction};
use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::records::Write;

type Key = (Section, String);

pub struct QueueSnapshot {
    pub name: String,
    pub image: QueueImage,
    pub cleanup: Option<Cleanup>,
}

pub struct OutputSnapshot {
    pub queue: QueueSnapshot,
    pub participant: Option<Arc<dyn Participant>>,
    /// How far the ids of its messages have got, if they have any.
    pub ids: Option<Vec<u8>>,
}

pub struct PendingWrites {
    store: Store,
    staged: HashMap<Key, Option<Vec<u8>>>,
    /// Of the records that were read or written. The others are taken to be absent.
    digests: HashMap<Key, u64>,
    hasher: RandomState,
    cleanup: Vec<Cleanup>,
    participants: Vec<Arc<dyn Participant>>,
    /// Whether anything has changed since the last attempt to commit, and must be on disk before it is answered.
    pub has_news: bool,
}

/// The digest of a record after a commit that failed, and may have reached the disk even so.
const UNKNOWN: u64 = 0;

fn items_key(queue: &str) -> String {
    format!("{queue}#items")
}

pub fn ids_key(queue: &str) -> String {
    format!("{queue}#ids")
}

impl PendingWrites {
    pub(super) fn new(store: Store) -> Self {
        let (staged, digests, hasher, cleanup, participants) = Default::default();
        Self { store, staged, digests, hasher, cleanup, participants, has_news: false }
    }

    /// Whether a checkpoint needs a transaction even if no table has changed.
    pub(super) fn has_work(&self) -> bool {
        !self.staged.is_empty() || !self.participants.is_empty() || !self.cleanup.is_empty()
    }

    pub fn read(&mut self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let key = (section, name.to_owned());
        if let Some(staged) = self.staged.get(&key) {
            return Ok(staged.clone());
        }
        let stored = self.store.get(section, name)?;
        self.digests.extend(self.digest(stored.as_deref()).map(|digest| (key, digest)));
        Ok(stored)
    }

    fn digest(&self, value: Option<&[u8]>) -> Option<u64> {
        value.map(|value| self.hasher.hash_one(value))
    }

    /// A record that is to be deleted must have been read.
    pub fn stage(&mut self, (section, name, value): Write) {
        let key = (section, name);
        if self.digest(value.as_deref()) == self.digests.get(&key).copied() {
            self.staged.remove(&key);
        } else {
            self.staged.insert(key, value);
            self.has_news = true;
        }
    }

    /// A record has been written past the pending writes.
    pub fn overtaken(&mut self, section: Section, name: String) {
        let key = (section, name);
        self.staged.remove(&key);
        self.digests.remove(&key);
    }

    /// Opens a queue as the last snapshot left it, or else as its files are. It keeps spent segments.
    pub fn open_queue<T: Persist>(
        &mut self,
        name: &str,
        quota: u64,
        size: fn(&T) -> usize,
        is_durable: bool,
    ) -> Result<SpillQueue<T>, StoreError> {
        let Some(segments) = self.read(Section::Checkpoint, name)? else {
            return self.store.spill_queue(name, quota).map(SpillQueue::keeping_spent);
        };
        let items = self.read(Section::Checkpoint, &items_key(name))?.unwrap_or_default();
        let queue = self.store.restore_spill_queue(name, quota, &QueueImage { items, segments }, size)?;
        if !is_durable {
            [items_key(name), name.to_owned()].into_iter().for_each(|it| self.stage((Section::Checkpoint, it, None)));
            self.cleanup.retain(|cleanup| cleanup.queue() != name);
        }
        Ok(queue)
    }

    pub fn stage_queue(&mut self, QueueSnapshot { name, image, cleanup }: QueueSnapshot) {
        self.stage((Section::Checkpoint, items_key(&name), Some(image.items)));
        self.stage((Section::Checkpoint, name, Some(image.segments)));
        self.cleanup.extend(cleanup);
    }

    pub fn stage_output(&mut self, OutputSnapshot { queue, participant, ids }: OutputSnapshot) {
        ids.into_iter().for_each(|ids| self.stage((Section::Checkpoint, ids_key(&queue.name), Some(ids))));
        self.stage_queue(queue);
        participant.into_iter().for_each(|participant| self.enlist(participant));
    }

    /// For the next checkpoint that commits.
    pub(super) fn enlist(&mut self, participant: Arc<dyn Participant>) {
        if !self.participants.iter().any(|known| Arc::ptr_eq(known, &participant)) {
            self.participants.push(participant);
        }
    }

    /// Deletes the offsets and queues whose names `is_obsolete` picks.
    pub fn discard(&mut self, is_obsolete: impl Fn(&str) -> bool) -> Result<(), StoreError> {
        self.staged.retain(|(section, name), _| *section != Section::Checkpoint || !is_obsolete(name));
        self.cleanup.retain(|cleanup| !is_obsolete(cleanup.queue()));
        let stored = self.store.names(Section::Checkpoint)?.into_iter().filter(|name| is_obsolete(name));
        for name in stored {
            self.staged.insert((Section::Checkpoint, name), None);
            self.has_news = true;
        }
        Ok(())
    }

    /// While the durable rules stand still.
    pub(super) fn snapshot_participants(&self) {
        self.participants.iter().for_each(|participant| participant.snapshot());
    }

    /// Syncs whatever the records refer to, or count as delivered, and writes them.
    pub(super) fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        self.cleanup.iter().try_for_each(Cleanup::before_commit)?;
        for participant in &self.participants {
            participant.sync().map_err(StoreError::Abandoned)?;
            participant.write(transaction)?;
        }
        self.staged.iter().try_for_each(|((section, name), value)| transaction.set(*section, name, value.as_deref()))
    }

    pub(super) fn committed(&mut self) {
        for (key, value) in std::mem::take(&mut self.staged) {
            match self.digest(value.as_deref()) {
                Some(digest) => self.digests.insert(key, digest),
                None => self.digests.remove(&key),
            };
        }
        self.cleanup.drain(..).for_each(Cleanup::after_commit);
        self.participants.drain(..).for_each(|participant| participant.committed());
    }

    pub(super) fn failed(&mut self) {
        self.digests.extend(self.staged.keys().map(|key| (key.clone(), UNKNOWN)));
    }
}
