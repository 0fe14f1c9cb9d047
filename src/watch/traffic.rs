//! The topics that have had traffic since the server started.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Text, Timestamp};
use brooklet_engine::Engine;
use schemars::JsonSchema;
use serde::Serialize;

use super::TopicKind;
use super::live::is_private;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicEntry {
    pub kind: TopicKind,
    pub topic: Text,
    /// An outside broker's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// On a memory topic, rows.
    pub messages: u64,
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct TopicTraffic {
    /// By topic.
    pub topics: Vec<TopicEntry>,
    /// The messages on topics for which the list had no place.
    pub unlisted: u64,
}

/// Of an outside broker, only the topics that something here is subscribed to are seen.
pub fn topic_traffic(engine: &Engine) -> TopicTraffic {
    let memory = (TopicKind::Memory, None, engine.topics().statistics(), 0);
    let brokers = engine.planner().connectors().broker().into_iter().flat_map(|(_, access)| access.statistics());
    let brokers = brokers.map(|it| (TopicKind::Mqtt, it.server, it.statistics, it.epoch));
    let mut traffic = TopicTraffic::default();
    for (kind, server, statistics, epoch) in brokers.chain([memory]) {
        traffic.unlisted += statistics.unlisted();
        let public = statistics.into_topics().filter(|(topic, _)| kind == TopicKind::Mqtt || !is_private(topic));
        traffic.topics.extend(public.map(|(topic, tally)| {
            let messages = tally.messages;
            let last_seen = epoch + tally.last_seen;
            TopicEntry { kind, topic, server: server.clone(), messages, last_seen }
        }));
    }
    traffic.topics.compact_sort_by(|left, right| left.place().cmp(&right.place()));
    // Two connections to one broker may both get a message.
    traffic.topics.dedup_by(|twin, kept| {
        let is_twin = twin.place() == kept.place();
        if is_twin {
            kept.messages = kept.messages.max(twin.messages);
            kept.last_seen = kept.last_seen.max(twin.last_seen);
        }
        is_twin
    });
    traffic
}

impl TopicEntry {
    fn place(&self) -> (&str, TopicKind, Option<&str>) {
        (&self.topic, self.kind, self.server.as_deref())
    }
}
