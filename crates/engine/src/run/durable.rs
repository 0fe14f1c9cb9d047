//! A durable rule's part in a checkpoint.
//!
//! Invariant: a rule's task answers between two of its steps, and stands still for as long as its answer is kept. What
//! it hands over, with its inbox and operators, is then all that the rule holds. A rule that is idle holds exactly what
//! it handed over the last time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brooklet_core::data::Text;
use brooklet_plan::Digest;
use brooklet_store::Section;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::recovery::{ReplayLog, Step};
use super::{Output, RuleMetrics, inbox_name, saved};
use crate::bus::{Delivery, HadRetained, Inbox};
use crate::checkpoint::{Checkpoints, OutputSnapshot, PendingWrites, QueueSnapshot, Urgency};

/// State that takes more memory than this is not copied while other rules wait.
const LARGE_STATE_BYTES: usize = 256 << 10;

pub type SnapshotRequest = oneshot::Sender<PausedRule>;

/// How far a rule's state follows from its input alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Determinism {
    /// It reads one stream that has an offset, so a replay of that stream brings the state back.
    OfSource,
    /// It reads only streams, so its own steps bring the state back.
    OfSteps,
    /// It reads a table or a dictionary, which may have changed by the time of a replay.
    None,
}

/// What a durable rule's task shares with whoever takes a checkpoint.
pub struct Durable {
    pub checkpoints: Arc<Checkpoints>,
    pub inbox: Arc<Inbox>,
    /// Set where the operators have state.
    pub replay_log: Option<Mutex<ReplayLog>>,
    metrics: Arc<RuleMetrics>,
    /// The meaning of the rule's plan.
    query: Digest,
    determinism: Determinism,
    /// For each input, the retained messages of earlier runs. A source logs these when its broker sends them again,
    /// so the replay after a crash must pass them over too.
    had_retained: Vec<HadRetained>,
    /// Whether the rule may hold anything else than it did at its last answer.
    is_active: AtomicBool,
    /// Whether the operators may have changed since their state was last taken.
    has_new_state: AtomicBool,
    /// Whether the operators have been used in this run.
    has_run: AtomicBool,
    mailbox: Mutex<Mailbox>,
    asked: Notify,
}

#[derive(Default)]
struct Mailbox {
    request: Option<SnapshotRequest>,
    is_closed: bool,
}

/// The task's end of the requests. Dropping it tells whoever asks that the task has ended.
pub struct SnapshotRequests(pub Arc<Durable>);

/// What a checkpoint is to write of a rule's operators.
enum StateChange {
    None,
    /// The new record, or none where there is no state.
    Record(Option<Vec<u8>>),
    /// What is to be added to the record on disk.
    Steps {
        number: usize,
        steps: Vec<Step>,
    },
    /// A new record, which is too large to be made while other rules wait.
    Large,
}

/// A rule's answer. The rule goes on when this is dropped.
pub struct PausedRule {
    rule: Arc<Durable>,
    unread: VecDeque<Delivery>,
    outputs: Vec<OutputSnapshot>,
    state: StateChange,
    _resume: oneshot::Sender<()>,
}

impl Durable {
    /// `stored` is the snapshot that the disk holds, if the operators are exactly as it says.
    pub fn new(
        checkpoints: Arc<Checkpoints>,
        metrics: Arc<RuleMetrics>,
        inbox: Arc<Inbox>,
        query: Digest,
        determinism: Determinism,
        stored: Option<&[u8]>,
        had_retained: Vec<HadRetained>,
    ) -> Self {
        let replay_log = match stored {
            Some(snapshot) => Some(ReplayLog::stored(snapshot.into(), &metrics.pipeline.lock())),
            None => saved::snapshot(&metrics.pipeline.lock()).map(ReplayLog::from),
        };
        Self {
            checkpoints,
            inbox,
            replay_log: replay_log.map(Mutex::new),
            metrics,
            query,
            determinism,
            had_retained,
            is_active: AtomicBool::new(true),
            has_new_state: AtomicBool::new(stored.is_none()),
            has_run: AtomicBool::new(false),
            mailbox: Mutex::default(),
            asked: Notify::new(),
        }
    }

    pub fn id(&self) -> &Text {
        &self.metrics.rule
    }

    /// Has the next checkpoint ask the rule. Its task calls this before it takes any input.
    #[inline]
    pub fn touch(&self) {
        self.is_active.store(true, Ordering::SeqCst);
    }

    /// The operators have been used. Where that `matters`, a checkpoint is to follow.
    #[inline]
    pub fn note_step(&self, matters: bool) {
        self.touch();
        self.has_new_state.store(true, Ordering::Release);
        if matters {
            // The first input may be retained messages, which no log holds.
            let has_run = self.has_run.swap(true, Ordering::Relaxed);
            let is_replayable = has_run && self.determinism == Determinism::OfSource;
            self.checkpoints.note(if is_replayable { Urgency::Replayable } else { Urgency::Unlogged });
        }
    }

    /// For operators that have changed by other means than steps.
    pub(super) fn start_replay_log_afresh(&self) {
        if let Some(replay_log) = &self.replay_log {
            let snapshot = saved::snapshot(&self.metrics.pipeline.lock()).unwrap_or_default();
            *replay_log.lock() = snapshot.into();
        }
    }

    /// The memory that is kept to undo a panic.
    pub fn replay_bytes(&self) -> usize {
        self.replay_log.as_ref().map_or(0, |replay_log| replay_log.lock().bytes())
    }

    /// Whether the last checkpoint still holds for the rule.
    pub fn is_idle(&self) -> bool {
        // In this order, because the task is marked as active before it empties its inbox.
        self.inbox.is_empty() && !self.is_active.load(Ordering::SeqCst)
    }

    /// Asks the rule to stand still. There is no answer from a task that has ended.
    pub fn ask(&self) -> oneshot::Receiver<PausedRule> {
        let (request, answer) = oneshot::channel();
        let mut mailbox = self.mailbox.lock();
        if !mailbox.is_closed {
            mailbox.request = Some(request);
            self.asked.notify_one();
        }
        answer
    }

    /// Answers `request`, and waits until the answer is dropped.
    pub(super) async fn stand_still(
        self: &Arc<Self>,
        request: SnapshotRequest,
        unread: &VecDeque<Delivery>,
        outputs: &mut [Output],
    ) {
        let snapshots: Vec<_> = outputs.iter_mut().filter_map(Output::snapshot).collect();
        // An outbox empties without the rule's task. A deadline wakes that task at any moment, which matters where
        // its results go straight to other rules.
        let has_backlog = snapshots.iter().any(|output| output.queue.image.has_items);
        let may_feed = snapshots.len() < outputs.len() && self.metrics.pipeline.lock().deadline().is_some();
        self.is_active.store(has_backlog || may_feed, Ordering::SeqCst);

        let (resume, resumed) = oneshot::channel();
        let state = self.state_change();
        _ = request.send(PausedRule {
            rule: self.clone(),
            unread: unread.clone(),
            outputs: snapshots,
            state,
            _resume: resume,
        });
        _ = resumed.await;
    }

    fn state_change(&self) -> StateChange {
        if !self.has_new_state.swap(false, Ordering::AcqRel) {
            return StateChange::None;
        }
        let pipeline = self.metrics.pipeline.lock();
        if pipeline.state_bytes() <= LARGE_STATE_BYTES {
            drop(pipeline);
            return StateChange::Record(self.take_record());
        }
        let replay_log = self.replay_log.as_ref().filter(|_| self.determinism != Determinism::None);
        match replay_log.and_then(|replay_log| replay_log.lock().take_unsaved(&pipeline)) {
            Some((number, steps)) => StateChange::Steps { number, steps },
            None => StateChange::Large,
        }
    }

    /// The whole state, from which the replay log starts afresh. The caller must stage it.
    fn take_record(&self) -> Option<Vec<u8>> {
        if let Some(seam) = &*self.metrics.seam.lock() {
            return Some(saved::warm_up_record(self.query, &[], &self.had_retained, seam));
        }
        // The old snapshot goes first, so that memory never holds two.
        self.replay_log.iter().for_each(|replay_log| *replay_log.lock() = Vec::new().into());
        let pipeline = self.metrics.pipeline.lock();
        let snapshot = saved::snapshot(&pipeline);
        let record = saved::record(self.query, &[], &self.had_retained, snapshot.as_deref());
        if let Some((replay_log, snapshot)) = self.replay_log.as_ref().zip(snapshot) {
            *replay_log.lock() = ReplayLog::stored(snapshot, &pipeline);
        }
        record
    }
}

impl SnapshotRequests {
    /// Cancel-safe.
    pub async fn recv(&mut self) -> SnapshotRequest {
        loop {
            self.0.asked.notified().await;
            if let Some(request) = self.0.mailbox.lock().request.take() {
                return request;
            }
        }
    }
}

impl Drop for SnapshotRequests {
    fn drop(&mut self) {
        self.0.touch();
        *self.0.mailbox.lock() = Mailbox { request: None, is_closed: true };
    }
}

pub fn snapshot_input(rule: &str, inbox: &Inbox, unread: &VecDeque<Delivery>) -> QueueSnapshot {
    let (image, cleanup) = inbox.snapshot(unread);
    QueueSnapshot { name: inbox_name(rule), image, cleanup }
}

impl PausedRule {
    pub fn id(&self) -> &Text {
        self.rule.id()
    }

    /// Stages the rule's queues, which must be done while every sender stands still too.
    pub fn stage_queues(&mut self, pending_writes: &mut PendingWrites) {
        let input = snapshot_input(self.id(), &self.rule.inbox, &self.unread);
        if input.image.has_items {
            self.rule.touch();
        }
        pending_writes.stage_queue(input);
        self.outputs.drain(..).for_each(|output| pending_writes.stage_output(output));
    }

    /// Whether the rule must stand still until [`PausedRule::take_state`] has returned.
    pub fn has_large_state(&self) -> bool {
        matches!(self.state, StateChange::Large)
    }

    /// Lets the rule's senders run ahead of it, since it will stand still for longer than they do.
    pub fn hold(&self) {
        self.rule.inbox.set_paused(true);
    }

    /// Takes what has changed of the operators, after which the rule need not stand still for that. It copies large state.
    pub fn take_state(&mut self) -> CopiedState {
        let is_always_whole = self.has_large_state() && self.rule.determinism == Determinism::None;
        let change = match std::mem::replace(&mut self.state, StateChange::None) {
            StateChange::Large => StateChange::Record(self.rule.take_record()),
            change => change,
        };
        CopiedState { rule: self.id().clone(), change, is_always_whole }
    }

    /// Lets the rule go on without a checkpoint. The next one asks it again.
    pub fn put_off(mut self, pending_writes: &mut PendingWrites) {
        self.outputs.drain(..).for_each(|output| pending_writes.stage_output(output));
        if self.has_large_state() {
            self.rule.has_new_state.store(true, Ordering::Release);
        } else {
            self.take_state().stage(pending_writes);
        }
        self.rule.touch();
    }
}

/// What has changed of a rule's operators, apart from the rule.
pub struct CopiedState {
    rule: Text,
    change: StateChange,
    is_always_whole: bool,
}

impl CopiedState {
    /// Returns the size of a large state that is written whole at every checkpoint, and otherwise 0.
    pub fn stage(self, pending_writes: &mut PendingWrites) -> usize {
        match self.change {
            StateChange::None | StateChange::Large => 0,
            StateChange::Steps { number, steps } => {
                pending_writes.stage_steps(&self.rule, number, saved::steps(&steps));
                0
            }
            StateChange::Record(record) => {
                let bytes = record.as_ref().filter(|_| self.is_always_whole).map_or(0, Vec::len);
                pending_writes.stage((Section::RuleState, self.rule.to_string(), record));
                bytes
            }
        }
    }
}

impl Drop for PausedRule {
    fn drop(&mut self) {
        self.rule.inbox.set_paused(false);
    }
}
