//! A sink that publishes to an outside broker.
//!
//! Invariant: the caller's receipt is up to date however a delivery ends, and a delivery that is
//! asked for again carries on where it was, so that nothing in flight is published twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brooklet_core::data::Parcels;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::connection::{Command, State};
use super::outbound::Job;
use super::pool::{ENDED, Member, Pool};
use crate::connector::mqtt::config::Config;
use crate::connector::mqtt::publishing::Publishing;
use crate::connector::{Addressing, BoxFuture, Link, Receipt, Sink, Transport};

pub struct OutsideSink {
    pool: Arc<Pool>,
    config: Arc<Config>,
    publishing: Arc<Publishing>,
}

impl OutsideSink {
    pub fn new(pool: Arc<Pool>, config: Arc<Config>, publishing: Publishing) -> Self {
        Self { pool, config, publishing: Arc::new(publishing) }
    }
}

impl Sink for OutsideSink {
    fn addressing(&self) -> Addressing {
        self.publishing.addressing()
    }

    fn is_local(&self) -> bool {
        false
    }

    fn open(&self, link: Arc<Link>) -> Box<dyn Transport> {
        let member = self.pool.join(&self.config, &[]);
        member.send(Command::AddSink(member.id, link));
        Box::new(Publisher { state: member.state(), member, publishing: self.publishing.clone(), unfinished: None })
    }
}

struct Publisher {
    member: Member,
    state: watch::Receiver<State>,
    publishing: Arc<Publishing>,
    unfinished: Option<Submitted>,
}

/// A job that the connection has, and gives up when this is dropped.
struct Submitted {
    job: Arc<Job>,
    /// What the caller's receipt last said.
    reported: usize,
}

impl Drop for Submitted {
    fn drop(&mut self) {
        self.job.is_abandoned.store(true, Ordering::Relaxed);
    }
}

/// Brings a receipt up to date when it is dropped.
struct Report<'a>(&'a mut Submitted, &'a mut Receipt);

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let Self(Submitted { job, reported }, receipt) = self;
        let mut progress = job.receipt.lock();
        (receipt.settled, *reported) = (progress.settled, progress.settled);
        receipt.rejected.append(&mut progress.rejected);
    }
}

impl Publisher {
    async fn publish(&mut self, parcels: &Parcels, receipt: &mut Receipt) -> Result<(), String> {
        if receipt.settled >= parcels.len() {
            self.unfinished = None;
            return Ok(());
        }
        self.unfinished.take_if(|it| it.reported != receipt.settled || !it.job.parcels.iter().eq(parcels.iter()));
        if let (None, State::Down(reason)) = (&self.unfinished, &*self.state.borrow()) {
            return Err(reason.clone());
        }
        let submitted = self.unfinished.get_or_insert_with(|| {
            let job = Arc::new(Job {
                parcels: parcels.clone(),
                publishing: self.publishing.clone(),
                receipt: Mutex::new(Receipt { settled: receipt.settled, rejected: Vec::new() }),
                finished: Notify::new(),
                is_abandoned: AtomicBool::new(false),
            });
            self.member.send(Command::Publish(job.clone()));
            Submitted { job, reported: receipt.settled }
        });
        let report = Report(submitted, receipt);
        let failure = tokio::select! {
            biased;
            () = report.0.job.finished.notified() => None,
            state = self.state.wait_for(|state| matches!(state, State::Down(_))) => match state.as_deref() {
                Ok(State::Down(reason)) => Some(reason.clone()),
                _ => Some(ENDED.to_owned()),
            },
        };
        drop(report);
        match failure {
            Some(reason) if receipt.settled < parcels.len() => Err(reason),
            _ => {
                self.unfinished = None;
                Ok(())
            }
        }
    }
}

impl Transport for Publisher {
    fn deliver<'a>(&'a mut self, parcels: &'a Parcels, receipt: &'a mut Receipt) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(self.publish(parcels, receipt))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.member.close())
    }
}
