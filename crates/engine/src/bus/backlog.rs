//! A spill queue that takes every item, so that its sender can wait afterwards and lose nothing.

use std::collections::VecDeque;

use brooklet_core::data::Persist;
use brooklet_store::{Cleanup, QueueImage, Refused, SpillQueue, StoreError};

pub struct Backlog<T> {
    spill: SpillQueue<T>,
    /// What the spill queue has refused so far, with sizes. It comes after everything in there.
    overflow: VecDeque<(T, usize)>,
    disk_failure: Option<StoreError>,
}

impl<T: Persist> Backlog<T> {
    pub fn new(spill: SpillQueue<T>) -> Self {
        Self { spill, overflow: VecDeque::new(), disk_failure: None }
    }

    pub fn push(&mut self, item: T, bytes: usize) {
        self.overflow.push_back((item, bytes));
        self.spill_overflow();
    }

    pub fn push_front(&mut self, item: T, bytes: usize) {
        self.spill.push_front(item, bytes);
    }

    /// After an error, which says what was lost, the rest can still be read.
    pub fn pop(&mut self) -> Option<Result<T, StoreError>> {
        let item = self.spill.pop().or_else(|| self.overflow.pop_front().map(|(item, _)| Ok(item)));
        self.spill_overflow();
        item
    }

    /// Takes an item that the disk has failed to store, where dropping older ones could not make room for it until all
    /// that the disk holds was gone.
    pub fn take_unstorable(&mut self) -> Option<T> {
        let is_hopeless = self.disk_failure.is_some() && self.spill.has_spilled();
        self.overflow.pop_front_if(|_| is_hopeless).map(|(item, _)| item)
    }

    fn spill_overflow(&mut self) {
        while let Some((item, bytes)) = self.overflow.pop_front() {
            if let Err(refused) = self.spill.push(item, bytes) {
                self.disk_failure = if let Refused::Disk(_, error) = &refused { Some(error.clone()) } else { None };
                self.overflow.push_front((refused.into_item(), bytes));
                return;
            }
        }
        self.disk_failure = None;
    }

    pub fn len(&self) -> usize {
        self.spill.len() + self.overflow.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// True at the quota, or where the disk fails. The sender must then wait or shed.
    pub fn is_full(&self) -> bool {
        !self.overflow.is_empty()
    }

    pub fn disk_failure(&self) -> Option<&StoreError> {
        self.disk_failure.as_ref()
    }

    /// Makes what has reached the disk safe from a power cut.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.spill.sync()
    }

    /// How many segments have been popped, and are still kept.
    pub fn spent(&self) -> usize {
        self.spill.spent()
    }

    /// What has been popped so far is done with. Not for a backlog that checkpoints hold.
    pub fn release_spent(&mut self) {
        self.spill.release_spent();
    }

    /// For a checkpoint: what is queued, between the items that the caller has in hand.
    pub fn snapshot(&mut self, before: &[&T], after: &[&T]) -> (QueueImage, Option<Cleanup>) {
        let after: Vec<_> = self.overflow.iter().map(|(item, _)| item).chain(after.iter().copied()).collect();
        self.spill.snapshot(before, &after)
    }

    /// Writes everything to disk, past the quota if need be.
    pub fn persist(&mut self) -> Result<(), StoreError> {
        for (item, bytes) in self.overflow.drain(..) {
            self.spill.push_past_quota(item, bytes);
        }
        self.spill.persist()
    }
}
