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

use super::recovery::Trail;
use super::{Gauges, inbox_name, saved};
use crate::bus::{Delivery, Inbox};
use crate::engine::checkpoint::{Checkpoints, OutputCut, QueueCut};

pub type Question = oneshot::Sender<Standstill>;

pub struct Durable {
    pub checkpoints: Arc<Checkpoints>,
    pub gauges: Arc<Gauges>,
    pub inbox: Arc<Inbox>,
    /// The meaning of the rule's plan.
    pub query: Digest,
    /// Whether the operators may have changed since their state was last taken.
    pub is_touched: AtomicBool,
    /// Set where the operators have state.
    pub trail: Option<Mutex<Trail>>,
}

pub struct Standstill {
    pub rule: Arc<Durable>,
    pub unread: VecDeque<Delivery>,
    pub outputs: Vec<OutputCut>,
}

/// `None` from a task that has ended.
pub fn ask(questions: &mpsc::UnboundedSender<Question>) -> impl Future<Output = Option<Standstill>> + use<> {
    let (question, answer) = oneshot::channel();
    _ = questions.send(question);
    async { answer.await.ok() }
}

pub fn cut_input(rule: &str, inbox: &Inbox, unread: &VecDeque<Delivery>) -> QueueCut {
    let (image, upkeep) = inbox.cut(unread);
    QueueCut { name: inbox_name(rule), image, upkeep }
}

impl Standstill {
    pub fn id(&self) -> &str {
        &self.rule.gauges.rule
    }

    /// Once every sender stands still too.
    pub fn input(&self) -> QueueCut {
        cut_input(self.id(), &self.rule.inbox, &self.unread)
    }

    /// The rule's new record of state, unless the last one still holds.
    pub fn changed_state(&self) -> Option<Option<Vec<u8>>> {
        let Durable { gauges, query, is_touched, trail, .. } = &*self.rule;
        is_touched.swap(false, Ordering::AcqRel).then(|| {
            let snapshot = saved::snapshot(&gauges.pipeline.lock());
            let record = saved::record(*query, &[], snapshot.as_deref());
            trail.iter().zip(snapshot).for_each(|(trail, snapshot)| *trail.lock() = Trail::from(snapshot));
            record
        })
    }
}
