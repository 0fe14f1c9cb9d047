//! A stream that reads from an outside broker. It decodes in a task of its own, so that its
//! connection never waits for it.

use std::sync::Arc;

use brooklet_broker::Message;
use brooklet_core::data::{BATCH_ROWS, RowError};
use brooklet_core::tasks;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::connection::Command;
use super::durable::OpenDurable;
use super::pool::{Member, Pool};
use super::sessions::Sessions;
use super::stream::{Delivery, Stream};
use super::wire::Publish;
use crate::mqtt::config::Config;
use crate::mqtt::filter::Filter;
use crate::mqtt::reading::{Reader, Reading};
use brooklet_connector::{BoxFuture, Capabilities, Connectivity, OpenSource, Outlet, Source, SourceOffset};

#[derive(Clone)]
pub struct OutsideSource {
    pub pool: Arc<Pool>,
    pub sessions: Arc<Sessions>,
    pub config: Arc<Config>,
    pub reading: Arc<Reading>,
}

impl OutsideSource {
    /// The stream has had the retained messages of the `resumed` filters, if its session is still there.
    pub(super) fn join(
        &self,
        config: &Arc<Config>,
        connectivity: Arc<Connectivity>,
        qos: u8,
        resumed: Vec<Filter>,
    ) -> (Member, Runs) {
        // What waits in it is bounded by the connection's backlog.
        let (inbox, deliveries) = mpsc::unbounded_channel();
        let mut stream = Box::new(Stream::new(self.reading.filters.clone(), qos, connectivity, inbox));
        stream.resumed = resumed;
        let member = self.pool.join(config, &stream.filters);
        member.send(Command::AddStream(member.id, stream));
        (member, Runs { deliveries, put_back: None })
    }
}

impl Source for OutsideSource {
    fn is_pushed(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_load_shared: self.reading.is_load_shared, ..Capabilities::default() }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        _: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let (member, mut runs) = self.join(&self.config, connectivity, self.reading.qos, Vec::new());
        let mut reader = self.reading.reader();
        let mut run = Vec::new();
        let read = async move {
            while runs.next(&mut run, BATCH_ROWS).await {
                hand_on(&run, &mut reader, &*outlet).await;
                // This lets go of the tickets, and so acknowledges the messages.
                run.clear();
            }
        };
        Box::new(OpenOutside { member, task: tasks::spawn(read) })
    }

    fn open_durable(
        &self,
        name: &str,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        Box::new(OpenDurable::new(self.clone(), name, outlet, connectivity, offset))
    }
}

/// A stream's deliveries. Small ones that have piled up are taken together.
pub(super) struct Runs {
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    put_back: Option<Delivery>,
}

impl Runs {
    /// Fills an empty `run` until it has `enough` messages. False when there are no more.
    pub async fn next(&mut self, run: &mut Vec<Delivery>, enough: usize) -> bool {
        let is_plain = |delivery: &Delivery| delivery.late_subscribers.is_empty() && !delivery.catches_up;
        let first = if self.put_back.is_some() { self.put_back.take() } else { self.deliveries.recv().await };
        let Some(first) = first else { return false };
        let mut count = first.messages.len();
        run.push(first);
        while count < enough
            && is_plain(&run[0])
            && let Ok(next) = self.deliveries.try_recv()
        {
            if !is_plain(&next) {
                self.put_back = Some(next);
                break;
            }
            count += next.messages.len();
            run.push(next);
        }
        true
    }
}

pub(super) async fn hand_on(run: &[Delivery], reader: &mut Reader, outlet: &dyn Outlet) {
    let count = run.iter().map(|delivery| delivery.messages.len()).sum();
    let Delivery { late_subscribers, catches_up, .. } = &run[0];
    if late_subscribers.is_empty() {
        reader.read(run.iter().flat_map(contents), count, outlet).await;
        if *catches_up {
            outlet.caught_up();
        }
    }
    for late_subscriber in late_subscribers {
        reader.send_retained(run.iter().flat_map(contents), count, &**late_subscriber).await;
        if *catches_up {
            late_subscriber.caught_up();
        }
    }
}

fn contents(delivery: &Delivery) -> impl Iterator<Item = Result<Message<'_>, &RowError>> {
    delivery.messages.iter().map(Publish::view).chain(delivery.fault.iter().map(Err))
}

struct OpenOutside {
    member: Member,
    task: JoinHandle<()>,
}

impl OpenSource for OpenOutside {
    fn send_retained(&self, late_subscriber: Arc<dyn Outlet>) {
        self.member.send(Command::SendRetained(self.member.id, late_subscriber));
    }

    fn retained(&self) -> BoxFuture<'static, Vec<u64>> {
        self.member.list_retained()
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, Option<SourceOffset>> {
        let Self { member, task } = *self;
        member.leave();
        Box::pin(async move {
            task.await.ok();
            member.close().await;
            None
        })
    }
}
