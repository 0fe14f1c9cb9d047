//! Publishes the sinks' messages, many at a time, and says what each answer of the broker means for them.
//!
//! Invariant: a message is settled only when the broker has acknowledged it (at QoS 0, when the socket has taken it),
//! or when it is itself at fault. Any other outcome fails its sink's job, and the engine decides what comes next.

mod job;
mod lane;
mod pace;
#[cfg(test)]
mod tests;
mod watchdog;

use std::collections::VecDeque;
use std::sync::Arc;

use brooklet_connector::{Connectivity, DeliveryError, DeliveryErrorKind};
use brooklet_core::data::RowError;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

pub use self::job::Job;
use self::lane::{Exchange, Lane, Sent, Stage};
use self::pace::Pace;
use self::watchdog::{Alarm, Watchdog};
use super::error::{Cause, LinkError, Reason};
use super::pool::MemberId;
use super::wire::{Ack, LAST_PUBLISH_ID, Output, ServerLimits};
use crate::mqtt::config::Version;
use crate::mqtt::publishing::Publishing;

const WRITE_BYTES: usize = 64 << 10;
/// How many messages may be unanswered where neither the broker nor `maxInflight` says.
const WINDOW: usize = 1_024;
/// Mosquitto discards QoS 2 messages past its window, though it acknowledges them, and 3.1.1 cannot ask for its size.
const V3_QOS_2_WINDOW: usize = 1;

/// An exchange in which the broker owes the next packet.
struct Awaited {
    exchange: Exchange,
    sink: MemberId,
    bytes: usize,
    /// Nothing else is sent until it is answered.
    is_alone: bool,
}

/// The sending side of a connection, which outlives its sockets.
pub struct Outbound {
    version: Version,
    lanes: HashMap<MemberId, Lane>,
    /// The lanes that may have something to send. They take turns, so that a backlog does not hold up an alarm.
    ready: VecDeque<MemberId>,
    /// The lanes that wait for room among the exchanges at QoS 2.
    waiting_at_qos_2: Vec<MemberId>,
    /// In the order of their last packets.
    awaited: VecDeque<Awaited>,
    awaited_at_qos_2: usize,
    /// The lanes with messages at QoS 0 that the socket has yet to take, each with where its message ends.
    unwritten: VecDeque<(u64, MemberId)>,
    ids: PacketIds,
    /// The ids of exchanges that no sink will finish, which take up room in the broker's session.
    orphans: Vec<u16>,
    link: LinkState,
    /// Whether the session is older than this connection's task. Unknown before the first connect.
    inherits_session: Option<bool>,
    pace: Pace,
    watchdog: Watchdog,
}

enum LinkState {
    /// Jobs wait for the outcome of the next attempt.
    Connecting,
    Up(ServerLimits),
    /// The last attempt failed.
    Down(DeliveryError),
}

impl Outbound {
    pub fn new(version: Version) -> Self {
        Self {
            version,
            lanes: HashMap::default(),
            ready: VecDeque::new(),
            waiting_at_qos_2: Vec::new(),
            awaited: VecDeque::new(),
            awaited_at_qos_2: 0,
            unwritten: VecDeque::new(),
            ids: PacketIds::default(),
            orphans: Vec::new(),
            link: LinkState::Connecting,
            inherits_session: None,
            pace: Pace::default(),
            watchdog: Watchdog::default(),
        }
    }

    pub fn join(&mut self, sink: MemberId, publishing: Arc<Publishing>, connectivity: Arc<Connectivity>) {
        let lane = Lane::new(publishing, connectivity);
        match &self.link {
            LinkState::Connecting => {}
            LinkState::Up(terms) => lane.report_up(terms),
            LinkState::Down(failure) => lane.connectivity.down(failure),
        }
        self.lanes.insert(sink, lane);
    }

    pub fn leave(&mut self, sink: MemberId, now: Instant) {
        self.withdraw(sink, now);
        self.lanes.remove(&sink);
    }

    /// The sink will not offer its unsettled messages again.
    pub fn withdraw(&mut self, sink: MemberId, now: Instant) {
        if let Some(lane) = self.lanes.get_mut(&sink) {
            self.orphans.extend(lane.forget(now));
        }
    }

    /// The job takes the place of any earlier one of its sink.
    pub fn submit(&mut self, sink: MemberId, job: Arc<Job>, now: Instant) {
        let Some(lane) = self.lanes.get_mut(&sink) else { return };
        match &self.link {
            LinkState::Down(failure) => return job.fail(failure.clone()),
            LinkState::Up(_) if lane.has_parked_too_long(now) => self.orphans.extend(lane.forget(now)),
            _ => {}
        }
        lane.begin(job, now);
        self.wake(sink);
    }

    pub fn needs_answer(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn connected(&mut self, terms: ServerLimits, now: Instant) {
        self.link = LinkState::Up(terms);
        self.inherits_session = Some(terms.has_session && self.inherits_session != Some(false));
        if !terms.has_session {
            self.orphans.clear();
        }
        self.lanes.values_mut().for_each(|lane| lane.on_connect(&terms, now));
        self.ids.in_use = self.lanes.values().flat_map(Lane::interrupted_ids).collect();
    }

    pub fn cannot_connect(&mut self, reason: &str, now: Instant) {
        let failure = DeliveryError::unreachable(reason);
        for lane in self.lanes.values_mut() {
            lane.connectivity.down(reason);
            lane.fail(failure.clone(), now);
        }
        self.link = LinkState::Down(failure);
    }

    /// Fails every job. `reason` is `error` as users are shown it, and the socket had taken `written` bytes.
    pub fn disconnected(&mut self, error: &LinkError, reason: &str, written: u64, now: Instant) {
        let cause = cause_of(error);
        let involved: HashSet<MemberId> = self.awaited.iter().map(|awaited| awaited.sink).collect();
        let kind = match cause {
            Cause::Quota => DeliveryErrorKind::Busy,
            // Where several sinks had messages in flight, a failure must not count against any of them.
            Cause::Message | Cause::Unknown if involved.len() == 1 => DeliveryErrorKind::Failed,
            _ => DeliveryErrorKind::Unreachable,
        };
        let culprit = self.awaited.front().filter(|_| cause == Cause::Message && self.awaited.len() == 1);
        let is_hang_up = kind == DeliveryErrorKind::Failed && !matches!(error, LinkError::Unacknowledged(_));
        for (sink, lane) in &mut self.lanes {
            let is_involved = involved.contains(sink);
            if let Some(culprit) = culprit.filter(|_| is_involved) {
                lane.on_answer(culprit.exchange.id, Stage::Rejected(RowError::new(error)));
            } else if is_involved && cause != Cause::Connection {
                lane.suspect();
            }
            if is_involved && is_hang_up {
                lane.on_hang_up();
            }
            // After a rejection the first unsettled message is another one, which has done nothing wrong.
            let kind = if is_involved && culprit.is_none() { kind } else { DeliveryErrorKind::Unreachable };
            lane.connectivity.down(reason);
            lane.on_disconnect(DeliveryError::new(kind, reason), written, now);
        }
        if cause == Cause::Quota {
            self.pace.on_overload(now);
        }
        self.ready.extend(self.waiting_at_qos_2.drain(..));
        self.awaited.clear();
        self.awaited_at_qos_2 = 0;
        self.unwritten.clear();
        self.watchdog.on_disconnect();
        self.link = LinkState::Connecting;
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP. One that is not owed does no harm.
    pub fn on_ack(&mut self, kind: Ack, id: u16, reason: Reason, output: &mut Output, now: Instant) {
        let is_owed = |it: &Awaited| it.exchange.id == id && it.exchange.is_released == (kind == Ack::Completed);
        let Some(place) = self.awaited.iter().position(is_owed) else { return };
        let Some(Awaited { exchange, sink, .. }) = self.awaited.remove(place) else { return };
        if place == 0 {
            self.watchdog.on_answer(now);
        }
        let stage = match kind {
            Ack::Accepted | Ack::Received if reason.is_failure() => self.on_refusal(reason, now),
            Ack::Received => Stage::Awaited(Exchange { is_released: true, ..exchange }),
            _ => {
                self.pace.on_taken(now);
                Stage::Taken
            }
        };
        if let Stage::Awaited(exchange) = stage {
            output.ack(Ack::Released, id);
            self.awaited.push_back(Awaited { exchange, sink, bytes: 0, is_alone: false });
        } else {
            self.ids.in_use.remove(&id);
            self.awaited_at_qos_2 -= usize::from(exchange.qos == 2);
            self.ready.extend(self.waiting_at_qos_2.drain(..));
        }
        if let Some(oldest) = self.awaited.front() {
            self.watchdog.watch(oldest.bytes, now);
        }
        if let Some(lane) = self.lanes.get_mut(&sink) {
            lane.on_answer(id, stage);
            lane.settle(output.written, now);
        }
        self.wake(sink);
    }

    fn on_refusal(&mut self, reason: Reason, now: Instant) -> Stage {
        let refusal = format!("the broker refused a message: {reason}");
        match reason.cause() {
            Cause::Message => Stage::Rejected(RowError::new(refusal)),
            Cause::Quota => {
                self.pace.on_overload(now);
                Stage::Failed(DeliveryError::busy(refusal))
            }
            Cause::Connection | Cause::Unknown => Stage::Failed(DeliveryError::failed(refusal)),
        }
    }

    pub fn on_pong(&mut self, number: u64, now: Instant) {
        self.watchdog.on_pong(number, now);
    }

    /// When to call [`Outbound::on_deadline`] and [`Outbound::pump`]. `last_heard` is when the link last showed life.
    pub fn deadline(&self, last_heard: Instant, now: Instant) -> Option<Instant> {
        let alarm = self.watchdog.next_alarm(last_heard).map(|(due, _)| due);
        let next_send = self.pace.wait_until(now).filter(|_| !self.ready.is_empty());
        alarm.into_iter().chain(next_send).min()
    }

    /// An error means that the connection is to be given up. MQTT 5 lets a message be sent again only on a new one.
    pub fn on_deadline(&mut self, output: &mut Output, last_heard: Instant, now: Instant) -> Result<(), LinkError> {
        let Some((_, alarm)) = self.watchdog.next_alarm(last_heard).filter(|(due, _)| *due <= now) else {
            return Ok(());
        };
        let error = match alarm {
            Alarm::Overdue => {
                output.ping();
                self.watchdog.on_ping(output.pings, now);
                return Ok(());
            }
            Alarm::Stalled(silence) => LinkError::Silent(silence),
            Alarm::Discarded => LinkError::Unacknowledged(self.awaited.len()),
        };
        self.watchdog.on_given_up();
        Err(error)
    }

    /// Settles what the socket has taken, and writes as much as the windows, the pace and the socket allow.
    pub fn pump(&mut self, output: &mut Output, now: Instant) {
        let LinkState::Up(terms) = self.link else { return };
        for id in self.orphans.drain(..) {
            output.ack(Ack::Released, id);
            self.ids.in_use.remove(&id);
        }
        while let Some((_, sink)) = self.unwritten.pop_front_if(|(end, _)| *end <= output.written) {
            if let Some(lane) = self.lanes.get_mut(&sink) {
                lane.settle(output.written, now);
            }
            self.wake(sink);
        }
        while output.waiting().len() < WRITE_BYTES && self.may_send(now) && self.take_turn(&terms, output, now) {}
    }

    fn may_send(&self, now: Instant) -> bool {
        let is_one_alone = self.awaited.front().is_some_and(|awaited| awaited.is_alone);
        !is_one_alone && !self.watchdog.is_overdue() && self.pace.wait_until(now).is_none()
    }

    /// Lets the next lane send one message. False if all must wait.
    fn take_turn(&mut self, terms: &ServerLimits, output: &mut Output, now: Instant) -> bool {
        let Some(sink) = self.ready.pop_front() else { return false };
        let Some(lane) = self.lanes.get_mut(&sink) else { return true };
        if !lane.can_send() {
            lane.is_queued = false;
            return true;
        }
        let qos = lane.qos(terms);
        let chosen_window = lane.publishing.max_in_flight;
        if qos == 2 && self.version == Version::V3 && self.awaited_at_qos_2 >= chosen_window.unwrap_or(V3_QOS_2_WINDOW)
        {
            self.waiting_at_qos_2.push(sink);
            return true;
        }
        let window = match terms.receive_maximum {
            _ if lane.is_suspect => 1,
            Some(most) => most.into(),
            None => WINDOW.max(chosen_window.unwrap_or(0)),
        };
        let has_room = qos == 0 || self.awaited.len() < window;
        let Some(id) = self.ids.next_free().filter(|_| has_room) else {
            self.ready.push_front(sink);
            return false;
        };
        // An earlier run may have left this id unreleased, and the broker would take the message for a repeat.
        if qos == 2 && self.inherits_session == Some(true) {
            output.ack(Ack::Released, id);
        }
        let bytes = lane.next_bytes();
        match lane.send_next(id, terms, output) {
            Sent::Nothing => lane.settle(output.written, now),
            Sent::Unanswerable => {
                self.unwritten.push_back((output.end(), sink));
                self.pace.on_sent(now);
            }
            Sent::Awaited(exchange) => {
                self.ids.in_use.insert(exchange.id);
                self.awaited.push_back(Awaited { exchange, sink, bytes, is_alone: lane.is_suspect });
                self.awaited_at_qos_2 += usize::from(exchange.qos == 2);
                self.watchdog.watch(bytes, now);
                self.pace.on_sent(now);
            }
        }
        self.ready.push_back(sink);
        true
    }

    fn wake(&mut self, sink: MemberId) {
        if let Some(lane) = self.lanes.get_mut(&sink).filter(|lane| !lane.is_queued) {
            lane.is_queued = true;
            self.ready.push_back(sink);
        }
    }
}

/// What the end of a connection says about the messages that were in flight on it.
fn cause_of(error: &LinkError) -> Cause {
    match error {
        LinkError::Disconnected(reason) => reason.cause(),
        LinkError::Unacknowledged(2..) => Cause::Quota,
        // MQTT 3.1.1 has no way to refuse a message but to hang up, or to say nothing.
        LinkError::Closed | LinkError::Broken(_) | LinkError::Unacknowledged(_) => Cause::Unknown,
        _ => Cause::Connection,
    }
}

/// Gives out packet ids in turn, so that a late answer is not taken for that of a later message.
#[derive(Default)]
struct PacketIds {
    in_use: HashSet<u16>,
    last: u16,
}

impl PacketIds {
    fn next_free(&mut self) -> Option<u16> {
        let mut candidates = (self.last + 1..=LAST_PUBLISH_ID).chain(1..=self.last);
        self.last = candidates.find(|id| !self.in_use.contains(id))?;
        Some(self.last)
    }
}
