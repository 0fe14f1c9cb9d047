//! The `range` way of dividing a group's partitions, which every Kafka client offers.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactSort;
use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::{text, topic_name};

pub const NAME: &str = "range";
/// Later versions only add fields at the end, so any can be read as this one.
const VERSION: i16 = 0;

fn write(message: &impl Encodable) -> Bytes {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    // Only a name of over 32,767 bytes could fail, and these were read from fields that cannot hold one.
    message.encode(&mut bytes, VERSION).map_or_else(|_| Bytes::new(), |()| bytes.into())
}

fn read<T: Decodable>(mut bytes: Bytes) -> Option<T> {
    bytes.try_get_i16().ok()?;
    T::decode(&mut bytes, VERSION).ok()
}

/// What a member tells the group's leader.
pub fn subscription(topic: &str) -> Bytes {
    write(&ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]))
}

/// The partitions of `topic` that an assignment holds.
pub fn assigned(assignment: Bytes, topic: &str) -> Vec<i32> {
    let topics = read::<ConsumerProtocolAssignment>(assignment).unwrap_or_default().assigned_partitions;
    topics.into_iter().filter(|it| it.topic.as_str() == topic).flat_map(|it| it.partitions).collect()
}

/// The ids of the members that read each topic.
pub struct Subscribers(BTreeMap<String, Vec<String>>);

impl Subscribers {
    pub fn of(members: &[JoinGroupResponseMember]) -> Self {
        let mut subscribers = BTreeMap::<String, Vec<String>>::new();
        for member in members {
            for topic in read::<ConsumerProtocolSubscription>(member.metadata.clone()).unwrap_or_default().topics {
                subscribers.entry(topic.to_string()).or_default().push(member.member_id.to_string());
            }
        }
        subscribers.values_mut().for_each(|ids| ids.compact_sort());
        Self(subscribers)
    }

    pub fn topics(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// Gives each member a run of each of its topics' partitions. The first members get those that are left over.
    pub fn assign(&self, partitions_of: impl Fn(&str) -> Vec<i32>) -> Vec<SyncGroupRequestAssignment> {
        let mut shares = BTreeMap::<&str, Vec<TopicPartition>>::new();
        for (topic, ids) in &self.0 {
            let mut partitions = partitions_of(topic).into_iter();
            for (rank, id) in ids.iter().enumerate() {
                let count = partitions.len().div_ceil(ids.len() - rank);
                let share = partitions.by_ref().take(count).collect();
                let share = TopicPartition::default().with_topic(topic_name(topic)).with_partitions(share);
                shares.entry(id.as_str()).or_default().push(share);
            }
        }
        let written = |(id, share): (&str, Vec<TopicPartition>)| {
            let assignment = write(&ConsumerProtocolAssignment::default().with_assigned_partitions(share));
            SyncGroupRequestAssignment::default().with_member_id(text(id)).with_assignment(assignment)
        };
        shares.into_iter().map(written).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_goes_to_one_member_that_reads_its_topic() {
        let member = |(id, topic): (&str, &str)| {
            JoinGroupResponseMember::default().with_member_id(text(id)).with_metadata(subscription(topic))
        };
        let members = [("c", "in"), ("a", "in"), ("d", "other"), ("b", "in")].map(member);
        let assignments = Subscribers::of(&members).assign(|_| (0..5).collect());
        let shares = |topic| Vec::from_iter(assignments.iter().map(|it| assigned(it.assignment.clone(), topic)));
        assert_eq!(shares("in"), [vec![0, 1], vec![2, 3], vec![4], vec![]]);
        assert_eq!(shares("other"), [vec![], vec![], vec![], vec![0, 1, 2, 3, 4]]);
    }
}
