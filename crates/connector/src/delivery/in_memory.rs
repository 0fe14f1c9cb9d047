//! An outbox that keeps everything in memory, for tests of the policy and of transports under it.

use std::collections::{BTreeMap, VecDeque};

use brooklet_core::clock::Clock;
use brooklet_core::data::RowError;

use super::{DeliverySettings, NoRoom, Parked, Policy, Step, Storage, TimedMessage, TimedMessages};
use crate::Transport;

/// A policy with its storage.
pub struct MemoryOutbox {
    pub policy: Policy,
    pub storage: MemoryStorage,
    /// The payloads that were tried out of their turn.
    pub probes: Vec<Vec<u8>>,
}

/// Keeps the messages that wait, and the payloads of those that were given up.
#[derive(Default)]
pub struct MemoryStorage {
    pub backlog: VecDeque<TimedMessages>,
    parked: BTreeMap<u64, TimedMessages>,
    next_id: u64,
    pub sent: usize,
    pub set_aside: Vec<Vec<u8>>,
    /// How many messages can be set aside. `None` for any number.
    pub room: Option<usize>,
    pub expired: Vec<Vec<u8>>,
}

impl MemoryOutbox {
    pub fn new(settings: DeliverySettings, clock: Clock) -> Self {
        let mut storage = MemoryStorage::default();
        Self { policy: Policy::new(settings, clock, Vec::new(), &mut storage), storage, probes: Vec::new() }
    }

    pub fn waiting(&self) -> usize {
        let stored = self.storage.backlog.iter().map(TimedMessages::len).sum::<usize>() + self.storage.parked.len();
        self.policy.waiting(stored as u64).messages as usize
    }

    /// Runs one attempt, or one pause. Returns false where nothing waits.
    pub async fn step(&mut self, transport: &mut dyn Transport) -> bool {
        let step = self.policy.next_step(&mut self.storage);
        self.pass_on_withdrawal(transport);
        match step {
            Step::Deliver(mut attempt) => {
                if attempt.offset > 0 {
                    self.probes.push(attempt.messages.get(0).encoded.payload.to_vec());
                }
                let outcome = attempt.run(transport).await;
                self.policy.finish(attempt, outcome, &mut self.storage);
                self.pass_on_withdrawal(transport);
            }
            Step::Wait(Some(until)) => tokio::time::sleep_until(until).await,
            Step::Wait(None) => return false,
        }
        true
    }

    fn pass_on_withdrawal(&mut self, transport: &mut dyn Transport) {
        if self.policy.take_withdrawal() {
            transport.withdraw();
        }
    }
}

impl Storage for MemoryStorage {
    fn pop(&mut self) -> Option<TimedMessages> {
        self.backlog.pop_front()
    }

    fn push_front(&mut self, messages: TimedMessages) {
        self.backlog.push_front(messages);
    }

    fn release(&mut self) {}

    fn park(&mut self, message: TimedMessage<'_>) -> Result<(), NoRoom> {
        self.parked.insert(self.next_id, TimedMessages::from_iter([message]));
        self.next_id += 1;
        Ok(())
    }

    fn parked(&mut self, destination: &str) -> Option<Parked> {
        let all = self.parked.iter().map(|(&id, only)| (id, only.get(0)));
        let (ids, messages): (Vec<_>, Vec<_>) = all.filter(|(_, it)| it.encoded.destination == destination).unzip();
        Some(Parked { messages: messages.into_iter().collect(), ids })
    }

    fn unpark(&mut self, _destination: &str, ids: &[u64]) {
        for id in ids {
            self.parked.remove(id).expect("only a parked message is unparked");
        }
    }

    fn set_aside(&mut self, message: TimedMessage<'_>, _error: &RowError) -> Result<(), NoRoom> {
        if self.room.is_some_and(|room| self.set_aside.len() >= room) {
            return Err(NoRoom);
        }
        self.set_aside.push(message.encoded.payload.to_vec());
        Ok(())
    }

    fn note_sent(&mut self, messages: usize) {
        self.sent += messages;
    }

    fn note_expired(&mut self, message: TimedMessage<'_>) {
        self.expired.push(message.encoded.payload.to_vec());
    }

    fn note_complaints(&mut self, _complaints: &[RowError]) {}
}
