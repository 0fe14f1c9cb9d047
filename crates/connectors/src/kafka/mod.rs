//! Kafka: a consumer, alone or in a group, and a producer.
//!
//! Invariant: whatever a broker sends, reading it takes bounded memory. A group hears of an offset only once a
//! checkpoint holds what came of the records before it.

mod assignor;
mod brokers;
mod calls;
mod cluster;
mod connection;
mod connector;
#[cfg(test)]
pub(crate) mod contract;
mod cursor;
pub(crate) mod descriptor;
mod error;
mod fetch;
mod fetcher;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod producer;
mod records;
mod sasl;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::connector::register;

const TOPIC_RULE: &str = "a Kafka topic has up to 249 ASCII letters, digits, `.`, `_` and `-`";

fn is_topic(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_plain && (1..=249).contains(&name.len()) && !matches!(name, "." | "..")
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Whether two ids show that a topic was deleted and created again. A missing id shows nothing.
fn are_different_topics(earlier_id: Option<&str>, current_id: Option<&str>) -> bool {
    earlier_id.zip(current_id).is_some_and(|(earlier, current)| earlier != current)
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
