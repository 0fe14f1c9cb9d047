//! Modbus and Sparkplug B against independent programs, which go away and return.

mod example;
mod modbus;
mod sparkplug;

use std::net::TcpListener;

use serde_json::Value as Json;

use crate::peers::python;
use crate::process::Peer;
use crate::server::{Server, wait_until};

impl Peer {
    /// A Sparkplug host that has subscribed, and has said that it is online.
    fn sparkplug_host(port: u16) -> Self {
        let host = Self::start(python("sparkplug_host.py").arg(port.to_string()));
        host.next_of("STATE");
        host
    }

    /// The next message of this type that a Sparkplug host has heard.
    fn next_of(&self, message_type: &str) -> Json {
        std::iter::repeat_with(|| self.json()).find(|heard| heard["type"] == message_type).unwrap()
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn wait_until_why_says(server: &Server, rule: &str, words: &str) {
    let why = || server.ok(&format!("GET /rules/{rule}/why"), &Json::Null).to_string();
    wait_until(&format!("`why` says {words:?}"), || why().contains(words));
}
