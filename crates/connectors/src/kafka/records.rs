//! Record batches: read one record at a time, and written.
//!
//! Invariant: a batch never expands past [`MAX_BATCH_BYTES`], and one that is damaged costs no other.

use std::io::{self, Read};

use brooklet_codec::compression::Compression as Method;
use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

use super::cursor::{Cursor, Truncated};
use super::error::BrokerError;

/// Kafka's own limit is 1 MiB by default, after compression.
pub const MAX_BATCH_BYTES: usize = 32 << 20;
const MAX_HEADERS: i64 = 1024;

// Where the fields of a batch's header are.
const LENGTH_END: usize = 12;
const MAGIC: usize = 16;
const LAST_OFFSET_DELTA: usize = 23;
const MAX_TIMESTAMP: usize = 35;
const HEADER_END: usize = 61;
const CURRENT_MAGIC: u8 = 2;

/// Java's clients frame their snappy blocks, after this and two numbers of version.
const SNAPPY_FRAMING: &[u8] = b"\x82SNAPPY\0";

/// Why a batch, or the rest of one, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error(transparent)]
    Truncated(#[from] Truncated),
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has the format of Kafka before 0.11")]
    OldFormat,
    #[error("it cannot be decompressed: {0}")]
    Compression(#[from] io::Error),
    #[error("it expands to more than {MAX_BATCH_BYTES} bytes; have its producer send less at once")]
    Oversize,
    #[error("a record has more than {MAX_HEADERS} headers")]
    TooManyHeaders,
}

/// One batch as it was fetched.
pub struct RawBatch {
    pub first_offset: i64,
    /// The offset after its last record, whether or not compaction has left that.
    pub next_offset: i64,
    bytes: Bytes,
}

impl RawBatch {
    /// Takes the next batch from `batches`. A broker may cut the last one short, which is left for the next fetch.
    pub fn split_from(batches: &mut Bytes) -> Option<Self> {
        let mut head = Cursor(batches.clone());
        let first_offset = head.int64().ok()?;
        let length = head.int32().ok()?;
        let body = head.bytes(length.into()).ok()?;
        let bytes = batches.split_to(LENGTH_END + body.len());
        let is_current = bytes.len() >= HEADER_END && bytes[MAGIC] == CURRENT_MAGIC;
        let last_delta = if is_current { Cursor(bytes.slice(LAST_OFFSET_DELTA..)).int32().ok()? } else { 0 };
        Some(Self { first_offset, next_offset: first_offset.saturating_add(i64::from(last_delta.max(0)) + 1), bytes })
    }

    /// Checks and decompresses it.
    pub fn open(&self) -> Result<Records, BatchError> {
        if self.bytes.len() < HEADER_END || self.bytes[MAGIC] != CURRENT_MAGIC {
            return Err(BatchError::OldFormat);
        }
        let headers = RecordBatchDecoder::decode_batch_info(&mut self.bytes.clone());
        let header = headers.map_err(|error| BatchError::Damaged(error.to_string()))?.pop().ok_or(Truncated)?;
        let max_timestamp = Cursor(self.bytes.slice(MAX_TIMESTAMP..)).int64()?;
        Ok(Records {
            first_offset: header.min_offset,
            first_timestamp: header.min_timestamp,
            append_time: (header.timestamp_type == TimestampType::LogAppend).then_some(max_timestamp),
            // The markers of transactions are no input.
            left: if header.control { 0 } else { header.record_count },
            ..Records::of_body(self.bytes.slice(HEADER_END..), header.compression)?
        })
    }
}

/// A record that was fetched.
#[derive(Debug)]
pub struct Received {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// The records of one batch.
pub struct Records {
    first_offset: i64,
    first_timestamp: i64,
    /// The time of them all, in a topic where the broker sets it.
    append_time: Option<i64>,
    body: Cursor,
    left: i32,
}

impl Iterator for Records {
    type Item = Result<Received, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.left <= 0 {
            return None;
        }
        let record = self.read();
        self.left = if record.is_ok() { self.left - 1 } else { 0 };
        Some(record)
    }
}

impl Records {
    /// From what follows a batch's header. It is read to its end, and offsets and times count from 0.
    pub fn of_body(packed: Bytes, compression: Compression) -> Result<Self, BatchError> {
        let body = Cursor(decompress(packed, compression)?);
        Ok(Self { first_offset: 0, first_timestamp: 0, append_time: None, body, left: i32::MAX })
    }

    fn read(&mut self) -> Result<Received, BatchError> {
        let mut record = Cursor(self.body.nullable_bytes()?.ok_or(Truncated)?);
        let _attributes = record.bytes(1)?;
        let created = self.first_timestamp.saturating_add(record.varint()?);
        let timestamp = self.append_time.unwrap_or(created);
        let offset = self.first_offset.saturating_add(record.varint()?);
        let key = record.nullable_bytes()?;
        let value = record.nullable_bytes()?;
        let count = record.varint()?;
        if count > MAX_HEADERS {
            return Err(BatchError::TooManyHeaders);
        }
        let mut headers = Vec::new();
        for _ in 0..count {
            headers.push((record.nullable_bytes()?.unwrap_or_default(), record.nullable_bytes()?));
        }
        Ok(Received { offset, timestamp, key, value, headers })
    }
}

fn decompress(packed: Bytes, compression: Compression) -> Result<Bytes, BatchError> {
    match compression {
        Compression::None => Ok(packed),
        Compression::Gzip => read_bounded(&mut Method::Gzip.reader(&packed[..])?),
        Compression::Zstd => read_bounded(&mut Method::Zstd.reader(&packed[..])?),
        Compression::Lz4 => read_bounded(&mut lz4::Decoder::new(&packed[..])?),
        Compression::Snappy => decompress_snappy(packed),
    }
}

fn read_bounded(reader: &mut dyn Read) -> Result<Bytes, BatchError> {
    let mut plain = Vec::new();
    reader.take(MAX_BATCH_BYTES as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > MAX_BATCH_BYTES { Err(BatchError::Oversize) } else { Ok(plain.into()) }
}

fn decompress_snappy(packed: Bytes) -> Result<Bytes, BatchError> {
    let mut plain = Vec::new();
    if !packed.starts_with(SNAPPY_FRAMING) {
        append_snappy_block(&packed, &mut plain)?;
        return Ok(plain.into());
    }
    let mut blocks = Cursor(packed.slice(SNAPPY_FRAMING.len()..));
    let _versions = blocks.int64()?;
    while !blocks.0.is_empty() {
        let length = blocks.int32()?;
        append_snappy_block(&blocks.bytes(length.into())?, &mut plain)?;
    }
    Ok(plain.into())
}

fn append_snappy_block(block: &[u8], plain: &mut Vec<u8>) -> Result<(), BatchError> {
    let start = plain.len();
    let end = start.saturating_add(snap::raw::decompress_len(block).map_err(io::Error::from)?);
    if end > MAX_BATCH_BYTES {
        return Err(BatchError::Oversize);
    }
    plain.resize(end, 0);
    snap::raw::Decoder::new().decompress(block, &mut plain[start..]).map_err(io::Error::from)?;
    Ok(())
}

/// A record of a producer that has no id. [`write_batch`] numbers it.
pub fn new_record(timestamp: i64, key: Option<Bytes>, value: Bytes) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp,
        key,
        value: Some(value),
        headers: Default::default(),
    }
}

pub fn write_batch(mut records: Vec<Record>, compression: Compression) -> Result<Bytes, BrokerError> {
    for (offset, record) in (0i32..).zip(&mut records) {
        // The library keeps records in one batch while their sequences rise with their offsets.
        record.offset = offset.into();
        record.sequence = offset - 1;
    }
    // The library's own zstd would bring features of that crate which nothing else needs.
    let zstd = |plain: &mut BytesMut, out: &mut Vec<u8>, _: Compression| {
        Method::Zstd.compress(&plain[..], out).map_err(|error| io::Error::other(error.to_string()).into())
    };
    let compressor = (compression == Compression::Zstd).then_some(zstd);
    let options = RecordEncodeOptions { version: CURRENT_MAGIC.cast_signed(), compression };
    let mut batch = Vec::<u8>::new();
    let written = RecordBatchEncoder::encode_with_custom_compression(&mut batch, records.iter(), &options, compressor);
    written.map_err(|error| BrokerError::Unwritable(error.to_string()))?;
    Ok(batch.into())
}
