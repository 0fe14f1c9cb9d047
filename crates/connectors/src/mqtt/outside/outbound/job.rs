//! One delivery, as the sink and its connection share it.
//!
//! Invariant: once a job is over its progress stands still, so what the sink reports is final.

use brooklet_connector::{DeliveryError, DeliveryProgress};
use brooklet_core::data::{EncodedMessages, RowError};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The messages of one call to `Transport::deliver`, and what has become of them.
pub struct Job {
    pub messages: EncodedMessages,
    state: Mutex<State>,
    ended: Notify,
}

struct State {
    progress: DeliveryProgress,
    failure: Option<DeliveryError>,
    is_over: bool,
}

impl Job {
    /// The first `settled` messages are done with already.
    pub fn new(messages: EncodedMessages, settled: usize) -> Self {
        let progress = DeliveryProgress { settled, ..DeliveryProgress::default() };
        Self { messages, state: Mutex::new(State { progress, failure: None, is_over: false }), ended: Notify::new() }
    }

    /// Waits until every message is settled, or one has failed.
    pub async fn outcome(&self) -> Result<(), DeliveryError> {
        self.ended.notified().await;
        self.state.lock().failure.take().map_or(Ok(()), Err)
    }

    /// Ends the job wherever it has got to, and brings the caller's progress up to date.
    pub fn close(&self, progress: &mut DeliveryProgress) {
        let mut state = self.state.lock();
        state.is_over = true;
        progress.settled = state.progress.settled;
        progress.rejected.append(&mut state.progress.rejected);
    }

    pub(super) fn is_over(&self) -> bool {
        self.state.lock().is_over
    }

    pub(super) fn settled(&self) -> usize {
        self.state.lock().progress.settled
    }

    /// Settles the next message. False if the job is over.
    pub(super) fn settle(&self, refusal: Option<RowError>) -> bool {
        let mut state = self.state.lock();
        if state.is_over {
            return false;
        }
        state.progress.settle(refusal);
        if state.progress.settled == self.messages.len() {
            state.is_over = true;
            self.ended.notify_one();
        }
        true
    }

    pub(super) fn fail(&self, failure: DeliveryError) {
        let mut state = self.state.lock();
        if !state.is_over {
            state.is_over = true;
            state.failure = Some(failure);
            self.ended.notify_one();
        }
    }
}
