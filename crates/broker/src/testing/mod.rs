//! MQTT clients for tests, which write each packet by hand.

mod exact;

use std::net::SocketAddr;
use std::time::Duration;

pub use exact::ExactClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub const PING: [u8; 2] = [0xc0, 0];
pub const PONG: [u8; 2] = [0xd0, 0];
pub const GOODBYE: [u8; 2] = [0xe0, 0];
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const CLEAN: u8 = 2;
pub const KEEP: u8 = 0;
pub const WILL: u8 = 4;
pub const RETAIN: u8 = 1;
pub const QOS_1: u8 = 2;
pub const QOS_2: u8 = 4;
pub const DUPLICATE: u8 = 8;

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![first];
    let body = parts.concat();
    let mut length = body.len();
    while length >= 128 {
        bytes.push(length as u8 | 128);
        length /= 128;
    }
    bytes.push(length as u8);
    [bytes, body].concat()
}

/// A block of MQTT 5 properties.
pub fn block(properties: &[u8]) -> Vec<u8> {
    packet(0, &[properties]).split_off(1)
}

/// The keep-alive is 10 seconds. `rest` is the will, user name and password.
pub fn connect(id: &str, flags: u8, rest: &[u8]) -> Vec<u8> {
    packet(0x10, &[&text("MQTT"), &[4, flags, 0, 10], &text(id), rest])
}

pub fn connect_5(id: &str, flags: u8, properties: &[u8], rest: &[u8]) -> Vec<u8> {
    packet(0x10, &[&text("MQTT"), &[5, flags, 0, 10], &block(properties), &text(id), rest])
}

/// A packet id of 0 is left out.
pub fn publish(flags: u8, topic: &str, id: u16, payload: impl AsRef<[u8]>) -> Vec<u8> {
    packet(0x30 | flags, &[&text(topic), &id.to_be_bytes()[..if id > 0 { 2 } else { 0 }], payload.as_ref()])
}

pub fn publish_5(flags: u8, topic: &str, id: u16, properties: &[u8], payload: &str) -> Vec<u8> {
    publish(flags, topic, id, [&block(properties), payload.as_bytes()].concat())
}

pub fn step(first: u8, id: u16) -> Vec<u8> {
    packet(first, &[&id.to_be_bytes()])
}

/// A connection that sends and checks packets byte by byte.
pub struct Client {
    pub stream: BufReader<TcpStream>,
    pub is_5: bool,
    pub resumed: bool,
}

impl Client {
    pub async fn open(address: SocketAddr, bytes: &[u8]) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self { stream: BufReader::new(stream), is_5: bytes.get(8) == Some(&5), resumed: false };
        client.send(bytes).await;
        client
    }

    pub async fn join(address: SocketAddr, connect: &[u8]) -> Self {
        let mut client = Self::open(address, connect).await;
        let answer = client.next().await.unwrap();
        assert_eq!((answer[0], answer[3]), (0x20, 0));
        Self { resumed: answer[2] == 1, ..client }
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    /// `None` once the broker has closed the connection.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let read = async {
            let mut bytes = vec![self.stream.read_u8().await.ok()?];
            let mut length = 0;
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

    pub async fn expect(&mut self, packets: &[Vec<u8>]) {
        for expected in packets {
            assert_eq!(self.next().await.as_ref(), Some(expected));
        }
    }

    /// Sends `sent`, and checks that exactly `expected` has come by the time that a ping is answered.
    pub async fn check(&mut self, sent: &[Vec<u8>], expected: &[Vec<u8>]) {
        self.send(&[sent.concat(), PING.into()].concat()).await;
        self.expect(expected).await;
        self.expect(&[PONG.into()]).await;
    }

    /// Returns the SUBACK's code.
    pub async fn subscribe_with(&mut self, filter: &str, options: u8, properties: &[u8]) -> u8 {
        let properties = if self.is_5 { block(properties) } else { Vec::new() };
        self.send(&packet(0x82, &[&[0, 1], &properties, &text(filter), &[options]])).await;
        let answer = self.next().await.unwrap();
        assert_eq!(answer[0], 0x90);
        answer[answer.len() - 1]
    }

    pub async fn subscribe(&mut self, filter: &str, options: u8) {
        assert_eq!(self.subscribe_with(filter, options, &[]).await, options & 3);
    }

    pub async fn leave(mut self) {
        self.send(&GOODBYE).await;
        assert_eq!(self.next().await, None);
    }

    /// Checks that the connection ends, for an MQTT 5 client with this code. Returns the reason string.
    pub async fn expect_end(mut self, code: u8) -> String {
        let mut reason = Vec::new();
        if self.is_5 {
            reason = self.next().await.unwrap();
            assert_eq!((reason[0], reason[2]), (0xe0, code));
        }
        assert_eq!(self.next().await, None);
        String::from_utf8_lossy(&reason).into()
    }
}
