//! A `brooklet serve` of a test's own, on free loopback ports.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use tempfile::TempDir;

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    home: TempDir,
    /// The port of an outside broker. Without one, the server has its own.
    broker: Option<u16>,
    process: Option<Child>,
    pub http_port: u16,
    pub mqtt_port: u16,
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// What it printed on standard output if it succeeded, and else on standard error.
pub fn outcome(mut command: Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

impl Server {
    /// Not yet started.
    pub fn new(broker: Option<u16>) -> Self {
        Self { home: tempfile::tempdir().unwrap(), broker, process: None, http_port: 0, mqtt_port: broker.unwrap_or(0) }
    }

    pub fn started(broker: Option<u16>) -> Self {
        let mut server = Self::new(broker);
        server.start();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// The program, in this server's folder.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let program = std::env::var_os("TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_brooklet").into());
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.home.path()).env("TZ", "UTC");
        command
    }

    /// `serve` with ports that the system picks.
    pub fn serve_command(&self) -> Command {
        let mut command = self.command(&["serve", "--http", "127.0.0.1:0"]);
        match self.broker {
            Some(port) => command.args(["--broker", &format!("tcp://127.0.0.1:{port}")]),
            None => command.args(["--mqtt-listen", "127.0.0.1:0"]),
        };
        command
    }

    pub fn start(&mut self) {
        self.start_with(&[]);
    }

    pub fn start_with(&mut self, variables: &[(&str, &str)]) {
        let mut command = self.serve_command();
        command.envs(variables.iter().copied());
        self.launch(command);
    }

    /// `limit` has the arguments of the shell's `ulimit`.
    pub fn start_under(&mut self, limit: &str) {
        let serve = self.serve_command();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh"]).current_dir(self.home.path());
        shell.arg(serve.get_program()).args(serve.get_args());
        self.launch(shell);
    }

    pub fn launch(&mut self, mut command: Command) {
        self.write("log", "");
        let log = || OpenOptions::new().append(true).open(self.path("log")).unwrap();
        let mut process = command.stdout(log()).stderr(log()).spawn().unwrap();
        let port = |words: &str| {
            let log = self.log();
            log.split_once(words)?.1.split_once([' ', '\n', '"'])?.0.parse::<u16>().ok()
        };
        let http_port =
            || port("interface is at http://127.0.0.1:").or_else(|| port("interface is at https://127.0.0.1:"));
        wait_until("the server listens", || http_port().is_some() || process.try_wait().unwrap().is_some());
        let ports = (http_port(), self.broker.or_else(|| port("listens on 127.0.0.1:")));
        self.process = Some(process);
        let (Some(http), Some(mqtt)) = ports else { panic!("the server did not start: {}", self.log()) };
        self.http_port = http;
        self.mqtt_port = mqtt;
    }

    /// Since the last start.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Sends the signal of this name, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let id = self.process.as_ref().unwrap().id();
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success());
    }

    pub fn terminate(&mut self) -> ExitStatus {
        let mut process = self.process.take().unwrap();
        assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", process.id())]).status().unwrap().success());
        process.wait().unwrap()
    }

    /// Sends SIGHUP, and returns the line of the log that says what came of it.
    pub fn reload(&self) -> String {
        let outcomes = || -> Vec<String> {
            self.log().lines().filter(|line| line.contains("credentials and certificates")).map(Into::into).collect()
        };
        let before = outcomes().len();
        self.signal("HUP");
        wait_until("it has reloaded", || outcomes().len() > before);
        outcomes().remove(before)
    }

    /// `call` is a method and a path.
    pub fn http(&self, call: &str, headers: &[(&str, &str)], body: &Json) -> (u16, Json) {
        let (method, path) = call.split_once(' ').unwrap();
        let request =
            ureq::http::Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.http_port));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(TIMEOUT));
        let agent = config.build().new_agent();
        let mut response = match body {
            Json::Null => agent.run(request.body(()).unwrap()),
            body => agent.run(request.body(body.to_string()).unwrap()),
        }
        .unwrap();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).unwrap_or(Json::String(text)))
    }

    pub fn ok(&self, call: &str, body: &Json) -> Json {
        let (status, reply) = self.http(call, &[], body);
        assert!(status < 300, "{call}: {reply}");
        reply
    }

    pub fn sql(&self, sql: &str) -> Json {
        self.ok("POST /sql", &json!({"sql": sql}))
    }

    pub fn rule(&self, id: &str, sql: &str, action: &Json) {
        self.ok(&format!("PUT /rules/{id}"), &json!({"sql": sql, "actions": [action]}));
    }

    pub fn status(&self, rule: &str) -> Json {
        self.ok(&format!("GET /rules/{rule}/status"), &Json::Null)
    }

    pub fn wait_for_metric(&self, rule: &str, name: &str, value: i64) {
        wait_until(&format!("{name} of {rule} is {value}"), || self.status(rule)[name] == value);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
