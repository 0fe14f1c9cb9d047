//! Streams and sinks of the built-in broker, which use no socket.
//!
//! Invariant: a stream's subscription stands when `open` returns.

use std::sync::Arc;

use brooklet_broker::{Broker, Message, Messages, Subscription};
use brooklet_core::data::{EncodedMessages, RowError};
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_store::StoreError;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::logged::{LogForwarder, OpenLogged};
use super::publishing::Publishing;
use super::reading::{Reader, Reading, fingerprint};
use brooklet_connector::{
    Addressing, BoxFuture, Capabilities, Connectivity, DeliveryError, DeliveryProgress, OpenSource, Outlet,
    Participant, Sink, Source, SourceOffset, Takeover, Transport,
};

/// A late reader, and the messages that were retained when it came.
pub struct RetainedDelivery(Arc<dyn Outlet>, Messages);

impl RetainedDelivery {
    pub async fn send(self, reader: &mut Reader) {
        let Self(late_subscriber, retained) = self;
        reader.send_retained(retained.iter().map(Ok), retained.len(), &*late_subscriber).await;
        late_subscriber.caught_up();
    }
}

/// Hands a stream's task its late readers.
pub struct RetainedSender {
    broker: Broker,
    filters: Vec<TopicFilter>,
    retained_deliveries: mpsc::UnboundedSender<RetainedDelivery>,
}

impl RetainedSender {
    pub fn new(broker: &Broker, filters: Vec<TopicFilter>) -> (Self, mpsc::UnboundedReceiver<RetainedDelivery>) {
        let (retained_deliveries, retained_requests) = mpsc::unbounded_channel();
        (Self { broker: broker.clone(), filters, retained_deliveries }, retained_requests)
    }

    pub fn fingerprints(&self) -> BoxFuture<'static, Vec<u64>> {
        let retained = self.broker.retained(&self.filters);
        Box::pin(std::future::ready(retained.iter().map(|message| fingerprint(&message)).collect()))
    }

    pub fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        let retained = self.broker.retained(&self.filters);
        if retained.is_empty() {
            late_subscriber.caught_up();
        } else {
            self.retained_deliveries.send(RetainedDelivery(late_subscriber, retained)).ok();
        }
    }
}

pub struct BuiltInSource {
    broker: Broker,
    reading: Reading,
    filter_texts: Vec<String>,
}

impl BuiltInSource {
    pub fn new(broker: Broker, reading: Reading) -> Self {
        let filter_texts = reading.filters.iter().map(|filter| filter.topics.to_string()).collect();
        Self { broker, reading, filter_texts }
    }

    fn filters(&self) -> Vec<TopicFilter> {
        self.reading.filters.iter().map(|filter| filter.topics.clone()).collect()
    }
}

impl Source for BuiltInSource {
    fn is_pushed(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_load_shared: self.reading.is_load_shared, ..Capabilities::default() }
    }

    fn broker_filters(&self) -> &[String] {
        &self.filter_texts
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let subscription = Arc::new(self.broker.subscribe(&self.filters()));
        connectivity.up();
        let (retained_sender, retained_requests) = RetainedSender::new(&self.broker, self.filters());
        let task = tasks::spawn(read(subscription.clone(), retained_requests, self.reading.reader(), outlet));
        Box::new(OpenBuiltIn { retained_sender, subscription, task })
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let feed = LogForwarder { reader: self.reading.reader(), outlet, connectivity };
        Box::new(OpenLogged::new(&self.broker, name, self.filters(), offset, feed))
    }

    fn take_over(&self, name: &str) -> Option<Takeover> {
        // Nothing reads this subscription, since the source will find its messages in the log. With a position, the
        // stream is not taken for a new one, which would get the retained messages.
        let (subscription, _) = self.broker.subscribe_durably(name, &self.filters(), Some(0));
        Some(Box::new(subscription))
    }
}

async fn read(
    subscription: Arc<Subscription>,
    mut retained_requests: mpsc::UnboundedReceiver<RetainedDelivery>,
    mut reader: Reader,
    outlet: Arc<dyn Outlet>,
) {
    let mut messages = Messages::default();
    // The retained messages are queued already, if there are any.
    tokio::select! {
        biased;
        true = subscription.recv(&mut messages) => send(&mut reader, &messages, &*outlet).await,
        () = std::future::ready(()) => {}
    }
    outlet.caught_up();
    loop {
        tokio::select! {
            biased;
            Some(retained_delivery) = retained_requests.recv() => retained_delivery.send(&mut reader).await,
            is_open = subscription.recv(&mut messages) => {
                if !is_open {
                    return;
                }
                send(&mut reader, &messages, &*outlet).await;
            }
        }
    }
}

async fn send(reader: &mut Reader, messages: &Messages, outlet: &dyn Outlet) {
    reader.read(messages.iter().map(Ok), messages.len(), outlet).await;
}

struct OpenBuiltIn {
    retained_sender: RetainedSender,
    subscription: Arc<Subscription>,
    task: JoinHandle<()>,
}

impl OpenSource for OpenBuiltIn {
    fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        self.retained_sender.send_retained(late_subscriber);
    }

    fn flush(&self) -> BoxFuture<'static, ()> {
        let subscription = self.subscription.clone();
        Box::pin(async move { subscription.flushed().await })
    }

    fn retained(&self) -> BoxFuture<'static, Vec<u64>> {
        self.retained_sender.fingerprints()
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        self.subscription.close();
        Box::pin(async move {
            (&mut self.task).await.ok();
            None
        })
    }
}

impl Drop for OpenBuiltIn {
    fn drop(&mut self) {
        self.subscription.close();
    }
}

#[derive(Clone)]
pub struct BuiltInSink {
    broker: Broker,
    publishing: Arc<Publishing>,
}

impl BuiltInSink {
    pub fn new(broker: Broker, publishing: Publishing) -> Self {
        Self { broker, publishing: Arc::new(publishing) }
    }

    /// Publishes a run of encoded messages that have the same properties, or stops at one that is refused.
    async fn publish_run(&self, messages: &EncodedMessages, next: &mut usize, end: usize) -> Result<(), RowError> {
        let rendered = Publishing::rendered(messages.get(*next))?;
        let message =
            |index| Message { hops: messages.hops, ..self.publishing.message(messages.get(index), rendered.as_ref()) };
        self.broker.publish(next, end, message).await.map_err(RowError::new)
    }
}

impl Sink for BuiltInSink {
    fn addressing(&self) -> Addressing {
        self.publishing.addressing()
    }

    fn is_local(&self) -> bool {
        true
    }

    fn writes_to_broker(&self) -> bool {
        true
    }

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        connectivity.up();
        Box::new(self.clone())
    }
}

impl Transport for BuiltInSink {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            while progress.settled < messages.len() {
                let attributes = messages.get(progress.settled).attributes;
                let differs = |&index: &usize| messages.get(index).attributes != attributes;
                let end = (progress.settled + 1..messages.len()).find(differs).unwrap_or(messages.len());
                while progress.settled < end {
                    if let Err(error) = self.publish_run(messages, &mut progress.settled, end).await {
                        progress.reject(error);
                    }
                }
            }
            Ok(())
        })
    }

    fn participant(&self) -> Option<Arc<dyn Participant>> {
        Some(Arc::new(BrokerCopies(self.broker.clone())))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

/// A checkpoint counts a message as delivered, so the broker's copies must be stored before it.
struct BrokerCopies(Broker);

impl Participant for BrokerCopies {
    fn sync(&self) -> Result<(), StoreError> {
        self.0.sync()
    }
}
