//! Subscriptions from inside the process, which need no socket.
//!
//! Invariant: what has been queued here has been acknowledged, so it stays until its owner takes it,
//! even after the subscription is closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::outbox::Ledger;
use super::router::Id;
use super::state::{Room, State};
use super::{Broker, Message, Messages};
use crate::topic::TopicFilter;

#[derive(Debug)]
pub(super) struct Local {
    /// `None` once closed.
    filters: Option<Vec<TopicFilter>>,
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
    pub fn push(&mut self, message: &Message<'_>, ledger: &mut Ledger) {
        if self.queue.is_empty() {
            ledger.wakeups.push(self.ready.clone());
        }
        self.queue.push(message);
    }
}

impl State {
    pub fn retained_for(&self, filters: &[TopicFilter]) -> Messages {
        let matching = filters.iter().flat_map(|filter| self.retained.matching(filter, self.ledger.now));
        let by_topic: BTreeMap<_, _> = matching.map(|message| (&message.topic, message)).collect();
        let mut messages = Messages::default();
        by_topic.values().for_each(|message| messages.push(&message.as_message()));
        messages
    }
}

/// A bounded, lossless queue of the messages that match some filters. Dropping it closes it.
#[derive(Debug)]
pub struct Subscription {
    broker: Broker,
    id: Id,
    ready: Arc<Notify>,
    room: Arc<Notify>,
}

impl Subscription {
    pub(super) fn open(broker: &Broker, filters: &[TopicFilter]) -> Self {
        let (ready, room) = (Arc::<Notify>::default(), Arc::<Notify>::default());
        let id = broker.with(|state| {
            let (id, queue) = (state.new_id(), state.retained_for(filters));
            filters.iter().for_each(|filter| state.router.add_local(filter, id));
            let local = Local { filters: Some(filters.to_vec()), queue, ready: ready.clone(), room: room.clone() };
            state.locals.insert(id, local);
            id
        });
        Self { broker: broker.clone(), id, ready, room }
    }

    /// Replaces the contents of `into` with all that is queued, and keeps its buffers for the next
    /// messages. False once the subscription is closed and drained. Cancel-safe.
    pub async fn recv(&self, into: &mut Messages) -> bool {
        into.clear();
        loop {
            tokio::task::coop::consume_budget().await;
            let is_open = self.broker.with(|state| {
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
        }
    }

    /// Queues nothing more, and lets waiting publishers go on. What is queued can still be received.
    pub fn close(&self) {
        self.broker.with(|state| {
            let filters = state.locals.get_mut(&self.id).and_then(|local| local.filters.take());
            filters.iter().flatten().for_each(|filter| state.router.remove_local(filter, self.id));
        });
        self.room.notify_waiters();
        self.ready.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close();
        self.broker.with(|state| state.locals.remove(&self.id));
    }
}
