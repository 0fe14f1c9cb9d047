//! The sending side against brokers that are played by the tests, with time that only they move.

use std::time::Duration;

use brooklet_connector::DeliveryProgress;
use brooklet_core::data::{EncodedMessage, EncodedMessages};
use brooklet_core::settings::Props;
use futures_util::FutureExt;
use serde_json::{Value as Json, json};

use super::*;
use DeliveryErrorKind::{Busy, Failed, Unreachable};

const STEP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Packet {
    Publish { id: u16, number: usize },
    Release(u16),
    Ping,
}

/// A connection's sending side, and its clock.
struct Rig {
    outbound: Outbound,
    output: Output,
    now: Instant,
    last_heard: Instant,
}

/// A sink's messages, each of which is its number, and how far they have got.
struct Delivery {
    sink: MemberId,
    messages: EncodedMessages,
    progress: DeliveryProgress,
    job: Option<Arc<Job>>,
}

impl Delivery {
    fn new(sink: MemberId, numbers: impl IntoIterator<Item = usize>) -> Self {
        let mut messages = EncodedMessages::default();
        for number in numbers {
            messages.push(EncodedMessage { payload: number.to_string().as_bytes(), ..EncodedMessage::default() });
        }
        Self { sink, messages, progress: DeliveryProgress::default(), job: None }
    }

    /// `None` while it goes on.
    fn outcome(&mut self) -> Option<Result<(), DeliveryErrorKind>> {
        let outcome = self.job.as_ref()?.outcome().now_or_never()?;
        self.job.take()?.close(&mut self.progress);
        Some(outcome.map_err(|error| error.kind))
    }
}

impl Rig {
    fn new() -> Self {
        let now = Instant::now();
        let mut outbound = Outbound::new(Version::V3);
        outbound.connected(ServerLimits::default(), now);
        Self { outbound, output: Output::new(Version::V3), now, last_heard: now }
    }

    fn add_sink(&mut self, sink: MemberId, own: Json) -> Arc<Connectivity> {
        let mut props = Props::new(own.as_object().unwrap());
        props.set("topic", "t".into());
        let connectivity = Arc::<Connectivity>::default();
        self.outbound.join(sink, Publishing::take(&mut props, 1).unwrap().into(), connectivity.clone());
        connectivity
    }

    fn with_sink(own: Json) -> Self {
        let mut rig = Self::new();
        rig.add_sink(0, own);
        rig
    }

    fn offer(&mut self, delivery: &mut Delivery) {
        let job = Arc::new(Job::new(delivery.messages.clone(), delivery.progress.settled));
        self.outbound.submit(delivery.sink, job.clone(), self.now);
        delivery.job = Some(job);
    }

    fn start(&mut self, sink: MemberId, numbers: impl IntoIterator<Item = usize>) -> Delivery {
        let mut delivery = Delivery::new(sink, numbers);
        self.offer(&mut delivery);
        delivery
    }

    /// What has been written since the last call.
    fn sent(&mut self) -> Vec<Packet> {
        self.outbound.pump(&mut self.output, self.now);
        let mut packets = Vec::new();
        while let [first, length, rest @ ..] = self.output.waiting() {
            let size = usize::from(*length);
            packets.push(match (first >> 4, &rest[..size]) {
                (3, [0, 1, b't', high, low, digits @ ..]) => Packet::Publish {
                    id: u16::from_be_bytes([*high, *low]),
                    number: str::from_utf8(digits).unwrap().parse().unwrap(),
                },
                (6, [high, low]) => Packet::Release(u16::from_be_bytes([*high, *low])),
                (12, []) => Packet::Ping,
                other => panic!("{other:?}"),
            });
            self.output.advance(2 + size);
        }
        packets
    }

    /// Checks that just these messages have been published, and returns their ids.
    #[track_caller]
    fn published<const N: usize>(&mut self, numbers: [usize; N]) -> [u16; N] {
        let unpack = |packet| match packet {
            Packet::Publish { id, number } => (id, number),
            other => panic!("{other:?}"),
        };
        let (ids, sent): (Vec<_>, Vec<_>) = self.sent().into_iter().map(unpack).unzip();
        assert_eq!(sent, numbers);
        ids.try_into().unwrap()
    }

    fn answer(&mut self, kind: Ack, id: u16, code: u8) {
        self.last_heard = self.now;
        self.outbound.on_ack(kind, id, Reason(code), &mut self.output, self.now);
    }

    fn pong(&mut self) {
        self.last_heard = self.now;
        self.outbound.on_pong(self.output.pings, self.now);
    }

    fn reconnect(&mut self, error: LinkError, has_session: bool) {
        self.outbound.disconnected(&error, "it ended", self.output.written, self.now);
        self.output = Output::new(Version::V3);
        self.outbound.connected(ServerLimits { has_session, ..ServerLimits::default() }, self.now);
    }

    fn step(&mut self) -> Result<(), LinkError> {
        self.now += STEP;
        self.outbound.on_deadline(&mut self.output, self.last_heard, self.now)
    }

    /// Delivers as the engine does to a broker that answers pings, and acknowledges what `takes` picks.
    /// Returns how many connections were given up.
    fn run(&mut self, delivery: &mut Delivery, mut takes: impl FnMut(usize, Instant) -> bool) -> usize {
        let mut given_up = 0;
        loop {
            for packet in self.sent() {
                match packet {
                    Packet::Publish { id, number } if takes(number, self.now) => self.answer(Ack::Accepted, id, 0),
                    Packet::Ping => self.pong(),
                    _ => {}
                }
            }
            if let Err(error) = self.step() {
                self.reconnect(error, false);
                given_up += 1;
            }
            match delivery.outcome() {
                Some(Ok(())) => return given_up,
                Some(Err(_)) => self.offer(delivery),
                None => {}
            }
        }
    }
}

#[test]
fn only_a_message_that_is_itself_at_fault_is_rejected() {
    for (code, outcome, settled, rejected) in [
        (0x00, Ok(()), 1, 0),
        (0x10, Ok(()), 1, 0),
        (0x90, Ok(()), 1, 1),
        (0x95, Ok(()), 1, 1),
        (0x99, Ok(()), 1, 1),
        (0x80, Err(Failed), 0, 0),
        (0x83, Err(Failed), 0, 0),
        (0x87, Err(Failed), 0, 0),
        (0x97, Err(Busy), 0, 0),
    ] {
        let mut rig = Rig::with_sink(json!({}));
        let mut delivery = rig.start(0, [1]);
        let [id] = rig.published([1]);
        assert_eq!(delivery.outcome(), None);
        rig.answer(Ack::Accepted, id, code);
        assert_eq!(delivery.outcome(), Some(outcome), "{code:#x}");
        assert_eq!((delivery.progress.settled, delivery.progress.rejected.len()), (settled, rejected), "{code:#x}");
    }
}

#[test]
fn messages_that_overtook_a_refused_one_follow_it_again() {
    let mut rig = Rig::with_sink(json!({}));
    let mut delivery = rig.start(0, 1..=3);
    for (id, code) in rig.published([1, 2, 3]).into_iter().zip([0, 0x80, 0]) {
        rig.answer(Ack::Accepted, id, code);
    }
    assert_eq!((delivery.outcome(), delivery.progress.settled), (Some(Err(Failed)), 1));
    rig.offer(&mut delivery);
    rig.published([2, 3]);
}

#[test]
fn qos_2_goes_one_at_a_time_on_a_connection_unless_max_inflight_says_otherwise() {
    let mut rig = Rig::with_sink(json!({"qos": 2}));
    rig.add_sink(1, json!({"qos": 2}));
    rig.add_sink(2, json!({"maxInflight": 2}));
    let _deliveries = [rig.start(0, [1, 2]), rig.start(1, [11]), rig.start(2, 21..30)];
    let [id, ..] = rig.published([1, 21, 22]);
    rig.answer(Ack::Received, id, 0);
    assert_eq!(rig.sent(), [Packet::Release(id)]);
    rig.answer(Ack::Completed, id, 0);
    rig.published([11]);

    let mut rig = Rig::with_sink(json!({"qos": 2, "maxInflight": 3}));
    let _delivery = rig.start(0, 1..9);
    rig.published([1, 2, 3]);
}

#[test]
fn a_released_message_is_published_again_only_if_the_session_is_gone() {
    for has_session in [false, true] {
        let mut rig = Rig::with_sink(json!({"qos": 2}));
        let mut delivery = rig.start(0, [1]);
        let [id] = rig.published([1]);
        rig.answer(Ack::Received, id, 0);
        rig.reconnect(LinkError::Closed, has_session);
        assert_eq!((delivery.outcome(), delivery.progress.settled), (Some(Err(Failed)), 0));
        rig.offer(&mut delivery);
        if has_session {
            assert_eq!(rig.sent(), [Packet::Release(id)]);
        } else {
            rig.published([1]);
        }
    }
}

#[test]
fn a_hang_up_counts_only_against_the_sink_whose_message_was_alone_in_flight() {
    let mut rig = Rig::with_sink(json!({}));
    rig.add_sink(1, json!({}));
    let mut innocent = rig.start(0, [1]);
    let mut guilty = rig.start(1, [66, 67]);
    rig.published([1, 66, 67]);
    rig.reconnect(LinkError::Closed, false);
    assert_eq!([innocent.outcome(), guilty.outcome()], [Some(Err(Unreachable)); 2]);

    rig.offer(&mut innocent);
    rig.offer(&mut guilty);
    let [id] = rig.published([1]);
    rig.answer(Ack::Accepted, id, 0);
    rig.published([66]);
    rig.reconnect(LinkError::Closed, false);
    assert_eq!([innocent.outcome(), guilty.outcome()], [Some(Ok(())), Some(Err(Failed))]);

    // Nothing goes out that has not been offered again, so a probe is not held up.
    let _probe = rig.start(1, [67]);
    rig.published([67]);
}

#[test]
fn a_disconnect_that_blames_a_message_rejects_it_once_it_is_alone() {
    let too_large = || LinkError::Disconnected(Reason(0x95));
    let mut rig = Rig::with_sink(json!({}));
    let mut delivery = rig.start(0, [1, 2]);
    rig.published([1, 2]);
    rig.reconnect(too_large(), false);
    assert_eq!((delivery.outcome(), delivery.progress.settled), (Some(Err(Failed)), 0));
    rig.offer(&mut delivery);
    rig.published([1]);
    rig.reconnect(too_large(), false);
    assert_eq!((delivery.outcome(), delivery.progress.rejected[0].index), (Some(Err(Unreachable)), 0));
}

#[test]
fn a_stalled_link_and_a_missing_acknowledgement_are_noticed_in_seconds() {
    for (answers_pings, seconds, kind) in [(true, 4, Failed), (false, 10, Unreachable)] {
        let mut rig = Rig::with_sink(json!({}));
        let start = rig.now;
        let mut delivery = rig.start(0, [1]);
        let error = loop {
            if rig.sent().contains(&Packet::Ping) && answers_pings {
                rig.pong();
            }
            if let Err(error) = rig.step() {
                break error;
            }
        };
        rig.reconnect(error, false);
        assert_eq!(((rig.now - start).as_secs(), delivery.outcome()), (seconds, Some(Err(kind))));
    }
}

#[test]
fn a_broker_that_is_always_slow_to_acknowledge_is_soon_waited_for() {
    const DELAY: Duration = Duration::from_secs(6);
    let mut rig = Rig::with_sink(json!({"maxInflight": 1}));
    let mut delivery = rig.start(0, 0..20);
    let mut owed = None;
    let mut given_up = 0;
    while delivery.progress.settled < 20 {
        for packet in rig.sent() {
            match packet {
                Packet::Publish { id, .. } => owed = Some((id, rig.now + DELAY)),
                _ => rig.pong(),
            }
        }
        if let Some((id, _)) = owed.take_if(|(_, due)| *due <= rig.now) {
            rig.answer(Ack::Accepted, id, 0);
        }
        if let Err(error) = rig.step() {
            rig.reconnect(error, false);
            given_up += 1;
            assert_eq!(given_up, 1);
        }
        if let Some(Err(_)) = delivery.outcome() {
            rig.offer(&mut delivery);
        }
    }
}

#[test]
fn the_pace_adapts_to_a_broker_that_discards_what_is_past_its_rate() {
    for (rate, burst) in [(100.0, 100.0), (5.0, 5.0), (20.0, 500.0), (300.0, 30.0)] {
        let count = (300.0 * rate) as usize;
        let mut rig = Rig::with_sink(json!({}));
        let start = rig.now;
        let mut delivery = rig.start(0, 0..count);
        let mut taken = HashSet::default();
        let mut tokens: f64 = burst;
        let mut last = start;
        let given_up = rig.run(&mut delivery, |number, now| {
            tokens = (tokens + rate * (now - std::mem::replace(&mut last, now)).as_secs_f64()).min(burst);
            let has_token = tokens >= 1.0;
            if has_token {
                tokens -= 1.0;
                taken.insert(number);
            }
            has_token
        });
        let seconds = (rig.now - start).as_secs();
        assert_eq!(taken.len(), count);
        assert!(seconds < 450 && given_up < 15, "at {rate} a second: {seconds} s, {given_up} reconnects");
    }
}

#[test]
fn one_spell_of_discarding_does_not_slow_a_backlog_for_long() {
    let mut rig = Rig::with_sink(json!({}));
    let start = rig.now;
    let mut delivery = rig.start(0, 0..20_000);
    rig.run(&mut delivery, |number, now| number < 3 || now - start > Duration::from_secs(3));
    assert!(rig.now - start < Duration::from_secs(20), "{:?}", rig.now - start);
}
