//! What a host makes of the messages of nodes.

use std::time::Duration;

use brooklet_core::data::{Batch, Entry};
use prost::Message;
use serde_json::Value as Json;

use crate::sparkplug::fuzz;
use crate::sparkplug::host::{Births, Reader, Reading, Scope};
use crate::sparkplug::payload::{Cell, DataSet, DataSetRow, DataType, Datum, Element, Metric, Payload, Template};

const ASKS: &str = "ask spBv1.0/g/NCMD/n";

fn reader(datasource: &str, births: Births) -> Reader {
    let reading = Reading {
        scope: Scope::parse(datasource).unwrap(),
        gives_births: true,
        gives_deaths: true,
        time_column: None,
        rebirth_interval: Some(Duration::from_secs(5)),
    };
    Reader::new(reading, births)
}

fn declared(name: &str, alias: u64, data_type: DataType, value: Datum) -> Metric {
    Metric { alias: Some(alias), ..Metric::named(name, data_type, Some(value), 1) }
}

fn aliased(alias: u64, value: Datum) -> Metric {
    Metric { alias: Some(alias), value: Some(value), ..Metric::default() }
}

/// `path` is the topic from the type on. Each row, fault, loss and request for a rebirth is a line.
fn read(reader: &mut Reader, path: &str, seq: u64, metrics: Vec<Metric>) -> Vec<String> {
    read_bytes(reader, path, &Payload { timestamp: Some(1), metrics, seq: Some(seq) }.encode_to_vec())
}

fn read_bytes(reader: &mut Reader, path: &str, payload: &[u8]) -> Vec<String> {
    let mut batch = Batch::default();
    let aftermath = reader.read(&format!("spBv1.0/g/{path}"), payload, 0, &mut batch);
    let line = |entry| match entry {
        Entry::Row { event, .. } => {
            let is_historical = event.envelope.meta.unwrap().get("historical").unwrap().to_json() == true;
            format!("{}{}", if is_historical { "past " } else { "" }, Json::from(event.row.to_json()))
        }
        Entry::Fault(error) => format!("!{}", error.reason().split_once(": ").unwrap().1),
        other => panic!("{other:?}"),
    };
    let mut lines = Vec::from_iter(batch.entries().map(line));
    lines.extend((aftermath.missed > 0).then(|| format!("missed {}", aftermath.missed)));
    lines.extend(aftermath.rebirth_topic.map(|topic| format!("ask {topic}")));
    lines
}

/// A host that has had the birth of a node whose alias 1 is the Int16 `t`.
fn after_birth() -> Reader {
    let mut host = reader("g", Births::default());
    let bd_seq = Metric::named("bdSeq", DataType::Int64, Some(Datum::Long(4)), 1);
    let birth = vec![bd_seq, declared("t", 1, DataType::Int16, Datum::Int(7))];
    assert_eq!(read(&mut host, "NBIRTH/n", 0, birth), [r#"{"bdSeq":4,"t":7}"#]);
    host
}

fn one(value: u32) -> Vec<Metric> {
    vec![aliased(1, Datum::Int(value))]
}

#[test]
fn values_are_read_by_their_declared_type() {
    let cells =
        |cells: Vec<Cell>| DataSetRow { elements: cells.into_iter().map(|it| Element { value: Some(it) }).collect() };
    let table = DataSet {
        columns: vec!["id".into(), "n".into()],
        types: vec![12, 1],
        rows: vec![cells(vec![Cell::Text("a".into()), Cell::Int(255)])],
    };
    for (data_type, datum, expected) in [
        (DataType::Int8, Datum::Int(0xFF), "-1"),
        (DataType::Int8, Datum::Int(u32::MAX), "-1"),
        (DataType::Int16, Datum::Int(0xFFFE), "-2"),
        (DataType::Int16, Datum::Int(0xFFFF_FFFE), "-2"),
        (DataType::Int32, Datum::Int(u32::MAX), "-1"),
        (DataType::Int64, Datum::Long(u64::MAX), "-1"),
        (DataType::UInt32, Datum::Int(u32::MAX), "4294967295"),
        (DataType::UInt32, Datum::Long(4_294_967_295), "4294967295"),
        (DataType::UInt64, Datum::Long(u64::MAX), "18446744073709551615"),
        (DataType::Float, Datum::Float(230.1), "230.1"),
        (DataType::Double, Datum::Double(f64::NAN), "null"),
        (DataType::Int16Array, Datum::Bytes(vec![0xD0, 0x8A, 0x30, 0x75]), "[-30000,30000]"),
        (DataType::BooleanArray, Datum::Bytes(vec![3, 0, 0, 0, 0x34]), "[false,false,true]"),
        (DataType::StringArray, Datum::Bytes(b"ABC\0\0hello\0".to_vec()), r#"["ABC","","hello"]"#),
        (DataType::DataSet, Datum::DataSet(Box::new(table)), r#"[{"id":"a","n":-1}]"#),
    ] {
        let mut host = reader("g", Births::default());
        let expected = [format!(r#"{{"m":{expected}}}"#)];
        assert_eq!(read(&mut host, "NBIRTH/n", 0, vec![declared("m", 1, data_type, datum.clone())]), expected);
        assert_eq!(read(&mut host, "NDATA/n", 1, vec![aliased(1, datum)]), expected);
    }
}

#[test]
fn a_template_is_an_object_whose_members_have_the_types_of_its_birth() {
    let template = |member| Datum::Template(Template { metrics: vec![member], is_definition: None });
    let definition = Datum::Template(Template { metrics: Vec::new(), is_definition: Some(true) });
    let speed = Metric::named("speed", DataType::Int8, Some(Datum::Int(255)), 1);
    let birth = vec![
        declared("Motor", 1, DataType::Template, definition),
        declared("m1", 2, DataType::Template, template(speed.clone())),
    ];
    let mut host = reader("g", Births::default());
    assert_eq!(read(&mut host, "NBIRTH/n", 0, birth), [r#"{"m1":{"speed":-1}}"#]);
    let data = vec![aliased(2, template(Metric { datatype: None, ..speed }))];
    assert_eq!(read(&mut host, "NDATA/n", 1, data), [r#"{"m1":{"speed":-1}}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_gap_or_an_unknown_alias_asks_for_a_rebirth_at_a_bounded_rate() {
    let mut host = after_birth();
    for seq in 1..=256 {
        assert_eq!(read(&mut host, "NDATA/n", seq % 256, one(1)), [r#"{"t":1}"#]);
    }
    assert_eq!(read(&mut host, "NDATA/n", 3, one(1)), [r#"{"t":1}"#, "missed 2", ASKS]);
    let mixed = vec![aliased(9, Datum::Int(5)), aliased(1, Datum::Int(2))];
    assert_eq!(read(&mut host, "NDATA/n", 4, mixed), [r#"{"t":2}"#, "!no birth has given the alias 9 a name"]);
    tokio::time::advance(Duration::from_secs(5)).await;
    assert_eq!(read(&mut host, "NDATA/n", 5, one(3)), [r#"{"t":3}"#, ASKS]);

    let is_asked = |node| read(&mut host, &format!("NDATA/other{node}"), 1, one(1)).len() == 2;
    assert_eq!((0..200).map(is_asked).filter(|&asked| asked).count(), 49);
}

#[test]
fn a_birth_ends_the_aliases_before_it_even_if_it_cannot_be_read() {
    let unknown = "!no birth has given the alias 1 a name";
    let mut host = after_birth();
    read(&mut host, "DBIRTH/n/d", 1, vec![declared("level", 1, DataType::UInt8, Datum::Int(0))]);
    assert_eq!(read(&mut host, "DDATA/n/d", 2, one(5)), [r#"{"level":5}"#]);
    read(&mut host, "NBIRTH/n", 0, vec![declared("other", 1, DataType::UInt8, Datum::Int(0))]);
    assert_eq!(read(&mut host, "NDATA/n", 1, one(5)), [r#"{"other":5}"#]);
    assert_eq!(read(&mut host, "DDATA/n/d", 2, one(5)), [unknown, ASKS]);
    assert!(read_bytes(&mut host, "NBIRTH/n", b"\xFF")[0].starts_with("!it is not Sparkplug B"));
    assert_eq!(read(&mut host, "NDATA/n", 3, one(5)), [unknown]);
}

#[test]
fn aliases_outlast_a_restart_and_are_then_confirmed() {
    let mut before = after_birth();
    let (key, record) = before.births.take_unsaved().remove(0);
    let from_store = Births::from_records([(key.as_str(), &record.unwrap()[..])]);
    for births in [Births::from_offset(&before.births.to_offset()), from_store] {
        assert_eq!(read(&mut reader("g", births), "NDATA/n", 1, one(0xFFFF)), [r#"{"t":-1}"#, ASKS]);
    }
}

#[test]
fn the_will_of_an_earlier_connection_is_no_death() {
    let mut host = after_birth();
    let will = |number| vec![Metric::named("bdSeq", DataType::Int64, Some(Datum::Long(number)), 1)];
    assert!(read(&mut host, "NDEATH/n", 0, will(3)).is_empty());
    assert_eq!(read(&mut host, "NDEATH/n", 0, will(4)), [r#"{"bdSeq":4}"#]);
}

#[test]
fn a_message_with_several_values_of_a_metric_gives_a_row_for_each_time() {
    let at = |name, time: u64| Metric {
        is_historical: Some(time < 9),
        ..Metric::named(name, DataType::UInt64, Some(Datum::Long(time)), time)
    };
    let metrics = vec![at("a", 9), at("a", 1), at("a", 2), at("b", 1), at("b", 2)];
    let expected = [r#"past {"a":1,"b":1}"#, r#"past {"a":2,"b":2}"#, r#"{"a":9}"#];
    assert_eq!(read(&mut after_birth(), "NDATA/n", 1, metrics), expected);
}

#[test]
fn a_stream_of_one_device_counts_the_messages_of_the_others() {
    let mut host = reader("g/+node/pump", Births::default());
    let birth = || vec![declared("t", 1, DataType::UInt8, Datum::Int(0))];
    assert!(read(&mut host, "NBIRTH/n", 0, Vec::new()).is_empty());
    assert_eq!(read(&mut host, "DBIRTH/n/pump", 1, birth()), [r#"{"t":0}"#]);
    assert!(read(&mut host, "DBIRTH/n/fan", 2, birth()).is_empty());
    assert_eq!(read(&mut host, "DDATA/n/pump", 3, one(4)), [r#"{"t":4}"#]);
    for wrong in ["", "spBv1.0/g/#", "g/DDATA/n", "g/#/d", "g/n/d/x", "g/a+b"] {
        assert!(Scope::parse(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_damaged_message_fails_alone() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut host = after_birth();
    let metrics =
        vec![declared("a", 2, DataType::BooleanArray, Datum::Bytes(vec![9, 0, 0, 0, 1, 2])), one(1).remove(0)];
    let sound = Payload { timestamp: Some(1), metrics, seq: Some(1) }.encode_to_vec();
    for _ in 0..5000 {
        let mut damaged = sound.clone();
        damaged[random.usize(..sound.len())] = random.u8(..);
        assert!(!read_bytes(&mut host, "NDATA/n", &damaged).is_empty());
    }
    assert_eq!(read(&mut host, "NDATA/n", 1, one(8))[0], r#"{"t":8}"#);
}

#[test]
fn no_mutation_of_a_payload_causes_a_panic() {
    let metrics = [
        declared("a", 1, DataType::BooleanArray, Datum::Bytes(vec![9, 0, 0, 0, 1, 2])),
        declared("b", 2, DataType::StringArray, Datum::Bytes(b"x\0yz\0".to_vec())),
        declared("c", 3, DataType::Int16, Datum::Int(7)),
    ];
    let seeds =
        metrics.map(|metric| Payload { timestamp: Some(1), metrics: vec![metric], seq: Some(0) }.encode_to_vec());
    assert!(seeds.iter().all(|seed| fuzz::payload(seed) > 0));
    crate::mutations::feed(&seeds, fuzz::payload);
}
