//! Retained messages and sessions, as they are kept over a restart.
//!
//! Invariant: times are saved as ages, and the time that the broker was down is added to them. So
//! expiry goes on while it is down, and a wall clock that has been set back makes nothing younger.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::message::Stored;
use super::outbox::{Delivery, Flight, Ledger, Outbox, Routed, Terms};
use super::packet::Options;
use super::router::{ClientFilter, Subscriber};
use super::session::{Session, Will};
use super::state::State;
use super::{Message, Properties};
use crate::data::{Persist, StateError, StateReader, StateWriter, Text, Timestamp};
use crate::topic::{TopicFilter, check_topic};

type Loaded<T> = Result<T, StateError>;

impl State {
    pub fn save(&self, wall_time: Timestamp, into: &mut StateWriter) {
        into.put(&wall_time);
        let mut saver = Saver { into, now: self.ledger.now, numbers: HashMap::default() };
        saver.list(self.retained.iter(), Saver::shared);
        let lasting: Vec<_> = self.sessions.values().filter(|session| session.expiry_seconds > 0).collect();
        saver.list(lasting.into_iter(), |saver, session| saver.session(session));
    }

    /// Changes nothing unless all of it can be read.
    pub fn load(&mut self, wall_time: Timestamp, from: &mut StateReader<'_>) -> Loaded<()> {
        let downtime = wall_time.saturating_sub(from.get()?).max(0);
        let mut loader = Loader { from, saved: self.ledger.now.saturating_sub(downtime), messages: Vec::new() };
        let retained: Vec<_> = loader.list(Loader::shared)?;
        let mut ledger = Ledger::default();
        let sessions: Vec<_> = loader.list(|loader| loader.session(&mut ledger))?;

        self.ledger.stats.queued_bytes += ledger.stats.queued_bytes;
        for stored in retained {
            self.retain(&mut Routed { message: stored.as_message(), stored: Some(stored.clone()) });
        }
        for session in sessions {
            if self.session_ids.contains_key(&session.client_id) {
                session.outbox.discard(&mut self.ledger);
                continue;
            }
            let id = self.new_id();
            for (key, &options) in &session.subscriptions {
                self.router.add_client(key, Subscriber { session: id, options });
            }
            self.session_ids.insert(session.client_id.clone(), id);
            self.sessions.insert(id, Box::new(session));
            self.schedule(id);
        }
        self.evict_surplus();
        Ok(())
    }
}

struct Saver<'a> {
    into: &'a mut StateWriter,
    now: Timestamp,
    /// A message that many hold is written once, and after that as its number.
    numbers: HashMap<*const Stored, usize>,
}

impl Saver<'_> {
    fn list<T>(&mut self, items: impl ExactSizeIterator<Item = T>, mut save: impl FnMut(&mut Self, T)) {
        self.into.put(&items.len());
        items.for_each(|item| save(self, item));
    }

    fn optional<T>(&mut self, item: Option<T>, save: impl FnMut(&mut Self, T)) {
        self.list(item.into_iter(), save);
    }

    fn time(&mut self, time: Timestamp) {
        self.into.put(&self.now.saturating_sub(time));
    }

    fn message(&mut self, message: &Stored) {
        self.into.put(&message.topic);
        self.into.put_bytes(&message.payload);
        self.into.put(&(message.qos, message.retain));
        self.optional(message.properties.as_deref(), |saver, properties| saver.into.put(properties));
        self.time(message.received);
    }

    fn shared(&mut self, message: &Arc<Stored>) {
        let fresh = self.numbers.len();
        let number = *self.numbers.entry(Arc::as_ptr(message)).or_insert(fresh);
        self.into.put(&number);
        if number == fresh {
            self.message(message);
        }
    }

    fn delivery(&mut self, Delivery { message, terms }: &Delivery) {
        self.shared(message);
        self.into.put(&(terms.qos, terms.retain));
        self.into.put_all(terms.subscription_ids.iter());
    }

    fn session(&mut self, session: &Session) {
        self.into.put(&session.client_id);
        self.into.put(&session.expiry_seconds);
        self.time(if session.outbox.link.is_some() { self.now } else { session.left });
        self.optional(session.will.as_deref(), |saver, will| {
            saver.message(&will.message);
            saver.into.put(&will.delay_seconds);
        });
        self.list(session.subscriptions.iter(), |saver, (key, options)| {
            saver.into.put(&key.group);
            saver.into.put_bytes(key.filter.as_str().as_bytes());
            saver.into.put(&((options.qos, options.identifier), (options.no_local, options.retain_as_published)));
        });
        self.into.put_all(session.unreleased.iter());
        let (flights, queue) = session.outbox.contents();
        self.list(flights.iter(), |saver, flight| {
            saver.into.put(&flight.serial);
            saver.optional(flight.delivery.as_ref(), Self::delivery);
        });
        self.list(queue.iter(), Self::delivery);
    }
}

struct Loader<'a, 'b> {
    from: &'a mut StateReader<'b>,
    /// When the snapshot was taken, by this broker's clock.
    saved: Timestamp,
    messages: Vec<Arc<Stored>>,
}

impl Loader<'_, '_> {
    fn list<T, C: FromIterator<T>>(&mut self, mut load: impl FnMut(&mut Self) -> Loaded<T>) -> Loaded<C> {
        (0..self.from.get::<usize>()?).map(|_| load(self)).collect()
    }

    fn optional<T>(&mut self, load: impl FnMut(&mut Self) -> Loaded<T>) -> Loaded<Option<T>> {
        self.list(load).map(|mut items: Vec<T>| items.pop())
    }

    fn time(&mut self) -> Loaded<Timestamp> {
        Ok(self.saved.saturating_sub(self.from.get()?))
    }

    fn qos(&mut self) -> Loaded<u8> {
        Some(self.from.get()?).filter(|qos| *qos <= 2).ok_or(StateError("a QoS is above 2"))
    }

    fn message(&mut self) -> Loaded<Stored> {
        let (topic, payload) = (self.from.get_str()?, self.from.get_bytes()?);
        check_topic(topic).map_err(|_| StateError("a message has no valid topic"))?;
        let (qos, retain) = (self.qos()?, self.from.get()?);
        let properties = self.optional(|loader| loader.from.get().map(Arc::new))?;
        let message = Message { topic, payload, qos, retain, properties: properties.as_ref(), ..Message::default() };
        Ok(Stored::new(&message, self.time()?))
    }

    fn shared(&mut self) -> Loaded<Arc<Stored>> {
        let number: usize = self.from.get()?;
        if number == self.messages.len() {
            let message = self.message()?;
            self.messages.push(Arc::new(message));
        }
        self.messages.get(number).cloned().ok_or(StateError("a queue names a message that is not there"))
    }

    fn delivery(&mut self) -> Loaded<Delivery> {
        let (message, qos, retain) = (self.shared()?, self.qos()?, self.from.get()?);
        Ok(Delivery { message, terms: Terms { qos, retain, subscription_ids: self.from.get::<Vec<u32>>()?.into() } })
    }

    fn subscription(&mut self) -> Loaded<(ClientFilter, Options)> {
        let group = self.from.get()?;
        let filter = TopicFilter::parse(self.from.get_str()?).map_err(|_| StateError("a filter is not valid"))?;
        let (qos, identifier, (no_local, retain_as_published)) = (self.qos()?, self.from.get()?, self.from.get()?);
        Ok((ClientFilter { group, filter }, Options { qos, no_local, retain_as_published, identifier }))
    }

    fn session(&mut self, ledger: &mut Ledger) -> Loaded<Session> {
        let (client_id, expiry_seconds, left) = (self.from.get()?, self.from.get()?, self.time()?);
        let will = self
            .optional(|loader| Ok(Box::new(Will { message: loader.message()?, delay_seconds: loader.from.get()? })))?;
        let subscriptions = self.list(Self::subscription)?;
        let unreleased = self.from.get::<Vec<u16>>()?.into_iter().collect();
        let flights: VecDeque<_> =
            self.list(|loader| Ok(Flight { serial: loader.from.get()?, delivery: loader.optional(Self::delivery)? }))?;
        let outbox = Outbox::restored(flights, self.list(Self::delivery)?, ledger);
        Ok(Session { client_id, expiry_seconds, left, will, subscriptions, unreleased, outbox, overflows: 0 })
    }
}

impl Persist for Properties {
    fn save(&self, into: &mut StateWriter) {
        into.put(&(self.payload_is_utf8, self.expiry_seconds));
        into.put(&(self.content_type.as_ref().map(Text::from), self.response_topic.as_ref().map(Text::from)));
        into.put(&self.correlation_data);
        into.put(&self.user.iter().map(|(name, value)| (name.into(), value.into())).collect::<Vec<(Text, Text)>>());
    }

    fn load(from: &mut StateReader<'_>) -> Loaded<Self> {
        let properties = Self {
            payload_is_utf8: from.get()?,
            expiry_seconds: from.get()?,
            content_type: from.get::<Option<Text>>()?.map(String::from),
            response_topic: from.get::<Option<Text>>()?.map(String::from),
            correlation_data: from.get()?,
            user: from
                .get::<Vec<(Text, Text)>>()?
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        };
        properties.check().map(|()| properties).map_err(|_| StateError("a message has a property that is not valid"))
    }
}
