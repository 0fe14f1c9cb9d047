//! Points: how they are written down, and what their registers mean.

use brooklet_core::data::Value;
use proptest::prelude::*;

use super::*;
use crate::modbus::address::Unit;

fn point(mut fields: Json) -> Point {
    fields["name"] = json!("p");
    fields["address"] = json!(0);
    points(json!([fields])).unwrap().remove(0)
}

fn from_file(bytes: &[u8]) -> Result<(Vec<Point>, Vec<String>), SettingError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("map.csv"), bytes).unwrap();
    let mut props = props(json!({"points": "map.csv"}));
    let map = with_engine(folder.path(), |engine| RegisterMap::take(&mut props, engine))?;
    Ok((map.points, props.finish()))
}

#[test]
fn registers_are_read_and_written_by_type_and_order() {
    let cases: [(Json, &[u16], Json); 15] = [
        (json!({"type": "f32"}), &[0x4366, 0x199A], json!(230.1)),
        (json!({"type": "f32", "order": "CDAB"}), &[0x199A, 0x4366], json!(230.1)),
        (json!({"type": "f32", "order": "BADC"}), &[0x6643, 0x9A19], json!(230.1)),
        (json!({"type": "float32", "order": "dcba"}), &[0x9A19, 0x6643], json!(230.1)),
        (json!({"type": "f64", "order": "CDAB"}), &[0, 0, 0, 0xC004], json!(-2.5)),
        (json!({"type": "i16"}), &[0xFFFF], json!(-1)),
        (json!({"type": "UINT16"}), &[0xFFFF], json!(65535)),
        (json!({"type": "i32"}), &[0xFFFF, 0xFFFE], json!(-2)),
        (json!({"type": "i64"}), &[0x8000, 0, 0, 0], json!(i64::MIN)),
        (json!({"type": "u64"}), &[0xFFFF; 4], json!(u64::MAX)),
        (json!({"type": "i16", "scale": 0.1}), &[3], json!(0.3)),
        (json!({"type": "u16", "scale": 0.1, "offset": -273.15}), &[2732], json!(0.05)),
        (json!({"bit": 9}), &[0x0200], json!(true)),
        (json!({"type": "string", "length": 3, "order": "CDAB"}), &[0x4142, 0x4300, 0], json!("ABC")),
        (json!({"type": "string", "length": 2, "order": "BADC"}), &[0x4241, 0x0043], json!("ABC")),
    ];
    for (fields, words, expected) in cases {
        let point = point(fields);
        let value = point.decode(words);
        assert_eq!(value.to_json(), expected, "{point:?}");
        assert_eq!(point.encode(&value).unwrap(), words, "{point:?}");
    }
    assert!(point(json!({"type": "f32"})).decode(&[0x7FC0, 0]).is_null());
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_never_wrapped() {
    let tenths = point(json!({"type": "i16", "scale": 0.1}));
    assert_eq!(tenths.encode(&Value::Float(21.56)).unwrap(), [216]);
    assert_eq!(
        tenths.encode(&Value::Int(4000)).unwrap_err().to_string(),
        "`p` at holding address 0 cannot hold a number (4000): it takes a number from -3276.8 to 3276.7"
    );
    assert!(point(json!({"type": "u16"})).encode(&Value::Int(-1)).is_err());
    assert!(point(json!({"type": "u16"})).encode(&"7".into()).is_err());
    assert!(point(json!({"type": "f32"})).encode(&Value::Float(1e39)).is_err());
    assert!(point(json!({"table": "coil"})).encode(&Value::Int(2)).is_err());
    assert!(point(json!({"type": "string", "length": 1})).encode(&"abc".into()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_is_read_from_any_registers_is_written_back_the_same(
        words: [u16; 4],
        kind in prop::sample::select(vec!["i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64"]),
        order in prop::sample::select(vec!["ABCD", "CDAB", "BADC", "DCBA"]),
    ) {
        let point = point(json!({"type": kind, "order": order}));
        let words = &words[..usize::from(point.width())];
        let value = point.decode(words);
        prop_assert!(value.is_null() || point.encode(&value).unwrap() == words);
    }
}

#[test]
fn a_wrong_point_is_refused_by_its_place_and_field() {
    for (fields, expected) in [
        (json!({"name": "b"}), "`address`"),
        (json!({"name": "a", "address": 1}), "also named `a`"),
        (json!({"name": "b", "address": 400_001}), "from 0 to 65535"),
        (json!({"name": "b", "address": 65535, "type": "f32"}), "past the last address"),
        (json!({"name": "b", "address": 1, "scael": 2}), "`scael` is unknown"),
        (json!({"name": "b", "address": 1, "scale": 0}), "`scale` is 0"),
        (json!({"name": "b", "address": 1, "type": "int"}), r#"not "int""#),
        (json!({"name": "b", "address": 1, "type": "string"}), "needs a `length`"),
        (json!({"name": "b", "address": 1, "type": "f32", "length": 1}), "this `type` has 2"),
        (json!({"name": "b", "address": 1, "bit": 16}), "from 0 to 15"),
        (json!({"name": "b", "address": 1, "table": "coil", "type": "f32"}), "one `bool`"),
    ] {
        let error = points(json!([{"name": "a", "address": 0}, fields])).unwrap_err().to_string();
        assert!(error.contains("point 2: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_spreadsheet_gives_the_points_of_a_clean_list() {
    let expected = points(json!([
        {"name": "volts", "address": 0, "type": "f32", "order": "CDAB"},
        {"name": "température", "table": "input", "address": 107, "type": "i16", "scale": 0.1},
    ]));
    let expected = expected.unwrap();
    let clean = "name,table,address,type,order,scale\nvolts,holding,0,f32,CDAB,\ntempérature,input,107,i16,,0.1\n";
    let saved = "\u{feff}Meter 3;;;;;;\r\nName;Table;Address;Type;Order;Scale;Unit\r\n\
                 volts;Holding;0x0000;FLOAT32;cdab;;V\r\n;;;;;;\r\n température ;input;0x6B;Int16;;0,1;°C\r\n";
    assert_eq!(from_file(clean.as_bytes()).unwrap(), (expected.clone(), Vec::new()));
    assert_eq!(from_file(saved.as_bytes()).unwrap().0, expected);
}

#[test]
fn a_map_in_a_maker_s_words_gives_the_same_points() {
    let expected = points(json!([
        {"name": "flow", "table": "input", "address": 0, "type": "f32", "order": "CDAB"},
        {"name": "total", "address": 2, "type": "i32", "scale": 0.1, "access": "r"},
        {"name": "limit", "address": 4, "type": "u16"},
    ]));
    let saved = "Tag Name;Register Type;Start Address;Data_Type;Byte Order;Multiplier;R/W\n\
                 flow;Input Register;0;REAL;CDAB;1;R\ntotal;4x;2;SINT32;;0,1;Read only\nlimit;Holding Registers;4;WORD;;;R/W\n";
    assert_eq!(from_file(saved.as_bytes()).unwrap(), (expected.unwrap(), Vec::new()));
}

#[test]
fn a_file_that_could_be_misread_is_refused_or_warned_of() {
    for (text, expected) in [
        ("name,address,format\na,0,f32\n", "no column `type`"),
        ("name,address,type,Gain\na,0,u16,10\n", "name it `scale`"),
        ("name,address,type,Word Swap\na,0,u32,yes\n", "name it `order`"),
        ("name,address,type,Function Code\na,0,u16,4\n", "name it `table`"),
        ("name,address,type,Slave ID\na,0,u16,4\n", "give each unit a stream"),
        ("name,address,type\na,400001,u16\n", "400001 is holding address 0"),
        (r#"[{"name": "a", "address": 0, "scael": 2}]"#, "`scael` is unknown"),
        ("name,address,type,sacle\na,0,u16,2\n", "did you mean `scale`?"),
        ("name,address,type\na,0,u16\nb,1.000,u16\n", "line 3: `address`"),
        ("name,address,type\n", "from 1 to"),
    ] {
        let error = from_file(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains("map.csv") && error.contains(expected), "{error}");
    }
    let (_, warnings) = from_file(b"name,address,type,maximum\na,0,u16,10\n").unwrap();
    assert!(warnings[0].contains("`maximum` has no effect"), "{warnings:?}");
}

#[test]
fn an_address_is_a_socket_or_a_serial_line() {
    let unit = |url, members| Unit::take("server", url, &mut props(members)).map_err(|error| error.to_string());
    assert_eq!(unit("TCP://Meter", json!({})).unwrap().to_string(), "unit 1 at tcp://meter:502");
    assert_eq!(unit("tcp://[::1]:1502", json!({"unit": 0})).unwrap().to_string(), "unit 0 at tcp://[::1]:1502");
    assert_eq!(
        unit("rtu:///dev/ttyUSB0?baudRate=19200&parity=E", json!({})).unwrap().server,
        unit("rtu:///dev/ttyUSB0", json!({"baudRate": 19200, "parity": "even"})).unwrap().server,
    );
    assert!(unit("tcp://meter", json!({"slaveID": 2})).unwrap_err().contains("call it `unit`"));
    assert!(unit("meter:502", json!({})).unwrap_err().contains("tcp://meter:502"));
    assert!(unit("rtu:///dev/ttyS0?speed=9600", json!({})).unwrap_err().contains("baudRate"));
    assert!(unit("rtu:///dev/ttyS0", json!({"unit": 0})).unwrap_err().contains("broadcast"));
}
