use brooklet_core::data::{Row, Value};
use expect_test::{Expect, expect};
use serde_json::json;

use super::*;

/// 2024-02-29T12:34:56.780Z.
const NOW: Timestamp = 1_709_210_096_780;

fn row() -> Row {
    let members = json!({
        "device": "pump-1", "temp": 83.25, "rpm": 1450, "ts": 1_717_999_201_234u64, "off": false, "none": null,
        "tele": {"volts": 229.5, "amps": 3.2}, "alarms": [{"code": "E17"}, {"code": "W03"}], "axes": [0.25, -0.5, 9],
    });
    Row::from_json(members.as_object().unwrap())
}

fn render(source: &str, input: Input<'_>) -> Result<String, TemplateError> {
    let mut out = String::new();
    Template::parse(source, &Limits { template_bytes: 4096, ..Limits::default() }, &TimeZone::UTC)
        .and_then(|template| template.render(input, NOW, &mut out))?;
    Ok(out)
}

/// Each line is a template.
fn check(sources: &str, expected: Expect) {
    let row = row();
    let line =
        |source: &str| render(source.trim(), Input::Row(row.view())).unwrap_or_else(|it| format!("! {it}")) + "\n";
    expected.assert_eq(&sources.trim().lines().map(line).collect::<String>());
}

#[test]
fn values_print_the_go_way() {
    check(
        r#"{{.device}} {{.temp}} {{.ts}} {{.off}} {{.none}} {{.fault}} {{.fault.code}}
        {{.tele}} {{.axes}} {{$.tele.volts}} {{(index .alarms 1).code}} {{index . "alarms" 0 "code"}} {{len .}}
        {{1e21}} {{-0x1F}} {{1_000}} {{017}} {{.5}} {{'a'}} {{"\u00e9\x41}}"}} {{`\n`}} {{true}}
        a {{- /* note */ -}} b {{- " " -}} c {{-3}}{{/* }} */}}"#,
        expect![[r#"
            pump-1 83.25 1717999201234 false <no value> <no value> <no value>
            map[amps:3.2 volts:229.5] [0.25 -0.5 9] 229.5 W03 E17 9
            1e+21 -31 1000 15 0.5 97 éA}} \n true
            ab c -3
        "#]],
    );
}

#[test]
fn blocks_and_variables() {
    check(
        r#"{{if gt .temp 90}}a{{else if gt .temp 80.0}}b{{else}}c{{end}}
        {{with .fault}}a{{else with $t := .tele}}{{.amps}} {{$t.volts}}{{end}} {{.rpm}}
        {{range $k, $v := .tele}}{{$k}}={{$v}};{{end}} {{range .alarms}}{{$.device}}:{{.code}} {{end}}.
        {{range .fault}}a{{else}}clear {{.rpm}}{{end}}
        {{range $n := 9}}{{if eq $n 1 2}}{{continue}}{{else if gt $n 4}}{{break}}{{end}}{{$n}}{{end}}
        {{$sum := 0}}{{range .axes}}{{$sum = addf $sum .}}{{end}}{{$sum}}
        {{$x := 1}}{{if true}}{{$x := add $x 1}}{{$x}}{{end}}{{$x}}
        {{and .rpm .off (fail "no")}} {{or .fault .device (fail "no")}} {{not .off}} {{eq .fault "x"}}"#,
        expect![[r#"
            b
            3.2 229.5 1450
            amps=3.2;volts=229.5; pump-1:E17 pump-1:W03 .
            clear 1450
            034
            8.75
            21
            false pump-1 true false
        "#]],
    );
}

#[test]
fn an_array_of_rows_is_ranged_over() {
    let row = row();
    let rows = Input::Rows(&[row.view(), row.view()]);
    assert_eq!(render("{{range $i, $r := .}}{{$i}}:{{$r.rpm}} {{end}}{{len .}}", rows).unwrap(), "0:1450 1:1450 2");
    assert_eq!(render(r#"{{index . 1 "rpm"}} {{(first .).rpm}}"#, rows).unwrap(), "1450 1450");
    assert!(render("{{.rpm}}", rows).unwrap_err().to_string().contains("set sendSingle"));
}

#[test]
fn strings() {
    check(
        r#"{{.device | upper | replace "-" "_" | quote}} {{title .device}} {{trimPrefix "pump-" .device}} {{squote 1}}
        {{trunc 2 "温度计"}} {{trunc -1 .device}} {{substr 1 -1 "温度计"}} {{abbrev 5 .device}} {{repeat 2 "ab"}}
        {{snakecase "HTTPServerId"}} {{kebabcase "firstName"}} {{camelcase "http_server"}} {{trimAll "$." "$5."}}
        {{join "," .axes}} {{splitList "/" "a//b"}} {{(split "-" .device)._1}} {{cat 1 .none "b"}} {{base "a/b"}}
        {{regexMatch `^\w+-\d$` .device}} {{regexReplaceAll `(\w+)-(\d)` .device "${2}_$1"}} {{regexSplit "-" .device -1}}"#,
        expect![[r#"
            "PUMP_1" Pump-1 1 '1'
            温度 1 度计 pu... abab
            http_server_id first-name HttpServer 5
            0.25,-0.5,9 [a  b] 1 1 b b
            true 1_pump [pump 1]
        "#]],
    );
}

#[test]
fn printf() {
    check(
        r#"{{printf "%-8s|%6.1f|%v|%q|%05d|%+d|%08.2f|%.2s|%5t|100%%" .device .temp .rpm .device .rpm 7 -3.14159 "温度计" .off}}
        {{printf "%x %#X %b %o %c %x %e %.3g %g %.2g %*d" 255 255 5 8 65 "hi" 1234.5 1234.5 0.00001 0.5 4 2}}
        {{printf "%d %s %d" "on" .none}} {{printf "%d" 1 2}} {{print 1 2 "a" 3}}"#,
        expect![[r#"
            pump-1  |  83.2|1450|"pump-1"|01450|+7|-0003.14|温度|false|100%
            ff 0XFF 101 10 A 6869 1.234500e+03 1.23e+03 1e-05 0.5    2
            %!d(string=on) %!s(<nil>) %!d(MISSING) 1%!(EXTRA int64=2) 1 2a3
        "#]],
    );
}

#[test]
fn arithmetic() {
    check(
        r#"{{add .rpm 50 "1"}} {{sub .rpm 80}} {{mul .temp 2}} {{div .rpm 60}} {{mod 7 4}} {{max 1 9 3}} {{int "n/a"}}
        {{addf 0.1 0.2}} {{addf (mulf .temp 1.8) 32}} {{subf 1 0.9}} {{divf 2 3}} {{divf -2 3}} {{mulf 1e200 1e100}}
        {{round .temp 1}} {{round -1.2 0}} {{round -2.5 0}} {{round -0.1 0}} {{floor .temp}} {{untilStep 9 0 -4}}
        {{div 1 0}}
        {{divf 1 0}}"#,
        expect![[r#"
            1501 1370 166 24 3 9 0
            0.3 181.85 0.1 0.6666666666666667 -0.6666666666666667 1e+300
            83.3 -1 -3 0 83 [9 5 1]
            ! line 1, column 3: div: division by zero, or a result beyond 64 bits
            ! line 1, column 3: divf: division by zero, or a result beyond a float
        "#]],
    );
}

#[test]
fn lists_dicts_and_defaults() {
    check(
        r#"{{list 1 2 1.0 3 | uniq | reverse}} {{slice .axes 1}} {{without .axes 9}} {{has 9 .axes}} {{keys .tele}}
        {{dict "id" .device "t" (pick .tele "amps") | toJson}} {{dig "tele" "hz" 50 .}} {{get .tele "hz" | quote}}
        {{$d := dict}}{{range .alarms}}{{$_ := set $d .code true}}{{end}}{{json $d}}
        {{merge (dict "a" 1 "n" (dict "x" 1)) (dict "a" 2 "b" 2 "n" (dict "y" 2))}} {{mergeOverwrite (dict "a" 1) (dict "a" 2)}}
        {{.fault | default "ok"}} {{default 1 .rpm}} {{coalesce .none "" 4}} {{ternary "on" "off" .off}} {{kindOf .rpm}}"#,
        expect![[r#"
            [3 2 1] [-0.5 9] [0.25 -0.5] true [amps volts]
            {"id":"pump-1","t":{"amps":3.2}} 50 ""
            {"E17":true,"W03":true}
            map[a:1 b:2 n:map[x:1 y:2]] map[a:2]
            ok 1450 4 off float64
        "#]],
    );
}

#[test]
fn encodings() {
    check(
        r#"{{base64 .device}} {{b64enc .device | b64dec}} {{urlquery "a b&c"}} {{html "<b>"}} {{json .none}}
        {{(fromJson `{"a":[1]}`).a}} {{sha256sum "abc" | trunc 8}} {{sha1sum "abc" | trunc 8}} {{len uuidv4}}
        {{toPrettyJson .tele}}"#,
        expect![[r#"
            cHVtcC0x pump-1 a+b%26c &lt;b&gt; null
            [1] ba7816bf a9993e36 36
            {
              "amps": 3.2,
              "volts": 229.5
            }
        "#]],
    );
}

#[test]
fn dates() {
    check(
        r#"{{now.UTC}} {{now.UnixMilli}} {{now | unixEpoch}} {{now.UTC.Format "2006-01-02T15:04:05.000Z07:00"}}
        {{dateInZone "Mon Jan _2 3:04PM MST -0700 .999 %" now "Europe/Berlin"}}
        {{dateInZone "2006-01-02 15:04" (div .ts 1000) "UTC"}} {{(dateModify "-1.5h" now).UTC.Hour}}
        {{(toDate "2006-01-02T15:04:05.999Z07:00" "2024-02-29T13:34:56.78+01:00").UnixMilli}}
        {{date "2006" .ts}}"#,
        expect![[r#"
            2024-02-29 12:34:56.78 +0000 UTC 1709210096780 1709210096 2024-02-29T12:34:56.780Z
            Thu Feb 29 1:34PM CET +0100 .78 %
            2024-06-10 06:00 11
            1709210096780
            ! line 1, column 3: date: argument 2 must be a time, RFC 3339 text, or seconds (not milliseconds) since the epoch, not a number (1717999201234)
        "#]],
    );
}

#[test]
fn errors_name_their_place() {
    check(
        r#"ab {{.a
        {{if .a}}x
        x{{end}}
        {{uper .a}}
        {{temp}}
        {{upper}}
        {{$x}}
        {{.a .b}}
        {{.a-b}}
        {{.axes.0}}
        {{}}
        {{break}}
        {{"\d"}}
        {{template "x"}}
        {{regexMatch .device "x"}}
        温 {{index .axes 3}}
        {{.device.name}}
        {{gt .device 1}}
        {{upper .fault}}"#,
        expect![[r#"
            ! line 1, column 4: this `{{` has no `}}`
            ! line 1, column 3: this block has no `{{end}}`
            ! line 1, column 2: this `end` has no `if`, `with` or `range` before it
            ! line 1, column 3: there is no function `uper`; did you mean `upper`?
            ! line 1, column 3: there is no function `temp`; a field is written `.temp`
            ! line 1, column 3: `upper` takes 1 argument, not 0
            ! line 1, column 3: `$x` is not declared; declare it with `$x := …`
            ! line 1, column 3: only a function takes arguments; put its name first
            ! line 1, column 5: unexpected `-`; for a field with an unusual name, write index . "name"
            ! line 1, column 8: `.0` is not a number or a name; use `index` for such a field
            ! line 1, column 3: expected a value
            ! line 1, column 3: `break` must be within a `range`
            ! line 1, column 3: unknown escape `\d`; write `\\` for a backslash
            ! line 1, column 3: `template` is not supported; write the text where it is used
            ! line 1, column 14: the pattern must be a string in quotes
            ! line 1, column 5: index: there is no element 3 in a value of length 3
            ! line 1, column 3: a string ("pump-1") has no field `name`
            ! line 1, column 3: gt: cannot compare a string ("pump-1") with a number (1)
            ! line 1, column 3: upper: argument 1 must be a string, not null
        "#]],
    );
    assert!(render("a\n {{)}}", Input::Rows(&[])).unwrap_err().to_string().starts_with("line 2, column 4:"));
}

#[test]
fn every_run_is_bounded() {
    check(
        r#"{{range 9999}}text{{end}}
        {{range 9223372036854775807}}{{end}}
        {{$x := 1}}{{range 99}}{{$x = list $x $x}}{{end}}
        {{$x := "a"}}{{range 99}}{{$x = cat $x $x}}{{end}}
        {{repeat 99999999999 "a"}}
        {{printf "%99999999999d" 1}}
        {{until 99999999999}}"#,
        expect![[r#"
            ! line 1, column 9: the output is over 4096 bytes; raise limits.template_bytes
            ! line 1, column 9: the template does too much work; raise limits.template_bytes
            ! line 1, column 31: the template does too much work; raise limits.template_bytes
            ! line 1, column 33: the template does too much work; raise limits.template_bytes
            ! line 1, column 3: repeat: the result would be over 4096 bytes; raise limits.template_bytes
            ! line 1, column 3: printf: the result would be over 4096 bytes; raise limits.template_bytes
            ! line 1, column 3: until: the result would be over 4096 bytes; raise limits.template_bytes
        "#]],
    );
    for (open, close) in [("{{if 1}}", "{{end}}"), ("{{(", ")}}")] {
        let open = open.repeat(999).replace("({{", "(");
        let close = close.repeat(999).replace("}})", ")");
        assert!(
            render(&format!("{open}1{close}"), Input::Rows(&[]))
                .unwrap_err()
                .to_string()
                .contains("nests more than 64")
        );
    }
    let mut out = String::new();
    let deep = Template::parse("{{$x := 1}}{{range 9999}}{{$x = list $x}}{{end}}", &Limits::default(), &TimeZone::UTC)
        .unwrap();
    assert!(deep.render(Input::Rows(&[]), NOW, &mut out).unwrap_err().reason.contains("nests more than 256"));
}

#[test]
fn the_columns_that_it_reads_are_known() {
    let source = r#"{{.a.x}}{{with .b}}{{.y}}{{$.c}}{{end}}{{index . "d"}}{{range .}}{{.e}}{{end}}{{index . 0 "f"}}"#;
    let reads = Template::parse(source, &Limits::default(), &TimeZone::UTC).unwrap().reads();
    assert_eq!(Vec::from_iter(reads.of_input), ["a", "b", "c", "d"]);
    assert_eq!(Vec::from_iter(reads.of_elements), ["e", "f"]);
}

#[test]
fn no_arguments_or_damage_make_it_panic() {
    const ARGS: [&str; 14] = [
        ".",
        ".axes",
        ".tele",
        ".none",
        ".device",
        "now",
        "0",
        "-1",
        "2",
        "-9223372036854775808",
        "1e308",
        r#""""#,
        r#""温%.9999f.000""#,
        r#""%-*.*v%""#,
    ];
    let mut chance = fastrand::Rng::with_seed(3);
    let row = row();
    let mut good = 0;
    let mut bad = 0;
    for function in functions::all() {
        for _ in 0..150 {
            let args: Vec<_> = (0..chance.usize(..4)).map(|_| ARGS[chance.usize(..ARGS.len())]).collect();
            let source = format!("{{{{with $v := ({} {})}}}}{{{{$v}}}}{{{{end}}}}", function.name, args.join(" "));
            let mut source: Vec<_> = source.chars().collect();
            if chance.u8(..4) == 0 {
                let at = chance.usize(..source.len());
                source.splice(at..=at, chance.choice("{}()\"'`\\-.$|温 ".chars().collect::<Vec<_>>()));
            }
            match render(&String::from_iter(source), Input::Row(row.view())) {
                Ok(_) => good += 1,
                Err(_) => bad += 1,
            }
        }
    }
    assert!(good > 1000 && bad > 1000, "{good} ran and {bad} failed");
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../../docs/formats.md");
    let words: Vec<_> = manual.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    assert_eq!(functions::all().map(|function| function.name).find(|name| !words.contains(name)), None);
}

#[test]
fn local_time_is_that_of_the_configured_zone() {
    let source = r#"{{now.Hour}} {{date "15:04" now}} {{now.UTC.Local.Hour}} {{dateInZone "15" now "Local"}}
        {{- " "}}{{(toDate "2006-01-02 15:04" "1970-01-01 09:00").Unix}} {{htmlDate 82800}}"#;
    let template = Template::parse(source, &Limits::default(), &TimeZone::get("Asia/Tokyo").unwrap()).unwrap();
    let mut out = String::new();
    template.render(Input::Rows(&[]), NOW, &mut out).unwrap();
    assert_eq!(out, "21 21:34 21 21 0 1970-01-02");
}

#[test]
fn rarer_helpers() {
    check(
        r#"{{js "a'b\"<=\n"}} {{untitle "Hall A"}} {{swapcase "Hall a"}} {{initials "main hall"}} {{trimall "-" "-a-"}}
        {{dir "a/b/c.csv"}} {{dir "c"}} {{ext "a.b/c.csv"}} {{(splitn "/" 2 "a/b/c")._1}} {{regexQuoteMeta "a.b"}}
        {{regexReplaceAllLiteral "p" .device "$1"}} {{mustRegexFind "[0-9]" .device}} {{mustFirst .axes}}
        {{chunk 2 .axes}} {{push .axes 1}} {{biggest 1 3}} {{seq 3}};{{seq 2 0}};{{seq 0 2 5}} {{toDecimal "17"}}
        {{duration 3725}} {{duration "0"}} {{ago 1709210001}} {{htmlDateInZone now "Pacific/Auckland"}} {{prop "et"}}
        {{len (randAlphaNum 5)}} {{len (randAlpha 4)}} {{len (randNumeric 3)}} {{sha512sum "a" | trunc 8}}
        {{chunk 0 .axes}}"#,
        expect![[r#"
            a\'b\"\u003C\u003D\u000A hall a hALL A mh a
            a/b . .csv b/c a\.b
            $1um$1-1 1 0.25
            [[0.25 -0.5] [9]] [0.25 -0.5 9 1] 3 1 2 3;2 1 0;0 2 4 15
            1h2m5s 0s 1m36s 2024-03-01 1709210096780
            5 4 3 1f40fc92
            ! line 1, column 3: chunk: argument 1 must be 1 or more, not a number (0)
        "#]],
    );
}

#[test]
fn a_search_that_would_take_too_long_fails_its_row() {
    let row = Row::from_pairs([("text", Value::from("A".repeat(20_000)))]);
    let run = |source: &str| {
        let template = Template::parse(source, &Limits::default(), &TimeZone::UTC).unwrap();
        let mut out = String::new();
        template.render(Input::Row(row.view()), NOW, &mut out).map(|_| out)
    };
    for (function, last) in [("regexFindAll", "-1"), ("regexSplit", "-1"), ("regexReplaceAll", "`x`")] {
        let error = run(&format!("{{{{{function} `.*[^A-Z]|[A-Z]` .text {last}}}}}")).unwrap_err();
        assert!(error.reason.contains("simplify the pattern"), "{error}");
    }
    assert_eq!(run("{{regexFind `.*[^A-Z]|[A-Z]` .text}} {{regexReplaceAll `A+` .text `x`}}").unwrap(), "A x");
}
