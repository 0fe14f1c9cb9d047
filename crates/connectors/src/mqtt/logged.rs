//! A durable stream of the built-in broker: its backlog from the broker's log, then what comes.
//!
//! Invariant: a row has the time that the log gives its message. It is sent before that is synced, since only the
//! publisher's acknowledgement and a checkpoint need the sync.

use std::sync::Arc;

use brooklet_broker::{Backlog, Broker, DurableSubscription, Messages};
use brooklet_core::data::{Batch, RowError};
use brooklet_core::tasks;
use brooklet_core::topic::TopicFilter;
use brooklet_store::Log;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::built_in::{RetainedDelivery, RetainedSender};
use super::reading::Reader;
use brooklet_connector::offset::LogKind;
use brooklet_connector::{BoxFuture, Connectivity, OpenSource, Outlet, SourceError, SourceOffset};

pub struct OpenLogged {
    retained_sender: RetainedSender,
    subscription: Arc<DurableSubscription>,
    task: JoinHandle<()>,
}

pub struct LogForwarder {
    pub reader: Reader,
    pub outlet: Arc<dyn Outlet>,
    pub connectivity: Arc<Connectivity>,
}

impl OpenLogged {
    pub fn new(
        broker: &Broker,
        name: &str,
        filters: Vec<TopicFilter>,
        offset: Option<SourceOffset>,
        feed: LogForwarder,
    ) -> Self {
        let after = offset.and_then(|offset| LogKind::Broker.position(&offset));
        let (subscription, backlog) = broker.subscribe_durably(name, &filters, after);
        subscription.set_strictness(feed.outlet.strictness());
        feed.outlet.logs_to(subscription.log());
        let subscription = Arc::new(subscription);
        let (retained_sender, retained_requests) = RetainedSender::new(broker, filters);
        feed.connectivity.up();
        Self {
            retained_sender,
            task: tasks::spawn(feed.run(subscription.clone(), backlog, retained_requests)),
            subscription,
        }
    }
}

impl LogForwarder {
    async fn run(
        mut self,
        subscription: Arc<DurableSubscription>,
        mut backlog: Backlog,
        mut retained_requests: mpsc::UnboundedReceiver<RetainedDelivery>,
    ) {
        let mut messages = Messages::default();
        let mut losses = Vec::new();
        subscription.log().hurry(backlog.end());
        if !self.stored(&subscription, backlog.end()).await {
            return;
        }
        loop {
            match backlog.next(&mut messages, &mut losses).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    subscription.close();
                    return self.outlet.end(Err(SourceError::new(error)));
                }
            }
            if !losses.is_empty() {
                let mut faults = Batch::default();
                losses.drain(..).for_each(|loss| faults.push_fault(RowError::new(loss)));
                self.outlet.send(faults).await;
            }
            self.reader.read_logged(&messages, &*self.outlet).await;
        }
        self.outlet.caught_up();
        let mut disk = DiskWatch { unsynced: None, has_failed: false };
        loop {
            if subscription.holds_much() {
                self.outlet.ask_for_checkpoint();
            }
            tokio::select! {
                biased;
                Some(retained_delivery) = retained_requests.recv() => retained_delivery.send(&mut self.reader).await,
                is_open = subscription.recv(&mut messages) => {
                    if !is_open {
                        return;
                    }
                    disk.unsynced = messages.marks().last().map(|&(_, after)| after);
                    self.reader.read_logged(&messages, &*self.outlet).await;
                }
                () = disk.watch(subscription.log(), &*self.outlet, &self.connectivity), if disk.unsynced.is_some() => {}
            }
        }
    }

    /// The link is down for as long as the disk fails.
    async fn stored(&self, subscription: &DurableSubscription, position: u64) -> bool {
        let mut has_failed = false;
        let on_failure = |error| {
            has_failed = true;
            self.connectivity.down(error);
            self.outlet.caught_up();
        };
        let is_stored = subscription.stored(position, on_failure).await;
        if has_failed && is_stored {
            self.connectivity.up();
        }
        is_stored
    }
}

/// Reports a disk that fails to take a stream's messages.
struct DiskWatch {
    /// The position after the last message, until that is known to be synced.
    unsynced: Option<u64>,
    has_failed: bool,
}

impl DiskWatch {
    /// Completes once all the messages are synced. Cancel-safe.
    async fn watch(&mut self, log: &Log, outlet: &dyn Outlet, connectivity: &Connectivity) {
        let position = self.unsynced.unwrap_or(0);
        if let Err(error) = log.try_reach(position).await {
            self.has_failed = true;
            // The checkpoint fails too, which is how rules that go on from memory come to report it.
            outlet.ask_for_checkpoint();
            if outlet.strictness().is_strict() {
                connectivity.down(error);
            }
            log.reach(position).await;
        }
        if std::mem::take(&mut self.has_failed) {
            connectivity.up();
        }
        self.unsynced = None;
    }
}

impl OpenSource for OpenLogged {
    fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        self.retained_sender.send_retained(late_subscriber);
    }

    fn retained(&self) -> BoxFuture<'static, Vec<u64>> {
        self.retained_sender.fingerprints()
    }

    fn committed(&self, offset: &SourceOffset) {
        LogKind::Broker.position(offset).into_iter().for_each(|position| self.subscription.commit(position));
    }

    fn flush(&self) -> BoxFuture<'static, ()> {
        let subscription = self.subscription.clone();
        Box::pin(async move { subscription.flushed().await })
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        self.subscription.close();
        Box::pin(async move {
            (&mut self.task).await.ok();
            None
        })
    }
}

impl Drop for OpenLogged {
    fn drop(&mut self) {
        self.subscription.close();
    }
}
