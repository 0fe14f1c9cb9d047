//! Membership of a consumer group, by the classic protocol.
//!
//! Invariant: a member commits only the partitions that it was given, in the generation in which it was given them.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::assignor::{self, Subscribers};
use super::brokers::Address;
use super::calls::millis;
use super::cluster::{Cluster, MissingTopics};
use super::connection::Broker;
use super::error::KafkaError;
use super::{are_different_topics, text, topic_name};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// After so long a silence, the group gives a member's partitions to the others.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the group waits for its members to join again.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(30);
/// Opens the metadata of a commit. Commits go by a topic's name, so one may arrive after the topic was created again.
const TOPIC_ID_LABEL: &str = "topic id ";

/// The offset of the next record to read, for each partition.
pub type Offsets = BTreeMap<i32, i64>;

/// Whether the group is dividing its partitions anew, which is no failure.
pub fn is_rebalance(error: &KafkaError) -> bool {
    use ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
    matches!(
        error,
        KafkaError::Refused { error: RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired, .. }
    )
}

/// Whether a commit's `metadata` shows that its offset counts in an earlier topic of the same name.
fn is_of_another_topic(metadata: Option<&str>, topic_id: Option<&str>) -> bool {
    let committed_id = metadata.and_then(|metadata| metadata.strip_prefix(TOPIC_ID_LABEL));
    are_different_topics(committed_id, topic_id)
}

/// One consumer's place in a group.
pub struct Member {
    group: GroupId,
    topic: String,
    /// The topic's id when the member last joined, if the brokers give one.
    topic_id: Option<String>,
    coordinator: Option<Broker>,
    /// Empty until the coordinator has given one. It is kept over outages, so the group need not wait for a ghost.
    id: StrBytes,
    generation: i32,
    pub partitions: Vec<i32>,
    /// What the group is known to hold for `partitions`.
    pub committed: Offsets,
}

impl Member {
    pub fn new(group: &str, topic: &str) -> Self {
        Self {
            group: GroupId(text(group)),
            topic: topic.to_owned(),
            topic_id: None,
            coordinator: None,
            id: StrBytes::new(),
            generation: -1,
            partitions: Vec::new(),
            committed: Offsets::new(),
        }
    }

    fn refusal(&self, error: ResponseError) -> KafkaError {
        KafkaError::Refused { subject: format!("the group `{}`", self.group.as_str()), error }
    }

    fn check(&mut self, error_code: i16) -> Result<(), KafkaError> {
        let Some(error) = ResponseError::try_from_code(error_code) else { return Ok(()) };
        if error == ResponseError::UnknownMemberId {
            self.id = StrBytes::new();
        }
        Err(self.refusal(error))
    }

    fn coordinator(&mut self) -> Result<&mut Broker, KafkaError> {
        let unknown = self.refusal(ResponseError::CoordinatorNotAvailable);
        self.coordinator.as_mut().ok_or(unknown)
    }

    /// Joins the group's next generation, and learns its partitions and their offsets.
    pub async fn join(&mut self, cluster: &mut Cluster, topic_id: Option<&str>) -> Result<(), KafkaError> {
        self.partitions.clear();
        self.topic_id = topic_id.map(str::to_owned);
        let found = cluster.ask_any(&FindCoordinatorRequest::default().with_key(self.group.0.clone())).await?;
        self.check(found.error_code)?;
        self.coordinator = Address::advertised(&found.host, found.port).map(|address| cluster.take(&address));

        let mut joined = self.ask_to_join().await?;
        if joined.error_code == ResponseError::MemberIdRequired.code() {
            self.id = joined.member_id;
            joined = self.ask_to_join().await?;
        }
        self.check(joined.error_code)?;
        self.id = joined.member_id;
        self.generation = joined.generation_id;

        let mut assignments = Vec::new();
        if joined.leader == self.id {
            let subscribers = Subscribers::of(&joined.members);
            let description = cluster.describe(&subscribers.topics(), MissingTopics::Leave).await?;
            assignments =
                subscribers.assign(|topic| description.leaders(topic).unwrap_or_default().into_keys().collect());
        }
        let request = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_assignments(assignments);
        let synced = self.coordinator()?.call(&request).await?;
        self.check(synced.error_code)?;
        let partitions = assignor::assigned(synced.assignment, &self.topic);
        self.committed = self.fetch_committed(&partitions).await?;
        self.partitions = partitions;
        Ok(())
    }

    async fn ask_to_join(&mut self) -> Result<JoinGroupResponse, KafkaError> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(assignor::NAME.into())
            .with_metadata(assignor::subscription(&self.topic));
        let request = JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(millis(SESSION_TIMEOUT))
            .with_rebalance_timeout_ms(millis(REBALANCE_TIMEOUT))
            .with_member_id(self.id.clone())
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        self.coordinator()?.call(&request).await
    }

    async fn fetch_committed(&mut self, partitions: &[i32]) -> Result<Offsets, KafkaError> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partition_indexes(partitions.to_vec());
        let request = OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(Some(vec![topic]));
        let answer = self.coordinator()?.call(&request).await?;
        self.check(answer.error_code)?;
        let mut committed = Offsets::new();
        for partition in answer.topics.into_iter().flat_map(|topic| topic.partitions) {
            self.check(partition.error_code)?;
            let is_stale = is_of_another_topic(partition.metadata.as_deref(), self.topic_id.as_deref());
            if partition.committed_offset >= 0 && !is_stale {
                committed.insert(partition.partition_index, partition.committed_offset);
            }
        }
        Ok(committed)
    }

    pub async fn heartbeat(&mut self) -> Result<(), KafkaError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        let answer = self.coordinator()?.call(&request).await?;
        self.check(answer.error_code)
    }

    /// Commits those of `offsets` that are this member's, and past what the group holds.
    pub async fn commit(&mut self, mut offsets: Offsets) -> Result<(), KafkaError> {
        offsets.retain(|partition, offset| {
            self.partitions.contains(partition) && self.committed.get(partition).is_none_or(|known| *known < *offset)
        });
        if offsets.is_empty() {
            return Ok(());
        }
        let metadata = self.topic_id.as_ref().map(|id| format!("{TOPIC_ID_LABEL}{id}")).unwrap_or_default();
        let partitions = Vec::from_iter(offsets.iter().map(|(&partition, &offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(text(&metadata)))
        }));
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name(&self.topic)).with_partitions(partitions);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic]);
        let answer = self.coordinator()?.call(&request).await?;
        for partition in answer.topics.iter().flat_map(|topic| &topic.partitions) {
            self.check(partition.error_code)?;
        }
        self.committed.append(&mut offsets);
        Ok(())
    }

    /// Commits and leaves. A failure is not reported: the group then notices by itself, and repeats some records.
    pub async fn leave(mut self, offsets: Offsets) {
        _ = self.commit(offsets).await;
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone()).with_member_id(self.id.clone());
        if let Some(coordinator) = &mut self.coordinator {
            _ = coordinator.call(&request).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_that_names_another_topic_id_is_stale() {
        assert!(is_of_another_topic(Some("topic id old"), Some("new")));
        assert!(!is_of_another_topic(Some("topic id new"), Some("new")));
        assert!(!is_of_another_topic(Some("topic id old"), None));
        for of_other_clients in [None, Some(""), Some("a note")] {
            assert!(!is_of_another_topic(of_other_clients, Some("new")));
        }
    }
}
