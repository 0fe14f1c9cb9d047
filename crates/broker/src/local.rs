//! Subscriptions from inside the process, which need no socket.
//!
//! Invariant: what has been queued here has been acknowledged, so it stays until its owner takes it,
//! even after the subscription is closed.

use std::sync::Arc;

use brooklet_core::arrivals;
use brooklet_core::compact::CompactCollect;
use brooklet_core::topic::TopicFilter;
use tokio::sync::Notify;

use super::outbox::{Accounting, Routed};
use super::router::Id;
use super::state::{Phase, Room, State};
use super::{Broker, Message, Messages};

#[derive(Debug)]
pub(super) struct Local {
    /// `None` once closed.
    filters: Option<Vec<TopicFilter>>,
    /// The durable stream that it feeds.
    pub stream: Option<Id>,
    queue: Messages,
    ready: Arc<Notify>,
    room: Arc<Notify>,
}

impl Local {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.queue.bytes()
    }

    /// Made under the lock, so that no release can come between the refusal and the wait.
    pub fn room(&self) -> Room {
        Box::pin(self.room.clone().notified_owned())
    }

    #[inline]
    pub fn push(&mut self, routed: &mut Routed<'_>, accounting: &mut Accounting) {
        if self.queue.is_empty() {
            accounting.wakeups.push(self.ready.clone());
        }
        // As for a client, the flag marks only what comes from among the retained messages.
        let live = Message { retain: false, ..routed.message };
        let Some(stream) = self.stream else { return self.queue.push(&live) };
        let mark = if routed.may_log {
            accounting.journal.mention(routed, accounting.now);
            accounting.journal.note_for_stream(stream)
        } else {
            accounting.journal.unlogged_mark()
        };
        if self.filters.is_some() {
            self.queue.push_marked(&live, mark);
        }
    }
}

impl State {
    pub fn retained_for(&self, filters: &[TopicFilter]) -> Messages {
        let matching = filters.iter().flat_map(|filter| self.retained.matching(filter, self.accounting.now));
        let by_topic = matching.map(|message| (&message.topic, message)).collect_map();
        let mut messages = Messages::default();
        by_topic.values().for_each(|message| messages.push(&message.as_message()));
        messages
    }
}

impl State {
    /// As [`Subscription::close`], for whichever subscription feeds the durable `stream`.
    pub(super) fn close_subscriptions_of(&mut self, stream: Id) {
        for (&id, local) in self.locals.iter_mut().filter(|(_, local)| local.stream == Some(stream)) {
            local.filters.take().iter().flatten().for_each(|filter| self.router.remove_local(filter, id));
            local.room.notify_waiters();
            local.ready.notify_one();
        }
    }

    pub(super) fn is_subscribed(&self, stream: Id) -> bool {
        self.locals.values().any(|local| local.stream == Some(stream) && local.filters.is_some())
    }
}

/// A bounded, lossless queue of the messages that match some filters. Dropping it closes it.
#[derive(Debug)]
pub struct Subscription {
    broker: Broker,
    id: Id,
    ready: Arc<Notify>,
    room: Arc<Notify>,
    /// Told each time that the receiver looks at the queue.
    looked: Notify,
}

impl Subscription {
    /// A durable stream has its retained messages from the journal.
    pub(super) fn open(broker: &Broker, state: &mut State, filters: &[TopicFilter], stream: Option<Id>) -> Self {
        let ready = Arc::<Notify>::default();
        let room = Arc::<Notify>::default();
        let id = state.new_id();
        let queue = if stream.is_some() { Messages::default() } else { state.retained_for(filters) };
        filters.iter().for_each(|filter| state.router.add_local(filter, id));
        let local = Local { filters: Some(filters.to_vec()), stream, queue, ready: ready.clone(), room: room.clone() };
        state.locals.insert(id, local);
        Self { broker: broker.clone(), id, ready, room, looked: Notify::new() }
    }

    /// Replaces the contents of `into` with all that is queued, and keeps its buffers for the next
    /// messages. False once the subscription is closed and drained. Cancel-safe.
    pub async fn recv(&self, into: &mut Messages) -> bool {
        into.clear();
        loop {
            tokio::task::coop::consume_budget().await;
            let is_open = self.broker.with(|state| {
                self.looked.notify_waiters();
                state.locals.get_mut(&self.id).is_some_and(|local| {
                    std::mem::swap(&mut local.queue, into);
                    local.filters.is_some()
                })
            });
            if !into.is_empty() {
                self.room.notify_waiters();
                return true;
            }
            if !is_open {
                return false;
            }
            self.ready.notified().await;
            arrivals::let_others_arrive().await;
        }
    }

    /// Waits until the receiver has taken what is queued now, and has come back for more.
    pub async fn flushed(&self) {
        for _ in 0..2 {
            let looked = self.looked.notified();
            self.ready.notify_one();
            looked.await;
        }
    }

    /// Queues nothing more, and lets waiting publishers go on. What is queued can still be received.
    pub fn close(&self) {
        self.broker.with(|state| {
            let filters = state.locals.get_mut(&self.id).and_then(|local| local.filters.take());
            if self.outlives_closing(state) {
                return;
            }
            filters.iter().flatten().for_each(|filter| state.router.remove_local(filter, self.id));
        });
        self.room.notify_waiters();
        self.ready.notify_one();
    }

    /// At shutdown, what rules publish for a durable stream as they drain is logged for its next run.
    fn outlives_closing(&self, state: &State) -> bool {
        state.phase != Phase::Running && state.locals.get(&self.id).is_some_and(|local| local.stream.is_some())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close();
        self.broker.with(|state| {
            if self.outlives_closing(state) {
                state.locals.get_mut(&self.id).into_iter().for_each(|local| local.queue.clear());
            } else {
                state.locals.remove(&self.id);
            }
        });
    }
}
