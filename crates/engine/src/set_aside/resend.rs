//! Hands what is to be sent again to a rule's task, which alone may write to its inputs and outputs.

use std::time::Duration;

use brooklet_connector::delivery::TimedMessages;
use brooklet_core::data::Batch;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// A rule that does not look for so long is waiting for a full outbox, or for an outside system.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Something that was set aside, and the place in a running rule at which it goes on.
pub enum Resent {
    Input { input: usize, rows: Batch },
    Results { sink: usize, rows: Batch },
    Messages { sink: usize, messages: TimedMessages },
}

/// A request to a rule's task, which takes all of it or nothing.
pub struct Resend {
    pub parts: Vec<Resent>,
    /// Dropped by a task that has no room.
    pub taken: oneshot::Sender<()>,
}

/// Holds one request at a time.
#[derive(Default)]
pub struct Mailbox {
    request: Mutex<Option<Resend>>,
    posted: Notify,
}

impl Mailbox {
    /// Returns whether the task has taken the parts.
    pub(super) async fn send(&self, parts: Vec<Resent>) -> bool {
        let (taken, mut answer) = oneshot::channel();
        *self.request.lock() = Some(Resend { parts, taken });
        self.posted.notify_one();
        if let Ok(answer) = tokio::time::timeout(TIMEOUT, &mut answer).await {
            return answer.is_ok();
        }
        drop(self.take());
        answer.await.is_ok()
    }

    pub fn take(&self) -> Option<Resend> {
        self.request.lock().take()
    }

    pub async fn ready(&self) {
        while self.request.lock().is_none() {
            self.posted.notified().await;
        }
    }
}
