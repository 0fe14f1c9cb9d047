//! Store and forward: messages wait here, in order, until their sink has taken them.
//!
//! A local sink is written by the rule's own task, which saves a hop. Any other sink, and a local
//! one from its first failure on, gets a backlog and a delivery task, so that a dead link holds up
//! neither its rule nor the other rules on the same stream. That task follows the kit's [`Policy`].
//!
//! Invariant: a message that has reached the disk leaves it only once it is delivered, set aside, or counted as lost.

mod shedding;
mod storage;
mod task;

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::delivery::{Policy, Storage, TimedMessages};
use brooklet_connector::{ConnectivityState, DeliveryProgress, Participant, Transport};
use brooklet_core::clock::Clock;
use brooklet_store::SpillQueue;
use parking_lot::Mutex;
use shedding::Shedding;
pub use shedding::WhenFull;
use storage::OutboxStorage;
use task::{Shared, State, delivery_task};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::GRACE;
use super::metrics::SinkProbe;
use crate::checkpoint::{Checkpoints, OutputSnapshot, QueueSnapshot};
use crate::planner::connectors::Resending;

/// The reason with which an expired message is reported.
pub const EXPIRED: &str = "the message was not delivered within its `expiry`, and is dropped";
/// A link says nothing when it goes down, so whoever waits on one looks again this often.
const CONNECTIVITY_POLL: Duration = Duration::from_millis(100);
/// A buffer that has held more than this is freed after use.
const KEPT_BUFFER_BYTES: usize = 256 << 10;

/// What an [`Outbox`] is made of.
pub struct OutboxPlan {
    pub name: String,
    /// Set for a durable rule.
    pub checkpoints: Option<Arc<Checkpoints>>,
    /// Nothing is delivered before this is cancelled.
    pub booted: CancellationToken,
    pub spill: SpillQueue<TimedMessages>,
    /// How many messages `spill` has.
    pub queued: usize,
    pub transport: Box<dyn Transport>,
    pub is_direct: bool,
    /// Whether each payload is a row with its types.
    pub holds_rows: bool,
    pub when_full: WhenFull,
    pub resending: Resending,
    pub probe: SinkProbe,
    pub clock: Clock,
}

/// The undelivered messages of one action, as its rule's task sees them.
pub struct Outbox {
    shared: Arc<Shared>,
    /// New messages, which are not in the backlog yet.
    open: TimedMessages,
    /// How far the rule's own task has got with those.
    progress: DeliveryProgress,
    delivery_mode: Option<DeliveryMode>,
    name: String,
    participant: Option<Arc<dyn Participant>>,
    /// Set until there is known to be room, so that a wait that was cut short is taken up again.
    may_be_full: bool,
    shedding: Shedding,
    discards_at_stop: bool,
}

enum DeliveryMode {
    Direct(Box<dyn Transport>),
    DeliveryTask(JoinHandle<Box<dyn Transport>>),
}

impl Outbox {
    pub fn open(plan: OutboxPlan) -> Self {
        let OutboxPlan { name, checkpoints, spill, transport, when_full, resending, probe, clock, .. } = plan;
        let is_durable = checkpoints.is_some();
        let participant = checkpoints.as_ref().and_then(|_| transport.participant());
        let mut storage =
            OutboxStorage::new(spill, plan.queued, checkpoints, probe.clone(), plan.holds_rows, when_full, clock);
        let is_direct = plan.is_direct && storage.messages() == 0 && !resending.delivery.is_timed();
        let policy = Policy::new(resending.delivery, clock, storage.parked_destinations(), &mut storage);
        let mut state = State { policy, storage };
        state.report();
        let shared = Shared {
            state: Mutex::new(state),
            filled: Notify::new(),
            emptied: Notify::new(),
            booted: plan.booted,
            closing: CancellationToken::new(),
            is_durable,
            probe,
        };
        let mut outbox = Self {
            shared: Arc::new(shared),
            open: TimedMessages::default(),
            progress: DeliveryProgress::default(),
            delivery_mode: Some(DeliveryMode::Direct(transport)),
            name,
            participant,
            may_be_full: false,
            shedding: Shedding::new(when_full, resending.max_messages),
            discards_at_stop: resending.discards_at_stop,
        };
        if !is_direct {
            outbox.spawn_delivery_task();
        }
        outbox
    }

    fn spawn_delivery_task(&mut self) {
        self.delivery_mode = match self.delivery_mode.take() {
            Some(DeliveryMode::Direct(transport)) => {
                #[expect(clippy::disallowed_methods, reason = "it runs for every message")]
                let task = tokio::spawn(delivery_task(self.shared.clone(), transport));
                Some(DeliveryMode::DeliveryTask(task))
            }
            running => running,
        };
    }

    /// Where new messages are added, before [`Outbox::dispatch`].
    pub fn open_messages(&mut self) -> &mut TimedMessages {
        &mut self.open
    }

    /// Whether so many more messages would make the rule wait, or shed older ones.
    pub fn would_overflow(&self, messages: usize) -> bool {
        self.shedding.would_overflow(&self.shared.state.lock(), messages)
    }

    /// Cancel-safe.
    pub async fn dispatch(&mut self) {
        if !self.open.is_empty() && !self.deliver_directly().await {
            self.spawn_delivery_task();
            self.enqueue();
            self.may_be_full = true;
        }
        while self.may_be_full && !self.make_room() {
            _ = Box::pin(timeout(CONNECTIVITY_POLL, self.shared.emptied.notified())).await;
        }
        self.may_be_full = false;
    }

    fn make_room(&mut self) -> bool {
        self.shedding.make_room(&mut self.shared.state.lock(), self.shared.probe.connectivity())
    }

    /// False where a delivery task must do it.
    async fn deliver_directly(&mut self) -> bool {
        let Some(DeliveryMode::Direct(transport)) = &mut self.delivery_mode else { return false };
        if let Err(failure) = transport.deliver(self.open.encoded(), &mut self.progress).await {
            self.shared.probe.connectivity().down(failure);
        }
        self.settle();
        self.open.is_empty()
    }

    /// Takes the messages that the rule's own task has delivered, or can set aside, out of the open ones.
    fn settle(&mut self) {
        let DeliveryProgress { settled, rejected, complaints } = std::mem::take(&mut self.progress);
        if settled == 0 {
            return;
        }
        self.shared.probe.note_sent(settled - rejected.len());
        let mut staying = Vec::new();
        if !rejected.is_empty() || !complaints.is_empty() {
            let state = &mut *self.shared.state.lock();
            for rejection in rejected {
                if state.storage.set_aside(self.open.get(rejection.index), &rejection.error).is_err() {
                    staying.push(rejection.index);
                }
            }
            state.storage.note_complaints(&complaints);
            state.report();
        }
        if settled == self.open.len() && staying.is_empty() && self.open.bytes() <= KEPT_BUFFER_BYTES {
            self.open.clear();
        } else {
            self.open = self.open.filtered(|index| index >= settled || staying.binary_search(&index).is_ok());
        }
    }

    /// What has not been delivered, followed by `held`. A message on its way counts as undelivered.
    pub fn snapshot(&mut self, held: &TimedMessages) -> OutputSnapshot {
        let is_rejected = |index| self.progress.rejected.iter().any(|rejection| rejection.index == index);
        let undelivered = self.open.filtered(|index| index >= self.progress.settled || is_rejected(index));
        let State { policy, storage } = &mut *self.shared.state.lock();
        let before = Vec::from_iter(Some(policy.front()).filter(|messages| !messages.is_empty()));
        let after = Vec::from_iter([&undelivered, held].into_iter().filter(|messages| !messages.is_empty()));
        let (image, cleanup) = storage.snapshot(&before, &after);
        let in_hand = policy.front().len() + undelivered.len() + held.len();
        OutputSnapshot {
            messages: storage.is_long().then(|| (storage.queued() + in_hand) as u64),
            queue: QueueSnapshot { name: self.name.clone(), image, cleanup },
            participant: self.participant.clone(),
            ids: None,
        }
    }

    fn enqueue(&mut self) {
        self.settle();
        if !self.open.is_empty() {
            let mut state = self.shared.state.lock();
            state.storage.push(std::mem::take(&mut self.open));
            state.report();
            self.shared.filled.notify_one();
        }
    }

    /// Cancel-safe.
    pub async fn drain(&mut self, waits_for_delivery: impl Fn() -> bool) {
        self.dispatch().await;
        while !self.shared.is_idle()
            && (waits_for_delivery() || self.shared.probe.connectivity().state() != ConnectivityState::Down)
        {
            _ = timeout(CONNECTIVITY_POLL, self.shared.emptied.notified()).await;
        }
    }

    /// Saves what has not been delivered, for the rule's next run. For a durable rule, a checkpoint must.
    pub async fn close(mut self) -> Option<OutputSnapshot> {
        self.shared.closing.cancel();
        let transport = match self.delivery_mode.take() {
            Some(DeliveryMode::Direct(transport)) => Some(transport),
            Some(DeliveryMode::DeliveryTask(task)) => task.await.ok(),
            None => None,
        };
        self.enqueue();
        if let Some(transport) = transport {
            _ = timeout(GRACE, transport.close()).await;
        }
        self.shared.state.lock().close(self.discards_at_stop);
        self.shared.is_durable.then(|| self.snapshot(&TimedMessages::default()))
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.shared.closing.cancel();
    }
}
