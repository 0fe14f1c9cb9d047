use std::fmt::Write as _;

use brooklet_core::data::DateTime;
use expect_test::{Expect, expect};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::*;

fn converter(strictness: Strictness) -> Converter {
    Converter::new(strictness, TimeReader::in_zone(&TimeZone::UTC))
}

/// A line for each value: what it becomes when declared, strict and cast, and as a key.
fn check(to: DataType, values: Json, expected: Expect) {
    let mut lines = String::new();
    for json in values.as_array().unwrap() {
        let value = Value::from_json(json);
        let results = [Strictness::Declared, Strictness::Strict, Strictness::Cast]
            .map(|strictness| converter(strictness).convert(&value, &to).ok());
        let key = converter(Strictness::Cast).probe(&value, &to);
        let shown =
            results.iter().chain([&key]).map(|it| it.as_ref().map_or("-".into(), |it| it.to_json().to_string()));
        writeln!(lines, "{json}: {}", shown.collect::<Vec<_>>().join(" ")).unwrap();
    }
    expected.assert_eq(&lines);
}

#[test]
fn to_bigint() {
    check(
        DataType::BigInt,
        json!([3.0, -2.7, "010", "-0x1F", "0x-1", " 3", "2.5", true, null, 1e19, u64::MAX]),
        expect![[r#"
            3.0: 3 3 3 3
            -2.7: - - -2 -
            "010": - - 10 10
            "-0x1F": - - -31 -31
            "0x-1": - - - -
            " 3": - - - -
            "2.5": - - - -
            true: - - 1 1
            null: null - null -
            1e+19: - - - -
            18446744073709551615: - - - -
        "#]],
    );
}

#[test]
fn to_float() {
    check(
        DataType::Float,
        json!([3, "2.5e1", "NaN", "", true, 9_007_199_254_740_993_i64]),
        expect![[r#"
        3: 3 3 3 3
        "2.5e1": - - 25 25
        "NaN": - - - -
        "": - - - -
        true: - - 1 1
        9007199254740993: 9007199254740992.0 9007199254740992.0 9007199254740992.0 -
    "#]],
    );
}

#[test]
fn to_string() {
    check(
        DataType::String,
        json!([7, 1e-6, true, [1]]),
        expect![[r#"
        7: "7" "7" "7" "7"
        1e-6: "0.000001" "0.000001" "0.000001" "0.000001"
        true: - - "true" "true"
        [1]: - - "[1]" "[1]"
    "#]],
    );
}

#[test]
fn to_boolean() {
    check(
        DataType::Boolean,
        json!([0, 2, "T", "on"]),
        expect![[r#"
        0: false false false false
        2: true true true -
        "T": true true true true
        "on": - - - -
    "#]],
    );
}

#[test]
fn to_datetime() {
    check(
        DataType::DateTime,
        json!([1000, "2024-02-29", "soon", true]),
        expect![[r#"
        1000: 1000 "1970-01-01T00:00:01Z" "1970-01-01T00:00:01Z" "1970-01-01T00:00:01Z"
        "2024-02-29": "2024-02-29" "2024-02-29T00:00:00Z" "2024-02-29T00:00:00Z" "2024-02-29T00:00:00Z"
        "soon": "soon" - - -
        true: - - - -
    "#]],
    );
}

fn gps() -> DataType {
    let field = |name: &str, data_type, default| Field { name: name.into(), data_type, default };
    let sats = DataType::Array(Box::new(DataType::BigInt));
    DataType::Struct(vec![field("fix", DataType::Boolean, Some(false.into())), field("sats", sats, None)])
}

#[test]
fn to_struct() {
    check(
        gps(),
        json!([{"sats": [7], "alt": 1}, {"fix": 1}, {"sats": [null]}, 5]),
        expect![[r#"
        {"alt":1,"sats":[7]}: {"sats":[7]} {"fix":false,"sats":[7]} {"sats":[7]} {"sats":[7]}
        {"fix":1}: {"fix":true} - {"fix":true} {"fix":true}
        {"sats":[null]}: {"sats":[null]} - {"sats":[null]} {"sats":[null]}
        5: - - - -
    "#]],
    );
}

#[test]
fn an_error_says_where_in_the_value() {
    let value = Value::from_json(&json!({"sats": [1, "n/a"]}));
    let error = converter(Strictness::Declared).convert(&value, &gps()).unwrap_err();
    assert_eq!(error.reason(), r#"member `sats`: element 1: a string ("n/a") is not a bigint"#);
}

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

#[test]
fn times_are_read_by_their_pattern_or_in_a_usual_form() {
    for (pattern, text, expected) in [
        ("", "2024-02-29", "2024-02-29T00:00:00+01:00"),
        ("", "2024/7/1 8:05", "2024-07-01T08:05:00+02:00"),
        ("", "20240229T123456Z", "2024-02-29T13:34:56+01:00"),
        ("", "20240229123456", "2024-02-29T12:34:56+01:00"),
        ("", "1709210096789", "2024-02-29T13:34:56.789+01:00"),
        ("", "2024-02-29T12:34:56+00:00", "2024-02-29T12:34:56Z"),
        ("yyyy-MM-dd'T'HH:mm:ss'Z'", "2024-07-01T12:00:00Z", "2024-07-01T14:00:00+02:00"),
        ("DD.MM.YYYY", "04.06.2026", "2026-06-04T00:00:00+02:00"),
        ("'ID' D/M/YY", "ID 4/6/26", "2026-06-04T00:00:00+02:00"),
        ("", "2024-02-29T12:34:56,1234567891-0530", "2024-02-29T12:34:56.123456789-05:30"),
        ("", "2024-02-29 12:34:56.5 +0800 CST", "2024-02-29T12:34:56.5+08:00"),
        ("", "Thu, 29 Feb 2024 12:34:56 GMT", "2024-02-29T13:34:56+01:00"),
        ("", "Thu Feb  1 12:34:56 2024", "2024-02-01T12:34:56+01:00"),
        ("", "2/1/2024", "2024-02-01T00:00:00+01:00"),
        ("", "2024-03-31 02:30:00", "2024-03-31T03:30:00+02:00"),
        ("ISO8601", "2024-02-29T12:34:56.789Z", "2024-02-29T13:34:56.789+01:00"),
        ("ISO8601", "2024-02-29T12:34:56", "2024-02-29T12:34:56+01:00"),
        ("dd/MM/yy h:mm a", "01/02/24 12:05 am", "2024-02-01T00:05:00+01:00"),
        ("dd/MM/yy h:mm a", "2024-02-29T12:00:00Z", "2024-02-29T13:00:00+01:00"),
        ("yyyyMMddHHmmssSSS", "20240229123456789", "2024-02-29T12:34:56.789+01:00"),
        ("dd.MM.yyyy HH:mm:ss.SSSXXX", "29.02.2024 12:34:56.7Z", "2024-02-29T13:34:56.7+01:00"),
        ("02.01.2006 15:04", "29.02.2024 12:34", "2024-02-29T12:34:00+01:00"),
        ("d MMMM yyyy 'at' HH", "1 march 2024 at 07", "2024-03-01T07:00:00+01:00"),
    ] {
        let time = TimeReader::new(Some(pattern), &berlin()).unwrap().read(&text.into());
        assert_eq!(time.map(|time| time.to_string()).as_deref(), Ok(expected), "{text} as {pattern}");
    }
}

#[test]
fn what_is_not_a_time_is_an_error() {
    let texts = ["", "2023-02-29", "2024-13-01", "2024-02-29 24:00", "2024-02-29T", "2024-02-29 12:00+01:99", "12:60"];
    for value in texts.map(Value::from).into_iter().chain([Value::Null, i64::MAX.into(), 1e300.into(), true.into()]) {
        assert!(TimeReader::in_zone(&berlin()).event_time(&value, 0, None).is_err(), "{value}");
    }
    for pattern in ["yyy", "HH\\"] {
        assert!(TimeReader::new(Some(pattern), &berlin()).is_err(), "{pattern}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn what_is_written_reads_back(millis in 0..4_000_000_000_000_i64) {
        let time = DateTime::from_millis(millis, &berlin()).unwrap();
        for pattern in ["ISO8601", "YYYY-MM-DDTHH:mm:ss.SSS'Z'", "EEEE d MMM yyyy G h:m:sSSS a Z", "yyyyMMddHHmmss.SSSSSSX"] {
            let text = TimePattern::new(pattern).unwrap().format(time, &berlin());
            prop_assert_eq!(TimeReader::new(Some(pattern), &TimeZone::UTC).unwrap().event_time(&text.into(), 0, None), Ok(millis));
        }
    }

    #[test]
    fn a_time_that_is_read_can_be_written(
        pattern in "[yMdHhmsSaEzX'\\\\é .-]{0,8}",
        text in "[0-9]{0,4}[-0-9:. TZ+é]{0,16}",
    ) {
        if let Ok(Ok(time)) = TimeReader::new(Some(&pattern), &berlin()).map(|reader| reader.read(&text.into())) {
            let written = TimePattern::new(&pattern).unwrap().format(time, &berlin());
            prop_assert_eq!(written.is_empty(), pattern.is_empty());
        }
    }
}

#[test]
fn a_time_without_its_year_or_date_is_the_one_nearest_its_arrival() {
    let millis = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    for (pattern, text, expected) in [
        ("MM/dd HH:mm", "01/01 00:00", "2025-01-01T00:00+01"),
        ("MM/dd HH:mm", "12/31 23:59", "2024-12-31T23:59+01"),
        ("HH:mm:ss", "00:00:03", "2025-01-01T00:00:03+01"),
        ("HH:mm:ss", "23:59:58", "2024-12-31T23:59:58+01"),
    ] {
        let reader = TimeReader::new(Some(pattern), &berlin()).unwrap();
        assert_eq!(
            reader.event_time(&text.into(), millis("2025-01-01T00:00:05+01"), None),
            Ok(millis(expected)),
            "{text}"
        );
    }
}

/// 2026-06-04T08:30:00Z.
const ARRIVAL: Timestamp = 1_780_561_800_000;

fn event_time(reader: &TimeReader, value: Json, arrival: Timestamp, highest: Option<Timestamp>) -> Timestamp {
    reader.event_time(&Value::from_json(&value), arrival, highest).unwrap()
}

#[test]
fn a_number_counts_the_unit_that_puts_it_near_its_arrival() {
    let reader = TimeReader::in_zone(&berlin());
    for value in [
        json!(1_780_561_800.25),
        json!(1_780_561_800_250_i64),
        json!(1_780_561_800_250.9),
        json!(1_780_561_800_250_999_i64),
        json!(1_780_561_800_250_999_999_i64),
        json!("1780561800.25"),
        json!("1780561800250"),
        json!("1780561800250999999"),
    ] {
        assert_eq!(event_time(&reader, value.clone(), ARRIVAL, None), ARRIVAL + 250, "{value}");
        assert_eq!(event_time(&reader, value.clone(), ARRIVAL, Some(ARRIVAL)), ARRIVAL + 250, "{value}");
        assert_eq!(event_time(&reader, value.clone(), 5000, None), ARRIVAL + 250, "{value} with no clock");
    }
}

#[test]
fn any_other_number_counts_milliseconds() {
    let reader = TimeReader::in_zone(&berlin());
    assert_eq!(event_time(&reader, json!(1_700_000_000), ARRIVAL, None), 1_700_000_000);
    assert_eq!(event_time(&reader, json!(61_000), 0, None), 61_000);
    assert_eq!(event_time(&reader, json!("2000"), ARRIVAL, None), 2000);
    let uptime = 1_780_561_800;
    assert_eq!(event_time(&reader, json!(uptime), ARRIVAL, Some(uptime - 60_000)), uptime);
}

#[test]
fn a_declared_unit_holds_for_any_number() {
    let reader = TimeReader::in_zone(&berlin());
    let seconds = reader.clone().counting_in(Some(std::time::Duration::from_secs(1)));
    assert_eq!(event_time(&seconds, json!(61.5), ARRIVAL, Some(61)), 61_500);
    assert_eq!(event_time(&seconds, json!("20260604"), ARRIVAL, None), 20_260_604_000);
    assert_eq!(event_time(&reader.counting_millis(), json!(1_780_561_800), ARRIVAL, None), 1_780_561_800);
}

#[test]
fn digits_that_spell_a_date_are_one() {
    let reader = TimeReader::in_zone(&TimeZone::UTC);
    assert_eq!(event_time(&reader, json!("20260604083000"), ARRIVAL, None), ARRIVAL);
    assert_eq!(event_time(&reader, json!("20260604"), ARRIVAL, None), ARRIVAL - 30_600_000);
    let reader = TimeReader::new(Some("yyMMddHHmm"), &TimeZone::UTC).unwrap();
    assert_eq!(event_time(&reader, json!("2606040830"), ARRIVAL, None), ARRIVAL);
}
