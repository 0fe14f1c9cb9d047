//! The Fetch request. Its answer is the only long one, so it is read here, with no memory set aside for its counts.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest};

use super::calls::{Call, millis};
use super::cursor::{Cursor, Truncated};
use super::error::BrokerError;
use super::records::MAX_BATCH_BYTES;
use super::topic_name;

/// How long a broker that has nothing holds the request.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// More than a topic can be described with.
const MAX_PARTITIONS: usize = 1 << 15;

/// What a broker gave for one partition.
pub struct Fetched {
    pub partition: i32,
    pub error_code: i16,
    /// The offset after the last record that may be read.
    pub end: i64,
    pub batches: Bytes,
}

/// A broker's answer to a fetch.
pub struct FetchAnswer {
    pub error_code: i16,
    pub partitions: Vec<Fetched>,
}

/// `offsets` has each partition with the offset to read it from.
pub fn request(topic: &str, offsets: impl Iterator<Item = (i32, i64)>, max_bytes: i32) -> FetchRequest {
    let partitions = offsets.map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(max_bytes)
    });
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(partitions.collect());
    FetchRequest::default()
        .with_max_wait_ms(millis(MAX_WAIT))
        .with_min_bytes(1)
        .with_max_bytes(max_bytes)
        .with_topics(vec![topic])
}

impl Call for FetchRequest {
    type Answer = FetchAnswer;

    const NAME: &'static str = "Fetch";
    const KEY: ApiKey = ApiKey::Fetch;
    const VERSIONS: RangeInclusive<i16> = 4..=10;

    fn read(body: Bytes, version: i16) -> Result<FetchAnswer, BrokerError> {
        read_answer(&mut Cursor(body), version).map_err(BrokerError::malformed)
    }

    /// A broker sends its first batch even if that is more than was asked for.
    fn max_answer_bytes(&self) -> usize {
        self.max_bytes.unsigned_abs() as usize + MAX_BATCH_BYTES
    }

    fn wait(&self) -> Duration {
        MAX_WAIT
    }
}

fn read_answer(body: &mut Cursor, version: i16) -> Result<FetchAnswer, Truncated> {
    let mut answer = FetchAnswer { error_code: 0, partitions: Vec::new() };
    let _throttle_time = body.int32()?;
    if version >= 7 {
        answer.error_code = body.int16()?;
        let _session = body.int32()?;
    }
    for _topic in 0..body.int32()? {
        let name_length = body.int16()?;
        body.bytes(name_length.into())?;
        for _partition in 0..body.int32()? {
            if answer.partitions.len() == MAX_PARTITIONS {
                return Err(Truncated);
            }
            answer.partitions.push(read_partition(body, version)?);
        }
    }
    Ok(answer)
}

fn read_partition(body: &mut Cursor, version: i16) -> Result<Fetched, Truncated> {
    const ABORTED_TRANSACTION_BYTES: i64 = 16;
    let partition = body.int32()?;
    let error_code = body.int16()?;
    let end = body.int64()?;
    let _last_stable_offset = body.int64()?;
    if version >= 5 {
        let _log_start_offset = body.int64()?;
    }
    let aborted_transactions = body.int32()?.max(0);
    body.bytes(i64::from(aborted_transactions) * ABORTED_TRANSACTION_BYTES)?;
    let length = body.int32()?.max(0);
    Ok(Fetched { partition, error_code, end, batches: body.bytes(length.into())? })
}
