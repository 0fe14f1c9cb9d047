//! The acknowledgements that are owed to the broker, and how much input waits for the streams.
//!
//! Messages that were read together share a [`Ticket`], which each of their streams holds until it
//! has handed on the rows. Invariant: an acknowledgement goes out only when its ticket, and every
//! earlier one, has been let go.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::wire::{Ack, Output, Publish};

/// With this much waiting, the connection stops reading, unless it needs an answer.
pub const PAUSE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    is_spoiled: AtomicBool,
    /// There are acknowledgements to send, or there is room to read again.
    pub eased: Notify,
}

pub struct Ticket {
    backlog: Arc<Backlog>,
    bytes: usize,
    has_acks: bool,
}

impl Ticket {
    /// Acknowledgements go in order, so none more can be sent on this connection.
    pub fn poison(&self) {
        self.backlog.is_spoiled.fetch_or(self.has_acks, Ordering::SeqCst);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let before = self.backlog.bytes.fetch_sub(self.bytes, Ordering::AcqRel);
        if self.has_acks || before >= PAUSE_BYTES {
            self.backlog.eased.notify_one();
        }
    }
}

#[derive(Default)]
pub struct PendingAcks {
    pub backlog: Arc<Backlog>,
    owed: VecDeque<(Ack, u16)>,
    /// Each ticket, with what `noted` was when it was issued.
    tickets: VecDeque<(Weak<Ticket>, u64)>,
    /// How many acknowledgements have ever been owed.
    pub noted: u64,
    ticketed: u64,
}

impl PendingAcks {
    pub fn backlog_bytes(&self) -> usize {
        self.backlog.bytes.load(Ordering::Acquire)
    }

    /// How many of those `noted` are owed no longer.
    pub fn paid(&self) -> u64 {
        self.noted - self.owed.len() as u64
    }

    pub fn owe(&mut self, publish: &Publish) {
        if publish.qos > 0 {
            self.owed.push_back((if publish.qos == 1 { Ack::Accepted } else { Ack::Received }, publish.id));
            self.noted += 1;
        }
    }

    /// A ticket for what has come to be owed since the last, and for `bytes` of input.
    pub fn issue(&mut self, bytes: usize) -> Arc<Ticket> {
        self.backlog.bytes.fetch_add(bytes, Ordering::AcqRel);
        let has_acks = self.ticketed < self.noted;
        let ticket = Arc::new(Ticket { backlog: self.backlog.clone(), bytes, has_acks });
        if has_acks {
            self.tickets.push_back((Arc::downgrade(&ticket), self.noted));
            self.ticketed = self.noted;
        }
        ticket
    }

    pub fn needs_ticket(&self) -> bool {
        self.ticketed < self.noted
    }

    pub fn is_spoiled(&self) -> bool {
        self.backlog.is_spoiled.load(Ordering::SeqCst)
    }

    pub fn pay(&mut self, output: &mut Output) {
        while let Some((_, noted)) = self.tickets.pop_front_if(|(ticket, _)| ticket.strong_count() == 0) {
            // Pairs with the release of the ticket, which comes after any spoiling.
            fence(Ordering::Acquire);
            if self.is_spoiled() {
                return;
            }
            let count = noted.saturating_sub(self.paid()) as usize;
            self.owed.drain(..count).for_each(|(kind, id)| output.ack(kind, id));
        }
    }

    /// Packet ids mean nothing on the next connection. The tickets stay, so that a message that is
    /// sent again is not acknowledged before its first copy has been handed on.
    pub fn forget(&mut self) {
        self.owed.clear();
        self.backlog.is_spoiled.store(false, Ordering::SeqCst);
    }
}
