//! The program as `--no-default-features` builds it. Run it with `cargo test --no-default-features --test small`.

#![cfg(not(feature = "server"))]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const REMEDY: &str = "build with the cargo feature `server`";

struct Gateway(TempDir);

impl Gateway {
    fn new() -> Self {
        let gateway = Self(tempfile::tempdir().unwrap());
        assert!(gateway.command("init").output().unwrap().status.success());
        gateway
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_brooklet"));
        command.args(line.split(' ')).current_dir(&self.0).env("BROOKLET_MQTT_LISTEN", "127.0.0.1:0");
        command
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn assert_refused(command: &mut Command, what: &str) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!output.status.success() && text.contains(what) && text.contains(REMEDY), "{text}");
}

#[test]
fn the_example_is_checked_tested_and_served() {
    let gateway = Gateway::new();
    for line in ["check --strict", "test"] {
        let output = gateway.command(line).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let mut running = Running(gateway.command("serve").stdout(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(running.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("the gateway is running")));
    assert!(log.any(|line| line.contains("maxTemperature")));
    assert_refused(&mut gateway.command("backup saved"), "stop the gateway first");
    drop(running);
    assert!(gateway.command("backup saved").output().unwrap().status.success());
}

#[test]
fn commands_that_need_a_server_are_refused() {
    let gateway = Gateway::new();
    for (line, name) in [("rules list --json", "rules"), ("help why", "why"), ("token --help", "token")] {
        assert_refused(&mut gateway.command(line), &format!("`brooklet {name}`"));
    }
}

#[test]
fn settings_for_the_server_are_refused() {
    let gateway = Gateway::new();
    assert_refused(&mut gateway.command("serve --http 127.0.0.1:0"), "the flags: `http`");
    for (variable, value, what) in [
        ("BROOKLET_PUSH_LISTEN", "127.0.0.1:0", "`push_listen`"),
        ("BROOKLET_ALLOW_ANONYMOUS", "mqtt,push", "`allow_anonymous`"),
        ("BROOKLET_LIMITS__HTTP_CONNECTIONS", "5", "`limits.http_connections`"),
        ("KUIPER__BASIC__AUTHENTICATION", "true", "eKuiper's configuration: `jwt_keys`"),
    ] {
        assert_refused(gateway.command("check").env(variable, value), what);
    }
    gateway.write("etc/brooklet.toml", "[http_tls]\ncert = 'a.pem'");
    assert_refused(&mut gateway.command("serve"), "brooklet.toml: `http_tls`");
}

#[test]
fn connectors_of_the_server_are_refused() {
    for connector in ["httppush", "websocket"] {
        let gateway = Gateway::new();
        gateway.write("rules/web.sql", &format!("CREATE STREAM web () WITH (TYPE='{connector}', DATASOURCE='/in');"));
        gateway.write("rules/web.json", r#"{"id": "web", "sql": "SELECT * FROM web", "actions": [{"log": {}}]}"#);
        assert_refused(&mut gateway.command("check"), &format!("lacks {connector}"));
    }
    let gateway = Gateway::new();
    gateway.write("rules/web.json", r#"{"id": "web", "sql": "SELECT * FROM sensors", "actions": [{"websocket": {}}]}"#);
    assert_refused(&mut gateway.command("check"), "lacks websocket");
}
