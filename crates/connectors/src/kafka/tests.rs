//! What can be tested without a broker: properties, batches, and answers that no broker should give.

use std::io::Write;
use std::sync::Arc;

use brooklet_codec::compression::Compression as Method;
use brooklet_core::settings::Props;
use bytes::Bytes;
use kafka_protocol::records::Compression;
use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::brokers::Brokers;
use super::cluster::{Cluster, MissingTopics};
use super::fuzz;
use super::records::{BatchError, MAX_BATCH_BYTES, RawBatch, Records, new_record, write_batch};
use super::source::Position;

const COMPRESSIONS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const HEADER_BYTES: usize = 61;

fn brokers(props: Json) -> Result<Brokers, brooklet_core::settings::SettingError> {
    Brokers::take(&mut Props::new(props.as_object().unwrap()))
}

fn batch(compression: Compression) -> Bytes {
    let record = |n: i64| {
        let mut record = new_record(1000 + n, Some("key".into()), format!("value {n}").into());
        record.headers.insert("site".into(), Some("north".into()));
        record
    };
    write_batch((0..3).map(record).collect(), compression).unwrap()
}

#[test]
fn brokers_are_read_as_people_write_them() {
    let read = brokers(json!({"brokers": " a:1, b ,[::1]:3,"})).unwrap();
    assert_eq!(Vec::from_iter(read.seeds.iter().map(ToString::to_string)), ["a:1", "b:9092", "[::1]:3"]);
    assert!(read.tls.is_none());
    for secure in [json!({"brokers": "SASL_SSL://a:1"}), json!({"tls": "default"}), json!({"insecureSkipVerify": true})]
    {
        assert!(brokers(secure).unwrap().tls.is_some());
    }
    for wrong in [",", "a:port", "http://a:1", "user:s3cret@a:1"] {
        let refusal = brokers(json!({"brokers": wrong})).err().unwrap().to_string();
        assert!(refusal.contains("`brokers`") && !refusal.contains("s3cret"), "{refusal}");
    }
    assert!(brokers(json!({"saslAuthType": "scram", "saslUserName": "a"})).is_err());
}

#[test]
fn a_group_is_not_told_the_offsets_of_a_deleted_topic() {
    let checkpoint = br#"{"topic": "in", "topic_id": "old", "group": "g", "has_started": true, "offsets": {"0": 7}}"#;
    assert_eq!(Position::committable(checkpoint, Some("old"))[&0], 7);
    assert!(Position::committable(checkpoint, Some("new")).is_empty());

    let without_id = br#"{"topic": "in", "group": "g", "has_started": true, "offsets": {"0": 7}}"#;
    assert_eq!(Position::committable(without_id, None)[&0], 7);
}

#[test]
fn a_batch_comes_back_in_every_compression() {
    for compression in COMPRESSIONS {
        let mut bytes = batch(compression);
        let read = RawBatch::split_from(&mut bytes).unwrap();
        assert!(bytes.is_empty() && read.next_offset == 3, "{compression:?}");
        let last = read.open().unwrap().last().unwrap().unwrap();
        assert_eq!((last.offset, last.timestamp, last.value), (2, 1002, Some("value 2".into())));
        assert_eq!(last.headers, [("site".into(), Some("north".into()))]);
    }
}

#[test]
fn a_damaged_batch_costs_no_other_and_a_cut_one_is_left() {
    let sound = batch(Compression::None);
    let mut damaged = sound.to_vec();
    damaged[HEADER_BYTES + 8] ^= 1;
    let mut batches = Bytes::from([&damaged[..], &sound[..], &sound[..30]].concat());
    assert!(matches!(RawBatch::split_from(&mut batches).unwrap().open(), Err(BatchError::Damaged(_))));
    assert_eq!(RawBatch::split_from(&mut batches).unwrap().open().unwrap().count(), 3);
    assert!(RawBatch::split_from(&mut batches).is_none());
}

#[test]
fn no_compression_expands_without_bound() {
    let zeros = vec![0; 1 << 20];
    let repeats = (MAX_BATCH_BYTES >> 20) + 1;
    let repeated = |method: Method| {
        let mut packed = Vec::new();
        method.compress(&zeros, &mut packed).unwrap();
        packed.repeat(repeats)
    };
    let mut lz4 = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
    (0..repeats).for_each(|_| lz4.write_all(&zeros).unwrap());
    let bombs = [
        (Compression::Gzip, repeated(Method::Gzip)),
        (Compression::Zstd, repeated(Method::Zstd)),
        (Compression::Lz4, lz4.finish().0),
        // It only announces 4 GiB.
        (Compression::Snappy, vec![0xff, 0xff, 0xff, 0xff, 0x0f]),
    ];
    for (compression, packed) in bombs {
        assert!(matches!(Records::of_body(packed.into(), compression), Err(BatchError::Oversize)), "{compression:?}");
    }
}

#[test]
fn no_mutation_of_an_answer_panics() {
    let mut seeds = Vec::new();
    for (choice, compression) in (0u8..).zip(COMPRESSIONS) {
        let batch = batch(compression);
        seeds.push([&[choice][..], &batch[HEADER_BYTES..]].concat());
        // Version 4: the throttle time, one topic with no name, and one partition whose fields are 0.
        let start: &[u8] = &[0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1];
        seeds.push([start, &[0; 26][..], &(batch.len() as u32).to_be_bytes()[..], &batch[..]].concat());
    }
    assert!(seeds.iter().all(|seed| fuzz::fetched(seed) == 3));
    crate::mutations::feed(&seeds, fuzz::fetched);
}

#[tokio::test]
async fn a_server_that_is_no_broker_is_named_with_its_flaw() {
    let answers: [(&[u8], &str); 4] = [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "over the limit"),
        (&[0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff], "cannot be read"),
        (&[0, 0, 0, 4, 0, 0, 0, 9], "another request"),
        (&[0, 0, 0, 9, 0], "hung up"),
    ];
    for (answer, words) in answers {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut cluster = Cluster::new(Arc::new(brokers(json!({"brokers": listener.local_addr().unwrap()})).unwrap()));
        let serving = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut request = vec![0; socket.read_u32().await.unwrap() as usize];
            socket.read_exact(&mut request).await.unwrap();
            socket.write_all(answer).await.unwrap();
        };
        let (described, ()) = tokio::join!(cluster.describe(&[], MissingTopics::Leave), serving);
        let failure = described.err().unwrap().to_string();
        assert!(failure.contains(words), "{failure}");
    }
}
