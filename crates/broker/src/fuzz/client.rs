//! One connection's turns at the broker's state, and a client that reads the answers with rumqttc's codec.

use std::mem::take;

use brooklet_core::topic::check_topic;
use bytes::BytesMut;
use rumqttc::mqttbytes::v4 as v3;
use rumqttc::v5::mqttbytes::v5;

use crate::Broker;
use crate::input::{Flow, Peer};
use crate::packet::{self, Step, Version, decode, encode};
use crate::presence::Endpoint;
use crate::wire::Chunk;

#[derive(Default)]
pub struct Client {
    input: Vec<u8>,
    output: Chunk,
    connection: Option<(Peer, Reader)>,
}

struct Reader {
    version: Version,
    largest: usize,
    is_welcomed: bool,
    /// Whether each alias that the client allows has been set.
    aliases: Vec<bool>,
    /// The acknowledgements that it has yet to send.
    owed: Vec<u8>,
}

/// Puts in the lengths: of the packet after its first byte, of a string in `<>`, and of properties in `{}`.
pub fn framed(bytes: &[u8]) -> Vec<u8> {
    fn varint(length: usize) -> Vec<u8> {
        if length < 128 { vec![length as u8] } else { [vec![length as u8 | 128], varint(length >> 7)].concat() }
    }
    let Some((&first, body)) = bytes.split_first() else { return Vec::new() };
    let mut out = Vec::new();
    let mut starts = Vec::new();
    for &byte in body {
        match (byte, starts.pop_if(|_| matches!(byte, b'>' | b'}'))) {
            (b'<' | b'{', _) => starts.push(out.len()),
            (b'>', Some(at)) => drop(out.splice(at..at, ((out.len() - at) as u16).to_be_bytes())),
            (_, Some(at)) => drop(out.splice(at..at, varint(out.len() - at))),
            (_, None) => out.push(byte),
        }
    }
    [vec![first], varint(out.len()), out].concat()
}

impl Client {
    /// Opens a connection if it has none. Returns how many messages it read.
    pub fn send(&mut self, broker: &Broker, bytes: &[u8], reads: bool) -> usize {
        self.input.extend(bytes);
        if self.connection.is_none() && self.handshake(broker).is_none() {
            *self = Self::default();
        }
        let mut messages = 0;
        while let Some((peer, reader)) = &mut self.connection {
            let mut rest = self.input.as_slice();
            let flow = broker.with(|state| state.turn(peer, &mut rest, &mut self.output));
            self.input = rest.to_vec();
            let chunk = if reads { take(&mut self.output) } else { Chunk::default() };
            messages += reader.read(&[&chunk.packets[..], &chunk.payload].concat());
            match flow {
                Flow::Close(last_bytes) => {
                    reader.read(&[&self.output.packets[..], &self.output.payload, &last_bytes].concat());
                    *self = Self::default();
                }
                _ if chunk.len() > 0 || reads && peer.awaited_sync.is_some() => {}
                _ => break,
            }
        }
        messages
    }

    pub fn acknowledge(&mut self, broker: &Broker) -> usize {
        let owed = self.connection.as_mut().map(|(_, reader)| take(&mut reader.owed));
        self.send(broker, &owed.unwrap_or_default(), true)
    }

    pub fn hang_up(&mut self, broker: &Broker) {
        if let Some((peer, _)) = take(self).connection {
            broker.with(|state| state.hang_up(&peer, None));
        }
    }

    /// `None` if the connection is closed. It is still without a peer if the CONNECT has not all come.
    fn handshake(&mut self, broker: &Broker) -> Option<()> {
        self.input.first().filter(|&&first| first == packet::CONNECT)?;
        let Some(header) = decode::header(&self.input).ok()?.filter(|it| it.end <= self.input.len()) else {
            return Some(());
        };
        let refuse = |version: Option<Version>, reason, largest| {
            let mut answer = Vec::new();
            encode::refusal(&mut answer, version?, reason, largest);
            Reader::new(version?, largest, 0).read(&answer);
            None
        };
        let connect = match decode::connect(&self.input[header.body_start..header.end]) {
            Ok(connect) => connect,
            Err((version, reason)) => return refuse(version, reason, packet::MAX_PACKET_LENGTH),
        };
        let reader = Reader::new(connect.version, connect.maximum_packet_size, connect.topic_aliases);
        match broker.with(|state| state.connect(&connect, Endpoint::NOWHERE, None)) {
            Ok(peer) => self.connection = Some((peer, reader)),
            Err(reason) => return refuse(Some(connect.version), reason, connect.maximum_packet_size),
        }
        self.input.drain(..header.end);
        Some(())
    }
}

impl Reader {
    fn new(version: Version, largest: usize, aliases: u16) -> Self {
        Self { version, largest, is_welcomed: false, aliases: vec![false; aliases.into()], owed: Vec::new() }
    }

    /// Takes whole packets, and returns how many were messages.
    fn read(&mut self, mut bytes: &[u8]) -> usize {
        let mut messages = 0;
        while !bytes.is_empty() {
            let header = decode::header(bytes).unwrap().expect("a chunk ends within a header");
            let packet = bytes.split_off(..header.end).expect("a chunk ends within a packet");
            assert_ne!(header.first == 0x20, self.is_welcomed, "CONNACK must come first, and once: {packet:x?}");
            self.is_welcomed = true;
            let (topic, alias, packet_id) = match self.version {
                Version::V5 => match v5::Packet::read(&mut BytesMut::from(packet), None) {
                    Ok(v5::Packet::Publish(it)) => {
                        (it.topic.to_vec(), it.properties.and_then(|it| it.topic_alias), it.pkid)
                    }
                    Ok(v5::Packet::PubRel(it)) => (Vec::new(), None, it.pkid),
                    Ok(_) => continue,
                    Err(error) => panic!("{error}: {packet:x?}"),
                },
                _ => match v3::Packet::read(&mut BytesMut::from(packet), usize::MAX) {
                    Ok(v3::Packet::Publish(it)) => (it.topic.into_bytes(), None, it.pkid),
                    Ok(v3::Packet::PubRel(it)) => (Vec::new(), None, it.pkid),
                    Ok(_) => continue,
                    Err(error) => panic!("{error}: {packet:x?}"),
                },
            };
            let answer = match (header.first >> 4, header.first >> 1 & 3) {
                (3, qos) => {
                    assert!(packet.len() <= self.largest, "the client does not take {} bytes", packet.len());
                    self.check_topic(str::from_utf8(&topic).unwrap(), alias);
                    messages += 1;
                    [None, Some(Step::Acknowledged), Some(Step::Received)][usize::from(qos)]
                }
                _ => Some(Step::Completed),
            };
            answer.inspect(|&step| self.owed.extend([[step as u8, 2], packet_id.to_be_bytes()].concat()));
        }
        messages
    }

    fn check_topic(&mut self, topic: &str, alias: Option<u16>) {
        match alias.map(|alias| &mut self.aliases[usize::from(alias) - 1]) {
            Some(is_set) if topic.is_empty() => assert!(*is_set, "an alias is used before it is set"),
            is_set => {
                check_topic(topic).unwrap();
                is_set.into_iter().for_each(|is_set| *is_set = true);
            }
        }
    }
}
