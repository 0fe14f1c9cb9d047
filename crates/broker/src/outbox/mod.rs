//! What is on its way to one client: queued, then encoded, then (at QoS 1 and 2) in flight.
//!
//! Invariant: messages leave in the order they came. One skips the queue only when the queue is
//! empty, and after a reconnect what was in flight is sent again before anything new. At QoS 2 a
//! lasting session sends a PUBLISH or PUBREL only once the journal holds that step.

mod spilling;

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use brooklet_core::data::Timestamp;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};

use super::journal::{Change, Journal};
use super::message::Stored;
use super::packet::encode::{self, Outgoing};
use super::packet::{Reason, Step, Version, code};
use super::router::Id;
use super::spill::{SpillRequests, Spilled};
use super::wire::{SHARED_PAYLOAD_BYTES, Wire};
use super::{BrokerConfig, BrokerStats, Message};

/// How many packet identifiers there are: 0 is not one.
const PACKET_IDS: u64 = u16::MAX as u64;
/// An MQTT 3 client cannot say how many QoS 2 messages it takes at once, and a Mosquitto bridge discards any past this.
const MAX_QOS_2_FLIGHTS_OF_MQTT_3: usize = 20;

/// What every part of the broker reads and adds to while the lock is held.
#[derive(Debug, Default)]
pub struct Accounting {
    pub now: Timestamp,
    pub stats: BrokerStats,
    pub journal: Journal,
    pub spill: SpillRequests,
    /// The tasks to wake once the lock is released.
    pub wakeups: SmallVec<[Arc<Notify>; 4]>,
}

/// How a message is to reach one client, given all its subscriptions that match.
#[derive(Clone, Debug, Default)]
pub struct DeliveryOptions {
    pub qos: u8,
    pub retain: bool,
    pub subscription_ids: SmallVec<[u32; 2]>,
}

impl DeliveryOptions {
    #[inline]
    fn outgoing<'a>(&'a self, message: Message<'a>, packet_id: u16) -> Outgoing<'a> {
        let message = Message { qos: self.qos, retain: self.retain, packet_id, ..message };
        Outgoing { message, is_duplicate: false, subscription_ids: &self.subscription_ids, age_seconds: 0 }
    }
}

/// A message that is being routed. It is copied at most once, by the first who must keep it.
pub struct Routed<'a> {
    pub message: Message<'a>,
    pub stored: Option<Arc<Stored>>,
    pub is_logged: bool,
    /// False where the journal is out of order, and the message goes on without it.
    pub may_log: bool,
}

impl<'a> Routed<'a> {
    #[inline]
    pub fn new(message: Message<'a>) -> Self {
        Self { message, stored: None, is_logged: false, may_log: true }
    }

    pub fn store(&mut self, now: Timestamp) -> Arc<Stored> {
        self.stored.get_or_insert_with(|| Arc::new(Stored::new(&self.message, now))).clone()
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Arc<Stored>,
    pub terms: DeliveryOptions,
    /// Counts the session's deliveries, and names this one in the journal.
    pub number: u64,
    /// Whether the journal has it.
    pub is_logged: bool,
}

impl Delivery {
    /// False if the client does not take a packet of this size.
    fn send(&self, wire: &mut Wire, packet_id: u16, is_duplicate: bool, accounting: &mut Accounting) -> bool {
        let age_seconds =
            (accounting.now.saturating_sub(self.message.received) / 1000).clamp(0, u32::MAX.into()) as u32;
        let outgoing =
            Outgoing { is_duplicate, age_seconds, ..self.terms.outgoing(self.message.as_message(), packet_id) };
        count_sent(wire.publish(&outgoing, Some(&self.message.payload)), accounting)
    }
}

fn count_sent(fitted: bool, accounting: &mut Accounting) -> bool {
    *if fitted { &mut accounting.stats.sent } else { &mut accounting.stats.dropped.too_large } += 1;
    fitted
}

#[derive(Debug)]
pub struct InFlightMessage {
    /// Counts the session's flights, and gives the packet identifier.
    pub serial: u64,
    /// `None` once a QoS 2 message has been received, and only its PUBCOMP is awaited.
    pub delivery: Option<Delivery>,
    /// Its delivery's.
    pub number: u64,
    pub is_logged: bool,
    /// It has never been sent.
    pub is_fresh: bool,
    /// What the journal must be synced to before its next packet is sent.
    pub mark: u64,
}

fn packet_id(serial: u64) -> u16 {
    (serial % PACKET_IDS) as u16 + 1
}

/// The broker's end of a connection.
#[derive(Debug)]
pub struct ConnectionHandle {
    pub wire: Wire,
    /// How many flights the client takes at once.
    pub window: usize,
    pub wake: Arc<Notify>,
    /// Set while the connection's task is sure to look at the wire again without being woken.
    pub is_awake: bool,
    /// Tells the task that the connection is over, with the last bytes to write.
    pub closing_bytes: oneshot::Sender<Vec<u8>>,
}

impl ConnectionHandle {
    #[inline]
    fn rouse(&mut self, accounting: &mut Accounting) {
        if !self.is_awake {
            self.is_awake = true;
            accounting.wakeups.push(self.wake.clone());
        }
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub handle: Option<ConnectionHandle>,
    pub session: Id,
    /// Its session, where that is kept in the journal.
    pub owner: Option<Id>,
    /// Until the journal is synced to here, the client is told nothing that needs it, even if the disk fails.
    pub strict_mark: u64,
    queue: VecDeque<Delivery>,
    spilled: Spilled,
    flights: VecDeque<InFlightMessage>,
    /// This many flights from the front have been sent on the present connection.
    flown: usize,
    next_serial: u64,
    next_number: u64,
    stored_bytes: usize,
    /// This outbox's part of `stats.queued_bytes`.
    booked_bytes: usize,
}

impl Outbox {
    pub fn restored(
        owner: Id,
        flights: VecDeque<InFlightMessage>,
        queue: VecDeque<Delivery>,
        spilled: Spilled,
        next_number: u64,
        accounting: &mut Accounting,
    ) -> Self {
        let deliveries = flights.iter().filter_map(|flight| flight.delivery.as_ref()).chain(&queue);
        let stored_bytes = deliveries.map(|delivery| delivery.message.weight()).sum();
        let next_serial = flights.back().map_or(0, |flight| flight.serial.wrapping_add(1));
        let mut outbox = Self {
            session: owner,
            owner: Some(owner),
            queue,
            flights,
            next_serial,
            next_number: next_number.max(spilled.next_number),
            spilled,
            stored_bytes,
            ..Self::default()
        };
        outbox.book(accounting);
        outbox
    }

    pub fn contents(&self) -> (&VecDeque<InFlightMessage>, &VecDeque<Delivery>) {
        (&self.flights, &self.queue)
    }

    pub fn bytes(&self) -> usize {
        self.booked_bytes
    }

    pub fn is_drained(&self) -> bool {
        self.booked_bytes == 0 && self.flights.is_empty() && self.awaited_mark().is_none()
    }

    /// The nearest mark of the journal that something on the connection waits for.
    #[inline]
    pub fn awaited_mark(&self) -> Option<u64> {
        let handle = self.handle.as_ref()?;
        let next = self.flights.get(self.flown).filter(|_| self.flown < handle.window);
        next.map(|flight| flight.mark).into_iter().chain(handle.wire.awaited_mark()).min()
    }

    /// Whether the connection waits for the journal with anything but PUBACKs, which can be gathered.
    pub fn needs_sync_now(&self, journal: &Journal) -> bool {
        let next = self.flights.get(self.flown).map(|flight| flight.mark);
        let urgent = self.handle.as_ref().map(|handle| handle.wire.urgent_mark);
        next.into_iter().chain(urgent).any(|mark| !journal.is_stored(mark))
    }

    /// Lets go what waited for the journal, as far as that is synced or cannot be and need not.
    #[inline]
    pub fn release(&mut self, accounting: &mut Accounting) {
        if self.awaited_mark().is_some() {
            let journal = &accounting.journal;
            let gives_up = journal.is_stored(self.strict_mark) && journal.log.is_out_of_order();
            let settled = if gives_up { u64::MAX } else { journal.log.synced() };
            self.handle.iter_mut().for_each(|handle| handle.wire.release(settled));
            self.pump(accounting);
        }
    }

    pub fn attach(&mut self, handle: ConnectionHandle, accounting: &mut Accounting) {
        self.handle = Some(handle);
        self.flown = 0;
        self.pump(accounting);
    }

    /// Ends the connection, if there is one. An MQTT 5 client is told the reason.
    pub fn detach(&mut self, reason: Option<Reason>, accounting: &mut Accounting) -> bool {
        let Some(handle) = self.handle.take() else { return false };
        let (last_bytes, lost) = handle.wire.close(reason);
        accounting.stats.dropped.client_gone += lost;
        // The task may have gone already.
        let _ = handle.closing_bytes.send(last_bytes);
        accounting.wakeups.push(handle.wake);
        self.book(accounting);
        self.ask_for_move(accounting);
        true
    }

    pub fn discard(self, accounting: &mut Accounting) {
        let unacknowledged = self.flights.iter().filter(|flight| flight.delivery.is_some()).count();
        accounting.stats.dropped.client_gone += (self.queue.len() + unacknowledged) as u64 + self.spilled.messages;
        if self.has_spilled() {
            accounting.spill.note_orphan();
        }
        accounting.stats.queued_bytes -= self.booked_bytes;
    }

    /// Takes a message, or counts it as dropped. Returns the setting that it was dropped for.
    #[inline]
    pub fn offer(
        &mut self,
        routed: &mut Routed<'_>,
        terms: DeliveryOptions,
        config: &BrokerConfig,
        accounting: &mut Accounting,
    ) -> Result<(), &'static str> {
        if self.handle.is_none() && terms.qos == 0 {
            accounting.stats.dropped.client_gone += 1;
            return Ok(());
        }
        if self.check_room(config, accounting).is_err() {
            self.shed_expired(accounting);
            self.check_room(config, accounting).inspect_err(|_| accounting.stats.dropped.queue_full += 1)?;
        }
        let needs_no_copy =
            terms.qos == 0 && routed.stored.is_none() && routed.message.payload.len() < SHARED_PAYLOAD_BYTES;
        let is_next = self.queue.is_empty() && self.flown == self.flights.len() && !self.has_spilled();
        match &mut self.handle {
            Some(handle) if needs_no_copy && is_next => {
                count_sent(handle.wire.publish(&terms.outgoing(routed.message, 0), None), accounting);
                self.book(accounting);
            }
            _ => {
                let message = routed.store(accounting.now);
                self.stored_bytes += message.weight();
                let number = self.next_number;
                self.next_number = number.wrapping_add(1);
                let owner = self.owner.filter(|_| terms.qos > 0 && routed.may_log);
                if let Some(owner) = owner {
                    accounting.journal.mention(routed, accounting.now);
                    accounting.journal.note(Change::Queued(owner, number, terms.clone()));
                }
                self.queue.push_back(Delivery { message, terms, number, is_logged: owner.is_some() });
                self.pump(accounting);
            }
        }
        Ok(())
    }

    /// When all queues together are full, only those above an equal share lose, so that clients
    /// that have stopped reading cannot cost the others anything.
    #[inline]
    fn check_room(&self, config: &BrokerConfig, accounting: &Accounting) -> Result<(), &'static str> {
        let stats = &accounting.stats;
        let total = config.total_queue_bytes;
        // While the disk takes an absent client's queue, its memory only bridges the time that this takes.
        let slack = if accounting.spill.is_available { config.client_queue_bytes } else { 0 };
        match self.handle {
            Some(_) if self.booked_bytes > config.client_queue_bytes => Err("mqtt.client_queue_bytes"),
            None if self.booked_bytes > config.offline_queue_bytes.max(slack) => Err("mqtt.offline_queue_bytes"),
            _ if stats.queued_bytes > total
                && self.booked_bytes > total / (stats.clients + stats.offline_sessions).max(1) =>
            {
                Err("mqtt.total_queue_bytes")
            }
            _ => Ok(()),
        }
    }

    fn shed_expired(&mut self, accounting: &mut Accounting) {
        while let Some(delivery) = self.queue.pop_front_if(|delivery| delivery.message.is_expired(accounting.now)) {
            self.let_go(&delivery, accounting);
            accounting.stats.dropped.expired += 1;
        }
        self.book(accounting);
    }

    /// Takes the client's PUBACK, PUBREC or PUBCOMP.
    pub fn confirm(&mut self, step: Step, id: u16, failed: bool, accounting: &mut Accounting) -> Result<(), Reason> {
        let Some(ConnectionHandle { wire, .. }) = &mut self.handle else { return Ok(()) };
        let Some(index) = self.flights.iter().position(|flight| packet_id(flight.serial) == id) else {
            if step == Step::Received && !failed {
                encode::step(&mut wire.answers, wire.version, Step::Released, id, code::UNKNOWN_PACKET_ID);
            }
            return Ok(());
        };
        let InFlightMessage { delivery, number, mark, is_logged, .. } = &mut self.flights[index];
        let is_over = match (step, delivery.as_ref().map(|delivery| delivery.terms.qos)) {
            (Step::Acknowledged, Some(1)) | (Step::Completed, None) => true,
            (Step::Received, Some(2) | None) => failed,
            _ => return Err(Reason::protocol("an acknowledgement does not fit the QoS of its message")),
        };
        if let Some(owner) = self.owner.filter(|_| *is_logged && (is_over || delivery.is_some())) {
            *mark = accounting.journal.note(if is_over { Change::Done } else { Change::Received }(owner, *number));
        }
        self.stored_bytes -= delivery.take().map_or(0, |delivery| delivery.message.weight());
        if is_over {
            self.flights.remove(index);
            self.flown -= usize::from(index < self.flown);
        } else {
            let version = wire.version;
            encode::step(wire.after(*mark), version, Step::Released, id, code::SUCCESS);
        }
        self.pump(accounting);
        Ok(())
    }

    /// Encodes all that the client's window allows.
    fn pump(&mut self, accounting: &mut Accounting) {
        while self.fly_next(accounting) || self.dequeue_next(accounting) {}
        if self.queue.is_empty() {
            self.queue.shrink_to(4);
        }
        self.book(accounting);
        self.ask_for_move(accounting);
    }

    /// Sends the first flight that this connection has not had.
    fn fly_next(&mut self, accounting: &mut Accounting) -> bool {
        let Some(handle) = self.handle.as_mut().filter(|handle| self.flown < handle.window) else { return false };
        let Some(flight) = self.flights.get_mut(self.flown) else { return false };
        if !accounting.journal.is_stored(flight.mark) && !accounting.journal.log.is_out_of_order() {
            // It is the connection's task that waits for the sync.
            handle.rouse(accounting);
            return false;
        }
        let wire = &mut handle.wire;
        let id = packet_id(flight.serial);
        let is_fresh = take(&mut flight.is_fresh);
        match &flight.delivery {
            None => encode::step(&mut wire.answers, wire.version, Step::Released, id, code::SUCCESS),
            Some(delivery) if delivery.send(wire, id, !is_fresh, accounting) => {}
            Some(_) => {
                if let Some(InFlightMessage { serial, delivery: Some(too_large), .. }) = self.flights.remove(self.flown)
                {
                    self.next_serial -= u64::from(is_fresh && self.next_serial.checked_sub(1) == Some(serial));
                    self.let_go(&too_large, accounting);
                }
                return true;
            }
        }
        self.flown += 1;
        true
    }

    /// Sends the first of the queue if it is at QoS 0, and otherwise makes it a flight.
    fn dequeue_next(&mut self, accounting: &mut Accounting) -> bool {
        let is_held_up = self.queue.front().is_none_or(|next| self.is_behind_disk(next));
        let Some(handle) = self.handle.as_mut().filter(|_| !is_held_up) else { return false };
        let can_go = |next: &mut Delivery| match next.terms.qos {
            0 => self.flown == self.flights.len(),
            2 if handle.wire.version != Version::V5 => {
                self.flights.len() < handle.window.min(MAX_QOS_2_FLIGHTS_OF_MQTT_3)
            }
            _ => self.flights.len() < handle.window,
        };
        let Some(delivery) = self.queue.pop_front_if(can_go) else { return false };
        if delivery.message.is_expired(accounting.now) {
            accounting.stats.dropped.expired += 1;
        } else if delivery.terms.qos == 0 {
            delivery.send(&mut handle.wire, 0, false, accounting);
        } else {
            let serial = free_serial(&self.flights, self.next_serial);
            let number = delivery.number;
            let is_logged = delivery.is_logged;
            let mark = self
                .owner
                .filter(|_| is_logged)
                .map(|owner| accounting.journal.note(Change::Sent(owner, number, serial)));
            // A repeat does no harm at QoS 1, so that need not wait.
            let mark = mark.filter(|_| delivery.terms.qos == 2).unwrap_or(0);
            self.flights.push_back(InFlightMessage {
                serial,
                number,
                delivery: Some(delivery),
                is_logged,
                is_fresh: true,
                mark,
            });
            self.next_serial = serial.wrapping_add(1);
            return true;
        }
        self.let_go(&delivery, accounting);
        true
    }

    /// For a delivery that will have no acknowledgement.
    fn let_go(&mut self, delivery: &Delivery, accounting: &mut Accounting) {
        self.stored_bytes -= delivery.message.weight();
        if let Some(owner) = self.owner.filter(|_| delivery.is_logged) {
            accounting.journal.note(Change::Done(owner, delivery.number));
        }
    }

    /// Brings the broker's total up to date, and has the connection woken if it has news.
    #[inline]
    pub fn book(&mut self, accounting: &mut Accounting) {
        let encoded = self.handle.as_ref().map_or(0, |handle| handle.wire.len());
        let bytes = self.stored_bytes + encoded;
        accounting.stats.queued_bytes = accounting.stats.queued_bytes - self.booked_bytes + bytes;
        self.booked_bytes = bytes;
        if let Some(handle) = self.handle.as_mut().filter(|_| encoded > 0) {
            handle.rouse(accounting);
        }
    }
}

/// The next serial whose packet identifier is free. One can be taken only by a flight a whole lap old.
fn free_serial(flights: &VecDeque<InFlightMessage>, mut serial: u64) -> u64 {
    let has_lapped = flights.front().is_some_and(|oldest| serial.wrapping_sub(oldest.serial) >= PACKET_IDS);
    while has_lapped && flights.iter().any(|flight| packet_id(flight.serial) == packet_id(serial)) {
        serial = serial.wrapping_add(1);
    }
    serial
}
