//! The messages of a templated sink's destinations that wait by themselves, with a list for each destination.

use std::sync::Arc;

use brooklet_connector::delivery::{Parked, TimedMessage, TimedMessages};
use brooklet_core::data::{StateReader, StateWriter};
use brooklet_store::StoreError;

use super::lists::{Importance, Lists};

/// The parked messages of one backlog. Only one may be open for it at a time.
pub struct Parking {
    lists: Arc<Lists>,
    /// A list's name is this and its destination.
    prefix: String,
    quota: u64,
    messages: u64,
    bytes: u64,
    /// The most that it has held before a push. It can hold as much again without the file growing.
    most_bytes: u64,
}

impl Parking {
    pub(super) fn open(lists: Arc<Lists>, prefix: String, quota: u64) -> Self {
        let sizes = lists.sizes(&prefix);
        let messages = sizes.iter().map(|(_, size)| size.entries).sum();
        let bytes = sizes.iter().map(|(_, size)| size.bytes).sum();
        Self { lists, prefix, quota, messages, bytes, most_bytes: bytes }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn destinations(&self) -> Vec<String> {
        self.lists.sizes(&self.prefix).iter().map(|(list, _)| list[self.prefix.len()..].to_owned()).collect()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.quota || (self.bytes > self.most_bytes && !self.lists.has_disk_room())
    }

    /// Whether the disk is slower than the messages come, or is failing.
    pub fn is_backed_up(&self) -> bool {
        self.lists.is_backed_up()
    }

    pub fn push(&mut self, message: TimedMessage<'_>) {
        self.most_bytes = self.most_bytes.max(self.bytes);
        let mut into = StateWriter::default();
        into.put(&TimedMessages::from_iter([message]));
        self.bytes += self.lists.push(&self.list(message.encoded.destination), into.into_bytes(), Importance::Vital);
        self.messages += 1;
    }

    /// A page of a destination's messages, from the id `from` on.
    pub fn read(&self, destination: &str, from: u64) -> Result<Parked, StoreError> {
        let mut parked = Parked::default();
        for (id, entry) in self.lists.read(&self.list(destination), from)? {
            let only: TimedMessages = StateReader::new(&entry).get().map_err(|it| self.lists.damaged(&it))?;
            for message in only.iter() {
                parked.messages.push(message);
                parked.ids.push(id);
            }
        }
        Ok(parked)
    }

    /// Returns how many of them were there.
    pub fn remove(&mut self, destination: &str, ids: &[u64]) -> Result<u64, StoreError> {
        let gone = self.lists.remove(&self.list(destination), ids)?;
        self.messages = self.messages.saturating_sub(gone.entries);
        self.bytes = self.bytes.saturating_sub(gone.bytes);
        Ok(gone.entries)
    }

    /// Drops some of the oldest messages of the destination that has the most. Returns how many.
    pub fn shed(&mut self) -> Result<u64, StoreError> {
        let Some((list, size)) = self.lists.sizes(&self.prefix).into_iter().max_by_key(|(_, size)| size.bytes) else {
            return Ok(0);
        };
        let share = (size.entries / 16).max(1) as usize;
        let ids = Vec::from_iter(self.lists.read(&list, 0)?.into_iter().map(|(id, _)| id).take(share));
        self.remove(&list[self.prefix.len()..], &ids)
    }

    /// Drops all, and returns how many they were. It blocks.
    pub fn clear(&mut self) -> Result<u64, StoreError> {
        self.lists.sizes(&self.prefix).iter().try_for_each(|(list, _)| self.lists.clear(list).map(drop))?;
        self.bytes = 0;
        Ok(std::mem::take(&mut self.messages))
    }

    fn list(&self, destination: &str) -> String {
        format!("{}{destination}", self.prefix)
    }
}
