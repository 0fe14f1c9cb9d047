use brooklet_core::data::{DateTime, Row};
use expect_test::{Expect, expect};
use serde_json::Value as Json;

use super::*;

fn written(value: &Value) -> String {
    let mut out = Vec::new();
    write_value(value, &mut out).map_or_else(|error| format!("! {error}"), |()| String::from_utf8(out).unwrap())
}

fn check(texts: &[&str], expected: Expect) {
    let mut parser = Parser::new(&Limits { json_depth: 3, ..Limits::default() });
    let line = |text: &&str| parser.value_of(text).map_or_else(|error| format!("! {error}"), |it| written(&it)) + "\n";
    expected.assert_eq(&texts.iter().map(line).collect::<String>());
}

#[test]
fn numbers_keep_their_digits() {
    check(
        &[
            "[9223372036854775807, -9223372036854775808, 18446744073709551615, 9007199254740993]",
            "[18446744073709551616, -9223372036854775809, 1e21, 1E-7, 20.0, -0, 1e-999]",
            "[0.1, -21.55, 0.30000000000000004, 123456789.123456789123456789]",
            "1e999",
            "007",
            "1.",
        ],
        expect![[r#"
            [9223372036854775807,-9223372036854775808,18446744073709551615,9007199254740993]
            [18446744073709552000,-9223372036854776000,1e+21,1e-7,20,0,0]
            [0.1,-21.55,0.30000000000000004,123456789.12345679]
            ! cannot read `1e999`: the number at byte 1 is too large for a 64-bit float
            ! cannot read `007`: invalid JSON: expected a number with no leading zero at byte 1, not '0'
            ! cannot read `1.`: invalid JSON: expected a digit, but the text ends
        "#]],
    );
}

#[test]
fn strings_are_unescaped_and_escaped() {
    check(
        &[r#""\u00e9\ud83d\ude00\/\b\n\u0001<&""#, r#""\ud83d-\ude00\ud83d\u0041""#, r#""\x""#, "\"a\tb\"", "\"open"],
        expect![[r#"
            "é😀/\b\n\u0001\u003c\u0026"
            "�-��A"
            ! cannot read `"\x"`: invalid JSON: expected an escape (one of " \ / b f n r t u) at byte 3, not 'x'
            ! cannot read `"a\tb"`: invalid JSON: expected a control character to be escaped at byte 3, not '\t'
            ! cannot read `"open`: invalid JSON: expected a closing quote, but the text ends
        "#]],
    );
}

#[test]
fn a_prediction_is_never_wrong() {
    check(
        &[
            r#"{"b":1,"a":{"b":2}}"#,
            r#"{"b":1,"ab":2}"#,
            r#"{"b":1"ab":2}"#,
            r#"{,"ab":2}"#,
            r#"{"b":1,}"#,
            r#"{"a_rather_long_name_1":1}"#,
            r#"{"a_rather_long_name_2":2}"#,
            r#"{"b":1,"\u0062":2,"a":3}"#,
            "[[[1]]]",
            "[[[{}]]]",
        ],
        expect![[r#"
            {"a":{"b":2},"b":1}
            {"ab":2,"b":1}
            ! cannot read `{"b":1"ab":2}`: invalid JSON: expected `,` or `}` at byte 7, not '"'
            ! cannot read `{,"ab":2}`: invalid JSON: expected a key in double quotes at byte 2, not ','
            ! cannot read `{"b":1,}`: invalid JSON: expected a key in double quotes at byte 8, not '}'
            {"a_rather_long_name_1":1}
            {"a_rather_long_name_2":2}
            {"a":3,"b":2}
            [[[1]]]
            ! cannot read `[[[{}]]]`: the JSON nests more than 3 deep; flatten it, or raise limits.json_depth
        "#]],
    );
}

#[test]
fn no_setting_lets_nesting_overflow_the_stack() {
    let limits = Limits { json_depth: usize::MAX, ..Limits::default() };
    assert!(parse_value(&r#"[{"a":"#.repeat(50_000), &limits).unwrap_err().reason().contains("limits.json_depth"));
}

#[test]
fn values_beyond_json_are_written_as_text() {
    let time = DateTime::from_millis(1_709_210_096_789, &jiff::tz::TimeZone::UTC).unwrap();
    let row = Row::from_pairs([("when", time.into()), ("frame", b"ping".to_vec().into())]);
    assert_eq!(written(&row.into()), r#"{"frame":"cGluZw==","when":"2024-02-29T12:34:56.789Z"}"#);
    let row = Row::from_pairs([("rate", f64::INFINITY.into())]);
    assert_eq!(written(&row.into()), "! `rate`: +Inf cannot be written as JSON");
}

/// Few keys and spellings, so that predictions are made and then broken.
fn random_json(chance: &mut fastrand::Rng, depth: u32) -> String {
    const STRINGS: [&str; 8] =
        ["a", "b", "", r"\u0061", "温度", r#"q\"\\\n"#, "a_rather_long_name_1", "a_rather_long_name_2"];
    let pick = |chance: &mut fastrand::Rng, choices: &[&'static str]| choices[chance.usize(..choices.len())];
    let blank = |chance: &mut fastrand::Rng| pick(chance, &["", "", "", "", "", "", " ", "\n\t"]);
    let list = |chance: &mut fastrand::Rng, keyed: bool| {
        let items = (0..chance.usize(..4)).map(|_| {
            let key = if keyed { format!("\"{}\"{}:", pick(chance, &STRINGS), blank(chance)) } else { String::new() };
            format!("{}{key}{}{}{}", blank(chance), blank(chance), random_json(chance, depth - 1), blank(chance))
        });
        items.collect::<Vec<_>>().join(",")
    };
    let digits = |chance: &mut fastrand::Rng| chance.u64(..) >> chance.u32(..64);
    match chance.u8(..if depth == 0 { 6 } else { 14 }) {
        0 => pick(chance, &["true", "false", "null"]).to_owned(),
        1 => format!("\"{}{}\"", pick(chance, &STRINGS), pick(chance, &STRINGS)),
        2 => format!("{}{}", pick(chance, &["", "-"]), digits(chance)),
        3 => format!("{}{}.{:03}", pick(chance, &["", "-"]), digits(chance), digits(chance)),
        4 => format!("{}.{}", chance.u32(..1000), digits(chance)),
        5 => format!("{:e}", f64::from_bits(chance.u64(..))),
        6 | 7 => format!("[{}]", list(chance, false)),
        _ => format!("{{{}}}", list(chance, true)),
    }
}

#[test]
fn agrees_with_serde_json_on_good_and_damaged_text() {
    let mut chance = fastrand::Rng::with_seed(7);
    let mut parser = Parser::new(&Limits::default());
    let mut payload_parser = Parser::for_payloads(&Limits::default());
    for _ in 0..10_000 {
        let mut text: Vec<char> = random_json(&mut chance, 3).chars().collect();
        let at = chance.usize(..text.len());
        let other = chance.choice(r#"{}[]",:.-e0 \é"#.chars().collect::<Vec<_>>());
        match chance.u8(..8) {
            0 => drop(text.splice(at..=at, other)),
            1 => drop(text.splice(at..at, other)),
            2 => drop(text.remove(at)),
            3 => text.truncate(at),
            _ => {}
        }
        let text: String = text.into_iter().collect();
        let oracle = serde_json::from_str::<Json>(&text).ok().map(|json| Value::from_json(&json));
        let ours = parser.value_of(&text).ok();
        assert_eq!(ours, oracle, "{text}");
        let repaired = payload_parser.value_of(&text).ok();
        assert!(ours.is_none() || repaired == ours, "valid JSON is read differently as a payload: {text}");
        if let Some(value) = ours {
            let again: Json = serde_json::from_str(&written(&value)).unwrap();
            assert_eq!(written(&Value::from_json(&again)), written(&value), "{text}");
        }
    }
}
