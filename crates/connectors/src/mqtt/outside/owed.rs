//! The acknowledgements that a durable stream holds back until its log is synced.

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_connector::input_log::InputLog;
use brooklet_core::clock::Clock;
use brooklet_store::{AckPacing, Log};

use super::pending_acks::Ticket;
use super::stream::Delivery;

/// The tickets of logged messages. Letting go of one acknowledges its messages.
pub(super) struct OwedAcks {
    log: Log,
    /// Each with the position after its rows.
    tickets: VecDeque<(u64, Arc<Ticket>)>,
    /// A broker sends only so many messages unacknowledged, and then waits as any publisher may.
    pacing: AckPacing,
    /// Follows the runtime's timer.
    clock: Clock,
}

impl OwedAcks {
    pub fn new(log: Log) -> Self {
        let clock = Clock::virtual_from(0);
        Self { log, tickets: VecDeque::new(), pacing: AckPacing::new(clock.now()), clock }
    }

    pub fn is_empty(&self) -> bool {
        self.tickets.is_empty()
    }

    /// Empties `run`, whose rows have just been logged, and asks for the sync that it needs.
    pub fn add(&mut self, run: &mut Vec<Delivery>) {
        let end = self.log.end();
        let before = self.tickets.len();
        let owing = run.drain(..).filter(|delivery| delivery.messages.iter().any(|message| message.qos > 0));
        self.tickets.extend(owing.filter_map(|delivery| Some((end, delivery.ticket?))));
        if self.tickets.len() == before {
            return;
        }
        self.pacing.note_message(self.clock.now());
        if self.pacing.is_waiting() { self.log.hurry(end) } else { self.log.sync_soon(end) }
    }

    /// Waits until the oldest messages can be acknowledged, or must be left for the broker to send again. Cancel-safe.
    pub async fn settle_next(&mut self, input: &InputLog) {
        let Some(&(position, _)) = self.tickets.front() else { return };
        let is_stored = input.stored(&self.log, position).await;
        let settled = position.max(self.log.synced());
        while let Some((_, ticket)) = self.tickets.pop_front_if(|(position, _)| *position <= settled) {
            if !is_stored {
                ticket.poison();
            }
        }
        if self.tickets.is_empty() {
            self.pacing.note_answered(self.clock.now());
        }
    }
}
