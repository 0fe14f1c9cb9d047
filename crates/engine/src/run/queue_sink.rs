//! An action that appends to a queue. It needs no outbox: its rows are in the queue's log at once, and
//! the checkpoint that holds the rule's state is the one that commits them.

use std::sync::Arc;
use std::time::Duration;

use brooklet_codec::RowEncoder;
use brooklet_connector::Connectivity;
use brooklet_connector::queue::Queue;
use brooklet_core::data::{Batch, RowError, Timestamp};
use tokio::time::timeout;

use crate::bus::Inbox;
use crate::checkpoint::Checkpoints;

/// A longer wait is for a disk that is stuck, and must not hold up other rules on the same stream.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct QueueSink {
    queue: Arc<Queue>,
    /// `None` where the rows go in as they are.
    encoder: Option<Box<RowEncoder>>,
    checkpoints: Arc<Checkpoints>,
    inbox: Arc<Inbox>,
    has_appended: bool,
    is_stalled: bool,
}

impl QueueSink {
    pub fn new(
        queue: Arc<Queue>,
        encoder: Option<Box<RowEncoder>>,
        checkpoints: &Arc<Checkpoints>,
        inbox: &Arc<Inbox>,
    ) -> Self {
        let checkpoints = checkpoints.clone();
        let inbox = inbox.clone();
        Self { queue, encoder, checkpoints, inbox, has_appended: false, is_stalled: false }
    }

    /// Returns how many rows were appended.
    pub fn append(&mut self, results: &Batch, now: Timestamp, errors: &mut Vec<RowError>) -> usize {
        let mut shaped = Vec::new();
        self.encoder.iter_mut().for_each(|encoder| encoder.shape(results, now, &mut shaped, errors));
        let mut rows = 0;
        for batch in shaped.iter().map(|(_, batch)| batch).chain(self.encoder.is_none().then_some(results)) {
            self.queue.append(batch, now);
            rows += batch.row_count();
        }
        if rows > 0 {
            self.has_appended = true;
            self.checkpoints.note_change();
        }
        rows
    }

    /// Waits until there is room for more. Cancel-safe.
    pub async fn wait_for_capacity(&mut self, connectivity: &Connectivity) {
        let log = self.queue.log();
        while self.has_appended && (log.is_backed_up() || self.queue.awaits_commit()) {
            let progress = async {
                if log.is_backed_up() {
                    log.sync_to(log.end()).await;
                } else {
                    let end = log.end();
                    self.checkpoints.hurry();
                    self.queue.reach(end).await;
                }
            };
            if timeout(TIMEOUT, progress).await.is_err() {
                let failure = log.failure().map(|it| it.to_string()).or(self.checkpoints.health().failure);
                connectivity.down(failure.unwrap_or_else(|| "the disk is slower than the rule".to_owned()));
                self.inbox.set_stalled(true);
                self.is_stalled = true;
            }
        }
        self.has_appended = false;
        if std::mem::take(&mut self.is_stalled) {
            connectivity.up();
            self.inbox.set_stalled(false);
        }
    }
}
