//! Which topics have had traffic.
//!
//! Invariant: the size is fixed, and a message costs at most one probe of a small table, however many
//! topics there are. A topic that stays in use is never pushed out by others.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::data::{Text, Timestamp};

const MAX_TOPICS: usize = 4096;
const MAX_TOPIC_LENGTH: usize = 512;
/// When the statistics are full, a topic that has been silent this long gives up its place.
const IDLE_MILLIS: Timestamp = 60_000;
const SWEEP_PAUSE_MILLIS: Timestamp = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct TopicStatistics {
    topics: IndexMap<Text, Tally, RandomState>,
    /// Where the last topic is. Messages come in runs, which then need no hashing.
    last: usize,
    next_sweep: Timestamp,
    unlisted: u64,
}

impl TopicStatistics {
    #[inline]
    pub fn count(&mut self, topic: &str, messages: u64, now: Timestamp) {
        match self.topics.get_index_mut(self.last) {
            Some((known, tally)) if known == topic => tally.add(messages, now),
            _ => self.count_another(topic, messages, now),
        }
    }

    fn count_another(&mut self, topic: &str, messages: u64, now: Timestamp) {
        if let Some((index, _, tally)) = self.topics.get_full_mut(topic) {
            self.last = index;
            return tally.add(messages, now);
        }
        if self.topics.len() == MAX_TOPICS && now >= self.next_sweep {
            self.topics.retain(|_, tally| now - tally.last_seen < IDLE_MILLIS);
            self.next_sweep = now + SWEEP_PAUSE_MILLIS;
        }
        if self.topics.len() < MAX_TOPICS && topic.len() <= MAX_TOPIC_LENGTH {
            self.last = self.topics.insert_full(topic.into(), Tally { messages, last_seen: now }).0;
        } else {
            self.unlisted += messages;
        }
    }

    /// The messages on topics for which there was no place.
    pub fn unlisted(&self) -> u64 {
        self.unlisted
    }

    pub fn into_topics(self) -> impl Iterator<Item = (Text, Tally)> {
        self.topics.into_iter()
    }
}

impl Tally {
    #[inline]
    fn add(&mut self, messages: u64, now: Timestamp) {
        self.messages += messages;
        self.last_seen = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_topics_neither_grows_it_nor_pushes_out_one_in_use() {
        let mut statistics = TopicStatistics::default();
        for n in 0..200_000 {
            statistics.count("steady", 1, n);
            statistics.count(&format!("device/{n}"), 1, n);
        }
        assert_eq!(statistics.topics.len(), MAX_TOPICS);
        assert_eq!(statistics.topics["steady"], Tally { messages: 200_000, last_seen: 199_999 });
        assert!(statistics.unlisted() > 150_000);

        statistics.count("newcomer", 3, 200_000 + IDLE_MILLIS);
        statistics.count(&"x".repeat(MAX_TOPIC_LENGTH + 1), 1, 200_000 + IDLE_MILLIS);
        assert_eq!(statistics.into_topics().map(|(topic, _)| topic).collect::<Vec<_>>(), ["newcomer"]);
    }
}
