//! Store and forward: messages wait here, in order, until their sink has taken them.
//!
//! A local sink is written by the rule's own task, which saves a hop. Any other sink, and a local
//! one from its first failure on, gets a backlog and a courier task, so that a dead link holds up
//! neither its rule nor the other rules on the same stream.
//!
//! Invariant: a message that has reached the disk leaves it only once it has been delivered.

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::backoff::Backoff;
use brooklet_core::clock::Clock;
use brooklet_core::data::{BATCH_ROWS, Parcels, RowError};
use brooklet_store::{SpillQueue, StoreError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::GRACE;
use super::gauges::SinkProbe;
use crate::bus::Backlog;
use crate::connector::{LinkState, Participant, Receipt, Transport};
use crate::engine::checkpoint::{Checkpoints, OutputCut, QueueCut};
use crate::engine::connectors::Resending;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A link says nothing when it goes down, so whoever waits on one looks again this often.
const LINK_POLL: Duration = Duration::from_millis(100);
/// Small batches are joined up to this, so that one round trip covers many.
const LOAD_BYTES: usize = 256 << 10;
/// How many delivered segments may wait for a checkpoint to delete them.
const MOST_SPENT: usize = 32;

pub struct OutboxPlan {
    pub name: String,
    /// Set for a durable rule.
    pub checkpoints: Option<Arc<Checkpoints>>,
    /// Nothing is delivered before this is cancelled.
    pub booted: CancellationToken,
    pub spill: SpillQueue<Parcels>,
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
    load: Load,
    carrier: Option<Carrier>,
    name: String,
    participant: Option<Arc<dyn Participant>>,
    /// Set until there is known to be room, so that a wait that was cut short is taken up again.
    may_be_full: bool,
    never_waits: bool,
    sheds_when_down: bool,
}

enum Carrier {
    Direct(Box<dyn Transport>),
    Courier(JoinHandle<Box<dyn Transport>>),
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
    backlog: Backlog<Parcels>,
    /// What the courier is delivering.
    carried: Option<Arc<Parcels>>,
    /// In the backlog. What an earlier run left is counted only where there is a limit on them.
    messages: usize,
}

impl Queue {
    fn pop(&mut self) -> Option<Result<Parcels, StoreError>> {
        let next = self.backlog.pop();
        let popped = next.iter().flatten().map(Parcels::len).sum();
        self.messages = if self.backlog.is_empty() { 0 } else { self.messages.saturating_sub(popped) };
        next
    }

    fn push_front(&mut self, parcels: Parcels) {
        let bytes = parcels.bytes();
        self.messages += parcels.len();
        self.backlog.push_front(parcels, bytes);
    }
}

fn tail(parcels: &Parcels, start: usize) -> Parcels {
    let mut rest = Parcels::default();
    rest.hops = parcels.hops;
    parcels.iter().skip(start).for_each(|parcel| rest.push(parcel));
    rest
}

/// Messages in the middle of their delivery.
#[derive(Default)]
struct Load {
    /// Shared only with [`Queue::carried`].
    parcels: Arc<Parcels>,
    receipt: Receipt,
    /// How many of the settled ones the sink's figures include.
    counted: usize,
}

impl Load {
    async fn deliver(&mut self, transport: &mut dyn Transport, shared: &Shared) -> Result<(), String> {
        let outcome = transport.deliver(&self.parcels, &mut self.receipt).await;
        self.count(shared);
        match &outcome {
            Ok(()) => self.clear(),
            Err(failure) => shared.probe.link().down(failure),
        }
        outcome
    }

    fn count(&mut self, shared: &Shared) {
        let Receipt { settled, rejected } = &mut self.receipt;
        shared.probe.note_sent((*settled - self.counted).saturating_sub(rejected.len()));
        if !rejected.is_empty() {
            shared.probe.note_errors(&std::mem::take(rejected), shared.clock.now());
        }
        self.counted = *settled;
    }

    fn clear(&mut self) {
        match Arc::get_mut(&mut self.parcels) {
            Some(parcels) if parcels.bytes() <= LOAD_BYTES => parcels.clear(),
            _ => self.parcels = Arc::default(),
        }
        (self.receipt.settled, self.counted) = (0, 0);
    }

    /// Takes out what has not been delivered.
    fn rest(&mut self, shared: &Shared) -> Option<Parcels> {
        self.count(shared);
        let load = std::mem::take(self);
        let rest = if load.receipt.settled == 0 { Arc::unwrap_or_clone(load.parcels) } else { load.unsettled() };
        Some(rest).filter(|rest| !rest.is_empty())
    }

    fn unsettled(&self) -> Parcels {
        tail(&self.parcels, self.receipt.settled)
    }
}

impl Outbox {
    pub fn open(plan: OutboxPlan) -> Self {
        let OutboxPlan { name, checkpoints, booted, spill, transport, resending, probe, .. } = plan;
        let is_direct = plan.is_direct && spill.is_empty();
        probe.note_backlog(spill.len());
        let participant = checkpoints.as_ref().and_then(|_| transport.participant());
        let messages = resending.most_messages.map_or(0, |_| spill.total(Parcels::len));
        let queue = Mutex::new(Queue { backlog: Backlog::new(spill), carried: None, messages });
        let (filled, emptied, closing) = Default::default();
        let shared =
            Shared { queue, filled, emptied, booted, closing, checkpoints, resending, probe, clock: plan.clock };
        let mut outbox = Self {
            shared: Arc::new(shared),
            load: Load::default(),
            carrier: Some(Carrier::Direct(transport)),
            name,
            participant,
            may_be_full: false,
            never_waits: plan.never_waits,
            sheds_when_down: plan.sheds_when_down,
        };
        if !is_direct {
            outbox.hire_courier();
        }
        outbox
    }

    fn hire_courier(&mut self) {
        self.carrier = match self.carrier.take() {
            Some(Carrier::Direct(transport)) => {
                Some(Carrier::Courier(tokio::spawn(courier(self.shared.clone(), transport))))
            }
            hired => hired,
        };
    }

    /// Where new messages are added, before [`Outbox::dispatch`].
    pub fn open_parcels(&mut self) -> &mut Parcels {
        Arc::make_mut(&mut self.load.parcels)
    }

    /// Cancel-safe.
    pub async fn dispatch(&mut self) {
        if !self.load.parcels.is_empty() && !self.deliver_directly().await {
            self.hire_courier();
            self.enqueue();
            self.may_be_full = true;
        }
        while self.may_be_full && !self.make_room() {
            _ = timeout(LINK_POLL, self.shared.emptied.notified()).await;
        }
        self.may_be_full = false;
    }

    /// False where a courier must do it.
    async fn deliver_directly(&mut self) -> bool {
        let Some(Carrier::Direct(transport)) = &mut self.carrier else { return false };
        self.load.deliver(transport.as_mut(), &self.shared).await.is_ok()
    }

    /// What has not been delivered, followed by `held`. A load on its way counts as undelivered.
    pub fn cut(&self, held: &Parcels) -> OutputCut {
        let unsettled = self.load.unsettled();
        let after: Vec<_> = [&unsettled, held].into_iter().filter(|parcels| !parcels.is_empty()).collect();
        let Queue { backlog, carried, .. } = &mut *self.shared.queue.lock();
        let (image, upkeep) = backlog.cut(carried.as_deref().as_slice(), &after);
        OutputCut {
            queue: QueueCut { name: self.name.clone(), image, upkeep },
            participant: self.participant.clone(),
            ids: None,
        }
    }

    fn enqueue(&mut self) {
        if let Some(parcels) = self.load.rest(&self.shared) {
            let (Queue { backlog, messages, .. }, bytes) = (&mut *self.shared.queue.lock(), parcels.bytes());
            *messages += parcels.len();
            backlog.push(parcels, bytes);
            self.shared.probe.note_backlog(backlog.len());
            self.shared.filled.notify_one();
        }
    }

    /// Sheds the oldest messages if it may. Returns whether there is room.
    fn make_room(&self) -> bool {
        let (queue, probe) = (&mut *self.shared.queue.lock(), &self.shared.probe);
        let most = self.shared.resending.most_messages.unwrap_or(usize::MAX);
        if !queue.backlog.is_full() && queue.messages <= most {
            return true;
        }
        if !(self.never_waits || (self.sheds_when_down && probe.link().state() != LinkState::Up)) {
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
    pub async fn drain(&mut self, is_patient: impl Fn() -> bool) {
        self.dispatch().await;
        while !self.shared.is_idle() && (is_patient() || self.shared.probe.link().state() != LinkState::Down) {
            _ = timeout(LINK_POLL, self.shared.emptied.notified()).await;
        }
    }

    /// Saves what has not been delivered, for the rule's next run. For a durable rule, a checkpoint must.
    pub async fn close(mut self) -> Option<OutputCut> {
        self.shared.closing.cancel();
        let transport = match self.carrier.take() {
            Some(Carrier::Direct(transport)) => Some(transport),
            Some(Carrier::Courier(task)) => task.await.ok(),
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
            let shed = std::iter::from_fn(|| backlog.pop()).flatten().map(|parcels| parcels.len()).sum();
            probe.note_shed(
                shed,
                RowError::new("`cleanCacheAtStop` dropped the messages that were waiting"),
                clock.now(),
            );
        }
        probe.note_backlog(backlog.len());
        if self.shared.checkpoints.is_some() {
            drop(queue);
            return Some(self.cut(&Parcels::default()));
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

    fn release_spent(&self, backlog: &mut Backlog<Parcels>) {
        match &self.checkpoints {
            None => backlog.release_spent(),
            Some(checkpoints) if backlog.spent() > MOST_SPENT => checkpoints.hurry(),
            Some(checkpoints) => checkpoints.note_change(),
        }
    }

    /// Fills `load`, which is empty, with the oldest messages. The one before it has been delivered.
    fn load(&self, load: &mut Arc<Parcels>) {
        let (mut queue, parcels) = (self.queue.lock(), Arc::make_mut(load));
        if queue.carried.take().is_some() {
            self.release_spent(&mut queue.backlog);
        }
        while parcels.len() < 4 * BATCH_ROWS && parcels.bytes() < LOAD_BYTES {
            match queue.pop() {
                Some(Ok(next)) if parcels.is_empty() => *parcels = next,
                Some(Ok(next)) if next.hops == parcels.hops => next.iter().for_each(|parcel| parcels.push(parcel)),
                Some(Ok(next)) => {
                    queue.push_front(next);
                    break;
                }
                Some(Err(error)) => self.probe.note_errors(&[RowError::new(error)], self.clock.now()),
                None => break,
            }
        }
        queue.carried = (!load.is_empty()).then(|| load.clone());
        self.probe.note_backlog(queue.backlog.len() + usize::from(queue.carried.is_some()));
        self.emptied.notify_one();
    }

    async fn carry(&self, load: &mut Load, transport: &mut dyn Transport) {
        self.booted.cancelled().await;
        let mut next_sync = Instant::now() + SYNC_INTERVAL;
        loop {
            self.load(&mut load.parcels);
            if load.parcels.is_empty() {
                self.filled.notified().await;
                continue;
            }
            let mut delivery = std::pin::pin!(self.insist(load, transport));
            loop {
                tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(next_sync), if self.checkpoints.is_none() => next_sync = self.sync(),
                    () = &mut delivery => break,
                }
            }
        }
    }

    async fn insist(&self, load: &mut Load, transport: &mut dyn Transport) {
        let (mut backoff, mut settled) = (Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), load.receipt.settled);
        while load.deliver(transport, self).await.is_err() {
            // The pause grows with the failures of one message, and not of those before it.
            if std::mem::replace(&mut settled, load.receipt.settled) < load.receipt.settled {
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

async fn courier(shared: Arc<Shared>, mut transport: Box<dyn Transport>) -> Box<dyn Transport> {
    let mut load = Load::default();
    shared.closing.run_until_cancelled(shared.carry(&mut load, transport.as_mut())).await;
    let mut queue = shared.queue.lock();
    queue.carried = None;
    if let Some(rest) = load.rest(&shared) {
        queue.push_front(rest);
    }
    transport
}
