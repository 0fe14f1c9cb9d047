//! The packets that a client sends.

use std::sync::Arc;

use brooklet_core::topic::check_topic;

use super::reader::{Decoded, Reader, positive, varint};
use super::{
    Connect, Header, MAX_PACKET_LENGTH, Options, Packet, Publish, Reason, SendRetained, Step, Version, code, property,
};
use crate::Properties;

const BRIDGE_BIT: u8 = 0x80;

pub const BAD_TOPIC: Reason = Reason::new(code::INVALID_TOPIC, "a topic to publish to is empty, or holds `+` or `#`");
const BAD_QOS: Reason = Reason::malformed("a QoS is 3");
const BAD_FLAGS: Reason = Reason::malformed("a packet has flags that are reserved or contradict each other");

/// `None` until the whole header has arrived.
#[inline]
pub fn header(bytes: &[u8]) -> Decoded<Option<Header>> {
    let Some((&first, rest)) = bytes.split_first() else { return Ok(None) };
    Ok(varint(rest)?.map(|(length, size)| Header { first, body_start: 1 + size, end: 1 + size + length }))
}

/// A refusal comes with the version to answer in, unless the peer does not speak MQTT.
pub fn connect(body: &[u8]) -> Result<Connect<'_>, (Option<Version>, Reason)> {
    let mut reader = Reader { rest: body, version: Version::V311 };
    let (Ok(name @ ("MQTT" | "MQIsdp")), Ok(level)) = (reader.text(), reader.u8()) else {
        return Err((None, Reason::malformed("CONNECT names a protocol other than MQTT")));
    };
    let version = match (name, level & !BRIDGE_BIT) {
        ("MQIsdp", 3) => Version::V31,
        ("MQTT", 4) => Version::V311,
        ("MQTT", 5) => Version::V5,
        _ => return Err((Some(Version::V311), Reason::new(code::UNSUPPORTED_VERSION, "use MQTT 3.1, 3.1.1 or 5"))),
    };
    connect_fields(Reader { version, ..reader }, level & BRIDGE_BIT != 0).map_err(|reason| (Some(version), reason))
}

fn connect_fields(mut reader: Reader<'_>, is_bridge: bool) -> Decoded<Connect<'_>> {
    let version = reader.version;
    let flags = reader.u8()?;
    let [reserved, clean_start, has_will, will_retain, has_password, has_user] =
        [0, 1, 2, 5, 6, 7].map(|bit| flags >> bit & 1 == 1);
    let will_qos = flags >> 3 & 3;
    let lacks_user = has_password && !has_user && version != Version::V5;
    if reserved || lacks_user || will_qos == 3 || (!has_will && (will_retain || will_qos > 0)) {
        return Err(BAD_FLAGS);
    }
    let mut connect = Connect {
        version,
        is_bridge,
        client_id: "",
        clean_start,
        keep_alive: reader.u16()?,
        session_expiry: if version == Version::V5 || clean_start { 0 } else { u32::MAX },
        receive_maximum: u16::MAX,
        maximum_packet_size: MAX_PACKET_LENGTH,
        topic_aliases: 0,
        will: None,
        will_delay: 0,
        user: None,
        password: None,
    };
    reader.properties(|id, value| connect_property(&mut connect, id, value))?;
    connect.client_id = reader.text()?;
    if has_will {
        let mut properties = None;
        reader.properties(|id, value| match id {
            property::WILL_DELAY => value.u32().map(|delay| connect.will_delay = delay),
            _ => message_property(&mut properties, id, value),
        })?;
        let topic = reader.text()?;
        let payload = reader.binary()?;
        check_topic(topic).map_err(|_| BAD_TOPIC)?;
        connect.will =
            Some(Publish { topic, payload, qos: will_qos, retain: will_retain, properties, ..Publish::default() });
    }
    connect.user = has_user.then(|| reader.text()).transpose()?;
    connect.password = has_password.then(|| reader.binary()).transpose()?;
    reader.finish(connect)
}

fn connect_property(connect: &mut Connect<'_>, id: u8, value: &mut Reader<'_>) -> Decoded<()> {
    match id {
        property::SESSION_EXPIRY => connect.session_expiry = value.u32()?,
        property::RECEIVE_MAXIMUM => connect.receive_maximum = positive(value.u16()?, "the receive maximum is 0")?,
        property::MAXIMUM_PACKET_SIZE => {
            connect.maximum_packet_size =
                MAX_PACKET_LENGTH.min(positive(value.u32()?, "the maximum packet size is 0")? as usize);
        }
        property::TOPIC_ALIAS_MAXIMUM => connect.topic_aliases = value.u16()?,
        // A server may leave out both kinds of information, and this one does.
        property::REQUEST_PROBLEM_INFORMATION | property::REQUEST_RESPONSE_INFORMATION => drop(value.flag()?),
        property::AUTHENTICATION_METHOD => {
            return Err(Reason::new(code::BAD_AUTHENTICATION_METHOD, "this broker has no authentication methods"));
        }
        _ => value.other_property(id)?,
    }
    Ok(())
}

fn message_property(properties: &mut Option<Arc<Properties>>, id: u8, value: &mut Reader<'_>) -> Decoded<()> {
    let properties = Arc::make_mut(properties.get_or_insert_default());
    match id {
        property::PAYLOAD_FORMAT => properties.payload_is_utf8 = Some(value.flag()?),
        property::MESSAGE_EXPIRY => properties.expiry_seconds = Some(value.u32()?),
        property::CONTENT_TYPE => properties.content_type = Some(value.text()?.into()),
        property::RESPONSE_TOPIC => {
            let topic = value.text()?;
            check_topic(topic).map_err(|_| Reason::protocol("a response topic is empty, or holds `+` or `#`"))?;
            properties.response_topic = Some(topic.into());
        }
        property::CORRELATION_DATA => properties.correlation_data = Some(value.binary()?.into()),
        property::USER => properties.user.push(value.pair().map(|(name, text)| (name.into(), text.into()))?),
        _ => value.other_property(id)?,
    }
    Ok(())
}

#[inline]
pub fn packet(first: u8, body: &[u8], version: Version) -> Decoded<Packet<'_>> {
    let reader = Reader { rest: body, version };
    if first >> 4 == 3 { publish(first, reader).map(Packet::Publish) } else { control(first, reader) }
}

/// The topic is left unchecked, because the router checks it only when it changes.
#[inline]
fn publish(first: u8, mut reader: Reader<'_>) -> Decoded<Publish<'_>> {
    let is_duplicate = first & 8 != 0;
    let qos = first >> 1 & 3;
    let retain = first & 1 != 0;
    let topic = reader.text()?;
    let packet_id = match qos {
        0 if is_duplicate => return Err(BAD_FLAGS),
        0 => 0,
        3 => return Err(BAD_QOS),
        _ => reader.packet_id()?,
    };
    let mut alias = None;
    let mut properties = None;
    reader.properties(|id, value| match id {
        property::TOPIC_ALIAS => value.u16().map(|number| alias = Some(number)),
        _ => message_property(&mut properties, id, value),
    })?;
    Ok(Publish { topic, payload: reader.rest, qos, retain, packet_id, alias, properties })
}

fn control(first: u8, mut reader: Reader<'_>) -> Decoded<Packet<'_>> {
    // MQTT 3.1 marks any packet that it sends again as a duplicate.
    let first = if reader.version == Version::V31 { first & !8 } else { first };
    let packet = match first {
        0x40 => step(Step::Acknowledged, &mut reader)?,
        0x50 => step(Step::Received, &mut reader)?,
        0x62 => step(Step::Released, &mut reader)?,
        0x70 => step(Step::Completed, &mut reader)?,
        0x82 => subscribe(&mut reader)?,
        0xa2 => unsubscribe(&mut reader)?,
        0xc0 => Packet::Ping,
        0xe0 => disconnect(&mut reader)?,
        super::CONNECT => return Err(Reason::protocol("a second CONNECT came on one connection")),
        _ => return Err(Reason::malformed("a packet has a type or flags that a client may not send")),
    };
    reader.finish(packet)
}

/// A reason code and its properties, both of which may be left off the end of a packet.
fn outcome<'a>(reader: &mut Reader<'a>, mut read: impl FnMut(u8, &mut Reader<'a>) -> Decoded<()>) -> Decoded<u8> {
    if reader.version != Version::V5 || reader.rest.is_empty() {
        return Ok(code::SUCCESS);
    }
    let code = reader.u8()?;
    if !reader.rest.is_empty() {
        reader.properties(|id, value| match id {
            property::REASON_STRING => value.text().map(drop),
            _ => read(id, value),
        })?;
    }
    Ok(code)
}

fn step<'a>(step: Step, reader: &mut Reader<'a>) -> Decoded<Packet<'a>> {
    let packet_id = reader.packet_id()?;
    let code = outcome(reader, |id, value| value.other_property(id))?;
    Ok(Packet::Step { step, packet_id, failed: code >= code::UNSPECIFIED })
}

fn disconnect<'a>(reader: &mut Reader<'a>) -> Decoded<Packet<'a>> {
    let mut session_expiry = None;
    let code = outcome(reader, |id, value| match id {
        property::SESSION_EXPIRY => value.u32().map(|seconds| session_expiry = Some(seconds)),
        property::SERVER_REFERENCE => value.text().map(drop),
        _ => value.other_property(id),
    })?;
    Ok(Packet::Disconnect { sends_will: code != code::SUCCESS, session_expiry })
}

fn one_or_more<'a, T>(reader: &mut Reader<'a>, read: impl Fn(&mut Reader<'a>) -> Decoded<T>) -> Decoded<Vec<T>> {
    positive(reader.rest.len(), "a SUBSCRIBE or UNSUBSCRIBE names no filter")?;
    std::iter::from_fn(|| (!reader.rest.is_empty()).then(|| read(reader))).collect()
}

fn subscribe<'a>(reader: &mut Reader<'a>) -> Decoded<Packet<'a>> {
    let packet_id = reader.packet_id()?;
    let mut identifier = None;
    reader.properties(|id, value| match id {
        property::SUBSCRIPTION_ID => {
            positive(value.varint()?, "a subscription identifier is 0").map(|number| identifier = Some(number as u32))
        }
        _ => value.other_property(id),
    })?;
    let reserved = if reader.version == Version::V5 { 0xc0 } else { 0xfc };
    let filters = one_or_more(reader, |reader| {
        let filter = reader.text()?;
        let bits = reader.u8()?;
        let options =
            Options { qos: bits & 3, no_local: bits & 4 != 0, retain_as_published: bits & 8 != 0, identifier };
        match bits >> 4 {
            _ if bits & reserved != 0 => Err(BAD_FLAGS),
            _ if options.qos == 3 => Err(BAD_QOS),
            0 => Ok((filter, options, SendRetained::Always)),
            1 => Ok((filter, options, SendRetained::IfNew)),
            2 => Ok((filter, options, SendRetained::Never)),
            _ => Err(Reason::protocol("a retain handling option is 3")),
        }
    })?;
    Ok(Packet::Subscribe { packet_id, filters })
}

fn unsubscribe<'a>(reader: &mut Reader<'a>) -> Decoded<Packet<'a>> {
    let packet_id = reader.packet_id()?;
    reader.properties(|id, value| value.other_property(id))?;
    Ok(Packet::Unsubscribe { packet_id, filters: one_or_more(reader, Reader::text)? })
}
