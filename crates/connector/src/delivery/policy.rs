//! Decides which messages to deliver next, and what becomes of them.
//!
//! Invariant: each message is in the storage's backlog, in the front, or parked, until it is sent, set aside or
//! expired. Of one destination's messages, the parked are older than those in the front, and those are older than the
//! backlog's. An attempt holds only copies.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::{Clock, Timeline};
use brooklet_core::data::{BATCH_ROWS, RowError, Timestamp};
use tokio::time::Instant;

use super::attempt::Origin;
use super::expiry::Expiry;
use super::rate::RateLimit;
use super::retry::{FAILURES_BEFORE_PROBE, FIRST_PAUSE, Retry, Verdict};
use super::{
    Attempt, DeliverySettings, Destinations, Outcome, Parked, Storage, TimedMessages, UNKNOWN_ARRIVAL, Waiting,
};
use crate::{DeliveryError, DeliveryErrorKind, Rejection};

/// Small batches are joined up to these sizes, so that one round trip covers many.
const FRONT_MESSAGES: usize = 4 * BATCH_ROWS;
const FRONT_BYTES: usize = 256 << 10;
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// Longer, since each try of a destination that is down takes time from those that are up.
const MAX_PARKED_PAUSE: Duration = Duration::from_secs(8);
/// Beyond this many, a failing destination is treated as the only one is.
const MAX_PARKED_DESTINATIONS: usize = 1024;
const MAX_SHOWN_DESTINATION: usize = 256;
/// A quota is most often the whole receiver's, so a destination is parked for one only after this long.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

/// What the task that delivers is to do next.
pub enum Step {
    Deliver(Attempt),
    /// Ask again at this time, or once the backlog has grown. A time that has passed means that there is more to do.
    Wait(Option<Instant>),
}

/// A destination that waits by itself.
struct ParkedDestination {
    retry: Retry,
    oldest: Timestamp,
}

/// The delivery policy of one sink: a state machine with no I/O of its own.
///
/// Call [`Policy::next_step`], run the attempt that it gives, and hand that to [`Policy::finish`]. After each of the two,
/// call [`Transport::withdraw`](crate::Transport::withdraw) if [`Policy::take_withdrawal`] says so.
pub struct Policy {
    settings: DeliverySettings,
    clock: Clock,
    /// The oldest messages, which have been taken out of the backlog.
    front: Arc<TimedMessages>,
    /// How many of those, from the start, the last attempt may still be delivering.
    in_flight: usize,
    retry: Retry,
    /// An attempt of the front that failed. The same is tried again, so that a transport can go on where it was.
    unfinished: Option<Attempt>,
    has_withdrawal: bool,
    parked: BTreeMap<String, ParkedDestination>,
    /// No destination that has failed is tried before this, however many there are. Only a probe does not wait for it.
    parked_not_before: Instant,
    is_turn_of_parked: bool,
    expiry: Option<Expiry>,
    rate: Option<RateLimit>,
}

/// What an attempt has done with its messages.
struct Settled {
    /// Their positions in the line, in order.
    gone: Vec<usize>,
    sent: usize,
    /// Whether the first message was set aside on the evidence of a probe.
    has_blamed: bool,
    /// Why a message was refused that there was no room to set aside.
    unkept: Option<RowError>,
}

impl Policy {
    /// `parked` names the destinations of which the storage holds parked messages.
    pub fn new(settings: DeliverySettings, clock: Clock, parked: Vec<String>, storage: &mut dyn Storage) -> Self {
        let now = Instant::now();
        let mut policy = Self {
            settings,
            clock,
            front: Arc::default(),
            in_flight: 0,
            retry: Retry::new(MAX_PAUSE, settings.resend_interval),
            unfinished: None,
            has_withdrawal: false,
            parked: BTreeMap::new(),
            parked_not_before: now,
            is_turn_of_parked: true,
            expiry: settings.expiry.map(Expiry::new),
            rate: settings.max_rate.map(|rate| RateLimit::new(rate, now)),
        };
        for destination in parked {
            let retry = Retry::new(MAX_PARKED_PAUSE, settings.resend_interval);
            policy.parked.insert(destination.clone(), ParkedDestination { retry, oldest: UNKNOWN_ARRIVAL });
            policy.read_parked(&destination, storage);
        }
        policy.fill_front(storage);
        policy
    }

    /// The messages that have left the backlog and are not settled. A snapshot must hold them.
    pub fn front(&self) -> &TimedMessages {
        &self.front
    }

    /// Gives the front back to the storage, at a stop.
    pub fn give_back(&mut self, storage: &mut dyn Storage) {
        self.drop_unfinished();
        let front = Arc::unwrap_or_clone(std::mem::take(&mut self.front));
        if !front.is_empty() {
            storage.push_front(front);
        }
    }

    /// Whether the messages behind the front wait because the last attempt failed.
    pub fn is_held_up(&self) -> bool {
        self.retry.cause().is_some()
    }

    /// `stored` is how many messages the storage holds, in its backlog and parked.
    pub fn waiting(&self, stored: u64) -> Waiting {
        let messages = stored + self.front.len() as u64;
        let first = self.front.iter().next().map(|message| message.arrival);
        let oldest = self.parked.values().map(|it| it.oldest).chain(first).min();
        let cause = self.retry.cause().cloned().or_else(|| self.parked_cause());
        Waiting {
            messages,
            oldest: oldest.filter(|&oldest| oldest != UNKNOWN_ARRIVAL),
            cause: cause.filter(|_| messages > 0),
            destinations: self.parked.len(),
        }
    }

    /// Why the first of the parked destinations waits, with its name.
    fn parked_cause(&self) -> Option<DeliveryError> {
        let (destination, cause) = self.parked.iter().find_map(|(name, it)| Some((name, it.retry.cause()?)))?;
        let mut cause = cause.clone();
        // A name that was cut short could show the start of a secret.
        if destination.len() <= MAX_SHOWN_DESTINATION {
            let others = match self.parked.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            cause.reason = format!("at `{destination}`{others}, {}", cause.reason);
        }
        Some(cause)
    }

    /// How many messages of the front are not on their way, and so can be shed.
    pub fn spare(&self) -> usize {
        self.front.len().saturating_sub(self.in_flight.max(1))
    }

    /// Drops the oldest of the spare messages, up to `count`. Returns how many.
    pub fn shed(&mut self, count: usize) -> usize {
        let count = count.min(self.spare());
        let start = self.in_flight.max(1);
        if count > 0 {
            self.front = Arc::new(self.front.filtered(|index| !(start..start + count).contains(&index)));
        }
        count
    }

    /// Whether the transport must forget the unsettled messages of its last delivery.
    pub fn take_withdrawal(&mut self) -> bool {
        std::mem::take(&mut self.has_withdrawal)
    }

    pub fn next_step(&mut self, storage: &mut dyn Storage) -> Step {
        let now = Instant::now();
        self.fill_front(storage);
        let loaded = self.front.len();
        self.expire(storage);
        let deliverable = self.park_front(storage);
        let allowance = self.rate.as_mut().map_or(Ok(usize::MAX), |rate| rate.allowance(now));
        if let Some(attempt) = allowance.ok().and_then(|it| self.choose(deliverable, it, now, storage)) {
            return Step::Deliver(self.start(attempt, now));
        }

        let of_front = match deliverable {
            0 if loaded == 0 => None,
            0 if self.front.is_empty() => return Step::Wait(Some(now)),
            // Nothing says when there is room to park again.
            0 => Some(now + FIRST_PAUSE),
            _ => Some(self.retry.due().unwrap_or(now)),
        };
        let of_parked = self.parked.values().map(|it| self.due_of(it).unwrap_or(now)).min();
        let delivery = of_front.into_iter().chain(of_parked).min().map(|due| due.max(allowance.err().unwrap_or(now)));
        Step::Wait(delivery.into_iter().chain(self.next_expiry(now)).min())
    }

    /// Takes back an attempt, and deals with the messages that it has settled.
    pub fn finish(&mut self, mut attempt: Attempt, outcome: Outcome, storage: &mut dyn Storage) {
        let now = Instant::now();
        let settled = settle(&mut attempt, storage);
        self.note_pace(&attempt, &outcome, &settled, now);
        let has_failed = matches!(outcome, Outcome::Failed(_));
        let retry = match &attempt.origin {
            Origin::Front => Some(&mut self.retry),
            Origin::Parked { destination, .. } => self.parked.get_mut(destination).map(|it| &mut it.retry),
        };
        let Some(retry) = retry else { return };
        let Settled { gone, has_blamed, unkept, .. } = judge(retry, &attempt, outcome, settled, now, storage);

        match &attempt.origin {
            Origin::Front => {
                let is_still_first = has_failed && attempt.offset == 0 && !has_blamed && unkept.is_none();
                if is_still_first && (1..=self.retry.span()).contains(&attempt.unsettled()) {
                    self.in_flight = attempt.unsettled();
                    self.unfinished = Some(attempt);
                } else {
                    self.in_flight = 0;
                    self.has_withdrawal |= attempt.unsettled() > 0;
                }
                self.remove_from_front(&gone);
                if has_failed && unkept.is_none() {
                    self.park_if_due(now);
                }
            }
            Origin::Parked { destination, ids } => {
                self.has_withdrawal |= attempt.unsettled() > 0;
                if has_failed {
                    let pause = ((now - attempt.started) * 2).clamp(FIRST_PAUSE, MAX_PARKED_PAUSE);
                    // A probe has skipped the pause before it, which is made up for now.
                    let is_probe = attempt.offset > 0;
                    let start = if is_probe { self.parked_not_before.max(now) } else { now };
                    self.parked_not_before = start + pause;
                }
                if !gone.is_empty() {
                    storage.unpark(destination, &Vec::from_iter(gone.iter().map(|&position| ids[position])));
                    self.read_parked(destination, storage);
                }
            }
        }
    }

    /// A front that is failing takes in more only to have probes to choose from.
    fn fill_front(&mut self, storage: &mut dyn Storage) {
        if self.front.is_empty() {
            storage.release();
        } else if self.retry.failures() < FAILURES_BEFORE_PROBE {
            return;
        }
        let is_large = |front: &TimedMessages| front.len() >= FRONT_MESSAGES || front.bytes() >= FRONT_BYTES;
        while (self.front.len() < 2 && self.retry.failures() > 0) || !is_large(&self.front) {
            match storage.pop() {
                Some(next) if self.front.is_empty() => self.front = Arc::new(next),
                Some(next) if next.encoded().hops == self.front.encoded().hops => {
                    let front = Arc::make_mut(&mut self.front);
                    next.iter().for_each(|message| front.push(message));
                }
                Some(next) => return storage.push_front(next),
                None => return,
            }
        }
    }

    /// `positions` are in order.
    fn remove_from_front(&mut self, positions: &[usize]) {
        if positions.len() == self.front.len() {
            self.front = Arc::default();
        } else if !positions.is_empty() {
            self.front = Arc::new(self.front.filtered(|index| positions.binary_search(&index).is_err()));
        }
    }

    /// As [`Policy::remove_from_front`], for messages that no attempt has settled.
    fn withdraw_from_front(&mut self, positions: &[usize]) {
        let Some(&first) = positions.first() else { return };
        if first < self.in_flight {
            self.drop_unfinished();
        }
        if first == 0 {
            self.retry.forget_first();
        }
        self.remove_from_front(positions);
    }

    fn drop_unfinished(&mut self) {
        self.has_withdrawal |= self.unfinished.take().is_some();
        self.in_flight = 0;
    }

    fn expire(&mut self, storage: &mut dyn Storage) {
        let Some(expiry) = &self.expiry else { return };
        let now = &self.clock.timeline();
        let expired = note_expired(&self.front, expiry, now, storage);
        let has_expired = |(_, parked): &(&String, &ParkedDestination)| expiry.has_passed(parked.oldest, now);
        let destinations = Vec::from_iter(self.parked.iter().filter(has_expired).map(|(name, _)| name.clone()));
        self.withdraw_from_front(&expired);
        for destination in destinations {
            self.read_parked(&destination, storage);
        }
    }

    fn next_expiry(&self, now: Instant) -> Option<Instant> {
        let oldest = self.parked.values().map(|it| it.oldest).chain(self.front.earliest_arrival()).min()?;
        Some(now + self.expiry.as_ref()?.time_left(oldest, &self.clock.timeline()).max(Duration::from_millis(1)))
    }

    /// Moves the messages of parked destinations out of the front. Returns how many from its start can be delivered.
    fn park_front(&mut self, storage: &mut dyn Storage) -> usize {
        if self.parked.is_empty() {
            return self.front.len();
        }
        let mut moved = Vec::new();
        let mut end = self.front.len();
        for (index, message) in self.front.iter().enumerate() {
            if self.parked.contains_key(message.encoded.destination) {
                if storage.park(message).is_err() {
                    end = index;
                    break;
                }
                moved.push(index);
            }
        }
        self.withdraw_from_front(&moved);
        end - moved.len()
    }

    /// After a failure of the front: lets the first message's destination wait by itself, if the others may be well.
    fn park_if_due(&mut self, now: Instant) {
        let (Some(cause), Some(first)) = (self.retry.cause(), self.front.iter().next()) else { return };
        let failing_for = self.retry.failing_since().map_or(Duration::ZERO, |since| now - since);
        let is_due = match (self.settings.destinations, cause.kind) {
            (Destinations::One, _) | (Destinations::OnOneServer, DeliveryErrorKind::Unreachable) => false,
            (_, DeliveryErrorKind::Unreachable) => true,
            (_, DeliveryErrorKind::Failed) if cause.retry_after.is_none() => {
                self.retry.failures() >= FAILURES_BEFORE_PROBE || !self.parked.is_empty()
            }
            _ => failing_for + cause.retry_after.unwrap_or_default() >= BUSY_TIMEOUT,
        };
        if !is_due || self.parked.len() >= MAX_PARKED_DESTINATIONS {
            return;
        }
        let destination = first.encoded.destination.to_owned();
        let oldest = first.arrival;
        // While the whole receiver is down, each destination fails in turn, and that must not be a flood.
        let pause = if cause.retry_after.is_some() { BUSY_TIMEOUT } else { FIRST_PAUSE };
        let fresh = Retry::new(MAX_PAUSE, self.settings.resend_interval).starting_at(now + pause);
        let retry = std::mem::replace(&mut self.retry, fresh).with_max_pause(MAX_PARKED_PAUSE);
        self.parked.insert(destination, ParkedDestination { retry, oldest });
        self.drop_unfinished();
    }

    /// Reads a destination's first messages, and drops those that have expired. One that has none left is unparked.
    fn read_parked(&mut self, destination: &str, storage: &mut dyn Storage) -> Option<Parked> {
        let entry = self.parked.get_mut(destination)?;
        let Some(parked) = storage.parked(destination) else {
            entry
                .retry
                .hold(DeliveryError::busy("the messages that wait cannot be read from the disk"), Instant::now());
            return None;
        };
        let Some(oldest) = parked.messages.earliest_arrival() else {
            self.parked.remove(destination);
            return None;
        };
        entry.oldest = oldest;
        let now = &self.clock.timeline();
        let expired = self.expiry.as_ref().map_or_else(Vec::new, |it| note_expired(&parked.messages, it, now, storage));
        if expired.is_empty() {
            return Some(parked);
        }
        entry.retry.forget_first();
        storage.unpark(destination, &Vec::from_iter(expired.iter().map(|&position| parked.ids[position])));
        None
    }

    /// A probe does not wait. An outage could end meanwhile, and the probe would then overtake the first message.
    fn due_of(&self, parked: &ParkedDestination) -> Option<Instant> {
        let due = parked.retry.due()?;
        Some(if parked.retry.owes_probe() { due } else { due.max(self.parked_not_before) })
    }

    /// The front and the parked destinations take turns.
    fn choose(
        &mut self,
        deliverable: usize,
        allowance: usize,
        now: Instant,
        storage: &mut dyn Storage,
    ) -> Option<Attempt> {
        if self.is_turn_of_parked {
            self.choose_parked(allowance, now, storage).or_else(|| self.choose_front(deliverable, allowance, now))
        } else {
            self.choose_front(deliverable, allowance, now).or_else(|| self.choose_parked(allowance, now, storage))
        }
    }

    fn choose_front(&mut self, deliverable: usize, allowance: usize, now: Instant) -> Option<Attempt> {
        let range = limited(self.retry.choose(deliverable, now)?, allowance);
        self.is_turn_of_parked = true;
        if range.start == 0 && self.unfinished.is_some() {
            return self.unfinished.take();
        }
        self.drop_unfinished();
        self.in_flight = range.end;
        let messages = match range.len() == self.front.len() {
            true => self.front.clone(),
            false => Arc::new(self.front.filtered(|index| range.contains(&index))),
        };
        Some(Attempt::new(messages, Origin::Front, range.start, now))
    }

    fn choose_parked(&mut self, allowance: usize, now: Instant, storage: &mut dyn Storage) -> Option<Attempt> {
        let is_due = |(_, parked): &(&String, &ParkedDestination)| self.due_of(parked).is_none_or(|due| due <= now);
        let due = self.parked.iter().filter(is_due);
        let (destination, _) = due.min_by_key(|(_, it)| (!it.retry.owes_probe(), it.retry.due(), it.oldest))?;
        let destination = destination.clone();
        let Parked { messages, ids } = self.read_parked(&destination, storage)?;
        let range = limited(self.parked.get_mut(&destination)?.retry.choose(messages.len(), now)?, allowance);
        // A destination that had no message to probe with waits like the others.
        if self.due_of(self.parked.get(&destination)?).is_some_and(|due| due > now) {
            return None;
        }
        self.is_turn_of_parked = false;
        self.drop_unfinished();
        let messages = Arc::new(messages.filtered(|index| range.contains(&index)));
        Some(Attempt::new(messages, Origin::Parked { destination, ids }, range.start, now))
    }

    fn start(&mut self, mut attempt: Attempt, now: Instant) -> Attempt {
        attempt.started = now;
        if let Some(rate) = &mut self.rate {
            rate.spend(attempt.unsettled());
        }
        if let Some(expiry) = &self.expiry {
            let oldest = attempt.messages.iter().skip(attempt.progress.settled).map(|it| it.arrival).min();
            attempt.deadline = oldest.map(|oldest| now + expiry.time_left(oldest, &self.clock.timeline()));
        }
        attempt
    }

    fn note_pace(&mut self, attempt: &Attempt, outcome: &Outcome, settled: &Settled, now: Instant) {
        if let (Some(rate), Outcome::Done) = (&mut self.rate, outcome) {
            rate.note_round_trip(now - attempt.started);
        }
        match (&mut self.expiry, outcome) {
            (Some(expiry), Outcome::Expired) if settled.gone.is_empty() => expiry.widen_margin(),
            (Some(expiry), Outcome::Done) => expiry.reset_margin(),
            _ => {}
        }
    }
}

fn limited(range: Range<usize>, count: usize) -> Range<usize> {
    range.start..range.start + range.len().min(count)
}

/// Returns the positions of the messages that have expired.
fn note_expired(messages: &TimedMessages, expiry: &Expiry, now: &Timeline, storage: &mut dyn Storage) -> Vec<usize> {
    let expired = Vec::from_iter((0..messages.len()).filter(|&at| expiry.has_passed(messages.get(at).arrival, now)));
    expired.iter().for_each(|&position| storage.note_expired(messages.get(position)));
    expired
}

/// Counts what the receiver has taken since the attempt's last try, and sets aside what it has refused.
fn settle(attempt: &mut Attempt, storage: &mut dyn Storage) -> Settled {
    let newly = attempt.accounted..attempt.progress.settled;
    let rejected = std::mem::take(&mut attempt.progress.rejected);
    let sent = newly.len().saturating_sub(rejected.len());
    let mut staying = Vec::new();
    let mut unkept = None;
    for Rejection { index, error } in rejected {
        if storage.set_aside(attempt.messages.get(index), &error).is_err() {
            staying.push(index);
            unkept.get_or_insert(error);
        }
    }
    storage.note_sent(sent);
    storage.note_complaints(&std::mem::take(&mut attempt.progress.complaints));
    attempt.accounted = newly.end;
    let position = |index| attempt.offset + index - newly.start;
    let gone = newly.clone().filter(|index| !staying.contains(index)).map(position).collect();
    Settled { gone, sent, has_blamed: false, unkept }
}

/// Tells `retry` how an attempt went, and sets aside the message that it blames.
fn judge(
    retry: &mut Retry,
    attempt: &Attempt,
    outcome: Outcome,
    mut settled: Settled,
    now: Instant,
    storage: &mut dyn Storage,
) -> Settled {
    if attempt.offset > 0 {
        match outcome {
            _ if settled.sent > 0 => retry.note_probe_taken(now),
            Outcome::Failed(error) => retry.note_probe_failed(Some(error), now),
            _ => retry.note_probe_failed(None, now),
        }
        return settled;
    }
    if !settled.gone.is_empty() {
        retry.note_progress();
    }
    match outcome {
        _ if settled.unkept.is_some() => {}
        Outcome::Done => retry.note_success(),
        Outcome::Failed(error) if attempt.unsettled() > 0 => {
            let reason = format!("{error}, each time for this message, while a later one was taken");
            if retry.note_failure(error, now) == Verdict::FirstMessage {
                let error = RowError::new(reason);
                if storage.set_aside(attempt.messages.get(attempt.progress.settled), &error).is_ok() {
                    settled.gone.push(0);
                    settled.has_blamed = true;
                    retry.note_progress();
                } else {
                    settled.unkept = Some(error);
                }
            }
        }
        Outcome::Failed(_) | Outcome::Expired | Outcome::Interrupted => {}
    }
    if let Some(error) = &settled.unkept {
        let remedy = "send again or drop what `brooklet errors` lists";
        let reason = format!("a message was refused ({error}), and there is no room to set it aside; {remedy}");
        retry.hold(DeliveryError::busy(reason), now);
    }
    settled
}
