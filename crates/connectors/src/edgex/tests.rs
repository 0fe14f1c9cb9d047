//! Messages to rows, values to readings, and EdgeX's properties.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use brooklet_codec::Packing;
use brooklet_core::data::{Batch, Envelope, Row, Value};
use brooklet_core::secrets::hide_props;
use brooklet_core::settings::{Limits, Props, SettingError};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::bus::{Bus, Use};
use super::event::{EventWriter, Names, Stamp};
use super::reading::ValueType;
use super::{MessageType, fuzz, reader};

fn read(message_type: MessageType, message: &[u8]) -> Batch {
    let mut batch = Batch::default();
    if let Err(fault) = reader::of(message_type)(&Limits::default()).read(message, Envelope::at(1), &mut batch) {
        batch.push_fault(fault);
    }
    batch
}

fn rows_in(batch: &Batch) -> Json {
    batch.events().map(|event| Json::from(event.row.to_json())).collect()
}

fn event_with(readings: &[(&str, &str, Json)]) -> Json {
    let reading = |(name, value_type, value): &(&str, &str, Json)| {
        let member = ValueType::parse(value_type).map_or("value", ValueType::member);
        json!({"resourceName": name, "valueType": value_type, member: value, "origin": 5})
    };
    json!({"id": "e", "deviceName": "pump", "origin": 1_700_000_000_123_456_789i64, "tags": {"site": "north"},
        "readings": Vec::from_iter(readings.iter().map(reading))})
}

fn cbor(json: &Json) -> Vec<u8> {
    let mut bytes = Vec::new();
    Packing::CBOR.write_value(&Value::from_json(json), &mut bytes).unwrap();
    bytes
}

#[test]
fn each_type_of_reading_is_parsed_from_its_text() {
    let cases = [
        ("Bool", json!("true"), json!(true)),
        ("Int8", json!("-7"), json!(-7)),
        ("uint64", json!("18446744073709551615"), json!(u64::MAX)),
        ("Int32", json!(12), json!(12)),
        ("Float32", json!("2.130000e+01"), json!(21.3)),
        ("String", json!("007"), json!("007")),
        ("BoolArray", json!("[true, false]"), json!([true, false])),
        ("Int16Array", json!("[]"), json!([])),
        ("Float64Array", json!("[1.5e+00, -2.5e-01]"), json!([1.5, -0.25])),
        ("Float32Array", json!(r#"["1.5"]"#), json!([1.5])),
        ("StringArray", json!(r#"["a, b","c"]"#), json!(["a, b", "c"])),
        ("StringArray", json!("[a, b]"), json!(["a", "b"])),
        ("Binary", json!("AAE="), json!("AAE=")),
        ("Object", json!({"x": 1}), json!({"x": 1})),
        ("ObjectArray", json!([{"x": 1}]), json!([{"x": 1}])),
        ("Int64", Json::Null, Json::Null),
        ("Unheard", json!("as it is"), json!("as it is")),
    ];
    for (value_type, written, expected) in cases {
        let message = json!({"payload": event_with(&[("v", value_type, written)])});
        assert_eq!(
            rows_in(&read(MessageType::Event, message.to_string().as_bytes())),
            json!([{"v": expected}]),
            "{value_type}"
        );
    }
}

#[test]
fn every_form_of_envelope_gives_the_same_row() {
    let request = json!({"apiVersion": "v3", "event": event_with(&[("n", "Int8", json!("1"))])});
    let in_base64 =
        |bytes: Vec<u8>| json!({"CorrelationID": "c", "Payload": BASE64_STANDARD.encode(bytes)}).to_string();
    let envelope = json!({"correlationID": "c", "payload": request});
    let messages = [
        envelope.to_string().into_bytes(),
        cbor(&envelope),
        in_base64(request.to_string().into_bytes()).into_bytes(),
        in_base64(cbor(&request)).into_bytes(),
    ];
    for message in messages {
        let batch = read(MessageType::Request, &message);
        assert_eq!(rows_in(&batch), json!([{"n": 1}]));
        let meta = batch.events().next().unwrap().envelope.meta.unwrap().to_row();
        let expected = json!({"id": "e", "deviceName": "pump", "profileName": "", "sourceName": "", "correlationid": "c",
            "origin": 1_700_000_000_123_456_789i64, "tags": {"site": "north"},
            "n": {"id": "", "origin": 5, "deviceName": "", "profileName": "", "valueType": "Int8"}});
        assert_eq!(Json::from(meta.view().to_json()), expected);
    }
}

#[test]
fn what_cannot_be_read_fails_alone_and_says_why() {
    let event = event_with(&[("bad", "Int8", json!("x")), ("", "Int8", json!("1")), ("good", "Int8", json!("1"))]);
    let batch = read(MessageType::Event, event.to_string().as_bytes());
    assert_eq!(rows_in(&batch), json!([{"good": 1}]));
    assert_eq!(batch.faults().len(), 2);
    assert!(batch.faults()[0].reason().contains("`bad` is not a valid Int8"));

    let cases = [
        (MessageType::Request, event.to_string(), "set `messageType` to event"),
        (MessageType::Event, json!({"event": event}).to_string(), "set `messageType` to request"),
        (MessageType::Event, "{oops".to_owned(), "neither JSON nor CBOR"),
        (MessageType::Event, r#"{"readings": 1}"#.to_owned(), "no event"),
    ];
    for (message_type, message, words) in cases {
        assert!(read(message_type, message.as_bytes()).faults()[0].reason().contains(words), "{words}");
    }
}

#[test]
fn no_mutation_of_a_message_panics() {
    let event = event_with(&[
        ("a", "Uint64", json!("18446744073709551615")),
        ("b", "Float32Array", json!("[1.5e+00, -2e-01]")),
        ("c", "StringArray", json!(r#"["é"]"#)),
        ("d", "Binary", json!("AAE=")),
    ]);
    let in_base64 = json!({"payload": BASE64_STANDARD.encode(cbor(&json!({"event": event})))});
    let seeds = [event.to_string().into_bytes(), cbor(&event), in_base64.to_string().into_bytes()];
    assert!(seeds.iter().all(|seed| fuzz::message(seed) == 1));
    crate::mutations::feed(&seeds, fuzz::message);
}

#[test]
fn a_value_keeps_the_type_in_its_metadata_only_if_that_can_hold_it() {
    let array = |items: &[Value]| Value::from(items.to_vec());
    let cases = [
        (Value::Int(7), "", "Int64 7"),
        (Value::Whole(7), "", "Float64 7e+00"),
        (Value::Whole((1 << 53) + 1), "", "Int64 9007199254740993"),
        (Value::Float(-0.000125), "", "Float64 -1.25e-04"),
        (Value::Float(f64::INFINITY), "", "Float64 +Inf"),
        (Value::Float(21.3), "Float32", "Float32 2.13e+01"),
        (Value::Float(7.0), "Uint8", "Uint8 7"),
        (Value::Float(7.5), "Uint8", "Float64 7.5e+00"),
        (Value::Int(300), "Uint8", "Int64 300"),
        (Value::from("on"), "Bool", "String on"),
        (Value::from(vec![0u8, 1]), "", "Binary AAE="),
        (array(&[]), "", "StringArray []"),
        (array(&[Value::Int(1), Value::Int(2)]), "Int8Array", "Int8Array [1, 2]"),
        (array(&[Value::Int(1), Value::Float(0.5)]), "", "Float64Array [1e+00, 5e-01]"),
        (array(&[Value::from("a\"b")]), "", r#"StringArray ["a\"b"]"#),
        (array(&[Value::Int(1), Value::from("a")]), "", "Object [1 a]"),
    ];
    for (value, wanted, expected) in cases {
        let (value_type, written) = ValueType::write(&value, ValueType::parse(wanted));
        assert_eq!(format!("{} {written}", value_type.name()), expected);
    }
}

#[test]
fn a_result_is_one_event_that_is_the_same_each_time() {
    let names = Names { profile: "p".into(), device: "d".into(), source: "s".into() };
    let mut writer = EventWriter::new(names, Some("m".into()));
    let stamp = Stamp { id: Uuid::from_u128(16), origin: 9 };
    let row = |json: Json| Row::from_json(json.as_object().unwrap());
    let first = row(json!({"a": "x", "gap": null, "m": {"deviceName": "pump", "a": {"origin": 3}}}));
    let second = row(json!({"a": "y"}));
    let id = |end: &str| format!("00000000-0000-0000-0000-0000000000{end}");
    let reading = |end: &str, origin: i64, value: &str| {
        json!({"id": id(end), "origin": origin, "deviceName": "pump", "resourceName": "a", "profileName": "p",
            "valueType": "String", "value": value})
    };
    let expected = json!({"apiVersion": "v4", "id": id("10"), "deviceName": "pump", "profileName": "p", "sourceName": "s",
        "origin": 9, "readings": [reading("11", 3, "x"), reading("12", 3, "y")]});
    assert_eq!(writer.event_of(&[&first, &second], stamp).unwrap().value.to_json(), expected);
    assert!(writer.event_of(&[&row(json!({"gap": null}))], stamp).is_none());
}

fn translated(props: Json) -> Result<Json, SettingError> {
    let mut props = Props::new(props.as_object().unwrap());
    let bus = Bus::take(&mut props, Use::Reading)?;
    assert_eq!(props.finish(), Vec::<String>::new());
    Ok(Json::Object(bus.props.unread().map(|(name, value)| (name.to_owned(), value.clone())).collect()))
}

#[test]
fn a_bus_is_translated_for_its_carrier() {
    assert_eq!(translated(json!({})).unwrap(), json!({"server": "tcp://localhost:1883", "qos": 1}));
    let optional =
        json!({"clientid": "c", "KEEPALIVE": "500", "Qos": "2", "KeyPEMBlock": "key", "Durable": "", "Format": "nats"});
    assert_eq!(
        translated(json!({"protocol": "tcps", "host": "::1", "server": "other", "port": "8883", "optional": optional}))
            .unwrap(),
        json!({"server": "tls://[::1]:8883", "clientid": "c", "keepAliveSeconds": 500, "qos": 2, "privateKeyRaw": "a2V5"})
    );
    assert_eq!(
        translated(json!({"type": "nats-jetstream", "optional": {"QueueGroup": "g", "ClientId": "c"}})).unwrap(),
        json!({"server": "nats://localhost:4222", "group": "g", "startAt": "new"})
    );
    for retired in [json!({"type": "zero"}), json!({"protocol": "redis"})] {
        assert!(translated(retired).unwrap_err().to_string().contains("MQTT or NATS"));
    }
    assert!(translated(json!({"server": "tcp://bus:1883"})).unwrap_err().to_string().contains("`port`"));

    let secret = json!({"optional": {"KeyPEMBlock": "s3cret", "Password": "s3cret"}});
    assert!(!Json::from(hide_props(secret.as_object().unwrap())).to_string().contains("s3cret"));
}
