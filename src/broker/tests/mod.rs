//! The broker as its clients see it: bytes on loopback sockets, on a clock that only tests move.

mod crashes;
mod exact;
mod limits;
mod protocol;
mod sessions;
mod streams;
mod users;

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;

pub use exact::ExactClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const PAYLOAD_LIMIT: usize = 100_000;
const PING: [u8; 2] = [0xc0, 0];
const PONG: [u8; 2] = [0xd0, 0];
const GOODBYE: [u8; 2] = [0xe0, 0];
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const CLEAN: u8 = 2;
const KEEP: u8 = 0;
const WILL: u8 = 4;
const RETAIN: u8 = 1;
const QOS_1: u8 = 2;
const QOS_2: u8 = 4;
const DUPLICATE: u8 = 8;

pub(super) fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub(super) fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, body) = (vec![first], parts.concat());
    let mut length = body.len();
    while length >= 128 {
        bytes.push(length as u8 | 128);
        length /= 128;
    }
    bytes.push(length as u8);
    [bytes, body].concat()
}

/// A block of MQTT 5 properties.
pub(super) fn block(properties: &[u8]) -> Vec<u8> {
    packet(0, &[properties]).split_off(1)
}

/// The keep-alive is 10 seconds. `rest` is the will, user name and password.
pub(super) fn connect(id: &str, flags: u8, rest: &[u8]) -> Vec<u8> {
    packet(0x10, &[&text("MQTT"), &[4, flags, 0, 10], &text(id), rest])
}

pub(super) fn connect_5(id: &str, flags: u8, properties: &[u8], rest: &[u8]) -> Vec<u8> {
    packet(0x10, &[&text("MQTT"), &[5, flags, 0, 10], &block(properties), &text(id), rest])
}

/// A packet id of 0 is left out.
pub(super) fn publish(flags: u8, topic: &str, id: u16, payload: impl AsRef<[u8]>) -> Vec<u8> {
    packet(0x30 | flags, &[&text(topic), &id.to_be_bytes()[..if id > 0 { 2 } else { 0 }], payload.as_ref()])
}

pub(super) fn publish_5(flags: u8, topic: &str, id: u16, properties: &[u8], payload: &str) -> Vec<u8> {
    publish(flags, topic, id, [&block(properties), payload.as_bytes()].concat())
}

fn step(first: u8, id: u16) -> Vec<u8> {
    packet(first, &[&id.to_be_bytes()])
}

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

struct Client {
    stream: BufReader<TcpStream>,
    is_5: bool,
    resumed: bool,
}

impl Client {
    async fn open(address: SocketAddr, bytes: &[u8]) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self { stream: BufReader::new(stream), is_5: bytes.get(8) == Some(&5), resumed: false };
        client.send(bytes).await;
        client
    }

    async fn join(address: SocketAddr, connect: &[u8]) -> Self {
        let mut client = Self::open(address, connect).await;
        let answer = client.next().await.unwrap();
        assert_eq!((answer[0], answer[3]), (0x20, 0));
        Self { resumed: answer[2] == 1, ..client }
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    /// `None` once the broker has closed the connection.
    async fn next(&mut self) -> Option<Vec<u8>> {
        let read = async {
            let (mut bytes, mut length) = (vec![self.stream.read_u8().await.ok()?], 0);
            while bytes.len() == 1 || bytes[bytes.len() - 1] >= 128 {
                let digit = self.stream.read_u8().await.ok()?;
                length |= usize::from(digit & 127) << (7 * (bytes.len() - 1));
                bytes.push(digit);
            }
            let mut body = vec![0; length];
            self.stream.read_exact(&mut body).await.ok()?;
            Some([bytes, body].concat())
        };
        tokio::time::timeout(Duration::from_secs(86_400), read).await.expect("no packet came")
    }

    async fn expect(&mut self, packets: &[Vec<u8>]) {
        for expected in packets {
            assert_eq!(self.next().await.as_ref(), Some(expected));
        }
    }

    /// Sends `sent`, and checks that exactly `expected` has come by the time that a ping is answered.
    async fn check(&mut self, sent: &[Vec<u8>], expected: &[Vec<u8>]) {
        self.send(&[sent.concat(), PING.into()].concat()).await;
        self.expect(expected).await;
        self.expect(&[PONG.into()]).await;
    }

    /// Returns the SUBACK's code.
    async fn subscribe_with(&mut self, filter: &str, options: u8, properties: &[u8]) -> u8 {
        let properties = if self.is_5 { block(properties) } else { Vec::new() };
        self.send(&packet(0x82, &[&[0, 1], &properties, &text(filter), &[options]])).await;
        let answer = self.next().await.unwrap();
        assert_eq!(answer[0], 0x90);
        answer[answer.len() - 1]
    }

    async fn subscribe(&mut self, filter: &str, options: u8) {
        assert_eq!(self.subscribe_with(filter, options, &[]).await, options & 3);
    }

    async fn leave(mut self) {
        self.send(&GOODBYE).await;
        assert_eq!(self.next().await, None);
    }

    /// Checks that the connection ends, for an MQTT 5 client with this code. Returns the reason string.
    async fn expect_end(mut self, code: u8) -> String {
        let mut reason = Vec::new();
        if self.is_5 {
            reason = self.next().await.unwrap();
            assert_eq!((reason[0], reason[2]), (0xe0, code));
        }
        assert_eq!(self.next().await, None);
        String::from_utf8_lossy(&reason).into()
    }
}
