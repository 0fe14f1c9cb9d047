use expect_test::expect;
use serde_json::json;

use crate::testing::{Sent, decoded, encoded, read, sent};

fn lines(text: &str) -> String {
    read("influx", &json!({}), &[text.as_bytes()])
}

fn text_of(sent: &Sent) -> String {
    let payloads = sent.payloads.iter().map(|payload| format!("{}\n", String::from_utf8_lossy(payload)));
    payloads.chain(sent.errors.iter().map(|error| format!("! {error}\n"))).collect()
}

#[test]
fn a_point_is_a_row_of_its_measurement_tags_fields_and_time() {
    let text = concat!(
        "\u{feff}# a comment\r\n\r\n",
        "air,site=a temp=21.5,n=-3i,u=18446744073709551615u,ok=T 1709210096789000001\r\n",
        r#"  a\ b\,c,k\=1=x\,y\ z,path=C:\temp  s="say \"hi\", \\ \n",e=1e3  "#,
        "\nm s=\"two\nlines\",broken=nan\n",
        "m,v=tag,time=t v=1,v=2,measurement=3 1709210096",
    );
    expect![[r#"
        {"measurement":"air","n":-3,"ok":true,"site":"a","temp":21.5,"time":"2024-02-29T12:34:56.789000001Z","u":18446744073709551615}
        {"e":1000,"k=1":"x,y z","measurement":"a b,c","path":"C:\\temp","s":"say \"hi\", \\ \\n"}
        {"broken":null,"measurement":"m","s":"two\nlines"}
        {"measurement":"m","measurement_1":3,"time":"2024-02-29T12:34:56Z","time_1":"t","v":2,"v_1":"tag"}
    "#]]
    .assert_eq(&lines(text));
}

#[test]
fn the_unit_of_a_time_is_told_by_its_size_unless_it_is_set() {
    for zeros in ["", "000", "000000", "000000000"] {
        assert!(lines(&format!("m v=1 1709210096{zeros}")).contains("2024-02-29T12:34:56Z"), "{zeros}");
    }
    assert!(read("influx", &json!({"precision": "ms"}), &[b"m v=1 1500"]).contains("1970-01-01T00:00:01.5Z"));
}

#[test]
fn a_field_named_time_has_the_same_column_in_a_line_without_a_time() {
    assert_eq!(lines("m time=5"), "{\"measurement\":\"m\",\"time_1\":5}\n");
}

#[test]
fn a_bad_line_fails_alone() {
    let wide = format!("m {}", ["v=1"; 5000].join(","));
    let cases = [
        ("m", "no field"),
        (",a=b v=1", "no measurement"),
        ("m,a v=1", "`a` is not `name=value`"),
        ("m v=21,5", "decimals with a point"),
        ("m v=on", "double quotes"),
        ("m v=1.5i", "no number"),
        ("m v=9223372036854775808i", "too large"),
        ("m v=\"open", "closing quote"),
        ("m v=1 noon", "no time"),
        ("m v=1 1 2", "no time"),
        (wide.as_str(), "more than 4096"),
    ];
    for (line, reason) in cases {
        let outcome = lines(&format!("a v=1\n{line}\nb s=\"x\""));
        let entries = Vec::from_iter(outcome.lines());
        let [first, second, fault] = entries[..] else { panic!("{outcome}") };
        assert_eq!([first, second], [r#"{"measurement":"a","v":1}"#, r#"{"measurement":"b","s":"x"}"#]);
        assert!(fault.contains(reason), "{fault}");
    }
}

#[test]
fn what_is_read_is_written_as_it_was() {
    let text = "a\\ b,site=x\\,y f=2,n=3i,s=\"q\\\"\" 1709210096789000001";
    let batch = decoded("influx", &json!({}), &[text.as_bytes()]);
    let sent = encoded(&json!({"format": "influx", "tags": {"site": "{{.site}}"}}), &batch);
    assert_eq!(text_of(&sent), format!("{text}\n"));
}

#[test]
fn a_sink_writes_nanoseconds_unless_it_is_told_otherwise() {
    let results = json!([[{"v": 1, "ts": 5}, {"v": 2, "ts": 6}]]);
    let cases = [
        (json!({"fields": ["v"]}), "m v=1 7000000000\nm v=2 7000000001\n"),
        (json!({"tsFieldName": "ts"}), "m v=1 5000000\nm v=2 6000000\n"),
        (json!({"tsFieldName": "ts", "precision": "s"}), "m v=1 5\nm v=2 6\n"),
        (json!({"sendSingle": true, "dataTemplate": "x y={{.v}}i"}), "x y=1i\nx y=2i\n"),
    ];
    for (mut props, expected) in cases {
        props["format"] = "influx".into();
        props["measurement"] = "m".into();
        assert_eq!(text_of(&sent(&props, &results)), expected);
    }
}

#[test]
fn a_row_without_a_measurement_fails_alone() {
    let results = json!([[{"v": 1}, {"measurement": "m", "v": 2}, {"measurement": "#m", "v": 3}]]);
    expect![[r##"
        m v=2 7000000001
        ! a point needs a measurement; set the property `measurement`, or select a string as `measurement`
        ! the measurement "#m" is empty, or starts with a space or `#`
    "##]]
    .assert_eq(&text_of(&sent(&json!({"format": "influx"}), &results)));
}
