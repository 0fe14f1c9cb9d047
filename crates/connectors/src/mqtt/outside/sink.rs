//! A sink that publishes to an outside broker.
//!
//! Invariant: the caller's receipt is up to date however a delivery ends, and a delivery that is
//! asked for again carries on where it was, so that nothing in flight is published twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brooklet_core::data::EncodedMessages;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::connection::{Command, State};
use super::outbound::Job;
use super::pool::{ENDED, Member, Pool};
use crate::mqtt::config::Config;
use crate::mqtt::publishing::Publishing;
use brooklet_connector::{Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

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

    fn open(&self, connectivity: Arc<Connectivity>) -> Box<dyn Transport> {
        let member = self.pool.join(&self.config, &[]);
        member.send(Command::AddSink(member.id, connectivity));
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

/// Brings the delivery progress up to date when it is dropped.
struct Report<'a>(&'a mut Submitted, &'a mut DeliveryProgress);

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let Self(Submitted { job, reported }, progress) = self;
        let mut job_progress = job.progress.lock();
        (progress.settled, *reported) = (job_progress.settled, job_progress.settled);
        progress.rejected.append(&mut job_progress.rejected);
    }
}

impl Publisher {
    async fn publish(&mut self, messages: &EncodedMessages, progress: &mut DeliveryProgress) -> Result<(), String> {
        if progress.settled >= messages.len() {
            self.unfinished = None;
            return Ok(());
        }
        self.unfinished.take_if(|it| it.reported != progress.settled || !it.job.messages.iter().eq(messages.iter()));
        if let (None, State::Down(reason)) = (&self.unfinished, &*self.state.borrow()) {
            return Err(reason.clone());
        }
        let submitted = self.unfinished.get_or_insert_with(|| {
            let job = Arc::new(Job {
                messages: messages.clone(),
                publishing: self.publishing.clone(),
                progress: Mutex::new(DeliveryProgress { settled: progress.settled, ..Default::default() }),
                finished: Notify::new(),
                is_abandoned: AtomicBool::new(false),
            });
            self.member.send(Command::Publish(job.clone()));
            Submitted { job, reported: progress.settled }
        });
        let report = Report(submitted, progress);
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
            Some(reason) if progress.settled < messages.len() => Err(reason),
            _ => {
                self.unfinished = None;
                Ok(())
            }
        }
    }
}

impl Transport for Publisher {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async { self.publish(messages, progress).await.map_err(DeliveryError::unreachable) })
    }

    fn withdraw(&mut self) {
        self.unfinished = None;
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.member.close())
    }
}
