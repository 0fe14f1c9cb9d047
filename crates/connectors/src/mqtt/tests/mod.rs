//! The connector against the built-in broker, our broker by its socket, Mosquitto and scripted peers.
//!
//! That something did *not* arrive is shown by a later message arriving in its place.

mod behaviour;
mod durable;
mod faults;
#[path = "../../../../../tests/integration/mosquitto.rs"]
mod mosquitto;
mod outages;
mod settings;
mod tls;
mod transports;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brooklet_broker::{Broker, BrokerConfig};
use brooklet_codec::Decoding;
use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, EncodedMessage, EncodedMessages, Entry, Event, Schema};
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_store::Store;
use serde_json::{Value as Json, json};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};

use super::{DefaultBroker, Mqtt, Reading};
use brooklet_connector::{
    BoxFuture, Connectivity, ConnectivityState, DeliveryProgress, OpenSource, Outlet, Source, SourceError,
    SourceOffset, Transport,
};

/// Turns a test that would hang into one that fails.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

/// A link has no way to announce a change.
async fn until(connectivity: &Connectivity, state: ConnectivityState) {
    let mut polls = tokio::time::interval(Duration::from_millis(2));
    soon(async {
        while connectivity.state() != state {
            polls.tick().await;
        }
    })
    .await;
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn new_broker() -> Broker {
    Broker::new(BrokerConfig::default(), &Limits::default())
}

async fn serve_broker() -> (Broker, SocketAddr) {
    let broker = new_broker();
    let (listener, address) = listen().await;
    broker.serve(listener);
    (broker, address)
}

fn encoded_messages<P: AsRef<[u8]>>(messages: impl IntoIterator<Item = (&'static str, P)>) -> EncodedMessages {
    let mut encoded_messages = EncodedMessages::default();
    for (destination, payload) in messages {
        encoded_messages.push(EncodedMessage { destination, attributes: "", payload: payload.as_ref() });
    }
    encoded_messages
}

fn numbered(topic: &'static str, numbers: impl IntoIterator<Item = i64>) -> EncodedMessages {
    encoded_messages(numbers.into_iter().map(|n| (topic, json!({ "n": n }).to_string())))
}

/// One engine's connector, with properties that all its streams and sinks have.
struct Gateway {
    mqtt: Mqtt,
    default_broker: DefaultBroker,
    common: Json,
}

impl Gateway {
    fn new(default_broker: DefaultBroker, common: Json) -> Self {
        Self::on(Store::in_memory(), default_broker, common)
    }

    fn on(store: Store, default_broker: DefaultBroker, common: Json) -> Self {
        Self {
            mqtt: Mqtt::new(default_broker.clone(), store, Clock::Wall, &Limits::default()).unwrap(),
            default_broker,
            common,
        }
    }

    fn at(port: u16, common: Json) -> Self {
        Self::new(DefaultBroker::Outside(format!("tcp://127.0.0.1:{port}")), common)
    }

    fn props(&self, own: Json) -> Props {
        let mut props = Props::new(self.common.as_object().unwrap());
        props.overlay(own.as_object().unwrap());
        props
    }

    fn source(&self, datasource: &str, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let decoding = Decoding::new("json", None, &Schema::default(), props, &Limits::default())?;
        self.mqtt.source_for(Reading::take(datasource, decoding, self.mqtt.clock, props)?, props)
    }

    fn open(&self, datasource: &str, own: Json) -> Stream {
        let (outlet, rows) = Rows::new();
        let connectivity = Arc::new(Connectivity::default());
        let open = self.source(datasource, &mut self.props(own)).unwrap().open(outlet, connectivity.clone(), None);
        Stream { open, connectivity, rows }
    }

    async fn stream(&self, datasource: &str, own: Json) -> Stream {
        let mut stream = self.open(datasource, own);
        stream.rows.caught_up().await;
        stream
    }

    /// Each encoded message names its own topic, unless `own` fixes one.
    fn sink(&self, own: Json) -> Publisher {
        let mut props = self.props(json!({"topic": "{{.topic}}", "qos": 1}));
        props.overlay(own.as_object().unwrap());
        let connectivity = Arc::new(Connectivity::default());
        Publisher { transport: self.mqtt.sink_for(&mut props).unwrap().open(connectivity.clone()), connectivity }
    }

    /// Publishes as another client of the same broker would.
    async fn publish_with(&self, own: Json, encoded_messages: EncodedMessages) {
        let mut device = Self::new(self.default_broker.clone(), json!({})).sink(own);
        assert_eq!(device.deliver(&encoded_messages).await, [""; 0]);
        soon(device.transport.close()).await;
    }

    async fn publish(&self, topic: &'static str, numbers: impl IntoIterator<Item = i64>) {
        self.publish_with(json!({}), numbered(topic, numbers)).await;
    }
}

struct Publisher {
    transport: Box<dyn Transport>,
    connectivity: Arc<Connectivity>,
}

impl Publisher {
    /// Tries again as the engine does, and returns the rejections.
    async fn deliver(&mut self, encoded_messages: &EncodedMessages) -> Vec<String> {
        let mut progress = DeliveryProgress::default();
        let mut retries = tokio::time::interval(Duration::from_millis(5));
        soon(async {
            while self.transport.deliver(encoded_messages, &mut progress).await.is_err() {
                retries.tick().await;
            }
        })
        .await;
        assert_eq!(progress.settled, encoded_messages.len());
        progress.rejected.iter().map(ToString::to_string).collect()
    }
}

struct Stream {
    open: Box<dyn OpenSource>,
    connectivity: Arc<Connectivity>,
    rows: Rows,
}

impl Stream {
    async fn close(self) {
        soon(self.open.close()).await;
    }
}

#[derive(Debug)]
enum Seen {
    Row { event: Event, hops: u8 },
    Fault(String),
    End,
}

struct Collector {
    seen: mpsc::UnboundedSender<Seen>,
    has_caught_up: watch::Sender<bool>,
    offset: watch::Sender<Option<SourceOffset>>,
    /// A test takes its one permit to play a busy rule.
    gate: Arc<Semaphore>,
}

impl Outlet for Collector {
    fn send(&self, batch: Batch) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let _turn = self.gate.acquire().await;
            for entry in batch.entries() {
                self.seen
                    .send(match entry {
                        Entry::Row { event, .. } => Seen::Row { event: event.to_event(), hops: batch.hops },
                        Entry::Fault(error) => Seen::Fault(error.to_string()),
                        other => panic!("{other:?}"),
                    })
                    .ok();
            }
        })
    }

    fn send_marked(&self, batch: Batch, after: SourceOffset) -> BoxFuture<'_, ()> {
        self.offset.send_replace(Some(after));
        self.send(batch)
    }

    fn caught_up(&self) {
        self.has_caught_up.send_replace(true);
    }

    fn end(&self, outcome: Result<(), SourceError>) {
        outcome.unwrap();
        self.seen.send(Seen::End).ok();
    }
}

struct Rows {
    seen: mpsc::UnboundedReceiver<Seen>,
    has_caught_up: watch::Receiver<bool>,
    offset: watch::Receiver<Option<SourceOffset>>,
    gate: Arc<Semaphore>,
}

impl Rows {
    fn new() -> (Arc<dyn Outlet>, Self) {
        let (sender, seen) = mpsc::unbounded_channel();
        let (reporter, has_caught_up) = watch::channel(false);
        let (marker, offset) = watch::channel(None);
        let gate = Arc::new(Semaphore::new(1));
        (
            Arc::new(Collector { seen: sender, has_caught_up: reporter, offset: marker, gate: gate.clone() }),
            Self { seen, has_caught_up, offset, gate },
        )
    }

    async fn caught_up(&mut self) {
        soon(self.has_caught_up.wait_for(|it| *it)).await.unwrap();
    }

    async fn next(&mut self) -> Seen {
        soon(self.seen.recv()).await.expect("the source has gone")
    }

    async fn event(&mut self) -> Event {
        match self.next().await {
            Seen::Row { event, .. } => event,
            other => panic!("expected a row, not {other:?}"),
        }
    }

    async fn fault(&mut self) -> String {
        match self.next().await {
            Seen::Fault(reason) => reason,
            other => panic!("expected a fault, not {other:?}"),
        }
    }

    /// The next rows have these values of `n`.
    async fn check(&mut self, numbers: impl IntoIterator<Item = i64>) {
        for number in numbers {
            assert_eq!(self.event().await.row.get("n").unwrap().as_i64(), Some(number));
        }
    }
}
