//! One sink's messages on a connection.
//!
//! Invariant: only the messages of the current job are sent. Those of a job that is over are *parked*, and one that
//! the sink offers again carries on where it was, so it is not published twice where that can be avoided.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use brooklet_broker::Message;
use brooklet_connector::{Connectivity, DeliveryError};
use brooklet_core::data::{EncodedMessage, RowError};
use foldhash::HashSet;
use tokio::time::Instant;

use super::Job;
use crate::mqtt::outside::wire::{Ack, Output, ServerLimits};
use crate::mqtt::publishing::Publishing;

/// The most messages of a sink that can be sent and not yet settled.
const MAX_FLIGHTS: usize = 4_096;
/// For how long, on a connection that stands, a parked message waits to be offered again.
const PARKING_TIME: Duration = Duration::from_secs(60);
const HANG_UPS_BEFORE_HINT: u32 = 2;

/// A message that has been taken up for sending.
struct Flight {
    job: Arc<Job>,
    index: usize,
    stage: Stage,
}

/// How far a message has got.
pub enum Stage {
    Unsent,
    /// At QoS 0: it is taken when the socket has taken this many bytes.
    Written(u64),
    /// The broker owes an answer on this connection.
    Awaited(Exchange),
    /// At QoS 2: the connection ended in the middle of the exchange, which the broker's session may hold.
    Interrupted(Exchange),
    Taken,
    /// The message itself is at fault.
    Rejected(RowError),
    /// The message waits, and those behind it.
    Failed(DeliveryError),
}

/// The packets that one message at QoS 1 or 2 takes.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub id: u16,
    pub qos: u8,
    /// At QoS 2: PUBREL has been sent.
    pub is_released: bool,
}

/// What one step of a lane wrote.
pub enum Sent {
    Nothing,
    /// A message at QoS 0.
    Unanswerable,
    Awaited(Exchange),
}

/// A sink as its connection sees it.
pub struct Lane {
    pub publishing: Arc<Publishing>,
    pub connectivity: Arc<Connectivity>,
    job: Option<Arc<Job>>,
    /// The index of the job's next message.
    next: usize,
    /// The job's messages from its first unsettled one up to `next`.
    flights: VecDeque<Flight>,
    parked: VecDeque<Flight>,
    parked_since: Option<Instant>,
    /// One of the flights has failed, so no more are sent.
    is_halted: bool,
    unanswered: usize,
    /// How many messages may be unanswered. It starts again at one after a failure, and grows with each answer.
    window: usize,
    /// It had messages in flight when the broker hung up, so its next one goes alone on the connection.
    pub is_suspect: bool,
    /// Hang-ups at its messages. `None` once the broker has answered one.
    hang_ups: Option<u32>,
    /// Whether it has a place among the lanes that wait to send.
    pub is_queued: bool,
}

impl Lane {
    pub fn new(publishing: Arc<Publishing>, connectivity: Arc<Connectivity>) -> Self {
        Self {
            publishing,
            connectivity,
            job: None,
            next: 0,
            flights: VecDeque::new(),
            parked: VecDeque::new(),
            parked_since: None,
            is_halted: false,
            unanswered: 0,
            window: usize::MAX,
            is_suspect: false,
            hang_ups: Some(0),
            is_queued: false,
        }
    }

    /// The QoS at which its messages go to a broker with these limits.
    pub fn qos(&self, terms: &ServerLimits) -> u8 {
        self.publishing.qos.min(terms.maximum_qos)
    }

    pub fn begin(&mut self, job: Arc<Job>, now: Instant) {
        self.park(now);
        self.next = job.settled();
        self.job = Some(job);
    }

    pub fn has_parked_too_long(&self, now: Instant) -> bool {
        !self.parked.is_empty() && self.parked_since.is_some_and(|since| now - since > PARKING_TIME)
    }

    /// Forgets the messages of earlier jobs. Returns the ids that the broker's session may still hold for them.
    pub fn forget(&mut self, now: Instant) -> Vec<u16> {
        self.park(now);
        let ids = self.interrupted_ids().collect();
        self.parked = VecDeque::new();
        self.parked_since = None;
        ids
    }

    pub fn interrupted_ids(&self) -> impl Iterator<Item = u16> {
        self.parked.iter().filter_map(|flight| match flight.stage {
            Stage::Interrupted(exchange) => Some(exchange.id),
            _ => None,
        })
    }

    pub fn can_send(&self) -> bool {
        let window = self.window.min(self.publishing.max_in_flight.unwrap_or(usize::MAX));
        let has_room = self.unanswered < window && self.flights.len() < MAX_FLIGHTS && !self.is_halted;
        has_room && self.job.as_ref().is_some_and(|job| self.next < job.messages.len() && !job.is_over())
    }

    /// The size of the next message's payload.
    pub fn next_bytes(&self) -> usize {
        self.job.as_ref().map_or(0, |job| job.messages.get(self.next).payload.len())
    }

    /// Takes up the job's next message. `free_id` is for a new exchange.
    pub fn send_next(&mut self, free_id: u16, terms: &ServerLimits, output: &mut Output) -> Sent {
        let Some(job) = self.job.clone() else { return Sent::Nothing };
        let encoded = job.messages.get(self.next);
        let place = self.parked.iter().position(|flight| flight.message() == encoded);
        let earlier = place.and_then(|place| self.parked.remove(place));
        let (stage, is_written) = match earlier.map_or(Stage::Unsent, |flight| flight.stage) {
            Stage::Unsent | Stage::Failed(_) => {
                let exchange = Exchange { id: free_id, qos: self.qos(terms), is_released: false };
                (self.publish(encoded, exchange, Attempt::First, terms, output), true)
            }
            Stage::Interrupted(exchange) if exchange.is_released => {
                output.ack(Ack::Released, exchange.id);
                (Stage::Awaited(exchange), true)
            }
            Stage::Interrupted(exchange) => (self.publish(encoded, exchange, Attempt::Repeat, terms, output), true),
            under_way => (under_way, false),
        };
        let sent = match stage {
            Stage::Awaited(exchange) if is_written => Sent::Awaited(exchange),
            Stage::Written(_) if is_written => Sent::Unanswerable,
            _ => Sent::Nothing,
        };
        self.unanswered += usize::from(matches!(sent, Sent::Awaited(_)));
        self.is_halted |= matches!(stage, Stage::Failed(_));
        self.flights.push_back(Flight { job, index: self.next, stage });
        self.next += 1;
        sent
    }

    fn publish(
        &self,
        encoded: EncodedMessage<'_>,
        exchange: Exchange,
        attempt: Attempt,
        terms: &ServerLimits,
        output: &mut Output,
    ) -> Stage {
        if self.publishing.retain && !terms.retains {
            return Stage::Failed(DeliveryError::failed(
                "the broker keeps no retained messages; set `retained` to false",
            ));
        }
        let Exchange { id, qos, .. } = exchange;
        let written = Publishing::rendered(encoded).and_then(|rendered| {
            let packet_id = if qos == 0 { 0 } else { id };
            let message = Message { qos, packet_id, ..self.publishing.message(encoded, rendered.as_ref()) };
            output.publish(message, attempt == Attempt::Repeat, terms)
        });
        match written {
            Err(error) => Stage::Rejected(error),
            Ok(()) if qos == 0 => Stage::Written(output.end()),
            Ok(()) => Stage::Awaited(exchange),
        }
    }

    /// The broker has answered the exchange with this id, which takes its message to `stage`.
    pub fn on_answer(&mut self, id: u16, stage: Stage) {
        if !matches!(stage, Stage::Awaited(_)) {
            self.unanswered -= 1;
            self.window = self.window.saturating_add(usize::from(!matches!(stage, Stage::Failed(_))));
        }
        self.is_suspect = false;
        if self.hang_ups.take().is_some() {
            self.connectivity.set_hint(None);
        }
        let is_answered = |flight: &&mut Flight| matches!(flight.stage, Stage::Awaited(exchange) if exchange.id == id);
        if let Some(flight) = self.flights.iter_mut().find(is_answered) {
            self.is_halted |= matches!(stage, Stage::Failed(_));
            flight.stage = stage;
        } else if let Some(flight) = self.parked.iter_mut().find(is_answered) {
            flight.stage = stage;
        }
    }

    /// Tells the job of the messages at its front that are done with. The socket has taken `written` bytes.
    pub fn settle(&mut self, written: u64, now: Instant) {
        while let Some(flight) = self.flights.front() {
            let refusal = match &flight.stage {
                Stage::Taken => None,
                Stage::Written(end) if *end <= written => None,
                Stage::Rejected(error) => Some(error.clone()),
                Stage::Failed(failure) => {
                    self.window = 1;
                    return self.fail(failure.clone(), now);
                }
                _ => return,
            };
            if !flight.job.settle(refusal) {
                return;
            }
            self.flights.pop_front();
        }
        self.job.take_if(|job| self.next == job.messages.len());
    }

    /// Ends the job, whose unsettled messages the sink will offer again.
    pub fn fail(&mut self, failure: DeliveryError, now: Instant) {
        if let Some(job) = &self.job {
            job.fail(failure);
        }
        self.park(now);
        self.drop_overtakers();
    }

    fn park(&mut self, now: Instant) {
        self.job = None;
        self.is_halted = false;
        if self.parked.is_empty() || !self.flights.is_empty() {
            self.parked_since = (!self.flights.is_empty()).then_some(now);
        }
        // These come first, since they were offered first.
        while let Some(flight) = self.flights.pop_back() {
            self.parked.push_front(flight);
        }
        self.parked.truncate(MAX_FLIGHTS);
    }

    /// Forgets the messages that must be sent afresh and, below QoS 2, those behind them on the same topic. These are
    /// then repeated, so that each topic ends with its latest message.
    fn drop_overtakers(&mut self) {
        let may_repeat = self.publishing.qos < 2;
        let mut overtaken = HashSet::default();
        self.parked.retain(|flight| {
            let topic = flight.message().destination;
            if matches!(flight.stage, Stage::Unsent | Stage::Failed(_)) {
                overtaken.insert(topic.to_owned());
                return false;
            }
            !(may_repeat && overtaken.contains(topic))
        });
    }

    pub fn on_connect(&mut self, terms: &ServerLimits, now: Instant) {
        // The broker may have lost a released message with the session, before passing it on.
        let is_lost = |flight: &Flight| matches!(flight.stage, Stage::Interrupted(_)) && !terms.has_session;
        self.parked.retain(|flight| !is_lost(flight));
        self.parked_since = self.parked_since.map(|_| now);
        self.report_up(terms);
    }

    pub fn report_up(&self, terms: &ServerLimits) {
        let qos = self.qos(terms);
        self.connectivity.set_degradation((qos < self.publishing.qos).then(|| {
            let risk = if qos == 0 { "be lost" } else { "repeat" };
            format!("the broker takes only QoS {qos}, so messages can {risk}; allow more there, or set `qos` to {qos}")
        }));
        self.connectivity.up();
    }

    /// The socket had taken `written` bytes.
    pub fn on_disconnect(&mut self, failure: DeliveryError, written: u64, now: Instant) {
        self.settle(written, now);
        for flight in self.flights.iter_mut().chain(&mut self.parked) {
            flight.stage = match flight.stage {
                Stage::Written(end) if end <= written => Stage::Taken,
                Stage::Awaited(exchange) if exchange.qos == 2 => Stage::Interrupted(exchange),
                Stage::Written(_) | Stage::Awaited(_) => Stage::Unsent,
                _ => continue,
            };
        }
        self.unanswered = 0;
        self.fail(failure, now);
    }

    /// One of its messages may have ended the connection. They go one at a time at first, to find out which.
    pub fn suspect(&mut self) {
        self.is_suspect = true;
        self.window = 1;
    }

    /// The broker hung up with only this lane's messages in flight.
    pub fn on_hang_up(&mut self) {
        let Some(count) = &mut self.hang_ups else { return };
        *count += 1;
        if *count == HANG_UPS_BEFORE_HINT {
            self.connectivity.set_hint(Some(format!(
                "the broker has hung up at every publish at QoS {}; if it takes only QoS 0, set `qos` to 0; \
                 otherwise check that this login may publish to the topic",
                self.publishing.qos
            )));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    Repeat,
}

impl Flight {
    fn message(&self) -> EncodedMessage<'_> {
        self.job.messages.get(self.index)
    }
}
