//! Modbus and Sparkplug B against independent programs, which go away and return.

mod example;
mod modbus;
mod sparkplug;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value as Json;

use crate::peers::python;
use crate::server::{Server, TIMEOUT, wait_until};

/// Another program, which is killed when this is dropped.
struct Peer {
    process: Child,
    lines: Receiver<String>,
}

impl Peer {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    /// A Sparkplug host that has subscribed, and has said that it is online.
    fn sparkplug_host(port: u16) -> Self {
        let host = Self::start(python("sparkplug_host.py").arg(port.to_string()));
        host.next_of("STATE");
        host
    }

    fn line(&self) -> String {
        self.lines.recv_timeout(TIMEOUT).expect("a line from the peer")
    }

    fn json(&self) -> Json {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// The next message of this type that a Sparkplug host has heard.
    fn next_of(&self, message_type: &str) -> Json {
        std::iter::repeat_with(|| self.json()).find(|heard| heard["type"] == message_type).unwrap()
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn wait_until_why_says(server: &Server, rule: &str, words: &str) {
    let why = || server.ok(&format!("GET /rules/{rule}/why"), &Json::Null).to_string();
    wait_until(&format!("`why` says {words:?}"), || why().contains(words));
}
