//! A backlog that no outbox has open, for counting, exporting, moving and dropping its messages.

use std::cell::RefCell;

use brooklet_connector::delivery::{TimedMessage, TimedMessages};
use brooklet_store::{SpillQueue, StoreError};

use super::{Parking, SetAside, queue_name};
use crate::checkpoint::{Checkpoints, QueueSnapshot};
use crate::error::EngineError;

/// The queue and the parked messages of one backlog. Every method blocks.
pub struct ClosedBacklog {
    name: String,
    pub(super) queue: SpillQueue<TimedMessages>,
    pub(super) parking: Parking,
}

impl ClosedBacklog {
    /// Only the holder of the transaction may open one.
    pub fn open(
        set_aside: &SetAside,
        checkpoints: &Checkpoints,
        rule: &str,
        backlog: &str,
    ) -> Result<Self, StoreError> {
        let name = queue_name(rule, backlog);
        let queue = checkpoints.pending_writes().open_queue(&name, set_aside.quota, TimedMessages::bytes, true)?;
        Ok(Self { name, queue, parking: set_aside.parking(rule, backlog) })
    }

    pub fn messages(&self) -> u64 {
        self.queue.total(TimedMessages::len) as u64 + self.parking.messages()
    }

    /// Visits the messages, each destination's in order, up to the first for which `visit` fails.
    pub(super) fn visit(&self, visit: impl Fn(TimedMessage<'_>) -> Result<(), EngineError>) -> Result<(), EngineError> {
        for destination in self.parking.destinations() {
            let mut page = self.parking.read(&destination, 0)?;
            while let Some(last) = page.ids.last() {
                page.messages.iter().try_for_each(&visit)?;
                page = self.parking.read(&destination, last + 1)?;
            }
        }
        let outcome = RefCell::new(Ok(()));
        self.queue.total(|messages| {
            if outcome.borrow().is_ok() {
                *outcome.borrow_mut() = messages.iter().try_for_each(&visit);
            }
            messages.len()
        });
        outcome.into_inner()
    }

    /// Drops all messages, and returns how many they were.
    pub(super) fn clear(&mut self) -> Result<u64, StoreError> {
        let queued: usize = std::iter::from_fn(|| self.queue.pop()).flatten().map(|messages| messages.len()).sum();
        Ok(queued as u64 + self.parking.clear()?)
    }

    /// Has the next checkpoint store the queue as it is now.
    pub(super) fn stage(&mut self, checkpoints: &Checkpoints) {
        let (image, cleanup) = self.queue.snapshot(&[], &[]);
        checkpoints.pending_writes().stage_queue(QueueSnapshot { name: self.name.clone(), image, cleanup });
    }
}
