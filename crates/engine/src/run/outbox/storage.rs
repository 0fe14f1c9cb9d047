//! Where an outbox keeps its messages, and counts those that it is done with.

use std::sync::Arc;

use brooklet_connector::delivery::{NoRoom, Parked, Storage, TimedMessage, TimedMessages, Waiting};
use brooklet_core::clock::Clock;
use brooklet_core::data::RowError;
use brooklet_store::{Cleanup, QueueImage, SpillQueue, StoreError};

use super::{EXPIRED, WhenFull};
use crate::bus::Backlog;
use crate::checkpoint::Checkpoints;
use crate::run::metrics::SinkProbe;
use crate::run::worker::aside;
use crate::set_aside::{Parking, message_as_row};

/// How many delivered segments may wait for a checkpoint to delete them.
const MAX_SPENT: usize = 32;
const MAX_RECOUNTED_BATCHES: usize = 64;
const AT_LIMIT: &str = "has reached `limits.outbox_bytes` or its share of the disk";

/// The backlog and the parked messages of one action.
pub struct OutboxStorage {
    backlog: Backlog<TimedMessages>,
    /// The messages in the backlog.
    queued: usize,
    parking: Parking,
    /// Set for a durable rule.
    checkpoints: Option<Arc<Checkpoints>>,
    probe: SinkProbe,
    holds_rows: bool,
    when_full: WhenFull,
    clock: Clock,
    /// Whether any message has been done with since the last report.
    has_changed: bool,
    /// Those since the last report.
    errors: Vec<RowError>,
    /// The messages that have expired since the last report.
    expired: usize,
}

impl OutboxStorage {
    pub fn new(
        spill: SpillQueue<TimedMessages>,
        queued: usize,
        checkpoints: Option<Arc<Checkpoints>>,
        probe: SinkProbe,
        holds_rows: bool,
        when_full: WhenFull,
        clock: Clock,
    ) -> Self {
        Self {
            queued,
            backlog: Backlog::new(spill),
            parking: probe.set_aside().parking(probe.index()),
            checkpoints,
            probe,
            holds_rows,
            when_full,
            clock,
            has_changed: false,
            errors: Vec::new(),
            expired: 0,
        }
    }

    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Whether it is worth storing how many messages the backlog has, so that a start need not read them all.
    pub fn is_long(&self) -> bool {
        self.backlog.len() > MAX_RECOUNTED_BATCHES
    }

    /// In the backlog, and parked.
    pub fn messages(&self) -> u64 {
        self.queued as u64 + self.parking.messages()
    }

    pub fn parked_destinations(&self) -> Vec<String> {
        self.parking.destinations()
    }

    /// It takes them even if it is full.
    pub fn push(&mut self, messages: TimedMessages) {
        let bytes = messages.bytes();
        self.queued += messages.len();
        self.backlog.push(messages, bytes);
    }

    pub fn is_full(&self) -> bool {
        self.backlog.is_full()
    }

    /// Goes on from "the outbox".
    pub fn why_full(&self) -> String {
        match self.backlog.disk_failure() {
            Some(error) => format!("cannot grow ({error})"),
            None if self.is_full() => AT_LIMIT.to_owned(),
            None => "has reached `maxDiskCache`".to_owned(),
        }
    }

    /// Drops the oldest messages, or those that a failing disk cannot take, until the backlog is not full. Returns how many.
    pub fn shed_until_room(&mut self) -> usize {
        let mut shed = 0;
        while self.is_full() {
            let unstorable =
                self.backlog.take_unstorable().inspect(|it| self.queued = self.queued.saturating_sub(it.len()));
            shed += unstorable.or_else(|| self.pop()).map_or(0, |messages| messages.len());
        }
        self.release_spent();
        shed
    }

    /// Drops the oldest messages of the backlog, up to `count`. Returns how many.
    pub fn shed(&mut self, count: usize) -> usize {
        let mut shed = 0;
        while let Some(oldest) = (shed < count).then(|| self.pop()).flatten() {
            let dropped = oldest.len().min(count - shed);
            if dropped < oldest.len() {
                self.push_front(oldest.filtered(|index| index >= dropped));
            }
            shed += dropped;
        }
        self.release_spent();
        shed
    }

    /// `cause` goes on from "the outbox".
    pub fn note_shed(&mut self, messages: usize, cause: &str) {
        let reason = format!(
            "the outbox {cause}, so its oldest messages are dropped; raise the limit, or set the rule's `qos` to 1 to wait"
        );
        self.has_changed = true;
        self.probe.note_shed(messages, RowError::new(reason), self.clock.now());
    }

    /// For `cleanCacheAtStop`.
    pub fn discard(&mut self) {
        let parked = self.parking.clear().map_err(|error| self.fail(&error)).unwrap_or(0);
        let shed = self.shed(usize::MAX) + parked as usize;
        if shed > 0 {
            let reason = RowError::new("`cleanCacheAtStop` dropped the messages that were waiting");
            self.probe.note_shed(shed, reason, self.clock.now());
        }
    }

    /// Puts all on disk, unless a checkpoint is to.
    pub fn close(&mut self) {
        if self.checkpoints.is_none()
            && let Err(error) = aside(|| self.backlog.persist())
        {
            self.errors.push(RowError::new(format!("undelivered messages are lost: {error}")));
        }
    }

    /// Makes what has reached the disk safe from a power cut.
    pub fn sync(&mut self) {
        if let Err(error) = aside(|| self.backlog.sync()) {
            self.probe.note_errors(&[RowError::new(error)], self.clock.now());
        }
    }

    pub fn snapshot(&mut self, before: &[&TimedMessages], after: &[&TimedMessages]) -> (QueueImage, Option<Cleanup>) {
        self.backlog.snapshot(before, after)
    }

    /// Passes what has happened since the last call on to the metrics, and to the checkpoints.
    pub fn report(&mut self, waiting: Waiting) {
        if !self.errors.is_empty() {
            // The health takes an error that has the time of a loss for that loss, and not for a failed row.
            let now = self.clock.now();
            self.probe.note_expired(std::mem::take(&mut self.expired), now);
            self.probe.note_errors(&std::mem::take(&mut self.errors), now);
        }
        self.probe.note_waiting(waiting);
        match self.checkpoints.as_ref().filter(|_| std::mem::take(&mut self.has_changed)) {
            Some(checkpoints) if self.backlog.spent() > MAX_SPENT => checkpoints.hurry(),
            Some(checkpoints) => checkpoints.note_change(),
            None => {}
        }
    }

    fn release_spent(&mut self) {
        if self.checkpoints.is_none() {
            self.backlog.release_spent();
        }
    }

    fn fail(&mut self, error: &StoreError) {
        self.errors.push(RowError::new(error));
    }

    /// The error as the rule's errors and its dead letters have it, with the whole message.
    fn note_given_up(&mut self, message: TimedMessage<'_>, error: RowError) {
        let row = message_as_row(message.encoded, self.holds_rows, self.probe.set_aside().secrets());
        self.errors.push(error.of(row.view()));
        self.has_changed = true;
    }
}

impl Storage for OutboxStorage {
    fn pop(&mut self) -> Option<TimedMessages> {
        loop {
            match self.backlog.pop() {
                Some(Ok(messages)) => {
                    self.queued = self.queued.saturating_sub(messages.len());
                    return Some(messages);
                }
                Some(Err(error)) => self.fail(&error),
                None => {
                    // What is still counted was on a part of the disk that could not be read.
                    if let lost @ 1.. = std::mem::take(&mut self.queued) {
                        let reason = RowError::new("messages that waited on the disk cannot be read, and are lost");
                        self.probe.note_shed(lost, reason, self.clock.now());
                    }
                    return None;
                }
            }
        }
    }

    fn push_front(&mut self, messages: TimedMessages) {
        let bytes = messages.bytes();
        self.queued += messages.len();
        self.backlog.push_front(messages, bytes);
    }

    fn release(&mut self) {
        self.release_spent();
    }

    fn park(&mut self, message: TimedMessage<'_>) -> Result<(), NoRoom> {
        while self.parking.is_full() && self.when_full != WhenFull::Wait {
            match self.parking.shed() {
                Ok(shed @ 1..) => self.note_shed(shed as usize, &format!("{AT_LIMIT} while a destination is down")),
                Ok(0) | Err(_) => break,
            }
        }
        if self.parking.is_full() || self.parking.is_backed_up() {
            return Err(NoRoom);
        }
        self.parking.push(message);
        self.has_changed = true;
        Ok(())
    }

    fn parked(&mut self, destination: &str) -> Option<Parked> {
        self.parking.read(destination, 0).map_err(|error| self.fail(&error)).ok()
    }

    /// A message that cannot be removed is only delivered again.
    fn unpark(&mut self, destination: &str, ids: &[u64]) {
        if let Err(error) = self.parking.remove(destination, ids) {
            self.fail(&error);
        }
    }

    fn set_aside(&mut self, message: TimedMessage<'_>, error: &RowError) -> Result<(), NoRoom> {
        self.probe.set_aside().keep_message(self.probe.index(), message, self.holds_rows, error, self.clock.now())?;
        self.probe.note_set_aside(1);
        self.note_given_up(message, error.clone());
        Ok(())
    }

    fn note_sent(&mut self, messages: usize) {
        if messages > 0 {
            self.probe.note_sent(messages);
            self.has_changed = true;
        }
    }

    fn note_expired(&mut self, message: TimedMessage<'_>) {
        self.expired += 1;
        self.note_given_up(message, RowError::new(EXPIRED));
    }

    fn note_complaints(&mut self, complaints: &[RowError]) {
        self.errors.extend_from_slice(complaints);
    }
}
