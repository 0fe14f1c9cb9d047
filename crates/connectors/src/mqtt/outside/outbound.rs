//! Publishes the sinks' encoded messages, many at a time.
//!
//! Invariant: a message is held, across reconnects too, until the broker has acknowledged it (at
//! QoS 0, until the socket has taken it), and messages are sent and settled in their order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brooklet_broker::Message;
use brooklet_core::data::{EncodedMessages, RowError};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::wire::{Ack, FAILURE, LAST_PUBLISH_ID, Output, ServerLimits, reason};
use crate::mqtt::publishing::Publishing;
use brooklet_connector::{DeliveryProgress, Rejection};

/// Ids are given in turn, so with fewer flights than ids no two can share one.
const MAX_FLIGHTS: usize = 4_096;
const WRITE_BYTES: usize = 64 << 10;
/// How many messages may be unanswered at QoS 1 and 2 where the broker does not say. Brokers keep
/// state for QoS 2, and Mosquitto drops what is past its default of 20.
const WINDOWS: [usize; 2] = [1_024, 16];
/// MQTT 3.1.1 has no way to refuse a message but to hang up. When the broker has done that this many
/// times with the same message first in line, messages go singly; at the second count it is rejected.
const HANG_UPS_TO_SUSPECT: u8 = 2;
const HANG_UPS_TO_REJECT: u8 = 5;

/// One call's encoded messages, shared between the sink and its connection.
pub struct Job {
    pub messages: EncodedMessages,
    pub publishing: Arc<Publishing>,
    pub progress: Mutex<DeliveryProgress>,
    pub finished: Notify,
    /// The sink no longer wants what is unsent.
    pub is_abandoned: AtomicBool,
}

struct InFlightMessage {
    job: Arc<Job>,
    index: usize,
    id: u16,
    stage: Stage,
    hang_ups: u8,
}

enum Stage {
    Unsent,
    /// At QoS 0: done when the socket has taken this many bytes.
    Written(u64),
    Published,
    Released,
    Done(Option<RowError>),
}

#[derive(Default)]
pub struct Outbound {
    /// Each job with its next encoded message.
    queue: VecDeque<(Arc<Job>, usize)>,
    flights: VecDeque<InFlightMessage>,
    /// How many of the flights have gone out on this connection.
    sent: usize,
    unanswered: usize,
    /// How many of the flights must go singly.
    suspects: usize,
    last_id: u16,
    terms: ServerLimits,
    /// Whether the session is older than this connection's task. Unknown before the first connect.
    inherits_session: Option<bool>,
    /// Ticks since the broker last acknowledged anything.
    idle_ticks: u8,
}

impl Outbound {
    pub fn submit(&mut self, job: Arc<Job>) {
        let next = job.progress.lock().settled;
        self.queue.retain(|(queued, _)| !queued.is_abandoned.load(Ordering::Relaxed));
        self.queue.push_back((job, next));
    }

    pub fn needs_answer(&self) -> bool {
        self.unanswered > 0
    }

    pub fn connected(&mut self, terms: ServerLimits) {
        self.terms = terms;
        self.inherits_session = Some(terms.has_session && self.inherits_session != Some(false));
        if !terms.has_session {
            for flight in &mut self.flights {
                match flight.stage {
                    Stage::Published => flight.stage = Stage::Unsent,
                    Stage::Released => flight.stage = Stage::Done(None),
                    _ => {}
                }
            }
        }
    }

    /// `hung_up` is true where the broker ended the connection, perhaps because of a message.
    pub fn disconnected(&mut self, output: &Output, hung_up: bool) {
        self.settle(output);
        for flight in &mut self.flights {
            if let Stage::Written(end) = flight.stage {
                flight.stage = if end <= output.written { Stage::Done(None) } else { Stage::Unsent };
            }
        }
        if let Some(first) = self.flights.front_mut().filter(|_| hung_up && self.sent > 0) {
            first.hang_ups += 1;
            if first.hang_ups == HANG_UPS_TO_REJECT {
                first.stage = Stage::Done(Some(RowError::new(format!(
                    "the broker hung up on this message {HANG_UPS_TO_REJECT} times; check its limits on size and topics"
                ))));
                self.suspects = 0;
            } else if first.hang_ups >= HANG_UPS_TO_SUSPECT {
                self.suspects = self.flights.len();
            }
        }
        self.sent = 0;
        self.unanswered = 0;
        self.idle_ticks = 0;
        self.settle(output);
    }

    /// An error means that the message should be sent again, on a new connection.
    pub fn on_ack(&mut self, kind: Ack, id: u16, code: u8, output: &mut Output) -> Result<(), String> {
        const ID_IN_USE: u8 = 0x91;
        const QUOTA_EXCEEDED: u8 = 0x97;
        // Ids run in step with the flights, so the id gives the place.
        let Some(first) = self.flights.front() else { return Ok(()) };
        let ids = usize::from(LAST_PUBLISH_ID);
        let place = (usize::from(id) + ids - usize::from(first.id)) % ids;
        let Some(flight) = self.flights.get_mut(place).filter(|_| place < self.sent) else { return Ok(()) };
        self.idle_ticks = 0;
        let refusal = || format!("the broker refused a message: {}", reason(code));
        flight.stage = match (&flight.stage, kind, code) {
            (Stage::Published, Ack::Accepted | Ack::Received, ID_IN_USE | QUOTA_EXCEEDED) => return Err(refusal()),
            (Stage::Published, Ack::Accepted | Ack::Received, FAILURE..) => Stage::Done(Some(RowError::new(refusal()))),
            (Stage::Published, Ack::Accepted, _) | (Stage::Released, Ack::Completed, _) => Stage::Done(None),
            (Stage::Published, Ack::Received, _) => {
                output.ack(Ack::Released, id);
                flight.stage = Stage::Released;
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.unanswered -= 1;
        Ok(())
    }

    /// Returns how many ticks the broker has let pass without an acknowledgement that it owes.
    pub fn on_tick(&mut self, output: &Output) -> u8 {
        let is_owed = self.needs_answer() && output.waiting().is_empty();
        self.idle_ticks = if is_owed { self.idle_ticks.saturating_add(1) } else { 0 };
        self.idle_ticks
    }

    /// Settles what is done, and writes as much as the window and the socket have room for.
    pub fn pump(&mut self, output: &mut Output) {
        loop {
            while output.waiting().len() < WRITE_BYTES && self.send_next(output) {}
            if !self.settle(output) {
                return;
            }
        }
    }

    fn send_next(&mut self, output: &mut Output) -> bool {
        if self.suspects > 0 && self.sent > 0 || self.sent == self.flights.len() && !self.board() {
            return false;
        }
        let flight = &mut self.flights[self.sent];
        let qos = flight.job.publishing.qos.min(self.terms.maximum_qos);
        if qos > 0 && self.unanswered >= self.terms.receive_maximum.map_or(WINDOWS[usize::from(qos) - 1], usize::from) {
            return false;
        }
        // An earlier run may have left this id unreleased, and the broker would take the message for a repeat.
        if qos == 2 && self.inherits_session == Some(true) && matches!(flight.stage, Stage::Unsent) {
            output.ack(Ack::Released, flight.id);
        }
        match flight.stage {
            Stage::Unsent | Stage::Published => {
                flight.stage =
                    flight.publish(qos, &self.terms, output).unwrap_or_else(|error| Stage::Done(Some(error)));
            }
            Stage::Released => output.ack(Ack::Released, flight.id),
            Stage::Written(_) | Stage::Done(_) => {}
        }
        self.unanswered += usize::from(matches!(flight.stage, Stage::Published | Stage::Released));
        self.sent += 1;
        true
    }

    /// Makes a flight of the next encoded message, if there is one and there is room.
    fn board(&mut self) -> bool {
        while self.flights.len() < MAX_FLIGHTS
            && let Some((job, next)) = self.queue.front_mut()
        {
            if *next < job.messages.len() && !job.is_abandoned.load(Ordering::Relaxed) {
                self.last_id = self.last_id % LAST_PUBLISH_ID + 1;
                let job = job.clone();
                let index = std::mem::replace(next, *next + 1);
                self.flights.push_back(InFlightMessage {
                    job,
                    index,
                    id: self.last_id,
                    stage: Stage::Unsent,
                    hang_ups: 0,
                });
                return true;
            }
            self.queue.pop_front();
        }
        false
    }

    /// Returns whether any flight was done.
    fn settle(&mut self, output: &Output) -> bool {
        let is_done = |flight: &mut InFlightMessage| match flight.stage {
            Stage::Written(end) => end <= output.written,
            _ => matches!(flight.stage, Stage::Done(_)),
        };
        let before = self.flights.len();
        while let Some(InFlightMessage { job, index, stage, .. }) = self.flights.pop_front_if(is_done) {
            let mut progress = job.progress.lock();
            progress.settled = index + 1;
            if let Stage::Done(Some(error)) = stage {
                progress.rejected.push(Rejection { index, error });
            }
            drop(progress);
            if index + 1 == job.messages.len() {
                job.finished.notify_one();
            }
        }
        let done = before - self.flights.len();
        self.sent = self.sent.saturating_sub(done);
        self.suspects = self.suspects.saturating_sub(done);
        done > 0
    }
}

impl InFlightMessage {
    fn publish(&self, qos: u8, terms: &ServerLimits, output: &mut Output) -> Result<Stage, RowError> {
        let encoded = self.job.messages.get(self.index);
        let rendered = Publishing::rendered(encoded)?;
        let packet_id = if qos == 0 { 0 } else { self.id };
        let message = Message { qos, packet_id, ..self.job.publishing.message(encoded, rendered.as_ref()) };
        output.publish(message, qos > 0 && matches!(self.stage, Stage::Published), terms)?;
        Ok(if qos == 0 { Stage::Written(output.end()) } else { Stage::Published })
    }
}
