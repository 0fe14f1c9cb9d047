//! The last retained message of each topic.
//!
//! Invariant: what is kept for a topic is the latest that was published to it, or nothing. A message
//! that does not fit still removes the one before it, because a stale value is worse than none.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use brooklet_core::data::{Text, Timestamp};
use brooklet_core::topic::TopicFilter;

use super::message::Stored;

#[derive(Debug, Default)]
pub struct Retained {
    by_topic: BTreeMap<Text, Arc<Stored>>,
    bytes: usize,
    /// Nothing expires before this, so a full store is not searched in vain.
    next_expiry: Option<Timestamp>,
}

impl Retained {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Stored>> {
        self.by_topic.values()
    }

    pub fn get(&self, topic: &str) -> Option<&Arc<Stored>> {
        self.by_topic.get(topic)
    }

    pub fn remove(&mut self, topic: &str) {
        self.bytes -= self.by_topic.remove(topic).map_or(0, |old| old.weight());
    }

    /// An empty payload clears its topic. False if the message does not fit within `limit`.
    pub fn set(&mut self, message: Arc<Stored>, limit: usize, now: Timestamp) -> bool {
        self.remove(&message.topic);
        if message.payload.is_empty() {
            return true;
        }
        let weight = message.weight();
        if self.bytes + weight > limit && self.next_expiry.is_some_and(|expiry| expiry < now) {
            self.by_topic.retain(|_, kept| !kept.is_expired(now));
            self.bytes = self.iter().map(|kept| kept.weight()).sum();
            self.next_expiry = self.iter().filter_map(|kept| kept.expires()).min();
        }
        if self.bytes + weight > limit {
            return false;
        }
        self.bytes += weight;
        self.next_expiry = self.next_expiry.into_iter().chain(message.expires()).min();
        self.by_topic.insert(message.topic.clone(), message);
        true
    }

    /// In the order of their topics. Only those that start as the filter does are looked at.
    pub fn matching<'a>(&'a self, filter: &'a TopicFilter, now: Timestamp) -> impl Iterator<Item = &'a Arc<Stored>> {
        let text = filter.as_str();
        let (prefix, end) = match text.find(['+', '#']) {
            // Without the slash, because `a/#` matches `a`.
            Some(wildcard) => (&text[..wildcard.saturating_sub(1)], Bound::Unbounded),
            None => (text, Bound::Included(text)),
        };
        let candidates = self.by_topic.range::<str, _>((Bound::Included(prefix), end)).map(|(_, message)| message);
        candidates
            .take_while(move |message| message.topic.starts_with(prefix))
            .filter(move |message| filter.matches(&message.topic) && !message.is_expired(now))
    }
}
