//! librdkafka's mock cluster, of a test's own, on free loopback ports.

#![allow(dead_code, reason = "two crates' tests share this file, and each uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value as Json, json};

use super::peers;

/// The login that a secured cluster takes. SCRAM must escape the name.
pub const USER: &str = "gate,way=";
pub const PASSWORD: &str = "s3cret p@ss";

/// The running script, which is killed when this is dropped.
pub struct Cluster {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Cluster {
    pub fn start(broker_count: usize) -> Self {
        let mut command = peers::python("kafka_cluster.py");
        command.arg(broker_count.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("the peers are installed");
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// `call` is a list of a method of the script and its arguments.
    pub fn ask(&mut self, call: Json) -> Json {
        writeln!(self.process.stdin.as_mut().unwrap(), "{call}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap_or_else(|_| panic!("the cluster fails at {call}"))
    }

    pub fn brokers(&mut self) -> String {
        self.ask(json!(["brokers"])).as_str().unwrap().to_owned()
    }

    /// Of a cluster that has one broker.
    pub fn port(&mut self) -> u16 {
        self.brokers().rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn create_topic(&mut self, name: &str, partition_count: usize) {
        self.ask(json!(["mock", "topic_create", name, partition_count, 1]));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
