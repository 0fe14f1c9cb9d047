//! An MQTT 3.1.1 publisher with a persistent session, which takes up its unfinished messages on
//! each new connection, as a device does.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::server::TIMEOUT;

const PUBLISH: u8 = 0x30;
const DUPLICATE: u8 = 0x08;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;

pub struct Publisher {
    qos: u8,
    socket: Option<TcpStream>,
    /// The port to connect to again if the broker hangs up. Without one, that fails the test.
    pub redial: Option<u16>,
    unread: Vec<u8>,
    last_id: u16,
    /// The packet id of each message in flight, and the packet that awaits an answer.
    in_flight: VecDeque<(u16, Vec<u8>)>,
}

/// For a body below 128 bytes.
fn packet(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind, i8::try_from(body.len()).unwrap() as u8], &body[..]].concat()
}

impl Publisher {
    pub fn new(qos: u8) -> Self {
        Self { qos, socket: None, redial: None, unread: Vec::new(), last_id: 0, in_flight: VecDeque::new() }
    }

    pub fn connect(&mut self, port: u16) {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(&packet(0x10, &[b"\0\x04MQTT\x04\0\0\0", b"\0\x06device"])).unwrap();
        let mut answer = [0; 4];
        socket.read_exact(&mut answer).unwrap();
        assert_eq!((answer[0], answer[3]), (0x20, 0), "the connection is refused");
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        for (_, packet) in &mut self.in_flight {
            packet[0] |= if packet[0] == PUBREL { 0 } else { DUPLICATE };
            _ = socket.write_all(packet);
        }
        self.socket = Some(socket);
        self.unread = Vec::new();
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn publish(&mut self, topic: &str, payload: &str) {
        self.last_id = self.last_id % u16::MAX + 1;
        let length = (topic.len() as u16).to_be_bytes();
        let id = self.last_id.to_be_bytes();
        let packet = packet(PUBLISH | self.qos << 1, &[&length, topic.as_bytes(), &id, payload.as_bytes()]);
        // A lost connection shows at the next read.
        _ = self.socket.as_ref().unwrap().write_all(&packet);
        self.in_flight.push_back((self.last_id, packet));
    }

    /// Takes the answers that come within a moment.
    pub fn listen(&mut self) {
        let mut socket = self.socket.as_ref().unwrap();
        let mut buffer = [0; 1024];
        match socket.read(&mut buffer) {
            Ok(count @ 1..) => self.unread.extend(&buffer[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            end => return self.connect(self.redial.unwrap_or_else(|| panic!("the broker has hung up: {end:?}"))),
        }
        while let [kind, _, high, low, ..] = self.unread[..] {
            self.unread.drain(..4);
            let position = self.in_flight.iter().position(|(id, _)| id.to_be_bytes() == [high, low]).unwrap();
            if kind == PUBREC {
                self.in_flight[position].1 = packet(PUBREL, &[&[high, low]]);
                _ = socket.write_all(&self.in_flight[position].1);
            } else {
                self.in_flight.remove(position);
            }
        }
    }
}
