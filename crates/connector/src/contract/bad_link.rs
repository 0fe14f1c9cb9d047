//! A sink under the delivery policy, behind a relay that stalls, cuts, throttles and refuses at random.

use std::collections::BTreeSet;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, Row, StateWriter, Value};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::relay::Condition;
use super::traffic::Reader;
use super::{Contract, Relay, soon, until};
use crate::Transport;
use crate::delivery::in_memory::MemoryOutbox;
use crate::delivery::{DeliverySettings, TimedMessage, TimedMessages};

const ROUND_MESSAGES: i64 = 30;
/// One message in so many is at fault.
const BAD_EVERY: i64 = 47;

/// Each is what a link goes through before it is clear again. A test has each twice, in a random order.
const TROUBLES: &[&[Condition]] = &[
    &[Condition::Stalled],
    &[Condition::Stalled, Condition::Cut],
    &[Condition::AnswersStalled, Condition::Cut],
    &[Condition::Throttled],
    &[Condition::Throttled, Condition::Cut],
    &[Condition::Cut, Condition::Refusing],
];

/// How to make a message that a sink's receiver will never take.
#[derive(Clone, Copy, Debug)]
pub enum BadMessage {
    /// The receiver takes anything.
    Impossible,
    /// One for this destination.
    Destination(&'static str),
    /// One that is not JSON, or a row whose `n` is no number.
    Payload,
}

/// Makes the messages `{"n": …}` of a test.
struct Messages {
    destination: String,
    holds_rows: bool,
    wants_ids: bool,
    bad: BadMessage,
}

impl Messages {
    fn is_bad(&self, n: i64) -> bool {
        n > 0 && n % BAD_EVERY == 0 && !matches!(self.bad, BadMessage::Impossible)
    }

    fn payload(&self, n: i64) -> Vec<u8> {
        let is_garbage = self.is_bad(n) && matches!(self.bad, BadMessage::Payload);
        if !self.holds_rows {
            return if is_garbage { format!("{{not {n}") } else { format!(r#"{{"n":{n}}}"#) }.into_bytes();
        }
        let value = if is_garbage { Value::from(format!("not {n}")) } else { Value::Int(n) };
        let mut into = StateWriter::default();
        into.put(&Row::from_pairs([("n", value)]));
        into.into_bytes()
    }

    fn numbered(&self, numbers: impl Iterator<Item = i64>) -> TimedMessages {
        let mut messages = TimedMessages::default();
        for n in numbers {
            let destination = match self.bad {
                BadMessage::Destination(bad) if self.is_bad(n) => bad,
                _ => &self.destination,
            };
            let id = if self.wants_ids { n.to_string() } else { String::new() };
            let encoded = EncodedMessage { destination, attributes: &id, payload: &self.payload(n) };
            messages.push(TimedMessage { encoded, arrival: 1 });
        }
        messages
    }
}

impl Contract<'_> {
    /// The sink goes through the relay, and the source does not. Panics unless every message arrives, in order but for
    /// the policy's probes, or is set aside, and the counts add up.
    pub async fn check_bad_link(self, seed: u64, bad: BadMessage) {
        let (Some(source), Some(end), Some(relay)) = (&self.source, &self.sink, &self.relay) else {
            panic!("a bad link needs a source, a sink and a relay");
        };
        let reader = Reader::open(&*self.make_source(source, &mut source.props()).unwrap());
        let sink = self.make_sink(end, &mut end.props()).unwrap();
        let mut transport = sink.open(Default::default());
        self.registry.all().for_each(|connector| connector.begin());
        let messages = Messages {
            destination: end.datasource.to_owned(),
            holds_rows: sink.stores_rows(),
            wants_ids: sink.wants_ids(),
            bad,
        };
        soon("the source listens", warm_up(&messages, &mut *transport, &reader)).await;

        let mut outbox = MemoryOutbox::new(DeliverySettings::default(), Clock::Wall);
        let (batches, queued) = mpsc::unbounded_channel();
        let troubles = make_trouble(seed, relay, &messages, &reader, batches);
        let (total, ()) = tokio::join!(troubles, deliver_all(&mut outbox, &mut *transport, queued));
        let numbers_of = |payloads: &[Vec<u8>]| {
            BTreeSet::from_iter((1..=total).filter(|&n| payloads.contains(&messages.payload(n))))
        };
        let set_aside = numbers_of(&outbox.storage.set_aside);
        let has_all = || {
            let arrived = BTreeSet::from_iter(reader.numbers());
            (1..=total).all(|n| arrived.contains(&n) || set_aside.contains(&n))
        };
        until("every message has arrived or is set aside", has_all).await;

        assert_eq!(outbox.waiting(), 0, "seed {seed}");
        assert_eq!(outbox.storage.set_aside.len(), set_aside.len(), "seed {seed}: one is set aside twice");
        assert_eq!(outbox.storage.sent + set_aside.len(), total as usize, "seed {seed}");
        let probes = numbers_of(&outbox.probes);
        let bad = BTreeSet::from_iter((1..=total).filter(|&n| messages.is_bad(n)));
        assert!(set_aside.is_superset(&bad), "seed {seed}: {set_aside:?}");
        assert!(set_aside.len() <= bad.len() + probes.len(), "seed {seed}: blamed without a probe: {set_aside:?}");
        let mut seen = probes;
        let firsts = Vec::from_iter(reader.numbers().into_iter().filter(|&n| n > 0 && seen.insert(n)));
        assert!(firsts.is_sorted(), "seed {seed}: {firsts:?}");

        soon("the sink closes", transport.close()).await;
        soon("the source closes", reader.close()).await;
    }
}

/// Sends numbers below 1 until one has arrived.
async fn warm_up(messages: &Messages, transport: &mut dyn Transport, reader: &Reader) {
    let mut outbox = MemoryOutbox::new(DeliverySettings::default(), Clock::Wall);
    for n in (i64::MIN..0).rev() {
        outbox.storage.backlog.push_back(messages.numbered([n].into_iter()));
        while outbox.step(transport).await {}
        sleep(Duration::from_millis(20)).await;
        if reader.rows() > 0 {
            return;
        }
    }
}

/// Queues messages while the link goes through each trouble. Returns how many.
async fn make_trouble(
    seed: u64,
    relay: &Relay,
    messages: &Messages,
    reader: &Reader,
    batches: mpsc::UnboundedSender<TimedMessages>,
) -> i64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut troubles = [TROUBLES, TROUBLES].concat();
    random.shuffle(&mut troubles);
    let mut total = 0;
    for trouble in troubles {
        for &condition in trouble {
            relay.set(condition);
            batches.send(messages.numbered(total + 1..=total + ROUND_MESSAGES)).unwrap();
            total += ROUND_MESSAGES;
            sleep(Duration::from_millis(random.u64(5..150))).await;
        }
        relay.set(Condition::Clear);
        // The next trouble is to meet a link that works, and not a sink that is still pausing.
        let reached = reader.greatest();
        until("the link recovers", || reader.greatest() > reached || reached >= total - 1).await;
    }
    total
}

async fn deliver_all(
    outbox: &mut MemoryOutbox,
    transport: &mut dyn Transport,
    mut queued: mpsc::UnboundedReceiver<TimedMessages>,
) {
    while let Some(batch) = queued.recv().await {
        outbox.storage.backlog.push_back(batch);
        while soon("a delivery ends", outbox.step(transport)).await {
            outbox.storage.backlog.extend(std::iter::from_fn(|| queued.try_recv().ok()));
        }
    }
}
