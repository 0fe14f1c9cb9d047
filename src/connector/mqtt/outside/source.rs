//! A stream that reads from an outside broker. It decodes in a task of its own, so that its
//! connection never waits for it.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::connection::Command;
use super::pool::{Member, Pool};
use super::stream::{Delivery, Stream};
use super::wire::Publish;
use crate::broker::Message;
use crate::connector::mqtt::config::Config;
use crate::connector::mqtt::reading::{Reader, Reading};
use crate::connector::{Bookmark, BoxFuture, Link, OpenSource, Outlet, Source};
use crate::data::{BATCH_ROWS, RowError};

pub struct OutsideSource {
    pool: Arc<Pool>,
    config: Arc<Config>,
    reading: Reading,
}

impl OutsideSource {
    pub fn new(pool: Arc<Pool>, config: Arc<Config>, reading: Reading) -> Self {
        Self { pool, config, reading }
    }
}

impl Source for OutsideSource {
    fn is_pushed(&self) -> bool {
        true
    }

    fn open(&self, outlet: Arc<dyn Outlet>, link: Arc<Link>, _: Option<Bookmark>) -> Box<dyn OpenSource> {
        let Reading { filters, qos, .. } = &self.reading;
        // What waits in it is bounded by the connection's backlog.
        let (inbox, deliveries) = mpsc::unbounded_channel();
        let member = self.pool.join(&self.config, filters);
        member.send(Command::AddStream(member.id, Box::new(Stream::new(filters.clone(), *qos, link, inbox))));
        Box::new(OpenOutside { member, task: tokio::spawn(read(deliveries, self.reading.reader(), outlet)) })
    }
}

async fn read(mut deliveries: mpsc::UnboundedReceiver<Delivery>, mut reader: Reader, outlet: Arc<dyn Outlet>) {
    let is_plain = |delivery: &Delivery| delivery.newcomers.is_empty() && !delivery.catches_up;
    let (mut run, mut put_back) = (Vec::new(), None);
    loop {
        let Some(first) = (if put_back.is_some() { put_back.take() } else { deliveries.recv().await }) else { return };
        // Small deliveries that have piled up make one batch.
        let mut count = first.messages.len();
        run.push(first);
        while count < BATCH_ROWS
            && is_plain(&run[0])
            && let Ok(next) = deliveries.try_recv()
        {
            if !is_plain(&next) {
                put_back = Some(next);
                break;
            }
            count += next.messages.len();
            run.push(next);
        }
        let Delivery { newcomers, catches_up, .. } = &run[0];
        for outlet in if newcomers.is_empty() { std::slice::from_ref(&outlet) } else { newcomers } {
            let sending = match newcomers.is_empty() {
                true => reader.read(run.iter().flat_map(contents), count, &**outlet),
                false => reader.greet(run.iter().flat_map(contents), count, &**outlet),
            };
            sending.await;
            if *catches_up {
                outlet.caught_up();
            }
        }
        // This lets go of the tickets, and so acknowledges the messages.
        run.clear();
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
    fn greet(&self, newcomer: Arc<dyn Outlet>) {
        self.member.send(Command::Greet(self.member.id, newcomer));
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, Option<Bookmark>> {
        let Self { member, task } = *self;
        member.leave();
        Box::pin(async move {
            task.await.ok();
            member.close().await;
            None
        })
    }
}
