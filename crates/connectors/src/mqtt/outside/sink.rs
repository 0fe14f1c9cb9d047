//! A sink that publishes to an outside broker.
//!
//! Invariant: the caller's progress is up to date however a delivery ends, and nothing more of it is sent afterwards.

use std::sync::Arc;

use brooklet_core::data::EncodedMessages;

use super::connection::Command;
use super::error::LinkError;
use super::outbound::Job;
use super::pool::{Member, Pool};
use crate::mqtt::config::Config;
use crate::mqtt::publishing::Publishing;
use brooklet_connector::{Addressing, BoxFuture, Connectivity, DeliveryError, DeliveryProgress, Sink, Transport};

/// A checked sink, which has yet to connect.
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
        member.send(Command::AddSink(member.id, self.publishing.clone(), connectivity));
        Box::new(Publisher { member })
    }
}

/// An open sink, which hands each delivery to its connection as a job.
struct Publisher {
    member: Member,
}

/// Closes a job when it is dropped, as it is with a delivery that is cancelled.
struct OpenJob<'a> {
    job: Arc<Job>,
    progress: &'a mut DeliveryProgress,
}

impl Drop for OpenJob<'_> {
    fn drop(&mut self) {
        self.job.close(self.progress);
    }
}

impl Transport for Publisher {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            if progress.settled >= messages.len() {
                return Ok(());
            }
            let open = OpenJob { job: Arc::new(Job::new(messages.clone(), progress.settled)), progress };
            self.member.send(Command::Publish(self.member.id, open.job.clone()));
            tokio::select! {
                biased;
                outcome = open.job.outcome() => outcome,
                () = self.member.connection_ended() => Err(DeliveryError::unreachable(LinkError::TaskEnded)),
            }
        })
    }

    fn withdraw(&mut self) {
        self.member.send(Command::Withdraw(self.member.id));
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.member.close())
    }
}
