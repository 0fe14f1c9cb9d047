//! Streams and sinks of the built-in broker, which use no socket.
//!
//! Invariant: a stream's subscription stands when `open` returns.

use std::sync::Arc;

use brooklet_broker::{Broker, Message, Messages, Subscription};
use brooklet_core::data::{Parcels, RowError};
use brooklet_core::topic::TopicFilter;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::logged::{Feed, OpenLogged};
use super::publishing::Publishing;
use super::reading::{Reader, Reading};
use crate::connector::{
    Addressing, Bookmark, BoxFuture, Link, OpenSource, Outlet, Participant, Receipt, Sink, Source, Transport,
};

/// A late reader, and the messages that were retained when it came.
pub struct Greeting(Arc<dyn Outlet>, Messages);

impl Greeting {
    pub async fn send(self, reader: &mut Reader) {
        let Self(newcomer, retained) = self;
        reader.greet(retained.iter().map(Ok), retained.len(), &*newcomer).await;
        newcomer.caught_up();
    }
}

/// Hands a stream's task its late readers.
pub struct Greeter {
    broker: Broker,
    filters: Vec<TopicFilter>,
    greetings: mpsc::UnboundedSender<Greeting>,
}

impl Greeter {
    pub fn new(broker: &Broker, filters: Vec<TopicFilter>) -> (Self, mpsc::UnboundedReceiver<Greeting>) {
        let (greetings, to_greet) = mpsc::unbounded_channel();
        (Self { broker: broker.clone(), filters, greetings }, to_greet)
    }

    pub fn greet(&self, newcomer: Arc<dyn Outlet>) {
        let retained = self.broker.retained(&self.filters);
        if retained.is_empty() {
            newcomer.caught_up();
        } else {
            self.greetings.send(Greeting(newcomer, retained)).ok();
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

    fn broker_filters(&self) -> &[String] {
        &self.filter_texts
    }

    fn open(&self, outlet: Arc<dyn Outlet>, link: Arc<Link>, _: Option<Bookmark>) -> Box<dyn OpenSource> {
        let subscription = Arc::new(self.broker.subscribe(&self.filters()));
        link.up();
        let (greeter, to_greet) = Greeter::new(&self.broker, self.filters());
        let task = tokio::spawn(read(subscription.clone(), to_greet, self.reading.reader(), outlet));
        Box::new(OpenBuiltIn { greeter, subscription, task })
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        link: Arc<Link>,
        bookmark: Option<Bookmark>,
    ) -> Box<dyn OpenSource> {
        let feed = Feed { reader: self.reading.reader(), outlet, link };
        Box::new(OpenLogged::new(&self.broker, name, self.filters(), bookmark, feed))
    }
}

async fn read(
    subscription: Arc<Subscription>,
    mut to_greet: mpsc::UnboundedReceiver<Greeting>,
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
            Some(greeting) = to_greet.recv() => greeting.send(&mut reader).await,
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
    greeter: Greeter,
    subscription: Arc<Subscription>,
    task: JoinHandle<()>,
}

impl OpenSource for OpenBuiltIn {
    fn greet(&self, newcomer: Arc<dyn Outlet>) {
        self.greeter.greet(newcomer);
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, Option<Bookmark>> {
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

    /// Publishes a run of parcels that have the same properties, or stops at one that is refused.
    async fn publish_run(&self, parcels: &Parcels, next: &mut usize, end: usize) -> Result<(), RowError> {
        let rendered = Publishing::rendered(parcels.get(*next))?;
        let message =
            |index| Message { hops: parcels.hops, ..self.publishing.message(parcels.get(index), rendered.as_ref()) };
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

    fn open(&self, link: Arc<Link>) -> Box<dyn Transport> {
        link.up();
        Box::new(self.clone())
    }
}

impl Transport for BuiltInSink {
    fn deliver<'a>(&'a mut self, parcels: &'a Parcels, receipt: &'a mut Receipt) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            while receipt.settled < parcels.len() {
                let attributes = parcels.get(receipt.settled).attributes;
                let differs = |&index: &usize| parcels.get(index).attributes != attributes;
                let end = (receipt.settled + 1..parcels.len()).find(differs).unwrap_or(parcels.len());
                while receipt.settled < end {
                    if let Err(error) = self.publish_run(parcels, &mut receipt.settled, end).await {
                        receipt.rejected.push(error);
                        receipt.settled += 1;
                    }
                }
            }
            Ok(())
        })
    }

    fn participant(&self) -> Option<Arc<dyn Participant>> {
        Some(Arc::new(self.broker.clone()))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(std::future::ready(()))
    }
}

/// A checkpoint counts a message as delivered, so the broker's copies must be stored before it.
impl Participant for Broker {
    fn sync(&self) -> Result<(), String> {
        Broker::sync(self).map_err(|error| error.to_string())
    }
}
