use std::fmt::Write as _;

use brooklet_core::data::{Batch, EncodedMessages, Envelope, EventRef, Row, RowError, Value};
use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::*;

/// The properties `topic`, `path`, `properties` and `sendError` make the target.
fn encoding(props: &Json, for_rows: bool) -> Result<(SinkEncoding, Vec<String>), SettingError> {
    let mut props = Props::new(props.as_object().unwrap());
    let topic = props.take::<String>("topic")?;
    let path = props.take::<String>("path")?;
    let kind = if path.is_some() { TargetKind::Path } else { TargetKind::Topic };
    let attributes = props.take_or("properties", serde_json::Map::new())?;
    let attributes = attributes.into_iter().map(|(name, text)| (name, text.as_str().unwrap().to_owned())).collect();
    let target = Target {
        destination: topic.or(path),
        attributes,
        kind,
        send_error: props.take_or("sendError", false)?,
        zone: TimeZone::UTC,
    };
    let for_bytes = |props: &mut _, target, limits: &_| SinkEncoding::new(props, target, limits, &Default::default());
    let make = if for_rows { SinkEncoding::for_rows } else { for_bytes };
    Ok((make(&mut props, target, &Limits { payload_bytes: 64, ..Limits::default() })?, props.finish()))
}

/// An array is a result, and a string a fault. `"inf"` in a row is infinity. Rows are timed from 0.
fn batch(entries: &Json) -> Batch {
    let mut batch = Batch::default();
    let value = |json: &Json| if json == "inf" { f64::INFINITY.into() } else { Value::from_json(json) };
    for entry in entries.as_array().unwrap() {
        batch.begin_result();
        match entry {
            Json::Array(rows) if rows.is_empty() => batch.push_empty_result(),
            _ => entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice).iter().for_each(|row| match row {
                Json::Object(members) => {
                    let row = Row::from_pairs(members.iter().map(|(name, json)| (name.as_str(), value(json))));
                    batch.push(EventRef { row: row.view(), envelope: Envelope::at(batch.row_count() as Timestamp) });
                }
                fault => batch.push_fault(RowError::new(fault.as_str().unwrap())),
            }),
        }
    }
    batch
}

fn transcript(messages: &EncodedMessages, errors: &[RowError], misses: u64) -> String {
    let mut out = String::new();
    for message in messages.iter() {
        let payload = String::from_utf8_lossy(message.payload).replace('\n', "⏎");
        let parts = [message.destination, message.attributes, &payload];
        writeln!(out, "{}", parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")).unwrap();
    }
    errors.iter().for_each(|error| writeln!(out, "! {error}").unwrap());
    if misses > 0 { format!("{out}{misses} missed\n") } else { out }
}

fn check(props: Json, entries: Json, expected: Expect) {
    let mut encoder = encoding(&props, false).unwrap().0.messages();
    let (mut messages, mut errors) = Default::default();
    encoder.shape(&batch(&entries), 0, &mut messages, &mut errors);
    let mut out = transcript(&messages, &errors, encoder.template_misses());
    let (mut messages, mut errors) = Default::default();
    encoder.flush(&mut messages, &mut errors);
    transcript(&messages, &errors, 0).lines().for_each(|line| writeln!(out, "held: {line}").unwrap());
    expected.assert_eq(&out);
}

fn check_rows(props: Json, entries: Json, expected: Expect) {
    let mut encoder = encoding(&props, true).unwrap().0.rows();
    assert!(!encoder.is_identity());
    let mut runs = Vec::new();
    let mut errors = Vec::new();
    let mut out = String::new();
    encoder.shape(&batch(&entries), 99, &mut runs, &mut errors);
    for (topic, run) in runs {
        let rows = run.events().map(|event| format!(" {}@{}", Json::from(event.row.to_json()), event.envelope.time));
        writeln!(out, "{topic}{}", rows.collect::<String>()).unwrap();
    }
    expected.assert_eq(&(out + &transcript(&EncodedMessages::default(), &errors, encoder.template_misses())));
}

#[test]
fn a_result_is_an_array_unless_send_single() {
    let results = json!([{"v": 1}, [{"v": 2}, "fault", {}], []]);
    check(
        json!({}),
        results.clone(),
        expect![[r#"
            [{"v":1}]
            [{"v":2},{}]
            []
        "#]],
    );
    check(
        json!({"sendSingle": true}),
        results.clone(),
        expect![[r#"
            {"v":1}
            {"v":2}
            {}
        "#]],
    );
    check(
        json!({"omitIfEmpty": true}),
        results.clone(),
        expect![[r#"
            [{"v":1}]
            [{"v":2},{}]
        "#]],
    );
    check(
        json!({"omitIfEmpty": true, "sendSingle": true}),
        results,
        expect![[r#"
            {"v":1}
            {"v":2}
        "#]],
    );
}

#[test]
fn a_row_that_cannot_be_encoded_fails_alone() {
    check(
        json!({}),
        json!([[{"v": "inf"}, {"v": 1}, {"v": "inf"}, {"v": 2}], {"v": "inf"}]),
        expect![[r#"
            [{"v":1},{"v":2}]
            ! `v`: +Inf cannot be written as JSON
            ! `v`: +Inf cannot be written as JSON
            ! `v`: +Inf cannot be written as JSON
        "#]],
    );
}

#[test]
fn errors_are_sent_in_their_place() {
    let results = json!([{"v": 1}, "division by zero", {"v": "inf"}, {"v": 2}]);
    check(
        json!({"sendError": true}),
        results.clone(),
        expect![[r#"
            [{"v":1}]
            division by zero
            `v`: +Inf cannot be written as JSON
            [{"v":2}]
            ! `v`: +Inf cannot be written as JSON
        "#]],
    );
    check(
        json!({"sendError": true, "sendSingle": true, "path": "out.json"}),
        results,
        expect![[r#"
            {"v":1}
            {"error":"division by zero"}
            {"error":"`v`: +Inf cannot be written as JSON"}
            {"v":2}
            ! `v`: +Inf cannot be written as JSON
        "#]],
    );
}

#[test]
fn fields_and_data_field_choose_what_is_sent() {
    let results = json!([[{"id": 1, "tele": {"a": 1, "b": 2}}, {"id": 2, "tele": [{"a": 3}]}], {"id": 3}, []]);
    check(
        json!({"fields": ["id", "site", "id"]}),
        results.clone(),
        expect![[r#"
            [{"id":1,"site":null},{"id":2,"site":null}]
            [{"id":3,"site":null}]
            []
        "#]],
    );
    check(
        json!({"excludeFields": ["tele"]}),
        results.clone(),
        expect![[r#"
            [{"id":1},{"id":2}]
            [{"id":3}]
            []
        "#]],
    );
    check(
        json!({"tableDataField": "tele", "omitIfEmpty": true}),
        results.clone(),
        expect![[r#"
            [{"a":1,"b":2},{"a":3}]
        "#]],
    );
    check(
        json!({"dataField": "tele", "fields": ["a"], "sendSingle": true}),
        results,
        expect![[r#"
            {"a":1}
            [{"a":3}]
            ! the row has no `tele`, the `dataField`; set `omitIfEmpty` to skip it
        "#]],
    );
}

#[test]
fn data_field_covers_every_row_of_a_result() {
    let results = json!([[{"t": {"a": 1}}, {"other": 0}, {"t": [{"a": 2}, {"a": 3}]}], [{"t": 4}, {"t": 5}]]);
    check(
        json!({"dataField": "t"}),
        results.clone(),
        expect![[r#"
        [{"a":1},{"a":2},{"a":3}]
        [4,5]
        ! the row has no `t`, the `dataField`; set `omitIfEmpty` to skip it
    "#]],
    );
    check(
        json!({"dataField": "t", "dataTemplate": "{{json .}}", "omitIfEmpty": true}),
        results,
        expect![[r#"
        [{"a":1},{"a":2},{"a":3}]
        [4,5]
    "#]],
    );
}

#[test]
fn text_that_looks_like_base64_is_sent_as_text() {
    check(
        json!({"format": "binary"}),
        json!([{"self": "cool"}, {"self": "cGluZw==", "n": 1}]),
        expect![[r#"
        cool
        cGluZw==
    "#]],
    );
}

#[test]
fn a_template_comes_before_data_field_and_fields() {
    let results = json!([[{"v": 1}, {"v": "x"}], []]);
    check(
        json!({"dataTemplate": "{{len .}}:{{range .}} {{.v}}{{end}}"}),
        results.clone(),
        expect![[r#"
            2: 1 x
            0:
        "#]],
    );
    let template = r#"{"body":{"t":{{.v}},"r":0}}"#;
    let props = json!({"dataTemplate": template, "dataField": "body", "fields": ["t"], "sendSingle": true});
    check(
        props,
        results,
        expect![[r#"
            {"t":1}
            ! `dataTemplate` must give JSON for this sink: cannot read `{"body":{"t":x,"r":0}}`: invalid JSON: expected a value at byte 14, not 'x'
        "#]],
    );
    let props = json!({"dataTemplate": "{{if .v}}on{{end}}", "sendSingle": true, "omitIfEmpty": true});
    check(
        props,
        json!([{"v": 0}, {"v": 1}]),
        expect![[r#"
            on
        "#]],
    );
}

#[test]
fn delimited_columns_keep_their_places() {
    let results = json!([[{"b": 1.5, "c": "x"}, {"c": "a,\"b\""}], {"a": [1, 2], "b": null}, []]);
    check(
        json!({"format": "delimited", "hasHeader": true}),
        results.clone(),
        expect![[r#"
            b,c⏎1.5,x⏎,"a,""b"""
            b,c,a⏎,,"[1,2]"
        "#]],
    );
    let props = json!({"format": "delimited", "delimiter": ";", "fields": ["c", "b"], "properties": {"$header": ""}});
    check(
        props,
        results,
        expect![[r#"
            c;b x;1.5⏎"a,""b""";
            c;b ;
        "#]],
    );
}

#[test]
fn ids_used_as_keys_do_not_widen_lines_for_ever() {
    let wide: Json = (0..5000).map(|id| (format!("sensor{id}"), 1)).collect();
    check(
        json!({"format": "delimited"}),
        json!([wide, {"a": 1}]),
        expect![[r#"
            1
            ! the rows have too many different columns for a line; choose some with `fields`
        "#]],
    );
}

#[test]
fn binary_and_form_payloads() {
    let results = json!([{"data": "ping"}, {"a b": "x&y", "n": [1, 2]}]);
    check(
        json!({"format": "binary"}),
        results.clone(),
        expect![[r#"
            ping
            ! the format `binary` sends one column, not 2; name it `self`, or choose it with `dataField`
        "#]],
    );
    check(
        json!({"format": "urlencoded"}),
        results,
        expect![[r#"
            data=ping
            a+b=x%26y&n=1&n=2
        "#]],
    );
}

#[test]
fn a_whole_message_is_compressed() {
    let (mut messages, mut plain) = Default::default();
    let mut encoder = encoding(&json!({"compression": "zstd"}), false).unwrap().0.messages();
    encoder.shape(&batch(&json!([{"v": 1}])), 0, &mut messages, &mut Vec::new());
    Compression::Zstd.decompress(messages.get(0).payload, 99, &mut plain).unwrap();
    assert_eq!(plain, br#"[{"v":1}]"#);
}

#[test]
fn batches_count_rows_for_each_destination() {
    check(
        json!({"batchSize": 2}),
        json!([[{"v": 1}, {"v": 2}, {"v": 3}], [], {"v": 4}, {"v": 5}]),
        expect![[r#"
            [{"v":1},{"v":2}]
            [{"v":3},{"v":4}]
            held: [{"v":5}]
        "#]],
    );
    let props = json!({"batchSize": 2, "sendSingle": true, "topic": "out/{{.k}}", "dataTemplate": "{{.v}}"});
    check(
        props,
        json!([{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "a", "v": 3}]),
        expect![[r#"
            out/a [1,3]
            held: out/b [2]
        "#]],
    );
}

#[test]
fn what_batches_hold_is_bounded() {
    let row = json!({"text": "0123456789"});
    check(
        json!({"batchSize": 1000}),
        json!([row, row, row]),
        expect![[r#"
            [{"text":"0123456789"},{"text":"0123456789"}]
            held: [{"text":"0123456789"}]
        "#]],
    );

    let mut encoder = encoding(&json!({"batchSize": 1000, "topic": "{{.k}}"}), false).unwrap().0.messages();
    let mut messages = EncodedMessages::default();
    encoder.shape(&batch(&(0..100).map(|k| json!({"k": k})).collect()), 0, &mut messages, &mut Vec::new());
    assert!(messages.len() >= 90);
    encoder.flush(&mut messages, &mut Vec::new());
    assert_eq!(messages.len(), 100);
}

#[test]
fn a_batch_lingers_from_its_first_row() {
    let mut encoder = encoding(&json!({"batchSize": 3, "lingerInterval": "1s"}), false).unwrap().0.messages();
    let mut messages = EncodedMessages::default();
    let deadlines = [100, 200, 300, 400, 1400].map(|now| {
        encoder.shape(&batch(&json!([{"t": now}])), now, &mut messages, &mut Vec::new());
        encoder.deadline()
    });
    assert_eq!(deadlines, [Some(1100), Some(1100), None, Some(1400), Some(2400)]);
    assert_eq!(transcript(&messages, &[], 0), "[{\"t\":100},{\"t\":200},{\"t\":300}]\n[{\"t\":400}]\n");
}

#[test]
fn rows_choose_their_topic_and_attributes() {
    let results = json!([[{"site": "a"}, {"site": "b"}, {"site": "a"}], {"v": 1}, []]);
    check(
        json!({"topic": "out/{{.site}}"}),
        results.clone(),
        expect![[r#"
            out/a [{"site":"a"},{"site":"a"}]
            out/b [{"site":"b"}]
            ! the topic fails at line 1, column 7: `site` has no value; select it, or give a default as in {{.site | default "unknown"}}
        "#]],
    );
    check(
        json!({"topic": r#"out/{{index . 0 "site"}}"#, "omitIfEmpty": true}),
        results,
        expect![[r#"
            out/a [{"site":"a"},{"site":"b"},{"site":"a"}]
            ! the topic fails at line 1, column 7: a value is missing; select it, or give a default as in {{.site | default "unknown"}}
        "#]],
    );
    let props = json!({"topic": "out", "properties": {"from": "{{.site}}", "unit": "C"}, "sendSingle": true});
    check(
        props,
        json!([{"site": "\"a\""}, {"v": 1}]),
        expect![[r#"
            {"from":"\"a\"","unit":"C"} {"site":"\"a\""}
            {"from":"\u003cno value\u003e","unit":"C"} {"v":1}
            1 missed
        "#]],
    );
}

#[test]
fn a_value_cannot_add_wildcards_or_leave_its_folder() {
    let rows = |values: &[&str]| values.iter().map(|value| json!({"k": value})).collect::<Json>();
    check(
        json!({"topic": "{{.k}}", "sendSingle": true}),
        rows(&["a/b", "+", "a#", "a\0", ""]),
        expect![[r#"
            a/b {"k":"a/b"}
            ! the topic "+" holds `+`, `#` or NUL
            ! the topic "a#" holds `+`, `#` or NUL
            ! the topic "a\0" holds `+`, `#` or NUL
            ! the topic "" is empty
        "#]],
    );
    let climbs = rows(&["a..b/c", "..", "a/../../b", "/etc/x"]);
    check(
        json!({"path": "../logs/{{.k}}", "sendSingle": true}),
        climbs.clone(),
        expect![[r#"
            ../logs/a..b%2Fc {"k":"a..b/c"}
            ../logs/%2Fetc%2Fx {"k":"/etc/x"}
            ! the path "../logs/.." leaves its folder
            ! the path fails at line 1, column 11: "a/../../b" leaves its folder
        "#]],
    );
    check(
        json!({"path": r#"{{.k}}/{{dateInZone "2006/01" 0 "UTC"}}"#, "sendSingle": true}),
        rows(&["a\\b\n", ".", ""]),
        expect![[r#"
            a%5Cb%0A/1970/01 {"k":"a\\b\n"}
            ! the path "./1970/01" leaves its folder
            ! the path "/1970/01" leaves its folder
        "#]],
    );
    check(
        json!({"path": "{{.k}}.json", "sendSingle": true}),
        climbs,
        expect![[r#"
            a..b%2Fc.json {"k":"a..b/c"}
            ...json {"k":".."}
            %2Fetc%2Fx.json {"k":"/etc/x"}
            ! the path fails at line 1, column 3: "a/../../b" leaves its folder
        "#]],
    );
}

#[test]
fn rows_for_memory_keep_their_envelopes() {
    let results = json!([[{"z": "n", "v": [{"a": 1}, {"a": 2}]}, {"z": "n", "v": 5}], "fault", {"v": {"a": 3}}]);
    check_rows(
        json!({"topic": "zone/{{.z}}", "fields": ["z"]}),
        results.clone(),
        expect![[r#"
            zone/n {"z":"n"}@0 {"z":"n"}@1
            ! the topic fails at line 1, column 8: `z` has no value; select it, or give a default as in {{.z | default "unknown"}}
        "#]],
    );
    check_rows(
        json!({"topic": "bus", "dataField": "v", "sendSingle": true}),
        results.clone(),
        expect![[r#"
            bus {"a":1}@0 {"a":2}@0 {"a":3}@2
            ! this sink's `dataTemplate` or `dataField` must give objects
        "#]],
    );
    let template = r#"[{{range $i, $_ := .}}{{if $i}},{{end}}{"n":{{$i}}}{{end}}]"#;
    check_rows(
        json!({"topic": "bus", "dataTemplate": template, "sendError": true}),
        results,
        expect![[r#"
            bus {"n":0}@0 {"n":1}@1 {"error":"fault"}@99 {"n":0}@2
        "#]],
    );
    assert!(encoding(&json!({"topic": "bus", "sendSingle": true}), true).unwrap().0.rows().is_identity());
}

#[test]
fn the_planner_learns_the_fields_and_topics() {
    let props = json!({"topic": "out/z{{.site}}/state", "dataTemplate": "{{range .}}{{.v}}{{.site}}{{end}}"});
    let (encoding, _) = encoding(&props, false).unwrap();
    assert_eq!(encoding.template_fields(), ["site", "v"]);
    assert_eq!(encoding.destination_pattern().as_deref(), Some("out/#"));
}

#[test]
fn what_cannot_work_is_refused_or_warned_of() {
    let outcomes = [
        (json!({"format": "morse"}), false),
        (json!({"encryption": "aes"}), false),
        (json!({"fields": ["a"], "excludeFields": ["b"]}), false),
        (json!({"dataTemplate": "{{.a"}), false),
        (json!({"topic": "+/{{.a}}"}), false),
        (json!({"dataTemplate": "{{.a}}"}), false),
        (json!({"hasHeader": true}), false),
        (json!({"format": "json", "batchSize": 5}), true),
    ]
    .map(|(props, for_rows)| {
        encoding(&props, for_rows).map_or_else(|it| format!("! {it}"), |(_, it)| it.concat()) + "\n"
    });
    expect![[r#"
        ! the format must be one of json, binary, delimited, urlencoded, protobuf, influx, cbor, msgpack, not "morse"
        ! `encryption` is not supported; protect the connection with TLS instead
        ! set `fields` or `excludeFields`, not both
        ! `dataTemplate` is not valid at line 1, column 1: this `{{` has no `}}`
        ! a topic to publish to cannot hold `+`, `#` or NUL
        `dataTemplate` reads `.a` but is given an array of rows; set `sendSingle`, or use `range .`
        `hasHeader` cannot be honoured: the format is JSON unless it is set; set `format` to delimited
        `batchSize` has no effect: this sink passes each row on at once, without encoding it
    "#]]
    .assert_eq(&outcomes.concat());
}
