//! One call of a transport.

use std::sync::Arc;

use tokio::time::Instant;

use super::TimedMessages;
use crate::{DeliveryError, DeliveryProgress, Transport};

/// How an [`Attempt`] ended.
#[derive(Debug)]
pub enum Outcome {
    Done,
    Failed(DeliveryError),
    /// One of its messages reached its `expiry`.
    Expired,
    /// Its future was dropped, as at a stop.
    Interrupted,
}

/// Where the messages of an attempt are kept.
pub(super) enum Origin {
    Front,
    Parked { destination: String, ids: Vec<u64> },
}

/// Messages to deliver now. It must be handed back to [`Policy::finish`](super::Policy::finish), however it ends.
pub struct Attempt {
    pub(super) messages: Arc<TimedMessages>,
    pub(super) progress: DeliveryProgress,
    /// How many of the settled messages the policy has dealt with, after earlier tries of this attempt.
    pub(super) accounted: usize,
    pub(super) origin: Origin,
    /// How many messages of its line stand before its own. More than 0 makes it a probe.
    pub(super) offset: usize,
    pub(super) started: Instant,
    /// When its oldest message expires.
    pub(super) deadline: Option<Instant>,
}

impl Attempt {
    pub(super) fn new(messages: Arc<TimedMessages>, origin: Origin, offset: usize, now: Instant) -> Self {
        let progress = DeliveryProgress::default();
        Self { messages, progress, accounted: 0, origin, offset, started: now, deadline: None }
    }

    pub(super) fn unsettled(&self) -> usize {
        self.messages.len() - self.progress.settled
    }

    /// Cancel-safe: the attempt remembers how far it has got.
    pub async fn run(&mut self, transport: &mut dyn Transport) -> Outcome {
        let delivery = transport.deliver(self.messages.encoded(), &mut self.progress);
        let delivered = match self.deadline {
            None => Ok(delivery.await),
            Some(deadline) => tokio::time::timeout_at(deadline, delivery).await,
        };
        match delivered {
            Ok(Ok(())) => Outcome::Done,
            Ok(Err(error)) => Outcome::Failed(error),
            Err(_) => Outcome::Expired,
        }
    }
}
