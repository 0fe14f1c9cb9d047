//! Plays a script against the broker's state, as its connections and its listener would, with no socket.
//!
//! The first byte chooses tight limits if it is odd. Steps follow, with `|` between them. A step is a
//! letter, a number (which for the first five is one of four clients), and perhaps bytes.
//!
//! | step | what happens |
//! |---|---|
//! | `p`, `q` | The client sends a packet, without its length. After `p` it reads what waits for it |
//! | `r` | It sends bytes as they are, and reads |
//! | `a`, `x` | It acknowledges what it has read; its connection breaks |
//! | `t` | So many seconds pass |
//! | `l`, `d` | A rule publishes to a topic; the rules take what waits for them |
//! | `k`, `K` | The broker restarts; it restarts with that record of its journal lost |
//! | `s` | It stops reading or, if the number is odd, begins to close |

mod checks;
mod client;

use std::num::NonZeroU16;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::settings::Limits;
use brooklet_core::topic::TopicFilter;
use brooklet_store::Store;
use futures_util::FutureExt;

use self::client::{Client, framed};
use super::journal::LOG_NAME;
use super::state::{Phase, State};
use super::{Broker, BrokerConfig, DurableSubscription, Message, Messages, Subscription};

const MAX_STEPS: usize = 64;

struct Rig {
    is_tight: bool,
    store: Store,
    clock: Clock,
    broker: Broker,
    clients: [Client; 4],
    stream: Subscription,
    durable: DurableSubscription,
    /// A session may have lost a part of its story.
    is_damaged: bool,
}

/// Returns how many messages reached a client or a rule.
pub fn play(input: &[u8]) -> usize {
    let Some((settings, script)) = input.split_first() else { return 0 };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(tokio::task::unconstrained(async {
        let mut rig = Rig::open(settings & 1 == 1, Store::in_memory(), Clock::virtual_from(0), false).await;
        let mut delivered = 0;
        for step in script.split(|&byte| byte == b'|').take(MAX_STEPS).chain([&b"d0"[..], b"k0"]) {
            let [letter, number, ref bytes @ ..] = *step else { continue };
            delivered += rig.step(letter, number, bytes).await;
            rig.broker.with(|state| {
                state.run_timers();
                checks::bookkeeping(state);
            });
        }
        delivered
    }))
}

fn settings(is_tight: bool) -> (BrokerConfig, Limits) {
    let tight = BrokerConfig {
        clients: 3,
        offline_sessions: 2,
        subscriptions_per_client: 3,
        retained_bytes: 600,
        client_queue_bytes: 800,
        offline_queue_bytes: 500,
        total_queue_bytes: 1000,
        stream_queue_bytes: 100,
        in_flight: NonZeroU16::new(2).unwrap(),
        topic_aliases: 2,
        keep_alive_seconds: 5,
        ..BrokerConfig::default()
    };
    match is_tight {
        true => (tight, Limits { payload_bytes: 32, log_bytes: 1000, ..Limits::default() }),
        false => Default::default(),
    }
}

impl Rig {
    async fn open(is_tight: bool, store: Store, clock: Clock, is_damaged: bool) -> Self {
        let (config, limits) = settings(is_tight);
        let broker = Broker::open(config, &limits, &store, clock).unwrap();
        let stream = broker.subscribe(&[TopicFilter::parse("s/#").unwrap()]);
        let (durable, mut backlog) = broker.subscribe_durably("d", &[TopicFilter::parse("d/+").unwrap()], None);
        let mut losses = Vec::new();
        while backlog.next(&mut Messages::default(), &mut losses).await.unwrap() {}
        assert!(is_damaged || losses.is_empty(), "{losses:?}");
        Self { is_tight, store, clock, broker, clients: Default::default(), stream, durable, is_damaged }
    }

    async fn step(&mut self, letter: u8, number: u8, bytes: &[u8]) -> usize {
        let broker = &self.broker;
        let client = &mut self.clients[usize::from(number % 4)];
        match letter {
            b'p' => return client.send(broker, &framed(bytes), true),
            b'q' => return client.send(broker, &framed(bytes), false),
            b'r' => return client.send(broker, bytes, true),
            b'a' => return client.acknowledge(broker),
            b'x' => client.hang_up(broker),
            b't' => tokio::time::advance(Duration::from_secs(number.into())).await,
            b'l' => {
                let topic = String::from_utf8_lossy(bytes);
                let payload = vec![7; usize::from(number >> 3).pow(3)];
                let qos = number & 3;
                let retain = number & 4 != 0;
                let message = Message { topic: &topic, payload: &payload, qos, retain, ..Message::default() };
                _ = broker.publish(&mut 0, 1, |_| message).now_or_never();
            }
            b'd' => {
                let (mut plain, mut logged) = Default::default();
                self.stream.recv(&mut plain).now_or_never();
                self.durable.recv(&mut logged).now_or_never();
                logged.marks().last().inspect(|(_, position)| self.durable.commit(*position));
                return plain.iter().chain(logged.iter()).count();
            }
            b'k' => self.restart(None).await,
            b'K' => self.restart(Some(number.into())).await,
            b's' if number & 1 == 1 => broker.with(State::begin_closing),
            b's' => broker.with(|state| state.phase = state.phase.max(Phase::Deaf)),
            _ => {}
        }
        0
    }

    /// On a copy of the journal, so that the old broker's last acts reach nothing.
    async fn restart(&mut self, lost: Option<usize>) {
        self.broker.sync().unwrap();
        let before = self.broker.with(|state| checks::lasting(state));
        self.store = Store::in_memory();
        let copy = self.store.log(LOG_NAME, u64::MAX).unwrap();
        let mut reader = self.broker.shared.log.reader(0);
        let mut index = 0;
        while let Some(records) = Some(reader.read().unwrap()).filter(|records| !records.is_empty()) {
            for record in records.iter().flatten() {
                if lost != Some(index) {
                    copy.set_end(record.first).unwrap();
                    copy.append(record.time, record.count, record.payload);
                }
                index += 1;
            }
        }
        copy.set_end(reader.position()).unwrap();
        let is_damaged = self.is_damaged || lost.is_some_and(|lost| lost < index);
        *self = Self::open(self.is_tight, self.store.clone(), self.clock, is_damaged).await;
        let after = self.broker.with(|state| checks::lasting(state));
        // Those that were connected are now away, and may be too many.
        if !is_damaged && self.broker.stats().evicted_sessions == 0 {
            assert_eq!(before, after, "a restart changes what the broker keeps");
        }
    }
}
