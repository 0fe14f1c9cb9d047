//! Sends records to the leaders of their partitions.
//!
//! Invariant: a partition gets its records in order, and a message is settled only once all before it are. After a
//! failure nothing goes to another partition until the first message is through, so retries repeat no others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Transport};
use brooklet_core::data::{EncodedMessages, RowError};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::Record;
use tokio::time::Instant;

use super::brokers::Address;
use super::calls::millis;
use super::cluster::{Cluster, Leaders, MissingTopics};
use super::error::KafkaError;
use super::records::write_batch;
use super::sink::Config;
use super::topic_name;

/// How long a leader may wait for its replicas.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the leaders are trusted while nothing fails. It is how added partitions are found.
const MAX_LEADERS_AGE: Duration = Duration::from_secs(60);
const MAX_TOPICS: usize = 1024;
/// The most that a batch adds to a record, apart from its own header.
const RECORD_OVERHEAD: usize = 32;

/// An open sink.
pub struct Producer {
    config: Arc<Config>,
    connectivity: Arc<Connectivity>,
    cluster: Cluster,
    topics: BTreeMap<String, Leaders>,
    topics_since: Instant,
    /// Chooses the partition of records without a key, which changes with each run.
    turn: usize,
    has_failed: bool,
}

/// Where a record goes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    leader: Address,
    topic: String,
    partition: i32,
}

/// Records for one partition, each with its position in the run.
struct Share {
    place: Place,
    records: Vec<(usize, Record)>,
}

/// The messages that are sent together. Each has a verdict once it is stored or refused.
struct Run<'a> {
    verdicts: Vec<Option<Result<(), RowError>>>,
    settled: usize,
    progress: &'a mut DeliveryProgress,
}

impl Run<'_> {
    fn judge(&mut self, share: &Share, verdict: Result<(), RowError>) {
        for (position, _) in &share.records {
            self.verdicts[*position] = Some(verdict.clone());
        }
        self.settle();
    }

    /// Whether `share` holds the first message that is not settled.
    fn waits_for(&self, share: &Share) -> bool {
        share.records.first().is_some_and(|(position, _)| *position == self.settled)
    }

    fn settle(&mut self) {
        while let Some(verdict) = self.verdicts.get_mut(self.settled).and_then(Option::take) {
            self.progress.settle(verdict.err());
            self.settled += 1;
        }
    }
}

impl Producer {
    pub fn new(config: Arc<Config>, connectivity: Arc<Connectivity>) -> Self {
        Self {
            cluster: Cluster::new(config.brokers.clone()),
            config,
            connectivity,
            topics: BTreeMap::new(),
            topics_since: Instant::now(),
            turn: fastrand::usize(..),
            has_failed: false,
        }
    }

    async fn place_of(&mut self, topic: &str, record: &Record) -> Result<Place, KafkaError> {
        if !self.topics.contains_key(topic) {
            let leaders = self.cluster.describe(&[topic], MissingTopics::Create).await?.leaders(topic)?;
            self.topics.insert(topic.to_owned(), leaders);
        }
        let leaders = &self.topics[topic];
        let partition = match &record.key {
            Some(key) => partition_of(key, leaders.len()),
            None => {
                let led = leaders.iter().filter(|(_, leader)| leader.is_some()).map(|(&partition, _)| partition);
                let count = led.clone().count().max(1);
                led.clone().nth(self.turn % count).unwrap_or_default()
            }
        };
        let leader = leaders.get(&partition).cloned().flatten();
        let leader =
            leader.ok_or_else(|| KafkaError::of_partition(topic, partition, ResponseError::LeaderNotAvailable))?;
        Ok(Place { leader, topic: topic.to_owned(), partition })
    }

    /// Divides the first unsettled messages among their partitions. It stops before one that cannot be placed now.
    async fn gather(&mut self, messages: &EncodedMessages, run: &mut Run<'_>) -> Result<Vec<Share>, KafkaError> {
        let config = self.config.clone();
        let now = config.clock.now();
        let mut shares = BTreeMap::<Place, Vec<(usize, Record)>>::new();
        let mut bytes = 0;
        for index in (run.progress.settled..messages.len()).take(config.batch_size) {
            let message = messages.get(index);
            let made = config.topic_of(message).and_then(|topic| Ok((topic, config.record_of(message, now)?)));
            let (topic, record) = match made {
                Ok(made) => made,
                Err(refusal) => {
                    run.verdicts.push(Some(Err(refusal)));
                    continue;
                }
            };
            bytes += size_of_record(&record);
            if bytes > config.batch_bytes && !shares.is_empty() {
                break;
            }
            let place = match self.place_of(topic, &record).await {
                Ok(place) if self.has_failed && !shares.is_empty() && !shares.contains_key(&place) => break,
                Ok(place) => place,
                Err(error) if run.verdicts.is_empty() => return Err(error),
                Err(_) => break,
            };
            shares.entry(place).or_default().push((run.verdicts.len(), record));
            run.verdicts.push(None);
        }
        Ok(shares.into_iter().map(|(place, records)| Share { place, records }).collect())
    }

    /// Sends shares of one leader and topic in one request. Returns the error of each.
    async fn produce(&mut self, shares: &[Share]) -> Result<Vec<Option<ResponseError>>, KafkaError> {
        let Some(Share { place: Place { leader, topic, .. }, .. }) = shares.first() else { return Ok(Vec::new()) };
        let broker = self.cluster.broker(leader);
        let mut partitions = Vec::new();
        for share in shares {
            let records = Vec::from_iter(share.records.iter().map(|(_, record)| record.clone()));
            let batch = write_batch(records, self.config.compression).map_err(|cause| broker.unanswered(cause))?;
            partitions
                .push(PartitionProduceData::default().with_index(share.place.partition).with_records(Some(batch)));
        }
        let request = ProduceRequest::default()
            .with_acks(self.config.acks)
            .with_timeout_ms(millis(REPLICATION_TIMEOUT))
            .with_topic_data(vec![
                TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(partitions),
            ]);
        if self.config.acks == 0 {
            broker.send(&request).await?;
            return Ok(vec![None; shares.len()]);
        }
        let answer = broker.call(&request).await?;
        let error_of = |share: &Share| {
            let mut answers = answer.responses.iter().flat_map(|topic| &topic.partition_responses);
            match answers.find(|it| it.index == share.place.partition) {
                Some(found) => ResponseError::try_from_code(found.error_code),
                None => Some(ResponseError::UnknownServerError),
            }
        };
        Ok(shares.iter().map(error_of).collect())
    }

    /// Deals with the answer for a share. One that is refused for what it holds is halved, until the record at fault
    /// is alone.
    async fn conclude(
        &mut self,
        mut share: Share,
        mut error: Option<ResponseError>,
        run: &mut Run<'_>,
    ) -> Result<(), DeliveryError> {
        let mut unsent = Vec::new();
        loop {
            let Place { topic, partition, .. } = &share.place;
            match error.map(|error| (is_about_records(error), KafkaError::of_partition(topic, *partition, error))) {
                None => run.judge(&share, Ok(())),
                Some((false, failure)) if run.waits_for(&share) => return Err(failure.into()),
                // The refusal of a later message's partition says nothing against the first message.
                Some((false, failure)) => return Err(DeliveryError::busy(failure)),
                Some((true, refusal)) if share.records.len() == 1 => run.judge(&share, Err(RowError::new(refusal))),
                Some((true, _)) => {
                    let later = share.records.split_off(share.records.len() / 2);
                    unsent.push(Share { place: share.place.clone(), records: later });
                    unsent.push(share);
                }
            }
            let Some(next) = unsent.pop() else { return Ok(()) };
            share = next;
            error = self.produce(std::slice::from_ref(&share)).await?.pop().flatten();
        }
    }

    async fn send_run(
        &mut self,
        messages: &EncodedMessages,
        progress: &mut DeliveryProgress,
    ) -> Result<(), DeliveryError> {
        if self.has_failed || self.topics.len() > MAX_TOPICS || self.topics_since.elapsed() > MAX_LEADERS_AGE {
            self.topics.clear();
            self.topics_since = Instant::now();
        }
        let mut run = Run { verdicts: Vec::new(), settled: 0, progress };
        let mut shares = self.gather(messages, &mut run).await?;
        run.settle();
        while let Some(first) = shares.first() {
            let is_alike = |it: &&Share| it.place.leader == first.place.leader && it.place.topic == first.place.topic;
            let count = shares.iter().take_while(is_alike).count();
            let together = Vec::from_iter(shares.drain(..count));
            let errors = self.produce(&together).await?;
            self.connectivity.up();
            let mut failure = None;
            for (share, error) in together.into_iter().zip(errors) {
                failure = failure.or(self.conclude(share, error, &mut run).await.err());
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl Transport for Producer {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            let outcome = self.send_run(messages, progress).await;
            self.has_failed = outcome.is_err();
            self.turn = self.turn.wrapping_add(1);
            outcome
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// Whether a broker would give the same refusal to some record of the batch if that came alone, or to none.
fn is_about_records(error: ResponseError) -> bool {
    matches!(error, ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge | ResponseError::InvalidRecord)
}

fn size_of_record(record: &Record) -> usize {
    let headers = record.headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, |it| it.len()));
    let parts = [&record.key, &record.value].into_iter().flatten().map(|part| part.len());
    RECORD_OVERHEAD + headers.chain(parts).sum::<usize>()
}

/// The partition that Java's client gives a key.
fn partition_of(key: &[u8], partition_count: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partition_count.max(1)) as i32
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c_u32 ^ key.len() as u32;
    let (words, tail) = key.as_chunks::<4>();
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ (mixed >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        hash ^= tail.iter().rev().fold(0u32, |word, &byte| (word << 8) | u32::from(byte));
        hash = hash.wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}
