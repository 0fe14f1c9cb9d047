//! A backlog that no outbox has open, for counting, exporting, moving and dropping its messages.

use std::cell::RefCell;

use brooklet_connector::delivery::{TimedMessage, TimedMessages};
use brooklet_store::{SpillQueue, StoreError};

use super::{Parking, SetAside, queue_name};
use crate::checkpoint::{Checkpoints, OutputSnapshot, QueueSnapshot};
use crate::error::EngineError;

/// The queue and the parked messages of one backlog. Its methods may block.
pub struct ClosedBacklog {
    name: String,
    queue: SpillQueue<TimedMessages>,
    /// The messages in the queue.
    queued: u64,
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
        let (queue, queued) = checkpoints.pending_writes().open_outbox(&name, set_aside.quota, true)?;
        Ok(Self { name, queue, queued, parking: set_aside.parking(rule, backlog) })
    }

    pub fn messages(&self) -> u64 {
        self.queued + self.parking.messages()
    }

    /// Takes the oldest messages out of the queue. Those that cannot be read are logged, and passed over.
    pub(super) fn pop(&mut self) -> Option<TimedMessages> {
        let mut items = std::iter::from_fn(|| self.queue.pop());
        let next = items.find_map(|item| item.inspect_err(|error| tracing::error!("{error}")).ok());
        self.queued = next.as_ref().map_or(0, |messages| self.queued.saturating_sub(messages.len() as u64));
        next
    }

    pub(super) fn push_front(&mut self, messages: TimedMessages) {
        let bytes = messages.bytes();
        self.queued += messages.len() as u64;
        self.queue.push_front(messages, bytes);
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
        let queued: usize = std::iter::from_fn(|| self.pop()).map(|messages| messages.len()).sum();
        Ok(queued as u64 + self.parking.clear()?)
    }

    /// Has the next checkpoint store the queue as it is now.
    pub(super) fn stage(&mut self, checkpoints: &Checkpoints) {
        let (image, cleanup) = self.queue.snapshot(&[], &[]);
        let queue = QueueSnapshot { name: self.name.clone(), image, cleanup };
        let snapshot = OutputSnapshot { queue, participant: None, ids: None, messages: Some(self.queued) };
        checkpoints.pending_writes().stage_output(snapshot);
    }
}
