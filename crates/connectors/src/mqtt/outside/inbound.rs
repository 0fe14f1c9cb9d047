//! Carries a connection's messages to its streams, and keeps the subscriptions in step with them.
//!
//! A broker sends retained messages in answer to a SUBSCRIBE, without saying to which, or when it
//! has finished. So changes are made in *rounds*, one at a time: subscribe, acknowledge what that
//! brings, then ping; when the ping is answered, the broker has sent all that it had.
//!
//! Invariant: a retained message goes only to the readers for whom the latest round was begun.

use std::mem::take;
use std::sync::Arc;

use brooklet_core::topic::TopicTree;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::error::LinkError;
use super::pending_acks::{PAUSE_BYTES, PendingAcks};
use super::pool::MemberId;
use super::stream::{Delivery, Stream};
use super::subscriptions::Subscriptions;
use super::unclaimed::Unclaimed;
use super::wire::{Ack, Output, Publish};
use crate::mqtt::filter::Filter;
use brooklet_connector::Outlet;

/// A connection that needs an answer reads on past [`PAUSE_BYTES`]. The broker's window bounds what
/// it sends at QoS 1 and 2; past this, messages at QoS 0 are dropped, as the broker would drop them.
const SHED_BYTES: usize = 32 << 20;
/// Late readers that wait for a round, while the link is down.
const MAX_LATE_SUBSCRIBERS: usize = 16_384;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Round {
    #[default]
    Over,
    Asked,
    Acknowledging,
    /// Waits for the answer to the ping of this number.
    Pinged(u64),
}

#[derive(Default)]
pub struct Inbound {
    streams: HashMap<MemberId, Stream>,
    routes: TopicTree<MemberId>,
    subscriptions: Subscriptions,
    pub pending_acks: PendingAcks,
    /// Where the session outlives the streams.
    unclaimed: Option<Unclaimed>,
    /// Set where the broker keeps the session for less time than it was asked to.
    pub session_shortfall: Option<String>,
    has_connected: bool,
    round: Round,
    needs_round: bool,
    asks_for_all: bool,
    awaits_unsuback: bool,
    idle_ticks: u8,
    /// `PendingAcks::noted` as of the last retained message.
    last_retained: u64,
    /// The ids of messages at QoS 2 that have been taken and not yet released.
    taken: HashSet<u16>,
    message_count: u64,
    /// The streams that hold messages for the next `dispatch`, and the size of those.
    touched: Vec<MemberId>,
    touched_bytes: usize,
    has_shed: bool,
}

impl Inbound {
    pub fn new(outlives_streams: bool) -> Self {
        Self { unclaimed: outlives_streams.then(Unclaimed::default), ..Self::default() }
    }

    /// From the next connection on, the session outlives the streams.
    pub fn keep_session(&mut self) {
        self.unclaimed.get_or_insert_default();
    }

    pub fn join(&mut self, id: MemberId, mut stream: Stream, now: Instant) {
        stream.filters.iter().for_each(|filter| self.routes.insert(&filter.topics, id));
        self.subscriptions.wake(&stream.filters);
        if let Some(unclaimed) = &mut self.unclaimed {
            if self.streams.is_empty() {
                unclaimed.first_stream_opened(now);
            }
            stream.live = unclaimed.claim(&stream.filters, &mut self.pending_acks);
            self.touched_bytes += stream.live.iter().map(Publish::bytes).sum::<usize>();
            self.touched.push(id);
        }
        self.streams.insert(id, stream);
        self.needs_round = true;
        self.dispatch();
    }

    /// Has the next round end whichever of these subscriptions no stream wants.
    pub fn retire(&mut self, filters: Vec<Filter>) {
        self.subscriptions.assume_held(filters);
        self.needs_round = true;
    }

    pub fn leave(&mut self, id: MemberId, now: Instant) {
        let Some(mut stream) = self.streams.remove(&id) else { return };
        stream.report_shed();
        for filter in &stream.filters {
            self.routes.remove(&filter.topics, |&member| member == id);
        }
        if let Some(unclaimed) = &mut self.unclaimed {
            unclaimed.stream_closed(now);
            self.subscriptions.keep_dormant(stream.filters, stream.qos);
        }
        self.needs_round = true;
    }

    pub fn send_retained(&mut self, id: MemberId, late_subscriber: Arc<dyn Outlet>, is_down: bool) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if is_down {
            late_subscriber.caught_up();
        }
        let waiting = &mut stream.next.late_subscribers;
        if waiting.len() == MAX_LATE_SUBSCRIBERS {
            waiting.drain(..MAX_LATE_SUBSCRIBERS / 2).for_each(|oldest| oldest.caught_up());
        }
        waiting.push(late_subscriber);
        self.needs_round = true;
    }

    /// The fingerprints of the retained messages that a stream has had. Unless the broker has just said which those
    /// are, the last live message on each topic may be one too.
    pub fn retained_of(&self, id: MemberId) -> Vec<u64> {
        let Some(stream) = self.streams.get(&id) else { return Vec::new() };
        let is_unanswered = !stream.next.late_subscribers.is_empty()
            || self.round != Round::Over && !stream.current.late_subscribers.is_empty();
        let live = stream.recent.live().filter(|_| is_unanswered);
        stream.recent.retained().chain(live).collect()
    }

    /// Stops keeping these filters for a closed stream.
    pub fn unsubscribe(&mut self, filters: &[Filter]) {
        self.subscriptions.wake(filters);
        self.needs_round = true;
    }

    /// Every filter is asked for again, even if the broker says that it has kept the session: it
    /// may have kept an older one.
    pub fn connected(&mut self, has_session: bool, now: Instant) {
        self.subscriptions.reconnected(has_session);
        for stream in self.streams.values_mut() {
            stream.next.is_everyone |= !has_session;
            if !has_session {
                stream.resumed.clear();
            }
        }
        if !has_session {
            self.taken.clear();
        }
        if let Some(unclaimed) = &mut self.unclaimed {
            unclaimed.reconnected(has_session, |publish| _ = self.taken.remove(&publish.id));
            if has_session && !self.has_connected {
                unclaimed.start(now);
            }
        }
        self.has_connected = true;
        self.needs_round = true;
        self.asks_for_all = true;
    }

    /// `is_news` is false when the link was down already.
    pub fn disconnected(&mut self, reason: &str, is_news: bool) {
        self.dispatch();
        self.pending_acks.forget();
        self.awaits_unsuback = false;
        let was_cut_short = take(&mut self.round) != Round::Over;
        for stream in self.streams.values_mut() {
            let current = take(&mut stream.current);
            if was_cut_short {
                stream.next.is_everyone |= current.is_everyone;
                stream.next.late_subscribers.extend(current.late_subscribers);
            }
            if is_news { stream.report_down(reason) } else { stream.connectivity.down(reason) }
        }
    }

    /// The message waits for [`Inbound::dispatch`].
    pub fn on_publish(&mut self, publish: Publish) {
        if publish.qos == 2 && !self.taken.insert(publish.id) {
            return self.pending_acks.owe(&publish);
        }
        self.message_count += 1;
        let sheds = publish.qos == 0 && self.pending_acks.backlog_bytes() > SHED_BYTES;
        self.has_shed |= sheds;
        let mut is_wanted = false;
        self.routes.for_each_match(&publish.topic, |id| {
            let Some(stream) = self.streams.get_mut(id) else { return };
            is_wanted = true;
            let is_repeat = std::mem::replace(&mut stream.last_message, self.message_count) == self.message_count;
            if is_repeat {
                return;
            }
            if sheds {
                return stream.shed += 1;
            }
            let is_for_late_subscribers = !stream.is_news(&publish);
            if is_for_late_subscribers && stream.current.late_subscribers.is_empty() {
                return;
            }
            if stream.live.is_empty() && stream.for_late_subscribers.is_empty() {
                self.touched.push(*id);
            }
            if is_for_late_subscribers { &mut stream.for_late_subscribers } else { &mut stream.live }
                .push(publish.clone());
            self.touched_bytes += publish.bytes();
        });
        match &mut self.unclaimed {
            Some(unclaimed) if publish.qos > 0 && !publish.retain => {
                if unclaimed.keep(publish, is_wanted, &mut self.pending_acks) {
                    tracing::warn!("too many MQTT messages wait for streams that are not open; dropping the oldest");
                    self.subscriptions.drop_dormant();
                    self.needs_round = true;
                }
            }
            _ => {
                self.pending_acks.owe(&publish);
                if publish.retain && publish.qos > 0 {
                    self.last_retained = self.pending_acks.noted;
                    if let Round::Pinged(_) = self.round {
                        self.round = Round::Acknowledging;
                    }
                }
            }
        }
    }

    /// Hands the streams all that has come since the last call.
    pub fn dispatch(&mut self) {
        if self.touched.is_empty() && !self.pending_acks.needs_ticket() {
            return;
        }
        let ticket = self.pending_acks.issue(take(&mut self.touched_bytes));
        for id in self.touched.drain(..) {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            let delivery = |messages| Delivery { messages, ticket: Some(ticket.clone()), ..Delivery::default() };
            let retained = take(&mut stream.for_late_subscribers);
            let live = take(&mut stream.live);
            if !retained.is_empty() {
                stream
                    .send(Delivery { late_subscribers: stream.current.late_subscribers.clone(), ..delivery(retained) });
            }
            if !live.is_empty() {
                stream.send(delivery(live));
            }
        }
    }

    pub fn on_release(&mut self, id: u16, output: &mut Output) {
        self.taken.remove(&id);
        output.ack(Ack::Completed, id);
    }

    pub fn on_suback(&mut self, codes: &[u8], output: &mut Output) -> Result<(), LinkError> {
        if self.round != Round::Asked {
            return Ok(());
        }
        self.subscriptions.answered(codes);
        self.ask(output)
    }

    fn ask(&mut self, output: &mut Output) -> Result<(), LinkError> {
        self.idle_ticks = 0;
        if let filters @ [_, ..] = self.subscriptions.question() {
            return output.subscribe(filters);
        }
        self.round = Round::Acknowledging;
        let surplus = self.subscriptions.take_surplus();
        if !surplus.is_empty() {
            output.unsubscribe(&surplus)?;
            self.awaits_unsuback = true;
        }
        // A stream that joined during this round has to wait for the next.
        for stream in self.streams.values().filter(|stream| !stream.next.is_everyone) {
            let shortfall = self.subscriptions.downgrade(&stream.filters, stream.qos);
            stream.connectivity.set_degradation(shortfall.or_else(|| self.session_shortfall.clone()));
            match self.subscriptions.refusal(&stream.filters) {
                Some(reason) => stream.connectivity.down(reason),
                None => stream.connectivity.up(),
            }
        }
        Ok(())
    }

    pub fn on_unsuback(&mut self) {
        self.awaits_unsuback = false;
    }

    pub fn on_pong(&mut self, number: u64) {
        if matches!(self.round, Round::Pinged(ping) if ping <= number) {
            self.round = Round::Over;
            self.dispatch();
            self.streams.values().for_each(|stream| stream.catch_up(&stream.current));
        }
    }

    /// Returns how many ticks the broker has let pass without an answer that it owes.
    pub fn on_tick(&mut self) -> u8 {
        // Rights at the broker can change, so what was refused is asked for again.
        self.needs_round |= self.subscriptions.has_refusals();
        let is_owed = self.round == Round::Asked || self.awaits_unsuback;
        self.idle_ticks = if is_owed { self.idle_ticks.saturating_add(1) } else { 0 };
        self.idle_ticks
    }

    /// With no stream open there is none to starve, so the grace goes on.
    pub fn deadline(&self) -> Option<Instant> {
        self.unclaimed.as_ref()?.grace_ends.filter(|_| !self.streams.is_empty())
    }

    pub fn on_deadline(&mut self) {
        if let Some(unclaimed) = &mut self.unclaimed {
            unclaimed.end_grace(&mut self.pending_acks);
            self.dispatch();
        }
    }

    /// Writes whatever is due.
    pub fn pump(&mut self, output: &mut Output) -> Result<(), LinkError> {
        self.pending_acks.pay(output);
        if self.pending_acks.is_spoiled() {
            return Err(LinkError::NotStored);
        }
        if self.has_shed && self.pending_acks.backlog_bytes() < SHED_BYTES / 2 {
            self.streams.values_mut().for_each(Stream::report_shed);
            self.has_shed = false;
        }
        if self.round == Round::Over && !self.awaits_unsuback && take(&mut self.needs_round) {
            self.begin_round(output)?;
        }
        if self.round == Round::Acknowledging && self.pending_acks.paid() >= self.last_retained {
            output.ping();
            self.round = Round::Pinged(output.pings);
        }
        Ok(())
    }

    fn begin_round(&mut self, output: &mut Output) -> Result<(), LinkError> {
        let mut retained_requests = Vec::new();
        for stream in self.streams.values_mut() {
            stream.current = take(&mut stream.next);
            if stream.current.is_anyone() {
                retained_requests.extend(stream.filters.iter().cloned());
            }
            stream.current.is_everyone |= self.subscriptions.refusal(&stream.filters).is_some();
        }
        let asks_for_all = take(&mut self.asks_for_all);
        let again =
            |filter: &Filter| asks_for_all || retained_requests.iter().any(|requested| filter.serves(requested));
        let wanted = self.streams.values().flat_map(|stream| stream.filters.iter().map(|filter| (filter, stream.qos)));
        self.round = Round::Asked;
        self.subscriptions.plan(wanted, again);
        self.ask(output)
    }

    /// Whether there is room for more input. `needs_answer` is true while a sink waits for the broker.
    pub fn can_read(&self, needs_answer: bool) -> bool {
        let needs_answer = needs_answer || matches!(self.round, Round::Asked | Round::Pinged(_));
        self.pending_acks.backlog_bytes() < if needs_answer { 2 * SHED_BYTES } else { PAUSE_BYTES }
    }

    /// How many acknowledged messages no stream has come for.
    pub fn unclaimed(&self) -> usize {
        self.unclaimed.as_ref().map_or(0, Unclaimed::acknowledged)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::*;
    use crate::mqtt::config::Version;

    const MIB: usize = 1 << 20;

    fn join(inbound: &mut Inbound, id: MemberId, datasource: &str) -> UnboundedReceiver<Delivery> {
        let (inbox, deliveries) = unbounded_channel();
        inbound.join(
            id,
            Stream::new(Filter::parse_list(datasource).unwrap(), 1, Arc::default(), inbox),
            Instant::now(),
        );
        deliveries
    }

    fn receive(inbound: &mut Inbound, topic: &str, qos: u8, id: u16, bytes: usize) {
        let payload = Ok(Bytes::from(vec![0; bytes]));
        inbound.on_publish(Publish { topic: topic.into(), payload, qos, retain: false, id, properties: None });
        inbound.dispatch();
    }

    fn drain(deliveries: &mut UnboundedReceiver<Delivery>) -> Vec<u16> {
        std::iter::from_fn(|| deliveries.try_recv().ok()).flat_map(|it| it.messages).map(|it| it.id).collect()
    }

    fn acknowledged(inbound: &mut Inbound) -> Vec<u8> {
        let mut output = Output::new(Version::V3);
        inbound.pending_acks.pay(&mut output);
        output.waiting().chunks(4).map(|ack| ack[3]).collect()
    }

    #[test]
    fn a_connection_that_must_read_on_sheds_only_qos_0_and_says_so() {
        let mut inbound = Inbound::new(false);
        let mut deliveries = join(&mut inbound, 0, "a");
        (0..35).for_each(|_| receive(&mut inbound, "a", 0, 0, MIB));
        receive(&mut inbound, "a", 1, 7, MIB);
        assert!(!inbound.can_read(false) && inbound.can_read(true));
        assert_eq!(drain(&mut deliveries), [&[0; 32][..], &[7]].concat());

        inbound.pump(&mut Output::new(Version::V3)).unwrap();
        assert!(deliveries.try_recv().unwrap().fault.unwrap().reason().starts_with("3 messages at QoS 0"));
        assert!(inbound.can_read(false));
    }

    #[test]
    fn acknowledgements_wait_for_every_stream_and_keep_their_order() {
        let mut inbound = Inbound::new(false);
        let mut slow = join(&mut inbound, 0, "a");
        let mut quick = join(&mut inbound, 1, "a,b");
        receive(&mut inbound, "a", 1, 1, 0);
        receive(&mut inbound, "b", 1, 2, 0);
        assert_eq!(drain(&mut quick), [1, 2]);
        assert!(acknowledged(&mut inbound).is_empty());
        assert_eq!(drain(&mut slow), [1]);
        assert_eq!(acknowledged(&mut inbound), [1, 2]);
    }

    #[test]
    fn a_stopped_stream_s_messages_are_acknowledged_only_when_another_stream_would_starve() {
        let mut inbound = Inbound::new(true);
        inbound.connected(true, Instant::now());
        receive(&mut inbound, "a", 1, 1, 0);
        assert_eq!(inbound.deadline(), None);

        let _other = join(&mut inbound, 0, "b");
        assert!(acknowledged(&mut inbound).is_empty() && inbound.deadline().is_some());
        inbound.on_deadline();
        assert_eq!(acknowledged(&mut inbound), [1]);
        assert_eq!(drain(&mut join(&mut inbound, 1, "a")), [1]);
        assert!(acknowledged(&mut inbound).is_empty() && drain(&mut join(&mut inbound, 2, "a")).is_empty());
    }

    #[test]
    fn messages_that_nobody_comes_for_are_bounded() {
        let mut inbound = Inbound::new(true);
        (1..=18).for_each(|id| receive(&mut inbound, "a", 1, id, MIB));
        assert_eq!(drain(&mut join(&mut inbound, 0, "a")), Vec::from_iter(10..=18));
        assert_eq!(acknowledged(&mut inbound), Vec::from_iter(1..=18));
    }
}
