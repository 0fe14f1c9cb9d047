//! Fetches from the leaders of a topic's partitions, and hands the records on as rows.
//!
//! Invariant: the position moves only together with the rows before it, and a partition that fails holds no other up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::Decoder;
use brooklet_connector::{Connectivity, Outlet};
use brooklet_core::data::{BATCH_ROWS, Batch, Envelope, Meta, Row, RowError, Shape, Value};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::brokers::Address;
use super::cluster::{Cluster, Leaders, MissingTopics};
use super::connection::Broker;
use super::descriptor::KAFKA;
use super::error::KafkaError;
use super::fetch::{self, FetchAnswer, Fetched};
use super::group::Offsets;
use super::records::{BatchError, RawBatch, Received};
use super::source::{Config, Position, Start};
use super::topic_name;

/// How often the leaders are looked up while all is well, which is how added partitions are found.
const ROUND: Duration = Duration::from_secs(60);
/// How soon they are looked up after a failure.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long to wait after a fetch that gave nothing, in case the broker answers those at once.
const IDLE_PAUSE: Duration = Duration::from_millis(20);

/// A broker, with the partitions that are read from it.
struct Leader {
    broker: Broker,
    partitions: Vec<i32>,
    /// Whether its last answer moved no offset.
    is_idle: bool,
}

impl Leader {
    async fn fetch(mut self, request: FetchRequest) -> (Self, Result<FetchAnswer, KafkaError>) {
        if self.is_idle {
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        let answer = self.broker.call(&request).await;
        (self, answer)
    }
}

/// The time in which one list of leaders is used.
struct Round {
    end: Instant,
    has_failure: bool,
}

/// The reading part of an open source.
pub struct Fetcher {
    pub cluster: Cluster,
    pub position: Position,
    config: Arc<Config>,
    start: Start,
    /// `None` stands for all.
    wanted: Option<Vec<i32>>,
    decoder: Decoder,
    meta_shape: Arc<Shape>,
    /// The rows that `position` is past, and that have yet to be sent.
    rows: Batch,
    outlet: Arc<dyn Outlet>,
    connectivity: Arc<Connectivity>,
}

impl Fetcher {
    pub fn new(
        config: Arc<Config>,
        position: Position,
        start: Start,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
    ) -> Self {
        Self {
            cluster: Cluster::new(config.brokers.clone()),
            position,
            start,
            wanted: config.partition.map(|partition| vec![partition]),
            decoder: config.decoding.decoder(),
            meta_shape: Shape::of(KAFKA.metadata_keys.iter().copied()),
            rows: Batch::default(),
            config,
            outlet,
            connectivity,
        }
    }

    /// Takes the partitions that a group has given, with the offsets that it holds.
    pub fn assign(&mut self, partitions: &[i32], committed: &Offsets) {
        self.wanted = Some(partitions.to_vec());
        for (&partition, &offset) in committed {
            self.advance(partition, offset);
        }
    }

    pub async fn describe(&mut self) -> Result<Leaders, KafkaError> {
        let topic = self.config.topic.as_str();
        let description = self.cluster.describe(&[topic], MissingTopics::Leave).await?;
        let leaders = description.leaders(topic);
        if let Some(topic_id) = description.topic_id(topic) {
            self.follow_topic(topic_id);
        }
        if let Err(KafkaError::Refused { error: ResponseError::UnknownTopicOrPartition, .. }) = leaders
            && !self.position.has_started
        {
            self.position.has_started = true;
            self.outlet.starts_at(self.position.offset());
            self.outlet.ask_for_checkpoint();
        }
        leaders
    }

    /// Records the topic's id. If the offsets count in an earlier topic of its name, all of this one is unread.
    fn follow_topic(&mut self, topic_id: String) {
        if self.position.is_of_another_topic(Some(&topic_id)) {
            let topic = &self.config.topic;
            let notice = format!("the topic `{topic}` was deleted and created again, so it is read from its start");
            self.rows.push_fault(RowError::new(notice));
            self.position.offsets.clear();
            self.position.has_started = true;
        }
        self.position.topic_id = Some(topic_id);
    }

    /// Reads until `stop`, or until the topic has another id or no longer has `partition_count` partitions.
    pub async fn run(&mut self, partition_count: usize, stop: &CancellationToken) -> Result<(), KafkaError> {
        let topic_id = self.position.topic_id.clone();
        loop {
            let mut round = Round { end: Instant::now() + ROUND, has_failure: false };
            let Some(leaders) = stop.run_until_cancelled(self.describe()).await.transpose()? else { return Ok(()) };
            if leaders.len() != partition_count || self.position.topic_id != topic_id {
                return Ok(());
            }
            let before = self.position.offset();
            let leaders = stop.run_until_cancelled(self.prepare(&leaders, &mut round)).await;
            if self.position.offset() != before {
                self.send().await;
                // Until it is saved, a crash would have the reader start at a later end.
                self.outlet.ask_for_checkpoint();
            }
            self.fetch_from(leaders.unwrap_or_default(), &mut round, stop).await;
            if stop.run_until_cancelled(sleep_until(round.end)).await.is_none() {
                return Ok(());
            }
        }
    }

    fn note_failure(&self, round: &mut Round, error: KafkaError) {
        self.connectivity.down(error);
        round.has_failure = true;
        round.end = round.end.min(Instant::now() + RETRY_PAUSE);
    }

    /// Divides the wanted partitions among their leaders, and gives each that has no offset its first.
    async fn prepare(&mut self, all: &Leaders, round: &mut Round) -> Vec<Leader> {
        let mut shares = BTreeMap::<Address, Vec<i32>>::new();
        for partition in self.wanted.clone().unwrap_or_else(|| all.keys().copied().collect()) {
            let error = match all.get(&partition) {
                Some(Some(address)) => {
                    shares.entry(address.clone()).or_default().push(partition);
                    continue;
                }
                Some(None) => ResponseError::LeaderNotAvailable,
                None => ResponseError::UnknownTopicOrPartition,
            };
            self.note_failure(round, KafkaError::of_partition(&self.config.topic, partition, error));
        }
        let start = if self.position.has_started { Start::Oldest } else { self.start };
        let mut leaders = Vec::new();
        for (address, mut partitions) in shares {
            let mut broker = self.cluster.take(&address);
            let mut unknown = partitions.clone();
            unknown.retain(|partition| !self.position.offsets.contains_key(partition));
            match list_offsets(&mut broker, &self.config.topic, &unknown, start).await {
                Ok(mut found) => self.position.offsets.append(&mut found),
                Err(error) => self.note_failure(round, error),
            }
            partitions.retain(|partition| self.position.offsets.contains_key(partition));
            if !partitions.is_empty() {
                leaders.push(Leader { broker, partitions, is_idle: false });
            }
        }
        self.position.has_started |= !round.has_failure;
        leaders
    }

    /// Keeps one fetch under way for each leader, until the round ends.
    async fn fetch_from(&mut self, leaders: Vec<Leader>, round: &mut Round, stop: &CancellationToken) {
        let mut unheard = Vec::from_iter(leaders.iter().map(|leader| leader.broker.address.clone()));
        let mut fetches = FuturesUnordered::new();
        for leader in leaders {
            let request = self.request_for(&leader);
            fetches.push(leader.fetch(request));
        }
        loop {
            if unheard.is_empty() && !round.has_failure {
                self.connectivity.up();
            }
            let Some(Some((mut leader, answer))) = stop.run_until_cancelled(fetches.next()).await else { return };
            unheard.retain(|address| *address != leader.broker.address);
            match answer {
                Ok(answer) => self.take_answer(&mut leader, answer, round, stop).await,
                Err(error) => {
                    self.note_failure(round, error);
                    continue;
                }
            }
            if Instant::now() >= round.end || leader.partitions.is_empty() {
                self.cluster.put_back(leader.broker);
                continue;
            }
            // A broker fills its answer from the first partition on, so they take turns at that.
            leader.partitions.rotate_left(1);
            let request = self.request_for(&leader);
            fetches.push(leader.fetch(request));
        }
    }

    fn request_for(&self, leader: &Leader) -> FetchRequest {
        let offsets = leader.partitions.iter().map(|&partition| (partition, self.offset_of(partition)));
        fetch::request(&self.config.topic, offsets, self.config.max_bytes)
    }

    fn offset_of(&self, partition: i32) -> i64 {
        self.position.offsets.get(&partition).copied().unwrap_or_default()
    }

    fn advance(&mut self, partition: i32, offset: i64) {
        self.position.offsets.insert(partition, offset.max(self.offset_of(partition)));
    }

    async fn send(&mut self) {
        self.outlet.send_marked(self.rows.take(), self.position.offset()).await;
    }

    async fn take_answer(
        &mut self,
        leader: &mut Leader,
        answer: FetchAnswer,
        round: &mut Round,
        stop: &CancellationToken,
    ) {
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            leader.partitions.clear();
            return self.note_failure(round, KafkaError::of_topic(&self.config.topic, error));
        }
        leader.is_idle = true;
        for fetched in answer.partitions {
            let partition = fetched.partition;
            if !leader.partitions.contains(&partition) {
                continue;
            }
            let before = self.offset_of(partition);
            let outcome = match ResponseError::try_from_code(fetched.error_code) {
                None => {
                    self.read(fetched, stop).await;
                    Ok(())
                }
                Some(ResponseError::OffsetOutOfRange) => {
                    let restarted = stop.run_until_cancelled(self.restart(&mut leader.broker, partition)).await;
                    restarted.unwrap_or(Ok(()))
                }
                Some(error) => Err(KafkaError::of_partition(&self.config.topic, partition, error)),
            };
            if let Err(error) = outcome {
                leader.partitions.retain(|&other| other != partition);
                self.note_failure(round, error);
            }
            leader.is_idle &= self.offset_of(partition) == before;
        }
        if !leader.is_idle || !self.rows.is_empty() {
            self.send().await;
        }
    }

    /// Goes to the start of a partition that no longer has the reader's offset.
    async fn restart(&mut self, broker: &mut Broker, partition: i32) -> Result<(), KafkaError> {
        let topic = &self.config.topic;
        let reached = self.offset_of(partition);
        let out_of_range = || KafkaError::of_partition(topic, partition, ResponseError::OffsetOutOfRange);
        let description = self.cluster.describe(&[topic.as_str()], MissingTopics::Leave).await?;
        if self.position.is_of_another_topic(description.topic_id(topic).as_deref()) {
            // The next round starts every partition anew, and would repeat what was read from this one meanwhile.
            return Err(out_of_range());
        }
        let oldest = list_offsets(broker, topic, &[partition], Start::Oldest).await?.remove(&partition);
        let oldest = oldest.filter(|&oldest| oldest != reached).ok_or_else(out_of_range)?;
        let notice = if oldest > reached {
            let count = oldest.abs_diff(reached);
            let notice = format!(
                "partition {partition} of `{topic}` dropped {count} records before they were read; let it keep more"
            );
            self.connectivity.note_lost(count, &notice);
            notice
        } else {
            format!("partition {partition} of `{topic}` now ends before offset {reached}, so it is read from its start")
        };
        self.rows.push_fault(RowError::new(notice));
        self.position.offsets.insert(partition, oldest);
        Ok(())
    }

    async fn read(&mut self, fetched: Fetched, stop: &CancellationToken) {
        let Fetched { partition, end, mut batches, .. } = fetched;
        while let Some(batch) = RawBatch::split_from(&mut batches) {
            if batch.next_offset <= self.offset_of(partition) {
                continue;
            }
            match self.read_batch(partition, &batch, stop).await {
                _ if stop.is_cancelled() => return,
                Ok(()) => self.advance(partition, batch.next_offset),
                Err(error) => {
                    let first = batch.first_offset.max(self.offset_of(partition));
                    // The damage may be in the batch's own count.
                    let next = batch.next_offset.min(end).max(first.saturating_add(1));
                    let topic = &self.config.topic;
                    let notice = format!(
                        "the batch at offset {first} in partition {partition} of `{topic}` is skipped: {error}"
                    );
                    self.connectivity.note_lost(next.abs_diff(first), &notice);
                    self.rows.push_fault(RowError::new(notice));
                    self.advance(partition, next);
                }
            }
        }
    }

    async fn read_batch(
        &mut self,
        partition: i32,
        batch: &RawBatch,
        stop: &CancellationToken,
    ) -> Result<(), BatchError> {
        let mut now = self.config.clock.now();
        for record in batch.open()? {
            let record = record?;
            // A batch comes whole, also where its first records were not asked for.
            if record.offset < self.offset_of(partition) {
                continue;
            }
            if let Some(value) = &record.value {
                let meta = Arc::new(self.meta_of(partition, &record));
                self.decoder.decode(value, Envelope { meta: Some(&meta), ..Envelope::at(now) }, &mut self.rows);
            }
            self.advance(partition, record.offset.saturating_add(1));
            if self.rows.len() >= BATCH_ROWS {
                self.send().await;
                now = self.config.clock.now();
                if stop.is_cancelled() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The values are in the order of the descriptor's `metadata_keys`.
    fn meta_of(&self, partition: i32, record: &Received) -> Meta {
        let header = |(name, value): &(Bytes, Option<Bytes>)| {
            (String::from_utf8_lossy(name).into_owned(), text_or_bytes(value.as_deref()))
        };
        let headers = (!record.headers.is_empty()).then(|| Row::from_pairs(record.headers.iter().map(header)));
        let values = [
            Value::from(self.config.topic.as_str()),
            Value::Int(partition.into()),
            Value::Int(record.offset),
            Value::Int(record.timestamp),
            text_or_bytes(record.key.as_deref()),
            Value::from(headers),
        ];
        Meta::Fields(Row::new(self.meta_shape.clone(), values))
    }
}

fn text_or_bytes(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    str::from_utf8(bytes).map_or_else(|_| Value::Bytes(bytes.into()), Value::from)
}

async fn list_offsets(broker: &mut Broker, topic: &str, partitions: &[i32], at: Start) -> Result<Offsets, KafkaError> {
    let mut offsets = Offsets::new();
    if partitions.is_empty() {
        return Ok(offsets);
    }
    let timestamp = match at {
        Start::Oldest => -2,
        Start::Newest => -1,
    };
    let wanted = |&index: &i32| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
    let wanted = ListOffsetsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(partitions.iter().map(wanted).collect());
    let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![wanted]);
    for found in broker.call(&request).await?.topics.into_iter().flat_map(|topic| topic.partitions) {
        if let Some(error) = ResponseError::try_from_code(found.error_code) {
            return Err(KafkaError::of_partition(topic, found.partition_index, error));
        }
        if partitions.contains(&found.partition_index) {
            offsets.insert(found.partition_index, found.offset.max(0));
        }
    }
    Ok(offsets)
}
