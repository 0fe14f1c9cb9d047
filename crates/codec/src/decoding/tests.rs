use brooklet_core::data::{Entry, Field, Refined};
use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::*;

fn decoding(format: &str, columns: &[(&str, DataType)], props: &Json) -> Result<Decoding, SettingError> {
    let field = |(name, data_type): &(&str, DataType)| Field {
        name: (*name).into(),
        data_type: data_type.clone(),
        default: None,
    };
    let schema = Schema { fields: columns.iter().map(field).collect() };
    let (format, delimiter) = format.split_once(' ').map_or((format, None), |(name, rest)| (name, Some(rest)));
    let limits = Limits { payload_bytes: 100, ..Limits::default() };
    let mut props = Props::new(props.as_object().unwrap());
    Decoding::with_schemas(format, delimiter, &schema, &mut props, &limits, &Schemas::default())
}

/// A delimiter may follow the format's name, after a space.
fn check(format: &str, columns: &[(&str, DataType)], props: Json, payloads: &[&[u8]], expected: Expect) {
    let mut decoder = decoding(format, columns, &props).unwrap().decoder();
    let mut batch = Batch::default();
    payloads.iter().for_each(|payload| decoder.decode(payload, Envelope::at(0), &mut batch));
    assert_eq!(batch.row_count(), batch.events().count());
    let line = |entry| match entry {
        Entry::Row { event, starts_result: true } => format!("{}\n", Json::from(event.row.to_json())),
        Entry::Fault(error) => format!("! {error}\n"),
        other => panic!("{other:?}"),
    };
    expected.assert_eq(&batch.entries().map(line).collect::<String>());
}

#[test]
fn json_objects_become_rows() {
    let payloads: [&[u8]; _] =
        [b"\xef\xbb\xbf {\"a\" : 1 }\r\n", br#"[{"a":2},{}]"#, b"[]", br#"{"a":1,"b":{"c":[]},"a":3}"#];
    check(
        "JSON",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
            {"a":1}
            {"a":2}
            {}
            {"a":3,"b":{"c":[]}}
        "#]],
    );
}

#[test]
fn auto_reads_rows_as_rows_and_anything_else_as_one_value() {
    let texts = [
        r#" {"a":1}"#,
        r#"[{"a":2},{"a":3}]"#,
        "",
        "\r\n",
        "[]",
        "21.5\r\n",
        "\u{feff}-7\0\0",
        "+.5",
        "True",
        "false",
        "nan",
        "null",
        "ON",
        " door open\n",
        r#""7""#,
        "[1,2]",
        r#"[{"a":4},5]"#,
        r#"{"a":"#,
        "007",
        "+4930123",
        "89490200001234567890",
        "1.2.3",
        "1e999",
    ];
    let payloads: Vec<&[u8]> =
        texts.map(str::as_bytes).into_iter().chain([&b"\xff\x00"[..], b"\x01\x02", b"\0"]).collect();
    check(
        "auto",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
            {"a":1}
            {"a":2}
            {"a":3}
            {"value":21.5}
            {"value":-7}
            {"value":0.5}
            {"value":true}
            {"value":false}
            {"value":null}
            {"value":null}
            {"value":"ON"}
            {"value":"door open"}
            {"value":"7"}
            {"value":[1,2]}
            {"value":[{"a":4},5]}
            {"value":"{\"a\":"}
            {"value":"007"}
            {"value":"+4930123"}
            {"value":"89490200001234567890"}
            {"value":"1.2.3"}
            {"value":"1e999"}
            {"value":"/wA="}
            {"value":"AQI="}
            {"value":"AA=="}
        "#]],
    );
}

#[test]
fn a_bad_payload_fails_alone() {
    let payloads: [&[u8]; _] = [
        br#"{"a":1}"#,
        br#"[{"a":2},{"a":"#,
        br#"{"a":3} x"#,
        b"",
        b"42",
        br#"[1,{"a":4},null]"#,
        b"{\"unit\":\"\xb0C\"}\n",
        &[b'7'; 101],
        br#"{"a":5}"#,
    ];
    check(
        "json",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
            {"a":1}
            ! cannot read `[{"a":2},{"a":`: invalid JSON: expected a value, but the text ends
            ! cannot read `{"a":3} x`: invalid JSON: expected the end of the text at byte 9, not 'x'
            ! cannot read ``: invalid JSON: expected a value, but the text ends
            ! cannot read `42`: a row must be a JSON object, not a number; to read a bare value, give the stream FORMAT="auto"
            {"a":4}
            ! cannot read `[1,{"a":4},null]`: a row must be a JSON object, not a number; to read a bare value, give the stream FORMAT="auto"
            {"unit":"�C"}
            ! cannot read `7777777777777777777777777777777777777777777777777777777777777777…`: 101 bytes is over the limit of 100; send less at once, or raise limits.payload_bytes
            {"a":5}
        "#]],
    );
}

#[test]
fn what_firmware_prints_does_not_cost_the_good_readings() {
    let payloads: [&[u8]; _] = [
        br#"{"a":[nan,NaN,-nan,+NAN,inf,-Inf,Infinity,-INFINITY],"rh":61}"#,
        br#"{"a":[07,-09,000,007.50,21.,-0.,21.e2,.5,-.5,+3,09007199254740993]}"#,
        b"{\"a\":1}\0",
        b"[{\"a\":2}]\r\n\0\0\0",
        b"{\"a\":\"x\xff\x01\ty\\n\",\"\xb0\":\"nan 07\"}",
    ];
    check(
        "json",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
        {"a":[null,null,null,null,null,null,null,null],"rh":61}
        {"a":[7,-9,0,7.5,21,0,2100,0.5,-0.5,3,9007199254740993]}
        {"a":1}
        {"a":2}
        {"a":"x��\ty\n","�":"nan 07"}
    "#]],
    );
}

#[test]
fn what_has_no_clear_meaning_still_fails() {
    let payloads: [&[u8]; _] = [
        br#"{"a":nano}"#,
        br#"{"a":.}"#,
        br#"{"a":+-1}"#,
        br#"{"a":01.2.3}"#,
        br#"{"a":0x1f}"#,
        br#"{"a":21,5}"#,
        br#"{"a":nan,"b":}"#,
        b"{\"a\":1}\0{\"a\":2}",
        b"{\"a\":2\xff1}",
    ];
    check(
        "json",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
        ! cannot read `{"a":nano}`: invalid JSON: expected `,` or `}` at byte 9, not 'o'
        ! cannot read `{"a":.}`: invalid JSON: expected a value at byte 6, not '.'
        ! cannot read `{"a":+-1}`: invalid JSON: expected a value at byte 6, not '+'
        ! cannot read `{"a":01.2.3}`: invalid JSON: expected a number with no leading zero at byte 6, not '0'
        ! cannot read `{"a":0x1f}`: invalid JSON: expected `,` or `}` at byte 7, not 'x'
        ! cannot read `{"a":21,5}`: invalid JSON: expected a key in double quotes at byte 9, not '5'
        ! cannot read `{"a":nan,"b":}`: invalid JSON: expected a value at byte 14, not '}'
        ! cannot read `{"a":1}\u{0}{"a":2}`: invalid JSON: expected the end of the text at byte 8, not '\0'
        ! cannot read `{"a":2�1}`: invalid JSON: expected `,` or `}` at byte 7, not '�'
    "#]],
    );
}

#[test]
fn each_repaired_message_counts_once() {
    let count = |props: Json, payloads: &[&[u8]]| {
        let mut decoder = decoding("json", &[], &props).unwrap().decoder();
        let mut batch = Batch::default();
        payloads.iter().for_each(|payload| decoder.decode(payload, Envelope::at(0), &mut batch));
        batch.repaired
    };
    assert_eq!(count(json!({}), &[b"[{\"a\":nan},{\"a\":07}]\0", br#"{"a":nan,"#, br#"{"a":1}"#]), 1);
    let noisy_key: &[u8] = b"{\"temperature\x01\":21.5,\"humidity\":61}";
    assert_eq!(count(json!({}), &[noisy_key, noisy_key]), 2);
    let embedded = json!({"payloadField": "p", "payloadFormat": "json"});
    assert_eq!(count(embedded, &[br#"{"n":07,"p":"{\"a\":nan}"}"#, br#"{"p":"{\"a\":1.}"}"#, br#"{"p":"{}"}"#]), 2);
}

#[test]
fn a_reading_in_a_field_is_not_taken_for_base64() {
    let props = json!({"payloadField": "p", "payloadFormat": "delimited"});
    check(
        "json",
        &[],
        props,
        &[br#"{"p":"1234"}"#, br#"{"p":"MSwy"}"#],
        expect![[r#"
        {"col0":"1234"}
        {"col0":"1","col1":"2"}
    "#]],
    );
}

#[test]
fn rows_of_alternating_shapes_share_them() {
    let mut decoder = decoding("", &[], &json!({"useInt64ForWholeNumber": true})).unwrap().decoder();
    let mut batch = Batch::default();
    decoder.decode(br#"[{"a":1,"b":2}, {"a":1,"c":2}, { "a": 7, "b": 2 }]"#, Envelope::at(0), &mut batch);
    let rows: Vec<_> = batch.events().map(|event| event.row).collect();
    assert!(Arc::ptr_eq(rows[0].shape, rows[2].shape));
    assert!(matches!(rows[2].values[0], Value::Int(7)));
}

#[test]
fn binary_payloads_are_one_column() {
    check(
        "binary",
        &[],
        json!({}),
        &[b"\xff\x00"],
        expect![[r#"
            {"self":"/wA="}
        "#]],
    );
    check(
        "binary",
        &[("frame", DataType::Bytea)],
        json!({}),
        &[b"ping"],
        expect![[r#"
            {"frame":"cGluZw=="}
        "#]],
    );
}

#[test]
fn delimited_cells_are_named_by_position() {
    let payloads: [&[u8]; _] =
        [b"p1,,0\r\n", "温度\n\na,".as_bytes(), b"\"a,\"\"b\"\"\nc\",5\" pipe,\"x\"y", b"1,\"open"];
    check(
        "delimited",
        &[],
        json!({}),
        &payloads,
        expect![[r#"
            {"col0":"p1","col1":"","col2":"0"}
            {"col0":"温度"}
            {"col0":"a","col1":""}
            {"col0":"a,\"b\"\nc","col1":"5\" pipe","col2":"\"x\"y"}
            ! cannot read `1,"open`: a quote is opened and not closed; a quote inside a quoted cell is written twice
        "#]],
    );
    check(
        "delimited ::",
        &[],
        json!({}),
        &[b"a:b::c"],
        expect![[r#"
            {"col0":"a:b","col1":"c"}
        "#]],
    );
}

#[test]
fn declared_columns_name_and_type_text() {
    let columns =
        [("id", DataType::String), ("n", DataType::BigInt), ("t", DataType::Float), ("ok", DataType::Boolean)];
    check(
        "delimited",
        &columns,
        json!({}),
        &[b"007, 12,20.5,true,", b"p2,,n/a", b"p3,1,18,7,true\np4,1,\"18,7\",WAHR"],
        expect![[r#"
            {"id":"007","n":12,"ok":true,"t":20.5}
            {"id":"p2","n":null,"t":"n/a"}
            ! cannot read `p3,1,18,7,true`: it has 5 cells for 4 columns; declare them all, or quote any cell that holds ","
            {"id":"p4","n":1,"ok":true,"t":18.7}
        "#]],
    );
    check(
        "urlencoded",
        &columns,
        json!({}),
        &[b"id=a+b%26c&n=3&tag=x&tag=y\n"],
        expect![[r#"
            {"id":"a b&c","n":3,"tag":["x","y"]}
        "#]],
    );
}

#[test]
fn decompression_is_bounded() {
    let packed = |plain: &[u8]| {
        let mut out = Vec::new();
        Compression::Gzip.compress(plain, &mut out).unwrap();
        out
    };
    let mut decoder = decoding("json", &[], &json!({"decompression": "gzip"})).unwrap().decoder();
    let mut batch = Batch::default();
    for payload in [packed(&[b' '; 5000]), packed(br#"{"a":1}"#)] {
        decoder.decode(&payload, Envelope::at(0), &mut batch);
    }
    assert!(batch.faults()[0].reason().contains("expands to more than 100 bytes"));
    assert_eq!(batch.events().next().unwrap().row.get("a"), Some(&Value::Int(1)));
}

#[test]
fn a_field_can_hold_a_payload() {
    let payloads: [&[u8]; _] =
        [br#"{"id":1,"data":"eyJ0IjoyMH0="}"#, br#"{"id":2,"data":"{\"id\":3}"}"#, br#"{"id":4}"#];
    check(
        "json",
        &[],
        json!({"payloadField": "data", "payloadFormat": "json"}),
        &payloads,
        expect![[r#"
            {"id":1,"t":20}
            {"id":3}
            ! `data`, the `payloadField`, must be a string, not null
        "#]],
    );
}

#[test]
fn what_cannot_be_read_is_refused() {
    let refusals = [
        decoding("protobuf", &[], &json!({})),
        decoding("jsno", &[], &json!({})),
        decoding("binary", &[("a", DataType::Bytea), ("b", DataType::Bytea)], &json!({})),
        decoding("json", &[], &json!({"payloadFormat": "json"})),
        decoding("json", &[], &json!({"decompression": "rar"})),
    ];
    expect![[r#"
        the format `protobuf` needs `schemaId`: a schema and its message, as "plant.Reading"
        the format must be one of json, binary, delimited, urlencoded, protobuf, influx, cbor, msgpack, auto, not "jsno"; did you mean `json`?
        the format `binary` gives the whole payload as one column; declare one BYTEA column, or none to get the payload as `self`
        a payload within a field needs both `payloadField` and `payloadFormat`
        `decompression` must be one of zlib, gzip, flate, zstd, none, not "rar"
    "#]].assert_eq(&refusals.map(|refusal| refusal.unwrap_err().to_string() + "\n").concat());
}

#[test]
fn a_decimal_column_gets_the_digits_that_a_float_would_lose() {
    let columns = [("d", DataType::Refined(Refined::Decimal { precision: 20, scale: 4 }))];
    let payloads: [&[u8]; _] = [
        br#"{"d": 1234567890123456.7891, "f": 0.12345678901234567891}"#,
        br#"[{"d":1.5},{"d":-1234567890123456.7891}]"#,
    ];
    for format in ["json", "auto"] {
        assert!(decoding(format, &columns, &json!({})).unwrap().depends_on_columns());
        let expected = expect![[r#"
            {"d":"1234567890123456.7891","f":0.12345678901234568}
            {"d":1.5}
            {"d":"-1234567890123456.7891"}
        "#]];
        check(format, &columns, json!({}), &payloads, expected);
    }
}
