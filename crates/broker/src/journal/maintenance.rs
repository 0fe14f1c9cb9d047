//! Keeps the journal true to the retained messages and sessions, and no longer than it need be.
//!
//! Invariant: what nobody is told is safe (a retained message at QoS 0, a client's coming and going)
//! never waits for the disk. It is marked stale, and its latest state is written within a second.

use std::mem::take;
use std::sync::{Arc, Weak};
use std::time::Duration;

use brooklet_core::data::Timestamp;
use tokio::sync::Notify;

use super::{Change, Journal, Pressure};
use crate::message::Stored;
use crate::outbox::Routed;
use crate::router::Id;
use crate::session::Session;
use crate::spill::Spilled;
use crate::state::State;
use crate::{Broker, Shared};

const STALE_FOR: Duration = Duration::from_millis(900);
/// The least that is logged between two statements of all that the broker keeps.
const BETWEEN_STATEMENTS_BYTES: u64 = 4 << 20;

/// The task that writes what is stale.
pub async fn keep_up(broker: Weak<Shared>, background_tasks: Arc<Notify>) {
    loop {
        background_tasks.notified().await;
        tokio::time::sleep(STALE_FOR).await;
        let Some(shared) = broker.upgrade() else { return };
        Broker { shared }.with(|state| match state.accounting.journal.pressure {
            Pressure::Everybody => background_tasks.notify_one(),
            _ => state.write_stale(),
        });
    }
}

impl Journal {
    fn note_stored(&mut self, message: &Stored, now: Timestamp) {
        self.note_message(&message.as_message(), now.saturating_sub(message.received));
    }

    fn note_session(&mut self, id: Id, session: &mut Session, now: Timestamp) {
        let away_for = session.outbox.handle.is_none().then(|| now.saturating_sub(session.left));
        if let Some(will) = &session.will {
            self.note_message(&will.message.as_message(), 0);
        }
        let client_id = session.client_id.clone();
        let expiry_seconds = session.expiry_seconds;
        self.note(Change::Session { id, client_id, expiry_seconds, away_for });
        if !session.user.is_empty() {
            self.note(Change::User(id, session.user.clone()));
        }
        if let Some(will) = &session.will {
            self.note(Change::Will(id, will.delay_seconds));
        }
        session.is_logged = true;
        self.stale_sessions.remove(&id);
    }

    /// Notes a change that the session's client is to be told is safe.
    pub fn note_for(&mut self, session: &mut Session, now: Timestamp, change: impl FnOnce(Id) -> Change) {
        let Some(id) = session.outbox.owner else { return };
        if self.stale_sessions.contains(&id) {
            self.note_session(id, session, now);
        }
        session.mark = self.note(change(id));
    }

    /// Call it when a session's client, expiry or will has changed.
    pub fn touch(&mut self, id: Id, session: &mut Session, now: Timestamp) {
        if session.expiry_seconds == 0 || !self.keeps_state {
            return self.forget(id, session);
        }
        session.outbox.owner = Some(id);
        if self.pressure < Pressure::Everybody {
            self.note_session(id, session, now);
        } else if self.stale_sessions.insert(id) {
            self.background_tasks.notify_one();
        }
    }

    pub fn forget(&mut self, id: Id, session: &mut Session) {
        if session.outbox.owner.take().is_some() {
            self.stale_sessions.remove(&id);
        }
        if take(&mut session.is_logged) {
            self.note(Change::SessionGone(id));
        }
    }

    /// Call it when a topic's retained message has been set, or cleared.
    pub fn note_retained(&mut self, routed: &mut Routed<'_>, was_kept: bool, is_kept: bool, now: Timestamp) {
        let topic = routed.message.topic;
        let is_in_log = self.stale_topics.get(topic).copied().unwrap_or(was_kept);
        if !is_kept && !is_in_log {
            self.stale_topics.remove(topic);
        } else if routed.message.qos > 0 && routed.may_log || routed.is_logged {
            self.stale_topics.remove(topic);
            self.mention(routed, now);
            self.note(if is_kept { Change::Retained } else { Change::Unretained(topic.into()) });
        } else if !self.stale_topics.contains_key(topic) {
            if self.stale_topics.is_empty() {
                self.background_tasks.notify_one();
            }
            self.stale_topics.insert(topic.into(), is_in_log);
        }
    }
}

impl State {
    /// Ends the record. It is the last thing done before the lock is released.
    pub fn finish_record(&mut self) {
        let journal = &mut self.accounting.journal;
        journal.seal();
        let least = BETWEEN_STATEMENTS_BYTES.min(journal.log.quota() / 8);
        let is_due = journal.bytes_since_statement > least.max(2 * journal.statement_bytes);
        if is_due && journal.keeps_state && journal.is_stored(journal.statement.end) && !journal.log.is_backed_up() {
            journal.complete_from = journal.statement.start;
            self.state_all();
        }
        self.accounting.journal.trim(self.accounting.now);
        self.accounting.journal.gauge_pressure();
    }

    pub fn write_stale(&mut self) {
        let journal = &mut self.accounting.journal;
        let now = self.accounting.now;
        for id in take(&mut journal.stale_sessions) {
            self.sessions.get_mut(&id).into_iter().for_each(|session| journal.note_session(id, session, now));
        }
        for (topic, _) in take(&mut journal.stale_topics) {
            let kept = self.retained.get(&topic).inspect(|message| journal.note_stored(message, now));
            journal.note(if kept.is_some() { Change::Retained } else { Change::Unretained(topic) });
        }
    }

    /// For a clean stop, after which no QoS 2 message is to be taken twice, logged or not.
    pub fn write_unreleased(&mut self) {
        for session in self.sessions.values_mut() {
            let unlogged = session.unreleased.iter_mut().filter(|(_, is_logged)| !**is_logged);
            let packet_ids: Vec<u16> = unlogged.map(|(&packet_id, _)| packet_id).collect();
            for packet_id in packet_ids {
                session.unreleased.insert(packet_id, true);
                self.accounting.journal.note_for(session, self.accounting.now, |id| Change::Held(id, packet_id));
            }
        }
    }

    /// Says again all that the log says of retained messages and sessions. As that changes nothing,
    /// a statement that a crash cuts short does no harm.
    fn state_all(&mut self) {
        self.write_stale();
        let journal = &mut self.accounting.journal;
        let now = self.accounting.now;
        journal.seal();
        let start = journal.first;
        let bytes_before = journal.bytes_since_statement;
        let stated = journal.streams.iter().flat_map(|(&id, stream)| {
            [Change::Stream(id, stream.name.clone()), Change::StreamFilters(id, stream.filters.clone())]
        });
        let streams: Vec<_> = stated.collect();
        streams.into_iter().for_each(|change| _ = journal.note(change));

        let mut uses: Vec<_> = self.retained.iter().map(|message| (message, Change::Retained)).collect();
        for (&id, session) in self.sessions.iter_mut().filter(|(_, session)| session.is_logged) {
            journal.note_session(id, session, now);
            for (filter, &options) in &session.subscriptions {
                journal.note(Change::Subscribed(id, filter.clone(), options));
            }
            for (&packet_id, _) in session.unreleased.iter().filter(|(_, is_logged)| **is_logged) {
                journal.note(Change::Held(id, packet_id));
            }
            let (flights, queue) = session.outbox.contents();
            if *session.outbox.spilled() != Spilled::default() {
                journal.note(Change::Spilled(id, session.outbox.spilled().clone()));
            }
            for flight in flights.iter().filter(|flight| flight.is_logged) {
                journal.note(Change::Sent(id, flight.number, flight.serial));
                if flight.delivery.is_none() {
                    journal.note(Change::Received(id, flight.number));
                }
            }
            let deliveries = flights.iter().filter_map(|flight| flight.delivery.as_ref()).chain(queue);
            let logged = deliveries.filter(|delivery| delivery.is_logged);
            uses.extend(logged.map(|it| (&it.message, Change::Queued(id, it.number, it.terms.clone()))));
        }
        // A message that many hold is written once.
        uses.sort_unstable_by_key(|(message, _)| Arc::as_ptr(message));
        let mut last = None;
        for (message, change) in uses {
            if last.replace(Arc::as_ptr(message)) != Some(Arc::as_ptr(message)) {
                journal.note_stored(message, now);
            }
            journal.note(change);
        }
        journal.seal();
        journal.statement = start..journal.first;
        journal.statement_bytes = take(&mut journal.bytes_since_statement) - bytes_before;
    }
}
