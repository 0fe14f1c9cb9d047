//! Another program that runs beside the server, and that a test talks to line by line.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::Value as Json;

use crate::server::TIMEOUT;

/// Another program, which is killed when this is dropped.
pub struct Peer {
    process: Child,
    lines: Receiver<String>,
}

impl Peer {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn line(&self) -> String {
        self.lines.recv_timeout(TIMEOUT).expect("a line from the peer")
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.line()).unwrap()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
