//! The commands that talk to a server.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::mosquitto::Mosquitto;
use crate::server::{Server, outcome, wait_until};

const SENSORS: &str = r#"CREATE STREAM sensors () WITH (DATASOURCE="plant/+")"#;

pub fn command(server: &Server, arguments: &[&str]) -> Command {
    let mut command = server.command(arguments);
    command.env("BROOKLET_URL", format!("127.0.0.1:{}", server.http_port));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(server: &Server, arguments: &[&str]) -> String {
    outcome(command(server, arguments), "").unwrap()
}

pub fn fails(server: &Server, arguments: &[&str], cause: &str) {
    let error = outcome(command(server, arguments), "").unwrap_err();
    assert!(error.contains(cause), "{arguments:?}: {error}");
}

/// A command that has said that it is waiting for rows.
struct Watching(Child, BufReader<ChildStderr>);

impl Watching {
    fn start(server: &Server, arguments: &[&str]) -> Self {
        let mut process = command(server, arguments).spawn().unwrap();
        let notes = BufReader::new(process.stderr.take().unwrap());
        let mut watching = Self(process, notes);
        watching.expect_note("Ctrl-C");
        watching
    }

    fn expect_note(&mut self, words: &str) {
        let mut note = String::new();
        while note.is_empty() || note.starts_with("warning: ") {
            note.clear();
            assert!(self.1.read_line(&mut note).unwrap() > 0, "the command ended before it said {words}");
        }
        assert!(note.contains(words), "{note}");
    }

    fn output(mut self) -> String {
        let mut text = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut text).unwrap();
        assert!(self.0.wait().unwrap().success());
        text
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn sql_prints_tables_for_people_and_json_for_scripts() {
    let server = Server::started(None);
    let script = "CREATE TABLE sites () WITH (TYPE='memory', DATASOURCE='sites', KEY='id');\r\n\
                  INSERT INTO sites (id, name) VALUES (7, 'a;b'), (12, 'south'); -- two\r\n";
    assert_eq!(outcome(command(&server, &["sql"]), script).unwrap(), "Table sites is created.\n2 rows changed\n");
    let query = "SELECT name, id FROM sites ORDER BY id";
    assert_eq!(run(&server, &["sql", query]), "name   id\na;b     7\nsouth  12\n(2 rows)\n");
    assert_eq!(run(&server, &["sql", "--json", "-n", "1", query]), "{\"id\":7,\"name\":\"a;b\"}\n");
    assert_eq!(run(&server, &["sql", "SHOW STREAMS"]), "(0 rows)\n");
    fails(&server, &["sql", "DELETE FROM sites; SELEC 1"], "SELEC");
    fails(&server, &["sql", "SHOW TABLES;\nSELECT * FROM sties"], "statement 2 of 2, on line 2");
    assert_eq!(server.sql("SELECT count(*) AS n FROM sites")["rows"], json!([{"n": 2}]));
}

fn watch_and_publish(server: &Server) {
    server.sql(SENSORS);
    server.rule("copy", "SELECT * FROM sensors", &json!({"memory": {"topic": "clean"}}));
    let messages = Watching::start(server, &["tail", "plant/#", "-n", "2", "--json"]);
    let rows = Watching::start(server, &["tail", "clean", "-n", "2"]);
    let query = Watching::start(server, &["sql", "-n", "1", "SELECT id, temp FROM sensors WHERE temp > 8"]);
    let lines = "\u{feff}{\"id\": \"a\", \"temp\": 4}\r\n\r\n{\"id\": \"b\", \"temp\": 9.5}";
    let published = outcome(command(server, &["pub", "plant/1"]), lines).unwrap();
    assert_eq!(published, "published 2 messages on the mqtt topic plant/1, read by sensors\n");

    let temps = |line: &str| serde_json::from_str::<Json>(line).unwrap()["payload"]["temp"].clone();
    assert_eq!(messages.output().lines().map(temps).collect::<Vec<_>>(), [json!(4), json!(9.5)]);
    assert!(rows.output().ends_with("  memory  clean  {\"id\":\"b\",\"temp\":9.5}\n"));
    assert_eq!(query.output(), "id        temp\nb         9.5\n");
    let listed = run(server, &["topics"]);
    let cells: Vec<Vec<_>> = listed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(cells[1][..3] == ["clean", "memory", "2"] && cells[2][..2] == ["plant/1", "mqtt"], "{listed}");
    assert!(cells[2].contains(&"2") && cells.len() == 3, "{listed}");

    run(server, &["pub", "state", "open\u{1b}[2J", "--retain"]);
    assert!(run(server, &["tail", "state", "-n", "1"]).ends_with("  state  open\\u001b[2J\n"));
    std::fs::write(server.path("wide"), b"\xff\xfe1\0\n\0").unwrap();
    let wide = command(server, &["pub", "state"]).stdin(std::fs::File::open(server.path("wide")).unwrap()).output();
    assert!(String::from_utf8(wide.unwrap().stderr).unwrap().contains("UTF-16"));
    fails(server, &["pub", "clean", "--memory", "warm"], "JSON objects");
}

#[test]
fn topics_of_the_built_in_broker_are_watched_until_the_server_stops() {
    let mut server = Server::started(None);
    watch_and_publish(&server);
    let watchers = [&["tail", "nothing"], &["sql", "SELECT * FROM sensors"]].map(|it| Watching::start(&server, it));
    assert!(server.terminate().success());
    for mut watcher in watchers {
        watcher.expect_note("shutting down");
        assert!(!watcher.0.wait().unwrap().success());
    }
    fails(&server, &["topics"], "no server answers");
}

#[test]
#[ignore = "needs mosquitto"]
fn topics_of_an_outside_broker_are_watched_through_an_outage() {
    let mut broker = Mosquitto::start();
    let server = Server::started(Some(broker.port()));
    watch_and_publish(&server);
    let mut tail = Watching::start(&server, &["tail", "late", "-n", "1"]);
    broker.kill();
    tail.expect_note("the MQTT broker is not connected");
    fails(&server, &["pub", "late", "1"], "only 0 of 1");
    broker.restart();
    tail.expect_note("connected again");
    run(&server, &["pub", "late", "-2"]);
    assert!(tail.output().ends_with("  late  -2\n"));
}

#[test]
fn a_topic_is_reached_on_the_broker_that_its_stream_names() {
    let server = Server::started(None);
    let other = Server::started(None);
    let address = json!({"server": format!("tcp://127.0.0.1:{}", other.mqtt_port)});
    server.ok("PUT /metadata/sources/mqtt/confKeys/far", &address);
    server.sql(r#"CREATE STREAM far () WITH (DATASOURCE="far/+", CONF_KEY="far")"#);
    let watchers = [&server, &other].map(|it| Watching::start(it, &["tail", "far/#", "-n", "1"]));
    assert!(run(&server, &["pub", "far/1", "hello"]).ends_with("read by far\n"));
    assert!(watchers.into_iter().all(|watcher| watcher.output().ends_with("far/1  hello\n")));
}

#[test]
#[ignore = "needs mosquitto"]
fn looking_in_takes_no_message_from_a_stopped_rule_s_session() {
    let broker = Mosquitto::start();
    let server = Server::started(Some(broker.port()));
    server.ok("PUT /metadata/sources/mqtt/confKeys/default", &json!({"clientid": "gate", "enableClientSession": true}));
    server.sql(SENSORS);
    server.rule("copy", "SELECT * FROM sensors", &json!({"mqtt": {"topic": "out", "sendSingle": true, "qos": 1}}));
    run(&server, &["rules", "stop", "copy"]);
    let watchers =
        [["tail", "plant/1", "-n1"], ["sql", "SELECT n FROM sensors", "-n1"]].map(|it| Watching::start(&server, &it));
    let subscriber = Client::subscribed(broker.port(), "out");
    run(&server, &["pub", "plant/1", r#"{"n": 41}"#]);
    assert!(watchers.into_iter().all(|watcher| watcher.output().contains("41")));
    run(&server, &["rules", "start", "copy"]);
    assert_eq!(subscriber.payloads(1), [json!({"n": 41})]);
}

#[test]
#[ignore = "needs script, for a terminal"]
fn the_prompt_outlives_errors_and_an_interrupted_query() {
    let server = Server::started(None);
    server.sql(SENSORS);
    let program = server.command(&[]).get_program().to_owned();
    let mut terminal = Command::new("script")
        .args(["-qfec", r#"exec "$PROGRAM" sql"#])
        .arg(server.path("screen"))
        .envs([("TERM", "xterm"), ("SHELL", "/bin/sh"), ("BROOKLET_URL", &format!("127.0.0.1:{}", server.http_port))])
        .env("PROGRAM", program)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut keyboard = terminal.stdin.take().unwrap();
    let mut seen = 0;
    let mut answer = |shown: &str, keys: &str| {
        let place = || Some(seen + std::fs::read_to_string(server.path("screen")).ok()?[seen..].find(shown)?);
        wait_until(&format!("the screen shows {shown}"), || place().is_some());
        seen = place().unwrap() + shown.len();
        keyboard.write_all(keys.as_bytes()).unwrap();
    };
    answer("brooklet> ", "DROP STREAM missing;\r");
    answer("is not found", "");
    answer("brooklet> ", "SELECT n + 1 AS next\r");
    answer("... ", "FROM sensors;\r");
    answer("waiting for rows", "");
    run(&server, &["pub", "plant/1", r#"{"n": 90209}"#]);
    answer("90210", "\u{3}");
    answer("brooklet> ", "SHOW STREAMS;\r");
    answer("(1 row)", "");
    answer("brooklet> ", "\u{4}");
    assert!(terminal.wait().unwrap().success());
}

#[test]
fn rules_are_created_inspected_and_dropped() {
    let server = Server::started(None);
    server.sql(SENSORS);
    server
        .write("hot.json", r#"{"id": "hot", "sql": "SELECT * FROM sensors WHERE temp > 8", "actions": [{"nop": {}}]}"#);
    assert_eq!(run(&server, &["rules", "create", "hot.json"]), "Rule hot was created successfully.\n");
    assert!(run(&server, &["rules", "status", "hot"]).contains("source_sensors"));
    assert!(run(&server, &["explain", "hot"]).contains("temp > 8"));
    run(&server, &["rules", "stop", "hot"]);
    assert_eq!(run(&server, &["rules"]), "RULE  STATUS   HEALTH  ERRORS  DETAIL\nhot   stopped  well         0\n");
    fails(&server, &["rules", "start", "hto"], "`hot`");
    run(&server, &["rules", "drop", "hot"]);
    assert_eq!(run(&server, &["rules", "list", "--json"]), "[]\n");
}

#[test]
fn apply_shows_makes_and_prunes() {
    let server = Server::started(None);
    run(&server, &["init", "site"]);
    assert!(run(&server, &["apply", "site/rules"]).ends_with(" changed, 0 unchanged\n"));
    assert!(run(&server, &["apply", "site/rules"]).starts_with("0 changed"));

    server.write("next/a.sql", r#"CREATE STREAM other () WITH (DATASOURCE="${TOPIC}")"#);
    fails(&server, &["apply", "next"], "a.sql:1: the variable TOPIC is not set");
    fails(&server, &["apply", "nowhere", "--prune"], "cannot list");
    let apply = |flags: &[&str]| {
        let mut command = command(&server, &["apply", "next", "--prune"]);
        command.args(flags).env("TOPIC", "a/b");
        outcome(command, "")
    };
    let diff = apply(&["--diff"]).unwrap();
    assert!(
        diff.contains("+CREATE STREAM other () WITH (DATASOURCE=\"${TOPIC}\")") && diff.contains("drop rule"),
        "{diff}"
    );
    assert!(apply(&[]).unwrap_err().contains("--delete-rows"));
    assert_ne!(server.ok("GET /rules", &Json::Null), json!([]));
    apply(&["--delete-rows"]).unwrap();
    let left = ["rules", "tables", "streams"].map(|it| server.ok(&format!("GET /{it}"), &Json::Null));
    assert_eq!(left, [json!([]), json!([]), json!(["other"])]);
}

#[test]
fn starting_a_rule_that_fails_at_once_says_why() {
    let server = Server::started(None);
    server.sql(SENSORS);
    server.sql(r#"CREATE STREAM lost () WITH (TYPE="file", DATASOURCE="missing.json")"#);
    server.rule("sound", "SELECT * FROM sensors", &json!({"log": {}}));
    server.rule("doomed", "SELECT * FROM lost", &json!({"log": {}}));
    let output = command(&server, &["rules", "start", "doomed", "sound"]).output().unwrap();
    let confirmed = String::from_utf8(output.stdout).unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(confirmed.contains("sound") && !confirmed.contains("doomed"), "{confirmed}");
    assert!(error.contains("`doomed` started, and failed at once") && error.contains("missing.json"), "{error}");
    assert_eq!(output.status.code(), Some(1));
}
