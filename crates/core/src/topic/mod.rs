//! Topic names, filters and the trie that matches them, for both memory topics and MQTT.
//!
//! Invariant: [`TopicFilter::matches`] and [`TopicTree`] agree, and follow MQTT's rules exactly: a
//! level may be empty, `a/#` matches `a`, and a leading wildcard never matches a topic that starts
//! with `$`. Nothing here recurses, because a peer chooses the depth.

mod filter;
mod statistics;
#[cfg(test)]
mod tests;
mod tree;

pub use filter::{TopicError, TopicFilter, check_topic};
pub use statistics::TopicStatistics;
pub use tree::TopicTree;
