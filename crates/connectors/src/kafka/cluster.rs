//! The brokers of one cluster, and which of them leads each partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::brokers::{Address, Brokers};
use super::calls::Call;
use super::connection::Broker;
use super::error::KafkaError;
use super::topic_name;

/// How many of the brokers that the cluster has named are tried, once all that the user named have failed.
const MAX_FALLBACKS: usize = 8;

/// What to ask for where a topic does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingTopics {
    Leave,
    /// The cluster's `auto.create.topics.enable` has the last word.
    Create,
}

/// The leader of each partition of a topic, by the partition's number. It is `None` during an election.
pub type Leaders = BTreeMap<i32, Option<Address>>;

/// What a broker has said of some topics.
pub struct Description(MetadataResponse);

impl Description {
    fn topic(&self, topic: &str) -> Option<&MetadataResponseTopic> {
        self.0.topics.iter().find(|it| it.name.as_ref().is_some_and(|name| name.as_str() == topic))
    }

    /// The id that tells a topic from an earlier one of its name. Kafka gives none before version 2.8.
    pub fn topic_id(&self, topic: &str) -> Option<String> {
        let id = self.topic(topic)?.topic_id;
        (!id.is_nil()).then(|| id.to_string())
    }

    /// The result is never empty.
    pub fn leaders(&self, topic: &str) -> Result<Leaders, KafkaError> {
        let found =
            self.topic(topic).ok_or_else(|| KafkaError::of_topic(topic, ResponseError::UnknownTopicOrPartition))?;
        let unborn = found.partitions.is_empty().then_some(ResponseError::LeaderNotAvailable);
        if let Some(error) = ResponseError::try_from_code(found.error_code).or(unborn) {
            return Err(KafkaError::of_topic(topic, error));
        }
        let address_of = |id: i32| {
            let broker = self.0.brokers.iter().find(|broker| broker.node_id.0 == id)?;
            Address::advertised(&broker.host, broker.port)
        };
        Ok(found.partitions.iter().map(|it| (it.partition_index, address_of(it.leader_id.0))).collect_map())
    }
}

/// The connections of one source or sink.
pub struct Cluster {
    brokers: Arc<Brokers>,
    idle: BTreeMap<Address, Broker>,
    /// Whom to ask about the cluster, with the one that answered last in front.
    informants: Vec<Address>,
}

impl Cluster {
    pub fn new(brokers: Arc<Brokers>) -> Self {
        Self { informants: brokers.seeds.clone(), idle: BTreeMap::new(), brokers }
    }

    pub fn broker(&mut self, address: &Address) -> &mut Broker {
        self.idle.entry(address.clone()).or_insert_with(|| Broker::new(self.brokers.clone(), address.clone()))
    }

    /// For a call that runs beside others. [`Cluster::put_back`] keeps the connection for later ones.
    pub fn take(&mut self, address: &Address) -> Broker {
        self.idle.remove(address).unwrap_or_else(|| Broker::new(self.brokers.clone(), address.clone()))
    }

    pub fn put_back(&mut self, broker: Broker) {
        self.idle.insert(broker.address.clone(), broker);
    }

    /// Asks one broker after another, until one answers. It fails with the first one's error.
    pub async fn ask_any<R: Call>(&mut self, request: &R) -> Result<R::Answer, KafkaError> {
        let first = self.informants[0].clone();
        let failure = match self.broker(&first).call(request).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        for rank in 1..self.informants.len() {
            let address = self.informants[rank].clone();
            if let Ok(answer) = self.broker(&address).call(request).await {
                self.informants.swap(0, rank);
                return Ok(answer);
            }
        }
        Err(failure)
    }

    pub async fn describe(&mut self, topics: &[&str], missing: MissingTopics) -> Result<Description, KafkaError> {
        let wanted = |topic: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(missing == MissingTopics::Create);
        let answer = self.ask_any(&request).await?;
        self.learn_members(&answer);
        Ok(Description(answer))
    }

    /// Keeps a few members to fall back on, and drops the connections to brokers that have left.
    fn learn_members(&mut self, answer: &MetadataResponse) {
        let members = Vec::from_iter(answer.brokers.iter().filter_map(|it| Address::advertised(&it.host, it.port)));
        self.informants.truncate(1);
        for address in self.brokers.seeds.iter().chain(members.iter().take(MAX_FALLBACKS)) {
            if !self.informants.contains(address) {
                self.informants.push(address.clone());
            }
        }
        self.idle.retain(|address, _| members.contains(address) || self.informants.contains(address));
    }
}
