use super::*;
use crate::input::Flow;
use crate::presence::Endpoint;
use crate::state::State;
use crate::tests::{block, connect, connect_5, packet, publish, publish_5, text};
use crate::wire::Chunk;

#[test]
fn lengths_round_trip_at_every_size_of_header() {
    for (length, header_size) in [(127, 2), (128, 3), (16_383, 3), (16_384, 4), (2_097_151, 4), (2_097_152, 5)] {
        for (version, overhead) in [(Version::V311, 3), (Version::V5, 4)] {
            let payload = vec![7; length - overhead];
            let message = Message { topic: "t", payload: &payload, ..Message::default() };
            let outgoing = encode::Outgoing { message, is_duplicate: false, subscription_ids: &[], age_seconds: 0 };
            let mut bytes = Vec::new();
            let size = encode::publish_head(&mut bytes, version, &outgoing, "t", None);
            bytes.extend(&payload);
            assert_eq!(decode::header(&bytes), Ok(Some(Header { first: PUBLISH, body_start: header_size, end: size })));
            assert_eq!(decode::header(&bytes[..header_size - 1]), Ok(None));
            let decoded = decode::packet(PUBLISH, &bytes[header_size..], version);
            assert!(matches!(decoded, Ok(Packet::Publish(publish)) if publish.payload == payload));
        }
    }
}

fn mutated(random: &mut fastrand::Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    while random.u8(..8) == 0 && !bytes.is_empty() {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes[at] = random.u8(..),
            1 => bytes[at] ^= 1 << random.u8(..8),
            2 => bytes.insert(at, random.u8(..)),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

fn any_connect(random: &mut fastrand::Rng) -> Vec<u8> {
    let id = random.choice(["a", "b", "c", ""]).unwrap();
    let clean = random.u8(..2) * 2;
    let will = [text("t/w"), text("gone")].concat();
    let properties = [0x11, 0, 0, 0, random.u8(..3), 0x21, 0, 2, 0x22, 0, 1, 0x27, 0, 0, 0, random.u8(10..60)];
    match random.bool() {
        true => connect(id, clean | 0x0c, &will),
        false => connect_5(id, clean | 0x24, &properties, &[block(&[0x18, 0, 0, 0, 1]), will].concat()),
    }
}

fn any_packet(random: &mut fastrand::Rng, is_5: bool) -> Vec<u8> {
    let id = random.u8(1..6);
    let qos = random.u8(..3);
    let retain = random.u8(..2);
    let filter = text(random.choice(["t/#", "t/+", "+/a", "$share/g/#", "$share/h/t/a"]).unwrap());
    let topic = random.choice(["t/a", "t/b"]).unwrap();
    let publish_id = u16::from(id * qos.min(1));
    let properties = [&[2, 0, 0, 0, 1, 0x23, 0, id, 0x26][..], &text("k"), &text("v")].concat();
    let in_5 = |properties| if is_5 { block(properties) } else { Vec::new() };
    match random.u8(..8) {
        0 => packet(0x82, &[&[0, id], &in_5(&[0x0b, 9]), &filter, &[qos]]),
        1 => packet(0xa2, &[&[0, id], &in_5(&[]), &filter]),
        2 | 3 => packet(random.choice([0x40, 0x50, 0x62, 0x70]).unwrap(), &[&[0, id]]),
        _ if is_5 => publish_5(qos << 1 | retain, topic, publish_id, &properties, "x"),
        _ => publish(qos << 1 | retain, topic, publish_id, "x"),
    }
}

#[test]
fn damaged_conversations_cause_no_panic_and_leak_nothing() {
    let mut random = fastrand::Rng::with_seed(11);
    let config = crate::BrokerConfig { offline_queue_bytes: 1_000, offline_sessions: 2, ..Default::default() };
    let mut state = State::new(config, 100, Default::default());
    let mut peers = Vec::new();
    for _ in 0..60_000 {
        state.accounting.now += random.i64(0..50);
        state.accounting.wakeups.clear();
        if peers.len() < 3 {
            let bytes = any_connect(&mut random);
            if let Ok(connect) = decode::connect(&mutated(&mut random, bytes[2..].into())) {
                let connected = state.connect(&connect, Endpoint::NOWHERE, None);
                peers.extend(connected.map(|peer| (peer, connect.version == Version::V5)));
            }
            continue;
        }
        let index = random.usize(..peers.len());
        let (peer, is_5) = &mut peers[index];
        let bytes = any_packet(&mut random, *is_5);
        let mut output = Chunk::default();
        if let Flow::Close(_) = state.turn(peer, &mut &mutated(&mut random, bytes)[..], &mut output) {
            peers.swap_remove(index);
        }
        let mut rest = &output.packets[..];
        while let Some(header) = decode::header(rest).unwrap() {
            rest = &rest[header.end..];
        }
        assert!(rest.is_empty());
    }
    state.disconnect_all();
    state.accounting.now = i64::MAX;
    assert_eq!(state.run_timers(), None);
    let stats = state.stats();
    assert!(stats.sent > 1_000 && stats.protocol_errors > 1_000, "{stats:?}");
    assert_eq!((stats.clients, stats.offline_sessions, stats.subscriptions, stats.queued_bytes), (0, 0, 0, 0));
    assert!(state.sessions.is_empty() && state.session_ids.is_empty() && state.router.groups.is_empty());
}
