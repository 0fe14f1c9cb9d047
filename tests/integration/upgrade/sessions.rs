//! The broker's part of the stored folders: a retained message, and persistent sessions of MQTT 3 and 5.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, TIMEOUT, wait_until};

const CONNACK: u8 = 0x20;
const PUBREC: u8 = 0x50;
const PUBCOMP: u8 = 0x70;
const SUBACK: u8 = 0x90;
const PUBLISH_AT_QOS_1: u8 = 0x32;

/// An MQTT 5 client that can stop in the middle of an exchange, as no library's does.
struct RawClient(TcpStream);

impl RawClient {
    /// Also says whether the broker had its session, which never expires.
    fn connect(port: u16) -> (Self, bool) {
        let mut client = Self(TcpStream::connect(("127.0.0.1", port)).unwrap());
        client.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        client.send(0x10, b"\0\x04MQTT\x05\0\0\0\x05\x11\xff\xff\xff\xff\0\x04five");
        let has_session = client.expect(CONNACK)[0] == 1;
        (client, has_session)
    }

    fn send(&mut self, kind: u8, body: &[u8]) {
        self.0.write_all(&[&[kind, body.len() as u8], body].concat()).unwrap();
    }

    fn expect(&mut self, kind: u8) -> Vec<u8> {
        let mut header = [0; 2];
        self.0.read_exact(&mut header).unwrap();
        assert_eq!(header[0], kind);
        let mut body = vec![0; header[1].into()];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    /// The first half of a QoS 2 exchange on `news`, under the packet id 9.
    fn publish_once(&mut self, is_duplicate: bool) {
        self.send(if is_duplicate { 0x3c } else { 0x34 }, b"\0\x04news\0\x09\0\"once\"");
        self.expect(PUBREC);
    }
}

pub fn leave(server: &Server) {
    let port = server.mqtt_port;
    let away = Client::resuming(port, "away");
    away.subscribe("news");
    away.disconnect();
    wait_until("the client is away", || server.ok("GET /broker", &Json::Null)["offlineSessions"] == 1);

    let (mut five, _) = RawClient::connect(port);
    five.send(0x82, b"\0\x01\0\0\x06orders\x01");
    five.expect(SUBACK);
    five.publish_once(false);
    drop(five);
    wait_until("both are away", || server.ok("GET /broker", &Json::Null)["offlineSessions"] == 2);

    let device = Client::connect(port);
    device.publish("orders", [json!("queued")], false);
    device.publish("config", [json!("retained")], true);
}

pub fn resume(server: &Server) {
    let port = server.mqtt_port;
    let (mut five, has_session) = RawClient::connect(port);
    assert!(has_session);
    assert!(five.expect(PUBLISH_AT_QOS_1).ends_with(b"\"queued\""));
    five.publish_once(true);
    five.send(0x62, b"\0\x09");
    five.expect(PUBCOMP);

    let device = Client::subscribed(port, "config");
    assert_eq!(device.receive().1, "retained");
    let away = Client::resuming(port, "away");
    device.publish("news", [json!("fresh")], false);
    assert_eq!(away.payloads(2), ["once", "fresh"]);
}
