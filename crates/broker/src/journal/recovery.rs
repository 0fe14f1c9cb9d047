//! Rebuilds the retained messages, sessions and durable streams from the journal.
//!
//! The log may start in the middle of a session's story, so a change is taken even if what it is
//! about is unknown. A later statement completes it, and whatever is left incomplete is dropped.
//!
//! Invariant: expiry goes on while the broker is down, and a wall clock that has been set back makes
//! nothing younger than it was when it was logged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use brooklet_core::data::{StateError, Timestamp};
use brooklet_store::{Record, StoreError};

use super::{Change, Changes, Stream};
use crate::message::Stored;
use crate::outbox::{Delivery, InFlightMessage, Outbox};
use crate::router::{Id, Subscriber};
use crate::session::{Session, Will};
use crate::spill::Spilled;
use crate::state::State;

#[derive(Default)]
struct Draft {
    session: Session,
    was_connected: bool,
    deliveries: BTreeMap<u64, Progress>,
    spilled: Spilled,
}

#[derive(Default)]
struct Progress {
    delivery: Option<Delivery>,
    serial: Option<u64>,
    is_received: bool,
}

/// The sessions so far, in the order in which they began.
#[derive(Default)]
struct Drafts {
    by_id: BTreeMap<Id, Draft>,
    highest_id: Id,
}

impl Drafts {
    fn of(&mut self, id: Id) -> &mut Draft {
        self.highest_id = self.highest_id.max(id);
        self.by_id.entry(id).or_default()
    }

    fn progress(&mut self, id: Id, number: u64) -> &mut Progress {
        self.of(id).deliveries.entry(number).or_default()
    }
}

impl State {
    /// Damage is reported and passed over. Only a log that cannot be read at all is an error.
    pub fn recover(&mut self) -> Result<(), StoreError> {
        let mut reader = self.accounting.journal.log.reader(0);
        let wall_time = self.accounting.journal.clock.now();
        let mut drafts = Drafts::default();
        while let Some(records) = Some(reader.read()?).filter(|records| !records.is_empty()) {
            for record in records.iter() {
                match record.map(|record| self.replay(record, wall_time, &mut drafts)) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => tracing::error!("a record of the broker's log was passed over: {error}"),
                    Err(loss) => tracing::error!("{loss}"),
                }
            }
        }
        self.last_id = drafts.highest_id;
        self.accounting.journal.streams.retain(|_, stream| !stream.name.is_empty());
        // Where damage has cost a session its end, the newer one of its client stands.
        drafts.by_id.into_iter().rev().for_each(|(id, draft)| self.install(id, draft));
        self.evict_surplus();
        Ok(())
    }

    fn replay(&mut self, record: Record<'_>, wall_time: Timestamp, drafts: &mut Drafts) -> Result<(), StateError> {
        let now = self.accounting.now;
        let logged = now.saturating_sub(wall_time.saturating_sub(record.time).max(0));
        let mut changes = Changes::new(record.payload);
        let mut position = record.first;
        let mut copy: Option<(usize, Arc<Stored>)> = None;
        let mut store = |changes: &Changes<'_>| {
            copy.take_if(|(of, _)| *of != changes.messages);
            let stored = || Arc::new(Stored::new(&changes.message(), logged.saturating_sub(changes.message_age)));
            copy.get_or_insert_with(|| (changes.messages, stored())).1.clone()
        };
        let streams = &mut self.accounting.journal.streams;
        let closed = || Stream { closed_since: Some(now), ..Stream::default() };
        while let Some(change) = changes.next()? {
            if let Change::Stream(id, _) | Change::StreamFilters(id, _) | Change::ForStream(id) = change {
                drafts.highest_id = drafts.highest_id.max(id);
            }
            match change {
                Change::Stream(id, name) => streams.entry(id).or_insert_with(closed).name = name,
                Change::StreamFilters(id, filters) => streams.entry(id).or_insert_with(closed).filters = filters,
                Change::StreamGone(id) => _ = streams.remove(&id),
                Change::ForStream(id) => {
                    position += 1;
                    streams.entry(id).or_insert_with(closed).take_in(position);
                }
                Change::FromRetained => {}
                Change::Retained => _ = self.retained.set(store(&changes), self.config.retained_bytes, now),
                Change::Unretained(topic) => self.retained.remove(&topic),
                Change::Session { id, client_id, expiry_seconds, away_for } => {
                    let Draft { session, was_connected, .. } = drafts.of(id);
                    session.client_id = client_id;
                    session.expiry_seconds = expiry_seconds;
                    session.will = None;
                    session.user.clear();
                    session.left = away_for.map_or(now, |away_for| logged.saturating_sub(away_for));
                    *was_connected = away_for.is_none();
                }
                Change::Will(id, delay_seconds) => {
                    let message = Stored::new(&changes.message(), 0);
                    drafts.of(id).session.will = Some(Box::new(Will { message, delay_seconds }));
                }
                Change::User(id, name) => drafts.of(id).session.user = name,
                Change::SessionGone(id) => _ = drafts.by_id.remove(&id),
                Change::Subscribed(id, filter, options) => {
                    _ = drafts.of(id).session.subscriptions.insert(filter, options)
                }
                Change::Unsubscribed(id, filter) => _ = drafts.of(id).session.subscriptions.remove(&filter),
                Change::Held(id, packet_id) => _ = drafts.of(id).session.unreleased.insert(packet_id, true),
                Change::Released(id, packet_id) => _ = drafts.of(id).session.unreleased.remove(&packet_id),
                Change::Queued(id, number, terms) => {
                    let delivery = Delivery { message: store(&changes), terms, number, is_logged: true };
                    drafts.progress(id, number).delivery = Some(delivery);
                }
                Change::Sent(id, number, serial) => drafts.progress(id, number).serial = Some(serial),
                Change::Spilled(id, spilled) => drafts.of(id).spilled = spilled,
                Change::Received(id, number) => drafts.progress(id, number).is_received = true,
                Change::Done(id, number) => _ = drafts.of(id).deliveries.remove(&number),
            }
        }
        Ok(())
    }

    fn install(&mut self, id: Id, Draft { mut session, was_connected, deliveries, spilled }: Draft) {
        if session.client_id.is_empty() {
            return;
        }
        session.is_logged = true;
        if self.session_ids.contains_key(&session.client_id) {
            return self.accounting.journal.forget(id, &mut session);
        }
        self.revoke_outdated(&mut session);
        let next_number = deliveries.last_key_value().map_or(0, |(number, _)| number.wrapping_add(1));
        let mut flights = VecDeque::new();
        let mut queue = VecDeque::new();
        for (number, Progress { delivery, serial, is_received }) in deliveries {
            let delivery = delivery.filter(|_| !is_received);
            match serial {
                Some(serial) if is_received || delivery.is_some() => {
                    flights.push_back(InFlightMessage {
                        serial,
                        number,
                        delivery,
                        is_logged: true,
                        is_fresh: false,
                        mark: 0,
                    });
                }
                _ => queue.extend(delivery),
            }
        }
        session.outbox = Outbox::restored(id, flights, queue, spilled, next_number, &mut self.accounting);
        for (filter, &options) in &session.subscriptions {
            self.router.add_client(filter, Subscriber { session: id, options });
        }
        if was_connected {
            self.accounting.journal.touch(id, &mut session, self.accounting.now);
        }
        self.session_ids.insert(session.client_id.clone(), id);
        self.sessions.insert(id, Box::new(session));
        self.schedule(id);
    }
}
