//! What a fuzzer drives: all that reads a broker's answer to a fetch.

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::records::Compression;

use super::calls::Call;
use super::records::{RawBatch, Records};

/// Reads `input` as an answer, as batches, and as the body of a batch, which has no checksum to get past. Returns
/// how many records came of it.
pub fn fetched(input: &[u8]) -> usize {
    let Some((&choice, rest)) = input.split_first() else { return 0 };
    let bytes = Bytes::copy_from_slice(rest);
    let answer = FetchRequest::read(bytes.clone(), 4 + i16::from(choice % 7));
    let in_answer = answer.into_iter().flat_map(|answer| answer.partitions).map(|partition| count(partition.batches));

    let compressions = [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    let in_body = Records::of_body(bytes.clone(), compressions[usize::from(choice) % compressions.len()]);
    in_answer.sum::<usize>() + count(bytes) + in_body.into_iter().flatten().flatten().count()
}

fn count(mut batches: Bytes) -> usize {
    let batches = std::iter::from_fn(|| RawBatch::split_from(&mut batches));
    batches.filter_map(|batch| batch.open().ok()).flatten().flatten().count()
}
