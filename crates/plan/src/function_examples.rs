//! Operators and functions as real SQL: each declared example, and the edges of each family.

use std::fmt::Write as _;

use brooklet_expr::{Function, Role};
use expect_test::{Expect, expect};
use serde_json::{Deserializer, Value as Json};

use super::testing::transcript;

/// The moment that the reference says its examples run at.
const CLOCK: &str = "at 1709210096789\n";

/// The value of `expression` on each of `rows`, or the refusal. A row that fails gives its error.
fn results(expression: &str, role: Role, rows: &str) -> String {
    let rows: Vec<Json> = Deserializer::from_str(rows).into_iter().map(Result::unwrap).collect();
    if Function::find(expression.split('(').next().unwrap()).is_ok_and(Function::spans_windows) {
        return result_over_time(expression, &rows);
    }
    let makes_columns = matches!(role, Role::Unnest | Role::Extract | Role::ChangedColumns);
    let sql = match role {
        Role::Aggregate => format!("SELECT {expression} AS r FROM demo GROUP BY COUNTWINDOW({})", rows.len()),
        _ if makes_columns => format!("SELECT {expression} FROM demo"),
        _ => format!("SELECT {expression} AS r FROM demo"),
    };
    let script = rows.iter().fold(CLOCK.to_owned(), |script, row| format!("{script}{row}\n"));
    let output = transcript("", &sql, &script);
    let results = output.lines().filter(|line| !line.starts_with("warning")).map(|line| {
        match serde_json::from_str::<Json>(line) {
            Ok(row) if !makes_columns => row["r"].to_string(),
            _ => line.to_owned(),
        }
    });
    results.collect::<Vec<_>>().join(", then ")
}

/// The value of an aggregate over one window, in which each of `rows` lasts a second.
fn result_over_time(expression: &str, rows: &[Json]) -> String {
    let sql = format!("SELECT {expression} AS r FROM demo GROUP BY TUMBLINGWINDOW(ss, {})", rows.len());
    let script: String = rows.iter().zip(1..).map(|(row, second)| format!("{row}\nat {second}000\n")).collect();
    serde_json::from_str::<Json>(&transcript("", &sql, &script)).unwrap()["r"].to_string()
}

/// Each line of `expected` is an expression, `=>`, and what it gives on `rows`.
fn check(rows: &str, expected: Expect) {
    let mut actual = String::new();
    for expression in expected.data().lines().filter_map(|line| Some(line.split_once(" =>")?.0.trim())) {
        let role = Function::find(expression.split('(').next().unwrap()).map_or(Role::Scalar, Function::role);
        writeln!(actual, "{expression} => {}", results(expression, role, rows)).unwrap();
    }
    expected.assert_eq(&actual);
}

#[test]
fn every_example_gives_its_result() {
    let failures: Vec<_> = Function::all()
        .filter_map(|function| {
            let example = function.example;
            let rows = if example.rows.is_empty() { "{}" } else { example.rows };
            let actual = results(example.call, function.role(), rows);
            (actual != example.result).then(|| format!("{example}, says the reference, but it gives {actual}"))
        })
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn arithmetic() {
    check(
        r#"{"n":7,"max":9223372036854775807,"big":18446744073709551615,"s":"2","f":1e308}"#,
        expect![[r#"
            7 / 2 => 3
            n / 2 => 3.5
            -n % 4 => -3
            max + 1 => 9223372036854775808
            big - max => 9223372036854775808
            big * big => 3.402823669209385e+38
            9223372036854775807 + 1 => -9223372036854775808
            n / 0 => error: cannot compute a number (7) / a number (0): division by zero
            f * 10 => error: cannot compute a number (1e+308) * a number (10): the result is too large for a float
            s + 1 => error: cannot compute a string ("2") + a number (1): it takes two numbers; cast() converts other values
            s + s => error: cannot compute a string ("2") + a string ("2"): join strings with concat()
            missing + 1 => null
            n & 5 => 5
            big ^ 1 => 18446744073709551614
            n & 1.5 => error: cannot compute a number (7) & a number (1.5): it takes two whole numbers or two booleans
            missing & 4 => false
            missing & 4 = 4 => false
        "#]],
    );
}

#[test]
fn comparison_and_logic() {
    check(
        r#"{"n":9007199254740993,"s":"v1.2","yes":true,"a":[1,"x",null],"t":"2024-02-29T12:00:00Z"}"#,
        expect![[r#"
            n > 9007199254740992.0 => true
            s > 1 => error: cannot compare a string ("v1.2") with a number (1): cast() one of them to the other's type
            yes > false => error: cannot compare a boolean (true) with a boolean (false): they have no order, so only = and != apply
            cast(t, "datetime") = 1709208000000 => true
            "2024-03-01" > cast(t, "datetime") => true
            missing != 1 => false
            missing OR yes => true
            NOT missing => null
            NOT NOT missing => null
            NOT (missing > 1) => true
            missing IS NULL => true
            false AND s => false
            yes AND s => error: a condition must be true or false, not a string ("v1.2")
            1 NOT BETWEEN missing AND 0 => false
            s IN (1, "v1.2") => true
            s IN (1, missing) => error: cannot compare a string ("v1.2") with a number (1): cast() one of them to the other's type
            missing NOT IN (1) => false
            "x" IN a => true
            1 NOT IN missing => true
            s LIKE "v_._" => true
            missing NOT LIKE "%" => false
            n LIKE "9%" => error: LIKE takes two strings, not a number (9007199254740993) and a string ("9%")
            CASE missing WHEN 1 THEN 1 / 0 ELSE s END => "v1.2"
        "#]],
    );
}

#[test]
fn a_term_that_decides_outweighs_one_that_fails() {
    check(
        r#"{"id":"c7","zero":0}"#,
        expect![[r#"
            id = 31 OR id = "c7" => true
            id = 31 OR id = "c8" => error: cannot compare a string ("c7") with a number (31): cast() one of them to the other's type
            1 / zero > 1 AND id = "c8" => false
            1 / zero > 1 AND id = "c7" => error: cannot compute a number (1) / a number (0): division by zero
            NOT (id = 31 OR id = "c7") => false
            id IN (1 / zero, "c7") => true
            id NOT IN (1 / zero, "c7") => false
            id IN (1 / zero, "c8") => error: cannot compute a number (1) / a number (0): division by zero
            id BETWEEN 1 AND "b" => false
            id BETWEEN 1 AND "d" => error: cannot compare a string ("c7") with a number (1): cast() one of them to the other's type
            CASE id WHEN 31 THEN "old" WHEN "c7" THEN "new" END => "new"
            CASE WHEN id = 31 THEN "old" WHEN id = "c8" THEN "new" ELSE "other" END => "other"
            CASE id WHEN 31 THEN "old" ELSE "other" END => error: cannot compare a string ("c7") with a number (31): cast() one of them to the other's type
            CASE WHEN id > 31 THEN "high" WHEN zero = 0 THEN "low" END => error: cannot compare a string ("c7") with a number (31): cast() one of them to the other's type
        "#]],
    );
}

#[test]
fn bytes_that_are_text_work_as_text() {
    check(
        r#"{"on":"T04=","reading":"MTcuMjUNCg==","count":"NDI=","day":"MjAyNC0wMi0yOQ==","noise":"/w==","o":{"ON":1}}"#,
        expect![[r#"
            decode(`on`, "base64") = "ON" => true
            "OFF" < decode(`on`, "base64") => true
            decode(`on`, "base64") IN ("OFF", "ON") => true
            decode(`on`, "base64") IN ("a", "b", "c", "d", "e", "f", "g", "h", "i", "ON") => true
            decode(`on`, "base64") LIKE "O_" => true
            CASE decode(`on`, "base64") WHEN "OFF" THEN 0 WHEN "ON" THEN 1 END => 1
            array_contains(array_create("ON"), decode(`on`, "base64")) => true
            o[decode(`on`, "base64")] => 1
            max(decode(`on`, "base64")) => "ON"
            cast(decode(reading, "base64"), "float") => 17.25
            cast(decode(count, "base64"), "bigint") => 42
            hex2dec(decode(count, "base64")) => 66
            cast(decode(day, "base64"), "datetime") => "2024-02-29T00:00:00Z"
            decode(noise, "base64") = "ON" => false
            cast(decode(noise, "base64"), "float") => error: cast(v, type): bytes is not a float
        "#]],
    );
}

#[test]
fn access() {
    check(
        r#"{"a":[10,20,30],"o":{"k":{"j":1}}}"#,
        expect![[r#"
            a[-1] => 30
            a[3] => error: index 3 is out of range for an array of length 3
            a[0.5] => 10
            a[true] => error: an index must be a number, not a boolean (true)
            a[missing] => null
            a[1:-1] => [20]
            a[1:1] => []
            a[3:] => []
            a[2:1] => error: a slice cannot start at 2 and end before that, at 1
            o["k"]->j => 1
            a->k => null
            decode("AQID", "base64")[1] => 2
        "#]],
    );
}

#[test]
fn refusals() {
    check(
        "{}",
        expect![[r#"
            sqr(v) => refused: line 1, column 8: there is no function `sqr`; did you mean `sqrt`?
            power(v) => refused: line 1, column 8: power(x, y): it takes 2 arguments, not 1. `x` to the power `y`. For example, `power(2, 10)` gives `1024`
            concat() => refused: line 1, column 8: concat(s, …): it takes 1 or more arguments, not 0. Joins text, or arrays if they all are. Nulls are skipped. For example, `concat("L", line, missing)` on `{"line":7}` gives `"L7"`
            sqrt("nine") => refused: line 1, column 8: sqrt(x): `x` must be a number, not a string ("nine")
            upper(5) => refused: line 1, column 8: upper(s): `s` must be a string, not a number (5)
            substring(v, 3, 2) => refused: line 1, column 8: substring(s, from[, to]): `to` (2) is before `from` (3)
            object_construct("a", 1, "b") => refused: line 1, column 8: object_construct([key, value, …]): the last key has no value
            cast(v, "flaot") => refused: line 1, column 8: cast(v, type): a string ("flaot") is not one of bigint, float, string, boolean, datetime, bytea; did you mean `float`?
            regexp_matches(v, "(") => refused: line 1, column 8: regexp_matches(s, pattern): a string ("(") is not a regular expression: unclosed group
            regexp_matches(v, "((a{100}){100}){100}") => refused: line 1, column 8: regexp_matches(s, pattern): as a regular expression, a string ("((a{100}){100}){100}") needs more than 1048576 bytes; raise limits.regex_bytes
            json_path_query(v, "$.a[1") => refused: line 1, column 8: json_path_query(v, path): a string ("$.a[1") is not a JSON path: expected `]` at character 6
            format_time(v, "yyy") => refused: line 1, column 8: format_time(t, pattern): a string ("yyy") is not a time pattern: 3 of `y` mean nothing; quote text
            convert_tz(v, "Mars/Olympus") => refused: line 1, column 8: convert_tz(t, zone): a string ("Mars/Olympus") is not a time zone, such as Europe/Berlin
            date_calc(v, "soon") => refused: line 1, column 8: date_calc(t, duration): a string ("soon") is not a duration, such as 1h30m or -500ms
            hour("yesterday") => refused: line 1, column 8: hour(t): `t` must be a time, not a string ("yesterday")
            format(v, 2, "de") => refused: line 1, column 8: format(x, places[, locale]): a string ("de") is not a known language and country, such as en_US or de_DE
            encode(v, "hex") => null
            array_map("power", v) => refused: line 1, column 8: array_map(function, a): power(x, y) is not a function of one value alone
            lag(v, -1) => refused: line 1, column 8: lag(e[, n[, default[, skip_null]]]): `n` cannot be negative
            acc_sum(v, true) => refused: line 1, column 8: acc_sum(e[, start[, reset]]): give both `start` and `reset`, or neither
        "#]],
    );
}

#[test]
fn results_keep_within_the_limits() {
    let deep = format!("{}1{}", "[".repeat(63), "]".repeat(63));
    check(
        &format!(r#"{{"huge":9223372036854775807,"deep":{deep}}}"#),
        expect![[r#"
            repeat(0, huge) => error: repeat(v, n): the result passes 1048576 bytes; raise limits.payload_bytes
            repeat(repeat(0, 1000), 100000) => error: repeat(v, n): the result passes 1048576 bytes; raise limits.payload_bytes
            sequence(-huge, huge) => error: sequence(from, to[, step]): the result passes 1048576 bytes; raise limits.payload_bytes
            lpad("", huge) => error: lpad(s, n): the result passes 1048576 bytes; raise limits.payload_bytes
            format(1, huge) => error: format(x, places[, locale]): `places` can be at most 1074, not 9223372036854775807
            array_join(sequence(1, 10000), lpad("", 100000)) => error: array_join(a, separator[, for_null]): the result passes 1048576 bytes; raise limits.payload_bytes
            regexp_replace(lpad("", 10000), " ", lpad("", 100000)) => error: regexp_replace(s, pattern, with): the result passes 1048576 bytes; raise limits.payload_bytes
            array_create(array_create(deep)) => error: array_create([v, …]): the result nests deeper than 64; raise limits.json_depth
            json_path_query(deep, "$..*..*..*..*..*..*..*") => error: json_path_query(v, path): the query takes more than 4194304 steps; raise limits.payload_bytes
        "#]],
    );
}

#[test]
fn math() {
    check(
        r#"{"id":9007199254740993,"n":-7}"#,
        expect![[r#"
            round(id) => 9007199254740993
            mod(id, 10) => 3
            round(7) / 2 => 3.5
            abs(-7) / 2 => 3
            round(-0.125, 2) => -0.13
            round(1234.5, -1) => 1230
            round(1.5, 400) => 1.5
            round(1e308, -400) => 0
            length(props("snowflake")) => 19
            trunc(1.15, 2) => 1.15
            trunc(-0.999, 2) => -0.99
            trunc(1999, -2) => 1900
            log(n) => null
            sqrt(n) => error: sqrt(x): the result for a number (-7) is undefined
            exp(1000) => error: exp(x): the result for a number (1000) is infinite
            conv(n, 10, 16) => "FFFFFFFFFFFFFFF9"
            conv("-12z", 10, -2) => "-1100"
            conv("1", 1, 10) => null
        "#]],
    );
}

#[test]
fn text() {
    check(
        r#"{"s":"温度/01","a":[1],"n":1735689600123}"#,
        expect![[r#"
            concat("n=", n, missing) => "n=1735689600123"
            concat(a, missing, a) => [1,1]
            upper("ßé") => "ßÉ"
            substring(s, 1, indexof(s, "/")) => "度"
            substring(s, 9) => ""
            split_value(s, "/", -1) => "01"
            split_value(s, "", 1) => "度"
            split_value(s, "/", 2) => error: split_value(s, separator, i): there is no piece 2 among the 2 of a string ("温度/01")
            format(2.5, 0) => "2"
            format(-n, 1, "en_IN") => "-17,35,68,96,00,123.0"
            format(-123.456, 1, "de-CH") => "-123.5"
            regexp_matches("a", concat("(", s)) => error: regexp_matches(s, pattern): a string ("(温度/01") is not a regular expression: unclosed group
        "#]],
    );
}

#[test]
fn arrays_and_objects() {
    check(
        r#"{"none":[],"empty":{},"mixed":[2,"a",10,[1],[1.0],null],"o":{"p":{"x":1,"y":2,"z":3},"a.b":4}}"#,
        expect![[r#"
            array_sort(mixed) => [2,10,"a",[1],[1],null]
            array_distinct(mixed) => [2,"a",10,[1],null]
            array_max(mixed) => error: array_max(a): cannot compare a number (2) with a string ("a")
            array_max(none) => null
            array_join(none, ",") => ""
            array_contains(mixed, 10) => true
            array_remove(mixed, missing) => [2,"a",10,[1],[1]]
            array_map("upper", array_remove(mixed, array_create(1))) => ["2","A","10",null]
            sequence(3, 1) => [3,2,1]
            sequence(1, 2, -5) => []
            keys(empty) => []
            erase(empty, none) => {}
            object(mixed, mixed) => error: object(keys, values): a key must be a string, not a number (2)
            object_pick(o, "p.x", "p.y", "a.b", "q.r") => {"a.b":4,"p":{"x":1,"y":2}}
            unnest(none) => 
        "#]],
    );
}

#[test]
fn json() {
    check(
        r#"{"a":[0,1,2,3],"r":{"max":50,"slots":[{"id":"a<","load":35},{"id":"b","load":80,"hot":true}]}}"#,
        expect![[r#"
            json_path_query(a, "$[-1]") => 3
            json_path_query(a, "$[1:3]") => [1,2]
            json_path_query(a, "$[2::-2]") => [2,0]
            json_path_query(a, "$[0, 9, 2]") => [0,2]
            json_path_query(r, "$.absent") => null
            json_path_query(r, "$..load") => [35,80]
            json_path_query(r, "$['slots'][?(@.load > $.max && @.hot)].id") => ["b"]
            json_path_query(r, "$.slots[? !@.hot || @.id == 'x'].load") => [35]
            json_path_query(r, "$.slots[? @.id =~ '^b'].load") => [80]
            json_path_query(to_json(r), "$.max") => 50
            json_path_query_first(a, "$[? @ > 9]") => null
            json_path_exists("not JSON", "$.max") => false
            to_json(r.slots[0].id) => "\"a\\u003c\""
            parse_json("7") / 2 => 3.5
        "#]],
    );
}

#[test]
fn times() {
    check(
        r#"{"t":"2024-07-07T04:05:06+05:30"}"#,
        expect![[r#"
            hour(t) => 4
            hour(missing) => null
            format_time(t, "h:m a z ''yy 'Day' d") => "4:5 AM +0530 '24 Day 7"
            format_time(0, "HH z XXX ssSS") => "00 UTC +00:00 00.00"
            format_time(t, "2006-01-02 15:04") => "2024-07-07 04:05"
            format_time(convert_tz("2024-03-31T01:00:00Z", "Europe/Berlin"), "HH:mm Z") => "03:00 +0200"
            cast("08:30", "datetime") => "2024-02-29T08:30:00Z"
            date_calc(t, "-1500ms") => "2024-07-07 04:05:04"
            to_seconds(-1) => -1
            from_unix_time(0) => "1970-01-01 00:00:00"
            from_days(99999999) => error: from_days(n): the result is outside the years -9999 to 9999
            now(6) => "2024-02-29 12:34:56.789000"
        "#]],
    );
}

#[test]
fn analytic_functions() {
    check(
        r#"{"ts":1,"v":5,"w":1} {"ts":2,"v":null,"w":1} {"ts":3,"v":"x","w":1} {"ts":4,"v":6,"w":2}"#,
        expect![[r#"
            lag(v) => null, then 5, then 5, then "x"
            lag(v, 2, ts, false) => 1, then 1, then 5, then null
            lag(ts) OVER (WHEN had_changed(true, w)) => null, then 1, then 1, then 1
            latest(v, 0) OVER (WHEN ts = 3) => 0, then 0, then "x", then "x"
            acc_avg(v) => 5, then 5, then error: acc_avg(e[, start[, reset]]): `e` must be a number, not a string ("x"), then 5.5
            had_changed(true, * EXCEPT(ts)) => true, then false, then true, then true
            had_changed(false, v) => true, then true, then true, then true
            changed_cols("", false, * EXCEPT(ts)) => {"v":5,"w":1}, then {"v":null}, then {"v":"x"}, then {"v":6,"w":2}
        "#]],
    );
}
