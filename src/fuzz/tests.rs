//! Every seed gets as far as giving output, so none goes stale as the input formats change.

use std::fs;
use std::path::Path;

use super::*;

fn check(target: &str, entry: fn(&[u8]) -> usize) {
    let seeds = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fuzz/seeds/{target}.txt")));
    for seed in brooklet_codec::fuzz::seeds(&seeds.unwrap()) {
        assert!(entry(&seed) > 0, "nothing comes of the seed {}", seed.escape_ascii());
    }
}

#[test]
fn the_sql_seeds_run() {
    check("sql", sql);
}

#[test]
#[cfg(feature = "protobuf")]
fn the_payload_seeds_give_rows() {
    check("payloads", payloads);
}

#[test]
fn the_broker_seeds_deliver_messages() {
    check("broker", brooklet_broker::fuzz::play);
}

#[test]
fn the_recovery_seeds_give_items_back() {
    check("recovery", brooklet_store::fuzz::play);
}

#[test]
#[cfg(all(feature = "cbor", feature = "influx", feature = "msgpack"))]
fn the_format_seeds_give_rows() {
    check("formats", brooklet_codec::fuzz::formats);
}
