//! The packets that a server sends. Each function appends one to a buffer.

use bytes::BufMut;

use super::{Reason, Step, Version, code, property};
use crate::{Message, Properties};

const CONNACK: u8 = 0x20;
const SUBACK: u8 = 0x90;
const UNSUBACK: u8 = 0xb0;
const PINGRESP: u8 = 0xd0;
const DISCONNECT: u8 = 0xe0;

#[inline]
fn varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn varint_size(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The decoder and `Broker::publish` have both refused anything longer than 65,535 bytes.
#[inline]
fn binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn fixed_property(out: &mut Vec<u8>, id: u8, value: &[u8]) {
    out.push(id);
    out.extend_from_slice(value);
}

fn binary_property(out: &mut Vec<u8>, id: u8, value: &[u8]) {
    out.push(id);
    binary(out, value);
}

/// Writes the length of what `write` appends, and then that.
fn measured(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let length = out.len() - start;
    varint(out, length);
    out[start..].rotate_right(varint_size(length));
}

fn packet(out: &mut Vec<u8>, first: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.push(first);
    measured(out, body);
}

/// What a CONNACK tells a client that is let in.
pub struct Welcome<'a> {
    pub session_present: bool,
    pub assigned_id: Option<&'a str>,
    pub keep_alive: Option<u16>,
    pub receive_maximum: u16,
    pub maximum_packet_size: u32,
    pub topic_aliases: u16,
}

pub fn welcome(out: &mut Vec<u8>, version: Version, welcome: &Welcome<'_>) {
    packet(out, CONNACK, |out| {
        out.extend([u8::from(welcome.session_present && version != Version::V31), code::SUCCESS]);
        if version == Version::V5 {
            measured(out, |out| {
                fixed_property(out, property::RECEIVE_MAXIMUM, &welcome.receive_maximum.to_be_bytes());
                fixed_property(out, property::MAXIMUM_PACKET_SIZE, &welcome.maximum_packet_size.to_be_bytes());
                fixed_property(out, property::TOPIC_ALIAS_MAXIMUM, &welcome.topic_aliases.to_be_bytes());
                if let Some(id) = welcome.assigned_id {
                    binary_property(out, property::ASSIGNED_CLIENT_ID, id.as_bytes());
                }
                if let Some(seconds) = welcome.keep_alive {
                    fixed_property(out, property::SERVER_KEEP_ALIVE, &seconds.to_be_bytes());
                }
            });
        }
    });
}

/// The words are left out where they would take the packet past the client's maximum.
fn explained(out: &mut Vec<u8>, reason: Reason, maximum_packet_size: usize) {
    const REST_OF_PACKET: usize = 10;
    out.push(reason.code);
    measured(out, |out| {
        if reason.text.len() + REST_OF_PACKET <= maximum_packet_size {
            binary_property(out, property::REASON_STRING, reason.text.as_bytes());
        }
    });
}

/// A CONNACK that refuses. Before MQTT 5 most faults have no code, and the socket is just closed.
pub fn refusal(out: &mut Vec<u8>, version: Version, reason: Reason, maximum_packet_size: usize) {
    match (version, reason.code) {
        (Version::V5, _) => packet(out, CONNACK, |out| {
            out.push(0);
            explained(out, reason, maximum_packet_size);
        }),
        (_, code::UNSUPPORTED_VERSION) => out.extend([CONNACK, 2, 0, 1]),
        (_, code::INVALID_CLIENT_ID) => out.extend([CONNACK, 2, 0, 2]),
        (_, code::UNAVAILABLE | code::QUOTA_EXCEEDED) => out.extend([CONNACK, 2, 0, 3]),
        (_, code::BAD_LOGIN) => out.extend([CONNACK, 2, 0, 4]),
        (_, code::NOT_AUTHORIZED) => out.extend([CONNACK, 2, 0, 5]),
        _ => {}
    }
}

/// Before MQTT 5 a server sends no DISCONNECT.
pub fn disconnect(out: &mut Vec<u8>, version: Version, reason: Reason, maximum_packet_size: usize) {
    if version == Version::V5 {
        packet(out, DISCONNECT, |out| explained(out, reason, maximum_packet_size));
    }
}

#[inline]
pub fn step(out: &mut Vec<u8>, version: Version, step: Step, packet_id: u16, code: u8) {
    let [high, low] = packet_id.to_be_bytes();
    if code == code::SUCCESS || version != Version::V5 {
        out.extend_from_slice(&[step as u8, 2, high, low]);
    } else {
        out.extend_from_slice(&[step as u8, 3, high, low, code]);
    }
}

pub fn subscribed(out: &mut Vec<u8>, version: Version, packet_id: u16, codes: &[u8]) {
    packet(out, SUBACK, |out| {
        out.put_u16(packet_id);
        if version == Version::V5 {
            out.push(0);
            out.extend_from_slice(codes);
        } else {
            out.extend(codes.iter().map(|&code| code.min(code::UNSPECIFIED)));
        }
    });
}

pub fn unsubscribed(out: &mut Vec<u8>, version: Version, packet_id: u16, codes: &[u8]) {
    packet(out, UNSUBACK, |out| {
        out.put_u16(packet_id);
        if version == Version::V5 {
            out.push(0);
            out.extend_from_slice(codes);
        }
    });
}

pub fn pong(out: &mut Vec<u8>) {
    out.extend([PINGRESP, 0]);
}

/// A PUBLISH for one client. Its message has the QoS, retain flag and packet id that the client gets.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub message: Message<'a>,
    pub is_duplicate: bool,
    pub subscription_ids: &'a [u32],
    /// How long the message has waited in the broker, which comes off its expiry interval.
    pub age_seconds: u32,
}

/// Writes all of a PUBLISH but its payload, and returns the size of the whole packet.
#[inline]
pub fn publish_head(
    out: &mut Vec<u8>,
    version: Version,
    outgoing: &Outgoing<'_>,
    topic: &str,
    alias: Option<u16>,
) -> usize {
    let Message { payload, qos, retain, packet_id, properties, .. } = outgoing.message;
    let start = out.len();
    out.push(super::PUBLISH | u8::from(outgoing.is_duplicate) << 3 | qos << 1 | u8::from(retain));
    let address = |out: &mut Vec<u8>| {
        binary(out, topic.as_bytes());
        if qos > 0 {
            out.extend_from_slice(&packet_id.to_be_bytes());
        }
    };
    if version == Version::V5 {
        address(out);
        measured(out, |out| {
            if let Some(alias) = alias {
                fixed_property(out, property::TOPIC_ALIAS, &alias.to_be_bytes());
            }
            for &id in outgoing.subscription_ids {
                out.push(property::SUBSCRIPTION_ID);
                varint(out, id as usize);
            }
            if let Some(properties) = properties {
                message_properties(out, properties, outgoing.age_seconds);
            }
        });
        let length = out.len() - start - 1 + payload.len();
        varint(out, length);
        out[start + 1..].rotate_right(varint_size(length));
    } else {
        varint(out, 2 + topic.len() + if qos > 0 { 2 } else { 0 } + payload.len());
        address(out);
    }
    out.len() - start + payload.len()
}

fn message_properties(out: &mut Vec<u8>, properties: &Properties, age_seconds: u32) {
    if let Some(is_utf8) = properties.payload_is_utf8 {
        fixed_property(out, property::PAYLOAD_FORMAT, &[is_utf8.into()]);
    }
    if let Some(seconds) = properties.expiry_seconds {
        fixed_property(out, property::MESSAGE_EXPIRY, &seconds.saturating_sub(age_seconds).to_be_bytes());
    }
    if let Some(content_type) = &properties.content_type {
        binary_property(out, property::CONTENT_TYPE, content_type.as_bytes());
    }
    if let Some(topic) = &properties.response_topic {
        binary_property(out, property::RESPONSE_TOPIC, topic.as_bytes());
    }
    if let Some(data) = &properties.correlation_data {
        binary_property(out, property::CORRELATION_DATA, data);
    }
    for (name, value) in &properties.user {
        binary_property(out, property::USER, name.as_bytes());
        binary(out, value.as_bytes());
    }
}
