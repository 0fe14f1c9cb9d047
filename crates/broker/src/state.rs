//! All that the broker knows, and the routing of a message through it.
//!
//! Invariant: a message is routed to all its recipients or to none. If a stream that it matches is
//! full, nothing changes, and the publisher offers it again when there is room.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::topic::{TopicError, TopicStatistics};
use foldhash::HashMap;
use tokio::sync::Notify;

use super::journal::{Journal, Pressure};
use super::local::Local;
use super::outbox::{Accounting, DeliveryOptions, Routed};
use super::packet::{self, Options};
use super::retained::Retained;
use super::router::{Id, Matches, Router, Subscriber};
use super::session::Session;
use super::{BrokerConfig, BrokerStats, Message, PublishError};
use crate::net::is_worth_logging;

/// What a packet may hold besides its payload: the longest topic, and as much again of properties.
const HEADROOM: usize = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Running,
    /// Clients' publishes are no longer taken.
    Deaf,
    /// Each connection ends as soon as its client has all that was queued for it.
    Closing,
}

/// Completes when the stream or the journal that was full may have room.
pub type Room = Pin<Box<dyn Future<Output = ()> + Send>>;

pub enum Unrouted {
    Full(Room),
    BadTopic(TopicError),
}

#[derive(Debug, Default)]
pub struct State {
    pub config: BrokerConfig,
    pub payload_limit: usize,
    pub phase: Phase,
    pub accounting: Accounting,
    pub router: Router,
    pub statistics: TopicStatistics,
    pub retained: Retained,
    pub locals: HashMap<Id, Local>,
    pub sessions: HashMap<Id, Box<Session>>,
    pub session_ids: HashMap<Text, Id>,
    /// Every session whose client is away, by when it ends.
    pub expiries: BTreeSet<(Timestamp, Id)>,
    /// The delayed wills, by when they are due.
    pub wills: BTreeSet<(Timestamp, Id)>,
    /// Wakes the listener when its next deadline may have come nearer.
    pub timer: Arc<Notify>,
    pub last_id: Id,
}

impl State {
    pub fn new(config: BrokerConfig, payload_limit: usize, journal: Journal) -> Self {
        Self { config, payload_limit, accounting: Accounting { journal, ..Accounting::default() }, ..Self::default() }
    }

    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn packet_limit(&self) -> usize {
        self.payload_limit.saturating_add(HEADROOM).min(packet::MAX_PACKET_LENGTH)
    }

    pub fn stats(&self) -> BrokerStats {
        BrokerStats {
            subscriptions: self.router.count,
            retained_messages: self.retained.iter().len(),
            retained_bytes: self.retained.bytes(),
            ..self.accounting.stats
        }
    }

    /// Routes a message whose publisher can wait. Returns whether it went into the journal.
    #[inline]
    pub fn route(&mut self, message: Message<'_>, publisher: Option<Id>) -> Result<bool, Unrouted> {
        self.router.aim(message.topic).map_err(Unrouted::BadTopic)?;
        let mut locals = self.router.matches.locals.iter().filter_map(|id| self.locals.get(id));
        if let Some(full) = locals.find(|local| local.bytes() > self.config.stream_queue_bytes) {
            self.accounting.stats.waits += 1;
            return Err(Unrouted::Full(full.room()));
        }
        let waiter = if publisher.is_some() { Pressure::Clients } else { Pressure::Everybody };
        let mut routed = Routed::new(message);
        if self.accounting.journal.pressure >= waiter && self.may_log(&message) {
            if self.feeds_strict_stream() || !self.accounting.journal.is_out_of_order() {
                return Err(Unrouted::Full(self.wait_for_journal(waiter)));
            }
            routed.may_log = false;
        }
        Ok(self.deliver(routed, publisher))
    }

    /// Whether the message that the router is aimed for must not be acknowledged unless it is on disk.
    #[inline]
    pub fn feeds_strict_stream(&self) -> bool {
        let mut streams = self.router.matches.locals.iter().filter_map(|id| self.locals.get(id)?.stream);
        streams.any(|stream| self.accounting.journal.is_strict(stream))
    }

    /// Whether the message that the router is aimed for may go into the journal.
    #[cold]
    fn may_log(&self, message: &Message<'_>) -> bool {
        let Matches { locals, clients, groups } = &self.router.matches;
        let members = groups.iter().filter_map(|id| self.router.groups.get(id)).flat_map(|group| &group.members);
        let is_persistent = |it: &Subscriber| {
            it.options.qos > 0 && self.sessions.get(&it.session).is_some_and(|session| session.outbox.owner.is_some())
        };
        let is_kept =
            message.retain && self.accounting.journal.keeps_state || clients.iter().chain(members).any(is_persistent);
        message.qos > 0 && is_kept || locals.iter().filter_map(|id| self.locals.get(id)).any(|it| it.stream.is_some())
    }

    #[cold]
    pub fn wait_for_journal(&mut self, waiter: Pressure) -> Room {
        let Accounting { stats, journal, .. } = &mut self.accounting;
        stats.log_waits += 1;
        if is_worth_logging(stats.log_waits) && !journal.log.is_backed_up() {
            let so_far = stats.log_waits;
            tracing::warn!(so_far, "MQTT publishers wait for a checkpoint to free the log; raise `limits.log_bytes`");
        }
        journal.room_or_failure(waiter)
    }

    /// Routes a will or an event of the broker's own. Nobody can wait for those, so a full stream takes them too, within
    /// a client's quota.
    pub fn route_at_once(&mut self, message: Message<'_>, publisher: Id) {
        if self.router.aim(message.topic).is_ok() {
            let may_log = self.accounting.journal.pressure < Pressure::Everybody || self.feeds_strict_stream();
            let may_log = may_log || !self.accounting.journal.is_out_of_order();
            self.deliver(Routed { may_log, ..Routed::new(message) }, Some(publisher));
        }
    }

    #[inline]
    fn deliver(&mut self, mut routed: Routed<'_>, publisher: Option<Id>) -> bool {
        let Self { config, accounting, router, statistics, locals, sessions, .. } = self;
        let message = routed.message;
        accounting.stats.received += 1;
        statistics.count(message.topic, 1, accounting.now);
        for id in &router.matches.locals {
            match locals.get_mut(id) {
                Some(local) if local.bytes() <= config.stream_queue_bytes.max(config.client_queue_bytes) => {
                    local.push(&mut routed, accounting);
                }
                _ => accounting.stats.dropped.queue_full += 1,
            }
        }
        let may_reach_clients =
            message.retain || !router.matches.clients.is_empty() || !router.matches.groups.is_empty();
        if may_reach_clients && let Err(error) = message.check_characters() {
            withhold(&message, &error, &mut accounting.stats);
            return routed.is_logged;
        }
        for subscriptions in router.matches.clients.chunk_by(|a, b| a.session == b.session) {
            let id = subscriptions[0].session;
            let wanted = subscriptions.iter().map(|subscriber| &subscriber.options);
            let wanted = wanted.filter(|options| !(options.no_local && publisher == Some(id)));
            if let (Some(terms), Some(session)) = (terms(&message, wanted), sessions.get_mut(&id)) {
                session.offer(&mut routed, terms, config, accounting);
            }
        }
        for id in &router.matches.groups {
            let rank = |member: &Subscriber| sessions.get(&member.session).map_or(u8::MAX, |it| it.rank(config));
            if let Some(member) = router.groups.get_mut(id).and_then(|group| group.choose(rank))
                && let Some(terms) = terms(&message, [&member.options].into_iter())
                && let Some(session) = sessions.get_mut(&member.session)
            {
                session.offer(&mut routed, terms, config, accounting);
            }
        }
        if message.retain {
            self.retain(&mut routed);
        }
        routed.is_logged
    }

    fn retain(&mut self, routed: &mut Routed<'_>) {
        let Accounting { now, stats, journal, .. } = &mut self.accounting;
        let was_kept = journal.keeps_state && self.retained.get(routed.message.topic).is_some();
        let fits = self.retained.set(routed.store(*now), self.config.retained_bytes, *now);
        if journal.keeps_state {
            journal.note_retained(routed, was_kept, fits && !routed.message.payload.is_empty(), *now);
        }
        if !fits {
            stats.dropped.not_retained += 1;
            if is_worth_logging(stats.dropped.not_retained) {
                let topic = routed.message.topic;
                let so_far = stats.dropped.not_retained;
                tracing::warn!(topic, so_far, "a message was not retained; raise `mqtt.retained_bytes`");
            }
        }
    }
}

/// Counts a message that is kept from clients. One that hung up on it would be sent it again at each reconnect.
#[cold]
fn withhold(message: &Message<'_>, error: &PublishError, stats: &mut BrokerStats) {
    stats.dropped.bad_character += 1;
    let so_far = stats.dropped.bad_character;
    if is_worth_logging(so_far) {
        tracing::warn!(topic = ?message.topic, so_far, "a message was neither sent to clients nor retained: {error}");
    }
}

/// A client gets one copy, at the highest QoS of its subscriptions and with all their identifiers.
#[inline]
fn terms<'a>(message: &Message<'_>, subscriptions: impl Iterator<Item = &'a Options>) -> Option<DeliveryOptions> {
    let mut terms = None::<DeliveryOptions>;
    for options in subscriptions {
        let terms = terms.get_or_insert_default();
        terms.qos = terms.qos.max(options.qos.min(message.qos));
        terms.retain |= message.retain && options.retain_as_published;
        if let Some(identifier) = options.identifier {
            terms.subscription_ids.push(identifier);
        }
    }
    terms
}
