//! A durable rule's part in a checkpoint.
//!
//! Invariant: a rule's task answers between two of its steps, and then waits at the gate. What it
//! hands over, with its inbox and operators, is then all that the rule holds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brooklet_plan::Digest;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::recovery::ReplayLog;
use super::{RuleMetrics, inbox_name, saved};
use crate::bus::{Delivery, Inbox};
use crate::checkpoint::{Checkpoints, OutputSnapshot, QueueSnapshot};

pub type SnapshotRequest = oneshot::Sender<PausedRule>;

pub struct Durable {
    pub checkpoints: Arc<Checkpoints>,
    pub metrics: Arc<RuleMetrics>,
    pub inbox: Arc<Inbox>,
    /// The meaning of the rule's plan.
    pub query: Digest,
    /// Whether the operators may have changed since their state was last taken.
    pub is_touched: AtomicBool,
    /// Set where the operators have state.
    pub replay_log: Option<Mutex<ReplayLog>>,
}

pub struct PausedRule {
    pub rule: Arc<Durable>,
    pub unread: VecDeque<Delivery>,
    pub outputs: Vec<OutputSnapshot>,
}

/// `None` from a task that has ended.
pub fn ask(
    snapshot_requests: &mpsc::UnboundedSender<SnapshotRequest>,
) -> impl Future<Output = Option<PausedRule>> + use<> {
    let (request, answer) = oneshot::channel();
    _ = snapshot_requests.send(request);
    async { answer.await.ok() }
}

pub fn snapshot_input(rule: &str, inbox: &Inbox, unread: &VecDeque<Delivery>) -> QueueSnapshot {
    let (image, cleanup) = inbox.snapshot(unread);
    QueueSnapshot { name: inbox_name(rule), image, cleanup }
}

impl PausedRule {
    pub fn id(&self) -> &str {
        &self.rule.metrics.rule
    }

    /// Once every sender stands still too.
    pub fn input(&self) -> QueueSnapshot {
        snapshot_input(self.id(), &self.rule.inbox, &self.unread)
    }

    /// The rule's new record of state, unless the last one still holds.
    pub fn changed_state(&self) -> Option<Option<Vec<u8>>> {
        let Durable { metrics, query, is_touched, replay_log, .. } = &*self.rule;
        is_touched.swap(false, Ordering::AcqRel).then(|| {
            let snapshot = saved::snapshot(&metrics.pipeline.lock());
            let record = saved::record(*query, &[], snapshot.as_deref());
            replay_log
                .iter()
                .zip(snapshot)
                .for_each(|(replay_log, snapshot)| *replay_log.lock() = ReplayLog::from(snapshot));
            record
        })
    }
}
