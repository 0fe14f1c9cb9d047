//! The test that every connector passes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use brooklet_connector::contract::{End, Relay, SECRET};
use serde_json::json;

use crate::tests::check;

/// A NATS server that wants a token, and is killed when this is dropped.
struct Server(Child);

impl Server {
    /// Also returns its port.
    fn start() -> (Self, u16) {
        let mut command = Command::new("nats-server");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command.args(["-a", "127.0.0.1", "-p", "-1", "--auth", SECRET]).stderr(Stdio::piped());
        let mut server = Self(command.spawn().expect("nats-server is installed"));
        let mut lines = BufReader::new(server.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| line.split_once("client connections on 127.0.0.1:")?.1.parse().ok());
        (server, port.expect("it says where it listens"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_stream_and_a_sink_keep_the_contract() {
    let (_server, port) = Server::start();
    let relay = Relay::to(port).await;
    let server = format!("nats://{}", relay.address);
    let source = End::relayed("nats", json!({"server": server, "token": SECRET})).reading("rows");
    let sink = End::relayed("nats", json!({"server": server, "token": SECRET, "subject": "rows"}));
    check(Some(source), Some(sink.not_taking(["rowkindField"])), Some(relay)).await;
}
