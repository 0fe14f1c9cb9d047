//! Store and forward: messages wait here, in order, until their sink has taken them.
//!
//! A local sink is written by the rule's own task, which saves a hop. Any other sink, and a local
//! one from its first failure on, gets a backlog and a delivery task, so that a dead link holds up
//! neither its rule nor the other rules on the same stream.
//!
//! Invariant: a message that has reached the disk leaves it only once it has been delivered.

use std::sync::Arc;
use std::time::Duration;

use brooklet_connector::{ConnectivityState, DeliveryError, DeliveryProgress, Participant, Transport};
use brooklet_core::backoff::Backoff;
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, EncodedMessages, RowError};
use brooklet_store::{SpillQueue, StoreError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::GRACE;
use super::metrics::SinkProbe;
use crate::bus::Backlog;
use crate::checkpoint::{Checkpoints, OutputSnapshot, QueueSnapshot};
use crate::planner::connectors::Resending;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A link says nothing when it goes down, so whoever waits on one looks again this often.
const CONNECTIVITY_POLL: Duration = Duration::from_millis(100);
/// Small batches are joined up to this, so that one round trip covers many.
const LOAD_BYTES: usize = 256 << 10;
/// How many delivered segments may wait for a checkpoint to delete them.
const MAX_SPENT: usize = 32;

pub struct OutboxPlan {
    pub name: String,
    /// Set for a durable rule.
    pub checkpoints: Option<Arc<Checkpoints>>,
    /// Nothing is delivered before this is cancelled.
    pub booted: CancellationToken,
    pub spill: SpillQueue<EncodedMessages>,
    pub transport: Box<dyn Transport>,
    pub is_direct: bool,
    /// Set on a cycle of rules, where a full outbox sheds because waiting could deadlock.
    pub never_waits: bool,
    pub sheds_when_down: bool,
    pub resending: Resending,
    pub probe: SinkProbe,
    pub clock: Clock,
}

pub struct Outbox {
    shared: Arc<Shared>,
    in_flight: InFlightBatch,
    delivery_mode: Option<DeliveryMode>,
    name: String,
    participant: Option<Arc<dyn Participant>>,
    /// Set until there is known to be room, so that a wait that was cut short is taken up again.
    may_be_full: bool,
    never_waits: bool,
    sheds_when_down: bool,
}

enum DeliveryMode {
    Direct(Box<dyn Transport>),
    DeliveryTask(JoinHandle<Box<dyn Transport>>),
}

struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    emptied: Notify,
    booted: CancellationToken,
    closing: CancellationToken,
    checkpoints: Option<Arc<Checkpoints>>,
    resending: Resending,
    probe: SinkProbe,
    clock: Clock,
}

struct Queue {
    backlog: Backlog<EncodedMessages>,
    /// What the delivery task is delivering.
    carried: Option<Arc<EncodedMessages>>,
    /// In the backlog. What an earlier run left is counted only where there is a limit on them.
    messages: usize,
}

impl Queue {
    fn pop(&mut self) -> Option<Result<EncodedMessages, StoreError>> {
        let next = self.backlog.pop();
        let popped = next.iter().flatten().map(EncodedMessages::len).sum();
        self.messages = if self.backlog.is_empty() { 0 } else { self.messages.saturating_sub(popped) };
        next
    }

    fn push_front(&mut self, encoded_messages: EncodedMessages) {
        let bytes = encoded_messages.bytes();
        self.messages += encoded_messages.len();
        self.backlog.push_front(encoded_messages, bytes);
    }
}

fn tail(encoded_messages: &EncodedMessages, start: usize) -> EncodedMessages {
    let mut rest = EncodedMessages::default();
    rest.hops = encoded_messages.hops;
    encoded_messages.iter().skip(start).for_each(|message| rest.push(message));
    rest
}

/// Messages in the middle of their delivery.
#[derive(Default)]
struct InFlightBatch {
    /// Shared only with [`Queue::carried`].
    encoded_messages: Arc<EncodedMessages>,
    progress: DeliveryProgress,
    /// How many of the settled ones the sink's metrics include.
    counted: usize,
}

impl InFlightBatch {
    async fn deliver(&mut self, transport: &mut dyn Transport, shared: &Shared) -> Result<(), DeliveryError> {
        let outcome = transport.deliver(&self.encoded_messages, &mut self.progress).await;
        self.count(shared);
        match &outcome {
            Ok(()) => self.clear(),
            Err(failure) => shared.probe.connectivity().down(failure),
        }
        outcome
    }

    fn count(&mut self, shared: &Shared) {
        let DeliveryProgress { settled, rejected, complaints } = &mut self.progress;
        shared.probe.note_sent((*settled - self.counted).saturating_sub(rejected.len()));
        complaints.extend(rejected.drain(..).map(|rejection| rejection.error));
        if !complaints.is_empty() {
            shared.probe.note_errors(&std::mem::take(complaints), shared.clock.now());
        }
        self.counted = *settled;
    }

    fn clear(&mut self) {
        match Arc::get_mut(&mut self.encoded_messages) {
            Some(encoded_messages) if encoded_messages.bytes() <= LOAD_BYTES => encoded_messages.clear(),
            _ => self.encoded_messages = Arc::default(),
        }
        self.progress.settled = 0;
        self.counted = 0;
    }

    /// Takes out what has not been delivered.
    fn rest(&mut self, shared: &Shared) -> Option<EncodedMessages> {
        self.count(shared);
        let in_flight = std::mem::take(self);
        let rest = if in_flight.progress.settled == 0 {
            Arc::unwrap_or_clone(in_flight.encoded_messages)
        } else {
            in_flight.unsettled()
        };
        Some(rest).filter(|rest| !rest.is_empty())
    }

    fn unsettled(&self) -> EncodedMessages {
        tail(&self.encoded_messages, self.progress.settled)
    }
}

impl Outbox {
    pub fn open(plan: OutboxPlan) -> Self {
        let OutboxPlan { name, checkpoints, booted, spill, transport, resending, probe, .. } = plan;
        let is_direct = plan.is_direct && spill.is_empty();
        probe.note_backlog(spill.len());
        let participant = checkpoints.as_ref().and_then(|_| transport.participant());
        let messages = resending.max_messages.map_or(0, |_| spill.total(EncodedMessages::len));
        let queue = Mutex::new(Queue { backlog: Backlog::new(spill), carried: None, messages });
        let (filled, emptied, closing) = Default::default();
        let shared =
            Shared { queue, filled, emptied, booted, closing, checkpoints, resending, probe, clock: plan.clock };
        let mut outbox = Self {
            shared: Arc::new(shared),
            in_flight: InFlightBatch::default(),
            delivery_mode: Some(DeliveryMode::Direct(transport)),
            name,
            participant,
            may_be_full: false,
            never_waits: plan.never_waits,
            sheds_when_down: plan.sheds_when_down,
        };
        if !is_direct {
            outbox.spawn_delivery_task();
        }
        outbox
    }

    fn spawn_delivery_task(&mut self) {
        self.delivery_mode = match self.delivery_mode.take() {
            Some(DeliveryMode::Direct(transport)) => {
                Some(DeliveryMode::DeliveryTask(tokio::spawn(delivery_task(self.shared.clone(), transport))))
            }
            hired => hired,
        };
    }

    /// Where new messages are added, before [`Outbox::dispatch`].
    pub fn open_messages(&mut self) -> &mut EncodedMessages {
        Arc::make_mut(&mut self.in_flight.encoded_messages)
    }

    /// Cancel-safe.
    pub async fn dispatch(&mut self) {
        if !self.in_flight.encoded_messages.is_empty() && !self.deliver_directly().await {
            self.spawn_delivery_task();
            self.enqueue();
            self.may_be_full = true;
        }
        while self.may_be_full && !self.make_room() {
            _ = timeout(CONNECTIVITY_POLL, self.shared.emptied.notified()).await;
        }
        self.may_be_full = false;
    }

    /// False where a delivery task must do it.
    async fn deliver_directly(&mut self) -> bool {
        let Some(DeliveryMode::Direct(transport)) = &mut self.delivery_mode else { return false };
        self.in_flight.deliver(transport.as_mut(), &self.shared).await.is_ok()
    }

    /// What has not been delivered, followed by `held`. A load on its way counts as undelivered.
    pub fn snapshot(&self, held: &EncodedMessages) -> OutputSnapshot {
        let unsettled = self.in_flight.unsettled();
        let after: Vec<_> =
            [&unsettled, held].into_iter().filter(|encoded_messages| !encoded_messages.is_empty()).collect();
        let Queue { backlog, carried, .. } = &mut *self.shared.queue.lock();
        let (image, cleanup) = backlog.snapshot(carried.as_deref().as_slice(), &after);
        OutputSnapshot {
            queue: QueueSnapshot { name: self.name.clone(), image, cleanup },
            participant: self.participant.clone(),
            ids: None,
        }
    }

    fn enqueue(&mut self) {
        if let Some(encoded_messages) = self.in_flight.rest(&self.shared) {
            let Queue { backlog, messages, .. } = &mut *self.shared.queue.lock();
            let bytes = encoded_messages.bytes();
            *messages += encoded_messages.len();
            backlog.push(encoded_messages, bytes);
            self.shared.probe.note_backlog(backlog.len());
            self.shared.filled.notify_one();
        }
    }

    /// Sheds the oldest messages if it may. Returns whether there is room.
    fn make_room(&self) -> bool {
        let queue = &mut *self.shared.queue.lock();
        let probe = &self.shared.probe;
        let most = self.shared.resending.max_messages.unwrap_or(usize::MAX);
        if !queue.backlog.is_full() && queue.messages <= most {
            return true;
        }
        if !(self.never_waits || (self.sheds_when_down && probe.connectivity().state() != ConnectivityState::Up)) {
            return false;
        }
        let cause = match queue.backlog.disk_failure() {
            Some(error) => format!("cannot grow ({error})"),
            None if queue.backlog.is_full() => "has reached `limits.outbox_bytes`".to_owned(),
            None => "has reached `maxDiskCache`".to_owned(),
        };
        let mut shed = 0;
        while queue.backlog.is_full() || queue.messages > most {
            let excess = if queue.backlog.is_full() { usize::MAX } else { queue.messages - most };
            let Some(Ok(oldest)) = queue.pop() else { continue };
            shed += oldest.len().min(excess);
            if excess < oldest.len() {
                queue.push_front(tail(&oldest, excess));
            }
        }
        self.shared.release_spent(&mut queue.backlog);
        let reason = format!(
            "the outbox {cause}, so its oldest messages are dropped; raise the limit, or set the rule's `qos` to 1 to wait"
        );
        probe.note_shed(shed, RowError::new(reason), self.shared.clock.now());
        true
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
        let Shared { queue, probe, resending, clock, .. } = &*self.shared;
        let mut queue = queue.lock();
        let backlog = &mut queue.backlog;
        if resending.discards_at_stop && !backlog.is_empty() {
            let shed =
                std::iter::from_fn(|| backlog.pop()).flatten().map(|encoded_messages| encoded_messages.len()).sum();
            probe.note_shed(
                shed,
                RowError::new("`cleanCacheAtStop` dropped the messages that were waiting"),
                clock.now(),
            );
        }
        probe.note_backlog(backlog.len());
        if self.shared.checkpoints.is_some() {
            drop(queue);
            return Some(self.snapshot(&EncodedMessages::default()));
        }
        if let Err(error) = backlog.persist() {
            probe.note_errors(&[RowError::new(format!("undelivered messages are lost: {error}"))], clock.now());
        }
        None
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.shared.closing.cancel();
    }
}

impl Shared {
    fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        queue.backlog.is_empty() && queue.carried.is_none()
    }

    fn release_spent(&self, backlog: &mut Backlog<EncodedMessages>) {
        match &self.checkpoints {
            None => backlog.release_spent(),
            Some(checkpoints) if backlog.spent() > MAX_SPENT => checkpoints.hurry(),
            Some(checkpoints) => checkpoints.note_change(),
        }
    }

    /// Fills `in_flight`, which is empty, with the oldest messages. The one before it has been delivered.
    fn load(&self, in_flight: &mut Arc<EncodedMessages>) {
        let mut queue = self.queue.lock();
        let encoded_messages = Arc::make_mut(in_flight);
        if queue.carried.take().is_some() {
            self.release_spent(&mut queue.backlog);
        }
        while encoded_messages.len() < 4 * BATCH_ROWS && encoded_messages.bytes() < LOAD_BYTES {
            match queue.pop() {
                Some(Ok(next)) if encoded_messages.is_empty() => *encoded_messages = next,
                Some(Ok(next)) if next.hops == encoded_messages.hops => {
                    next.iter().for_each(|message| encoded_messages.push(message))
                }
                Some(Ok(next)) => {
                    queue.push_front(next);
                    break;
                }
                Some(Err(error)) => self.probe.note_errors(&[RowError::new(error)], self.clock.now()),
                None => break,
            }
        }
        queue.carried = (!in_flight.is_empty()).then(|| in_flight.clone());
        self.probe.note_backlog(queue.backlog.len() + usize::from(queue.carried.is_some()));
        self.emptied.notify_one();
    }

    async fn carry(&self, in_flight: &mut InFlightBatch, transport: &mut dyn Transport) {
        self.booted.cancelled().await;
        let mut next_sync = Instant::now() + SYNC_INTERVAL;
        loop {
            self.load(&mut in_flight.encoded_messages);
            if in_flight.encoded_messages.is_empty() {
                self.filled.notified().await;
                continue;
            }
            let mut delivery = std::pin::pin!(self.deliver_with_retry(in_flight, transport));
            loop {
                tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(next_sync), if self.checkpoints.is_none() => next_sync = self.sync(),
                    () = &mut delivery => break,
                }
            }
        }
    }

    async fn deliver_with_retry(&self, in_flight: &mut InFlightBatch, transport: &mut dyn Transport) {
        let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
        let mut settled = in_flight.progress.settled;
        while in_flight.deliver(transport, self).await.is_err() {
            // The pause grows with the failures of one message, and not of those before it.
            if std::mem::replace(&mut settled, in_flight.progress.settled) < in_flight.progress.settled {
                backoff.reset();
            }
            sleep(self.resending.interval.unwrap_or_else(|| backoff.next_pause())).await;
        }
    }

    /// Returns when to do it again.
    fn sync(&self) -> Instant {
        if let Err(error) = self.queue.lock().backlog.sync() {
            self.probe.note_errors(&[RowError::new(error)], self.clock.now());
        }
        Instant::now() + SYNC_INTERVAL
    }
}

async fn delivery_task(shared: Arc<Shared>, mut transport: Box<dyn Transport>) -> Box<dyn Transport> {
    let mut in_flight = InFlightBatch::default();
    shared.closing.run_until_cancelled(shared.carry(&mut in_flight, transport.as_mut())).await;
    let mut queue = shared.queue.lock();
    queue.carried = None;
    if let Some(rest) = in_flight.rest(&shared) {
        queue.push_front(rest);
    }
    transport
}
