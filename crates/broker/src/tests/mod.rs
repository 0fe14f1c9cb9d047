//! The broker as its clients see it: bytes on loopback sockets, on a clock that only tests move.

mod crashes;
mod limits;
mod presence;
mod protocol;
mod sessions;
mod streams;
mod users;
#[cfg(feature = "websocket")]
mod websocket;

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::*;
pub(crate) use crate::testing::*;

const PAYLOAD_LIMIT: usize = 100_000;

fn filters(texts: &[&str]) -> Vec<TopicFilter> {
    texts.iter().map(|text| TopicFilter::parse(text).unwrap()).collect()
}

async fn pass(seconds: f64) {
    tokio::time::advance(Duration::from_secs_f64(seconds)).await;
}

struct Rig {
    broker: Broker,
    address: SocketAddr,
    _holds_the_clock: mpsc::Sender<()>,
}

impl Rig {
    async fn start(change: impl FnOnce(&mut BrokerConfig)) -> Self {
        let mut config = BrokerConfig::default();
        change(&mut config);
        Self::serving(Broker::new(config, &Limits { payload_bytes: PAYLOAD_LIMIT, ..Limits::default() })).await
    }

    async fn serving(broker: Broker) -> Self {
        // A paused clock does not skip ahead while a blocking task runs. If a test hangs, this one
        // gives up, and the test's timeouts fire.
        let (sender, receiver) = mpsc::channel();
        tokio::task::spawn_blocking(move || receiver.recv_timeout(Duration::from_secs(100)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        broker.serve(listener);
        Self { broker, address, _holds_the_clock: sender }
    }

    async fn open(&self, bytes: &[u8]) -> Client {
        Client::open(self.address, bytes).await
    }

    async fn join(&self, connect: Vec<u8>) -> Client {
        Client::join(self.address, &connect).await
    }

    async fn client(&self, id: &str) -> Client {
        self.join(connect(id, CLEAN, &[])).await
    }

    async fn client_5(&self, id: &str, properties: &[u8]) -> Client {
        self.join(connect_5(id, KEEP, properties, &[])).await
    }

    async fn until(&self, holds: impl Fn(BrokerStats) -> bool) {
        let start = std::time::Instant::now();
        while !holds(self.broker.stats()) {
            assert!(start.elapsed() < Duration::from_secs(100), "{:?}", self.broker.stats());
            tokio::task::yield_now().await;
        }
    }
}
