use std::path::{Path, PathBuf};
use std::process::Command;

use brooklet_core::data::Row;
use serde_json::{Value as Json, json};

use super::*;
use crate::testing::{read, sent};

fn value(packing: Packing, digits: &str) -> Result<Value, RowError> {
    packing.read_value(&hex::decode(digits).unwrap(), &Limits::default())
}

/// `SAMPLE` in `tests/peers/packed.py`.
fn sample() -> Value {
    let plain = json!({
        "flags": [true, false, null],
        "floats": [1.5, 0.1, 65504.0, -1e300],
        "integers": [0, 23, 24, -1, -33, 256, 65536, 1_u64 << 32, (1_u64 << 53) + 1, i64::MIN, u64::MAX],
        "long": Vec::from_iter(0..300),
        "nested": {"empty": {}, "text": "é€😀".repeat(40)},
    });
    let times = ["2024-02-29T12:34:56Z", "2024-02-29T12:34:56.789001Z", "1969-12-31T23:59:58.5Z"];
    let times = times.map(|text| Value::from(DateTime::new(text.parse().unwrap(), Offset::UTC)));
    let members = plain.as_object().unwrap().iter().map(|(name, json)| (name.as_str(), Value::from_json(json)));
    Row::from_pairs(members.chain([("bytes", vec![0_u8, 0xff].into()), ("times", times.to_vec().into())])).into()
}

#[test]
#[ignore = "needs Python with cbor2 and msgpack"]
fn python_reads_what_is_written_and_writes_what_is_read() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let python = std::env::var_os("BROOKLET_PEER_PYTHON").map_or(root.join("target/peers/bin/python"), PathBuf::from);
    for (name, packing) in [("cbor", Packing::CBOR), ("msgpack", Packing::MESSAGE_PACK)] {
        let mut ours = Vec::new();
        packing.write_value(&sample(), &mut ours).unwrap();
        let mut peer = Command::new(&python);
        let output = peer.arg(root.join("tests/peers/packed.py")).args([name, &hex::encode(ours)]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs = String::from_utf8(output.stdout).unwrap();
        assert!(!theirs.is_empty());
        theirs.lines().for_each(|digits| assert_eq!(value(packing, digits).unwrap(), sample(), "{name}"));
    }
}

#[test]
fn cbor_has_tags_open_lengths_and_keys_of_any_scalar() {
    let cases = [
        ("bf61610161629f0203ffff", json!({"a": 1, "b": [2, 3]})),
        ("7f657374726561646d696e67ff", json!("streaming")),
        ("a301022003f504", json!({"1": 2, "-1": 3, "true": 4})),
        ("a2616101616102", json!({"a": 2})),
        ("83f97e00f97c00f7", json!([null, null, null])),
        ("c48221196ab3", json!(273.15)),
        ("c249010000000000000000", json!(18_446_744_073_709_551_616.0)),
        ("c34100", json!(-1)),
        ("d9d9f7d8206161", json!("a")),
        ("c07819323032342d30322d32395431323a30303a30302b30313a3030", json!("2024-02-29T12:00:00+01:00")),
        ("d82550000102030405060708090a0b0c0d0e0f", json!("00010203-0405-0607-0809-0a0b0c0d0e0f")),
    ];
    for (digits, expected) in cases {
        assert_eq!(value(Packing::CBOR, digits).unwrap().to_json(), expected, "{digits}");
    }
}

#[test]
fn a_length_is_not_trusted_and_depth_is_bounded() {
    let cases = [
        (Packing::CBOR, "9b00000000ffffffff01".to_owned(), "ends within a value"),
        (Packing::CBOR, "5affffffff01".to_owned(), "ends within a value"),
        (Packing::CBOR, "81".repeat(100_000), "limits.json_depth"),
        (Packing::CBOR, "c6".repeat(100_000), "limits.json_depth"),
        (Packing::CBOR, "81ff".to_owned(), "ends where a value is due"),
        (Packing::CBOR, "a18001".to_owned(), "the key of a map is an array"),
        (Packing::CBOR, "d81900".to_owned(), "refers back"),
        (Packing::CBOR, "0101".to_owned(), "more follows"),
        (Packing::MESSAGE_PACK, "dfffffffff".to_owned(), "ends within a value"),
        (Packing::MESSAGE_PACK, "dbffffffff61".to_owned(), "ends within a value"),
        (Packing::MESSAGE_PACK, "91".repeat(100_000), "limits.json_depth"),
        (Packing::MESSAGE_PACK, "c1".to_owned(), "0xc1"),
        (Packing::MESSAGE_PACK, "d4ff00".to_owned(), "a time that is not valid"),
    ];
    for (packing, digits, reason) in cases {
        let error = value(packing, &digits).unwrap_err();
        assert!(error.reason().contains(reason), "{error}");
    }
}

#[test]
fn maps_become_rows_and_a_bad_payload_fails_alone() {
    let payloads: [&[u8]; _] = [b"\x81\xa1a\x01", br#"{"a":2}"#, b"\x93\x81\xa1a\x03\x07\x80\x81\xa1a\x04", b""];
    let lines = read("msgpack", &json!({}), &payloads);
    let rows = Vec::from_iter(lines.lines().map(|line| if line.starts_with('!') { "!" } else { line }));
    assert_eq!(rows, [r#"{"a":1}"#, "!", r#"{"a":3}"#, "{}", r#"{"a":4}"#, "!", "!"]);
    assert!(lines.contains("as MessagePack, it holds a number (123) where a row needs a map"), "{lines}");
}

#[test]
fn a_sink_frames_rows_as_it_does_in_json() {
    let results = json!([[{"a": 1}, {"a": 2}], [], [{"a": 3}]]);
    let settings = [
        json!({}),
        json!({"sendSingle": true}),
        json!({"batchSize": 3}),
        json!({"dataField": "a", "omitIfEmpty": true}),
        json!({"dataTemplate": "{\"n\":{{len .}}}"}),
    ];
    for mut props in settings {
        let parse = |payload: &Vec<u8>| serde_json::from_slice::<Json>(payload).unwrap();
        let expected = Vec::from_iter(sent(&props, &results).payloads.iter().map(parse));
        assert!(!expected.is_empty());
        for (name, packing) in [("cbor", Packing::CBOR), ("msgpack", Packing::MESSAGE_PACK)] {
            props["format"] = name.into();
            let unpack = |payload: &Vec<u8>| packing.read_value(payload, &Limits::default()).unwrap().to_json();
            assert_eq!(Vec::from_iter(sent(&props, &results).payloads.iter().map(unpack)), expected, "{props}");
        }
    }
}
