//! A client's session, from CONNECT to expiry, with its subscriptions and its will.
//!
//! Invariant: a session either has a connection or has an entry in `State::expiries`, and a will is
//! published at most once: when its delay is over or its session ends, whichever is first.

use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use foldhash::HashMap;
use tokio::sync::{Notify, oneshot};

use super::BrokerConfig;
use super::input::Peer;
use super::journal::{Change, Pressure};
use super::message::{Stored, millis};
use super::outbox::{Accounting, ConnectionHandle, DeliveryOptions, Outbox, Routed};
use super::packet::encode::{self, Welcome};
use super::packet::{Connect, Options, Reason, SendRetained, Version, code};
use super::presence::{self, Endpoint, Presence};
use super::rights::{self, MAY_NOT_SUBSCRIBE};
use super::router::{ClientFilter, Id, Subscriber};
use super::state::{Phase, State};
use super::wire::Wire;
use crate::access::Rights;
use crate::net::is_worth_logging;

pub const TOO_LARGE: Reason = Reason::new(code::TOO_LARGE, "a message is larger than `limits.payload_bytes`");
pub const SHUTTING_DOWN: Reason = Reason::new(code::SHUTTING_DOWN, "the broker is shutting down");
const TAKEN_OVER: Reason = Reason::new(code::TAKEN_OVER, "another connection has this client id");

#[derive(Debug)]
pub struct Will {
    pub message: Stored,
    pub delay_seconds: u32,
}

#[derive(Debug, Default)]
pub struct Session {
    pub client_id: Text,
    /// Whose it is. Empty if it is nobody's.
    pub user: Text,
    /// Whether it has had a connection since the broker started.
    pub has_been_admitted: bool,
    pub expiry_seconds: u32,
    /// When its last connection ended.
    pub left: Timestamp,
    /// Set while it has a connection.
    pub presence: Option<Box<Presence>>,
    pub will: Option<Box<Will>>,
    pub subscriptions: HashMap<ClientFilter, Options>,
    /// The client's QoS 2 messages that have been routed and await their PUBREL, each with whether
    /// the journal knows of it.
    pub unreleased: HashMap<u16, bool>,
    /// Whether the journal knows of the session.
    pub is_logged: bool,
    /// Once the journal is synced to here, it has the subscriptions and `unreleased`.
    pub mark: u64,
    pub outbox: Outbox,
    pub overflows: u64,
}

impl Session {
    #[inline]
    pub fn offer(
        &mut self,
        routed: &mut Routed<'_>,
        terms: DeliveryOptions,
        config: &BrokerConfig,
        accounting: &mut Accounting,
    ) {
        if let Err(setting) = self.outbox.offer(routed, terms, config, accounting) {
            self.overflows += 1;
            if 10u64.pow(self.overflows.ilog10()) == self.overflows {
                let client = self.client_id.as_str();
                let lost = self.overflows;
                tracing::warn!(client, lost, "an MQTT client is losing messages: its queue has reached `{setting}`");
            }
        }
    }

    /// Its claim to a shared subscription's next message: 0 if it keeps up, 1 if it lags, 2 if away.
    pub fn rank(&self, config: &BrokerConfig) -> u8 {
        if self.outbox.handle.is_some() { u8::from(self.outbox.bytes() > config.client_queue_bytes / 16) } else { 2 }
    }

    fn expires(&self) -> Timestamp {
        self.left.saturating_add(millis(self.expiry_seconds))
    }

    fn will_due(&self) -> Option<Timestamp> {
        self.will.as_ref().map(|will| self.left.saturating_add(millis(will.delay_seconds)))
    }
}

impl State {
    /// Lets a client in, in place of any connection that has its id, and queues its CONNACK.
    pub fn connect(
        &mut self,
        connect: &Connect<'_>,
        endpoint: Endpoint,
        rights: Option<Box<Rights>>,
    ) -> Result<Peer, Reason> {
        self.run_timers();
        self.admit(connect, rights.as_deref())?;
        let is_anonymous = connect.client_id.is_empty();
        let client_id: Text =
            if is_anonymous { uuid::Uuid::new_v4().simple().to_string().into() } else { connect.client_id.into() };
        if let Some(&id) = self.session_ids.get(&client_id) {
            if self.detach(id, Some(TAKEN_OVER)) {
                self.accounting.stats.takeovers += 1;
                let client = connect.client_id;
                let so_far = self.accounting.stats.takeovers;
                if is_worth_logging(so_far) {
                    tracing::info!(client, so_far, "an MQTT connection replaced another with the same client id");
                }
            }
            if connect.clean_start || !self.may_resume(id, rights.as_deref()) {
                self.end_session(id);
            }
        }
        let resumed = self.session_ids.get(&client_id).copied();
        let id = resumed.unwrap_or_else(|| self.new_id());
        self.unschedule(id);

        let longest = self.config.keep_alive_seconds;
        let is_capped = connect.version == Version::V5 && longest > 0 && !(1..=longest).contains(&connect.keep_alive);
        let welcome = Welcome {
            session_present: resumed.is_some(),
            assigned_id: is_anonymous.then_some(&client_id),
            keep_alive: is_capped.then_some(longest),
            receive_maximum: self.config.in_flight.get(),
            maximum_packet_size: self.packet_limit() as u32,
            topic_aliases: self.config.topic_aliases,
        };
        let mut wire = Wire::new(connect, self.config.topic_aliases);
        encode::welcome(&mut wire.answers, connect.version, &welcome);
        let wake = Arc::<Notify>::default();
        let (closing_bytes, last_bytes) = oneshot::channel();
        let user = rights.as_ref().map(|rights| rights.user.clone()).unwrap_or_default();
        let keep_alive = welcome.keep_alive.unwrap_or(connect.keep_alive);
        let peer = Peer::new(id, connect, rights, keep_alive, wake.clone(), last_bytes, self.accounting.now);
        let window = connect.receive_maximum.min(self.config.in_flight.get()).into();

        self.session_ids.insert(client_id.clone(), id);
        let session = self.sessions.entry(id).or_default();
        session.client_id = client_id;
        session.outbox.session = id;
        session.user = user;
        session.has_been_admitted = true;
        session.expiry_seconds = connect.session_expiry;
        session.will = connect.will.as_ref().map(|will| {
            Box::new(Will { message: Stored::new(&will.as_message(), 0), delay_seconds: connect.will_delay })
        });
        session
            .outbox
            .attach(ConnectionHandle { wire, window, wake, is_awake: true, closing_bytes }, &mut self.accounting);
        self.accounting.journal.touch(id, session, self.accounting.now);
        self.accounting.stats.clients += 1;
        let connected_at = self.accounting.journal.wall_time();
        self.announce_arrival(
            id,
            Presence { endpoint, version: connect.version, connected_at, has_said_goodbye: false },
        );
        Ok(peer)
    }

    fn admit(&self, connect: &Connect<'_>, rights: Option<&Rights>) -> Result<(), Reason> {
        let session = self.session_ids.get(connect.client_id).and_then(|id| self.sessions.get(id));
        let takes_over = session.is_some_and(|session| session.outbox.handle.is_some());
        if self.phase != Phase::Running {
            Err(Reason { code: code::UNAVAILABLE, ..SHUTTING_DOWN })
        } else if connect.client_id.is_empty() && !connect.clean_start && connect.version != Version::V5 {
            Err(Reason::new(code::INVALID_CLIENT_ID, "a session that is to be kept needs a client id"))
        } else if self.accounting.stats.clients >= self.config.clients && !takes_over {
            Err(Reason::new(code::QUOTA_EXCEEDED, "the broker is full; raise `mqtt.clients`"))
        } else if connect.will.as_ref().is_some_and(|will| will.payload.len() > self.payload_limit) {
            Err(TOO_LARGE)
        } else if connect.will.as_ref().is_some_and(|will| presence::is_reserved(will.topic)) {
            Err(Reason::new(code::NOT_AUTHORIZED, presence::RESERVED_TOPIC))
        } else {
            rights.map_or(Ok(()), |rights| rights::admit(rights, connect, session.map(Box::as_ref)))
        }
    }

    /// Ends a session's connection, with a reason if the broker is the one to end it.
    pub fn disconnect(&mut self, id: Id, reason: Option<Reason>) {
        self.detach(id, reason);
        self.evict_surplus();
    }

    /// False if the session had no connection.
    fn detach(&mut self, id: Id, reason: Option<Reason>) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        if !session.outbox.detach(reason, &mut self.accounting) {
            return false;
        }
        self.accounting.stats.clients -= 1;
        session.left = self.accounting.now;
        self.accounting.journal.touch(id, session, self.accounting.now);
        let ends_now = session.expiry_seconds == 0;
        self.announce_departure(id, reason);
        if ends_now {
            self.end_session(id);
        } else {
            self.schedule(id);
            self.run_timers();
        }
        true
    }

    pub fn evict_surplus(&mut self) {
        while let Some(&(_, id)) = self.expiries.first().filter(|_| self.expiries.len() > self.config.offline_sessions)
        {
            self.accounting.stats.evicted_sessions += 1;
            if let Some(session) =
                self.sessions.get(&id).filter(|_| is_worth_logging(self.accounting.stats.evicted_sessions))
            {
                let client = session.client_id.as_str();
                tracing::warn!(client, "an MQTT session was ended early; raise `mqtt.offline_sessions`");
            }
            self.end_session(id);
        }
    }

    fn end_session(&mut self, id: Id) {
        self.unschedule(id);
        let Some(mut session) = self.sessions.remove(&id) else { return };
        self.accounting.journal.forget(id, &mut session);
        self.session_ids.remove(&session.client_id);
        session.subscriptions.keys().for_each(|key| self.router.remove_client(key, id));
        session.outbox.discard(&mut self.accounting);
        if let Some(will) = session.will {
            self.route_at_once(will.message.as_message(), id);
        }
    }

    /// Sets the timers of a session whose client is away.
    pub fn schedule(&mut self, id: Id) {
        let Some(session) = self.sessions.get(&id) else { return };
        self.expiries.insert((session.expires(), id));
        self.wills.extend(session.will_due().map(|due| (due, id)));
        self.accounting.stats.offline_sessions = self.expiries.len();
        self.accounting.wakeups.push(self.timer.clone());
    }

    fn unschedule(&mut self, id: Id) {
        let Some(session) = self.sessions.get(&id) else { return };
        self.expiries.remove(&(session.expires(), id));
        if let Some(due) = session.will_due() {
            self.wills.remove(&(due, id));
        }
        self.accounting.stats.offline_sessions = self.expiries.len();
    }

    /// Publishes the wills and ends the sessions that are due, and returns the next deadline.
    pub fn run_timers(&mut self) -> Option<Timestamp> {
        let now = self.accounting.now;
        while let Some(&(due, id)) = self.wills.first().filter(|(due, _)| *due <= now) {
            self.wills.remove(&(due, id));
            self.publish_will(id);
        }
        while let Some(&(_, id)) = self.expiries.first().filter(|(due, _)| *due <= now) {
            self.end_session(id);
        }
        self.wills.first().into_iter().chain(self.expiries.first()).map(|(due, _)| *due).min()
    }

    fn publish_will(&mut self, id: Id) {
        if let Some(will) = self.sessions.get_mut(&id).and_then(|session| session.will.take()) {
            self.route_at_once(will.message.as_message(), id);
            if let Some(session) = self.sessions.get_mut(&id) {
                self.accounting.journal.touch(id, session, self.accounting.now);
            }
        }
    }

    /// The wills that closing will set off go first, so that every subscriber is still there for them.
    pub fn begin_closing(&mut self) {
        self.phase = Phase::Closing;
        let mut due = Vec::new();
        for (&id, session) in &self.sessions {
            let Some(handle) = &session.outbox.handle else { continue };
            self.accounting.wakeups.push(handle.wake.clone());
            if session.will.as_ref().is_some_and(|will| will.delay_seconds.min(session.expiry_seconds) == 0) {
                due.push(id);
            }
        }
        due.into_iter().for_each(|id| self.publish_will(id));
    }

    pub fn disconnect_all(&mut self) {
        let ids: Vec<Id> = self.sessions.keys().copied().collect();
        ids.into_iter().for_each(|id| self.disconnect(id, Some(SHUTTING_DOWN)));
    }

    /// Adds or replaces a subscription, queues its retained messages, and returns its SUBACK code.
    pub fn subscribe(
        &mut self,
        id: Id,
        rights: Option<&Rights>,
        text: &str,
        options: Options,
        send_retained: SendRetained,
    ) -> u8 {
        let Self { config, accounting, router, retained, sessions, .. } = self;
        let Some(session) = sessions.get_mut(&id) else { return code::UNSPECIFIED };
        let mut refuse = |code, why: &str| {
            accounting.stats.refused_subscriptions += 1;
            if is_worth_logging(accounting.stats.refused_subscriptions) {
                tracing::warn!(client = session.client_id.as_str(), filter = text, "a subscription was refused: {why}");
            }
            code
        };
        let Some(key) = ClientFilter::parse(text) else {
            return refuse(code::INVALID_FILTER, "it is not a valid filter");
        };
        let is_new = !session.subscriptions.contains_key(&key);
        if config.refused_filters.iter().any(|refused| refused == key.filter.as_str()) {
            return refuse(code::UNSPECIFIED, "it is in `mqtt.refused_filters`");
        } else if rights.is_some_and(|rights| !rights.may_subscribe(&key.filter)) {
            return refuse(code::NOT_AUTHORIZED, MAY_NOT_SUBSCRIBE);
        } else if !is_new {
            router.remove_client(&key, id);
        } else if session.subscriptions.len() >= config.subscriptions_per_client {
            return refuse(code::QUOTA_EXCEEDED, "raise `mqtt.subscriptions_per_client`");
        } else if router.bytes + key.weight() > config.subscription_bytes {
            return refuse(code::QUOTA_EXCEEDED, "raise `mqtt.subscription_bytes`");
        }
        router.add_client(&key, Subscriber { session: id, options });
        if session.subscriptions.get(&key) != Some(&options) {
            accounting.journal.note_for(session, accounting.now, |id| Change::Subscribed(id, key.clone(), options));
        }
        if key.group.is_none()
            && (send_retained == SendRetained::Always || (send_retained == SendRetained::IfNew && is_new))
        {
            let may_log = accounting.journal.pressure < Pressure::Everybody;
            for stored in retained.matching(&key.filter, accounting.now) {
                let subscription_ids = options.identifier.into_iter().collect();
                let terms = DeliveryOptions { qos: options.qos.min(stored.qos), retain: true, subscription_ids };
                let mut routed = Routed { stored: Some(stored.clone()), may_log, ..Routed::new(stored.as_message()) };
                session.offer(&mut routed, terms, config, accounting);
            }
        }
        session.subscriptions.insert(key, options);
        options.qos
    }

    /// Returns the UNSUBACK code.
    pub fn unsubscribe(&mut self, id: Id, text: &str) -> u8 {
        let Some(key) = ClientFilter::parse(text) else { return code::INVALID_FILTER };
        let Some(session) = self.sessions.get_mut(&id).filter(|it| it.subscriptions.contains_key(&key)) else {
            return code::NO_SUBSCRIPTION;
        };
        session.subscriptions.remove(&key);
        self.router.remove_client(&key, id);
        self.accounting.journal.note_for(session, self.accounting.now, |id| Change::Unsubscribed(id, key));
        code::SUCCESS
    }
}
