//! What the next checkpoint is to write.
//!
//! Invariant: nothing leaves the pending writes until it has committed, and a read sees what is staged. So
//! a failed checkpoint costs nothing but time, and a record that has not changed is not written.

use std::hash::BuildHasher;
use std::sync::Arc;

use brooklet_connector::Participant;
use brooklet_connector::delivery::TimedMessages;
use brooklet_core::data::Persist;
use brooklet_store::{Cleanup, Log, QueueImage, Section, SpillQueue, Store, StoreError, Transaction};
use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};

use crate::records::Write;
use crate::run::{is_outbox, queue_prefix};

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
    /// How many messages the queue has, where it is too long to be read for that at a start.
    pub messages: Option<u64>,
}

pub struct PendingWrites {
    store: Store,
    staged: HashMap<Key, Option<Vec<u8>>>,
    /// Of the records that were read or written. The others are taken to be absent.
    digests: HashMap<Key, u64>,
    hasher: RandomState,
    cleanup: Vec<Cleanup>,
    participants: Vec<Arc<dyn Participant>>,
    /// The addresses of the participants.
    enlisted: HashSet<usize>,
    /// The logs that hold input which the staged offsets count.
    logs: Vec<Log>,
    /// Whether anything has changed since the last attempt to commit, and must be on disk before it is answered.
    pub has_news: bool,
}

/// The digest of a record after a commit that failed, and may have reached the disk even so.
const UNKNOWN: u64 = 0;

fn items_key(queue: &str) -> String {
    format!("{queue}#items")
}

/// Names a run of steps that a rule has taken since its record of state was written.
fn steps_key(rule: &str, number: usize) -> String {
    format!("{}steps/{number}", queue_prefix(rule))
}

fn count_key(queue: &str) -> String {
    format!("{queue}#count")
}

pub fn ids_key(queue: &str) -> String {
    format!("{queue}#ids")
}

impl PendingWrites {
    pub(super) fn new(store: Store) -> Self {
        Self {
            store,
            staged: HashMap::default(),
            digests: HashMap::default(),
            hasher: RandomState::default(),
            cleanup: Vec::new(),
            participants: Vec::new(),
            enlisted: HashSet::default(),
            logs: Vec::new(),
            has_news: false,
        }
    }

    /// Whether a checkpoint needs a transaction even if no table has changed.
    pub(super) fn has_work(&self) -> bool {
        !self.staged.is_empty() || !self.participants.is_empty() || !self.cleanup.is_empty() || !self.logs.is_empty()
    }

    /// A rule's record of state comes with the steps that were added to it.
    pub fn read(&mut self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let mut record = self.read_one(section, name)?;
        let mut number = 0;
        while section == Section::RuleState
            && let Some(steps) = self.read_one(Section::Checkpoint, &steps_key(name, number))?
        {
            record.iter_mut().for_each(|record| record.extend_from_slice(&steps));
            number += 1;
        }
        Ok(record)
    }

    fn read_one(&mut self, section: Section, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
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
        if section == Section::RuleState {
            self.discard_steps(&name);
        }
        let key = (section, name);
        if self.digest(value.as_deref()) == self.digests.get(&key).copied() {
            self.staged.remove(&key);
        } else {
            self.staged.insert(key, value);
            self.has_news = true;
        }
    }

    /// Adds a run of steps to a rule's record of state. Runs are numbered from 0 since that was last staged.
    pub fn stage_steps(&mut self, rule: &str, number: usize, steps: Vec<u8>) {
        self.stage((Section::Checkpoint, steps_key(rule, number), Some(steps)));
    }

    fn discard_steps(&mut self, rule: &str) {
        for key in (0..).map(|number| (Section::Checkpoint, steps_key(rule, number))) {
            if !self.staged.contains_key(&key) && !self.digests.contains_key(&key) {
                return;
            }
            self.stage((key.0, key.1, None));
        }
    }

    /// Has `log` synced before the next commit.
    pub fn sync_first(&mut self, log: &Log) {
        if log.synced() < log.end() && !self.logs.iter().any(|known| known.is(log)) {
            self.logs.push(log.clone());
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
        let queue =
            self.store.restore_spill_queue(name, quota, &QueueImage { items, segments, has_items: true }, size)?;
        if !is_durable {
            [items_key(name), name.to_owned()].into_iter().for_each(|it| self.stage((Section::Checkpoint, it, None)));
            self.cleanup.retain(|cleanup| cleanup.queue() != name);
        }
        Ok(queue)
    }

    pub fn stage_queue(&mut self, QueueSnapshot { name, image, cleanup }: QueueSnapshot) {
        self.stage((Section::Checkpoint, items_key(&name), Some(image.items)));
        self.stage((Section::Checkpoint, name, Some(image.segments)));
        let Some(cleanup) = cleanup else { return };
        match self.cleanup.iter_mut().find(|earlier| earlier.queue() == cleanup.queue()) {
            Some(earlier) => earlier.merge(cleanup),
            None => self.cleanup.push(cleanup),
        }
    }

    /// As [`PendingWrites::open_queue`], for an outbox. Also returns how many messages it has.
    pub fn open_outbox(
        &mut self,
        name: &str,
        quota: u64,
        is_durable: bool,
    ) -> Result<(SpillQueue<TimedMessages>, u64), StoreError> {
        let stored = self.read(Section::Checkpoint, &count_key(name))?;
        let queue = self.open_queue(name, quota, TimedMessages::bytes, is_durable)?;
        if !is_durable {
            self.stage((Section::Checkpoint, count_key(name), None));
        }
        let stored = stored.and_then(|bytes| bytes.try_into().ok()).map(u64::from_le_bytes);
        let messages = stored.unwrap_or_else(|| queue.total(TimedMessages::len) as u64);
        Ok((queue, messages))
    }

    pub fn stage_output(&mut self, OutputSnapshot { queue, participant, ids, messages }: OutputSnapshot) {
        self.stage((Section::Checkpoint, count_key(&queue.name), messages.map(|count| count.to_le_bytes().to_vec())));
        ids.into_iter().for_each(|ids| self.stage((Section::Checkpoint, ids_key(&queue.name), Some(ids))));
        self.stage_queue(queue);
        participant.into_iter().for_each(|participant| self.enlist(participant));
    }

    /// For the next checkpoint that commits.
    pub(super) fn enlist(&mut self, participant: Arc<dyn Participant>) {
        if self.enlisted.insert(Arc::as_ptr(&participant).addr()) {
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
        self.logs.iter().try_for_each(Log::sync)?;
        self.cleanup.iter().try_for_each(Cleanup::before_commit)?;
        for participant in &self.participants {
            participant.sync()?;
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
        self.enlisted.clear();
        self.logs.clear();
    }

    pub(super) fn failed(&mut self) {
        self.digests.extend(self.staged.keys().map(|key| (key.clone(), UNKNOWN)));
        // If the disk is full, this may be the only room that can be had.
        self.cleanup.iter_mut().filter(|cleanup| is_outbox(cleanup.queue())).for_each(Cleanup::delete_delivered);
    }
}
