//! Decodes payloads in every format, and checks the rows against another way of getting them.

use std::sync::LazyLock;

use brooklet_core::data::{Batch, Envelope, Row, Schema, StateReader, StateWriter, Value};
use brooklet_core::settings::{Limits, Props};
use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};

use super::compression::Compression;
use super::encoder::{Apart, Encoder, Item, Layout};
use super::influx::{Made, PointFormat};
use super::{Decoder, Decoding, Format, SchemaFile, Schemas, json};

const PAYLOAD_BYTES: usize = 16 << 10;
/// Separates the payloads that one decoder gets.
const NEXT: u8 = 0x1e;

const PROTO: &str = r#"
    syntax = "proto3";
    import "google/protobuf/wrappers.proto";
    message M {
        enum E { OFF = 0; ON = 1; }
        int32 n = 1; string s = 2; repeated sint64 a = 3; M o = 4; E e = 5; uint64 u = 6; map<int32, double> mp = 7;
        google.protobuf.FloatValue f = 8; oneof cause { bool b = 9; bytes y = 10; } repeated M parts = 11;
        fixed32 i = 12; map<string, M> j = 13; optional sfixed64 k = 14; map<bool, bytes> flags = 15;
    }"#;

static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    Schemas::default().with([("p".to_owned(), Some(SchemaFile { content: PROTO.to_owned(), ..SchemaFile::default() }))])
});

/// `format` is a format's first letter. Returns how many rows there were.
///
/// | setting | bits | meaning |
/// |---|---|---|
/// | first | 0 | the stream declares `typed` |
/// | | 1 | the field `s` of a JSON payload holds the payload |
/// | | 2, 3 | the delimiter |
/// | second | 0, 1 | the compression method |
/// | | 2 | each payload is compressed before it is decoded |
/// | | 3 | each payload is taken to be compressed |
pub fn decode(format: u8, [first, second]: [u8; 2], typed: &Schema, data: &[u8], check_row: impl Fn(&Row)) -> usize {
    let names = ["json", "delimited", "urlencoded", "binary", "protobuf"];
    let Some(name) = names.into_iter().find(|name| name.as_bytes()[0] == format) else { return 0 };
    let is_typed = first & 1 != 0;
    let is_embedded = first & 2 != 0;
    let delimiter = [",", "\t", "::", "§"][usize::from(first >> 2 & 3)];
    let method = [Compression::Zlib, Compression::Gzip, Compression::Flate, Compression::Zstd][usize::from(second & 3)];
    let limits = Limits { payload_bytes: PAYLOAD_BYTES, ..Limits::default() };
    let decoding = |decompression: &str| {
        let mut props = props(&json!({"decompression": decompression, "schemaId": "p.M"}));
        if is_embedded {
            props.set("payloadField", "s".into());
            props.set("payloadFormat", name.into());
        }
        let outer = if is_embedded { "json" } else { name };
        let schema = is_typed.then(|| typed.clone());
        Decoding::with_schemas(outer, Some(delimiter), &schema.unwrap_or_default(), &mut props, &limits, &SCHEMAS)
    };
    let (Ok(plain), Ok(packed)) = (decoding("none"), decoding(method.name())) else { return 0 };
    let mut decoder = plain.decoder();
    let mut unpacker = packed.decoder();
    let mut count = 0;
    for payload in data.split(|&byte| byte == NEXT) {
        if second & 8 != 0 {
            count += read(&mut unpacker, payload).0.len();
            continue;
        }
        let outcome = read(&mut decoder, payload);
        assert_eq!(outcome, read(&mut plain.decoder(), payload), "an earlier payload changes what this one gives");
        if second & 4 != 0 && payload.len() < PAYLOAD_BYTES / 2 {
            let mut compressed = Vec::new();
            method.compress(payload, &mut compressed).unwrap();
            assert_eq!(read(&mut unpacker, &compressed), outcome, "compression changes what a payload gives");
        }
        if name == "json" && !is_embedded && payload.len() <= PAYLOAD_BYTES {
            compare_with_serde_json(payload, &outcome.0, &limits);
        }
        for row in &outcome.0 {
            check_row(row);
            let mut stored = StateWriter::default();
            stored.put(row);
            assert_eq!(StateReader::new(stored.as_bytes()).get().as_ref(), Ok(row));
            if !is_typed && !is_embedded {
                write_and_read(row, &plain);
            }
        }
        count += outcome.0.len();
    }
    count
}

fn props(members: &Json) -> Props {
    Props::new(members.as_object().unwrap())
}

/// The rows, and whether there was a fault.
fn read(decoder: &mut Decoder, payload: &[u8]) -> (Vec<Row>, bool) {
    let mut batch = Batch::default();
    decoder.decode(payload, Envelope::at(0), &mut batch);
    assert!(batch.staged().is_empty(), "values are left over for the next row");
    assert!(batch.faults().iter().all(|fault| !fault.to_string().is_empty()));
    (batch.events().map(|event| event.row.to_row()).collect(), !batch.faults().is_empty())
}

fn compare_with_serde_json(payload: &[u8], rows: &[Row], limits: &Limits) {
    let Ok(text) = str::from_utf8(payload) else { return };
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    match (json::parse_value(text, limits), serde_json::from_str::<Json>(text)) {
        // With `raw_value`, serde_json gives this key a meaning of its own.
        _ if text.contains("$serde_json") => {}
        (Ok(ours), Ok(theirs)) => {
            assert_eq!(ours, Value::from_json(&theirs));
            let elements = theirs.as_array().map_or(std::slice::from_ref(&theirs), Vec::as_slice);
            assert_eq!(rows, elements.iter().filter_map(Json::as_object).map(Row::from_json).collect::<Vec<_>>());
        }
        // It refuses half of a surrogate pair, which we read as U+FFFD.
        (Ok(_), Err(error)) => assert!(text.to_lowercase().contains(r"\ud"), "only serde_json refuses it: {error}"),
        (Err(error), Ok(_)) => assert!(error.reason().contains("json_depth"), "only we refuse it: {error}"),
        // A payload may still give rows, where it has only the faults that firmware makes.
        (Err(_), Err(_)) => {}
    }
}

/// What a sink writes of a row, a source reads back as that row.
fn write_and_read(row: &Row, decoding: &Decoding) {
    let format = decoding.format();
    let message = SCHEMAS.take_message(format, "schemaId", &mut props(&json!({"schemaId": "p.M"}))).unwrap();
    let columns: Vec<_> = row.view().iter().map(|(name, _)| name.to_owned()).collect();
    let write = |row: &Row| {
        let layout = message.clone().map_or(Layout::Plain, Layout::Protobuf);
        let mut encoder = Encoder::new(format, &decoding.delimiter().into(), &columns, layout);
        let mut out = vec![];
        encoder.write(Item::Row(row.view()), 0, &mut out).ok()?;
        Some(if format == Format::Protobuf { Apart::items(&out).next()?.to_vec() } else { out })
    };
    let Some(written) = write(row) else { return assert_eq!(format, Format::Protobuf, "{row:?} cannot be written") };
    let (again, _) = read(&mut decoding.with_payload_limit(usize::MAX, "no limit").decoder(), &written);
    match format {
        // A float that is not finite is read as null, which is then left out.
        Format::Protobuf => assert_eq!(again.len(), 1),
        // A large float is written as a whole number with its shortest digits.
        Format::Json => assert_eq!(again.iter().map(write).collect::<Vec<_>>(), [Some(written)]),
        _ if written.starts_with("\u{feff}".as_bytes()) && format != Format::Binary => {}
        _ => assert_eq!(again, std::slice::from_ref(row), "written as {:?}", String::from_utf8_lossy(&written)),
    }
}

/// Reads a payload as line protocol (after the letter `i`), CBOR (`c`) or MessagePack (`m`), and checks that what a
/// sink writes of each row is read back as that row. Returns how many rows there were.
pub fn formats(input: &[u8]) -> usize {
    let (name, payload) = match input {
        [b'i', payload @ ..] => ("influx", payload),
        [b'c', payload @ ..] => ("cbor", payload),
        [b'm', payload @ ..] => ("msgpack", payload),
        _ => return 0,
    };
    let limits = Limits { payload_bytes: usize::MAX, ..Limits::default() };
    let decoder = |limits: &Limits, precision: Json| {
        let mut props = props(&json!({"precision": precision}));
        Decoding::new(name, None, &Schema::default(), &mut props, limits).unwrap().decoder()
    };
    let mut first = decoder(&limits, Json::Null);
    let outcome = read(&mut first, payload);
    assert_eq!(outcome, read(&mut first, payload), "an earlier payload changes what this one gives");
    // A time in CBOR is written under a tag, which is one level more.
    let mut second = decoder(&Limits { json_depth: limits.json_depth + 1, ..limits }, "ns".into());
    for row in &outcome.0 {
        match Format::parse(name).unwrap().packing() {
            Some(packing) => {
                let mut written = Vec::new();
                packing.write_row(row.view(), &mut written).unwrap();
                assert_eq!(read(&mut second, &written), (vec![row.clone()], false));
            }
            None => write_and_read_point(row, &mut second),
        }
    }
    outcome.0.len()
}

fn write_and_read_point(row: &Row, decoder: &mut Decoder) {
    let points = PointFormat::for_payloads(&mut Props::default(), &Limits::default(), &TimeZone::UTC).unwrap();
    // Line protocol cannot hold every name, or a point whose fields are all null.
    let Ok(line) = points.line(row.view(), Made { millis: 0, rank: 0 }) else { return };
    if line.starts_with('\u{feff}') {
        return;
    }
    let (again, has_failed) = read(decoder, line.as_bytes());
    assert!(again.len() == 1 && !has_failed, "written as {line:?}");
    for (name, value) in row.view().iter() {
        // A line break is written as an escape that stays, and an unsigned integer as a float.
        let is_changed = matches!(value, Value::Null | Value::Big(_)) || value.to_string().contains(['\r', '\n']);
        assert!(is_changed || again[0].get(name) == Some(value), "`{name}` is changed in {line:?}");
    }
}

/// The seeds in the text of a file of `fuzz/seeds`. A seed is a line, in which `\xNN` stands for a byte.
pub fn seeds(text: &str) -> impl Iterator<Item = Vec<u8>> {
    text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut pieces = line.split(r"\x");
        let mut seed = Vec::from(pieces.next().unwrap_or_default());
        for (digits, text) in pieces.map(|piece| piece.split_at(2)) {
            seed.push(u8::from_str_radix(digits, 16).unwrap());
            seed.extend(text.bytes());
        }
        seed
    })
}
