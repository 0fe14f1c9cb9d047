//! Sinks that keep their messages instead of sending them.

use std::collections::BTreeSet;
use std::sync::Arc;

use brooklet_connector::rows::with_row;
use brooklet_connector::{
    Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport, row_in,
};
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactSort;
use brooklet_core::data::{EncodedMessage, EncodedMessages, Text, Timestamp};
use parking_lot::Mutex;

const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Sent {
    pub rule: Text,
    pub sink_type: Text,
    /// The topic, path or URL, for a sink that has one.
    pub destination: String,
    pub payload: Vec<u8>,
    time: Timestamp,
    /// Greater for a later action of the rule.
    serial: usize,
}

#[derive(Default)]
pub struct Capture(Mutex<Captured>);

#[derive(Default)]
struct Captured {
    messages: Vec<Sent>,
    bytes: usize,
    rules: BTreeSet<Text>,
    last_serial: usize,
}

impl Capture {
    /// In an order that does not depend on which rule happened to run first.
    pub fn take(&self) -> Option<Vec<Sent>> {
        let mut captured = self.0.lock();
        let mut messages = std::mem::take(&mut captured.messages);
        messages.compact_sort_by(|a, b| (a.time, &a.rule, a.serial).cmp(&(b.time, &b.rule, b.serial)));
        (captured.bytes <= MAX_BYTES).then_some(messages)
    }

    pub fn has_sink_of(&self, rule: &str) -> bool {
        self.0.lock().rules.contains(rule)
    }
}

pub struct CapturingSink {
    real: Arc<dyn Sink>,
    recorder: Recorder,
}

#[derive(Clone)]
struct Recorder {
    capture: Arc<Capture>,
    /// What all the sink's messages have in common.
    pattern: Sent,
    /// Set where the sink stores rows, which are then kept as JSON.
    has_rows: bool,
    clock: Clock,
}

impl CapturingSink {
    pub fn new(capture: &Arc<Capture>, rule: &str, sink_type: &str, real: Box<dyn Sink>, clock: Clock) -> Self {
        let mut captured = capture.0.lock();
        captured.rules.insert(rule.into());
        captured.last_serial += 1;
        let pattern = Sent {
            rule: rule.into(),
            sink_type: sink_type.into(),
            destination: real.addressing().destination.filter(|it| !it.contains("{{")).unwrap_or_default(),
            payload: Vec::new(),
            time: 0,
            serial: captured.last_serial,
        };
        let recorder = Recorder { capture: capture.clone(), pattern, has_rows: real.stores_rows(), clock };
        Self { recorder, real: real.into() }
    }
}

impl Sink for CapturingSink {
    fn addressing(&self) -> Addressing {
        self.real.addressing()
    }

    fn is_local(&self) -> bool {
        true
    }

    fn stores_rows(&self) -> bool {
        self.real.stores_rows()
    }

    fn writes_to_broker(&self) -> bool {
        self.real.writes_to_broker()
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        connectivity.up();
        let broker = self.writes_to_broker().then(|| self.real.open(connectivity));
        Box::new(Capturing { real: self.real.clone(), recorder: self.recorder.clone(), broker })
    }
}

struct Capturing {
    real: Arc<dyn Sink>,
    recorder: Recorder,
    /// A broker within the process gets the messages too, for the streams that read it.
    broker: Option<Box<dyn Transport>>,
}

impl Transport for Capturing {
    fn deliver<'a>(
        &'a mut self,
        encoded_messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            if let Some(broker) = &mut self.broker {
                broker.deliver(encoded_messages, progress).await?;
                encoded_messages.iter().for_each(|message| self.recorder.record(message));
                progress.settled = encoded_messages.len();
            }
            for message in encoded_messages.iter().skip(progress.settled) {
                let refusal = self.real.check(message).err();
                if refusal.is_none() {
                    self.recorder.record(message);
                }
                progress.settle(refusal.map(|reason| with_row(reason, message)));
            }
            Ok(())
        })
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.broker.map_or_else(|| Box::pin(async {}) as BoxFuture<'static, ()>, Transport::close)
    }
}

impl Recorder {
    fn record(&self, message: EncodedMessage<'_>) {
        let mut captured = self.capture.0.lock();
        let bytes = message.destination.len() + message.payload.len() + size_of::<Sent>();
        captured.bytes = captured.bytes.saturating_add(bytes);
        if captured.bytes > MAX_BYTES {
            return;
        }
        let mut sent = Sent { payload: message.payload.to_vec(), time: self.clock.now(), ..self.pattern.clone() };
        if let Some(Ok(row)) = self.has_rows.then(|| row_in(message)) {
            sent.payload = serde_json::Value::from(row.view().to_json()).to_string().into();
        }
        if !message.destination.is_empty() {
            sent.destination = message.destination.to_owned();
        }
        captured.messages.push(sent);
    }
}
