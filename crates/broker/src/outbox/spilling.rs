//! The moves of an outbox's queue to disk and back.
//!
//! Invariant: the queue in memory is in the order of its numbers, and the chunks on disk belong at one place in it.

use super::{Accounting, Delivery, Outbox};
use crate::journal::Change;
use crate::spill::{CHUNK_BYTES, Move, Spilled};

impl Outbox {
    pub fn has_spilled(&self) -> bool {
        !self.spilled.chunks.is_empty()
    }

    pub fn spilled(&self) -> &Spilled {
        &self.spilled
    }

    /// Whether the delivery must wait for those on disk.
    #[inline]
    pub(super) fn is_behind_disk(&self, delivery: &Delivery) -> bool {
        self.has_spilled() && delivery.number >= self.spilled.next_number
    }

    /// The place of the chunks in the queue.
    fn disk_place(&self) -> usize {
        self.queue.partition_point(|it| self.has_spilled() && !self.is_behind_disk(it))
    }

    /// Whether new messages go to disk. That holds for a client that has returned too, until it has caught up.
    #[inline]
    fn may_spill(&self) -> bool {
        self.owner.is_some() && (self.handle.is_none() || self.has_spilled())
    }

    fn awaits_disk(&self) -> bool {
        self.handle.is_some() && self.has_spilled() && self.queue.front().is_none_or(|it| self.is_behind_disk(it))
    }

    /// Has the queue moved, if it may need that.
    #[inline]
    pub(super) fn ask_for_move(&self, accounting: &mut Accounting) {
        if self.awaits_disk() || self.may_spill() && accounting.spill.is_due(self.stored_bytes, &accounting.stats) {
            accounting.spill.ask(self.session);
        }
    }

    pub fn next_move(&self, accounting: &Accounting) -> Option<Move> {
        if self.awaits_disk() {
            return Some(Move::FromDisk { chunk: self.spilled.chunks.start });
        }
        let mut bytes = 0;
        let mut count = 0;
        let waiting = self.queue.range(self.disk_place()..);
        for delivery in waiting.clone() {
            bytes += delivery.message.weight();
            count += 1;
            if bytes > CHUNK_BYTES {
                break;
            }
        }
        let is_due = self.may_spill() && accounting.spill.is_due(bytes, &accounting.stats);
        is_due.then(|| Move::ToDisk {
            chunk: self.spilled.chunks.end,
            deliveries: waiting.take(count).cloned().collect(),
        })
    }

    /// Lets go of the deliveries that the next chunk now holds, unless some have left while it was written.
    pub fn moved_to_disk(&mut self, deliveries: &[Delivery], accounting: &mut Accounting) {
        let place = self.disk_place();
        let Some(last) = deliveries.last() else { return };
        if self.queue.get(place).is_none_or(|first| first.number != deliveries[0].number) {
            return accounting.spill.note_orphan();
        }
        self.queue.drain(place..place + deliveries.len());
        deliveries.iter().for_each(|delivery| self.let_go(delivery, accounting));
        self.spilled.chunks.end += 1;
        self.spilled.messages += deliveries.len() as u64;
        self.spilled.next_number = last.number + 1;
        self.note_spilled(accounting);
        self.book(accounting);
    }

    /// Queues what the first chunk held. Returns whether that was the last.
    pub fn moved_from_disk(&mut self, mut deliveries: Vec<Delivery>, accounting: &mut Accounting) -> bool {
        for delivery in &mut deliveries {
            self.stored_bytes += delivery.message.weight();
            if let Some(owner) = self.owner.filter(|_| delivery.terms.qos > 0) {
                accounting.journal.note_in_same_record(&delivery.message, accounting.now);
                accounting.journal.note(Change::Queued(owner, delivery.number, delivery.terms.clone()));
                delivery.is_logged = true;
            }
        }
        let behind = self.queue.split_off(self.disk_place());
        self.spilled.messages = self.spilled.messages.saturating_sub(deliveries.len() as u64);
        self.spilled.chunks.start += 1;
        self.queue.extend(deliveries.into_iter().chain(behind));

        let is_last = !self.has_spilled();
        if is_last && let lost @ 1.. = std::mem::take(&mut self.spilled.messages) {
            tracing::error!(lost, "messages that were kept on disk for an MQTT client were damaged or missing");
            accounting.stats.dropped.client_gone += lost;
        }
        self.note_spilled(accounting);
        self.pump(accounting);
        is_last
    }

    fn note_spilled(&self, accounting: &mut Accounting) {
        if let Some(owner) = self.owner {
            accounting.journal.note(Change::Spilled(owner, self.spilled.clone()));
        }
    }
}
