//! A NATS server of a test's own, and a client that shares no code with Brooklet's.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::server::{TIMEOUT, wait_until};

pub const PASSWORD: &str = "s3cret p@ss";

/// With JetStream. The user is `gateway`.
pub struct Nats {
    folder: TempDir,
    port: Option<u16>,
    process: Option<Child>,
}

impl Nats {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `settings` are further lines of its configuration.
    pub fn start_with(settings: &str) -> Self {
        let mut nats = Self { folder: tempfile::tempdir().unwrap(), port: None, process: None };
        let login = format!("authorization {{ user: gateway, password: {PASSWORD:?} }}");
        fs::write(nats.folder.path().join("conf"), format!("{login}\n{settings}\n")).unwrap();
        nats.restart();
        nats
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = (process.kill(), process.wait());
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        let folder = self.folder.path();
        let port = self.port.map_or(-1, i32::from).to_string();
        let search_path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nats-server");
        command.args(["-c", "conf", "-a", "127.0.0.1", "-p", &port, "-js", "-sd"]).arg(folder).current_dir(folder);
        command.env("PATH", search_path).stderr(File::create(folder.join("log")).unwrap());
        let process = self.process.insert(command.spawn().expect("nats-server is installed"));
        let log = || fs::read_to_string(folder.join("log")).unwrap();
        wait_until("NATS is ready", || {
            assert!(process.try_wait().unwrap().is_none(), "{}", log());
            log().contains("Server is ready")
        });
        let log = log();
        self.port = log.split_once("client connections on 127.0.0.1:").unwrap().1.lines().next().unwrap().parse().ok();
    }

    /// Its address and login, and `more`.
    pub fn props(&self, more: &Json) -> Json {
        let server = format!("nats://127.0.0.1:{}", self.port.unwrap());
        let mut props = json!({"server": server, "username": "gateway", "password": PASSWORD});
        props.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        props
    }

    pub fn client(&self) -> Client {
        let socket = TcpStream::connect(("127.0.0.1", self.port.unwrap())).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Client { socket: BufReader::new(socket), inbox: format!("_INBOX.{}", fastrand::u64(..)) };
        let login = json!({"verbose": false, "headers": true, "user": "gateway", "pass": PASSWORD});
        client.send(&format!("CONNECT {login}\r\nSUB {} 0\r\n", client.inbox));
        client
    }

    pub fn create_stream(&self, name: &str, subjects: &str) {
        self.api(&format!("STREAM.CREATE.{name}"), &json!({"name": name, "subjects": [subjects]}));
    }

    pub fn api(&self, call: &str, body: &Json) -> Json {
        self.client().request(&format!("$JS.API.{call}"), body)
    }

    /// Returns once a stream has stored them all.
    pub fn store(&self, messages: impl IntoIterator<Item = (impl AsRef<str>, Json)>) {
        let mut client = self.client();
        messages.into_iter().for_each(|(subject, payload)| _ = client.request(subject.as_ref(), &payload));
    }

    pub fn count(&self, stream: &str) -> u64 {
        self.api(&format!("STREAM.INFO.{stream}"), &Json::Null)["state"]["messages"].as_u64().unwrap()
    }

    /// All the payloads of a stream, once it has at least `count`.
    pub fn payloads(&self, stream: &str, count: u64) -> Vec<Json> {
        wait_until(&format!("{stream} has {count} messages"), || self.count(stream) >= count);
        let mut client = self.client();
        let payload = |sequence| {
            let stored = client.request(&format!("$JS.API.STREAM.MSG.GET.{stream}"), &json!({"seq": sequence}));
            serde_json::from_slice(&STANDARD.decode(stored["message"]["data"].as_str().unwrap()).unwrap()).unwrap()
        };
        (1..=self.count(stream)).map(payload).collect()
    }

    pub fn consumers(&self, stream: &str) -> Vec<Json> {
        self.api(&format!("CONSUMER.LIST.{stream}"), &Json::Null)["consumers"].as_array().unwrap().clone()
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Client {
    socket: BufReader<TcpStream>,
    inbox: String,
}

impl Client {
    fn send(&mut self, text: &str) {
        self.socket.get_mut().write_all(text.as_bytes()).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        assert!(!line.is_empty() && !line.starts_with("-ERR"), "NATS says {line:?}");
        if line.starts_with("PING") {
            self.send("PONG\r\n");
        }
        line
    }

    pub fn subscribed(mut self, filter: &str) -> Self {
        self.send(&format!("SUB {filter} 1\r\nPING\r\n"));
        while !self.line().starts_with("PONG") {}
        self
    }

    /// A null is an empty payload. `target` is a subject, and perhaps one to reply on.
    pub fn publish(&mut self, target: &str, payload: &Json) {
        let text = if payload.is_null() { String::new() } else { payload.to_string() };
        self.send(&format!("PUB {target} {}\r\n{text}\r\n", text.len()));
    }

    pub fn receive(&mut self) -> (String, Json) {
        let line = std::iter::repeat_with(|| self.line()).find(|it| it.starts_with("MSG") || it.starts_with("HMSG"));
        let words: Vec<_> = line.unwrap().split_whitespace().map(str::to_owned).collect();
        let length = |from_end: usize| words[words.len() - from_end].parse::<usize>().unwrap();
        let mut body = vec![0; length(1) + 2];
        self.socket.read_exact(&mut body).unwrap();
        (words[1].clone(), serde_json::from_slice(&body[if words[0] == "HMSG" { length(2) } else { 0 }..]).unwrap())
    }

    fn request(&mut self, subject: &str, payload: &Json) -> Json {
        self.publish(&format!("{subject} {}", self.inbox), payload);
        let (_, reply) = self.receive();
        assert!(reply["error"].is_null(), "{subject}: {reply}");
        reply
    }
}
