//! All that the broker knows, and the routing of a message through it.
//!
//! Invariant: a message is routed to all its recipients or to none. If a stream that it matches is
//! full, nothing changes, and the publisher offers it again when there is room.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::local::Local;
use super::outbox::{Ledger, Routed, Terms};
use super::packet::{self, Options};
use super::retained::Retained;
use super::router::{Id, Router, Subscriber};
use super::session::Session;
use super::{BrokerConfig, BrokerStats, Message};
use crate::data::{Text, Timestamp};
use crate::topic::TopicError;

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

/// Completes when the stream that was full has been read or closed.
pub type Room = Pin<Box<OwnedNotified>>;

pub enum Unrouted {
    Full(Room),
    BadTopic(TopicError),
}

#[derive(Debug, Default)]
pub struct State {
    pub config: BrokerConfig,
    pub payload_limit: usize,
    pub phase: Phase,
    pub ledger: Ledger,
    pub router: Router,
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
    last_id: Id,
}

impl State {
    pub fn new(config: BrokerConfig, payload_limit: usize) -> Self {
        Self { config, payload_limit, ..Self::default() }
    }

    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn packet_limit(&self) -> usize {
        self.payload_limit.saturating_add(HEADROOM).min(packet::LARGEST)
    }

    pub fn stats(&self) -> BrokerStats {
        BrokerStats {
            subscriptions: self.router.count,
            retained_messages: self.retained.iter().len(),
            retained_bytes: self.retained.bytes(),
            ..self.ledger.stats
        }
    }

    /// Routes a message whose publisher can wait.
    #[inline]
    pub fn route(&mut self, message: Message<'_>, publisher: Option<Id>) -> Result<(), Unrouted> {
        self.router.aim(message.topic).map_err(Unrouted::BadTopic)?;
        let mut locals = self.router.matches.locals.iter().filter_map(|id| self.locals.get(id));
        if let Some(full) = locals.find(|local| local.bytes() > self.config.stream_queue_bytes) {
            self.ledger.stats.waits += 1;
            return Err(Unrouted::Full(full.room()));
        }
        self.deliver(message, publisher);
        Ok(())
    }

    /// Routes a will. Nobody is left to wait, so a full stream takes it too, within a client's quota.
    pub fn route_will(&mut self, message: Message<'_>, publisher: Id) {
        if self.router.aim(message.topic).is_ok() {
            self.deliver(message, Some(publisher));
        }
    }

    #[inline]
    fn deliver(&mut self, message: Message<'_>, publisher: Option<Id>) {
        let Self { config, ledger, router, locals, sessions, .. } = self;
        let mut routed = Routed { message, stored: None };
        ledger.stats.received += 1;
        for id in &router.matches.locals {
            match locals.get_mut(id) {
                Some(local) if local.bytes() <= config.stream_queue_bytes.max(config.client_queue_bytes) => {
                    local.push(&message, ledger);
                }
                _ => ledger.stats.dropped.queue_full += 1,
            }
        }
        for subscriptions in router.matches.clients.chunk_by(|a, b| a.session == b.session) {
            let id = subscriptions[0].session;
            let wanted = subscriptions.iter().map(|subscriber| &subscriber.options);
            let wanted = wanted.filter(|options| !(options.no_local && publisher == Some(id)));
            if let (Some(terms), Some(session)) = (terms(&message, wanted), sessions.get_mut(&id)) {
                session.offer(&mut routed, terms, config, ledger);
            }
        }
        for id in &router.matches.groups {
            let rank = |member: &Subscriber| sessions.get(&member.session).map_or(u8::MAX, |it| it.rank(config));
            if let Some(member) = router.groups.get_mut(id).and_then(|group| group.choose(rank))
                && let Some(terms) = terms(&message, [&member.options].into_iter())
                && let Some(session) = sessions.get_mut(&member.session)
            {
                session.offer(&mut routed, terms, config, ledger);
            }
        }
        if message.retain {
            self.retain(&mut routed);
        }
    }

    pub fn retain(&mut self, routed: &mut Routed<'_>) {
        let Ledger { now, stats, .. } = &mut self.ledger;
        if !self.retained.set(routed.store(*now), self.config.retained_bytes, *now) {
            stats.dropped.not_retained += 1;
            if is_worth_logging(stats.dropped.not_retained) {
                let (topic, so_far) = (routed.message.topic, stats.dropped.not_retained);
                tracing::warn!(topic, so_far, "a message was not retained; raise `mqtt.retained_bytes`");
            }
        }
    }
}

/// A client gets one copy, at the highest QoS of its subscriptions and with all their identifiers.
#[inline]
fn terms<'a>(message: &Message<'_>, subscriptions: impl Iterator<Item = &'a Options>) -> Option<Terms> {
    let mut terms = None::<Terms>;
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

/// The first ten times, and then ever more rarely, so that a peer cannot fill the log.
pub fn is_worth_logging(count: u64) -> bool {
    count <= 10 || count.is_power_of_two()
}
