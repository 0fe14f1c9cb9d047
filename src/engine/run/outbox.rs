//! Store and forward: messages wait here, in order, until their sink has taken them.
//!
//! A local sink is written by the rule's own task, which saves a hop. Any other sink, and a local
//! one from its first failure on, gets a backlog and a courier task, so that a dead link holds up
//! neither its rule nor the other rules on the same stream.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::GRACE;
use super::gauges::SinkProbe;
use crate::bus::Backlog;
use crate::clock::Clock;
use crate::connector::{LinkState, Receipt, Transport};
use crate::data::{BATCH_ROWS, Parcels, RowError};
use crate::engine::connectors::Resending;
use crate::store::SpillQueue;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A link says nothing when it goes down, so whoever waits on one looks again this often.
const LINK_POLL: Duration = Duration::from_millis(100);
/// Small batches are joined up to this, so that one round trip covers many.
const LOAD_BYTES: usize = 256 << 10;

pub struct OutboxPlan {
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
    closing: CancellationToken,
    resending: Resending,
    probe: SinkProbe,
    clock: Clock,
}

struct Queue {
    backlog: Backlog<Parcels>,
    /// True while the courier holds a load.
    is_carrying: bool,
}

/// Messages in the middle of their delivery.
#[derive(Default)]
struct Load {
    parcels: Parcels,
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
        if self.parcels.bytes() > LOAD_BYTES {
            self.parcels = Parcels::default();
        }
        self.parcels.clear();
        (self.receipt.settled, self.counted) = (0, 0);
    }

    /// Takes out what has not been delivered.
    fn rest(&mut self, shared: &Shared) -> Option<Parcels> {
        self.count(shared);
        let Self { parcels, receipt, .. } = std::mem::take(self);
        if receipt.settled == 0 {
            return Some(parcels).filter(|parcels| !parcels.is_empty());
        }
        let mut rest = Parcels::default();
        rest.hops = parcels.hops;
        parcels.iter().skip(receipt.settled).for_each(|parcel| rest.push(parcel));
        Some(rest).filter(|rest| !rest.is_empty())
    }
}

impl Outbox {
    pub fn open(plan: OutboxPlan) -> Self {
        let OutboxPlan { spill, transport, is_direct, never_waits, sheds_when_down, resending, probe, clock } = plan;
        let is_direct = is_direct && spill.is_empty();
        probe.note_backlog(spill.len());
        let queue = Mutex::new(Queue { backlog: Backlog::new(spill), is_carrying: false });
        let (filled, emptied, closing) = Default::default();
        let shared = Arc::new(Shared { queue, filled, emptied, closing, resending, probe, clock });
        let carrier = Some(Carrier::Direct(transport));
        let mut outbox = Self { shared, load: Load::default(), carrier, never_waits, sheds_when_down };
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
        &mut self.load.parcels
    }

    /// Cancel-safe.
    pub async fn dispatch(&mut self) {
        if self.load.parcels.is_empty() {
            return;
        }
        if let Some(Carrier::Direct(transport)) = &mut self.carrier {
            if self.load.deliver(transport.as_mut(), &self.shared).await.is_ok() {
                return;
            }
            self.hire_courier();
        }
        self.enqueue();
        while !self.make_room() {
            _ = timeout(LINK_POLL, self.shared.emptied.notified()).await;
        }
    }

    fn enqueue(&mut self) {
        if let Some(parcels) = self.load.rest(&self.shared) {
            let (backlog, bytes) = (&mut self.shared.queue.lock().backlog, parcels.bytes());
            backlog.push(parcels, bytes);
            self.shared.probe.note_backlog(backlog.len());
            self.shared.filled.notify_one();
        }
    }

    /// Sheds the oldest messages if it may. Returns whether there is room.
    fn make_room(&self) -> bool {
        let (backlog, probe) = (&mut self.shared.queue.lock().backlog, &self.shared.probe);
        if !backlog.is_full() {
            return true;
        }
        if !(self.never_waits || (self.sheds_when_down && probe.link().state() != LinkState::Up)) {
            return false;
        }
        let cause = backlog
            .disk_failure()
            .map_or("has reached `limits.outbox_bytes`".to_owned(), |error| format!("cannot grow ({error})"));
        let mut shed = 0;
        while backlog.is_full() {
            shed += backlog.pop().and_then(Result::ok).map_or(0, |parcels| parcels.len());
        }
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

    /// Saves what has not been delivered, for the rule's next run.
    pub async fn close(mut self) {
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
        let backlog = &mut queue.lock().backlog;
        if resending.discards_at_stop && !backlog.is_empty() {
            let shed = std::iter::from_fn(|| backlog.pop()).flatten().map(|parcels| parcels.len()).sum();
            probe.note_shed(
                shed,
                RowError::new("`cleanCacheAtStop` dropped the messages that were waiting"),
                clock.now(),
            );
        }
        probe.note_backlog(backlog.len());
        if let Err(error) = backlog.persist() {
            probe.note_errors(&[RowError::new(format!("undelivered messages are lost: {error}"))], clock.now());
        }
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
        queue.backlog.is_empty() && !queue.is_carrying
    }

    /// Fills `parcels`, which is empty, with the oldest messages.
    fn load(&self, parcels: &mut Parcels) {
        let mut queue = self.queue.lock();
        while parcels.len() < 4 * BATCH_ROWS && parcels.bytes() < LOAD_BYTES {
            match queue.backlog.pop() {
                Some(Ok(next)) if parcels.is_empty() => *parcels = next,
                Some(Ok(next)) if next.hops == parcels.hops => next.iter().for_each(|parcel| parcels.push(parcel)),
                Some(Ok(next)) => {
                    let bytes = next.bytes();
                    queue.backlog.push_front(next, bytes);
                    break;
                }
                Some(Err(error)) => self.probe.note_errors(&[RowError::new(error)], self.clock.now()),
                None => break,
            }
        }
        queue.is_carrying = !parcels.is_empty();
        self.probe.note_backlog(queue.backlog.len() + usize::from(queue.is_carrying));
        self.emptied.notify_one();
    }

    async fn carry(&self, load: &mut Load, transport: &mut dyn Transport) {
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
                    () = tokio::time::sleep_until(next_sync) => next_sync = self.sync(),
                    () = &mut delivery => break,
                }
            }
        }
    }

    async fn insist(&self, load: &mut Load, transport: &mut dyn Transport) {
        let mut pause = FIRST_PAUSE;
        while load.deliver(transport, self).await.is_err() {
            sleep(self.resending.interval.unwrap_or(pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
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
    if let Some(rest) = load.rest(&shared) {
        let bytes = rest.bytes();
        shared.queue.lock().backlog.push_front(rest, bytes);
    }
    transport
}
