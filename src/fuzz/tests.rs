//! Every seed gets as far as giving output, so none goes stale as the input formats change.

use std::fs;
use std::path::Path;

use super::*;

/// A seed is a line, in which `\xNN` stands for a byte.
fn check(target: &str, entry: fn(&[u8]) -> usize) {
    let seeds = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fuzz/seeds/{target}.txt")));
    for line in seeds.unwrap().lines().filter(|line| !line.starts_with('#')) {
        let mut pieces = line.split(r"\x");
        let mut seed = Vec::from(pieces.next().unwrap());
        for (digits, text) in pieces.map(|piece| piece.split_at(2)) {
            seed.push(u8::from_str_radix(digits, 16).unwrap());
            seed.extend(text.bytes());
        }
        assert!(entry(&seed) > 0, "nothing comes of the seed {line}");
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
    check("broker", broker);
}

#[test]
fn the_recovery_seeds_give_items_back() {
    check("recovery", recovery);
}
