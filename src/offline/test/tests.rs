use std::path::Path;

use expect_test::{Expect, expect};
use serde_json::{Value as Json, json};

use super::{Options, Outcome, run_file};
use crate::offline::fixture::{Folder, saved_forms};

const SENSORS: &str = r#"CREATE STREAM s () WITH (DATASOURCE = "in/#");"#;

fn rule(id: &str, sql: &str, sink: &str, mut props: Json) -> Json {
    props["sendSingle"] = true.into();
    json!({"id": id, "sql": sql, "actions": [{sink: props}]})
}

fn to_mqtt(id: &str, sql: &str) -> Json {
    rule(id, sql, "mqtt", json!({"topic": format!("out/{id}")}))
}

fn gateway(sql: &str, rules: &[Json]) -> Folder {
    Folder::with(&[("a.sql", sql), ("a.json", &json!(rules).to_string())])
}

fn transcript(folder: &Folder, path: &Path, updates: bool) -> String {
    let mut text = String::new();
    match run_file(&folder.site, path, Options { updates, ..Options::default() }) {
        Err(problems) => problems.iter().for_each(|problem| text += &format!("{problem}\n")),
        Ok(reports) => {
            for report in reports {
                text += &format!("{:?}: {}\n", report.outcome, report.name);
                for flaw in report.flaws.iter().filter(|_| report.outcome == Outcome::Failed) {
                    text += &format!("  {}: {}\n", flaw.line, flaw.message);
                    flaw.diff.iter().for_each(|line| text += &format!("  {line}\n"));
                }
            }
        }
    }
    folder.shorten(&text)
}

fn check(folder: &Folder, script: &str, expected: Expect) {
    expected.assert_eq(&transcript(folder, &folder.write("a.test", script), false));
}

#[track_caller]
fn passes(folder: &Folder, script: &str) {
    let path = folder.write("a.test", format!("test it\n{script}"));
    assert_eq!(transcript(folder, &path, false), "Passed: it\n");
}

#[test]
#[cfg(all(feature = "edgex", feature = "kafka"))]
fn edgex_and_kafka_have_stand_ins_whose_rows_have_metadata() {
    let streams = r#"CREATE STREAM bus () WITH (TYPE="edgex");
        CREATE STREAM orders () WITH (TYPE="kafka", DATASOURCE="orders", EXTRA='{"groupID": "g"}');"#;
    let rules = [
        rule("up", "SELECT * FROM bus WHERE meta(deviceName) = 'oven'", "kafka", json!({"topic": "t"})),
        rule("down", "SELECT n, meta(key) AS k FROM orders", "edgex", json!({"topic": "commands"})),
    ];
    let script = r#"send stream bus
  {"t": 1, "$meta": {"deviceName": "oven"}}
  {"t": 2}
send stream orders
  {"n": 3, "$meta": {"key": "a"}}
expect rule up
  kafka:t {"t": 1}
expect rule down
  edgex:commands {"n": 3, "k": "a"}
"#;
    passes(&gateway(streams, &rules), script);
}

#[test]
#[cfg(all(feature = "modbus", feature = "sparkplug"))]
fn a_row_that_a_plant_s_sink_would_set_aside_fails_in_a_test_too() {
    let points = json!([{"name": "bar", "address": 0, "scale": 0.01}]);
    let rules = [
        json!({"id": "set", "sql": "SELECT bar FROM s", "actions": [{"modbus": {"server": "tcp://plc", "points": points}}]}),
        json!({"id": "up", "sql": "SELECT id FROM s", "actions": [{"sparkplug": {"group": "g", "node": "n", "device": "{{.id}}"}}]}),
    ];
    let script = r#"send mqtt in/a
  {"id": "a", "bar": 4.5}
  {"id": "a/b", "bar": 4500}
expect rule set
  modbus {"bar": 4.5}
expect rule up
  sparkplug:a {"id": "a"}
expect errors
  set `bar` at holding address 0 cannot hold a number (4500): it takes a number from 0 to 655.35
  up `device`: "a/b" is not a Sparkplug id, which has 1 to 256 bytes, and no /, +, # or control character
"#;
    passes(&gateway(SENSORS, &rules), script);
}

#[test]
fn a_failure_shows_a_diff_and_the_other_tests_run() {
    check(
        &gateway(SENSORS, &[to_mqtt("hot", "SELECT t, newuuid() AS id FROM s WHERE t > 30")]),
        r#"
test wrong
send mqtt in/a
  {"t": 31}
  {"t": 32}
expect mqtt out/#
  out/hot {"t": 31.0, "id": "<any>"}
  out/hot {"t": 32, "id": "<any>"}
  out/hot {"t": 33, "id": "<any>"}
test a slip in the topic is not silence
send mqtt in/a {"t": 31}
expect mqtt otu/#
test a failed row must be expected
send mqtt in/a text:"{\"t\":"
expect mqtt #
test unknown rule
expect rule hto
test right
send mqtt in/a
  {
    "t": 31
  }
expect mqtt out/hot
  out/hot {
    "id": "<any>", "t": 31
  }
expect mqtt out/hot
"#,
        expect![[r#"
            Failed: wrong
              6: the output (+) is not what was expected (-)
                out/hot {"t": 31.0, "id": "<any>"}
                out/hot {"t": 32, "id": "<any>"}
              - out/hot {"t": 33, "id": "<any>"}
            Failed: a slip in the topic is not silence
              12: no rule publishes on `otu/#`; there is output on out/hot
            Failed: a failed row must be expected
              13: there were errors; if they are meant, add `expect errors`
              + hot cannot read `{"t":`: invalid JSON: expected a value, but the text ends
            Failed: unknown rule
              17: Rule `hto` is not found; did you mean `hot`?
            Passed: right
        "#]],
    );
}

#[test]
fn time_passes_only_in_waits() {
    let window = "SELECT count(*) AS n, window_end() AS e FROM s GROUP BY TumblingWindow(ss, 10)";
    let folder = gateway(SENSORS, &[to_mqtt("now", "SELECT tstamp() AS at FROM s"), to_mqtt("window", window)]);
    passes(
        &folder,
        r#"
clock 1970-01-01T01:00:00+01:00
send mqtt in/a every 4s
  {}
  {}
send mqtt in/a {}
expect mqtt out/now
  out/now {"at": 0}
  out/now {"at": 4000}
  out/now {"at": 4000}
wait 5999ms
expect mqtt out/window
wait 1ms
expect mqtt out/window
  out/window {"n": 3, "e": 10000}
"#,
    );
}

#[test]
fn a_pipeline_runs_through_topics_tables_queues_and_the_broker() {
    let sql = format!(
        r#"{SENSORS} CREATE STREAM m () WITH (TYPE = "memory", DATASOURCE = "m/+");
        CREATE STREAM q () WITH (TYPE = "queue"); CREATE STREAM back () WITH (DATASOURCE = "out/third");
        CREATE TABLE latest () WITH (TYPE = "memory", DATASOURCE = "m/+", KEY = "id");"#
    );
    let rules = [
        rule("first", "SELECT * FROM s", "memory", json!({"topic": "m/{{.id}}"})),
        rule("second", "SELECT v FROM m", "queue", json!({"queue": "q"})),
        to_mqtt("third", "SELECT v + 1 AS v FROM q"),
        rule("fourth", "SELECT v FROM back", "log", json!({"dataTemplate": "v is\n{{.v}}"})),
    ];
    passes(
        &gateway(&sql, &rules),
        r#"
send mqtt in/a {"id": "b", "v": 1}
send memory m/a {"id": "a", "v": 5}
expect memory #
  m/b {"id": "b", "v": 1}
expect table latest
  {"id": "b", "v": 1}
  {"id": "a", "v": 5}
wait 2s
expect rule fourth
  log text:"v is\n2"
  log text:"v is\n6"
stop fourth
send mqtt out/third {"v": 0}
expect rule fourth
"#,
    );
}

#[test]
#[cfg(feature = "databases")]
fn nothing_outside_is_touched() {
    let outside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    outside.set_nonblocking(true).unwrap();
    let port = outside.local_addr().unwrap().port();
    let sql = format!(
        r#"{SENSORS} CREATE STREAM far () WITH (DATASOURCE = "in/#", EXTRA = "{{\"server\": \"localhost:{port}\"}}");
        CREATE STREAM f () WITH (TYPE = "file", DATASOURCE = "t.json", EXTRA = "{{\"actionAfterRead\": 1}}");
        CREATE TABLE t () WITH (DATASOURCE = "t.json", EXTRA = "{{\"actionAfterRead\": 1}}");
        CREATE DICTIONARY d (id int64, site string) PRIMARY KEY id
        SOURCE(MYSQL(HOST '127.0.0.1' PORT {port} USER 'u' DB 'x' TABLE 'd')) LAYOUT(HASHED()) LIFETIME(10);"#
    );
    let rules = [
        rule(
            "bridge",
            "SELECT * FROM s",
            "mqtt",
            json!({"server": format!("tcp://127.0.0.1:{port}"), "topic": "in/b"}),
        ),
        rule("heard", "SELECT count(*) AS n FROM far GROUP BY CountWindow(2)", "nop", json!({})),
        rule(
            "joined",
            "SELECT d.site, t.v FROM f JOIN d ON f.id = d.id JOIN t ON f.id = t.id",
            "file",
            json!({"path": "o.txt"}),
        ),
    ];
    let folder = gateway(&sql, &rules);
    folder.write("../data/t.json", r#"[{"id": 1, "v": "from the file"}]"#);
    folder.write("d.csv", "ID;Site\r\n1;south\r\n");
    let script = r#"
table d
  {"id": 1, "site": "north"}
test the bridge does not hear itself
send mqtt in/a {"a": 1}
expect mqtt #
  in/b {"a": 1}
expect rule heard
  nop {"n": 2}
test a file table is read
send stream f {"id": 1}
table d from d.csv
send stream f {"id": 1}
expect rule joined
  file:o.txt {"site": "north", "v": "from the file"}
  file:o.txt {"site": "south", "v": "from the file"}
test or else given
table t
  {"id": 1, "v": "given"}
send stream f {"id": 1}
expect rule joined
  file:o.txt {"site": "north", "v": "given"}
"#;
    let expected = expect![[r#"
        Passed: the bridge does not hear itself
        Passed: a file table is read
        Passed: or else given
    "#]];
    check(&folder, script, expected);
    assert_eq!(outside.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    let left: Vec<_> = std::fs::read_dir(&folder.site.data).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left, ["t.json"]);
}

#[test]
#[cfg(feature = "protobuf")]
fn a_binary_payload_is_decoded_by_its_schema() {
    let stream = r#"CREATE STREAM s () WITH (DATASOURCE = "in", FORMAT = "protobuf", SCHEMAID = "a.Reading");"#;
    let folder = gateway(stream, &[to_mqtt("r", "SELECT inner_->n AS n FROM s")]);
    folder.write("a.proto", r#"syntax = "proto3"; import "b.proto"; message Reading { Inner inner_ = 1; }"#);
    folder.write("b.proto", r#"syntax = "proto3"; message Inner { int32 n = 1; }"#);
    passes(&folder, "send stream s base64:CgIIBw==\nexpect mqtt #\n  out/r {\"n\": 7}");
}

#[test]
fn what_rules_make_of_a_filled_table_is_output_and_its_own_rows_are_not() {
    let stream = "CREATE MUTABLE STREAM m (id int64, v int64) PRIMARY KEY (id);";
    let folder = gateway(stream, &[rule("r", "SELECT v FROM m", "memory", json!({"topic": "seen"}))]);
    passes(&folder, "wait 1s\ntable m\n  {\"id\": 1, \"v\": 2}\nexpect memory #\n  seen {\"v\": 2}");
}

#[test]
fn variables_and_the_zone_are_a_tests_own() {
    let rules = [to_mqtt("r", "SELECT ${BROOKLET_TEST_UNSET:-1} AS v, format_time(now(), 'HH') AS hour FROM s")];
    let script = "set BROOKLET_TEST_UNSET=2\nzone Asia/Tokyo\nclock 2030-06-01 08:00\nsend mqtt in/a {}\n\
                  expect mqtt #\n  out/r {\"v\": 2, \"hour\": \"08\"}";
    passes(&gateway(SENSORS, &rules), script);
}

#[test]
fn an_update_keeps_all_else_however_the_file_was_saved() {
    let folder = gateway(SENSORS, &[to_mqtt("r", "SELECT t FROM s")]);
    let head = "# Kühlraum\ntest one\nsend mqtt in/a\n\t{\"t\": 1}\n\t{\"t\": 2}\nexpect mqtt #\n";
    let before = format!(
        "{head}\t# stays\n\tout/r {{ \"t\": 1 }}\n\tout/r {{\"t\": 9}}\n\nsend mqtt in/a {{\"t\": 3}}\nexpect mqtt #\n"
    );
    let after = before.replace("{\"t\": 9}", "{\"t\":2}") + "  out/r {\"t\":3}\n";
    for ((form, before), (_, after)) in saved_forms(&before).into_iter().zip(saved_forms(&after)) {
        let path = folder.write("a.test", before);
        assert_eq!(transcript(&folder, &path, true), "Updated: one\n", "{form}");
        assert_eq!(std::fs::read(&path).unwrap(), after, "{form}");
        assert_eq!(transcript(&folder, &path, true), "Passed: one\n", "{form}");
    }
}

#[test]
fn what_cannot_be_run_says_where_and_why() {
    let folder = gateway(SENSORS, &[to_mqtt("r", "SELECT t FROM s")]);
    let scripts = [
        "",
        "  {}",
        "expect mqtt #",
        "test t\nsend mqtt in/a {}",
        "test t\nsned mqtt in/a {}",
        "test t\nsend mqqt in/a {}",
        "test t\nsend mqtt in/# {}",
        "test t\nsend mqtt in/a\n{}",
        "test t\nsend mqtt in/a base64:!",
        "test t\n  wait 1s",
        "test t\nwait 10",
        "test t\nwait -1s",
        "test t\nwait 1s\nclock 0",
        "test t\nclock noon\nexpect errors",
        "test t\nexpect mqtt # out/r {}",
        "test t\nsend stream s {}\nexpect errors",
        "test t\nsend memory m 7\nexpect errors",
        "test t\ntable s\nexpect errors",
    ];
    let mut said: String = scripts.iter().map(|it| transcript(&folder, &folder.write("a.test", it), false)).collect();
    folder.write("b.json", to_mqtt("b", "SELECT * FROM nowhere").to_string());
    said += &transcript(&folder, &folder.write("a.test", "test t\nexpect errors"), false);
    expect![[r#"
        rules/a.test:1: the file has no test; start one with `test NAME`
        rules/a.test:1: an indented line belongs to the step above it, and there is none
        rules/a.test:1: `expect` belongs to a test; put `test NAME` above
        rules/a.test:1: the test expects nothing; add a step such as `expect mqtt #`
        rules/a.test:2: `sned` is not a step; they are test, send, expect, wait, table, sql, start, stop, clock, zone, set; did you mean `send`?
        rules/a.test:2: after `send` comes one of mqtt, memory, stream; did you mean `mqtt`?
        rules/a.test:2: cannot publish to the topic "in/#": the wildcards `+` and `#` are only for subscribing
        rules/a.test:2: there is nothing to send; put each message on an indented line
        rules/a.test:2: what follows `base64:` is not Base64: Invalid symbol 33, offset 0.
        rules/a.test:2: `test` takes no indented lines; a step starts at the margin
        rules/a.test:2: "10" is not a duration from 1ms to 9600h, such as 500ms, 10s or 1h30m
        rules/a.test:2: "-1s" is not a duration from 1ms to 9600h, such as 500ms, 10s or 1h30m
        rules/a.test:3: `clock` holds for a whole test; move it above the other steps
        rules/a.test:2: "noon" is not a time from 1970 on; write it as 2030-01-01T08:00:00Z, or in milliseconds
        rules/a.test:2: `out/r {}` is not understood here; rows and comments go on lines of their own
        Failed: t
          2: `s` reads `in/#`, which is not one topic; use `send mqtt TOPIC`
        Failed: t
          2: cannot read `7`: a row must be a JSON object, not a number
        Failed: t
          2: `s` is a stream; use `send stream s`
        rules/b.json:1: rule `b`: line 1, column 15: there is no stream or table named `nowhere`
        SELECT * FROM nowhere
                      ^
    "#]].assert_eq(&said);
}
